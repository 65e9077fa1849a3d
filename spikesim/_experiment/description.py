"""An experiment as plain JSON data."""

import enum
import functools
import hashlib
import inspect
import json
import logging
import numbers
import os
from collections.abc import Mapping, Set
from types import ModuleType
from typing import Any

import numpy as np

from .._activation import Activation
from .._engines.choice import Diffusion
from .._initializers import Unsaved
from .._model import StudentNoise
from .._part import Part, held, registered_name, settings
from .._registry import BUILT_IN, provider_of
from .._schedules import Every, LogSpaced
from .._step_sizes import Piecewise, PowerDecay

VALUES = {
    registered_name(cls): cls
    for cls in (Diffusion, Every, LogSpaced, Piecewise, PowerDecay, StudentNoise, Unsaved)
}
_DEEPEST = 16
_LISTED_UP_TO = 10_000  # a larger array is stored as a digest


def digest(*pieces: Any) -> str:
    total = hashlib.sha256()
    for piece in pieces:
        total.update(piece.tobytes() if isinstance(piece, np.ndarray) else str(piece).encode())
    return total.hexdigest()[:16]


def describe(value: Any, depth: int = 0) -> Any:
    """Plain JSON data. Every object becomes a mapping whose "is" says what it was."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, Activation):
        return {"is": "activation"} | value._description()
    if "m1_final" in getattr(value, "data_vars", ()):
        return describe(Unsaved(digest(value.m1_final.values, value.m2_final.values)))
    if depth > _DEEPEST:  # some objects hold themselves
        return {"is": "opaque", "name": type(value).__name__}
    if isinstance(value, list | tuple):
        return [describe(item, depth + 1) for item in value]
    if isinstance(value, Part) or type(value) in VALUES.values():
        return _describe_part(value, depth)
    if isinstance(value, Mapping):
        return {"is": "mapping", "items": describe(list(value.items()), depth)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _LISTED_UP_TO:
        return {"is": "array", "values": value.tolist()}
    name = str(getattr(value, "__name__", type(value).__name__))
    contents = json.dumps(describe(_contents(value), depth + 1))
    return {"is": "opaque", "name": name, "digest": digest(contents)}


def _contents(value: Any) -> Any:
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
        return value.__defaults__, inspect.getclosurevars(value).nonlocals
    # The rest of a module, class or logger is the process's state, and no setting.
    return None if isinstance(value, type | ModuleType | logging.Logger) else held(value)


def _describe_part(part: Any, depth: int) -> dict[str, Any]:
    kind = getattr(part, "_kind", "value")
    name = "simulator" if kind == "simulator" else registered_name(type(part))
    described = {key: describe(item, depth + 1) for key, item in settings(part).items()}
    found = {"is": kind, "name": name, "settings": described}
    if kind in ("value", "simulator") or provider_of(part) == BUILT_IN:
        return found
    constants = {
        name: value
        for cls in reversed(type(part).__mro__)
        for name, value in vars(cls).items()
        if not name.startswith("_") and isinstance(value, bool | int | float | str)
    }
    private = {k: describe(v, depth + 1) for k, v in held(part).items() if k not in described}
    return found | {"custom": constants | private}


def plugin_versions(value: Any) -> dict[str, str]:
    """The plugins that provide the parts of an experiment."""
    found: dict[str, str] = {}
    if isinstance(value, Part | Activation):
        provider = provider_of(value)
        if provider and provider != BUILT_IN:
            found[provider.name] = str(provider.version)
    inner = settings(value).values() if isinstance(value, Part) else value
    for item in inner if isinstance(value, Part | tuple) else ():
        found |= plugin_versions(item)
    return found
