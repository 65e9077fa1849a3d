"""SGD at the paper's settings, against figures from a separate implementation of 200 replicas."""

import math

import numpy as np
import pytest
from scipy import stats

from spikesim import PCA, FirstPassage, Fixed, Model, Simulator, SphericalSGD, Uniform

TILTED, ALIGNED, START = (1, 0.45), (0.5, 1), PCA(10_000)
# Setting, start, fraction recovered, and the median steps or the final m1's mean and sd.
FIGURE_1 = [
    (TILTED, Uniform(), 0, (0.005, 0.033)),
    (TILTED, START, 1, 505_000),
    (TILTED, Fixed(0.25, math.sqrt(1 - 0.25**2)), 0, (-0.171, 0.015)),
    (TILTED, Fixed(0.25, -0.75), 1, 541_000),
    (ALIGNED, Uniform(), 0, (0.001, 0.011)),
    (ALIGNED, START, 1, 103_000),
    (ALIGNED, Fixed(0.1), 0, (0.024, 0.017)),
    (ALIGNED, Fixed(0.25), 1, 512_000),
]


class WrongSign(PCA):
    def overlaps(self, model, rng):
        m1, m2, q = super().overlaps(model, rng)
        return -m1, -m2, q


OTHERS = [
    (TILTED, WrongSign(10_000), 0, (0.24, 0.08)),
    ((0, None), Uniform(), 0, (0.007, 0.035)),
    *(
        ((1, eta), START, p, None)
        for eta, p in [(0.2, 0.005), (0.25, 0.14), (0.3, 0.7), (0.35, 0.99)]
    ),
]
Z = stats.norm.isf(1e-3 / 2 / 30)  # thirty comparisons


def run(setting, start, replicas, size=1e-7):
    model, passage = Model("hermite3", 1000, *setting), FirstPassage(0.9, stop=True, hold=1)
    sim = Simulator(model, start, SphericalSGD(size), steps=1.5e6, observers=[passage], record=[])
    return sim.run(replicas, seed=0)


def matches(ds, fraction, figure):
    count, passed, theirs = ds.sizes["replica"], int(ds.passed.sum()), round(200 * fraction)
    if isinstance(figure, tuple):
        # None of 200 values can lie √200 deviations from their mean. Such a replica is escaping.
        escaping = abs(ds.m1_final.values - figure[0]) > math.sqrt(200) * figure[1]
        passed, ds = int((escaping | ds.passed.values).sum()), ds.isel(replica=~escaping)
    if stats.fisher_exact([[passed, count - passed], [theirs, 200 - theirs]]).pvalue < 1e-3 / 30:
        return False
    scale = math.sqrt(1 / count + 1 / 200)
    if isinstance(figure, tuple):
        mean, sd = figure
        rounding = 0.005 if figure == (0.24, 0.08) else 0.0005
        spread = abs(ds.m1_final.std(ddof=1) - sd) < Z * sd * scale / math.sqrt(2) + rounding
        return abs(ds.m1_final.mean() - mean) < Z * sd * scale + rounding and spread
    steps = ds.passage_step.fillna(np.inf).values
    error = math.sqrt(math.pi / 2) * stats.iqr(steps, scale="normal") * scale if figure else 0
    return figure is None or abs(np.median(steps) - figure) < Z * error + 500


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "start", "fraction", "figure"), FIGURE_1)
def test_figure_1(setting, start, fraction, figure):
    assert matches(run(setting, start, 64), fraction, figure)


def test_a_wrong_step_size_would_be_seen():
    assert not matches(run(ALIGNED, Fixed(0.25), 64, size=1.06e-7), 1, 512_000)


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore::spikesim.SpikesimWarning")
@pytest.mark.parametrize(("setting", "start", "fraction", "figure"), FIGURE_1 + OTHERS)
def test_every_reference_row_with_more_replicas(setting, start, fraction, figure):
    assert matches(run(setting, start, 512), fraction, figure)
