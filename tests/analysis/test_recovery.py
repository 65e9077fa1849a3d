"""Passages, recovery and the labels needed: each against its definition, read off every step."""

import attrs
import jax.numpy as jnp
import numpy as np
import pytest
import release3
from hypothesis import given
from hypothesis import strategies as st
from support import Heavy, large_steps, small

from spikesim import (
    SGD,
    Every,
    Finite,
    FirstPassage,
    Fixed,
    FromRun,
    JaxModel,
    Model,
    Network,
    Observer,
    PopulationLoss,
    Simulator,
    SphericalSGD,
    SpikesimError,
    SpikesimWarning,
    Table,
    Teacher,
    TestLoss,
    TrainLoss,
    Uniform,
    load,
    resume,
    sweep,
)
from spikesim._spec import looks
from spikesim.analysis import (
    passage_quantile,
    recovery_probability,
    samples_to_recover,
    scaling_exponent,
    table,
)

pytestmark = large_steps
NOISY = Simulator(Model("tanh", 10, noise=0.7), Fixed(0.1), SphericalSGD(0.03), steps=333)


def labels_needed(beyond, steps, q):
    """The definition, for flags over the replicas and these steps."""
    share = beyond.mean(0)
    for step, now in zip(steps, share, strict=True):
        if min(now, share[(steps >= step) & (steps <= 2 * step)].mean()) >= q - 1e-12:
            return step
    return np.inf


def test_there_are_100_looks_in_a_decade_and_every_early_step_is_one():
    assert looks.LOOK_STEPS[:44].tolist() == list(range(44))
    assert (np.diff(np.searchsorted(looks.LOOK_STEPS, 10 ** np.arange(2, 19))) == 100).all()
    late = looks.LOOK_STEPS[looks.LOOK_STEPS >= 100]
    assert (late[1:] / late[:-1]).max() < 1.031


@given(st.integers(0, 170), st.integers(1, 4))
def test_words_from_a_look_on_are_those_of_its_flags(first, words):
    flags = np.arange(words * looks.LOOKS_IN_A_WORD) >= first
    assert looks.from_look(np.array(first), words).tolist() == looks.packed(flags).tolist()


class Distance(Observer):
    """It reads the weights, and counts its calls."""

    better = {"distance": "low"}  # noqa: RUF012

    def initial_state(self, model):
        return {"calls": 0}

    def observe_vector(self, model, x, step, state):
        state["calls"] += 1
        return {"distance": np.linalg.norm(x - model.target), "calls": state["calls"]}


def square_loss(params, batch):
    return jnp.mean((jnp.tanh(batch.features @ params["w"][0]) - batch.labels) ** 2)


def on_rows():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((60, 5))
    return Network("tanh", data=Table(rows, np.tanh(rows[:, 0]) + rng.normal(0, 0.5, 60), test=0.3))


