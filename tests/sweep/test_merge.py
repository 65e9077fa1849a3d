"""Shards, and results that were made apart."""

import errno
import os
import shutil

import attrs
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, large_steps, network, small
from sweep.cells import assert_is_the_run, build

from spikesim import (
    PCA,
    SGD,
    Every,
    FirstPassage,
    FromRun,
    Model,
    Network,
    PopulationLoss,
    Pretrained,
    Simulator,
    SphericalSGD,
    SpikesimError,
    SpikesimWarning,
    analysis,
    load,
    merge,
    resume,
    summary,
    sweep,
)
from spikesim._cli import main
from spikesim._sweep.axes import Shard

pytestmark = large_steps
GRID = {"d": [10, 20, 30], "eta": [0.3, 0.6]}
PASSING = small(observers=[FirstPassage(0.31)], record=[])


def mixed(kind):
    """Cells of different shapes, levels, observers and stages."""
    narrow = Network("tanh", 40, 2, lam=1.0, eta=0.5)
    return {
        "neuron": small(initializer=PCA(50), observers=[FirstPassage([0.5, 0.7])]),
        "narrow": network(model=narrow, observers=[PopulationLoss()], record=Every(50)),
        "stages": network(
            initializer=Pretrained(network(record=[])), observers=[FirstPassage(0.4)]
        ),
    }[kind]


def shards(folder, count, build=build, grid=GRID, **options):
    options = {"replicas": 5, "seed": 1} | options
    paths = [folder / f"shard{index}.nc" for index in range(count)]
    made = [
        sweep(build, grid, shard=(k, count), out=path, **options) for k, path in enumerate(paths)
    ]
    return paths, made


@given(st.integers(1, 30), st.integers(1, 12), st.integers(1, 20))
def test_every_replica_is_in_one_shard(count, cells, replicas):
    shares = [
        [Shard(k, count).share(c, cells, replicas) for c in range(cells)] for k in range(count)
    ]
    for cell in zip(*shares, strict=True):
        assert sorted(replica for share in cell for replica in share) == [*range(replicas)]
    assert cells * replicas < count or all(any(own) for own in shares)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "grid", "count"),
    [
        (build, GRID, 4),
        (build, {"d": [10]}, 3),
        (mixed, {"kind": ["neuron", "narrow", "stages"]}, 4),
    ],
)
def test_merged_shards_are_the_whole_sweep(build, grid, count, tmp_path):
    whole = sweep(build, grid, replicas=5, seed=1, out=tmp_path / "whole.nc")
    paths, made = shards(tmp_path, count, build, grid)
    assert all((shard.status == "unfinished").any() for shard in made)
    xr.testing.assert_identical(merge(made), whole)
    xr.testing.assert_identical(merge(paths[::-1], tmp_path / "all.nc"), whole)
    xr.testing.assert_identical(load(tmp_path / "all.nc", 0), load(tmp_path / "whole.nc", 0))
    more = sweep(build, grid, replicas=6, out=tmp_path / "all.nc", if_exists="resume")
    xr.testing.assert_identical(more, sweep(build, grid, replicas=6, seed=1))


def test_a_missing_shard_is_named_and_can_come_later(tmp_path):
    paths, _ = shards(tmp_path, 3)
    with pytest.warns(SpikesimWarning, match=r"shard\(s\) 1 are missing"):
        merge(paths[::2], tmp_path / "some.nc")
    whole = sweep(build, GRID, replicas=5, seed=1)
    xr.testing.assert_identical(merge([tmp_path / "some.nc", paths[1]]), whole)


def test_shards_that_were_resumed_on_a_larger_grid(tmp_path):
    shards(tmp_path, 3)
    grid = GRID | {"eta": [0.3, 0.6, 0.9]}
    paths, _ = shards(tmp_path, 3, grid=grid, replicas=7, if_exists="resume")
    xr.testing.assert_identical(merge(paths), sweep(build, grid, replicas=7, seed=1))


def test_a_cell_that_failed_in_one_shard_is_failed_in_the_whole(tmp_path):
    grid = {"d": [10, 2, 20]}
    paths, _ = shards(tmp_path, 2, grid=grid)
    xr.testing.assert_identical(merge(paths), sweep(build, grid, replicas=5, seed=1))


def test_a_cell_s_steps_grow_as_a_run_s_do(tmp_path):
    def lasting(steps):
        return lambda kind: attrs.evolve(mixed(kind), steps=steps, record=Every(50))

    grid, options = {"kind": ["neuron", "stages"]}, {"replicas": 2, "seed": 0}
    sweep(lasting(100), grid, out=tmp_path / "s.nc", **options)
    grown = sweep(lasting(250), grid, out=tmp_path / "s.nc", if_exists="resume", **options)
    xr.testing.assert_identical(grown, sweep(lasting(250), grid, **options))


