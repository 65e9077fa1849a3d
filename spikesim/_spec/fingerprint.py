"""What a user's code does and reads: as digests, to compare, and as a copy, to keep.

Both work from bytecode. Source may be missing, as on a worker, or edited since it was imported.
"""

import contextlib
import dis
import enum
import functools
import hashlib
import importlib.metadata
import inspect
import io
import itertools
import numbers
import os
import pickle
import re
import sys
import sysconfig
import weakref
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import attrs
import numpy as np

from .part import held, kind_of

# A variable, then the attributes and keys read from it: ("config", ".rates", "[beta").
Path = tuple[str, ...]

_PYTHON = "python{}.{}".format(*sys.version_info)
_DEEPEST = 32
# These depend on the layout of the source, or on where its variables live.
_IDLE = {"NOP", "NOT_TAKEN", "RESUME", "EXTENDED_ARG", "PUSH_NULL", "MAKE_CELL", "COPY_FREE_VARS"}
_OPERATOR = re.compile("__(call|getitem|iter|next|len|neg|r?(add|sub|mul|matmul|truediv|pow))__")
_CONSTRUCTORS = {"__init__", "__post_init__", "__attrs_post_init__"}


def digest(*pieces: object) -> str:
    total = hashlib.sha256()
    for piece in pieces:
        if isinstance(piece, np.ndarray):
            total.update(piece.ravel().view(np.uint8).data)
        else:
            total.update(str(piece).encode())
    return total.hexdigest()[:16]


@functools.cache
def is_library(module: str) -> bool:
    """Whether a module is Python's, spikesim's, or installed and no plugin."""
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    if package == "spikesim" or not file:
        return package == "spikesim" or package in sys.stdlib_module_names
    folders = {"site-packages", "dist-packages"}.intersection(PurePath(file).parts)
    installed = folders or PurePath(file).is_relative_to(sysconfig.get_path("stdlib"))
    return bool(installed) and package not in _plugin_packages()


@functools.cache
def _plugin_packages() -> set[str]:
    points = importlib.metadata.entry_points(group="spikesim")
    return {"__main__", *(point.module.partition(".")[0] for point in points)}


def _home(thing: object) -> str:
    """The module in which a function or class was written, or a module's own name."""
    if isinstance(thing, FunctionType):  # a decorator overwrites `__module__`
        return thing.__globals__.get("__name__") or ""
    return thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)


def captured(function: FunctionType) -> dict[str, object]:
    """The variables of enclosing functions that a function reads, with their values now."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not assigned
            values[name] = cell.cell_contents
    return values


def variables(function: FunctionType) -> dict[str, object]:
    """The captured variables and the globals that a function reads."""
    scope, paths = function.__globals__, _read(function.__code__).paths
    return {path[0]: scope[path[0]] for path in paths if path[0] in scope} | captured(function)


def names_in(function: FunctionType) -> frozenset[str]:
    """Every name and text in a function, and so each attribute that it may read."""
    return _read(function.__code__).names


class _Reading(NamedTuple):
    digest: str  # of its names and constants, then the version of Python, then of its bytecode
    paths: list[Path]
    names: frozenset[str]
    imports: list[str]


def _instructions(code: CodeType, outer: set[str]) -> list[tuple[str, Any]]:
    """Each one's operation and argument. A local variable is "(name"."""
    listed: list[tuple[str, Any]] = []
    index, nested = {}, []
    count = code.co_argcount + code.co_kwonlyargcount
    listed += [("ARGUMENT", f"({name}") for name in code.co_varnames[:count]]
    for instruction in dis.get_instructions(code):
        index[instruction.offset] = len(listed)
        name, value = instruction.opname.replace("METHOD", "ATTR"), instruction.argval
        if name in _IDLE:
            continue
        if instruction.opcode in dis.haslocal or instruction.opcode in dis.hasfree:
            # Newer Pythons fuse two of these if they are on one line.
            verbs = re.findall("LOAD|STORE|DELETE", name)
            for verb, variable in zip(verbs, np.atleast_1d(value).tolist(), strict=False):
                is_outer = variable in outer and "DEREF" in name
                listed.append((f"{verb}_VARIABLE", variable if is_outer else f"({variable}"))
            continue
        if instruction.opcode in dis.hasconst or name == "LOAD_SMALL_INT":
            value = code.co_consts[instruction.arg or 0] if name == "KW_NAMES" else value
            name = "RETURN_CONST" if name == "RETURN_CONST" else "LOAD_CONST"
            if isinstance(value, CodeType):
                nested += _instructions(value, outer.intersection(value.co_freevars))
                value = None
        elif name == "BINARY_OP":
            symbol = instruction.argrepr
            name, value = ("BINARY_SUBSCR", None) if symbol == "[]" else (name, symbol)
        elif instruction.opcode in dis.hasjrel:
            name = f"JUMP {name}"
        listed.append((re.sub("(?<!IMPORT)_(GLOBAL|NAME)$", "_VARIABLE", name), value))
    return [(op, index[v] if op[:5] == "JUMP " else v) for op, v in listed] + nested


