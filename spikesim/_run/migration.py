"""Go on from a run that began in format 1 or 2, with the meaning that it was saved with."""

import copy
import json
from typing import Any

import attrs
import numpy as np

from .._spec.arrays import Arrays
from .._spec.errors import SettingError
from .._spec.migration import FORMER_DEFAULTS, is_older
from .._spec.part import Part, kind_of
from .._storage import Checkpoint
from .._training.held_out import with_stored_tables

_RELEASES = {1: "0.1.0", 2: "0.2.0", 3: "0.3.0"}  # by the format that each wrote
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
        if field.name in former and value == field.default:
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
    return ""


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
