"""From the parameters to a row of the layout, in NumPy."""

from collections.abc import Mapping

import numpy as np

from ..._model.fields import field_covariance
from ..._model.layout import Measure
from ..._model.measures import best_cosines, subspace_overlap
from ..._model.objective import Parameters
from ..._model.source import Batch
from ..._model.space import Space
from ..._spec.arrays import Reals
from ..._spec.update_rule import moves
from ..._training.experiment import Experiment

# The arrays of a record that an outline of the weights gives. See `fill_outline`.
_OUTLINED = {
    *("m1", "m2", "q", "norm", "overlap", "spike_overlap"),
    *("alignment", "direction_alignment", "readout", "bias"),
}


def measure(
    experiment: Experiment,
    space: Space,
    trail: Parameters,
    rows: Reals,
    everything: bool,
    squares: Reals | None = None,
) -> None:
    """Fill a row for each step of the trail, but for the losses on a set.

    Without `everything`, what is costly and not the headline is left out. `squares` are the
    neurons' squared lengths, if they are known.

    No product takes several steps at once, since BLAS rounds a row by how many there are.
    """
    distribution, weights = experiment.problem.distribution, trail.weights
    arrays = experiment.layout.split(rows)
    norm = np.sqrt(np.vecdot(weights, weights) if squares is None else squares)
    inside, outside = space.split(weights)
    measured = {"norm": norm, "overlap": inside[..., : distribution.rank]} | trail._asdict()
    if experiment.layout.single_neuron:
        scale = np.where(norm > 0, 1 / norm, 0.0)
        measured["m1"], measured["m2"] = (inside[:, 0, :2] * scale).T
        beyond = np.vecdot(outside, outside) + (inside[..., 2:] ** 2).sum(-1)
        measured["q"] = np.sqrt(beyond) * scale
    if "spike_overlap" in arrays:
        measured["spike_overlap"] = (inside[..., None, :] * distribution.spikes).sum(-1)
    if "alignment" in arrays:
        goals = measured["overlap" if experiment.problem.objective.labelled else "spike_overlap"]
        measured["direction_alignment"] = best_cosines(goals, norm, _signs(experiment, trail))
        measured["alignment"] = measured["direction_alignment"].min(-1)
    is_watched = experiment.layout.first_measure == Measure.FIELD_ALIGNMENT
    if "field_alignment" in arrays and (everything or is_watched):
        fields = field_covariance(experiment.problem, space, weights.shape[-1])
        covariances, deviations = fields.with_goals(weights), np.sqrt(fields.variance(weights))
        correlations = best_cosines(covariances, deviations, _signs(experiment, trail))
        measured["field_alignment"] = correlations.min(-1)
    if everything and "block_gram" in arrays:
        measured["named"], measured["block_gram"] = space.block_grams(weights)
    wanted = set(arrays) if everything else {experiment.layout.first}
    if wanted & {"gram", "subspace_overlap"}:
        measured["gram"] = weights @ weights.mT
        if "subspace_overlap" in arrays:
            measured["subspace_overlap"] = subspace_overlap(measured["overlap"], measured["gram"])
    for name in arrays.keys() & measured.keys():
        arrays[name][...] = measured[name].reshape(arrays[name].shape)


def _signs(experiment: Experiment, trail: Parameters) -> Reals:
    """Those that count at each step. A fixed readout that is negative turns its neuron's."""
    if experiment.signs.any() and not moves(experiment.rule.readout_sizes):
        return experiment.signs * np.sign(trail.readout)[..., None]
    return experiment.signs


def measure_sets(
    experiment: Experiment, at: Parameters, sets: Mapping[str, Batch], row: Reals
) -> None:
    """`sets` has the features and labels of "train", and of "test" if there is one."""
    arrays, objective = experiment.layout.split(row), experiment.problem.objective
    for name, (features, labels) in sets.items():
        if f"{name}_loss" in arrays:
            outputs = objective.outputs(at, features)
            loss = objective.losses(outputs, features, labels).mean()
            arrays[f"{name}_loss"][...] = np.inf if np.isnan(loss) else loss
            if f"{name}_accuracy" in arrays:
                right = objective.right(outputs, labels)
                arrays[f"{name}_accuracy"][...] = right.mean()


def can_outline(experiment: Experiment, space: Space) -> bool:
    """Not if a record needs more, or if a replica may stop in a block and keep those weights."""
    stops = experiment.passage and experiment.passage.stop
    is_enough = experiment.layout.offsets().keys() <= _OUTLINED
    return is_enough and space.frame is None and not (stops or experiment.source.size)


def fill_outline(weights: Reals, out: Reals) -> None:
    """Short vectors with the same norms and overlaps: the frame's axes, and one for the rest."""
    axes = out.shape[1] - 1
    out[:, :axes], rest = weights[:, :axes], weights[:, axes:]
    np.sqrt(np.vecdot(rest, rest), out=out[:, axes])
