"""The diffusion engine: many small steps in one Gaussian leap. docs/diffusion.md has the method."""

import attrs

from ..._spec.checks import checked, real
from ..._spec.part import built_in
from ..._training.experiment import Experiment
from .. import neuron
from ..engine import Declaration, Engine


@built_in("diffusion")
@attrs.frozen
class Diffusion:
    """The approximate engine, which takes many steps in one leap.

    A leap replaces the sum of many small steps by one Gaussian draw with its mean and covariance.
    Give it as a Simulator's `engine`. It takes a `Model` under plain `SphericalSGD`.

    Args:
        tolerance: A bound on each leap's error, above 0 and at most 0.5. A smaller one makes the
            leaps shorter. docs/diffusion.md says what it bounds.

    Example:
        >>> parts = Model("hermite3", d=10**6), Transfer(0.01), SphericalSGD(delta=2e-5)
        >>> sim = Simulator(*parts, steps=10**9, engine=Diffusion(tolerance=0.005))
        >>> sim.run(seed=0).attrs["engine"]
        'diffusion'
    """

    tolerance: float = checked(real, 0, 0.5, above=True, default=0.02)


def _refusal(experiment: Experiment) -> str | None:
    passage = experiment.passage
    if passage and passage.hold and not passage.of:
        return "its leaps do not see every step, as FirstPassage's hold needs"
    return neuron.refusal(experiment)


def _build(experiment: Experiment, setting: Diffusion) -> Engine:
    from .engine import DiffusionEngine

    return DiffusionEngine(experiment, setting.tolerance)


ENGINE = Declaration("diffusion", _refusal, _build, exact=False)
