"""Ready checks for the test suites of plugins. Each raises an AssertionError that says why.

A check of one part runs it in a small experiment. Its `model` replaces that experiment's own, as a
part that is made for networks needs.
"""

import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs
import cloudpickle
import numpy as np
import xarray as xr
from scipy import stats

from ._compile.user_functions import compile_function
from ._model.activation import Activation, as_activation, formula_of
from ._model.jax_model import JaxModel
from ._model.losses import Loss, as_loss, loss_of
from ._model.network import Autoencoder, Network
from ._model.neuron import Model
from ._model.problem import replaced_members
from ._plugins.registry import Provider, Registry
from ._run.simulator import Simulator
from ._run.stages import stage_of
from ._spec.arrays import Reals
from ._spec.errors import SpikesimError, SpikesimWarning
from ._spec.part import defining_depth
from ._storage import load
from ._training.initializers import PCA, Fixed, Initializer, Uniform
from ._training.observers import Observer
from ._training.optimizers import Optimizer, SphericalSGD, commutes_with_rotations

__all__ = [
    "assert_same_law",
    "check_activation",
    "check_initializer",
    "check_loss",
    "check_model",
    "check_observer",
    "check_optimizer",
    "check_plugin",
    "check_simulator",
]

_STEPS = 40
_Model = Model | Network | Autoencoder | JaxModel


def _require(condition: object, complaint: str) -> None:
    if not condition:  # not `assert`, which python -O removes
        raise AssertionError(complaint)


def _columns(values: Any) -> Iterable[Reals]:
    """Samples in rows. The neurons of one replica are not independent."""
    if "neuron" not in getattr(values, "dims", ()):
        return [np.ravel(values)]
    return values.transpose(..., "replica").values.reshape(-1, values.sizes["replica"])


def assert_same_law(
    first: Any,
    second: Any,
    variables: Sequence[str] | None = None,
    *,
    significance: float = 1e-3,
) -> None:
    """Two results could have come from one probability law, by Kolmogorov–Smirnov tests.

    Args:
        first: A result, or a mapping of names to independent samples.
        second: Another, which is independent of it.
        variables: The names to compare, by default the final overlaps. Each neuron's entry of a
            result is tested by itself.
        significance: A bound on the chance that samples of one law fail, over all the variables.

    Example:
        >>> from spikesim import testing
        >>> sim = Simulator(Model("tanh", d=20), Uniform(), SphericalSGD(0.01), steps=10)
        >>> testing.assert_same_law(sim.run(200, seed=0), sim.run(200, seed=1))
    """
    usual = ["m1_final", "m2_final", "q_final"]
    if "m1_final" not in first:
        usual = [name for name in first if name.endswith("_final")] or usual
    pairs = [
        (name, pair)
        for name in variables or usual
        for pair in zip(_columns(first[name]), _columns(second[name]), strict=True)
    ]
    for name, pair in pairs:
        # Rounded, so that two ways of computing one constant count as the same.
        samples = [np.round(side, 13) for side in pair]
        _require(not np.isnan(np.concatenate(samples)).any(), f"{name} holds NaN")
        chance = stats.ks_2samp(*samples, method="asymp").pvalue
        _require(chance > significance / len(pairs), f"{name} differs in law: p = {chance:.2g}")


def check_plugin(plugin: object) -> None:
    """The hooks of `plugin`, a module or an object, are well formed and offer no name twice.

    Example:
        >>> from spikesim import testing
        >>> class Cubes:
        ...     @hookimpl
        ...     def spikesim_activations(self):
        ...         return [Activation.polynomial([0, 0, 0, 1], name="cube")]
        >>> testing.check_plugin(Cubes())
    """
    fresh = Registry()
    fresh.load_built_in()
    try:
        clashes = fresh.add(plugin, "under test", Provider("under test", ""))
    except SpikesimError as error:
        raise AssertionError(str(error)) from error
    _require(not clashes, " ".join(clashes))


def _same(first: xr.Dataset, second: xr.Dataset, complaint: str) -> None:
    different = [str(name) for name in first.data_vars if not first[name].equals(second[name])]
    _require(not different, f"{complaint} ({', '.join(different)})")


def check_simulator(simulator: Simulator) -> None:
    """A small `simulator` stays finite, and repeats bit for bit: alone, resumed, and on a worker.

    Example:
        >>> from spikesim import testing
        >>> sim = Simulator(Model("tanh", d=20), Uniform(), SphericalSGD(0.01), steps=40)
        >>> testing.check_simulator(sim)
    """
    middle = simulator.steps // 2
    simulator = attrs.evolve(simulator, record=[middle])
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", SpikesimWarning)
        whole = simulator.run(3, seed=1)
        _require((whole.status != "diverged").all(), "a replica blew up")
        _same(
            whole.isel(replica=[0]),
            cloudpickle.loads(cloudpickle.dumps(simulator)).run(1, seed=1),
            "one seed gave two results: draw all randomness from rng, and keep nothing on self",
        )
        path = Path(folder) / "check.nc"
        attrs.evolve(simulator, steps=middle).run(2, seed=1, out=path)
        simulator.run(3, out=path, if_exists="resume")
        _same(whole, load(path), "a resumed run differs: keep all that changes in `state`")


