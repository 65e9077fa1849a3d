"""The finished run that `FromRun` starts from, and whether two runs have one in common.

A child's note "parent" is JSON: the parent's `path`, `seed` and `experiment`, and in `ancestors`
the seeds of the generations before it. A merged run has several seeds, with spaces between them.
"""

import functools
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .._spec.arrays import Words
from .._spec.description import Unsaved, differences, digest
from .._spec.errors import SettingError, SpikesimError
from .._spec.migration import FORMAT_VERSION, upgraded
from .._storage import Checkpoint, read
from .._storage.datasets import checkpoint_of, without_padding
from .._storage.disk import resolve
from .._storage.migration import migrated_run, why_basis_retired, why_directions_retired
from .._training.carrying import directions_key
from .._training.earlier import FromRun, is_whole_run
from .._training.experiment import Experiment
from .._training.held_out import check_unseen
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
    """Whether some of that many replicas have yet to start from a parent, or to start again."""
    first, numbers = stages[0], range(replicas)
    if not isinstance(first.experiment.initializer, FromRun):
        return False
    if first.engine.replays(first.experiment) and len(checkpoint.stages) == len(stages):
        return checkpoint.ended(numbers).sum() < replicas
    return max(stage.begun(numbers).sum() for stage in checkpoint.stages) < replicas


def parent_for(stages: list[Stage], checkpoint: Checkpoint, replicas: int) -> Checkpoint | None:
    """The parent, checked, if some of that many replicas need it."""
    if needs_parent(stages, checkpoint, replicas):
        parent = read_parent(stages)
        check_parent(stages, parent, checkpoint, replicas)
        return parent
    if parent_path(stages):
        check_unchanged(checkpoint, lambda: read_parent(stages))
    return None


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
    parent = migrated_run(parent, dataset.attrs.get("format_version", FORMAT_VERSION))
    run = saved.grid.cells[0] if saved and saved.has_state else parent
    identity: dict[str, Any] = {name: parent.notes.get(name, "") for name in ("seed", "experiment")}
    identity |= {"ancestors": seeds} if (seeds := _generations(run)) else {}
    parent.state = run.state
    parent.notes["parent"] = json.dumps(({"path": start.result} if saved else {}) | identity)
    return parent


def entropy_of(parent: Checkpoint) -> int:
    """What makes a child's randomness fresh, even with its parent's seed."""
    return int(digest(*(parent.notes.get(name, "") for name in ("seed", "experiment"))), 16)


def row_digests(parent: Checkpoint) -> Words:
    """For each replica, a number that stands for where it ended. It is never 0."""
    names = set(parent.values) - {"subspace_overlap_final"}  # which format 2's digests lack
    finals = [parent.values[name] for name in sorted(names) if name.endswith("_final")]
    rows = np.hstack([np.reshape(values, (len(values), -1)) for values in finals])
    return np.array([int(digest(row), 16) | 1 for row in rows], np.uint64)


def check_parent(stages: list[Stage], parent: Checkpoint, child: Checkpoint, count: int) -> None:
    """It must have `count` finished replicas, and be what those of the child started from."""
    check_unchanged(child, lambda: parent)
    d, held = stages[0].experiment.model.d, len(parent.values["status"])
    if parent.settings["d"] != d:
        raise SettingError(
            f"FromRun: the earlier run has d = {parent.settings['d']}, and this one {d}"
        )
    if count:
        _check_not_retired(parent, stages[0].experiment)
        check_unseen([stage.simulator for stage in stages], parent.notes)
    if held < count:
        raise SettingError(
            f"FromRun: the earlier run has {held} replicas, fewer than {count}. "
            "Ask for fewer replicas, or add some to it with resume."
        )
    if not parent.ended(range(count)).all():
        raise SettingError("FromRun: the earlier run is not finished. Resume it first.")


def _check_not_retired(parent: Checkpoint, experiment: Experiment) -> None:
    """Its weights carry over, unless they would meet other directions or other coordinates."""
    has_further_directions = directions_key(experiment.problem.distribution)
    reason = why_directions_retired(parent) if has_further_directions else ""
    if experiment.coordinates == "random":
        reason = reason or why_basis_retired(parent)
    if reason:
        raise SettingError(
            f"FromRun: spikesim 0.3.0 made the earlier run, and {reason}. Go on with spikesim "
            "0.3.0, or make the earlier run afresh."
        )


