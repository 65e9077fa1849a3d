"""Send a `Simulator` to another process, even if it holds a lambda or a local class."""

import importlib
import io
import pickle
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle

from .._spec.fingerprint import captured, is_public
from .._spec.part import kind_of

_PROTOCOL = 5


def _by_fields(thing: Any) -> Any:
    """Take a simulator apart like any other object, rather than come back to `reduced`."""
    is_simulator = kind_of(type(thing)) == "simulator"
    return object.__reduce_ex__(thing, _PROTOCOL) if is_simulator else NotImplemented


def _jax_wrapper(thing: Any) -> Any:
    """cloudpickle cannot make a `custom_vjp`, and would copy JAX's caches with `checkpoint`."""
    if type(thing).__module__ == "jax._src.custom_derivatives" and hasattr(thing, "fun"):
        return object.__new__, (type(thing),), vars(thing)
    if isinstance(thing, FunctionType) and "<locals>" in thing.__code__.co_qualname:
        module = str(thing.__globals__.get("__name__"))
        if module.startswith("jax.") and not is_public(thing):
            # The values come later, since one of them may lead back to this function.
            state = captured(thing), thing.__defaults__, thing.__kwdefaults__, vars(thing)
            return _empty_closure, (module, thing.__code__), state, None, None, _fill_closure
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
    def reducer_override(self, thing: Any) -> Any:
        return _by_fields(thing)


class ByValue(cloudpickle.Pickler):
    """Also takes the functions and classes that the other process could not import."""

    def reducer_override(self, thing: Any) -> Any:
        for reducer in _by_fields, _jax_wrapper:
            if (recipe := reducer(thing)) is not NotImplemented:
                return recipe
        return super().reducer_override(thing)


def reduced(simulator: Any, protocol: Any) -> Any:
    """By value only where pickle fails, since a copy of a class is not the registered one."""
    try:
        _ByName(io.BytesIO(), _PROTOCOL, buffer_callback=lambda array: None).dump(simulator)
    except (pickle.PicklingError, AttributeError):
        ByValue(stream := io.BytesIO()).dump(simulator)
        return pickle.loads, (stream.getvalue(),)
    except TypeError:  # pickle will say why, and copy.deepcopy may yet manage
        pass
    return object.__reduce_ex__(simulator, protocol)
