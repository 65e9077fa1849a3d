"""Exact, fast simulation of SGD in high dimension: single neurons and two-layer networks.

A `Simulator` joins a model, a start and an optimizer, and its `run` returns an `xarray.Dataset`.
The examples in all docstrings assume `from spikesim import *`.
"""

import importlib

import lazy_loader

from . import _plugins

# The names in __init__.pyi load at first use, so that `spikesim --help` needs no heavy library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_plugins.built_in_plugins.append(lambda: importlib.import_module("._builtins", __name__))
