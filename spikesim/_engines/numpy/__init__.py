"""The engines that take their steps in NumPy, on whole or short vectors.

They run plugins' own code, and the wide networks for which BLAS is quicker than the kernels.
"""

from collections.abc import Iterator

from ..._model.problem import changed_law
from ..._model.source import FiniteSet, Trait
from ..._spec.arrays import Arrays
from ..._spec.update_rule import moves
from ..._training.experiment import Experiment
from ..._training.lbfgs import PAIRS
from ..._training.optimizers import method_of
from .. import network, speed
from ..engine import Allocation, Declaration, Engine
from ..short_vectors import short_vectors, why_not_short


def _dense_size(experiment: Experiment) -> float:
    history = 2 * PAIRS + 1 if experiment.rule.tolerance else 0
    return (1 + history) * network.DENSE.state_size(experiment)


def _dense_memory(experiment: Experiment, replicas: int) -> Iterator[Allocation]:
    yield from network.DENSE.memory(experiment, replicas)
    d, source, batch = experiment.model.d, experiment.source, experiment.rule.batch
    yield Allocation("a dense batch", min(batch, source.size or batch) * d, "`d` or `batch`")
    if experiment.rule.tolerance:
        values = replicas * _dense_size(experiment)
        yield Allocation("the history of L-BFGS", values, "`d`, `width` or `replicas`")
    if isinstance(source, FiniteSet):
        # A set that the compiled kernel could run is drawn again when there is no room to keep it.
        values = (replicas if network.DENSE.refusal(experiment) else 1) * source.size * d
        yield Allocation("the finite sets", values, "`d`, `samples` or `replicas`")


def _build_dense(experiment: Experiment, setting: object) -> Engine:
    from .engines import NumPyDenseEngine

    return NumPyDenseEngine(experiment)


def _reduced_refusal(experiment: Experiment) -> str | None:
    is_plugin = experiment.rule.own_code and experiment.rule.equivariant
    if not is_plugin and (refusal := network.REDUCED.refusal(experiment)):
        return refusal
    return why_not_short(experiment, short_vectors(experiment, 2))


def _reduced_size(experiment: Experiment) -> float:
    short = short_vectors(experiment, 1 + method_of(experiment.rule))
    return short.held * short.capacity


def _build_reduced(experiment: Experiment, setting: object) -> Engine:
    from .engines import NumPyReducedEngine

    return NumPyReducedEngine(experiment)


def _frozen_refusal(experiment: Experiment, whole: bool) -> str | None:
    rule, watch = experiment.rule, experiment.passage
    if not whole and (refusal := network.REDUCED.refusal(experiment)):
        return refusal
    if reason := changed_law(experiment.model) or experiment.source.lacks(*Trait):
        return reason
    if rule.own_code or moves(rule.sizes):
        return "the neurons move"
    return "the neurons' overlaps are watched" if watch and not watch.of else None


def _frozen(name: str, whole: bool) -> Declaration:
    def build(experiment: Experiment, setting: object) -> Engine:
        from .frozen import FrozenEngine

        return FrozenEngine(experiment, whole)

    like = network.DENSE if whole else network.REDUCED
    return Declaration(
        name,
        lambda experiment: _frozen_refusal(experiment, whole),
        build,
        like.memory,
        like.state_size,
        uses_vectors=whole,
        nanoseconds=speed.frozen,
        wrote=lambda state: "engine.key" in state,
    )


def has_numpy_stream(state: Arrays) -> bool:
    """One generator's six words, where a compiled engine has eight for each lane."""
    return "streams" in state and state["streams"].shape[-1] == 6


FROZEN, FROZEN_WHOLE = _frozen("reduced", False), _frozen("lazy", True)
DENSE = Declaration(
    "dense",
    lambda experiment: None,
    _build_dense,
    _dense_memory,
    _dense_size,
    uses_vectors=True,
    nanoseconds=speed.numpy_dense,
    wrote=has_numpy_stream,
)
REDUCED = Declaration(
    "reduced",
    _reduced_refusal,
    _build_reduced,
    network.REDUCED.memory,
    _reduced_size,
    nanoseconds=speed.numpy_reduced,
    wrote=has_numpy_stream,
)
