"""The lazy engine with everything else: resuming, sweeps, stages, observers and limits."""

import signal

import attrs
import numpy as np
import pytest
import xarray as xr
from support import AverageWeights, StopAfter, script

from spikesim import (
    LBFGS,
    SGD,
    Adam,
    Autoencoder,
    Finite,
    FirstPassage,
    FromRun,
    Model,
    Network,
    Simulator,
    SpikesimError,
    TestLoss,
    TrainLoss,
    Uniform,
    analysis,
    load,
    resume,
    sweep,
)
from spikesim._model import lazy
from spikesim._run import stages


class FirstNeuron(AverageWeights):
    def observe_vector(self, model, x, step, state):
        return super().observe_vector(model, x[0], step, state)


NETWORK = Network("tanh", 40, 2, lam=1.0, eta=0.6, noise=0.2, data=Finite(60))
OBSERVERS = [TrainLoss(), TestLoss(), FirstNeuron(), FirstPassage(0.1, of="train_loss")]


def experiment(optimizer, model=NETWORK, steps=24, **options):
    options = {"observers": OBSERVERS if model.data else [], "engine": "lazy"} | options
    return Simulator(model, Uniform(), optimizer, steps=steps, **options)


RUNS = {
    "descent": experiment(SGD(0.2, batch=60, momentum=0.5, readout_step_size=0.1)),
    "minibatches": experiment(Adam(0.02, batch=25)),
    "lbfgs": experiment(LBFGS(0.01)),
    "dense lbfgs": experiment(LBFGS(0.01), engine="dense"),
    "fresh": experiment(Adam(0.02, batch=25), attrs.evolve(NETWORK, data=None)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_any_cut_gives_the_same_bits(name, tmp_path):
    sim, path = RUNS[name], tmp_path / "run.nc"
    whole = sim.run(3, seed=0)
    cut = attrs.evolve(sim, steps=10).run(2, seed=0, out=path, hooks=[StopAfter(1)])
    assert (cut.status == "unfinished").any()
    attrs.evolve(sim, steps=10).run(2, out=path, if_exists="resume")
    xr.testing.assert_equal(sim.run(3, out=path, if_exists="resume"), whole)
    unobserved = attrs.evolve(sim, observers=[], record=[]).run(3, seed=0)
    np.testing.assert_array_equal(unobserved.overlap_final, whole.overlap_final)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_a_process_that_is_killed_in_mid_replica_is_resumed_with_the_same_bits(number, tmp_path):
    sim = attrs.evolve(RUNS["minibatches"], observers=[TrainLoss()], steps=60)
    code = f"""
        import os, spikesim
        from spikesim._run import pacing
        from spikesim._storage import writer
        pacing.SLICE_SECONDS = writer.FIRST_SAVE_SECONDS = writer.INCREMENT_SECONDS = 0
        writer.PATIENCE = 0

        class Kill:
            @spikesim.hookimpl
            def spikesim_progress(self, done):
                if done == 75:
                    os.kill(os.getpid(), {int(number)})

        spikesim.Simulator.from_json({sim.to_json()!r}).run(2, 0, out="run.nc", hooks=[Kill()])
    """
    assert script(code, cwd=tmp_path, check=False).returncode
    assert 0 < load(tmp_path / "run.nc").steps_done[1] < 60
    xr.testing.assert_equal(resume(tmp_path / "run.nc"), sim.run(2, 0))


def test_a_sweep_and_a_child_of_a_saved_run_go_on_with_the_same_bits(tmp_path):
    RUNS["fresh"].run(2, seed=0, out=tmp_path / "parent.nc")

    def build(decay, steps):
        sim = experiment(LBFGS(decay), steps=steps, observers=[])
        return attrs.evolve(sim, initializer=FromRun(tmp_path / "parent.nc"))

    options = {"replicas": 2, "seed": 0, "out": tmp_path / "sweep.nc", "if_exists": "resume"}
    sweep(lambda decay: build(decay, 4), {"decay": [0.1, 0.01]}, **options)
    longer = sweep(lambda decay: build(decay, 9), {"decay": [0.1, 0.01]}, **options)
    whole = sweep(lambda decay: build(decay, 9), {"decay": [0.1, 0.01]}, replicas=2, seed=0)
    xr.testing.assert_equal(longer.overlap_final, whole.overlap_final)
    build(0.1, 4).run(2, seed=0, out=tmp_path / "child.nc")
    extended = resume(tmp_path / "child.nc", steps=9)
    xr.testing.assert_equal(extended.overlap_final, build(0.1, 9).run(2, seed=0).overlap_final)


def test_stopped_replicas_stay_as_they_were_in_a_run_that_gains_steps(tmp_path):
    watch = [FirstPassage(0.3, stop=True, hold=1)]
    sim = experiment(SGD(0.5, batch=60), Model("tanh", 20, data=Finite(60)), 40, observers=watch)
    before = sim.run(3, seed=0, out=tmp_path / "run.nc")
    assert (before.status == "stopped").all()
    after = resume(tmp_path / "run.nc", steps=80)
    assert (after.status == "stopped").all() and (after.m1_final == before.m1_final).all()


def test_a_file_holds_the_weights_and_no_columns(tmp_path):
    def size(d):
        model, path = Model("linear", d, noise=0.5, data=Finite(2 * d)), tmp_path / f"{d}.nc"
        Simulator(model, Uniform(), LBFGS(0.1), steps=8).run(seed=0, out=path)
        return path.stat().st_size

    assert size(6000) - size(1000) < 2 * 8 * 5000


def test_steps_that_are_repeated_with_other_bits_are_refused(tmp_path, monkeypatch):
    attrs.evolve(RUNS["descent"], observers=[]).run(seed=0, out=(path := tmp_path / "run.nc"))
    before = load(path)
    monkeypatch.setattr(lazy, "TOLERANCE", 0.1)
    with pytest.raises(SpikesimError, match="come out differently"):
        resume(path, steps=30)
    xr.testing.assert_equal(load(path).overlap.dropna("step").variable, before.overlap.variable)


def test_a_converged_replica_keeps_its_values_and_counts_as_recovered_by_them(tmp_path):
    model = Model("linear", 30, noise=0.3, data=Finite(90))
    sim = experiment(LBFGS(0.01), model, 400, observers=[TestLoss(), FirstPassage([0.9, 0.9999])])
    ds = sim.run(3, seed=0, out=tmp_path / "run.nc")
    assert (ds.status == "converged").all() and (ds.steps_done < 100).all()
    assert ds.test_loss.notnull().all() and (ds.m1.isel(step=-1) == ds.m1_final).all()
    assert analysis.recovery_probability(ds).estimate.values.tolist() == [1, 0]
    longer = resume(tmp_path / "run.nc", steps=800)
    assert (longer.steps_done == ds.steps_done).all() and longer.test_loss.notnull().all()


@pytest.mark.parametrize(
    ("model", "optimizer", "steps", "engine"),
    [
        (Model("linear", 10**5, data=Finite(3 * 10**5)), SGD(1.0, batch=3 * 10**5), 100, "lazy"),
        (Model("linear", 10**3, data=Finite(3000)), SGD(0.01, batch=8), 7500, "dense"),
        (Model("linear", 10**5, data=Finite(10**5)), SGD(1e-5), 10**6, "dense"),
        (Model("linear", 20, data=Finite(60)), SGD(0.1, batch=60), 100, "dense"),
        (Model("tanh", 10**4), Adam(1e-3, batch=256), 100, "lazy"),
        (Model("tanh", 10**4), Adam(1e-3), 100, "dense"),
        (Model("tanh", 10**4), SGD(0.1, batch=256), 100, "reduced"),
    ],
)
def test_auto_takes_it_where_it_pays(model, optimizer, steps, engine):
    sim = Simulator(model, Uniform(), optimizer, steps=steps)
    assert stages.stages_of(sim)[-1].engine.name == engine


def test_a_run_stays_on_its_engine_when_it_gains_steps(tmp_path):
    model, path = Model("tanh", 1000, data=Finite(3000)), tmp_path / "run.nc"
    sim = Simulator(model, Uniform(), SGD(0.1, batch=1000), steps=3, record=[])
    assert stages.stages_of(attrs.evolve(sim, steps=200))[-1].engine.name == "dense"
    assert sim.run(seed=0, out=path).engine == "lazy"
    assert resume(path, steps=200).engine == "lazy"


def test_what_cannot_fit_is_refused_at_once_or_ends_with_its_work_saved(tmp_path, monkeypatch):
    huge = Model("linear", 10**5, data=Finite(10**6))
    with pytest.raises(SpikesimError, match=r"finite set would take .* Lower .*`steps`"):
        experiment(SGD(0.1, batch=100), huge, 10**4, observers=[]).run()
    monkeypatch.setattr(lazy, "MAX_DENSE_BYTES", 8 * 100 * 20)
    with pytest.raises(SpikesimError, match="directions, which fill the limit") as caught:
        RUNS["descent"].run(seed=0, out=tmp_path / "run.nc")
    assert load(tmp_path / "run.nc").steps_done.item() == caught.value.dataset.steps_done.item() > 0


@pytest.mark.filterwarnings("ignore:.*blew up")
@pytest.mark.parametrize("data", [None, Finite(30)])
def test_divergence_is_a_status(data):
    sim = experiment(SGD(50.0, batch=30), Network("hermite3", 10, 2, data=data), observers=[])
    assert (sim.run(2, seed=0).status == "diverged").all()


def test_it_refuses_what_needs_whole_samples():
    with pytest.raises(SpikesimError, match="the length of every sample"):
        experiment(SGD(0.1), Autoencoder("tanh", 9, data=Finite(9)), observers=[TrainLoss()])

    class Signs(Model):
        def features(self, rng, count):
            return np.sign(super().features(rng, count))

    with pytest.raises(SpikesimError, match=r"Signs replaces Model\.features"):
        experiment(SGD(0.1), Signs("tanh", 9))
