"""The population flow from one start, and the point that stands for an initializer's starts.

Renormalising after a finite step adds the drift −(δ/2b)·E[(∂ℓ/∂u)²]·m. See Ben Arous, Gheissari and
Jagannath, "High-dimensional limit theorems for SGD: Effective dynamics and critical scaling"
(arXiv:2206.04030).
"""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..._model.losses import loss_of
from ..._model.neuron import Model, etas
from ..._plugins.registry import as_part
from ..._spec.arrays import Reals
from ..._spec.checks import real
from ..._spec.errors import SettingError, warn
from ..._spec.part import Part, kind_of
from ..._spec.update_rule import Pieces, elapsed_time, rule_of
from .._answers import FLOW_KINDS, NoAnswerError, checked_level
from .._gaussian.hermite import sign_blind
from .._state import as_initializer, draw_starts, limit_of
from .landscape import Landscape, landscape_of
from .law import Points

if TYPE_CHECKING:
    import xarray
    from scipy.integrate import OdeSolver

_MOST_STEPS = 50_000
_DRAWS = 256  # a share of them has a standard error of 3% at most
_MEDIAN_OF_ABSOLUTE_NORMAL = 0.6744897501960817


Point = tuple[float, float]  # (m₁, m₂)
# From each time on, δ/2b as a function of time.
Strengths = list[tuple[float, Callable[[float], float]]]


def flow_velocity(
    model: Model, m1: ArrayLike, m2: ArrayLike = 0.0, optimizer: Part | None = None
) -> tuple[Any, Any]:
    """(dm₁/dt, dm₂/dt) of `flow`. With an optimizer, it has the drift of the first step size.

    Args:
        model: A `Model`.
        m1: The overlap with the target: a number or an array.
        m2: The overlap with the spike's part orthogonal to the target, broadcast with `m1`.
        optimizer: A plain `SphericalSGD`.

    Returns:
        The two rates, each in the shape of the overlaps.

    Example:
        >>> dm1, dm2 = theory.flow_velocity(Model("linear", d=1000), m1=[0.0, 0.5])
        >>> dm1  # 2·(1 − m₁²) for this model
        array([2. , 1.5])
    """
    landscape, points = landscape_of(model), Points(m1, m2)
    pair = landscape.at(points.m1, points.m2)
    v1, v2, _ = landscape.velocity(pair)
    if strength := drift_strengths(model, optimizer)[0][1](0.0):
        pull = strength * landscape.mean_square_slope(pair)
        v1, v2 = v1 - pull * points.m1, v2 - pull * points.m2
    return points.shaped(v1), points.shaped(v2)


def recovery_time(
    model: Model, start: object, optimizer: Part | None = None, *, level: float = 0.9
) -> float:
    """The time at which `flow` first has m₁ ≥ level, or infinity if it never does.

    Where the loss cannot tell v₀ from −v₀, as for an even activation, |m₁| counts.

    Args:
        model: A `Model`.
        start: m₁, (m₁, m₂), or a built-in initializer, which stands for its typical overlaps.
        optimizer: A plain `SphericalSGD`, whose finite steps add a drift.
        level: The overlap that counts as recovered.

    Returns:
        A sum of step sizes. Divide it by a constant step size for the number of steps.

    Example:
        >>> round(theory.recovery_time(Model("linear", d=1000), start=0.1), 2)
        0.69
    """
    landscape, level = landscape_of(model), checked_level(level)
    point = typical_overlaps(model, start, noisy=optimizer is not None)
    return Path(landscape, point, drift_strengths(model, optimizer), 1e-9).passage(level)


def flow_dataset(
    model: Model, start: object, times: Reals, optimizer: Part | None
) -> "xarray.Dataset":
    import xarray  # slow to import

    landscape, strengths = landscape_of(model), drift_strengths(model, optimizer)
    point = typical_overlaps(model, start, noisy=optimizer is not None)
    ordered, places = np.unique(times, return_inverse=True)
    m1, m2 = Path(landscape, point, strengths, 1e-11).at(ordered)[:, places]
    return xarray.Dataset(
        {
            "m1": ("time", m1, {"long_name": "overlap with the target"}),
            "m2": ("time", m2, {"long_name": "overlap with the transverse direction"}),
        },
        {"time": ("time", times, {"long_name": "sum of the step sizes"})},
        {"flow": FLOW_KINDS[optimizer is not None]},
    )


