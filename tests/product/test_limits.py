"""What would not fit in memory is refused before any is taken."""

import numpy as np
import pytest

from spikesim import (
    LBFGS,
    SGD,
    Autoencoder,
    Finite,
    Model,
    Network,
    PowerLaw,
    Simulator,
    Spectral,
    SpikesimError,
    Uniform,
)

D, RNG = 10**12, np.random.default_rng(0)
SPIKE = {"lam": 1.0, "eta": 0.5}


@pytest.mark.parametrize("law", [{}, {"spectrum": PowerLaw(1.2)}, {"entries": "uniform"}])
@pytest.mark.parametrize("kind", [Model, Network, Autoencoder])
def test_no_member_of_a_model_makes_a_vector_that_is_too_long(kind, law):
    model = kind("tanh", D, **SPIKE, **law)
    names = ("target", "transverse", "spike") if kind is Model else ("frame", "spikes")
    calls = [lambda name=name: getattr(model, name) for name in names]
    calls += [lambda: model.features(RNG, 1), lambda: model.sample(RNG, 1, {})]
    calls.append(lambda: Uniform().vector(model, RNG))
    if kind is not Autoencoder:
        calls.append(lambda: model.labels(RNG, np.ones((1, 3))))
    for call in calls:
        with pytest.raises(SpikesimError, match=r"GB.*Lower `d`"):
            call()


@pytest.mark.parametrize(
    ("model", "start", "optimizer"),
    [
        (Model("tanh", D, entries="rademacher"), Uniform(), SGD(0.1)),
        (Model("tanh", D, data=Finite(100)), Uniform(), LBFGS()),
        (Model("tanh", 100, data=Finite(10**9)), Uniform(), LBFGS()),
        (Model("tanh", D), Spectral("square", 100), SGD(0.1)),
        (Model("tanh", 10**5, entries="uniform"), Spectral("square", 10**5), SGD(0.1)),
    ],
)
def test_a_run_that_is_too_large_is_refused(model, start, optimizer):
    with pytest.raises(SpikesimError, match="and the limit is 4 GB"):
        Simulator(model, start, optimizer, steps=1).run()
