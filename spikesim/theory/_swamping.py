"""The renormalisation drift against the signal at a few points, without building tables."""

import numpy as np

from ._landscape import velocity_from_slopes
from ._law import Law, Pair, Reals
from ._loss import closed_form
from ._quadrature import Quadrature, loss_slope


def drift_over_signal(law: Law, m1: Reals, m2: Reals) -> Reals:
    """The drift's speed at δ/b = 1, over the plain flow's. The points must not be ±v₀."""
    pair = Pair(law, m1, m2)
    if landscape := closed_form(law):
        slopes, square = landscape.slopes(pair), landscape.mean_square_slope(pair)
    else:

        def integrand(u: Reals, w: Reals) -> Reals:
            clean, per_noise = loss_slope(law, u, w)
            return np.array([clean * u, clean * w, clean**2 + law.noise_variance * per_noise**2])

        with_u, with_w, square = Quadrature(law, 4).expectation(integrand, pair)
        beta = ((1 + pair.excess) * with_w - pair.covariance * with_u) / pair.area**2
        slopes = (with_u - beta * pair.covariance) / (1 + pair.excess), beta
    v1, v2, _ = velocity_from_slopes(pair, *slopes)
    return square / 2 * np.hypot(m1, m2) / np.hypot(v1, v2)
