"""Training sets: finite ones, and the user's own tables."""

import attrs
import literal_networks as literal
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import linalg, stats
from support import Heavy, large_steps

from spikesim import (
    PCA,
    SGD,
    Adam,
    Autoencoder,
    Every,
    Finite,
    FirstPassage,
    Network,
    Pretrained,
    Simulator,
    SphericalSGD,
    SpikesimError,
    Table,
    TestLoss,
    TrainLoss,
    Uniform,
    Weights,
)
from spikesim._engines.network import engine as dense
from spikesim.testing import assert_same_law

pytestmark = large_steps
RNG = np.random.default_rng(0)
X = RNG.integers(-3, 4, (60, 5)) / 2
Y = np.where(X @ [1, -1, 0.5, 0, 0] + RNG.standard_normal(60) > 0, 1.0, -1.0)
WEIGHTS_ONLY = {"readout_step_size": 0, "bias_step_size": 0}


def trained(model, optimizer, steps, *observers, start=None, replicas=1, **settings):
    parts = model, start or Uniform(), optimizer
    sim = Simulator(*parts, steps=steps, observers=[Weights(), *observers], **settings)
    return sim.run(replicas, seed=0)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (SGD, {"momentum": 0.8, "weight_decay": 0.1, "repeats": 2}),
        (SphericalSGD, {"momentum": 0.5}),
        (Adam, {"weight_decay": 0.1}),
    ],
)
@pytest.mark.parametrize("loss", ["square", "logistic", None])
def test_full_batches_follow_the_literal_loop_step_for_step(cls, options, loss):
    options = options | ({"readout_step_size": 0.05, "bias_step_size": 0.02} if loss else {})
    model = Autoencoder("tanh", width=3, data=Table(X))
    if loss:
        model = Network("tanh", width=3, data=Table(X, Y), loss=loss, bias_std=0.3)
    ds = trained(model, cls(0.02, batch=60, **options), 15).isel(replica=[0])
    top = [ds.readout, ds.bias] if loss else [np.ones((1, 16, 3)), np.zeros((1, 16, 3))]
    path = [np.asarray(each) for each in (ds.weights, *top)]
    kind = {"adam": cls is Adam, "sphere": cls is SphericalSGD}
    for step in 1, 2, 15:
        start, batches = [each[:, 0] for each in path], [(X[None], Y[None])] * step
        expected = literal.train(start, batches, "tanh", loss, 0.02, **kind, **options)
        for found, wanted in zip(path, expected, strict=True):
            np.testing.assert_allclose(found[:, step], wanted, atol=1e-12)


def rows_of_each_step(optimizer, steps, rows):
    """With one feature a row and the correlation loss, a step adds to the weights of its rows."""
    table, optimizer = Table(np.eye(rows), np.ones(rows)), attrs.evolve(optimizer, **WEIGHTS_ONLY)
    model = Network("linear", data=table, loss="correlation", readout=1.0)
    ds = trained(model, optimizer, steps, start=Uniform(0), replicas=2, record=Every(1))
    return ds.weights.isel(neuron=0).diff("step").values


@pytest.mark.parametrize("optimizer", [SGD(1.0, batch=3), Heavy(1.0, batch=3, beta=0)])
def test_an_epoch_meets_each_row_once_in_a_new_uniform_order(optimizer):
    moves = rows_of_each_step(optimizer, 3 * 400, 7).reshape(2, 400, 3, 7)
    met = moves > 1e-9
    assert (met.sum(2) == 1).all() and (met.sum(3) == [3, 3, 1]).all()
    np.testing.assert_allclose(moves.sum(3), 1)  # the last, short batch is averaged too
    last = met[:, :, 2].argmax(-1)
    pairs = np.bincount((7 * last[:, :-1] + last[:, 1:]).ravel(), minlength=49)
    assert stats.chisquare(pairs).pvalue > 1e-3 and (last[0] != last[1]).any()


def test_mini_batches_follow_the_literal_loop_too():
    """The order of the rows depends only on the seed and their number, so it can be read off."""
    met = rows_of_each_step(SGD(1.0, batch=16), 9, 60)[0] > 1e-9
    model = Network("relu", width=2, data=Table(X, Y))
    for cls in SGD, Adam:
        ds = trained(model, cls(0.03, batch=16), 9).isel(replica=[0])
        start = [ds[name].values[:, 0] for name in ("weights", "readout", "bias")]
        batches = [(X[None, rows], Y[None, rows]) for rows in met]
        top = dict.fromkeys(WEIGHTS_ONLY, 0.03)  # on a table, they are trained by default
        expected = literal.train(start, batches, "relu", "square", 0.03, adam=cls is Adam, **top)
        np.testing.assert_allclose(ds.weights_final, expected[0], atol=1e-12)


