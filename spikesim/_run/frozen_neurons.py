"""The loss of frozen neurons, whose kernel is computed once for each replica.

A record then needs only the readout, and holds nothing for each pair of neurons.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._spec.arrays import Integers
from .._training.experiment import Experiment
from .._training.observers import Observer
from ..theory._state import FrozenState, State, state_in_blocks
from .ensemble import Ensemble

_KEPT_VALUES = 2**27  # in the kernels of all replicas. Those beyond it are computed at each call


class FrozenNeurons:
    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble, experiment = ensemble, ensemble.experiment
        self._is_needed = any(map(experiment.reads_frozen_neurons, experiment.observers))
        self._kept: dict[int, FrozenState] = {}
        if "frozen_weights" not in ensemble.state:  # as in a file of format 3
            for replica in np.flatnonzero(ensemble.state["started"]).tolist():
                self.keep(replica)

    def keep(self, replica: int) -> None:
        """Copy a replica's first weights. An engine may turn its own, which changes their bits."""
        if self._is_needed:
            state, width = self._ensemble.state, self._ensemble.experiment.problem.student.width
            parts = ["weights"] if "weights" in state else ["frame", "rest"]
            weights = np.hstack([state[name][replica][:width] for name in parts])
            self._ensemble.set_row(replica, {"frozen_weights": weights})

    def observe(
        self, observer: Observer, replicas: Integers, records: Any
    ) -> Mapping[str, ArrayLike]:
        """As the observer's own, for records of these replicas."""
        experiment, answer = self._ensemble.experiment, {}
        for replica in np.unique(replicas).tolist():
            chosen = np.flatnonzero(replicas == replica)
            frozen = self._kept.get(replica) or self._neurons(replica, records, chosen[:1])
            frozen = frozen._replace(readout=records.readout[chosen])
            seen = observer.observe(experiment.model, experiment.layout.view(None, frozen=frozen))
            for name, values in seen.items():
                answer.setdefault(name, np.empty(len(replicas)))[chosen] = values
            size = _size((frozen.neurons, *frozen.known.values()))
            if (len(self._kept) + 1) * size <= _KEPT_VALUES:
                self._kept[replica] = frozen
        return answer

    def _neurons(self, replica: int, records: Any, first: Integers) -> FrozenState:
        state, experiment = self._ensemble.state, self._ensemble.experiment
        space = experiment.space.as_whole if "weights" in state else experiment.space
        named, block_gram = space.block_grams(state["frozen_weights"][replica, None])
        arrays = {"named": named, "block_gram": block_gram, "bias": records.bias[first]}
        neurons = state_in_blocks(experiment.model, experiment.model, arrays)
        return FrozenState(neurons, neurons.readout, {})


def _size(arrays: tuple[Any, ...]) -> int:
    return sum(_size(entry) if isinstance(entry, tuple) else entry.size for entry in arrays)


def blown_up_records(experiment: Experiment) -> Any:
    """One record, for which an observer names its variables and computes nothing."""
    nothing = np.full((1, 1), np.nan)
    return experiment.layout.view(None, frozen=FrozenState(State(*[nothing] * 4), nothing, {}))
