"""Which step sizes work: one to suggest, the largest that the flow describes, and a warning."""

import contextlib
import math
from typing import Any

import numpy as np

from ..._model.neuron import Model
from ..._model.teacher import StudentNoise
from ..._spec.arrays import Arrays, Reals
from ..._spec.checks import whole
from ..._spec.limits import MAX_BATCH
from ..._spec.update_rule import size_at
from .._answers import NoAnswerError, checked_level
from .._gaussian.quadrature import remembered
from .basin import median_passer, passage_times
from .flow import Path, Point, drawn_overlaps, median_start, spherical_steps, typical_start
from .landscape import Landscape, closed_form, landscape_of, velocity_from_slopes
from .law import Law, Pair, Quadrature, law_of, loss_slope

_DELAY = 1.25  # how much longer than the plain flow the corrected flow may take
_STABLE = 0.2  # step size × curvature; gradient descent is unstable from 2
_FEWEST_STEPS = 100
_NEXT_TERM = 0.25  # of the first, beyond which the drift is not trusted
_MOST_RELAXATIONS = 1000  # for a run of unknown length
_BEND = 0.5  # step size × curvature; gradient descent overshoots from 1, and diverges from 2
_HALFWAY = 0.5


def suggest_step_size(model: Model, start: object, *, batch: int = 1, level: float = 0.9) -> float:
    """A constant step size s (not δ = d·s) with which SGD from `start` should reach `level`.

    It is a rule of thumb: the largest step that meets two conditions. Its drift delays the flow by
    at most a quarter, on the way to halfway between the level and 1. And it is small against the
    loss's curvature.

    Args:
        model: The model.
        start: An initializer, or overlaps (m₁, m₂). Where only some of its starts recover, the
            step size is for a typical one of those.
        batch: The samples in a step.
        level: The m₁ that counts as recovered.

    Returns:
        The step size.

    Example:
        >>> model = Model("hermite3", d=1000, lam=1.0, eta=0.45)
        >>> print(f"{theory.suggest_step_size(model, PCA(samples=10_000)):.0e}")
        1e-07
    """
    landscape, level = landscape_of(model), checked_level(level)
    batch = whole("batch", batch, 1, MAX_BATCH)
    point = _start_to_tune(model, landscape, start, level)
    reached = abs(point[0]) if landscape.law.sign_blind else point[0]
    if reached > 0.999:  # nothing is left to learn, so take a step that would come back here
        point, reached = (math.copysign(0.99, point[0]), 0.0), 0.99
    goal = (1 + max(level, reached)) / 2
    plain = Path(landscape, point).passage(goal)
    if plain == math.inf:
        goal, plain = level, Path(landscape, point).passage(level)
    if plain in (0, math.inf):
        outcome = "never reaches" if plain else "does not climb far above"
        raise NoAnswerError(
            f"no step size can be suggested: from (m1, m2) = ({point[0]:.3g}, {point[1]:.3g}) the "
            f"population flow itself {outcome} m1 = {level:g}. Try another start or level."
        )
    # Independent of d, the drift has the strength δ/2b. The spike adds λ to E|a|² = d.
    per_step = (model.d + model.lam) / (2 * batch)
    visited = Path(landscape, point).at(np.linspace(0, plain, 33))
    high = per_step * min(_STABLE / _curvature(landscape, visited), plain / _FEWEST_STEPS)

    def works(strength: float) -> bool:
        return Path(landscape, point, strength).passage(goal, _DELAY * plain) < math.inf

    # A drift whose rate times the path's duration exceeds 1,000 is certainly too strong.
    noise = landscape.mean_square_slope(landscape.at(*visited)).mean()
    low = high = min(high, 1e3 / (noise * plain))
    for _ in range(60):
        if works(low):
            break
        low, high = low / 8, low
    else:
        raise NoAnswerError("no step size can be suggested: the start is on the edge of the basin")
    while high > 1.05 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if works(middle) else (low, middle)
    return float(low / per_step)


def _start_to_tune(model: Model, landscape: Landscape, start: object, level: float) -> Point:
    """The typical start or, if that fails, the median of the drawn ones that recover."""
    drawn = drawn_overlaps(model, start)
    try:
        point = typical_start(model, start, drawn)
    except NoAnswerError:  # a plugin's start has no known limit
        point = median_start(drawn)
    if Path(landscape, point).passage(level) < math.inf:
        return point
    times = passage_times(landscape, drawn, level, model.d)
    return median_passer(drawn, times) if np.isfinite(times).any() else point


def _curvature(landscape: Landscape, visited: Reals) -> float:
    """The largest rate at which the velocity changes with position, along a path."""
    step = 1e-4
    m1, m2 = (1 - 2 * step) * visited
    points = (m1, m2), (m1 + step, m2), (m1, m2 + step)
    here, *near = (np.array(landscape.velocity(landscape.at(*point))[:2]) for point in points)
    return float(np.sqrt(np.square(near - here).sum((0, 1))).max()) / step


