import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikesim import Activation, theory

WEIGHTS = st.dictionaries(st.integers(1, 12), st.floats(0.01, 3) | st.floats(-3, -0.01), min_size=1)


@given(WEIGHTS)
def test_coefficients_undo_activation_hermite(weights):
    activation = Activation.hermite(weights, normalize=True)
    found = theory.hermite_coefficients(activation, 12, normalize=True)
    assert found == pytest.approx([weights.get(k, 0) for k in range(13)], abs=1e-12)
    assert theory.information_exponent(activation) == min(weights)


def test_coefficients_of_functions_with_closed_forms():
    orders, factorials = np.arange(21), np.array([math.factorial(k) for k in range(21)], float)
    exponential = theory.hermite_coefficients(Activation("exp", math.exp), 20)
    assert exponential[:15] == pytest.approx(math.sqrt(math.e) / factorials[:15], rel=1e-8)
    at_zero = 1 / math.sqrt(math.tau)
    relu = [at_zero, 0.5, at_zero / 2, 0, -at_zero / 24, 0, at_zero / 240]
    assert theory.hermite_coefficients("relu", 6) == pytest.approx(relu, abs=1e-13)
    # E[Heₖ(g); g > c] = Heₖ₋₁(c)·φ(c)
    step = theory.hermite_coefficients(Activation("step", lambda x: float(x > 0.3)), 20, True)
    tails = np.polynomial.hermite_e.hermevander(0.3, 19)[0] * at_zero * math.exp(-0.045)
    assert step[1:] == pytest.approx(tails / np.sqrt(factorials[orders[1:]]), abs=1e-11)


@pytest.mark.parametrize(
    ("activation", "order"),
    [
        *[(f"hermite{k}", k) for k in (1, 3, 8)],
        *[("relu", 1), ("tanh", 1), ("abs", 2), ("square", 2)],
        (Activation("sin", lambda x: math.sin(x) - x / math.sqrt(math.e)), 3),
        (Activation("abs", lambda x: abs(x) - x * x / math.sqrt(math.tau)), 4),
    ],
)
def test_information_exponent(activation, order):
    assert theory.information_exponent(activation) == order


def test_a_constant_has_no_exponent():
    with pytest.raises(theory.NoAnswerError, match="constant"):
        theory.information_exponent(Activation("one", lambda x: 1.0))


def test_condition_one():
    for k in range(3, 9):  # E (Heₖ²)″ = 2·E Heₖ′² = 2k·k!
        found = theory.moment_condition(f"hermite{k}")
        assert found
        assert found.square_curvature == pytest.approx(2 * k * math.factorial(k))
    assert not theory.moment_condition("hermite2")
    relu = theory.moment_condition("relu")
    assert not relu.holds
    assert (relu.mean_slope, relu.mean_curvature, relu.square_curvature) == pytest.approx(
        (0.5, 1 / math.sqrt(math.tau), 1)
    )
    # No linear or quadratic term, but f² lies where He₂ is negative: under N(0, 1/9).
    narrow = Activation("narrow", lambda x: (x**3 - 0.6 * x) * math.exp(-2 * x * x))
    sixth, eighth = (
        a / 9**k - 1.2 * b / 9 ** (k - 1) + 0.36 * c / 9 ** (k - 2)
        for k, a, b, c in [(3, 15, 3, 1), (4, 105, 15, 3)]
    )
    found = theory.moment_condition(narrow)
    assert (found.holds, found.mean_slope, found.mean_curvature) == (False, 0, 0)
    assert found.square_curvature == pytest.approx((eighth - sixth) / 3)
