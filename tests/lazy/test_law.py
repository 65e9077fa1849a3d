"""The lazy engine has the law of training on real samples."""

import attrs
import literal_networks as literal
import numpy as np
import pytest
from support import Adam as PluginAdam
from support import large_steps

from spikesim import (
    SGD,
    Adam,
    Autoencoder,
    Clusters,
    Finite,
    Fixed,
    FixedOverlaps,
    Gram,
    Model,
    Network,
    Simulator,
    Spectrum,
    SphericalSGD,
    StudentNoise,
    Teacher,
    TrainLoss,
    Uniform,
    Weights,
    testing,
)
from spikesim._model import lazy

pytestmark = large_steps
REPLICAS = 300
SPIKED = {"lam": 2.0, "eta": [[0.6, 0.3]]}
TWO = Teacher("tanh", 2)
EQUAL = FixedOverlaps([[0.5, 0.0], [0.5, 0.0]], gram=np.ones((2, 2)))
CLUSTERS = Clusters([[2, 0], [0, 1], [-1, -1]], labels=["a", "b", "c"], scales=[1, 0.5, 2])
BLOCKS = Spectrum([3.0, 0.3], sizes=[2, 4])


def case(model, optimizer, start=None, steps=4):
    observers = [Gram()] if isinstance(model, Network | Autoencoder) else []
    if model.data and not isinstance(model, Autoencoder):
        observers.append(TrainLoss())
    return Simulator(
        model, start or Uniform(), optimizer, steps=steps, observers=observers, record=[]
    )


def committee(d, samples=None, **more):
    return Network("tanh", d, 2, teacher=TWO, data=samples and Finite(samples), **SPIKED | more)


CASES = {
    "fewer samples than d": case(committee(9, 3), SGD(1.0, batch=3, readout_step_size=0.3)),
    "a basis that fills up": case(committee(4, 9, noise=0.3), SGD(1.0, batch=9), steps=6),
    "equal neurons": case(committee(6, 4), SGD(1.0, batch=4, momentum=0.5), EQUAL),
    "minibatches": case(Network("relu", 5, 2, data=Finite(5)), SGD(0.5, batch=2), steps=7),
    "a Model": case(
        Model("tanh", 6, 1.0, 0.6, StudentNoise(0.3, 5), data=Finite(4)),
        SphericalSGD(1.0, batch=4),
        Fixed(0.3),
    ),
    "classes under Adam": case(
        Network("relu", 5, 2, clusters=CLUSTERS, loss="cross_entropy", data=Finite(4)),
        Adam(0.3, batch=4),
    ),
    "an autoencoder": case(
        Autoencoder("tanh", 6, 2, spectrum=BLOCKS, data=Finite(3), **SPIKED), SGD(0.05, batch=3)
    ),
    "fresh, on a spectrum": case(committee(6, spectrum=BLOCKS), Adam(0.3, batch=3)),
    "fresh, by a plugin": case(Model("tanh", 4, 1.0, 0.6), PluginAdam(0.3, batch=2), Fixed(0.3)),
    "fresh, repeated": case(committee(5), SGD(0.7, batch=2, repeats=2, precondition=True)),
}
QUICK = "fewer samples than d", "minibatches", "fresh, on a spectrum"


def marked(names):
    return [pytest.param(k, marks=() if k in QUICK else pytest.mark.slow) for k in names]


@pytest.mark.slow
@pytest.mark.parametrize("name", marked(CASES))
def test_it_agrees_with_the_dense_engine(name, monkeypatch):
    monkeypatch.setattr(lazy, "_DRAWING_COST", np.inf)
    sim = CASES[name]
    ours, dense = (
        attrs.evolve(sim, engine="lazy").run(REPLICAS, 0),
        attrs.evolve(sim, engine="dense"),
    )
    if name == "equal neurons":  # which span one direction, so this is 0 but for rounding
        assert ours.subspace_overlap_final.max() < 1e-7
        ours = ours.drop_vars("subspace_overlap_final")
    testing.assert_same_law(ours, dense.run(1200, seed=1))
    # The control meets other samples: a set in place of fresh ones, or a larger set.
    other = Finite(40) if sim.model.data else Finite(1)
    control = attrs.evolve(dense, model=attrs.evolve(sim.model, data=other))
    needed = 4000 if name == "an autoencoder" else REPLICAS  # its control is the nearest
    with pytest.raises(AssertionError):
        testing.assert_same_law(ours, control.run(needed, seed=1))


def test_going_over_to_a_stored_matrix_in_mid_run_keeps_the_literal_law(monkeypatch):
    monkeypatch.setattr(lazy, "_DRAWING_COST", 1)
    columns, store = [], lazy.LazyNormals.store
    monkeypatch.setattr(lazy.LazyNormals, "store", lambda z: (columns.append(z.columns), store(z)))
    n, d, rng = 6, 8, np.random.default_rng(0)
    sim = case(Network("tanh", d, data=Finite(n)), SGD(1.5, batch=n), Fixed(0.3), steps=7)
    ours = attrs.evolve(sim, engine="lazy", observers=[Weights()]).run(REPLICAS, seed=0)
    assert len(columns) == REPLICAS and 3 < min(columns) <= max(columns) < n + d

    def literal_ends(draws):
        """If the samples are drawn anew at these steps."""
        w = np.tile(np.r_[0.3, 0.91**0.5, np.zeros(d - 2)], (4000, 1, 1))
        theta, batches = (w, np.ones((4000, 1)), np.zeros((4000, 1))), []
        for step in range(7):
            a = rng.standard_normal((4000, n, d)) if step in draws else batches[-1][0]
            batches.append((a, np.tanh(a[..., 0])))
        w = literal.train(theta, batches, "tanh", "square", 1.5)[0][:, 0]
        return {"overlap_final": w[:, 0], "norm_final": np.linalg.norm(w, axis=1)}

    ends = {name: ours[name].values.ravel() for name in ("overlap_final", "norm_final")}
    testing.assert_same_law(ends, literal_ends({0}))
    with pytest.raises(AssertionError):
        testing.assert_same_law(ends, literal_ends({0, 3}))


def test_the_tolerance_changes_no_result_beyond_rounding(monkeypatch):
    """Lazy training is repeated on the very matrix that it has met, which has no tolerance."""
    matrices, begin = [], lazy.LazyNormals.__init__
    monkeypatch.setattr(lazy, "_DRAWING_COST", np.inf)
    monkeypatch.setattr(
        lazy.LazyNormals, "__init__", lambda z, *given: (matrices.append(z), begin(z, *given))[1]
    )
    model = Model("linear", 300, teacher="sign", loss="logistic", data=Finite(900))
    sim = Simulator(model, Uniform(), SGD(1.0, batch=900), steps=300, observers=[Weights()])

    def largest_error():
        weights = attrs.evolve(sim, engine="lazy", record=[]).run(seed=0).weights.values[0]
        assert matrices[-1].columns < 300  # so most steps did lean on the tolerance
        matrices[-1].store()
        a, w = matrices[-1].stored, weights[0]
        y = np.sign(a[:, 0])
        for _ in range(300):
            w = w + (y / (1 + np.exp(y * (a @ w)))) @ a / 900
        return np.linalg.norm(weights[-1] - w) / np.linalg.norm(w)

    assert largest_error() < 1e-9
    monkeypatch.setattr(lazy, "TOLERANCE", 1e-3)
    assert largest_error() > 1e-6
