"""A model and an optimizer as functions on flat lists of arrays, and what is proved of them."""

import copy
import functools
import json
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from ..._model import jax_model
from ..._model.bases import row_count
from ..._model.jax_model import Batch, JaxModel, as_batch, batch_shapes, explained, jax_settings
from ..._model.jax_trace import Array, Trace, is_key
from ..._model.problem import BaseModel, problem_of
from ..._model.space import Space
from ..._spec.description import describe
from ..._spec.errors import SettingError
from ..._spec.fingerprint import digest
from ..._spec.update_rule import rule_of
from ..._training.experiment import Experiment
from ..._training.optax import Optax, confirm_transformation, hyperparameters
from ..._training.optimizers import Optimizer
from .fields import gradient_of_fields, scores_of_fields
from .optimizer_state import keys_among, lasting_types
from .sharing import Replay, proved, shared
from .students import loss_in_jax
from .symmetry import NotProved
from .updates import Arrays, BuiltInUpdate, OptaxUpdate

_ON_BATCHES = "gradient", "scores", "gradient of fields", "scores of fields"
_PROVED = "gradient", "scores", "update"
_VECTORS = "features", "gaussians"  # of a batch
_LARGEST_GROUP, _GROUP_VALUES = 64, 2**16  # a group's step should fit in the processor's cache
_DRAWN_VALUES, _MOST_STEPS = 2**18, 256  # in one call of JAX
_FEWEST_SUMMED = 32  # samples in a batch


