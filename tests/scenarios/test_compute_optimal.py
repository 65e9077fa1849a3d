"""The scenario's frontier has the paper's exponents, and its control has others."""

import pytest
import xarray as xr
from scipy import stats

from spikesim import SGD, Model, PowerLaw, RandomFeatures, Uniform, theory

pytestmark = pytest.mark.slow


def test_random_mixing_moves_the_frontier(scenario, tmp_path):
    run = scenario("compute_optimal").isel(d=-1, record=-1)
    fits = xr.load_dataset(tmp_path / "compute_optimal_frontiers.nc")
    # The loss is t^(−5/4) plus a floor. That is d^(−5/2) without mixing. With it, the term
    # t^(−1/2)/d matters more.
    assert fits.size_exponent.values == pytest.approx([3 / 7, 1 / 3], abs=0.02)
    assert fits.value_exponent.values == pytest.approx([-5 / 7, -5 / 6], abs=0.02)

    d = run.d.item()
    model = Model("linear", d, spectrum=RandomFeatures(PowerLaw(2.0, 0.75), 4 * d))
    exact = theory.learning_curve(model, Uniform(norm=0), SGD(0.1), run.step.item()).item()
    assert abs(stats.ttest_1samp(run.test_loss, exact).statistic) < 4
