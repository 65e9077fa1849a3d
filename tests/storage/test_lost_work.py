"""An older result, a parent, and the quirks of shared disks."""

import errno
import os
from pathlib import Path

import pytest
import xarray as xr
from support import large_steps, small

from spikesim import (
    FirstPassage,
    FromRun,
    Initializer,
    Observer,
    SpikesimError,
    SpikesimWarning,
    load,
    resume,
    summary,
    sweep,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.nc"


class Broken(Initializer):
    def vector(self, model, rng):
        raise RuntimeError("no start")


def test_overwriting_keeps_the_old_file_until_there_is_a_new_result(path):
    old = small().run(2, 0, out=path)
    with pytest.raises(SpikesimError, match="no start"):
        small(initializer=Broken()).run(out=path, if_exists="overwrite")
    with pytest.warns(SpikesimWarning) as caught:
        sweep(lambda n: small(initializer=Broken()), {"n": [1, 2]}, out=path, if_exists="overwrite")
    assert "still holds the older result" in str(caught[-1].message)
    xr.testing.assert_identical(load(path), old)
    assert list(path.parent.iterdir()) == [path]


@large_steps
def test_an_error_with_a_name_that_is_not_utf8_is_saved(path):
    class Lost(Observer):
        def observe(self, model, overlaps):
            raise OSError("no file " + os.fsdecode(b"caf\xe9.npy"))

    sweep(lambda n: small(observers=[Lost()] * n), {"n": [0, 1]}, out=path)
    assert load(path).status.values.ravel().tolist() == ["completed", "failed"]
    assert r"caf\udce9.npy" in xr.load_dataset(path).error.values[1]


def test_a_parent_whose_rows_have_moved_is_refused(path, tmp_path):
    parent = small().run(4, 0, out=tmp_path / "parent.nc")
    small(initializer=FromRun(tmp_path / "parent.nc")).run(2, 1, out=path)
    parent.isel(replica=[3, 2, 1, 0]).to_netcdf(tmp_path / "parent.nc")
    with pytest.raises(SpikesimError, match="no longer the run that this one started from"):
        resume(path, replicas=4)
    parent.to_netcdf(tmp_path / "parent.nc")
    assert len(set(resume(path, replicas=4).m1[:, 0].values)) == 4


def test_a_parent_that_was_cut_down_is_refused(path):
    small().run(2, 0)[["m1"]].to_netcdf(path)
    with pytest.raises(SpikesimError, match="has been cut down"):
        small(initializer=FromRun(path)).run(2)


@pytest.mark.filterwarnings("ignore:saving variable", "ignore:invalid value")
def test_padding_is_no_parent_and_is_not_shown(path):
    runs = [small(observers=[FirstPassage(0.31)]).run(count, count) for count in (10, 4)]
    both = xr.concat(runs, "run", coords="different", compat="equals", join="outer")
    both.isel(run=1).to_netcdf(path)
    assert "4 completed" in summary(path) and "4 of 4" in summary(path)
    child = small(initializer=FromRun(path), steps=0)
    assert child.run(4).prior_samples.values.tolist() == [200] * 4
    with pytest.raises(SpikesimError, match="has 4 replicas, fewer than 5"):
        child.run(5)


def test_a_stale_handle_on_nfs_is_tried_again(path, monkeypatch):
    ds, read, stale = small().run(out=path), Path.read_bytes, [True, True]

    def as_on_nfs(file):
        if stale and stale.pop():
            raise OSError(errno.ESTALE, "Stale file handle")
        return read(file)

    monkeypatch.setattr(Path, "read_bytes", as_on_nfs)
    xr.testing.assert_identical(load(path), ds)
    assert not stale


def test_the_side_folder_goes_where_an_open_file_keeps_its_place(path, monkeypatch):
    """NFS renames a file that is deleted while it is open, and removes it when it is closed."""
    unlink, close, ghost = os.unlink, os.close, path.parent / "run.nc.parts" / ".nfs0001"

    def renaming(file):
        os.rename(file, ghost) if Path(file).name == "lock" else unlink(file)

    def removing(descriptor):
        close(descriptor)
        if ghost.exists():
            unlink(ghost)

    monkeypatch.setattr(os, "unlink", renaming)
    monkeypatch.setattr(os, "close", removing)
    small().run(out=path)
    assert list(path.parent.iterdir()) == [path]


def test_a_reader_of_the_first_snapshot_does_not_end_a_dense_run(path, monkeypatch, eager_saves):
    replace, held = os.replace, iter([False, True, True])

    def as_on_windows(source, target):
        if target == path and next(held, False):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr("spikesim._storage.writer.SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr("spikesim._run.pacing.SLICE_SECONDS", 0)
    monkeypatch.setattr(os, "replace", as_on_windows)
    sim = small(engine="dense", steps=5)
    xr.testing.assert_identical(sim.run(2, 0, out=path), load(path))
    assert next(held, None) is None
