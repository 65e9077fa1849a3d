"""A student that the user writes in JAX. JAX itself is imported only once one is made."""

import contextlib
import functools
import importlib.util
import itertools
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import attrs
import numpy as np

from .._spec.checks import checked, whole
from .._spec.description import label
from .._spec.errors import SettingError, SpikesimError, in_one_line
from .._spec.fingerprint import digest, is_library
from .._spec.limits import MAX_BATCH, MAX_D, MAX_WIDTH
from .._spec.part import built_in
from . import small_arrays
from .data import Table
from .entries import GAUSSIAN
from .jax_binding import STAND_IN_BATCHES, STAND_IN_D, Bound
from .layout import Array, Layout, Recording, coordinates_of, layout_of
from .network import Layer
from .objective import Objective, Student
from .problem import BaseModel, LabelledModel, Problem, changed_law, problem_of
from .random_features import RandomFeatures
from .teacher import StudentNoise, as_noise, as_teacher, noise_std

if TYPE_CHECKING:
    import jax

    from .jax_trace import Trace

Shapes = dict[str, "jax.ShapeDtypeStruct"]


class Batch(NamedTuple):
    """What a `JaxModel`'s loss gets. What the model does not have is None."""

    features: "jax.Array"
    labels: "jax.Array | None" = None
    latents: "jax.Array | None" = None
    cluster: "jax.Array | None" = None
    gaussians: "jax.Array | None" = None
    key: "jax.Array | None" = None


def require_jax(user: str) -> None:
    if not all(map(importlib.util.find_spec, ("jax", "optax"))):
        raise SpikesimError(
            f"{user} needs JAX and optax. Install the extra spikesim[jax]: in a clone, run "
            'pip install ".[jax]"'
        )


