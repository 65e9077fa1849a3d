"""An experiment as a list of stages: their first checkpoint, and going on from a saved one."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

import attrs
import numpy as np

from .._compile import streams
from .._engines.choice import check_engine_memory, choose, name_of
from .._engines.diffusion import Diffusion
from .._engines.engine import Declaration
from .._model.data import Table, without_held_out
from .._model.problem import problem_of
from .._plugins.registry import plugin_versions
from .._spec.description import describe, differences
from .._spec.limits import MAX_RESULT_BYTES
from .._spec.migration import upgrade
from .._storage import Checkpoint
from .._training.earlier import earlier_stage
from .._training.experiment import Experiment
from .._training.schedules import most_records, record_steps
from . import results


class Stage(NamedTuple):
    simulator: Any
    experiment: Experiment
    engine: Declaration
    engine_reason: str

    @property
    def most_records(self) -> int:
        return most_records(self.simulator.record, self.simulator.steps)


def stage_of(simulator: Any) -> Stage:
    parts = simulator.model, simulator.initializer, simulator.optimizer, simulator.observers
    experiment = Experiment(*parts)
    return Stage(simulator, experiment, *choose(experiment, name_of(simulator.engine)))


def stages_of(simulator: Any) -> list[Stage]:
    """From the first to the simulator's own. None trains on rows that a later one holds out."""
    stages = [stage_of(simulator)]
    while earlier := earlier_stage(stages[0].experiment.initializer):
        if isinstance(table := problem_of(earlier.model).data, Table):
            later = [s.experiment.problem.data for s in stages]
            unseen = without_held_out(table, [data for data in later if isinstance(data, Table)])
            if unseen is not table:
                earlier = attrs.evolve(earlier, model=attrs.evolve(earlier.model, data=unseen))
        stages.insert(0, stage_of(earlier))
    return stages


def check_sizes(stages: list[Stage], replicas: int) -> None:
    last = stages[-1]
    columns = last.experiment.layout.kept_columns
    results.check_size(last.experiment, replicas, last.most_records, columns)
    for stage in stages:
        results.check_size(stage.experiment, replicas, 2, stage.experiment.layout.columns)
        check_engine_memory(stage.experiment, stage.engine, replicas)


def first_checkpoint(
    stages: list[Stage], seed: int, copies: int, omitted: Collection[str] = ()
) -> Checkpoint:
    """Of no replica yet. The file is to hold `copies` replicas, over all its cells."""
    simulator, experiment, engine, reason = stages[-1]
    notes = {
        "engine": engine.name,
        "seed": str(seed),
        "experiment": json.dumps(describe(simulator)),
        "plugins": json.dumps(plugin_versions(simulator)),
        "headline": experiment.layout.headline,
    } | ({"engine_reason": reason} if reason else {})
    level: Any = experiment.passage and experiment.passage.level
    steps = record_steps(simulator.record, simulator.steps)
    return Checkpoint(
        results.settings(experiment, simulator.steps),
        notes,
        list(level) if isinstance(level, tuple) else level,
        results.schedule(experiment, steps, {}, omitted),
        results.variables(experiment, omitted),
        sorted(omitted),
        earlier=_earlier_checkpoint(stages[:-1], seed, copies, omitted) if stages[1:] else None,
    )


def _earlier_checkpoint(
    stages: list[Stage], later_seed: int, copies: int, omitted: Collection[str]
) -> Checkpoint:
    high, low = streams.replica_words([later_seed], streams.Purpose.SOURCE_TASK, range(1), 2)[0]
    stage = stages[-1]
    if 8 * copies * stage.most_records * stage.experiment.layout.kept_columns > MAX_RESULT_BYTES:
        stage = stage._replace(simulator=attrs.evolve(stage.simulator, record=()))
    return first_checkpoint([*stages[:-1], stage], int(high) << 64 | int(low), copies, omitted)


def on_stored_engine(simulator: Any, stored: Checkpoint) -> Any:
    """The simulator with the stored `engine` setting, if its own allows the engine that ran."""
    if simulator.engine not in ("auto", stored.notes["engine"]):
        return simulator
    setting = json.loads(stored.notes["experiment"])["settings"]["engine"]
    if isinstance(setting, dict):
        setting = Diffusion(**setting["settings"])
    return simulator if setting == simulator.engine else attrs.evolve(simulator, engine=setting)


def changes(stored: Checkpoint, new: Checkpoint) -> list[str]:
    """What keeps the new experiment from going on where the stored one is. Its steps may grow."""
    then, now = (upgrade(json.loads(c.notes["experiment"]))["settings"] for c in (stored, new))
    if now["steps"] > then["steps"]:
        now["steps"], now["record"] = then["steps"], then["record"]
    return list(differences(then, now))


def continued(stage: Stage, stored: Checkpoint, new: Checkpoint) -> Checkpoint:
    """The stored replicas in the new experiment: their records, and its later ones."""
    old, steps = stored.schedule["step"], new.schedule["step"]
    later = steps[steps > old[-1]]
    values = dict(stored.values)
    for name, rows in stored.values.items() if len(later) else ():
        if stored.variables[name].recorded:
            room = np.full((len(rows), len(later), *rows.shape[2:]), np.nan)
            values[name] = np.concatenate([rows, room], axis=1)
        elif name == "status":
            values[name] = np.where(rows == "completed", "unfinished", rows)
    plugins = json.loads(stored.notes["plugins"]) | json.loads(new.notes["plugins"])
    omitted = sorted({*stored.omitted, *new.omitted})
    held = {name: stored.variables[name] for name in values}
    return attrs.evolve(
        new,
        notes=stored.notes | new.notes | {"plugins": json.dumps(plugins)},
        schedule=results.schedule(stage.experiment, np.append(old, later), stored.state, omitted),
        variables=held | results.variables(stage.experiment, omitted),
        omitted=omitted,
        values=values,
        state=stored.state,
        earlier=stored.earlier or new.earlier,
    )