class Program:
    """The parameters are the weights and then the small arrays. What is *carried* from step to step
    is those, and then the optimizer's state.

    The user's code is traced here and never called again. Its traces are what runs.
    """

    def __init__(self, model: BaseModel, optimizer: Optimizer) -> None:
        self.model: Any = model
        problem, shape = problem_of(model), jax.ShapeDtypeStruct
        self.rule = rule_of(optimizer, model)
        self.batch = min(self.rule.batch, problem.distribution.set_size or self.rule.batch)
        self.metrics: list[str] = []
        self._traces: dict[tuple[str, int], Trace] = {}  # by name and size of batch
        self._proofs: dict[str, Replay] = {}
        # What to add to the description of a part's setting.
        self.identity: dict[tuple[str, str], dict[str, Any]] = {}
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
            self._trace_model()
        with explained("the optimizer"):
            self._optimizer: BuiltInUpdate | OptaxUpdate = BuiltInUpdate(self.rule)
            if isinstance(optimizer, Optax):
                trees = self._as_tree, self._as_list
                self._optimizer = OptaxUpdate(optimizer, *trees, self.parameters)
            self._trace_optimizer()
            if isinstance(optimizer, Optax):
                self._identify_optimizer(optimizer)
        if isinstance(model, JaxModel):
            self._identify_model()
        self._constants = {key: trace.constants for key, trace in self._traces.items()}

    def _trace_model(self) -> None:
        """A set's last batch may be smaller than the others."""
        law, is_jax_model = problem_of(self.model).distribution, isinstance(self.model, JaxModel)
        trained = {self.batch, (law.set_size or 0) % self.batch}
        sets = law.table_sets.values() if law.table else ()
        scored = trained | {len(features) % self.batch for features, _ in sets}
        for size in sorted(scored - {0}):
            batch = batch_shapes(self.model, size, problem_of(self.model).d)
            arguments = [*self.parameters, *batch.values()]
            if size in trained:
                self._traces["gradient", size] = Trace(self._gradient, arguments)
            if is_jax_model:
                self._traces["scores", size] = Trace(self._scores, arguments)
        if is_jax_model:
            self._traces["small", 0] = jax_model.trace_of_params(self.model)

    def _digest(self, *names: str) -> str:
        return digest(*(trace.digest for (name, _), trace in self._traces.items() if name in names))

    def _identify_model(self) -> None:
        jax_model.confirm_functions(self.model)
        measured = "metrics" if self.model.metrics else "loss"
        for setting, name in ("loss", "gradient"), (measured, "scores"):
            shapes = name, self._as_tree(self.parameters), self.batch_shapes, list(self._traces)
            text = getattr(self.model, setting).first_traces.confirm(shapes, self._digest(name))
            code = self.identity.setdefault(("model", setting), {"code": {}})["code"]
            code["the gradient" if name == "gradient" else "the value"] = text

    def _identify_optimizer(self, optimizer: Optax) -> None:
        confirm_transformation(optimizer)
        params = self._as_tree(self.parameters)
        text = optimizer._first_traces.confirm(params, self._digest("start", "update"))
        self.identity["optimizer", "transformation"] = {
            "hyperparameters": hyperparameters(optimizer, params),
            "code": {"the update": text},
        }

    def _as_tree(self, params: Sequence[object]) -> dict[str, Any]:
        if isinstance(self.model, JaxModel):
            return jax_model.as_params(self.model, params[0], params[1:])
        return dict(zip(("w", *self.small), params, strict=True))

    def _as_list(self, tree: dict[str, Any]) -> Arrays:
        return [tree["w"], *jax.tree.leaves({k: v for k, v in tree.items() if k != "w"})]

    def _trace_optimizer(self) -> None:
        """Its state is kept as plain arrays, of types that last."""
        first = jax.eval_shape(self._optimizer.first_state, self.parameters)
        params = self.parameters
        value, step = jax.ShapeDtypeStruct((), float), jax.ShapeDtypeStruct((), int)

        def stepped(state: object) -> object:
            return jax.eval_shape(self._optimizer.apply, params, state, value, params, step)[1]

        self._state, self._state_tree = jax.tree.flatten(lasting_types(first, stepped))
        start = self._traces["start", 0] = Trace(self._start, self.parameters)
        self.carried, count = start.results, len(self.parameters)
        # The carried arrays at which the gradient is taken.
        self.trained = slice(count, 2 * count) if self._optimizer.trains_elsewhere else slice(count)
        update = Trace(self._update, [*self.carried, value, *params, step])
        self._traces["update", 0] = update
        self.keys = keys_among(self.carried, update.program.jaxpr)
        if odd := [leaf.dtype for leaf in self.carried if leaf.dtype.kind not in "biuf"]:
            raise SettingError(f"the optimizer keeps {odd[0]} numbers, which cannot be saved")

    def _plain(self, state: object) -> Arrays:
        pairs = zip(jax.tree.leaves(state), self._state, strict=True)
        return [jax.random.key_data(x) if is_key(s) else jnp.asarray(x, s.dtype) for x, s in pairs]

    def _split(self, arrays: Sequence[jax.Array]) -> tuple[Sequence[jax.Array], Batch]:
        count = len(self.parameters)
        return arrays[:count], as_batch(dict(zip(self.batch_shapes, arrays[count:], strict=True)))

    def _gradient(self, *arrays: jax.Array) -> Arrays:
        """From the parameters and a batch, to the loss and its slope in each parameter."""
        params, batch = self._split(arrays)
        value, slopes = jax.value_and_grad(lambda p: self._loss(self._as_tree(p), batch))(params)
        return [jnp.asarray(value, float), *slopes]

    def _scores(self, *arrays: jax.Array) -> Arrays:
        """From the same, to the loss and each metric."""
        params, batch = self._split(arrays)
        means = self.model.metrics(self._as_tree(params), batch) if self.metrics else {}
        values = self._loss(self._as_tree(params), batch), *(means[name] for name in self.metrics)
        return [jnp.asarray(value, float) for value in values]

    def _start(self, *params: jax.Array) -> Arrays:
        """From the parameters to what is carried."""
        return [*params, *self._plain(self._optimizer.first_state(list(params)))]

    def _update(self, *arrays: jax.Array) -> Arrays:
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

    def function(self, name: str, whole: bool) -> Callable[..., Arrays]:
        """The traced "gradient", "scores", "start", "update" or "small", on these vectors."""
        if not whole:
            replay = self._replay("update" if name == "start" else name)
            return replay.first if name == "start" else replay.__call__

        def run(*arrays: jax.Array) -> Arrays:
            key = name, len(arrays[len(self.parameters)]) if name in _ON_BATCHES else 0
            return self._traces[key](*arrays, *self._constants[key])

        return run

    def compiled(
        self,
        key: Hashable,
        make: Callable[["Program"], Callable[..., object]],
        whole: bool,
        names: Sequence[str],
        examples: Callable[[], Sequence[object]] | None = None,
        **options: object,
    ) -> Callable[..., Any]:
        """`make(self)` under `jax.jit`, and compiled at once if there are examples of arguments.

        Programs of one form share it, so `key` must stand for all that `make` reads besides the
        functions of these names.
        """

        def with_constants(
            constants: dict[tuple[str, int], list[Array]], *arguments: object
        ) -> object:
            program = copy.copy(self)
            program._constants = constants
            return make(program)(*arguments)

        def build() -> Callable[..., object]:
            function = jax.jit(with_constants, compiler_options=options)
            return function.lower(constants, *examples()).compile() if examples else function

        used = [place for place in self._traces if place[0] in names]
        constants = jax.device_put({place: self._constants[place] for place in used})
        # A proof for particular constants has them built in.
        proofs = [self._proof(name) for name in names if not whole and name in _PROVED]
        fixed = tuple(proof.is_general or proof.proof for proof in proofs)
        forms = tuple((place, self._traces[place].form) for place in used)
        key = key, whole, forms, fixed, tuple(self.batch_shapes), len(self.parameters)
        return functools.partial(shared(key, build), constants)

    def of_fields(self, name: str) -> str:
        """The name of the "gradient" or "scores" that takes the fields, once that is traced."""
        place, new_name = len(self.parameters), f"{name} of fields"
        rewritten: Callable[[Trace, int], Trace] = scores_of_fields
        if name == "gradient":
            rewritten = functools.partial(gradient_of_fields, with_value=self._needs_value)
        with jax_settings():
            for (old_name, size), trace in list(self._traces.items()):
                if old_name == name and (key := (new_name, size)) not in self._traces:
                    self._traces[key] = rewritten(trace, place)
                    self._constants[key] = self._traces[key].constants
        return new_name

    @property
    def _needs_value(self) -> bool:
        """An `Autoencoder`'s gradient needs only the fields, but its loss needs the lengths too."""
        update = self._traces["update", 0].program.jaxpr
        value = update.invars[len(self.carried)]
        read = (*update.outvars, *(atom for eqn in update.eqns for atom in eqn.invars))
        return isinstance(self.model, JaxModel) or any(atom is value for atom in read)

    @functools.cached_property
    def why_not_fields(self) -> str:
        """Why the model may need more of the samples than their fields, or nothing if it cannot."""
        if "gaussians" in self.batch_shapes:
            return "the model has `gaussians`, which are drawn as vectors"
        if reason := self._why_not("the loss", "gradient") or self.asymmetry_of_scores:
            return reason
        for what, name in ("the loss", "gradient"), ("a metric", "scores"):
            try:
                self.of_fields(name)
            except NotProved as error:
                return f"{what} may need more of the samples than their fields: {error}"
        return ""

    def _replay(self, name: str) -> Replay:
        if name in _ON_BATCHES:
            return self._proof(name).given(self._constants[name, self.batch])
        return self._proof(name).given(self._constants[name, 0], self._constants["start", 0])

    def _proof(self, name: str) -> Replay:
        if name not in self._proofs:
            with jax_settings():
                self._proofs[name] = self._proved(name)
        return self._proofs[name]

    def _proved(self, name: str) -> Replay:
        parameter_axes = [1, *[None] * len(self.small)]
        if name == "update":
            axes = [*[None] * len(self.carried), None, *parameter_axes, None]
            return proved(self._traces[name, 0], axes, self._traces["start", 0], parameter_axes)
        axes = [s.ndim - 1 if key in _VECTORS else None for key, s in self.batch_shapes.items()]
        proof = proved(self._traces[name, self.batch], parameter_axes + axes)
        if name == "gradient" and proof.out_axes != [None, *parameter_axes]:
            raise NotProved("a gradient in w that is no combination of w and the samples")
        return proof

    @property
    def carried_axes(self) -> list[int | None]:
        """The feature axis of each, if training commutes with rotations."""
        return self._proof("update").out_axes

    @functools.cached_property
    def asymmetry(self) -> str:
        """Why training may notice a rotation of the features, or nothing if it cannot."""
        if self.rule.adam:
            return "Adam depends on the coordinates"
        return self._why_not("the loss", "gradient") or self._why_not("the optimizer", "update")

    @functools.cached_property
    def asymmetry_of_scores(self) -> str:
        return self._why_not("a metric", "scores") if self.metrics else ""

    def _why_not(self, what: str, name: str) -> str:
        try:
            self._proof(name)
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


