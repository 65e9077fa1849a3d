"""The population loss, its gradient and the drift, against closed forms and other integrations."""

import math

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from support import script

from spikesim import (
    Activation,
    Fixed,
    Model,
    PopulationLoss,
    Simulator,
    SphericalSGD,
    SpikesimError,
    StudentNoise,
    theory,
)
from spikesim.theory._gaussian import quadrature
from spikesim.theory._neuron.law import Pair, Quadrature, law_of, loss_slope

PAPER = Model("hermite3", d=1000, lam=1.0, eta=0.45)
SHIFTED = Activation("shifted", lambda x: np.maximum(x - 0.7, 0), lambda x: 1.0 * (x > 0.7))
STEP = Activation("step", lambda x: 1.0 * (x > 0.3))
SETTINGS = [
    {},
    {"lam": 1.0, "eta": 0.45, "noise": 0.3},
    {"lam": 4.0, "eta": 0.8, "noise": 0.5, "loss": "correlation"},
    pytest.param({"lam": 0.5, "eta": 1.0}, marks=pytest.mark.validation),
]


def disc(count=300):
    """Points of the closed disc, many on the rim and ever closer to ±v₀."""
    rng = np.random.default_rng(0)
    angle, radius = rng.uniform(0, 2 * math.pi, count), np.sqrt(rng.random(count))
    third = count // 3
    radius[:third], radius[third : 2 * third] = 1, 1 - 10 ** rng.uniform(-14, 0, third)
    angle[: 2 * third : 2] = 10 ** rng.uniform(-9, 0, third)
    m1, m2 = radius * np.cos(angle), radius * np.sin(angle)
    return np.append(m1, [1, -1, 0, 0]), np.append(m2, [0, 0, 0, 1])


def covariances(model, m1, m2):
    eta = 1.0 if model.eta is None else model.eta
    rho = eta * m1 + math.sqrt(1 - eta**2) * m2
    return 1 + model.lam * rho**2, 1 + model.lam * eta**2, m1 + model.lam * eta * rho


def drift(model, m1, m2):
    corrected = theory.flow_velocity(model, m1, m2, SphericalSGD(delta=1))
    return np.subtract(corrected, theory.flow_velocity(model, m1, m2))


def test_reference_values():
    found = theory.population_loss(PAPER, [0, 0.5], [0, 0.1])
    assert found == pytest.approx([16.876725234375, 15.5349042407996], abs=5e-14)
    velocity = theory.flow_velocity(PAPER, 0.25, -0.75)
    assert velocity == pytest.approx((27.0512917136867, 21.1639741226295), abs=5e-14)
    assert theory.population_gradient(PAPER, 0.25, -0.75) == (-velocity[0], -velocity[1])


@given(st.floats(0, 20), st.floats(0, 1))
def test_hermite3_has_its_closed_form(lam, eta):
    model, points = Model("hermite3", 10, lam, eta), disc()
    s, t, c = covariances(model, *points)
    expected = 15 * (s**3 + t**3) - 18 * (s**2 + t**2) + 9 * (s + t)
    expected -= 12 * c**3 + 18 * c * (s - 1) * (t - 1)
    assert theory.population_loss(model, *points) == pytest.approx(
        expected, abs=2e-13 * (1 + lam) ** 3
    )


def test_a_polynomial_keeps_its_digits_at_the_optimum_and_the_origin():
    model, gap = Model("hermite8", 10), 2.0**-45
    assert theory.population_loss(Model("hermite8", 10, 3, 0.7), 1, 0) == 0
    assert theory.population_loss(model, 1 - gap) == pytest.approx(80640 * 8 * gap, 1e-11, 0)
    assert theory.flow_velocity(model, 1e-6)[0] == pytest.approx(80640 * 8 * 1e-42, 1e-11, 0)


@pytest.mark.parametrize("lam", [0, 1, 10])
def test_erf_has_the_arcsine_kernel(lam):
    def kernel(s, t, c):
        return 2 / math.pi * np.arcsin(2 * c / np.sqrt((1 + 2 * s) * (1 + 2 * t)))

    def loss(m1, m2):
        s, t, c = covariances(model, m1, m2)
        return kernel(s, s, s) + kernel(t, t, t) - 2 * kernel(s, t, c)

    model, (m1, m2) = Model("erf", 10, lam, 0.6), disc()
    assert theory.population_loss(model, m1, m2) == pytest.approx(loss(m1, m2), abs=1e-10)
    slopes = np.array([loss(m1 + 1e-30j, m2).imag, loss(m1, m2 + 1e-30j).imag]) / 1e-30
    expected = slopes - (slopes * [m1, m2]).sum(0) * [m1, m2]
    assert np.array(theory.population_gradient(model, m1, m2)) == pytest.approx(expected, abs=1e-9)


