"""A file holds one experiment, with one writer, and reads rightly without spikesim."""

import shutil

import attrs
import numpy as np
import pytest
import xarray as xr
from support import ROOT, script, small

from spikesim import (
    FirstPassage,
    FromRun,
    SphericalSGD,
    SpikesimError,
    hookimpl,
    load,
    merge,
    sweep,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_a_child_does_not_resume_once_its_parent_was_overwritten():
    small().run(2, seed=0, out="parent.nc")
    child = small(initializer=FromRun("parent.nc"))
    child.run(2, seed=0, out="child.nc")
    attrs.evolve(child, steps=300).run(2, out="child.nc", if_exists="resume")
    small().run(2, seed=1, out="parent.nc", if_exists="overwrite")
    with pytest.raises(SpikesimError, match="no longer the run"):
        attrs.evolve(child, steps=400).run(2, out="child.nc", if_exists="resume")


def test_only_children_of_independent_parents_are_pooled():
    for seed in 0, 1:
        small().run(2, seed=seed, out=f"parent{seed}.nc")
    children = [
        small(initializer=FromRun(f"parent{parent}.nc")).run(2, seed=seed)
        for seed, parent in enumerate([0, 0, 1], 10)
    ]
    assert merge(children[1:]).sizes["replica"] == 4
    with pytest.raises(SpikesimError, match="replicas of one run"):
        merge(children[:2])
    shutil.copy("parent0.nc", "copy.nc")
    with pytest.raises(SpikesimError, match="replicas of one run"):
        merge([children[0], small(initializer=FromRun("copy.nc")).run(2, seed=20)])
    small(steps=100).run(2, seed=2, out="shorter.nc")
    other = small(initializer=FromRun("shorter.nc")).run(2, seed=21)
    assert merge([children[0], other]).status.sizes == {"initializer": 2, "replica": 2}


def test_the_padding_of_a_concatenation_has_not_passed_in_plain_xarray():
    runs = [small(observers=[FirstPassage(0.999999)]).run(count, seed=count) for count in (1, 3)]
    xr.concat(runs, "run", join="outer").to_netcdf("both.nc")
    with xr.open_dataset("both.nc") as ds:
        assert ds.passed.sum() == 0 and ds.passed.count() == 4


def test_a_grid_s_own_values_select_its_cells():
    grid = np.logspace(-5, -1, 5)
    ds = sweep(
        lambda delta: small(optimizer=SphericalSGD(delta=delta)), {"delta": grid}, out="a.nc"
    )
    for result in ds, load("a.nc"), xr.load_dataset("a.nc"):
        assert [result.sel(delta=value).delta.item() for value in grid] == list(grid)


def test_a_value_that_is_zero_but_for_rounding_is_the_cell_of_zero():
    def finals(starts):
        ds = sweep(lambda start: small(initializer=f"fixed:m1={start}"), {"start": starts}, seed=0)
        return ds.sel(start=0).m1_final.values

    rounded = np.arange(-0.3, 0.35, 0.1)
    assert rounded[3] != 0
    np.testing.assert_allclose(finals(rounded), finals([0.0, 0.1]), atol=1e-12)


@pytest.mark.slow
def test_copying_the_lock_file_lets_no_second_writer_in(eager_saves, tmp_path):
    second = """
        from support import small
        small().run(seed=0, out="run.nc", if_exists="overwrite")
    """
    refusals = []

    class Copier:
        @hookimpl
        def spikesim_progress(self):
            if not refusals:
                shutil.copytree("run.nc.parts", "copy")
                env = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
                refusals.append(script(second, cwd=tmp_path, env=env, check=False).stderr)

    small().run(seed=0, out="run.nc", hooks=[Copier()])
    assert "another" in refusals[0]
