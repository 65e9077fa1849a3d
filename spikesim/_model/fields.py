"""How the neurons' fields w·a correlate with the goals' fields e·a, under the features' covariance.

On a spectrum this says more than the cosine of w and e, which also counts the coordinates that
have almost no variance. Those are never learnt, and hardly matter to the loss.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._spec.arrays import Reals
from .problem import Problem
from .space import Space, semidefinite_root


class FieldCovariance(NamedTuple):
    """The covariance Σ = diag(variances) + rootsᵀ·roots, and the goals as it sees them.

    The methods take NumPy's arrays or JAX's. Each row is summed by itself, since BLAS rounds a row
    by how many there are.
    """

    variances: Reals  # of each coordinate of a vector
    roots: Reals  # what the spikes and the clusters' means add, as rows over the named axes
    goals: Reals  # Σe over the deviation of e·a, for each goal e, as such rows too

    def with_goals(self, weights: Any) -> Any:
        """The covariance of each neuron's field with each goal's, scaled to variance 1."""
        return _products(weights, self.goals)

    def variance(self, weights: Any) -> Any:
        """Of each neuron's field."""
        diagonal = (weights * weights * self.variances).sum(-1)
        return diagonal + (_products(weights, self.roots) ** 2).sum(-1)


@functools.lru_cache(4)  # the NumPy engine asks at every record
def field_covariance(problem: Problem, space: Space, length: int) -> FieldCovariance:
    """For vectors of this length. Without labels, the goals are the spikes."""
    law = problem.distribution
    assert space.frame is not None
    frame = space.frame[: law.frame_axes]
    variances, low_rank = law.mixture_covariance(space, length)
    root = semidefinite_root(low_rank, 1e-14 * np.abs(low_rank).max())
    assert root is not None
    roots = root.T @ frame
    goals = frame[: law.rank] if problem.objective.labelled else law.spikes @ frame
    images = goals * variances[: frame.shape[1]] + goals @ roots.T @ roots
    deviations = np.sqrt((images * goals).sum(1, keepdims=True))
    return FieldCovariance(variances, roots, images / np.where(deviations > 0, deviations, np.inf))


def _products(weights: Any, rows: Reals) -> Any:
    head = weights[..., None, : rows.shape[1]]
    return np.vecdot(head, rows) if isinstance(head, np.ndarray) else (head * rows).sum(-1)
