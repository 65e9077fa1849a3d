"""Resuming: only what is missing, the same bits, and nothing lost."""

import os
import runpy
import signal
from pathlib import Path

import attrs
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import large_steps, python, small
from sweep.cells import Recording, assert_is_the_run, build

from spikesim import FromRun, Observer, SpikesimError, SpikesimWarning, load, resume, sweep
from spikesim._storage import disk

pytestmark = large_steps


@pytest.fixture
def out(tmp_path):
    return tmp_path / "sweep.nc"


def again(out, grid, builder=build, **options):
    return sweep(builder, grid, out=out, if_exists="resume", **options)


def test_only_missing_cells_and_replicas_are_computed(out):
    seed = sweep(build, {"d": [10, 20]}, replicas=2, out=out).attrs["seed"]
    with Recording() as executor:
        ds = again(out, {"d": [30, 20, 10]}, replicas=3, executor=executor)
        computed = [(task.simulator.model.d, task.numbers) for task in executor.tasks]
        assert computed == [(30, range(3)), (20, range(2, 3)), (10, range(2, 3))]
        xr.testing.assert_identical(
            again(out, {"d": [30, 20, 10]}, replicas=3, executor=executor), ds
        )
        assert len(executor.tasks) == 3
    xr.testing.assert_identical(ds, sweep(build, {"d": [30, 20, 10]}, replicas=3, seed=seed))


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)


@pytest.mark.slow
@settings(max_examples=6)
@given(
    st.lists(
        st.tuples(some(5, 8, 12), some(0.2, 1), st.integers(1, 3), st.booleans()),
        min_size=2,
        max_size=3,
    )
)
def test_no_order_of_resumes_loses_or_changes_anything(tmp_path_factory, requests):
    out, results = tmp_path_factory.mktemp("resumes") / "sweep.nc", []
    for ds, etas, replicas, flipped in requests:
        grid = {"eta": etas, "d": ds} if flipped else {"d": ds, "eta": etas}
        results.append(again(out, grid, replicas=replicas, seed=0))
        xr.testing.assert_identical(results[-1], sweep(build, grid, replicas=replicas, seed=0))
    stored = load(out)
    for result in results:
        kept = stored.sel(d=result.d, eta=result.eta, replica=result.replica)
        # The file pads these two to its longest cell.
        kept = kept.isel({dim: slice(result.sizes[dim]) for dim in ("record", "look_word")})
        xr.testing.assert_equal(kept.transpose(*result.m1.dims, ...), result)


def test_a_value_that_differs_by_rounding_is_the_stored_cell(out):
    ds = sweep(build, {"eta": [1 / 3]}, seed=0, out=out)
    assert 1 - 2 / 3 != 1 / 3
    xr.testing.assert_identical(again(out, {"eta": [1 - 2 / 3]}), ds)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"builder": lambda d: build(d, eta=0.7)}, "cell d=10, model.eta was 0.6 and is now 0.7"),
        ({"builder": lambda d: attrs.evolve(build(d), steps=99)}, "steps was 100 and is now 99"),
        ({"builder": lambda d: attrs.evolve(build(d), engine="dense")}, "engine was auto"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"common_seed": True}, "common_seed was False"),
        ({"grid": {"d": [10], "eta": [0.6]}}, "names were"),
    ],
)
def test_a_different_experiment_is_refused(out, change, message):
    sweep(build, {"d": [10]}, seed=0, out=out)
    before = out.read_bytes()
    with pytest.raises(SpikesimError, match=message):
        again(out, **{"grid": {"d": [10, 20]}} | change)
    assert out.read_bytes() == before


def test_other_ways_to_resume_say_what_to_do(out, tmp_path):
    sweep(build, {"d": [10]}, seed=0, out=out).to_netcdf(tmp_path / "copy.nc")
    with pytest.raises(SpikesimError, match="call sweep again"):
        resume(out)
    with pytest.raises(SpikesimError, match="another program saved it"):
        again(tmp_path / "copy.nc", {"d": [10]})


def is_broken(d):
    """The fault lies outside the experiment, whose code may not change."""
    return str(d) in os.environ.get("BROKEN", "").split()


class Fragile(Observer):
    def observe(self, model, overlaps):
        if is_broken(model.d) and overlaps.step.max() > 50:
            raise RuntimeError("out of luck")
        return {}


def fragile(d):
    if is_broken(-d):
        raise KeyError("no such d")
    return attrs.evolve(build(d), observers=[Fragile()])