def test_a_growing_function_is_accurate_where_its_loss_is_small():
    model, (m1, m2) = Model(Activation("exp", np.exp, np.exp), 10, 6, 0.3), disc()
    s, t, c = covariances(model, m1, m2)
    expected = np.exp(2 * s) + np.exp(2 * t) - 2 * np.exp((s + t) / 2 + c)
    assert theory.population_loss(model, m1, m2) == pytest.approx(expected, rel=1e-9, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(
    ("student", "teacher"),
    [("relu", "relu"), ("abs", "leaky_relu:slope=0.3"), ("hermite2", "square")],
)
def test_quadrature_agrees_with_the_closed_forms(student, teacher, settings):
    exact, points = Model(student, 10, teacher=teacher, **settings), disc()
    f, g = exact.activation, exact.teacher
    opaque = attrs.evolve(exact, activation=Activation("f", f.f), teacher=Activation("g", g.f))
    for function in theory.population_loss, theory.population_gradient:
        assert np.array(function(opaque, *points)) == pytest.approx(
            np.array(function(exact, *points)), abs=1e-8
        )
    assert drift(opaque, *points) == pytest.approx(drift(exact, *points), rel=1e-8, abs=1e-7)


def test_a_jump_has_the_orthant_probabilities():
    model, (m1, m2) = Model(STEP, 10, 1, 0.45), disc(60)
    s, t, c = covariances(model, m1, m2)
    # P(u > 0.3, w < 0.3) + P(u < 0.3, w > 0.3), by Plackett's integral over the correlation.
    expected = []
    for a, b, r in zip(0.3 / np.sqrt(s), 0.3 / np.sqrt(t) + 0 * s, c / np.sqrt(s * t), strict=True):

        def density(angle, a=a, b=b):
            gap = (a - b) ** 2 + 4 * a * b * math.sin(angle / 2) ** 2
            return math.exp(-gap / (2 * math.sin(angle) ** 2)) / math.pi

        angle = math.acos(np.clip(r, -1, 1))
        turned = integrate.quad(density, 0, angle, epsabs=1e-9)[0] if angle else 0
        expected.append(abs(stats.norm.cdf(a) - stats.norm.cdf(b)) + turned)
    assert theory.population_loss(model, m1, m2) == pytest.approx(expected, abs=1e-6)


def test_a_kink_away_from_zero_against_adaptive_integration():
    model, (m1, m2) = Model(SHIFTED, 10, 1, 0.45), disc(24)

    def loss(s, t, c):
        spread = math.sqrt(max(t - c * c / s, 1e-24))

        def given_u(u):
            z = (c / s * u - 0.7) / spread
            below, at = math.erfc(-z / math.sqrt(2)) / 2, math.exp(-z * z / 2) / math.tau**0.5
            first, second = spread * (z * below + at), spread**2 * ((z * z + 1) * below + z * at)
            f = max(u - 0.7, 0)
            return (f * f - 2 * f * first + second) * math.exp(-u * u / (2 * s))

        kinks = [0.7, *([0.7 * s / c] if abs(c) > 0.1 else [])]
        return integrate.quad(given_u, -14, 14, points=kinks, limit=200)[0] / (math.tau * s) ** 0.5

    expected = [loss(*covariances(model, *point)) for point in zip(m1, m2, strict=True)]
    assert theory.population_loss(model, m1, m2) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("loss", ["square", "correlation"])
@pytest.mark.parametrize(
    ("student", "teacher"),
    [
        ("hermite2", "linear"),
        ("relu", "abs"),
        ("gelu", "tanh"),
        pytest.param("gelu", STEP, marks=pytest.mark.validation),
        pytest.param(SHIFTED, "tanh", marks=pytest.mark.validation),
    ],
)
def test_means_agree_with_the_model_s_own_samples(student, teacher, loss):
    model = Model(student, 3, 2, 0.6, StudentNoise(0.5, 9), teacher, loss)
    x = np.array([0.5, -0.4, math.sqrt(0.59)])
    a, y = model.sample(np.random.default_rng(0), 100_000, {})
    out = model.activation(a @ x)
    slope = (2 * (out - y) if loss == "square" else -y) * model.activation.derivative(a @ x)
    gradients = slope[:, None] * (a - np.outer(a @ x, x))
    samples = np.array(
        [(out - y) ** 2 if loss == "square" else -y * out, *gradients.T[:2], slope**2]
    )

    def errors(model):
        means = theory.population_loss(model, *x[:2]), *theory.population_gradient(model, *x[:2])
        square = -2 * drift(model, *x[:2])[0] / x[0]
        return np.abs(samples.mean(1) - [*means, square]) / stats.sem(samples, axis=1)

    assert errors(model).max() < 4
    assert errors(attrs.evolve(model, lam=1)).max() > 8


def test_higher_moments_of_the_slope_are_available():
    """For relu at the origin, ∂ℓ/∂u = 2(u − relu(w)) for u > 0, with u and w independent."""
    law = law_of(Model("relu", 10))
    half = [0.5, 1 / math.tau**0.5, 0.5, 2 / math.tau**0.5, 1.5]  # E[gᵏ; g > 0]
    expected = 16 * sum(
        math.comb(4, k) * (-1) ** k * half[4 - k] * (half[k] if k else 1) for k in range(5)
    )
    found = Quadrature(law, 8).expectation(
        lambda u, w: loss_slope(law, u, w)[0] ** 4, Pair(law, np.zeros(1), np.zeros(1))
    )
    assert found == pytest.approx([expected], rel=1e-10)


@pytest.mark.parametrize("activation", ["hermite3", "relu", "tanh", SHIFTED])
def test_a_value_does_not_depend_on_the_other_points(activation):
    model, (m1, m2) = Model(activation, 10, 1, 0.45), disc(60)
    together = theory.population_loss(model, np.tile(m1, 300), np.tile(m2, 300))[-len(m1) :]
    quadrature._kept.cache_clear()
    alone = [
        theory.population_loss(model, *point) for point in zip(m1[::-1], m2[::-1], strict=True)
    ]
    assert alone[::-1] == together.tolist()


@pytest.mark.parametrize("activation", ["hermite3", "relu", "tanh"])
def test_shapes_nan_and_rounding_beyond_the_rim(activation):
    model = Model(activation, 10, 1, 0.45)
    found = theory.population_loss(model, [[0.1], [np.nan]], [0.1, 0.2, np.nan])
    assert np.isnan(found).tolist() == [[False, False, True], [True] * 3]
    assert theory.population_loss(model, [], []).shape == (0,)
    assert np.isnan(theory.flow_velocity(model, np.nan, 0, SphericalSGD(0.1))).all()
    assert theory.population_loss(model, 1 + 1e-15, 1e-9) == pytest.approx(0, abs=1e-10)
    with pytest.raises(SpikesimError, match="outside the unit disc"):
        theory.population_loss(model, 0.9, 0.9)


def test_a_function_is_integrated_again_for_other_captured_values():
    scale = [1.0]

    def loss():
        model = Model(Activation("scaled", lambda x: scale[0] * math.tanh(x)), 10)
        return theory.population_loss(model, 0.3)

    before, scale[0] = loss(), 2.0
    assert loss() == pytest.approx(4 * before, rel=1e-9)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: math.exp(x * x / 3), "grows too fast"),
        (lambda x: np.sqrt(abs(x)), "too rough"),
        (lambda x: math.log(9 - x), "fails between"),
    ],
)
def test_what_cannot_be_integrated_is_refused(f, reason):
    model = Model(Activation("wild", f), 1000)
    with pytest.raises(theory.NoAnswerError, match=reason):
        theory.population_loss(model, 0.3)


