"""A model and an optimizer as functions on flat lists of arrays, and what is proved of them."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._model import jax_model
from ..._model.bases import row_count
from ..._model.jax_model import JaxModel, as_batch, batch_shapes, explained, jax_settings
from ..._model.problem import problem_of
from ..._model.space import Space
from ..._spec.description import describe
from ..._spec.errors import SettingError
from ..._spec.update_rule import rule_of
from ..._training.experiment import Experiment
from ..._training.optax import Optax
from .optimizer_state import is_key, keys_among, lasting_types
from .students import loss_in_jax
from .symmetry import NotProved, Proof, check_by_number, prove, prove_start
from .updates import Arrays, BuiltInUpdate, OptaxUpdate

_CHECKED_LENGTH = 13
_VECTORS = "features", "gaussians"  # of a batch
_LARGEST_GROUP, _GROUP_VALUES = 64, 2**16  # a group's step should fit in the processor's cache
_DRAWN_VALUES, _MOST_STEPS = 2**18, 256  # in one call of JAX


class Program:
    """The parameters are the weights and then the small arrays. What is *carried* from step to step
    is those, and then the optimizer's state.
    """

    def __init__(self, model: Any, optimizer: Any) -> None:
        self.model, problem, shape = model, problem_of(model), jax.ShapeDtypeStruct
        self.rule = rule_of(optimizer, model)
        self.batch = min(self.rule.batch, problem.distribution.set_size or self.rule.batch)
        self.metrics: list[str] = []
        if isinstance(model, JaxModel):
            self.metrics = jax_model.metric_names(model, self.batch)
            self.small, self._loss = jax_model.small_shapes(model), model.loss
        else:
            student, self._loss = problem.student, loss_in_jax(problem.objective)
            names = ("bias", "readout") if student.has_readout else ()
            self.small = {name: shape(np.shape(getattr(student, name)), float) for name in names}
        self.parameters = [shape((problem.student.width, problem.d), float), *self.small.values()]
        self.batch_shapes = batch_shapes(model, self.batch, problem.d)
        with explained("the loss's gradient"):
            jax.eval_shape(self.gradient, *self.parameters, *self.batch_shapes.values())
        with explained("the optimizer"):
            self._optimizer: Any = BuiltInUpdate(self.rule)
            if isinstance(optimizer, Optax):
                trees = self._as_tree, self._as_list
                self._optimizer = OptaxUpdate(optimizer, *trees, self.parameters)
            self._trace_optimizer()
        self.compiled: dict[Any, Any] = {}  # for the engines to keep their work in

    def _as_tree(self, params: Sequence[Any]) -> dict[str, Any]:
        if isinstance(self.model, JaxModel):
            return jax_model.as_params(self.model, params[0], params[1:])
        return dict(zip(("w", *self.small), params, strict=True))

    def _as_list(self, tree: dict[str, Any]) -> Arrays:
        return [tree["w"], *jax.tree.leaves({k: v for k, v in tree.items() if k != "w"})]

    def _trace_optimizer(self) -> None:
        """Its state is kept as plain arrays, of types that last."""
        first = jax.eval_shape(self._optimizer.first_state, self.parameters)
        numbers = jax.ShapeDtypeStruct((), float), jax.ShapeDtypeStruct((), int)
        self._step_inputs = [numbers[0], *self.parameters, numbers[1]]

        def stepped(state: Any) -> Any:
            params, (value, step) = self.parameters, numbers
            return jax.eval_shape(self._optimizer.apply, params, state, value, params, step)[1]

        self._state, self._state_tree = jax.tree.flatten(lasting_types(first, stepped))
        self.carried, count = jax.eval_shape(self.start, *self.parameters), len(self.parameters)
        # The carried arrays at which the gradient is taken.
        self.trained = slice(count, 2 * count) if self._optimizer.trains_elsewhere else slice(count)
        update = jax.make_jaxpr(self.update)(*self.carried, *self._step_inputs)
        self.keys = keys_among(self.carried, update.jaxpr)
        if odd := [leaf.dtype for leaf in self.carried if leaf.dtype.kind not in "biuf"]:
            raise SettingError(f"the optimizer keeps {odd[0]} numbers, which cannot be saved")

    def _plain(self, state: Any) -> Arrays:
        pairs = zip(jax.tree.leaves(state), self._state, strict=True)
        return [jax.random.key_data(x) if is_key(s) else jnp.asarray(x, s.dtype) for x, s in pairs]

    def _split(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        count = len(self.parameters)
        return arrays[:count], as_batch(dict(zip(self.batch_shapes, arrays[count:], strict=True)))

    def gradient(self, *arrays: Any) -> Arrays:
        """From the parameters and a batch, to the loss and its slope in each parameter."""
        params, batch = self._split(arrays)
        value, slopes = jax.value_and_grad(lambda p: self._loss(self._as_tree(p), batch))(params)
        return [jnp.asarray(value, float), *slopes]

    def scores(self, *arrays: Any) -> Arrays:
        """From the same, to the loss and each metric."""
        params, batch = self._split(arrays)
        found = self.model.metrics(self._as_tree(params), batch) if self.metrics else {}
        values = self._loss(self._as_tree(params), batch), *(found[name] for name in self.metrics)
        return [jnp.asarray(value, float) for value in values]

    def start(self, *params: Any) -> Arrays:
        """From the parameters to what is carried."""
        return [*params, *self._plain(self._optimizer.first_state(list(params)))]

    def update(self, *arrays: Any) -> Arrays:
        """From what is carried, what `gradient` gave and the step's number, to what is carried."""
        count, carried = len(self.parameters), len(self.carried)
        leaves = [
            jax.random.wrap_key_data(x, dtype=leaf.dtype) if is_key(leaf) else x
            for x, leaf in zip(arrays[count:carried], self._state, strict=True)
        ]
        value, *slopes, step = arrays[carried:]
        state = jax.tree.unflatten(self._state_tree, leaves)
        params, state = self._optimizer.apply(list(arrays[:count]), state, value, slopes, step)
        return [*params, *self._plain(state)]

    @property
    def _axes(self) -> list[int | None]:
        return [1, *[None] * len(self.small)]

    def _proved_on_batches(self, function: Callable[..., Arrays]) -> Proof:
        axes = [s.ndim - 1 if name in _VECTORS else None for name, s in self.batch_shapes.items()]
        return prove(function, [*self.parameters, *self.batch_shapes.values()], self._axes + axes)

    @functools.cached_property
    @jax_settings()
    def proved_gradient(self) -> Proof:
        proof = self._proved_on_batches(self.gradient)
        if list(proof.out_axes) != [None, *self._axes]:
            raise NotProved("a gradient in w that is no combination of w and the samples")
        return proof

    @functools.cached_property
    @jax_settings()
    def proved_update(self) -> Proof:
        start = prove_start(self.start, self.parameters, self._axes)
        axes = [*[None] * len(self.carried), None, *self._axes, None]
        arguments = [*self.carried, *self._step_inputs]
        return prove(self.update, arguments, axes, len(self.carried), initial=start)

    @functools.cached_property
    @jax_settings()
    def proved_scores(self) -> Proof:
        return self._proved_on_batches(self.scores)

    @functools.cached_property
    def asymmetry(self) -> str:
        """Why training may notice a rotation of the features, or nothing if it cannot."""
        if self.rule.adam:
            return "Adam depends on the coordinates"
        return _why_not("the loss", lambda: self.proved_gradient) or _why_not(
            "the optimizer", lambda: self.proved_update
        )

    @functools.cached_property
    def asymmetry_of_scores(self) -> str:
        return _why_not("a metric", lambda: self.proved_scores) if self.metrics else ""


