"""Runs on the JAX engine: their bits, their passages, their stages and their refusals."""

import math

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from jax_models import CLIPPED, DEEP, deep, deep_loss, simulator
from support import StopAfter, script

import spikesim as ss
from spikesim._engines.jax import program
from spikesim._engines.jax.engine import JaxEngine
from spikesim._run.stages import stage_of
from spikesim._spec.description import describe, differences, label

slow = pytest.mark.slow
ADAM = ss.Optax(optax.adam(0.02))


@pytest.fixture
def short_calls(monkeypatch):
    """The driver may then pause the engine after any step."""
    monkeypatch.setattr(JaxEngine, "least_work", property(lambda _: 1, lambda *_: None))


@slow
@pytest.mark.usefixtures("short_calls", "optimised_xla")
def test_bits_depend_neither_on_the_other_replicas_nor_on_pauses(tmp_path):
    sim, path = simulator(observers=[ss.Parameters()]), tmp_path / "run.nc"
    whole = sim.run(70, seed=0)
    paused = sim.run(3, seed=0, out=path, hooks=[StopAfter(1)])
    assert (paused.status == "unfinished").any()
    xr.testing.assert_equal(sim.run(70, seed=0, out=path, if_exists="resume"), whole)
    assert whole.engine == "reduced" and whole.norm.dtype == np.float64
    assert not jax.config.jax_enable_x64
    assert whole.time.values.tolist() == [0, 7, 30] and math.isnan(whole.step_size)


@slow
@pytest.mark.parametrize(
    "changes",
    [
        {"observers": [ss.FirstPassage(0.3, stop=True, hold=2), ss.TestLoss()]},
        {"optimizer": ADAM, "observers": [ss.Weights(), ss.FirstPassage(0.3, stop=True, hold=1)]},
        {
            "model": deep(data=ss.Finite(7)),
            "optimizer": ss.SGD(0.1, batch=3),
            "observers": [ss.TrainLoss()],
        },
        {"model": deep(10**6, spectrum=ss.PowerLaw(1.0, blocks_per_decade=1))},
    ],
    ids=["stopping", "adam", "finite", "blocks"],
)
@pytest.mark.usefixtures("optimised_xla")
def test_a_run_cut_into_single_steps_and_resumed_has_the_same_bits(changes, tmp_path, request):
    sim, path = simulator(**changes), tmp_path / "run.nc"
    whole = sim.run(9, seed=0)
    request.getfixturevalue("tiny_slices")
    request.getfixturevalue("short_calls")
    sim.run(5, seed=0, out=path, hooks=[StopAfter(12)])
    xr.testing.assert_equal(sim.run(9, seed=0, out=path, if_exists="resume"), whole)


@slow
@pytest.mark.parametrize(
    "changes",
    [
        {"model": deep(8, teacher=ss.Teacher(lambda z1, z2: z1 + z1 * z2))},
        {"model": deep(teacher="tanh"), "optimizer": ADAM},
        {"model": ss.Model("tanh", 20), "optimizer": ss.Optax(optax.sgd(0.1), spherical=True)},
    ],
    ids=["subspace_overlap", "alignment", "m1"],
)
def test_a_passage_is_at_the_first_step_beyond_the_level(changes):
    sim = simulator(steps=200, **changes)
    full = attrs.evolve(sim, record=ss.Every(1)).run(20, seed=0)
    ds = attrs.evolve(sim, observers=[ss.FirstPassage(0.4, True, False)]).run(20, seed=0)
    beyond = full[full.headline] >= 0.4
    passed, first = beyond.any("step"), beyond.argmax("step")
    assert passed.sum() > 3
    np.testing.assert_array_equal(ds.passage_step, first.where(passed))
    at_end = full[full.headline].isel(step=ds.steps_done)
    np.testing.assert_array_equal(ds[f"{full.headline}_final"], at_end)


@slow
def test_a_replica_diverges_at_the_step_at_which_it_blows_up():
    model = ss.JaxModel(lambda params, batch: -4.5 * (params["w"] ** 2).sum(), 10**12, lam=1.0)
    with pytest.warns(ss.SpikesimWarning, match="2 of 2 replicas blew up"):
        ds = ss.Simulator(model, ss.Uniform(2.0), ss.SGD(1.0), steps=99, record=[]).run(2, seed=0)
    assert (ds.status == "diverged").all() and (ds.steps_done == 16).all()  # 4·100¹⁶ > 1e32


