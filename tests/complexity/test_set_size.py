"""`sample_complexity` over the size of a training set, what starts cost, and savings."""

import types

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import ndtr
from support import large_steps

from spikesim import (
    LBFGS,
    PCA,
    SGD,
    Finite,
    FirstPassage,
    Model,
    Network,
    Simulator,
    SphericalSGD,
    Table,
    TestLoss,
    Transfer,
    Uniform,
    analysis,
    load,
    plot,
    sample_complexity,
    summary,
    sweep,
)
from spikesim._complexity.search import MEASURING, read_ranges
from spikesim._complexity.sets import SmallestSet
from spikesim.plot._sweeps import overview

D = 6


def regression(data, optimizer=None, level=1e-9, noise=0.0, steps=60):
    model, watch = Model("linear", D, noise=noise, data=data), FirstPassage(level, of="test_loss")
    parts = model, Uniform(), optimizer or LBFGS(tolerance=1e-12)
    return Simulator(*parts, steps=steps, observers=[TestLoss(), watch])


@pytest.mark.slow
def test_noiseless_regression_needs_exactly_d_samples(tmp_path):
    def build(rows):
        return regression(Finite(rows), level=1e-12)

    asked = {"tune": {"rows": (3.0, 12.0)}, "replicas": 6, "seed": 0, "out": tmp_path / "set.nc"}
    ds = sample_complexity(build, {}, **asked)
    assert (ds.low, ds.estimate, ds.best_rows) == (D - 1, D, D) and ds.high <= D + 1
    assert ds.solved and not ds.at_edge and load(asked["out"]).identical(ds)
    assert sample_complexity(build, {}, if_exists="resume", **asked).identical(ds)


@pytest.mark.slow
@pytest.mark.parametrize("width, q", [(0.01, 0.5), (0.1, 0.9), (0.5, 0.5)])
def test_the_interval_holds_a_known_threshold(width, q):
    """The chance of recovery is a probit in log n. Nothing is trained."""
    rng, threshold = np.random.default_rng(0), 1234 * np.exp(width * (q == 0.9) * 1.2816)

    def interval():
        ranges = read_ranges({"n": (100, 10_000)})
        cell = types.SimpleNamespace(ranges=ranges, allows=lambda setting: True, measured={})
        goal = SmallestSet(cell, "n", q, "samples", 64)
        searching, outcomes = goal.search.run(), None
        while trials := next_trials(searching, outcomes):
            outcomes = []
            for stage, (n,), replicas, _ in trials:
                passed = rng.random(replicas) < ndtr(np.log(n / 1234) / width)
                entry = {"recovered": passed.tolist(), "labels": n, "shortfall": -n}
                outcomes.append(goal.outcome(None, entry))
                cell.measured |= {(n,): entry} if stage == MEASURING else {}
        answer = goal.answer()[1]
        low, high = {0.5: (24, 41), 0.9: (53, 63)}[q]  # the ranks of a 95% interval of 64
        return answer["at_least"][low - 1], answer["at_most"][high - 1]

    low, high = np.array([interval() for _ in range(300)]).T

    def coverage(value):
        return ((low <= value) & (value <= high)).mean()

    assert coverage(threshold) > 0.95 - 2 * np.sqrt(0.95 * 0.05 / 300)
    assert coverage(threshold * np.exp(0.03 + width)) < 0.5  # they are not simply wide


def next_trials(searching, outcomes):
    try:
        return searching.send(outcomes)
    except StopIteration:
        return None


@pytest.mark.slow
@large_steps
def test_a_size_and_a_step_size_together_agree_with_a_grid():
    def build(n, delta):
        return regression(Finite(n), SGD(delta=delta), level=0.33, noise=0.5, steps=400)

    sizes = np.geomspace(8, 64, 19).round().astype(int)
    cells = sweep(build, {"n": sizes, "delta": [0.01, 0.02, 0.04, 0.5]}, replicas=100, seed=1)
    chance = analysis.recovery_probability(cells).estimate
    least = sizes[(chance.max("delta") >= 0.5).values][0]
    ds = sample_complexity(build, {}, tune={"n": (10, 160), "delta": (0.1, 0.5)}, seed=0)
    assert ds.low < least < ds.high < 2 * ds.low and ds.best_n == ds.estimate
    assert chance.sel(delta=0.5, n=sizes[sizes <= ds.high.item()]).max() < 0.5  # untuned


