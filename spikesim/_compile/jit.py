"""How kernels are compiled and cached. No fast-math: the compiler may not reorder arithmetic."""

import contextlib
import functools
import gc
import hashlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar

import numba
from llvmlite import binding

from .._spec.errors import SettingError, notify
from .numba_types import BaseContext, Dispatcher, Signature

if numba.config.DISABLE_JIT:
    raise SettingError(
        "NUMBA_DISABLE_JIT is set, but the engines hold machine code and cannot run as Python. "
        "Unset it. To debug a function of your own, call it directly."
    )

_Compiled = TypeVar("_Compiled")
OPTIONS: dict[str, object] = {"error_model": "numpy"}
_NEWEST_TRIED = (0, 68)  # the newest numba on which our uses of its internals were tested
# These passes of the compiler take time, and change nothing in our helpers.
_IDLE_PASSES = {"inline_closure_likes", "LiteralPropagation", "literal_unroll"}
_NOTICE_SECONDS = 30.0  # a run compiles several kernels, and one notice serves them all
_compiling = threading.RLock()
_last_notice = -math.inf


class MachineCode(Protocol):
    """A numba cfunc. Its address is valid for as long as it is kept."""

    address: int


def announce_compiling(what: str) -> None:
    """Tell someone at a terminal why nothing seems to happen. Logs need not know."""
    global _last_notice
    with contextlib.suppress(AttributeError, OSError, ValueError):  # no stream, or a closed one
        if sys.stderr.isatty() and time.monotonic() > _last_notice + _NOTICE_SECONDS:
            _last_notice = time.monotonic()
            notify(f"compiling {what}, which takes some seconds")


@functools.cache
def _helper_options() -> dict[str, object]:
    """Options that skip optimising a helper, since each kernel that calls it does so anyway.

    This leans on numba's internals. Without them, compiling only takes longer.
    """
    options = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    if numba.version_info.short > _NEWEST_TRIED:
        return options
    try:
        from numba.core import codegen, compiler
    except ImportError:
        return options

    def nothing(*_: object) -> int:
        return 0

    class Unoptimised(codegen.JITCodeLibrary):
        _optimize_functions = _optimize_final_module = get_pointer_to_function = nothing
        codegen = SimpleNamespace(set_env=nothing)

        def _finalize_final_module(self) -> None:
            self._finalized = True

    class Pipeline(compiler.Compiler):
        def define_pipelines(self) -> list[compiler.PassManager]:
            state = self.state
            state.library = Unoptimised(state.targetctx.codegen(), state.func_id.func_qualname)
            (passes,) = super().define_pipelines()
            passes.passes = [step for step in passes.passes if step[0].name() not in _IDLE_PASSES]
            return [passes]

    return options | {"pipeline_class": Pipeline}


def inline(function: Callable) -> Callable:
    """Compile a helper into the kernels that call it."""
    return numba.njit(forceinline=True, **_helper_options())(function)


def outline(function: Callable) -> Callable:
    """Compile a helper that is too rare or too large to be copied into its callers."""
    return numba.njit(**_helper_options())(function)


@functools.cache
def _source_digest() -> str:
    package = Path(__file__).parent.parent
    compiled = ["_compile/*.py", "_training/update.py", "_spec/looks.py"]
    compiled += [f"_engines/{shared}.py" for shared in ("compiled", "engine", "tracker")]
    compiled += [f"_engines/{engine}/*.py" for engine in ("neuron", "network", "diffusion")]
    sources = [path for pattern in compiled for path in sorted(package.glob(pattern))]
    text = b"".join(path.read_bytes() for path in sources)
    return hashlib.sha256(text + numba.__version__.encode()).hexdigest()[:10]


@functools.cache
def _processor() -> str:
    """All that decides which instructions numba may use."""
    with contextlib.suppress(RuntimeError):  # LLVM cannot list them on every system
        return binding.get_host_cpu_name() + binding.get_host_cpu_features().flatten()
    return binding.get_host_cpu_name()


