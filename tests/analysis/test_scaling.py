"""Tuning and exponents, on times with a known law and on SGD itself."""

import numpy as np
import pytest
from analysis.synthetic import assert_covers, power_law, result
from scipy import stats
from support import large_steps

from spikesim import (
    FirstPassage,
    Model,
    Simulator,
    SphericalSGD,
    SpikesimError,
    SpikesimWarning,
    Transfer,
    sweep,
)
from spikesim.analysis import (
    passage_quantile,
    recovery_probability,
    samples_to_recover,
    scaling_exponent,
)


def exact_law():
    return power_law(np.random.default_rng(0), 1.5, 9, spread=0).isel(trial=0, drop=True)


def test_the_best_step_size_whatever_the_grid_s_order():
    ds = exact_law().isel(delta=[2, 0, 4, 1, 3], d=[3, 0, 1, 2])
    found = samples_to_recover(ds)
    np.testing.assert_allclose(found.estimate, 100 * ds.d**1.5)
    assert (found.best == 4e-4).all() and not found.at_edge.any()
    fit = scaling_exponent(ds)
    np.testing.assert_allclose([fit.low, fit.estimate, fit.high, fit.prefactor], [1.5] * 3 + [100])


@pytest.mark.parametrize("kept", [[0, 1, 2], [4, 2, 3], [2]])
def test_a_best_at_the_edge_is_warned_about(kept):
    with pytest.warns(SpikesimWarning, match=r"edge of the grid \(0.0004\) for d=100; d=300"):
        assert samples_to_recover(exact_law().isel(delta=kept)).at_edge.all()


def test_names_have_no_edge():
    found = samples_to_recover(result([[1], [2]], optimizer=["adam", "sgd"]), over="optimizer")
    assert found.best == "adam" and not found.at_edge


def test_a_rival_that_ran_out_of_steps_is_warned_about():
    ds = result([[90], [50], [30]], np.array([[100], [100], [20]]), delta=[1, 2, 3])
    with pytest.warns(SpikesimWarning, match="ran out of steps"):
        assert samples_to_recover(ds).estimate == 50


@pytest.mark.parametrize(("reached", "expected"), [(60, 50), (40, np.nan), (-1, np.nan)])
def test_an_unfinished_rival_matters_only_while_it_could_win(reached, expected):
    ds = result(
        [[90], [50], [70]], 100, reached=np.array([[100], [100], [reached]]), delta=[1, 2, 3]
    )
    np.testing.assert_equal(samples_to_recover(ds).estimate.item(), expected)


def test_the_slope_is_numpy_s():
    ds = power_law(np.random.default_rng(1), 1.25, 21).isel(trial=0)
    for chosen, medians in [
        (ds, ds.passage_samples.median("replica").min("delta")),
        (ds.isel(delta=0), ds.passage_samples.median("replica").isel(delta=0)),
    ]:
        fit = scaling_exponent(chosen, resamples=50)
        slope, intercept = np.polyfit(np.log(ds.d), np.log(medians), 1)
        np.testing.assert_allclose([fit.estimate, fit.prefactor], [slope, np.exp(intercept)])


def test_a_failed_cell_is_left_out_and_one_that_did_not_recover_is_not():
    ds = exact_law()
    for name in "passage_step", "passage_samples":
        ds[name].loc[{"d": 3000}] = np.nan
    ds.steps_done.loc[{"d": 3000}] = ds.passed.loc[{"d": 3000}] = 0
    ds.status.loc[{"d": 3000}] = "failed"
    with pytest.warns(SpikesimWarning, match="leaves out the point for d=3000"):
        assert scaling_exponent(ds).estimate.item() == pytest.approx(1.5)
    ds.status.loc[{"d": 3000}] = "completed"
    with pytest.warns(SpikesimWarning, match="no exponent is fitted for d=3000"):
        assert scaling_exponent(ds).drop_vars("off_power_law").to_dataarray().isnull().all()


def test_resamples_that_do_not_recover_open_the_interval():
    fit = scaling_exponent(result([[1] * 9, [8] * 5 + [99] * 4], 10, d=[10, 20]))
    assert [fit.low, fit.estimate, fit.high] == pytest.approx([3, 3, np.inf])


def test_the_bootstrap_keeps_the_pairing_of_a_common_seed():
    shared = np.random.default_rng(2).exponential(100, 1000)
    paired, apart = (
        scaling_exponent(result([shared, 4 * other], d=[10, 20]))
        for other in (shared, shared[::-1])
    )
    assert paired.low < 2 < paired.high
    assert paired.high - paired.low < (apart.high - apart.low) / 3


@large_steps
def test_the_tuned_interval_covers_and_the_winner_s_own_would_not():
    ds = power_law(np.random.default_rng(3), 1, 100, penalties=[1] * 12, trials=600).isel(d=0)
    assert_covers(samples_to_recover(ds), 100 * 100)
    each = passage_quantile(ds, unit="samples")
    with pytest.raises(AssertionError):
        assert_covers(each.isel(delta=each.estimate.argmin("delta")), 100 * 100)


