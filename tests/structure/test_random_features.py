"""`RandomFeatures` against real random matrices, and what it refuses."""

import attrs
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from spikesim import (
    LBFGS,
    SGD,
    Adam,
    Clusters,
    Finite,
    FirstPassage,
    JaxModel,
    Model,
    Network,
    PopulationLoss,
    PowerLaw,
    Pretrained,
    RandomFeatures,
    Simulator,
    Spectrum,
    SpikesimError,
    StudentNoise,
    Teacher,
    Transfer,
    Uniform,
    resume,
    summary,
    theory,
)
from spikesim._cli import main

LAW = PowerLaw(1.4, 0.7)
FEATURES = RandomFeatures(LAW, 160)
MODEL = Model("linear", 40, spectrum=FEATURES)


def real_features(rng, alpha, beta, inputs, d):
    """A and b, for which the features are z·A and the label is z·b, with z standard normal."""
    j = np.arange(1.0, inputs + 1)
    deviations, target = j ** (-alpha / 2), j**-beta / np.linalg.norm(j**-beta)
    return deviations[:, None] * rng.standard_normal((inputs, d)) / d**0.5, deviations * target


def mean_curve(matrix, target, size, steps):
    """SGD's exact mean loss on one real matrix, from 0, by the second moments' recursion."""
    variances, axes = np.linalg.eigh(matrix.T @ matrix)
    rank = min(matrix.shape)
    variances, axes = variances[-rank:], axes[:, -rank:]
    best = target @ matrix @ axes / variances
    floor, eta = target @ target - variances @ best**2, 2 * size
    step = np.diag(1 - 2 * eta * variances + 2 * (eta * variances) ** 2)
    step += eta**2 * np.outer(variances, variances)
    rates, modes = np.linalg.eigh(step)
    settled = eta**2 * floor * (variances @ modes) / (1 - rates)
    errors = settled + (best**2 @ modes - settled) * rates ** steps[:, None]
    return floor + errors @ (variances @ modes)


def large(*case):
    return pytest.param(*case, marks=pytest.mark.validation)


@pytest.mark.parametrize(
    ("alpha", "beta", "inputs", "d", "matrices"),
    [
        (1.4, 0.7, 400, 100, 60),
        (0.6, 0.4, 200, 100, 60),
        large(1.0, 0.0, 50, 100, 2000),
        large(2.0, 1.2, 400, 100, 400),
        large(0.0, 0.0, 1000, 100, 100),
        large(1.0, 0.5, 100, 100, 400),
        large(1.4, 0.7, 1200, 300, 100),
        large(0.6, 0.4, 600, 300, 100),
        large(1.4, 0.7, 4000, 1000, 24),
        large(2.0, 1.2, 2000, 1000, 24),
        large(0.6, 0.4, 10_000, 1000, 12),
    ],
)
def test_the_curve_is_the_mean_of_real_matrices(alpha, beta, inputs, d, matrices):
    rng, steps = np.random.default_rng(0), np.geomspace(1, 1e7, 29).round()
    size = 0.1 / (np.arange(1.0, inputs + 1) ** -alpha).sum()
    drawn = (real_features(rng, alpha, beta, inputs, d) for _ in range(matrices))
    real = np.array([mean_curve(*features, size, steps) for features in drawn])
    mean, error = real.mean(0), stats.sem(real)
    lowest, used = mean, mean > 0
    if inputs <= d:  # The loss falls to 0. Late in that fall, rare matrices lift the mean.
        lowest = np.where(mean > 0.03 * mean[0], mean, np.median(real, 0))
        used = mean > 1e-3 * mean[0]

    def misses(spectrum):
        model = Model("linear", d, spectrum=spectrum)
        curve = theory.learning_curve(model, Uniform(norm=0), SGD(size), steps).values
        gap = np.maximum(curve - mean, lowest - curve)
        return (gap > np.maximum(0.05 * mean, error))[used].any()

    assert not misses(RandomFeatures(PowerLaw(alpha, beta), inputs))
    assert misses(PowerLaw(alpha, beta))  # the control: the first d inputs as the features


def test_isotropic_inputs_give_marchenko_and_pastur():
    d, ratio = 10**8, 4
    blocks = RandomFeatures(PowerLaw(0), ratio * d).blocks(d)
    moments = [blocks.sizes @ blocks.variances**k / d for k in (0, 1, 2, -1)]
    assert moments == pytest.approx([1, ratio, ratio * (1 + ratio), 1 / (ratio - 1)], rel=2e-3)
    assert blocks.unreachable == pytest.approx(1 - 1 / ratio)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.floats(0, 4), st.floats(-1, 3), st.floats(0, 15), st.floats(0, 12))
