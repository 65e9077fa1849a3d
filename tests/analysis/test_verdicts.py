"""Only a passage that lasts is a recovery, and a replica that diverged is the worst."""

import attrs
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from support import large_steps, small

from spikesim import (
    SGD,
    Every,
    Finite,
    FirstPassage,
    Fixed,
    Model,
    Network,
    PopulationLoss,
    Simulator,
    SphericalSGD,
    SpikesimError,
    plot,
    summary,
    sweep,
)
from spikesim._cli import main
from spikesim.analysis import (
    passage_quantile,
    recovery_probability,
    samples_to_recover,
    scaling_exponent,
)
from spikesim.plot._sweeps import overview

pytestmark = large_steps
NOISY = Simulator(Model("tanh", 10, noise=1.0), Fixed(0.3), SphericalSGD(0.02), steps=400)


def last_stay(beyond, steps):
    """The first of the steps from which `beyond` is true to the end."""
    since = np.inf
    for step, true in zip(steps, beyond, strict=True):
        since = min(since, step) if true else np.inf
    return since


def each_replica(ds, unit="steps"):
    alone = ds.rename(replica="one").expand_dims(replica=[0])
    return passage_quantile(alone, unit=unit).estimate.transpose("one", ...)


@settings(max_examples=25)
@given(st.lists(st.integers(-3, 3), min_size=2, max_size=9), st.booleans(), st.booleans())
def test_any_path_recovers_where_its_last_stay_begins(path, fall, ignored):
    levels, steps = np.array([0.5, 1.5]), np.arange(len(path))
    seen = np.abs(path) if ignored else np.array(path)
    beyond = [seen <= level if fall else seen >= level for level in levels]
    touch = np.array([steps[b][0] if b.any() else np.nan for b in beyond])
    ds = xr.Dataset(
        {
            "m1": ("step", np.array(path, float)),
            "m1_final": float(path[-1]),
            "status": "completed",
            "steps_done": steps[-1],
            "passed": ("level", np.isfinite(touch)),
            "passage_step": ("level", touch),
        },
        {
            "step": steps,
            "level": levels,
            "passage_direction": "fall" if fall else "rise",
            "passage_sign": "ignored" if ignored else "counts",
        },
    )
    assert passage_quantile(ds).estimate.values.tolist() == [last_stay(b, steps) for b in beyond]


@pytest.mark.parametrize("of", [None, "population_loss"])
def test_a_noisy_run_recovers_only_where_it_stays(of):
    watch = FirstPassage([1.05, 1.15], below=True, of=of) if of else FirstPassage([0.6, 0.85])
    ds = attrs.evolve(NOISY, observers=[PopulationLoss(), watch], record=Every(1)).run(40, 0)
    beyond = (ds[of] <= ds.level if of else ds.m1 >= ds.level).transpose("replica", "level", "step")
    expected = np.apply_along_axis(lambda b: float(last_stay(b, ds.step.values)), -1, beyond.values)
    assert (np.isinf(expected) & ds.passed.values).any()
    assert (np.isfinite(expected) & (expected > ds.passage_step.values)).any()
    np.testing.assert_array_equal(each_replica(ds), expected)
    np.testing.assert_array_equal(recovery_probability(ds).estimate, np.isfinite(expected).mean(0))
    stayed, touched = np.isfinite(expected).sum(0), ds.passed.sum("replica").values
    hard = stayed.argmin()
    assert f"; {touched[hard] - stayed[hard]} more only touched it" in summary(ds)


def test_a_late_recovery_has_spent_the_samples_of_its_own_step():
    model = Network("tanh", 10, noise=1.0, data=Finite(100))
    watch = FirstPassage(0.7)
    ds = Simulator(model, Fixed(0.3), SGD(0.1, batch=3), steps=400, observers=[watch]).run(40, 0)
    steps = each_replica(ds).values
    late = np.isfinite(steps) & (steps > ds.passage_step.values)
    spent = ds.samples.sel(step=steps[late].astype(int)).values
    assert spent.min() < spent.max() == 100
    np.testing.assert_array_equal(each_replica(ds, "samples")[late], spent)


def test_an_unfinished_replica_may_yet_fall_back():
    ds = small(observers=[FirstPassage(0.31)]).run(3, 0)
    ds["status"] = ds.status.copy(data=["completed", "completed", "unfinished"])
    assert ds.passed.all() and recovery_probability(ds).undecided == 1
    assert recovery_probability(ds.assign_coords(passage_hold=5)).estimate == 1


def test_a_selection_that_hides_what_lasted_is_refused():
    ds = small(observers=[FirstPassage([0.4, 0.5])]).run(3, 0)
    assert (recovery_probability(ds.isel(step=0)).estimate == 1).all()
    for piece in ds.sel(level=0.5, drop=True), ds.drop_vars(["m1", "m1_final"]):
        with pytest.raises(SpikesimError, match="whether its passages lasted"):
            recovery_probability(piece)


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
    found, held = samples_to_recover(ds), samples_to_recover(tuning(hold=1000).isel(d=0))
    assert touches.idxmin() > found.best == held.best and touches.min() < found.low
    assert found.low <= held.high and held.low <= found.high


@pytest.mark.parametrize("options", [{"stop": True}, {"record": []}, {"record": Every(500)}])
def test_tuning_is_refused_where_nothing_tells_what_lasted(options, tmp_path, capsys):
    ds = tuning(dimensions=(10, 11, 12), **options)
    for tune in samples_to_recover, scaling_exponent, plot.scaling:
        with pytest.raises(SpikesimError, match=r"cannot tune delta for d=10.*hold=steps"):
            tune(ds)
    assert np.isfinite(scaling_exponent(ds.sel(delta=0.2), resamples=10).estimate)
    assert "cannot tune delta" in summary(ds) and "d^" not in summary(ds)
    ds.to_netcdf(tmp_path / "sweep.nc")
    assert main(["plot", str(tmp_path / "sweep.nc")]) == 0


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
    ds["score"] = 1 - ds.population_loss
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
    ds = sweep(lambda **_: small(), {"lost": range(6), "copy": range(5)}, replicas=8, seed=0)
    overview(with_divergence(ds, ds.replica < ds.lost), ax := Figure().subplots())
    coloured, black = (~mesh.get_array().mask for mesh in ax.collections)
    assert (black == (np.arange(6) >= 4)).all() and (coloured == ~black).all()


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
