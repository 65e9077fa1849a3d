"""The table of benchmarks/diffusion_accuracy.py, as a test."""

import math
import runpy
from types import SimpleNamespace

import attrs
import numpy as np
import pytest
from support import ROOT

from spikesim import SphericalSGD

table = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "diffusion_accuracy.py")))
SIGMAS = 3.5


def disagreements(exact, leaping):
    """The figures that differ by more than sampling error."""
    return [
        name
        for name, first, second in zip(exact._fields, exact, leaping, strict=True)
        if abs(first.value - second.value) > SIGMAS * math.hypot(first.error, second.error)
    ]


@pytest.mark.parametrize(
    ("name", "replicas"),
    [
        ("hermite3, spike, edge of the trap", 120),
        ("relu, spike, Student noise", 500),
        ("tanh, noise 3, d = 3", 1000),
    ],
)
def test_a_quick_part(name, replicas):
    exact, leaping, leapt = table.compare(table.SETTINGS[name][0], replicas)
    assert not disagreements(exact, leaping) and leapt > 0.75


@pytest.mark.slow
def test_wrong_dynamics_would_be_noticed():
    simulator = table.SETTINGS["relu"][0]
    exact = table.outcome(table.run_exact(simulator, 1000))

    def differences(**changes):
        ds = table.run_leaping(attrs.evolve(simulator, **changes), 1000)
        return disagreements(exact, table.outcome(ds))

    assert differences() == []
    assert "median" in differences(optimizer=SphericalSGD(1.02 * simulator.optimizer.step_size))
    assert "spread" in differences(optimizer=attrs.evolve(simulator.optimizer, batch=2))


@pytest.mark.slow
def test_a_sweep_finds_the_exponents_of_transfer():
    fit = table.exponents([0.0, 0.3], 10)
    np.testing.assert_allclose(fit.estimate, 1 + 2 * fit.zeta, atol=0.05)


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore:the points are not on a power law")
def test_all_the_exponents():
    """The law holds as d grows, and so many replicas can see the small bend that is left."""
    fit = table.exponents(table.ZETAS, table.EXPONENT_REPLICAS)
    print(*table.exponent_rows(fit), sep="\n")
    np.testing.assert_allclose(fit.estimate, 1 + 2 * fit.zeta, atol=0.05)


@pytest.mark.validation
@pytest.mark.parametrize("name", table.SETTINGS)
def test_the_whole_table(name):
    simulator, replicas = table.SETTINGS[name]
    exact, leaping, leapt = table.compare(simulator, replicas)
    print(table.row(name, replicas, exact, leaping, leapt))
    assert not disagreements(exact, leaping) and leapt > 0.75
    assert abs(table.excess(leaping.median, exact.median).value) < 0.03
    assert abs(table.excess(leaping.spread, exact.spread).value) < 0.10
