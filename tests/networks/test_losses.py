"""Losses and teachers' functions: built in, and users' own."""

import math

import numpy as np
import pytest
from support import network

from spikesim import Loss, Model, Network, SpikesimError, SpikesimWarning, hookimpl, register
from spikesim._compile.formulas import compiled_formula
from spikesim._compile.user_functions import evaluate_at
from spikesim._model.activation import formula_of
from spikesim._model.losses import loss_of

DEFINITIONS = {
    "square": lambda o, y: (o - y) ** 2,
    "correlation": lambda o, y: -o * y,
    "absolute": lambda o, y: abs(o - y),
    "huber:threshold=0.7": lambda o, y: (
        (o - y) ** 2 / 2 if abs(o - y) < 0.7 else 0.7 * (abs(o - y) - 0.35)
    ),
    "logistic": lambda o, y: math.log1p(math.exp(-o * y)),
    "hinge": lambda o, y: max(0.0, 1 - o * y),
}


def run(**changes):
    model = Network("tanh", 30, 2, **{"teacher": "sign", "readout": 0.5} | changes)
    return network(model=model).run(3, seed=0).overlap


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_built_in_loss_is_its_definition_in_numpy_and_in_lanes(name):
    rng, loss, f = np.random.default_rng(0), loss_of(name), np.vectorize(DEFINITIONS[name])
    points = 3 * rng.standard_normal(203), rng.choice([-1.0, 1.0], 203)
    slopes = (f(points[0] + 1e-6, points[1]) - f(points[0] - 1e-6, points[1])) / 2e-6
    formula, numbers = formula_of(loss)
    compiled = evaluate_at(compiled_formula(formula).address, [*numbers, 0], points)
    for found in compiled, (loss(*points), loss.derivative(*points)):
        np.testing.assert_allclose(found[0], f(*points), rtol=1e-14, atol=1e-15)
        np.testing.assert_allclose(found[1], slopes, atol=1e-8)


@pytest.mark.parametrize("name", ["huber:threshold=0.7", "logistic"])
def test_a_users_loss_without_a_slope_follows_the_built_in(name):
    np.testing.assert_allclose(run(loss=Loss("own", DEFINITIONS[name])), run(loss=name), atol=1e-8)
    assert not np.allclose(run(loss=name), run(), atol=1e-3)


def test_a_registered_family_of_losses_is_named_as_an_activation_is(fresh_registry):
    def shrunk(by=1.0):
        return Loss(
            "shrunk", lambda o, y: (o - by * y) ** 2, lambda o, y: 2 * (o - by * y), {"by": by}
        )

    class Plugin:
        @hookimpl
        def spikesim_losses(self):
            return [shrunk]

    register(Plugin())
    halved = run(teacher=lambda z: 0.5 * np.sign(z))
    np.testing.assert_allclose(run(loss="shrunk:by=0.5"), halved, atol=1e-12)
    assert str(Model("tanh", 10, loss="shrunk").loss) == "shrunk:by=1"


def test_a_teacher_that_numba_cannot_compile_runs_in_python_with_a_warning():
    weights = {"first": 1.0}
    with pytest.warns(SpikesimWarning, match="runs in Python"):
        slow = run(teacher=lambda z1, z2: weights["first"] * z1 + z1 * z2)
    np.testing.assert_allclose(slow, run(teacher=lambda z1, z2: z1 + z1 * z2), atol=1e-12)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Loss("own", lambda o: o), "for any 2 real"),
        (lambda: Loss("own", DEFINITIONS["square"], lambda o, y: o - y), "not the derivative"),
        (lambda: Network("tanh", 9, loss=DEFINITIONS["square"]), r"Loss\('name', f\)"),
        (lambda: Network("tanh", 9, loss="logistic"), "labels that are -1 or .1.*teacher='sign'"),
        (lambda: Model("tanh", 9, teacher="sign", noise=0.1, loss="hinge"), "no noise"),
    ],
)
def test_a_bad_loss_is_refused_with_the_remedy(build, message):
    with pytest.raises(SpikesimError, match=message):
        build()
