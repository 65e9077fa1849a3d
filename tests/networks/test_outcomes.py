"""Degenerate networks, known limits, passages, divergence, and the same bits every time."""

import attrs
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from support import Heavy, StopAfter, large_steps, network

from spikesim import (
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
    Simulator,
    SphericalSGD,
    SpikesimWarning,
    Teacher,
    Uniform,
    hookimpl,
)

pytestmark = large_steps
ENGINES = pytest.mark.parametrize("engine", ["reduced", "dense"])


def committee(d, width, **options):
    teacher = Teacher("scaled_erf", width, readout=1)
    return Network("scaled_erf", d, width, teacher=teacher, readout=1, **options)


@ENGINES
@pytest.mark.parametrize("batch", [1, 3, 40])
def test_identical_neurons_stay_identical(engine, batch):
    """Their symmetric state is unstable, so a difference of one bit would grow."""
    start = FixedOverlaps([[0.1, 0.2]] * 2, np.ones((2, 2)))
    optimizer = SGD(delta=0.5 * batch**0.5, batch=batch, momentum=0.3)
    sim = Simulator(committee(30, 2), start, optimizer, steps=20_000, observers=[Gram()])
    ds = attrs.evolve(sim, engine=engine).run(3, seed=0)
    np.testing.assert_array_equal(*ds.overlap.transpose("neuron", ...))
    np.testing.assert_allclose(ds.gram_final[:, 0, 1], ds.gram_final[:, 0, 0], rtol=1e-13)
    assert abs(ds.overlap_final - 0.1).min() > 0.1


@ENGINES
def test_a_dead_neuron_stays_where_it_is_among_living_ones(engine):
    model = Network("relu", 25, 3, bias=[0, -50, 0])
    start = FixedOverlaps(
        [[0.3], [0.4], [0.0]], np.diag([1, 0.5, 0]) + 0.12 * np.eye(3)[[1, 0, 2]] * [1, 1, 0]
    )
    sim = Simulator(model, start, SGD(0.02, momentum=0.5), steps=3000, engine=engine)
    ds = sim.run(3, seed=0)
    np.testing.assert_allclose(ds.norm_final[:, 1:], [[0.5**0.5, 0]] * 3, atol=1e-13)
    assert (ds.overlap_final[:, 1] == 0.4).all() and (ds.alignment_final > 0.99).all()


@ENGINES
@pytest.mark.parametrize("optimizer", [SGD(delta=0.5), SGD(delta=2, batch=30, momentum=0.5)])
def test_a_run_reaches_the_teacher_to_the_last_digits(engine, optimizer):
    start = FixedOverlaps(0.5 * np.eye(2))
    sim = Simulator(committee(20, 2), start, optimizer, steps=40_000, observers=[Gram()])
    ds = attrs.evolve(sim, engine=engine).run(3, seed=0)
    assert abs(ds.overlap_final - np.eye(2)).max() < 1e-12
    assert abs(ds.gram_final - np.eye(2)).max() < 1e-12


@pytest.mark.slow
def test_the_plateau_of_saad_and_solla_is_at_rest():
    """The values are the fixed point of their equations at delta = 0.25, and at no other."""
    square, between, overlap = 0.367720, 0.325386, 0.414394
    start = FixedOverlaps(np.full((2, 2), overlap), [[square, between], [between, square]])

    def deviations(delta):
        settings = {"steps": 2 * 10**6, "observers": [Gram()], "record": []}
        ds = Simulator(committee(50_000, 2), start, SGD(delta=delta), **settings).run(16, 0)
        gram, mean_overlap = ds.gram_final.values, ds.overlap_final.values.mean((1, 2))
        found = np.array([np.einsum("rjj->r", gram) / 2, gram[:, 0, 1], mean_overlap])
        return np.abs(stats.ttest_1samp(found.T, [[square, between, overlap]]).statistic)

    assert deviations(0.25).max() < 4.5 < deviations(0.3).max()


@pytest.mark.slow
@pytest.mark.parametrize(("width", "threshold"), [(1, 2.0279), (2, 1.1534)])
def test_perfect_learning_is_unstable_above_the_known_step(width, threshold):
    start = FixedOverlaps(np.eye(width), (1 + 1e-6) * np.eye(width))

    def growth(delta):
        settings = {"steps": 2 * 10**6, "observers": [Gram()], "record": [10**6]}
        ds = Simulator(committee(10**4, width), start, SGD(delta=delta), **settings).run(8, 0)
        distance = np.einsum("rsjj->rs", ds.gram - 2 * ds.overlap.values + 1)
        return np.log(distance[:, -1] / distance[:, -2])

    assert (growth(0.99 * threshold) < 0).all() and (growth(1.01 * threshold) > 0).all()


@ENGINES
def test_ojas_steady_state(engine):
    lam, delta, d = 2.0, 0.5, 2000 if engine == "reduced" else 400
    sim = Simulator(
        Autoencoder("linear", d, lam=lam), Uniform(), SphericalSGD(delta=delta), steps=60 * d
    )
    ds = attrs.evolve(sim, engine=engine).run(8, seed=0)
    squares = (ds.alignment.sel(step=slice(30 * d, None)) ** 2).mean("step")
    error = squares.std(ddof=1).item() / 8**0.5
    assert abs(squares.mean() - (lam - delta) / (lam * (1 + delta))) < 4 * error < 0.05