@pytest.fixture
def broken(monkeypatch):
    return lambda *ds: monkeypatch.setenv("BROKEN", " ".join(map(str, ds)))


def test_failed_cells_are_reported_and_retried(out, broken, short_tasks, tiny_slices):
    grid = {"d": [10, 20, 30]}
    whole = sweep(fragile, grid, replicas=2, seed=0)
    broken(10, -30)
    with pytest.warns(SpikesimWarning, match="2 of 3 cells failed") as caught:
        ds = again(out, grid, fragile, replicas=2, seed=0)
    assert len(caught) == 1
    assert ds.status.values.tolist() == [
        [status] * 2 for status in ("failed", "completed", "failed")
    ]
    assert "out of luck" in ds.error.sel(d=10).item()
    assert "no such d" in ds.error.sel(d=30).item()
    assert_is_the_run(ds.sel(d=20), fragile(20))
    xr.testing.assert_identical(load(out), ds)
    broken()
    xr.testing.assert_identical(again(out, grid, fragile, replicas=2), whole)


@pytest.mark.parametrize("fault", [10, -10])
def test_a_failure_keeps_the_replicas_that_were_stored(out, broken, fault):
    first = again(out, {"d": [10, 20]}, fragile, replicas=2, seed=0)
    broken(fault)
    with pytest.warns(SpikesimWarning, match="1 of 2 cells failed"):
        again(out, {"d": [10, 20]}, fragile, replicas=3)
    assert load(out).status.sel(d=10).values.tolist() == ["completed", "completed", "failed"]
    xr.testing.assert_identical(load(out).m1.isel(replica=[0, 1]), first.m1)


def test_a_failed_cell_may_be_mended(out, broken, short_tasks, tiny_slices):
    broken(10)
    with pytest.warns(SpikesimWarning, match="failed"):
        again(out, {"d": [10]}, fragile, seed=0)
    assert_is_the_run(again(out, {"d": [10]}).sel(d=10), build(10))


def test_replicas_are_not_added_from_another_parent(out, tmp_path):
    def child(n):
        return small(initializer=FromRun(tmp_path / "parent.nc"), steps=n)

    small().run(2, 0, out=tmp_path / "parent.nc")
    again(out, {"n": [5]}, child, seed=0)
    small().run(2, 1, out=tmp_path / "parent.nc", if_exists="overwrite")
    with pytest.raises(ValueError, match="no longer the run that this one started from"):
        again(out, {"n": [5]}, child, replicas=2)
    assert load(out).status.values.tolist() == [["completed"]]


def test_a_full_disk_loses_nothing(out, monkeypatch):
    first = sweep(build, {"d": [10]}, seed=0, out=out)
    write = disk._write

    def write_little(file, tasks):
        if sum(map(len, tasks)) > 100:
            raise OSError(28, "No space left on device")
        write(file, tasks)

    monkeypatch.setattr(disk, "_write", write_little)
    with pytest.raises(SpikesimError, match="disk is full") as caught:
        again(out, {"d": [10, 20]})
    assert caught.value.dataset.sizes["d"] == 2
    xr.testing.assert_identical(load(out), first)


@pytest.fixture(scope="module")
def script():
    path = Path(__file__).with_name("interrupted.py")
    run = runpy.run_path(path)["run"]
    return path, run, run()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT", "SIGTERM"])
def test_a_sweep_that_is_ended_midway_goes_on_where_it_was(out, script, name):
    path, run, whole = script
    ended = python(path, name, out, check=False)
    assert ended.returncode == -signal.Signals[name], ended.stderr
    killed = name == "SIGKILL"
    assert bool(list(out.parent.glob("*.parts/*.npz"))) or not killed
    assert ("if_exists='resume'" in ended.stderr) != killed

    partial = load(out)
    assert (partial.status.sel(d=[20, 40]) == "unfinished").all()
    assert (partial.steps_done.sel(d=20) > 0).all()
    reached = (partial.step <= partial.steps_done) & (partial.steps_done > 0)
    xr.testing.assert_equal(partial.twice, whole.twice.where(reached))
    with Recording() as executor:
        xr.testing.assert_identical(run(out=out, if_exists="resume", executor=executor), whole)
    assert all(task.checkpoint.has_begun for task in executor.tasks if task.simulator.model.d == 20)
    assert [file.name for file in out.parent.iterdir()] == [out.name]
