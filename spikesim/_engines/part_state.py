"""The state that a third-party part keeps, as rows of the saved arrays."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from .._spec.arrays import Arrays
from .._spec.errors import SettingError

_KINDS = (np.bool_, np.integer, np.float32, np.float64)


def as_row(owner: str, memory: Mapping[str, ArrayLike]) -> Arrays:
    """A part's first state, under names that say whose it is."""
    row = {}
    for name, value in memory.items():
        array = np.array(value)
        if not (str(name).isidentifier() and isinstance(array.dtype.type(), _KINDS) and array.size):
            raise SettingError(
                f"state {name!r} cannot be saved: use a plain name for a real number or array"
            )
        row[f"{owner}.{name}"] = array
    return row


def read(owner: str, state: Arrays, replica: int) -> Arrays:
    prefix = f"{owner}."
    owned = (name for name in sorted(state) if name.startswith(prefix))
    return {name.removeprefix(prefix): state[name][replica].copy() for name in owned}


def write(owner: str, state: Arrays, replica: int, memory: Mapping[str, ArrayLike]) -> None:
    """Store a part's state, unless that would lose any of it."""
    now = {name: (value.dtype.name, value.shape) for name, value in as_row(owner, memory).items()}
    owned = (name for name in state if name.startswith(f"{owner}."))
    first = {name: (state[name].dtype.name, state[name].shape[1:]) for name in owned}
    for name in now.keys() | first.keys():
        if now.get(name) != first.get(name):
            raise SettingError(
                f"state {name.partition('.')[2]!r} went from {first.get(name, 'absent')} to "
                f"{now.get(name, 'absent')}. It must keep the type and shape that "
                "initial_state gives it."
            )
    for name, value in memory.items():
        state[f"{owner}.{name}"][replica] = value
