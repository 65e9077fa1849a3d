"""A grid's values and what identifies each, and the shards that share out its cells."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._spec.arrays import Arrays
from .._spec.checks import is_number, unwrapped, whole
from .._spec.description import label
from .._spec.errors import SettingError
from .._spec.limits import MAX_CELLS
from .._spec.notation import spell_value
from .._storage.datasets import without_rounding
from .._storage.names import why_unsavable
from .._training.optax import Optax

Axis = dict[str, Any]  # values by their keys
Axes = dict[str, Axis]
Address = frozenset[tuple[str, str]]  # a cell's names and keys, in no order


def _plain(value: object) -> Any:
    value = unwrapped(value) if hasattr(value, "item") else value
    return float(value) if is_number(value) and not isinstance(value, int) else value


def key_of(value: object) -> str:
    """The text that identifies a value."""
    if is_number(value := _plain(value)):
        (value,) = without_rounding([value])
        return str(int(value)) if value % 1 == 0 else repr(value)
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key_of(k)}:{key_of(v)}' for k, v in value.items())}}}"
    if isinstance(value, tuple) and type(value).__module__.startswith("optax."):
        return str(label(Optax(value), ("batch", "spherical")))
    if isinstance(value, list | tuple | np.ndarray):
        return spell_value([key_of(item) for item in value])
    return str(label(value))


def _keys_of(values: list[Any]) -> list[str]:
    """The keys of a whole axis, since only the other values show that one is a rounded 0."""
    may_hide_zero = all(map(is_number, values)) and 0 not in values
    return list(map(key_of, without_rounding(values) if may_hide_zero else values))


def read_axes(grid: object) -> Axes:
    if not isinstance(grid, Mapping) or not grid:
        raise SettingError(
            f"grid must map one or more names to lists, as {{'d': [100, 1000]}} does, not {grid!r}"
        )
    axes = {name: _read_axis(name, values) for name, values in grid.items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise SettingError(
            f"the grid has {count:,} cells, and the limit is {MAX_CELLS:,}: split it"
        )
    return axes


def _read_axis(name: object, values: object) -> Axis:
    if not (isinstance(name, str) and name.isidentifier() and name[0] != "_"):
        raise SettingError(f"{name!r} cannot be a grid name: use letters, digits and _")
    if reason := why_unsavable(name):
        raise SettingError(f"{name[:40]!r} cannot be a grid name, since {reason}. Rename it.")
    unordered = isinstance(values, str | bytes | Mapping | Set)
    if unordered or not isinstance(values, Iterable) or getattr(values, "shape", None) == ():
        raise SettingError(f"grid[{name!r}] must be a list of values, not {values!r}")
    values = list(map(_plain, itertools.islice(values, MAX_CELLS + 1)))
    if len(values) > MAX_CELLS:
        raise SettingError(f"grid[{name!r}] has over {MAX_CELLS:,} values, the limit: split it")
    if all(is_number(value) and key_of(value).isdecimal() for value in values):
        # These are counts, such as np.geomspace's 200.00000000000003, and parts need them whole.
        values = [round(value, 0) if isinstance(value, float) else value for value in values]
    axis: Axis = {}
    for key, value in zip(_keys_of(values), values, strict=True):
        if isinstance(value, float) and math.isnan(value):
            raise SettingError(f"grid[{name!r}] holds NaN, which cannot label a cell: use None")
        if key in axis:
            raise SettingError(
                f"grid[{name!r}] holds {key} twice. Remove one or, if they do differ, list a name "
                "for each and look it up in build."
            )
        axis[key] = value
    if not axis:
        raise SettingError(f"grid[{name!r}] is empty: give it at least one value")
    return axis


def stored_axes(coordinates: Arrays) -> Axes:
    listed = {name: held.tolist() for name, held in coordinates.items()}
    return {name: dict(zip(_keys_of(axis), axis, strict=True)) for name, axis in listed.items()}


def with_stored_digits(axes: Axes, stored: Axes) -> Axes:
    """A float that is the stored one but for rounding must give the stored experiment."""
    matched: Axes = {name: {} for name in axes}
    for name, axis in axes.items():
        keys = {value: key for key, value in stored[name].items()}
        for key, value in axis.items():
            key = keys.get(value, key) if is_number(value) else key
            earlier = stored[name].get(key, value)
            same = is_number(value) and is_number(earlier) and earlier != value
            matched[name][key] = earlier if same else value
    return matched


def union(axes: Axes, stored: Axes) -> Axes:
    """The values asked for, then those that only the file has."""
    return {name: axis | stored[name] | axis for name, axis in axes.items()}


def coordinate(axis: Axis) -> NDArray[Any]:
    values = list(axis.values())
    if all(isinstance(value, bool) for value in values):
        return np.array(values)
    if not all(map(is_number, values)):
        return np.array(list(axis))
    whole = all(isinstance(value, int) and abs(value) < 2**63 for value in values)
    return np.array(values, np.int64 if whole else float)


def addresses(axes: Axes) -> Iterator[Address]:
    """Every cell, with the last axis changing fastest."""
    return (frozenset(zip(axes, keys, strict=True)) for keys in itertools.product(*axes.values()))


def arguments(axes: Axes, address: Address) -> dict[str, object]:
    keys = dict(address)
    return {name: axis[keys[name]] for name, axis in axes.items()}


def spelt(axes: Axes, address: Address) -> str:
    keys = dict(address)
    return ", ".join(f"{name}={keys[name]}" for name in axes)


def cell_seed(root: int, address: Address) -> int:
    """128 bits from the root seed and the cell's own values, whatever else is in the grid."""
    text = json.dumps([str(root), sorted(address)])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:16], "big")


class Shard(NamedTuple):
    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def share(self, cell: int, cells: int, replicas: int) -> range:
        """This shard's replicas of a cell. Cells are divided only if there are too few."""
        blocks = min(-(-self.total // cells), replicas)
        for block in range(blocks):
            turn = cell * blocks + block
            # Each round begins one further on, or one shard might get every cell of the largest d.
            if (turn + turn // self.total) % self.total == self.number:
                return range(replicas * block // blocks, replicas * (block + 1) // blocks)
        return range(0)


def as_shard(value: object) -> Shard:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise SettingError(f"shard must be a pair (index, count), such as (0, 10), not {value!r}")
    # A job's index comes from the environment, as text.
    index, count = (int(x) if isinstance(x, str) and x.isdecimal() else x for x in value)
    count = whole("the shard's count", count, 1, MAX_CELLS)
    if whole("the shard's index", index, 0, MAX_CELLS) >= count:
        raise SettingError(
            f"shards count from 0, so the index must be below {count}, not {index}. "
            f"With Slurm, use --array=0-{count - 1}."
        )
    return Shard(int(index), count)
