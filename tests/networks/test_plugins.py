"""Users' models, optimizers and observers on networks."""

import attrs
import numpy as np
import pytest
from support import Adam, Heavy, network

from spikesim import (
    SGD,
    Fixed,
    Gram,
    Model,
    Network,
    Observer,
    Optimizer,
    PowerLaw,
    Simulator,
    SphericalSGD,
    SpikesimError,
    Weights,
    testing,
)


@attrs.frozen
class SignFeatures(Network):
    def features(self, rng, count):
        return 2.0 * rng.integers(2, size=(count, self.d)) - 1


def test_a_subclass_trains_on_its_own_features():
    """With features of ±1, one step of a linear neuron moves every weight by as much."""
    sim = network(model=SignFeatures("linear", 8, 2), optimizer=SGD(0.1), observers=[Weights()])
    moves = abs(attrs.evolve(sim, steps=1).run(seed=0).weights.diff("step")).values
    assert moves.min() > 0 and np.ptp(moves) < 1e-15
    testing.check_model(SignFeatures("tanh", 8, 2))


class Spread(Observer):
    def observe(self, model, records):
        return {"spread": np.einsum("rjj->r", records.gram) + records.readout.sum(1)}


class Largest(Observer):
    def observe_vector(self, model, x, step, state):
        return {"largest": np.abs(x).max(axis=1)}


@pytest.mark.parametrize("changes", [{}, {"engine": "dense"}, {"optimizer": Heavy(0.02)}])
def test_an_observer_gets_the_arrays_by_name_on_any_engine(changes):
    ds = network(observers=[Spread()], **changes).run(2, seed=0)
    np.testing.assert_allclose(ds.spread, (ds.norm**2 + ds.readout).sum("neuron"))
    assert "gram" not in ds and "gram" in network(observers=[Spread(), Gram()]).run()


def test_an_observer_of_the_weights_gets_a_row_for_each_neuron():
    ds = network(observers=[Largest(), Weights()]).run(2, seed=0)
    np.testing.assert_array_equal(ds.largest, abs(ds.weights).max("feature"))


def test_an_equivariant_optimizer_runs_at_any_d_and_another_on_vectors():
    huge = network(model=Network("tanh", 10**12, 3), optimizer=Heavy(delta=1.0), steps=20)
    assert huge.run(seed=0).attrs["engine"] == "reduced"
    testing.check_optimizer(Heavy(0.01), Network("tanh", 50, 3))
    testing.check_optimizer(Adam(0.01), Network("tanh", 9, 3))


@pytest.mark.parametrize(
    "move",
    [np.sign, lambda g: g / np.sqrt(np.mean(g**2)), lambda g: g / len(g), lambda g: g.clip(-9, 9)],
)
def test_a_false_promise_of_equivariance_is_found(move):
    class Promising(Optimizer):
        equivariant = True

        def update(self, x, gradient, step_size, state):
            return x - step_size * move(gradient)

    with pytest.raises(AssertionError, match="says that it is equivariant"):
        testing.check_optimizer(Promising(0.01))


def test_the_harness_compares_networks_neuron_by_neuron():
    sim = network(steps=20, record=[])
    testing.assert_same_law(sim.run(400, 0), attrs.evolve(sim, engine="dense").run(400, 1))
    with pytest.raises(AssertionError, match="differs in law"):
        testing.assert_same_law(sim.run(400, 0), attrs.evolve(sim, steps=60).run(400, 1))


def signs(model, rng, count):
    return rng.choice([-1.0, 1.0], (count, model.d))


@pytest.mark.parametrize("base", [Model, Network])
def test_the_directions_are_spread_over_a_subclass_s_own_features(base):
    """On an axis of ±1 features, a second Hermite polynomial is always 0."""
    own = type("Signs", (base,), {"features": signs})
    with_labels = type("Labelled", (own,), {"labels": lambda *given: base.labels(*given)})

    def variance(model):
        return model.sample(np.random.default_rng(0), 5000, {})[1].var()

    gaussian = variance(base("hermite2", 200))
    for model in own("hermite2", 200), with_labels("hermite2", 200, basis="random"):
        assert variance(model) == pytest.approx(gaussian, rel=0.25)
    assert variance(own("hermite2", 200, basis="axes")) < 1e-20
    assert with_labels("hermite2", 200).basis == "axes"
    with pytest.raises(SpikesimError, match="cannot be honoured"):
        own("tanh", 20, spectrum=PowerLaw(1.0), basis="random")


def test_own_features_are_learnt_along_the_spread_target():
    model = type("Signs", (Model,), {"features": signs})("hermite2", 30)
    sim = Simulator(model, Fixed(0.5), SphericalSGD(0.002), steps=1500, observers=[Weights()])
    ds = sim.run(2, seed=0)
    assert abs(model.target).max() < 0.6 and (ds.m1_final > 0.95).all()
    np.testing.assert_allclose(ds.weights.values @ model.target, ds.m1, atol=1e-12)


def test_a_subclass_that_builds_on_the_gaussian_features_keeps_its_spike():
    class Doubled(Model):
        def features(self, rng, count):
            return 2 * super().features(rng, count)

    model = Doubled("tanh", 10, lam=3.0, eta=0.6)
    along = model.features(np.random.default_rng(0), 20_000) @ model.spike
    assert along.var() == pytest.approx(16, rel=0.05)
    assert model.spike @ model.target == pytest.approx(0.6)
