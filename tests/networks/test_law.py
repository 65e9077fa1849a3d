"""Every engine has the law of the literal algorithm. Tiny d and large steps show any flaw."""

import functools

import attrs
import literal_networks as literal
import numpy as np
import pytest
from scipy import stats
from support import Heavy, large_steps

from spikesim import (
    SGD,
    Adam,
    Autoencoder,
    FixedOverlaps,
    Gram,
    Model,
    Network,
    Simulator,
    SphericalSGD,
    StudentNoise,
    Teacher,
    Uniform,
)
from spikesim.testing import assert_same_law

pytestmark = large_steps
SPIKES = {"lam": [3.0, 1.0], "eta": [[0.6, 0.2], [-0.1, 0.7]]}
TOP = {"readout_step_size": 0.1, "bias_step_size": 0.2}
EVERYTHING = (
    SPIKES | TOP | {"momentum": 0.5, "weight_decay": 0.1, "precondition": True, "noise": 0.4}
)
CASES = {
    "plain": {},
    "spikes": SPIKES,
    "noise": {"noise": 1.0},
    "heavy-tailed noise": {"noise": StudentNoise(1.0, 3)},
    "sphere": {"sphere": True},
    "momentum": {"momentum": 0.7},
    "weight decay": {"weight_decay": 0.5},
    "precondition": SPIKES | {"precondition": True},
    "readout and bias": TOP,
    "linear probe": {"step_size": 0.0, "readout_step_size": 0.2},
    "repeats": {"repeats": 3},
    "small batch": {"batch": 3},
    "batch larger than d": {"batch": 45, "step_size": 2.0},
    "repeats on a batch larger than d": {"batch": 11, "repeats": 2},
    "more neurons than dimensions": {"width": 7, "d": 4, "batch": 20},
    "wide": {"width": 5, "d": 19, "steps": 20},
    "no axis to spare": {"d": 2},
    "correlation": {"loss": "correlation"},
    "absolute": {"loss": "absolute"},
    "huber": {"loss": "huber:threshold=0.3", "step_size": 1.0},
    "logistic": {"loss": "logistic", "link": lambda z1, z2: np.sign(z1 * z2)},
    "hinge": {"loss": "hinge", "link": lambda z1, z2: np.sign(z1 * z2)},
    "staircase": {"link": lambda z1, z2: z1 + z1 * z2, "activation": "relu"},
    "everything": EVERYTHING | {"d": 15, "repeats": 2, "batch": 2},
    "everything, on the sphere": EVERYTHING | {"d": 14, "sphere": True, "batch": 7},
    "autoencoder": SPIKES | {"loss": None, "step_size": 0.03, "d": 11},
    "autoencoder, large batch": SPIKES | {"loss": None, "step_size": 0.05, "batch": 9, "d": 11},
}
DEFAULTS = {"d": 9, "width": 2, "steps": 10, "activation": "tanh", "loss": "square", "link": "tanh"}
DEFAULTS |= {"lam": [], "eta": np.zeros((0, 2)), "noise": 0.0, "step_size": 0.3, "batch": 1}


def simulator(case, engine, optimizer=None):
    case = DEFAULTS | case
    d, width, steps, activation, loss, link, lam, eta, noise = (
        case.pop(k) for k in [*DEFAULTS][:9]
    )
    spikes = {"lam": lam, "eta": eta} if lam else {}
    if loss:
        labels = {"teacher": Teacher(link, rank=2), "noise": noise, "loss": loss}
        model = Network(activation, d, width, readout_std=0.3, bias_std=0.5, **spikes, **labels)
    else:
        model = Autoencoder(activation, d, width, **spikes)
    case = {"readout_step_size": 0.0, "bias_step_size": 0.0} | case
    cls = Adam if case.pop("adam", False) else SphericalSGD if case.pop("sphere", False) else SGD
    settings = {"steps": steps, "observers": [Gram()], "record": [], "engine": engine}
    return Simulator(model, Uniform(), optimizer or cls(**case), **settings)


def oracle(case, replicas, start=None, basis="axes"):
    case, rng = DEFAULTS | case, np.random.default_rng(0)
    d, width, steps, activation, loss, link, lam, eta, noise = (
        case.pop(k) for k in [*DEFAULTS][:9]
    )
    spikes, batch = literal.spikes_in(d, eta), case.pop("batch")
    if case.pop("precondition", False):
        case["inverse_covariance"] = np.linalg.inv(np.eye(d) + spikes.T * lam @ spikes)

    def draw():
        a = literal.features(rng, (replicas, batch), lam, spikes)
        y = np.tanh(a[..., :2]).mean(-1) if link == "tanh" else link(a[..., 0], a[..., 1])
        if isinstance(noise, StudentNoise):
            return a, y + rng.standard_t(3, y.shape) / 3**0.5
        return a, y + noise * rng.standard_normal(y.shape)

    shape = replicas, width
    weights = literal.unit(rng.standard_normal((*shape, d))) if start is None else start(rng)
    theta = weights, rng.normal(1 / width, 0.3, shape), rng.normal(0, 0.5, shape) * bool(loss)
    turn = np.eye(d) if basis == "axes" else stats.ortho_group.rvs(d, replicas, random_state=rng)
    batches = ((a @ turn, y) for a, y in (draw() for _ in range(steps)))
    turned, *top = literal.train((weights @ turn, *theta[1:]), batches, activation, loss, **case)
    theta = turned @ turn.mT, *top
    return literal.statistics(literal.finals(theta, 2, spikes))


