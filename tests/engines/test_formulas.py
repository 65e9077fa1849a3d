"""The functions in vector lanes, against NumPy and SciPy."""

import math

import numba
import numpy as np
import pytest
from scipy import special

from spikesim import Activation, Model
from spikesim._compile import elementary
from spikesim._compile.formulas import compiled_formula
from spikesim._compile.user_functions import evaluate_at
from spikesim._model.activation import formula_of

RNG = np.random.default_rng(0)
SIZES = np.concatenate([RNG.uniform(0, 9, 4001), 10 ** RNG.uniform(-12, 2, 1000), [0.0, 0.5]])
X = np.concatenate([SIZES, -SIZES])
REFERENCES = {
    **{f"hermite{k}": lambda x, k=k: special.eval_hermitenorm(k, x) for k in range(1, 9)},
    "linear": lambda x: x,
    "square": lambda x: x * x,
    "abs": np.abs,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.1 * x),
    "leaky_relu:slope=0.3": lambda x: np.maximum(x, 0.3 * x),
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
}


@pytest.mark.parametrize("name", REFERENCES)
def test_built_in_activation(name):
    activation = Model(name, d=3).activation
    Activation(name, activation.f, activation.df)  # refuses a df that is not f's derivative
    formula, numbers = formula_of(activation)
    address = compiled_formula(formula).address
    values, slopes = evaluate_at(address, [*numbers, 0], X)
    close = {"rtol": 1e-12, "atol": 1e-10} if "hermite" in name else {"rtol": 2e-15, "atol": 2e-15}
    np.testing.assert_allclose(activation(X), REFERENCES[name](X), **close)
    np.testing.assert_allclose(values, REFERENCES[name](X), **close)
    np.testing.assert_allclose(slopes, activation.derivative(X), **close)

    alone = np.array([evaluate_at(address, [*numbers, 0], [x]) for x in X[::50]])[..., 0]
    np.testing.assert_array_equal(alone.T, [values[::50], slopes[::50]])


@pytest.mark.parametrize(
    ("function", "reference", "x"),
    [
        (
            elementary.log,
            np.log,
            np.concatenate([2.0 ** -RNG.uniform(0, 53, 3000), 1 - SIZES / 1e3]),
        ),
        (elementary.inverse_root, lambda x: x**-0.5, np.concatenate([1 + X / 1e5, 1 + SIZES])),
        (elementary.log1p, np.log1p, np.exp(-SIZES)),
        (elementary.exp, np.exp, np.concatenate([X, [-700, 700]])),
        (elementary.expm1, np.expm1, X),
        (elementary.tanh, np.tanh, np.concatenate([X, [1e300, -np.inf]])),
        (elementary.erf, special.erf, np.concatenate([X, [1e300, -np.inf]])),
    ],
    ids=["log", "inverse root", "log1p", "exp", "expm1", "tanh", "erf"],
)
def test_relative_accuracy(function, reference, x):
    call = numba.njit(lambda one: function(one))
    np.testing.assert_allclose([call(one) for one in x], reference(x), rtol=2e-15)
    assert function is elementary.log or math.isnan(call(math.nan))


def test_exp_saturates_and_angles_are_accurate():
    exp = numba.njit(lambda x: elementary.exp(x))
    assert (exp(-1e4), exp(-math.inf), exp(1e4), exp(math.inf)) == (0, 0, math.inf, math.inf)
    cos_sin, turns = numba.njit(lambda x: elementary.cos_sin(x)), np.linspace(-0.5, 0.5, 1001)
    expected = np.column_stack([np.cos(np.pi / 2 * turns), np.sin(np.pi / 2 * turns)])
    np.testing.assert_allclose([cos_sin(turn) for turn in turns], expected, rtol=1e-15)