def spherical_steps(model: Model, optimizer: Any) -> Pieces:
    """The step sizes of plain spherical SGD. Any other optimizer is refused."""
    if model.data:
        raise NoAnswerError("theory follows training on fresh samples only: leave out `data`")
    if not (rule := rule_of(optimizer, model)).is_papers:
        raise NoAnswerError(
            f"the finite-step drift is known for SphericalSGD only, and {type(optimizer).__name__} "
            "has another update: leave the optimizer out for the plain flow"
        )
    return rule.sizes


def drift_strengths(model: Model, optimizer: Any) -> Strengths:
    if optimizer is None:
        return [(0.0, lambda time: 0.0)]
    pieces = spherical_steps(model, optimizer)
    begins = elapsed_time(pieces, np.array([step for step, _, _ in pieces])).tolist()
    per_size = model.d / (2 * optimizer.batch)
    return [
        (begin, _decay(per_size * size, begin, size * step, power))
        for begin, (step, size, power) in zip(begins, pieces, strict=True)
    ]


def _decay(initial: float, begin: float, scale: float, power: float) -> Callable[[float], float]:
    """initial·(start/step)^power, with the sum of the step sizes taken as an integral."""

    def strength(time: float) -> float:
        if not power:
            return initial
        spent = max(time - begin, 0) / scale
        if power == 1:
            return initial * math.exp(-spent)
        base = 1 + (1 - power) * spent  # above power 1, the steps add up to a finite time
        return initial * base ** (power / (power - 1)) if base > 0 else 0.0

    return strength


