"""A touch of the level is no recovery, and a replica that diverged is the worst."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import large_steps, small

from spikesim import (
    SGD,
    Every,
    FirstPassage,
    Fixed,
    Model,
    Network,
    PopulationLoss,
    Simulator,
    SphericalSGD,
    plot,
    summary,
    sweep,
)
from spikesim.analysis import (
    passage_quantile,
    recovery_probability,
    samples_to_recover,
)
from spikesim.plot._sweeps import overview

pytestmark = large_steps


def blowing_up(**options):
    parts = Network("hermite2", 5), Fixed(0.5), SGD(delta=0.5)
    return Simulator(*parts, steps=2000, observers=[FirstPassage(0.8, **options)]).run(200, 0)


@pytest.mark.parametrize("hold", [0, 1])
def test_replicas_that_diverge_have_not_recovered(hold):
    ds = blowing_up(hold=hold)
    chance = recovery_probability(ds)
    assert (chance.estimate, chance.diverged) == (0, 200)
    assert passage_quantile(ds, 0.01).estimate == np.inf
    assert "recovered by 0 of 200" in summary(ds) and "median diverged" in summary(ds)


def test_an_older_file_s_passage_at_a_huge_norm_is_a_divergence():
    parts = Network("tanh", 5), Fixed(0.5), SGD(delta=0.5)
    ds = Simulator(*parts, steps=2000, observers=[FirstPassage(0.8, stop=True)]).run(4, 0)
    ds.norm_final[0] = 1e148
    assert recovery_probability(ds).estimate == 0.75
    assert "1 diverged, 3 stopped" in summary(ds)


def tuning(record=None, dimensions=(10,), **options):
    def build(d, delta):
        parts = Model("tanh", d, noise=0.5), Fixed(0.3), SphericalSGD(delta=delta)
        watch = FirstPassage(0.8, **options)
        return Simulator(*parts, steps=2000, observers=[watch], record=record)

    grid = {"d": list(dimensions), "delta": [0.1, 0.2, 0.4, 0.8, 1.6, 3.2]}
    return sweep(build, grid, replicas=101, seed=0)


def test_tuning_passes_over_step_sizes_that_only_touch_the_level():
    ds = tuning().isel(d=0)
    touches = ds.passage_samples.fillna(np.inf).median("replica")
    needed, share = samples_to_recover(ds), recovery_probability(ds).estimate
    assert touches.idxmin() > needed.best and touches.min() < needed.estimate
    assert samples_to_recover(ds.sel(delta=touches.idxmin())).low > needed.high
    assert share.sel(delta=touches.idxmin()) < 0.5 < share.sel(delta=needed.best)


@pytest.mark.parametrize("options", [{"stop": True}, {"record": []}, {"record": Every(500)}])
def test_tuning_depends_neither_on_stopping_nor_on_the_records(options):
    usual, other = (samples_to_recover(tuning(**changes)) for changes in ({}, options))
    assert (usual.best, usual.estimate) == (other.best, other.estimate)


def with_divergence(ds, lost):
    """As if these replicas had diverged at step 100."""
    ds = ds.assign(status=ds.status.where(~lost, "diverged"))
    ds["steps_done"] = ds.steps_done.where(~lost, 100)
    for name in {"m1", "population_loss", "score"} & set(ds):
        ds[name] = ds[name].where(~lost | (ds.step < 100))
    return ds.assign(m1_final=ds.m1_final.where(~lost))


def test_a_cell_s_median_counts_those_that_diverged_as_the_worst():
    ds = sweep(lambda lost: small(), {"lost": [0, 2, 5]}, replicas=8, seed=0)
    ds = with_divergence(ds, ds.replica < ds.lost)
    rows = [" ".join(line.split()) for line in summary(ds).splitlines()]
    median = np.median([-1, -1, *ds.m1_final.sel(lost=2).values[2:]])
    assert rows[-2:] == [f"2 2 of 8 {median:.4g}", "5 5 of 8 diverged"]
    run = small().run(8, ds.seed.sel(lost=2).item())
    shown = summary(with_divergence(run, run.replica < 2))
    assert f"median {median:.4g}, 10% to 90%: diverged to" in shown


@pytest.mark.parametrize(("name", "worst"), [("m1", -9), ("population_loss", 9), ("score", -9)])
def test_a_band_counts_those_that_diverged_as_the_worst(name, worst):
    ds = small(observers=[PopulationLoss()]).run(9, 0)
    ds["score"] = (1 - ds.population_loss).assign_attrs(better="high")
    ax = plot.trajectories(with_divergence(ds, ds.replica < 3), name, ax=Figure().subplots())
    median, before = ax.lines[0].get_ydata(), ds.step.values < 100
    np.testing.assert_array_equal(median[before], ds[name].median("replica")[before])
    assert median[-1] == np.median([worst] * 3 + ds[name].values[3:, -1].tolist())
    assert (ax.collections[0].get_paths()[0].vertices[:, 1] / worst).max() > 1
    assert max(map(abs, ax.get_ylim())) < 2
    assert ax.get_legend().get_texts()[0].get_text() == "median (3 of 9 diverged)"
    most = plot.trajectories(with_divergence(ds, ds.replica < 5), name, ax=Figure().subplots())
    assert np.isfinite(most.lines[0].get_ydata()).tolist() == before.tolist()


@pytest.mark.parametrize("draw", [plot.recovery_curve, plot.passage_times, plot.recovery_map])
def test_cells_with_a_divergence_are_marked(draw):
    grid = {"lost": [0, 2, 5], "copy": [0, 1]}
    ds = sweep(lambda **_: small(observers=[FirstPassage(0.5)]), grid, replicas=8, seed=0)
    ax = draw(with_divergence(ds, ds.replica < ds.lost), "lost", ax=Figure().subplots())
    crosses = [x for line in ax.lines if line.get_marker() == "x" for x in line.get_xdata()]
    assert sorted(crosses) == [2, 2, 5, 5]
    assert [text.get_text() for text in ax.get_legend().get_texts()].count("replicas diverged") == 1


def test_a_map_gives_no_value_s_colour_to_a_median_that_diverged():
    ds = sweep(lambda **_: small(), {"lost": range(10), "copy": range(9)}, replicas=8, seed=0)
    overview(with_divergence(ds, ds.replica < ds.lost), ax := Figure().subplots())
    coloured, black = (~mesh.get_array().mask for mesh in ax.collections)
    assert (black == (np.arange(10) >= 4)).all() and (coloured == ~black).all()


def test_m1_is_summed_up_by_its_size_where_the_model_cannot_tell_its_sign():
    def build(m1):
        return Simulator(Model("abs", 10), Fixed(m1), SphericalSGD(0.01), steps=500)

    run = build(-0.5).run(5, 0).assign_coords(target_sign="ignored")
    size = abs(run.m1_final).median().item()
    assert f"final |m1|   median {size:.4g}" in summary(run) and (run.m1_final < 0).all()
    ax = plot.flow(run, plot.trajectories(run, ax=Figure().subplots()))
    assert ax.lines[0].get_ydata()[-1] == size and "|m_1|" in ax.get_ylabel()
    assert all(line.get_ydata()[0] == pytest.approx(0.5) for line in ax.lines)
    cells = sweep(lambda start: build(start), {"start": [-0.5, -0.6]}, replicas=3, seed=0)
    *_, heading, first, second = summary(
        cells.assign_coords(target_sign=("start", ["ignored", "counts"]))
    ).splitlines()
    assert "|m1|" in heading and float(first.split()[-1]) > 0 > float(second.split()[-1])
