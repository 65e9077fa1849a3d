"""Files of format 2 open whole and resume, in every version.

The files in version2/ are never made again. Each `<name>.nc` is one experiment below, from seed 1
with two replicas. Each `<name>-unfinished.nc` is as a killed writer left it, with its increments.
"""

import shutil
from pathlib import Path

import attrs
import numpy as np
import pytest
import xarray as xr
from support import Heavy, large_steps

from spikesim import (
    PCA,
    SGD,
    Adam,
    Autoencoder,
    Every,
    Finite,
    FirstPassage,
    FixedOverlaps,
    Gram,
    Model,
    Network,
    Piecewise,
    PopulationLoss,
    Pretrained,
    Simulator,
    SphericalSGD,
    SpikesimError,
    StudentNoise,
    Table,
    Teacher,
    TestLoss,
    TrainLoss,
    Transfer,
    Uniform,
    Weights,
    load,
    resume,
    sweep,
)

pytestmark = large_steps
FOLDER = Path(__file__).parent / "version2"
DATA = {"d": 30, "lam": [2.0, 1.0], "eta": [[0.6, 0.0], [0.0, 0.5]]}
NETWORK = Network("tanh", width=3, teacher=Teacher("erf", 2), noise=0.1, bias_std=0.1, **DATA)
LAYERS = {"readout_step_size": 0.01, "bias_step_size": 0.01}
BASE = Simulator(NETWORK, Uniform(), SGD(0.02, **LAYERS), steps=60, record=Every(20))
ENCODER = attrs.evolve(BASE, model=Autoencoder("tanh", width=3, **DATA), optimizer=SGD(0.005))
ROWS = (np.arange(1200) ** 2 % 101 - 50).reshape(40, 30) / 32


def network(**changes):
    return {"model": attrs.evolve(NETWORK, **changes)}


RUNS = {
    "reduced": attrs.evolve(
        BASE,
        initializer=Pretrained(ENCODER, sign="labels"),
        optimizer=SGD(0.02, momentum=0.5, **LAYERS),
        observers=[Gram(), PopulationLoss(), FirstPassage([0.2, 0.99], hold=5)],
    ),
    "dense": attrs.evolve(
        BASE,
        **network(data=Finite(50)),
        optimizer=Adam(0.01, batch=7, **LAYERS),
        observers=[TrainLoss(), Weights()],
    ),
}
ON_BOTH_ENGINES = {
    "plain": {},
    "sphere": {"optimizer": SphericalSGD(Piecewise({0: 0.02, 30: 0.01}), momentum=0.5)},
    "decay": {"optimizer": SGD(0.02, batch=2, weight_decay=0.1, precondition=True)},
    "repeats": {"optimizer": SGD(0.02, batch=3, repeats=2)},
    "large batch": {"optimizer": SGD(0.02, batch=20)},
    "equivariant": {"optimizer": Heavy(0.02)},
    "pca": {"initializer": PCA(100, components=2)},
    "overlaps": {"initializer": FixedOverlaps([[0.5, 0], [0, 0.5], [0.1, 0.1]])},
    "transfer": {"initializer": Transfer(0.5)},
    "heavy noise": network(noise=StudentNoise(0.3, 5), loss="huber"),
    "signs": network(teacher=Teacher("sign", readout=[1.0, 0.0]), noise=0.0, loss="logistic"),
    "function": network(teacher=Teacher(lambda z1, z2: z1 + z1 * z2)),
    "autoencoder": {"model": ENCODER.model, "optimizer": ENCODER.optimizer},
    "neuron": {"model": Model("tanh", 30, 1.0, 0.6), "optimizer": SGD(0.02, weight_decay=0.1)},
}
VARIATIONS = {
    **{
        f"{k}, {e}": v | {"engine": e}
        for k, v in ON_BOTH_ENGINES.items()
        for e in ("reduced", "dense")
    },
}


def _variation(variation):
    if variation == "table":  # whose labels are one of its columns, which is now refused
        model = Network("tanh", width=3, data=Table(ROWS, ROWS[:, 0], test=0.25))
        return attrs.evolve(BASE, model=model, optimizer=SGD(0.05, batch=4), observers=[TestLoss()])
    return attrs.evolve(BASE, **VARIATIONS[variation])


@pytest.mark.parametrize("name", [*RUNS, "sweep"])
def test_a_finished_file_opens_whole(name):
    plain = xr.load_dataset(FOLDER / f"{name}.nc")
    assert plain.format_version == 2 and (plain.status == "completed").all()
    xr.testing.assert_identical(load(FOLDER / f"{name}.nc"), plain)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*RUNS, "sweep"])
def test_an_unfinished_file_opens_with_its_increments_and_resumes(name, tmp_path):
    path = shutil.copytree(FOLDER, tmp_path / "copies") / f"{name}-unfinished.nc"
    assert (load(path).status == "unfinished").any()
    assert load(path).steps_done.sum() > xr.load_dataset(path).steps_done.sum()
    before, grid = load(path), {"variation": list(VARIATIONS)}
    if name in RUNS:
        ds = resume(path, replicas=64)
    else:
        ds = sweep(_variation, grid, replicas=64, out=path, if_exists="resume").sel(grid)
        before = before.sel(grid)
    old, new = ds.isel(replica=slice(2)), ds.norm_final.isel(replica=slice(2, None))
    assert (ds.status == "completed").all()
    np.testing.assert_array_equal(old.overlap.where(before.overlap.notnull()), before.overlap)
    # The old replicas end among the new ones, as they did in the version that began them.
    for ends in old.norm_final, load(FOLDER / f"{name}.nc").norm_final:
        assert not (abs(ends - new.mean("replica")) > 5 * new.std("replica") + 1e-9).any()


def test_an_unfinished_cell_that_can_no_longer_be_built_is_refused_untouched(tmp_path):
    path = shutil.copytree(FOLDER, tmp_path / "copies") / "sweep-unfinished.nc"
    before, grid = path.read_bytes(), {"variation": [*VARIATIONS, "table"]}
    with pytest.raises(SpikesimError, match=r"spikesim 0\.2\.0 began it.* copy of the labels"):
        sweep(_variation, grid, replicas=2, out=path, if_exists="resume")
    assert path.read_bytes() == before


def test_an_earlier_stage_is_in_the_file():
    stage = load(FOLDER / "reduced.nc", stage=0)
    xr.testing.assert_identical(stage, xr.load_dataset(FOLDER / "reduced.nc", group="stage_0"))
    rebuilt = Simulator.from_json(stage.experiment)
    assert rebuilt.model == attrs.evolve(ENCODER.model, basis="axes")
    assert rebuilt.optimizer == SGD(0.005, readout_step_size=0.0, bias_step_size=0.0)
