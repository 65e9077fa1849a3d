"""Places at which a long measurement may be left, so that a run can stop soon after Ctrl-C."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

_must_stop = contextvars.ContextVar[Callable[[], bool]]("must_stop", default=lambda: False)


class MeasurementLeft(BaseException):
    """It is no error of the observer's, so nothing that catches those may catch it."""


def may_stop_here() -> None:
    if _must_stop.get()():
        raise MeasurementLeft


@contextlib.contextmanager
def stopped_when(must_stop: Callable[[], bool]) -> Iterator[None]:
    token = _must_stop.set(must_stop)
    try:
        yield
    finally:
        _must_stop.reset(token)
