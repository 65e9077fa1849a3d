"""A source declares its traits, and whatever needs one that it lacks refuses it."""

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikesim import SGD, Finite, Network, Simulator, SpikesimError, Uniform, theory
from spikesim._model import problem
from spikesim._model.source import BUILT_IN, Epochs, Source, Trait, source_with


def test_a_new_source_is_refused_by_all_but_the_literal_engine(monkeypatch):
    new = Source("the new samples", frozenset({Trait.FRESH}))
    monkeypatch.setattr(problem, "fresh_source", lambda model: new)
    sim = Simulator(Network("tanh", 5), Uniform(), SGD(0.1), steps=2)
    assert sim.run(seed=0).engine == "dense"
    with pytest.raises(SpikesimError, match="the new samples"):
        attrs.evolve(sim, engine="reduced")
    with pytest.raises(SpikesimError, match="the new samples need not be Gaussian"):
        theory.analyze(sim.model, sim.initializer, sim.optimizer)


@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 2**64 - 1))
def test_an_epoch_meets_each_sample_once_in_one_order_for_all_engines(size, batch, word):
    words, steps = np.array([word, 1], np.uint64), -(-size // batch)
    epochs = Epochs(source_with(Finite(size), BUILT_IN), batch := min(batch, size), words)
    for epoch in 2, 0, 1:
        numbers = np.arange(epoch * steps, (epoch + 1) * steps)
        met = np.concatenate([np.arange(size)[epochs.batch(step)] for step in numbers.tolist()])
        assert sorted(met) == list(range(size))
        if batch < size:
            assert epochs.places(numbers).ravel()[:size].tolist() == met.tolist()
