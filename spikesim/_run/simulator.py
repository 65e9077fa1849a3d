"""The `Simulator`, and resuming one from its file."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, SupportsIndex

import attrs

from .._engines.choice import as_engine
from .._engines.diffusion import Diffusion
from .._engines.jax import add_traces
from .._model.jax_model import JaxModel
from .._model.network import Autoencoder, Network
from .._model.neuron import Model
from .._model.problem import changed_law, space_of
from .._plugins.registry import as_part, blame, source_of
from .._spec.checks import checked, whole
from .._spec.description import describe, running
from .._spec.errors import SettingError, SpikesimError, in_one_line
from .._spec.limits import MAX_STEPS
from .._spec.migration import RELEASES, upgraded
from .._spec.part import Part
from .._storage import read
from .._storage.disk import PathLike, resolve
from .._training.earlier import FromRun, Pretrained
from .._training.experiment import Experiment
from .._training.initializers import Initializer
from .._training.lbfgs import LBFGS
from .._training.observers import FirstPassage, Observer
from .._training.optax import Optax
from .._training.optimizers import Optimizer
from .._training.schedules import Every, LogSpaced, as_schedule
from .pickling import reduced
from .rebuilding import rebuild
from .request import Request
from .resuming import check_is_run
from .stages import stages_of

if TYPE_CHECKING:
    import xarray as xr


def _steps(value: float) -> int:
    return whole("steps", value, 0, MAX_STEPS)


def _observers(name: str, value: object) -> tuple[Observer, ...]:
    listed = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    observers = tuple(as_part(f"each of {name}", item, "observer") for item in listed)
    if sum(isinstance(observer, FirstPassage) for observer in observers) > 1:
        raise SettingError("observers may hold one FirstPassage: give it a list of levels")
    return observers


@attrs.frozen
class Simulator(Part):
    """A complete experiment: `steps` steps of the optimizer on the model, from the initializer.

    It never changes. `attrs.evolve(simulator, steps=...)` makes a different one. Any part may also
    be given by name, as in "pca:samples=1e4".

    Args:
        model: The student and its data: a `Model`, `Network`, `Autoencoder` or `JaxModel`.
        initializer: Where the weights start, such as `Uniform()`.
        optimizer: How a gradient moves the weights, such as `SGD(delta=0.1)`.
        steps: The number of updates, which may be 0.
        observers: What to measure besides the model's own variables, such as `[TestLoss()]`.
        record: The steps to record: `Every(n)`, `LogSpaced(count)` or a list. By default there are
            about 500 even ones. The first and last step are always among them.
        engine: How the steps are computed. "dense" works on vectors of length d. "reduced" has the
            same law, at a cost that does not grow with d. So has "lazy", which never makes the
            samples. "auto" takes the quickest of these that the parts allow. "diffusion", or a
            `Diffusion`, is approximate.

    Example:
        >>> model = Model("tanh", d=1000)
        >>> sim = Simulator(model, Uniform(), SphericalSGD(delta=0.1), steps=50_000)
        >>> ds = sim.run(replicas=4, seed=0)
        >>> (ds.m1_final > 0.9).values  # has each replica found the target?
        array([ True,  True,  True,  True])
    """

    _kind: ClassVar[str] = "simulator"

    model: Model | Network | Autoencoder | JaxModel = checked(as_part, "model")
    initializer: Initializer = checked(as_part, "initializer")
    optimizer: Optimizer = checked(as_part, "optimizer")
    steps: int = attrs.field(converter=_steps, kw_only=True)
    observers: Sequence[Observer] = checked(_observers, default=(), kw_only=True)
    record: Every | LogSpaced | Sequence[int] | None = checked(
        as_schedule, default=None, kw_only=True
    )
    engine: str | Diffusion = checked(as_engine, default="auto", kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.steps * self.optimizer.batch > MAX_STEPS:
            raise SettingError("steps times batch must be at most 1e18: lower one of them")
        if isinstance(self.record, tuple) and self.record and self.record[-1] > self.steps:
            raise SettingError(
                f"record lists step {self.record[-1]:,}, beyond steps = {self.steps:,}: "
                "leave it out, or raise steps"
            )
        _check_complete(self.initializer, Initializer, "overlaps", "vector")
        _check_complete(self.optimizer, Optimizer, "update")
        with running(self):
            self._validate()

    def _validate(self) -> None:
        parts: list[Initializer | Optimizer | Observer] = [self.initializer, self.optimizer]
        for part in [*parts, *self.observers]:
            with blame(part):
                part.validate(self.model)
        if changed_law(self.model):
            with blame(self.model):
                space_of(self.model)
        Experiment(self.model, self.initializer, self.optimizer, self.observers).check()
        stages_of(self)  # refuses what no engine can run

    def run(
        self,
        replicas: int = 1,
        seed: int | None = None,
        *,
        out: PathLike | None = None,
        if_exists: Literal["error", "overwrite", "resume"] = "error",
        hooks: Iterable[object] = (),
        threads: int | None = None,
        progress: bool | None = None,
        max_seconds: float | None = None,
    ) -> "xr.Dataset":
        """Run the experiment several times, independently. Each such run is a replica.

        Args:
            replicas: How many.
            seed: A whole number. Without one a fresh one is drawn, which the result holds.
            out: A NetCDF file, in which the run is saved as it goes.
            if_exists: What to do if that file exists: "error", "overwrite" or "resume".
            hooks: Objects with event hooks, which hear this run only.
            threads: How many to compute on, by default all cores. It never changes the result.
            progress: Whether to show a display. By default long runs do.
            max_seconds: After this long the run returns, with its replicas `unfinished`.

        Returns:
            A Dataset whose recorded variables are over `replica` and `step`. A network's may be
            over `neuron` and `direction` too. Each of the model's own has its last value in
            `<name>_final`. `status` says how each replica ended.

        Example:
            >>> sim = Simulator(Model("tanh", d=100), Uniform(), SphericalSGD(1e-3), steps=20)
            >>> ds = sim.run(replicas=3, seed=0)
            >>> ds.m1.dims, ds.m1.shape, ds.m1_final.shape
            (('replica', 'step'), (3, 21), (3,))
        """
        request = Request(
            replicas=replicas,
            seed=seed,
            out=out,  # type: ignore[arg-type]
            if_exists=if_exists,
            hooks=hooks,  # type: ignore[arg-type]
            threads=threads,
            progress=progress,
            max_seconds=max_seconds,
        )
        from .session import execute  # brings in numba, which is slow to import

        with running(self):
            return execute(self, request)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return reduced(self, protocol)

    def __copy__(self) -> Self:
        return attrs.evolve(self)  # or it would go through the pickle above

    def to_json(self) -> str:
        """The experiment as JSON text, which is how results store it."""
        return json.dumps(describe(self))

    @classmethod
    def from_json(cls, text: str) -> "Simulator":
        """The experiment that `to_json` wrote as `text`.

        Parts are found by their registered names. Nothing is imported or evaluated.

        Example:
            >>> sim = Simulator(Model("tanh", d=100), Uniform(), SphericalSGD(1e-3), steps=20)
            >>> Simulator.from_json(sim.to_json()).steps
            20
        """
        try:
            simulator = rebuild(upgraded(json.loads(text)), cls)
            if not isinstance(simulator, cls):
                raise TypeError("it describes no simulator")
        except SpikesimError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise SettingError(
                f"this is not an experiment's JSON ({in_one_line(error)})"
            ) from error
        return simulator


@describe.register
def _describe(simulator: Simulator, depth: int = 0) -> object:
    """JAX's code can be traced only once the model and the optimizer have met."""
    data = describe.dispatch(object)(simulator, depth)
    add_traces(data["settings"], simulator.model, simulator.optimizer)
    return data


