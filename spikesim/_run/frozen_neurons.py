"""The loss of frozen neurons, whose kernel is computed once for each replica.

A record then needs only the readout, and holds nothing for each pair of neurons.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._spec.arrays import Integers, Reals
from .._spec.limits import MAX_RESULT_BYTES, check_memory
from .._training.experiment import Experiment
from .._training.observers import Observer
from ..theory._state import FrozenState, State, state_in_blocks
from .ensemble import Ensemble

_KEPT_VALUES = 2**27  # in the kernels of all replicas. Those beyond it are computed at each call


class FrozenNeurons:
    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble, self._is_needed = ensemble, _is_needed(ensemble.experiment)
        self._kept: dict[int, FrozenState] = {}
        if not self._is_needed:
            return
        first_weights = ensemble.state.get("frozen_weights")
        for replica in np.flatnonzero(ensemble.state["started"]).tolist():
            if first_weights is None or not first_weights[replica].any():  # format 3 has none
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
        experiment, answer = self._ensemble.experiment, dict[str, Reals]()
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


def _is_needed(experiment: Experiment) -> bool:
    return any(map(experiment.reads_frozen_neurons, experiment.observers))


def check_kernel_size(experiment: Experiment) -> None:
    if _is_needed(experiment):
        width, blocks = experiment.problem.student.width, len(experiment.space.open_blocks)
        what = f"the products of {width:,} frozen neurons in {blocks:,} block(s)"
        check_memory(what, 2 * max(blocks, 1) * width**2, MAX_RESULT_BYTES, "Lower `width`.")


def _size(arrays: tuple[Any, ...]) -> int:
    return sum(_size(entry) if isinstance(entry, tuple) else entry.size for entry in arrays)


def blown_up_records(experiment: Experiment) -> Any:
    """One record, for which an observer names its variables and computes nothing."""
    nothing = np.full((1, 1), np.nan)
    return experiment.layout.view(None, frozen=FrozenState(State(*[nothing] * 4), nothing, {}))