def assert_agrees(sim, expected, replicas):
    found = literal.statistics(sim.run(replicas, seed=1))
    # Some seventy comparisons are made in all, so each is allowed one failure in 10,000.
    assert_same_law(found, expected, list(found), significance=1e-4)


SIZES = [1500, pytest.param(30_000, marks=pytest.mark.validation)]


@functools.cache
def oracle_for_both_engines(name, replicas):
    return oracle(CASES[name], replicas)


@pytest.mark.parametrize("replicas", SIZES)
@pytest.mark.parametrize("engine", ["reduced", "dense"])
@pytest.mark.parametrize("name", CASES)
def test_the_compiled_engines(name, engine, replicas):
    expected = oracle_for_both_engines(name, 4 * replicas)
    assert_agrees(simulator(CASES[name], engine), expected, replicas)


@pytest.mark.slow
@pytest.mark.parametrize("replicas", SIZES)
@pytest.mark.parametrize("basis", ["axes", "random"])
def test_adam(basis, replicas):
    case = TOP | {"adam": True, "weight_decay": 0.3, "step_size": 0.1, "batch": 2}
    sim = simulator(case, "auto")
    sim = attrs.evolve(sim, model=attrs.evolve(sim.model, basis=basis))
    assert_agrees(sim, oracle(case, 4 * replicas, basis=basis), replicas)


@pytest.mark.parametrize("replicas", [300, pytest.param(10_000, marks=pytest.mark.validation)])
@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_a_plugins_equivariant_optimizer(engine, replicas):
    case = SPIKES | {"momentum": 0.7, "noise": 0.3, "d": 17, "batch": 2}
    sim = simulator(case, engine, Heavy(0.3, batch=2, beta=0.7))
    reached, plenty = literal.statistics(sim.run(replicas, seed=1)), max(4 * replicas, 5000)
    assert_same_law(reached, oracle(case, plenty), list(reached), significance=1e-4)
    with pytest.raises(AssertionError, match="differs in law"):
        wrong = oracle(case | {"momentum": 0.6}, plenty)
        assert_same_law(reached, wrong, list(reached), significance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "momentum", "batch larger than d", "autoencoder"])
def test_one_degree_of_freedom_too_many_would_be_seen(name):
    """The start is given, so that only the steps can tell d + 1 from d."""
    case, overlap = DEFAULTS | CASES[name] | {"steps": 3, "d": 6}, np.array([[0.6, 0], [0, 0.8]])

    def start(rng):
        weights = np.zeros((40_000, 2, 6))
        weights[..., :2] = overlap
        return weights

    expected, fixed = oracle(case, 40_000, start), FixedOverlaps(overlap, overlap @ overlap.T)
    assert_agrees(attrs.evolve(simulator(case, "reduced"), initializer=fixed), expected, 5000)
    wrong = attrs.evolve(simulator(case | {"d": 7}, "reduced"), initializer=fixed)
    with pytest.raises(AssertionError, match="differs in law"):
        assert_agrees(wrong, expected, 5000)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_a_network_with_its_defaults_is_the_model(engine):
    settings = {"d": 6, "lam": 2.0, "eta": 0.6, "noise": 0.3}
    parts = Uniform(), SphericalSGD(0.2)
    model = Simulator(Model("tanh", **settings), *parts, steps=12, record=[]).run(4000, 1)
    sim = Simulator(Network("tanh", **settings), *parts, steps=12, record=[], engine=engine)
    ds = sim.run(4000, 2).squeeze()
    found = {
        "m1_final": ds.overlap_final,
        "m2_final": (ds.spike_overlap_final - 0.6 * ds.overlap_final) / 0.8,
    }
    assert_same_law(found, model, list(found))


@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_a_model_off_the_sphere(engine):
    rng, spikes = np.random.default_rng(0), literal.spikes_in(7, [[0.6]])
    a = [literal.features(rng, (8000, 1), [2.0], spikes) for _ in range(12)]
    theta = (
        1.5 * literal.unit(rng.standard_normal((8000, 1, 7))),
        np.ones((8000, 1)),
        np.zeros((8000, 1)),
    )
    options = {"momentum": 0.5, "weight_decay": 0.2}
    w = literal.train(
        theta, [(x, np.tanh(x[..., 0])) for x in a], "tanh", "absolute", 0.2, **options
    )[0][:, 0]
    model = Model("tanh", 7, 2.0, 0.6, loss="absolute")
    ds = Simulator(model, Uniform(1.5), SGD(0.2, **options), steps=12, engine=engine).run(2000, 1)
    expected = {"norm_final": np.linalg.norm(w, axis=1), "m1_final": literal.unit(w)[:, 0]}
    expected |= {"m2_final": literal.unit(w)[:, -1] * np.sign(spikes[0, -1])}
    assert_same_law(ds, expected, list(expected))
    np.testing.assert_allclose(ds.m1**2 + ds.m2**2 + ds.q**2, 1, rtol=1e-14)
