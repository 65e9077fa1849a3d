"""Small things that many tests use."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import attrs
import numpy as np
import pytest

from spikesim import (
    SGD,
    Fixed,
    Model,
    Network,
    Observer,
    Optimizer,
    Simulator,
    SphericalSGD,
    Teacher,
    Uniform,
    hookimpl,
)

ROOT = Path(__file__).parent.parent

# Steps large enough to tell laws apart are also large enough to be warned about.
large_steps = pytest.mark.filterwarnings("ignore::spikesim.SpikesimWarning")


def small(**changes):
    model = Model("tanh", d=20, lam=1.0, eta=0.6, noise=0.1)
    return attrs.evolve(Simulator(model, Fixed(0.3), SphericalSGD(0.01), steps=200), **changes)


def same_law(ours, theirs):
    """In means and spreads. Rows are paired, since they share their past."""
    centre = (ours + theirs).mean(0) / 2
    gaps = np.hstack([ours - theirs, abs(ours - centre) - abs(theirs - centre)])
    return (abs(gaps.mean(0)) <= 4.5 * gaps.std(0, ddof=1) / len(gaps) ** 0.5 + 1e-9).all()


def python(*arguments, env=None, cwd=None, check=True, timeout=900):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def script(code, **options):
    return python("-c", textwrap.dedent(code), **options)


class StopAfter:
    """Stops a run after some batches."""

    def __init__(self, batches):
        self.left = batches

    @hookimpl
    def spikesim_progress(self):
        self.left -= 1
        return self.left < 0


@attrs.frozen
class Adam(Optimizer):
    """A stateful third-party optimizer."""

    decay: float = 0.9

    def initial_state(self, x):
        return {"mean": np.zeros_like(x), "square": np.zeros_like(x), "count": 0}

    def update(self, x, gradient, step_size, state):
        state["count"] += 1
        state["mean"] = self.decay * state["mean"] + (1 - self.decay) * gradient
        state["square"] += (gradient**2 - state["square"]) / state["count"]
        moved = x - step_size * state["mean"] / (np.sqrt(state["square"]) + 1e-8)
        return moved / np.linalg.norm(moved)


class AverageWeights(Observer):
    """A stateful third-party observer, with an array for each record."""

    def initial_state(self, model):
        return {"total": np.zeros(model.d), "count": 0}

    def observe_vector(self, model, x, step, state):
        state["total"] += x
        state["count"] += 1
        return {"average": state["total"] / state["count"]}


@attrs.frozen
class Heavy(Optimizer):
    """A third-party optimizer that commutes with rotations."""

    equivariant = True
    beta: float = 0.5

    def initial_state(self, x):
        return {"velocity": np.zeros_like(x), "count": 0}

    def update(self, x, gradient, step_size, state):
        state["velocity"] = self.beta * state["velocity"] + gradient
        state["count"] = state["count"] + 1
        return x - step_size * state["velocity"]


def network(**changes):
    """Small, with most features at once."""
    spikes = {"lam": [2.0, 1.0], "eta": [[0.6, 0.0], [0.0, 0.5]]}
    model = Network("tanh", 40, 3, teacher=Teacher("tanh", 2), noise=0.1, bias_std=0.1, **spikes)
    optimizer = SGD(0.02, momentum=0.5, readout_step_size=0.01, bias_step_size=0.01)
    return attrs.evolve(Simulator(model, Uniform(), optimizer, steps=200), **changes)
