"""First passages, stopping and divergence."""

import math

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Adam, large_steps, small

from spikesim import (
    Activation,
    Every,
    FirstPassage,
    Fixed,
    Model,
    Piecewise,
    Simulator,
    SphericalSGD,
    SpikesimWarning,
    Uniform,
)

ENGINES = {
    "reduced": {},
    "dense": {"engine": "dense"},
    "python": {"optimizer": Adam(0.3)},
}
WANDERING = small(
    model=Model("hermite3", 6), initializer=Uniform(), optimizer=SphericalSGD(0.01), steps=40
)


@pytest.mark.slow
@large_steps
@given(
    st.sampled_from(sorted(ENGINES)),
    st.lists(st.integers(-9, 9), min_size=1, max_size=4, unique=True),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_passage_is_the_first_step_of_the_full_path(engine, tenths, stop, absolute, below):
    levels = list(dict.fromkeys(abs(k) / 10 if absolute else k / 10 for k in tenths))
    sim = attrs.evolve(WANDERING, **ENGINES[engine])
    path = attrs.evolve(sim, record=Every(1)).run(11, seed=2).m1.values
    ds = attrs.evolve(sim, observers=[FirstPassage(levels, stop, absolute, below)], record=[]).run(
        11, 2
    )

    height = (np.abs(path) if absolute else path)[..., None]
    reached = height <= levels if below else height >= levels
    first = np.where(reached.any(axis=1), reached.argmax(axis=1), np.nan)
    np.testing.assert_array_equal(ds.passage_step, first)
    np.testing.assert_array_equal(ds.passed, reached.any(axis=1))
    assert (ds.status == "completed").all()  # no stay in 40 steps is long enough to stop a replica
    np.testing.assert_array_equal(ds.m1_final, path[range(11), ds.steps_done])


@large_steps
@pytest.mark.parametrize("engine", ENGINES)
def test_the_state_stays_on_the_sphere(engine):
    ds = attrs.evolve(WANDERING, **ENGINES[engine]).run(20, seed=0)
    np.testing.assert_allclose(ds.m1**2 + ds.m2**2 + ds.q**2, 1, rtol=1e-14)


@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_the_distance_to_the_optimum_keeps_its_digits(engine):
    sim = Simulator(Model("linear", 10), Fixed(0.9), SphericalSGD(0.02), steps=750, engine=engine)
    ds = sim.run(8, seed=0)
    assert ((ds.q_final > 0) & (ds.q_final < 1e-9)).all()


def cliff(x):
    return math.nan if x > 9 else x


@pytest.mark.parametrize("engine", ENGINES)
def test_a_diverging_replica_ends_alone_with_one_warning(engine):
    sim = small(model=Model(Activation("cliff", cliff), 6, 11.0, 1.0), steps=60, record=Every(1))
    sim = attrs.evolve(sim, **ENGINES[engine])
    with pytest.warns(SpikesimWarning) as caught:
        ds = sim.run(40, seed=0)
    (message,) = [str(w.message) for w in caught if "blew up" in str(w.message)]
    diverged = ds.status == "diverged"
    assert 0 < diverged.sum() < 40
    assert f"{diverged.sum().item()} of 40" in message and "'cliff'" in message
    np.testing.assert_array_equal(ds.m1_final.isnull(), diverged)
    np.testing.assert_array_equal(ds.m1.isnull(), diverged & (ds.step >= ds.steps_done))


@large_steps
@pytest.mark.parametrize("engine", ["reduced", "dense"])
@pytest.mark.parametrize("d", [3, 10])
def test_an_overflow_is_divergence_not_a_point(engine, d):
    ds = small(model=Model("linear", d), optimizer=SphericalSGD(1e200), engine=engine).run(4, 0)
    assert (ds.status == "diverged").all() and (ds.steps_done == 1).all()


@large_steps
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("batch", [1, 3])
def test_a_step_size_changes_at_exactly_its_step(engine, batch):
    sim = attrs.evolve(WANDERING, record=Every(1), **ENGINES[engine])
    sizes = Piecewise({0: 1e-30, 17: 0.01, 19: 1e-30})
    optimizer = attrs.evolve(sim.optimizer, step_size=sizes, batch=batch)
    moves = np.abs(attrs.evolve(sim, optimizer=optimizer).run(9, 0).m1.diff("step")).max("replica")
    assert list(moves.step[moves > 1e-12]) == [18, 19]
