"""Any optax optimizer, as a part of an experiment."""

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np

from .._model.jax_binding import STAND_IN_D, FirstTraces
from .._model.jax_model import jax_settings, require_jax
from .._model.problem import BaseModel, problem_of
from .._spec.checks import checked, flag, whole
from .._spec.description import describe
from .._spec.errors import SettingError
from .._spec.fingerprint import captured, digest, snapshot
from .._spec.limits import MAX_BATCH
from .._spec.part import built_in, overridden
from .._spec.update_rule import FROZEN, UpdateRule, rule_of
from .optimizers import Optimizer

if TYPE_CHECKING:
    import optax


def _transformation(name: str, value: object) -> "optax.GradientTransformation":
    require_jax("Optax")
    if not all(callable(getattr(value, method, None)) for method in ("init", "update")):
        raise SettingError(
            f"{name} must be an optax optimizer, such as optax.adam(1e-3), not {value!r}"
        )
    import optax

    copies: dict[int, object] = {}
    with jax_settings():
        value = snapshot(value, copies)
    # MultiSteps sums in float32 by default, and rounding each feature would break the symmetry.
    for copy in (copy for key, copy in copies.items() if abs(key) != id(copy)):
        if isinstance(copy, optax.MultiSteps) and vars(copy).get("_accumulator_dtype") == "float32":
            copy._accumulator_dtype = np.dtype(float)
    return value


def update_of(
    transformation: "optax.GradientTransformation",
    slopes: object,
    state: object,
    params: object,
    value: object,
) -> "tuple[optax.Updates, optax.OptState]":
    """optax's update, with the loss as `value` unless it takes no such argument."""
    import optax

    transformation = optax.with_extra_args_support(transformation)
    try:
        return transformation.update(slopes, state, params, value=value)
    except TypeError as error:
        # SAM claims to accept any. Inside a chain, only this error shows that it does not.
        if "unexpected keyword argument 'value'" not in str(error):
            raise
    return transformation.update(slopes, state, params)


def _absent() -> Any:
    return attrs.field(default=None, init=False, repr=False)


