"""What must be known of an optimizer's state to keep it: its types, and which arrays are keys."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Var, jaxprs_in_params
from optax import OptState

from ..._model.jax_trace import is_key
from ..._spec.errors import SettingError

_DRAWS = "random_bits", "random_gamma"  # the primitives that turn a key into numbers


def lasting_types(first: OptState, stepped: Callable[[OptState], OptState]) -> OptState:
    """The state's shapes, with types that hold its values at every step of a run.

    `stepped` gives the shapes of the state after a step. optax counts in 32 bits, which runs and
    their schedules outgrow, so a count gets 64 unless the optimizer then cannot be traced.
    """
    state = _settled(first, stepped)
    leaves, tree = jax.tree.flatten(state)
    counts = [k for k, leaf in enumerate(leaves) if leaf.dtype == jnp.int32 and not leaf.shape]

    def widened(state: OptState, places: list[int]) -> OptState | None:
        leaves = jax.tree.leaves(state)
        for k in places:
            leaves[k] = jax.ShapeDtypeStruct((), jnp.promote_types(leaves[k].dtype, jnp.int64))
        try:
            return _settled(jax.tree.unflatten(tree, leaves), stepped)
        except TypeError:  # one branch of a `cond` has a 32-bit constant in a count's place
            return None

    if counts and (wider := widened(state, counts)) is not None:
        return wider
    for k in counts:
        state = widened(state, [k]) or state
    return state


def _settled(state: OptState, stepped: Callable[[OptState], OptState]) -> OptState:
    """A float may take several steps to reach an array that began as an integer."""
    while True:
        before, (after, tree) = jax.tree.leaves(state), jax.tree.flatten(stepped(state))
        if [leaf.shape for leaf in before] != [leaf.shape for leaf in after]:
            raise SettingError("the optimizer's state must keep the shapes that its `init` gives")
        leaves = [
            jax.ShapeDtypeStruct(new.shape, new.dtype if is_key(new) else jnp.result_type(old, new))
            for old, new in zip(before, after, strict=True)
        ]
        state = jax.tree.unflatten(tree, leaves)
        if [leaf.dtype for leaf in leaves] == [leaf.dtype for leaf in before]:
            return state


def keys_among(carried: list[jax.ShapeDtypeStruct], update: Jaxpr) -> list[int]:
    """The places of the keys that the update draws from. Its first arguments are `carried`.

    An array from `jax.random.PRNGKey` has no type of its own, so only its use tells.
    """
    draws: list[set[int]] = []
    _follow(update, [{k} for k in range(len(update.invars))], draws)
    pairs = {k for k, x in enumerate(carried) if x.dtype == jnp.uint32 and x.shape[-1:] == (2,)}
    if any(sources and not sources & pairs for sources in draws):
        raise SettingError(
            "the optimizer draws noise from a key that is not in its state, so every replica and "
            "every seed would get the same. Let `init` return the key, and split it in `update`."
        )
    return sorted(pairs.intersection(set().union(*draws)))


def _follow(jaxpr: Jaxpr, arguments: list[set[int]], draws: list[set[int]]) -> None:
    """Add to `draws`, for each draw, the arguments that its key may depend on."""
    # A call, a branch or a loop's body takes the last of its equation's operands.
    sources = dict(zip(reversed(jaxpr.invars), reversed(arguments), strict=False))
    for eqn in jaxpr.eqns:
        operands = [sources.get(x, set()) if isinstance(x, Var) else set() for x in eqn.invars]
        if eqn.primitive.name in _DRAWS:
            draws.append(operands[0])
        for inner in jaxprs_in_params(eqn.params):
            _follow(inner, operands, draws)
        sources |= dict.fromkeys(eqn.outvars, set().union(*operands))
