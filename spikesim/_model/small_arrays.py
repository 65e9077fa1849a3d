"""A `JaxModel`'s `params`: any pytree, beside `w` and as a flat list with names."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._spec.errors import SettingError
from .._spec.limits import MAX_DENSE_BYTES, MAX_SMALL_VALUES

ONLY_W = "Only params['w'] may have a feature axis: raise `width`, and take its rows instead."
_WHOLE_TREE = "small"  # the key of a tree that is no dict
_COPIES = 5  # of the small arrays, in a run of one replica


def is_function(params: object) -> bool:
    """An Equinox module can be called too, but is a tree of arrays."""
    import jax

    is_wrapper = isinstance(params, jax.tree_util.Partial) or hasattr(params, "__wrapped__")
    return callable(params) and (is_wrapper or jax.tree_util.all_leaves([params]))


def copied(tree: Any) -> Any:
    """With NumPy arrays of its own. A plain list or tuple of numbers is one array."""
    import jax

    def holds_numbers(node: Any) -> bool:
        if type(node) not in (list, tuple) or not node:
            return False
        return all(holds_numbers(x) or np.isscalar(x) or getattr(x, "ndim", 1) == 0 for x in node)

    def copy(path: tuple[object, ...], leaf: Any) -> Any:
        if isinstance(leaf, Mapping):  # of a kind that JAX does not know
            return copied(dict(leaf))
        for number in jax.tree.leaves(leaf):
            _check_real(path, number)
        return np.array(leaf)

    return jax.tree.map_with_path(copy, tree, is_leaf=holds_numbers)


def is_plain(tree: Any) -> bool:
    """Whether JSON can say what it is."""
    if type(tree) in (dict, list):
        return all(map(is_plain, tree.values() if isinstance(tree, dict) else tree))
    return tree is None or isinstance(tree, np.ndarray)


def _check_real(path: tuple[object, ...], leaf: Any) -> None:
    import jax
    import jax.numpy as jnp

    where = f"params{jax.tree_util.keystr(path)}"
    dtype = leaf.dtype if isinstance(leaf, jax.Array) else np.asarray(leaf).dtype
    if jnp.issubdtype(dtype, jnp.complexfloating):
        raise SettingError(f"{where} must be real: give the real and imaginary parts as two arrays")
    if not (jnp.issubdtype(dtype, jnp.number) or dtype == np.bool_):
        given = f"an array of {dtype}" if hasattr(leaf, "dtype") else f"a {type(leaf).__name__}"
        raise SettingError(
            f"{where} is {given}, and only numbers can be trained. Let the loss read it from "
            "outside, as with the static half of equinox.partition."
        )


def beside_w(tree: object) -> dict[str, Any]:
    """The entries that the loss gets beside `w`, as floats."""
    import jax

    def as_floats(path: tuple[object, ...], leaf: Any) -> Any:
        _check_real(path, leaf)
        return jax.numpy.asarray(leaf, float)

    if tree is None:
        return {}
    if not isinstance(tree, Mapping):
        return {_WHOLE_TREE: jax.tree.map_with_path(as_floats, tree)}
    if "w" in tree:
        raise SettingError("the initializer starts params['w']: leave it out of `params`")
    if not all(isinstance(key, str) for key in tree):
        raise SettingError("the keys of params stand beside 'w', so they must be text too")
    return jax.tree.map_with_path(as_floats, dict(tree))


def named(entries: dict[str, Any]) -> dict[str, Any]:
    """The leaves in JAX's order, each under its path in letters, digits and underscores."""
    import jax

    leaves = jax.tree.leaves_with_path(entries)
    paths = [jax.tree_util.keystr(path, simple=True, separator="_") for path, _ in leaves]
    by_name: dict[str, Any] = {}
    for path, (_, leaf) in zip(paths, leaves, strict=True):
        spaced = "".join(letter if f"_{letter}".isidentifier() else " " for letter in path)
        name = re.sub(" +", "_", spaced)
        # A path that needs no change keeps its name, and any other that wants it gets a number.
        if name in by_name or (name != path and name in paths):
            numbered = (f"{name}_{k}" for k in itertools.count(2))
            name = next(new for new in numbered if new not in by_name and new not in paths)
        by_name[name] = leaf
    return by_name


def check_sizes(shapes: dict[str, Any]) -> None:
    for name, leaf in shapes.items():
        if not 0 < leaf.size <= MAX_SMALL_VALUES:
            raise SettingError(
                f"params[{name!r}] has the shape {leaf.shape}, and a small array holds 1 to "
                f"{MAX_SMALL_VALUES:,} numbers. {ONLY_W}"
            )
    total, most = sum(leaf.size for leaf in shapes.values()), MAX_DENSE_BYTES // (8 * _COPIES)
    if total > most:
        raise SettingError(
            f"params holds {total:,} numbers in all, and a run has memory for {most:,}: make the "
            "small arrays smaller"
        )