class Path:
    """Integrates (m₁, m₂, q²). With q² in the state, the rim stays invariant despite rounding."""

    def __init__(
        self,
        landscape: Landscape,
        start: Point,
        drift: Strengths | float = 0,
        tolerance: float = 1e-7,
    ) -> None:
        self.landscape, self.start = landscape, start
        self.strengths = drift if isinstance(drift, list) else [(0.0, lambda time: drift)]
        self.tolerance = max(tolerance, 1e-9) if landscape.resolution else tolerance

    def _rates(self, strength: Callable[[float], float]) -> Callable[[float, Reals], list[float]]:
        def rates(time: float, state: Reals) -> list[float]:
            m1, m2, q2 = _on_sphere(state.tolist())
            pair = self.landscape.at(m1, m2, q2)
            v1, v2, growth = self.landscape.velocity(pair)
            pull = strength(time)
            if pull:
                pull *= float(self.landscape.mean_square_slope(pair))
            spread = growth * math.copysign(q2, state[2]) + pull * (m1 * m1 + m2 * m2)
            return [v1 - pull * m1, v2 - pull * m2, 2 * spread]

        return rates

    def steps(self, end: float) -> Iterator["OdeSolver"]:
        """Yield the solver after each of its steps, until the time `end` or a final rest."""
        from scipy.integrate import LSODA  # slow to import; a spike makes the flow stiff

        state = np.array([*self.start, self.landscape.at(*self.start).q2])
        floor = 1e-3 * self.tolerance * max(math.hypot(*self.start), 1e-9)
        if self.landscape.resolution:
            floor = max(floor, 1e-10)
        ends = [begin for begin, _ in self.strengths[1:]] + [math.inf]
        for (begin, strength), until in zip(self.strengths, ends, strict=True):
            if begin >= end:
                return
            rates, stop = self._rates(strength), min(until, end)
            solver = LSODA(rates, begin, state, stop, rtol=self.tolerance, atol=floor)
            for count in range(_MOST_STEPS):
                if count % 1000 == 999:
                    if np.abs(solver.y - state).max() < 100 * floor:
                        solver = _from_rest(rates, solver, 1e4 * floor)
                    state = solver.y
                if solver.step() or not np.isfinite(solver.y).all():
                    break
                yield solver
                if solver.status == "finished":
                    break
            if solver.status != "finished" or not np.isfinite(solver.y).all():
                raise NoAnswerError(f"the flow cannot be integrated beyond time {solver.t:.3g}")
            state = solver.y

    def at(self, times: Reals) -> Reals:
        """(m₁, m₂) at sorted times."""
        overlaps = np.repeat(np.array(self.start)[:, None], len(times), 1)
        done = int(np.searchsorted(times, 0, "right"))
        for solver in self.steps(times.max(initial=0)):
            reached = int(np.searchsorted(times, solver.t, "right"))
            if reached > done:
                states = solver.dense_output()(times[done:reached])
                overlaps[:, done:reached] = _on_sphere(states)[:2]
                done = reached
        return overlaps

    def passage(self, level: float, horizon: float = math.inf) -> float:
        """When m₁ (|m₁| if f is even) first reaches the level, or infinity."""
        from scipy.optimize import brentq

        absolute = self.landscape.law.sign_blind

        def excess(state: Reals) -> float:
            m1 = _on_sphere(state)[0]
            return (abs(m1) if absolute else m1) - level

        if (abs(self.start[0]) if absolute else self.start[0]) >= level:
            return 0.0
        for solver in self.steps(min(horizon, self.patience())):
            if excess(solver.y) >= 0:
                path = solver.dense_output()
                if excess(path(solver.t_old)) >= 0:
                    return solver.t_old
                span = solver.t_old, solver.t
                return brentq(lambda t, f=path: excess(f(t)), *span, xtol=1e-13 * solver.t)
        return math.inf

    def patience(self) -> float:
        """A time by which the flow has long come to rest, or is about to be moved by rounding."""
        landscape, (m1, m2) = self.landscape, self.start
        # The slowest stretch of a path is along the line where the spike has no pull.
        radius = max(math.hypot(m1, m2), 1e-9) / 100
        law = landscape.law
        slow = (1.0, 0.0) if law.one_dimensional else (law.eta2, -law.eta1)
        places = np.array([radius, 0.3, -0.7])
        speeds = np.hypot(*landscape.gradient(landscape.at(slow[0] * places, slow[1] * places)))
        rates = np.maximum(speeds, landscape.resolution) / np.abs(places)
        latest = self.strengths[-1][0]
        return latest + 1e3 / max(rates.min(), 1e-100 * rates.max(), 1e-200)


def _on_sphere(state: Any) -> tuple[Any, Any, Any]:
    m1, m2, q2 = state[0], state[1], abs(state[2])
    square = m1 * m1 + m2 * m2 + q2
    return m1 / square**0.5, m2 / square**0.5, q2 / square


def _from_rest(
    rates: Callable[[float, Reals], list[float]], solver: "OdeSolver", floor: float
) -> "OdeSolver":
    """At rest, LSODA cannot tell that the flow is stiff, and crawls. This solver takes over."""
    from scipy.integrate import BDF
    from scipy.optimize import approx_fprime

    def jacobian(time: float, state: Reals) -> Reals:  # BDF's own differences drown in rounding
        return approx_fprime(state, lambda moved: rates(time, moved))

    return BDF(rates, solver.t, solver.y, solver.t_bound, rtol=1e-9, atol=floor, jac=jacobian)


def as_start(start: object) -> Any:
    """An initializer if the start is or names one, and otherwise (m₁, m₂)."""
    if isinstance(start, str) or kind_of(start):
        return as_part("start", start, "initializer")
    try:
        values = np.asarray(start)
    except ValueError:
        values = np.empty(0)
    if values.shape not in ((), (2,)) or values.dtype.kind not in "fiu":
        raise SettingError(f"start must be m1, (m1, m2) or an initializer, not {start!r}")
    m1, m2 = values.tolist() if values.ndim else (values.item(), 0.0)
    point = Points(real("m1", m1), real("m2", m2))
    return float(point.m1[0]), float(point.m2[0])


