"""The built-in parts, registered as any plugin would register its own."""

from collections.abc import Sequence

from ._model import activation, losses
from ._model.jax_model import JaxModel
from ._model.network import Autoencoder, Network
from ._model.neuron import Model
from ._training.earlier import FromRun, Pretrained, Transfer
from ._training.initializers import PCA, Fixed, FixedOverlaps, Uniform
from ._training.lbfgs import LBFGS
from ._training.observers import FirstPassage, Gram, Parameters, SpikeOverlap, TrainLoss, Weights
from ._training.optax import Optax
from ._training.optimizers import SGD, Adam, SphericalSGD
from ._training.population import PopulationLoss, Probe, TestLoss
from ._training.spectral import Spectral
from .hookspecs import hookimpl


@hookimpl
def spikesim_activations() -> Sequence[object]:
    return activation.built_in()


@hookimpl
def spikesim_losses() -> Sequence[object]:
    return losses.built_in()


@hookimpl
def spikesim_models() -> list[type]:
    return [Model, Network, Autoencoder, JaxModel]


@hookimpl
def spikesim_initializers() -> list[type]:
    return [Uniform, Fixed, FixedOverlaps, PCA, Spectral, Pretrained, Transfer, FromRun]


@hookimpl
def spikesim_optimizers() -> list[type]:
    return [SphericalSGD, SGD, Adam, Optax, LBFGS]


@hookimpl
def spikesim_observers() -> list[type]:
    return [
        FirstPassage,
        PopulationLoss,
        SpikeOverlap,
        Gram,
        TrainLoss,
        TestLoss,
        Probe,
        Weights,
        Parameters,
    ]
