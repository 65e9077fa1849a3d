"""The finished run that `FromRun` starts from."""

import json
from pathlib import Path

import numpy as np

from .._spec.arrays import Words
from .._spec.description import Unsaved, digest
from .._spec.errors import SettingError
from .._storage import Checkpoint, read
from .._storage.cells import checkpoint_of, without_padding
from .._storage.disk import resolve
from .._training.earlier import FromRun, is_whole_run
from .._training.held_out import check_unseen, table_notes
from .stages import Stage


def parent_path(stages: list[Stage]) -> str | None:
    start = stages[0].experiment.initializer
    return start.result if isinstance(start, FromRun) and isinstance(start.result, str) else None


def check_spares_parent(stages: list[Stage], out: Path | None) -> None:
    if (path := parent_path(stages)) and out == resolve(path):
        raise SettingError(
            f"{out} is the run that FromRun starts from, and saving would destroy it. "
            "Save to another path, or extend it with resume."
        )


def needs_parent(stages: list[Stage], checkpoint: Checkpoint, replicas: int) -> bool:
    """Whether some of that many replicas have yet to start from a parent."""
    begun = max(stage.begun(range(replicas)).sum() for stage in checkpoint.stages)
    return isinstance(stages[0].experiment.initializer, FromRun) and begun < replicas


def read_parent(stages: list[Stage]) -> Checkpoint:
    """Only where its replicas ended. Its note "parent" is what identifies it."""
    start = stages[0].experiment.initializer
    assert isinstance(start, FromRun)
    if isinstance(start.result, Unsaved):
        raise SettingError(
            "this run starts from a Dataset that was in memory. To start more replicas, run "
            "the script again with if_exists='resume'."
        )
    saved = read(Path(start.result)) if isinstance(start.result, str) else None
    dataset = saved.dataset if saved else start.result
    if not is_whole_run(dataset):
        raise SettingError(
            "FromRun needs an earlier run with all its variables, and this one has been cut down. "
            "Give it the original."
        )
    if dataset.status.dims != ("replica",):
        raise SettingError(
            f"FromRun needs one run, but this result has the dimensions {dataset.status.dims}. "
            "Select one cell with .sel, and keep the replica dimension."
        )
    parent = checkpoint_of(without_padding(dataset.drop_dims(["step", "record"], errors="ignore")))
    if saved and saved.has_state:
        parent.state = saved.grid.cells[0].state
    identity = {name: parent.notes.get(name, "") for name in ("seed", "experiment")}
    parent.notes |= table_notes(None, parent.notes)  # before its own parent's note is replaced
    parent.notes["parent"] = json.dumps(({"path": start.result} if saved else {}) | identity)
    return parent


def entropy_of(parent: Checkpoint) -> int:
    """What makes a child's randomness fresh, even with its parent's seed."""
    return int(digest(*(parent.notes.get(name, "") for name in ("seed", "experiment"))), 16)


def row_digests(parent: Checkpoint) -> Words:
    """For each replica, a number that stands for where it ended. It is never 0."""
    finals = [parent.values[name] for name in sorted(parent.values) if name.endswith("_final")]
    rows = np.hstack([np.reshape(values, (len(values), -1)) for values in finals])
    return np.array([int(digest(row), 16) | 1 for row in rows], np.uint64)


def check_parent(stages: list[Stage], parent: Checkpoint, child: Checkpoint, count: int) -> None:
    """It must have `count` finished replicas, and be what those of the child started from."""
    d, first, held = stages[0].experiment.model.d, child.stages[0], len(parent.values["status"])
    then, now = (
        json.loads(c.notes.get("parent") or parent.notes["parent"]) for c in (first, parent)
    )
    used = first.state.get("parent_row", np.zeros(0, np.uint64))[:held]
    moved = used.any() and ((used != 0) & (used != row_digests(parent)[: len(used)])).any()
    if moved or any(then[name] != now[name] for name in ("seed", "experiment")):
        raise SettingError(
            f"{then.get('path', 'the parent')} is no longer the run that this one started from. "
            "Restore it, or save to another path."
        )
    if count and parent.settings["d"] != d:
        raise SettingError(
            f"FromRun: the earlier run has d = {parent.settings['d']}, and this one {d}"
        )
    if count:
        check_unseen([stage.experiment.model for stage in stages], parent.notes)
    if held < count:
        raise SettingError(
            f"FromRun: the earlier run has {held} replicas, fewer than {count}. "
            "Ask for fewer replicas, or add some to it with resume."
        )
    if not parent.ended(range(count)).all():
        raise SettingError("FromRun: the earlier run is not finished. Resume it first.")
