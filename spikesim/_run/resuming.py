"""Going on from a saved run: whether a script still means its experiment, and its next records."""

import contextlib
import json
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from .._engines.choice import engine_that_began
from .._engines.diffusion import Diffusion
from .._model.measures import best_cosines
from .._spec.arrays import Reals
from .._spec.description import FOLLOW_THE_TASK, differences
from .._spec.errors import SettingError
from .._spec.migration import RELEASES
from .._spec.part import settings
from .._spec.update_rule import moves
from .._storage import Checkpoint, Saved
from .._storage.migration import why_retired
from .._training.experiment import Experiment
from . import results
from .stages import Stage, stages_of


def check_is_run(path: Path, saved: Saved) -> None:
    if "record" in saved.dataset.dims and not saved.tuner:
        raise SettingError(
            f"{path} holds a sweep. To resume it, call sweep again with if_exists='resume'."
        )
    check_has_state(path, saved, "start from this one with FromRun")
    check_not_retired(saved.grid.cells[0], str(path))


def check_has_state(path: Path | None, saved: Saved, alternative: str) -> None:
    if saved.tuner:
        raise SettingError(
            f"{path} holds a search. To resume it, call {saved.tuner} again with "
            "if_exists='resume'."
        )
    if "merged" in saved.dataset.attrs:
        raise SettingError(
            f"{path} cannot be resumed: it was merged from results with their own seeds. "
            "Resume those, and merge them again."
        )
    if not saved.has_state:
        raise SettingError(
            f"{path} cannot be resumed: another program saved it, or it was merged from Datasets, "
            f"without the engine's state. Resume the original, or {alternative}."
        )


def check_not_retired(stored: Checkpoint, name: str) -> None:
    for stage in stored.stages:
        if reason := why_retired(stage):
            raise _needs_its_version(stage, name, reason)


def _needs_its_version(stored: Checkpoint, name: str, reason: str) -> SettingError:
    version = RELEASES[stored.first_format]
    return SettingError(
        f"cannot resume {name}: spikesim {version} began it, and {reason}. Finish it with "
        f"spikesim {version}, or run it afresh and save to another path."
    )


def spelt_as_stored(simulator: Any, stored: Checkpoint) -> Any:
    """The same experiment, with the stored run's spelling of any setting that resolves alike.

    So `basis="axes"` goes for "random" where the basis plays no part, and "auto" for the engine
    that ran.
    """
    experiment = json.loads(stored.notes["experiment"])
    if simulator.engine in ("auto", stored.notes["engine"]):
        engine = experiment["settings"]["engine"]
        engine = Diffusion(**engine["settings"]) if isinstance(engine, dict) else engine
        if engine != simulator.engine:
            simulator = attrs.evolve(simulator, engine=engine)
    for name in FOLLOW_THE_TASK:
        with contextlib.suppress(TypeError, SettingError):  # then it does not resolve alike
            respelt = _with_stored_setting(simulator, experiment, name)
            if respelt is not simulator and _resolved(respelt) == _resolved(simulator):
                simulator = respelt
    return simulator


def on_stored_engines(stages: list[Stage], stored: Checkpoint) -> list[Stage]:
    """A run stays on its engine, though "auto" may prefer another for more steps or since then."""
    stages = stages.copy()
    for number, saved in zip(reversed(range(len(stages))), stored.stages[::-1], strict=False):
        stage, name = stages[number], saved.notes.get("engine", "")
        if stage.simulator.engine in ("auto", name) and (
            engine := engine_that_began(stage.experiment, name, saved.state)
        ):
            reason = saved.notes.get("engine_reason", "")
            stages[number] = stage._replace(engine=engine, engine_reason=reason)
    return stages


def _with_stored_setting(part: Any, stored: Any, name: str) -> Any:
    """The part, with every setting of this name in it as the description `stored` has it."""
    if isinstance(part, tuple) and isinstance(stored, list) and len(part) == len(stored):
        items = tuple(_with_stored_setting(*pair, name) for pair in zip(part, stored, strict=True))
        return part if all(a is b for a, b in zip(items, part, strict=True)) else items
    if not (isinstance(stored, dict) and "settings" in stored and attrs.has(type(part))):
        return part
    changed = {}
    for key, value in settings(part).items():
        then = stored["settings"].get(key, value)
        if key == name and then != value and not isinstance(then, dict):
            changed[key] = then
        elif (inner := _with_stored_setting(value, then, name)) is not value:
            changed[key] = inner
    return attrs.evolve(part, **changed) if changed else part


def _resolved(simulator: Any) -> list[object]:
    return [stage.experiment.resolved for stage in stages_of(simulator)]


