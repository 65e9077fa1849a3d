"""Files of format 3 open whole. Each goes on as the experiment that it was, or is refused by name.

version3/runs.tar.xz holds them, and is never made again. Its `ends.npz` says where 0.3.0 ended each
unfinished run.
"""

import attrs
import numpy as np
import pytest
import release3
import xarray as xr
from release3 import GRID, REPLICAS, SEED, ends_of, paper
from support import same_law

from spikesim import FromRun, Probe, SpikesimError, load, merge, resume, sweep

pytestmark = pytest.mark.filterwarnings("ignore::spikesim.SpikesimWarning")
RUNS = release3.runs()
OTHERS = ["sweep", "sweep-unfinished", "shard", "child", "search", "search-unfinished"]
OTHERS += ["table-sweep", "table-child", "table-staged"]

# The runs whose script no longer means what it did, and what the refusal says.
RETIRED = {
    "spectrum-adam": r"spikesim 0\.3\.0 began it, and its random basis",
    "spectrum-rank-2": r"spikesim 0\.3\.0 began it, and the fields .* were correlated",
    "small-power-law": "give blocks_per_decade=12",
    "table-probe": "give ridge=0.0",
} | dict.fromkeys(
    ["jax-reduced", "jax-dense", "jax-sgd", "optax-network"],
    r"no trace of its JAX code.*Finish it with spikesim 0\.3\.0",
)


@pytest.fixture
def folder(tmp_path):
    return release3.unpacked(tmp_path)


def test_every_file_opens_whole(folder):
    for name in [*RUNS, *(f"{name}-unfinished" for name in RUNS), *OTHERS]:
        plain = xr.load_dataset(folder / f"{name}.nc")
        assert plain.format_version == 3
        xr.testing.assert_identical(load(folder / f"{name}.nc"), plain)


def assert_goes_on(before, after):
    assert after.status.isin(["completed", "stopped"]).all()
    for name, old in before.data_vars.items():
        if {"step", "record"} & set(old.dims):
            np.testing.assert_array_equal(after[name].where(old.notnull()), old)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in RUNS if name not in RETIRED])
def test_an_unfinished_run_finishes_with_its_law(name, folder):
    path, ends = folder / f"{name}-unfinished.nc", np.load(folder / "ends.npz")
    before = load(path)
    assert (before.status == "unfinished").any()
    ds = RUNS[name].run(REPLICAS, out=path, if_exists="resume")
    assert_goes_on(before, ds)
    # Without a spike, m2 is along a direction that the task does not use, and which has moved.
    compared = [0, 2] if name == "power-law" else slice(None)
    slower = ends[f"{name}, with a fifth of the step size"]
    assert same_law(ends_of(ds)[:, compared], ends[name][:, compared])
    assert not same_law(ends_of(ds)[:, compared], slower[:, compared])


@pytest.mark.slow
@pytest.mark.parametrize("name", RETIRED)
def test_a_run_that_means_something_else_today_is_refused_untouched(name, folder):
    path = folder / f"{name}-unfinished.nc"
    before = path.read_bytes()
    with pytest.raises(SpikesimError, match=RETIRED[name]):
        RUNS[name].run(REPLICAS, out=path, if_exists="resume")
    assert path.read_bytes() == before


def test_a_probe_on_a_table_goes_on_with_the_ridge_that_the_refusal_names(folder):
    before = load(path := folder / "table-probe-unfinished.nc")
    sim = attrs.evolve(RUNS["table-probe"], observers=[Probe(ridge=0.0)])
    assert_goes_on(before, sim.run(REPLICAS, out=path, if_exists="resume"))


def test_a_small_power_law_goes_on_in_the_blocks_that_it_was_stored_with(folder):
    ds = resume(folder / "small-power-law-unfinished.nc")
    ends = np.load(folder / "ends.npz")["small-power-law"]
    assert ds.blocks == load(folder / "small-power-law.nc").blocks < 100
    assert same_law(ends_of(ds)[:, [0, 2]], ends[:, [0, 2]])


@pytest.mark.parametrize("name", ["spectrum-adam", "spectrum-rank-2", "small-power-law"])
def test_a_run_does_not_start_from_one_that_means_something_else_today(name, folder):
    sim = attrs.evolve(RUNS[name], initializer=FromRun(folder / f"{name}.nc"))
    if name == "spectrum-rank-2":  # in its own blocks, so that only the directions differ
        law = attrs.evolve(sim.model.spectrum, blocks_per_decade=12)
        sim = attrs.evolve(sim, model=attrs.evolve(sim.model, spectrum=law))
    with pytest.raises(SpikesimError, match=r"spikesim 0\.3\.0"):
        sim.run()


@pytest.mark.parametrize(
    ("name", "parent"),
    [("spectrum", "spectrum"), ("spectrum", "spectrum-adam"), ("power-law", "power-law")],
)
def test_a_run_on_a_spectrum_starts_where_one_of_format_3_ended(name, parent, folder):
    path = folder / f"{parent}.nc"
    ds = attrs.evolve(RUNS[name], initializer=FromRun(path), steps=0).run(8)
    np.testing.assert_allclose(ds.m1_final, load(path).m1_final)


def test_a_jax_run_starts_where_one_of_format_3_ended(folder):
    path = folder / "jax-reduced.nc"
    ds = attrs.evolve(RUNS["jax-reduced"], initializer=FromRun(path), steps=0).run(8)
    for name in "overlap_final", "param_head_final":
        np.testing.assert_allclose(ds[name], load(path)[name], atol=1e-12)


def test_an_unfinished_sweep_finishes(folder):
    path = folder / "sweep-unfinished.nc"
    before = load(path)
    assert (before.status == "unfinished").any()
    assert_goes_on(before, sweep(paper, GRID, replicas=REPLICAS, out=path, if_exists="resume"))


def test_a_shard_merges_with_one_of_this_version(folder):
    other = folder / "other.nc"
    sweep(paper, GRID, replicas=REPLICAS, seed=SEED, shard=(1, 2), out=other)
    assert_goes_on(load(folder / "shard.nc"), merge([folder / "shard.nc", other]))


def test_merge_sees_the_same_large_power_law_in_a_run_of_this_version(folder):
    """So it compares their headlines, and does not lay them along a dimension `spectrum`."""
    with pytest.raises(SpikesimError, match="have the headline field_alignment"):
        merge([folder / "power-law.nc", RUNS["power-law"].run(3, seed=99)])