def typical_overlaps(model: Model, start: object, noisy: bool = False) -> Point:
    """One point that stands for the start. With `noisy`, given overlaps are a run's too."""
    if isinstance(start := as_start(start), tuple):
        if not (noisy and _held_at_zero(model, start)):
            return start
        size = _MEDIAN_OF_ABSOLUTE_NORMAL / math.sqrt(model.d)
        return size, start[1] * math.sqrt(1 - size * size)
    drawn = drawn_overlaps(model, start)
    point = typical_start(model, start, drawn)
    opposed = float(np.mean(np.array(point) @ drawn < 0))
    has_sign = any(limit_point(model, start) or ())
    teacher = model.teacher or model.activation
    if opposed > 0.02 and has_sign and not sign_blind(model.activation, teacher):
        warn(
            f"about {opposed:.0%} of these starts have the other sign, and this follows only the "
            "rest. theory.analyze forecasts all of them."
        )
    return point


def typical_start(model: Model, start: object, drawn: Reals) -> Point:
    """The limit, or a typical draw where that is 0. If the real draws differ, their median."""
    m1, m2 = limit_point(model, start) or _typical_by_chance(model)
    opposed = np.array([m1, m2]) @ drawn < 0
    # If more are opposed than a coin would give, the labels have chosen the other sign.
    if opposed.mean() > 0.5 + 2 / math.sqrt(_DRAWS):
        m1, m2, opposed = -m1, -m2, ~opposed
    low, high = np.quantile(np.abs(drawn[0]), [0.2, 0.8])
    if low - 1e-12 <= abs(m1) <= high + 1e-12:
        return m1, m2
    size, across = median_start(np.where(opposed, -drawn, drawn))
    return math.copysign(size, m1), across


def _typical_by_chance(model: Model) -> Point:
    """The median size of a random overlap, along the spike and across it, on the side of v₀."""
    size, (eta1, eta2) = _MEDIAN_OF_ABSOLUTE_NORMAL / math.sqrt(model.d), etas(model)
    if model.lam == 0 or eta2 == 0:
        return size, 0.0
    return size * (eta1 + eta2), size * (eta2 - eta1)


def median_start(drawn: Reals) -> Point:
    """The drawn start whose |m₁| is the median."""
    m1, m2 = drawn[:, np.argsort(np.abs(drawn[0]))[drawn.shape[1] // 2]].tolist()
    return m1, m2


def limit_point(model: Model, start: object) -> Point | None:
    """The overlaps at large d, up to a sign, or None if they are left to chance."""
    if isinstance(start := as_start(start), tuple):
        return start
    if not (limit := limit_of(model, as_initializer(model, start))):
        raise NoAnswerError(
            f"theory cannot tell where this {type(start).__name__} starts as d grows: pass "
            "(m1, m2) instead"
        )
    m1, m2 = limit.inside[0].tolist()
    return (m1, m2) if limit.certain or m1 or m2 else None


def drawn_overlaps(model: Model, start: object) -> Reals:
    """(m₁, m₂) of many starts at this d, in columns."""
    if isinstance(start := as_start(start), tuple):
        return np.repeat(np.array(start)[:, None], _DRAWS, 1)
    states = draw_starts(as_initializer(model, start), model, _DRAWS)
    if np.abs(states.norm - 1).max() > 1e-6:
        raise NoAnswerError("this is the theory of the unit sphere, and the start has another norm")
    drawn = states.inside[:, 0].T
    m2 = drawn[1, 0] if np.ptp(drawn[1]) < 1e-12 else 0.0  # a random one vanishes as d grows
    if not drawn[0].any() and _held_at_zero(model, (0.0, m2)):
        drawn[0] = np.random.default_rng(0).standard_normal(_DRAWS) / math.sqrt(model.d)
        drawn /= np.maximum(np.hypot(*drawn), 1)
    return drawn


def _held_at_zero(model: Model, point: Point) -> bool:
    """Whether the flow keeps m₁ = 0. A run's noise soon gives it an overlap of order 1/√d."""
    if point[0] or not loss_of(model.loss).affine_slope:
        return False
    landscape = landscape_of(model)
    return bool(abs(landscape.velocity(landscape.at(*point))[0]) <= landscape.resolution)