def _cache_name(function: Callable[..., object], signature: object, variant: str) -> str:
    """A name in the cache that changes with the sources, the processor and the signature.

    numba watches only the file that defines a kernel, not the helpers compiled into it. And two
    processes that add to one index at once can leave each other's code under their own entry.
    """
    settings = "CPU_NAME", "CPU_FEATURES", "ENABLE_AVX"
    chosen = [getattr(numba.config, name, "") for name in settings]
    text = str([_source_digest(), binding.get_process_triple(), _processor(), chosen, signature])
    return f"{function.__name__}_{variant}{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def _adapt_loading(wrapper: Any) -> None:
    """Mend a damaged cache, and load without starting numba's compiler, which is slow to start.

    This leans on numba's internals. Without them, loading only takes longer.
    """
    with contextlib.suppress(ImportError, AttributeError):
        from numba.core.runtime import rtsys

        cache, initialize = wrapper._cache, rtsys.initialize
        shortcut, usual, forget = cache._load_overload, cache.load_overload, cache.flush

        def load(signature: Signature, context: BaseContext) -> object:
            if numba.version_info.short <= _NEWEST_TRIED:
                with contextlib.suppress(Exception):
                    initialize(context)
                    return shortcut(signature, context)
            try:
                return usual(signature, context)
            except Exception:
                forget()
                _notify_once(f"the kernel cache in {cache.cache_path} was damaged: compiling again")
                return None

        def load_or_announce(signature: Signature, context: BaseContext) -> object:
            if (cached := load(signature, context)) is None:
                announce_compiling("this kind of run for the first time")
            return cached

        cache.load_overload = load_or_announce


_notify_once = functools.cache(notify)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The compiler makes millions of objects, which the collector would walk again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _compiled(
    function: Callable[..., object], compile_it: Callable[[bool], _Compiled], name: str
) -> _Compiled:
    """`compile_it(cache)`, through the disk cache where that is usable."""
    with _compiling, _collector_paused():
        function.__qualname__ = name
        with contextlib.suppress(Exception):  # a fault in the code itself is raised again below
            return compile_it(True)
        announce_compiling("this kind of run")
        compiled = compile_it(False)
        _notify_once(
            "the kernel cache cannot be used, so every new process has to compile. "
            "Set NUMBA_CACHE_DIR to a folder that you can write."
        )
        return compiled


def function_pointer(
    function: Callable[..., object], signature: Signature, variant: str = ""
) -> MachineCode:
    """A cached numba cfunc. Each signature of a function needs its own name, the `variant`."""

    def compile_it(cache: bool) -> Any:
        try:
            from numba.core.ccallback import CFunc

            wrapper = CFunc(function, (signature.args, signature.return_type), {}, dict(OPTIONS))
            enable_caching, finish = wrapper.enable_caching, wrapper.compile
        except (ImportError, AttributeError, TypeError):
            return numba.cfunc(signature, cache=cache, **OPTIONS)(function)
        if cache:
            enable_caching()
            _adapt_loading(wrapper)
        finish()
        return wrapper

    return _compiled(function, compile_it, _cache_name(function, signature, variant))


class Kernel:
    """A function called from Python: compiled at first use, cached on disk, run without the GIL."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.compiled: Any = None

    def prepare(self, *arguments: object) -> None:
        """Compile for arguments of these types."""
        if self.compiled is None:
            with _compiling:
                self.compiled = self.compiled or self._compile(tuple(map(numba.typeof, arguments)))

    def __call__(self, *arguments: object) -> Any:
        self.prepare(*arguments)
        return self.compiled(*arguments)

    def _compile(self, signature: tuple[numba.types.Type, ...]) -> Dispatcher:
        def compile_it(cache: bool) -> Dispatcher:
            options = OPTIONS | {"nogil": True, "no_cfunc_wrapper": True, "cache": cache}
            dispatcher = numba.njit(**options)(self.function)
            if cache:
                _adapt_loading(dispatcher)
            dispatcher.compile(signature)
            dispatcher.disable_compile()
            return dispatcher

        return _compiled(self.function, compile_it, _cache_name(self.function, signature, ""))