def _path_at(listed: list[tuple[str, Any]], start: int) -> Path:
    path = [listed[start][1]]
    rest = (listed[k] for k in range(start + 1, len(listed)))
    for operation, value in rest:
        if operation in ("LOAD_ATTR", "STORE_ATTR"):
            path.append(f".{value}")
        elif operation != "LOAD_CONST" or not isinstance(value, str):
            break
        elif path[-1] == ".get":
            return (*path[:-1], f"[{value}")
        elif next(rest)[0] in ("BINARY_SUBSCR", "STORE_SUBSCR", "COPY"):
            path.append(f"[{value}")
        else:
            break
    return tuple(path)


@functools.lru_cache(1024)
def _read(code: CodeType) -> _Reading:
    listed = _instructions(code, set(code.co_freevars))
    paths, words = set(), set[str]()
    for start, (operation, value) in enumerate(listed):
        if operation == "LOAD_VARIABLE":
            paths.add(_path_at(listed, start))
        if re.search("CONST|ATTR|BINARY_OP|COMPARE_OP|LOAD_VARIABLE|IMPORT", operation):
            words.update(_plain_words(value))
    local: dict[str, int] = {}  # by number, so that one may be renamed
    exact = [
        (op, local.setdefault(v, len(local)) if "CONST" not in op and str(v)[:1] == "(" else v)
        for op, v in listed
    ]
    exact = [(op, sorted(map(repr, v)) if isinstance(v, frozenset) else v) for op, v in exact]
    text = f"{digest(sorted(words))} {_PYTHON} {digest(exact)}"
    imports = [value for operation, value in listed if operation == "IMPORT_NAME"]
    return _Reading(text, sorted(paths), frozenset(words), imports)


def _plain_words(value: object) -> Iterator[str]:
    """The numbers and names in an argument, which every version of Python has alike."""
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | frozenset):
        yield from itertools.chain.from_iterable(map(_plain_words, value))
    elif not isinstance(value, bool | None) and not str(value).startswith(("(", "__")):
        yield str(value)


def fingerprint(things: Mapping[str, object], methods: Iterable[str] = ()) -> dict[str, str]:
    """A digest for each function that these things reach, and for each value that one reads.

    Of a user's class it takes the given methods, and the members that any of that code names.
    """
    return _Walk(things, methods).digests


