"""Each of the paper's scenarios shows its result, and its control does not."""

import numpy as np
import pytest
from support import ROOT, large_steps, python

from spikesim import load, theory
from spikesim.analysis import recovery_probability, samples_to_recover, scaling_exponent

pytestmark = [pytest.mark.slow, large_steps]


def test_figure_1(scenario):
    names = [f"figure1_{side}{number}" for side in "ab" for number in range(1, 5)]
    shares = [ds.passed.mean() for ds in scenario("figure1", *names)]
    assert shares == [0, 1, 0, 1] * 2


def test_figure_4_needs_both_alignment_and_unlabelled_samples(scenario):
    chance = recovery_probability(scenario("figure4"))
    best = chance.low.isel(eta=-1, unlabelled=-1)
    assert chance.high.isel(eta=0, unlabelled=-1) < best
    assert chance.high.isel(eta=1, unlabelled=0) < best


def test_a_better_start_saves_labels_for_hermite3_and_hardly_for_hermite2(scenario):
    ds = scenario("three_starts")
    random, pca = ds.sel(start="random", d=200), ds.sel(start="PCA", d=200)
    assert (random.low / pca.high).sel(activation="hermite3") > 2
    assert (random.estimate / pca.estimate).sel(activation="hermite2") < 2
    fit = scaling_exponent(ds.sel(start="random"))
    assert fit.high.sel(activation="hermite2") < 1.6 < fit.estimate.sel(activation="hermite3")


def test_the_trap_erases_a_start_that_recovers_without_the_spike(scenario):
    paths, ends = scenario("trap", "trap_paths", "trap")
    trapped = paths.sel(lam=0.5).isel(d=-1)
    assert abs(trapped.m1).max("record").median() < 0.13
    assert abs(trapped.m1_final).median() < 0.1 / 5
    assert ends.passed.mean("replica").values.tolist() == [[0, 1], [1, 1]]


def test_pca_finds_the_spike_only_above_its_threshold(scenario):
    overlap = scenario("pca_transition").spike_overlap.isel(d=-1, record=0)
    found, error = overlap.sel(gamma=0.5), overlap.sel(gamma=0.5).std(ddof=1) / 4
    assert abs(found.mean() - theory.pca_overlap(2, 0.5)) < 3.5 * error
    assert abs(found.mean() - np.sqrt((1 - 0.5 / 4) / (1 + 0.5 / 4))) > 3.5 * error  # as printed
    assert overlap.sel(gamma=8).mean() < 0.1


def test_pre_training_beats_transfer_which_beats_a_random_start(scenario):
    ds = scenario("diffusion_scaling")
    needed = samples_to_recover(ds)
    assert (needed.high.sel(start="pre-trained") < needed.low.sel(start="transferred")).all()
    assert (needed.high.sel(start="transferred") < needed.low.sel(start="random")).all()
    assert len(np.unique(ds.lam)) == 1


def test_the_saved_sweeps_show_the_predicted_exponents(tmp_path):
    assert "Warning" not in python(ROOT / "scenarios/saved_results.py", "--out", tmp_path).stderr
    fit = scaling_exponent(load(ROOT / "data/pretraining_separation.nc"), over="boost")
    assert ((fit.low < [1, 2]) & (fit.high > [1, 2])).all() and fit.high[0] < fit.low[1]
    assert sum(file.stat().st_size for file in (ROOT / "data").iterdir()) < 5e6


@pytest.mark.parametrize("script", ["plugin_activations", "plugin_parts"])
def test_the_example_plugins_learn(script, with_examples, tmp_path):
    flags = "--quick", "--out", tmp_path
    lines = python(ROOT / f"scenarios/{script}.py", *flags, env=with_examples).stdout.splitlines()
    last_figures = [float(line.split()[-1].replace(",", "")) for line in lines[-2:]]
    assert all(0.5 < figure < np.inf for figure in last_figures)  # an overlap, or steps to recover
