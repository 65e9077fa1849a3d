"""Each replica's first state: its start, its random streams, and the samples spent before it."""

import functools
import json
from typing import Any

import numpy as np

from .._compile import streams
from .._compile.streams import Purpose
from .._engines.choice import uses_vectors
from .._engines.engine import Engine
from .._model.data import Table
from .._model.layout import Layout
from .._plugins.blame import blame
from .._storage import Checkpoint
from .._training.earlier import End, FromRun, Transfer
from .._training.initializers import unlabelled_samples
from .._training.starts import draw_start
from . import parents, results
from .ensemble import Ensemble
from .stages import Stage


class Starts:
    def __init__(
        self, stage: Stage, engine: Engine, ensemble: Ensemble, earlier: Checkpoint | None
    ) -> None:
        """`earlier` is the stage before or the parent, with the ensemble's replicas."""
        self._stage, self._engine, self._earlier = stage, engine, earlier
        self._from_run = isinstance(stage.experiment.initializer, FromRun)
        self._settings = ensemble.settings
        entropy = [int(ensemble.notes["seed"])]
        if earlier and self._from_run:
            entropy.append(parents.entropy_of(earlier))
            ensemble.notes.setdefault("parent", earlier.notes["parent"])
            self._digests = parents.row_digests(earlier)
        if earlier and (note := earlier.notes.get("approximation")):
            ensemble.notes.setdefault("approximation", f"The starts are approximate. {note}")
        self._rng = streams.new_generator()
        self._start_words = streams.replica_words(entropy, Purpose.START, ensemble.numbers, 4)
        self._training_words = streams.replica_words(
            entropy, Purpose.TRAINING, ensemble.numbers, engine.stream_words
        )

    def draw(self, replica: int) -> dict[str, Any]:
        experiment, words = self._stage.experiment, self._training_words[replica]
        rng = streams.restore(self._rng, self._start_words[replica])
        own_samples = self._engine.own_samples(words)
        with blame(experiment.initializer), np.errstate(all="ignore"):
            end = self._end_of(replica, self._earlier) if self._earlier else None
            start = draw_start(experiment, rng, self._stage.engine.uses_vectors, end, own_samples)
            row = self._spent(replica)
        if self._from_run:
            row["parent_row"] = self._digests[replica]
        return row | self._engine.begin(start, words)

    @functools.cached_property
    def _earlier_settings(self) -> dict[str, Any]:
        assert self._earlier
        return json.loads(self._earlier.notes.get("experiment") or "{}").get("settings", {})

    def _end_of(self, replica: int, earlier: Checkpoint) -> End:
        finals = {
            name.removesuffix("_final"): values[replica]
            for name, values in earlier.values.items()
            if name.endswith("_final")
        }
        state = {name: values[replica] for name, values in earlier.state.items()}
        model = self._earlier_settings.get("model", {}).get("settings", {})
        return End(finals, state, model, not state and _depends_on_axes(earlier))

    def _spent(self, replica: int) -> dict[str, Any]:
        """The distinct samples that the start has cost: this task's labels, others', and none."""
        experiment = self._stage.experiment
        layout, size = experiment.layout, experiment.layout.set_size
        labelled = experiment.initializer.labelled_samples
        unlabelled = unlabelled_samples(experiment.initializer)
        reused = min(labelled if layout.labelled else unlabelled, size or 0)
        spent = {"prior_samples": labelled if size is None else min(labelled, size)}
        if self._earlier:
            before, seen = self._used_before(replica, self._earlier)
            same = {
                name: self._earlier.settings.get(name) == self._settings.get(name)
                for name in ("teacher", "training_set")
            }
            if (
                same["training_set"]
                and isinstance(experiment.problem.data, Table)
                and same["teacher"]
            ):
                assert size is not None
                total = min(reused + seen, size)
                spent["prior_samples"] -= (reused + seen - total) * layout.labelled
                reused = total
            related = isinstance(experiment.initializer, Transfer)
            own_task = self._from_run or (same["teacher"] and not related)
            if own_task:
                spent["prior_samples"] += before["samples"]
            others = before.get("source_samples", 0) + before["samples"] * (not own_task)
            if others or related:
                spent["source_samples"] = others
            unlabelled += before.get("unlabelled_samples", 0)
        if unlabelled:
            spent["prior_unlabelled_samples"] = unlabelled
        return spent | ({} if size is None else {"reused_samples": reused})

    @staticmethod
    def _used_before(replica: int, earlier: Checkpoint) -> tuple[dict[str, int], int]:
        """What an earlier stage or run had spent by its end, and how much of its own set."""
        counts = {k: v[replica : replica + 1] for k, v in (earlier.values | earlier.state).items()}
        settings = earlier.settings
        layout = Layout(
            (), dict, settings.get("loss") != "reconstruction", settings.get("set_size")
        )
        steps, batch = counts["steps_done"], settings["batch"]
        used = results.samples_used(layout, batch, steps, counts)
        used |= {name: counts[name] for name in ["source_samples"] if name in counts}
        seen = counts.get("reused_samples", 0) + layout.samples_drawn(steps, batch)
        return {k: v.item() for k, v in used.items()}, min(seen.item(), layout.set_size or 0)


def _depends_on_axes(run: Checkpoint) -> bool:
    """Whether a rotation of its weights might not be as good as the weights themselves."""
    marks = '"custom"', '"name": "adam"'
    own_axes = any(mark in run.notes.get("experiment", "") for mark in marks)
    return own_axes and uses_vectors(run.notes["engine"])
