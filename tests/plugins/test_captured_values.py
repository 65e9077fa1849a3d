"""A function runs with the values that it saw when its Activation, Loss or Teacher was made."""

import math
import pickle
import textwrap
import types

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import large_steps, network, small

from spikesim import (
    SGD,
    Activation,
    Fixed,
    Loss,
    Model,
    Network,
    Optimizer,
    SpikesimError,
    Teacher,
    Uniform,
    sweep,
    theory,
)

# Each is a setting-up, and then the body of a loop over `s`. Both leave f(x) = s·x.
WAYS = {
    "global": ("", "f = lambda x: s * x"),
    "helper": ("def times(x): return s * x\ndef f(x): return times(x)", "pass"),
    "recursion": ("def f(x, n=2): return f(x, n - 1) if n else s * x", "pass"),
    "closure": (
        """
        def make():
            k = 0
            def put(value):
                nonlocal k
                k = value
            return put, lambda x: k * x
        put, f = make()
        """,
        "put(s)",
    ),
    "array": ("w = np.zeros(1)\nf = lambda x: w[0] * x", "w[0] = s"),
    "large array": ("w = np.zeros(10**5)\nf = lambda x: w[7] * x", "w[7] = s"),
    "default": ("w = [0]\nf = lambda x, *, w=w: w[0] * x", "w[0] = s"),
    "dict of functions": ("by = {'k': lambda: s}\nf = lambda x: by['k']() * x", "pass"),
    "object": ("args = types.SimpleNamespace()\nf = lambda x: args.s * x", "args.s = s"),
    "module": ("cfg = types.ModuleType('cfg')\nf = lambda x: cfg.s * x", "cfg.s = s"),
    "method": (
        "class Line:\n def at(self, x): return self.k * x\nline = Line()\nf = line.at",
        "line.k = s",
    ),
    "partial": ("import functools\nf = functools.partial(lambda k, x: k * s * x, 1)", "pass"),
    "vectorize": ("f = np.vectorize(lambda x: s * x)", "pass"),
    "memo": ("seen = {}\nf = lambda x: seen.setdefault(float(x), s * x)", "pass"),
}


def made_in_a_loop(setup, body, slopes):
    scope = {"np": np, "types": types, "Activation": Activation, "slopes": slopes, "made": []}
    loop = f"for s in slopes:\n {body}\n made.append(Activation('line', f))"
    exec(f"{textwrap.dedent(setup)}\n{loop}", scope)
    return scope["made"]


@pytest.mark.parametrize("way", WAYS)
def test_each_keeps_its_own_value_here_and_after_pickling(way):
    made = made_in_a_loop(*WAYS[way], [2.0, 3.0])
    assert made[0] != made[1]
    for each in made, pickle.loads(pickle.dumps(made)):
        assert [f(1.5) for f in each] == [3.0, 4.5] and each == made


@given(st.lists(st.integers(-9, 9), min_size=2, max_size=3), st.sampled_from(list(WAYS)[:5]))
def test_no_later_value_reaches_an_earlier_function(slopes, way):
    assert [f(1) for f in made_in_a_loop(*WAYS[way], slopes)] == slopes


def leaky():
    return [Activation("leaky", lambda x: max(x, s * x)) for s in (0.1, 0.5)]  # noqa: B023


class Plain(Optimizer):
    def update(self, x, gradient, step_size, state):
        return x - step_size * gradient


@large_steps
@pytest.mark.parametrize(
    "changes",
    [{"engine": "reduced"}, {"engine": "dense"}, {"optimizer": Plain(0.01)}],
    ids=["reduced", "dense", "python"],
)
def test_the_first_of_a_loop_runs_as_the_built_in_does(changes):
    own, first, last = (
        small(model=Model(f, 20), **changes).run(3, seed=0).m1
        for f in (leaky()[0], "leaky_relu:slope=0.1", "leaky_relu:slope=0.5")
    )
    np.testing.assert_allclose(own, first, atol=1e-7)
    assert abs(own - last).max() > 1e-3


def test_theory_takes_the_first_of_a_loop_as_it_was():
    own, known = (
        theory.population_loss(Model(f, 20), 0.5) for f in (leaky()[0], "leaky_relu:slope=0.1")
    )
    assert own == pytest.approx(known, abs=1e-7)


@pytest.mark.slow
@large_steps
def test_losses_and_teachers_keep_their_values():
    losses = [Loss("l", lambda f, y: k * (f - y) ** 2) for k in (1.0, 5.0)]  # noqa: B023
    teachers = [Teacher(lambda a, b: k * (a + b)) for k in (0.5, 5.0)]  # noqa: B023
    own, known = (
        network(model=Network("tanh", 20, 2, teacher=teacher, loss=loss)).run(seed=0).overlap
        for teacher, loss in [(teachers[0], losses[0]), (Teacher("linear", 2), "square")]
    )
    np.testing.assert_allclose(own, known, atol=1e-7)


@pytest.mark.slow
@large_steps
def test_the_cells_of_a_sweep_may_share_a_variable():
    shared = {}

    def build(s):
        shared["s"] = s
        return small(model=Model(Activation("leaky", lambda x: max(x, shared["s"] * x)), 20))

    own, known = (
        sweep(each, {"s": [0.1, 0.5]}, seed=0).m1
        for each in (build, lambda s: small(model=Model(f"leaky_relu:slope={s}", 20)))
    )
    np.testing.assert_allclose(own, known, atol=1e-7)


def test_a_sweep_refuses_parts_that_share_a_variable():
    shared = {}

    class Scaled(Optimizer):
        def update(self, x, gradient, step_size, state):
            return x - shared["gain"] * step_size * gradient

    def build(gain):
        shared["gain"] = gain
        return small(optimizer=Scaled(0.01))

    with pytest.raises(SpikesimError, match=r"gain=1.*shared\['gain'\] was 1 and is now 2"):
        sweep(build, {"gain": [1, 2]})


@pytest.mark.parametrize(("old", "new"), [([9.0], [12.0]), (1e6, 2e6)])
def test_what_cannot_be_copied_is_refused_once_it_has_changed(old, new):
    class Limits:
        clip = old

    clipped = Activation("clipped", lambda x: math.tanh(x) + max(x - np.sum(Limits.clip), 0))
    sim, wide = small(model=Model(clipped, 20)), Network(clipped, 20, 2)
    Limits.clip = new
    for attempt in (
        lambda: attrs.evolve(sim, initializer=Fixed(0.1)).run(),
        lambda: theory.population_loss(sim.model, 0.5),
        lambda: theory.flow(wide, Uniform(), [0, 1], optimizer=SGD(delta=0.1)),
    ):
        with pytest.raises(SpikesimError, match="'clipped' have changed since it was built"):
            attempt()
