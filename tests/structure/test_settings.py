"""Spectra, clusters and classes as settings: what they mean, and what is refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikesim import (
    SGD,
    Adam,
    Clusters,
    Model,
    Network,
    PowerLaw,
    Pretrained,
    Simulator,
    Spectrum,
    SpikesimError,
    Table,
    Teacher,
    TestLoss,
    Uniform,
    load,
)
from spikesim._cli import main


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 9)), min_size=1, max_size=6), st.data())
def test_directions_are_orthonormal_and_do_not_depend_on_later_ones(blocks, data):
    sizes, weights = np.array([(3, 1), *blocks]).T
    spectrum, d = Spectrum(np.ones(len(sizes)), sizes, weights / weights.sum()), sizes.sum()
    rank = data.draw(st.integers(2, d))
    frame, fewer = (
        Network("tanh", d, teacher=Teacher("tanh", k), spectrum=spectrum).frame
        for k in (rank, rank - 1)
    )
    np.testing.assert_allclose(frame @ frame.T, np.eye(rank), atol=1e-12)
    np.testing.assert_allclose(frame[:-1], fewer, atol=1e-12)
    shares = np.add.reduceat(frame**2, np.cumsum(sizes) - sizes, axis=1)
    np.testing.assert_allclose(shares[: sizes.min()] - spectrum.shares, 0, atol=1e-12)


@pytest.mark.parametrize(("alpha", "beta"), [(1.2, 0.7), (1.0, 0.5), (0.0, -0.3), (3.0, 2.0)])
def test_a_power_law_s_blocks_hold_its_sums(alpha, beta):
    blocks = PowerLaw(alpha, beta, mean=2, blocks_per_decade=12).blocks(10**5)
    j = np.arange(1.0, 10**5 + 1)
    totals, shares = (
        np.add.reduceat(j**-p, blocks.sizes.cumsum() - blocks.sizes) for p in (alpha, 2 * beta)
    )
    np.testing.assert_allclose(blocks.variances * blocks.sizes, 2e5 * totals / totals.sum(), 1e-8)
    np.testing.assert_allclose(blocks.shares, shares / shares.sum(), 1e-8)
    # By default the last blocks follow Gauss's rule, which keeps only the sums over all of them.
    default = PowerLaw(alpha, beta).blocks(10**5)
    assert default.variances @ default.sizes == pytest.approx(totals.sum(), rel=1e-6)
    assert default.shares[0] == pytest.approx(1 / shares.sum(), rel=1e-6)


def run(model, optimizer=None, replicas=1):
    return Simulator(model, Uniform(), optimizer or SGD(0.1), steps=1).run(replicas)


X = np.arange(24.0).reshape(12, 2)
REFUSED = {
    "add up to 5, and d is 9": lambda: Model("tanh", 9, spectrum=Spectrum([1, 2], [2, 3])),
    "variances must be .*>= 0": lambda: Spectrum([1, -2]),
    "shares must add up to 1": lambda: Spectrum([1, 2], [2, 3], [0.5, 0.6]),
    "2 variances and 3 sizes": lambda: Spectrum([1, 2], [2, 3, 4]),
    "weights must add up to 1": lambda: Clusters([[1], [2]], weights=[0.5, 0.6]),
    "rows of means must all have one length": lambda: Clusters([[1, 2], [2]]),
    "a row for each cluster": lambda: Clusters([1, -1]),
    "each of the 2 clusters": lambda: Clusters([[1], [2]], [1]),
    "give blocks_per_decade": lambda: Model(
        "tanh", 10**9, spectrum=PowerLaw(1, blocks_per_decade=None)
    ),
    "Lower the number of blocks": lambda: run(
        Network("tanh", 10**12, 200, spectrum=PowerLaw(1, blocks_per_decade=1000))
    ),
    "or the teacher": lambda: Network("tanh", 9, clusters=Clusters([[1]], [1]), teacher="relu"),
    "no variance of 0": lambda: run(
        Model("tanh", 3, spectrum=Spectrum([1, 1, 0])), SGD(0.1, precondition=True)
    ),
    "cross_entropy": lambda: Network("tanh", data=Table(X, np.arange(12) % 3), loss="logistic"),
    "are no classes": lambda: Network("tanh", data=Table(X, X[:, 0] / 7), loss="cross_entropy"),
    "take no noise": lambda: Network("tanh", 9, outputs=3, noise=0.1),
    "a direction for each output": lambda: Network("tanh", 9, outputs=3, teacher="relu"),
    "same sizes and shares": lambda: Simulator(
        Model("tanh", 99, spectrum=PowerLaw(1, 0.5)),
        Pretrained(Simulator(Model("tanh", 99, spectrum=PowerLaw(1)), Uniform(), SGD(1), steps=1)),
        SGD(0.1),
        steps=1,
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused(message):
    with pytest.raises(SpikesimError, match=message):
        REFUSED[message]()


@pytest.mark.parametrize("labels", [[0, 1], [False, True], [3, 7], ["no", "yes"]])
def test_two_classes_are_signs_however_they_are_written(labels):
    def accuracy(written):
        model = Network(
            "tanh", data=Table(X / 9 - 1, np.repeat(written, 6), test=0.3), loss="hinge"
        )
        return Simulator(model, Uniform(), SGD(0.1), steps=30).run(2, seed=0)

    ds = accuracy(labels)
    np.testing.assert_array_equal(ds.test_loss, accuracy([-1, 1]).test_loss)
    assert all(str(label) in ds.classes.item() for label in labels)


def test_many_named_classes_are_learned_from_a_file(tmp_path):
    from sklearn.datasets import load_iris

    iris = load_iris(as_frame=True)
    iris.data.assign(species=iris.target_names[iris.target]).to_csv(
        tmp_path / "iris.csv", index=False
    )
    table = Table(tmp_path / "iris.csv", "species", test=0.3, standardise=True)
    model = Network("relu", width=16, data=table, loss="cross_entropy")
    sim = Simulator(model, Uniform(), Adam(0.01, batch=16), steps=600, observers=[TestLoss()])
    ds = sim.run(4, seed=0)
    assert ds.output.values.tolist() == list(iris.target_names)
    assert ds.test_accuracy[:, 0].mean() < 0.7 < 0.9 < ds.test_accuracy_final.mean()


def test_from_the_command_line(tmp_path, capsys):
    flags = (
        "--activation relu -d 1e9 --width 2 --spectrum power_law:alpha=1.2,beta=0.7 --loss logistic"
    )
    flags += " --clusters clusters:means=[[1],[-1]],labels=[1,-1] --optimizer sgd --step-size 0.05"
    path = str(tmp_path / "run.nc")
    assert main(["run", *flags.split(), "--steps", "20", "-o", path]) == 0
    assert main(["resume", path, "--steps", "40"]) == main(["plot", path]) == 0
    assert "averaged within 105 blocks" in capsys.readouterr().out
    assert load(path).spectrum == "power_law:alpha=1.2,beta=0.7"
