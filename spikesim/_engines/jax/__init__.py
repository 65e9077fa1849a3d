"""The engines for a `JaxModel` or `Optax`: JAX takes the steps, on short vectors if it is proved
that they commute with rotations, and on whole ones if not.
"""

from collections.abc import Iterator
from typing import Any

import attrs

from ..._model.problem import BaseModel, changed_law
from ..._model.source import Trait
from ..._spec.errors import SettingError
from ..._spec.limits import MAX_DENSE_BYTES
from ..._training.experiment import Experiment
from ..._training.optimizers import Optimizer
from .. import lazy
from ..engine import Allocation, Declaration, Engine
from ..short_vectors import ShortVectors, why_not_short

# Nanoseconds, roughly. Only their ratios matter.
_STEP_IN_LOOP, _STEP_IN_PYTHON, _LAZY_WEIGHT, _DENSE_FEATURE = 5e4, 6e5, 15.0, 4.0


def is_traced(experiment: Experiment) -> bool:
    return experiment.model._is_traced or experiment.optimizer._is_traced


def add_traces(described: dict[str, Any], model: BaseModel, optimizer: Optimizer) -> None:
    """Complete the descriptions under "model" and "optimizer" with what tracing the two tells."""
    if model._is_traced or optimizer._is_traced:
        from .program import program_for

        for (part, setting), entries in program_for(model, optimizer).identity.items():
            if part in described:
                described[part]["settings"][setting] |= entries


def with_symmetry_settled(experiment: Experiment) -> Experiment:
    """The experiment, knowing whether its traced code tells coordinates apart."""
    if not is_traced(experiment):
        return experiment
    from .program import program_of

    if reason := changed_law(experiment.model):
        raise SettingError(
            f"Optax cannot train this model, because {reason}, which JAX cannot trace. Write it as "
            "a JaxModel, or use a built-in optimizer."
        )
    if reason := experiment.source.lacks(Trait.COMPILED):
        raise SettingError(f"JAX cannot train this model, because {reason}")
    if experiment.problem.distribution.entries:
        raise SettingError(
            f"JAX draws only Gaussian samples, not entries={experiment.model.entries!r}: use a "
            "built-in optimizer in place of Optax"
        )
    if not experiment.optimizer._is_traced:
        if experiment.rule.own_code:
            raise SettingError(
                f"a JaxModel needs Optax or a built-in optimizer, and {experiment.rule.own_code}. "
                "Write its update as an optax transformation."
            )
        if experiment.optimizer.bias_step_size is not None:
            raise SettingError(
                "readout_step_size moves all of a JaxModel's small arrays: leave out bias_step_size"
            )
    program = program_of(experiment)
    reason = program.asymmetry
    if not reason and experiment.model._is_traced and "test_loss" in experiment.layout.offsets():
        reason = program.asymmetry_of_scores
    return attrs.evolve(experiment, asymmetry=reason)


def _reduced_refusal(experiment: Experiment) -> str | None:
    from .program import plan_of

    if reason := experiment.asymmetry or why_not_short(experiment, ShortVectors(0, False, 0, 0)):
        return reason
    if min(plan_of(experiment, whole=False).opened, experiment.problem.d) > 2**13:
        return "a step has more than 8,192 vectors, each on an axis of its own"
    return None


def _why_slower(experiment: Experiment) -> str | None:
    from .program import plan_of

    longer = plan_of(experiment, whole=False).length > experiment.problem.d
    return "with so many blocks for this d, whole vectors are quicker" if longer else None


def _size(experiment: Experiment, whole: bool) -> float:
    from .program import plan_of

    return plan_of(experiment, whole).state_values


