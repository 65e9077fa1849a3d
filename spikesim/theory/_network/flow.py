"""How the overlaps move in the limit of large d.

In one step a neuron moves by −s·g. The mean of that is the drift. Its square, s²·d·E[hⱼhₗ]/batch
for hⱼ = ∂ℓ/∂uⱼ, is of the same order at a fixed δ = s·d, and lies outside the frame. The equations
run over steps, since `time` stands still while the weights do.

These are the equations of Saad and Solla, "On-line learning in soft committee machines"
(doi:10.1103/PhysRevE.52.4225). For the limit under any loss, see Ben Arous, Gheissari and
Jagannath, "High-dimensional limit theorems for SGD: Effective dynamics and critical scaling"
(arXiv:2206.04030).
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._model.layout import Array
from ..._model.problem import BaseModel, Problem, problem_of
from ..._model.source import Trait
from ..._model.space import semidefinite_root
from ..._spec.arrays import Integers, Reals
from ..._spec.errors import SettingError, warn
from ..._spec.limits import MAX_RESULT_BYTES, MAX_STEPS, check_memory
from ..._spec.part import Part
from ..._spec.update_rule import Pieces, UpdateRule, elapsed_time, moves, rule_of, size_at
from .._answers import FLOW_KINDS, NoAnswerError
from .._state import (
    State,
    arrays_of,
    as_initializer,
    diagonal,
    draw_starts,
    full_layout,
    gaussian_problem,
    is_record,
    limit_of,
    recorded_state,
    seen_by_fields,
    unit_neurons,
)
from .means import Moments, SampleMeans, pair_means
from .scores import scores

if TYPE_CHECKING:
    import xarray
    from scipy.integrate import OdeSolver

_ROUNDING = 1e-13
_UNRELIABLE = 0.05  # an error of an overlap that a figure would show
_MOST_NEURONS = 128
_DEGREE, _POINTS = 128, 2**14
_MOST_STEPS = 20_000  # of the solver
_MOST_IMPLICIT = 600  # numbers; a Jacobian takes an evaluation for each
_MOST_USES = 20  # of one Jacobian
_BLOWN_UP = 1e30


class Flow:
    """Without an optimizer, the weights follow their gradient, and a step is a unit of time."""

    def __init__(
        self, model: BaseModel, optimizer: Part | None, finite_step: bool, on_sphere: bool
    ) -> None:
        """`on_sphere` is for the flow without an optimizer."""
        self.model, self.optimizer, self.problem = model, optimizer, gaussian_problem(model)
        self.rule = _rule_with_limit(model, optimizer, on_sphere)
        finite_step = finite_step and optimizer is not None
        self.equations = _Equations(self.problem, self.rule, finite_step, 0)

    def path(self, start: State, tolerance: float = 1e-10) -> "_Solution":
        start = unit_neurons(start) if self.rule.spherical else start
        return _Solution(self.equations, start, tolerance)

    def drawn_starts(self, initializer: Part, count: int, seed: int = 0) -> list[State]:
        states = draw_starts(initializer, self.model, count, self.optimizer, seed)
        rng = np.random.default_rng([seed, 1])
        return [self._off_symmetry(states.take(index), rng) for index in range(count)]

    def _off_symmetry(self, start: State, rng: np.random.Generator) -> State:
        """Add to a symmetric start the noise of the first steps, by which a run leaves it.

        The noise is summed over the time 1/√E[h²], in which the overlaps begin to move. The time
        to leave a plateau depends on that choice only through its logarithm.
        """
        law = self.problem.distribution
        if law.blocks or not (self.equations.finite_step and start.is_symmetric(law.rank)):
            return start
        spread = self.equations.moments(start).spread
        if not (largest := spread.max()) > 0:
            return start
        size = next(size for _, size, _ in self.rule.sizes if size) / (1 - self.rule.momentum)
        # Neurons that are one and the same vector get the same noise, and so stay equal.
        root = semidefinite_root(spread / largest, 1e-9)
        assert root is not None
        noise = root @ rng.standard_normal((root.shape[1], start.inside.shape[1]))
        noise *= math.sqrt(size / self.rule.batch * math.sqrt(largest))
        moved = start._replace(inside=start.inside + noise)
        return moved.on_sphere(start.norm) if self.rule.spherical else moved

    def _first_state(self, start: object, seed: int) -> tuple[State, str]:
        """The state, and what it is in words."""
        student, one_draw = self.problem.student, f"one draw, from seed {seed}"
        if is_record(start) or isinstance(start, State):
            given = start if isinstance(start, State) else recorded_state(self.model, start)
            first = self._off_symmetry(given, np.random.default_rng([seed, 1]))
            return first, "as given" if first is given else one_draw
        limit = limit_of(self.model, start := as_initializer(self.model, start))
        if limit and limit.certain and not (student.readout_std or student.bias_std):
            outside = limit.gram - limit.inside @ limit.inside.T
            first = State(limit.inside, outside, np.array(student.readout), np.array(student.bias))
            if not first.is_symmetric(self.problem.distribution.rank):
                return first, "the limit of large d"
        return self.drawn_starts(start, 1, seed)[0], one_draw

    def _checks(self, start: State, steps: Reals) -> list[State]:
        """The same flow computed more coarsely, from a start that is rounded otherwise."""
        paths = []
        for check in range(1, 4 if self.equations.sampled else 2):
            shaken = _ROUNDING * np.random.default_rng(check).standard_normal(start.inside.shape)
            near = start._replace(inside=start.inside + start.norm[:, None] * shaken)
            equations = _Equations(self.problem, self.rule, self.equations.finite_step, check)
            paths.append(_Solution(equations, near).at(steps))
        return paths

    def _warn_if_unreliable(self, states: State, checks: list[State], times: Reals) -> None:
        scale = np.maximum(states.norm.max(-1), 1)
        gaps = [np.abs(states.inside - check.inside).max((1, 2)) / scale for check in checks]
        gaps += [np.abs(states.gram - check.gram).max((1, 2)) / scale**2 for check in checks]
        if (doubtful := ~(np.max(gaps, 0) <= _UNRELIABLE) & np.isfinite(scale)).any():
            warn(
                f"from time {times[doubtful].min():.3g} on, do not trust the flow: rounding or the "
                "error of its integrals decides it, as on a symmetric plateau. Give an optimizer "
                "with its finite steps, or start further from the symmetry."
            )

    def _variables(self, states: State) -> tuple[dict[str, Reals], Reals]:
        losses = scores(self.problem, seen_by_fields(self.problem, states))
        arrays = arrays_of(self.model, self.rule, states) | {"population_loss": losses["loss"]}
        return arrays, losses["loss_error"]

    def dataset(self, start: object, times: Reals, steps: Any, seed: int) -> "xarray.Dataset":
        """`steps` are those of the result that the times came from, or None."""
        import xarray  # slow to import

        values = 12 * len(times) * self.problem.student.width**2
        check_memory("the flow", values, MAX_RESULT_BYTES, "Ask for fewer times.")
        first, origin = self._first_state(start, seed)
        if not _are_steps_of(self.rule, steps, times):
            steps = steps_at(self.rule, times)
        path = self.path(first)
        states = path.at(steps)
        if path.failure:
            reached = times[np.isfinite(states.norm).all(1) & np.isfinite(states.bias).all(1)]
            raise NoAnswerError(
                f"the flow cannot be integrated beyond time {reached.max(initial=0):.3g}: "
                f"{path.failure}"
            )
        checks = self._checks(first, steps)
        self._warn_if_unreliable(states, checks, times)
        arrays, loss_error = self._variables(states)
        others = [self._variables(check)[0] for check in checks]
        recorded = full_layout(self.model).arrays
        variables = {}
        for name, meaning, sizes, *_ in *recorded, Array("population_loss", "population loss"):
            error = np.max([np.abs(other[name] - arrays[name]) for other in others], 0)
            error += loss_error if name == "population_loss" else 0
            dims = "time", *sizes
            variables[name] = dims, arrays[name], {"long_name": meaning}
            variables[f"{name}_error"] = dims, error, {"long_name": f"error of the {meaning}"}
        lengths = {dim: size for array in recorded for dim, size in array.sizes.items()}
        coordinates: dict[str, object] = {dim: np.arange(size) for dim, size in lengths.items()}
        coordinates["time"] = "time", times, {"long_name": "sum of the step sizes"}
        notes = {"flow": FLOW_KINDS[self.equations.finite_step], "method": self.equations.method}
        return xarray.Dataset(variables, coordinates, notes | {"start": origin})


def _are_steps_of(rule: UpdateRule, steps: Integers | None, times: Reals) -> bool:
    if steps is None or steps.shape != times.shape or steps.dtype.kind != "i":
        return False
    return np.allclose(elapsed_time(rule.clock, steps), times, 1e-12, 0)


def _rule_with_limit(model: BaseModel, optimizer: Part | None, on_sphere: bool) -> UpdateRule:
    """The optimizer's rule, or a refusal if the overlaps do not close on themselves under it."""
    problem = problem_of(model)
    if not problem.distribution.source.has(Trait.FRESH):
        raise NoAnswerError(
            "the flow needs fresh samples, and a finite set is met again, so that the weights "
            "depend on it. Leave out `data` for the flow of online SGD."
        )
    if problem.student.width > _MOST_NEURONS:
        raise NoAnswerError(
            f"the flow takes at most {_MOST_NEURONS} neurons: simulate this network"
        )
    if optimizer is None:
        return UpdateRule([(0, 1.0, 0.0)], 1, spherical=on_sphere)
    rule = rule_of(optimizer, model)
    reason = rule.own_code
    if not reason and rule.adam:
        reason = "Adam scales each coordinate apart, which the overlaps do not show"
    if not reason and rule.repeats > 1:
        reason = "with repeats, an update depends on the last through the sample"
    if not reason and rule.precondition and problem.distribution.is_structured:
        reason = "preconditioning is covered for spikes, and not for a spectrum or clusters"
    if reason:
        raise NoAnswerError(
            f"the flow is known for SGD and SphericalSGD only, with one update a batch: {reason}. "
            "Leave the optimizer out for the plain flow."
        )
    trains_more = moves(rule.readout_sizes) or moves(rule.bias_sizes)
    if trains_more and "readout" not in full_layout(model).offsets():
        raise SettingError(
            f"{type(model).__name__} has no readout or bias to train: use a Network, or leave out "
            "readout_step_size and bias_step_size"
        )
    return rule