def _small(
    model: _Model | None = None,
    initializer: Initializer | None = None,
    optimizer: Optimizer | None = None,
    observers: Sequence[Observer] = (),
) -> Simulator:
    initializer = initializer or (Uniform() if model else Fixed(0.3))
    model = model or Model("tanh", d=12, lam=1.0, eta=0.6)
    optimizer = optimizer or SphericalSGD(step_size=0.01)
    return Simulator(model, initializer, optimizer, steps=_STEPS, observers=observers)


def check_activation(activation: Activation | str, *, compiles: bool = True) -> None:
    """`activation` passes `check_simulator`. Unless `compiles` is False, numba compiles it too.

    Example:
        >>> from spikesim import testing
        >>> testing.check_activation(Activation("softsign", lambda x: x / (1 + abs(x))))
    """
    activation = as_activation("activation", activation)
    if compiles and not formula_of(activation):
        compiled = compile_function(activation)
        _require(not isinstance(compiled, str), f"numba cannot compile {activation}: {compiled}")
    check_simulator(_small(Model(activation, d=12)))


def check_loss(
    loss: Loss | str, model: Model | Network | None = None, *, compiles: bool = True
) -> None:
    """`loss` passes `check_simulator`, in `model` if one is given.

    Unless `compiles` is False, numba compiles it too.

    Example:
        >>> from spikesim import testing
        >>> testing.check_loss(Loss("quartic", lambda output, label: (output - label) ** 4))
    """
    function = loss_of(as_loss("loss", loss))
    if compiles and not formula_of(function):
        compiled = compile_function(function)
        _require(not isinstance(compiled, str), f"numba cannot compile {function}: {compiled}")
    check_simulator(_small(attrs.evolve(model or Model("tanh", 12, teacher="sign"), loss=loss)))


def check_initializer(initializer: Initializer, model: _Model | None = None) -> None:
    """`initializer` passes `check_simulator`, with `model` if one is given.

    If it defines both `overlaps` and `vector`, they agree in law.

    Example:
        >>> from spikesim import testing
        >>> class WarmStart(Initializer):
        ...     def overlaps(self, model, rng):
        ...         return rng.uniform(0.1, 0.2), 0.0
        >>> testing.check_initializer(WarmStart())
    """
    simulator = _small(model, initializer)
    check_simulator(simulator)
    both = defining_depth(initializer, "overlaps") == defining_depth(initializer, "vector")
    if both and not stage_of(simulator).engine.uses_vectors:
        reduced = attrs.evolve(simulator, steps=0).run(2000, seed=1)
        dense = attrs.evolve(simulator, steps=0, engine="dense").run(2000, seed=2)
        assert_same_law(reduced, dense)


def check_optimizer(optimizer: Optimizer, model: _Model | None = None) -> None:
    """`optimizer` passes `check_simulator`, on `model` if one is given.

    If it is `equivariant`, turning all gradients turns its path alike.

    Example:
        >>> from spikesim import testing
        >>> class Plain(Optimizer):
        ...     def update(self, x, gradient, step_size, state):
        ...         return x - step_size * gradient
        >>> testing.check_optimizer(Plain(step_size=0.01))
    """
    if getattr(optimizer, "equivariant", False) is True:
        _require(
            commutes_with_rotations(optimizer),
            "it says that it is equivariant, but its steps depend on the coordinates or on their "
            "number. Use only sums, multiples and dot products of vectors, or withdraw the promise",
        )
    check_simulator(_small(model, optimizer=optimizer))


def check_observer(observer: Observer, model: _Model | None = None) -> None:
    """`observer` passes `check_simulator`, on `model` if one is given.

    Example:
        >>> from spikesim import testing
        >>> testing.check_observer(Gram(), Network("relu", d=12, width=2))
    """
    check_simulator(_small(model, observers=[observer]))


def check_model(model: Any) -> None:
    """`model` passes `check_simulator`, and its methods agree with each other. Give it a small d.

    A `Model`'s `gradient` must be the slope of its `mean_loss`. If it replaces `sample`, a
    start by `PCA` on those samples must repeat too.

    Example:
        >>> from spikesim import testing
        >>> class SignFeatures(Model):
        ...     def features(self, rng, count):
        ...         return rng.choice([-1.0, 1.0], (count, self.d))
        >>> testing.check_model(SignFeatures("tanh", d=12))
    """
    rng = np.random.default_rng(0)
    if hasattr(model, "gradient"):
        x, direction = rng.standard_normal((2, model.d)) / np.sqrt(model.d)
        batch = model.sample(rng, 5, model.initial_state(rng))
        ahead, behind = (model.mean_loss(x + h * direction, *batch) for h in (1e-6, -1e-6))
        slope, claimed = (ahead - behind) / 2e-6, model.gradient(x, *batch) @ direction
        complaint = f"gradient gives the slope {claimed:.6g} where mean_loss has {slope:.6g}"
        _require(np.isclose(claimed, slope, rtol=1e-4, atol=1e-7), complaint)
    check_simulator(_small(model))
    if "sample" in replaced_members(model):
        check_simulator(_small(model, PCA(2 * model.d, "random")))
