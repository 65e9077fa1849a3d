"""Plots of results. Each draws on the axes that it is given, or on new ones, and returns them."""

from ._runs import neurons, overlap_matrix, trajectories
from ._sweeps import passage_times, recovery_curve, recovery_map, scaling
from ._theory import flow, phase_portrait

__all__ = [
    "flow",
    "neurons",
    "overlap_matrix",
    "passage_times",
    "phase_portrait",
    "recovery_curve",
    "recovery_map",
    "scaling",
    "trajectories",
]