def _memory(experiment: Experiment, replicas: int, whole: bool) -> Iterator[Allocation]:
    from .program import plan_of

    plan, d = plan_of(experiment, whole), experiment.problem.d
    vectors = f"whole vectors at d = {d:,}" if whole else "short vectors"
    settings = "`d`, `width`" if whole else "`width`"
    if getattr(experiment.model, "params", None) is not None:
        settings += ", the sizes in `params`"
    values = (replicas + 4 * plan.group) * plan.state_values
    yield Allocation(f"{replicas:,} replica(s) on {vectors}", values, f"{settings} or `replicas`")
    yield Allocation(f"a batch on {vectors}", 3 * plan.group * plan.step_values, "`d` or `batch`")
    if size := experiment.problem.distribution.set_size:
        yield Allocation("the order of each replica's epoch", replicas * size, "`replicas`")
        if "train_loss" in experiment.layout.offsets():
            values = size * plan.step_values // experiment.rule.batch
            yield Allocation("a training set, to measure its loss,", values, "`d` or `samples`")


def _build(experiment: Experiment, whole: bool) -> Engine:
    from .engine import JaxEngine
    from .program import plan_of

    return JaxEngine(experiment, plan_of(experiment, whole))


def _lazy_refusal(experiment: Experiment) -> str | None:
    from .program import program_of

    if getattr(experiment.model, "tokens", None) and experiment.problem.distribution.clusters:
        return "the model has both `tokens` and `clusters`"
    return lazy.refusal(experiment) or program_of(experiment).why_not_fields


def _is_lazy_in_loop(experiment: Experiment) -> bool:
    """Whether the compiled loop can draw the two products, so that a step needs no Python."""
    is_plain = not experiment.problem.distribution.blocks and experiment.space.frame is None
    return is_plain and not experiment.source.size and experiment.rule.repeats == 1


def _why_lazy_is_slower(experiment: Experiment) -> str | None:
    from .program import rows_drawn

    d, width, size = experiment.problem.d, experiment.problem.student.width, experiment.source.size
    rows, cost = rows_drawn(experiment), _LAZY_WEIGHT * width * d
    cost += _STEP_IN_LOOP if _is_lazy_in_loop(experiment) else _STEP_IN_PYTHON
    if size:  # which the dense engine draws anew at each step, and this one stores at the worst
        columns = width * (experiment.steps if experiment.rule.batch < size else 10)
        if 8 * min(size * d, (size + d) * 2 * columns) > MAX_DENSE_BYTES:
            return "so many minibatches would not fit in memory"
        cost += min((size + d) * columns, size * d * _DENSE_FEATURE / max(experiment.steps, 1))
    is_quicker = cost < _DENSE_FEATURE * rows * d
    return None if is_quicker else "whole samples are quicker at these sizes"


def _lazy_memory(experiment: Experiment, replicas: int) -> Iterator[Allocation]:
    yield from lazy.memory(experiment, replicas)
    values = (replicas + 4) * _size(experiment, whole=True)
    yield Allocation("the optimizer's state", values, "`d`, `width` or `replicas`")


def _build_lazy(experiment: Experiment, setting: object) -> Engine:
    from .engine import JaxEngine
    from .lazy_engine import LazyJaxEngine, LazyJaxSetEngine
    from .program import lazy_plan_of

    if _is_lazy_in_loop(experiment):
        return JaxEngine(experiment, lazy_plan_of(experiment))
    return (LazyJaxSetEngine if experiment.source.size else LazyJaxEngine)(experiment)


def _declaration(name: str, whole: bool, **more: Any) -> Declaration:
    return Declaration(
        name,
        build=lambda experiment, setting: _build(experiment, whole),
        memory=lambda experiment, replicas: _memory(experiment, replicas, whole),
        state_size=lambda experiment: _size(experiment, whole),
        uses_vectors=whole,
        **more,
    )


ENGINES = [
    _declaration("reduced", False, refusal=_reduced_refusal, why_slower=_why_slower),
    lazy.ENGINE._replace(
        refusal=_lazy_refusal,
        build=_build_lazy,
        memory=_lazy_memory,
        state_size=lambda experiment: _size(experiment, whole=True),
        why_slower=_why_lazy_is_slower,
        nanoseconds=lambda experiment: 0,  # speed.py knows nothing of JAX
    ),
    _declaration("dense", True, refusal=lambda experiment: None),
]
