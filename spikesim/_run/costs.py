"""What a replica has cost: its distinct samples, with this task's labels, others' or none."""

import json
from typing import NamedTuple

import numpy as np

from .._model.data import Table
from .._spec.arrays import Arrays, Integers
from .._storage import Checkpoint
from .._training.earlier import FromRun, Transfer, earlier_stage, keeps_set
from .._training.experiment import Experiment
from .._training.held_out import shared_rows, table_of
from .._training.initializers import labels_spent, unlabelled_samples
from .._training.population import probe_samples


class Supply(NamedTuple):
    """How the steps of a stage take their samples."""

    batch: int
    labelled: bool
    set_size: int | None  # unless every sample is fresh

    @classmethod
    def of(cls, experiment: Experiment) -> "Supply":
        problem = experiment.problem
        return cls(experiment.rule.batch, problem.objective.labelled, problem.distribution.set_size)

    @classmethod
    def stored(cls, stage: Checkpoint) -> "Supply":
        settings, labelled = stage.settings, stage.settings.get("labelled") != "no"
        if settings.get("loss") == "reconstruction":
            # An autoencoder is given no loss. Another model may be given one of that name.
            model = json.loads(stage.notes["experiment"])["settings"]["model"]
            labelled &= "loss" in model["settings"]
        return cls(settings["batch"], labelled, settings.get("set_size"))

    def drawn(self, steps: Integers) -> Integers:
        """How many samples these many steps take, counting those that are met again."""
        if self.set_size is None:
            return steps * self.batch
        epochs, within = divmod(steps, -(-self.set_size // self.batch))
        return epochs * self.set_size + within * self.batch

    def distinct(self, steps: Integers, state: Arrays) -> Arrays:
        """Each replica's samples, in rows, after these many steps: labelled and, if any, not.

        `reused_samples` of those spent before step 0 are in this stage's own training set.
        """
        nothing = np.zeros(1, np.int64)
        new = self.drawn(steps) + nothing[:, None]
        if self.set_size is not None:
            new = np.minimum(new, self.set_size - state.get("reused_samples", nothing)[:, None])
        used = {"samples": state.get("prior_samples", nothing)[:, None] + new * self.labelled}
        if not self.labelled or "prior_unlabelled_samples" in state:
            prior = state.get("prior_unlabelled_samples", nothing)
            used["unlabelled_samples"] = prior[:, None] + new * (not self.labelled)
        return used


class PriorCosts:
    """What a stage's replicas have spent before step 0, on starts and earlier training."""

    def __init__(
        self, experiment: Experiment, stage: Checkpoint, earlier: Checkpoint | None
    ) -> None:
        self._initializer, self._earlier = experiment.initializer, earlier
        self._supply, self._related = Supply.of(experiment), isinstance(self._initializer, Transfer)
        self._labels = labels_spent(self._initializer, experiment.source)
        # A level that a probe's loss reaches has taken that probe's labels too.
        watched = experiment.passage and experiment.passage.of
        self._probe_labels = probe_samples(
            o for o in experiment.observers if watched in o.long_names
        )
        self._same_task, self._shared = False, 0
        if earlier:
            # Results of formats 1 and 2 know their task by its name alone.
            both = [c.notes.get("task_digest") for c in (earlier, stage)]
            if not all(both):
                both = [c.settings.get("teacher") for c in (earlier, stage)]
            self._same_task = both[0] == both[1] and not self._related
            if table := experiment.problem.distribution.table:
                self._compare_tables(table, stage, earlier)
            elif (
                keeps_set(self._initializer)
                and Supply.stored(earlier).labelled == self._supply.labelled
            ):
                self._shared = self._supply.set_size or 0

    def _compare_tables(self, table: Table, stage: Checkpoint, earlier: Checkpoint) -> None:
        was_same_table = earlier.settings.get("training_set") == stage.settings["training_set"]
        if self._same_task and was_same_table:
            self._shared = len(table.train_features)
        elif (then := Supply.stored(earlier)).set_size:
            # A finished run holds no rows to compare, so none counts as shared with it.
            simulator = earlier_stage(self._initializer)
            before = simulator and table_of(simulator.model)
            common, self._shared = shared_rows(table, before) if before else (0, 0)
            self._shared *= then.labelled == self._supply.labelled
            # With no row in common, labels cannot be compared. FromRun then means the same task.
            goes_on = isinstance(self._initializer, FromRun)
            self._same_task = self._shared == common if common else goes_on

    def of(self, replica: int) -> dict[str, int]:
        supply, size = self._supply, self._supply.set_size
        labels, unlabelled = self._labels, unlabelled_samples(self._initializer)
        reused = labels.of_set if supply.labelled else min(unlabelled, size or 0)
        spent = {"prior_samples": labels.of_set + labels.fresh + self._probe_labels}
        if self._earlier:
            before, seen = self._used_before(replica, self._earlier)
            if size and (self._same_task or not supply.labelled):
                twice = max(reused + seen - size, 0)
                spent["prior_samples"] -= twice * supply.labelled
                reused += seen - twice
            spent["prior_samples"] += before["samples"] * self._same_task
            others = before.get("source_samples", 0) + before["samples"] * (not self._same_task)
            if others or self._related:
                spent["source_samples"] = others
            unlabelled += before.get("unlabelled_samples", 0)
        if unlabelled:
            spent["prior_unlabelled_samples"] = unlabelled
        return spent | ({} if size is None else {"reused_samples": reused})

    def _used_before(self, replica: int, earlier: Checkpoint) -> tuple[dict[str, int], int]:
        """What the earlier training spent in all, and how many of our rows it surely met."""
        counts = {k: v[replica : replica + 1] for k, v in (earlier.values | earlier.state).items()}
        supply, steps = Supply.stored(earlier), counts["steps_done"]
        used = supply.distinct(steps, counts)
        used |= {name: counts[name] for name in ["source_samples"] if name in counts}
        size = supply.set_size or 0
        unmet = max(size - (counts.get("reused_samples", 0) + supply.drawn(steps)).item(), 0)
        return {k: v.item() for k, v in used.items()}, max(min(self._shared, size) - unmet, 0)
