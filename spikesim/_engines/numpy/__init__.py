"""The engines that run a plugin's own NumPy code, step by step, on whole or short vectors."""

from collections.abc import Iterator
from typing import Any

from ..._model.data import Finite
from ..._training.experiment import Experiment
from .. import network
from ..engine import Allocation, Declaration, Engine
from ..short_vectors import short_vectors, why_not_short, why_short_is_slower


def _dense_memory(experiment: Experiment, replicas: int) -> Iterator[Allocation]:
    yield from network.DENSE.memory(experiment, replicas)
    d, data = experiment.model.d, experiment.problem.distribution.data
    batch = min(
        experiment.rule.batch, experiment.problem.distribution.set_size or experiment.rule.batch
    )
    yield Allocation("a dense batch", batch * d, "`d` or `batch`")
    if isinstance(data, Finite):
        yield Allocation(
            "the finite sets", replicas * data.samples * d, "`d`, `samples` or `replicas`"
        )


def _build_dense(experiment: Experiment, setting: Any) -> Engine:
    from .engines import NumPyDenseEngine

    return NumPyDenseEngine(experiment)


def _why_slower(experiment: Experiment) -> str | None:
    return why_short_is_slower(experiment, short_vectors(experiment, 2))


def _reduced_refusal(experiment: Experiment) -> str | None:
    if not (experiment.rule.own_code and experiment.rule.equivariant):
        return network.REDUCED.refusal(experiment) or "the compiled engine runs it"
    return why_not_short(experiment, short_vectors(experiment, 2))


def _build_reduced(experiment: Experiment, setting: Any) -> Engine:
    from .engines import NumPyReducedEngine

    return NumPyReducedEngine(experiment)


DENSE = Declaration(
    "dense",
    lambda experiment: None,
    _build_dense,
    _dense_memory,
    network.DENSE.state_size,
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
