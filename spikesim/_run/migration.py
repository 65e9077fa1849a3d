"""Go on from a run that began in an earlier format, with the meaning that it was saved with."""

import copy
import json
from typing import Any

import attrs
import numpy as np

from .._model.layout import Recording, layout_of
from .._spec.arrays import Arrays
from .._spec.errors import SettingError, SpikesimError
from .._spec.migration import FORMER_DEFAULTS, is_older, uses_second_axis
from .._spec.part import Part, kind_of
from .._spec.update_rule import moves, rule_of
from .._storage import Checkpoint
from .._training.carrying import NOTE, directions_key
from .._training.experiment import Experiment
from .._training.held_out import with_stored_tables
from .rebuilding import rebuild

_RELEASES = {1: "0.1.0", 2: "0.2.0", 3: "0.3.0"}  # by the format that each wrote
_FORMER_BASIS = "its random basis mixed the coordinates only within each block of the spectrum"
_OVERLAPS = {"m1", "alignment", "subspace_overlap"}  # the headlines that format 4 may replace
_WITHOUT_SPARE = 32  # words in the dense engine's streams


def with_former_defaults(part: Any) -> Any:
    """A part, or a whole simulator, in which each setting that was left out is as it once was."""
    if isinstance(part, tuple):
        return tuple(map(with_former_defaults, part))
    if not (issubclass(cls := type(part), Part) and attrs.has(cls)):
        return part
    former, changes = FORMER_DEFAULTS.get(kind_of(part) or "", {}), {}
    for field in attrs.fields(cls):
        value = getattr(part, field.name, None)
        if field.name in former and value in (field.default, "random"):
            changes[field.name] = former[field.name]
        elif isinstance(value, Part) or field.name == "observers":
            changes[field.name] = with_former_defaults(value)
    if kind_of(part) == "simulator":
        return attrs.evolve(part, **changes)
    changed = copy.copy(part) if changes else part  # a subclass's constructor may take anything
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    return changed


def as_stored(simulator: Any, stored: Checkpoint) -> Any:
    """The simulator that a script which made this run means today."""
    if not stored.is_older:
        return simulator
    described = json.loads(stored.notes["experiment"])
    return with_former_defaults(with_stored_tables(simulator, described))


def why_retired(stored: Checkpoint) -> str:
    """What an earlier version meant by this stage and this version cannot run, if anything."""
    return _why_law_retired(stored) or _why_passage_retired(stored)


def _why_law_retired(stored: Checkpoint) -> str:
    if stored.first_format != 3:
        return ""
    if _has_former_basis(stored):
        return _FORMER_BASIS
    parts = json.loads(stored.notes["experiment"], object_hook=with_basis_as_run)["settings"]
    model = parts["model"]
    if "gaussians" in model["settings"] or parts["optimizer"]["name"] == "optax":
        return "it saved no trace of its JAX code, so an edit to that code could not be noticed"
    is_placed = _defines(model, "frame", "target", "transverse", "spike")
    if _defines(model, "features") and model["settings"]["basis"] == "random" and not is_placed:
        return "the directions were the first axes of its model's own features"
    if _has_former_directions(stored):
        return "the fields of its spectrum's directions were correlated"
    return ""


def _has_former_basis(stored: Checkpoint) -> bool:
    has_blocks = stored.first_format == 3 and stored.settings.get("blocks", 1) > 1
    return has_blocks and stored.notes.get("training_basis") == "random"


def _defines(model: dict[str, Any], *members: str) -> bool:
    """Whether a described subclass has code of its own for any of these."""
    return any(f"the code of {name}" in model.get("code", ()) for name in members)


def with_basis_as_run(part: dict[str, Any]) -> dict[str, Any]:
    """Format 3 noted "random" for subclasses that ran in the "axes", and by default still do."""
    if part.get("is") == "model" and "settings" in part:
        keeps_axes = _defines(part, "labels") or part["settings"].get("spectrum")
        if _defines(part, "sample") or (_defines(part, "features") and keeps_axes):
            part["settings"]["basis"] = "axes"
    return part


def _has_former_directions(stored: Checkpoint) -> bool:
    """Whether it used directions beyond the first, in blocks too small to keep them apart."""
    if stored.first_format != 3 or stored.settings.get("blocks", 1) == 1:
        return False
    parts = json.loads(stored.notes["experiment"])["settings"]
    model, start = parts["model"]["settings"], parts["initializer"]
    used = json.loads(stored.notes.get(NOTE) or "{}").get("depth", 0)
    is_neuron = "width" not in stored.settings
    if start["name"] == "transfer":  # whose directions come after the model's
        used *= 2
    elif is_neuron and used == 2 and not uses_second_axis(parts):
        used = 1
    spectrum = model["spectrum"]
    while "spectrum" in spectrum["settings"]:
        spectrum = spectrum["settings"]["spectrum"]
    return used > min(spectrum["settings"].get("sizes") or [1])


