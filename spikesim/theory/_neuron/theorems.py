"""The paper's theorems: whether their hypotheses hold, and the sample exponents that follow.

The paper is Jones-McCormick, Jagannath and Sen, "Provable Benefits of Unsupervised Pre-training and
Transfer Learning via Single-Index Models" (arXiv:2502.16849). The exponents without a spike are
from Ben Arous, Gheissari and Jagannath, "Online stochastic gradient descent on non-convex losses
from high-dimensional inference" (arXiv:2003.10409).
"""

import collections
import math
from typing import NamedTuple

import attrs
import numpy as np

from ..._model.activation import formula_of
from ..._model.neuron import Model
from ..._model.teacher import StudentNoise
from ..._spec.arrays import Flags, Reals
from ..._spec.checks import real
from ..._spec.errors import SettingError
from ..._spec.limits import MAX_DEGREE
from .._answers import NoAnswerError, share_of
from .._gaussian.hermite import information_exponent, moment_condition, orthonormal_coefficients
from .basin import basin_of, destinations, passage_times
from .fixed_points import fixed_points_of, linearization, trap_radius
from .flow import Path, Point, as_start, drawn_overlaps, limit_point, median_start
from .landscape import Landscape, landscape_of
from .law import Law, Values, law_of

_SIDE = 60  # grid points along m₁, and along each half of m₂
_NEAR_AXIS = np.geomspace(1e-6, 0.01, 5)  # the literal conditions fail on thin strips beside m₂ = 0
_NEAR = 1e-3  # the radius at which the basin is probed around the origin


class _Finding(NamedTuple):
    applies: bool | None  # None where theory cannot tell
    why: str
    as_printed: bool = True  # if not, a hypothesis fails, but the proof does not need it


_NO_SPIKE = _Finding(False, "it needs a spike, lam > 0")


def theorems(model: Model, objection: str | None) -> list[dict[str, object]]:
    """An `objection` is a reason why none of them applies."""
    verdicts: list[dict[str, object]] = []
    for number, (subject, _) in _THEOREMS.items():
        finding = _Finding(False, objection) if objection else _judge(model, number)
        applies, why, as_printed = finding
        if applies and formula_of(model.activation) is None:
            why += " (if f is as smooth and slow-growing as the paper asks; not checked)"
        verdict = {"applies": applies, "as_printed": applies and as_printed, "why": why}
        verdicts.append({"theorem": number, "subject": subject, **verdict})
    return verdicts


def _judge(model: Model, number: str) -> _Finding:
    """Whether the theorem with this number applies to the model."""
    try:
        return _outside_the_paper(model) or _THEOREMS[number][1](model)
    except NoAnswerError as error:
        return _Finding(None, str(error))


def _outside_the_paper(model: Model) -> _Finding | None:
    law = law_of(model)
    if not law.square_loss or law.identities[0] != law.identities[1]:
        return _Finding(False, "it needs the square loss, and the student as teacher")
    if isinstance(model.noise, StudentNoise) and model.noise.std and model.noise.dof <= 5:
        return _Finding(False, "it needs noise with a finite fifth moment, dof > 5")
    return None


def _pretraining(model: Model) -> _Finding:
    if model.lam == 0:
        return _NO_SPIKE
    rectangle = check_rectangle(model)
    if not rectangle.contains_spike:
        return _Finding(False, "no rectangle of Assumption 3.2 was found that holds the spike")
    corner = "m* = ({:.3g}, {:.3g})".format(*rectangle.m_star)
    if rectangle.holds_literally:
        why = f"Assumption 3.2 holds with {corner}, whose rectangle holds the spike"
        return _Finding(True, why)
    why = (
        f"the signs of Assumption 3.2 fail in parts of the rectangle of {corner}. But it holds the "
        "spike and lies in the basin, and the proof needs no more"
    )
    return _Finding(True, why, as_printed=False)


