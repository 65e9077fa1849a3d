import pytest
import spikesim_example_activations

from spikesim import testing


def test_hooks():
    testing.check_plugin(spikesim_example_activations)


@pytest.mark.parametrize("name", ["swish", "swish:beta=2", "bump"])
def test_activation(name):
    testing.check_activation(name)