def check_parent_not_retired(parent: Checkpoint, experiment: Experiment) -> None:
    """Its weights carry over, unless they would meet other directions or other coordinates."""
    if directions_key(experiment.problem.distribution) and _has_former_directions(parent):
        reason = "its spectrum had other directions beyond the first"
    elif experiment.coordinates == "random" and _has_former_basis(parent):
        reason = _FORMER_BASIS
    else:
        return
    raise SettingError(
        f"FromRun: spikesim 0.3.0 made the earlier run, and {reason}. Go on with spikesim 0.3.0, "
        "or make the earlier run afresh."
    )


def former_blocks(stored: Checkpoint, new: Checkpoint) -> list[str]:
    """Advice for a script whose power law has been given other blocks by today's default."""
    is_changed = stored.settings.get("blocks") != new.settings.get("blocks")
    if stored.first_format == 3 and "blocked_law" in stored.notes and is_changed:
        return ["spikesim 0.3.0 began it, when a PowerLaw's default was blocks_per_decade=12"]
    return []


def _why_passage_retired(stored: Checkpoint) -> str:
    """A `FirstPassage` without `of` follows the headline, which format 4 changed for some tasks."""
    if not (stored.has_former_headline and stored.level is not None):
        return ""
    parts = json.loads(stored.notes.get("experiment") or "{}").get("settings", {})
    passages = (o["settings"] for o in parts.get("observers", ()) if "level" in o["settings"])
    headline = stored.notes.get("headline", "m1")
    if all(passage.get("of") for passage in passages) or headline in ("test_loss", "train_loss"):
        return ""
    try:
        model, optimizer = (rebuild(parts[name], type(None)) for name in ("model", "optimizer"))
    except SpikesimError:
        # Only a script can make these parts, and there a passage that needs `of` is refused anyway.
        has_fields = "blocks" in stored.settings and not _defines(
            parts["model"], "features", "sample"
        )
        changed = has_fields and headline != "subspace_overlap"
    else:
        frozen = not moves(rule_of(optimizer, model).sizes)
        layout = layout_of(model, Recording(False, {}, stored.is_older, frozen=frozen))
        changed = bool(layout.why_loss) or layout.headline == "field_alignment"
    return f"its FirstPassage watches {headline}, which is no longer the default" if changed else ""


def changed_headline(cells: list[Checkpoint]) -> str:
    """Why cells that were begun by different versions would be summed up differently, if so."""
    former = {cell.notes.get("headline", "m1") for cell in cells if cell.has_former_headline}
    current = {cell.notes.get("headline", "") for cell in cells if not cell.has_former_headline}
    overlaps, added = former & _OVERLAPS, current - former - _OVERLAPS - {""}
    if not (overlaps and added):
        return ""
    return f"an earlier version's cells have the headline {min(overlaps)}, and others {min(added)}"


def check_not_retired(stored: Checkpoint, refused: str) -> None:
    """`refused` names what was asked for, as "resume run.nc" does."""
    for stage in stored.stages:
        if reason := why_retired(stage):
            version = _RELEASES[stage.first_format]
            raise SettingError(
                f"cannot {refused}: spikesim {version} began it, and {reason}. Finish it with "
                f"spikesim {version}, or run it afresh and save to another path."
            )


def coordinates_of(stored: Checkpoint) -> str:
    """As `Experiment.coordinates`, which only later formats note."""
    if "training_basis" in stored.notes or stored.notes.get("engine") != "dense":
        return stored.notes.get("training_basis", "")
    described = json.loads(stored.notes.get("experiment") or "null")
    if not (described and (stored.is_older or is_older(described))):
        return ""
    parts = described["settings"]
    if "custom" in parts["model"] or "custom" in parts["optimizer"]:
        return "own"
    if parts["optimizer"]["name"] != "adam":
        return ""
    return "axes" if stored.settings.get("training_set", "finite") == "finite" else "own"


def upgraded(stored: Checkpoint) -> Checkpoint:
    """With each stage's state in today's form."""
    earlier = stored.earlier and upgraded(stored.earlier)
    return attrs.evolve(stored, state=_upgraded_state(stored.state), earlier=earlier)


def _upgraded_state(state: Arrays) -> Arrays:
    """A `Model`'s had no axis for its neuron, and its dense streams no spare ones."""
    if "readout" in state or "streams" not in state or not {"weights", "frame"} & set(state):
        return state
    count = len(state["started"])
    new = state | {"readout": np.ones((count, 1)), "bias": np.zeros((count, 1))}
    of_neuron = (name for name in state if name == "weights" or name.startswith("optimizer."))
    new |= {name: state[name][:, None] for name in of_neuron}
    if state["streams"].shape[1] == _WITHOUT_SPARE:
        seeds = (np.random.SeedSequence(own.tolist()) for own in state["streams"])
        spare = np.array([seed.generate_state(_WITHOUT_SPARE, np.uint64) for seed in seeds])
        new["streams"] = np.hstack([state["streams"], spare])
    return new
