"""The scenario on real images."""

import pytest
from scipy import stats

pytestmark = pytest.mark.slow


def test_pre_training_helps_a_probe_but_does_not_beat_the_raw_pixels(scenario):
    pytest.importorskip("sklearn")
    ds = scenario("digits")
    accuracy = ds.probe_accuracy.squeeze(["replica", "record"])
    gain = (accuracy - accuracy.sel(start="random neurons")).mean("labels")
    real, control = gain.sel(start=["pre-trained", "pre-trained on shuffled pixels"])
    assert stats.ttest_rel(real, control, alternative="greater").pvalue < 0.01
    assert stats.ttest_1samp(control, 0).pvalue > 0.01
    assert (gain.sel(start="raw pixels") - real).mean() > 0
    assert (ds.prior_unlabelled_samples.sel(start="pre-trained") == 1200).all()
