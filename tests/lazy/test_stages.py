"""Stages that train on one finite set."""

import attrs
import numpy as np
import pytest
import xarray as xr

from spikesim import (
    LBFGS,
    SGD,
    Adam,
    Autoencoder,
    Finite,
    Network,
    PowerLaw,
    Pretrained,
    Simulator,
    SpikesimError,
    TrainLoss,
    Uniform,
    Weights,
    load,
    resume,
)

DATA = {"d": 30, "width": 2, "lam": 2.0, "eta": 0.7, "data": Finite(20)}
NETWORK = Network("tanh", noise=0.3, **DATA)


def stage(model, optimizer, earlier=None, steps=6, same_set=True):
    start = Pretrained(earlier, same_set=same_set) if earlier else Uniform()
    observers = [TrainLoss()] if isinstance(model, Network) else []
    return Simulator(model, start, optimizer, steps=steps, observers=[*observers, Weights()])


@pytest.mark.slow
@pytest.mark.parametrize("spectrum", [None, PowerLaw(1.0, 0.5)])
@pytest.mark.parametrize("same_set", [True, False])
def test_the_training_loss_goes_on_and_the_labels_count_once(same_set, spectrum, tmp_path):
    model, path = attrs.evolve(NETWORK, spectrum=spectrum), tmp_path / "run.nc"
    first = stage(model, Adam(0.05, batch=10))
    second = stage(model, SGD(0.1, batch=20), first, same_set=same_set)
    ds = stage(model, LBFGS(0.01), second, same_set=same_set).run(2, seed=0, out=path)
    for before, after in (load(path, stage=0), load(path, stage=1)), (load(path, stage=1), ds):
        assert np.allclose(before.train_loss[:, -1], after.train_loss[:, 0], 1e-8, 0) == same_set
    assert ds.samples[-1] == (20 if same_set else 60)


def test_fine_tuning_labels_the_samples_that_were_pre_trained_on(tmp_path):
    """Three samples in 30 dimensions: both stages move the weights only within their span."""
    few = DATA | {"data": Finite(3), "width": 1}
    first = stage(Autoencoder("linear", **few), SGD(0.01, batch=2))
    for same_set, rank in (True, 4), (False, 7):
        sim = stage(Network("tanh", **few), SGD(0.1), first, same_set=same_set)
        ds = sim.run(seed=0, out=(path := tmp_path / f"{same_set}.nc"))
        weights = np.vstack([run.weights[0, :, 0] for run in (load(path, stage=0), ds)])
        assert np.linalg.matrix_rank(weights, 1e-8) == rank
        assert ds.samples[-1] == ds.unlabelled_samples[-1] == 3


def test_the_later_stage_is_extended_with_the_same_bits(tmp_path):
    first = stage(NETWORK, SGD(0.1, batch=7))
    stage(NETWORK, LBFGS(0.01), first, 3).run(2, seed=0, out=tmp_path / "run.nc")
    whole = stage(NETWORK, LBFGS(0.01), first, 8).run(2, seed=0)
    xr.testing.assert_equal(resume(tmp_path / "run.nc", steps=8), whole)


@pytest.mark.parametrize(
    "change",
    [{"data": Finite(21)}, {"noise": 0.1}, {"teacher": "relu"}, {"lam": 1.0}, {"data": None}],
)
def test_stages_with_different_data_are_refused(change):
    with pytest.raises(SpikesimError, match=next(iter(change))):
        stage(attrs.evolve(NETWORK, **change), SGD(0.1), stage(NETWORK, SGD(0.1)))


def test_a_stage_on_another_engine_is_refused():
    with pytest.raises(SpikesimError, match="names another engine"):
        stage(NETWORK, SGD(0.1), attrs.evolve(stage(NETWORK, SGD(0.1)), engine="dense"))
