"""Recovery probabilities and quantiles, against SciPy, NumPy and known distributions."""

import numpy as np
import pytest
import xarray as xr
from analysis.synthetic import assert_covers, result
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import large_steps, small

from spikesim import FirstPassage, SphericalSGD, SpikesimError, sweep
from spikesim.analysis import passage_quantile, recovery_probability

TIMES = st.lists(st.integers(0, 30), min_size=1, max_size=25)
FRACTIONS = st.sampled_from([0.1, 0.25, 0.5, 0.75, 1])


@settings(max_examples=25)
@given(TIMES, st.integers(0, 30))
def test_the_probability_is_scipy_s(times, budget):
    found = recovery_probability(result(times, budget), confidence=0.9)
    test = stats.binomtest(sum(time <= budget for time in times), len(times))
    assert found.estimate == test.statistic
    np.testing.assert_allclose([found.low, found.high], test.proportion_ci(0.9), atol=1e-9)
    shorter = recovery_probability(result(times, 40, 3, 7), within=3 * budget + 7, confidence=0.9)
    xr.testing.assert_equal(shorter.reset_coords(drop=True), found.reset_coords(drop=True))


@settings(max_examples=25)
@given(TIMES, st.integers(0, 30), FRACTIONS)
def test_the_quantile_is_that_of_all_replicas(times, budget, q):
    truth, ds = np.quantile(times, q, method="inverted_cdf"), result(times, budget, 3, 7)
    found = passage_quantile(ds, q)
    assert found.estimate == (truth if truth <= budget else np.inf)
    assert found.low <= truth <= found.high
    assert passage_quantile(ds, q, unit="samples").estimate == 3 * found.estimate + 7


@pytest.mark.parametrize(("count", "q"), [(8, 0.5), (30, 0.5), (100, 0.1), (57, 0.8)])
def test_the_quantile_s_interval_is_scipy_s(count, q):
    times = np.random.default_rng(0).exponential(100, count)
    found = passage_quantile(result(times), q)
    assert (found.low, found.high) == stats.quantile_test(times, p=q).confidence_interval()


def test_intervals_cover_under_censoring_and_dropping_the_censored_would_not():
    times, trials = np.random.default_rng(1).exponential(1000, (2000, 60)), np.arange(2000)
    ds, median = result(times, 1000, trial=trials), 1000 * np.log(2)
    assert_covers(recovery_probability(ds), 1 - np.exp(-1))
    assert_covers(passage_quantile(ds, 0.5), median)
    dropped = result(times, trial=trials, reached=np.where(times > 1000, -1, 10**15))
    with pytest.raises(AssertionError):
        assert_covers(passage_quantile(dropped, 0.5), median)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 25)), min_size=1), FRACTIONS)
def test_an_interrupted_result_never_contradicts_the_finished_one(replicas, q):
    times, reached = np.transpose(replicas)
    whole, partial = result(times, 20), result(times, 20, reached=reached)
    for statistic in recovery_probability, lambda ds: passage_quantile(ds, q):
        finished, early = statistic(whole), statistic(partial)
        assert np.isnan(early.estimate) or early.estimate == finished.estimate
        assert early.low <= finished.low and finished.high <= early.high


def test_what_each_status_counts_as():
    ds = result(
        [[1, 2, 3, 99]] * 5, 10, kind=["completed", "diverged", "unfinished", "failed", "new"]
    )
    ds.status[1:, 3] = ["diverged", "unfinished", "failed", "unfinished"]
    ds.steps_done[1:, 3], ds.m1_final[4, 3] = [5, 5, 0, 0], np.nan
    found = recovery_probability(ds)
    np.testing.assert_array_equal(found.estimate, [0.75, 0.75, np.nan, np.nan, 1])
    assert found.undecided.values.tolist() == [0, 0, 1, 1, 0]
    assert found.replicas.values.tolist() == [4, 4, 4, 4, 3]
    np.testing.assert_array_equal(passage_quantile(ds).estimate, [2, 2, 2, np.nan, 2])
    beyond = recovery_probability(ds, within=50).estimate
    np.testing.assert_array_equal(beyond, [np.nan, 0.75, np.nan, np.nan, 1])


def test_a_cell_that_never_began_tells_nothing():
    ds = result([1, 2], 10, reached=-1)
    found = recovery_probability(ds)
    assert np.isnan(found.estimate) and (found.low, found.high) == (0, 1)
    found = passage_quantile(ds)
    assert np.isnan(found.estimate) and (found.low, found.high) == (0, np.inf)


def test_a_budget_for_each_cell_is_matched_by_label():
    ds = result([[15, 25], [15, 25]], d=[10, 20])
    within = 2 * ds.d.sortby("d", ascending=False)
    assert recovery_probability(ds, within=within).estimate.values.tolist() == [0.5, 1]


@large_steps
def test_real_cells_whose_levels_differ():
    watched = {"none": [], "one": [FirstPassage(0.5)], "two": [FirstPassage([0.4, 0.5])]}

    def build(kind):
        return small(observers=watched[kind], optimizer=SphericalSGD(0.01, batch=2), steps=30)

    ds = sweep(build, {"kind": list(watched)}, replicas=21, seed=0, common_seed=True)
    run = build("two").run(21, 0)
    found, share = recovery_probability(ds).estimate, (run.m1_final >= run.level).mean("replica")
    assert 0 < share.sel(level=0.5) < 1
    np.testing.assert_array_equal(found.sel(level=0.5), [np.nan, share[1], share[1]])
    np.testing.assert_array_equal(found.sel(level=0.4), [np.nan, np.nan, share[0]])
    unlabelled = run.sel(level=0.5).drop_vars("batch")
    assert recovery_probability(unlabelled).estimate == share[1]
    median = run.passage_samples.fillna(np.inf).median("replica")
    np.testing.assert_array_equal(passage_quantile(run, unit="samples").estimate, median)
    scalar_levels = sweep(build, {"kind": ["none", "one"]}, replicas=21, seed=0, common_seed=True)
    np.testing.assert_array_equal(recovery_probability(scalar_levels).estimate, [np.nan, share[1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: recovery_probability("run.nc"), "spikesim.load"),
        (lambda ds: recovery_probability(ds.drop_vars("passage_step")), "FirstPassage"),
        (lambda ds: recovery_probability(ds, confidence=95), "between 0 and 1"),
        (lambda ds: recovery_probability(ds, within=-1), "within must be"),
        (lambda ds: recovery_probability(ds, within=ds.d[:1]), "for each cell"),
        (lambda ds: passage_quantile(ds, 50), "q must be"),
        (lambda ds: passage_quantile(ds, unit="sample"), "Did you mean 'samples'"),
    ],
)
def test_refused(call, message):
    with pytest.raises(SpikesimError, match=message):
        call(result([[1], [2]], d=[10, 20]))
