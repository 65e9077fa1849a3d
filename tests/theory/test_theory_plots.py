import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import Adam

from spikesim import (
    Activation,
    FirstPassage,
    Fixed,
    Model,
    Simulator,
    SphericalSGD,
    SpikesimError,
    theory,
)
from spikesim.plot._theory import flow, phase_portrait

PAPER = Model("hermite3", d=1000, lam=1.0, eta=0.45)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_the_portrait_shows_theory_and_paths():
    observers = [FirstPassage(0.4, stop=True, hold=1)]
    parts = PAPER, Fixed(0.25, -0.75), SphericalSGD(1e-7)
    ds = Simulator(*parts, steps=10**6, observers=observers).run(2, 0)
    ax = phase_portrait(PAPER, {"$m_0$ [a]": ds})
    ax.figure.canvas.draw()
    drawn, legend = lines(ax), ax.get_legend()
    assert drawn["optimum"].tolist() == [[1, 0]]
    assert drawn["spike"][0] == pytest.approx([0.45, math.sqrt(1 - 0.45**2)])
    assert drawn["$m_0$ [a]"][[0, -1], 0].tolist() == [0.25, ds.m1_final[0].item()]
    (basin,) = ax.collections[0].get_paths()
    assert basin.contains_points([(0.25, -0.75), (0.1, 0.8)]).tolist() == [True, False]
    assert any("m^*" in text.get_text() for text in legend.get_texts())
    assert legend.get_window_extent().x1 <= ax.figure.bbox.x1


def test_an_even_activation_has_two_basins():
    legend = phase_portrait(Model("hermite2", 10)).get_legend()
    assert sum("basin" in text.get_text() for text in legend.get_texts()) == 2
    with pytest.raises(SpikesimError, match="results must be Datasets"):
        phase_portrait(PAPER, "result.nc")


@pytest.mark.parametrize("x", ["step", "time", "samples"])
def test_both_flows_are_drawn_on_any_clock(x):
    model, optimizer = Model("relu", 100), SphericalSGD(0.004, batch=2)
    ds = Simulator(model, Fixed(0.2, 0.1), optimizer, steps=500).run(3, 0)
    drawn = lines(flow(ds, x=x))
    for label, used in ("population flow", None), ("flow with finite-step drift", optimizer):
        expected = theory.flow(model, (0.2, 0.1), ds.time, used).m1
        assert drawn[label] == pytest.approx(np.column_stack([ds[x], expected]))


def test_parts_from_a_script_are_passed_in():
    simulator = Simulator(Model(Activation("mine", math.atan), 10), Fixed(0.2), Adam(0.01), steps=5)
    ds = simulator.run(seed=0)
    with pytest.raises(SpikesimError, match="pass simulator="):
        flow(ds)
    assert list(lines(flow(ds, simulator=simulator))) == ["population flow (drift unknown)"]
