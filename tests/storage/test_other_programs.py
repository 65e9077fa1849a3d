"""Other programs read, edit and copy a result, also while spikesim works beside them."""

import shutil
import subprocess

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from support import network, script, small

from spikesim import FirstPassage, Pretrained, SpikesimError, load, resume, sweep
from spikesim._storage.netcdf import check_library

SIM = small(observers=[FirstPassage([0.5, 0.99])], record=[50])


@pytest.fixture
def path(tmp_path):
    SIM.run(2, 1, out=tmp_path / "run.nc")
    return tmp_path / "run.nc"


def command(*words):
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not installed")
    subprocess.run(words, check=True)


def with_netcdf4(path):
    with netCDF4.Dataset(path, "a") as file:
        file.note = "für Abbildung 2"


def with_h5py(path):
    with h5py.File(path, "a") as file:
        file.attrs["note"] = "für Abbildung 2"


def with_xarray(path):
    xr.Dataset(attrs={"note": "für Abbildung 2"}).to_netcdf(path, mode="a")


def with_ncatted(path):
    command("ncatted", "-h", "-a", "note,global,c,c,für Abbildung 2", path)


@pytest.mark.parametrize("annotate", [with_netcdf4, with_h5py, with_xarray, with_ncatted])
def test_a_note_can_be_added_and_outlives_resuming(annotate, path):
    annotate(path)
    xr.testing.assert_identical(load(path), SIM.run(2, 1).assign_attrs(note="für Abbildung 2"))
    for replicas in 3, 4:
        expected = SIM.run(replicas, 1).assign_attrs(note="für Abbildung 2")
        xr.testing.assert_identical(resume(path, replicas=replicas), expected)
    assert xr.load_dataset(path).note == "für Abbildung 2"
    assert list(path.parent.iterdir()) == [path]


def test_an_edit_that_does_not_grow_the_file_is_not_taken_for_damage(path):
    with netCDF4.Dataset(path, "a") as file:
        file["m1"][0, 0] = 0.25
    assert load(path).m1[0, 0] == 0.25


@pytest.mark.parametrize("group", [None, "mine"])
def test_resuming_keeps_a_copy_of_a_file_with_added_variables(group, path, caplog):
    xr.Dataset({"score": ("replica", [3.0, 4.0])}).to_netcdf(path, mode="a", group=group)
    assert group or load(path).score.values.tolist() == [3, 4]
    xr.testing.assert_identical(resume(path, replicas=3), SIM.run(3, 1))
    copy = path.with_name("run.edited1.nc")
    assert f"({group or 'score'}), so the file as it was is now {copy}" in caplog.text
    assert xr.load_dataset(copy, group=group).score.values.tolist() == [3, 4]


def test_a_sweep_with_stages_is_copied_by_nccopy_and_resumes(tmp_path):
    def build(name):
        return network(initializer=Pretrained(network(record=[])), record=[])

    grid, copy = {"name": ["σ", ""]}, tmp_path / "copy.nc"
    ds = sweep(build, grid, seed=0, out=tmp_path / "s.nc")
    for engine in "netcdf4", "h5netcdf":
        xr.testing.assert_identical(xr.load_dataset(tmp_path / "s.nc", engine=engine), ds)
        ds.to_netcdf(copy, engine=engine)
        xr.testing.assert_identical(load(copy), ds)
    command("nccopy", tmp_path / "s.nc", copy)
    xr.testing.assert_identical(load(copy, stage=0), load(tmp_path / "s.nc", stage=0))
    resumed = sweep(build, grid, replicas=2, out=copy, if_exists="resume")
    xr.testing.assert_identical(resumed, sweep(build, grid, replicas=2, seed=0))


def test_an_attribute_may_be_longer_than_64_kilobytes(tmp_path):
    ds = small(steps=20_000, record=np.arange(20_000)).run(out=tmp_path / "run.nc")
    assert len(ds.experiment) > 2**16
    assert xr.load_dataset(tmp_path / "run.nc").experiment == ds.experiment


@pytest.mark.slow
def test_saving_and_loading_while_another_thread_reads_with_xarray(path):
    """In a process of its own, since the fault would be a crash."""
    code = f"""
        import threading, numpy, spikesim, xarray
        ones = ("x", "y"), numpy.ones((50, 50)), {{"units": "m"}}
        xarray.Dataset({{f"v{{k}}": ones for k in range(20)}}).to_netcdf("rain.nc")
        done, reads = threading.Event(), []
        def read():
            while not done.is_set():
                reads.append(float(xarray.load_dataset("rain.nc").v7.sum()))
        (reader := threading.Thread(target=read)).start()
        try:
            for _ in range(8):
                spikesim.resume({str(path)!r})
        finally:
            done.set()
        reader.join()
        print(set(reads))
    """
    assert script(code, cwd=path.parent).stdout.strip() == "{2500.0}"


def test_a_clash_of_hdf5_libraries_is_not_taken_for_a_damaged_file(path, monkeypatch):
    def clash(*_):
        raise RuntimeError("Unspecified error in H5DSset_scale (return value <0)")

    monkeypatch.setattr(h5py.Dataset, "make_scale", clash)
    check_library.cache_clear()
    for attempt in lambda: load(path), lambda: SIM.run(out=path.with_name("new.nc")):
        with pytest.raises(SpikesimError, match=r"clashes.*unharmed"):
            attempt()
    assert list(path.parent.iterdir()) == [path]