@contextlib.contextmanager
def jax_settings() -> Iterator[None]:
    """float64 on the CPU, for this thread and this block alone.

    The engine's own code broadcasts, compiles and lets replicas diverge, whatever a script forbids.
    """
    import jax

    with (
        jax.enable_x64(True),
        jax.default_device(jax.devices("cpu")[0]),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
        jax.disable_jit(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        try:
            yield
        except (jax.errors.JaxRuntimeError, SpikesimError) as error:
            cause = error.__cause__ if isinstance(error, SpikesimError) else error
            if not isinstance(cause, jax.errors.JaxRuntimeError):
                raise
            # A callback's own error comes after its whole traceback.
            last_line = str(cause).strip().splitlines()[-1][:400]
            raise SpikesimError(f"the model or the optimizer failed in JAX: {last_line}") from cause


@contextlib.contextmanager
def explained(what: str, hint: str = "") -> Iterator[None]:
    """Turn an error in tracing a user's function into one that says where it is."""
    from jax import errors

    try:
        yield
    except SpikesimError:
        raise
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        users = [(f, line) for f, line in frames if not is_library(f.f_globals.get("__name__", ""))]
        where = f" at {users[-1][0].f_code.co_filename}:{users[-1][1]}" if users else ""
        cause = in_one_line(error)[:400]
        if isinstance(error, errors.TracerArrayConversionError):
            cause = "it calls NumPy on a traced value. Use jax.numpy there"
        elif isinstance(
            error, errors.ConcretizationTypeError | errors.TracerIntegerConversionError
        ):
            cause = (
                "it needs a traced value as a Python number, as `if`, float() and `math` do. Use "
                "jax.numpy there, and jnp.where for a choice"
            )
        elif hint:
            cause = f"{cause.rstrip('.')}. {hint}"
        raise SettingError(f"{what} failed{where}: {cause}") from error


def _function(name: str, value: object) -> Bound:
    require_jax("JaxModel")
    if not callable(value):
        raise SettingError(f"{name} must be a function of (params, batch), not {value!r}")
    with jax_settings():
        return Bound.of(name, value)


def _params(name: str, value: object) -> object:
    require_jax("JaxModel")
    if small_arrays.is_function(value):
        return _function(name, value)
    with jax_settings(), explained(name):
        tree = small_arrays.copied(value)

    def given(key: object) -> object:
        return tree

    # A tree with classes of its own is known by its trace, as a function is.
    return tree if small_arrays.is_plain(tree) else _function(name, given)


@attrs.frozen(eq=False)
class _Unlabelled(Objective):
    labelled: ClassVar[bool] = False


@built_in("jax_model")
@attrs.frozen(eq=False)
class JaxModel(Layer, LabelledModel):
    """Any student with a first layer, given by its loss in JAX. It needs `spikesim[jax]`.

    If the loss and the optimizer commute with rotations of the features, a step costs the same at
    any d. That is so when they use vectors of length d only in sums, multiples and dot products.
    Otherwise the run is on whole vectors, and the result's `engine_reason` says why.

    The loss gets a `batch` of n samples. What the model does not have is None:

    - `features`: n × d.
    - `labels`: n numbers.
    - `latents`: n × rank, the features' coordinates on the directions e₁, e₂, …
    - `cluster`: n integers, each sample's cluster.
    - `gaussians`: n × gaussians × d standard normals.
    - `key`: a fresh JAX key.

    Args:
        loss: `loss(params, batch)` returns the batch's mean loss. `params["w"]` is the width × d
            matrix that the initializer starts.
        d: The dimension of the features. With a `Table` it is the number of columns.
        width: The number of rows of `params["w"]`.
        params: The other, small arrays: any pytree, or a function of a JAX key that returns one.
            The loss gets a dict's entries beside `w`, and any other tree as `params["small"]`.
        teacher: A `Teacher`, or its link alone. With no teacher and no labelled clusters, the
            samples have no labels and count as unlabelled.
        lam: As for a `Network`.
        eta: As for a `Network`.
        spectrum: A `Spectrum` or a `PowerLaw`.
        clusters: As for a `Network`.
        entries: Only "gaussian".
        noise: As for a `Network`.
        data: As for a `Network`.
        basis: As for a `Network`. It matters if the loss or the optimizer tells coordinates apart.
        tokens: A sample is then this many independent draws from one cluster, and its features are
            tokens × d. A teacher labels each token.
        gaussians: How many fresh standard normal vectors come with each sample.
        metrics: `metrics(params, batch)` returns a dict of means, which `TestLoss()` records.

    Example:
        >>> def loss(params, batch):
        ...     output = (batch.features @ params["w"].T) ** 2 @ params["head"]
        ...     return ((output - batch.labels) ** 2).mean()
        >>> model = JaxModel(loss, 10**9, 2, params={"head": [0.5, 0.5]}, teacher="square")
    """

    _is_traced: ClassVar[bool] = True
    activation: Any = attrs.field(default=None, init=False, repr=False)  # it is inside the loss
    loss: Callable[..., Any] = checked(_function)
    d: int = checked(whole, 1, MAX_D, default=None)
    width: int = checked(whole, 1, MAX_WIDTH, default=1)
    params: Any = checked(_params, default=None, kw_only=True)
    teacher: Any = checked(as_teacher, default=None, kw_only=True)
    noise: float | StudentNoise = checked(as_noise, default=0.0, kw_only=True)
    tokens: int | None = checked(whole, 1, MAX_BATCH, default=None, kw_only=True)
    gaussians: int = checked(whole, 0, MAX_BATCH, default=0, kw_only=True)
    metrics: Callable[..., Any] | None = checked(_function, default=None, kw_only=True)

    __eq__, __hash__ = object.__eq__, object.__hash__  # `Layer`'s would not look at the loss

    def __attrs_post_init__(self) -> None:
        if self.entries != GAUSSIAN:
            raise SettingError(
                f"JAX draws only Gaussian samples, not entries={self.entries!r}. Use a Network, or "
                "transform `batch.features` in the loss."
            )
        super().__attrs_post_init__()
        if reason := changed_law(self):
            raise SettingError(f"{reason}, which it would never use: transform `batch` in the loss")
        with jax_settings():
            small_shapes(self)
            confirm_functions(self)

    def _assemble(self) -> Problem:
        if self.clusters and self.clusters.labels and self.teacher:
            raise SettingError("these clusters have labels: leave out those, or the teacher")
        if isinstance(self.spectrum, RandomFeatures):
            raise SettingError(
                "RandomFeatures does not cover a JaxModel, whose loss may read the teacher's input "
                "as `latents`. Use a Model or a Network, which can take an Optax optimizer too."
            )
        if self.tokens and isinstance(self.data, Table):
            raise SettingError("a Table's rows have no tokens: reshape them in the loss")
        distribution = self._distribution(self.teacher, self.noise)
        if noise_std(self) and not distribution.labelled:
            raise SettingError("`noise` is added to labels, and there are none: give a teacher")
        ones, zeros = (1.0,) * self.width, (0.0,) * self.width
        student = Student(self.activation, ones, zeros, trains_all=True)
        kind = Objective if distribution.labelled else _Unlabelled
        return Problem(self.d, distribution, kind(student, None))

    @functools.cached_property
    def _small_tree(self) -> dict[str, object]:
        import jax

        with explained("params"):
            return jax.eval_shape(functools.partial(first_small_arrays, self), jax.random.key(0))


def first_small_arrays(model: JaxModel, key: "jax.Array") -> object:
    """One replica's small arrays, as the entries that the loss gets beside `w`."""
    return small_arrays.beside_w(model.params(key) if callable(model.params) else model.params)


def small_shapes(model: JaxModel) -> Shapes:
    """The shapes of the small arrays by name, in JAX's order."""
    with jax_settings():
        shapes = small_arrays.named(model._small_tree)
    small_arrays.check_sizes(shapes)
    return shapes


def as_params(model: JaxModel, weights: object, small: Iterable[object]) -> dict[str, Any]:
    """What the user's functions get, from arrays in the order of `small_shapes`."""
    import jax

    return {"w": weights} | jax.tree.unflatten(jax.tree.structure(model._small_tree), small)


def batch_shapes(model: BaseModel, size: int, length: int) -> Shapes:
    """The arrays of any model's batch, with that length of the feature axis. A key is its data."""
    import jax

    distribution, shape = problem_of(model).distribution, jax.ShapeDtypeStruct
    draws = (size, tokens) if (tokens := getattr(model, "tokens", None)) else (size,)
    shapes = {"features": shape((*draws, length), float)}
    if problem_of(model).objective.labelled:
        shapes["labels"] = shape(draws if distribution.teacher else (size,), float)
    if not isinstance(model, JaxModel):
        return shapes
    if distribution.rank:
        shapes["latents"] = shape((*draws, distribution.rank), float)
    if distribution.clusters:
        shapes["cluster"] = shape((size,), int)
    if model.gaussians:
        shapes["gaussians"] = shape((size, model.gaussians, length), float)
    return shapes | {"key": shape((2,), np.uint32)}


def as_batch(arrays: Mapping[str, "jax.Array"]) -> Batch:
    import jax

    batch = Batch(**arrays)
    if batch.key is None:
        return batch
    return batch._replace(key=jax.random.wrap_key_data(batch.key, impl="threefry2x32"))


def trace_of_params(model: JaxModel) -> "Trace":
    """From a key's data to the first small arrays."""
    import jax

    from .jax_trace import Trace

    def small(key: jax.Array) -> list[jax.Array]:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        return jax.tree.leaves(first_small_arrays(model, key))

    return Trace(small, [np.zeros(2, np.uint32)])


def confirm_functions(model: JaxModel) -> None:
    """Trace each on stand-ins, and refuse one that no longer gives the trace that it first gave."""
    import jax

    from .jax_trace import Trace

    small = small_shapes(model)
    if isinstance(model.params, Bound):
        text = digest(list(small), trace_of_params(model).digest)
        model.params.digest = model.params.first_traces.confirm("a key", text)

    def confirm(bound: Bound, function: Callable[..., object], size: int, d: int) -> str:
        batch = batch_shapes(model, size, d)
        shapes = [jax.ShapeDtypeStruct((model.width, d), float), *small.values(), *batch.values()]

        def flat(weights: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
            drawn = as_batch(dict(zip(batch, arrays[len(small) :], strict=True)))
            return jax.tree.leaves(function(as_params(model, weights, arrays[: len(small)]), drawn))

        trace, arguments = Trace.if_possible(flat, shapes), (list(small), list(batch), shapes)
        return bound.first_traces.confirm(arguments, trace.digest) if trace else ""

    pairs: list[Any] = [(model.loss, jax.value_and_grad(model.loss)), (model.metrics,) * 2]
    for bound, function in pairs:
        if bound:
            sizes = itertools.product(STAND_IN_BATCHES, (STAND_IN_D, model.d))
            bound.digest = next(filter(None, (confirm(bound, function, *s) for s in sizes)), "")


def _traced(
    model: JaxModel, function: Callable[..., object], size: int, d: int, small: Shapes
) -> object:
    import jax

    def call(weights: jax.Array, arrays: list[jax.Array], batch: dict[str, jax.Array]) -> object:
        return function(as_params(model, weights, arrays), as_batch(batch))

    weights = jax.ShapeDtypeStruct((model.width, d), float)
    return jax.eval_shape(call, weights, list(small.values()), batch_shapes(model, size, d))


def metric_names(model: JaxModel, size: int) -> list[str]:
    """Trace the model's functions on a batch of this size, and refuse any that is faulty."""
    small = small_shapes(model)
    shapes = batch_shapes(model, size, model.d)
    missing = sorted(set(Batch._fields) - set(shapes))
    hint = f"params['w'] is width × d, and the batch has {', '.join(shapes)}."
    if missing:
        hint += f" It has no {', '.join(missing)}."
    hint += " Labels are floats." if "labels" in shapes else " For labels, give `teacher`."
    with jax_settings():
        with explained("the loss", hint):
            _check_mean("the loss", _traced(model, model.loss, size, model.d, small))
        _refuse_other_feature_axes(model, size, small)
        with explained("metrics", hint):
            means = _traced(model, model.metrics, size, model.d, small) if model.metrics else {}
    if not isinstance(means, Mapping):
        raise SettingError("metrics must return a dict of means, such as {'accuracy': ...}")
    for name, value in means.items():
        if not (isinstance(name, str) and name.isidentifier() and name[0] != "_"):
            raise SettingError(f"{name!r} cannot name a metric: use letters, digits and _")
        _check_mean(f"the metric {name!r}", value)
    return sorted(means)


def _check_mean(what: str, value: object) -> None:
    if (shape := getattr(value, "shape", None)) != ():
        given = f"a {type(value).__name__}" if shape is None else f"an array of shape {shape}"
        raise SettingError(f"{what} must be one number, the batch's mean, not {given}")


def _refuse_other_feature_axes(model: JaxModel, size: int, small: Shapes) -> None:
    """A width may equal d. So an axis is the features' only if the loss needs it to grow with d."""

    def works_with(grown: list[tuple[str, int]]) -> bool:
        shapes = {
            name: leaf.update(shape=[n + ((name, k) in grown) for k, n in enumerate(leaf.shape)])
            for name, leaf in small.items()
        }
        try:
            _traced(model, model.loss, size, model.d + 1, shapes)
        except Exception:
            return False
        return True

    axes = [
        (name, k) for name in small for k, n in enumerate(small[name].shape) if n == model.d > 1
    ]
    if axes and not works_with([]):
        for grown in itertools.chain(([axis] for axis in axes), [axes]):
            if works_with(grown):
                name = grown[0][0]
                raise SettingError(f"params[{name!r}] has a feature axis. {small_arrays.ONLY_W}")


@layout_of.register
def _layout(model: JaxModel, recording: Recording) -> Layout:
    layout = layout_of.dispatch(Layer)(model, recording)
    arrays = [array for array in layout.arrays if not array.name.endswith("_accuracy")]
    needs_test_loss = recording.wanted.get("test") or layout.headline == "test_loss"
    if needs_test_loss and not problem_of(model).distribution.table:
        arrays.append(Array("test_loss", "loss on fresh samples", better="low"))
        arrays.append(Array("test_loss_error", "half of a 99% interval for the test loss"))
    if recording.wanted.get("params"):
        for name, leaf in small_shapes(model).items():
            sizes = {f"param_{name}_index{k or ''}": n for k, n in enumerate(leaf.shape)}
            arrays.append(Array(f"param_{name}", f"the parameter {name}", sizes))
    taken = {array.name for array in arrays}
    if model.metrics and recording.batch and "test_loss" in taken:
        for name in metric_names(model, recording.batch):
            if name in taken or name.endswith("_final"):
                raise SettingError(f"the result already has a variable {name!r}: rename the metric")
            arrays.append(Array(name, name.replace("_", " ")))
    derived = {name: a.name for a in arrays for name in (f"{a.name}_final", *a.sizes)}
    if clashes := derived.keys() & {array.name for array in arrays}:
        name = min(clashes)
        raise SettingError(
            f"the result needs the name {name!r} for {derived[name]}: rename the small array or "
            "the metric that would take it"
        )
    return attrs.evolve(layout, arrays=tuple(arrays))


@coordinates_of.register
def _coordinates(model: JaxModel) -> dict[str, Any]:
    coordinates = coordinates_of.dispatch(Layer)(model)
    labelled = "yes" if problem_of(model).objective.labelled else "no"
    return coordinates | {"activation": "none", "loss": label(model.loss), "labelled": labelled}
