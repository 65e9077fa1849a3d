"""How many axes a run on short vectors needs, and when it is impossible or slower.

Short vectors gain axes at each step, and are compressed when they run out of room. That is one
algorithm, a QR decomposition. `Space.compressed` is its plain form, which `compress` in
network/reduced.py repeats for lanes, and `compressed` in jax/stepping.py for fixed shapes.
"""

from typing import NamedTuple

from .._model.problem import changed_law
from .._model.source import Trait
from .._training.experiment import Experiment
from .._training.optimizers import method_of

_MOST_OPENED = 2**13  # axes in one step, whose cost grows as their square


class ShortVectors(NamedTuple):
    held: int  # vectors that it keeps from step to step
    keeps_samples: bool  # a step adds one axis per sample of the batch; otherwise one per neuron
    compressed: int  # the axes in use after compressing
    capacity: int


def short_vectors(experiment: Experiment, for_each_neuron: int = 0) -> ShortVectors:
    """For the compiled kernel, or for an optimizer that holds this many vectors for a neuron."""
    rule, width = experiment.rule, experiment.problem.student.width
    held = width * (for_each_neuron or 1 + method_of(rule))
    keeps_samples = for_each_neuron > 0 or rule.repeats > 1 or rule.batch <= 2 * width
    opened = rule.batch if keeps_samples else width
    return ShortVectors(held, keeps_samples, *experiment.space.budget(held, opened))


def why_not_short(experiment: Experiment, short: ShortVectors) -> str | None:
    """Why the vectors need all d coordinates, whatever the optimizer is."""
    reason = changed_law(experiment.model) or experiment.source.lacks(*Trait)
    if reason := reason or experiment.why_vectors():
        return reason
    if short.keeps_samples and min(experiment.rule.batch, experiment.problem.d) > _MOST_OPENED:
        return (
            f"it would have to keep every sample of a batch, and can keep {_MOST_OPENED:,}, so "
            "`batch` must be at most that"
        )
    return None
