"""Both exact engines against each other and against the literal algorithm.

Small d and large steps are what expose a wrong law.
"""

import attrs
import literal
import numpy as np
import pytest
from support import large_steps

from spikesim import (
    PCA,
    Fixed,
    FromRun,
    Model,
    Piecewise,
    PowerDecay,
    Simulator,
    SphericalSGD,
    StudentNoise,
    Transfer,
    Uniform,
)
from spikesim.testing import assert_same_law

pytestmark = large_steps
STEPS = 12
START = (0.4, -0.3)
SIZES = [1200, pytest.param(100_000, marks=pytest.mark.validation)]
SIGNIFICANCE = 1e-4  # for each of some hundred comparisons


def same_law(first, second):
    assert_same_law(first, second, significance=SIGNIFICANCE)


def starts(d, replicas):
    x = np.zeros((replicas, d))
    x[:, :3] = *START, np.sqrt(1 - np.sum(np.square(START)))
    return x


def plenty(replicas):
    """The literal loop's replicas cost little, and more of them make a comparison sharper."""
    return max(replicas, 10_000)


def simulator(model, optimizer, initializer=None, steps=STEPS):
    return Simulator(model, initializer or Fixed(*START), optimizer, steps=steps, record=[])


def check_engines(sim, replicas, expected):
    reduced = sim.run(replicas, seed=1)
    dense = attrs.evolve(sim, engine="dense").run(replicas, seed=2)
    assert (reduced.engine, dense.engine) == ("reduced", "dense")
    same_law(reduced, dense)
    same_law(reduced, literal.finals(expected))
    same_law(dense, literal.finals(expected))


@pytest.mark.parametrize("replicas", SIZES)
@pytest.mark.parametrize("noise", [0.0, 1.5])
@pytest.mark.parametrize("lam", [0.0, 2.0])
@pytest.mark.parametrize("d", [3, 6, 40])
def test_engines_agree(d, lam, noise, replicas):
    size = 0.05 / d
    sim = simulator(Model("hermite3", d, lam, 0.6, noise), SphericalSGD(size))
    rng = np.random.default_rng(3)
    x = literal.sgd(rng, starts(d, plenty(replicas)), [size] * STEPS, "hermite3", lam, 0.6, noise)
    check_engines(sim, replicas, x)


@pytest.mark.slow
@pytest.mark.parametrize("d", [4, 5])
def test_the_chi_square_of_one_and_two_degrees(d):
    sim = simulator(Model("tanh", d, 1.0, 0.6, 1.0), SphericalSGD(0.5))
    x = literal.sgd(
        np.random.default_rng(3), starts(d, 50_000), [0.5] * STEPS, "tanh", 1.0, 0.6, 1.0
    )
    check_engines(sim, 3200, x)


@pytest.mark.parametrize(
    ("chi_square", "is_right"),
    [
        (lambda rng, n: rng.chisquare(3, n), True),
        (lambda rng, n: rng.chisquare(4, n), False),
        (lambda rng, n: np.full(n, 3.0), False),
        (lambda rng, n: np.maximum(rng.normal(3, np.sqrt(6), n), 0), False),
    ],
    ids=["right", "one degree too many", "its mean", "a Gaussian stand-in"],
)
def test_the_harness_rejects_wrong_chains(chi_square, is_right):
    rng, replicas = np.random.default_rng(4), 20_000
    start = starts(3, replicas)
    x = literal.chain(rng, start, [0.5], "hermite3", 2.0, 0.6, lambda n: chi_square(rng, n))
    ds = simulator(Model("hermite3", 6, 2.0, 0.6), SphericalSGD(0.5), steps=1).run(replicas, seed=1)
    if is_right:
        same_law(ds, literal.finals(x))
    else:
        with pytest.raises(AssertionError, match="differs in law"):
            same_law(ds, literal.finals(x))


CONSTANT = [0.3] * STEPS
VARIANTS = {
    "batch": ({}, SphericalSGD(0.3, batch=3), CONSTANT, {"batch": 3}),
    "batch over blocks": ({}, SphericalSGD(0.3, batch=19), CONSTANT, {"batch": 19}),
    "piecewise": ({}, SphericalSGD(Piecewise({0: 0.3, 4: 0.01})), [0.3] * 4 + [0.01] * 8, {}),
    "decay": (
        {},
        SphericalSGD(delta=PowerDecay(1.8, after=2, power=0.7)),
        [0.3 * (2 / max(t, 2)) ** 0.7 for t in range(STEPS)],
        {},
    ),
    "correlation": ({"loss": "correlation"}, SphericalSGD(0.3), CONSTANT, {"loss": "correlation"}),
    "teacher": ({"teacher": "relu"}, SphericalSGD(0.3), CONSTANT, {"teacher": "relu"}),
    "student noise": (
        {"noise": StudentNoise(1.0, 2.5)},
        SphericalSGD(0.3),
        CONSTANT,
        {"noise": 1.0, "dof": 2.5},
    ),
}


