"""An optimizer as two JAX functions on lists of arrays, the first of which is the weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..._spec.errors import SettingError, in_one_line
from ..._spec.fingerprint import rebound
from ..._spec.update_rule import Pieces, UpdateRule, moves
from ..._training import update
from ..._training.optax import update_of
from ..._training.optimizers import first_memory, method_of

Arrays = list[Any]

_update, _step_numbers = (
    rebound(function, lambda each: jnp.sqrt if each is np.sqrt else each, {})  # type: ignore[arg-type]
    for function in (update.update, update.step_numbers)
)


def _along(gradient: Any, weights: Any) -> Any:
    return (gradient * weights).sum(1, keepdims=True)


def _unit(weights: Any) -> Any:
    return weights / jnp.sqrt(_along(weights, weights))


def _size_at(pieces: Pieces, step: Any) -> Any:
    if len(pieces) == 1:
        return pieces[0][1]
    starts, sizes, powers = map(jnp.array, zip(*pieces, strict=True))
    piece = (starts <= step).sum() - 1
    return sizes[piece] * (starts[piece] / jnp.maximum(step, 1)) ** powers[piece]


class BuiltInUpdate:
    trains_elsewhere = False

    def __init__(self, rule: UpdateRule) -> None:
        self._rule = rule

    def first_state(self, params: Arrays) -> Any:
        names = [name for name in first_memory(self._rule, np.zeros(0)) if name != "count"]
        state: Any = {name: [jnp.zeros_like(each) for each in params] for name in names}
        return state | ({"count": jnp.zeros(())} if self._rule.adam else {})

    def apply(
        self, params: Arrays, state: Any, value: Any, gradients: Arrays, step: Any
    ) -> tuple[Arrays, Any]:
        rule, nothing = self._rule, [None] * len(params)
        method, (beta2, eps) = method_of(rule), rule.adam or (0.0, 0.0)
        count, rows = state.get("count", 0) + 1, []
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
        found = {"velocity": velocity, "square": square, "count": count}
        return params, {name: found[name] for name in state}


class OptaxUpdate:
    """A schedule-free optimizer takes its gradients at one point, and is judged at another.

    The parameters are then the second, since they are what a run measures and hands on. The first
    is the beginning of the state. See Defazio and others, "The Road Less Scheduled",
    arXiv:2405.15682.
    """

    def __init__(
        self,
        optimizer: Any,
        as_tree: Callable[..., Any],
        as_list: Callable[..., Any],
        parameters: Arrays,
    ) -> None:
        """The two functions lead from a list of parameters to the user's dict, and back."""
        self._transformation = optimizer.transformation
        self._spherical, self._as_tree, self._as_list = optimizer.spherical, as_tree, as_list
        state = jax.eval_shape(self._transformation.init, as_tree(parameters))
        self.trains_elsewhere = bool(_schedule_free_states(state))

    def first_state(self, params: Arrays) -> Any:
        return params if self.trains_elsewhere else [], self._transformation.init(
            self._as_tree(params)
        )

    def apply(
        self, params: Arrays, state: Any, value: Any, gradients: Arrays, step: Any
    ) -> tuple[Arrays, Any]:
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
        self, params: Arrays, state: Any, value: Any, gradients: Arrays
    ) -> tuple[Arrays, Any]:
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


def _check_shape(path: Any, parameter: Any, change: Any) -> None:
    """optax would broadcast it without a word."""
    if change is not None and jnp.shape(change) != parameter.shape:
        raise SettingError(
            f"the optimizer's update of params{jax.tree_util.keystr(path)} has the shape "
            f"{jnp.shape(change)}, and not {parameter.shape}. Optax gives it the batch's mean "
            "gradient, so one that wants a gradient for each sample, as dpsgd does, cannot run."
        )


def _schedule_free_states(state: Any) -> list[Any]:
    def is_one(node: Any) -> bool:
        return isinstance(node, optax.contrib.ScheduleFreeState)

    return list(filter(is_one, jax.tree.leaves(state, is_one)))


def _evaluation_point(state: Any, params: Any) -> Any:
    """Under a mask, the state is of some of the parameters alone."""

    def judged(parameter: Any, z: Any) -> Any:
        if is_masked(z):
            return parameter
        return optax.contrib.schedule_free_eval_params(state._replace(z=z), parameter)

    def is_masked(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    return jax.tree.map(lambda z, leaf: judged(leaf, z), state.z, params, is_leaf=is_masked)
