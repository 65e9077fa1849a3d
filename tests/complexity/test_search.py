"""The search alone, on passage times from a law whose best setting is known."""

import contextlib
import math

import numpy as np
import pytest

from spikesim._complexity.finals import _FinalSearch
from spikesim._complexity.search import MEASURING, Outcome, Search, read_ranges


def searched(median, tune, seed=0, spread=0.3, steps=1e5, allows=lambda setting: True, lucky=None):
    """Times are log-normal about `median(*setting)`. Gives the search, its trials and steps."""
    search = Search(read_ranges(tune).values(), allows, 100, 0.5, 64)
    running, rng, outcomes, asked, spent = search.run(), np.random.default_rng(seed), None, [], 0
    while True:
        try:
            trials = running.send(outcomes)
        except StopIteration:
            return search, asked, spent
        outcomes = []
        for trial in trials:
            times = median(*trial.setting) * rng.lognormal(0, spread, trial.replicas)
            if lucky and lucky(*trial.setting) and trial.replicas <= 8:
                times[:] = 50
            cap = min(trial.budget, steps)
            spent += np.minimum(times, cap).sum()
            seen = np.where(times <= cap, times, np.inf)
            cost = np.quantile(seen, 0.5, method="inverted_cdf")
            outcomes.append(Outcome(cost, (times <= cap).sum(), times.min(), cap == steps))
        asked += trials


def valley(delta):
    """As for SGD: slow for small steps, and never beyond a limit. At best 10,000, at 0.01."""
    share = delta / 0.02
    return 2500 / (share * (1 - share)) if share < 1 else math.inf


@pytest.mark.parametrize("guess", [(1e-4, 1.0), (1e-6, 1e-4), (1.0, 100.0), (0.009, 0.011)])
def test_it_finds_the_bottom_of_a_valley_from_any_guess(guess):
    for seed in range(5):
        search, asked, _ = searched(valley, {"delta": guess}, seed)
        assert valley(*asked[-1].setting) < 1.15 * 10_000 and not search.at_edge
        assert (asked[-1].stage, asked[-1].replicas) == (MEASURING, 64)


def test_it_spends_a_fifth_of_a_grid_and_no_more_if_steps_are_generous():
    grid = 64 * sum(min(valley(delta), 1e5) for delta in np.geomspace(1e-4, 1, 12))
    spent = [searched(valley, {"delta": (1e-4, 1.0)}, steps=steps)[2] for steps in (1e5, 1e15)]
    assert 5 * spent[0] < grid and spent[0] == spent[1]


def test_it_finds_a_window_between_the_points_of_its_first_grid():
    assert min(valley(1.1e-3 * 4**k) for k in range(4)) > 12_000
    _, asked, _ = searched(valley, {"delta": (1.1e-3, 0.07)}, spread=0, steps=11_000)
    assert valley(*asked[-1].setting) < 11_000


def test_it_follows_a_ridge_in_two_settings_with_one_of_them_whole():
    def ridge(delta, batch):
        return valley(delta / batch) * (1 + math.log(batch / 200) ** 2 / 4)

    _, asked, _ = searched(ridge, {"delta": (1e-3, 1.0), "batch": (1, 16)}, spread=0.1)
    assert ridge(*asked[-1].setting) < 1.15 * 10_000
    assert all(type(trial.setting[1]) is int and trial.setting[1] >= 1 for trial in asked)


@pytest.mark.parametrize(
    "median, guess, allows",
    [
        (lambda x: 1e3 * x**-0.1, (0.1, 1.0), lambda setting: True),  # no bottom
        (valley, (1e-4, 1e-3), lambda setting: setting[0] < 5e-3),
    ],
)
def test_a_best_setting_that_is_the_last_to_be_tried_is_marked(median, guess, allows):
    assert searched(median, {"x": guess}, spread=0, allows=allows)[0].at_edge


def test_a_setting_that_only_a_few_replicas_pass_by_luck_is_given_up():
    search, asked, _ = searched(valley, {"delta": (1e-4, 1.0)}, lucky=lambda delta: delta > 0.05)
    assert valley(*asked[-1].setting) < 1.15 * 10_000 and not search.at_edge
    assert any(trial.stage == 2 and trial.setting[0] > 0.05 for trial in asked)


def test_a_chance_slope_on_a_plateau_is_not_followed_far():
    search = _FinalSearch(read_ranges({"x": (1.0, 4.0)}).values(), lambda _: True, math.inf, 0.5, 8)
    running, outcomes, rounds = search.run(), None, 0
    with contextlib.suppress(StopIteration):
        while trials := running.send(outcomes):
            rounds += 1
            outcomes = [
                Outcome(1e-9 * t.setting[0] if t.stage > 1 else 0, 8, 0, True) for t in trials
            ]
    assert search.chosen and rounds < 25


def test_a_batch_of_one_is_no_edge():
    search, asked, _ = searched(lambda x: 1e3 * x, {"x": (4, 64)}, allows=lambda s: s[0] >= 1)
    assert asked[-1].setting == (1,) and not search.at_edge
