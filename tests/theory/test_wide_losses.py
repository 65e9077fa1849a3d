"""Wide networks' losses are worked out in tiles and by Cholesky's method, and can be stopped."""

import signal

import attrs
import numpy as np
import pytest
import xarray as xr
from support import large_steps

from spikesim import (
    SGD,
    Activation,
    Finite,
    Network,
    PopulationLoss,
    Probe,
    Simulator,
    Teacher,
    Uniform,
    Weights,
    load,
)
from spikesim._run import observing
from spikesim.theory._gaussian import pairs
from spikesim.theory._network import readouts, scores

pytestmark = large_steps
ELU = Activation("elu", lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)))
COUNT = 20_000


def measured(model):
    observers = PopulationLoss(), Probe(), Probe(ridge=0.01, name="ridged"), Weights()
    ds = Simulator(model, Uniform(), SGD(0.01), steps=0, observers=observers).run(seed=0)
    return ds.isel(replica=0, step=0)


def wide(activation, **changes):
    settings = {"teacher": Teacher("abs", 2), "bias_std": 0.5, "readout_std": 0.1} | changes
    return Network(activation, 20, 140, **settings)


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "erf", "tanh", "linear", ELU])
def test_they_equal_those_of_whole_matrices_and_a_mean_over_samples(activation, monkeypatch):
    end = measured(model := wide(activation))
    monkeypatch.setattr(pairs, "_TILE", 10**4)
    monkeypatch.setattr(readouts, "WIDE", 10**4)
    plain = measured(model)
    for name in "population_loss", "probe_loss", "ridged":
        assert end[name].item() == pytest.approx(plain[name].item(), rel=1e-9)
    a, y = model.sample(np.random.default_rng(0), COUNT, {})
    outputs = model.activation(a @ end.weights.values.T + end.bias.values) @ end.readout.values
    losses = (outputs - y) ** 2
    gap, margin = end.population_loss - losses.mean(), 4 * losses.std() / COUNT**0.5
    assert abs(gap) < margin < abs(gap - 0.2 * losses.mean())


def test_a_sampled_loss_of_more_neurons_than_dimensions():
    end = measured(model := wide("relu", teacher="sign", loss="logistic"))
    a, y = model.sample(np.random.default_rng(0), COUNT, {})
    outputs = np.maximum(a @ end.weights.values.T + end.bias.values, 0) @ end.readout.values
    losses = np.log1p(np.exp(-y * outputs))
    gap = end.population_loss - losses.mean()
    margin = 4 * losses.std() / COUNT**0.5 + end.population_loss_error
    assert abs(gap) < margin < abs(gap - 0.2 * losses.mean())


def test_repeated_neurons_get_the_shortest_readout():
    rng = np.random.default_rng(0)
    values, targets = rng.standard_normal((50, 140)), rng.standard_normal((50, 2))
    values /= np.linalg.norm(values, axis=0)
    readout = readouts.ridge_solution(values.T @ values, values.T @ targets, 0.0)
    np.testing.assert_allclose(readout, np.linalg.lstsq(values, targets)[0], atol=1e-10)


@pytest.mark.parametrize("observer", [PopulationLoss(), Probe()])
@pytest.mark.parametrize(
    ("engine", "places"), [("reduced", 0), ("reduced", 1), ("lazy", 2), ("lazy", 3)]
)
def test_ctrl_c_leaves_a_slow_record_and_a_resumed_run_makes_it(
    engine, observer, places, tmp_path, monkeypatch
):
    model = Network("relu", 30, 3, data=Finite(20) if engine == "lazy" else None)
    sim = Simulator(model, Uniform(), SGD(0.01), steps=20, observers=[observer], record=[5, 10])
    sim, path, passed = attrs.evolve(sim, engine=engine), tmp_path / "run.nc", []
    may_stop_here = scores.may_stop_here

    def interrupted_on_the_way():
        if len(passed) == places:
            signal.raise_signal(signal.SIGINT)
        may_stop_here()
        passed.append(True)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(observing, "_GRACE_SECONDS", 0)
        patch.setattr(scores, "may_stop_here", interrupted_on_the_way)
        sim.run(3, seed=0, out=path)
    assert len(passed) == places and (load(path).status == "unfinished").any()
    xr.testing.assert_identical(sim.run(3, 0, out=path, if_exists="resume"), sim.run(3, 0))
