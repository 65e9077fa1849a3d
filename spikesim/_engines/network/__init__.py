"""One step of any network, on coordinates. The reduced and the dense engine both run it.

Both compile the same source, for scalars or for SIMD lanes. Two arguments select which, by their
types alone: `like` for a number that each replica has, and `axis` for the piece of a vector that is
handled at once.

| Engine | `like` | `axis` | A vector is |
|---|---|---|---|
| reduced | lanes | lanes | one coordinate after another, each of eight replicas |
| reduced, few replicas | a scalar | a scalar | one replica's coordinates, with the same bits |
| dense | a scalar | lanes | one replica's coordinates, eight at a time |
"""

from collections.abc import Iterator

from ..._model.problem import changed_law, why_not_gaussian
from ..._model.source import Trait
from ..._training.experiment import Experiment
from ..._training.initializers import PCA
from ..._training.optimizers import method_of
from ..._training.pca import lazy_beyond_set
from .. import speed
from ..engine import CHUNK, ONE_BY_ONE_UP_TO, Allocation, Declaration, Engine
from ..short_vectors import short_vectors, why_not_short


def _why_not_compiled(experiment: Experiment) -> str | None:
    reason = changed_law(experiment.model) or experiment.source.lacks(Trait.COMPILED)
    return reason or experiment.rule.own_code


def _reduced_refusal(experiment: Experiment) -> str | None:
    if reason := _why_not_compiled(experiment):
        return reason
    if not experiment.rule.equivariant:
        return "Adam's update depends on the coordinates"
    return why_not_short(experiment, short_vectors(experiment))


def _reduced_size(experiment: Experiment) -> float:
    short = short_vectors(experiment)
    return short.held * short.capacity


def _reduced_memory(experiment: Experiment, replicas: int) -> Iterator[Allocation]:
    width = experiment.problem.student.width
    lanes = 1 if replicas <= ONE_BY_ONE_UP_TO else 8
    values = (replicas + 3 * lanes) * _reduced_size(experiment)  # the lanes' workspace is the rest
    what, settings = f"{replicas:,} replicas of width {width:,}", "`width` or `replicas`"
    if (blocks := len(experiment.space.edges) - 1) > 1:
        vectors = experiment.space.frame_axes + 2 * CHUNK
        values += lanes * vectors * short_vectors(experiment).capacity
        what, settings = f"{what} in {blocks:,} blocks", f"the number of blocks, {settings}"
    yield Allocation(what, values, settings)


def _dense_size(experiment: Experiment) -> float:
    vectors = experiment.problem.student.width * (1 + method_of(experiment.rule))
    mirrors = experiment.space.depth_named * (experiment.coordinates == "random")
    mirrors += experiment.space.frame_axes * (experiment.space.frame is not None)
    return (vectors + mirrors) * experiment.problem.d


def _dense_memory(experiment: Experiment, replicas: int) -> Iterator[Allocation]:
    distribution, d = experiment.problem.distribution, experiment.problem.d
    width = experiment.problem.student.width
    values = (replicas + 3) * _dense_size(experiment)
    settings = "`d`, `width`" if width > 1 else "`d`"
    what = f"{replicas * width:,} dense vectors at d = {d:,}"
    yield Allocation(what, values, f"{settings} or `replicas`")
    yield Allocation("a dense batch", min(experiment.rule.batch, CHUNK) * d, "`d` or `batch`")
    if size := distribution.set_size:
        rows = "the table's rows" if distribution.table else "`samples`"
        what = "the order of each replica's epoch"
        yield Allocation(what, replicas * size, f"`replicas` or {rows}")
    if isinstance(experiment.initializer, PCA) and (size or why_not_gaussian(experiment.model)):
        samples = experiment.initializer.samples
        samples -= lazy_beyond_set(experiment.model, samples)
        what = f"dense PCA on {samples:,} samples"
        yield Allocation(what, min(samples, d) * d, "`d` or `samples`")


def _build_reduced(experiment: Experiment, setting: object) -> Engine:
    from .engine import ReducedEngine

    return ReducedEngine(experiment)


def _build_dense(experiment: Experiment, setting: object) -> Engine:
    from .engine import DenseEngine

    return DenseEngine(experiment)


REDUCED = Declaration(
    "reduced",
    _reduced_refusal,
    _build_reduced,
    _reduced_memory,
    _reduced_size,
    nanoseconds=speed.reduced,
)
DENSE = Declaration(
    "dense",
    _why_not_compiled,
    _build_dense,
    _dense_memory,
    _dense_size,
    uses_vectors=True,
    nanoseconds=speed.dense,
)
