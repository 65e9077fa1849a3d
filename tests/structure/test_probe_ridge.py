"""A probe on a table chooses its own ridge."""

import json

import numpy as np
import pytest

from spikesim import SGD, Network, Probe, Simulator, Table, Uniform, Weights


def probed(table, width, *observers, replicas=1):
    model = Network("tanh", width=width, data=table, loss="square")
    sim = Simulator(model, Uniform(), SGD(0.1), steps=0, observers=observers)
    return sim.run(replicas, seed=0).isel(step=0)


def noisy_rows(count, classes=False, copies=1):
    rng = np.random.default_rng(count)
    x = rng.standard_normal((count + 300, 12))
    y = x[:, :3] + 0.5 * rng.standard_normal((len(x), 3))
    y = np.array(["a", "b", "c"])[y.argmax(1)] if classes else y[:, 0]
    train = np.arange(count).repeat(copies)
    return Table(x[train], y[train], test=(x[count:], y[count:]))


def fitted(values, targets, ridge):
    penalty = np.sqrt(ridge) * np.eye(width := values.shape[1])
    padded = np.vstack([targets, np.zeros((width, targets.shape[1]))])
    return np.linalg.lstsq(np.vstack([values, penalty]), padded)[0]


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize(("rows", "width"), [(30, 6), (16, 16), (14, 25)])
def test_the_ridge_is_that_of_a_literal_leave_one_out(rows, width, classes):
    table = noisy_rows(rows, classes)
    end = probed(table, width, Probe(), Weights()).isel(replica=0)
    train, test = (
        np.tanh(x @ end.weights.values.T) for x in (table.train_features, table.test_features)
    )
    known, labels = (
        np.eye(3)[y.astype(int)] if classes else y[:, None]
        for y in (table.train_labels, table.test_labels)
    )

    def error(ridge):
        fits = (fitted(np.delete(train, i, 0), np.delete(known, i, 0), ridge) for i in range(rows))
        return sum(((train[i] @ fit - known[i]) ** 2).sum() for i, fit in enumerate(fits))

    best = min(np.linalg.norm(train, 2) ** 2 * np.logspace(-12, 2, 57), key=error)
    loss = ((test @ fitted(train, known, best) - labels) ** 2).sum(1).mean()
    assert end.probe_loss == pytest.approx(loss, rel=1e-6)


@pytest.mark.parametrize("copies", [1, 2])
def test_the_loss_has_no_peak_where_the_labels_equal_the_width(copies):
    probes = Probe(), Probe(ridge=0, name="plain_loss")
    ends = [probed(noisy_rows(n, copies=copies), 32, *probes, replicas=9) for n in (8, 32, 128)]
    few, equal, many = (end.median("replica") for end in ends)
    assert few.probe_loss > equal.probe_loss > many.probe_loss
    assert equal.plain_loss > 3 * few.plain_loss


def test_copies_of_rows_weigh_in_a_given_ridge():
    table = noisy_rows(20, copies=np.arange(20) % 3 + 1)
    end = probed(table, 5, Probe(ridge=0.1), Weights()).isel(replica=0)
    train, test = (
        np.tanh(x @ end.weights.values.T) for x in (table.train_features, table.test_features)
    )
    readout = fitted(train, table.train_labels[:, None], 0.1 * len(train))[:, 0]
    assert end.probe_loss == pytest.approx(np.mean((test @ readout - table.test_labels) ** 2))


def test_on_the_population_a_ridge_that_is_left_out_is_stored_as_zero(tmp_path):
    def run(probe, steps):
        sim = Simulator(Network("tanh", 10, 2), Uniform(), SGD(0.1), steps=steps, observers=[probe])
        return sim.run(seed=0, out=tmp_path / "run.nc", if_exists="resume")

    first, longer = run(Probe(ridge=0.0), 0), run(Probe(), 10)
    assert longer.probe_loss[0, 0] == first.probe_loss[0, 0]
    assert json.loads(longer.experiment)["settings"]["observers"][0]["settings"]["ridge"] == 0
