"""Covariances that are constant on blocks of coordinates, and how the directions lie in those."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from .._spec.arrays import Integers, Reals
from .._spec.checks import checked, nested_numbers, parts_of_one, real, whole
from .._spec.errors import SettingError
from .._spec.fingerprint import digest
from .._spec.limits import MAX_BLOCKS, MAX_D, MAX_DENSE_BYTES, check_memory
from .._spec.notation import value_from
from .._spec.part import built_in

_SUMMED = 256  # terms of a power law that are added one by one
_ROUNDS = 50


@attrs.frozen(eq=False)
class Blocks:
    """A spectrum at one d."""

    sizes: Integers
    variances: Reals
    shares: Reals  # of the first direction's squared length
    averaged: bool = False  # each stands for several variances of a power law
    turns: tuple[tuple[float, int], ...] = ()  # as in `RelatedSpectrum`

    @functools.cached_property
    def key(self) -> str:
        """What stages must have in common."""
        return digest(self.sizes, self.shares.astype(np.float32)) if len(self.sizes) > 1 else ""

    def directions(self, count: int) -> Reals:
        """The first few, by their coordinates on each block's first axes: (count, block, axis)."""
        if self.turns:
            (cosine, first), inner = self.turns[-1], attrs.evolve(self, turns=self.turns[:-1])
            both = inner.directions(max(first, count) + count)
            return cosine * both[:count] + math.sqrt(1 - cosine * cosine) * both[-count:]
        values, remedy = count * count * len(self.sizes), "Use fewer blocks or directions."
        check_memory(
            f"{count} directions in {len(self.sizes):,} blocks", values, MAX_DENSE_BYTES, remedy
        )
        if count > self.sizes.sum():
            raise SettingError(f"this needs {count} orthogonal directions, so d >= {count}")
        found = np.zeros((count, len(self.sizes), count))
        for number in range(count):
            found[number, :, : number + 1] = self._next_direction(found[:number, :, : number + 1])
        return found

    def _next_direction(self, earlier: Reals) -> Reals:
        """It takes a new axis in each block that has one. So none depends on those after it."""
        number, everywhere = len(earlier), np.arange(len(self.sizes))
        words = np.random.Philox(key=number).random_raw((len(self.sizes), number + 1))
        scattered = (words / 2.0**64 - 0.5) * (np.arange(number + 1) < self.sizes[:, None])
        direction = np.where((self.sizes > number)[:, None], 0.0, scattered)
        direction[everywhere[self.sizes > number], number] = 1.0

        def orthogonal(x: Reals) -> Reals:
            for _ in range(2):
                x = x - np.einsum("r,rba->ba", np.einsum("rba,ba->r", earlier, x), earlier)
            return x

        for _ in range(_ROUNDS if (self.sizes <= number).any() else 1):
            lengths = np.linalg.norm(direction, axis=1)
            scales = np.sqrt(self.shares) / np.where(lengths > 1e-100, lengths, np.inf)
            direction = orthogonal(direction * scales[:, None])
            if (
                np.linalg.norm(direction) < 1e-6
            ):  # the earlier ones fill the blocks that have a share
                direction = orthogonal(scattered)
                break
        return direction / np.linalg.norm(direction)


def _list(name: str, value: Any, *bounds: float) -> tuple[float, ...]:
    if np.ndim(value) != 1 or not 0 < len(value) <= MAX_BLOCKS:
        raise SettingError(
            f"{name} must list a number for each block, and there can be 1 to {MAX_BLOCKS:,} "
            "blocks. Put coordinates of equal variance in one block, with `sizes`."
        )
    return nested_numbers(name, value, *bounds)


def _sizes(name: str, value: Any) -> tuple[int, ...]:
    return tuple(whole(f"each of {name}", size, 1, MAX_D) for size in _list(name, value))


@built_in("spectrum")
@attrs.frozen
class Spectrum:
    """A diagonal covariance of the features, in blocks of coordinates that share a variance.

    A run is exact, and its cost grows with the number of blocks, not with d.

    Args:
        variances: For each block, the variance of each of its coordinates.
        sizes: How many coordinates each block has. They add up to d, and are 1 by default.
        shares: Where the teacher's directions lie: the part of each one's squared length that is in
            each block. They add up to 1, and follow the sizes by default.

    Example:
        >>> few_strong = Spectrum([5.0, 1.0], sizes=[100, 10**6 - 100], shares=[0.5, 0.5])
        >>> model = Network("relu", d=10**6, width=4, spectrum=few_strong)
    """

    variances: Sequence[float] = checked(_list, 0)
    sizes: Sequence[int] | None = checked(_sizes, default=None)
    shares: Sequence[float] | None = checked(_list, 0, 1, default=None)

    def __attrs_post_init__(self) -> None:
        for name, given in ("sizes", self.sizes), ("shares", self.shares):
            if given and len(given) != len(self.variances):
                raise SettingError(
                    f"there are {len(self.variances)} variances and {len(given)} {name}: give one "
                    "of each for every block"
                )
        if self.shares:
            parts_of_one("shares", self.shares)
        if not any(self.variances):
            raise SettingError("every variance is 0: give some block a variance above 0")

    def blocks(self, d: int) -> Blocks:
        """The `sizes`, `variances` and `shares` in dimension `d`, each an array over the blocks."""
        sizes = self.sizes or (1,) * len(self.variances)
        if sum(sizes) != d:
            raise SettingError(
                f"the spectrum's sizes add up to {sum(sizes):,}, and d is {d:,}. Give `sizes` that "
                "add up to d, or change d."
            )
        shares = np.array(self.shares or sizes, float)
        return Blocks(np.array(sizes), np.array(self.variances), shares / shares.sum())


