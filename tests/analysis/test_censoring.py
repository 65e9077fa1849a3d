"""What analysis makes of real runs that end early, hold a level, reuse samples or were padded."""

import warnings

import attrs
import numpy as np
import pytest
import xarray as xr
from analysis.synthetic import result
from support import large_steps, small

from spikesim import (
    PCA,
    SGD,
    Autoencoder,
    Every,
    Finite,
    FirstPassage,
    Fixed,
    FromRun,
    Model,
    Network,
    PopulationLoss,
    Simulator,
    SphericalSGD,
    SpikesimError,
    SpikesimWarning,
    Transfer,
    Uniform,
    load,
    sweep,
)
from spikesim._spec.looks import LOOK_STEPS
from spikesim.analysis import passage_quantile, recovery_probability, samples_to_recover
from spikesim.analysis._passages import passages, with_passages

NOISY = Simulator(Model("tanh", 10, noise=1.0), Fixed(0.3), SphericalSGD(0.04), steps=400)


def first_lasting(beyond, steps, hold):
    """The first of the steps from which `beyond` stays true for `hold` more steps."""
    since = None
    for step, true in zip(steps, beyond, strict=True):
        since = (step if since is None else since) if true else None
        if since is not None and step - since >= hold:
            return since
    return np.nan


@pytest.mark.slow
@large_steps
@pytest.mark.parametrize("engine", ["reduced", "dense"])
@pytest.mark.parametrize("hold", [1, 25])
def test_hold_dates_a_passage_by_the_beginning_of_its_stay(engine, hold):
    watch = FirstPassage([0.5, 0.7], hold=hold)
    sim = attrs.evolve(NOISY, observers=[watch], engine=engine, record=[])
    paths = attrs.evolve(sim, record=Every(1)).run(40, 0).m1
    expected = [
        [first_lasting(p >= x, range(401), hold) for x in watch.level] for p in paths.values
    ]
    np.testing.assert_array_equal(sim.run(40, 0).passage_step, expected)
    stopping = attrs.evolve(sim, observers=[attrs.evolve(watch, stop=True)]).run(40, 0)
    np.testing.assert_array_equal(stopping.steps_done, np.fmin(np.max(expected, 1) + hold, 400))


@large_steps
def test_hold_of_another_variable_goes_by_the_looks():
    watch = FirstPassage(1.2, below=True, of="population_loss", hold=25)
    ds = attrs.evolve(
        NOISY, observers=[PopulationLoss(), watch], record=LOOK_STEPS[LOOK_STEPS <= 400]
    ).run(40, 0)
    expected = [
        first_lasting(loss[:-1] <= 1.2, ds.step.values[:-1], 25)
        for loss in ds.population_loss.values
    ]
    assert len(set(expected)) > 5
    np.testing.assert_array_equal(ds.passage_step, expected)


def finite(size, batch, start):
    return Simulator(
        Network("tanh", 10, noise=0.3, lam=1.0, eta=0.5, data=Finite(size)),
        start,
        SGD(0.02, batch=batch),
        steps=400,
        observers=[FirstPassage(0.8, hold=10)],
    )


LOSS_BELOW = FirstPassage(1.15, below=True, of="population_loss", hold=25)
OJA = Simulator(
    Autoencoder("linear", 10, lam=2.0, eta=0.5),
    Uniform(),
    SphericalSGD(0.002, batch=2),
    steps=400,
    observers=[FirstPassage(0.6, stop=True)],
)
WHOLE_RUNS = {
    "hold": attrs.evolve(NOISY, observers=[FirstPassage(0.6, hold=25)]),
    "of": attrs.evolve(NOISY, observers=[PopulationLoss(), LOSS_BELOW], record=Every(10)),
    "a set that is used up": finite(50, 3, Uniform()),
    "a set that chose the sign": finite(50, 1, PCA(30, "labels", 20)),
    "a large set": finite(1000, 2, PCA(30)),
    "unlabelled": OJA,
}


@pytest.mark.slow
@large_steps
@pytest.mark.parametrize("name", WHOLE_RUNS)
def test_a_longer_run_never_passes_below_the_floor_of_a_shorter_one(name):
    whole = WHOLE_RUNS[name].run(200, 0)
    cut = attrs.evolve(WHOLE_RUNS[name], steps=int(whole.passage_step.median())).run(200, 0)
    later = (whole.passed & ~cut.passed).values
    assert later.sum() > 10
    for unit in "step", "samples", "unlabelled_samples":
        if f"passage_{unit}" in whole:
            truth = whole[f"passage_{unit}"].values[later]
            counted = "steps" if unit == "step" else unit
            floor = passages(*with_passages(cut, counted), counted).floor[later]
            assert (floor <= truth).all()
            assert (floor >= 0.8 * truth).any()  # nor is it idly low


