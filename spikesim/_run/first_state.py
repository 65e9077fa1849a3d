"""Each replica's first state: its start, its random streams, and the samples spent before it."""

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from .._compile import streams
from .._compile.streams import Purpose
from .._engines.engine import Engine, Start
from .._model.bases import draw_basis
from .._model.entries import MIXING_WORDS
from .._model.source import Batch
from .._plugins.registry import blame
from .._storage import Checkpoint
from .._training.carrying import End, space_note
from .._training.earlier import FromRun
from .._training.held_out import table_notes
from .._training.starts import draw_start
from . import parents
from .costs import PriorCosts
from .ensemble import Ensemble
from .stages import Stage


class Starts:
    def __init__(
        self,
        stage: Stage,
        engine: Engine,
        ensemble: Ensemble,
        earlier: Checkpoint | None,
        earlier_set: Callable[[int], Batch] | None,
    ) -> None:
        """`earlier` is the stage before or the parent, with the ensemble's replicas.

        `earlier_set` gives a replica's finite set of that stage, if this one trains on it too.
        """
        self._earlier_set = earlier_set
        self._stage, self.engine, self._earlier = stage, engine, earlier
        self._from_run = isinstance(stage.experiment.initializer, FromRun)
        facts = Checkpoint(ensemble.settings, ensemble.notes)
        self._costs = PriorCosts(stage.experiment, facts, earlier)
        entropy = [int(ensemble.notes["seed"])]
        if earlier and self._from_run:
            entropy.append(parents.entropy_of(earlier))
            ensemble.notes.setdefault("parent", earlier.notes["parent"])
            self._digests = parents.row_digests(earlier)
        if earlier and (note := earlier.notes.get("approximation")):
            ensemble.notes.setdefault("approximation", f"The starts are approximate. {note}")
        experiment, before = stage.experiment, earlier.notes if earlier else {}
        space = experiment.space.as_whole if stage.engine.uses_vectors else experiment.space
        ensemble.notes |= table_notes(experiment.model, before)
        ensemble.notes |= space_note(
            experiment.model, experiment.problem.distribution, space, before
        )
        self._rng = streams.new_generator()
        words = functools.partial(streams.replica_words, entropy)
        self._start_words = words(Purpose.START, ensemble.numbers, 4)
        self._training_words = words(Purpose.TRAINING, ensemble.numbers, engine.stream_words)

    def draw(self, replica: int) -> dict[str, Any]:
        experiment, words = self._stage.experiment, self._training_words[replica]
        rng = streams.restore(self._rng, self._start_words[replica])
        if self._earlier_set:
            self.engine.take_over(functools.partial(self._earlier_set, replica))
        with blame(experiment.model):
            samples = self.engine.start_samples(words)
        with blame(experiment.initializer), np.errstate(all="ignore"):
            end = self._end_of(replica, self._earlier) if self._earlier else None
            start = draw_start(experiment, rng, self._stage.engine.uses_vectors, end, samples)
            row: dict[str, Any] = self._costs.of(replica)
        if end and (added := experiment.problem.student.width - end.width):
            row["added_neurons"] = added
        basis = None
        if experiment.coordinates == "random":
            kept = end.state if end else {}
            if experiment.problem.distribution.entries:  # the optimizer has their coordinates
                kept = {"basis_words": MIXING_WORDS}
            drawn = draw_basis(experiment.space, rng, kept)
            basis = self.engine.bases.of({name: drawn[name][None] for name in drawn}, 0)
            row |= drawn
        if self._from_run:
            row["parent_row"] = self._digests[replica]
        return row | self.engine.begin(Start(*start, basis, end), words)

    @functools.cached_property
    def _facts(self) -> tuple[dict[str, Any], dict[str, str], str]:
        """What the ends of all replicas share."""
        assert self._earlier
        notes = self._earlier.notes
        if names := self._earlier.settings.get("classes"):
            notes = notes | {"class_names": names}
        parts = json.loads(notes.get("experiment") or "{}").get("settings", {})
        model = parts.get("model", {}).get("settings", {})
        return model, notes, notes.get("training_basis", "")

    def _end_of(self, replica: int, earlier: Checkpoint) -> End:
        names = [name for name in earlier.values if name.endswith("_final")]
        finals = {name.removesuffix("_final"): earlier.values[name][replica] for name in names}
        state = {name: values[replica] for name, values in earlier.state.items()}
        return End(finals, state, *self._facts)
