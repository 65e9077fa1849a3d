"""Natural ways to write parts and to handle results, which must work or be refused clearly."""

import dataclasses
import enum
import functools
from pathlib import Path

import attrs
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from support import Adam, python, small

from spikesim import (
    FirstPassage,
    FromRun,
    Initializer,
    Model,
    SpikesimError,
    Transfer,
    analysis,
    load,
    plot,
    sweep,
)
from spikesim._cli import main

Mode = enum.Enum("Mode", "A B")
Options = dataclasses.make_dataclass("Options", ["value"])


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted(Initializer):
    setting: object

    def overlaps(self, model, rng):
        return 0.3, 0.0


class Secretive(Initializer):
    overlaps = Slotted.overlaps

    def __init__(self, setting):
        self._setting = setting


def closure(value):
    return lambda: value


@pytest.mark.parametrize("part", [Slotted, Secretive])
@pytest.mark.parametrize(
    "wrap",
    [
        int,
        Mode,
        Options,
        closure,
        lambda k: Path(str(k)),
        lambda k: functools.partial(max, k),
        lambda k: np.full(20_000, k),
        lambda k: {k, "a"},
    ],
)
def test_resuming_sees_a_changed_setting_of_any_type(part, wrap, tmp_path):
    options = {"out": tmp_path / "run.nc", "if_exists": "resume"}
    small(initializer=part(wrap(1))).run(**options)
    small(initializer=part(wrap(1))).run(2, **options)
    with pytest.raises(SpikesimError, match=r"different experiment.*initializer\._?setting"):
        small(initializer=part(wrap(2))).run(3, **options)


def test_an_optimizer_that_is_no_attrs_class_is_told_to_be_one():
    class ByHand(Adam):
        def __init__(self, beta):
            super().__init__(0.1)
            self.beta = beta

    @dataclasses.dataclass(frozen=True)
    class Data(Adam):
        beta: float

    for cls in ByHand, Data:
        with pytest.raises(SpikesimError, match=r"@attrs\.frozen"):
            small(optimizer=cls(0.5))


SOURCE = small(model=Model("relu", 20))


def test_a_start_that_would_be_ignored_is_refused():
    own = type("Own", (Transfer,), {"overlaps": Slotted.overlaps})
    with pytest.raises(SpikesimError, match="overlaps would be ignored"):
        small(initializer=own(0.5, source=SOURCE))


def test_a_grid_tells_source_tasks_apart():
    starts = [Transfer(0.5, source=attrs.evolve(SOURCE, steps=steps)) for steps in (10, 20)]
    ds = sweep(lambda start: small(initializer=start), {"start": starts})
    assert list(ds.source_samples[:, 0]) == [10, 20]


def test_a_parent_is_neither_overwritten_nor_swapped(tmp_path):
    path = tmp_path / "parent.nc"
    parent, child = small().run(seed=1, out=path), small(initializer=FromRun(path))

    def children(steps, out, if_exists):
        return sweep(
            lambda n: attrs.evolve(child, steps=n), {"n": steps}, out=out, if_exists=if_exists
        )

    for attempt in child.run, functools.partial(children, [5]):
        with pytest.raises(SpikesimError, match="would destroy it"):
            attempt(out=path, if_exists="overwrite")
    assert load(path).identical(parent)

    children([5], tmp_path / "sweep.nc", "resume")
    small().run(seed=2, out=path, if_exists="overwrite")
    with pytest.raises(SpikesimError, match="no longer the run"):
        children([5, 6], tmp_path / "sweep.nc", "resume")


@pytest.fixture(scope="module")
def unequal():
    """Two runs that differ in replicas, steps and levels, and their outer join."""
    runs = [
        small(steps=steps, observers=[FirstPassage([0.5, level], stop=True)]).run(replicas, seed=0)
        for steps, level, replicas in [(1700, 0.8, 8), (1000, 0.9, 4)]
    ]
    return runs, xr.concat(runs, "run", coords="different", compat="equals", join="outer")


def test_the_padding_of_a_concatenation_is_no_failure(unequal):
    runs, joined = unequal
    chance = analysis.recovery_probability(joined)
    np.testing.assert_array_equal(chance.estimate, [[1, 1, np.nan], [1, np.nan, 1]])
    np.testing.assert_array_equal(chance.replicas, [[8, 8, 0], [4, 0, 4]])
    late = analysis.passage_quantile(joined, 0.9).estimate.sel(level=0.9)[1]
    assert late == runs[1].passage_step.max()

    alone, padded = (
        plot.trajectories(ds, ax=Figure().subplots()) for ds in (runs[1], joined.isel(run=1))
    )
    np.testing.assert_array_equal(alone.lines[0].get_xydata(), padded.lines[0].get_xydata())


@pytest.mark.filterwarnings("ignore:saving variable", "ignore:invalid value")
def test_pieces_of_results_are_refused_without_a_traceback(unequal, tmp_path, capsys):
    (ds, _), joined = unequal
    joined = joined.assign(status=joined.status.astype(str))  # older xarray cannot save its NaN
    for piece in joined, ds.isel(replica=0), ds[["m1"]]:
        piece.to_netcdf(tmp_path / "piece.nc")
        assert main(["show", str(tmp_path / "piece.nc")]) == 2
        assert "not one whole run" in capsys.readouterr().err
    for piece in ds.m1, ds[["m1"]], "run.nc":
        with pytest.raises(SpikesimError, match="whole Dataset"):
            plot.trajectories(piece)
    with pytest.raises(SpikesimError, match="all its variables"):
        FromRun(ds[["m1_final", "m2_final"]])


def test_a_plugin_file_may_import_its_neighbours(tmp_path):
    (tmp_path / "neighbour.py").write_text("from spikesim import hookimpl")
    hook = "from neighbour import hookimpl\n@hookimpl\ndef spikesim_run_end(): pass"
    (tmp_path / "mine.py").write_text(hook)
    assert "run_end" in python("-m", "spikesim", "plugins", "--plugin", tmp_path / "mine.py").stdout
