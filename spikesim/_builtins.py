"""The built-in parts, registered as any plugin would register its own."""

from typing import Any

from . import _activations
from ._initializers import PCA, Fixed, FromRun, Transfer, Uniform
from ._model import Model
from ._observers import FirstPassage, PopulationLoss, SpikeOverlap
from ._optimizers import SphericalSGD
from .hookspecs import hookimpl


@hookimpl
def spikesim_activations() -> list[Any]:
    return _activations.built_in()


@hookimpl
def spikesim_models() -> list[type]:
    return [Model]


@hookimpl
def spikesim_initializers() -> list[type]:
    return [Uniform, Fixed, PCA, Transfer, FromRun]


@hookimpl
def spikesim_optimizers() -> list[type]:
    return [SphericalSGD]


@hookimpl
def spikesim_observers() -> list[type]:
    return [FirstPassage, PopulationLoss, SpikeOverlap]
