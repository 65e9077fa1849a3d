"""Places at which a long measurement may be left, so that a run can stop soon after Ctrl-C."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

_check = contextvars.ContextVar[Callable[[], None] | None]("check", default=None)


def may_stop_here() -> None:
    if check := _check.get():
        check()


@contextlib.contextmanager
def stopped_by(check: Callable[[], None]) -> Iterator[None]:
    """Within the block, each such place calls `check`, which raises to end the work."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)