def _random_start(model: Model) -> _Finding:
    if model.lam == 0:
        return _NO_SPIKE
    condition = moment_condition(model.activation)
    if condition:
        return _Finding(True, "condition (1) holds, so Uniform needs >= d^2 samples")
    if condition.mean_slope or condition.mean_curvature:
        return _Finding(False, "condition (1) fails: the information exponent is below 3")
    curvature = condition.square_curvature
    return _Finding(False, f"condition (1) fails: E(f^2)'' = {curvature:.3g} is not positive")


def _trap(model: Model) -> _Finding:
    if not (slow := _random_start(model)).applies:
        return slow
    if model.eta != 1:
        return _Finding(False, "it needs the spike along the target, eta = 1")
    radius = trap_radius(model)
    return _Finding(True, f"condition (1) holds and eta = 1; the radius is {radius:.4g}")


def _transfer(model: Model) -> _Finding:
    if model.lam > 0:
        return _Finding(False, "it needs isotropic features, lam = 0")
    order = information_exponent(model.activation)
    if order == 1:
        why = "with information exponent 1, a random start needs only about d samples"
        return _Finding(False, why)
    power = f"d^(1 + {2 * (order - 2)} zeta)" if order > 2 else "d"
    return _Finding(True, f"from m1 = d^-zeta, about {power} samples suffice, up to logarithms")


_THEOREMS = {
    "3.3": ("PCA recovers", _pretraining),
    "3.4": ("slow random starts", _random_start),
    "3.5": ("a trap at m1 = 0", _trap),
    "4.2": ("transfer helps", _transfer),
}


@attrs.frozen(eq=False)
class RectangleCheck:
    """Assumption 3.2 on the rectangle m₁ ≥ m₁*, |m₂| < m₂*, judged on a grid.

    `m1_failures` and `m2_failures` hold, as rows (m₁, m₂), the grid points where the flow does not
    raise m₁, and where it does not shrink |m₂|.
    """

    m_star: tuple[float, float]
    in_basin: bool  # all of the rectangle flows to the optimum (not to −v₀), as Theorem 3.3 needs
    contains_spike: bool  # η₁ ≥ m₁* and η₂ ≤ m₂*, the theorem's other hypothesis
    m1_failures: Reals = attrs.field(repr=lambda rows: f"<{len(rows)} points>")
    m2_failures: Reals = attrs.field(repr=lambda rows: f"<{len(rows)} points>")

    @property
    def holds_literally(self) -> bool:
        return not len(self.m1_failures) and not len(self.m2_failures)


def check_rectangle(model: Model, m_star: tuple[float, float] | None = None) -> RectangleCheck:
    """Whether the plain flow recovers the target from a whole rectangle of overlaps.

    This is the paper's Assumption 3.2. Its literal conditions are that the flow, −∇Φ, raises m₁ and
    shrinks |m₂| everywhere in the rectangle.

    Without `m_star` it searches for the largest rectangle from which the flow reaches the optimum.
    It prefers one that contains the spike, and then one where the literal conditions hold.

    Args:
        model: A `Model`.
        m_star: The corner of the rectangle m₁ ≥ m₁*, |m₂| < m₂*.

    Returns:
        An object with `m_star` and the verdicts `in_basin` (all of the rectangle flows to the
        optimum), `contains_spike` and `holds_literally`. Its `m1_failures` and `m2_failures` have a
        row (m₁, m₂) for each grid point where the flow does not raise m₁, or shrink |m₂|.

    Example:
        >>> check = theory.check_rectangle(Model("hermite3", d=1000, lam=1.0, eta=0.45))
        >>> check.in_basin, check.holds_literally
        (True, False)
    """
    landscape = landscape_of(model)
    if m_star is not None:
        return _check(landscape, _corner(m_star))
    for corner in _candidates(landscape):
        if (check := _check(landscape, corner)).in_basin:
            return check
    raise NoAnswerError("no rectangle m1 >= m1*, |m2| < m2* lies in the basin of the optimum")


