"""How theory learns where an initializer starts: by draws without a run, and in the limit."""

from typing import Any

import numpy as np

from .._model.problem import Problem, changed_law
from .._model.source import Trait
from .._plugins.registry import blame
from .._spec.arrays import Reals
from ..theory import NoAnswerError, pca_overlap
from ..theory._state import BlockState, Limit, State, draw_starts, limit_overlaps
from .earlier import FromRun, Transfer, earlier_stage, task_overlap
from .eigenvectors import least_lazy_values
from .experiment import Experiment
from .initializers import PCA, Fixed, FixedOverlaps, Initializer, Uniform, needs_vectors
from .optimizers import SGD, Optimizer
from .spectral import Spectral
from .starts import draw_start

_MOST_VALUES = 10**9  # of all the starts together, where they are vectors


@draw_starts.register
def _draw_starts(
    initializer: Initializer,
    model: Any,
    count: int,
    optimizer: Optimizer | None = None,
    seed: int = 0,
) -> State:
    experiment = Experiment(model, initializer, optimizer or SGD(1.0))
    problem, as_vectors = experiment.problem, needs_vectors(initializer)
    name = type(initializer).__name__
    if changed_law(model) or not problem.distribution.source.has(Trait.GAUSSIAN):
        raise NoAnswerError("theory draws starts for the built-in Gaussian features only")
    if earlier_stage(initializer) or isinstance(initializer, FromRun):
        raise NoAnswerError(
            f"theory cannot tell where this {name} starts, since that takes the earlier training. "
            "Run it with steps=0, and pass its overlaps, or a record of a run with Gram(), such as "
            "ds.isel(replica=0, step=0)."
        )
    if as_vectors and count * problem.student.width * model.d > _MOST_VALUES:
        raise NoAnswerError(f"{name} draws whole vectors, which takes too long at this d")
    if isinstance(initializer, Spectral):
        samples = initializer.samples or problem.distribution.set_size or 0
        if count * least_lazy_values(samples, model.d, initializer.components) > _MOST_VALUES:
            raise NoAnswerError(
                f"{count:,} starts by {name} take too long at this size. Run it with steps=0, and "
                "pass its overlaps."
            )
    rng, drawn, blocks = np.random.default_rng(seed), [], problem.distribution.blocks
    with blame(initializer), np.errstate(all="ignore"):
        experiment.check()
        for _ in range(count):
            weights, readout, bias = draw_start(experiment, rng, as_vectors, None, None)
            space = experiment.space.as_whole if as_vectors else experiment.space
            named, grams = space.block_grams(weights)
            outside = np.zeros((len(space.edges) - 1, *grams.shape[1:]))
            outside[space.open_blocks] = grams
            drawn.append((named, outside if blocks else outside[0], readout, bias))
    return (BlockState if blocks else State)(*map(np.array, zip(*drawn, strict=True)))


def _no_overlaps(problem: Problem) -> Reals:
    return np.zeros((problem.student.width, problem.distribution.frame_axes))


def _independent(inside: Reals, norm: float = 1.0, certain: bool = True) -> Limit:
    """Neurons of this length, whose parts outside the frame are orthogonal in the limit."""
    gram = inside @ inside.T
    np.fill_diagonal(gram, norm**2)
    return Limit(inside, gram, certain)


@limit_overlaps.register
def _uniform_limit(start: Uniform, problem: Problem) -> Limit | None:
    return _independent(_no_overlaps(problem), start.norm, certain=False)


@limit_overlaps.register
def _fixed_limit(start: Fixed, problem: Problem) -> Limit | None:
    inside = _no_overlaps(problem)
    if problem.distribution.rank > 1:
        np.fill_diagonal(inside, start.m1)
        return _independent(inside)
    # The neurons share the axis of m₂, even where no spike puts it in the frame.
    known = np.pad(inside, [(0, 0), (0, 1)])
    known[:, :2] = start.m1, start.m2 or 0.0
    return _independent(known)._replace(inside=known[:, :-1])


@limit_overlaps.register
def _given_limit(start: FixedOverlaps, problem: Problem) -> Limit | None:
    inside = _no_overlaps(problem)
    inside[:, : problem.distribution.rank] = start.overlap
    return Limit(inside, np.array(start.gram), True) if start.gram else _independent(inside)


@limit_overlaps.register
def _transfer_limit(start: Transfer, problem: Problem) -> Limit | None:
    inside = _no_overlaps(problem)
    np.fill_diagonal(inside[:, : problem.distribution.rank], task_overlap(start, problem.d))
    return _independent(inside) if start.source is None else None


@limit_overlaps.register
def _pca_limit(start: PCA, problem: Problem) -> Limit | None:
    if start.source or problem.distribution.clusters:
        return None
    inside, lam = _no_overlaps(problem), problem.distribution.lam
    for neuron, spike in enumerate(np.argsort(-lam)[: start.components]):
        overlap = pca_overlap(lam[spike], problem.d / start.samples)
        inside[neuron] = overlap * problem.distribution.spikes[spike]
    distinct = len(set(lam)) == len(lam)  # equal spikes are mixed at random
    return _independent(inside, certain=start.sign == "spike" and distinct and bool(inside.any()))
