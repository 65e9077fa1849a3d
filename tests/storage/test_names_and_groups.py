"""Files open in xarray's trees, whatever their stages and names, and shards are read in part."""

import h5py
import numpy as np
import pytest
import xarray as xr
from support import large_steps, small

from spikesim import (
    FirstPassage,
    Observer,
    Pretrained,
    SpikesimError,
    load,
    merge,
    sweep,
)

pytestmark = large_steps


def staged(levels=(0.4, 0.5), **grid):
    first = small(steps=7, observers=[FirstPassage(0.4)])
    return small(initializer=Pretrained(first), steps=30, observers=[FirstPassage(list(levels))])


@pytest.mark.parametrize("name", [None, "k", "contents", "n2_0", "é" * 100])
def test_a_file_with_stages_opens_as_a_tree(name, tmp_path):
    options = {"replicas": 2, "seed": 0, "out": (path := tmp_path / "s.nc")}
    ds = sweep(staged, {name: [1, 2, 3]}, **options) if name else staged().run(**options)
    first = load(path, stage=0)
    assert first.step.max() == 7 and first.level.max() == 0.4
    assert not any("stage_0" in str(name) for name in (*first.variables, *first.dims))
    with xr.open_datatree(path) as tree:
        np.testing.assert_array_equal(tree["m1"], ds.m1)
        np.testing.assert_array_equal(tree["stage_0/m1"], first.m1)


@pytest.mark.parametrize("name", ["string1", "stage_0", "step_of_stage_0", "x" * 300, "e\u0301"])
def test_a_name_that_a_file_cannot_hold_is_refused(name):
    class Named(Observer):
        def observe(self, model, overlaps):
            return {name: overlaps.m1}

    with pytest.raises(SpikesimError, match="cannot be a grid name, since"):
        sweep(staged, {name: [1]})
    with pytest.raises(SpikesimError, match="cannot be saved, since"):
        small(observers=[Named()]).run()


def test_merge_reads_each_record_once_and_offers_only_its_own_options(tmp_path, monkeypatch):
    def build(k):
        first = small(steps=70, record=range(70))
        return small(initializer=Pretrained(first), steps=80, record=range(80))

    grid, paths = {"k": range(6)}, [tmp_path / f"{index}.nc" for index in range(3)]
    whole = sweep(build, grid, replicas=8, seed=0, out=tmp_path / "whole.nc")
    for index, path in enumerate(paths):
        sweep(build, grid, replicas=8, seed=0, shard=(index, 3), out=path)
    sizes, usual = [], h5py.Dataset.__getitem__

    def counted(array, index):
        values = usual(array, index)
        sizes.append(values.size * (array.name == "/m1"))
        return values

    with monkeypatch.context() as patch:
        patch.setattr(h5py.Dataset, "__getitem__", counted)
        xr.testing.assert_identical(merge(paths, out := tmp_path / "merged.nc"), whole)
    assert sum(sizes) == whole.m1.size
    xr.testing.assert_identical(load(out, stage=0), load(tmp_path / "whole.nc", stage=0))
    with pytest.raises(SpikesimError, match="set if_exists to 'overwrite'"):
        merge(paths, out)
