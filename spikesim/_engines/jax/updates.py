"""An optimizer as two JAX functions on lists of arrays, the first of which is the weights."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from optax import OptState, Params
from optax.contrib import ScheduleFreeState, schedule_free_eval_params

from ..._spec.errors import SettingError, in_one_line
from ..._spec.fingerprint import rebound
from ..._spec.update_rule import Pieces, UpdateRule, moves
from ..._training import update
from ..._training.optax import Optax, update_of
from ..._training.optimizers import first_memory, method_of

Arrays = list[Array]

# The NumPy engine's own formulas, with JAX's square root in place of NumPy's.
_update, _step_numbers = (
    rebound(function, lambda variable: jnp.sqrt if variable is np.sqrt else variable, {})  # type: ignore[arg-type]
    for function in (update.update, update.step_numbers)
)


def _along(gradient: Array, weights: Array) -> Array:
    return (gradient * weights).sum(1, keepdims=True)


def _unit(weights: Array) -> Array:
    return weights / jnp.sqrt(_along(weights, weights))


def _size_at(pieces: Pieces, step: Array) -> float | Array:
    if len(pieces) == 1:
        return pieces[0][1]
    starts, sizes, powers = map(jnp.array, zip(*pieces, strict=True))
    piece = (starts <= step).sum() - 1
    return sizes[piece] * (starts[piece] / jnp.maximum(step, 1)) ** powers[piece]


class BuiltInUpdate:
    trains_elsewhere = False

    def __init__(self, rule: UpdateRule) -> None:
        self._rule = rule

    def first_state(self, params: Arrays) -> OptState:
        names = [name for name in first_memory(self._rule, np.zeros(0)) if name != "count"]
        state: OptState = {name: [jnp.zeros_like(theta) for theta in params] for name in names}
        return state | ({"count": jnp.zeros(())} if self._rule.adam else {})

    def apply(
        self, params: Arrays, state: OptState, value: Array, gradients: Arrays, step: Array
    ) -> tuple[Arrays, OptState]:
        rule, nothing = self._rule, [None] * len(params)
        method, (beta2, eps) = method_of(rule), rule.adam or (0.0, 0.0)
        count, rows = state.get("count", 0) + 1, list[tuple[Array, ...]]()
        kept = zip(state.get("velocity", nothing), state.get("square", nothing), strict=True)
        for k, (theta, gradient, memory) in enumerate(zip(params, gradients, kept, strict=True)):
            sizes, on_sphere = rule.readout_sizes if k else rule.sizes, rule.spherical and not k
            if not moves(sizes):
                rows.append((theta, *memory))
                continue
            numbers = _step_numbers(method, _size_at(sizes, step), rule.momentum, beta2, eps, count)
            decay = -_along(gradient, theta) if on_sphere else rule.weight_decay
            theta, *moved = _update(method, theta, 1.0, gradient, *memory, decay, numbers)
            rows.append((_unit(theta) if on_sphere else theta, *moved))
        params, velocity, square = map(list, zip(*rows, strict=True))
        memories = {"velocity": velocity, "square": square, "count": count}
        return params, {name: memories[name] for name in state}


class OptaxUpdate:
    """A schedule-free optimizer takes its gradients at one point, and is judged at another.

    The parameters are then the second, since they are what a run measures and hands on. The first
    is the beginning of the state. See Defazio and others, "The Road Less Scheduled",
    arXiv:2405.15682.
    """

    def __init__(
        self,
        optimizer: Optax,
        as_tree: Callable[..., Params],
        as_list: Callable[[Params], Arrays],
        parameters: list[jax.ShapeDtypeStruct],
    ) -> None:
        """The two functions lead from a list of parameters to the user's dict, and back."""
        self._transformation = optimizer.transformation
        self._spherical, self._as_tree, self._as_list = optimizer.spherical, as_tree, as_list
        state = jax.eval_shape(self._transformation.init, as_tree(parameters))
        self.trains_elsewhere = bool(_schedule_free_states(state))

    def first_state(self, params: Arrays) -> OptState:
        elsewhere = params if self.trains_elsewhere else []
        return elsewhere, self._transformation.init(self._as_tree(params))

    def apply(
        self, params: Arrays, state: OptState, value: Array, gradients: Arrays, step: Array
    ) -> tuple[Arrays, OptState]:
        elsewhere, state = state
        params, state = self._stepped(elsewhere or params, state, value, gradients)
        if not self.trains_elsewhere:
            return params, ([], state)
        judged = self._as_tree(params)
        for averaging in _schedule_free_states(state):
            judged = _evaluation_point(averaging, judged)
        return self._on_sphere(self._as_list(judged)), (params, state)

    def _on_sphere(self, params: Arrays) -> Arrays:
        return [_unit(params[0]), *params[1:]] if self._spherical else params

    def _stepped(
        self, params: Arrays, state: OptState, value: Array, gradients: Arrays
    ) -> tuple[Arrays, OptState]:
        if self._spherical:
            gradients = [gradients[0] - _along(gradients[0], params[0]) * params[0], *gradients[1:]]
        tree, slopes = self._as_tree(params), self._as_tree(gradients)
        try:
            changes, state = update_of(self._transformation, slopes, state, tree, value)
        except (TypeError, ValueError) as error:
            if not any(word in str(error) for word in ("required keyword", "required pos", "_fn")):
                raise
            raise SettingError(
                "this optimizer needs more than the gradient, the parameters and the loss's "
                f"`value`, which are all that Optax gives it ({in_one_line(error)}). Put what else "
                "it needs into a JaxModel's loss."
            ) from error
        jax.tree.map_with_path(_check_shape, tree, changes)
        return self._on_sphere(self._as_list(optax.apply_updates(tree, changes))), state


def _check_shape(path: jax.tree_util.KeyPath, parameter: Array, change: Array | None) -> None:
    """optax would broadcast it without a word."""
    if change is not None and jnp.shape(change) != parameter.shape:
        raise SettingError(
            f"the optimizer's update of params{jax.tree_util.keystr(path)} has the shape "
            f"{jnp.shape(change)}, and not {parameter.shape}. Optax gives it the batch's mean "
            "gradient, so one that wants a gradient for each sample, as dpsgd does, cannot run."
        )


def _schedule_free_states(state: OptState) -> list[ScheduleFreeState]:
    def is_schedule_free(node: object) -> bool:
        return isinstance(node, ScheduleFreeState)

    return list(filter(is_schedule_free, jax.tree.leaves(state, is_schedule_free)))


def _evaluation_point(state: ScheduleFreeState, params: Params) -> Params:
    """Under a mask, the state is of some of the parameters alone."""

    def judged(z: object, parameter: Array) -> Array:
        if is_masked(z):
            return parameter
        return schedule_free_eval_params(state._replace(z=z), parameter)

    def is_masked(node: object) -> bool:
        return isinstance(node, optax.MaskedNode)

    return jax.tree.map(judged, state.z, params, is_leaf=is_masked)