@pytest.mark.parametrize("saved", [False, True])
def test_runs_of_one_experiment_pool_their_replicas(saved, tmp_path):
    paths = [tmp_path / f"{seed}.nc" for seed in (7, 12)]
    runs = [PASSING.run(10, 7, out=paths[0]), PASSING.run(4, 12, out=paths[1])]
    pooled = merge(paths if saved else runs, tmp_path / "all.nc")
    xr.testing.assert_identical(load(tmp_path / "all.nc"), pooled)
    for name in runs[0]:
        np.testing.assert_array_equal(pooled[name], np.concatenate([run[name] for run in runs]))
    assert pooled.replica_seed.values.tolist() == ["7"] * 10 + ["12"] * 4
    assert "14 completed" in str(summary(pooled))
    again = merge([tmp_path / "all.nc" if saved else pooled, PASSING.run(1, 300)])
    assert again.replica_seed.values.tolist()[9:] == ["7", "12", "12", "12", "12", "300"]
    child = small(initializer=FromRun(tmp_path / "all.nc"), steps=0).run(14)
    np.testing.assert_allclose(child.m1_final, pooled.m1_final, atol=1e-15)
    with pytest.raises(SpikesimError, match="Resume those, and merge them again"):
        resume(tmp_path / "all.nc")
    with pytest.raises(SpikesimError, match="has the seed 12, as"):
        merge([pooled, runs[1]])


def test_runs_that_differ_become_cells(tmp_path):
    def one(d, delta):
        parts = {"model": Model("tanh", d), "optimizer": SphericalSGD(delta=delta)}
        return attrs.evolve(PASSING, steps=20 * d, **parts)

    jobs = [(30, 0.1, 4, 0), (10, 0.1, 10, 0), (20, 0.1, 3, 0), (10, 0.3, 2, 1), (10, 0.3, 2, 2)]
    paths = [tmp_path / f"{number}.nc" for number in range(len(jobs))]
    for (d, delta, replicas, seed), path in zip(jobs, paths, strict=True):
        one(d, delta).run(replicas, seed, out=path)
    assert main(["merge", *map(str, paths), "-o", str(tmp_path / "all.nc")]) == 0
    ds = load(tmp_path / "all.nc")
    xr.testing.assert_identical(merge(map(load, paths)), ds)
    assert ds.status.sizes == {"d": 3, "delta": 2, "replica": 10}
    assert analysis.recovery_probability(ds).replicas.values.tolist() == [[10, 4], [3, 0], [4, 0]]
    assert ds.passed.mean() == 1  # the padding does not count, even in plain xarray
    assert_is_the_run(ds.sel(d=30, delta=0.1).isel(replica=slice(4)), one(30, 0.1))
    for whole in ds, tmp_path / "all.nc":
        xr.testing.assert_identical(merge([whole]), ds)


def test_sweeps_with_their_own_seeds_pool_cell_by_cell():
    first, second = sweep(build, GRID, replicas=2, seed=1), sweep(build, GRID, replicas=3, seed=2)
    both = merge([first, second.sel(d=[20, 30])])
    np.testing.assert_array_equal(both.m1.isel(replica=slice(2)), first.m1)
    np.testing.assert_array_equal(both.m1[1:, :, 2:], second.m1[1:])
    assert (both.status[0, :, 2:] == "").all()


def test_a_file_of_format_1_is_pooled_with_a_new_one(tmp_path):
    old = shutil.copy(ROOT / "tests/storage/version1/reduced.nc", tmp_path)
    new = Simulator.from_json(load(old).experiment).run(2, 5, out=tmp_path / "new.nc")
    pooled = merge([old, tmp_path / "new.nc"])
    np.testing.assert_array_equal(pooled.m1, np.vstack([load(old).m1, new.m1]))
    assert "prior_unlabelled_samples" in new and "prior_unlabelled_samples" not in pooled


def test_refusals(tmp_path):
    paths, made = shards(tmp_path, 2)
    run = PASSING.run(2, 0)

    def noisier(d, eta):
        return attrs.evolve(sim := build(d, eta), model=attrs.evolve(sim.model, noise=0.7))

    for results, message in [
        ([run, PASSING.run(3, 0)], r"results\[1\] has the seed 0, as results\[0\] has"),
        ([paths[0], paths[0]], "has the seed"),
        ([run, made[0]], "is a sweep over .* after a run"),
        ([run, attrs.evolve(PASSING, record=[5]).run(2, 1)], r"record was \[\] and is now \[5\]"),
        ([made[0], sweep(noisier, GRID, seed=1)], "model.noise was"),
        ([made[0].sel(d=10, eta=0.3)], "not one whole run or sweep"),
        ([small(optimizer=SGD(0.01)).run(), network().run()], "norm is over"),
        ([], "nothing to merge"),
        (paths[0], "must be a list"),
    ]:
        with pytest.raises(SpikesimError, match=message):
            merge(results)
    for options, message in [
        ({"shard": (0, 2)}, "shards must share their seed"),
        ({"shard": ("2", "2"), "seed": 1}, "--array=0-1"),
        ({"shard": 3}, "must be a pair"),
        ({"shard": (1, 2), "out": paths[0], "if_exists": "resume"}, "holds the shard 0/2"),
    ]:
        with pytest.raises(SpikesimError, match=message):
            sweep(build, GRID, **options)


@pytest.mark.parametrize("operation", ["fsync", "replace"])
def test_a_full_disk_spoils_neither_the_shards_nor_an_older_merge(operation, tmp_path, monkeypatch):
    paths, _ = shards(tmp_path, 2)
    before, real = merge(paths, tmp_path / "all.nc"), getattr(os, operation)
    calls = iter(range(99))

    def full(*arguments):
        if next(calls) > (operation == "fsync"):  # the first trial write still has room
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SpikesimError, match="the disk is full"):
        patch.setattr(os, operation, full)
        merge(paths[:1], tmp_path / "all.nc", if_exists="overwrite")
    xr.testing.assert_identical(load(tmp_path / "all.nc"), before)
    xr.testing.assert_identical(merge(paths), before)
