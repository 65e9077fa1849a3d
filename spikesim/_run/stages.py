"""An experiment as a list of stages: their first checkpoint, and going on from a saved one."""

import json
from typing import Any, NamedTuple

import attrs

from .._compile import streams
from .._engines import lazy
from .._engines.choice import check_engine_memory, choose, name_of
from .._engines.engine import Declaration
from .._engines.jax import is_traced, with_symmetry_settled
from .._model.problem import BaseModel, blocked_law, task_of
from .._plugins.registry import plugin_versions
from .._spec.description import describe, running
from .._spec.errors import SettingError
from .._spec.limits import MAX_RESULT_BYTES
from .._storage import Checkpoint
from .._storage.names import RESERVED_NAMES
from .._training.carrying import with_directions_of
from .._training.earlier import earlier_stage, keeps_set, on_shared_directions
from .._training.experiment import Experiment, frame_needed
from .._training.held_out import without_held_out
from .._training.initializers import PCA
from .._training.population import OnFreshData
from .._training.schedules import Every, Schedule, most_records, record_steps
from . import frozen_neurons, results

# A loss costs about width³ operations. Beyond this width, 500 of them take longer than most runs.
_WIDE, _WIDE_INTERVALS = 100, 20


class Stage(NamedTuple):
    simulator: Any
    experiment: Experiment
    engine: Declaration
    engine_reason: str

    @property
    def record(self) -> Schedule:
        """As given. The default is thinner where a wide network's loss was not asked for."""
        simulator, experiment = self.simulator, self.experiment
        unasked = experiment.layout.why_loss and experiment.observers[len(simulator.observers) :]
        if simulator.record is None and unasked and experiment.problem.student.width > _WIDE:
            return Every(max(-(-simulator.steps // _WIDE_INTERVALS), 1))
        return simulator.record

    @property
    def most_records(self) -> int:
        return most_records(self.record, self.simulator.steps)


def _in_directions_of(model: BaseModel, part: Any) -> Any:
    """A part may draw the samples of another model."""
    name = "source" if isinstance(part, PCA) else "model"
    other = getattr(part, name) if isinstance(part, PCA | OnFreshData) else None
    if other is None or (shifted := with_directions_of(model, other)) is other:
        return part
    return attrs.evolve(part, **{name: shifted})


def stage_of(simulator: Any, frame_axes: int = 0, shares_set: bool = False) -> Stage:
    model = simulator.model
    given = simulator.initializer, *simulator.observers
    start, *observers = (_in_directions_of(model, part) for part in given)
    parts = model, start, simulator.optimizer, tuple(observers)
    with running(simulator):
        experiment = with_symmetry_settled(Experiment(*parts, frame_axes, simulator.steps))
        if name := min(RESERVED_NAMES.intersection(experiment.layout.offsets()), default=""):
            raise SettingError(f"the result already has a variable {name!r}: rename the metric")
        if shares_set:
            return _on_shared_set(simulator, experiment)
        return Stage(simulator, experiment, *choose(experiment, name_of(simulator.engine)))


def _on_shared_set(simulator: Any, experiment: Experiment) -> Stage:
    """Each engine draws a set in its own way, and only the lazy one can hand it on."""
    reason = "its stages train on one finite set"
    if simulator.engine not in ("auto", "lazy") or is_traced(experiment):
        refusal = "it is written in JAX" if is_traced(experiment) else "it names another engine"
    elif not (refusal := lazy.refusal(experiment) or ""):
        return Stage(simulator, experiment, lazy.ENGINE, reason)
    raise SettingError(
        f"same_set needs NumPy's lazy engine, and a stage cannot use that, because {refusal}. "
        "Change that stage, or leave out same_set."
    )


def stages_of(simulator: Any) -> list[Stage]:
    """From the first to the simulator's own. None trains on rows that a later one holds out."""
    chain = [simulator]
    while earlier := earlier_stage(chain[0].initializer):
        chain.insert(0, without_held_out(earlier, chain))
    axes = [frame_needed(stage.model, stage.observers) for stage in chain]
    for number in reversed(range(len(chain) - 1)):
        earlier = chain[number]
        if (model := with_directions_of(simulator.model, earlier.model)) is not earlier.model:
            earlier = attrs.evolve(earlier, model=model)
        chain[number] = on_shared_directions(earlier, chain[number + 1], max(axes))
    # A stage keeps track of the directions that one before it trained, and one after it needs.
    kept = (min(max(axes[: k + 1]), max(axes[k:])) for k in range(len(chain)))
    keeps = [keeps_set(stage.initializer) for stage in chain]
    return list(map(stage_of, chain, kept, map(max, keeps, [*keeps[1:], False])))


def check_sizes(stages: list[Stage], replicas: int) -> None:
    last = stages[-1]
    columns = last.experiment.layout.kept_columns
    results.check_size(last.experiment, replicas, last.most_records, columns, last.simulator.steps)
    for stage in stages:
        whole_row = stage.experiment.layout.columns
        results.check_size(stage.experiment, replicas, 2, whole_row, stage.simulator.steps)
        check_engine_memory(stage.experiment, stage.engine, replicas)
        frozen_neurons.check_kernel_size(stage.experiment)


def first_checkpoint(stages: list[Stage], seed: int, copies: int) -> Checkpoint:
    """Of no replica yet. The file is to hold `copies` replicas, over all its cells."""
    simulator, experiment, engine, reason = stages[-1]
    notes = {
        "engine": engine.name,
        "seed": str(seed),
        "experiment": json.dumps(describe(simulator)),
        "plugins": json.dumps(plugin_versions(simulator)),
        "headline": experiment.layout.headline,
        "task_digest": task_of(experiment.model),
    }
    if_any = {
        "blocked_law": blocked_law(experiment.model),
        "engine_reason": reason,
        "training_basis": experiment.coordinates,
    }
    notes |= {name: note for name, note in if_any.items() if note}
    level = experiment.passage.level if experiment.passage else None
    steps = record_steps(stages[-1].record, simulator.steps)
    return Checkpoint(
        results.settings(experiment, simulator.steps),
        notes,
        list(level) if isinstance(level, tuple) else level,
        results.schedule(experiment, steps, {}),
        results.variables(experiment),
        earlier=_earlier_checkpoint(stages[:-1], seed, copies) if stages[1:] else None,
    )


def _earlier_checkpoint(stages: list[Stage], later_seed: int, copies: int) -> Checkpoint:
    high, low = streams.replica_words([later_seed], streams.Purpose.SOURCE_TASK, range(1), 2)[0]
    stage = stages[-1]
    if 8 * copies * stage.most_records * stage.experiment.layout.kept_columns > MAX_RESULT_BYTES:
        stage = stage._replace(simulator=attrs.evolve(stage.simulator, record=()))
    return first_checkpoint([*stages[:-1], stage], int(high) << 64 | int(low), copies)
