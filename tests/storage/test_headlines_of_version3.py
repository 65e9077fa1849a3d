"""A run that began in format 3 keeps its headline, and is never mixed with today's."""

import json

import attrs
import pytest
import release3
from release3 import REPLICAS, SEED

from spikesim import FirstPassage, SpikesimError, load, merge, resume
from spikesim._run.migration import why_retired
from spikesim._spec.description import describe
from spikesim._storage import read

pytestmark = pytest.mark.filterwarnings("ignore::spikesim.SpikesimWarning")
RUNS = release3.runs()
CHANGED = "spectrum", "power-law", "frozen", "committee"


@pytest.fixture
def folder(tmp_path):
    return release3.unpacked(tmp_path)


@pytest.mark.parametrize("name", CHANGED)
def test_it_finishes_with_the_variables_that_it_began_with(name, folder):
    before = load(path := folder / f"{name}-unfinished.nc")
    ds = resume(path)
    assert ds.attrs["headline"] == before.attrs["headline"]
    assert set(ds.data_vars) == set(before.data_vars)
    assert ds[ds.attrs["headline"]].notnull().all()


def with_passage(path, passage):
    """The stored run, as if it had this observer too."""
    stored = read(path).grid.cells[0]
    experiment = json.loads(stored.notes["experiment"])
    experiment["settings"]["observers"].append(describe(passage))
    notes = stored.notes | {"experiment": json.dumps(experiment)}
    return attrs.evolve(stored, notes=notes, level=passage.level)


@pytest.mark.parametrize("name", CHANGED)
def test_a_passage_whose_default_variable_has_changed_is_retired(name, folder):
    path = folder / f"{name}-unfinished.nc"
    headline = load(path).attrs["headline"]
    assert f"watches {headline}" in why_retired(with_passage(path, FirstPassage(0.5)))
    assert not why_retired(with_passage(path, FirstPassage(0.5, of=headline)))


@pytest.mark.parametrize("name", ["adam", "classes", "table", "jax-sgd"])
def test_a_passage_of_any_other_task_goes_on(name, folder):
    assert not why_retired(with_passage(folder / f"{name}-unfinished.nc", FirstPassage(0.5)))


@pytest.mark.parametrize("name", ["spectrum", "frozen"])
@pytest.mark.parametrize("slower", [1, 5], ids=["pooled", "as cells"])
def test_old_and_new_headlines_are_not_merged(name, slower, folder):
    new = release3.runs(slower)[name].run(REPLICAS, seed=SEED + 1)
    with pytest.raises(SpikesimError, match="have the headline"):
        merge([folder / f"{name}.nc", new])
