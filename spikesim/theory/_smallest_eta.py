"""How well the spike must be aligned with the target for pre-training to pay."""

import math
from typing import TYPE_CHECKING

import attrs
import numpy as np

from .._checks import real, whole
from .._limits import MAX_STEPS
from .._model import Model
from ._drift import drift_strengths
from ._flow import Path, checked_level
from ._law import NoAnswerError, law_of
from ._loss import landscape_of
from ._pca import pca_overlap
from ._symmetry import sign_blind

if TYPE_CHECKING:
    from .._optimizers import Optimizer


def smallest_eta(
    model: Model,
    samples: int,
    time: float,
    optimizer: "Optimizer | None" = None,
    *,
    level: float = 0.9,
) -> float:
    """The smallest η₁ for which the flow from the limiting PCA start reaches `level` by `time`.

    PCA has `samples` unlabelled samples and the sign v̂·v > 0. The model's own eta is ignored. An
    optimizer adds its drift. η₁ is scanned in steps of 0.05 and then bisected to 1e-7.
    """
    absolute, level = sign_blind(law_of(model)), checked_level(level)
    samples, time = whole("samples", samples, 1, MAX_STEPS), real("time", time, 0)
    overlap = float(pca_overlap(model.lam, model.d / samples))
    if not overlap:
        raise NoAnswerError(
            f"PCA does not find the spike, whatever eta is: with {samples} samples it needs "
            f"lam > {math.sqrt(model.d / samples):.4g}, not lam = {model.lam:g}"
        )
    strengths = drift_strengths(model, optimizer)

    def recovers(eta: float) -> bool:
        landscape = landscape_of(attrs.evolve(model, eta=eta))
        start = overlap * eta, overlap * landscape.law.eta2
        return Path(landscape, start, strengths, 1e-9).passage(level, absolute, time) <= time

    high = next(filter(recovers, np.linspace(0, 1, 21).tolist()), None)
    if high is None:
        raise NoAnswerError(
            f"no eta lets the flow reach m1 = {level:g} by time {time:g} from PCA on {samples} "
            "samples: allow more time or more samples"
        )
    low = max(high - 0.05, 0)
    while high - low > 1e-7:
        middle = (low + high) / 2
        low, high = (low, middle) if recovers(middle) else (middle, high)
    return high
