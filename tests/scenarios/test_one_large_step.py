"""The scenario of one gradient step shows its effect, and its control does not."""

import numpy as np
import pytest

from spikesim import analysis


@pytest.mark.slow
def test_only_a_large_step_beats_the_best_linear_predictor(scenario):
    z, weights = np.polynomial.hermite_e.hermegauss(80)
    weights /= weights.sum()
    linear = weights @ np.tanh(z) ** 2 - (weights @ (z * np.tanh(z))) ** 2
    loss = analysis.final(scenario("one_large_step"), "probe_loss").estimate.isel(n=-1)
    none, small, large = loss.values
    assert min(none, small) > linear > 3 * large