def test_what_cannot_be_integrated_still_runs():
    model = Model(Activation("wild", lambda x: math.exp(x * x / 3)), 1000)
    run = Simulator(model, Fixed(0.3), SphericalSGD(1e-9), steps=3, engine="dense").run(seed=0)
    assert run.status.item() == "completed"


def test_a_finite_loss_is_given_even_if_the_drift_is_infinite():
    model = Model(Activation("steep", lambda x: np.exp(x * x / 6)), 10)
    assert theory.population_loss(model, 0) == pytest.approx(2 * (math.sqrt(3) - 1.5), abs=1e-9)
    with pytest.raises(theory.NoAnswerError, match="grows too fast"):
        drift(model, 0.1, 0)


def test_another_law_is_refused():
    class Signs(Model):
        def features(self, rng, count):
            return rng.choice([-1.0, 1.0], (count, self.d))

    with pytest.raises(theory.NoAnswerError, match=r"Signs replaces Model\.features"):
        theory.population_loss(Signs("relu", 10), 0, 0)


def test_the_observer_records_the_loss():
    observers = [PopulationLoss()]
    ds = Simulator(PAPER, Fixed(0.5, 0.1), SphericalSGD(1e-7), steps=9, observers=observers).run(
        2, 0
    )
    assert ds.population_loss[0, 0] == pytest.approx(15.5349042407996)
    assert np.array_equal(ds.population_loss, theory.population_loss(PAPER, ds.m1, ds.m2))


def test_importing_theory_is_light():
    listed = script("import sys, spikesim.theory; print(*sys.modules)").stdout.split()
    downstream = "training", "run", "engines"
    heavy = {"scipy", "xarray", "matplotlib", "numba", *(f"spikesim._{n}" for n in downstream)}
    assert "spikesim.theory" in listed
    assert not heavy & set(listed)
