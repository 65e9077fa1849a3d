"""The engine as users meet it: what it says, what it refuses, and what never changes a path."""

import math

import attrs
import pytest
import xarray as xr
from support import StopAfter, large_steps

import spikesim
from spikesim import (
    PCA,
    Activation,
    Every,
    FirstPassage,
    Fixed,
    LogSpaced,
    Model,
    PopulationLoss,
    PowerDecay,
    Simulator,
    SphericalSGD,
    SpikesimError,
    StudentNoise,
)
from spikesim._engines.diffusion import kernel

LONG = Simulator(
    Model("hermite3", 10**5, 1.0, 0.45, noise=0.5),
    PCA(10**6),
    SphericalSGD(PowerDecay(1e-9, 10**8, 0.5)),
    steps=10**9,
    observers=[FirstPassage([0.5, 0.9]), PopulationLoss()],
    record=LogSpaced(30),
    engine="diffusion",
)


@pytest.fixture(scope="module")
def whole():
    return LONG.run(4, seed=5, threads=1)


def test_every_record_is_filled_and_the_result_says_it_is_approximate(whole):
    assert whole.m1.notnull().all() and whole.population_loss.notnull().all()
    assert whole.passed.all() and whole.engine == "diffusion"
    assert "approximate" in whole.approximation and "0.02" in whole.approximation


def test_auto_never_picks_it():
    ds = attrs.evolve(LONG, engine="auto").run(hooks=[StopAfter(0)])
    assert ds.engine == "reduced" and "approximation" not in ds.attrs


def test_threads_and_fellow_replicas_change_nothing(whole):
    xr.testing.assert_identical(LONG.run(12, seed=5, threads=3).isel(replica=slice(4)), whole)
    assert not LONG.run(4, seed=6).m1_final.equals(whole.m1_final)


@pytest.mark.slow
def test_slices_and_interruptions_change_nothing(whole, tmp_path, tiny_slices):
    path = tmp_path / "run.nc"
    cut = LONG.run(3, seed=5, out=path, hooks=[StopAfter(20)])
    assert (cut.status == "unfinished").all() and (cut.steps_done > 0).all()
    xr.testing.assert_equal(spikesim.resume(path, replicas=4, threads=1), whole)


def test_an_extension_keeps_the_old_records(whole, tmp_path):
    LONG.run(4, seed=5, out=tmp_path / "run.nc")
    longer = spikesim.resume(tmp_path / "run.nc", steps=10**10)
    xr.testing.assert_equal(longer.m1.sel(step=whole.step).variable, whole.m1.variable)
    assert (longer.steps_done == 10**10).all() and "approximation" in longer.attrs


def test_other_numbers_compile_nothing(whole):
    model = Model("hermite2", 77, noise=StudentNoise(1, 7), loss="correlation")
    Simulator(model, Fixed(0.5), SphericalSGD(1e-6, batch=2), steps=999, engine="diffusion").run()
    assert len(kernel.advance.compiled.signatures) == 1


@large_steps
@pytest.mark.parametrize(
    ("activation", "size", "record", "reason"),
    [
        ("tanh", 0.1, [], "a few steps already change"),
        ("hermite3", 3e-5, [], "heavy-tailed"),
        ("tanh", 1e-5, spikesim.Every(10), "next record"),
    ],
)
def test_where_no_leap_is_valid_it_takes_exact_steps_and_says_why(
    activation, size, record, reason, tmp_path, caplog
):
    model, path = Model(activation, 20, noise=0.5), tmp_path / "run.nc"
    simulator = Simulator(model, Fixed(0.5), SphericalSGD(size), steps=20_000, record=record)
    ds = attrs.evolve(simulator, engine="diffusion").run(3, seed=0, out=path)
    assert caplog.text.count(reason) == 1
    assert not xr.load_dataset(path).steps_leapt.any()
    assert ds.m1.std("replica")[-1] > 0


def test_a_sweep_gives_a_reason_once(caplog):
    def build(d):
        parts = Model("relu", d, noise=0.5), Fixed(0.5), SphericalSGD(1e-6)
        return Simulator(*parts, steps=20_000, record=Every(2), engine="diffusion")

    spikesim.sweep(build, {"d": [20, 30, 40]}, replicas=2, seed=0)
    assert caplog.text.count("taking exact steps") == caplog.text.count("first in the cell") == 1


def test_it_is_silent_where_it_leaps(caplog):
    attrs.evolve(LONG, record=None).run(2, seed=0)
    assert not caplog.text


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Model("relu", 100, noise=StudentNoise(1.0, 5)), "finite fifth moment"),
        (Model(Activation("steep", lambda x: math.exp(x * x / 8)), 100), "grows too fast"),
    ],
)
def test_it_refuses_gradients_without_moments(model, cause):
    simulator = Simulator(model, Fixed(0.5), SphericalSGD(1e-6), steps=10, engine="diffusion")
    with pytest.raises(SpikesimError, match=cause) as caught:
        simulator.run()
    assert "engine='reduced'" in str(caught.value)
