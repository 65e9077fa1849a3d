import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import pytest
import xarray as xr
from support import AverageWeights, StopAfter, script, small

from spikesim import (
    Activation,
    FirstPassage,
    Model,
    SpikesimError,
    SpikesimWarning,
    hookimpl,
    load,
    resume,
)
from spikesim._storage import Writer, read


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.nc"


@pytest.fixture
def saved(path):
    return small(observers=[FirstPassage([0.5, 0.99])], record=[50]).run(3, seed=1, out=path)


def test_the_file_is_the_dataset_for_every_reader(saved, path):
    xr.testing.assert_identical(load(path), saved)
    for engine in "netcdf4", "h5netcdf":
        xr.testing.assert_identical(xr.load_dataset(path, engine=engine), saved)
    assert all("long_name" in variable.attrs for variable in saved.variables.values())
    assert saved.step.dtype == load(path).steps_done.dtype == np.int64
    with netCDF4.Dataset(path) as file:
        assert file.data_model == "NETCDF4"
        assert all(variable.dtype is not str for variable in file.variables.values())


@pytest.mark.skipif(not shutil.which("ncdump"), reason="ncdump is not installed")
def test_ncdump(saved, path):
    dump = subprocess.run(["ncdump", path], capture_output=True, text=True, check=True).stdout
    assert '"completed"' in dump and "group: private" in dump


def test_the_recipes_in_the_comments_work(path):
    level = float(small().run(21, seed=1).m1.max("step").quantile(0.3))
    ds = small(observers=[FirstPassage(level, stop=True, hold=1)]).run(21, seed=1)
    assert 10 < ds.passed.sum() < 21
    median = eval(ds.passage_step.comment.partition("use ")[2].partition(", once")[0])
    assert median == np.sort(ds.passage_step)[10] > ds.passage_step.median()


def test_concatenated_files_keep_what_differs(tmp_path):
    for d, name in (10, "relu"), (20, "tanh"):
        small(model=Model(name, d)).run(2, out=tmp_path / f"{d}.nc")
    files = [xr.load_dataset(file) for file in sorted(tmp_path.iterdir())]
    both = xr.concat(files, "run", coords="different", compat="equals")
    assert list(both.d) == [10, 20] and list(both.activation) == ["relu", "tanh"]


def test_every_word_of_the_private_state_survives(saved, path):
    words = {"words": np.array([[2**64 - 2, 2**64 - 1, 0]], np.uint64), "on": np.array([True])}
    grid = read(path).grid
    grid.cells[0].state = words
    with Writer(path, "overwrite") as writer:
        writer.write(grid)
    for name, values in read(path).grid.cells[0].state.items():
        np.testing.assert_array_equal(values, words[name], strict=True)


def test_an_existing_file_is_replaced_only_on_request(saved, path):
    with pytest.raises(FileExistsError, match="if_exists"):
        small().run(out=path)
    assert load(path).identical(saved)
    assert small().run(out=path, if_exists="overwrite").identical(load(path))


def test_a_run_that_fails_before_it_starts_overwrites_nothing(saved, path):
    with pytest.raises(SpikesimError, match="does not exist"):
        small(initializer="from_run:result=/no/such.nc").run(out=path, if_exists="overwrite")
    assert load(path).identical(saved)


class MustNotStart:
    @hookimpl
    def spikesim_run_start(self):
        pytest.fail("the run began")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing/run.nc", "folder .*missing does not exist"),
        (".", "is a folder"),
        ("n" * 300, "too long"),
    ],
)
def test_a_bad_path_is_found_before_computing(name, message, tmp_path):
    with pytest.raises(SpikesimError, match=message):
        small().run(out=tmp_path / name, if_exists="overwrite", hooks=[MustNotStart()])


def test_a_folder_without_permission_is_found_before_computing(path, monkeypatch):
    def refuse(*_, **__):  # root, who runs many test suites, is never really refused
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.raises(SpikesimError, match=r"cannot write .*run\.nc: Permission denied"):
        small().run(out=path, hooks=[MustNotStart()])


