"""All that theory needs to know of a student: from a result's variables, or from an initializer."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard, TypeVar

import numpy as np

from .._model.distribution import Distribution, spike_order
from .._model.fields import field_covariance
from .._model.layout import Layout, Recording, layout_of
from .._model.measures import best_cosines, counted_signs, subspace_overlap
from .._model.problem import BaseModel, Problem, changed_law, problem_of
from .._model.source import Trait
from .._model.space import BlockSpace, Space, has_blocks
from .._plugins.registry import as_part
from .._spec.arrays import Flags, Integers, Reals
from .._spec.errors import SettingError
from .._spec.part import Part, kind_of
from .._spec.update_rule import UpdateRule, moves
from ._answers import NoAnswerError

if TYPE_CHECKING:
    import xarray

# The variables of a record that a `State` is made from.
STATE_VARIABLES = "m1", "m2", "q", "norm", "overlap", "spike_overlap", "gram", "readout", "bias"
A_RECORD = "a record of a run, such as ds.isel(replica=0, step=0); a network's needs Gram()"
_T = TypeVar("_T")


class State(NamedTuple):
    """A student, by its overlaps. The arrays may have leading axes, for many students at once.

    A mean gradient has the same form, with gⱼ·wₗ as its `outside`.
    """

    inside: Reals  # each neuron's coordinates in the frame
    outside: Reals  # wⱼ·wₗ for their parts outside the frame
    readout: Reals
    bias: Reals

    @property
    def overlap(self) -> Reals:
        return self.inside

    def summed(self, outside: Reals) -> Reals:
        """The sum over a spectrum's blocks, of an array in the shape of `outside`."""
        return outside

    @property
    def gram(self) -> Reals:
        return self.inside @ self.inside.mT + self.summed(self.outside)

    @property
    def norm(self) -> Reals:
        squares = (self.inside**2).sum(-1) + diagonal(self.summed(self.outside))
        return np.sqrt(np.maximum(squares, 0))

    def take(self, index: int | list[int] | Integers | Flags) -> "State":
        return type(self)(*(np.ascontiguousarray(part[index]) for part in self))

    def is_symmetric(self, rank: int) -> bool:
        """Whether two neurons are alike, or a neuron or a direction has no overlap at all.

        The flow may keep such a symmetry for ever, where a run soon breaks it.
        """
        overlap = np.abs(self.inside[:, :rank]).round(12)
        neurons = np.column_stack([overlap, np.abs(self.readout), np.abs(self.bias)])
        alike = len(np.unique(neurons, axis=0)) < len(neurons)
        return alike or not (overlap.any(0).all() and overlap.any(1).all())

    def on_sphere(self, radius: float | Reals = 1.0) -> "State":
        norm = (self.norm / radius)[..., None]
        products = norm * norm.mT
        if self.outside.ndim > products.ndim:
            products = products[..., None, :, :]
        return self._replace(inside=self.inside / norm, outside=self.outside / products)


class BlockState(State):
    """In a spectrum. `inside` is on the named axes, and `outside` has a matrix for each block."""

    def summed(self, outside: Reals) -> Reals:
        return outside.sum(-3)

    def on_frame(self, space: Space) -> State:
        assert space.frame is not None
        overlap = self.inside @ space.frame.T
        return State(overlap, self.gram - overlap @ overlap.mT, self.readout, self.bias)

    def field_alignment(self, problem: Problem, signs: Reals) -> Reals:
        law, space = problem.distribution, problem.distribution.space(problem.d)
        assert law.blocks
        fields = field_covariance(problem, space, space.named_axes)
        beyond = law.mean_square_scale * law.blocks.variances[:, None] * diagonal(self.outside)
        deviations = np.sqrt(np.maximum(fields.variance(self.inside) + beyond.sum(-2), 0))
        return best_cosines(fields.with_goals(self.inside), deviations, signs).min(-1)

    def whitened(self, law: Distribution, space: Space, blocks: Integers | slice) -> "Whitened":
        """`outside` may have only some `blocks`, if it is 0 in the others."""
        assert law.blocks and space.frame is not None
        overlap = self.inside @ space.frame.T
        scaled = self.inside * law.variances(space, space.named_axes)
        spiked = overlap @ law.spikes.T * law.lam @ law.spikes
        with_frame = scaled @ space.frame.T + spiked
        fields = scaled @ self.inside.mT + spiked @ overlap.mT
        fields += (self.outside * law.blocks.variances[blocks, None, None]).sum(-3)
        inside = with_frame @ np.linalg.pinv(law.covariance(), hermitian=True)
        left = fields - inside @ with_frame.mT
        return Whitened(inside, left, self.readout, self.bias, overlap, self.gram)


class Whitened(NamedTuple):
    """A `State` whose fields have the same law as those of neurons in a spectrum.

    `inside` regresses the fields on the frame's coordinates, and `outside` is the covariance left.
    """

    inside: Reals
    outside: Reals
    readout: Reals
    bias: Reals
    overlap: Reals  # of the neurons themselves
    gram: Reals

    def take(self, index: int | list[int] | Integers | Flags) -> "Whitened":
        return Whitened(*(np.ascontiguousarray(part[index]) for part in self))