@functools.lru_cache(64)
def _program(model: _Same, optimizer: _Same) -> Program:
    with jax_settings():
        return Program(model.part, optimizer.part)


def program_for(model: BaseModel, optimizer: Optimizer) -> Program:
    return _program(_Same(model), _Same(optimizer))


@functools.lru_cache(4)  # each run makes its experiments anew, so edited code is still noticed
def program_of(experiment: Experiment) -> Program:
    return program_for(experiment.model, experiment.optimizer)


def rows_drawn(experiment: Experiment) -> int:
    """How many Gaussian vectors a step's batch holds."""
    model, batch = experiment.model, experiment.rule.batch
    batch = min(batch, experiment.problem.distribution.set_size or batch)
    return batch * ((getattr(model, "tokens", None) or 1) + getattr(model, "gaussians", 0))


def sums_samples(experiment: Experiment) -> bool:
    """Whether short vectors get a batch's fields and its sums, in place of each of its samples."""
    rows, width = rows_drawn(experiment), experiment.problem.student.width
    rows = min(rows, experiment.space.longest - experiment.space.named_axes)
    is_quicker = rows > max(4 * width, _FEWEST_SUMMED) and experiment.rule.repeats == 1
    return is_quicker and not program_of(experiment).why_not_fields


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
    # Of the features beyond the `drawn_axes`, if a step draws only each neuron's sum there.
    deviations: tuple[float, ...] = ()

    @property
    def drawn_axes(self) -> int:
        """Those on which each sample is drawn."""
        if not self.deviations:
            return self.length
        return self.space.frame_axes if self.space.whole else self.space.named_axes

    @property
    def key(self) -> Hashable:
        """The same for plans that are alike."""
        return digest(*(x for item in attrs.astuple(self.space) for x in (item, ","))), *self[1:]

    @property
    def group(self) -> int:
        """Replicas that JAX advances together."""
        fitting = _GROUP_VALUES // (self.state_values + self.step_values)
        if self.deviations:  # a large batch fills the processor's lanes by itself
            fitting //= 8
        return min(2 ** int(math.log2(max(fitting, 1))), _LARGEST_GROUP)

    @property
    def steps(self) -> int:
        """That one call takes at most."""
        return min(max(_DRAWN_VALUES // (self.group * self.step_values), 1), _MOST_STEPS)


def plan_of(experiment: Experiment, whole: bool) -> Plan:
    program, opened, d = program_of(experiment), rows_drawn(experiment), experiment.problem.d
    values = sum(leaf.size for leaf in program.carried)
    if whole:
        space = experiment.space.as_whole
        epoch = -(-(experiment.problem.distribution.set_size or 1) // program.batch)
        rows = row_count(space) if experiment.coordinates == "random" else space.depth_named
        values += d * (program.parameters[0].shape[0] + rows)
        return Plan(space, d, 0, opened, epoch, False, values, opened * d)
    space, axes = experiment.space, program.carried_axes
    pairs = zip(program.carried, axes, strict=True)
    held = sum(leaf.size // d for leaf, axis in pairs if axis is not None)
    rows, is_summed = opened, sums_samples(experiment)
    opened = experiment.problem.student.width if is_summed else rows
    length, period = space.budget(held, opened).capacity, 1
    values -= held * d
    if compresses := length < space.longest:
        period = ((length - space.named_axes) // len(space.spare) - held) // opened
        length = space.named_axes + (held + period * opened) * len(space.spare)
    levels = held if compresses else length
    sizes = values + held * length, opened * length
    plan = Plan(space, length, levels, opened, period, compresses, *sizes)
    if not is_summed:
        return plan
    variances = experiment.problem.distribution.variances(space, length)[space.named_axes :]
    step_values = opened * length + rows * (space.named_axes + opened)
    return plan._replace(step_values=step_values, deviations=tuple(np.sqrt(variances).tolist()))


def lazy_plan_of(experiment: Experiment) -> Plan:
    """Whole vectors with summed samples. It needs fresh ones, with no spectrum."""
    plan, width = plan_of(experiment, whole=True), experiment.problem.student.width
    values = width * plan.length + plan.opened * (plan.space.frame_axes + width)
    return plan._replace(held=plan.length, opened=width, step_values=values, deviations=(1.0,))


def drawn_shapes(program: Program, plan: Plan) -> jax_model.Shapes:
    """The arrays that a replica draws for a step."""
    shapes = batch_shapes(program.model, program.batch, plan.drawn_axes)
    shapes.pop("key", None)
    if plan.deviations:
        draws = shapes["features"].shape[:-1]
        more = {"normals": (*draws, plan.opened), "scales": draws}
        more["sums"] = plan.opened, plan.length
        shapes |= {name: jax.ShapeDtypeStruct(shape, float) for name, shape in more.items()}
    return shapes
