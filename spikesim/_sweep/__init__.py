"""Run a grid of experiments as one."""

from .driver import sweep

__all__ = ["sweep"]