class FrozenState(NamedTuple):
    """One student's frozen neurons, at many readouts."""

    neurons: State  # with a leading axis of length 1
    readout: Reals
    known: dict[str, Any]  # what `of_neurons` has computed

    def take(self, index: int | list[int] | Integers | Flags) -> "FrozenState":
        return self._replace(readout=np.ascontiguousarray(self.readout[index]))


def of_neurons(state: State | FrozenState, compute: Callable[[State], _T]) -> _T:
    """Something that does not depend on the readout. For frozen neurons it is computed once."""
    if not isinstance(state, FrozenState):
        return compute(state)
    if compute.__name__ not in state.known:
        state.known[compute.__name__] = compute(state.neurons)
    return state.known[compute.__name__]


def seen_by_fields(problem: Problem, state: State) -> Any:
    """The state from which the law of the neurons' fields can be read, in a spectrum too."""
    law = problem.distribution
    if isinstance(state, BlockState):
        return state.whitened(law, law.space(problem.d), slice(None))
    return state


def diagonal(matrices: Reals) -> Reals:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def gaussian_problem(model: BaseModel) -> Problem:
    """The model taken apart, or a refusal if its data are not the built-in Gaussian ones."""
    if kind_of(model) != "model" or isinstance(model, type):
        raise SettingError(f"model must be a Model, a Network or an Autoencoder, not {model!r}")
    if reason := changed_law(model):
        raise NoAnswerError(f"theory holds for the built-in Gaussian law only, and {reason}")
    problem = problem_of(model)
    if reason := problem.distribution.source.lacks(Trait.GAUSSIAN, Trait.KNOWN_LABELS):
        raise NoAnswerError(f"theory needs Gaussian features, and {reason}")
    if problem.student.is_opaque:
        raise NoAnswerError(
            "theory cannot see into a JaxModel's loss. To measure it in a run, use TestLoss()."
        )
    return problem


def full_layout(model: BaseModel, frozen: bool = False) -> Layout:
    """What a run of the model records with `Gram()`."""
    return layout_of(model, Recording(False, {"gram": True}, frozen=frozen))


def state_of(model: BaseModel, arrays: Mapping[str, Any]) -> State:
    """From the variables of a result, `gram` among them for a network."""
    if full_layout(model).single_neuron:
        m1, m2, q, norm = (np.asarray(arrays[name], float) for name in ("m1", "m2", "q", "norm"))
        inside, one = np.stack([norm * m1, norm * m2], -1), np.ones((*norm.shape, 1))
        return State(inside[..., None, :], (norm * q)[..., None, None] ** 2, one, 0 * one)
    features = problem_of(model).distribution
    inside = np.ascontiguousarray(arrays["overlap"], float)
    along, across = np.split(features.spikes, [features.rank], axis=1)
    if across.size:
        beyond = (arrays["spike_overlap"] - inside @ along.T) @ np.linalg.pinv(across).T
        inside = np.concatenate([inside, beyond], -1)
    one = np.ones(inside.shape[:-1])
    readout, bias = np.asarray(arrays.get("readout", one)), one * arrays.get("bias", 0.0)
    return State(inside, arrays["gram"] - inside @ inside.mT, readout, bias)


def state_in_blocks(model: BaseModel, other: BaseModel, arrays: Mapping[str, Reals]) -> Any:
    """From the `named` and `block_gram` of a run of `model`, as the `other` one's data meet it."""
    run_law = problem_of(model).distribution
    law, student = problem_of(other).distribution, problem_of(other).student
    named, grams = np.array(arrays["named"]), arrays["block_gram"]
    top = [
        arrays[name]
        if name in arrays and student.has_readout
        else np.tile(given, (len(named), *[1] * np.ndim(given)))
        for name, given in (("readout", student.readout), ("bias", student.bias))
    ]
    space = law.space(problem_of(model).d)
    if not has_blocks(space):
        named[..., : run_law.frame_axes] @= spike_order(run_law.rank, run_law.spikes).T
        named[..., : law.frame_axes] @= spike_order(law.rank, law.spikes)
    if isinstance(space, BlockSpace):
        space = space.deepened(named.shape[-1])
        return BlockState(named, grams, *top).whitened(law, space, space.open_blocks)
    inside, beyond = np.split(named, [law.frame_axes], axis=-1)
    return State(inside, grams.sum(1) + beyond @ beyond.mT, *top)


