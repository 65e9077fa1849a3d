"""Plots, `show` and `plot`: what they draw and say is what the analysis finds."""

import numpy as np
import pytest
import xarray as xr
from analysis.synthetic import power_law, result
from matplotlib.figure import Figure
from support import large_steps, small

from spikesim import (
    FirstPassage,
    Loss,
    Model,
    PopulationLoss,
    SphericalSGD,
    SpikesimError,
    analysis,
    merge,
    plot,
    summary,
    sweep,
)
from spikesim.plot._sweeps import overview
from spikesim.theory._neuron.theorems import SampleExponent


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()  # text that matplotlib cannot set raises here


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_recovery_curves_are_sorted_and_leave_gaps(ax):
    times = [[[1, 2], [1, 99], [99, 99]], [[1, 2], [1, 99], [1, 2]]]
    ds = result(times, 10, kind=["$\\bad$", "[b]"], start=[0.3, 0.2, 0.1])
    ds.status[1, 1, 1] = "failed"
    plot.recovery_curve(ds.assign_attrs(approximation="leaps"), ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[0.1, 0], [0.2, 0.5], [0.3, 1]])
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), [1, np.nan, 1])
    assert legend(ax) == ["kind = \\$\\bad\\$", "kind = [b]"]
    assert "approximate" in ax.texts[0].get_text()


def test_the_map_puts_each_cell_at_its_values(ax):
    ds = result([[[1], [99], [1]], [[99], [99], [1]]], 10, eta=[0.4, 0.2], n=[10, 100, 1000])
    ds.status[1, 0] = "failed"
    plot.recovery_map(ds, "n", ax=ax)
    mesh = ax.collections[0]
    np.testing.assert_array_equal(mesh.get_array().filled(np.nan), [[np.nan, 0, 1], [1, 0, 1]])
    np.testing.assert_allclose(mesh.get_coordinates()[0, :, 0], 10 ** np.arange(0.5, 4))
    np.testing.assert_allclose(mesh.get_coordinates()[:, 0, 1], [0.1, 0.3, 0.5])
    assert (ax.get_xscale(), ax.get_yscale(), legend(ax)) == ("log", "linear", ["not known"])
    assert ax.collections[1].get_zorder() < mesh.get_zorder()  # the hatching hides no cell


def test_a_censored_quantile_is_drawn_as_a_bound(ax):
    plot.passage_times(result([[5] * 9, [99] * 9], 10, delta=[1, 2]), ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [5, np.nan])
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), [[2, 11]])
    assert legend(ax) == ["more than this"]


def test_the_fitted_and_the_predicted_slope(ax):
    ds = power_law(np.random.default_rng(0), 1.5, 9, spread=0, trials=2)
    plot.scaling(ds.assign_attrs(approximation="leaps"), predicted=1 + ds.trial, ax=ax)
    slopes = [np.polyfit(*np.log(line.get_xydata()).T, 1)[0] for line in ax.lines]
    np.testing.assert_allclose(slopes, [1.5, 1.5, 1, 1.5, 1.5, 2])
    assert legend(ax)[1] == "trial = 1: slope 1.50 [1.50, 1.50], predicted 2"
    assert ax.get_xscale() == ax.get_yscale() == "log"
    assert "approximate" in ax.texts[0].get_text()


@pytest.mark.parametrize(("value", "ending"), [(2.0, ", predicted 2"), (np.inf, "1.50]")])
def test_the_predicted_slope_may_be_theory_s_answer(ax, value, ending):
    ds = power_law(np.random.default_rng(0), 1.5, 9, spread=0, trials=2).isel(trial=0)
    plot.scaling(ds, predicted=SampleExponent(value, "a theorem"), ax=ax)
    assert legend(ax)[0].endswith(ending)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: plot.recovery_map(ds), "two dimensions"),
        (lambda ds: plot.recovery_map(ds.isel(trial=0), "d", "d"), "y must be one of 'delta'"),
        (lambda ds: plot.recovery_curve(ds, "d"), "25 curves"),
        (lambda ds: plot.passage_times(ds.isel(trial=0, d=0, delta=0)), "needs a sweep"),
        (lambda ds: plot.scaling(ds, predicted=ds.delta), "predicted may vary only"),
    ],
)
def test_refused(call, message):
    with pytest.raises(SpikesimError, match=message):
        call(power_law(np.random.default_rng(0), 1.5, 9, spread=0, trials=5))