@pytest.mark.slow
def test_a_tables_training_rows_are_counted_and_its_end_is_a_bound():
    rows = np.random.default_rng(0).standard_normal((60, D))
    labels = rows.sum(1)

    def build(level, n):
        table = Table(rows[:40][:n], labels[:40][:n], test=(rows[40:], labels[40:]))
        model = Network("linear", width=1, readout=1.0, data=table)
        parts = model, Uniform(), LBFGS(tolerance=1e-12, train=["weights"])
        return Simulator(*parts, steps=60, observers=[FirstPassage(level, of="test_loss")])

    ds = sample_complexity(build, {"level": [1e-9, -1]}, tune={"n": (4, 100)}, replicas=6, seed=0)
    assert ds.estimate.values.tolist() == [D, np.inf] and ds.low.values.tolist() == [D - 1, 40]


@pytest.mark.parametrize(
    "size, tune, reason",
    [
        (lambda a, b: a * b, {"a": (2, 8), "b": (2, 8)}, "both 'a' and 'b'"),
        (lambda a: 1000 // a, {"a": (2, 8)}, "shrinks as 'a' grows"),
    ],
)
def test_a_size_that_cannot_be_searched_is_refused(size, tune, reason):
    with pytest.raises(ValueError, match=reason):
        sample_complexity(lambda **values: regression(Finite(size(**values))), {}, tune=tune)


@pytest.fixture(scope="module")
def starts():
    def build(start, d, delta):
        model = Model("tanh", d, lam=1.0, eta=0.6, noise=0.5)
        source = Simulator(model, Uniform(), SphericalSGD(delta=0.2), steps=500, record=[])
        known = {"random": Uniform(), "PCA": PCA(50 * d), "transfer": Transfer(0.85, source=source)}
        parts = model, known[start], SphericalSGD(delta=delta)
        return Simulator(*parts, steps=5000, observers=[FirstPassage(0.9)])

    grid = {"start": ["random", "PCA", "transfer"], "d": [20, 40]}
    return sample_complexity(build, grid, tune={"delta": (0.1, 0.4)}, replicas=8, seed=0)


@pytest.mark.slow
def test_the_result_the_table_and_the_figures_say_what_the_start_cost(starts):
    table = analysis.table(starts)
    assert table.unlabelled_samples.tolist() == [0, 0, 1000, 2000, 0, 0]
    assert table.source_samples.tolist() == [0, 0, 0, 0, 500, 500]
    assert "source_samples" not in analysis.table(starts.sel(start="PCA"))
    assert "2,000" in summary(starts)
    legend = str(plot.scaling(starts, ax=Figure().subplots()).get_legend_handles_labels()[1])
    assert "PCA + 1,000 to 2,000 unlabelled:" in legend and "+ 500 source labels:" in legend
    overview(starts.sel(d=20), ax := Figure().subplots())
    assert [text.get_text() for text in ax.texts] == [
        "",
        "+ 1,000 unlabelled",
        "+ 500 source labels",
    ]


def test_methods_side_by_side(starts):
    table = analysis.table(starts, across="start", baseline="random")
    scratch, transfer = (starts.estimate.sel(start=k).values for k in ("random", "transfer"))
    assert table.index.tolist() == [20, 40] and "saving" not in table["random"]
    np.testing.assert_allclose(table["transfer", "saving"], scratch / transfer)
    assert "source_samples" in table["transfer"] and "source_samples" not in table["PCA"]
    assert r"saving\_low" in table.to_latex() and '"transfer"' in table.to_csv()
    assert len(analysis.table(starts.sel(d=20), across="start")) == 1
    for options, reason in [
        ({"across": "method"}, "across must be one of"),
        ({"baseline": "scratch"}, "start has .'random'"),
        ({"across": "d", "baseline": "random"}, "d has .20, 40"),
    ]:
        with pytest.raises(ValueError, match=reason):
            analysis.table(starts, **options)
    with pytest.raises(ValueError, match="only a count"):
        analysis.table(analysis.scaling_exponent(starts), baseline="random")


def test_the_interval_of_a_saving_holds_the_true_ratio():
    times = np.sort(np.random.default_rng(0).lognormal(0, 0.7, (1000, 2, 64))) * [[3], [1]]
    ends = {"low": times[..., 23], "estimate": times[..., 31], "high": times[..., 40]}
    ds = xr.Dataset({k: (("trial", "way"), v) for k, v in ends.items()}, {"way": ["old", "new"]})
    new = analysis.table(ds, across="way", baseline="old")["new"]
    covered = [((new.saving_low < ratio) & (ratio < new.saving_high)).mean() for ratio in (3, 5)]
    assert covered[0] > 0.95 - 2 * np.sqrt(0.95 * 0.05 / 1000) and covered[1] < 0.5

    ds.estimate[0, 0] = ds.high[0, 0] = np.inf  # the baseline was not reached
    bound = analysis.table(ds.isel(trial=0), baseline="old").iloc[1]
    assert bound.saving == np.inf and bound.saving_low == pytest.approx(
        ds.low[0, 0] / ds.high[0, 1]
    )
