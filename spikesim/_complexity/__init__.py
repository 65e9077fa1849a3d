"""The labels that a method needs at its best settings: a search, and then a fresh measurement."""

from .driver import sample_complexity

__all__ = ["sample_complexity"]
