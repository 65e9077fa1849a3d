"""A probe that is fitted to a number of fresh samples."""

import attrs
import literal_structure as whole
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from support import StopAfter, large_steps, small

from spikesim import (
    SGD,
    Autoencoder,
    Clusters,
    FirstPassage,
    FixedOverlaps,
    Network,
    Probe,
    Simulator,
    Spectrum,
    Table,
    Teacher,
    Uniform,
    Weights,
    summary,
    sweep,
)

pytestmark = large_steps
BLOCKS = Spectrum([3.0, 1.0, 0.2], [1, 4, 7], [0.3, 0.3, 0.4])
MIXTURE = Clusters([[2, 0, 1], [-1, 1, 0], [0, -2, 0]], [0, 1, 2], [0.5, 0.3, 0.2], [1.0, 0.3, 1.8])
SPIKED = {"teacher": Teacher("tanh", 2), "lam": 2.0, "eta": [0.5, 0.3], "noise": 0.3}
MODELS = {
    "spike": Network("relu", 12, 5, bias=[0, 1, -1, 0.5, 0], **SPIKED),
    "spectrum": Network("relu", 12, 5, spectrum=BLOCKS, **SPIKED),
    "classes": Network("relu", 12, 5, clusters=MIXTURE, spectrum=BLOCKS, outputs=3),
}


def at_start(model, *observers, start=None, replicas=1):
    sim = Simulator(model, start or Uniform(), SGD(0.01), steps=0, observers=observers)
    return sim.run(replicas, seed=0).isel(step=0)


@pytest.mark.parametrize(("width", "n"), [(4, 16), (30, 10), (150, 300)])
def test_least_squares_has_its_closed_form_at_any_d(width, n):
    def expected(n, explained=0.25, noise=0.5):
        """The mean of an inverse Wishart matrix gives both sides of the peak."""
        left = 1 - explained + noise**2
        if n > width:
            return left * (1 + width / (n - width - 1))
        return left * (1 + n / (width - n - 1)) + explained * (1 - n / width)

    start = FixedOverlaps(0.5 * np.eye(width, 1), gram=np.eye(width))
    model, count = Network("linear", 10**9, width, noise=0.5), 400 if width < 100 else 12
    loss = at_start(model, Probe(ridge=0, samples=n), start=start, replicas=count).probe_loss
    margin = 4 * loss.std(ddof=1) / count**0.5
    assert abs(loss.mean() - expected(n)) < margin < abs(loss.mean() - expected(2 * n))


def literal_losses(model, neurons, n, ridge, rng):
    """Each replica's readout is fitted to whole samples, and judged on many others."""

    def rows(count):
        a, y = whole.draw(model, rng, count)
        return a, np.eye(3)[y] if model.outputs else y[:, None]

    tests, wanted = rows(20_000)
    for weights in neurons:
        a, y = rows(n)
        seen, unseen = (np.maximum(x @ weights.T + model.bias, 0) for x in (a, tests))
        readout = np.linalg.solve(seen.T @ seen + n * ridge * np.eye(model.width), seen.T @ y)
        yield ((unseen @ readout - wanted) ** 2).sum(1).mean()


@pytest.mark.parametrize("name", MODELS)
def test_it_has_the_law_of_a_literal_fit_on_relu_features(name):
    model, rng = MODELS[name], np.random.default_rng(0)
    ds = at_start(model, Probe(ridge=0.05, samples=8), Weights(), replicas=200)
    same, more = (
        stats.wilcoxon(ds.probe_loss - list(literal_losses(model, ds.weights.values, n, 0.05, rng)))
        for n in (8, 16)
    )
    assert same.pvalue > 1e-3 > more.pvalue


def test_a_ridge_that_is_left_out_removes_the_peak_and_many_samples_reach_the_population():
    probes = [Probe(samples=n, name=f"loss_{n}") for n in (5, 20, 80, 20_000)]
    plain = Probe(ridge=0, samples=20, name="plain")
    ds = at_start(Network("relu", 10, 20, noise=0.3), *probes, plain, Probe(), replicas=15)
    median = ds.median("replica")
    assert median.plain > 3 * median.loss_5
    assert median.loss_5 > median.loss_20 > median.loss_80 > median.loss_20000
    assert (ds.loss_20000 > ds.probe_loss).all() and (ds.loss_20000 < 1.01 * ds.probe_loss).all()


@pytest.mark.parametrize("sim", [small(), small(model=MODELS["spike"], initializer=Uniform())])
def test_each_record_has_its_own_samples_which_change_nothing_else(sim, tmp_path):
    plain = attrs.evolve(sim, record=[50, 100])
    probed = attrs.evolve(plain, observers=[Probe(samples=10)])
    ds, without = probed.run(3, seed=0), plain.run(3, seed=0)
    xr.testing.assert_equal(ds[list(without)].drop_vars("probe_samples"), without)
    probed.run(2, seed=0, out=tmp_path / "run.nc", hooks=[StopAfter(1)])
    xr.testing.assert_identical(probed.run(3, 0, out=tmp_path / "run.nc", if_exists="resume"), ds)
    sparser = attrs.evolve(probed, record=[100]).run(3, seed=0)
    assert (sparser.probe_loss == ds.probe_loss).all()


def test_equal_neurons_meet_other_samples_in_each_replica_record_and_seed():
    parts = Network("tanh", 100), FixedOverlaps([[0.5]]), SGD(0.0, readout_step_size=0.1)
    sim = Simulator(*parts, steps=2, observers=[Probe(samples=10)])
    assert len(np.unique([sim.run(3, seed).probe_loss.round(10) for seed in (0, 1)])) == 18


def test_its_labels_are_shown_and_count_towards_a_level_that_it_reaches():
    def build(n, of="probe_loss"):
        data = {"d": 20, "lam": 3.0, "eta": 0.9}
        watching = Probe(Network("linear", **data), samples=n), FirstPassage(0.9, of=of)
        parts = Autoencoder("linear", **data), Uniform(), SGD(0.005)
        return Simulator(*parts, steps=400, observers=watching, record=[])

    watched, unwatched = build(50).run(4, seed=0), build(50, "alignment").run(4, seed=0)
    assert (watched.passage_samples == 50).all() and not unwatched.samples.any()
    assert unwatched.probe_samples == 50 and "fitted to 50 fresh labels" in summary(unwatched)
    cells = sweep(build, {"n": [20, 50]}, replicas=2, seed=0)
    assert cells.probe_samples.values.tolist() == [20, 50]
    assert "fitted to 20 to 50 fresh labels" in summary(cells)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Probe(samples=0), "samples must be"),
        (lambda: Probe(samples=2.5), "samples must be"),
        (lambda: Probe(samples=1), "give `ridge`"),
        (lambda: at_start(Network("relu", 100, 1000), Probe(samples=10**6)), "Lower `samples`"),
        (
            lambda: at_start(
                Network("relu", data=Table(np.eye(9), np.arange(9.0), test=0.3)), Probe(samples=5)
            ),
            "leave out `samples`",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
