"""A sweep's Dataset and file, against plain runs."""

import attrs
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import Adam, AverageWeights, large_steps, small
from sweep.cells import assert_is_the_run, build

from spikesim import (
    PCA,
    Activation,
    Every,
    FirstPassage,
    Fixed,
    FromRun,
    Model,
    SphericalSGD,
    SpikeOverlap,
    SpikesimWarning,
    StudentNoise,
    Transfer,
    Uniform,
    load,
    sweep,
)
from spikesim._sweep.axes import key_of

pytestmark = large_steps


def test_the_layout_and_each_cell_is_a_plain_run(tmp_path):
    out = tmp_path / "sweep.nc"
    ds = sweep(build, {"d": [10, 30], "eta": [0.3, 0.9]}, replicas=3, seed=5, out=out)
    assert ds.m1.dims == ("d", "eta", "replica", "record")
    assert ds.passed.dims == ds.status.dims == ("d", "eta", "replica")
    for name in "step", "time", "samples":
        assert ds.coords[name].dims == ("d", "eta", "record")
    for name in "lam", "activation", "steps", "engine", "seed", "experiment", "error":
        assert ds[name].dims == ("d", "eta")
    assert ds.step.dtype == ds.steps_done.dtype == np.int64
    assert ds.attrs["seed"] == "5"
    assert all("long_name" in variable.attrs for variable in ds.variables.values())
    assert len(set(ds.seed.values.ravel())) == 4
    for d in 10, 30:
        for eta in 0.3, 0.9:
            assert_is_the_run(ds.sel(d=d, eta=eta), build(d, eta))
    xr.testing.assert_identical(load(out), ds)
    assert [file.name for file in tmp_path.iterdir()] == ["sweep.nc"]
    for engine in "netcdf4", "h5netcdf":
        with xr.open_dataset(out, engine=engine) as plain:
            xr.testing.assert_equal(plain, ds)


UNLIKE = {
    "bare": small(steps=0),
    "levels": small(observers=[FirstPassage([0.6, 0.4]), SpikeOverlap()], record=Every(7)),
    "level": small(observers=[FirstPassage(0.5, stop=True, hold=1)], engine="dense"),
    "vectors": small(optimizer=Adam(0.01), observers=[AverageWeights()], record=[3], steps=30),
    "shorter": small(model=Model("tanh", 5), observers=[AverageWeights()], record=[], steps=9),
    "labels": small(initializer=PCA(100, "labels", 7), optimizer=SphericalSGD(0.01, batch=3)),
    "source": small(initializer=Transfer(0.8, source=small(model=Model("tanh", 20)))),
}


def test_cells_may_differ_in_everything(tmp_path, short_tasks, tiny_slices):
    def run(names, replicas):
        options = {"seed": 1, "out": tmp_path / "s.nc", "if_exists": "resume"}
        return sweep(lambda kind: UNLIKE[kind], {"kind": names}, replicas=replicas, **options)

    assert run(["level", "shorter"], 1).level.dims == ("kind",)
    ds = run(list(UNLIKE), 2)
    for kind, simulator in UNLIKE.items():
        assert_is_the_run(ds.sel(kind=kind), simulator)
    assert ds.level.values.tolist() == [0.6, 0.4, 0.5]
    assert ds.level_watched.sum("level").values.tolist() == [0, 2, 1, 0, 0, 0, 0]
    assert ds.spike_overlap.sel(kind="level").isnull().all()
    xr.testing.assert_identical(load(tmp_path / "s.nc"), ds)
    xr.testing.assert_identical(run(list(UNLIKE), 2), ds)
    alone = sweep(lambda kind: UNLIKE[kind], {"kind": ["bare"]}, seed=1)
    xr.testing.assert_identical(run(["bare"], 1), alone)


def test_an_approximate_cell_marks_the_sweep(tmp_path, short_tasks, tiny_slices):
    def on(engine):
        model, optimizer = Model("hermite3", 1000), SphericalSGD(1e-7)
        steps = 10**5 if engine == "diffusion" else 5
        return small(
            model=model, optimizer=optimizer, steps=steps, record=Every(10**4), engine=engine
        )

    options = {"seed": 0, "out": tmp_path / "s.nc", "if_exists": "resume"}
    ds = sweep(on, {"engine": ["reduced", "diffusion"]}, **options)
    assert ds.attrs["approximation"] == on("diffusion").run().attrs["approximation"]
    assert_is_the_run(ds.sel(engine="diffusion"), on("diffusion"))
    assert "approximation" not in sweep(on, {"engine": ["reduced"]}, **options).attrs
    assert "approximation" in load(options["out"]).attrs