def _corner(m_star: tuple[float, float]) -> tuple[float, float]:
    try:
        m1, m2 = m_star
    except (TypeError, ValueError):
        raise SettingError(f"m_star must be a pair (m1, m2), not {m_star!r}") from None
    if real("m_star's m1", m1, -1, 1) == 1:
        raise SettingError("m_star's m1 must be below 1, or the rectangle holds only the optimum")
    return float(m1), real("m_star's m2", m2, 0, 1, above=True)


def _grid(columns: Reals, heights: Reals) -> tuple[Reals, Reals]:
    """Rows at ± each height. Points beyond the disc are moved to just inside its rim."""
    m1, m2 = np.meshgrid(columns, np.concatenate([-heights[::-1], heights]))
    rim = np.sqrt((1 - m1) * (1 + m1)) * (1 - 1e-9)
    return m1.ravel(), np.clip(m2, -rim, rim).ravel()


def _failures(landscape: Landscape, m1: Reals, m2: Reals) -> tuple[Flags, Flags]:
    v1, v2, _ = landscape.velocity(landscape.at(m1, m2))
    return v1 <= 0, (np.sign(m2) * v2 >= 0) & (m2 != 0)


def _contains_spike(landscape: Landscape, m1: Values, m2: Values) -> Flags:
    law = landscape.law
    return np.logical_and(law.eta1 >= m1, law.eta2 <= m2) & (law.lam > 0)


def _check(landscape: Landscape, corner: tuple[float, float]) -> RectangleCheck:
    heights = corner[1] * np.concatenate([_NEAR_AXIS, np.linspace(0, 1 - 1e-9, _SIDE)[1:]])
    columns = corner[0] + (1 - corner[0]) * np.linspace(0, 0.999, _SIDE)
    m1, m2 = _grid(columns, heights)
    points = np.column_stack([m1, m2])
    failures = (np.unique(points[failed], axis=0) for failed in _failures(landscape, m1, m2))
    inside = bool((destinations(landscape, m1, m2) == 0).all())
    return RectangleCheck(corner, inside, bool(_contains_spike(landscape, *corner)), *failures)


def _candidates(landscape: Landscape) -> list[tuple[float, float]]:
    """The best few corners, by one grid over the half disc."""
    law, even = landscape.law, np.arange(1, 50) / 50
    columns = np.union1d(even, [law.eta1] if 0 < law.eta1 < 1 else [])
    heights = np.union1d([*_NEAR_AXIS, *even, 1], [law.eta2] if law.eta2 > 0 else [])
    m1, m2 = _grid(columns, heights)

    def throughout(good: Flags) -> Flags:
        """For each corner, whether all grid points of its rectangle are good."""
        lower, upper = good.reshape(2, len(heights), len(columns))
        good = np.logical_and.accumulate(lower[::-1] & upper, 0)
        return np.logical_and.accumulate(good[:, ::-1], 1)[:, ::-1]

    inside = throughout(destinations(landscape, m1, m2) == 0)
    literal = throughout(~np.logical_or(*_failures(landscape, m1, m2)))
    left, top = np.meshgrid(columns, heights)
    inside &= top > _NEAR_AXIS[-1]
    widths = np.diff(columns, append=1) * np.minimum(top, np.sqrt(1 - left * left))
    area = np.cumsum(widths[:, ::-1], 1)[:, ::-1]
    keys = -top, area.round(12), literal, _contains_spike(landscape, left, top)
    best = np.lexsort([key[inside] for key in keys])[::-1][:5]
    return list(zip(left[inside][best].tolist(), top[inside][best].tolist(), strict=True))


_Rate = tuple[float, str]  # an exponent, and its basis


@attrs.frozen
class SampleExponent:
    """Recovery takes about d^value labelled samples, up to logarithms. Infinity means never.

    `share` is the share of the drawn starts that have this exponent. `basis` names the theorem
    that says so, or says that it is a heuristic, and tells of the other starts.
    """

    value: float
    basis: str
    share: float = 1.0

    def __float__(self) -> float:
        return self.value


