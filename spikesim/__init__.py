"""Exact, fast simulation of online SGD on single-index models with spiked Gaussian features."""

import importlib
from typing import TYPE_CHECKING

from ._version import __version__

if TYPE_CHECKING:
    from . import analysis, plot, theory
    from ._activation import Activation
    from ._engines.choice import Diffusion
    from ._errors import SpikesimError, SpikesimWarning
    from ._initializers import PCA, Fixed, FromRun, Initializer, Transfer, Uniform
    from ._model import Model, StudentNoise
    from ._observers import FirstPassage, Observer, Overlaps, PopulationLoss, SpikeOverlap
    from ._optimizers import Optimizer, SphericalSGD
    from ._registry import register, unregister
    from ._run.events import Run
    from ._schedules import Every, LogSpaced
    from ._simulator import Simulator, resume
    from ._step_sizes import Piecewise, PowerDecay
    from ._storage import load
    from ._sweep import sweep
    from .hookspecs import hookimpl

__all__ = [
    "PCA",
    "Activation",
    "Diffusion",
    "Every",
    "FirstPassage",
    "Fixed",
    "FromRun",
    "Initializer",
    "LogSpaced",
    "Model",
    "Observer",
    "Optimizer",
    "Overlaps",
    "Piecewise",
    "PopulationLoss",
    "PowerDecay",
    "Run",
    "Simulator",
    "SphericalSGD",
    "SpikeOverlap",
    "SpikesimError",
    "SpikesimWarning",
    "StudentNoise",
    "Transfer",
    "Uniform",
    "__version__",
    "analysis",
    "hookimpl",
    "load",
    "plot",
    "register",
    "resume",
    "sweep",
    "theory",
    "unregister",
]

# Names load at first use, so that `spikesim --help` needs no heavy library.
_HOMES = {
    "_activation": ["Activation"],
    "_engines.choice": ["Diffusion"],
    "_errors": ["SpikesimError", "SpikesimWarning"],
    "_run.events": ["Run"],
    "_initializers": ["PCA", "Fixed", "FromRun", "Initializer", "Transfer", "Uniform"],
    "_model": ["Model", "StudentNoise"],
    "_observers": ["FirstPassage", "Observer", "Overlaps", "PopulationLoss", "SpikeOverlap"],
    "_optimizers": ["Optimizer", "SphericalSGD"],
    "_registry": ["register", "unregister"],
    "_schedules": ["Every", "LogSpaced"],
    "_simulator": ["Simulator", "resume"],
    "_step_sizes": ["Piecewise", "PowerDecay"],
    "_storage": ["load"],
    "_sweep": ["sweep"],
    "hookspecs": ["hookimpl"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'spikesim' has no attribute {name!r}")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f".{home}", __name__), name)
        return importlib.import_module(f".{name}", __name__)

    def __dir__() -> list[str]:
        return __all__