def test_preconditioning_leaves_the_trap():
    def ends(precondition):
        optimizer = SphericalSGD(delta=1e-4, precondition=precondition)
        sim = Simulator(
            Model("hermite3", 200, 0.5, 1.0), "fixed:m1=0.08", optimizer, steps=2 * 10**6
        )
        return sim.run(8, seed=0).m1_final

    assert abs(ends(False)).max() < 0.08 < 0.9 < ends(True).min()  # below the start, or found


VARIANTS = {
    "reduced": {},
    "looking ahead": {"optimizer": SGD(0.02, weight_decay=0.1, readout_step_size=0.01)},
    "large batch": {"optimizer": SphericalSGD(Piecewise({0: 0.2, 70: 0.1}), batch=19)},
    "repeats": {"optimizer": SGD(0.02, batch=11, repeats=2)},
    "tiny": {"model": Network("tanh", 10**6, 2, noise=0.1), "optimizer": SGD(delta=1)},
    "dense": {"optimizer": Adam(0.01, batch=3, readout_step_size=0.01)},
    "finite": {
        "model": attrs.evolve(network().model, data=Finite(30)),
        "optimizer": SGD(0.05, batch=7),
    },
    "plugin, reduced": {"optimizer": Heavy(0.02)},
    "plugin, finite": {
        "model": attrs.evolve(network().model, data=Finite(30)),
        "optimizer": Heavy(0.02, batch=7),
    },
}


def finals(ds):
    return ds[[name for name in ds if name.endswith("_final")]].reset_coords(drop=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_a_replica_has_the_same_bits_however_it_is_run(name, tmp_path, request):
    sim = network(**VARIANTS[name])
    many = sim.run(5 if "plugin" in name else 37, seed=3, threads=1)
    first = many.isel(replica=slice(5))
    xr.testing.assert_identical(sim.run(1, seed=3), many.isel(replica=[0]))
    xr.testing.assert_identical(sim.run(5, seed=3, threads=3), first)
    sparse = attrs.evolve(sim, record=[77], observers=[Gram(), FirstPassage([0.3, 0.5])])
    xr.testing.assert_equal(finals(sparse.run(5, seed=3).drop_vars("gram_final")), finals(first))

    request.getfixturevalue("tiny_slices")
    path = tmp_path / "run.nc"
    attrs.evolve(sim, steps=53).run(3, seed=3, out=path, hooks=[StopAfter(4)])
    attrs.evolve(sim, steps=53).run(3, out=path, if_exists="resume")
    xr.testing.assert_equal(finals(sim.run(5, out=path, if_exists="resume")), finals(first))


def first_stay(beyond, hold):
    stays = np.lib.stride_tricks.sliding_window_view(beyond, hold + 1, axis=1).all(-1)
    return np.where(stays.any(1), stays.argmax(1), np.nan)


@pytest.mark.parametrize("hold", [0, 12])
@pytest.mark.parametrize("name", ["reduced", "looking ahead", "dense", "plugin, reduced"])
def test_passages_are_exact_and_one_that_stops_disturbs_no_other(name, hold):
    sim = network(**VARIANTS[name])
    every = attrs.evolve(sim, record=Every(1)).run(9, seed=0)
    level = every.alignment.max("step").median().item() - 0.04
    expected = first_stay(every.alignment.values >= level, hold)
    assert 0 < np.isnan(expected).sum() < 9
    passage = FirstPassage(level, stop=True, hold=hold)
    ds = attrs.evolve(sim, observers=[passage], record=[]).run(9, seed=0)
    np.testing.assert_array_equal(ds.passage_step, expected)
    if hold:
        np.testing.assert_array_equal(ds.steps_done, np.nan_to_num(expected + hold, nan=200))
    else:  # it goes on until it has been beyond the level for the second half of its life
        early = ds.steps_done.values < 200
        assert early.any() and (ds.steps_done[early] >= 2 * expected[early]).all()
    np.testing.assert_array_equal(ds.overlap_final, every.overlap.sel(step=ds.steps_done))


def test_the_headline_is_its_definition():
    ds = network().run(3, seed=0)
    np.testing.assert_allclose(
        ds.alignment, abs(ds.overlap / ds.norm).max("neuron").min("direction")
    )


@pytest.mark.parametrize("optimizer", [SGD(1.0), Heavy(1.0)])
@ENGINES
def test_a_replica_that_blows_up_ends_as_diverged(engine, optimizer):
    model = Network("hermite3", 20, 2)
    with pytest.warns(SpikesimWarning, match="diverged"):
        ds = Simulator(model, Uniform(), optimizer, steps=500, engine=engine).run(3, seed=0)
    assert (ds.status == "diverged").all() and (ds.steps_done < 500).all()
    assert ds.overlap_final.isnull().all() and not np.isinf(ds.overlap).any()


def test_listeners_hear_a_networks_arrays():
    class Listener:
        heard = ()

        @hookimpl
        def spikesim_records(self, records):
            self.heard += (records.overlap,)

    ds = network().run(2, seed=0, hooks=[listener := Listener()])
    xr.testing.assert_equal(
        xr.merge(listener.heard, join="outer", compat="no_conflicts").overlap.reset_coords(
            drop=True
        ),
        ds.overlap.reset_coords(drop=True),
    )
