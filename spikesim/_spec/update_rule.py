"""What an optimizer does, as plain numbers that theory and the engines can both read."""

import functools
from typing import NamedTuple

import numpy as np

from .arrays import Integers, Reals
from .errors import SettingError
from .limits import MAX_STEPS

# (start, size, power): from step `start` on, the size is size·(start/step)^power.
Pieces = list[tuple[int, float, float]]
FROZEN: Pieces = [(0, 0.0, 0.0)]
_SUMMED = 1024  # terms of a power law that are added one by one


class UpdateRule(NamedTuple):
    sizes: Pieces  # of the weights' steps
    batch: int
    spherical: bool = False  # each neuron is known to stay on the unit sphere
    own_code: str = ""  # says so if a plugin's `update` moves the weights
    equivariant: bool = True  # the update commutes with rotations
    momentum: float = 0.0  # or Adam's β₁
    adam: tuple[float, float] | None = None  # β₂ and ε
    weight_decay: float = 0.0
    repeats: int = 1
    precondition: bool = False
    readout_sizes: Pieces = FROZEN
    bias_sizes: Pieces = FROZEN
    tolerance: float = 0.0  # if above 0, the steps are iterations of L-BFGS, which stop at this

    @property
    def is_lbfgs(self) -> bool:
        return self.tolerance > 0

    @property
    def moves_weights(self) -> bool:
        """A plugin's update may, whatever its step size."""
        return moves(self.sizes) or bool(self.own_code and not self.is_lbfgs)

    @property
    def clock(self) -> Pieces:
        """The step sizes that add up to `time`: the weights', unless those never move."""
        return next(filter(moves, (self.sizes, self.readout_sizes)), self.bias_sizes)

    @property
    def is_papers(self) -> bool:
        """Whether this is plain spherical SGD."""
        return self == UpdateRule(self.sizes, self.batch, spherical=True)


@functools.singledispatch
def rule_of(optimizer: object, model: object) -> UpdateRule:
    """An optimizer's rule for this model. The module of the optimizers registers theirs."""
    raise SettingError(f"optimizer must be a spikesim.Optimizer or None, not {optimizer!r}")


def moves(pieces: Pieces) -> bool:
    return any(size for _, size, _ in pieces)


def size_at(pieces: Pieces, step: int) -> float:
    """The size of the update that follows `step` earlier ones."""
    start, size, power = next(piece for piece in reversed(pieces) if piece[0] <= step)
    return size * (start / step) ** power if power else size


def elapsed_time(pieces: Pieces, steps: Integers) -> Reals:
    """The sum of the first `steps` step sizes."""
    total = np.zeros(len(steps))
    ends = [start for start, _, _ in pieces[1:]] + [MAX_STEPS]
    for (start, size, power), end in zip(pieces, ends, strict=True):
        count = np.clip(steps, start, end) - start
        total += size * (_power_sum(start, count, power) if power else count)
    return total


def _power_sum(start: int, count: Integers, power: float) -> Reals:
    """Σ (start/t)^power over `count` values of t from start on, by Euler–Maclaurin in the tail."""
    terms = (start / (start + np.arange(_SUMMED + 1.0))) ** power
    head = np.concatenate([[0], np.cumsum(terms)])[np.minimum(count, _SUMMED)]
    low = float(start + _SUMMED)
    span = np.log1p(np.maximum(count - _SUMMED, 0) / low)

    def growth(exponent: float) -> Reals:
        return np.expm1(exponent * span)

    integral = low * (span if power == 1 else growth(1 - power) / (1 - power))
    third = power * (power + 1) * (power + 2) / 720 / low**3 * growth(-power - 3)
    corrections = third - growth(-power) / 2 - power / 12 / low * growth(-power - 1)
    return head + terms[-1] * (integral + corrections)
