"""An experiment as JSON: written, labelled, read back and compared."""

from .comparison import differences
from .description import describe, digest, plugin_versions
from .labels import label
from .rebuilding import rebuild

__all__ = ["describe", "differences", "digest", "label", "plugin_versions", "rebuild"]
