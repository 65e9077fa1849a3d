"""The loss on fresh data, against real weights on real samples, and against SciPy's quadrature."""

import math

import attrs
import numpy as np
import pytest
from scipy import integrate, stats

from spikesim import (
    SGD,
    Activation,
    Autoencoder,
    Finite,
    Loss,
    Model,
    Network,
    Observer,
    Optimizer,
    Overlaps,
    PopulationLoss,
    Simulator,
    SpikeOverlap,
    SpikesimError,
    StudentNoise,
    Table,
    Teacher,
    TestLoss,
    Uniform,
    Weights,
    theory,
)
from spikesim._model.losses import loss_of
from spikesim._model.network import Records
from spikesim._model.problem import problem_of

D = 7
SPIKES = {"lam": [2.0, 0.7], "eta": [[0.6, 0.3], [0.0, 0.5]]}
CLIPPED = Activation("clipped", lambda x: np.clip(x, -1, 0.5))
CUBED = Loss("cubed", lambda output, label: (output - label**3) ** 2)


def network(activation, link=None, **settings):
    link = link or activation
    teacher = Teacher(link, readout=[0.8, -0.5]) if isinstance(link, str | Activation) else link
    return Network(activation, D, 3, teacher=teacher, **SPIKES | settings)


EXACT = {
    "erf": network("erf", "scaled_erf", noise=0.3),
    "sign": network("sign", "erf"),
    "hinges": network("leaky_relu", "abs", noise=StudentNoise(0.3, 9)),
    "polynomials": network("square", "hermite3"),
    "relu on a polynomial": network("relu", "hermite2", loss="correlation", noise=0.2),
    "staircase": network("relu", lambda z1, z2: z1 + z1 * z2),
    "finite": network("relu", data=Finite(10)),
    "autoencoder": Autoencoder("relu", D, 3, **SPIKES),
}
APPROXIMATE = {
    "series": network("tanh", "relu"),
    "kinks": network(CLIPPED),
    "function": network("gelu", lambda z1, z2: np.sin(z1) * np.abs(z2), noise=0.4),
    "huber": network("tanh", loss="huber", noise=StudentNoise(1.0, 4)),
    "own loss": network("relu", "tanh", loss=CUBED, noise=0.3),
    "logistic": network("tanh", lambda z1, z2: np.sign(z1 * z2 + 0.3), loss="logistic"),
    "tanh autoencoder": Autoencoder("tanh", D, 3, lam=[2.0, 1.0]),
}


def students(model, count, scale=0.5):
    rng = np.random.default_rng(0)
    weights = scale * rng.standard_normal((count, model.width, model.d))
    readout, bias = 0.6 * rng.standard_normal((2, count, model.width))
    bias[1::2] = 0
    return weights, readout, bias * isinstance(model, Network)


def records(model, weights, readout, bias):
    rank = problem_of(model).distribution.rank
    arrays = {"overlap": weights[..., :rank], "gram": weights @ weights.mT}
    arrays |= {"spike_overlap": weights @ model.spikes.T, "bias": bias}
    return Records(0, **arrays | ({"readout": readout} if isinstance(model, Network) else {}))


def literal(model, weights, readout, bias, count=400_000):
    """Each sample's loss, and whether its sign is right."""
    features, labels = model.sample(np.random.default_rng(1), count, {})
    values = model.activation(features @ weights.T + bias)
    if labels is None:
        return ((features - values @ weights) ** 2).sum(1), None
    return loss_of(model.loss)(values @ readout, labels), values @ readout * labels > 0


def z_score(value, error, samples):
    return abs(value - samples.mean()) / math.hypot(stats.sem(samples), error / 3.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT | APPROXIMATE)
def test_the_loss_is_that_of_real_samples(name):
    model = (EXACT | APPROXIMATE)[name]
    drawn = students(model, 2)
    found = PopulationLoss().observe(model, records(model, *drawn))
    loss, error = found["population_loss"], found["population_loss_error"]
    assert ((error == 0) if name in EXACT else error > 0).all()
    samples = [literal(model, *student)[0] for student in zip(*drawn, strict=True)]
    assert max(map(z_score, loss, error, samples)) < 4
    assert z_score(loss[0], error[0], samples[1]) > 8  # another student's


