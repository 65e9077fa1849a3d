"""One replica's start: drawn by the initializer, or taken from where earlier training ended."""

import attrs
import numpy as np

from .._model.network import Layer
from .._model.objective import Parameters
from .._model.problem import problem_of, task_of
from .._model.source import StartSamples
from .._model.space import unit_rows
from .._spec.arrays import Reals
from .._spec.errors import SettingError
from .._spec.update_rule import moves, rule_of
from .carrying import End
from .drawing import Drawing
from .earlier import FromRun, carried_weights, check_end_fits, earlier_stage, with_chosen_signs
from .experiment import Experiment
from .held_out import in_columns_of
from .initializers import first_weights


def draw_start(
    experiment: Experiment,
    rng: np.random.Generator,
    whole: bool,
    end: End | None,
    samples: StartSamples | None,
) -> Parameters:
    """Unless they are `whole`, the weights are on the frame and at most a further axis each."""
    initializer, rule = experiment.initializer, experiment.rule
    readout, bias = experiment.problem.student.draw_readout_and_bias(rng)
    if end:
        check_end_fits(end, experiment.model)
        _check_coordinates_kept(experiment, end)
        readout = _carried(experiment, end, "readout", readout)
        bias = _carried(experiment, end, "bias", bias)
    space = experiment.space.as_whole if whole else experiment.space
    drawing = Drawing(experiment.model, space, rng, readout, bias, samples)
    if end:
        weights = carried_weights(initializer, drawing, end)
        weights, shift = in_columns_of(experiment.model, end.notes, weights)
        bias[: end.width] += shift * experiment.problem.student.has_readout
        weights = drawing.filled(weights)
    else:
        weights = first_weights(initializer, drawing)
    if rule.spherical and not all(abs(row @ row - 1) < 1e-13 for row in weights):
        if rule.sizes[0][1] == 0 and np.isfinite(weights).all():
            raise SettingError(
                "SphericalSGD would rescale these neurons while its step size is still 0. Give the "
                "steps in which they are frozen a stage of their own, or use SGD."
            )
        weights = unit_rows(weights)
    if end and np.isfinite(weights).all():
        weights = with_chosen_signs(initializer, drawing, weights, end.width)
    return Parameters(weights, readout, bias)


def _check_coordinates_kept(experiment: Experiment, end: End) -> None:
    then, now = end.coordinates, experiment.coordinates
    if {then, now} == {"random", "axes"}:
        raise SettingError(
            f"the earlier training had basis={then!r}, and this has basis={now!r}. Its weights "
            f"would meet other coordinates: give this model basis={then!r} too."
        )
    if then and now and not end.state and ("weights" not in end.finals or then == "random"):
        raise SettingError(
            "these parts depend on the whole weight vector and its coordinates, which a Dataset "
            "does not hold. Save the earlier run with out=, and give FromRun its path."
        )


def _carried(experiment: Experiment, end: End, name: str, drawn: Reals) -> Reals:
    """The readout or the bias of the earlier neurons, and then that of any further ones."""
    earlier = _earlier_values(experiment, end, name, drawn[: end.width].shape)
    if earlier is None:
        return drawn
    further, is_trained = drawn[end.width :], moves(experiment.rule.readout_sizes)
    if name == "readout" and is_trained and _is_left_out(experiment.model, name):
        further = np.zeros_like(further)  # so the output is as it was
    return np.concatenate([earlier, further])


def _earlier_values(
    experiment: Experiment, end: End, name: str, shape: tuple[int, ...]
) -> Reals | None:
    """None if they do not fit, or were never trained and this model asks for others."""
    model, student = experiment.model, experiment.problem.student
    classes = experiment.problem.distribution.classes
    has_other_classes = classes and end.notes.get("class_names", classes.spelt) != classes.spelt
    if not student.has_readout or (name == "readout" and has_other_classes):
        return None
    trained, earlier = end.of_jax_engine(name), end.finals.get(name)
    if trained is not None and trained.shape == shape:
        return trained
    if name == "readout" and "m1" in end.finals and student.width > 1 and _is_left_out(model, name):
        earlier = np.ones(1)  # a `Model`'s
    if earlier is None or np.shape(earlier) != shape:
        return None
    initializer = experiment.initializer
    if stage := earlier_stage(initializer):
        laws = (
            (getattr(law, name)[: end.width], getattr(law, f"{name}_std"))
            for law in (student, problem_of(stage.model).student)
        )
        same_task = task_of(stage.model) == task_of(model)
        if len(set(laws)) == 1 or (_is_left_out(model, name) and same_task):
            return earlier
    while stage := earlier_stage(initializer):
        if moves(getattr(rule_of(stage.optimizer, stage.model), f"{name}_sizes")):
            return earlier
        initializer = stage.initializer
    return earlier if isinstance(initializer, FromRun) else None


def _is_left_out(model: Layer, name: str) -> bool:
    fields = attrs.fields_dict(type(model))
    return all(getattr(model, key) == fields[key].default for key in (name, f"{name}_std"))
