import math
import re

import numpy as np
import pytest
from support import Adam, script

from spikesim import (
    PCA,
    Activation,
    Fixed,
    Model,
    Piecewise,
    Simulator,
    SphericalSGD,
    SpikesimWarning,
    Uniform,
    theory,
)
from spikesim.theory._neuron.step_size import cautions


def said(model, start, optimizer, steps=1_500_000, replicas=20, seed=0):
    rng = np.random.default_rng(seed)
    overlaps = np.array([start.overlaps(model, rng) for _ in range(replicas)])
    return cautions(model, optimizer, steps, {"m1": overlaps[:, 0], "m2": overlaps[:, 1]})


@pytest.mark.parametrize(
    ("lam", "eta", "start"),
    [
        *[(1, 0.45, start) for start in (Uniform(), PCA(10_000), PCA(10_000, "random"))],
        *[(1, 0.45, Fixed(0.25, m2)) for m2 in (math.sqrt(1 - 0.25**2), -0.75)],
        *[(0.5, 1, start) for start in (Uniform(), PCA(10_000), Fixed(0.1), Fixed(0.25))],
        (0.5, 1, Fixed(0.1302377957)),
        (0, None, Uniform()),
        *[(1, eta, PCA(10_000)) for eta in (0.2, 0.25, 0.3, 0.35)],
    ],
)
def test_the_paper_s_settings_are_silent_for_any_single_start(lam, eta, start):
    model, optimizer = Model("hermite3", 1000, lam, eta), SphericalSGD(1e-7)
    for seed in range(50):
        assert said(model, start, optimizer, replicas=1, seed=seed) == []


def test_a_small_fifth_hermite_term_swamps_the_paper_s_step_size():
    model = Model(Activation.hermite({3: 1, 5: 0.05}), 1000, 1, 0.45)
    with pytest.warns(SpikesimWarning, match="step size 1e-07 is too large") as caught:
        Simulator(model, PCA(10_000), SphericalSGD(1e-7), steps=100).run(8, 0)
    assert len(caught) == 1


@pytest.mark.parametrize("activation", ["hermite2", "hermite3", "hermite4", "relu", "tanh"])
@pytest.mark.parametrize("start", [Uniform(), Fixed(0.3)])
@pytest.mark.parametrize("lam", [pytest.param(0, marks=pytest.mark.validation), 1])
def test_the_suggested_step_is_silent_and_a_far_larger_one_is_not(activation, start, lam):
    model = Model(activation, 1000, lam, 0.45, noise=0.5)
    size = theory.suggest_step_size(model, start)
    assert said(model, start, SphericalSGD(size)) == []
    (message,) = said(model, start, SphericalSGD(100 * size))
    assert "too large" in message
    assert said(model, start, SphericalSGD(100 * size, batch=100)) == []


def test_the_stated_ratio_is_the_flow_s():
    model, optimizer = Model("gelu", 1000, 1, 0.45), SphericalSGD(0.1)
    plain = np.array(theory.flow_velocity(model, 0.3, 0.2))
    drift = theory.flow_velocity(model, 0.3, 0.2, optimizer) - plain
    (message,) = said(model, Fixed(0.3, 0.2), optimizer)
    stated = float(re.search(r"about (\S+) times", message)[1])
    assert stated == pytest.approx(np.hypot(*drift) / np.hypot(*plain), rel=0.005)


def test_a_schedule_that_shrinks_in_time_is_silent():
    model, optimizer = Model("relu", 10**6), SphericalSGD(delta=Piecewise({0: 20, 1000: 0.1}))
    assert "m1 = 0.5" in said(model, Uniform(), optimizer, steps=1000)[0]
    assert said(model, Uniform(), optimizer, steps=2000) == []


def test_what_theory_cannot_treat_is_silent():
    class Doubled(Model):
        def features(self, rng, count):
            return 2 * super().features(rng, count)

    large, wild = SphericalSGD(1.0), Activation("wild", lambda x: math.exp(x * x))
    assert said(Model("hermite3", 1000), Uniform(), large) != []
    assert said(Model("hermite3", 1000), Uniform(), large, steps=0) == []
    assert said(Model("hermite3", 1000), Uniform(), Adam(1.0)) == []
    assert said(Doubled("hermite3", 1000), Uniform(), large) == []
    assert said(Model(wild, 1000), Uniform(), large) == []


def test_polynomials_need_no_scipy():
    result = script("""
        import sys, numpy as np
        from spikesim import Model, SphericalSGD
        from spikesim.theory._neuron.step_size import cautions
        parts = Model("hermite4", 100, 1, 0.5), SphericalSGD(1)
        print(len(cautions(*parts, 10, {'m1': [0.0], 'm2': [0.0]})), "scipy" in sys.modules)
    """)
    assert result.stdout.split() == ["1", "False"]
