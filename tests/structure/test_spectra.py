"""A spectrum's directions, its blocks and its scale."""

import attrs
import numpy as np
import pytest
import scipy.linalg

from spikesim import (
    PCA,
    SGD,
    FromRun,
    Model,
    Network,
    PopulationLoss,
    PowerLaw,
    Pretrained,
    Simulator,
    Spectrum,
    SpikesimError,
    Teacher,
    Transfer,
    Uniform,
    Weights,
    load,
    resume,
    sweep,
    theory,
)

LAW = PowerLaw(1.2, 0.7)


def committee(d, spectrum, rank=2, width=2):
    return Network("tanh", d, width, teacher=Teacher("tanh", rank), spectrum=spectrum)


def field_covariance(model):
    blocks = model.spectrum.blocks(model.d)
    return model.frame * np.repeat(blocks.variances, blocks.sizes) @ model.frame.T


def first_loss(model, start):
    sim = Simulator(model, start, SGD(0.01), steps=0, observers=[PopulationLoss()])
    return sim.run(seed=0).population_loss.item()


@pytest.mark.parametrize("seed", range(30))
def test_directions_are_orthonormal_with_uncorrelated_fields_however_many_there_are(seed):
    rng = np.random.default_rng(seed)
    sizes, shares = rng.integers(1, 6, 9), rng.dirichlet(np.ones(9)) * (rng.random(9) < 0.7)
    shares[0] += 1 - shares.sum()
    law = PowerLaw(
        rng.uniform(0, 3), rng.uniform(-1, 2), blocks_per_decade=int(rng.integers(1, 20))
    )
    listed = Spectrum(rng.integers(1, 4, 9).tolist(), sizes.tolist(), shares.tolist())
    model = committee(int(sizes.sum()), law if seed % 2 else listed, rank=5)
    np.testing.assert_allclose(model.frame @ model.frame.T, np.eye(5), atol=1e-12)
    covariance = field_covariance(model)
    np.testing.assert_allclose(covariance, np.diag(covariance.diagonal()), atol=1e-9)
    np.testing.assert_allclose(committee(model.d, model.spectrum).frame, model.frame[:2], atol=1e-9)


@pytest.mark.parametrize("alpha", [0.5, 1.2, 4])
def test_many_directions_are_the_walsh_copies_after_gram_and_schmidt(alpha):
    rank, j = 60, np.arange(1.0, 401)
    variances, avoided = j**-alpha, np.zeros((400, 0))
    for signs in scipy.linalg.hadamard(512)[:rank, :400]:
        basis, triangle = np.linalg.qr(np.column_stack([avoided, signs * j**-0.7]))
        direction = basis[:, -1] * np.sign(triangle[-1, -1])
        avoided = np.column_stack([avoided, direction, variances * direction])
    frame = committee(400, PowerLaw(alpha, 0.7), rank).frame
    np.testing.assert_allclose(frame, avoided[:, ::2].T, atol=1e-10)


@pytest.mark.parametrize("law", [LAW, PowerLaw(0.01), PowerLaw(4, 2), PowerLaw(20, -3)])
def test_many_directions_in_large_blocks_have_uncorrelated_fields(law):
    blocks = law.blocks(10**6)
    directions = blocks.directions(60)
    rows, images = (x.reshape(60, -1) for x in (directions, blocks.variances[:, None] * directions))
    np.testing.assert_allclose(rows @ rows.T, np.eye(60), atol=1e-12)
    assert abs(np.triu(images @ rows.T, 1)).max() < 1e-12 * blocks.variances.max()


def test_a_literal_law_s_directions_hold_one_number_for_each_coordinate():
    assert LAW.blocks(1000).directions(300).size == 300 * 1000


def test_too_many_directions_for_uncorrelated_fields_are_refused():
    with pytest.raises(SpikesimError, match="d >= 7"):
        committee(5, LAW, rank=4)


@pytest.mark.parametrize("law", [LAW, PowerLaw(0.5), PowerLaw(2, 1)])
def test_the_blocked_and_the_literal_law_are_one_task(law):
    laws = [attrs.evolve(law, blocks_per_decade=blocks) for blocks in (12, None)]
    blocked, literal = (field_covariance(committee(2000, each, rank=5)) for each in laws)
    np.testing.assert_allclose(blocked.diagonal(), literal.diagonal(), rtol=0.01)
    blocked, literal = (first_loss(committee(2000, each), Transfer(0.5)) for each in laws)
    assert blocked == pytest.approx(literal, rel=0.01)


@pytest.mark.parametrize("spike", [{}, {"lam": 1.0, "eta": 0.6}, {"lam": 1.0, "eta": 1.0}])
def test_a_model_and_the_same_network_have_the_same_related_task(spike):
    models = (cls("linear", 10**4, spectrum=LAW, **spike) for cls in (Model, Network))
    neuron, network = (first_loss(model, Transfer(0)) for model in models)
    assert neuron == pytest.approx(network, rel=1e-9)