def recorded(child: Checkpoint) -> dict[str, Any]:
    """What it has noted of its parent. That is nothing until a replica has begun."""
    return json.loads(child.stages[0].notes.get("parent") or "{}")


def check_unchanged(child: Checkpoint, read: Callable[[], Checkpoint]) -> None:
    """The parent may have gained replicas or be gone, but no other run may be in its place."""
    if not (then := recorded(child)):
        return
    changed = SettingError(
        f"{then.get('path', 'the parent')} is no longer the run that this one started from. "
        "Restore it, or save to another path."
    )
    try:
        parent = read()
    except FileNotFoundError:
        return
    except SpikesimError as error:
        raise changed from error
    now = row_digests(parent)
    used = child.stages[0].state.get("parent_row", now)[: len(now)]
    if ((used != 0) & (used != now[: len(used)])).any() or not are_same(then, recorded(parent)):
        raise changed


def are_same(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Two notes of a parent. Resuming may have spelt its experiment anew between them."""
    return one["seed"] == other["seed"] and not _changes(one, other)


def _changes(one: dict[str, Any], other: dict[str, Any]) -> str:
    texts = one["experiment"], other["experiment"]
    return changed_settings(*texts) if all(texts) else ""


@functools.lru_cache(64)  # each of many pooled runs is compared with every other
def changed_settings(*experiments: str) -> str:
    """Between two stored experiments, whatever the engine was asked to be, and but for rounding."""
    rounded = json.JSONDecoder(parse_float=lambda x: float(f"{float(x):.12g}"))
    stored = map(rounded.decode, experiments)
    one, other = (upgraded(data)["settings"] | {"engine": None} for data in stored)
    return "; ".join(differences(one, other))


def have_like_parents(one: Checkpoint, other: Checkpoint) -> bool:
    """Whether two runs with different seeds start from runs of one experiment, wherever saved."""
    notes = recorded(one), recorded(other)
    return all(notes) and one.notes["seed"] != other.notes["seed"] and not _changes(*notes)


def without_parent(experiment: str) -> str:
    """A stored experiment that does not say which result its `FromRun` reads."""

    def blank(part: dict[str, Any]) -> dict[str, Any]:
        is_from_run = (part.get("is"), part.get("name")) == ("initializer", "from_run")
        return part | {"settings": {}} if is_from_run else part

    return json.dumps(json.loads(experiment, object_hook=blank))


def common_past(one: Checkpoint, other: Checkpoint) -> str:
    """Why two runs of one experiment are not independent replicas of it, if they are not."""
    if not (recorded(one) and recorded(other)):
        hidden = (continues_a_run(run) and not recorded(run) for run in (one, other))
        return "only their files say which run FromRun started from" if any(hidden) else ""
    for ours, theirs in zip(_generations(one), _generations(other), strict=False):
        if shared := set(ours.split()) & set(theirs.split()):
            return f"both go on from the replicas of one run, with the seed {min(shared)}"
    changed = _changes(recorded(one), recorded(other))
    return changed and f"the runs that they start from differ, where {changed}"


def continues_a_run(run: Checkpoint) -> bool:
    """Whether it has results, and a first stage that starts with `FromRun`."""
    start, earlier = {}, json.loads(run.notes.get("experiment") or "{}")
    while isinstance(earlier, dict) and earlier.get("is") == "simulator":
        start = earlier["settings"]["initializer"]["settings"]
        earlier = start.get("simulator") or start.get("source")
    return "result" in start and bool(np.any(run.values.get("steps_done", 0)))


def _generations(child: Checkpoint) -> list[str]:
    """The seeds of its parent, of its grandparent and so on."""
    return [note["seed"], *note.get("ancestors", ())] if (note := recorded(child)) else []


def pooled_note(children: list[Checkpoint]) -> str:
    """The note "parent" of all their replicas together."""
    if not (children := list(filter(recorded, children))):
        return ""
    by_generation = itertools.zip_longest(*map(_generations, children), fillvalue="")
    seed, *ancestors = map(" ".join, by_generation)
    return json.dumps(recorded(children[0]) | {"seed": seed, "ancestors": ancestors})
