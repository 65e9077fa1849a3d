"""A run of format 3 goes on under its own headline, and is never mixed with today's."""

import json

import pytest
import release3
from release3 import SEED

from spikesim import FirstPassage, Simulator, SpikesimError, load, merge, resume
from spikesim._spec.description import describe
from spikesim._storage import read
from spikesim._storage.migration import migrated_run

pytestmark = pytest.mark.filterwarnings("ignore::spikesim.SpikesimWarning")
RUNS = release3.runs()
CHANGED = "spectrum", "power-law", "frozen", "committee"


@pytest.fixture
def folder(tmp_path):
    return release3.unpacked(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGED)
@pytest.mark.parametrize("file", ["{}.nc", "{}-unfinished.nc"])
def test_it_goes_on_under_a_headline_that_every_replica_has(name, file, folder):
    before = load(path := folder / file.format(name))
    ds = resume(path, replicas=before.sizes["replica"] + 1)
    assert ds.attrs["headline"] == before.attrs["headline"]
    assert ds[ds.attrs["headline"]].notnull().all()


@pytest.mark.parametrize("name", CHANGED)
def test_a_passage_keeps_the_variable_that_it_watched_by_default(name, folder):
    stored = read(path := folder / f"{name}-unfinished.nc").grid.cells[0]
    experiment = json.loads(load(path).attrs["experiment"])
    experiment["settings"]["observers"].append(describe(FirstPassage(0.5)))
    stored.notes["experiment"] = json.dumps(experiment)
    rebuilt = Simulator.from_json(migrated_run(stored, 3).notes["experiment"])
    assert rebuilt.observers[-1].of == load(path).attrs["headline"]


@pytest.mark.parametrize("name", ["spectrum", "frozen"])
@pytest.mark.parametrize("slower", [1, 5], ids=["pooled", "as cells"])
def test_old_and_new_headlines_are_not_merged(name, slower, folder):
    new = release3.runs(slower)[name].run(8, seed=SEED + 1)
    with pytest.raises(SpikesimError, match="have the headline"):
        merge([folder / f"{name}.nc", new])
