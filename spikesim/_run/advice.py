"""What a run tells its user, before and after."""

import shlex
from typing import Any

import numpy as np

from .._engines.tracker import DIVERGED
from .._model.activation import formula_of
from .._model.probing import GRID
from .._model.problem import changed_law
from .._plugins.registry import source_of
from .._spec.arrays import Flags, Integers
from .._spec.errors import SpikesimError
from .._spec.update_rule import moves
from .._storage import Writer
from ..theory._neuron.step_size import cautions
from .ensemble import Ensemble


def before_training(ensemble: Ensemble, started: Integers) -> list[str]:
    experiment, starts = ensemble.experiment, ensemble.tracker.current[started]
    starts = starts[np.isfinite(starts[:, 0])]
    if not len(starts):
        return []
    flat = moves(experiment.rule.sizes) and _without_slope(experiment.model)
    if flat or not experiment.layout.single_neuron:
        return flat or []
    arrays = experiment.layout.split(starts)
    return cautions(experiment.model, experiment.optimizer, ensemble.steps, arrays)


def _without_slope(model: Any) -> list[str]:
    if (student := model.activation) is None:
        return []
    if (formula := formula_of(student)) and formula[0] != "sign":
        return []
    with np.errstate(all="ignore"):
        if changed_law(model) or student.derivative(GRID).any():
            return []
    return [
        f"{source_of(student)} is flat between its jumps, so its gradient is zero and SGD will not "
        "move. If it is a table, interpolate in it."
    ]


def divergence(ensemble: Ensemble, known: Flags) -> str | None:
    diverged = (ensemble.tracker.status == DIVERGED) & ~known
    if not diverged.any():
        return None
    problem = ensemble.experiment.problem
    link = getattr(problem.distribution.teacher, "link", None)
    functions = problem.student.activation, link, problem.objective.loss
    custom = dict.fromkeys(source_of(f) for f in functions if callable(f) and not formula_of(f))
    suspects = "".join(f", or check that {source} never returns NaN" for source in custom)
    return (
        f"{diverged.sum()} of {len(diverged)} replicas blew up, the first at step "
        f"{ensemble.tracker.steps_done[diverged].min():,}, and have the status 'diverged'. "
        f"Lower the step size{suspects}."
    )


def after_signal(simulator: Any, writer: Writer | None) -> str:
    if writer is None:
        return "interrupted. With out=, a run is saved as it goes and can be resumed."
    path = writer.path
    if writer.keeps_older_result:
        return f"interrupted before anything was computed, so {path} is as it was."
    try:
        simulator.from_json(simulator.to_json())
        how = f"spikesim resume {shlex.quote(str(path))}"
    except SpikesimError:
        how = "run the script again with if_exists='resume'"
    return f"interrupted, and saved in {path}. To go on: {how}"
