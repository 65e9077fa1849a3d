"""On a spectrum the headline is the correlation of the fields, on every engine."""

import attrs
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from spikesim import (
    SGD,
    Adam,
    Autoencoder,
    Clusters,
    Every,
    FirstPassage,
    Fixed,
    JaxModel,
    Model,
    Network,
    Optax,
    Optimizer,
    PopulationLoss,
    PowerLaw,
    Simulator,
    Spectrum,
    Teacher,
    Uniform,
    Weights,
    analysis,
    theory,
)

VARIANCES, SIZES = [3.0, 0.5, 0.05], [3, 4, 5]
BLOCKS = Spectrum(VARIANCES, sizes=SIZES, shares=[0.3, 0.3, 0.4])
MEANS, SHARES, SCALES = (
    np.array([[1.0, 0.5], [-0.5, 1.5]]),
    np.array([0.3, 0.7]),
    np.array([1, 0.6]),
)
TWO = Teacher("tanh", 2)
SPIKED = {"lam": 2.0, "eta": [[0.6, 0.3]], "spectrum": BLOCKS}
MIXED = SPIKED | {"clusters": Clusters(MEANS, weights=SHARES, scales=SCALES)}
NEURON = Model("tanh", 12, lam=2.0, eta=0.6, spectrum=BLOCKS)
NETWORK = Network("tanh", 12, 3, teacher=TWO, readout=[0.5, -0.4, 0.3], **MIXED)


@attrs.frozen
class Plain(Optimizer):
    equivariant = True

    def update(self, x, gradient, step_size, state):
        return x - step_size * gradient


def tanh_loss(params, batch):
    return jnp.mean((jnp.tanh(batch.features @ params["w"].T).mean(-1) - batch.labels) ** 2)


def literal_correlations(model, weights):
    """Over the replicas, steps, neurons and goals, from the d × d covariance."""
    is_neuron = isinstance(model, Model)
    spike = model.spike if is_neuron else model.spikes[0]
    covariance = np.diag(np.repeat(VARIANCES, SIZES)) + 2.0 * np.outer(spike, spike)
    if getattr(model, "clusters", None):
        between = np.cov((MEANS @ model.frame[:2]).T, aweights=SHARES, bias=True)
        covariance = SHARES @ SCALES**2 * covariance + between
    if is_neuron:
        weights, goals = weights[:, :, None], model.target[None]
    else:
        goals = model.spikes if isinstance(model, Autoencoder) else model.frame[:2]
    of_neurons, of_goals = (np.sqrt((x @ covariance * x).sum(-1)) for x in (weights, goals))
    return weights @ covariance @ goals.T / of_neurons[..., None] / of_goals