class _Equations:
    """The rates of change. A `check` above 0 numbers a coarser copy, for estimating the error."""

    def __init__(self, problem: Problem, rule: UpdateRule, finite_step: bool, check: int) -> None:
        self.problem, self.rule, self.check = problem, rule, check
        self.finite_step = finite_step and moves(rule.sizes)
        self.pairs = pair_means(problem, _DEGREE // 4 if check else _DEGREE)
        self.sampled = not self.pairs or (self.finite_step and not self.pairs.knows_spread)

    @functools.cached_property
    def _samples(self) -> SampleMeans:
        count, seeds = _POINTS // 4 if self.check else _POINTS, range(self.check, self.check + 1)
        return SampleMeans(self.problem, count, seeds, self.problem.distribution.frame_axes)

    @property
    def method(self) -> str:
        if not self.pairs:
            return "approximate: quasi-Monte Carlo"
        drift = "closed forms" if self.pairs.exact else "Hermite series"
        if self.sampled:
            return f"approximate: {drift}, with quasi-Monte Carlo for the finite-step term"
        return drift if self.pairs.exact else f"approximate: {drift}"

    def moments(self, state: State) -> Moments:
        if not self.pairs:
            return self._samples.moments(state)
        if self.sampled:  # the drift stays exact, since sample points would tilt a plateau
            return Moments(self.pairs.gradient(state), self._samples.moments(state).spread)
        spread = self.pairs.spread(state) if self.finite_step else None
        return Moments(self.pairs.gradient(state), spread)

    def _gradient_and_noise(self, state: State) -> tuple[State, Reals | float]:
        """The mean gradient, and the Gram matrices of a single sample's outside the frame."""
        law, seen = self.problem.distribution, seen_by_fields(self.problem, state)
        gaussian, spread, on_frame, direct = self.moments(seen)
        direct = direct + np.zeros_like(seen.outside)
        if not law.blocks:
            inside = gaussian.inside + on_frame + direct @ state.inside
            outside = gaussian.outside + direct @ state.outside
            noise = self.problem.d * spread if self.finite_step else 0.0
            return gaussian._replace(inside=inside, outside=outside), noise
        # By Stein's lemma, E[hⱼ·a] is the covariance times a sum of neurons and directions.
        of_neurons = gaussian.outside @ np.linalg.pinv(seen.outside, 1e-13, hermitian=True)
        of_frame = gaussian.inside @ self._inverse_covariance - of_neurons @ seen.inside
        along_frame = of_frame + of_neurons @ seen.overlap
        on_frame = on_frame + along_frame @ law.spikes.T * law.lam @ law.spikes
        space, variances = law.space(self.problem.d), law.blocks.variances[:, None, None]
        inside = of_frame @ space.frame + of_neurons @ state.inside
        inside *= law.variances(space, space.named_axes)
        inside += on_frame @ space.frame + direct @ state.inside
        outside = (variances * of_neurons + direct) @ state.outside
        # The noise on a block's named axes counts with the rest of it, since it has no mean.
        noise = variances * law.blocks.sizes[:, None, None] * spread if self.finite_step else 0.0
        return gaussian._replace(inside=inside, outside=outside), noise

    @functools.cached_property
    def _inverse_covariance(self) -> NDArray[np.floating]:
        return np.linalg.pinv(self.problem.distribution.covariance(), hermitian=True)

    def rates(self, state: State, sizes: Sequence[float]) -> State:
        """The change in one step, given the step sizes of the weights, the readout and the bias."""
        rule, state = self.rule, state.on_sphere() if self.rule.spherical else state
        # Momentum spreads each gradient over a few steps, which take no time in the limit.
        size, readout_size, bias_size = (given / (1 - rule.momentum) for given in sizes)
        gradient, noise = self._gradient_and_noise(state)
        if rule.precondition:
            law = self.problem.distribution
            law.preconditioner(law.space(self.problem.d), law.frame_axes)(gradient.inside)
        gradient = State(*(g + rule.weight_decay * x for g, x in zip(gradient, state, strict=True)))
        inside, outside = -size * gradient.inside, -size * (gradient.outside + gradient.outside.mT)
        outside += size * size / rule.batch * noise
        if rule.spherical:
            growth = ((inside * state.inside).sum(1) + diagonal(state.summed(outside)) / 2)[:, None]
            inside -= growth * state.inside
            outside -= (growth + growth.T) * state.outside
        return State(inside, outside, -readout_size * gradient.readout, -bias_size * gradient.bias)

    def trained(self, state: State) -> np.ndarray:
        """Which of the numbers of a flattened state move, without the mirrored half of a matrix."""
        weights, readout, bias = map(moves, _schedules(self.rule))
        moving = weights, weights, readout, bias
        masks = [np.full(part.shape, flag) for part, flag in zip(state, moving, strict=True)]
        masks[1] = np.triu(masks[1])
        return np.concatenate(masks, axis=None)


def _schedules(rule: UpdateRule) -> tuple[Pieces, Pieces, Pieces]:
    return rule.sizes, rule.readout_sizes, rule.bias_sizes


def steps_at(rule: UpdateRule, times: Reals) -> Reals:
    """The number of steps, with its fraction, after which the step sizes add up to each time."""
    if len(pieces := rule.clock) == 1:
        return times / pieces[0][1]
    if (total := elapsed_time(pieces, np.array([MAX_STEPS]))[0]) < times.max(initial=0):
        raise NoAnswerError(f"these step sizes add up to {total:.6g}: ask for no later time")
    for begin in _changes(rule):
        stalled = not size_at(pieces, begin) and any(size_at(p, begin) for p in _schedules(rule))
        time = elapsed_time(pieces, np.array([begin]))[0]
        if stalled and np.isclose(times, time, 1e-12, 0).sum() > (time == 0):
            raise NoAnswerError(
                f"time stands still at {time:.6g}, while the weights rest and something else is "
                "trained. Pass a result's own `time`, whose steps tell those moments apart."
            )
    low, high = np.zeros(len(times), np.int64), np.full(len(times), MAX_STEPS)
    while (high - low > 1).any():
        middle = (low + high) // 2
        reached = elapsed_time(pieces, middle) >= times
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    before, after = elapsed_time(pieces, low), elapsed_time(pieces, high)
    return low + (times - before) / np.where(after > before, after - before, 1)


def _changes(rule: UpdateRule) -> list[int]:
    return sorted({start for pieces in _schedules(rule) for start, _, _ in pieces})


def _size_from(pieces: Pieces, begin: int) -> Callable[[float], float]:
    """The step size so many steps after `begin`, by the piece that holds there."""
    start, size, power = next(piece for piece in reversed(pieces) if piece[0] <= begin)
    return lambda steps: size * (start / (begin + steps)) ** power if power else size


class _Solution:
    """The path from one start. The solver is given only the numbers that are trained."""

    def __init__(self, equations: _Equations, start: State, tolerance: float = 1e-10) -> None:
        # Sampled means are too rough for a tight tolerance. A check is coarser on purpose.
        self.tolerance = max(tolerance, 1e-6 * equations.sampled) * (10 if equations.check else 1)
        self.equations, self.start, self.trained = equations, start, equations.trained(start)
        self.numbers = np.concatenate(start, axis=None)
        self.cuts = np.cumsum([part.size for part in start])[:-1]
        self.failure = ""  # why it ended early, if it did

    def at(self, steps: Reals) -> State:
        """Its states after these many steps, and NaN beyond a failure."""
        ordered, places = np.unique(steps, return_inverse=True)
        numbers = np.full((len(ordered), self.trained.sum()), np.nan)
        done = int(np.searchsorted(ordered, 0, "right"))
        numbers[:done] = self.numbers[self.trained]
        with np.errstate(all="ignore"):
            for begin, solver in self._solver_steps(ordered.max(initial=0)):
                if (reached := int(np.searchsorted(ordered - begin, solver.t, "right"))) > done:
                    numbers[done:reached] = solver.dense_output()(ordered[done:reached] - begin).T
                    done = reached
        states = self._state(numbers[places])
        return states.on_sphere() if self.equations.rule.spherical else states

    def _state(self, trained: Reals) -> State:
        numbers = np.tile(self.numbers, (*trained.shape[:-1], 1))
        numbers[..., self.trained] = trained
        parts = zip(np.split(numbers, self.cuts, -1), self.start, strict=True)
        leading = trained.shape[:-1]
        state = type(self.start)(*(flat.reshape(leading + like.shape) for flat, like in parts))
        return state._replace(outside=np.triu(state.outside) + np.triu(state.outside, 1).mT)

    def _solver_steps(self, end: float) -> Iterator[tuple[int, "OdeSolver"]]:
        """The solver after each of its steps, with the step from which it counts."""
        changes, now = _changes(self.equations.rule), self.numbers[self.trained]
        for begin, until in zip(changes, [*changes[1:], math.inf], strict=True):
            if begin >= end:
                return
            solver = self._solver(begin, now, min(until, end) - begin)
            for _ in range(_MOST_STEPS):
                if solver.step() or not np.abs(solver.y).max() < _BLOWN_UP:
                    self.failure = "it blows up, as SGD would. Lower the step size"
                    return
                yield begin, solver
                if solver.status == "finished":
                    break
            else:
                self.failure = f"the solver takes over {_MOST_STEPS:,} steps. Ask for less time"
                return
            now = solver.y

    def _solver(self, begin: int, now: Reals, steps: float) -> "OdeSolver":
        from scipy.integrate import LSODA, RK45  # slow to import

        equations = self.equations
        sizes = [_size_from(pieces, begin) for pieces in _schedules(equations.rule)]

        def rates(step: float, trained: Reals) -> Reals:
            if not np.abs(trained).max() < _BLOWN_UP:
                return np.nan * trained
            change = equations.rates(self._state(trained), [size(step) for size in sizes])
            return np.concatenate(change, axis=None)[self.trained]

        floors = np.full(len(self.numbers), self.tolerance / 10)
        if equations.pairs:  # the small overlaps of a random start decide when it escapes
            floors[: self.cuts[0]] = self.tolerance / 1e3
        accuracy = {"rtol": self.tolerance, "atol": floors[self.trained]}
        # An implicit solver would look at the scale on which sampled means are rough.
        if equations.sampled or len(now) > _MOST_IMPLICIT:
            return RK45(rates, 0, now, steps, **accuracy)
        return LSODA(rates, 0, now, steps, jac=_Jacobian(rates), **accuracy)


class _Jacobian:
    """LSODA's own differences drown in rounding where an overlap tends to 0.

    It also asks far more often than it needs to: an old matrix only slows its Newton steps.
    """

    def __init__(self, rates: Callable[[float, Reals], Reals]) -> None:
        self._rates, self._uses = rates, _MOST_USES
        self._place = self._matrix = np.zeros(1)

    def __call__(self, step: float, place: Reals) -> Reals:
        size = np.abs(place).max(initial=1e-9)
        if self._uses == _MOST_USES or np.abs(place - self._place).max() > size / 10:
            nudges = 1e-7 * np.maximum(np.abs(place), size / 100)
            moved = np.array([self._rates(step, nudged) for nudged in place + np.diag(nudges)])
            self._matrix = (moved - self._rates(step, place)).T / nudges
            self._place, self._uses = place.copy(), 0
        self._uses += 1
        return self._matrix