def changes(stored: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    """Where two fingerprints differ, in words."""
    names = [name for name in stored if name in now and not _same(stored[name], now[name])]
    # The same code reads the same variables. Format 3 left out those that the code writes to.
    added = {name for name in now.keys() - stored.keys() if name.startswith("the code of")}
    for name in names or sorted(added | (stored.keys() - now.keys())):
        old, new = stored.get(name, ""), now.get(name, "")
        numeric = old[:1] == new[:1] == "="
        yield f"{name} was {old[1:]} and is now {new[1:]}" if numeric else f"{name} has changed"


def _same(stored: str, now: str) -> bool:
    """The bytecode of two versions of Python cannot be compared."""
    before, after = stored.split(" "), now.split(" ")
    return before == after or (before[0] == after[0] and before[1:2] != after[1:2])


class _Walk:
    def __init__(self, things: Mapping[str, object], methods: Iterable[str]) -> None:
        self.digests: dict[str, str] = {}
        self._names = set(methods)
        self._seen: dict[int, tuple[object, str]] = {}
        self._opened: set[type | ModuleType] = set()
        # Values that are too deep for this stack get entries of their own.
        self._too_deep: list[tuple[str, object]] = []
        # The members of classes and modules wait until code names them.
        self._waiting: list[tuple[str, object]] = []
        # A part's base class may be installed without being a plugin.
        parts = (thing for thing in things.values() if isinstance(thing, type) and kind_of(thing))
        homes = {_home(cls) for part in parts for cls in part.__mro__}
        self._part_modules = {home for home in homes if not home.startswith("spikesim.")}
        self._part_modules -= {"builtins", "abc", "typing"}
        for name, thing in things.items():
            self._enter(name, thing, 0)
        while due := [pair for pair in self._waiting if self._is_named(pair[0])]:
            self._waiting = [pair for pair in self._waiting if not self._is_named(pair[0])]
            for name, member in due:
                self._enter(name, member, 0)

    def _is_named(self, name: str) -> bool:
        if name.startswith("__"):
            return name in self._names or bool(_OPERATOR.fullmatch(name))
        return name in self._names or "getattr" in self._names

    def _is_users(self, thing: object) -> bool:
        return _home(thing) in self._part_modules or not is_library(_home(thing))

    def _enter(self, name: str, value: object, depth: int) -> None:
        if token := self._token(name, value, depth):
            self._note(name, token if token[0] == "=" else digest(token))
        deeper = itertools.count()
        while self._too_deep and not depth:
            owner, part = self._too_deep.pop()
            self._note(f"part {next(deeper)} of {owner}", digest(self._token(owner, part, 1)))

    def _note(self, name: str, text: str) -> None:
        numbered = (f"{name} ({k})" if k > 1 else name for k in itertools.count(1))
        self.digests[next(n for n in numbered if self.digests.get(n, text) == text)] = text

    def _token(self, name: str, value: object, depth: int) -> str:
        """Text that stands for a value in any process. Functions in it get entries of their own."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, int | float | None):
            return f"={value}"
        if isinstance(value, str | bytes | numbers.Number | enum.Enum | range | slice | np.dtype):
            return repr(value)
        if isinstance(value, PurePath):
            return value.name  # its folder may move
        if isinstance(value, ModuleType):
            self._add_members(value)
            return "" if self._is_users(value) else value.__name__
        if depth > _DEEPEST:
            self._too_deep.append((name, value))
            return ""
        inner = functools.partial(self._token, name, depth=depth + 1)
        if isinstance(value, tuple):
            self._add_members(*type(value).__mro__)
            return str(list(map(inner, value)))
        if hasattr(type(value), "__array__"):
            with contextlib.suppress(Exception):  # an xarray Dataset has the method only to refuse
                array = np.asarray(value)
                plain = array.dtype != object
                return digest(array.shape, array if plain else inner(array.tolist()))
        if isinstance(value, set | frozenset):
            return str(sorted(map(inner, value)))
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        self._seen[id(value)] = value, f"as {name}"  # it may hold itself
        if (contents := self._contents(name, value, depth + 1)) is None:
            return ""
        self._seen[id(value)] = value, digest(inner(contents))
        return self._seen[id(value)][1]

    def _contents(self, name: str, value: object, depth: int) -> tuple[object, ...] | None:
        if isinstance(value, FunctionType) and self._is_users(value):
            self._add_function(name, value, depth)
            return None
        if isinstance(value, type):
            # A part's constructor has run, and its description holds the attributes that it set.
            self._names |= _CONSTRUCTORS - {"__init__"} if kind_of(value) else _CONSTRUCTORS
            self._add_members(*value.__mro__)
            return None if self._is_users(value) else (value.__name__,)
        if isinstance(value, FunctionType) and "<locals>" in value.__qualname__:
            return value.__qualname__, value.__defaults__, captured(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, functools.partial | functools.partialmethod):
            return value.func, value.args, value.keywords
        if (wrapped := _wrapped(value)) is not None:
            return (wrapped,)
        self._add_members(*(cls := type(value)).__mro__)
        if isinstance(value, list | deque | Mapping) and value is not os.environ:
            with contextlib.suppress(Exception):  # it may be a file that was closed
                return tuple(value.items() if isinstance(value, Mapping) else value)
            return ()
        if inspect.isroutine(value) or isinstance(value, np.ufunc):
            return (str(getattr(value, "__name__", cls.__name__)),)
        # The other objects of Python's own library, such as files and locks, are no settings.
        is_pythons = _home(cls).partition(".")[0] in sys.stdlib_module_names
        holds_settings = isinstance(value, SimpleNamespace | Namespace)
        if is_pythons and not (self._is_users(cls) or holds_settings):
            return (cls.__name__,)
        return cls.__name__, *sorted(item for item in held(value).items() if item[0][:2] != "__")

    def _add_function(self, name: str, function: FunctionType, depth: int) -> None:
        code, scope = function.__code__, variables(function)
        reading = _read(code)
        self._note(f"the code of {name}", reading.digest)
        self._names |= reading.names
        for module in reading.imports:
            with contextlib.suppress(ImportError, ValueError):  # it is relative, or optional
                self._add_members(importlib.import_module(module))
        last_first = code.co_varnames[: code.co_argcount][::-1]
        defaults = dict(zip(last_first, (function.__defaults__ or ())[::-1], strict=False))
        for argument, value in (defaults | (function.__kwdefaults__ or {})).items():
            self._enter(argument, value, depth)
        for path in reading.paths:
            if path[0] in scope and not path[0].startswith("__"):
                self._add_path(path, scope[path[0]], depth)

    def _add_path(self, path: Path, value: object, depth: int) -> None:
        """Only the entry that is read: `args.beta` is part of an experiment, `args.out` is not."""
        name = path[0]
        for step in path[1:]:
            key, is_key = step[1:], step[0] == "["
            entries: Mapping[str, object]
            if isinstance(value, ModuleType):
                entries = vars(value) if self._is_users(value) else {}
            elif isinstance(value, dict):
                entries = value if is_key else {}
            else:
                entries = {} if is_key else vars(value) if isinstance(value, type) else held(value)
            if key not in entries or (isinstance(value, type) and hasattr(entries[key], "__get__")):
                break
            name, value = name + step, entries[key]
        self._enter(re.sub(r"\[([^.[]*)", r"['\1']", name), value, depth)

    def _add_members(self, *owners: type | ModuleType) -> None:
        for owner in owners:
            if self._is_users(owner) and owner not in self._opened:
                self._opened.add(owner)
                self._waiting += sorted(_members(owner).items())


def _wrapped(thing: object) -> object:
    """The function inside a property, a cache, numba's or JAX's compiler, and the like."""
    if isinstance(thing, property | functools.cached_property):
        return thing.fget if isinstance(thing, property) else thing.func
    if isinstance(thing, np.vectorize):
        return thing.pyfunc
    if isinstance(thing, staticmethod | classmethod):
        return thing.__func__
    return getattr(thing, "__dict__", {}).get("__wrapped__")


def _members(owner: Any) -> dict[str, object]:
    """The members that the user wrote. attrs hides cached properties in its `__getattr__`."""
    members: dict[str, object] = {}
    for name, member in vars(owner).items():
        # Not by the names of their files, which cloudpickle erases.
        code = member.__code__ if isinstance(member, FunctionType) else None
        is_generated = code and str(member.__doc__).startswith("Method generated by attrs")
        if code and name == "__getattr__" and "cached_properties" in code.co_varnames:
            members |= member.__defaults__[0]
        elif not (is_generated or inspect.ismemberdescriptor(member)):
            members[name] = member
    fields = attrs.fields(owner) if attrs.has(owner) else ()
    return members | {field.name: field.default for field in fields if not field.init}


def rebound(
    function: FunctionType,
    change: Callable[[object], object],
    copies: dict,
    with_globals: bool = True,
) -> FunctionType:
    """A copy of a function that reads `change(value)` for each of its variables and defaults.

    It goes into `copies` first, since it may call itself.
    """
    code, scope = function.__code__, function.__globals__
    reads_any = not names_in(function).isdisjoint(("globals", "eval"))
    kept = scope if reads_any else scope.keys() & {"__name__", "__package__", "__builtins__"}
    cells = {name: CellType() for name in code.co_freevars}
    scope = {k: scope[k] for k in kept} if with_globals else scope
    copy = FunctionType(code, scope, None, None, tuple(cells.values()))
    copies[id(function)] = copy
    for name, value in variables(function).items():
        if name in cells:
            cells[name].cell_contents = change(value)
        elif with_globals:
            copy.__globals__[name] = change(value)
    copy.__defaults__ = tuple(map(change, function.__defaults__ or ())) or None
    copy.__kwdefaults__ = {k: change(v) for k, v in (function.__kwdefaults__ or {}).items()} or None
    vars(copy).update({name: change(value) for name, value in vars(function).items()})
    return copy


_SHARED_FROM = 10**5  # numbers in an array of which a sweep's cells share one read-only copy
_shared: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()


def snapshot(value: Any, copies: dict | None = None, paths: Iterable[Path] = ()) -> Any:
    """A function with its own copy of all that it reads. What cannot be copied stays shared."""
    copies = {} if copies is None else copies
    if id(value) in copies:
        return copies[id(value)]
    copies[-id(value)] = value  # kept alive, so that nothing else gets its address
    if isinstance(value, FunctionType) and not is_library(_home(value)):
        tails = [path[1:] for path in _read(value.__code__).paths]
        return rebound(value, lambda variable: snapshot(variable, copies, tails), copies)
    if isinstance(value, FunctionType) and value.__closure__ and not is_public(value):
        return rebound(value, lambda item: snapshot(item, copies), copies, with_globals=False)
    if _is_jax_wrapper(value) and hasattr(value, "fun"):  # a custom derivative may call itself
        wrapper = copies[id(value)] = object.__new__(type(value))
        vars(wrapper).update({name: snapshot(item, copies) for name, item in vars(value).items()})
        return wrapper
    if isinstance(value, ModuleType) and not is_library(_home(value)):
        module, paths = ModuleType(f"copy of {value.__name__}"), list(paths)
        for name in {path[0][1:] for path in paths if path} & vars(value).keys():
            tails = [path[1:] for path in paths if path[:1] == (f".{name}",)]
            vars(module)[name] = snapshot(vars(value)[name], copies, tails)
        vars(module)["__getattr__"] = functools.partial(getattr, value)
        return module
    if isinstance(value, MethodType):
        return MethodType(snapshot(value.__func__, copies), snapshot(value.__self__, copies))
    if _is_large(value):
        if (copy := _shared.get(key := digest(value.shape, value.dtype, value))) is None:
            copy = _shared[key] = value.copy()
            copy.flags.writeable = False
        return copy
    copies[id(value)] = value
    if _is_jax_wrapper(value) or not _is_atom(value):
        with contextlib.suppress(Exception):
            copies[id(value)] = _deep_copy(value, copies)
    return copies[id(value)]


def is_public(thing: object) -> bool:
    """Whether a library has it by name. If not, as with `jax.grad(f)`, it may hold user's code."""
    module, name = (str(getattr(thing, key, "")) for key in ("__module__", "__qualname__"))
    is_named = getattr(sys.modules.get(module), name, None) is thing
    return module.startswith("spikesim.") or (is_named and is_library(module))


def _is_jax_wrapper(value: object) -> bool:
    is_jax = _home(type(value)).partition(".")[0] in ("jax", "jaxlib")
    return is_jax and _wrapped(value) is not None and not is_public(value)


def _is_large(value: Any) -> bool:
    return type(value) is np.ndarray and value.size >= _SHARED_FROM and value.dtype != object


def _is_atom(value: object) -> bool:
    """Whether `snapshot` does not look inside it."""
    if isinstance(value, type | FunctionType | MethodType | ModuleType) or kind_of(type(value)):
        return True
    return _is_large(value) or not (isinstance(value, np.vectorize) or _wrapped(value) is None)


def _deep_copy(value: object, copies: dict) -> object:
    """As `copy.deepcopy`, which would leave the functions in it as they are."""
    atoms: list[object] = []

    class Out(pickle.Pickler):
        def persistent_id(self, thing: object) -> int | None:
            if thing is value or not (_is_atom(thing) or type(thing) is object):
                return None
            atoms.append(thing)
            return len(atoms) - 1

    class In(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return snapshot(atoms[index], copies)

    Out(stream := io.BytesIO()).dump(value)
    return In(io.BytesIO(stream.getvalue())).load()
