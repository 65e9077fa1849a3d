"""Absolute moments of the label noise."""

import math

from scipy.special import poch

from ..._errors import SettingError
from ..._model import Model, StudentNoise


def noise_moments(model: Model) -> tuple[float, float, float]:
    """E|ε|², E|ε|⁴ and E|ε|⁵."""
    std = model._noise_std
    dof = model.noise.dof if isinstance(model.noise, StudentNoise) and std else math.inf
    if dof <= 5:
        raise SettingError(
            "engine='diffusion' needs label noise with a finite fifth moment, but StudentNoise "
            f"has dof = {dof:g}. Renormalising squares the noise, and sums of those squares are "
            "then too far from Gaussian. Use dof > 5, or engine='reduced'."
        )

    def moment(power: int) -> float:
        half = power / 2
        normal = std**power * 2**half * math.gamma(half + 0.5) / math.sqrt(math.pi)
        if dof == math.inf:
            return normal
        return normal * float((dof / 2 - 1) ** half / poch(dof / 2 - half, half))

    return moment(2), moment(4), moment(5)
