"""The diffusion engine: many small steps in one Gaussian leap. docs/diffusion.md has the method."""

from .engine import DiffusionEngine

__all__ = ["DiffusionEngine"]
