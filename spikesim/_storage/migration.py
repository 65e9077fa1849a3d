"""The one place where a stored run of an earlier format is brought up to today's.

`migrated` is applied as a file or a Dataset is read. Code that goes on from a run then needs to
know only `why_retired`.
"""

import base64
import json
import zlib
from typing import Any

import attrs
import numpy as np

from .._spec.arrays import Arrays
from .._spec.migration import FORMAT_VERSION, Description, defines, upgraded
from .checkpoint import Checkpoint, Grid

_WITHOUT_SPARE = 32  # words in the dense engine's streams, up to format 2


def migrated(grid: Grid, version: int) -> Grid:
    """What was saved in this format. The arrays that it changes are copies."""
    return attrs.evolve(grid, cells=[migrated_run(cell, version) for cell in grid.cells])


def migrated_run(run: Checkpoint, version: int) -> Checkpoint:
    run = _without_rows(run, version)
    if version >= FORMAT_VERSION or not run.notes.get("experiment"):
        return run
    earlier = run.earlier and migrated_run(run.earlier, version)
    experiment = upgraded(json.loads(run.notes["experiment"]))
    run = attrs.evolve(run, notes={"begun_in_format": str(version)} | run.notes, earlier=earlier)
    _name_watched_variables(experiment, run)
    run.notes["experiment"] = json.dumps(experiment)
    if run.first_format < 3 and (basis := _training_basis(experiment, run)):
        run.notes.setdefault("training_basis", basis)
    return attrs.evolve(run, values=_with_last_values_held(run), state=_todays_state(run.state))


def _without_rows(run: Checkpoint, version: int) -> Checkpoint:
    """Format 3 kept samples and hashes of a table's rows in `trained_on`. Format 2 had no note."""
    old = json.loads(run.notes.get("trained_on") or "{}")
    described = run.notes.get("experiment", "") + run.notes.get("parent", "").replace("\\", "")
    lacks_note = not old and version < FORMAT_VERSION and '"value", "name": "table"' in described
    if not ("tables" in old or lacks_note):
        return run
    sketches, moments = old.get("tables", [{}]), None
    # The moments of one or two rows would give those rows away.
    if old.get("standardised") and sketches[-1]["rows"] > 2:
        data = np.frombuffer(zlib.decompress(base64.b64decode(old["moments"])), np.uint8)
        moments = data.reshape(8, -1).T.copy().view("<f8").reshape(2, -1).tolist()
    # Format 3 could miss copies. Rows are surely unseen only if each of its tables held them out.
    held_out = {sketch.get("unseen") for sketch in sketches}
    table = run.settings.get("training_set") if len(held_out) == 1 and all(held_out) else None
    note = {"table": table, "names": old.get("names"), "moments": moments}
    return attrs.evolve(run, notes=run.notes | {"trained_on": json.dumps(note)})


def _name_watched_variables(experiment: Description, run: Checkpoint) -> None:
    """A passage without `of` follows the headline, which has changed for networks and spectra."""
    parts = experiment["settings"]
    if {"width", "blocks"} & run.settings.keys() and " " not in run.notes.get("headline", " "):
        for observer in (part["settings"] for part in parts["observers"]):
            if {"level", "hold"} <= observer.keys() and not observer.get("of"):
                observer["of"] = run.notes["headline"]
    for stage in parts["initializer"]["settings"].values() if run.earlier else ():
        if run.earlier and isinstance(stage, dict) and stage["is"] == "simulator":
            _name_watched_variables(stage, run.earlier)


def _training_basis(experiment: Description, run: Checkpoint) -> str:
    """As `Experiment.coordinates` has it, which formats 1 and 2 did not note."""
    parts = experiment["settings"]
    if run.notes.get("engine") != "dense":
        return ""
    if "custom" in parts["model"] or "custom" in parts["optimizer"]:
        return "own"
    if parts["optimizer"]["name"] != "adam":
        return ""
    return "axes" if run.settings.get("training_set", "finite") == "finite" else "own"


