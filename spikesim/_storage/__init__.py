"""The only code that touches result files. docs/results.md describes the format."""

from .reader import FORMAT_VERSION, Saved, load, read
from .writer import Source, Writer

__all__ = ["FORMAT_VERSION", "Saved", "Source", "Writer", "load", "read"]