def test_gradient_descent_on_a_linear_student_ends_at_least_squares():
    table = Table(X, Y, test=0.25)
    model = Network("linear", data=table, readout=1.0)
    ds = trained(model, SGD(0.2, batch=10**6, **WEIGHTS_ONLY), 600, TrainLoss(), TestLoss())
    solution = np.linalg.lstsq(table.train_features, table.train_labels)[0]
    np.testing.assert_allclose(ds.weights_final[0, 0], solution, atol=1e-12)
    for name in "train", "test":
        outputs = getattr(table, f"{name}_features") @ solution
        labels = getattr(table, f"{name}_labels")
        assert ds[f"{name}_loss"][0, -1] == pytest.approx(np.mean((outputs - labels) ** 2))
        assert ds[f"{name}_accuracy"][0, -1] == np.mean(np.sign(outputs) == labels)
    assert (ds.samples[-1], ds.epoch[-1], ds.attrs["headline"]) == (45, 600, "test_loss")


def test_a_linear_autoencoder_finds_the_subspace_of_pca():
    features = (X - X.mean(0)) * [3, 1, 2, 1, 0.5]
    model = Autoencoder("linear", width=2, data=Table(features))
    top = np.linalg.svd(features)[2][:2]
    ds = trained(model, SGD(0.01, batch=60), 3000)
    assert linalg.subspace_angles(ds.weights_final[0].values.T, top.T).max() < 1e-9
    start = trained(model, SGD(0.01), 0, start=PCA(60, "random", components=2)).weights_final[0]
    np.testing.assert_allclose(np.abs(start.values @ top.T), np.eye(2), atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [SGD(0.3, batch=2), Heavy(0.3, batch=2, beta=0)])
def test_a_finite_set_has_the_law_of_one_drawn_once(optimizer):
    rng, spikes, replicas = np.random.default_rng(0), literal.spikes_in(6, [[0.6]]), 6000
    start = (
        literal.unit(rng.standard_normal((replicas, 2, 6))),
        np.full((replicas, 2), 0.5),
        np.zeros((replicas, 2)),
    )

    def ends(redrawn):
        batches = []
        for epoch in range(4):
            if redrawn or not epoch:
                a = literal.features(rng, (replicas, 3), [2.0], spikes)
                y = np.tanh(a[..., 0]) + rng.standard_normal((replicas, 3))
            order = np.arange(replicas)[:, None], rng.random((replicas, 3)).argsort(1)
            batches += [(a[order][:, some], y[order][:, some]) for some in ([0, 1], [2])]
        w = literal.train(start, batches, "tanh", "square", 0.3)[0]
        return {"overlap": w[:, 0, 0], "norm": np.linalg.norm(w[:, 1], axis=1)}

    model = Network("tanh", 6, 2, lam=2.0, eta=0.6, noise=1.0, data=Finite(3))
    ds = Simulator(model, Uniform(), optimizer, steps=8, record=[]).run(750, seed=0)
    found = {"overlap": ds.overlap_final.values[:, 0, 0], "norm": ds.norm_final.values[:, 1]}
    assert_same_law(found, ends(redrawn=False), list(found))
    with pytest.raises(AssertionError, match="differs in law"):
        assert_same_law(found, ends(redrawn=True), list(found))


def test_a_set_too_large_to_keep_is_drawn_again_to_the_bit(monkeypatch):
    def run():
        model = Network("tanh", 20, 2, noise=0.3, data=Finite(25))
        return trained(
            model, SGD(0.1, batch=11), 30, TrainLoss(), start=PCA(40, "labels", 9), replicas=2
        )

    kept = run()
    monkeypatch.setattr(dense, "CACHE_BYTES", 0)
    xr.testing.assert_identical(run(), kept)
    assert kept.samples.values.tolist()[:4] == [9, 20, 25, 25]


def test_a_tables_loss_is_watched_at_every_step():
    model, optimizer = Network("tanh", width=2, data=Table(X, Y, test=0.3)), SGD(0.05, batch=4)
    losses = trained(model, optimizer, 60, record=Every(1)).test_loss[0]
    level = losses[30].item()
    ds = trained(model, optimizer, 60, FirstPassage(level, below=True, of="test_loss"), record=[])
    assert 0 < ds.passage_step == (losses <= level).argmax("step")


FRAME = pd.DataFrame(X, columns=list("abcde"))


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (X.astype(np.float32), Y.astype(np.int8)),
        (np.asfortranarray(X), Y[:, None]),
        (X.tolist(), Y.tolist()),
        (FRAME, pd.Series(Y)),
        (FRAME.convert_dtypes().set_axis(range(5, 65)), pd.DataFrame({"y": Y}, range(5, 65))),
        (FRAME.astype(object), pd.Series(Y).astype("category")),
        (X.astype(">f8"), np.ma.masked_array(Y)),
    ],
)
def test_a_table_as_users_hold_it_is_the_clean_one(features, labels):
    held, clean = Table(features, labels, test=0.2), Table(X, Y, test=0.2)
    assert held == clean
    first, second = (trained(Network("tanh", data=t), SGD(0.1, batch=7), 5) for t in (held, clean))
    xr.testing.assert_equal(first, second)


