"""The engine's moments of one step, against sums over the literal update."""

import math

import numba
import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy import special, stats

from spikesim import Activation, Model, SphericalSGD, StudentNoise, theory
from spikesim._compile.simd import address
from spikesim._engines.diffusion import moments
from spikesim._engines.diffusion.engine import DiffusionEngine, noise_moments
from spikesim._engines.diffusion.geometry import chart_at
from spikesim._engines.diffusion.kernel import span_of
from spikesim._engines.diffusion.step import step_law
from spikesim._model.neuron import etas
from spikesim._training.experiment import Experiment

POINT = np.array([0.6, -0.48, 0.64])


@numba.njit
def compiled_step_law(table, setting, centre, xi, size, scratch):
    return step_law(table, setting, chart_at(centre), xi, size, address(scratch))


def engine_moments(model, size, batch=1, centre=POINT, xi=(0.0, 0.0)):
    engine = DiffusionEngine(Experiment(model, None, SphericalSGD(size, batch=batch)), 0.02)
    arguments = engine.table, engine.setting, tuple(centre), xi, size, np.zeros(moments.SCRATCH)
    mean, covariance = compiled_step_law(*arguments)
    return np.array(mean), np.reshape(covariance, (2, 2))


def axes_at(centre):
    around = np.array([0, -centre[2], centre[1]]) / np.hypot(*centre[1:])
    return np.array([np.cross(around, centre), around])


def literal_changes(model, size, normals, noise, chi_square, centre=POINT, xi=(0.0, 0.0)):
    """The change in ξ for each draw. `normals` is (draw, sample of the batch, 3)."""
    axes = axes_at(centre)
    x = centre + xi @ axes
    x /= np.linalg.norm(x)
    spike = np.array([*etas(model), 0])
    a = normals + (math.sqrt(1 + model.lam) - 1) * (normals @ spike)[..., None] * spike
    u, label = a @ x, (model.teacher or model.activation)(a[..., 0]) + noise
    outer = 2 * (model.activation(u) - label) if model.loss == "square" else -label
    h = size / normals.shape[1] * outer * model.activation.derivative(u)
    moved = x - (h[..., None] * (a - u[..., None] * x)).sum(1)
    moved[:, 2] = np.sqrt(moved[:, 2] ** 2 + chi_square * (h * h).sum(1))
    return moved @ axes.T / (moved @ centre)[:, None] - xi


def moments_by_quadrature(model, size, batch, nodes, xi):
    normal = hermegauss(nodes)
    chi_square = [[0.0], [1.0]]
    if model.d > 3:
        half, weights = special.roots_genlaguerre(3, (model.d - 3) / 2 - 1)
        chi_square = 2 * half, weights
    rules = [normal] * (3 * batch) + [hermegauss(4 if model.noise else 1), chi_square]
    grids = [np.meshgrid(*part, indexing="ij") for part in zip(*rules, strict=True)]
    draws, weights = (np.reshape(grid, (len(rules), -1)) for grid in grids)
    normals, noise = draws[:-2].T.reshape(-1, batch, 3), model.noise * draws[-2][:, None]
    changes = literal_changes(model, size, normals, noise, draws[-1], xi=xi)
    weights = weights.prod(0) / weights.prod(0).sum()
    return weights @ changes, np.cov(changes.T, aweights=weights, ddof=0)


@pytest.mark.slow
@pytest.mark.parametrize("xi", [(0.0, 0.0), (0.1, -0.2)])
@pytest.mark.parametrize(
    ("model", "batch", "nodes", "size"),
    [
        (Model("hermite3", 300, 1.0, 0.45, noise=2.0), 1, 16, 2e-8),
        (Model("hermite3", 3, 1.0, 0.45), 1, 16, 1e-7),
        (Model("hermite2", 4, teacher="hermite3", noise=1.0, loss="correlation"), 1, 12, 1e-5),
        (Model("linear", 300, 2.0, 0.3), 2, 6, 1e-5),
    ],
)
def test_expansion_in_the_step_size(model, batch, nodes, size, xi):
    """What is left out is of third order in the mean, so halving the step divides it by 8."""
    errors = []
    for trial in size, size / 2:
        mean, covariance = engine_moments(model, trial, batch, xi=xi)
        true_mean, true_covariance = moments_by_quadrature(model, trial, batch, nodes, xi)
        np.testing.assert_allclose(covariance, true_covariance, atol=1e-3 * covariance.max())
        errors.append(np.linalg.norm(mean - true_mean))
        assert errors[-1] < 1e-2 * np.trace(covariance)  # the size of Itô's terms
    assert errors[1] < max(errors[0] / 6, 1e-15)


