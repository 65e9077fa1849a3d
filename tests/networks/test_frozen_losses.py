"""The loss of many frozen neurons, whose kernel is computed once for each replica."""

import attrs
import numpy as np
import pytest
from support import StopAfter

from spikesim import (
    LBFGS,
    SGD,
    Adam,
    Clusters,
    Every,
    Finite,
    FirstPassage,
    Network,
    PopulationLoss,
    Simulator,
    Spectrum,
    SpikesimError,
    TestLoss,
    Uniform,
    Weights,
    resume,
)
from spikesim._engines import choice, network, speed
from spikesim._run import ensemble, frozen_neurons
from spikesim._training import experiment
from spikesim.theory._network import means

WIDTH, READOUT = 64, SGD(0.0, readout_step_size=0.01)
SPIKED = Network("relu", 200, WIDTH, lam=2.0, eta=0.6, bias_std=0.3, noise=0.2)
CLASSES = Clusters([[2, 0], [0, 1], [-1, -1]], labels=["a", "b", "c"])
TASKS = {
    "spiked": (SPIKED, READOUT),
    "series": (Network("tanh", 30, WIDTH, teacher="abs"), READOUT),
    "correlation": (Network("relu", 30, WIDTH, loss="correlation"), READOUT),
    "spectrum": (Network("relu", 90, WIDTH, spectrum=Spectrum([3, 0.3], sizes=[5, 85])), READOUT),
    "sampled": (Network("relu", 30, WIDTH, teacher="sign", loss="logistic"), READOUT),
    "classes": (Network("relu", 30, WIDTH, clusters=CLASSES, loss="cross_entropy"), READOUT),
    "whole": (SPIKED, Adam(0.0, readout_step_size=0.01)),
    "finite": (attrs.evolve(SPIKED, data=Finite(100)), LBFGS(0.1, train=["readout"])),
}


def simulator(task, observers=(), steps=12):
    model, optimizer = TASKS[task]
    if not isinstance(optimizer, LBFGS):
        optimizer = attrs.evolve(optimizer, bias_step_size=0.0)
    observers = [TestLoss(), *observers]
    return Simulator(model, Uniform(), optimizer, steps=steps, record=Every(4), observers=observers)


@pytest.mark.parametrize("task", TASKS)
def test_it_is_the_loss_that_each_record_gives_by_itself(monkeypatch, task):
    monkeypatch.setattr(speed, "_gram_without_blas", lambda *_: 0)  # so both get one engine
    ours = simulator(task).run(2, seed=0)
    monkeypatch.setattr(experiment, "_MANY_NEURONS", WIDTH + 1)
    theirs = simulator(task).run(2, seed=0)
    assert set(ours) == set(theirs)
    np.testing.assert_allclose(ours.readout, theirs.readout)
    for name in {"test_loss", "test_loss_error", "test_accuracy"} & set(ours):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-6, atol=1e-12)
    assert np.abs(ours.test_loss.diff("step")).min() > 1e-6


def test_it_is_the_mean_over_real_samples():
    model = Network("relu", 20, WIDTH, teacher="abs", readout=0.0)
    observers = [PopulationLoss(), Weights()]
    ds = Simulator(model, Uniform(), READOUT, steps=300, record=[], observers=observers).run(seed=0)
    features = np.random.default_rng(0).standard_normal((50_000, 20))
    values = np.maximum(features @ ds.weights_final.values[0].T, 0)
    losses = (ds.readout.values[0] @ values.T - np.abs(features[:, 0])) ** 2
    errors = 4 * losses.std(1) / len(features) ** 0.5
    assert (np.abs(ds.population_loss.values[0] - losses.mean(1)) < errors).all()
    assert (np.abs(ds.population_loss.values[0, ::-1] - losses.mean(1)) > errors).all()


def test_each_replicas_kernel_is_computed_once(monkeypatch, tiny_slices):
    calls, products = [], means.PairMeans._products
    monkeypatch.setattr(means.PairMeans, "_products", lambda *a: calls.append(1) or products(*a))
    kept = simulator("spiked", [PopulationLoss()]).run(3, seed=0)
    assert len(calls) == 3
    monkeypatch.setattr(frozen_neurons, "_KEPT_VALUES", 0)
    np.testing.assert_array_equal(simulator("spiked").run(3, seed=0).test_loss, kept.test_loss)
    assert len(calls) > 6


@pytest.mark.parametrize("compiled", [False, True])
def test_a_pause_changes_no_bit(monkeypatch, tmp_path, tiny_slices, compiled):
    if compiled:  # it turns the weights as it compresses them
        monkeypatch.setattr(choice, "ENGINES", [network.REDUCED])
    sim, path = simulator("spiked", [FirstPassage(0.9, of="test_loss")], 80), tmp_path / "run.nc"
    straight = sim.run(2, seed=0)
    assert (sim.run(2, 0, out=path, hooks=[StopAfter(30)]).status == "unfinished").all()
    resumed = resume(path)
    for name in straight:
        np.testing.assert_array_equal(resumed[name], straight[name], name)


@pytest.mark.parametrize("task", ["spectrum", "whole"])
def test_a_saved_run_without_its_first_weights_goes_on(monkeypatch, tmp_path, task):
    """As one of format 3 is. If other replicas have theirs, its own are 0."""
    path, restore = tmp_path / "run.nc", ensemble.Ensemble._restore
    simulator(task, steps=8).run(2, seed=0, out=path)

    def without_them(self, checkpoint):
        restore(self, checkpoint)
        self.state["frozen_weights"][0] = 0
        if task == "whole":
            del self.state["frozen_weights"]

    straight = simulator(task).run(3, seed=0)
    monkeypatch.setattr(ensemble.Ensemble, "_restore", without_them)
    np.testing.assert_allclose(resume(path, steps=12, replicas=3).test_loss, straight.test_loss)


@pytest.mark.filterwarnings("ignore::spikesim.SpikesimWarning")
def test_a_replica_that_blows_up_keeps_its_earlier_losses():
    sim = attrs.evolve(simulator("spiked", steps=40), optimizer=SGD(0.0, readout_step_size=3.0))
    ds = sim.run(seed=0).isel(replica=0)
    assert ds.status == "diverged"
    np.testing.assert_array_equal(np.isfinite(ds.test_loss), ds.step < ds.steps_done)


def test_a_kernel_that_would_not_fit_is_refused_at_once():
    model = Network("relu", 500, 2000, spectrum=Spectrum(range(1, 101), sizes=[5] * 100))
    with pytest.raises(SpikesimError, match="2,000 frozen neurons in 100 block"):
        Simulator(model, Uniform(), READOUT, steps=1).run(seed=0)
