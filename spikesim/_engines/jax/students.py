"""The built-in students' losses in JAX, for `Optax` to train."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from ..._model.activation import formula_of
from ..._model.jax_model import Batch
from ..._model.objective import Classification, Objective


def _polynomial(degree: float, *rest: Array) -> Array:
    *falling, x = rest
    total = falling[0]
    for term in falling[1:]:
        total = total * x + term
    return total


def _huber(threshold: float, output: Array, label: Array) -> Array:
    slope = jnp.clip(output - label, -threshold, threshold)
    return slope * (output - label - slope / 2)


# Each takes its formula's numbers first. Kinks have the slopes that they have in NumPy.
_FORMULAS: dict[str, Callable[..., Array]] = {
    "polynomial": _polynomial,
    "hinge": lambda left, x: jnp.where(x > 0, x, left * x),
    "tanh": jnp.tanh,
    "erf": special.erf,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "gelu": lambda x: x * special.ndtr(x),
    "scaled_erf": lambda x: special.erf(x * math.sqrt(0.5)),
    "sign": jnp.sign,
    "square_loss": lambda output, label: (output - label) ** 2,
    "correlation_loss": lambda output, label: -label * output,
    "absolute_loss": lambda output, label: jnp.sign(output - label) * (output - label),
    "huber_loss": _huber,
    "logistic_loss": lambda output, label: jax.nn.softplus(-label * output),
    "hinge_loss": lambda output, label: jax.nn.relu(1 - label * output),
    "cross_entropy_loss": lambda outputs, targets: -jax.nn.log_softmax(outputs) * targets,
}


def in_jax(function: Any) -> Callable[..., Array]:
    """An `Activation` or a `Loss`. A user's own stays in Python, and JAX calls back to it."""
    if formula := formula_of(function):
        return lambda *arguments: _FORMULAS[formula[0]](*formula[1], *arguments)

    @jax.custom_jvp
    def in_python(*arguments: Array) -> Array:
        return _called_back(function, arguments)

    @in_python.defjvp
    def slope(arguments: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        return in_python(*arguments), _called_back(function.derivative, arguments) * tangents[0]

    return in_python


def _called_back(function: Callable[..., object], arguments: Sequence[Array]) -> Array:
    """Numbers travel as pairs of words, since JAX calls back with its usual float32 setting."""

    def on_words(*words: np.ndarray) -> np.ndarray:
        numbers = (np.ascontiguousarray(pairs).view(float)[..., 0] for pairs in words)
        with np.errstate(all="ignore"):
            return np.array(function(*numbers), float)[..., None].view(np.uint32)

    words = [jax.lax.bitcast_convert_type(x, jnp.uint32) for x in jnp.broadcast_arrays(*arguments)]
    like = jax.ShapeDtypeStruct(words[0].shape, jnp.uint32)
    returned = jax.pure_callback(on_words, like, *words, vmap_method="broadcast_all")
    return jax.lax.bitcast_convert_type(returned, jnp.float64)


def loss_in_jax(objective: Objective) -> Callable[[dict[str, Array], Batch], Array]:
    """The objective's `mean_loss`."""
    activation = in_jax(objective.student.activation)

    def mean_loss(params: dict[str, Array], batch: Batch) -> Array:
        values = activation(batch.features @ params["w"].T + params.get("bias", 0.0))
        if not objective.labelled:
            return ((batch.features - values @ params["w"]) ** 2).sum(-1).mean()
        outputs = values @ params["readout"] if "readout" in params else values[:, 0]
        assert batch.labels is not None
        if not isinstance(objective, Classification):
            return in_jax(objective.loss)(outputs, batch.labels).mean()
        is_right = batch.labels[:, None] == jnp.arange(objective.student.outputs)
        targets = jnp.where(is_right, 1.0, objective.other_target)
        return in_jax(objective.loss)(outputs, targets).sum(-1).mean()

    return mean_loss
