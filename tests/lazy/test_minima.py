"""Paths and minima against scikit-learn, and against the Marchenko-Pastur law."""

import attrs
import numpy as np
import pytest
from scipy import integrate
from sklearn.linear_model import LogisticRegression, Ridge

from spikesim import (
    LBFGS,
    SGD,
    Autoencoder,
    Finite,
    Model,
    Network,
    Simulator,
    SpikesimError,
    Table,
    TestLoss,
    TrainLoss,
    Uniform,
    Weights,
)

RNG = np.random.default_rng(0)
X = RNG.standard_normal((200, 8)) * RNG.uniform(0.2, 5, 8) + 1
NUMBERS = X @ RNG.standard_normal(8) + 3 * RNG.standard_normal(200)
NOISE = 0.5


def minimum(model, optimizer, steps=500):
    ds = Simulator(model, Uniform(), optimizer, steps=steps, observers=[Weights()]).run(seed=0)
    assert ds.status.item() == "converged" and ds.steps_done.item() < steps
    return ds.isel(replica=0, step=-1)


@pytest.mark.parametrize("decay", [1e-3, 0.3])
def test_a_table_has_scikit_learns_minima(decay):
    optimizer, signs = LBFGS(decay, train=["weights"]), np.sign(NUMBERS - np.median(NUMBERS))
    ridge = Ridge(len(X) * decay / 2, fit_intercept=False).fit(X, NUMBERS)
    logistic = LogisticRegression(C=1 / (len(X) * decay), fit_intercept=False, tol=1e-12)
    logistic.set_params(solver="newton-cholesky").fit(X, signs)
    for loss, labels, fit in ("square", NUMBERS, ridge), ("logistic", signs, logistic):
        end = minimum(Network("linear", data=Table(X, labels), loss=loss, readout=1.0), optimizer)
        np.testing.assert_allclose(end.weights.values.ravel(), fit.coef_.ravel(), atol=1e-5)


def test_a_readout_on_frozen_neurons_is_ridge_regression_on_their_outputs():
    end = minimum(Network("tanh", width=5, data=Table(X, NUMBERS)), LBFGS(0.1, train="readout"))
    ridge = Ridge(len(X) * 0.05, fit_intercept=False).fit(
        np.tanh(X @ end.weights.values.T), NUMBERS
    )
    np.testing.assert_allclose(end.readout, ridge.coef_, atol=1e-5)


def test_a_linear_autoencoder_finds_the_top_component():
    weights = minimum(Autoencoder("linear", data=Table(X)), LBFGS()).weights.values[0]
    assert abs(weights @ np.linalg.eigh(X.T @ X)[1][:, -1]) == pytest.approx(1, abs=1e-6)


def mean_over_eigenvalues(f, alpha):
    """Of XᵀX/n with n = alpha·d, by the Marchenko-Pastur law."""
    low, high = (1 - alpha**-0.5) ** 2, (1 + alpha**-0.5) ** 2
    weight = {"weight": "alg", "wvar": (0.5, 0.5)}
    bulk = integrate.quad(lambda s: f(s) * alpha / (2 * np.pi * s), low, high, **weight)[0]
    return bulk + max(1 - alpha, 0) * f(0.0)


def ridge_loss(alpha, decay, left):
    """The test loss from a random unit start, with `left(s)` of the way to the minimum to go."""

    def error(s):
        learnt = (1 - left(s)) / (s + decay / 2)
        return (1 - learnt * s) ** 2 + left(s) ** 2 + learnt**2 * s * NOISE**2 / alpha

    return NOISE**2 + mean_over_eigenvalues(error, alpha)


SIZES = [(2000, 12), pytest.param(10**5, 6, marks=pytest.mark.validation)]


def agrees(losses, expected):
    errors = losses.std("replica", ddof=1) / losses.sizes["replica"] ** 0.5
    return bool((abs(losses.mean("replica") - expected) <= 5 * errors).all())


@pytest.mark.slow
@pytest.mark.parametrize(("d", "replicas"), SIZES)
@pytest.mark.parametrize("alpha", [0.5, 2])
def test_ridge_regression_follows_marchenko_and_pastur_to_its_minimum(alpha, d, replicas):
    n, decay, size, steps = round(alpha * d), 0.2, 0.1, [1, 2, 5, 10, 20, 50]
    model = Model("linear", d, noise=NOISE, data=Finite(n))
    descent = SGD(size, batch=n, weight_decay=decay)
    sim = Simulator(model, Uniform(), descent, steps=50, observers=[TestLoss()], record=steps)
    path = sim.run(replicas, seed=0)
    end = attrs.evolve(sim, optimizer=LBFGS(decay), steps=200, record=[]).run(replicas, seed=0)
    assert path.engine == end.engine == "lazy" and (end.status == "converged").all()
    for ratio, is_right in (alpha, True), (1.3 * alpha, False):
        curve = [
            ridge_loss(ratio, decay, lambda s, t=t: (1 - size * (2 * s + decay)) ** t)
            for t in steps
        ]
        at_minimum = ridge_loss(ratio, decay, lambda s: 0.0)
        assert agrees(path.test_loss.sel(step=steps), curve) == is_right
        assert agrees(end.test_loss.isel(step=-1), at_minimum) == is_right


def test_a_replica_that_runs_out_of_steps_has_not_converged():
    model = Model("linear", 100, noise=NOISE, data=Finite(100))
    ds = Simulator(model, Uniform(), LBFGS(), steps=20, observers=[TrainLoss()]).run(2, seed=0)
    assert (ds.status == "completed").all() and (ds.train_loss.diff("step") < 0).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: (Model("linear", 5), LBFGS()), "data=Finite"),
        (lambda: (Model("linear", 5, data=Finite(5)), LBFGS(train=["bias"])), "no readout or bias"),
        (lambda: (Model("linear", 8, data=Table(X, NUMBERS)), LBFGS()), "use a Network"),
        (lambda: LBFGS(train=[]), "at least one"),
        (lambda: LBFGS(train=["weight"]), "'weights'"),
        (lambda: LBFGS(tolerance=0), "tolerance"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(SpikesimError, match=message):
        model, optimizer = build()
        Simulator(model, Uniform(), optimizer, steps=1)