@pytest.mark.parametrize(
    ("student", "teacher", "scale"),
    [
        ("erf", "sign", 1),
        ("leaky_relu", "relu", 1),
        ("hermite3", "abs", 1),
        ("tanh", "tanh", 1),
        ("tanh", "relu", 30),
        ("softplus", "gelu", 3),
        (CLIPPED, "sign", 1),
        (Activation("wave", np.cos), "tanh", 100),
    ],
)
def test_the_stated_error_covers_the_distance_to_adaptive_quadrature(student, teacher, scale):
    model = Network(student, 2, teacher=teacher)
    along, across, bias = 0.8 * scale, 0.5 * scale, 0.3
    f, g, x = model.activation, model.teacher.link, np.linspace(-9, 9, 60_001)
    density = stats.norm.pdf(x)

    def given_teacher(z):
        squares = (f(along * z + across * x + bias) - g(z)) ** 2
        return np.trapezoid(squares * density, x) * stats.norm.pdf(z)

    expected = integrate.quad(given_teacher, -9, 9, points=[0], epsabs=1e-9, epsrel=1e-9)[0]
    weights = np.array([[[along, across]]])
    seen = records(model, weights, np.ones((1, 1)), np.full((1, 1), bias))
    loss, error = PopulationLoss().observe(model, seen).values()
    assert abs(loss - expected) < error + 3e-8 * expected  # the trapezoids cross kinks
    assert error < (1e-8 if scale == 1 and student != CLIPPED else 0.05)


def test_the_sample_s_interval_has_its_coverage():
    """The same square loss under another name is sampled."""
    exact = network("relu")
    sampled = attrs.evolve(exact, loss=Loss("mine", lambda output, label: (output - label) ** 2))
    seen = records(exact, *students(exact, 400))
    truth = PopulationLoss().observe(exact, seen)["population_loss"]
    loss, error = PopulationLoss().observe(sampled, seen).values()
    assert np.mean(abs(loss - truth) < error) > 0.99 - 4 * math.sqrt(0.01 / 400)
    assert np.mean(abs(loss - truth) < error / 3.5) < 0.9


@pytest.mark.parametrize(
    "model", [APPROXIMATE["logistic"], Network("tanh", D, teacher="sign", lam=2.0, eta=0.6)]
)
def test_the_accuracy_is_that_of_real_samples(model):
    drawn = students(model, 2)
    found = TestLoss().observe(model, records(model, *drawn))
    chance, error = found["test_accuracy"], found["test_accuracy_error"]
    samples = [literal(model, *student)[1] for student in zip(*drawn, strict=True)]
    assert max(map(z_score, chance, error, samples)) < 4 < z_score(chance[0], error[0], samples[1])
    assert error.any() == (model.width > 1)


@pytest.mark.parametrize(
    "model", [APPROXIMATE["logistic"], Network("tanh", D, teacher="sign", lam=2.0, eta=0.6)]
)
def test_a_student_whose_output_is_zero_is_right_half_of_the_time(model):
    weights, readout, bias = students(model, 2)
    readout[0], weights[1] = 0, 0
    found = TestLoss().observe(model, records(model, weights, readout, bias))
    assert found["test_accuracy"] == pytest.approx(0.5, abs=1e-12)


def test_a_relu_that_is_silent_on_one_class_gets_half_of_that_class_right():
    model = Network("relu", D, teacher="sign", lam=2.0, eta=0.6)
    on_target = np.eye(1, D)[None], np.ones((1, 1)), np.zeros((1, 1))
    found = TestLoss().observe(model, records(model, *on_target))
    assert abs(found["test_accuracy"] - 0.75) < found["test_accuracy_error"] < 0.01