def test_awkward_paths_and_text(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    name = "[bold]σ $x_{ since 1970/é"
    activation = Activation.polynomial([0, 1], name=name)
    small(model=Model(activation, 20)).run(out="~/résultat [1] $HOME.nc")
    assert os.listdir(tmp_path) == ["résultat [1] $HOME.nc"]
    assert resume("~/résultat [1] $HOME.nc", steps=300).activation == name


def test_a_second_writer_is_refused_in_this_process_and_in_another(path):
    class Intruder:
        @hookimpl
        def spikesim_run_start(self):
            with pytest.raises(SpikesimError, match="another run is writing"):
                small().run(out=path, if_exists="overwrite")
            code = f"""
                import pathlib, spikesim._storage
                spikesim._storage.Writer(pathlib.Path({str(path)!r}), "overwrite").__enter__()
            """
            assert "another run is writing" in script(code, check=False).stderr

    assert small().run(out=path, hooks=[Intruder()]).identical(load(path))


@pytest.mark.slow
def test_runs_in_threads_each_save(tmp_path, eager_saves):
    def run(seed):
        sim = small(engine="dense", observers=[AverageWeights()] * (seed % 2), record=[9, 99])
        sim.run(3, seed, out=tmp_path / f"{seed}.nc")
        return load(tmp_path / f"{seed}.nc").identical(sim.run(3, seed))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(run, range(18)))


def test_truncated_files(saved, path):
    whole = path.read_bytes()
    for length in [0, 5, 100, 3000, len(whole) // 3, len(whole) // 2]:
        path.write_bytes(whole[:length])
        with pytest.raises(SpikesimError, match=r"run\.nc is truncated"):
            load(path)


def test_a_flipped_bit_anywhere_is_seen(saved, path):
    whole = path.read_bytes()
    for place in [0, *np.random.default_rng(0).integers(len(whole) - 12, size=300), len(whole) - 1]:
        damaged = bytearray(whole)
        damaged[place] ^= 4
        path.write_bytes(damaged)
        with pytest.raises(SpikesimError, match=r"run\.nc is damaged"):
            load(path)


def test_foreign_missing_and_newer_files(saved, path):
    saved.to_netcdf(path.with_name("copy.nc"))
    xr.testing.assert_identical(load(path.with_name("copy.nc")), saved)
    with pytest.raises(SpikesimError, match="without the engine's state"):
        resume(path.with_name("copy.nc"))

    for write, message in [
        (lambda: path.write_text("step,m1\n"), "not a spikesim result: it is not a NETCDF4 file"),
        (lambda: xr.Dataset({"rain": 1}).to_netcdf(path), "is not a spikesim result"),
        (lambda: saved.assign_attrs(format_version=99).to_netcdf(path), "has format version 99"),
    ]:
        write()
        before = path.read_bytes()
        for attempt in load, lambda file: small().run(out=file, if_exists="resume"):
            with pytest.raises(SpikesimError, match=rf"run\.nc.*{message}"):
                attempt(path)
        assert path.read_bytes() == before
    with pytest.raises(FileNotFoundError, match=r"none\.nc does not exist"):
        load(path.with_name("none.nc"))


class Copier(StopAfter):
    """Copies the folder as a crash would leave it."""

    def __init__(self, source, target):
        super().__init__(5)
        self.folders = source, target

    @hookimpl
    def spikesim_progress(self):
        if super().spikesim_progress():
            shutil.copytree(*self.folders)
            return True


def test_load_picks_up_parts_and_stops_before_a_damaged_one(tmp_path, eager_saves):
    sim, path = small(steps=2_000_000), tmp_path / "crashed/run.nc"
    (tmp_path / "live").mkdir()
    sim.run(9, 1, out=tmp_path / "live/run.nc", hooks=[Copier(tmp_path / "live", path.parent)])
    with_parts, snapshot = load(path), xr.load_dataset(path)
    assert (with_parts.steps_done > snapshot.steps_done).all()
    with pytest.raises(FileExistsError):
        sim.run(out=path)
    assert load(path).identical(with_parts)

    last = max(path.parent.glob("*/*.npz"))
    last.write_bytes(last.read_bytes()[:-200])
    with pytest.warns(SpikesimWarning, match="is damaged"):
        assert (load(path).steps_done < with_parts.steps_done).all()
        assert resume(path).identical(sim.run(9, 1))


def test_a_resumed_file_keeps_its_permissions(path):
    small().run(seed=0, out=path)
    path.chmod(0o600)
    resume(path, steps=300)
    assert path.stat().st_mode & 0o777 == 0o600