def test_a_shift_of_the_variances_keeps_the_teacher(tmp_path):
    before, after = (committee(50, PowerLaw(alpha, 0.7)) for alpha in (2.0, 0.5))
    assert abs(before.frame - after.frame).max() > 0.05
    path, watch = tmp_path / "run.nc", [Weights(), PopulationLoss(before, name="old_loss")]
    first = Simulator(before, Uniform(), SGD(0.2), steps=200)
    ds = Simulator(after, Pretrained(first), SGD(0.1), steps=0, observers=watch).run(1, 0, out=path)
    np.testing.assert_allclose(ds.overlap_final, load(path, stage=0).overlap_final)
    a = np.random.default_rng(0).standard_normal((100_000, 50)) / np.arange(1, 51)
    errors = (np.tanh(a @ ds.weights.values[0, 0].T) - np.tanh(a @ after.frame.T)).mean(1) ** 2
    assert ds.old_loss.item() == pytest.approx(errors.mean(), abs=4 * errors.std() / 100_000**0.5)
    Simulator(after, PCA(100, "random", source=before), SGD(0.1), steps=0).run()


def test_a_finished_run_with_other_directions_is_no_start(tmp_path):
    def run(law, start, **options):
        return Simulator(committee(50, law), start, SGD(0.01), steps=2).run(**options)

    run(LAW, Uniform(), out=(path := tmp_path / "first.nc"))
    assert (run(attrs.evolve(LAW, mean=0.5), FromRun(path)).status == "completed").all()
    with pytest.raises(SpikesimError, match="other directions beyond the first"):
        run(PowerLaw(0.5, 0.7), FromRun(path))


def exact_curve(law, d, step_size, steps):
    """For linear regression without the noise of single samples, coordinate by coordinate."""
    blocks = law.blocks(d)
    errors = blocks.variances * (blocks.shares + blocks.sizes / d)
    return np.exp(-4 * step_size * np.outer(steps, blocks.variances)) @ errors


@pytest.mark.parametrize("d", [30, 100, 1000, 1001, 10**4, 10**5])
@pytest.mark.parametrize("law", [LAW, PowerLaw(0.5), PowerLaw(2, 1)])
def test_default_blocks_follow_the_whole_learning_curve(law, d):
    size = 1e-7  # so small that the noise of single samples adds nothing
    steps = np.geomspace(1, 20 * d**law.alpha / (4 * size), 30).round()
    literal = exact_curve(attrs.evolve(law, blocks_per_decade=None), d, size, steps)

    def error(spectrum):
        curve = theory.learning_curve(
            Model("linear", d, spectrum=spectrum), Uniform(), SGD(size), steps
        )
        return abs(curve.values / literal - 1).max()

    geometric = attrs.evolve(law, blocks_per_decade=12)
    assert error(law) < 0.0035 < 0.005 < error(geometric)
    assert d <= 1000 or len(law.blocks(d).sizes) < len(geometric.blocks(d).sizes)


@pytest.mark.parametrize("d", [50, 5000])
def test_field_variance_is_that_of_the_teacher_s_input(d, tmp_path):
    model = Network("hermite3", d, spectrum="power_law:alpha=1.2,beta=0.7,field_variance=1")
    assert field_covariance(model)[0, 0] == pytest.approx(1)
    Simulator(model, Uniform(), SGD(1e-4), steps=2).run(out=tmp_path / "run.nc")
    assert resume(tmp_path / "run.nc", steps=4).field_variance == 1
    plain = attrs.evolve(model, spectrum=LAW)
    ds = Simulator(plain, Uniform(), SGD(1e-4), steps=0).run()
    j = np.arange(1.0, d + 1)
    assert ds.field_variance == pytest.approx((j**-2.6).sum() / (j**-1.4).sum(), rel=1e-3)
    with pytest.raises(SpikesimError, match="only one"):
        PowerLaw(1.2, mean=1, field_variance=1)


def test_a_sweep_over_field_variance():
    def build(field_variance):
        model = Model("tanh", 20, spectrum=attrs.evolve(LAW, field_variance=field_variance))
        return Simulator(model, Uniform(), SGD(0.01), steps=2)

    assert sweep(build, {"field_variance": [0.5, 1.0]}).field_variance.values.tolist() == [0.5, 1]


def test_default_blocks_follow_a_noisy_learning_curve_too():
    laws = PowerLaw(0.5), PowerLaw(0.5, blocks_per_decade=None)
    steps = np.geomspace(1, 50_000, 30).round()
    blocked, literal = (
        theory.learning_curve(Model("linear", 1200, spectrum=law), Uniform(), SGD(0.004), steps)
        for law in laws
    )
    assert literal[-1] < 1e-9
    np.testing.assert_allclose(blocked, literal, rtol=0.005)