class InPython(SphericalSGD):
    def update(self, *arguments):
        return super().update(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("replicas", SIZES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants(variant, replicas):
    changes, optimizer, sizes, options = VARIANTS[variant]
    sim = simulator(Model("tanh", 6, 2.0, 0.6, **changes), optimizer)
    x = literal.sgd(
        np.random.default_rng(3), starts(6, plenty(replicas)), sizes, "tanh", 2.0, 0.6, **options
    )
    check_engines(sim, replicas, x)

    in_python = InPython(optimizer.step_size, optimizer.delta, optimizer.batch)
    same_law(attrs.evolve(sim, optimizer=in_python).run(replicas // 8, seed=5), literal.finals(x))
    if "batch over" not in variant:
        plain = Model("tanh", 6, 2.0, 0.6, noise=options.get("noise", 0))
        with pytest.raises(AssertionError):
            same_law(simulator(plain, SphericalSGD(0.3)).run(replicas, seed=1), literal.finals(x))


def at_start(initializer, d=6, lam=2.0, activation="tanh"):
    return simulator(Model(activation, d, lam, 0.6), SphericalSGD(0.1), initializer, steps=0)


def test_uniform_start():
    x = literal.normalised(np.random.default_rng(3).standard_normal((40_000, 5)))
    check_engines(at_start(Uniform(), d=5), 2100, x)


@pytest.mark.slow
@pytest.mark.parametrize("initializer", [Fixed(0.5), Transfer(1.0, zeta=0.5)])
def test_a_start_that_fixes_only_m1(initializer):
    rest = literal.normalised(np.random.default_rng(3).standard_normal((40_000, 3)))
    x = np.column_stack([np.full(40_000, 0.5), np.sqrt(0.75) * rest])
    check_engines(at_start(initializer, d=4), 2100, x)


@pytest.mark.parametrize("replicas", [2000, pytest.param(20_000, marks=pytest.mark.validation)])
@pytest.mark.parametrize(
    ("d", "n", "lam"),
    [(8, 40, 2.0), (30, 40, 0.3), (20, 5, 4.0), (7, 1, 1.0), (3, 3, 0.0)],
    ids=["above the threshold", "below it", "n < d", "one sample", "no spike"],
)
def test_pca_against_real_eigenvectors(d, n, lam, replicas):
    x = literal.principal_components(np.random.default_rng(3), replicas, d, n, lam, 0.6)
    check_engines(at_start(PCA(n), d, lam), replicas, x)


def test_the_harness_rejects_pca_with_too_few_samples():
    x = literal.principal_components(np.random.default_rng(3), 4000, 20, 5, 4.0, 0.6)
    with pytest.raises(AssertionError):
        same_law(at_start(PCA(4), 20, 4.0).run(4000, seed=1), literal.finals(x))


@pytest.mark.slow
@pytest.mark.parametrize("sign", ["random", "labels"])
def test_pca_signs(sign):
    rng, replicas = np.random.default_rng(3), 2700  # few get the wrong sign from labels
    x = literal.principal_components(rng, 30_000, 6, 30, 2.0, 0.6)
    if sign == "random":
        keep = rng.random(len(x)) < 0.5
    else:
        a = literal.features(rng, (len(x), 3), 6, 2.0, 0.6)
        y, output = np.tanh(a[..., 0]), np.tanh(np.einsum("rbd,rd->rb", a, x))
        keep = np.sum((output - y) ** 2, 1) < np.sum((output + y) ** 2, 1)
    check_engines(at_start(PCA(30, sign, sign_samples=3)), replicas, np.where(keep[:, None], x, -x))
    with pytest.raises(AssertionError):
        same_law(at_start(PCA(30, sign, sign_samples=3)).run(replicas, seed=1), literal.finals(x))


@pytest.mark.slow
def test_transfer_really_trains_on_the_source_task():
    rng, replicas, d = np.random.default_rng(3), 3000, 5
    x = literal.normalised(rng.standard_normal((replicas, d)))
    x = literal.sgd(rng, x, [0.2] * 6, "relu", 0.0, 1.0)
    # Reflect the source task's target, the first axis, onto a direction of overlap 0.7 with ours.
    rest = np.sqrt(1 - 0.7**2) * literal.normalised(rng.standard_normal((replicas, d - 1)))
    mirror = literal.normalised(np.column_stack([np.full(replicas, 0.7 - 1), rest]))
    x -= 2 * np.sum(x * mirror, 1, keepdims=True) * mirror

    source = Simulator(Model("relu", d), Uniform(), SphericalSGD(0.2), steps=6)
    check_engines(at_start(Transfer(0.7, source=source), d), replicas, x)
    with pytest.raises(AssertionError):
        same_law(at_start(Transfer(0.7), d).run(replicas, seed=1), literal.finals(x))


@pytest.mark.slow
def test_from_run_goes_on_with_fresh_randomness():
    first = simulator(Model("tanh", 6, 2.0, 0.6), SphericalSGD(0.3), steps=2)
    second = attrs.evolve(first, initializer=FromRun(first.run(2100, seed=1)))
    x = literal.sgd(np.random.default_rng(3), starts(6, 40_000), [0.3] * 4, "tanh", 2.0, 0.6)
    check_engines(second, 2100, x)  # which uses the parent's seed again


def test_a_start_from_vectors():
    rng = np.random.default_rng(3)
    rotation = np.linalg.qr(rng.standard_normal((6, 6)))[0]
    vectors = 3 * starts(6, 1)[0], np.eye(6)[0], -2 * literal.spike(6, 0.6)
    start = Fixed.from_vector(*(rotation @ vector for vector in vectors))
    assert (start.m1, start.m2) == pytest.approx(START)
    x = literal.sgd(rng, starts(6, 30_000), CONSTANT, "tanh", 2.0, 0.6)
    check_engines(simulator(Model("tanh", 6, 2.0, 0.6), SphericalSGD(0.3), start), 1600, x)
