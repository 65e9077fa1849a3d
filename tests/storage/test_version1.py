"""Files of format 1 open whole, and resume, in every version. They are never made again.

Each `<name>.nc` in version1/ is one experiment below, from seed 1 with three replicas. Each
`<name>-unfinished.nc` is the same one as a killed writer left it, with parts after its snapshot.
"""

import json
import math
import shutil
from pathlib import Path

import attrs
import numpy as np
import pytest
import xarray as xr

from spikesim import (
    PCA,
    Activation,
    Every,
    FirstPassage,
    Fixed,
    Model,
    Piecewise,
    Simulator,
    SphericalSGD,
    SpikeOverlap,
    StudentNoise,
    load,
    resume,
    sweep,
)

FOLDER = Path(__file__).parent / "version1"
GRID = {"d": [20, 40], "engine": ["reduced", "dense"]}


def exact(d, engine):
    return Simulator(
        Model("tanh", d, lam=1.0, eta=0.6, noise=StudentNoise(0.1, 5)),
        PCA(5 * d),
        SphericalSGD(Piecewise({0: 0.01, 100: 0.005}), batch=2),
        steps=10 * d,
        observers=[FirstPassage([0.7, 0.99]), SpikeOverlap()],
        record=Every(20),
        engine=engine,
    )


RUNS = {
    "reduced": exact(20, "reduced"),
    "dense": exact(20, "dense"),
    "diffusion": Simulator(
        Model("tanh", 10**4),
        Fixed(0.3),
        SphericalSGD(1e-6),
        steps=10**6,
        record=Every(10**5),
        engine="diffusion",
    ),
}
NAMES = [*RUNS, "sweep"]


@pytest.fixture
def copies(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "version1")


@pytest.mark.parametrize("name", NAMES)
def test_a_finished_file_opens_whole(name):
    ds, plain = load(FOLDER / f"{name}.nc"), xr.load_dataset(FOLDER / f"{name}.nc")
    assert plain.attrs["format_version"] == 1
    assert (ds.status == "completed").all()
    assert (ds.attrs["seed"], ds.sizes["replica"]) == ("1", 3)
    for variable in plain.variables:
        np.testing.assert_array_equal(ds[variable], plain[variable])


@pytest.mark.parametrize("name", RUNS)
def test_the_stored_experiment_is_rebuilt(name):
    rebuilt = Simulator.from_json(load(FOLDER / f"{name}.nc").attrs["experiment"])
    assert rebuilt.model == attrs.evolve(RUNS[name].model, basis="axes")
    xr.testing.assert_equal(rebuilt.run(seed=0).m1, RUNS[name].run(seed=0).m1)


@pytest.mark.parametrize("name", NAMES)
def test_an_unfinished_file_opens_with_its_parts(name):
    path = FOLDER / f"{name}-unfinished.nc"
    ds, finished = load(path), load(FOLDER / f"{name}.nc")
    assert (ds.status == "unfinished").any()
    assert ds.m1.count() > xr.load_dataset(path).m1.count()
    np.testing.assert_array_equal(ds.m1, finished.m1.where(ds.m1.notnull()))


@pytest.mark.parametrize("name", NAMES)
def test_an_unfinished_file_resumes(name, copies):
    path = copies / f"{name}-unfinished.nc"
    before = load(path)
    if name == "sweep":
        ds = sweep(exact, GRID, replicas=64, out=path, if_exists="resume")
    else:
        ds = resume(path, replicas=64)
    old, new = ds.isel(replica=slice(3)), ds.m1_final.isel(replica=slice(3, None))
    assert (ds.status == "completed").all()
    np.testing.assert_array_equal(old.m1.where(before.m1.notnull()), before.m1)
    # The old replicas end among the new ones, as they did in the version that began them.
    for ends in old.m1_final, load(FOLDER / f"{name}.nc").m1_final:
        assert (abs(ends - new.mean("replica")) < 5 * new.std("replica")).all()


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_is_extended(name, copies):
    before = load(FOLDER / f"{name}.nc")
    ds = resume(copies / f"{name}.nc", steps=2 * RUNS[name].steps, replicas=4)
    assert ds.steps_done.values.tolist() == [2 * RUNS[name].steps] * 4
    np.testing.assert_array_equal(ds.m1.sel(step=before.step, replica=before.replica), before.m1)


def test_a_function_keeps_the_fingerprint_by_which_its_files_resume():
    swish = Activation("swish", lambda x: x / (1 + math.exp(-x)))
    stored = json.loads(Simulator(Model(swish, 3), Fixed(0), SphericalSGD(1), steps=0).to_json())
    activation = stored["settings"]["model"]["settings"]["activation"]
    assert activation["fingerprint"] == "6e434845b5086d3a"