def test_blocks_keep_the_dimension_the_trace_and_the_labels_variance(alpha, beta, inputs, d):
    law, inputs, d = PowerLaw(alpha, beta), round(10**inputs), round(10**d)
    given, blocks = law.blocks(inputs), RandomFeatures(law, inputs).blocks(d)
    assert blocks.sizes.sum() == d and blocks.sizes[blocks.variances > 0].sum() == min(inputs, d)
    assert blocks.sizes @ blocks.variances == pytest.approx(given.sizes @ given.variances, 1e-4)
    reached = blocks.readout_length**2 * blocks.shares @ blocks.variances
    assert reached + blocks.unreachable == pytest.approx(given.field_variance, 1e-4, 0)


@pytest.mark.parametrize(("d", "inputs"), [(100, 400), (100, 50), (10**8, 10**9)])
def test_a_run_follows_the_exact_curve(d, inputs):
    model = Model("linear", d, noise=0.1, spectrum=RandomFeatures(PowerLaw(1.2, 0.3), inputs))
    sim = Simulator(model, Uniform(), SGD(0.05), steps=500, record=[10, 100])
    ds = sim.run(replicas=64, seed=0)
    assert (ds.engine, ds.headline, ds.noise) == ("reduced", "test_loss", 0.1)

    def z_scores(model):
        exact = theory.learning_curve(model, Uniform(), SGD(0.05), ds.step)
        return abs(stats.ttest_1samp(ds.test_loss, exact.values[None]).statistic)

    assert z_scores(model).max() < 4 < z_scores(attrs.evolve(model, noise=0.0)).max()


@pytest.mark.slow
def test_the_flow_is_the_curve_of_small_steps():
    start, optimizer = Uniform(norm=1e-6), SGD(1e-4)
    flow = theory.flow(MODEL, start, [1, 10, 100], optimizer)
    exact = theory.learning_curve(MODEL, start, optimizer, [10**4, 10**5, 10**6])
    np.testing.assert_allclose(flow.population_loss, exact, rtol=1e-3)


def test_a_teachers_readout_scales_the_unreachable_part_too():
    def curve(weight):
        model = Network("linear", 40, teacher=Teacher("linear", readout=weight), spectrum=FEATURES)
        return theory.learning_curve(model, Uniform(norm=0), SGD(0.05), [0, 100, 10**6])

    assert curve(1)[0] == pytest.approx(LAW.blocks(160).field_variance)
    np.testing.assert_allclose(curve(-3), 9 * curve(1))


def test_ridge_on_a_finite_set_is_that_on_real_features():
    rng, (d, n, decay), real = np.random.default_rng(0), (100, 150, 1e-3), []
    for _ in range(64):
        matrix, target = real_features(rng, 1.0, 0.3, 400, d)
        z = rng.standard_normal((n, 400))
        rows = z @ matrix
        weights = np.linalg.solve(rows.T @ rows + n * decay / 2 * np.eye(d), rows.T @ (z @ target))
        real.append(((matrix @ weights - target) ** 2).sum())

    def p_value(spectrum):
        model = Model("linear", d, data=Finite(n), spectrum=spectrum)
        sim = Simulator(
            model,
            Uniform(),
            LBFGS(decay, tolerance=1e-5),
            steps=300,
            observers=[PopulationLoss()],
            record=[],
        )
        losses = sim.run(replicas=16, seed=0).population_loss[:, -1]
        return stats.ttest_ind(losses, real, equal_var=False).pvalue

    assert p_value(PowerLaw(1.0, 0.3)) < 1e-3 < p_value(RandomFeatures(PowerLaw(1.0, 0.3), 400))


def test_adam_on_a_nonlinear_student_is_that_on_real_features():
    rng, (d, replicas, steps, rate) = np.random.default_rng(0), (100, 64, 400, 0.01)
    drawn = [real_features(rng, 1.4, 0.3, 200, d) for _ in range(replicas)]
    matrices, targets = map(np.array, zip(*drawn, strict=True))
    weights = rng.standard_normal((replicas, d))
    weights, mu, nu = weights / np.linalg.norm(weights, axis=1, keepdims=True), 0.0, 0.0
    for count in range(1, steps + 1):
        z = rng.standard_normal((replicas, 1, 200))
        rows, labels = (z @ matrices)[:, 0], (z[:, 0] * targets).sum(1)
        outputs = np.tanh((rows * weights).sum(1))
        gradient = (2 * (outputs - labels) * (1 - outputs**2))[:, None] * rows
        mu, nu = 0.9 * mu + 0.1 * gradient, 0.999 * nu + 0.001 * gradient**2
        weights -= rate * mu / (1 - 0.9**count) / (np.sqrt(nu / (1 - 0.999**count)) + 1e-8)
    z = rng.standard_normal((4000, 200))
    fields = z @ (matrices @ weights[..., None])[..., 0].T
    real = ((np.tanh(fields) - z @ targets.T) ** 2).mean(0)

    def p_value(spectrum, **options):
        model = Model("tanh", d, teacher="linear", spectrum=spectrum, **options)
        watch = {"observers": [PopulationLoss()], "record": []}
        ds = Simulator(model, Uniform(), Adam(rate), steps=steps, **watch).run(replicas, seed=0)
        return stats.ttest_ind(ds.population_loss[:, -1], real, equal_var=False).pvalue

    law = PowerLaw(1.4, 0.3)
    assert p_value(law, basis="axes") < 1e-3 < p_value(RandomFeatures(law, 200))


