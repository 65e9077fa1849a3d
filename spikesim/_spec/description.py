"""An experiment as JSON: written, labelled and compared."""

import contextlib
import enum
import functools
import inspect
import json
import logging
import numbers
import os
from collections.abc import Iterator, Mapping, Set
from types import ModuleType
from typing import Any

import attrs
import numpy as np

from .fingerprint import captured, changes, digest, fingerprint
from .migration import ADDED_LATER, FORMAT_VERSION
from .notation import spell, spell_value
from .part import (
    BUILT_IN_CLASSES,
    Part,
    built_in,
    constants,
    held,
    is_built_in,
    kind_of,
    registered_name,
    settings,
)

# The defaults of these settings depend on the task, so a value may mean the same as leaving it out.
FOLLOW_THE_TASK = (
    "basis",
    "readout_std",
    "blocks_per_decade",
    "readout_step_size",
    "bias_step_size",
    "of",
    "absolute",
    "below",
    "ridge",
)
_DEEPEST = 16
_LISTED_UP_TO = 10_000  # a larger array is stored as a digest


@built_in("unsaved")
@attrs.frozen
class Unsaved:
    """Stands in, when an experiment is read back, for a Dataset that was only in memory."""

    digest: str


@functools.singledispatch
def describe(value: Any, depth: int = 0) -> Any:
    """Plain JSON data. Every object becomes a mapping whose "is" says what it was."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool | int | float | str | None):
        return value
    if finals := sorted(k for k in getattr(value, "data_vars", ()) if str(k).endswith("_final")):
        return describe(Unsaved(digest(*(value[name].values for name in finals[:2]))))
    if depth > _DEEPEST:  # some objects hold themselves
        return {"is": "opaque", "name": type(value).__name__}
    if isinstance(value, list | tuple):
        return [describe(item, depth + 1) for item in value]
    if isinstance(value, Part) or is_built_in(value):
        return _describe_part(value, depth)
    if isinstance(value, Mapping):
        return {"is": "mapping", "items": describe(list(value.items()), depth)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _LISTED_UP_TO:
        return {"is": "array", "values": value.tolist()}
    name = str(getattr(value, "__name__", type(value).__name__))
    contents = describe(_contents(value), depth + 1)
    opaque = {"is": "opaque", "name": name, "digest": _digest(contents)}
    return opaque if hasattr(type(value), "__array__") else opaque | {"code": _code_as_built(value)}


# A part that counts its calls or fills a cache changes its fingerprint, though nobody edited it.
# This maps such an entry's name and digest after a run to the digest that it had before.
_as_built: dict[tuple[str, str], str | None] = {}
_in_use: dict[int, dict[str, str]] = {}  # the fingerprints of the code that is running, by its id


def _code_now(thing: object) -> dict[str, str]:
    """The fingerprint of a part's class, or of an object in its settings."""
    if isinstance(thing, type) and issubclass(thing, Part):
        base = next(cls for cls in thing.__mro__ if cls.__module__.startswith("spikesim."))
        methods = {name for name in dir(base) if name[:2] != "__"} - {"validate", "long_names"}
        return fingerprint({registered_name(thing): thing}, methods)
    public = (name for name in dir(type(thing)) if not name.startswith("_"))
    return fingerprint({str(getattr(thing, "__name__", type(thing).__name__)): thing}, public)


def _code_as_built(thing: object) -> dict[str, str]:
    if (code := _in_use.get(id(thing))) is not None:
        return code
    entries = ((name, _as_built.get((name, text), text)) for name, text in _code_now(thing).items())
    return {name: text for name, text in entries if text is not None}


def _users_code(value: object) -> Iterator[object]:
    """The classes of the user's parts in an experiment, and the functions in their settings."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _users_code(item)
    elif isinstance(value, Part):
        values = list(settings(value).values())
        if not is_built_in(value) and kind_of(value) != "simulator":
            yield from (type(value), *filter(inspect.isfunction, values))
        yield from _users_code(values)


@contextlib.contextmanager
def running(*simulators: object) -> Iterator[None]:
    """Changes that these experiments' parts make to themselves in this block are not edits."""
    things = {id(thing): thing for thing in _users_code(simulators) if id(thing) not in _in_use}
    before = {key: _code_as_built(thing) for key, thing in things.items()}
    _in_use.update(before)
    try:
        yield
    finally:
        for key, thing in things.items():
            _in_use.pop(key, None)
            for name, text in _code_now(thing).items():
                if text != before[key].get(name):
                    _as_built[name, text] = before[key].get(name)


def _digest(data: object) -> str:
    """A digest for labels. It leaves out the code, whose digests vary with Python's version."""
    return digest(json.dumps(_without_code(data)))


def _without_code(data: object) -> object:
    if isinstance(data, dict):
        return {k: _without_code(v) for k, v in data.items() if k != "code" or "is" not in data}
    return list(map(_without_code, data)) if isinstance(data, list) else data


