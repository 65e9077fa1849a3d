"""Whole runs, against the reduced engine and against closed forms."""

import math

import attrs
import numpy as np
import pytest
from scipy import stats
from support import StopAfter, large_steps

from spikesim import (
    Diffusion,
    Every,
    FirstPassage,
    Fixed,
    Model,
    Piecewise,
    PowerDecay,
    Simulator,
    SphericalSGD,
    theory,
)

pytestmark = large_steps

FINALS = ["m1_final", "m2_final", "q_final"]
SPIKED = Model("hermite3", 10**6, 1.0, 0.45)


def leaping(model, start, size, steps, *observers, **options):
    options = {"record": [], "engine": "diffusion"} | options
    return Simulator(model, start, SphericalSGD(size), steps=steps, observers=observers, **options)


def run(simulator, replicas, **changes):
    simulator = attrs.evolve(simulator, **changes)
    return simulator.run(replicas, int(simulator.engine == "reduced"), threads=1)


def least_p_value(first, second, names=FINALS):
    return min(stats.ks_2samp(first[name], second[name]).pvalue for name in names)


def test_without_noise_to_speak_of_the_path_is_the_flow():
    """And a smaller tolerance brings it nearer."""
    start, model = Fixed(0.25, -0.75), attrs.evolve(SPIKED, d=10)
    expected = theory.flow(model, start, [0.05]).isel(time=0)
    errors = []
    for tolerance in 0.02, 0.002:
        ds = run(leaping(model, start, 1e-18, 5 * 10**16), 1, engine=Diffusion(tolerance))
        errors.append(math.hypot(ds.m1_final[0] - expected.m1, ds.m2_final[0] - expected.m2))
    assert errors[0] < 1e-3 and errors[1] < errors[0] / 30