def build(d=20, delta=0.2, watch=0.6, name="a"):
    if name == "$broken$":
        raise ValueError("no [such] name")
    observers = [FirstPassage(watch, stop=True, hold=5)] if watch else []
    optimizer = SphericalSGD(delta=delta)
    return small(model=Model("tanh", d), optimizer=optimizer, steps=40 * d, observers=observers)


@large_steps
def test_show_tells_of_each_cell():
    ds = sweep(build, {"d": [10, 20, 40], "name": ["a", "$broken$"]}, replicas=5, seed=0)
    lines = [" ".join(line.split()) for line in summary(ds).splitlines()]
    assert "replicas 15 failed, 15 stopped" in lines
    assert "failed d=10, name=$broken$: ValueError: no [such] name" in lines
    cell = ds.sel(d=20, name="a")
    passage = f"{cell.passage_step.median():,.0f}"  # which is held, so it is the labels needed too
    assert f"20 a 0.6 5 of 5 {passage} {passage} {cell.m1_final.median():.4g}" in lines
    assert "20 $broken$ - - - - -" in lines
    assert any(line.startswith("scaling samples needed ~ d^") for line in lines)


@pytest.mark.parametrize("draw", [plot.scaling, plot.passage_times, plot.recovery_curve])
@pytest.mark.parametrize("status", ["unfinished", "completed"])
@pytest.mark.filterwarnings("ignore::spikesim.SpikesimWarning")
def test_a_sweep_with_nothing_positive_to_draw_still_spans_its_grid(draw, status, ax):
    ds = result(np.full((3, 8), 0 if status == "completed" else 99), 10, d=[10, 100, 1000])
    ds.status[:] = status
    low, high = draw(ds, ax=ax).get_xlim()
    assert 0 < low <= 10 and high >= 1000


def test_a_sweep_says_what_its_level_is_of():
    def by_loss(hold):
        watch = FirstPassage(0.05, of="population_loss", hold=hold)
        return small(observers=[PopulationLoss(), watch])

    shown = summary(sweep(by_loss, {"hold": [0, 20]}, replicas=2, seed=0))
    assert "of population_loss, watched" in shown and "held for 20 steps" in shown


def test_only_the_built_in_square_loss_goes_without_saying():
    def model_line(loss):
        return summary(small(model=Model("tanh", 20, loss=loss), steps=0).run(1, 0)).split("\n")[0]

    assert "loss" not in model_line("square")
    assert "loss = square" in model_line(Loss("square", lambda f, y: (f - y) ** 4))


@pytest.mark.slow
@large_steps
@pytest.mark.parametrize(
    ("grid", "shown"),
    [
        ({"d": [20]}, "overlap with the target"),
        ({"d": [10, 20, 40], "delta": [0.1, 0.2]}, "labelled samples"),
        ({"d": [10, 20, 40], "delta": [0.1], "watch": [[0.5, 0.6]]}, "labelled samples"),
        ({"d": [10, 20, 40], "delta": [1e-6, 2e-6], "name": ["a", "b"]}, "probability"),
        ({"d": [10, 20], "delta": [0.1, 0.2], "name": ["a", "$broken$"]}, "probability"),
        ({"delta": [0.1, 0.2, 0.3, 0.4, 0.5], "name": list("abcde")}, "probability"),
        ({"watch": [0, 0.5]}, "probability"),
        ({"watch": [0], "d": [10, 20], "name": ["a", "$broken$"]}, "median final"),
        ({"watch": [0], "d": range(10, 15), "name": list("abcde")}, "median final"),
    ],
)
def test_any_sweep_can_be_shown_and_drawn(ax, grid, shown):
    ds = sweep(build, grid, replicas=3, seed=0)
    assert f"{ds.error.size} cells of 3 replicas" in summary(ds)
    overview(ds, ax)
    assert any(shown in each.get_ylabel() for each in ax.figure.axes)


def test_looking_at_a_result_leaves_it_as_it_was(ax):
    ds = merge(
        small(model=Model("tanh", d), observers=[FirstPassage(0.31)]).run(replicas, seed=0)
        for d, replicas in [(10, 3), (20, 4)]
    )
    before = ds.copy(deep=True)
    analysis.recovery_probability(ds)
    analysis.passage_quantile(ds)
    plot.recovery_curve(ds, ax=ax)
    summary(ds)
    xr.testing.assert_identical(ds, before)