def arrays_of(model: BaseModel, rule: UpdateRule, state: State) -> dict[str, Reals]:
    """The variables that a run would record."""
    problem, norm, arrays = problem_of(model), state.norm, dict[str, Reals]()
    single_neuron = full_layout(model).single_neuron
    signs = counted_signs(problem, moves(rule.readout_sizes), moves(rule.bias_sizes))
    if single_neuron:
        signs = np.ones((1, 1))
    elif signs.any() and not moves(rule.readout_sizes):
        signs = signs * np.sign(state.readout)[..., None]
    if isinstance(state, BlockState):
        arrays["field_alignment"] = state.field_alignment(problem, signs)
        state = state.on_frame(problem.distribution.space(problem.d))
    scale = np.divide(1, norm, out=np.zeros_like(norm), where=norm > 0)[..., None]
    if single_neuron:
        m1, m2 = np.moveaxis((state.inside * scale)[..., 0, :], -1, 0)
        q = (np.sqrt(np.maximum(state.outside, 0)) * scale)[..., 0, 0]
        return arrays | {"m1": m1, "m2": m2, "q": q, "norm": norm[..., 0]}
    arrays["overlap"] = state.inside[..., : problem.distribution.rank]
    if len(problem.distribution.lam):
        arrays["spike_overlap"] = state.inside @ problem.distribution.spikes.T
    goals = arrays["overlap" if problem.objective.labelled else "spike_overlap"]
    best = best_cosines(goals, norm, signs)
    arrays |= {"alignment": best.min(-1), "direction_alignment": best}
    arrays |= {"norm": norm, "gram": state.gram}
    arrays["subspace_overlap"] = subspace_overlap(arrays["overlap"], state.gram)
    if problem.objective.loss:
        arrays |= {"readout": state.readout, "bias": state.bias}
    return arrays


def is_record(start: object) -> TypeGuard["xarray.Dataset"]:
    return hasattr(start, "data_vars")


def recorded_state(model: BaseModel, record: "xarray.Dataset") -> State:
    """From one record of a Dataset, which a user has chosen."""
    student, law = problem_of(model).student, problem_of(model).distribution
    layout = full_layout(model)
    if law.blocks or (law.clusters and law.clusters.means[:, law.rank :].any()):
        raise NoAnswerError(
            "a record does not say how the neurons lie in a spectrum, or along means beyond the "
            "teacher's directions. Start the flow from an initializer."
        )
    shapes = {array.name: array.shape for array in layout.arrays if array.name in STATE_VARIABLES}
    arrays: dict[str, Any] = {"norm": np.ones(shapes["norm"])}
    if not (student.readout_std or student.bias_std):
        arrays |= {"readout": student.readout, "bias": student.bias}
    arrays |= {str(name): variable.values for name, variable in record.data_vars.items()}
    if student.width == 1:
        arrays.setdefault("gram", arrays["norm"][..., None] ** 2)
    for name, shape in shapes.items():
        if name not in arrays or np.shape(arrays[name]) != shape:
            has = f"has the shape {np.shape(arrays[name])}" if name in arrays else "is missing"
            raise SettingError(
                f"the start's {name} {has}, and this model needs the shape {shape}: pass {A_RECORD}"
            )
        if not np.isfinite(arrays[name]).all():
            raise SettingError(f"the start's {name} is not finite: pass a record that was reached")
    state = state_of(model, {name: arrays[name] for name in shapes})
    if np.linalg.eigvalsh(state.outside)[0] < -1e-6 * state.norm.max() ** 2:
        raise SettingError("no vectors have the start's overlaps: is it a record of this model?")
    return state


def unit_neurons(start: State) -> State:
    if np.abs(start.norm - 1).max() > 1e-6:
        raise SettingError(
            "this flow keeps each neuron at length 1, and the start gives another length. "
            "Start with unit neurons, or pass SGD as the optimizer."
        )
    return start


class Limit(NamedTuple):
    """Where an initializer starts as d grows, without the overlaps of order 1/√d that it draws."""

    inside: Reals
    gram: Reals
    certain: bool  # if not, chance picks the neurons' directions, their order or their signs


@functools.singledispatch
def limit_overlaps(initializer: Part, problem: Problem) -> Limit | None:
    """None if it is not known. The layer of the initializers registers theirs."""
    return None


@functools.singledispatch
def draw_starts(
    initializer: Part, model: BaseModel, count: int, optimizer: Part | None = None, seed: int = 0
) -> State:
    """Starts as a run draws them, along the first axis. The initializers' layer registers how."""
    raise SettingError(f"start must be a spikesim.Initializer, not {initializer!r}")


def as_initializer(model: BaseModel, start: object) -> Any:
    if not (isinstance(start, str) or kind_of(start)):
        raise SettingError(
            f"here a start must be an initializer, such as Fixed or FixedOverlaps, not {start!r}"
        )
    start = as_part("start", start, "initializer")
    start.validate(model)
    return start


def limit_of(model: BaseModel, initializer: Part) -> Limit | None:
    if problem_of(model).distribution.blocks:
        return None
    # A subclass may draw other starts than its base does.
    for cls in type(initializer).__mro__:
        if cls in limit_overlaps.registry:
            return limit_overlaps(initializer, problem_of(model))
        if vars(cls).keys() & {"overlaps", "vector"}:
            break
    return None


def limit_gram(model: BaseModel, initializer: Part) -> Reals:
    """The Gram matrix at the start, for a result that did not record it."""
    if limit := limit_of(model, initializer):
        return limit.gram
    raise NoAnswerError(
        "the flow needs the neurons' overlaps with each other at the start: add Gram() to the "
        "observers"
    )
