"""Fixed points, basins, the trap, the origin and Assumption 3.2."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikesim import PCA, Activation, Fixed, Model, SpikesimError, Transfer, Uniform, theory

PAPER = Model("hermite3", d=1000, lam=1.0, eta=0.45)
OPAQUE = Activation("cubic", lambda x: x**3 - 3 * x, lambda x: 3 * x * x - 3)


@pytest.mark.parametrize(("lam", "radius"), [(0.1, 0.0743345790), (0.5, 0.1302377957)])
def test_trap_radius(lam, radius):
    model = Model("hermite3", 1000, lam, 1)
    assert theory.trap_radius(model) == pytest.approx(radius, abs=5e-11)
    assert theory.trap_radius(Model(OPAQUE, 1000, lam, 1)) == pytest.approx(radius, abs=1e-9)
    assert theory.in_basin(model, [radius - 1e-6, radius + 1e-6], 0.5).tolist() == [False, True]
    found = [(round(point.m1, 10), point.stability) for point in theory.fixed_points(model)]
    assert found == [(1, "stable"), (0, "stable"), (radius, "unstable"), (-1, "unstable")]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Model("hermite3", 10), "no trap.*lam > 0"),
        (Model("hermite2", 10, 1, 1), r"no trap.*condition \(1\)"),
        (Model("tanh", 10, 1, 1), "no trap"),
        (PAPER, "eta = 1"),
        (Model("hermite3", 10, teacher="hermite2"), "flat"),
    ],
)
def test_no_trap_is_said_plainly(model, message):
    with pytest.raises(theory.NoAnswerError, match=message):
        theory.trap_radius(model)


def test_the_paper_s_fixed_points():
    points = theory.fixed_points(PAPER)
    assert [(p.m1, p.m2, p.optimal) for p in points[:2]] == [(1, 0, True), (0, 0, False)]
    assert [p.stability for p in points] == ["stable", "degenerate", "saddle", *["unstable"] * 2]
    opaque = theory.fixed_points(Model(OPAQUE, 1000, 1, 0.45))
    assert [p.stability for p in opaque] == [p.stability for p in points]
    assert [p.m2 for p in opaque] == pytest.approx([p.m2 for p in points], abs=1e-8)


@given(
    st.lists(st.integers(-9, 9).filter(bool), min_size=4, max_size=4),
    st.sampled_from([None, "hermite3", "square"]),
    st.floats(0.1, 5),
    st.floats(0.05, 0.95),
)
def test_fixed_points_rest_and_none_is_missing(weights, teacher, lam, eta):
    """On the sphere of (m₁, m₂, ±q), minima + maxima − saddles = 2 (Poincaré–Hopf)."""
    student = Activation.hermite(dict(enumerate(weights, 1)), normalize=True)
    model = Model(student, 10, lam, eta, teacher=teacher)
    points = theory.fixed_points(model)
    m1, m2 = np.array([(point.m1, point.m2) for point in points]).T
    assert np.abs(theory.flow_velocity(model, m1, m2)).max() < 1e-8 * points[-1].loss
    signs = [{"saddle": -1, "degenerate": 0}.get(point.stability, 1) for point in points]
    assert np.dot(signs, np.where(np.hypot(m1, m2) > 1 - 1e-12, 1, 2)) == 2


@pytest.mark.parametrize(
    "model",
    [
        PAPER,
        *(
            pytest.param(Model(activation, 10, lam, eta), marks=pytest.mark.validation)
            for activation in ("hermite3", "hermite5")
            for lam, eta in [(100, 0.3), (10, 0.9), (0.2, 0.6)]
        ),
    ],
)
def test_the_basin_s_edge_is_where_single_paths_change_their_fate(model):
    angles = np.linspace(0, math.tau, 3000)
    for radius in 0.05, 0.7:
        m1, m2 = radius * np.cos(angles), radius * np.sin(angles)
        inside = theory.in_basin(model, m1, m2)
        edges = np.flatnonzero(inside[1:] != inside[:-1])
        assert len(edges) == 2
        for at in [*edges - 2, *edges + 3]:
            assert inside[at] == (theory.recovery_time(model, (m1[at], m2[at])) < math.inf)


def test_an_even_activation_has_two_optima():
    model = Model("hermite4", 10, 1, 0.45)
    assert [(p.m1, p.m2) for p in theory.fixed_points(model) if p.optimal] == [(1, 0), (-1, 0)]
    found = theory.in_basin(model, [-0.5, 0.5, 0, np.nan], [0.1, 0.1, 0, 0])
    assert found.tolist() == [True, True, False, False]
    # The rectangle is about v₀, so it must not reach into the basin of −v₀.
    assert theory.flow(model, (0.1, 0.8), 10).m1.item() == pytest.approx(-1)
    assert not theory.check_rectangle(model, (0.1, 0.9)).in_basin


@pytest.mark.parametrize("activation", ["hermite2", "hermite3", "relu", "gelu"])
def test_linearization_is_the_flow_s_derivative(activation):
    model, step = Model(activation, 10, 2, 0.6, teacher="softplus"), 1e-3

    def difference(h):
        ahead, behind = (theory.flow_velocity(model, *side * np.eye(2)) for side in (h, -h))
        return np.subtract(ahead, behind) / (2 * h)

    found = theory.linearization(model)
    assert found.matrix == pytest.approx(
        (4 * difference(step) - difference(2 * step)) / 3, abs=1e-6
    )
    assert found.velocity == pytest.approx(theory.flow_velocity(model, 0, 0), abs=1e-9)
    assert found.directions @ found.matrix == pytest.approx(found.rates[:, None] * found.directions)


def test_the_slow_line_is_orthogonal_to_the_spike():
    found = theory.linearization(PAPER)
    assert found.rates == pytest.approx([-36, 0])
    assert found.slow_line == pytest.approx([math.sqrt(1 - 0.45**2), -0.45])
    assert theory.linearization(Model("relu", 10, 1, 0.45)).slow_line is None


def test_assumption_3_2_fails_on_a_strip_but_the_rectangle_is_in_the_basin():
    assert theory.flow_velocity(PAPER, 0.5, -0.01) == pytest.approx((9.03, -1.83), abs=0.005)
    found = theory.check_rectangle(PAPER, (0.45, 0.9))
    assert found.in_basin and found.contains_spike and not found.holds_literally
    assert not len(found.m1_failures)
    assert -0.2 < found.m2_failures[:, 1].min() < found.m2_failures[:, 1].max() < 0
    assert not theory.check_rectangle(PAPER, (0.1, 0.9)).in_basin


def test_the_search_for_a_rectangle():
    found = theory.check_rectangle(PAPER)
    assert found.in_basin and found.contains_spike
    assert not theory.check_rectangle(PAPER, (found.m_star[0] - 0.04, found.m_star[1])).in_basin
    assert not theory.check_rectangle(Model("hermite3", 10, 1, 0)).contains_spike
    weak = Model("hermite3", 10**6, 1, 0.1)
    assert theory.check_rectangle(weak).contains_spike
    assert theory.recovery_time(weak, PCA(10**12)) < math.inf
    trapped = Model("hermite3", 10, 0.5, 1)
    found = theory.check_rectangle(trapped)
    assert found.holds_literally
    assert 0 < found.m_star[0] - theory.trap_radius(trapped) <= 0.02
    with pytest.raises(SpikesimError, match="m_star must be a pair"):
        theory.check_rectangle(PAPER, 0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "start", "value", "basis"),
    [
        (Model("relu", 1000), Uniform(), 1, "Ben Arous"),
        (Model("hermite2", 1000), Uniform(), 1, "Ben Arous"),
        (Model("hermite5", 1000), Uniform(), 4, "Ben Arous"),
        (Model(OPAQUE, 1000), Uniform(), 2, "Ben Arous"),
        (Model("hermite3", 1000), Transfer(1, 0.125), 1.25, "Theorem 4.2"),
        (Model("hermite4", 1000), Transfer(1, 0.25), 2, "Theorem 4.2"),
        (Model("hermite4", 1000), Transfer(1, 0.9), 3, "Ben Arous"),
        (Model("hermite4", 1000), Transfer(0.1), 1, "Theorem 4.2"),
        (Model("hermite3", 1000), Fixed(-0.5), 2, "erases"),
        (Model("hermite3", 1000), Transfer(-1, 0.25), 2, "erases"),
        (PAPER, PCA(10_000), 1, "Theorem 3.3"),
        (PAPER, PCA(100), 2, "Theorem 3.4"),
        (PAPER, Uniform(), 2, "heuristic"),
        (Model("hermite3", 1000, 0.5, 1), Uniform(), math.inf, "Theorem 3.5"),
        (Model("hermite3", 1000, 0.5, 1), 0.1, math.inf, "Theorem 3.5"),
        (Model("hermite3", 1000, 0.5, 1), 0.25, 1, "Theorem 3.3"),
        (Model("relu", 1000, teacher="hermite4"), Uniform(), math.inf, "least at m1 = 0"),
        (Model("tanh", 1000, 3, 0.6, teacher="relu"), Uniform(), 1, "has only m1 = 0.99"),
    ],
)
def test_sample_exponents(model, start, value, basis):
    found = theory.sample_exponent(model, start)
    assert float(found) == value
    assert basis in found.basis