def _signal_order(law: Law) -> int:
    """The lowest power of the covariance in the loss at the origin."""
    student = orthonormal_coefficients(law.student, MAX_DEGREE)
    teacher = orthonormal_coefficients(law.teacher, MAX_DEGREE, law.teacher_std)
    shared = np.flatnonzero((student != 0)[1:] & (teacher != 0)[1:])
    if not len(shared):
        raise NoAnswerError("student and teacher share no Hermite term, so there is no signal")
    return int(shared[0]) + 1


def sample_exponent(model: Model, start: object) -> SampleExponent:
    """The predicted exponent of d in the labelled samples to recover, with a tuned step size.

    For an `information_exponent` k ≥ 2 and a starting overlap of order d^−ζ, it is 1 + 2ζ(k − 2).
    It is infinite if the flow leads away from the optimum.

    `Uniform` has ζ = ½, and `Transfer` its own `zeta`. Fixed overlaps have ζ = 0. So has `PCA`
    above its threshold, when its samples grow in proportion to d.

    Args:
        model: The model. Starts are drawn at its d.
        start: A built-in initializer, or overlaps (m₁, m₂).

    Returns:
        The exponent of the median run as `value`, the `share` of the starts that have it, and its
        `basis` in words. Where about half of the starts are slower, `value` is theirs.

    Example:
        >>> model = Model("hermite3", d=1000)
        >>> [theory.sample_exponent(model, start).value for start in (Uniform(), Fixed(0.3))]
        [2.0, 1.0]
    """
    landscape, start = landscape_of(model), as_start(start)
    limit, drawn = limit_point(model, start), drawn_overlaps(model, start)
    best = fixed_points_of(landscape)[0].m1
    if abs(best) < 1e-6:
        return SampleExponent(math.inf, "the population flow: the loss is least at m1 = 0")
    growth = _Asymptotics(model, landscape, 0.99 * best)
    zeta = min(getattr(start, "zeta", 0.0), 0.5) if limit else 0.5
    if limit and not limit[0] and not (limit[1] and model.lam):  # the loss sees nothing of it
        zeta = 0.5
    arrives = np.isfinite(passage_times(landscape, drawn, growth.goal, model.d))
    signs = np.where(np.array(limit or (0, 0)) @ drawn < 0, -1, 1)
    shares: dict[_Rate, float] = collections.defaultdict(float)
    for sign in set(signs.tolist()):
        at = (sign * limit[0], sign * limit[1]) if limit else (0.0, 0.0)
        in_limit = growth.fixed(at) if zeta == 0 else growth.shrinking(zeta, at[0])
        for arrived in set(arrives[signs == sign].tolist()):
            group = (signs == sign) & (arrives == arrived)
            rate = in_limit
            if arrived and in_limit[0] == math.inf:
                rate = 1.0, "the flow at this d; at large d these starts leave the basin"
            elif not arrived and zeta == 0 and in_limit[0] == 1:
                rate = growth.fixed(median_start(drawn[:, group]))
            shares[rate] += float(group.mean())
    exponent = _of_median_run(shares, len(arrives))
    if abs(best) > 1 - 1e-6:
        return exponent
    return attrs.evolve(exponent, basis=f"{exponent.basis}; the optimum has only m1 = {best:.4g}")


def _of_median_run(shares: dict[_Rate, float], draws: int) -> SampleExponent:
    values = sorted({value for value, _ in shares})
    parts = np.array([sum(shares[rate] for rate in shares if rate[0] == v) for v in values])
    # More than half by three standard errors, so that a tossed coin gets the slower exponent.
    median = int(np.argmax(parts.cumsum() > 0.5 + 1.5 / math.sqrt(draws)))
    bases = [max((r for r in shares if r[0] == v), key=shares.__getitem__)[1] for v in values]
    if len(values) == 1:
        return SampleExponent(values[0], bases[0])
    words = [f"for {share_of(parts[median])} of the starts: {bases[median]}"]
    for k, value in enumerate(values):
        need = "never recover" if value == math.inf else f"need d^{value:g}"
        if k != median:
            words.append(f"{share_of(parts[k])} {need}: {bases[k]}")
    return SampleExponent(values[median], ". And ".join(words), float(parts[median]))


