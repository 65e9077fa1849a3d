"""Entries that are not Gaussian, against a literal loop, and with the parts that they meet."""

import itertools
import math

import attrs
import numpy as np
import optax
import pytest
import release3
import xarray as xr
from scipy import stats
from support import large_steps, same_law

from spikesim import (
    LBFGS,
    PCA,
    SGD,
    Adam,
    Autoencoder,
    Clusters,
    Finite,
    Fixed,
    JaxModel,
    Model,
    Network,
    Observer,
    Optax,
    PopulationLoss,
    PowerLaw,
    Pretrained,
    Probe,
    Simulator,
    Spectral,
    Spectrum,
    SphericalSGD,
    SpikesimError,
    Table,
    Teacher,
    TestLoss,
    TrainLoss,
    Transfer,
    Uniform,
    Weights,
    load,
    resume,
    summary,
    sweep,
    theory,
)
from spikesim._cli import main
from spikesim._model.entries import mixing

LAWS = {
    "gaussian": stats.norm(),
    "rademacher": stats.rv_discrete(values=([-1, 1], [0.5, 0.5])),
    "uniform": stats.uniform(-(3**0.5), 12**0.5),
    "student:dof=3": stats.t(3, scale=3**-0.5),
}
OTHERS = list(LAWS)[1:]
D, REPLICAS, STEPS, SIZE = 4, 4000, 2, 0.7
VARIANCES = np.array([2.0, 2.0, 0.5, 0.5])
MEANS = [[0.5], [-0.5]]
SHAPES = {
    "plain": {},
    "spike": {"lam": 3.0, "eta": 0.6},
    "clusters": {"lam": 3.0, "eta": 0.6, "clusters": Clusters(MEANS)},
    "spectrum": {"spectrum": Spectrum([2.0, 0.5], sizes=[2, 2])},
}


def turn_of(model):
    return mixing(D).rows if model.spectrum and model.basis == "random" else np.eye(D)


def literal_features(model, entries, rng):
    """Of the model it takes only where things lie."""
    a = LAWS[entries].rvs(size=(REPLICAS, D), random_state=rng) @ turn_of(model)
    if model.spectrum:
        a = a * VARIANCES**0.5
    for spike in model.spikes:
        a = a + (math.sqrt(1 + model.lam) - 1) * np.outer(a @ spike, spike)
    if model.clusters:
        a = a + rng.choice([0.5, -0.5], (REPLICAS, 1)) * model.frame[0]
    return a


def literal_weights(model, entries, adam):
    """Some steps of one linear neuron from 0."""
    rng, w, turn = np.random.default_rng(0), np.zeros((REPLICAS, D)), turn_of(model)
    mean = square = 0.0
    for step in range(1, STEPS + 1):
        a = literal_features(model, entries, rng)
        gradient = 2 * ((w * a).sum(1) - np.tanh(a @ model.frame[0]))[:, None] * a
        if adam:
            mean = 0.9 * mean + 0.1 * gradient @ turn.T
            square = 0.999 * square + 0.001 * (gradient @ turn.T) ** 2
            gradient = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)) ** 0.5 + 1e-8) @ turn
        w = w - SIZE * gradient
    return w


