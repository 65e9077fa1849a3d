"""A subclass of a built-in optimizer may keep its own state, and leave the step to `super()`."""

import attrs
import numpy as np
import pytest
from support import same_law

from spikesim import SGD, Adam, Fixed, Network, Simulator, SphericalSGD, testing


def counting(base, claim=False):
    @attrs.frozen
    class Counting(base):
        equivariant = claim

        def initial_state(self, x):
            return {"count": 100}  # Adam has one of its own

        def update(self, x, gradient, step_size, state):
            state["count"] += 1
            return super().update(x, gradient, step_size, state)

    return Counting


def passing_on(base):
    class PassingOn(base):
        def update(self, x, gradient, step_size, state):
            return super().update(x, gradient, step_size, state)

    return PassingOn


def experiment(optimizer, engine="auto"):
    return Simulator(Network("tanh", 40, 2), Fixed(0.3), optimizer, steps=30, engine=engine)


@pytest.mark.slow
@pytest.mark.parametrize("base", [SGD, SphericalSGD, Adam])
def test_its_own_state_leaves_the_inherited_update_as_it_is(base):
    options = {"step_size": 0.02} | ({} if base is Adam else {"momentum": 0.8})
    ours, plain = (experiment(make(base)(**options)) for make in (counting, passing_on))
    np.testing.assert_array_equal(ours.run(2, seed=0).overlap, plain.run(2, seed=0).overlap)
    testing.check_simulator(ours)


@pytest.mark.slow
def test_the_inherited_velocity_is_kept_short_too():
    def ends(optimizer):
        ds = experiment(optimizer).run(150, seed=0)
        assert ds.engine == "reduced"
        return ds.overlap_final.values[..., 0]

    ours = ends(counting(SphericalSGD, claim=True)(0.02, momentum=0.8))
    assert same_law(ours, ends(SphericalSGD(0.02, momentum=0.8)))
    assert not same_law(ours, ends(SphericalSGD(0.02)))