def _contents(value: object) -> object:
    """What tells an object that cannot be stored from others of its kind, in any process."""
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return array.tolist() if array.dtype == object else [array.shape, digest(array)]
    if isinstance(value, enum.Enum | os.PathLike | numbers.Number | bytes | range):
        return str(value)
    if isinstance(value, Set):
        return sorted(map(str, value))
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__self__
    if inspect.isfunction(value):
        return value.__defaults__, captured(value)
    # The rest of a module, class or logger is the process's state, and no setting.
    return None if isinstance(value, type | ModuleType | logging.Logger) else held(value)


def _describe_part(part: object, depth: int) -> dict[str, object]:
    kind = kind_of(part) or "value"
    name = "simulator" if kind == "simulator" else registered_name(type(part))
    depth = 0 if kind == "simulator" else depth + 1  # stages may be chained to any depth
    public = {key: describe(value, depth) for key, value in settings(part).items()}
    description: dict[str, object] = {"is": kind, "name": name, "settings": public}
    if kind == "simulator":
        return description | {"format": FORMAT_VERSION}
    if is_built_in(part):
        return description
    private = {k: describe(v, depth) for k, v in held(part).items() if k not in public}
    custom = constants(type(part)) | private
    code = {k: v for k, v in _code_as_built(type(part)).items() if k not in custom}
    return description | {"custom": custom, "code": code}


def built_in_class(kind: str, name: str) -> type | None:
    named = (cls for cls, known in BUILT_IN_CLASSES.items() if known == name)
    return next((cls for cls in named if (kind_of(cls) or "value") == kind), None)


def label(value: object, leave_out: tuple[str, ...] = ()) -> str:
    """A part in the command line's notation, such as `pca:samples=10000,sign=spike`."""
    return label_of(describe(value), leave_out)


def label_of(data: Any, leave_out: tuple[str, ...] = ()) -> Any:
    if not isinstance(data, dict):
        return data
    if data["is"] == "data":
        return f"data#{data['digest'][:12]}"
    if "params" in data:
        return spell(data["name"], data["params"])
    if "settings" not in data:
        text = f"{data.get('name', data['is'])}#{_digest(data)[:6]}"
        injected = (f"{k}={spell_value(v)}" for k, v in data.get("hyperparameters", {}).items())
        return f"{text}({listed})" if (listed := ",".join(injected)) else text
    values = data["settings"]
    if data["is"] == "simulator":
        keys = "model", "initializer", "optimizer", "steps"
        inner = [*(values[key] for key in keys), *values["observers"]]
        return f"({' '.join(str(label_of(item)) for item in inner)})"
    if values.get("sign") != "labels":
        leave_out += ("sign_samples",)
    usual = ADDED_LATER.get(data["is"], {}) | {"basis": "random", "blocks_per_decade": "auto"}
    leave_out += tuple(k for k, v in usual.items() if values.get(k) == v)
    kept = {k: label_of(v) for k, v in values.items() if v is not None and k not in leave_out}
    return spell(data["name"], kept)


def differences(stored: Any, now: Any, where: str = "") -> Iterator[str]:
    """Where two descriptions differ, in words."""
    if _same_kind(stored, now):
        for key in {**stored, **now}:
            inner = where if key in ("settings", "custom") else f"{where}.{key}".lstrip(".")
            if key in ("fingerprint", "digest") and stored.get(key) != now.get(key):
                yield f"the values of {where} have changed"
            elif key == "code" and "is" in stored:
                if key in stored and key in now:  # formats 1 and 2 did not store it
                    for change in changes(stored[key], now[key]):
                        yield f"in {where}, {change}"
            elif key in ("path", "column") and stored.get("is") == "data":
                continue  # a table may move
            elif key == "independent" and where.endswith("initializer") and "is" not in stored:
                continue  # it only allows a run, and changes nothing in it
            elif key == "settings" and "is" in stored:
                added = ADDED_LATER.get(stored["is"], {})
                yield from differences(added | stored[key], added | now[key], inner)
            else:
                yield from differences(stored.get(key), now.get(key), inner)
    elif isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        for index, pair in enumerate(zip(stored, now, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif stored != now and (setting := where.rpartition(".")[2]) in FOLLOW_THE_TASK:
        then, today = ("left out" if value is None else _brief(value) for value in (stored, now))
        yield f"{where} was {then} and is now {today} (give {setting}={label_of(stored)!r})"
    elif stored != now and json.dumps(stored) != json.dumps(now):  # NaN equals itself as text
        then, today = _brief(stored), _brief(now)
        yield f"{where} was {then} and is now {'another of that name' if then == today else today}"


def _same_kind(stored: object, now: object) -> bool:
    if not (isinstance(stored, dict) and isinstance(now, dict)):
        return False
    return "is" not in stored or all(stored.get(key) == now.get(key) for key in ("is", "name"))


def _brief(data: object) -> str:
    if isinstance(data, list):
        return f"[{', '.join(map(_brief, data[:5]))}{', ...' if len(data) > 5 else ''}]"
    if isinstance(data, dict) and "is" not in data:
        return "a subclass"
    return str(label_of(data))