def _per_decade(name: str, value: Any) -> int | None:
    return None if value is None else whole(name, value, 1, 10_000)


@built_in("power_law")
@attrs.frozen
class PowerLaw:
    """Feature j has the variance j^−alpha, and the target's entry j is ∝ j^−beta, for j = 1 … d.

    It is a `Spectrum` whose blocks grow geometrically. Each has the mean of its variances, and its
    true share of the target. At 12 blocks a decade, learning curves are within 0.5% of the literal
    law's.

    Args:
        alpha: How fast the variances fall.
        beta: How fast the target's coordinates fall.
        mean: Rescales the variances to this mean. By default the first is 1.
        blocks_per_decade: The number of blocks as j grows tenfold. None gives the literal law, at a
            cost that grows with d.

    Example:
        >>> PowerLaw(alpha=1.0).blocks(d=4).variances.round(2)
        array([1.  , 0.5 , 0.33, 0.25])
        >>> model = Model("linear", d=10**9, spectrum=PowerLaw(1.2, 0.7))
    """

    alpha: float = checked(real, 0, 20)
    beta: float = checked(real, -10, 10, default=0.0)
    mean: float | None = checked(real, 0, above=True, default=None, kw_only=True)
    blocks_per_decade: int | None = checked(_per_decade, default=12, kw_only=True)

    def blocks(self, d: int) -> Blocks:
        """The `sizes`, `variances` and `shares` in dimension `d`, each an array over the blocks."""
        if self.blocks_per_decade:
            powers = np.arange(self.blocks_per_decade * math.log10(d)) / self.blocks_per_decade
            edges = np.unique(np.append(np.round(10**powers).astype(np.int64), [0, d]))
        elif d <= MAX_BLOCKS:
            edges = np.arange(d + 1)
        else:
            raise SettingError(
                f"the literal power law has a block for each coordinate, and there can be "
                f"{MAX_BLOCKS:,} blocks. Lower d, or give blocks_per_decade."
            )
        totals, shares = (_power_sums(edges, power) for power in (self.alpha, 2 * self.beta))
        scale = self.mean * d / totals.sum() if self.mean else 1.0
        sizes = np.diff(edges)
        return Blocks(sizes, scale * totals / sizes, shares / shares.sum(), len(sizes) < d)


def _power_sums(edges: Integers, power: float) -> Reals:
    """Σ j^−power from beyond each edge up to the next: by Euler and Maclaurin, where j is large."""
    terms = np.arange(1.0, _SUMMED + 1) ** -power
    early = np.minimum(edges, _SUMMED)
    found = np.zeros(len(edges) - 1)
    some = np.flatnonzero(np.diff(early))
    found[some] = [terms[early[block] : early[block + 1]].sum() for block in some]
    low, high = (np.maximum(side, _SUMMED) + 0.5 for side in (edges[:-1], edges[1:]))
    span = np.log1p((high - low) / low)
    integral = span if power == 1 else np.expm1((1 - power) * span) / (1 - power)
    correction = power / 24 / low**2 * np.expm1(-(power + 1) * span)
    return found + low ** (1 - power) * (integral + correction)


@built_in("related_spectrum")
@attrs.frozen
class RelatedSpectrum:
    """That of a source task, whose direction r is cosine·e_r + sine·e_(first + r)."""

    spectrum: Any
    cosine: float
    first: int

    def blocks(self, d: int) -> Blocks:
        inner = self.spectrum.blocks(d)
        return attrs.evolve(inner, turns=(*inner.turns, (self.cosine, self.first)))


def as_spectrum(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return value_from(name, value, Spectrum, PowerLaw)
    if not isinstance(value, Spectrum | PowerLaw | RelatedSpectrum):
        raise SettingError(
            f"{name} must be Spectrum(variances) or PowerLaw(alpha), not a {type(value).__name__}"
        )
    return value