def test_growing_or_reordering_the_grid_changes_no_cell():
    first = sweep(build, {"d": [10, 20], "eta": [0.3]}, replicas=2, seed=3)
    second = sweep(build, {"eta": [0.5, 0.3], "d": [2e1, 5, 10]}, replicas=3, seed=3)
    assert second.d.dtype == np.int64
    same = second.sel(d=[10, 20], eta=[0.3], replica=[0, 1]).transpose("d", "eta", ...)
    xr.testing.assert_identical(same, first)
    assert (sweep(build, {"d": [10, 20], "eta": [0.3]}, seed=4).seed != first.seed).all()


def test_a_common_seed_pairs_the_cells_and_a_fresh_seed_is_recorded():
    def with_noise(noise):
        return small(model=Model("tanh", 20, noise=noise), initializer=Uniform())

    ds = sweep(with_noise, {"noise": [0, 1]}, replicas=3, common_seed=True)
    assert (ds.seed == ds.attrs["seed"]).all()
    np.testing.assert_array_equal(*ds.m1.isel(record=0))
    again = sweep(
        with_noise, {"noise": [0, 1]}, replicas=3, seed=ds.attrs["seed"], common_seed=True
    )
    xr.testing.assert_identical(again, ds)


def test_values_may_be_numbers_names_or_parts(tmp_path):
    def varied(activation, initializer, noise, stop):
        model, passage = Model(activation, 10, noise=noise), FirstPassage(0.9, stop=stop)
        return small(model=model, initializer=initializer, observers=[passage], steps=5)

    grid = {
        "activation": ["relu", Activation.polynomial([0, 1, 1])],
        "initializer": [Fixed(0.3), Uniform()],
        "noise": [0.5, StudentNoise(0.5, 6)],
        "stop": [True],
    }
    options = {"seed": 0, "out": tmp_path / "s.nc", "if_exists": "resume"}
    ds = sweep(varied, grid, **options)
    assert ds.activation.values.tolist() == ["relu", "x^2+x"]
    assert ds.initializer.values.tolist() == ["fixed:m1=0.3", "uniform"]
    assert ds.noise.values.tolist() == ["0.5", "student_noise:std=0.5,dof=6"]
    xr.testing.assert_identical(sweep(varied, grid, **options), ds)
    xr.testing.assert_identical(load(options["out"]), ds)


def test_values_that_are_not_short_decimals_can_be_selected():
    etas = np.geomspace(0.1, 0.9, 4)
    assert sweep(build, {"eta": etas}, seed=0).sel(eta=etas).sizes["eta"] == 4


@given(st.integers(-(10**9), 10**9), st.integers(-12, 3), st.integers(-3, 3))
def test_rounding_does_not_change_a_value_s_identity(digits, power, ulps):
    value = float(f"{digits}e{power}")
    assert key_of(value * (1 + ulps * 2.0**-52)) == key_of(value) == key_of(np.float64(value))
    assert key_of(float(f"{digits + 1}e{power}")) != key_of(value)
    assert key_of(float(digits)) == key_of(digits) == key_of(np.int64(digits))


def test_a_cell_can_be_a_parent():
    cell = sweep(build, {"d": [20]}, replicas=2, seed=0).sel(d=20)
    child = small(initializer=FromRun(cell), steps=0).run(2, 0)
    np.testing.assert_array_equal(child.m1_final, cell.m1_final)


def test_a_run_s_warning_is_given_once():
    def hasty(d):
        return attrs.evolve(build(), model=Model("hermite3", d), optimizer=SphericalSGD(delta=0.1))

    with pytest.warns(SpikesimWarning) as caught:
        sweep(hasty, {"d": [100, 200, 300]}, replicas=2, seed=0)
    assert len(caught) == 1
    assert str(caught[0].message).startswith("in 3 of 3 cells, first d=100")
    assert "too large" in str(caught[0].message)
    assert caught[0].filename == __file__
