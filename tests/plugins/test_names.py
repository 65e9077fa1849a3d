"""A part is what it says that it is, whatever its name."""

import attrs
import numpy as np
import pytest

import spikesim
from spikesim import (
    SGD,
    Activation,
    Fixed,
    Loss,
    Model,
    Network,
    Pretrained,
    Simulator,
    SpikesimError,
    TestLoss,
    Uniform,
    hookimpl,
)

pytestmark = pytest.mark.usefixtures("fresh_registry")


def quartic(name):
    return Loss(name, lambda output, label: (output - label) ** 4)


class Namesakes:
    @hookimpl
    def spikesim_losses(self):
        return [quartic(name) for name in ("cross_entropy", "logistic", "square", "reconstruction")]

    @hookimpl
    def spikesim_activations(self):
        return [Activation("sign", np.cos), Activation("linear", np.cos)]


def experiment(model, start=None):
    return Simulator(model, start or Uniform(), SGD(0.01), steps=10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Model, Network])
@pytest.mark.parametrize("name", ["cross_entropy", "logistic", "square"])
def test_a_plugins_loss_runs_as_it_would_under_any_other_name(kind, name):
    spikesim.register(Namesakes())
    ours, renamed = (
        experiment(kind("tanh", 8, loss=loss)).run(seed=0) for loss in (name, quartic("quartic"))
    )
    np.testing.assert_array_equal(ours.norm, renamed.norm)


def test_a_saved_run_keeps_the_built_in_cross_entropy(tmp_path):
    def classifier():
        return experiment(Network("tanh", 8, 2, loss="cross_entropy"))

    sim = classifier()
    sim.run(seed=0, out=tmp_path / "run.nc")
    spikesim.register(Namesakes())
    with pytest.raises(SpikesimError, match="loss was cross_entropy and is now another of that"):
        classifier().run(seed=0, out=tmp_path / "run.nc", if_exists="resume")
    resumed = spikesim.resume(tmp_path / "run.nc", steps=20)
    whole = attrs.evolve(sim, steps=20).run(seed=0)
    np.testing.assert_array_equal(resumed.readout_final, whole.readout_final)


def test_a_single_neuron_refuses_a_loss_of_several_outputs():
    with pytest.raises(SpikesimError, match=r"an output for each class.*Network"):
        Model("tanh", 8, loss="cross_entropy")


def test_a_perceptrons_accuracy_does_not_use_a_plugins_sign():
    model = Network("tanh", 100, teacher="sign")
    spikesim.register(Namesakes())
    ds = Simulator(model, Fixed(0.5), SGD(0.1), steps=0, observers=[TestLoss()]).run(seed=0)
    assert ds.test_accuracy.item() == pytest.approx(2 / 3)


def test_labels_are_counted_after_a_loss_that_is_called_reconstruction():
    first = experiment(Network("tanh", 8, loss=quartic("reconstruction")))
    ds = experiment(first.model, Pretrained(first, sign=None)).run(seed=0)
    assert ds.prior_samples.item() == 10