@built_in("optax")
@attrs.frozen
class Optax(Optimizer):
    """Any optax optimizer, on all of a model's parameters. It needs `spikesim[jax]`.

    It gets the parameters as a dict. That holds `w`, the width × d weights, and either a
    `Network`'s `readout` and `bias` or a `JaxModel`'s small arrays. Its `update` is also offered
    the batch's loss as `value`.

    The step size is hidden inside it, so a result's `step_size` is NaN and its `time` counts steps.
    Build it with `optax.inject_hyperparams` to have the learning rate in the result's `optimizer`.

    Args:
        transformation: The optax optimizer, such as `optax.adam(1e-3)`.
        batch: The number of samples in a step.
        spherical: Keep each row of `w` at length 1: project its gradient, and rescale it after
            the step.

    Example:
        >>> import optax
        >>> clipped = Optax(optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(1e-3)), batch=4)
    """

    _is_traced: ClassVar[bool] = True
    step_size: Any = _absent()
    delta: Any = _absent()
    readout_step_size: Any = _absent()
    bias_step_size: Any = _absent()
    transformation: Any = checked(_transformation)
    batch: int = checked(whole, 1, MAX_BATCH, default=1)
    spherical: bool = checked(flag, default=False, kw_only=True)
    _first_traces: FirstTraces = attrs.field(
        factory=lambda: FirstTraces("Optax's `transformation`"), init=False, repr=False, eq=False
    )
    _digest: str = attrs.field(default="", init=False, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        if replaced := overridden(self, Optax):
            raise SettingError(
                f"{type(self).__name__}.{replaced[0]} would never be used: put the update in the "
                "transformation"
            )
        object.__setattr__(self, "_digest", confirm_transformation(self))


def confirm_transformation(optimizer: Optax) -> str:
    """Trace a step on stand-ins for a model's parameters. The digest, if it accepts those."""
    import jax

    from .._model.jax_trace import Trace

    transformation = optimizer.transformation

    def step(value: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
        params, slopes = (dict(zip(("w", "small"), arrays[k::2], strict=False)) for k in (0, 1))
        first = transformation.init(params)
        return jax.tree.leaves((first, update_of(transformation, slopes, first, params, value)))

    with jax_settings():
        value, w, small = (jax.ShapeDtypeStruct(s, float) for s in ((), (2, STAND_IN_D), (2,)))
        for arguments in [value, w, w, small, small], [value, w, w]:
            if trace := Trace.if_possible(step, arguments):
                return optimizer._first_traces.confirm("stand-ins", trace.digest)
    return ""


def hyperparameters(optimizer: Optax, params: object) -> dict[str, object]:
    """The settings that `optax.inject_hyperparams` keeps, for parameters of these shapes."""
    import jax

    from .._model.jax_trace import Trace

    shapes, tree = jax.tree.flatten(params)
    is_scheduled: dict[str, bool] = {}

    def injected(state: object, outer: tuple[object, ...] = ()) -> Iterator[jax.Array]:
        for path, node in jax.tree.leaves_with_path(state, lambda x: hasattr(x, "hyperparams")):
            groups = outer + tuple(step.key for step in path if hasattr(step, "key"))
            for key, value in getattr(node, "hyperparams", {}).items():
                name = ".".join(map(str, (*groups, key)))
                if name in is_scheduled:  # an earlier link of a chain has one too
                    name += f"_{sum(other.startswith(name) for other in is_scheduled) + 1}"
                is_scheduled[name] = key in getattr(node, "hyperparams_states", ())
                yield value
            yield from injected(getattr(node, "inner_state", ()), groups)

    def first_values(*arrays: jax.Array) -> list[jax.Array]:
        return list(injected(optimizer.transformation.init(jax.tree.unflatten(tree, arrays))))

    values = [value.tolist() for value in Trace(first_values, shapes).without_arguments()]
    return {
        name: f"schedule from {np.mean(value):.6g}" if is_scheduled[name] else value
        for name, value in zip(is_scheduled, values, strict=True)
    }


@rule_of.register
def _rule(optimizer: Optax, model: BaseModel) -> UpdateRule:
    """Whether it commutes with rotations is found by tracing it, when the engine is chosen."""
    steps = [(0, 1.0, 0.0)]
    top = steps if problem_of(model).student.has_readout else FROZEN
    reason = "the optimizer is optax's"
    rule = UpdateRule(steps, optimizer.batch, optimizer.spherical, reason)
    return rule._replace(readout_sizes=top, bias_sizes=top)


@describe.register
def _describe(optimizer: Optax, depth: int = 0) -> dict[str, object]:
    """No model is known yet, so the trace is on stand-ins. The digest has optax's numbers too,
    since some may act only on parameters that the stand-ins lack.
    """
    pieces = list(_pieces(optimizer.transformation, set()))
    name = "+".join(dict.fromkeys(p for p in pieces if isinstance(p, str))) or "transformation"
    numbers = [float(piece) for piece in pieces if not isinstance(piece, str)]
    opaque = {"is": "opaque", "name": name, "digest": digest(optimizer._digest, numbers)}
    settings = {"transformation": opaque, "batch": optimizer.batch}
    settings["spherical"] = optimizer.spherical
    return {"is": "optimizer", "name": "optax", "settings": settings}


def _pieces(value: object, seen: set[object]) -> Iterator[str | float]:
    """The names of the innermost transformations, such as scale_by_adam, and optax's numbers."""
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pieces(item, seen)
    elif inspect.isfunction(value) and value not in seen:
        seen.add(value)
        inner = list(_pieces(captured(value), seen))
        is_optax = str(value.__module__).startswith("optax.")
        yield from (piece for piece in inner if is_optax or isinstance(piece, str))
        if value.__name__.startswith("update") and not any(isinstance(p, str) for p in inner):
            yield value.__qualname__.partition(".")[0]