def test_a_result_says_what_it_is_and_resumes_from_its_file(tmp_path):
    model = Network("relu", 40, 2, teacher="linear", noise=0.25, spectrum=FEATURES)
    sim = Simulator(model, Uniform(), SGD(0.05), steps=200, record=[100])
    attrs.evolve(sim, steps=100).run(2, seed=0, out=tmp_path / "run.nc")
    ds = resume(tmp_path / "run.nc", steps=200)
    xr.testing.assert_equal(ds.test_loss, sim.run(2, seed=0).test_loss)
    assert (ds.teacher, ds.noise, ds.headline) == ("linear", 0.25, "test_loss")
    assert ds.field_variance == pytest.approx(LAW.blocks(160).field_variance)
    assert "an approximation: the large-d equivalent of a typical F, in blocks" in summary(ds)


def test_the_command_line_takes_what_a_result_calls_it(capsys):
    ds = Simulator(MODEL, Uniform(), SGD(0.05), steps=10).run(seed=0)
    flags = "--activation linear -d 40 --optimizer sgd --step-size 0.05 --steps 10 --seed 0"
    assert not main(["run", *flags.split(), "--spectrum", ds.spectrum.item()])
    shown = " ".join(capsys.readouterr().out.split())
    assert f"final test_loss {ds.test_loss[0, -1].item():.4g}" in shown
    text = "random_features:inputs=3,spectrum=spectrum:variances=[2,1],sizes=[1,2]"
    assert Model("linear", 5, spectrum=text).spectrum == RandomFeatures(Spectrum([2, 1], [1, 2]), 3)


def test_stages_and_other_models_may_share_the_features():
    first = Simulator(MODEL, Uniform(), SGD(0.05), steps=100)
    noisy = PopulationLoss(attrs.evolve(MODEL, noise=2.0), name="noisy")
    ds = Simulator(MODEL, Pretrained(first), SGD(0.05), steps=10, observers=[noisy]).run(4, seed=0)
    np.testing.assert_allclose(ds.noisy, ds.test_loss + 4)
    assert ds.test_loss[:, 0].max() < 0.1


class Clipped(Model):
    def labels(self, rng, features):
        return super().labels(rng, features).clip(-1, 1)


def run(model=MODEL, start=None, optimizer=None, observer=()):
    return Simulator(model, start or Uniform(), optimizer or SGD(0.1), steps=1, observers=observer)


def isotropic(beta):
    return Model("linear", 40, spectrum=RandomFeatures(PowerLaw(0, beta), 160))


REFUSED = {
    "a nonlinear teacher, such as tanh": lambda: Model("tanh", 40, spectrum=FEATURES),
    "a nonlinear teacher": lambda: Network("linear", 9, teacher=lambda z: z**3, spectrum=FEATURES),
    "more than one direction": lambda: Network("linear", 9, outputs=3, spectrum=FEATURES),
    "a spike": lambda: attrs.evolve(MODEL, lam=1.0, eta=0.5),
    "clusters": lambda: Network("linear", 9, clusters=Clusters([[1], [-1]]), spectrum=FEATURES),
    "StudentNoise": lambda: attrs.evolve(MODEL, noise=StudentNoise(0.1, 3)),
    "the labels of the samples of Clipped": lambda: Clipped("linear", 40, spectrum=FEATURES),
    "need not be Gaussian": lambda: attrs.evolve(MODEL, entries="rademacher"),
    "a JaxModel": lambda: JaxModel(lambda p, b: p["w"].sum(), 9, 1, spectrum=FEATURES),
    "basis='axes'": lambda: run(attrs.evolve(MODEL, basis="axes"), optimizer=Adam(0.1)),
    "cover Transfer": lambda: run(start=Transfer(0.5)),
    "Tell FirstPassage what to watch": lambda: run(observer=FirstPassage(0.5)),
    "stage.*the very same": lambda: run(isotropic(0), Pretrained(run(isotropic(1)))),
    "model.*the very same": lambda: run(observer=PopulationLoss(isotropic(1))),
    "inputs must be a whole number": lambda: RandomFeatures(LAW, 0),
    "not a RandomFeatures": lambda: RandomFeatures(FEATURES, 100),
    "add up to 2, and inputs is 100": lambda: RandomFeatures(Spectrum([1, 2]), 100),
    "only on inputs of variance 0": lambda: RandomFeatures(Spectrum([1, 0], shares=[0, 1]), 2),
    "argument: 'inputs'": lambda: Model("linear", 9, spectrum="random_features:spectrum=power_law"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_it_does_not_cover_is_refused_by_name(message):
    with pytest.raises(SpikesimError, match=message):
        REFUSED[message]()
