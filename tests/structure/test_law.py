"""Every engine has the literal algorithm's law on structured data."""

import attrs
import literal_networks as literal
import literal_structure as whole
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from support import Heavy, large_steps

from spikesim import (
    PCA,
    SGD,
    Adam,
    Autoencoder,
    Clusters,
    Finite,
    FixedOverlaps,
    FromRun,
    Gram,
    Model,
    Network,
    PowerLaw,
    Pretrained,
    Simulator,
    Spectrum,
    SphericalSGD,
    SpikesimError,
    Teacher,
    TestLoss,
    Transfer,
    Uniform,
    Weights,
    load,
    resume,
    sweep,
    testing,
)

pytestmark = [large_steps, pytest.mark.usefixtures("in_tmp_path")]
REPLICAS = 1500
# A block of one coordinate, one that soon fills up, and two that do not.
BLOCKS = Spectrum([3.0, 2.0, 1.0, 0.1], [1, 4, 12, 16], [0.2, 0.2, 0.3, 0.3])
SHIFTED = attrs.evolve(BLOCKS, variances=[0.2, 0.5, 0.1, 2.0])
MIXTURE = Clusters([[2, 0, 1], [-1, 1, 0], [0, -2, 0]], None, [0.5, 0.3, 0.2], [1.0, 0.3, 1.8])
SIGNS, THREE = (attrs.evolve(MIXTURE, labels=labels) for labels in ([1, -1, -1], [0, 1, 2]))
SPIKE = {"lam": 4.0, "eta": [0.5, 0.3]}


def network(**changes):
    own = {"spectrum": BLOCKS, "readout": 0.5, "teacher": Teacher("tanh", 2)}
    return Network("tanh", 33, 2, **own | changes)


def labelled(clusters, **changes):
    return network(clusters=clusters, teacher=None, **changes)


TOP = {"readout_step_size": 0.1, "bias_step_size": 0.1}
CASES = {
    "blocks": (network(), {}),
    "single coordinates": (network(spectrum=Spectrum(np.geomspace(3, 0.1, 33))), {}),
    "one block": (network(spectrum=Spectrum([0.3], [33])), {}),
    "momentum and noise": (network(noise=0.5), {"momentum": 0.6}),
    "filled in a batch": (network(), {"batch": 4}),
    "repeats": (network(), {"batch": 9, "repeats": 2}),
    "large batch": (network(clusters=MIXTURE), {"batch": 11}),
    "a spike, on the sphere": (network(**SPIKE), {"sphere": True}),
    "preconditioned": (network(clusters=MIXTURE, **SPIKE), {"precondition": True}),
    "isotropic clusters": (network(spectrum=None, clusters=MIXTURE, **SPIKE), TOP),
    "isotropic, preconditioned": (network(spectrum=None, clusters=MIXTURE), {"precondition": True}),
    "labelled clusters": (labelled(SIGNS, loss="logistic"), TOP),
    "classes of clusters": (labelled(THREE, loss="cross_entropy", outputs=3), {"batch": 5}),
    "classes of a teacher": (network(teacher=None, loss="cross_entropy", outputs=3), {}),
    "classes by squares": (labelled(THREE, spectrum=None, outputs=3), {}),
    "autoencoder": (Autoencoder("tanh", 33, 2, spectrum=BLOCKS, clusters=MIXTURE), {"batch": 6}),
}


def simulator(model, options, engine="auto", start=None, steps=12):
    options = dict(options)
    optimizer = (SphericalSGD if options.pop("sphere", False) else SGD)(0.1, **options)
    settings = {"steps": steps, "observers": [Gram()], "record": [], "engine": engine}
    return Simulator(model, start or Uniform(), optimizer, **settings)


def trained(model, options, theta, rng, steps=12, size=0.1):
    options = dict(options)
    batch, loss = options.pop("batch", 1), getattr(model, "loss", None)
    batches = (whole.draw(model, rng, REPLICAS, batch) for _ in range(steps))
    if getattr(model, "outputs", None):
        return whole.train_classes(theta, batches, loss, size)
    if options.pop("precondition", False):
        options["inverse_covariance"] = np.linalg.inv(whole.covariance(model))
    return literal.train(theta, batches, "tanh", loss, size, **options)


def oracle(*stages):
    rng = np.random.default_rng(0)
    theta = whole.start(stages[0][0], rng, REPLICAS)
    for model, options in stages:
        theta = trained(model, options, theta, rng)
    return theta


def assert_agrees(ds, model, theta):
    expected = whole.statistics(model, theta, ds.sizes["direction"])
    testing.assert_same_law(literal.statistics(ds), expected, list(expected))


