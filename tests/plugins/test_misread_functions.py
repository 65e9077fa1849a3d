"""Functions and objects as users really write them mean what they say, or are refused."""

import functools
import json
import math
from math import exp

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, HermiteE, Polynomial
from scipy import special
from support import large_steps, small

from spikesim import Activation, Loss, Model, PopulationLoss, SpikesimError, Teacher, theory

X = np.linspace(-3, 3, 13)


@pytest.mark.parametrize(
    "polynomial",
    [
        special.hermitenorm(3),
        special.legendre(6),
        HermiteE.basis(3),
        np.poly1d([1, 0, -3, 0]),
        Chebyshev([1, 2, 3], domain=[0, 5]),
        Polynomial.fit(X, X**3, 3),
    ],
)
def test_a_polynomial_object_is_its_own_function(polynomial):
    np.testing.assert_allclose(Activation.polynomial(polynomial)(X), polynomial(X), 1e-10, 1e-10)


@pytest.mark.parametrize("degree", range(1, 9))
def test_scipy_s_hermite_polynomials_keep_their_information_exponent(degree):
    assert theory.information_exponent(Activation.polynomial(special.hermitenorm(degree))) == degree


@large_steps
@pytest.mark.parametrize("engine", ["reduced", "dense"])
@pytest.mark.parametrize("constant", [0.0, 1.0])
def test_a_constant_is_a_polynomial(constant, engine):
    def run(teacher):
        model = Model("tanh", 20, teacher=teacher)
        return small(model=model, engine=engine, observers=[PopulationLoss()]).run(2, 0)

    ours = run(Activation.polynomial([constant]))
    theirs = run(Activation("constant", lambda x: constant))
    np.testing.assert_allclose(ours.m1, theirs.m1, atol=1e-12)
    np.testing.assert_allclose(ours.population_loss, theirs.population_loss, atol=1e-7)


@large_steps
def test_vectorize_does_not_round_to_the_type_of_its_first_result():
    relu, capped = np.vectorize(lambda x: max(0, x)), np.vectorize(lambda x: min(6, x))
    assert Activation("relu", relu)([-1, 0.5, 1.5]).tolist() == [0, 0.5, 1.5]
    assert Activation("capped", lambda x: 2 * capped(x))([7, 0.25]).tolist() == [12, 0.5]
    hinge = np.vectorize(lambda output, label: max(0, 1 - output * label))
    assert Loss("own", hinge)([3, 0.5], 1).tolist() == [0, 0.5]
    assert Teacher(hinge, rank=2)(np.array([[3, 1], [0.5, 1]])).tolist() == [0, 0.5]
    own, built_in = (small(model=Model(f, 20)).run(4, 0) for f in (Activation("f", relu), "relu"))
    np.testing.assert_allclose(own.m1, built_in.m1, atol=1e-8)


def single(f):
    return lambda *x: 0.3 * float(f(*map(np.float32, x)))


def test_single_precision_needs_a_derivative_and_a_right_one_is_taken(caplog):
    with pytest.raises(SpikesimError, match=r"seven digits.*Give df, or compute in float64"):
        Activation("f", single(np.tanh))
    with pytest.raises(SpikesimError, match="seven digits"):
        Loss("f", single(lambda output, label: (output - label) ** 2))
    with pytest.raises(SpikesimError, match="df is not the derivative"):
        Activation("f", single(np.tanh), single(lambda x: 1.01 - np.tanh(x) ** 2))
    assert not caplog.text
    Activation("f", single(np.tanh), single(lambda x: 1 - np.tanh(x) ** 2))
    Activation("g", single(lambda x: max(x, 0)), single(lambda x: x > 0))
    assert "activation 'f' is good to only about seven digits" in caplog.text


@pytest.mark.parametrize("f", [lambda x: math.sin(500 * x), math.floor, lambda x: 1e6 + x, abs])
def test_double_precision_is_not_taken_for_single(f):
    assert Activation("f", f)(0.25) == f(0.25)


def logistic(x):
    return 1 / (1 + exp(-x))


class Swish:
    def __call__(self, x):
        return x / (1 + math.exp(-100 * x))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x / (1 + math.exp(-100 * x)),
        lambda x: x * logistic(100 * x),
        lambda x: x / (1 + math.e ** (-100 * x)),
        functools.partial(lambda beta, x: x * logistic(beta * x), 100),
        Swish(),
    ],
)
def test_an_overflow_on_the_way_is_not_an_infinite_value(f):
    x = np.array([-50, -7.5, -0.01, 7.5])
    np.testing.assert_allclose(Activation("swish", f)(x), x * special.expit(100 * x), atol=1e-15)


def test_a_function_that_overflows_keeps_the_fingerprint_that_saved_files_hold():
    swish = Activation("swish", lambda x: x / (1 + math.exp(-100 * x)))
    model = json.loads(small(model=Model(swish, 3)).to_json())["settings"]["model"]
    assert model["settings"]["activation"]["fingerprint"] == "79f22375a5d865c6"
