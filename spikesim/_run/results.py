"""What a stage's result holds: its settings and its variables."""

import functools
from collections.abc import Iterable

import numpy as np

from .._engines.jax import add_traces
from .._model.layout import coordinates_of
from .._spec.arrays import Arrays, Integers
from .._spec.description import describe, label, label_of
from .._spec.limits import MAX_RESULT_BYTES, check_memory
from .._spec.looks import word_count
from .._spec.update_rule import elapsed_time
from .._storage import Variable
from .._storage.names import COUNTS, PASSAGES, attributes, recorded_attributes
from .._training.experiment import Experiment
from .._training.population import probe_samples
from .costs import Supply

_TYPES = {"status": "U10", "passed": "bool"}
_PASSAGES = ("passed", "passage_step", "passage_samples")
_VALUES_FOR_A_LEVEL = 7  # in the result and the state


def check_size(
    experiment: Experiment, replicas: int, records: int, per_record: float, steps: int
) -> None:
    levels = np.size(experiment.passage.level) if experiment.passage else 0
    many, fewer = (f" and {levels:,} levels", ", watch fewer levels") if levels > 1 else ("", "")
    check_memory(
        f"the result ({replicas:,} replicas of {records:,} records{many})",
        replicas * (records * per_record + passage_values(experiment, steps)),
        MAX_RESULT_BYTES,
        f"Record less often with `record`{fewer}, or run fewer `replicas` in each file.",
    )


def passage_values(experiment: Experiment, steps: int) -> int:
    """How many numbers a replica keeps about its passages."""
    if not (watch := experiment.passage):
        return 0
    return watch.goals * (_VALUES_FOR_A_LEVEL + (0 if watch.hold else 2 * word_count(steps)))


def settings(experiment: Experiment, steps: int) -> dict[str, object]:
    model, optimizer = experiment.model, experiment.optimizer
    given = optimizer.step_size if optimizer.delta is None else optimizer.delta
    first = np.nan if given is None else experiment.rule.sizes[0][1]  # Optax and LBFGS have none
    schedule = label(given) if given is not None else "optax's"
    if experiment.rule.tolerance:
        schedule = "line search"
    described = describe(optimizer)
    add_traces({"optimizer": described}, model, optimizer)
    return (
        coordinates_of(model)
        | {
            "initializer": label(experiment.initializer),
            "optimizer": label_of(described, ("step_size", "delta", "batch")),
            "step_size": first,
            "delta": optimizer.delta if isinstance(optimizer.delta, float) else first * model.d,
            "step_schedule": "constant" if isinstance(given, float) else schedule,
            "batch": experiment.rule.batch,
            "steps": steps,
            "labelled": "yes" if experiment.problem.objective.labelled else "no",
        }
        | ({"tolerance": experiment.rule.tolerance} if experiment.rule.tolerance else {})
        | ({"probe_samples": labels} if (labels := probe_samples(experiment.observers)) else {})
        | _passage_settings(experiment)
        | ({"basis": model.basis} if experiment.coordinates == model.basis else {})
    )


def _passage_settings(experiment: Experiment) -> dict[str, object]:
    if not (passage := experiment.passage):
        return {}
    watched: dict[str, object] = {
        "passage_direction": "fall" if passage.below else "rise",
        "passage_sign": "ignored" if passage.absolute else "counts",
    }
    if passage.of:
        watched |= {"passage_of": passage.of, "passage_watched": "at 100 steps to a decade"}
    elif experiment.layout.first != experiment.layout.headline:
        watched["passage_of"] = experiment.layout.first
    return watched | ({"passage_hold": passage.hold} if passage.hold else {})


def variables(experiment: Experiment, more: Iterable[str] = ()) -> dict[str, Variable]:
    """The built-in variables that are certain to be there, and `more` of them."""
    arrays = experiment.layout.kept
    names = ["steps_done", "prior_samples", "status"]
    if experiment.passage:
        names += _PASSAGES if experiment.passage.hold else (*_PASSAGES, "beyond_level")
    per_direction = experiment.passage and experiment.passage.directions
    passage_dims = ("direction", "level") if per_direction else ("level",)
    described = tuple((a.name, a.long_name, a.better, *a.sizes) for a in arrays)
    return _variables(described, (*names, *more), passage_dims)


@functools.lru_cache(64)  # so that a sweep's cells share them
def _variables(
    arrays: tuple[tuple[str, ...], ...], names: tuple[str, ...], passage_dims: tuple[str, ...]
) -> dict[str, Variable]:
    declared = {}
    for name, long_name, better, *dims in arrays:
        declared[name] = Variable(("step", *dims), recorded_attributes(long_name, better))
    for name, *_ in arrays:
        declared[f"{name}_final"] = declared[name].final
    for name in names:
        if name == "beyond_level":
            declared[name] = Variable((*passage_dims[:-1], "look_word", "level"), attributes(name))
        elif name in PASSAGES:
            declared[name] = Variable(passage_dims, attributes(name), _TYPES.get(name, "float64"))
        elif name not in declared:
            declared[name] = Variable((), attributes(name), _TYPES.get(name, "int64"))
    return declared


def schedule(experiment: Experiment, steps: Integers, state: Arrays) -> Arrays:
    supply = Supply.of(experiment)
    most = {k: state[k].max(keepdims=True) for k in state if k.endswith("_samples")}
    clocks = {"step": steps, "time": elapsed_time(experiment.rule.clock, steps)}
    clocks |= {name: rows[0] for name, rows in supply.distinct(steps, most).items()}
    return clocks | ({"epoch": supply.drawn(steps) / supply.set_size} if supply.set_size else {})


def counts(state: Arrays) -> Arrays:
    totals = {name: state[name] for name in COUNTS if name in state}
    if "exact_steps" in state:
        totals["steps_leapt"] = state["steps_done"] - state["exact_steps"]
    return totals


def passages(experiment: Experiment, first: Integers, state: Arrays) -> Arrays:
    """`first` is the step for each replica and level, or −1."""
    used = {"step": first} | Supply.of(experiment).distinct(first, state)
    costs = {f"passage_{name}": np.where(first >= 0, used[name], np.nan) for name in used}
    return {"passed": first >= 0} | costs