def _check_complete(part: Part, base: type, *methods: str) -> None:
    inherited = all(getattr(type(part), name) is getattr(base, name) for name in methods)
    if inherited and not isinstance(part, FromRun | Pretrained | Optax | LBFGS):
        raise SettingError(f"{source_of(part)} must define {' or '.join(methods)}")


def resume(
    path: PathLike,
    steps: float | None = None,
    replicas: int | None = None,
    *,
    hooks: Iterable[object] = (),
    threads: int | None = None,
    progress: bool | None = None,
    max_seconds: float | None = None,
) -> "xr.Dataset":
    """Finish a saved run, or give it more steps or replicas.

    The experiment is read from the file. If it has parts that a script defined, or a `Table` that
    was in memory, run that script again with `if_exists="resume"` instead.

    Args:
        path: The run's file, which is saved again as it goes.
        steps: The new number of steps in all. By default it is unchanged.
        replicas: The new number of replicas in all. By default it is unchanged.
        hooks: Objects with event hooks, for this run only.
        threads: How many to compute on. By default, all usable cores.
        progress: Whether to show a display. By default only a long run does.
        max_seconds: Save and return after this long, with the replicas `unfinished`.

    Returns:
        The Dataset of the whole run. On an exact engine it has the bits of one that was never
        interrupted.

    Example:
        >>> sim = Simulator(Model("tanh", d=100), Uniform(), SphericalSGD(1e-3), steps=100)
        >>> ds = sim.run(replicas=2, seed=0, out="run.nc")
        >>> resume("run.nc", steps=300, replicas=3).steps_done.values
        array([300, 300, 300])
    """
    path = resolve(path)
    saved = read(path)
    check_is_run(path, saved)
    try:
        simulator = Simulator.from_json(saved.grid.cells[0].notes["experiment"])
    except SettingError as error:
        if version := RELEASES.get(saved.grid.cells[0].first_format):
            error.add_note(f"spikesim {version} began this run, and can finish it.")
        raise
    count = saved.dataset.sizes["replica"] if replicas is None else replicas
    del saved  # the run reads it again under the lock
    return attrs.evolve(simulator, steps=simulator.steps if steps is None else steps).run(
        count,
        out=path,
        if_exists="resume",
        hooks=hooks,
        threads=threads,
        progress=progress,
        max_seconds=max_seconds,
    )
