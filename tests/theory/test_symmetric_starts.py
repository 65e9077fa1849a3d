"""Starts whose limit keeps a symmetry that every run breaks: the flow must go where runs go."""

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spikesim import (
    PCA,
    SGD,
    Every,
    FirstPassage,
    Fixed,
    FixedOverlaps,
    Gram,
    Model,
    Network,
    Simulator,
    SphericalSGD,
    Teacher,
    Transfer,
    Uniform,
    theory,
)

D, REPLICAS, DRAWS = 1000, 39, 5
OPTIMIZER = SGD(delta=0.5)
ALIKE = FixedOverlaps(np.full((2, 2), 0.2))


def committee(activation="scaled_erf", **settings):
    teacher = Teacher(activation, rank=2, readout=1.0)
    return Network(activation, D, 2, **{"teacher": teacher, "readout": 1.0} | settings)


# Each has a model, a start, an optimizer, and a time by which runs have found the teacher.
CASES = {
    "uniform": (committee(), Uniform(), OPTIMIZER, 120),
    "alike neurons": (committee(), ALIKE, OPTIMIZER, 120),
    "no overlaps": (committee(), Fixed(0.0), OPTIMIZER, 120),
    "a random readout": (committee(readout_std=0.02), Uniform(), OPTIMIZER, 120),
    "a direction that PCA misses": (
        committee(lam=1.0, eta=[[0.7, 0.7]]),
        PCA(10 * D),
        OPTIMIZER,
        120,
    ),
    "an unrelated task": (
        Network("hermite2", D, 2, teacher=Teacher("hermite2"), readout=0.5),
        Transfer(0.0),
        SphericalSGD(delta=0.02),
        3,
    ),
}


def passage(ds, level=0.9):
    cosine = (abs(ds.overlap) / ds.norm).max("neuron").min("direction")
    return ds.time.where(cosine >= level).min(ds.time.dims).fillna(np.inf)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_flow_finds_the_teacher_when_runs_do(name):
    model, start, optimizer, time = CASES[name]
    steps = round(time * D / optimizer.delta)
    ds = Simulator(model, start, optimizer, steps=steps, record=Every(steps // 100)).run(
        REPLICAS, seed=0
    )
    paths = [theory.flow(model, start, ds.time, optimizer, seed=seed) for seed in range(DRAWS)]
    runs, flows = passage(ds).values, [passage(path).item() for path in paths]
    print(name, np.quantile(runs, [0, 0.1, 0.5, 0.9, 1]), flows)
    # Under one law, the median of 5 lies outside the range of 39 with a probability of 0.0015.
    assert runs.min() <= np.median(flows) <= runs.max() < np.inf
    assert paths[0].start == "one draw, from seed 0"
    # The control: at a larger d the symmetry lasts longer than in any of these runs.
    large = attrs.evolve(model, d=10**12)
    larger_start = PCA(10 * large.d) if isinstance(start, PCA) else start
    if not model.readout_std:
        assert passage(theory.flow(large, larger_start, ds.time.values, optimizer)) > runs.max()


@pytest.mark.slow
def test_analyze_lets_alike_neurons_part():
    (outcome,) = theory.analyze(committee(), ALIKE, OPTIMIZER, steps=300 * D)["starts"]
    assert outcome["reached"] == outcome["draws"]


@pytest.mark.slow
@pytest.mark.parametrize("start", [Uniform(), ALIKE, Fixed(0.0)])
def test_each_neuron_ends_on_a_direction_of_its_own(start):
    path = theory.flow(committee(), start, [120], OPTIMIZER)
    assert passage(path, 0.99) == 120


def test_a_record_of_alike_neurons_parts_too_but_equal_vectors_never_do():
    for start, parts in (ALIKE, True), (FixedOverlaps(ALIKE.overlap, np.ones((2, 2))), False):
        sim = Simulator(committee(), start, OPTIMIZER, steps=20 * D, observers=[Gram()])
        ds = sim.run(1, seed=0).isel(replica=0)
        path = theory.flow(committee(), ds.isel(step=0), ds.time, OPTIMIZER)
        for overlap in ds.overlap.values[-1], path.overlap.values[-1]:
            assert (np.abs(overlap[0] - overlap[1]).max() > 1e-6) == parts


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_a_drawn_start_depends_on_its_seed_alone(seed):
    first, again, other = (
        theory.flow(committee(), Uniform(), times, OPTIMIZER, seed=each).overlap.values[0]
        for times, each in [([0], seed), ([0, 0.1], seed), ([0], seed + 1)]
    )
    assert (first == again).all() and (first != other).all()


def test_a_start_without_a_symmetry_is_not_drawn():
    overlap = [[0.2, 0.0], [0.0, 0.1]]
    path = theory.flow(committee(), FixedOverlaps(overlap), 0, OPTIMIZER)
    assert path.overlap[0].values.tolist() == overlap and path.start == "the limit of large d"


def test_one_neuron_leaves_the_origin_when_runs_do():
    model, start, optimizer = Model("hermite2", D), Fixed(0.0), SphericalSGD(delta=0.02)
    observers = [FirstPassage(0.9, absolute=True, stop=True, hold=1)]
    ds = Simulator(model, start, optimizer, steps=10**6, observers=observers).run(200, seed=0)
    low, high = np.quantile(ds.passage_step * 0.02 / D, [0.1, 0.9])
    print(
        low,
        np.median(ds.passage_step * 0.02 / D),
        high,
        theory.recovery_time(model, start, optimizer),
    )
    assert low < theory.recovery_time(model, start, optimizer) < high
    assert low < theory.recovery_time(model, 0.0, optimizer) < high
    assert theory.recovery_time(model, 0.0) == np.inf  # the plain flow from that very point
    assert theory.analyze(model, start)["starts"][0]["basin_share"] > 0.9