def _with_last_values_held(run: Checkpoint) -> Arrays:
    """Formats 1 and 2 have NaN in the records after a replica's stop."""
    values = dict(run.values)
    if run.first_format >= 3 or "step" not in run.schedule or "steps_done" not in values:
        return values
    later = run.schedule["step"] > values["steps_done"][:, None]
    replicas, records = np.nonzero(later & (values["status"] == "stopped")[:, None])
    for name in run.values if len(replicas) else ():
        if f"{name}_final" in values:
            values[name] = values[name].copy()
            values[name][replicas, records] = values[f"{name}_final"][replicas]
    return values


def _todays_state(state: Arrays) -> Arrays:
    # The columns of the latest row have changed. A run reads them from the final values instead.
    state = {name: rows for name, rows in state.items() if name != "current"}
    if "readout" in state or "streams" not in state or not {"weights", "frame"} & set(state):
        return state
    # Up to format 2 a `Model` had no axis for its neuron, and its dense streams no spare ones.
    count = len(state["started"])
    for name in state:
        if name == "weights" or name.startswith("optimizer."):
            state[name] = state[name][:, None]
    if state["streams"].shape[1] == _WITHOUT_SPARE:
        seeds = (np.random.SeedSequence(words.tolist()) for words in state["streams"])
        spare = np.array([seed.generate_state(_WITHOUT_SPARE, np.uint64) for seed in seeds])
        state["streams"] = np.hstack([state["streams"], spare])
    return state | {"readout": np.ones((count, 1)), "bias": np.zeros((count, 1))}


def why_retired(run: Checkpoint) -> str:
    """What an earlier version meant by this stage, if no setting of today's can say it."""
    if run.first_format == FORMAT_VERSION:
        return ""
    parts = json.loads(run.notes["experiment"])["settings"]
    model = parts["model"]
    on_table = run.settings.get("training_set", "").startswith("table")
    if run.first_format < 3:
        is_uncentred = on_table and parts["initializer"]["name"] == "pca"
        return "its PCA did not centre the table's rows" if is_uncentred else ""
    if "gaussians" in model["settings"] or parts["optimizer"]["name"] == "optax":
        return "it saved no trace of its JAX code, so an edit to that code could not be noticed"
    is_placed = defines(model, "frame", "target", "transverse", "spike")
    if defines(model, "features") and model["settings"]["basis"] == "random" and not is_placed:
        return "the directions were the first axes of its model's own features"
    return why_basis_retired(run) or why_directions_retired(run)


def why_basis_retired(run: Checkpoint) -> str:
    has_blocks = run.first_format == 3 and run.settings.get("blocks", 1) > 1
    if has_blocks and run.notes.get("training_basis") == "random":
        return "its random basis mixed the coordinates only within each block of the spectrum"
    return ""


def why_directions_retired(run: Checkpoint) -> str:
    """Those beyond the first have changed, in blocks that are too small to keep them apart."""
    if run.first_format != 3 or run.settings.get("blocks", 1) == 1:
        return ""
    parts = json.loads(run.notes["experiment"])["settings"]
    used = json.loads(run.notes.get("named_axes") or "{}").get("depth", 0)
    if parts["initializer"]["name"] == "transfer":  # whose directions come after the model's
        used *= 2
    elif "width" not in run.settings and used == 2 and not _uses_second_axis(parts):
        used = 1
    spectrum = parts["model"]["settings"]["spectrum"]
    while "spectrum" in spectrum["settings"]:
        spectrum = spectrum["settings"]["spectrum"]
    if used > min(spectrum["settings"].get("sizes") or [1]):
        return "the fields of its spectrum's directions were correlated"
    return ""


def _uses_second_axis(parts: dict[str, Any]) -> bool:
    """Whether a spike, the start or another model lies on that of a described `Model`."""
    start = parts["initializer"]["settings"]
    watched = [observer["settings"].get("model") for observer in parts["observers"]]
    others = [model for model in (start.get("source"), *watched) if model]
    has_spike = any(m["settings"]["eta"] not in (None, 1) for m in (parts["model"], *others))
    return has_spike or any(model["name"] != "model" for model in others) or bool(start.get("m2"))
