"""The lazy engine: whole weight vectors, and Gaussian samples that are never stored.

It takes the NumPy engine's steps on `LazyFeatures`. A finite set is not saved, so resuming repeats
a replica's steps. docs/finite.md has the method, and says when it pays.
"""

from collections.abc import Iterator

from ..._model.problem import changed_law
from ..._model.source import Trait
from ..._spec.update_rule import moves
from ..._training.experiment import Experiment
from .. import network, speed
from ..engine import Allocation, Declaration, Engine


def refusal(experiment: Experiment) -> str | None:
    needs = Trait.GAUSSIAN, Trait.KNOWN_LABELS
    if reason := changed_law(experiment.model) or experiment.source.lacks(*needs):
        return reason
    if "train_loss" in experiment.layout.offsets() and not experiment.problem.objective.labelled:
        return "an autoencoder's training loss needs the length of every sample"
    return None


def least_columns(experiment: Experiment) -> int:
    """A lower bound on the directions that training meets. Each minibatch adds two."""
    size, rule, watch = experiment.source.size or 0, experiment.rule, experiment.passage
    if rule.batch >= size or not moves(rule.sizes) or (watch and watch.stop):
        return 2 * experiment.problem.student.width
    return min(experiment.steps, size) + min(experiment.steps, experiment.problem.d)


def memory(experiment: Experiment, replicas: int) -> Iterator[Allocation]:
    d, width, size = experiment.problem.d, experiment.problem.student.width, experiment.source.size
    vectors = f"{replicas * width:,} vectors at d = {d:,}"
    yield Allocation(
        vectors, (replicas + 30) * _state_size(experiment), "`d`, `width` or `replicas`"
    )
    samples = size or experiment.rule.batch
    yield Allocation("the samples' fields", 6 * samples * width, "`width`, `batch` or `samples`")
    if size:
        values = min(size * d, (size + d) * least_columns(experiment))
        yield Allocation(
            "what training draws of the finite set", values, "`d`, `samples` or `steps`"
        )


def _state_size(experiment: Experiment) -> float:
    if not experiment.source.size:
        return network.DENSE.state_size(experiment)
    return experiment.problem.student.width * experiment.problem.d


def _build(experiment: Experiment, setting: object) -> Engine:
    from .engines import LazyBatchEngine, LazySetEngine

    return LazySetEngine(experiment) if experiment.source.size else LazyBatchEngine(experiment)


ENGINE = Declaration(
    "lazy",
    refusal,
    _build,
    memory,
    _state_size,
    uses_vectors=True,
    nanoseconds=speed.lazy,
    replays=lambda experiment: bool(experiment.source.size),
    wrote=lambda state: "engine.key" not in state,
)
