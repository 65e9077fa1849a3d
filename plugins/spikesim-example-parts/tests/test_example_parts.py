import spikesim_example_parts as parts

from spikesim import testing


def test_hooks():
    testing.check_plugin(parts)


def test_model():
    testing.check_model(parts.Rademacher("tanh", d=9, lam=1.0, eta=0.5))


def test_initializer():
    testing.check_initializer(parts.Sparse(3))


def test_optimizer():
    testing.check_optimizer(parts.Momentum(step_size=0.01, beta=0.8))


def test_observer():
    testing.check_observer(parts.Participation())
