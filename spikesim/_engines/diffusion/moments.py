"""Moments of one sample's gradient at a point, by quadrature.

A point is (m₁, m₂, q) = (cos α, sin α·cos φ, sin α·sin φ). Kinks make the moments singular only at
the poles α = 0 and π, and in these polar coordinates they are smooth there too.

The gradient is (G + H·ε)·t, where ε is the label noise and t = (A, F) holds the features along the
directions in which α and φ grow. No moment here depends on d, the noise or the optimizer.
"""

import math

import numpy as np

from ...theory._quadrature import Quadrature, loss_slope
from ..tables import Reals

FACTORS = 10  # copies of the activation in |G|⁵

# A name lists the factors; T4 is |t|⁴. A moment with a single F is divided by sin φ.
GA, GF = 0, 1
GG, GGAA, GGAF, GGFF = 2, 3, 4, 5
HH, HHAA, HHAF, HHFF = 6, 7, 8, 9
GGGA, GGGF, GHHA, GHHF = 10, 11, 12, 13
GGGG, GGHH, HHHH = 14, 15, 16
GGGG_T4, GGHH_T4, HHHH_T4 = 17, 18, 19
G_TAIL, H_TAIL = 20, 21  # ln of E|G|⁵/(E G⁴)^(5/4), and likewise for H
COUNT = 24  # whole vector packs

POWER_OF_G = np.array([1, 1, 2, 2, 2, 2, 0, 0, 0, 0, 3, 3, 1, 1, 4, 2, 0, 4, 2, 0, 0, 0, 0, 0])


def moments_at(quadrature: Quadrature, alpha: float, cos_phi: float) -> Reals:
    law, cos, sin = quadrature.law, math.cos(alpha), math.sin(alpha)
    sin_phi_squared = 1 - cos_phi * cos_phi
    # Cholesky's factor of the covariance of (u, A, F), over standard normals x, −z and a third.
    along = law.eta1 * cos + law.eta2 * sin * cos_phi
    across = law.eta2 * cos * cos_phi - law.eta1 * sin
    variance = 1 + law.lam * along**2
    std, own = math.sqrt(variance), math.sqrt(1 + law.lam * across**2 / variance)
    pull = law.lam * along / std
    third = 1 + law.lam * law.eta2**2 * sin_phi_squared / (variance * own**2)

    rule = quadrature.nodes(np.array([std]), math.atan2(sin * own, cos * std - sin * pull * across))
    x, weights = rule.x[:, None], rule.x_weights[:, None] * rule.z_weights
    a = pull * across * x - own * rule.z
    f = law.eta2 * (law.lam * across / (variance * own) * rule.z - pull * x)
    aa, af, ff = a * a, a * f, sin_phi_squared * f * f + third
    t4 = (aa + ff) ** 2 + third * (4 * ff - 2 * third)

    g, h = np.broadcast_arrays(*loss_slope(law, std * x, rule.w))
    gg, hh = g * g, h * h
    products = [
        (g, [a, f]),
        (gg, [None, aa, af, ff]),
        (hh, [None, aa, af, ff]),
        (g * gg, [a, f]),
        (g * hh, [a, f]),
    ]
    found = [mean for values, others in products for mean in _means(weights * values, others)]
    fourth = [weights * gg * gg, weights * gg * hh, weights * hh * hh]
    found += [_means(weighted, [other])[0] for other in (None, t4) for weighted in fourth]
    for weighted, values in (fourth[0], g), (fourth[2], h):
        total, fifth = _means(weighted, [None, np.abs(values)])
        found.append(math.log(fifth) - 1.25 * math.log(total) if fifth > 0 else 0.0)
    return np.pad(found, (0, COUNT - len(found)))


def _means(weighted: Reals, factors: list[Reals | None]) -> list[float]:
    # Not by BLAS, whose sums depend on its threads.
    return [weighted.sum() if f is None else np.einsum("ij,ij", weighted, f) for f in factors]


def sizes(moments: Reals) -> Reals:
    """For each moment, in the last axis, the size against which its error counts."""
    second, fourth = moments[..., GG], moments[..., GGGG]
    mixed = np.sqrt(moments[..., GGHH] * moments[..., HH])
    found = np.abs(moments)
    found[..., GA : GF + 1] = np.sqrt(second)[..., None]
    found[..., GGAF], found[..., HHAF] = moments[..., GGAA], moments[..., HHAA]
    found[..., GGGA : GGGF + 1] = np.sqrt(second * fourth)[..., None]
    found[..., GHHA : GHHF + 1] = mixed[..., None]
    found[..., G_TAIL:] = 1.0
    return found
