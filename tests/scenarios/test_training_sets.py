"""The scenarios on finite sets and large batches show their effect, and their controls do not."""

import pytest
from support import large_steps

from spikesim import analysis

pytestmark = [pytest.mark.slow, large_steps]


def test_a_small_decay_has_a_peak_and_a_tuned_one_has_none(scenario):
    for ds in scenario("double_descent", "double_descent_ridge", "double_descent_logistic"):
        small, tuned = analysis.final(ds, "test_loss").estimate.values[0]
        assert (ds.status == "converged").all()
        assert small[0] < small[1] > small[2] and tuned[0] > tuned[1] > tuned[2]


def test_only_sgd_needs_a_larger_step_for_a_larger_batch(scenario):
    sweeps = scenario("batch_size", "batch_size", "kept")
    best, kept = (analysis.final(ds, "test_loss").estimate for ds in sweeps)
    assert (best.isel(batch=1) < best.isel(batch=0) / 2).all()
    sgd, adam, sign = (kept / best).isel(batch=1).values
    assert sgd > max(adam, sign) and max(adam, sign) < 1.5
    sgd, adam, sign = (sweeps[0].best_rate[:, 1] / sweeps[0].best_rate[:, 0]).values
    assert sgd > 2 and max(adam, sign) < 1
