"""Hold BLAS to one thread, so that results do not depend on the number of cores."""

import contextlib
import threading
from collections.abc import Iterator

_guard = threading.Lock()
_holders = 0  # the limit is the whole process's, and runs in threads overlap
_limits = contextlib.ExitStack()


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """How BLAS splits a sum among threads changes the last bits."""
    import scipy.linalg  # noqa: F401 (it brings a second BLAS, which must be loaded to be limited)
    import threadpoolctl

    global _holders
    with _guard:
        if not _holders:
            _limits.enter_context(threadpoolctl.threadpool_limits(1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _guard:
            _holders -= 1
            if not _holders:
                _limits.close()