def run(simulator, **options):
    """Without the test loss that a classifier records, which has its own tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TestLoss, "_scores", lambda _, model, records, accuracy: {})
        return simulator.run(REPLICAS, seed=1, **options)


@pytest.mark.parametrize("engine", ["reduced", "dense"])
@pytest.mark.parametrize("case", CASES)
def test_the_compiled_engines(case, engine):
    model, options = CASES[case]
    assert_agrees(run(simulator(model, options, engine)), model, oracle(CASES[case]))


@pytest.mark.parametrize(
    "wrong",
    [
        {"spectrum": attrs.evolve(BLOCKS, variances=[3.0, 2.0, 0.5, 0.1])},
        {"spectrum": attrs.evolve(BLOCKS, sizes=[1, 4, 6, 22])},
        {"clusters": Clusters([[0.0]], scales=1.4)},
    ],
)
def test_another_law_is_told_apart(wrong):
    with pytest.raises(AssertionError):
        assert_agrees(run(simulator(network(**wrong), {})), network(), oracle(CASES["blocks"]))


@pytest.mark.validation
@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_a_user_s_optimizer(engine):
    model = network(clusters=MIXTURE, **SPIKE)
    ds = run(attrs.evolve(simulator(model, {}, engine), optimizer=Heavy(0.1, batch=2)))
    assert_agrees(ds, model, oracle((model, {"momentum": 0.5, "batch": 2})))


def test_a_single_neuron_is_a_network_of_width_one():
    parts = Uniform(), SphericalSGD(0.1)
    shared = {"lam": 2.0, "eta": 0.6, "spectrum": BLOCKS}
    one = run(Simulator(Model("tanh", 33, **shared), *parts, steps=12, record=[]))
    other = Simulator(Network("tanh", 33, **shared), *parts, steps=12, record=[]).run(REPLICAS, 2)
    testing.assert_same_law(one, {"m1_final": other.overlap_final.values}, ["m1_final"])
    np.testing.assert_allclose(one.m1**2 + one.m2**2 + one.q**2, 1)


@pytest.mark.slow
def test_adam_meets_the_directions_spread_over_all_blocks():
    model, rng = network(), np.random.default_rng(0)
    turns = stats.ortho_group.rvs(33, REPLICAS, random_state=rng)
    draws = (whole.draw(model, rng, REPLICAS, 48) for _ in range(12))
    batches = ((a @ turns, y) for a, y in draws)
    theta = whole.start(model, rng, REPLICAS)
    w, *top = literal.train(theta, batches, "tanh", "square", 0.03, adam=True)
    spread = attrs.evolve(simulator(model, {}), optimizer=Adam(0.03, batch=48))
    assert_agrees(run(spread), model, (w @ turns.mT, *top))
    with pytest.raises(AssertionError):
        assert_agrees(
            run(attrs.evolve(spread, model=network(basis="axes"))), model, (w @ turns.mT, *top)
        )


def test_a_finite_set():
    model, rng = labelled(SIGNS, loss="logistic", data=Finite(5)), np.random.default_rng(0)
    batches = [whole.draw(model, rng, REPLICAS, 5)] * 12
    theta = literal.train(
        whole.start(model, rng, REPLICAS), batches, "tanh", "logistic", 0.1, **TOP
    )
    assert_agrees(run(simulator(model, {"batch": 5})), model, theta)


def isotropic(**changes):
    return network(spectrum=None, **changes)


SHIFTS = {
    "variances": [network(), network(spectrum=SHIFTED)],
    "more directions": [network(teacher=Teacher("tanh")), network(clusters=MIXTURE, **SPIKE)],
    "fewer directions": [network(clusters=MIXTURE), network(teacher=Teacher("tanh"))],
    "spike": [isotropic(lam=6.0, eta=[0.3, 0.0]), isotropic(lam=3.0, eta=[0.8, 0.1])],
    "forgotten and needed again": [isotropic(), isotropic(teacher=Teacher("tanh")), isotropic()],
}


@pytest.mark.slow
@pytest.mark.parametrize("engines", [("reduced",) * 2, ("reduced", "dense"), ("dense", "reduced")])
@pytest.mark.parametrize("shift", SHIFTS)
def test_neurons_are_carried_into_another_law(shift, engines):
    first, *later = SHIFTS[shift]
    sim = simulator(first, {}, engines[0])
    for model in later:
        sim = simulator(model, {}, engines[1], Pretrained(sim))
    assert_agrees(run(sim), later[-1], oracle(*((model, {}) for model in SHIFTS[shift])))


def test_a_saved_run_is_carried_into_other_variances():
    first, second = SHIFTS["variances"]
    parent = run(simulator(first, {}), out="parent.nc")
    ds = run(simulator(second, {}, start=FromRun("parent.nc")))
    assert_agrees(ds, second, oracle((first, {}), (second, {})))
    with pytest.raises(AssertionError):
        assert_agrees(ds, second, oracle((second, {}), (second, {})))
    with pytest.raises(SpikesimError, match="give FromRun its path"):
        simulator(second, {}, start=FromRun(parent)).run()
    with pytest.raises(SpikesimError, match="same sizes and shares"):
        simulator(isotropic(), {}, start=FromRun("parent.nc")).run()


def test_a_direction_that_a_run_dropped_is_not_made_up():
    wide, narrow, _ = SHIFTS["forgotten and needed again"]
    simulator(wide, {}).run(out="first.nc")
    simulator(narrow, {}, start=FromRun("first.nc")).run(out="second.nc")
    with pytest.raises(SpikesimError, match="kept track of only 1"):
        simulator(wide, {}, start=FromRun("second.nc")).run()


@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_each_spike_keeps_its_own_axis_when_the_overlaps_change(engine):
    def model(first, second):
        return isotropic(lam=[3.0, 2.0], eta=[[first, 0], [0, second]])

    earlier = simulator(model(0.8, 0.6), {}, engine)
    ds = simulator(model(0.6, 0.8), {}, engine, Pretrained(earlier), 0).run(3, 0, out="two.nc")
    then = load("two.nc", stage=0)
    own_axes = (then.spike_overlap_final.values - [0.8, 0.6] * then.overlap_final.values) / [
        0.6,
        0.8,
    ]
    expected = [0.6, 0.8] * then.overlap_final.values + [0.8, 0.6] * own_axes
    np.testing.assert_allclose(ds.spike_overlap_final, expected, atol=1e-12)


@pytest.mark.parametrize("spectrum", [None, PowerLaw(0.2, 0.3)])
def test_a_source_task_has_its_overlap_with_this_one(spectrum):
    model = Model("linear", 200, spectrum=spectrum)
    source = Simulator(attrs.evolve(model, lam=1.0, eta=0.5), Uniform(), SGD(2e-3), steps=30_000)
    for start in Transfer(0.6), Transfer(0.6, source=source):
        ds = Simulator(model, start, SGD(0.1), steps=0).run(2, seed=0)
        np.testing.assert_allclose(ds.m1_final, 0.6, atol=1e-6)


@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_given_overlaps_leave_the_rest_uniform(engine):
    model, rng = network(), np.random.default_rng(0)
    overlap, e = np.array([[0.6, 0.0], [0.3, 0.4]]), model.frame
    rest = rng.standard_normal((REPLICAS, 2, 33)) @ (np.eye(33) - e.T @ e)
    w = overlap @ e + literal.unit(rest) * np.sqrt(1 - (overlap**2).sum(1))[:, None]
    theta = trained(model, {}, (w, *whole.start(model, rng, REPLICAS)[1:]), rng)
    assert_agrees(run(simulator(model, {}, engine, FixedOverlaps(overlap))), model, theta)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "samples"),
    [
        (network(spectrum=SHIFTED, **SPIKE), 6),
        (network(clusters=MIXTURE), 40),
        (isotropic(clusters=MIXTURE), 9),
        (isotropic(**SPIKE), 20),
    ],
)
def test_pca_has_the_law_of_real_eigenvectors(source, samples):
    def real(count):
        a = whole.draw(source, np.random.default_rng(0), 500, count)[0]
        top = np.linalg.svd(a - a.mean(1, keepdims=True) * bool(source.clusters), False)[2][:, :2]
        return seen(top)

    def seen(w):
        found = np.abs(w @ source.frame.T).reshape(len(w), -1)
        found = np.column_stack(
            [found, (w[..., 5:17] ** 2).sum(-1), (w[..., -1] * w[..., -2]) ** 2]
        )
        return {f"{k}_final": column for k, column in enumerate(found.T)}

    model = network(spectrum=source.spectrum and BLOCKS)
    start = PCA(samples, "random", components=2, source=source)
    sim = Simulator(model, start, SGD(0.1), steps=0, observers=[Weights()])
    ours = seen(sim.run(500, seed=0).weights_final.values)
    testing.assert_same_law(ours, real(samples))
    with pytest.raises(AssertionError):
        testing.assert_same_law(ours, real(4 * samples))


def test_pca_finds_clusters_at_a_dimension_that_no_matrix_could_hold():
    d, pair = 10**9, Clusters([[2**0.5], [-(2**0.5)]], [1, -1])
    sim = Simulator(Network("tanh", d, clusters=pair), PCA(2 * d, "random"), SGD(0.1), steps=0)
    np.testing.assert_allclose(sim.run(4, seed=0).overlap_final ** 2, 0.7, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_the_bits_are_the_same_alone_resumed_and_in_a_sweep(engine):
    model = labelled(
        attrs.evolve(THREE, labels=["b", "a", "c"]), loss="cross_entropy", lam=1.0, eta=0.5
    )
    sim = simulator(model, {"momentum": 0.5}, engine, PCA(20, "labels", 30), 50)
    testing.check_simulator(sim)
    ds = sim.run(2, seed=0, out="run.nc")
    assert ds.output.values.tolist() == ["a", "b", "c"] and ds.headline == "test_loss"
    xr.testing.assert_identical(resume("run.nc"), ds)
    cells = sweep(lambda trial: sim, {"trial": [0]}, replicas=2, seed=0, common_seed=True)
    np.testing.assert_array_equal(cells.test_loss_final[0], ds.test_loss[:, -1])
    assert cells.output.values.tolist() == ["a", "b", "c"]