def with_quantile(replicas, q=0.5, rivals=1, spread=0.3, trials=300):
    """Sweeps whose quantile is 100 d^1.5 at each of some equally good step sizes."""
    d, rng = np.array([100, 300, 1000, 3000]), np.random.default_rng(4)
    z = rng.standard_normal((trials, len(d), rivals, replicas)) - stats.norm.ppf(q)
    times = 100 * d[:, None, None] ** 1.5 * np.exp(np.reshape(spread, (-1, 1, 1)) * z)
    return result(times, trial=np.arange(trials), d=d, delta=2.0 ** np.arange(rivals))


@pytest.mark.slow
@large_steps
@pytest.mark.parametrize(
    ("replicas", "q", "rivals", "spread"),
    [
        (8, 0.5, 1, 0.3),
        (32, 0.5, 1, 2),
        (60, 0.9, 1, 0.3),
        # The luckiest of equal step sizes is further below the truth where times vary more.
        (16, 0.5, 6, [1, 0.3, 0.03, 0.01]),
        (16, 0.5, 6, [0.01, 0.03, 0.3, 1]),
    ],
)
def test_the_exponent_s_interval_covers(replicas, q, rivals, spread):
    fit = scaling_exponent(with_quantile(replicas, q, rivals, spread), q, resamples=200)
    assert_covers(fit, 1.5)
    with pytest.raises(AssertionError):
        assert_covers(fit, 1.5 + 8 * fit.estimate.std())


def test_with_many_replicas_the_exponent_s_interval_is_as_wide_as_the_fit_varies():
    fit = scaling_exponent(with_quantile(200).isel(delta=0), resamples=200)
    assert_covers(fit, 1.5)
    with pytest.raises(AssertionError):
        assert_covers(fit, 1.5 + 2 * fit.estimate.std())


@pytest.mark.parametrize(
    ("replicas", "q", "enough"), [(1, 0.5, 6), (2, 0.5, 6), (3, 0.5, 6), (32, 0.99, 368)]
)
def test_too_few_replicas_bound_no_exponent(replicas, q, enough):
    with pytest.warns(SpikesimWarning, match=f"too few.*Use {enough} or more"):
        fit = scaling_exponent(with_quantile(replicas, q, trials=2).isel(delta=0), q)
    assert np.isfinite(fit.estimate).all()
    assert (fit.low == -np.inf).all() and (fit.high == np.inf).all()


@pytest.mark.slow
def test_with_one_uncertain_point_the_exponent_s_interval_is_that_of_order_statistics():
    times = np.random.default_rng(5).exponential(100, 30)
    fit = scaling_exponent(result([np.ones(30), times], d=[1, np.e]), resamples=20_000)
    exact = stats.quantile_test(times).confidence_interval()
    np.testing.assert_allclose([fit.low, fit.high], np.log(exact))


@large_steps
@pytest.mark.parametrize("replicas", [1, 2, 3, 8, 32])
@pytest.mark.parametrize("q", [0.5, 0.99])
def test_the_quantiles_intervals_cover_with_any_number_of_replicas(replicas, q):
    ds = with_quantile(replicas, q, rivals=3, trials=1000).isel(d=0)
    assert_covers(samples_to_recover(ds, q), 100 * 100**1.5)
    assert_covers(passage_quantile(ds.isel(delta=0), q), 100 * 100**1.5)
    assert_covers(recovery_probability(ds.isel(delta=0), within=100 * 100**1.5), q)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: samples_to_recover(ds, over="delt"), "Did you mean 'delta'"),
        (lambda ds: samples_to_recover(ds, 0), "probability must be"),
        (lambda ds: scaling_exponent(ds.isel(d=[0])), "two or more positive"),
        (lambda ds: scaling_exponent(ds, against="delta"), "both minimised over and fitted"),
        (lambda ds: scaling_exponent(ds.isel(d=0, delta=0)), "needs a sweep"),
    ],
)
def test_refused(call, message):
    with pytest.raises(SpikesimError, match=message):
        call(exact_law())


@pytest.mark.validation
def test_sgd_follows_theorem_4_2():
    """With step sizes from the drift's balance with the signal, not from the theory module."""

    def build(zeta, d, gain):
        start = 0.7 * d**-zeta
        return Simulator(
            Model("hermite3", d),
            Transfer(0.7, zeta),
            SphericalSGD(delta=gain * start),
            steps=round(20 * d / start**2),
            observers=[FirstPassage(0.9, stop=True, hold=d)],
            record=[],
        )

    grid = {"zeta": [0, 1 / 8, 1 / 4], "d": [256, 1024, 4096], "gain": [1.5e-3, 2.5e-3, 4e-3, 7e-3]}
    with pytest.warns(SpikesimWarning, match="too large"):
        ds = sweep(build, grid, replicas=32, seed=1)
    fit = scaling_exponent(ds, over="gain")
    assert (abs(fit.estimate - (1 + 2 * ds.zeta)) < 0.1).all(), fit
    assert (fit.high < 2).all()  # a random start's exponent
