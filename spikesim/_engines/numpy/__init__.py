"""The engines that run a plugin's own NumPy code, step by step, on whole or short vectors."""

from collections.abc import Iterator

from ..._model.source import FiniteSet
from ..._training.experiment import Experiment
from ..._training.lbfgs import PAIRS
from .. import network
from ..engine import Allocation, Declaration, Engine
from ..short_vectors import short_vectors, why_not_short, why_short_is_slower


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
        values = replicas * source.size * d
        yield Allocation("the finite sets", values, "`d`, `samples` or `replicas`")


def _build_dense(experiment: Experiment, setting: object) -> Engine:
    from .engines import NumPyDenseEngine

    return NumPyDenseEngine(experiment)


def _why_slower(experiment: Experiment) -> str | None:
    return why_short_is_slower(experiment, short_vectors(experiment, 2))


def _reduced_refusal(experiment: Experiment) -> str | None:
    if not (experiment.rule.own_code and experiment.rule.equivariant):
        return network.REDUCED.refusal(experiment) or "the compiled engine runs it"
    return why_not_short(experiment, short_vectors(experiment, 2))


def _build_reduced(experiment: Experiment, setting: object) -> Engine:
    from .engines import NumPyReducedEngine

    return NumPyReducedEngine(experiment)


DENSE = Declaration(
    "dense",
    lambda experiment: None,
    _build_dense,
    _dense_memory,
    _dense_size,
    uses_vectors=True,
)
REDUCED = Declaration(
    "reduced",
    _reduced_refusal,
    _build_reduced,
    network.REDUCED.memory,
    network.REDUCED.state_size,
    why_slower=_why_slower,
)
