"""Where no overlap says whether a task is learnt, the loss is the headline."""

import attrs
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import subspace_angles

from spikesim import (
    SGD,
    Autoencoder,
    Clusters,
    FirstPassage,
    JaxModel,
    Network,
    PopulationLoss,
    PowerLaw,
    Pretrained,
    Simulator,
    SpikesimError,
    Teacher,
    TestLoss,
    Uniform,
    summary,
    theory,
)
from spikesim._model.measures import chance_subspace_overlap

TWO, SQUARES = Teacher("tanh", 2), Teacher("square", 2)
TRAINED, FROZEN = SGD(0.002), SGD(0.0, readout_step_size=0.01)
NETWORK = Network("tanh", 20, 2, teacher=TWO)


def field_size(params, batch):
    return jnp.mean((batch.features @ params["w"].T) ** 2)


@attrs.frozen
class Signs(Network):
    def features(self, rng, count):
        return rng.choice([-1.0, 1.0], (count, self.d))


def experiment(model, optimizer, *observers, start=None, **options):
    parts = model, start or Uniform(), optimizer
    return Simulator(*parts, observers=observers, **({"steps": 10} | options))


BY_LOSS = {
    "frozen": (NETWORK, FROZEN),
    "frozen on a spectrum": (attrs.evolve(NETWORK, spectrum=PowerLaw(1.0)), FROZEN),
    "linear committee": (Network("linear", 20, 2, teacher=Teacher("linear", 2)), TRAINED),
    "linear neurons": (Network("linear", 20, 3), TRAINED),
    "linear teacher": (Network("tanh", 20, 2, teacher=Teacher("linear", 2)), TRAINED),
    "no spike": (Autoencoder("tanh", 20, 2), TRAINED),
    "no teacher": (JaxModel(field_size, 20, 2), TRAINED),
    "wide span": (Network("square", 34, 32, teacher=SQUARES), TRAINED),
}


@pytest.mark.parametrize("name", BY_LOSS)
def test_the_loss_is_recorded_unasked_and_a_passage_must_name_its_variable(name):
    ds = experiment(*BY_LOSS[name]).run(2, seed=0)
    asked = experiment(*BY_LOSS[name], TestLoss()).run(2, seed=0)
    assert ds.attrs["headline"] == "test_loss"
    np.testing.assert_array_equal(ds.test_loss, asked.test_loss)
    np.testing.assert_array_equal(ds.test_loss_final, asked.test_loss.isel(step=-1))
    assert "alignment" in ds
    assert "test_loss" in str(summary(ds))
    with pytest.raises(SpikesimError, match=r"of= one of 'test_loss'.*'alignment'"):
        experiment(*BY_LOSS[name], FirstPassage(0.9))


@pytest.mark.parametrize(
    ("model", "headline"),
    [
        (NETWORK, "alignment"),
        (Network("linear", 20), "alignment"),
        (Network("tanh", 10, 32, teacher=TWO), "alignment"),
        (Network("square", 34, 4, teacher=SQUARES), "subspace_overlap"),
        (Network("square", 34, 4, teacher=SQUARES, spectrum=PowerLaw(1.0)), "subspace_overlap"),
        (JaxModel(field_size, 20, 2, teacher=Teacher("linear", 2)), "subspace_overlap"),
        (Autoencoder("tanh", 20, 2, lam=1.0), "alignment"),
        (Autoencoder("tanh", 20, 2, clusters=Clusters([[1.0], [-1.0]])), "alignment"),
        (Network("relu", 20, 2, clusters=Clusters([[1.0], [-1.0]], labels=[1, -1])), "test_loss"),
        (Signs("tanh", 20, spectrum=PowerLaw(1.0), basis="axes"), "alignment"),
    ],
)
def test_other_tasks_keep_their_headline_and_their_default_passage(model, headline):
    ds = experiment(model, TRAINED, FirstPassage(0.9), steps=0).run(seed=0)
    assert ds.attrs["headline"] == headline


def test_a_linear_committee_at_zero_loss_has_recovered():
    model, watch = BY_LOSS["linear committee"][0], FirstPassage(1e-4, of="test_loss")
    ds = experiment(model, SGD(0.03), watch, steps=1000).run(4, seed=0)
    assert ds.passed.all()
    assert (ds.alignment_final < 0.9).all()


@pytest.mark.parametrize(
    ("width", "rank", "d"), [(32, 2, 34), (10, 1, 40), (12, 2, 30), (60, 8, 120), (6, 3, 100)]
)
def test_the_overlap_of_a_random_span_is_near_its_formula(width, rank, d):
    """The formula is a limit of large sizes. It only has to place a task on one side of 0.5."""
    spans = np.random.default_rng(0).standard_normal((100, d, width))
    overlaps = [np.cos(subspace_angles(span, np.eye(d, rank)).max()) for span in spans]
    assert chance_subspace_overlap(width, rank, d) == pytest.approx(np.median(overlaps), abs=0.06)


def test_a_population_loss_that_is_recorded_anyway_serves_as_the_headline():
    ds = experiment(NETWORK, FROZEN, PopulationLoss()).run(2, seed=0)
    assert ds.attrs["headline"] == "population_loss"
    assert "test_loss" not in ds
    np.testing.assert_array_equal(ds.population_loss_final, ds.population_loss.isel(step=-1))


def test_the_loss_of_another_task_is_not_taken_for_the_headline():
    other = TestLoss(attrs.evolve(NETWORK, teacher=SQUARES))
    ds = experiment(NETWORK, FROZEN, other).run(2, seed=0)
    alone = experiment(NETWORK, FROZEN).run(2, seed=0)
    np.testing.assert_allclose(ds[ds.attrs["headline"]], alone.test_loss, rtol=1e-9)


def test_a_subclass_with_its_own_features_is_not_given_the_gaussian_loss():
    model = Signs("tanh", 20, 2, teacher=TWO, basis="axes")
    classifier = attrs.evolve(model, teacher=None, outputs=2)
    for sim in experiment(model, FROZEN), experiment(classifier, TRAINED):
        assert "test_loss" not in sim.run(seed=0)
    with pytest.raises(SpikesimError, match="of= one of 'alignment'"):
        experiment(model, FROZEN, FirstPassage(0.9))


def test_each_stage_has_its_own_headline():
    first = experiment(NETWORK, FROZEN)
    ds = experiment(NETWORK, TRAINED, FirstPassage(0.9), start=Pretrained(first)).run(2, seed=0)
    assert ds.attrs["headline"] == "alignment"
    assert "test_loss" not in ds
    ds = experiment(NETWORK, FROZEN, start=Pretrained(experiment(NETWORK, TRAINED))).run(seed=0)
    assert ds.attrs["headline"] == "test_loss"


def test_a_wide_network_that_asked_for_no_loss_has_fewer_records_by_default():
    wide = experiment(Network("relu", 20, 101), FROZEN, steps=40)
    assert wide.run(seed=0).sizes["step"] == 21
    assert attrs.evolve(wide, observers=[TestLoss()]).run(seed=0).sizes["step"] == 41


@pytest.mark.slow
def test_analyze_gives_the_loss_and_counts_no_passages():
    report = theory.analyze(BY_LOSS["linear committee"][0], Uniform(), SGD(delta=0.2), steps=5000)
    assert report["headline"] == "population loss"
    assert report["starts"][0]["final"][1] < 1e-4
    assert "drawn starts reach" not in str(report)
