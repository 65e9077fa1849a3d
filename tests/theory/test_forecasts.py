"""Forecasts against simulated runs, where one typical start would mislead."""

import math

import numpy as np
import pytest
from scipy import stats

from spikesim import (
    PCA,
    Activation,
    FirstPassage,
    Fixed,
    Model,
    Simulator,
    SphericalSGD,
    SpikesimWarning,
    Transfer,
    Uniform,
    theory,
)

TRAP = Model("hermite3", 1000, lam=0.5, eta=1.0)


def forecast(*question, **options):
    (found,) = theory.analyze(*question, **options)["starts"]
    return found


def passages(model, start, step_size, steps, replicas=64):
    watch = FirstPassage(0.9, stop=True, hold=1, absolute=True)
    sim = Simulator(
        model, start, SphericalSGD(step_size), steps=steps, observers=[watch], record=[]
    )
    return sim.run(replicas, seed=0).passage_step.fillna(np.inf).values


def agree(share, recovered):
    """Fisher's test, since the forecast is itself a count, of 256 drawn starts."""
    table = [[round(256 * share), round(256 * (1 - share))], [recovered.sum(), (~recovered).sum()]]
    return stats.fisher_exact(table).pvalue > 1e-3


def test_pca_near_its_threshold_recovers_in_a_share_of_the_runs():
    found = forecast(TRAP, PCA(3500), SphericalSGD(1e-7), steps=1_500_000)
    times = passages(TRAP, PCA(3500), 1e-7, 1_500_000)
    assert found["recovers"] == "by chance"
    assert agree(found["given"]["share_within_steps"], np.isfinite(times))
    assert not agree(0, np.isfinite(times)) and not agree(1, np.isfinite(times))
    low, high = found["given"]["steps_range"]
    assert low < np.median(times[np.isfinite(times)]) < high


@pytest.mark.slow
@pytest.mark.parametrize("sign", ["labels", "random"])
def test_a_sign_that_may_be_wrong_gets_a_forecast_of_its_own(sign):
    model, question = Model("hermite3", 1000, 1.0, 0.3), {"steps": 2_000_000}
    own, oracle = (
        forecast(model, PCA(10_000, rule), SphericalSGD(1e-7), **question)["given"]
        for rule in (sign, "spike")
    )
    recovered = np.isfinite(passages(model, PCA(10_000, sign), 1e-7, 2_000_000, 128))
    assert agree(own["share_within_steps"], recovered)
    assert own["share_within_steps"] < oracle["share_within_steps"]
    if sign == "random":
        assert not agree(oracle["share_within_steps"], recovered)


def test_a_start_on_the_basin_s_edge_is_moved_off_it_by_chance():
    model = Model("square", 1000, lam=1.0, eta=0.0, loss="correlation")
    assert theory.sample_exponent(model, PCA(10_000)).value == 1
    advice = forecast(model, PCA(10_000))["suggested"]
    times = passages(model, PCA(10_000), advice["step_size"], 3 * advice["steps"], 16)
    assert np.isfinite(times).all()


def test_large_single_steps_get_no_forecast():
    model = Model("hermite4", 128)
    found = forecast(model, Fixed(0.7), SphericalSGD(6.5e-7))
    assert found["given"] is None
    assert "expansion cannot be trusted" in found["unanswered"][0]
    assert theory.recovery_time(model, Fixed(0.7), SphericalSGD(6.5e-7)) == math.inf
    with pytest.warns(SpikesimWarning, match="too large"):
        assert np.isfinite(passages(model, Fixed(0.7), 6.5e-7, 10**6, 32)).sum() > 10


def test_a_transfer_outside_the_trap_at_this_d_recovers():
    start = Transfer(0.7, zeta=0.1)
    found = forecast(TRAP, start)
    assert (found["recovers"], found["sample_exponent"]["value"]) == ("yes", 1)
    assert "at large d these starts leave the basin" in found["sample_exponent"]["basis"]
    advice = found["suggested"]
    assert np.isfinite(passages(TRAP, start, advice["step_size"], 3 * advice["steps"], 16)).all()


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "hermite2", "hermite3"])
@pytest.mark.parametrize("spike", [(0, 0.5), (1, 0.45), (0.5, 1)])
def test_no_theorem_is_cited_that_does_not_apply(activation, spike):
    starts = [Uniform(), Fixed(0.5), Transfer(0.7, zeta=0.1), PCA(10_000)]
    report = theory.analyze(Model(activation, 1000, *spike), starts)
    cited = " ".join(start["sample_exponent"]["basis"] for start in report["starts"])
    for row in report["theorems"]:
        assert row["applies"] or f"Theorem {row['theorem']}" not in cited
        assert not (row["as_printed"] and "fail" in row["why"])


def test_a_pull_towards_the_spike_is_a_signal():
    teacher = Activation("constant", lambda x: 1.0)
    model = Model("square", 1000, 1.0, 0.45, teacher=teacher, loss="correlation")
    sim = Simulator(model, Uniform(), SphericalSGD(delta=0.1), steps=10**5, record=[])
    ds = sim.run(8, seed=0)  # a warning would be an error
    assert (abs(0.45 * ds.m1_final + math.sqrt(1 - 0.45**2) * ds.m2_final) > 0.8).all()
