"""Every hook that a plugin can implement. docs/hooks.md gives their order.

An implementation is marked `@spikesim.hookimpl` and takes any of the arguments listed here.
"""

from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["hookimpl"]

hookimpl = pluggy.HookimplMarker("spikesim")
_hookspec = pluggy.HookspecMarker("spikesim")


@_hookspec
def spikesim_activations() -> list[object] | None:
    """Return a list of `Activation`s, or of functions that build one from keyword parameters."""


@_hookspec
def spikesim_losses() -> list[object] | None:
    """Return a list of `Loss`es, or of functions that build one from keyword parameters."""


@_hookspec
def spikesim_models() -> list[type] | None:
    """Return a list of subclasses of `Model`, `Network` or `Autoencoder`."""


@_hookspec
def spikesim_initializers() -> list[type] | None:
    """Return a list of `Initializer` subclasses."""


@_hookspec
def spikesim_optimizers() -> list[type] | None:
    """Return a list of `Optimizer` subclasses."""


@_hookspec
def spikesim_observers() -> list[type] | None:
    """Return a list of `Observer` subclasses."""


@_hookspec
def spikesim_run_start(run: Any) -> bool | None:
    """A run begins or resumes. A true result stops it before it computes anything."""


@_hookspec
def spikesim_records(run: Any, records: "xr.Dataset") -> bool | None:
    """`records` is a Dataset of the records of the latest round. A true result stops the run."""


@_hookspec
def spikesim_replica_end(run: Any, replica: int, status: str) -> bool | None:
    """A replica has `completed`, `stopped` or `diverged`. A true result stops the run."""


@_hookspec
def spikesim_progress(run: Any, done: int, total: int) -> bool | None:
    """`done` of `total` steps, over all replicas, are behind us. A true result stops the run."""


@_hookspec
def spikesim_run_end(run: Any, dataset: "xr.Dataset") -> None:
    """The run has ended, finished or not, and `dataset` has been saved."""
