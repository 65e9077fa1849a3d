"""Each scenario in JAX shows its claim, and its control does not."""

import pytest
from scipy import stats

pytestmark = pytest.mark.slow


def test_attention_gets_below_the_least_loss_of_an_average(scenario):
    ds = scenario("attention")
    attention, average = ds.test_loss_final
    assert (ds.engine == "reduced").all()
    assert attention.max() < 0.75 < average.mean()


def test_each_loss_finds_the_spike_but_pca_finds_it_first(scenario):
    ds, pca, control = scenario("modern_pretraining", "modern_pretraining", "pca", "no_spike")

    def is_above(first, second):
        return stats.mannwhitneyu(first, second, alternative="greater").pvalue < 0.01

    for learner in ds.alignment.squeeze("delta"):
        assert is_above(learner[:, -1], control.alignment_final)
        assert is_above(pca.alignment_final[0], learner[:, 1])


def test_smoothing_needs_fewer_samples_than_sgd(scenario):
    needed = scenario("hard_single_index")
    assert needed.solved.all()
    assert needed.high.sel({"method": "smoothing"}) < needed.low.sel({"method": "SGD"})