@slow
@pytest.mark.usefixtures("optimised_xla")
def test_equal_neurons_stay_equal():
    start = ss.FixedOverlaps([[0.1]] * 3, gram=np.ones((3, 3)))
    ds = ss.Simulator(ss.Network("tanh", 100, 3), start, CLIPPED, steps=300, record=[]).run(4, 0)
    assert (ds.overlap_final == ds.overlap_final[:, 0]).all()


@slow
def test_stages_carry_weights_and_small_arrays_both_ways_and_book_their_samples():
    def rebuild(params, batch):
        codes = params["readout"] * (batch.features @ params["w"].T)
        return ((batch.features - codes @ params["w"]) ** 2).sum(-1).mean()

    spike, seen = {"lam": 2.0, "eta": 0.6}, {"observers": [ss.Gram()], "record": []}
    model = ss.JaxModel(rebuild, 10**6, 2, params={"readout": [0.9, 1.1]}, **spike)
    first = ss.Simulator(model, ss.Uniform(), ss.Optax(optax.sgd(1e-7), 2), steps=20)
    network = ss.Network("tanh", 10**6, 2, **spike)
    second = ss.Simulator(network, ss.Pretrained(first), ss.SGD(1e-7), steps=10, **seen)
    third = attrs.evolve(first, initializer=ss.Pretrained(second), steps=0)
    middle, last = second.run(4, seed=0), attrs.evolve(third, observers=[ss.Parameters()]).run(4, 0)
    assert (middle.samples[-1], middle.unlabelled_samples[-1]) == (10, 40)
    assert last.unlabelled_samples[-1] == 40
    for readout in middle.readout_final, last.param_readout_final:
        assert 0 < np.abs(readout.values - [0.9, 1.1]).min() < 1e-3


@slow
def test_a_later_run_starts_where_a_saved_one_ended(tmp_path):
    seen = [ss.Gram(), ss.Parameters()]
    first = simulator(observers=seen).run(4, seed=0, out=tmp_path / "first.nc")
    for optimizer in CLIPPED, ADAM:
        start = ss.FromRun(tmp_path / "first.nc")
        later = simulator(initializer=start, optimizer=optimizer, observers=seen).run(4, seed=1)
        for name in "overlap", "gram", "param_mix":
            np.testing.assert_allclose(later[name][:, 0], first[f"{name}_final"], atol=1e-12)


@slow
def test_each_replica_gets_its_own_noise_from_a_noisy_optimizer():
    model = ss.JaxModel(lambda params, batch: 0 * params["w"].sum(), 3, params={"b": 0.0})
    parts = model, ss.Uniform(), ss.Optax(optax.noisy_sgd(0.1, key=0))
    ds = ss.Simulator(*parts, steps=3, observers=[ss.Parameters()]).run(5, seed=0)
    assert len(set(ds.param_b_final.values)) == 5


def test_what_is_not_proved_is_refused_by_its_line_on_short_vectors_and_in_too_little_memory():
    def sparse(params, batch):
        return deep_loss(params, batch) + jnp.abs(params["w"]).sum()

    line = sparse.__code__.co_firstlineno + 1
    where = f"the loss may depend on the coordinates: .*test_jax_runs.py:{line}"
    sim = simulator(model=attrs.evolve(DEEP, loss=sparse, d=10**12))
    with pytest.raises(ss.SpikesimError, match=where):
        attrs.evolve(sim, engine="reduced")
    with pytest.raises(ss.SpikesimError, match=f"would take.*{where}"):
        sim.run()


def test_a_program_that_has_left_the_cache_is_proved_again_in_float64():
    stage = stage_of(simulator())
    size = stage.engine.state_size(stage.experiment)
    program._program.cache_clear()
    assert stage.engine.state_size(stage.experiment) == size


def first_field(params, batch):
    return batch.features @ params["w"][0]


@attrs.frozen
class Own(ss.Optimizer):
    def update(self, x, gradient, step_size, state):
        return x - step_size * gradient


class Shifted(ss.Network):
    def features(self, rng, count):
        return super().features(rng, count) + 1