def test_escape_times_follow_the_closed_form():
    def clock(m):  # of dm/dt = 36m²(1 − m²)
        return (np.arctanh(m) - 1 / m) / 36

    levels, size = np.array([0.9, 0.01, 0.3]), 1e-16
    passage = FirstPassage(levels, stop=True)
    ds = run(leaping(Model("hermite3", 1000), Fixed(0.003), size, 10**18, passage), 1)
    np.testing.assert_allclose(ds.passage_step[0] * size, clock(levels) - clock(0.003), rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("d", [3, 4, 30, 10**5])
@pytest.mark.parametrize("start", [Fixed(1.0), Fixed(0.6, 0.8)], ids=["optimum", "rim"])
def test_the_law_after_a_start_with_no_q(d, start):
    size = min(2e-4, 0.2 / d)
    simulator = leaping(Model("linear", d, 2.0, 0.6, noise=1.0), start, size, 6000)
    assert least_p_value(run(simulator, 800), run(simulator, 800, engine="reduced")) > 1e-3


def test_a_slightly_wrong_law_would_be_noticed():
    simulator = leaping(Model("linear", 3, 2.0, 0.6, noise=1.0), Fixed(1.0), 2e-4, 6000)
    other = run(simulator, 800, engine="reduced", model=attrs.evolve(simulator.model, d=4))
    assert least_p_value(run(simulator, 800), other) < 1e-3


def test_leaps_over_many_relaxation_times_keep_the_stationary_law():
    model, size, replicas = Model("linear", 10**6, noise=0.5), 1e-9, 1000
    ds = run(leaping(model, Fixed(0.99), size, 10**17), replicas)
    # Every direction across the optimum is an Ornstein–Uhlenbeck process, up to terms in δ.
    std = model.noise * math.sqrt(size)
    assert stats.kstest(ds.m2_final / std, "norm").pvalue > 1e-3
    scaled = (ds.q_final / std).values
    assert scaled.mean() == pytest.approx(math.sqrt(model.d), rel=2 * size * model.d)
    assert scaled.std() == pytest.approx(math.sqrt(0.5), rel=4 / math.sqrt(2 * replicas))


def test_the_distance_to_a_quiet_optimum_keeps_its_digits_and_its_spread():
    simulator = leaping(Model("linear", 100, 2.0, 0.6), Fixed(0.9), 2e-4, 60_000)
    ds, exact = run(simulator, 200), run(simulator, 200, engine="reduced")
    assert ds.q_final.max() < 1e-10
    assert least_p_value(ds, exact, FINALS[1:]) > 1e-3
    assert run(simulator, 2, steps=10**18).q_final.max() < 1e-15


@pytest.mark.validation
def test_the_law_near_the_spike_where_renormalising_makes_most_of_the_noise():
    simulator = leaping(attrs.evolve(SPIKED, d=10**5), Fixed(0.43, 0.85), 1e-9, 2_000_000)
    assert least_p_value(run(simulator, 2000), run(simulator, 600, engine="reduced")) > 1e-3


@pytest.mark.validation
def test_fast_fluctuations_drive_the_slow_direction():
    """Here the flow is at rest all along m₂ = 0, so all the drift comes from fluctuations.

    Near the origin dm₁/dt = 6λ·m₂², and m₂ relaxes at the rate 36λ under a noise of variance
    (1 + λ)·s·E L² in unit time, where E L² = 4·E[(He₃² + 1)·He₃′²] = 13,464.
    """
    model, size, steps = Model("hermite3", 3, 30.0, 0.0, teacher="linear"), 1e-12, 7 * 10**17
    coarse = Diffusion(0.2)  # so that each leap spans many relaxation times, and feels the drift
    m1 = run(leaping(model, Fixed(0.0, 0.0), size, steps, engine=coarse), 600).m1_final.values
    expected = (1 + model.lam) / 12 * size**2 * 13_464 * steps
    assert abs(m1.mean() - expected) < 3 * stats.sem(m1) < expected / 1.9


@pytest.mark.parametrize(
    "size", [Piecewise({0: 1e-4, 3000: 1e-3, 5000: 5e-5}), PowerDecay(1e-3, 500, 0.8)]
)
def test_schedules(size):
    simulator = leaping(Model("relu", 200, noise=0.5), Fixed(0.1), size, 8000)
    assert least_p_value(run(simulator, 1000), run(simulator, 1000, engine="reduced")) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "passage"),
    [
        (0.0, FirstPassage([0.02, 0.01], absolute=True)),
        (0.0, FirstPassage([-0.005, -0.01], below=True)),
        (0.01, FirstPassage([0.0005, 0.005], absolute=True, below=True)),
    ],
)
def test_passages_made_by_noise_alone(start, passage):
    """Most of them would be missed by looking only at where long leaps end."""
    model = Model("linear", 5, noise=1.0, teacher="hermite2", loss="correlation")
    simulator = leaping(model, Fixed(start), 5e-5, 20_000, passage)
    found = [run(simulator, 700, engine=engine) for engine in ("diffusion", "reduced")]
    for level in passage.level:
        steps = [ds.passage_step.sel(level=level).fillna(np.inf) for ds in found]
        assert stats.ks_2samp(*steps).pvalue > 1e-3
        assert stats.ks_2samp(steps[0] * 1.5, steps[1]).pvalue < 1e-3


def test_a_replica_stops_at_a_look_once_it_has_settled():
    passage = FirstPassage(0.9, stop=True)
    ds = run(leaping(SPIKED, Fixed(0.5), 1e-11, 10**11, passage, record=Every(10**8)), 5)
    assert (ds.status == "stopped").all() and (ds.m1_final > 0.99).all()
    np.testing.assert_allclose(ds.steps_done / ds.passage_step, 2.05, atol=0.05)
    assert ((ds.m1 == ds.m1_final) == (ds.step >= ds.steps_done)).all()
    np.testing.assert_allclose(ds.m1_final**2 + ds.m2_final**2 + ds.q_final**2, 1, rtol=1e-14)


@pytest.mark.parametrize(("level", "size"), [(0.9, 1e-19), (1.0, 1e-10)])
def test_levels_are_passed_where_exact_steps_are_lost_in_rounding(level, size):
    simulator = leaping(Model("hermite3", 1000), Fixed(0.5), size, 10**18, FirstPassage(level))
    assert simulator.run(2, seed=0, hooks=[StopAfter(30)]).passed.all()