def test_replicas_that_ended_on_fewer_samples_are_not_ranked_last():
    times, prior = [10, 20, 30, 200, 210], np.array([5000, 6000, 7000, 0, 0])
    whole, cut = (result(times, budget, prior=prior) for budget in (300, 100))
    assert passage_quantile(whole, unit="samples").estimate == 5010
    with pytest.warns(SpikesimWarning, match="the quantile is not known.*Run more steps"):
        found = passage_quantile(cut, unit="samples", confidence=0.5)
    assert np.isnan(found.estimate) and found.low <= 5010 <= found.high
    assert passage_quantile(cut).estimate == 30


@large_steps
def test_after_a_parent_that_stopped_the_quantile_is_right_or_unknown():
    first = Simulator(
        Model("hermite2", 30),
        Uniform(),
        SphericalSGD(3e-4),
        steps=10**5,
        observers=[FirstPassage(0.5, stop=True, absolute=True)],
    )
    child = attrs.evolve(
        first,
        initializer=FromRun(first.run(101, 0)),
        observers=[FirstPassage(0.9, stop=True, absolute=True)],
    )
    whole = child.run(101, 1)
    truth = whole.passage_samples.median().item()
    cut = attrs.evolve(child, steps=int(whole.passage_step.quantile(0.6))).run(101, 1)
    assert cut.passage_samples.fillna(np.inf).median() > 1.1 * truth  # ranking them last
    found = passage_quantile(cut, unit="samples")
    assert np.isnan(found.estimate) and found.low <= truth <= found.high


def test_from_run_keeps_the_samples_of_the_source_task():
    source = Simulator(Model("tanh", 20), Uniform(), SphericalSGD(0.01, batch=3), steps=70)
    parent = small(initializer=Transfer(0.5, source=source)).run(3, 0)
    child = small(initializer=FromRun(parent)).run(3, 1)
    assert child.source_samples.values.tolist() == [210] * 3
    assert child.prior_samples.values.tolist() == [200] * 3


def test_a_fall_that_lasts_is_not_taken_for_one_that_did_not():
    def build(kind):
        watch = {
            "loss": FirstPassage(0.1, below=True, of="population_loss"),
            "absolute": FirstPassage(0.9, absolute=True),
            "below": FirstPassage(-0.9, below=True),
        }[kind]
        parts = Model("abs", 10), Fixed(-0.5), SphericalSGD(0.01)
        return Simulator(*parts, steps=3000, observers=[PopulationLoss(), watch])

    ds = sweep(build, {"kind": ["loss", "absolute", "below"]}, replicas=8, seed=0)
    assert (recovery_probability(ds).estimate == 1).all()


@pytest.mark.slow
@large_steps
def test_unlabelled_samples_are_a_unit():
    oja = OJA.run(21, 0)
    steps = oja.passage_step.fillna(np.inf).median()
    assert passage_quantile(oja, unit="unlabelled_samples").estimate == 2 * steps
    assert passage_quantile(oja, unit="samples").estimate == 0
    chance = recovery_probability(oja, within=2 * steps.item(), unit="unlabelled_samples")
    assert chance.estimate == 11 / 21

    def build(n):
        return small(initializer=PCA(n) if n else Fixed(0.3), observers=[FirstPassage(0.5)])

    ds = sweep(build, {"n": [0, 100, 300]}, replicas=9, seed=0)
    found = samples_to_recover(ds, unit="unlabelled_samples").estimate
    assert found.values.tolist() == [0, 100, 300]
    with pytest.raises(SpikesimError, match="no passage_unlabelled_samples"):
        passage_quantile(build(0).run(1, 0), unit="unlabelled_samples")


@pytest.mark.parametrize("read", [None, load, xr.load_dataset])
def test_padding_is_absent(read, tmp_path):
    runs = [
        small(observers=[FirstPassage(levels)], steps=2000).run(count, 0)
        for count, levels in [(10, [0.4, 0.5]), (4, [0.5, 0.6])]
    ]
    ds = xr.concat(runs, "run", join="outer", coords="different", compat="equals")
    if read:
        with warnings.catch_warnings(action="ignore"):  # of the padding that it casts
            ds.to_netcdf(tmp_path / "joined.nc")
        ds = read(tmp_path / "joined.nc")
    chance = recovery_probability(ds).transpose("run", "level")
    np.testing.assert_array_equal(chance.replicas, [[10, 10, 0], [0, 4, 4]])
    np.testing.assert_array_equal(chance.estimate, [[1, 1, np.nan], [np.nan, 1, 1]])
    alone = [passage_quantile(run.sel(level=0.5), unit="samples") for run in runs]
    joined = passage_quantile(ds.sel(level=0.5), unit="samples")
    for end in "low", "estimate", "high":
        np.testing.assert_array_equal(joined[end], [each[end] for each in alone])
