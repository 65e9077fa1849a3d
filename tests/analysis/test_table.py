"""`analysis.table`, and displays of results that are large."""

import csv
import io

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from support import ROOT, network, small

from spikesim import FirstPassage, Network, Teacher, analysis, load, plot, summary

LABELS = ["=cmd|' /C calc'!A0", "a_b & 5%", "1e3", "[x] <y>"]


@pytest.fixture
def table():
    values = {
        "estimate": [1500.0, np.inf, np.nan, 2.5],
        "low": [1400.0, 9000, 0, 2],
        "high": [1600.0, np.inf, np.inf, np.inf],
        "at_edge": [True, False, False, False],
        "diverged": [3, 0, 0, 0],
    }
    return analysis.table(
        xr.Dataset({k: ("my_label", v) for k, v in values.items()}, {"my_label": LABELS})
    )


def test_marks_stay_with_their_numbers(table):
    assert table.my_label.tolist() == LABELS
    marks = ["best at the edge; 3 diverged", "not reached: low is a bound", "not known"]
    assert table.note.tolist() == [*marks, "unbounded interval"]


def test_labels_are_text_in_csv(table):
    rows = list(csv.reader(io.StringIO(table.to_csv()), quoting=csv.QUOTE_NONNUMERIC))
    assert [row[0] for row in rows[1:]] == [f"'{LABELS[0]}", *LABELS[1:]]
    assert rows[1][1:4] == [1500, 1400, 1600] and rows[2][1] == np.inf


def test_labels_are_text_in_latex_also_after_reshaping(table):
    wide = table.pivot(index="note", columns="my_label", values="low")
    for each in table, table.set_index("my_label")[["low"]], wide:
        text = each.to_latex()
        assert r"a\_b \& 5\%" in text and r"my\_label" in text and "{}[x] $<$y$>$" in text
    assert r"1,500 & 1,400" in table.to_latex() and r"$\infty$" in table.to_latex()
    assert "a_b" in table.to_latex(escape=False)


def test_it_takes_every_estimate_and_nothing_else():
    ds = load(ROOT / "data/pretraining_separation.nc")
    tuned = analysis.samples_to_recover(ds, over="boost")
    row = analysis.table(tuned).set_index(["start", "d"]).loc["random", 400]
    cell = tuned.sel(start="random", d=400)
    assert (row.estimate, row.high, row.best) == (cell.estimate, cell.high, cell.best)
    assert len(analysis.table(analysis.recovery_probability(ds))) == 50
    assert "prefactor" in analysis.table(analysis.scaling_exponent(ds, over="boost", resamples=50))
    with pytest.raises(ValueError, match="call one of those first"):
        analysis.table(ds)


def test_a_passage_for_each_direction_is_one_more_dimension():
    ds = small(observers=[FirstPassage([0.4, 0.5], hold=5)]).run(8, seed=0)
    names = [name for name in ds if name.startswith("pass")]
    both = ds.assign({k: xr.concat([ds[k], ds[k].where(False)], "direction") for k in names})
    both["passed"] = both.passage_step.notnull()
    found = analysis.passage_quantile(both.assign_coords(direction=[0, 1])).estimate
    assert (found.sel(direction=0) == analysis.passage_quantile(ds).estimate).all()
    assert (found.sel(direction=1) == np.inf).all()
    assert summary(both).count("direction=1: recovered by 0 of 8") == 2


def test_long_lists_are_cut_short_in_summaries_and_refusals():
    model = Network("tanh", 40, 64, readout=1 / np.arange(3, 67))
    text = summary(network(model=model, steps=1).run(seed=0))
    assert "[0.333333,0.25,0.2,... 64 numbers in all ..., 0.0151515]" in text
    with pytest.raises(ValueError, match="300 numbers in all") as caught:
        FirstPassage([0.5] * 300)
    assert len(str(caught.value)) < 150


@pytest.mark.parametrize("rank, lines", [(2, 4), (12, 12)])
def test_many_neurons_are_drawn_with_few_lines(rank, lines):
    ds = network(model=Network("tanh", 40, 64, teacher=Teacher("tanh", rank)), steps=2).run(seed=0)
    ax = plot.neurons(ds, ax=Figure().subplots())
    assert len(ax.lines) == lines and "64 neurons" in ax.get_title()
    ends = [abs(line.get_ydata()[-1]) for line in ax.lines]
    assert max(ends) == abs(ds.overlap_final).max()


def test_the_legend_of_a_scaling_plot_hides_no_point():
    ds, figure = load(ROOT / "data/transfer_exponents_k3.nc"), Figure(layout="constrained")
    ax = figure.subplots()
    for probability in 0.25, 0.5:
        plot.scaling(ds, probability, over="boost", predicted=1, ax=ax)
        figure.draw_without_rendering()
        box = ax.get_legend().get_window_extent()
        points = np.concatenate([ax.transData.transform(line.get_xydata()) for line in ax.lines])
        assert not box.count_contains(points) and box.y0 >= 0
