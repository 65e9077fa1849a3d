"""Plots of results. Each draws on the axes that it is given, or on new ones, and returns them."""

from ._trajectories import trajectories

__all__ = ["trajectories"]
