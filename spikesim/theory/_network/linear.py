"""The exact mean learning curve of linear regression, for any spectrum.

With the step η on half the square loss and batches of m, the summed squared error C of a block of n
coordinates with variance λ follows C ← (1 − 2ηλ + (1 + 1/m)η²λ²)·C + (η²/m)·λn·(Σ λC + σ²).

For such recursions, see Bordelon and Pehlevan, "Learning Curves for SGD on Structured Features"
(arXiv:2106.02713).
"""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..._model.problem import BaseModel, Problem, blocked_law
from ..._model.source import Trait
from ..._model.spectra import Blocks
from ..._model.teacher import noise_std
from ..._plugins.registry import as_part
from ..._spec.arrays import Integers, Reals
from ..._spec.checks import whole
from ..._spec.errors import SettingError
from ..._spec.limits import MAX_STEPS
from ..._spec.part import Part, is_built_in, registered_name
from ..._spec.update_rule import UpdateRule, rule_of, size_at
from .._answers import NoAnswerError
from .._state import as_initializer, gaussian_problem

if TYPE_CHECKING:
    import xarray

_MOST_DIAGONALISED = 2000  # blocks
_MOST_WORK = 10**10  # blocks times steps, where the steps are taken one by one


def learning_curve(
    model: BaseModel, start: Any, optimizer: Part | str, steps: ArrayLike
) -> "xarray.DataArray":
    """The mean `population_loss` of linear regression, exact at any d and step size.

    Args:
        model: A `Model`, or a `Network` of width 1, with a linear student and teacher and the
            square loss. It may have label noise and a `spectrum`, but no spike or clusters.
        start: `Uniform`, of any norm.
        optimizer: Plain `SGD`, with any batch and schedule.
        steps: At which to give the loss, such as a result's `step`.

    Returns:
        A DataArray over `step`, with the coordinates `samples` and `d`. It is infinite once the
        mean has blown up. `xarray.concat(curves, "d")` joins several for `analysis.frontier`.

    Raises:
        NoAnswerError: For anything else, which it names.

    Example:
        >>> model = Model("linear", d=10**9, spectrum=PowerLaw(1.2, 0.7))
        >>> theory.learning_curve(model, Uniform(), SGD(0.02), [1, 10**3, 10**6]).sizes["step"]
        3
    """
    import xarray  # slow to import

    problem, start = gaussian_problem(model), as_initializer(model, start)
    rule = rule_of(as_part("optimizer", optimizer, "optimizer"), model)
    if reason := _beyond_the_recursion(problem, start, rule):
        raise NoAnswerError(f"the exact learning curve is not known {reason}. Try theory.flow.")
    if np.ndim(steps) > 1:
        raise SettingError("steps must be a number or a list of numbers")
    listed = np.array([whole("steps", n, 0, MAX_STEPS) for n in np.atleast_1d(steps)], np.int64)
    distribution, (readout,) = problem.distribution, problem.student.readout
    blocks = distribution.blocks or Blocks(np.array([problem.d]), np.ones(1), np.ones(1))
    errors = (readout * start.norm) ** 2 * blocks.sizes / problem.d
    errors += _target_squares(problem, blocks)
    ordered, places = np.unique(listed, return_inverse=True)
    recursion = _Recursion(blocks, rule.batch, noise_std(distribution) ** 2, 2 * readout**2)
    with np.errstate(all="ignore"):
        losses = np.nan_to_num(recursion.losses(errors, rule, ordered), nan=np.inf, posinf=np.inf)
    notes = {"long_name": "mean population loss", "better": "low"}
    notes |= {"blocked_law": note} if (note := blocked_law(model)) else {}
    samples = listed * float(rule.batch)  # as floats, so that a cost of d·samples cannot overflow
    coordinates = {"step": listed, "samples": ("step", samples), "d": problem.d}
    return xarray.DataArray(losses[places], coordinates, "step", "population_loss", notes)


