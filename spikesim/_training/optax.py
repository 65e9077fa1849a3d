"""Any optax optimizer, as a part of an experiment."""

import inspect
from collections.abc import Iterator
from typing import Any

import attrs

from .._model.jax_model import require_jax
from .._model.problem import problem_of
from .._spec.checks import checked, flag, whole
from .._spec.description import describe
from .._spec.errors import SettingError
from .._spec.fingerprint import digest, fingerprint
from .._spec.limits import MAX_BATCH
from .._spec.part import built_in, overridden
from .._spec.update_rule import FROZEN, UpdateRule, rule_of
from .optimizers import Optimizer


def _transformation(name: str, value: Any) -> Any:
    require_jax("Optax")
    if not all(callable(getattr(value, method, None)) for method in ("init", "update")):
        raise SettingError(
            f"{name} must be an optax optimizer, such as optax.adam(1e-3), not {value!r}"
        )
    return value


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

    Args:
        transformation: The optax optimizer, such as `optax.adam(1e-3)`.
        batch: The number of samples in a step.
        spherical: Keep each row of `w` at length 1: project its gradient, and rescale it after
            the step.

    Example:
        >>> import optax
        >>> clipped = Optax(optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(1e-3)), batch=4)
    """

    step_size: Any = _absent()
    delta: Any = _absent()
    readout_step_size: Any = _absent()
    bias_step_size: Any = _absent()
    transformation: Any = checked(_transformation)
    batch: int = checked(whole, 1, MAX_BATCH, default=1)
    spherical: bool = checked(flag, default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if replaced := overridden(self, Optax):
            raise SettingError(
                f"{type(self).__name__}.{replaced[0]} would never be used: put the update in the "
                "transformation"
            )


@rule_of.register
def _rule(optimizer: Optax, model: Any) -> UpdateRule:
    """Whether it commutes with rotations is found by tracing it, when the engine is chosen."""
    steps = [(0, 1.0, 0.0)]
    top = steps if problem_of(model).student.has_readout else FROZEN
    own_code = "the optimizer is optax's"
    return UpdateRule(
        steps, optimizer.batch, optimizer.spherical, own_code, readout_sizes=top, bias_sizes=top
    )


@describe.register
def _describe(optimizer: Optax, depth: int = 0) -> Any:
    """An optax optimizer is closures within closures, far deeper than other settings."""
    code = fingerprint({"transformation": optimizer.transformation})
    values = sorted(text for name, text in code.items() if not name.startswith("the code of"))
    name = "+".join(dict.fromkeys(_pieces(optimizer.transformation, set()))) or "transformation"
    own = {"is": "opaque", "name": name, "digest": digest(values), "code": code}
    settings = {"transformation": own, "batch": optimizer.batch, "spherical": optimizer.spherical}
    return {"is": "optimizer", "name": "optax", "settings": settings}


def _pieces(value: Any, seen: set[Any]) -> Iterator[str]:
    """The names of the innermost transformations, such as scale_by_adam and scale."""
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _pieces(each, seen)
    elif inspect.isfunction(value) and value.__name__.startswith("update") and value not in seen:
        seen.add(value)
        inner = list(_pieces(inspect.getclosurevars(value).nonlocals, seen))
        yield from inner or [value.__qualname__.partition(".")[0]]
