"""What the paper's theory predicts, computed for any activation.

The paper is Jones-McCormick, Jagannath and Sen, "Provable Benefits of Unsupervised Pre-training and
Transfer Learning via Single-Index Models". A question without an answer raises `NoAnswerError`.

The symbols are those of `Model`: the neuron x has the overlap m₁ with the target v₀, and m₂ with
the rest of the spike v. The population loss is the mean loss on fresh data. Time is the sum of the
step sizes.

The *plain flow* is the gradient flow of the population loss Φ on the sphere: the limit of SGD as
its steps shrink. Only `flow`, `learning_curve` and `analyze` take networks and spectra.
"""

from ._answers import NoAnswerError
from ._any_model import analyze, flow
from ._gaussian.hermite import hermite_coefficients, information_exponent, moment_condition
from ._gaussian.pca import (
    marchenko_pastur,
    marchenko_pastur_edges,
    pca_eigenvalue,
    pca_overlap,
    pca_samples,
    pca_threshold,
)
from ._network.linear import learning_curve
from ._neuron.basin import in_basin
from ._neuron.fixed_points import fixed_points, linearization, trap_radius
from ._neuron.flow import flow_velocity, recovery_time
from ._neuron.forecast import smallest_eta
from ._neuron.landscape import population_gradient, population_loss
from ._neuron.step_size import suggest_step_size
from ._neuron.theorems import check_rectangle, sample_exponent

__all__ = [
    "NoAnswerError",
    "analyze",
    "check_rectangle",
    "fixed_points",
    "flow",
    "flow_velocity",
    "hermite_coefficients",
    "in_basin",
    "information_exponent",
    "learning_curve",
    "linearization",
    "marchenko_pastur",
    "marchenko_pastur_edges",
    "moment_condition",
    "pca_eigenvalue",
    "pca_overlap",
    "pca_samples",
    "pca_threshold",
    "population_gradient",
    "population_loss",
    "recovery_time",
    "sample_exponent",
    "smallest_eta",
    "suggest_step_size",
    "trap_radius",
]
