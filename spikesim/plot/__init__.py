"""Plots of results. Each draws on the axes that it is given, or on new ones, and returns them.

`ax.figure.savefig("name.png")` saves a plot.

Example:
    The examples of the functions use these results: of one neuron, a network and a sweep.

    >>> model = Model("tanh", d=100, lam=1.0, eta=0.6)
    >>> run = Simulator(model, Fixed(0.1), SphericalSGD(delta=0.1), steps=3000).run(8, seed=0)
    >>> network = Network("relu", d=100, width=4, teacher=Teacher("relu", rank=2))
    >>> network_run = Simulator(network, Uniform(), SGD(delta=0.5), steps=3000).run(seed=0)
    >>> def build(d, delta):
    ...     parts = Model("tanh", d), Fixed(0.1), SphericalSGD(delta=delta)
    ...     passage = FirstPassage(0.9, stop=True)
    ...     return Simulator(*parts, steps=50 * d, observers=[passage])
    >>> cells = sweep(build, {"d": [20, 40, 80], "delta": [0.1, 0.5, 2.5]}, replicas=16, seed=0)
"""

from ._frontier import frontier
from ._runs import neurons, overlap_matrix, trajectories
from ._sweeps import final, passage_times, recovery_curve, recovery_map, scaling
from ._theory import flow, phase_portrait

__all__ = [
    "final",
    "flow",
    "frontier",
    "neurons",
    "overlap_matrix",
    "passage_times",
    "phase_portrait",
    "recovery_curve",
    "recovery_map",
    "scaling",
    "trajectories",
]