def with_loss(loss, **settings):
    return simulator(model=ss.JaxModel(loss, 20, 2, **settings))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: with_loss(first_field), r"one number.*shape \(1,\)"),
        (
            lambda: with_loss(lambda p, b: np.tanh(first_field(p, b)).sum()),
            r"runs.py:\d+: it calls NumPy",
        ),
        (lambda: with_loss(lambda p, b: math.exp(p["w"].sum())), "as a Python number"),
        (
            lambda: with_loss(lambda p, b: (first_field(p, b) - b.labels).sum()),
            "has no .*labels.*give `teacher`",
        ),
        (
            lambda: with_loss(lambda p, b: (b.features @ p["v"]).sum(), params={"v": np.ones(20)}),
            r"params\['v'\] has a feature axis",
        ),
        (
            lambda: deep(10**9, params=lambda key: {"v": jnp.zeros(10**9)}),
            "may have a feature axis",
        ),
        (lambda: deep(params={"w": 1.0}), "the initializer starts"),
        (lambda: deep(teacher=None), "there are none"),
        (lambda: with_loss(lambda p, b: b.x.sum()), "the batch has features"),
        (lambda: simulator(optimizer=optax.sgd(0.1)), r"wrap it, as in Optax\("),
        (lambda: ss.Optax(optax.adam), "must be an optax optimizer"),
        (lambda: simulator(optimizer=ss.Optax(optax.lbfgs())), "needs more than the gradient"),
        (lambda: simulator(optimizer=Own(0.1)), "needs Optax or a built-in"),
        (lambda: simulator(optimizer=ss.SGD(0.1, bias_step_size=0.1)), "leave out bias_step_size"),
        (lambda: simulator(model=Shifted("tanh", 5)), "Shifted replaces Network.features"),
        (lambda: simulator(observers=[ss.PopulationLoss()]), "TestLoss"),
        (lambda: simulator(initializer=ss.PCA(50, sign="labels")), "sign='spike'"),
        (lambda: simulator(engine="diffusion"), "cannot run this"),
        (lambda: simulator(model=ss.Model("tanh", 5), observers=[ss.Parameters()]), "JaxModel"),
        (
            lambda: simulator(
                model=deep(metrics=lambda p, b: {"status": deep_loss(p, b)}),
                observers=[ss.TestLoss()],
            ),
            "rename the metric",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ss.SpikesimError, match=message):
        make()


def nested(inner):
    for _ in range(12):
        inner = optax.chain(optax.masked(inner, True))
    return inner


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda: optax.adam(1e-3), lambda: optax.adam(1e-3, b2=0.99)),
        (lambda: optax.contrib.muon(1e-2), lambda: optax.contrib.muon(1e-2, ns_steps=4)),
        (lambda: nested(optax.sgd(0.1)), lambda: nested(optax.sgd(0.2))),
        (optax.identity, optax.scale_by_sign),
        (lambda: optax.sgd(lambda t: 1 / (1 + t)), lambda: optax.sgd(lambda t: 1 / (2 + t))),
        (
            lambda: optax.sgd(optax.cosine_decay_schedule(1, 9)),
            lambda: optax.sgd(optax.cosine_decay_schedule(1, 8)),
        ),
        (lambda: optax.MultiSteps(optax.sgd(0.1), 2), lambda: optax.MultiSteps(optax.sgd(0.1), 3)),
        (
            lambda: optax.inject_hyperparams(optax.sgd)(0.1),
            lambda: optax.inject_hyperparams(optax.sgd)(0.2),
        ),
        (lambda: optax.noisy_sgd(0.1, key=0), lambda: optax.noisy_sgd(0.1, eta=0.5, key=0)),
    ],
)
def test_another_optax_setting_is_another_experiment(one, other):
    first, again, second = (describe(ss.Optax(make())) for make in (one, one, other))
    assert first == again and list(differences(first, second))


def test_an_optimizers_label_names_its_pieces():
    assert "scale_by_adam+scale#" in label(ADAM)


def test_an_edited_loss_or_captured_array_is_another_experiment():
    def model(array):
        return ss.JaxModel(lambda p, b: (array * first_field(p, b)).sum(), 20)

    array = np.ones(3)
    kept = model(array)
    before, array[1] = describe(kept), 2.0
    assert describe(kept) == before == describe(model(np.ones(3)))
    edited = ss.JaxModel(lambda p, b: (array + first_field(p, b)).sum(), 20)
    assert list(differences(before, describe(model(array))))
    assert list(differences(describe(model(array)), describe(edited)))
    assert list(differences(describe(model(jnp.ones(3))), describe(model(jnp.zeros(3)))))


@slow
def test_jax_is_imported_only_when_needed_and_its_absence_is_explained():
    script("""
        import sys, pytest
        from spikesim import *

        Simulator(Network("relu", 10), Uniform(), SGD(0.1), steps=1).run(seed=0)
        assert "jax" not in sys.modules
        sys.modules["jax"] = None
        for make in lambda: JaxModel(print, 10), lambda: Optax(None):
            with pytest.raises(SpikesimError, match=r"spikesim\\[jax\\]"):
                make()
    """)