@pytest.mark.parametrize("name", EXACT | APPROXIMATE)
def test_a_record_has_the_same_bits_in_any_company(name):
    model = (EXACT | APPROXIMATE)[name]
    weights, readout, bias = students(model, 37)
    weights[3] *= 20
    weights[4], weights[5, 1], weights[6, 0] = np.nan, 0, weights[6, 1]

    def observed(some):
        seen = records(model, weights[some], readout[some], bias[some])
        return np.array([*TestLoss().observe(model, seen).values()])

    together = observed(slice(None))
    apart = [observed(slice(*ends)) for ends in [(0, 1), (1, 2), (2, 4), (4, 5), (5, 37)]]
    np.testing.assert_array_equal(np.hstack(apart), together)
    assert np.isnan(together).any(0).tolist() == [record == 4 for record in range(37)]


@pytest.mark.parametrize("activation", ["erf", "relu", "hermite3", "tanh", CLIPPED])
def test_a_student_equal_to_its_teacher_has_no_loss(activation):
    model = Network(activation, D, 2, teacher=Teacher(activation, 2), **SPIKES)
    seen = records(model, np.eye(2, D)[None], np.full((1, 2), 0.5), np.zeros((1, 2)))
    assert 0 <= PopulationLoss().observe(model, seen)["population_loss"] < 1e-13


@attrs.frozen
class Decay(Optimizer):
    def update(self, x, gradient, step_size, state):
        return x - step_size * (gradient + 2 * x)


class Vector(Observer):
    def observe_vector(self, model, x, step, state):
        return {"vector": x}


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["square", "absolute"])
def test_a_model_off_the_sphere_has_the_loss_of_its_weights(loss):
    model = Model("tanh", 50, lam=0.5, eta=0.6, loss=loss)
    observers = [PopulationLoss(), SpikeOverlap(), Vector()]
    ds = Simulator(model, Uniform(), Decay(delta=0.05), steps=4000, observers=observers).run(1, 0)
    end = ds.isel(replica=0, step=-1)
    x, (features, labels) = end.vector.values, model.sample(np.random.default_rng(1), 10**5, {})
    true, turned = (loss_of(loss)(np.tanh(features @ w), labels) for w in (x, x / end.norm.item()))
    value, error = end.population_loss.item(), end.population_loss_error.item()
    assert z_score(value, error, true) < 4 and z_score(value, error, turned) > 50
    assert end.spike_overlap.item() == pytest.approx(x @ model.spike, rel=1e-12)


def test_a_model_of_length_one_keeps_the_released_values():
    model, m1, m2 = Model("tanh", 50, 1.0, 0.45), np.array([0.1, 0.7]), np.array([0.3, -0.2])
    unit = Overlaps(np.zeros(2), m1, m2, np.sqrt(1 - m1**2 - m2**2))
    released = theory.population_loss(model, m1, m2)
    (found,) = PopulationLoss().observe(model, unit).values()
    assert found.tolist() == released.tolist()
    nearly = PopulationLoss().observe(model, attrs.evolve(unit, norm=np.array([1, 1 + 1e-10])))
    assert nearly["population_loss"][0] == released[0]
    assert nearly["population_loss"][1] == pytest.approx(released[1], abs=1e-9)


@pytest.mark.parametrize("model", [EXACT["erf"], EXACT["finite"], EXACT["autoencoder"]])
def test_a_run_records_the_loss_of_its_weights(model):
    observers = [PopulationLoss(), TestLoss(), Weights()]
    ds = Simulator(model, Uniform(), SGD(0.01), steps=50, observers=observers).run(2, 0)
    end = ds.isel(step=-1)
    others = (end.get(name, 0 * end.norm).values for name in ("readout", "bias"))
    expected = PopulationLoss().observe(model, records(model, end.weights.values, *others))
    assert end.population_loss.values == pytest.approx(expected["population_loss"], rel=1e-12)
    assert (ds.test_loss == ds.population_loss).all() and "gram" not in ds


def test_other_data_are_refused():
    class Rademacher(Network):
        def features(self, rng, count):
            return rng.choice([-1.0, 1.0], (count, self.d))

    table = Network("relu", data=Table(np.eye(4), np.ones(4)))
    for model, message in (Rademacher("relu", 5), "replaces Network.features"), (table, "TestLoss"):
        with pytest.raises(SpikesimError, match=message):
            Simulator(model, Uniform(), SGD(0.1), steps=1, observers=[PopulationLoss()])