CASES = {  # with the sign that counts for each neuron, or None if both are as good
    "neuron": (NEURON, SGD(0.05), [1]),
    "network": (NETWORK, SGD(0.05), [1, -1, 1]),
    "trained readout": (NETWORK, Adam(0.02, readout_step_size=0.01), None),
    "autoencoder": (Autoencoder("tanh", 12, 2, **SPIKED), SGD(0.005), None),
    "numpy neuron": (NEURON, Plain(0.05), [1]),
    "numpy network": (NETWORK, Plain(0.05), [1, -1, 1]),
    "jax": (JaxModel(tanh_loss, 12, teacher=TWO, **MIXED), Optax(optax.adam(0.02)), None),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_the_correlation_under_the_literal_covariance(name):
    model, optimizer, signs = CASES[name]
    ds = Simulator(model, Uniform(), optimizer, steps=20, observers=[Weights()]).run(4, seed=0)
    correlations = literal_correlations(model, ds.weights.values)
    counted = np.abs(correlations) if signs is None else correlations * np.c_[signs]
    np.testing.assert_allclose(ds.field_alignment, counted.max(-2).min(-1), atol=1e-12)
    assert (ds.attrs["headline"], ds.field_alignment.better) == ("field_alignment", "high")
    np.testing.assert_array_equal(ds.field_alignment_final, ds.field_alignment.isel(step=-1))
    cosine = ds.m1 if isinstance(model, Model) else ds.alignment
    assert abs(cosine - ds.field_alignment).max() > 0.05


@pytest.mark.parametrize("replicas", [2, 16])
@pytest.mark.parametrize("optimizer", [SGD(0.03), Plain(0.03)], ids=["compiled", "numpy"])
def test_short_vectors_agree_with_the_loss_of_a_linear_neuron(optimizer, replicas):
    """The loss is the variance of w·a − e·a, and with labels of 0 it is that of w·a."""
    model = Model("linear", 10**6, spectrum=PowerLaw(1.2, 0.7))
    blocks = model.spectrum.blocks(model.d)
    silent = Network(
        "linear", model.d, spectrum=model.spectrum, teacher=Teacher("linear", readout=0.0)
    )
    watchers = [PopulationLoss(), PopulationLoss(silent, name="variance")]
    sim = Simulator(model, Uniform(), optimizer, steps=40, observers=watchers, record=Every(10))
    ds, of_labels = sim.run(replicas, seed=0), blocks.variances @ blocks.shares
    covariance = (ds.variance + of_labels - ds.population_loss) / 2
    assert ds.engine == "reduced"
    np.testing.assert_allclose(
        ds.field_alignment, covariance / np.sqrt(ds.variance * of_labels), atol=1e-9
    )


@pytest.mark.parametrize(
    ("optimizer", "engine"),
    [
        (SGD(0.02), "reduced"),
        (SGD(0.02), "dense"),
        (Plain(0.02), "reduced"),
        (Optax(optax.sgd(0.02)), "reduced"),
        (Optax(optax.adam(0.02)), "dense"),
    ],
)
def test_a_passage_is_found_at_its_very_step(optimizer, engine):
    watch = [FirstPassage(0.8)]
    sim = Simulator(NEURON, Fixed(0.0), optimizer, steps=200, observers=watch, engine=engine)
    beyond = attrs.evolve(sim, record=Every(1)).run(3, seed=0).field_alignment >= 0.8
    assert beyond.any("step").all()
    ds = attrs.evolve(sim, record=[]).run(3, seed=0)
    np.testing.assert_array_equal(ds.passage_step, beyond.argmax("step"))


def test_a_passage_of_m1_is_still_found_at_its_very_step():
    watch = [FirstPassage(0.5, of="m1")]
    sim = Simulator(NEURON, Fixed(0.0), SGD(0.05), steps=400, observers=watch, record=Every(1))
    ds = sim.run(3, seed=0)
    np.testing.assert_array_equal(ds.passage_step, (ds.m1 >= 0.5).argmax("step"))
    assert (ds.attrs["headline"], ds.passage_of) == ("field_alignment", "m1")


def test_an_even_neuron_passes_with_either_sign():
    model = Model("square", 12, spectrum=BLOCKS)
    sim = Simulator(model, Fixed(-0.99), SGD(1e-4), steps=0, observers=[FirstPassage(0.8)])
    ds = sim.run(2, seed=0)
    assert (ds.field_alignment < -0.8).all()
    assert ds.passed.all()


def test_a_linear_run_that_has_learnt_a_power_law_has_recovered():
    model = Model("linear", 10**6, spectrum=PowerLaw(1.2, 0.7))
    sim = Simulator(model, Uniform(), SGD(0.05), steps=3000, observers=[FirstPassage(0.9)])
    ds = sim.run(8, seed=0)
    assert (ds.m1_final < 0.9).all()
    assert analysis.recovery_probability(ds).estimate == 1


def test_the_flow_has_it_too():
    model = Model("tanh", 2000, spectrum=Spectrum([3.0, 0.1], sizes=[1000, 1000]))
    sim = Simulator(model, Fixed(0.2), SGD(delta=0.1), steps=20_000, record=Every(5000))
    ds = sim.run(16, seed=0)
    flow = theory.flow(model, sim.initializer, ds.time, sim.optimizer)
    # The flow is of one drawn start, so it may differ from the mean as one replica does.
    gap = abs(flow.field_alignment.values - ds.field_alignment.mean("replica"))
    assert (gap < 4 * ds.field_alignment.std("replica")).all()
    assert abs(flow.m1.values - ds.field_alignment.mean("replica"))[-1] > 0.05
    assert (
        theory.analyze(model, Fixed(0.2), sim.optimizer, steps=100)["headline"] == "field_alignment"
    )
