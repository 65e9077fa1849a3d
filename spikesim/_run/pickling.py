"""Send a `Simulator` to another process, even if it holds a lambda or a local class."""

import importlib
import io
import pickle
from types import CellType, CodeType, FunctionType
from typing import Any, SupportsIndex

import cloudpickle

from .._spec.fingerprint import captured, is_public
from .._spec.part import kind_of

_PROTOCOL = 5


def _by_fields(value: object) -> Any:
    """Take a simulator apart like any other object, rather than come back to `reduced`."""
    is_simulator = kind_of(type(value)) == "simulator"
    return object.__reduce_ex__(value, _PROTOCOL) if is_simulator else NotImplemented


def _jax_wrapper(value: object) -> Any:
    """cloudpickle cannot make a `custom_vjp`, and would copy JAX's caches with `checkpoint`."""
    if type(value).__module__ == "jax._src.custom_derivatives" and hasattr(value, "fun"):
        return object.__new__, (type(value),), vars(value)
    if isinstance(value, FunctionType) and "<locals>" in value.__code__.co_qualname:
        module = str(value.__globals__.get("__name__"))
        if module.startswith("jax.") and not is_public(value):
            # The values come later, since one of them may lead back to this function.
            state = captured(value), value.__defaults__, value.__kwdefaults__, vars(value)
            return _empty_closure, (module, value.__code__), state, None, None, _fill_closure
    return NotImplemented


def _empty_closure(module: str, code: CodeType) -> FunctionType:
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, vars(importlib.import_module(module)), closure=cells)


def _fill_closure(function: FunctionType, state: Any) -> None:
    held, function.__defaults__, function.__kwdefaults__, attributes = state
    vars(function).update(attributes)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name in held:
            cell.cell_contents = held[name]


class _ByName(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        return _by_fields(value)


class ByValue(cloudpickle.Pickler):
    """Also takes the functions and classes that the other process could not import."""

    def reducer_override(self, value: object) -> Any:
        for reducer in _by_fields, _jax_wrapper:
            if (recipe := reducer(value)) is not NotImplemented:
                return recipe
        return super().reducer_override(value)


def reduced(simulator: object, protocol: SupportsIndex) -> Any:
    """By value only where pickle fails, since a copy of a class is not the registered one."""
    try:
        _ByName(io.BytesIO(), _PROTOCOL, buffer_callback=lambda array: None).dump(simulator)
    except (pickle.PicklingError, AttributeError):
        ByValue(stream := io.BytesIO()).dump(simulator)
        return pickle.loads, (stream.getvalue(),)
    except TypeError:  # pickle will say why, and copy.deepcopy may yet manage
        pass
    return object.__reduce_ex__(simulator, protocol)