NETWORK = Network("tanh", 10, 2, noise=0.5, teacher=Teacher("tanh", 2))
DEEP = JaxModel(square_loss, 10, teacher="tanh", noise=0.7)
# The changes to NOISY, the watched variable, its levels, and whether it is watched at every step.
CASES = {
    "neuron": ({}, "m1", [0.8, 0.6], True),
    "dense": ({"engine": "dense"}, "m1", [0.6, 0.8], True),
    "plugin": ({"optimizer": Heavy(0.02)}, "m1", [0.6, 0.8], True),
    "network": ({"model": NETWORK}, "alignment", [0.3, 0.5], True),
    "jax": ({"model": DEEP}, "alignment", [0.6, 0.8], True),
    "table": ({"model": on_rows(), "initializer": Uniform()}, "test_loss", [0.45], True),
    "loss": ({"observers": [PopulationLoss()]}, "population_loss", [0.65, 0.6], False),
    "directions": ({"model": NETWORK}, "direction_alignment", [0.5, 0.7], False),
    "weights": ({"observers": [Distance()]}, "distance", [0.7], False),
    "jax loss": (
        {"model": DEEP, "observers": [TestLoss()], "steps": 60},
        "test_loss",
        [0.9],
        False,
    ),
    "set": (
        {"model": attrs.evolve(NETWORK, data=Finite(50)), "observers": [TrainLoss()]},
        "train_loss",
        [0.3],
        False,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_each_answer_is_its_definition_whatever_is_recorded(case):
    changes, name, levels, every_step = CASES[case]
    sim = attrs.evolve(NOISY, **changes)
    watching = attrs.evolve(sim, observers=[*sim.observers, FirstPassage(levels, of=name)])
    ds = attrs.evolve(watching, record=[]).run(12, 0)
    path = attrs.evolve(sim, record=Every(1)).run(12, 0)[name]
    beyond = path <= ds.level if path.better == "low" else path >= ds.level
    beyond = beyond.transpose(..., "level", "replica", "step")
    steps = looks.looks_until(sim.steps)
    seen = beyond if every_step else beyond.sel(step=steps)
    first = seen.idxmax("step").where(seen.any("step"))
    assert first.notnull().any() and first.std() > 0
    np.testing.assert_array_equal(ds.passage_step.transpose(*first.dims), first)
    np.testing.assert_array_equal(
        recovery_probability(ds).estimate, beyond[..., -1].mean("replica")
    )
    at_50 = recovery_probability(ds, within=50, unit="steps").estimate
    np.testing.assert_array_equal(at_50, beyond[..., 50].mean("replica"))
    for q in 0.3, 0.5:
        answer = samples_to_recover(ds, q, unit="steps").estimate.values
        for index in np.ndindex(answer.shape):
            look = labels_needed(beyond.values[index][:, steps], steps, q)
            assert 0.96 * look <= answer[index] <= look
    if case == "weights":  # a look is no record
        assert (ds.calls[:, -1] == 2).all()


def noisy_neuron(steps, d=100, **options):
    parts = Model("tanh", d, noise=0.5), Fixed(0.1), SphericalSGD(delta=0.5)
    return Simulator(*parts, steps=steps, observers=[FirstPassage(0.9, **options)])


@pytest.mark.slow
def test_no_answer_grows_with_generous_steps():
    short, long = (noisy_neuron(steps).run(200, 0) for steps in (3000, 300_000))
    for answer, expected in (passage_quantile, 690), (samples_to_recover, 780):
        assert answer(short).estimate == answer(long).estimate
        assert answer(long).low <= expected <= answer(long).high < 1.15 * answer(long).low
    grid = {"d": [50, 100, 200, 400]}
    fit = scaling_exponent(sweep(lambda d: noisy_neuron(5 * d * d, d), grid, replicas=64, seed=0))
    assert fit.low <= 1 <= fit.high < fit.low + 0.3


def test_stopping_does_not_take_a_lucky_stretch_for_a_recovery():
    """Three in four of these replicas are beyond the level at any late step."""
    runs = [noisy_neuron(6000, stop=stop).run(400, 0) for stop in (False, True)]
    plain, stopping = (recovery_probability(ds).estimate.item() for ds in runs)
    assert abs(stopping - plain) <= 0.01 and 0.7 < plain < 0.85 and runs[0].passed.all()
    parts = Network("tanh", 20, 2, noise=1), Uniform(), SGD(delta=1)
    ds = Simulator(*parts, steps=20_000, observers=[FirstPassage(0.9, stop=True)]).run(64, 0)
    assert ds.passed.mean() > 0.8 and recovery_probability(ds).estimate < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("case", ["neuron", "dense", "plugin", "network", "jax", "loss", "weights"])
def test_stopping_only_saves_time(case):
    changes, name, *_ = CASES[case]
    sim = attrs.evolve(NOISY, optimizer=SphericalSGD(0.01), steps=1500, record=[700])
    sim = attrs.evolve(sim, **changes)
    sim = attrs.evolve(sim, model=attrs.evolve(sim.model, noise=0.0))
    level = {"population_loss": 0.1, "distance": 0.5}.get(name, 0.4 if case == "network" else 0.8)
    watches = [FirstPassage(level, of=name, stop=stop) for stop in (False, True)]
    plain, ds = (attrs.evolve(sim, observers=[*sim.observers, w]).run(5, 0) for w in watches)
    stopped = ds.isel(replica=(ds.status == "stopped").values)
    assert stopped.sizes["replica"] >= 3 and (stopped.steps_done >= 2 * stopped.passage_step).all()
    for answer in passage_quantile, recovery_probability, samples_to_recover:
        assert answer(ds).estimate == answer(plain).estimate
    at_stop = attrs.evolve(sim, record=np.unique(ds.steps_done).tolist()).run(5, 0)
    np.testing.assert_allclose(ds[name][:, -1], at_stop[name].sel(step=ds.steps_done), rtol=1e-12)


def test_a_replica_that_starts_beyond_the_level_is_not_stopped_before_it_falls_into_the_trap():
    parts = Model("hermite3", 1000, lam=0.5, eta=1.0), Fixed(0.1), SphericalSGD(1e-7)
    plain, ds = (
        Simulator(*parts, steps=10**6, observers=[FirstPassage(0.09, stop=stop)]).run(8, 0)
        for stop in (False, True)
    )
    assert (ds.passage_step == 0).all()
    assert recovery_probability(ds).estimate == (plain.m1_final >= 0.09).mean() < 0.5


def test_a_passage_on_a_loss_is_not_rounded_to_the_records():
    def build(d):
        watch = [PopulationLoss(), FirstPassage(0.05, of="population_loss", stop=True)]
        parts = Model("tanh", d), Fixed(0.1), SphericalSGD(delta=0.5)
        return Simulator(*parts, steps=10**6, observers=watch)

    ds = sweep(build, {"d": [100, 200, 400, 800]}, replicas=16, seed=0)
    fit, median = scaling_exponent(ds), passage_quantile(ds)
    assert fit.low <= 1.01 <= fit.high < fit.low + 0.15
    assert (median.low < 0.98 * median.estimate).all()  # the spacing of the looks


@pytest.mark.parametrize("watch", [FirstPassage(0.7), FirstPassage(0.62, of="population_loss")])
def test_a_run_that_is_extended_has_the_looks_of_a_long_one(watch, tmp_path, tiny_slices):
    sim = attrs.evolve(NOISY, observers=[PopulationLoss(), watch], steps=160)
    attrs.evolve(sim, steps=49).run(6, 0, out=tmp_path / "run.nc")
    extended, whole = resume(tmp_path / "run.nc", steps=160), sim.run(6, 0)
    for name in "passage_step", "beyond_level":
        np.testing.assert_array_equal(extended[name], whole[name])


def test_the_labels_needed_count_each_replica_s_own_start():
    first = small(steps=2000, observers=[FirstPassage(0.4, stop=True, hold=5)]).run(21, 0)
    child = small(initializer=FromRun(first), steps=2000, observers=[FirstPassage(0.9)]).run(21, 1)
    answer, passage = samples_to_recover(child), passage_quantile(child, unit="samples")
    assert child.prior_samples.std() > 5
    assert passage.estimate <= answer.estimate <= 1.1 * passage.estimate


def test_an_unfinished_run_gives_the_answers_that_it_has_settled(tmp_path):
    whole = small(steps=2000, observers=[FirstPassage(0.6)]).run(9, 0)
    cut = whole.assign(status=whole.status.copy(data=["unfinished"] * 9))
    needed = samples_to_recover(whole).estimate.item()
    late, early = (cut.assign(steps_done=0 * cut.steps_done + n) for n in (1000, int(needed) // 2))
    assert samples_to_recover(late).estimate == needed and recovery_probability(late).undecided == 9
    unknown = samples_to_recover(early)
    assert np.isnan(unknown.estimate) and unknown.low <= needed <= unknown.high


class Named(Observer):
    def observe(self, model, overlaps):
        return {"my_loss": 1 - overlaps.m1, "lossless": overlaps.m1}


def test_the_side_of_a_passage_is_declared_and_never_read_from_a_name():
    def passages(name, level, **options):
        watch = FirstPassage(level, of=name, **options)
        return small(observers=[Named(), watch]).run(3, 0).passage_step

    np.testing.assert_array_equal(passages("lossless", 0.6), passages("my_loss", 0.4, below=True))
    with pytest.raises(SpikesimError, match=r"my_loss starts above the level.*below=True"):
        passages("my_loss", 0.4)


@pytest.mark.filterwarnings("error::spikesim.SpikesimWarning")
def test_points_that_are_not_on_a_power_law_are_said_to_be():
    def build(d, bent):
        parts = Model("tanh", d), Fixed(0.1), SphericalSGD(delta=0.1 if bent and d > 500 else 0.2)
        return Simulator(*parts, steps=100 * d, observers=[FirstPassage(0.9, stop=True)], record=[])

    ds = sweep(build, {"d": [200, 400, 800, 1600], "bent": [0, 1]}, replicas=32, seed=0)
    with pytest.warns(SpikesimWarning, match="not on a power law for bent=1:"):
        fit = scaling_exponent(ds)
    assert table(fit).note.tolist() == ["", "not on a power law"]
    assert fit.low[1] < 1.05 and fit.high[1] > 1.8 and fit.high[0] - fit.low[0] < 0.1


def test_an_older_result_is_judged_by_its_records(tmp_path):
    folder = release3.unpacked(tmp_path)
    for name, variable in ("neuron", "m1"), ("by-loss", "population_loss"):
        ds = load(folder / f"{name}.nc")
        beyond = ds[variable] >= ds.level if name == "neuron" else ds[variable] <= ds.level
        assert recovery_probability(ds).estimate == beyond[:, -1].mean()
        answer, at_records = (
            samples_to_recover(ds),
            labels_needed(beyond.values, ds.step.values, 0.5),
        )
        assert passage_quantile(ds).estimate <= answer.estimate <= at_records <= answer.high
    with pytest.warns(SpikesimWarning, match="stopped replicas at their first touch"):
        assert recovery_probability(load(folder / "stopped.nc")).estimate > 0
    with pytest.raises(SpikesimError, match="has lost what tells who stayed"):
        recovery_probability(load(folder / "neuron.nc").drop_vars(["m1", "m1_final"]))


def test_a_resumed_older_run_has_looks_for_its_new_replicas_only(tmp_path):
    ds = resume(release3.unpacked(tmp_path) / "neuron-unfinished.nc", replicas=40)
    assert ds.beyond_level.notnull().all("look_word").values.tolist() == [False] * 32 + [True] * 8
    assert recovery_probability(ds).estimate == (ds.m1_final >= 0.6).mean()