def _beyond_the_recursion(problem: Problem, start: Part, rule: UpdateRule) -> str | None:
    distribution, student = problem.distribution, problem.student
    teacher = distribution.teacher
    links = student.activation, teacher and teacher.link
    linear = all(getattr(link, "coefficients", None) == (0, 1) for link in links)
    one_output = linear and student.outputs == 1
    plain = UpdateRule(rule.sizes, rule.batch)
    extras = [name for name in rule._fields if getattr(rule, name) != getattr(plain, name)]
    reasons = {
        "for clusters": distribution.clusters,
        "for a spike": distribution.lam.any(),
        "for a finite set": not distribution.source.has(Trait.FRESH),
        "for a student or a teacher that is not linear": not one_output,
        "for more than one neuron": student.width > 1,
        "for a bias or a random readout": student.bias[0]
        or student.bias_std
        or student.readout_std,
        "for this loss": one_output and not problem.objective.loss.is_square,
        "from any start but Uniform": not is_built_in(start)
        or registered_name(type(start)) != "uniform",
        f"for any optimizer but plain SGD, and this one differs in {', '.join(extras)}": extras,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _target_squares(problem: Problem, blocks: Blocks) -> Reals:
    """The target's squared length in each block."""
    teacher = problem.distribution.teacher
    assert teacher and teacher.readout
    return (np.tensordot(teacher.readout, blocks.directions(teacher.rank), 1) ** 2).sum(-1)


class _Recursion:
    def __init__(self, blocks: Blocks, batch: int, noise: float, factor: float) -> None:
        """η is `factor` times the optimizer's step size."""
        self.variances, self.sizes = blocks.variances, blocks.sizes.astype(float)
        self.batch, self.noise, self.factor = batch, noise, factor

    def losses(self, errors: Reals, rule: UpdateRule, steps: Integers) -> Reals:
        """`steps` ascend."""
        excess, last = np.empty(len(steps)), int(steps.max(initial=0))
        excess[steps == 0] = self.variances @ errors
        starts = [start for start, _, _ in rule.sizes if start < last]
        spans = itertools.pairwise([*starts, last])
        for (begin, end), (_, size, power) in zip(spans, rule.sizes, strict=False):
            within = (steps > begin) & (steps <= end)
            counts = np.append(steps[within], end) - begin
            if power or len(errors) > _MOST_DIAGONALISED:
                rows = self._step_by_step(errors, rule, begin, counts)
            else:
                rows = self._at_constant_size(errors, self.factor * size, counts)
            excess[within], errors = rows[:-1] @ self.variances, rows[-1]
        return excess + self.noise

    def _decay(self, eta: float) -> Reals:
        return eta * self.variances * (2 - (1 + 1 / self.batch) * eta * self.variances)

    def _at_constant_size(self, errors: Reals, eta: float, counts: Integers) -> Reals:
        """In the variables C/√n the step is a symmetric matrix, whose powers are known."""
        root, gain = np.sqrt(self.sizes), eta * eta / self.batch
        coupling = self.variances * root
        loss_per_step = np.diag(self._decay(eta)) - gain * np.outer(coupling, coupling)
        rates, modes = np.linalg.eigh(loss_per_step)
        # eigh rounds small rates at the scale of the largest. Rayleigh quotients keep their digits.
        rates = self._decay(eta) @ modes**2 - gain * (coupling @ modes) ** 2
        t = counts[:, None].astype(float)
        lost = np.where(rates < 1, -np.expm1(t * np.log1p(-rates)), 1 - (1 - rates) ** t)
        summed = np.where(rates != 0, lost / rates, t)
        start, push = (errors / root) @ modes, gain * self.noise * coupling @ modes
        return ((1 - lost) * start + summed * push) @ modes.T * root

    def _step_by_step(self, errors: Reals, rule: UpdateRule, begin: int, counts: Integers) -> Reals:
        if counts[-1] * (len(errors) + 1000.0) > _MOST_WORK:
            raise NoAnswerError(
                "with a decaying step size or so many blocks the curve is followed step by step, "
                "which would take too long. Ask for fewer steps, or use a Piecewise schedule."
            )
        rows = []
        for first, stop in itertools.pairwise([0, *counts.tolist()]):
            for step in range(begin + first, begin + stop):
                eta = self.factor * size_at(rule.sizes, step)
                kicks = eta * eta / self.batch * (self.variances @ errors + self.noise)
                errors = errors - self._decay(eta) * errors + kicks * self.variances * self.sizes
            rows.append(errors)
        return np.array(rows)