def _why_not(what: str, proof: Callable[[], Proof]) -> str:
    try:
        with jax_settings():
            check_by_number(proof(), _CHECKED_LENGTH)
    except NotProved as error:
        return f"{what} may depend on the coordinates: {error}"
    return ""


class _Same:
    """The key of a part that is the very same object, and whose code reads the same values."""

    def __init__(self, part: Any) -> None:
        self.part, self._key = part, (id(part), json.dumps(describe(part)))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: Any) -> bool:
        return self._key == other._key


@functools.lru_cache(16)
def _program(model: _Same, optimizer: _Same) -> Program:
    with jax_settings():
        return Program(model.part, optimizer.part)


@functools.lru_cache(4)  # each run makes its experiments anew, so edited code is still noticed
def program_of(experiment: Experiment) -> Program:
    return _program(_Same(experiment.model), _Same(experiment.optimizer))


def rows_opened(experiment: Experiment) -> int:
    """How many Gaussian vectors a step takes."""
    model, batch = experiment.model, experiment.rule.batch
    batch = min(batch, experiment.problem.distribution.set_size or batch)
    return batch * ((getattr(model, "tokens", None) or 1) + getattr(model, "gaussians", 0))


class Plan(NamedTuple):
    """The sizes with which a program runs. None may depend on the number of replicas."""

    space: Space
    length: int  # of a vector
    held: int  # levels in use after compressing
    opened: int  # by each step
    period: int  # steps from one compression to the next, or in an epoch
    compresses: bool
    state_values: int  # of a replica
    step_values: int  # that a replica draws for a step

    @property
    def group(self) -> int:
        """Replicas that JAX advances together."""
        fitting = _GROUP_VALUES // (self.state_values + self.step_values)
        return min(2 ** int(math.log2(max(fitting, 1))), _LARGEST_GROUP)

    @property
    def steps(self) -> int:
        """That one call takes at most."""
        return min(max(_DRAWN_VALUES // (self.group * self.step_values), 1), _MOST_STEPS)


def plan_of(experiment: Experiment, whole: bool) -> Plan:
    program, opened, d = program_of(experiment), rows_opened(experiment), experiment.problem.d
    values = sum(leaf.size for leaf in program.carried)
    if whole:
        space = experiment.space.as_whole
        epoch = -(-(experiment.problem.distribution.set_size or 1) // program.batch)
        rows = row_count(space) if experiment.coordinates == "random" else space.depth_named
        values += d * (program.parameters[0].shape[0] + rows)
        return Plan(space, d, 0, opened, epoch, False, values, opened * d)
    space, axes = experiment.space, program.proved_update.out_axes
    pairs = zip(program.carried, axes, strict=True)
    held = sum(leaf.size // d for leaf, axis in pairs if axis is not None)
    length, period = space.budget(held, opened).capacity, 1
    values -= held * d
    if compresses := length < space.longest:
        period = ((length - space.named_axes) // len(space.spare) - held) // opened
        length = space.named_axes + (held + period * opened) * len(space.spare)
    levels = held if compresses else length
    return Plan(
        space, length, levels, opened, period, compresses, values + held * length, opened * length
    )