def changes(stored: Checkpoint, new: Checkpoint) -> list[str]:
    """What keeps the new experiment from going on where the stored one is. Its steps may grow."""
    then, now = (json.loads(run.notes["experiment"])["settings"] for run in (stored, new))
    if now["steps"] > then["steps"]:
        now["steps"], now["record"] = then["steps"], then["record"]
    changed = list(differences(then, now))
    if changed and (version := RELEASES.get(stored.first_format)):
        changed.append(f"spikesim {version} began it, and can finish it from its script")
    return changed


def continued(stages: list[Stage], stored: Checkpoint, new: Checkpoint, name: str) -> Checkpoint:
    """The stored replicas in the new experiment: their records, and its later ones."""
    if stored.first_format in RELEASES:
        stored = _measured_as_today(stages, stored, name)
    experiment = stages[-1].experiment
    old, steps = stored.schedule["step"], new.schedule["step"]
    later = steps[steps > old[-1]]
    values = dict(stored.values)
    for variable, rows in stored.values.items() if len(later) else ():
        if stored.variables[variable].recorded:
            blank = np.full((len(rows), len(later), *rows.shape[2:]), np.nan)
            values[variable] = np.concatenate([rows, blank], axis=1)
        elif variable == "status":
            values[variable] = np.where(rows == "completed", "unfinished", rows)
    plugins = json.loads(stored.notes["plugins"]) | json.loads(new.notes["plugins"])
    notes = stored.notes | new.notes | {"plugins": json.dumps(plugins)}
    if stored.first_format in RELEASES:  # its ended replicas may lack today's headline
        notes["headline"] = stored.notes.get("headline", notes["headline"])
    held = {variable: stored.variables[variable] for variable in values}
    return attrs.evolve(
        new,
        notes=notes,
        schedule=results.schedule(experiment, np.append(old, later), stored.state),
        variables=held | results.variables(experiment),
        values=values,
        state=stored.state,
        earlier=stored.earlier or new.earlier,
    )


def _measured_as_today(stages: list[Stage], stored: Checkpoint, name: str) -> Checkpoint:
    """The part of a migration that needs the experiment itself, and not only its description."""
    experiment, values = stages[-1].experiment, dict(stored.values)
    table = experiment.problem.distribution.table
    if table and stored.settings["training_set"] != str(table):
        raise _needs_its_version(stored, name, "it trained on other rows of the table")
    frame = stored.state.get("frame")
    if frame is not None and frame.shape[-1] != experiment.space.named_axes:
        raise _needs_its_version(stored, name, "it kept track of other directions")
    if has_unsigned_alignment(stored):
        for suffix in "", "_final":
            cosines = _signed_cosines(experiment, stored, suffix)
            values[f"direction_alignment{suffix}"] = cosines
            is_same = np.isclose(cosines.min(-1), values[f"alignment{suffix}"], equal_nan=True)
            values[f"alignment{suffix}"] = np.where(
                is_same, values[f"alignment{suffix}"], cosines.min(-1)
            )
            watch = experiment.passage
            if watch and (watch.of or experiment.layout.first) == "alignment" and not is_same.all():
                raise _needs_its_version(
                    stored, name, "its FirstPassage ignored the neurons' signs"
                )
    earlier = stored.earlier and _measured_as_today(stages[:-1], stored.earlier, name)
    variables = results.variables(experiment) | stored.variables
    return attrs.evolve(stored, values=values, variables=variables, earlier=earlier)


def check_headlines(cells: list[Checkpoint]) -> None:
    """An earlier version's cells lack the headlines that have since replaced an overlap."""
    old = {cell.notes.get("headline") for cell in cells if cell.first_format in RELEASES}
    added = {cell.notes.get("headline") for cell in cells} - old
    if old and (lacking := added & {"field_alignment", "test_loss"}):
        raise SettingError(
            f"the new results have the headline {lacking.pop()}, which an earlier version's lack. "
            "Run the older ones again, or keep them in a file of their own."
        )


def has_unsigned_alignment(run: Checkpoint) -> bool:
    """Format 2's counted −w as w. It had no `direction_alignment`, which marks today's."""
    has_labels = "readout" in run.values and "alignment" in run.values
    return has_labels and "direction_alignment" not in run.values


def _signed_cosines(experiment: Experiment, run: Checkpoint, suffix: str) -> Reals:
    overlap, norm, readout = (run.values[name + suffix] for name in ("overlap", "norm", "readout"))
    signs = experiment.signs
    if not moves(experiment.rule.readout_sizes):
        signs = signs * np.sign(readout)[..., None]
    return best_cosines(overlap, norm, signs)
