"""How kernels are compiled and cached. No fast-math: the compiler may not reorder arithmetic."""

import functools
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

OPTIONS: dict[str, Any] = {"error_model": "numpy"}
_HELPER_OPTIONS = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_compiling = threading.RLock()


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into the kernels that call it."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)


def outline(function: Callable[..., Any]) -> Any:
    """Compile a helper that is too rare or too large to be copied into its callers."""
    return numba.njit(**_HELPER_OPTIONS)(function)


@functools.cache
def _source_digest(folder: Path) -> str:
    sources = sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:10]


def build_cached(function: Callable[..., Any], build: Callable[..., Any]) -> Any:
    """Return `build(cache=True)`, or do without the disk cache where that is unusable."""
    with _compiling:
        # numba watches only the file that defines a kernel, not the helpers compiled into it.
        folder = Path(function.__code__.co_filename).parent
        function.__qualname__ = f"{function.__name__}_{_source_digest(folder)}"
        try:
            return build(cache=True)
        except Exception:  # unwritable or damaged; a fault in the code itself is raised again below
            return build(cache=False)


class Kernel:
    """A function called from Python: compiled at first use, cached on disk, run without the GIL."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.compiled: Any = None

    def prepare(self, *arguments: Any) -> None:
        """Compile for arguments of these types."""
        if self.compiled is None:
            with _compiling:
                self.compiled = self.compiled or self._compile(tuple(map(numba.typeof, arguments)))

    def __call__(self, *arguments: Any) -> Any:
        self.prepare(*arguments)
        return self.compiled(*arguments)

    def _compile(self, signature: tuple[Any, ...]) -> Any:
        def build(cache: bool) -> Any:
            options = OPTIONS | {"nogil": True, "cache": cache, "no_cfunc_wrapper": True}
            return numba.njit([signature], **options)(self.function)

        return build_cached(self.function, build)
