"""Moments of one sample's gradient at a point, by quadrature.

A point is (m₁, m₂, q) = (cos α, sin α·cos φ, sin α·sin φ). Kinks make the moments singular only at
the poles α = 0 and π, and in these polar coordinates they are smooth there too.

The gradient is (G + H·ε)·t, where ε is the label noise and t = (A, F) holds the features along the
directions in which α and φ grow. No moment here depends on d, the noise or the optimizer.
"""

import math
from typing import Any

import numpy as np

from ..._compile.abi import Function, evaluate
from ..._compile.jit import Kernel, inline
from ..._compile.simd import address
from ..._spec.arrays import Reals
from ...theory._quadrature import Quadrature
from ..single_neuron.neuron import Neuron, loss_slope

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


def moments_at(quadrature: Quadrature, compiled: Neuron, alpha: float, cos_phi: float) -> Reals:
    """`compiled` is the quadrature's law, with the very functions that exact steps call."""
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
    u, w = std * rule.x, np.ravel(rule.w)
    outputs = np.empty((2, len(u))), np.empty((2, len(w)))
    a = pull * across, -own
    f = -law.eta2 * pull, law.eta2 * law.lam * across / (variance * own)
    found = np.zeros(COUNT)
    parts = rule.x, rule.x_weights, *np.atleast_2d(rule.z, rule.z_weights)
    nodes = tuple(np.array(part, order="C") for part in parts)
    _sum_over_nodes((compiled, nodes, (u, w, *outputs), (a, f, sin_phi_squared, third), found))
    for tail, fourth in (G_TAIL, GGGG), (H_TAIL, HHHH):
        if found[tail] > 0:
            found[tail] = math.log(found[tail]) - 1.25 * math.log(found[fourth])
    return found


@Kernel
def _sum_over_nodes(arguments: Any) -> None:
    """A and F/sin φ are linear in (x, z), but for a part of F of variance `third`."""
    law, (xs, x_weights, zs, z_weights), (u, w, student, teacher), tangent, found = arguments
    of_a, of_f, sin_phi_squared, third = tangent
    _activate(law.student, u, student, 1)
    _activate(law.teacher, w, teacher, 0)
    for i, x in enumerate(xs):
        row = min(i, len(zs) - 1)  # the rule in z may be the same for every x
        value, slope = student[0, i], student[1, i]
        h = loss_slope(law.square_loss, 0.0, slope, 1.0, 1.0)
        for j in range(zs.shape[1]):
            z, weight = zs[row, j], x_weights[i] * z_weights[row, j]
            g = loss_slope(law.square_loss, value, slope, teacher[0, i * zs.shape[1] + j], 1.0)
            a, f = of_a[0] * x + of_a[1] * z, of_f[0] * x + of_f[1] * z
            ff = sin_phi_squared * f * f + third
            t4 = (a * a + ff) ** 2 + third * (4 * ff - 2 * third)
            gg, hh = weight * g * g, weight * h * h
            _add(found, GA, weight * g, (a, f))
            _add(found, GG, gg, (1.0, a * a, a * f, ff))
            _add(found, HH, hh, (1.0, a * a, a * f, ff))
            _add(found, GGGA, g, (gg * a, gg * f, hh * a, hh * f))
            fourth = gg * g * g, gg * h * h, hh * h * h
            _add(found, GGGG, 1.0, fourth)
            _add(found, GGGG_T4, t4, fourth)
            _add(found, G_TAIL, 1.0, (fourth[0] * abs(g), fourth[2] * abs(h)))


@inline
def _activate(function: Function, x: Reals, outputs: Reals, slopes: int) -> None:
    f, df, parameters = address(outputs[0]), address(outputs[1]), address(function.parameters)
    evaluate(function.address, address(x), f, df, len(x), parameters, slopes)


@inline
def _add(found: Reals, first: int, factor: float, terms: tuple[float, ...]) -> None:
    for offset in range(len(terms)):
        found[first + offset] += factor * terms[offset]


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
