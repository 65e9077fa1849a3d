"""The only code that touches result files. docs/files.md describes the format."""

from .checkpoint import Checkpoint, Grid, Variable
from .datasets import to_dataset
from .reader import Saved, load, read
from .writer import Writer

__all__ = ["Checkpoint", "Grid", "Saved", "Variable", "Writer", "load", "read", "to_dataset"]