@attrs.frozen
class _Asymptotics:
    """The exponent as d grows. It cites a theorem only where that applies."""

    model: Model
    landscape: Landscape
    goal: float  # an m₁ just short of the optimum's

    def _applies(self, theorem: str) -> bool:
        return bool(_judge(self.model, theorem).applies)

    def _in_basin(self, *points: Point | Reals) -> bool:
        return bool(basin_of(self.landscape, *np.array(points).T).any())

    def fixed(self, point: Point) -> _Rate:
        """From overlaps that do not shrink with d."""
        if self._in_basin(point):
            if self._applies("4.2"):
                return 1.0, "Theorem 4.2: the start is in the basin"
            basis = "the argument of Theorem 3.3" if self._applies("3.3") else "the population flow"
            return 1.0, f"{basis}: the start is in the basin"
        if self._falls_to_origin(point):
            return self._erased()
        return self._off_the_edge(point)

    def _falls_to_origin(self, point: Point) -> bool:
        path = Path(self.landscape, point)
        kept = 1 if self.landscape.law.one_dimensional else 2  # m₂ does not matter in one dimension
        return any(math.hypot(*s.y[:kept]) < _NEAR for s in path.steps(path.patience()))

    def _off_the_edge(self, point: Point) -> _Rate:
        """On the basin's very edge, an overlap ε ~ d^−½ of chance decides.

        If the flow then takes a time ε^−p, the drift allows δ ~ ε^p, which takes d^(1 + p) steps.
        """

        def time(nudge: float) -> float:
            near = np.array([point[0] + nudge, point[1]])
            m1, m2 = (near / max(np.hypot(*near) + 1e-6, 1)).tolist()
            return Path(self.landscape, (m1, m2), tolerance=1e-9).passage(self.goal)

        for side in (1, -1) if abs(point[0]) < 1e-12 else ():  # only symmetry puts a start there
            if (slow := time(side * _NEAR)) < math.inf:
                power = max(round(math.log10(slow / time(10 * side * _NEAR))), 0)
                return 1.0 + power, "a heuristic: chance moves the start off the basin's edge"
        return math.inf, "the population flow: the start is outside the basin"

    def _erased(self) -> _Rate:
        value, basis = self.shrinking(0.5, 0)
        return value, f"the flow erases this start; then {basis}"

    def shrinking(self, zeta: float, m1: float) -> _Rate:
        """From overlaps of order d^−ζ, with the sign of this m₁ unless chance outweighs it."""
        law, side = self.landscape.law, 0 if zeta == 0.5 else math.copysign(1, m1)
        if self._applies("3.5"):
            return math.inf, "Theorem 3.5: small overlaps fall into the trap"
        order = _signal_order(law)
        if linearization(self.model).rates[-1] > 0:
            order = min(order, 2)
        direction = (1.0, 0.0) if law.one_dimensional or side else (law.eta2, -law.eta1)
        # An integrated signal of high order is lost in the quadrature's error too near the origin.
        blur = (1e3 * self.landscape.resolution) ** (1 / max(order - 1, 1)) * (order > 2)
        sides = min(max(_NEAR, blur), 0.3) * np.array([side] if side else [1.0, -1.0])
        if not self._in_basin(*np.outer(sides, direction)):
            if side and order > 2 and order % 2:
                return self._erased()
            return math.inf, "the population flow: small overlaps are outside the basin"
        value = 1 + 2 * zeta * max(order - 2, 0)
        if zeta < 0.5 and self._applies("4.2"):
            return value, "Theorem 4.2"
        if law.lam == 0 and not _outside_the_paper(self.model):
            return value, "Ben Arous, Gheissari and Jagannath (2021)"
        if zeta == 0.5 and self._applies("3.4"):
            return value, "a heuristic; Theorem 3.4 proves an exponent of at least 2"
        return value, "a heuristic: the order of the signal at the origin"