def sampled_misfit(model, size, batch=1, claimed_size=None):
    """The largest error of the engine's mean and covariance, in standard errors."""
    rng, count = np.random.default_rng(3), 300_000
    normals, chi_square = rng.standard_normal((count, batch, 3)), rng.chisquare(model.d - 3, count)
    if isinstance(model.noise, StudentNoise):
        dof = model.noise.dof
        noise = model.noise.std * math.sqrt(1 - 2 / dof) * rng.standard_t(dof, (count, batch))
    else:
        noise = model.noise * rng.standard_normal((count, batch))
    changes = literal_changes(model, size, normals, noise, chi_square)
    mean, covariance = engine_moments(model, claimed_size or size, batch)
    centred = changes - mean
    products = (centred[:, :, None] * centred[:, None] - covariance).reshape(count, 4)
    terms = np.hstack([centred, products])
    return np.abs(terms.mean(0) / stats.sem(terms)).max()


CLIPPED = Activation("clipped", lambda x: min(max(x, -0.5), 1.0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "batch"),
    [
        (Model("relu", 10**8, 1.0, 0.45, noise=StudentNoise(1.0, 12)), 1),
        (Model("abs", 10**8, 0.5, 1.0, teacher="tanh", loss="correlation"), 3),
        (Model(CLIPPED, 10**8, noise=0.3), 2),
    ],
)
def test_kinks_and_plugins_where_renormalising_makes_much_of_the_noise(model, batch):
    assert sampled_misfit(model, 1e-8, batch) < 4


def test_a_wrong_step_size_would_be_noticed():
    assert sampled_misfit(Model("relu", 10**8), 1e-8, claimed_size=1.03e-8) > 4


@pytest.mark.parametrize("angle", [1e-14, 1e-7, 1.0])
def test_the_drift_keeps_its_digits_near_the_optimum(angle):
    (m1, _, q), size = (math.cos(angle), 0.0, math.sin(angle)), 1e-40
    for name, speed in {"hermite3": 36 * m1**2 * q, "relu": (1 - angle / math.pi) * q}.items():
        mean, _ = engine_moments(Model(name, 100), size, centre=(m1, 0.0, q))
        assert -mean[0] / size == pytest.approx(speed, rel=1e-8, abs=0)


@pytest.mark.parametrize("misfit", [1e-3, 1e-7])
def test_the_noise_keeps_its_digits_when_the_teacher_almost_fits(misfit):
    """At the optimum L = −2·misfit·He₂(u)·He₃′(u), and E He₂⁴ = 60."""
    model = Model("hermite3", 3, teacher=Activation.hermite({3: 1, 2: misfit}))
    _, covariance = engine_moments(model, 1.0, centre=(1.0, 0.0, 1e-6 * misfit))
    np.testing.assert_allclose(np.diag(covariance), 36 * 60 * misfit**2, rtol=1e-5)


@pytest.mark.parametrize("activation", ["hermite3", "relu"])
def test_the_tables_error_in_the_drift_is_lost_in_the_noise_of_the_longest_run(activation):
    model, size = Model(activation, 100, 1.0, 0.45), 1e-40
    points = np.random.default_rng(0).standard_normal((60, 3)) * np.repeat(
        [[1, 1, 1], [1e-4, 1e-4, 1], [1, 1, 0.01]], 20, axis=0
    )
    for m1, m2, q in points / np.linalg.norm(points, axis=1, keepdims=True):
        centre = np.array([m1, m2, abs(q)])
        mean, covariance = engine_moments(model, size, centre=centre)
        flow = np.array(theory.flow_velocity(model, m1, m2))
        error = np.linalg.norm((mean @ axes_at(centre))[:2] - size * flow)
        assert error < math.sqrt(np.trace(covariance) / 1e18)


@pytest.mark.parametrize("dof", [5.5, 9, 1e12])
def test_moments_of_student_noise(dof):
    law = stats.t(dof, scale=0.7 * math.sqrt(1 - 2 / dof))
    expected = [law.expect(lambda x, power=power: abs(x) ** power) for power in (2, 4, 5)]
    found = noise_moments(Model("relu", 10, noise=StudentNoise(0.7, dof)))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_doubling_equals_the_sum_of_single_linear_steps():
    jacobian, noise = np.array([[-0.3, 0.02], [0.1, 1e-3]]), np.array([[2, 0.5], [0.5, 1.0]])
    carry, (power, push, ramp, spread) = np.eye(2) + jacobian, [np.eye(2), *np.zeros((3, 2, 2))]
    for step in range(173):
        power, push, ramp = carry @ power, carry @ push + np.eye(2), carry @ ramp + step * np.eye(2)
        spread = carry @ spread @ carry.T + noise
    span = numba.njit(lambda j, c: span_of(j, c, 173))(tuple(jacobian.flat), tuple(noise.flat))
    expected = np.reshape([power - np.eye(2), push, ramp, spread], (4, 4))
    np.testing.assert_allclose(span[1:], expected, rtol=1e-12)