@pytest.mark.slow
@large_steps
@pytest.mark.parametrize(
    ("entries", "basis", "shape", "optimizer"),
    [
        *((entries, "random", "plain", SGD(SIZE)) for entries in OTHERS),
        ("uniform", "axes", "spike", SGD(SIZE)),
        ("rademacher", "random", "spike", SGD(SIZE)),
        ("rademacher", "random", "clusters", SGD(SIZE)),
        ("rademacher", "axes", "spectrum", SGD(SIZE)),
        ("rademacher", "random", "spectrum", SGD(SIZE)),
        ("rademacher", "random", "plain", Adam(SIZE)),
        ("rademacher", "random", "spectrum", Adam(SIZE)),
    ],
)
def test_a_run_has_the_law_of_the_literal_loop(entries, basis, shape, optimizer):
    model = Network("linear", D, teacher="tanh", entries=entries, basis=basis, **SHAPES[shape])
    sim = Simulator(model, Uniform(norm=0), optimizer, steps=STEPS, observers=[Weights()])
    ds = sim.run(REPLICAS, 0)
    weights, adam = ds.weights_final.values[:, 0], isinstance(optimizer, Adam)
    np.testing.assert_allclose(ds.overlap_final[:, 0], weights @ model.frame[:1].T, atol=1e-9)

    def agrees_with(law):
        both = weights, literal_weights(model, law, adam)
        return same_law(*(np.arcsinh(np.hstack([w, w @ model.frame.T, w * w])) for w in both))

    assert ds.engine == "dense" and agrees_with(entries)
    assert not agrees_with("gaussian")