def test_booleans_files_and_columns_in_another_order(tmp_path):
    mixed = pd.DataFrame({"flag": X[:, 0] > 0, "count": (2 * X[:, 1]).astype(int)})
    assert Table(mixed) == Table(np.column_stack([1.0 * (X[:, 0] > 0), 2 * X[:, 1]]))
    np.save(tmp_path / "x.npy", X)
    assert Table(tmp_path / "x.npy", Y) == Table(X, Y) != Table(X, -Y)
    reordered = Table(FRAME[:40], Y[:40], test=(FRAME[40:][list("edcba")], Y[40:]))
    assert reordered == Table(X[:40], Y[:40], test=(X[40:], Y[40:]))


def test_a_table_is_a_copy():
    features = X.copy()
    table = Table(features)
    features[0, 0] = 9
    assert table == Table(X) and table.train_features[0, 0] == X[0, 0]


def with_entry(value):
    frame = FRAME.astype({"c": object})
    frame.loc[7, "c"] = value
    return frame


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Table(with_entry(np.nan)), "missing value in row 7, column 'c'.*Drop"),
        (lambda: Table(with_entry("n/a")), "'n/a' in row 7, column 'c'.*to_numeric"),
        (lambda: Table(X, np.where(np.arange(60) == 3, np.inf, Y)), "infinite value in row 3"),
        (lambda: Table(X, Y[:-1]), "59 labels for 60 rows"),
        (lambda: Table(X, np.eye(60, 3)), "one number or name for each row"),
        (lambda: Table(FRAME, pd.Series(Y)[::-1]), "may have been reset.*labels.loc"),
        (lambda: Table(X[:, 0]), r"reshape\(-1, 1\)"),
        (lambda: Table(__file__), "pandas.read_csv"),
        (lambda: Table(X, test=0.001), "leaves none to test"),
        (lambda: Network("tanh", data=Table(X)), "needs labels"),
        (lambda: Network("tanh", 6, data=Table(X, Y)), "d is 5, not 6"),
        (lambda: Network("tanh", lam=1, eta=1, data=Table(X, Y)), "leave out lam"),
        (lambda: Network("tanh", data=X), r"Table\(features, labels\)"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_the_remedy(build, message):
    with pytest.raises(SpikesimError, match=message):
        build()


def test_a_file_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[{}]]))
    with pytest.raises(SpikesimError, match="not hold a plain array"):
        Table(tmp_path / "x.npy")


def test_pre_training_never_sees_the_rows_that_are_held_out_later():
    features = np.random.default_rng(1).standard_normal((60, 5))
    labelled = Table(features[:20], Y[:20], test=0.5)
    unseen = (features[:, None] != labelled.test_features).any(-1).all(-1)

    def tuned(rows):
        first = Simulator(
            Autoencoder("tanh", width=2, data=Table(rows)), Uniform(), SGD(0.1, batch=8), steps=30
        )
        return trained(
            Network("tanh", width=2, data=labelled),
            SGD(0.1),
            3,
            start=Pretrained(first, independent=True),
        )

    ds = tuned(features)
    np.testing.assert_array_equal(ds.weights, tuned(features[unseen]).weights)
    assert not np.allclose(ds.weights, tuned(features[20:]).weights)
    assert (ds.unlabelled_samples[-1], ds.samples[-1]) == (50, 3)


@pytest.mark.validation
@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_the_update_is_that_of_optax(name):
    optax, jax = pytest.importorskip("optax"), pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    sizes = {"batch": 60, "weight_decay": 0.1, "readout_step_size": 0.02, "bias_step_size": 0.02}
    ours, theirs = Adam(0.02, **sizes), optax.adamw(0.02, weight_decay=0.1)
    if name == "sgd":
        ours = SGD(0.02, momentum=0.9, **sizes)
        theirs = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.02, 0.9))
    model = attrs.evolve(Network("tanh", width=3, data=Table(X, Y)), bias_std=0.3)
    ds = trained(model, ours, 50).isel(replica=0)
    theta = {name: ds[name].values[0] for name in ("weights", "readout", "bias")}

    def loss(at):
        return ((jax.numpy.tanh(X @ at["weights"].T + at["bias"]) @ at["readout"] - Y) ** 2).mean()

    state = theirs.init(theta)
    for _ in range(50):
        moves, state = theirs.update(jax.grad(loss)(theta), state, theta)
        theta = optax.apply_updates(theta, moves)
    for key, expected in theta.items():
        np.testing.assert_allclose(ds[f"{key}_final"], expected, atol=1e-12)