def _moments(model: Model, points: Reals, size: float, batch: int) -> tuple[Reals, Reals, Reals]:
    """E[x], E[x²] and the variance of a step along v₀, at each column (m₁, m₂).

    Renormalising divides the overlaps by √(1 + x), where x = d·(s/b)²·Σ(∂ℓ/∂u)² is the squared
    length of a step. The drift takes 1 − E[x]/2 for that. The next term is (3/8)·E[x²], which rare
    large gradients can make as large.
    """
    law = law_of(model)
    variance, pair = law.noise_variance, Pair(law, *points)
    noise = model.noise
    kurtosis = 3 + (6 / max(noise.dof - 4, 0.1) if isinstance(noise, StudentNoise) else 0)

    def integrand(u: Reals, w: Reals) -> Reals:
        clean, per_noise = loss_slope(law, u, w)
        signal, noisy = clean * clean, variance * per_noise * per_noise
        second = signal + noisy
        fourth = signal * signal + 6 * signal * noisy + kurtosis * noisy * noisy
        return np.array([second, fourth, second * w * w, second * w * u, second * u * u])

    second, fourth, ww, wu, uu = Quadrature(law, 8).expectation(integrand, pair)
    scale = model.d * (size / batch) ** 2
    along = size**2 / batch * (ww - 2 * pair.m1 * wu + pair.m1**2 * uu)
    return scale * batch * second, scale**2 * batch * (fourth + (batch - 1) * second**2), along


def largest_trusted(model: Model, start: Point, batch: int, level: float) -> float:
    """The largest step size at which the flow with its drift describes SGD from this start."""
    landscape = landscape_of(model)
    path = Path(landscape, start, tolerance=1e-6)
    time = path.passage(level)
    visited = path.at(np.linspace(0, time, 5) if time < math.inf else np.zeros(1))
    first, second, _ = _moments(model, visited, 1.0, batch)
    next_term = np.max(0.75 * second / np.maximum(first, 1e-300))  # it grows as the size squared
    bending = _curvature(landscape, visited) / _BEND
    return 1 / max(math.sqrt(next_term / _NEXT_TERM), bending, 1e-300)


def noise_reach(model: Model, point: Point, size: float, batch: int, times: Reals) -> Reals:
    """About how far SGD's noise takes an overlap from the flow's path, within each time."""
    first, second, along = (x.item() for x in _moments(model, np.c_[list(point)], size, batch))
    if not first:
        return np.zeros_like(times)
    variance = max(along + point[0] ** 2 * (second - first**2) / 4, 0)  # of one step
    # The drift shrinks what noise has added, as in an Ornstein–Uhlenbeck process, whose largest
    # excursion then grows with the logarithm of the time.
    relaxations = np.minimum(first * times / size, _MOST_RELAXATIONS)
    return np.sqrt(variance / first * -np.expm1(-relaxations) * (1 + np.log1p(relaxations)))


def cautions(model: Any, optimizer: Any, steps: int, drawn: Arrays) -> list[str]:
    """What a run should warn of, given m1 and m2 of the starts that it drew. It never raises."""
    # Whatever theory cannot treat may still be simulated, so any failure here means silence.
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        starts = np.column_stack([drawn["m1"], drawn["m2"]])
        starts = starts[np.isfinite(starts).all(1)]
        if steps and len(starts):
            return _swamped_signal(model, optimizer, steps, starts)
    return []


def _swamped_signal(model: Model, optimizer: Any, steps: int, starts: Reals) -> list[str]:
    law, d, pieces = law_of(model), model.d, spherical_steps(model, optimizer)
    first, last = size_at(pieces, 0), size_at(pieces, steps - 1)
    checks = [
        ("the start", _representative(law, d, starts), first),
        (f"m1 = {_HALFWAY}", (_HALFWAY, 0.0), min(first, last)),  # a schedule may shrink in time
    ]
    for where, place, size in checks:
        ratio = _ratios(law, place) * (size * d / optimizer.batch)
        if 1 < ratio.min() < math.inf:  # without any signal, no step size would do better
            return [
                f"the step size {size:.3g} is too large: near {where}, the drift from "
                f"renormalising is about {ratio[0]:.3g} times the signal, so a failure to recover "
                f"would say nothing about the model. Use less than {size / ratio[0]:.2g} or a "
                "larger batch; theory.suggest_step_size and `spikesim analyze` suggest a step size."
            ]
    return []


def _ratios(law: Law, place: tuple[float, ...]) -> Reals:
    """Drift over signal, here and a little further out, in case this place is a fixed point."""
    settings = law.identities, law.lam, law.eta1, law.noise_variance, law.square_loss
    key = "swamping", settings, place
    return remembered(key, lambda: _drift_over_signal(law, *np.outer(place, [1, 1.25])))


def _representative(law: Law, d: int, starts: Reals) -> tuple[float, ...]:
    """The start of median |m₁|, moved away from the origin and the rim, where signals vanish."""
    start = starts[np.argsort(np.abs(starts[:, 0]))[len(starts) // 2]]
    chance = 1 / math.sqrt(d)  # noise soon gives any start an overlap of this order
    if law.one_dimensional:
        start = np.array([math.copysign(max(abs(start[0]), chance), start[0]), 0])
    elif np.hypot(*start) < min(4 * chance, _HALFWAY):  # a random start falls on the slow line
        start = max(np.hypot(*start), chance) * np.array([law.eta2, -law.eta1])
    start = start * min(1, 0.75 / np.hypot(*start))
    return tuple(float(f"{overlap:.3g}") for overlap in start)  # so that a sweep's cells share it


def _drift_over_signal(law: Law, m1: Reals, m2: Reals) -> Reals:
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
    radius = np.hypot(m1, m2)
    # Where the spike attracts, a point orthogonal to it feels no pull, but chance soon gives one.
    outwards = -law.lam * slopes[0] * radius * (np.abs(pair.spike) < radius / 2)
    return square / 2 * radius / np.maximum(np.hypot(v1, v2), outwards)