@pytest.mark.parametrize("basis", ["random", "axes"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_models_own_features_have_the_literal_law(basis, shape):
    """Starts, the test loss and a plugin's optimizer get these."""
    model = Network("linear", D, entries="rademacher", basis=basis, **SHAPES[shape])
    ours, rng = model.features(np.random.default_rng(1), REPLICAS), np.random.default_rng(0)
    for law in "rademacher", "gaussian":
        both = ours, literal_features(model, law, rng)
        agree = same_law(*(np.hstack([a, a @ model.frame.T, a * a]) for a in both))
        assert agree == (law == "rademacher")


@pytest.mark.parametrize("entries", OTHERS[1:])
def test_the_kernel_and_the_model_draw_each_coordinate_from_the_law(entries):
    model = Network("linear", 5000, teacher="sign", loss="correlation", entries=entries)
    sim = Simulator(model, Uniform(norm=0), SGD(1.0), steps=1, observers=[Weights()])
    from_kernel = sim.run(2, 0).weights_final.values  # each is a sample, up to its sign
    for drawn in from_kernel, model.features(np.random.default_rng(0), 2):
        assert stats.kstest(drawn.ravel(), LAWS[entries].cdf).pvalue > 1e-3
        assert stats.kstest(drawn.ravel(), "norm").pvalue < 1e-9


def test_a_target_on_an_axis_sees_the_entries_and_a_spread_one_hardly():
    """He₂ is 0 at ±1, so on an axis the labels say nothing."""

    def final(basis):
        model = Model("hermite2", 100, loss="correlation", entries="rademacher", basis=basis)
        assert (abs(model.features(np.random.default_rng(0), 3)) == 1).all()
        sim = Simulator(model, Fixed(0.3), SphericalSGD(delta=0.01), steps=20_000)
        return sim.run(4, 0).m1_final.values

    assert (final("random") > 0.9).all()
    np.testing.assert_allclose(final("axes"), 0.3)


def test_the_test_loss_is_that_of_the_entries():
    start = {"initializer": Fixed(1.0), "optimizer": SGD(0.1), "steps": 0}
    model = Model("square", 10, teacher="linear", entries="uniform", basis="axes")
    ds = Simulator(model, observers=[TestLoss()], **start).run(seed=0)
    exact, if_gaussian = 9 / 5 + 1, 3 + 1  # E a⁴ + E a²
    assert abs(ds.test_loss - exact) < ds.test_loss_error < abs(exact - if_gaussian) / 4
    assert "weights" not in ds


def test_a_headline_that_is_a_loss_is_measured_on_the_entries():
    """Signs that are shifted by 1.5 never overlap. Normals do, in 7% of samples."""
    clusters = Clusters([[1.5], [-1.5]], labels=[1, -1])
    settings = {"clusters": clusters, "loss": "logistic", "basis": "axes", "readout": 1.0}

    def result(entries, *observers):
        model = Network("linear", 10, entries=entries, **settings)
        return Simulator(model, Fixed(1.0), SGD(0.1), steps=0, observers=observers).run(seed=0)

    assert result("rademacher").headline == "test_loss"
    assert result("rademacher").test_accuracy == 1 > result("gaussian").test_accuracy + 0.05

    class Rival(Observer):
        long_names = {"test_loss": "something else"}  # noqa: RUF012

    parts = Network("tanh", 9, entries="uniform"), Uniform(), SGD(0.0, readout_step_size=0.1)
    ds = Simulator(*parts, steps=0, observers=[Rival()]).run(seed=0)
    assert ds.headline == "own_test_loss" and "population_loss" not in ds


def test_a_resumed_run_has_the_same_bits(tmp_path):
    model = Network("tanh", 30, 3, entries="student:dof=5.0", spectrum=PowerLaw(1.0), noise=0.1)
    sim = Simulator(
        model, Uniform(), Adam(0.01), steps=90, observers=[TestLoss()], record=range(0, 31, 3)
    )
    attrs.evolve(sim, steps=30).run(2, 0, out=tmp_path / "run.nc")
    resumed, whole = resume(tmp_path / "run.nc", steps=90, replicas=3), sim.run(3, 0)
    xr.testing.assert_equal(resumed, whole)
    assert whole.headline == "field_alignment"
    assert "entries = student:dof=5, basis = random" in summary(whole)


def test_an_experiment_that_was_stored_without_the_setting_is_gaussian():
    sim = Simulator(Model("tanh", 5), Uniform(), SGD(0.1), steps=1)
    text = sim.to_json().replace('"entries": "gaussian", ', "")
    assert "entries" not in text and Simulator.from_json(text) == sim


def test_a_finite_set_is_fitted_and_judged():
    model = Model("linear", 10, entries="rademacher", data=Finite(40))
    for optimizer, steps in (LBFGS(), 100), (SGD(0.02), 2000):
        sim = Simulator(
            model, Uniform(), optimizer, steps=steps, observers=[TrainLoss(), TestLoss()]
        )
        ds = sim.run(2, 0)
        assert ds.engine == "dense" and (ds.test_loss[:, -1] < 1e-6).all()


@pytest.mark.parametrize("data", [None, Finite(50)])
def test_pca_and_spectral_sample_the_entries(data):
    """With signs on the axes, a₁² is always 1, so labels a₁² weight all samples alike."""

    def overlaps(entries, start, **spike):
        model = Model("square", 30, entries=entries, basis="axes", data=data, **spike)
        return abs(Simulator(model, start, SGD(0.1), steps=0).run(5, 0).m1_final.values)

    start = Spectral("linear", 3000)
    assert overlaps("rademacher", start).max() < 0.7 < overlaps("gaussian", start).min()
    # Two samples of signs have a top component that is 0 wherever they disagree, or else agree.
    model = Model("tanh", 30, entries="rademacher", data=data)
    sim = Simulator(model, PCA(2, "random"), SGD(0.1), steps=0, observers=[Weights()])
    assert len(np.unique(abs(sim.run(seed=0).weights_final.values).round(9))) == 2


@pytest.mark.parametrize(
    ("first", "engine"), [("gaussian", "reduced"), ("gaussian", "dense"), ("rademacher", "dense")]
)
@pytest.mark.parametrize("second", ["gaussian", "uniform"])
def test_stages_keep_the_overlaps_with_directions_and_spikes(first, engine, second):
    """The middle stage has one direction and no spike, yet must hand on the others."""
    task = {"teacher": Teacher("tanh", 2), "lam": [2.0, 1.0], "eta": [[0.6, 0.0], [0.3, 0.5]]}
    wide, seen = Network("tanh", 12, 2, entries=first, **task), []

    class Starts(Observer):
        def observe(self, model, overlaps):
            seen.append(np.hstack([overlaps.overlap[0], overlaps.spike_overlap[0]]))
            return {}

    earliest = Simulator(wide, Uniform(), SGD(1), steps=0, observers=[Starts()], engine=engine)
    narrow = Network("tanh", 12, 2, entries=second)
    middle = Simulator(narrow, Pretrained(earliest), SGD(1), steps=0)
    for stage, entries in itertools.product((earliest, middle), (first, second)):
        last = Simulator(attrs.evolve(wide, entries=entries), Pretrained(stage), SGD(1), steps=0)
        ds = last.run(seed=0)
        overlaps = np.hstack([ds.overlap_final[0], ds.spike_overlap_final[0]])
        np.testing.assert_allclose(overlaps, seen[-1], atol=1e-7)


def test_an_autoencoder_finds_a_spike_among_signs():
    model = Autoencoder("linear", 40, lam=4.0, entries="rademacher")
    ds = Simulator(model, Uniform(), SGD(delta=0.02), steps=3000, observers=[TestLoss()]).run(2, 0)
    assert (ds.alignment_final > 0.95).all()
    np.testing.assert_allclose(ds.test_loss[:, -1], 39, atol=0.5)  # all but the spike is left


def test_a_sweep_and_the_command_line_take_the_setting(tmp_path):
    def build(entries):
        return Simulator(Model("tanh", 8, entries=entries), Uniform(), SGD(0.1), steps=5)

    ds = sweep(build, {"entries": list(LAWS)}, replicas=2, seed=0)
    assert ds.engine.values.tolist() == ["reduced", "dense", "dense", "dense"]
    flags = "--activation tanh -d 8 --entries student:dof=3 --optimizer sgd --step-size 0.1"
    assert not main([*f"run {flags} --steps 5 --seed 0 --out".split(), str(tmp_path / "run.nc")])
    assert load(tmp_path / "run.nc").m1_final == build("student:dof=3").run(seed=0).m1_final


SIGNS = Model("tanh", 8, entries="rademacher")
ON_SIGNS = Simulator(SIGNS, Uniform(), SphericalSGD(0.01), steps=1)
GAUSSIAN = attrs.evolve(ON_SIGNS, model=Model("tanh", 8))


@pytest.mark.parametrize(
    "call",
    [
        *(lambda e=e: attrs.evolve(ON_SIGNS, engine=e) for e in ("reduced", "lazy", "diffusion")),
        lambda: attrs.evolve(ON_SIGNS, observers=[PopulationLoss()]),
        lambda: attrs.evolve(ON_SIGNS, observers=[Probe()]),
        lambda: attrs.evolve(ON_SIGNS, observers=[TestLoss(GAUSSIAN.model)]),
        lambda: attrs.evolve(GAUSSIAN, observers=[TestLoss(SIGNS)]),
        lambda: attrs.evolve(GAUSSIAN, initializer=PCA(10, "random", source=SIGNS)),
        lambda: attrs.evolve(ON_SIGNS, optimizer=Optax(optax.sgd(0.1))),
        lambda: Transfer(0.5, source=ON_SIGNS),
        lambda: theory.population_loss(SIGNS, 0.5, 0.0),
        lambda: theory.flow(SIGNS, Fixed(0.5), [0, 1]),
        lambda: theory.analyze(SIGNS, Uniform(), SphericalSGD(0.01)),
        lambda: theory.suggest_step_size(SIGNS, Fixed(0.5)),
        lambda: JaxModel(release3.deep_loss, 8, entries="uniform"),
        lambda: Network("relu", data=Table(np.eye(3), [3, 4, 5]), entries="uniform"),
        lambda: Model("tanh", 10**5, entries="uniform", spectrum=PowerLaw(1)).features(None, 1),
        *(
            lambda bad=bad: Model("tanh", 8, entries=bad)
            for bad in ("student:dof=2", "student", "student:df=5", "uniform:a=1", "binary", None)
        ),
    ],
)
def test_what_needs_gaussians_and_bad_settings_are_refused_by_name(call):
    with pytest.raises(SpikesimError, match="entries"):
        call()
