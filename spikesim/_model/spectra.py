"""Covariances that are constant on blocks of coordinates, and how the directions lie in those."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from .._spec.arrays import Integers, Reals
from .._spec.blas import single_threaded_blas
from .._spec.checks import checked, nested_numbers, one_of, parts_of_one, real, whole
from .._spec.errors import SettingError
from .._spec.fingerprint import digest
from .._spec.limits import MAX_BLOCKS, MAX_D, MAX_DENSE_BYTES, check_memory
from .._spec.part import built_in
from .space import widened

_SUMMED = 256  # terms of a power law that are added one by one
_LITERAL_UP_TO = 1000  # the d of a power law that needs no blocks
_FINE_END_BELOW = 10**6  # the d from which a run hardly reaches the last coordinates
_BLOCKS_PER_DECADE = 12
_LAST_BLOCKS = 10  # which follow Gauss's rule, in place of 11 geometric ones
_SIGNED_UP_TO = 4096  # coordinates of a power law. Beyond them, a block's signs cancel
_NOTHING_LEFT = 1e-9  # of a vector's length, once it is made orthogonal to others
_CANCELLED = 0.1  # of its length. With less left, it is made orthogonal a second time
_GROUP = 24  # directions that are made orthogonal to the earlier ones together


@attrs.frozen(eq=False)
class Blocks:
    """A spectrum at one d."""

    sizes: Integers
    variances: Reals
    shares: Reals  # of the first direction's squared length
    beta: float | None = None  # of a power law, which also says how a share lies within its block
    turns: tuple[tuple[float, int], ...] = ()  # as in `RelatedSpectrum`
    borrowed: Reals | None = None  # the variances of the spectrum whose directions it has

    @property
    def averaged(self) -> bool:
        """Whether a block stands for several variances of a power law."""
        return self.beta is not None and bool((self.sizes > 1).any())

    @property
    def field_variance(self) -> float:
        """Of a·e₁."""
        return float(self.variances @ (self.directions(1)[0] ** 2).sum(-1))

    @functools.cached_property
    def key(self) -> str:
        """What stages must have in common."""
        return digest(self.sizes, self.shares.astype(np.float32)) if len(self.sizes) > 1 else ""

    @property
    def fixed_directions(self) -> int:
        """How many are the same whatever the variances, as they keep to new axes of each block.

        They leave out the blocks that have none, if those hold at most half of the shares.
        """
        if self.beta is not None:
            return 1
        order = np.argsort(self.sizes, kind="stable")
        return int(self.sizes[order][np.searchsorted(self.shares[order].cumsum(), 0.5 + 1e-9)])

    @property
    def shaping_variances(self) -> Reals:
        """Those under which the other directions' fields are uncorrelated."""
        return self.variances if self.borrowed is None else self.borrowed

    @functools.cached_property
    def variances_key(self) -> str:
        return digest((self.shaping_variances / self.shaping_variances.max()).astype(np.float32))

    def directions(self, count: int) -> Reals:
        """The first few, by their coordinates on each block's first axes: (count, block, axis).

        They are orthonormal, and their fields are uncorrelated. None depends on those after it.
        There are as many axes as directions, or as the largest block has.
        """
        if self.turns:
            (cosine, first), inner = self.turns[-1], attrs.evolve(self, turns=self.turns[:-1])
            both = inner.directions(max(first, count) + count)
            return cosine * both[:count] + math.sqrt(1 - cosine * cosine) * both[-count:]
        depth = min(count, int(self.sizes.max()))
        values, remedy = 3 * count * depth * len(self.sizes), "Use fewer blocks or directions."
        check_memory(
            f"{count} directions in {len(self.sizes):,} blocks", values, MAX_DENSE_BYTES, remedy
        )
        if count > self.sizes.sum():
            raise SettingError(f"this needs {count} orthogonal directions, so d >= {count}")
        directions = self._signed_copies(count, depth)
        if count > self.fixed_directions:
            with single_threaded_blas():
                self._decorrelate(directions)
        return directions

    def _signed_copies(self, count: int, depth: int) -> Reals:
        """Vectors with the shares of e₁: on a new axis of a block, or else with Walsh's signs."""
        starts, copies = self.sizes.cumsum() - self.sizes, np.zeros((count, len(self.sizes), depth))
        fixed = self.fixed_directions
        for number, copy in enumerate(copies):
            signs = 0.0 if number < fixed else _walsh_signs(number, starts)
            entries = np.where(self.sizes > number, 1.0, signs)
            entries /= math.sqrt(self.shares @ entries**2)
            copy[np.arange(len(copy)), number % self.sizes] = entries
        if self.beta is not None and count > 1:
            # The literal law's vectors, turned onto each block's first axes. So both are one task.
            for block in np.flatnonzero((self.sizes > 1) & (starts + self.sizes <= _SIGNED_UP_TO)):
                places = starts[block] + np.arange(self.sizes[block])
                target = (places + 1.0) ** -self.beta
                literal = _walsh_signs(np.arange(count), places[:, None]) * target[:, None]
                triangle = np.transpose(np.linalg.qr(literal / np.linalg.norm(target), mode="r"))
                copies[:, block] = widened(triangle * np.copysign(1, triangle.diagonal()), depth)
        copies *= np.sqrt(self.shares)[:, None]
        return copies

    def _decorrelate(self, directions: Reals) -> None:
        """Make each orthogonal to every earlier e and to its Σe, in place.

        Direction k lies on the first k + 1 axes of each block. So with coordinates ordered by axis
        it ends in zeros, which are skipped.
        """
        count, _, depth = directions.shape
        axes, blocks = np.nonzero(np.arange(depth)[:, None] < self.sizes)
        lengths, variances = axes.searchsorted(np.arange(count), "right"), self.shaping_variances
        avoided = _OrthonormalRows()
        for first in range(0, count, _GROUP):
            group = slice(first, first + _GROUP)
            used = slice(lengths[group][-1])
            places, scales = (blocks[used], axes[used]), variances[blocks[used]]
            copies = avoided.start_group(directions[group, *places])
            for number, copy in enumerate(copies, first):
                new = avoided.add_copy(copy)
                if new is None:  # the earlier ones fill what this copy lay in
                    new = self._add_any(avoided, number, count, places)
                directions[number, *places] = new
                avoided.add(scales * new)

    def _add_any(
        self, avoided: "_OrthonormalRows", number: int, count: int, places: tuple[Integers, ...]
    ) -> Reals:
        """A direction of fixed random entries, in the blocks with shares if those have room."""
        exists = np.arange(count) < np.minimum(self.sizes, number + 1)[:, None]
        for allowed in exists & (self.shares > 0)[:, None], exists:
            words = np.random.Philox(key=number).random_raw(int(allowed.sum()))
            entries = np.zeros(allowed.shape)
            entries[allowed] = words / 2.0**64 - 0.5
            if (new := avoided.add(entries[places])) is not None:
                return new
        raise SettingError(
            f"this needs {count} directions whose fields are uncorrelated, and the "
            f"spectrum has room for {number}. With d >= {2 * count - 1} it always has."
        )


class _OrthonormalRows:
    """Gram and Schmidt's method. The rows are held in groups, and later groups may be longer."""

    def __init__(self) -> None:
        self._groups: list[Reals] = []
        self._room = np.empty((0, 0))  # for the last group

    def start_group(self, copies: Reals) -> Reals:
        """Make room for these unit vectors and as many others.

        Return them without their parts on the rows so far, which is quicker for many at once.
        """
        _remove(copies, self._groups)
        if min(map(_length, copies)) < _CANCELLED:
            _remove(copies, self._groups)
        self._room = np.empty((2 * len(copies), copies.shape[1]))
        self._groups.append(self._room[:0])
        return copies

    def add_copy(self, copy: Reals) -> Reals | None:
        """As `add`, for a row that `start_group` returned."""
        return self._add_rest(copy, self._groups[-1:], _NOTHING_LEFT)

    def add(self, vector: Reals) -> Reals | None:
        """Add and return its part orthogonal to the rows, at length 1, or None if it has none."""
        return self._add_rest(vector, self._groups, _NOTHING_LEFT * _length(vector))

    def _add_rest(self, vector: Reals, groups: list[Reals], negligible: float) -> Reals | None:
        before = _length(vector)
        _remove(vector, groups)
        if _length(vector) < _CANCELLED * before:  # rounding may be much of what is left
            _remove(vector, self._groups)
        if (length := _length(vector)) <= negligible:
            return None
        self._groups[-1] = self._room[: len(self._groups[-1]) + 1]
        return np.divide(vector, length, out=self._groups[-1][-1])


def _remove(vectors: Reals, groups: list[Reals]) -> None:
    for rows in groups:
        head = vectors[..., : rows.shape[1]]
        head -= (head @ rows.T) @ rows


def _length(vector: Reals) -> float:
    return math.sqrt(vector @ vector)


def _walsh_signs(number: int | Integers, places: Integers) -> Reals:
    """Row `number` of Sylvester's Hadamard matrix, at these places."""
    return 1.0 - 2.0 * (np.bitwise_count(number & places) % 2)


def _list(name: str, value: Any, *bounds: float) -> tuple[float, ...]:
    if np.ndim(value) != 1 or not 0 < len(value) <= MAX_BLOCKS:
        raise SettingError(
            f"{name} must list a number for each block, and there can be 1 to {MAX_BLOCKS:,} "
            "blocks. Put coordinates of equal variance in one block, with `sizes`."
        )
    return nested_numbers(name, value, *bounds)


def _sizes(name: str, value: object) -> tuple[int, ...]:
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


def _per_decade(name: str, value: object) -> int | str | None:
    if isinstance(value, str):
        return one_of(name, value, "auto")
    return None if value is None else whole(name, value, 1, 10_000)


@built_in("power_law")
@attrs.frozen
class PowerLaw:
    """Feature j has the variance j^−alpha, and the target's entry j is ∝ j^−beta, for j = 1 … d.

    At a large d it is a `Spectrum` whose blocks grow geometrically. Each has the mean of its
    variances, and its true share of the target. Learning curves are then within 0.5% of the literal
    law's. From d = 10⁶ on, that holds until the run begins to learn the last coordinates.

    Args:
        alpha: How fast the variances fall.
        beta: How fast the target's coordinates fall.
        mean: Rescales the variances to this mean. By default the first is 1.
        field_variance: Rescales them instead so that the teacher's input a·e₁ has this variance.
            Hermite polynomials, for example, are orthogonal only at 1.
        blocks_per_decade: The number of blocks as j grows tenfold. None gives the literal law, at a
            cost that grows with d. "auto" is the literal law up to d = 1000, and then 12. Below
            d = 10⁶ the last 10 blocks follow Gauss's quadrature, which keeps a run's end right.

    Example:
        >>> PowerLaw(alpha=1.0).blocks(d=4).variances.round(2)
        array([1.  , 0.5 , 0.33, 0.25])
        >>> model = Model("linear", d=10**9, spectrum=PowerLaw(1.2, 0.7))
    """

    alpha: float = checked(real, 0, 20)
    beta: float = checked(real, -10, 10, default=0.0)
    mean: float | None = checked(real, 0, above=True, default=None, kw_only=True)
    field_variance: float | None = checked(real, 0, above=True, default=None, kw_only=True)
    blocks_per_decade: int | str | None = checked(_per_decade, default="auto", kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.mean and self.field_variance:
            raise SettingError("mean and field_variance both set the scale: give only one of them")

    def blocks(self, d: int) -> Blocks:
        """The `sizes`, `variances` and `shares` in dimension `d`, each an array over the blocks."""
        edges = self._edges(d)
        totals, shares = (_power_sums(edges, power) for power in (self.alpha, 2 * self.beta))
        sizes = np.diff(edges)
        if self.blocks_per_decade == "auto" and _LITERAL_UP_TO < d < _FINE_END_BELOW:
            # Late in a run only the least variances matter, so those must be right.
            kept = len(sizes) - _LAST_BLOCKS - 1
            last, middles = _gauss_blocks(edges[kept], d)
            sizes = np.append(sizes[:kept], last)
            totals = np.append(totals[:kept], last * middles**-self.alpha)
            shares = np.append(shares[:kept], last * middles ** (-2 * self.beta))
        shares /= shares.sum()
        scale = self.mean * d / totals.sum() if self.mean else 1.0
        if self.field_variance:
            scale = self.field_variance / (shares * totals / sizes).sum()
        return Blocks(sizes, scale * totals / sizes, shares, self.beta)

    def _edges(self, d: int) -> Integers:
        if isinstance(self.blocks_per_decade, int):
            return _geometric_edges(d, self.blocks_per_decade)
        if self.blocks_per_decade is None and d > MAX_BLOCKS:
            raise SettingError(
                f"the literal power law has a block for each coordinate, and there can be "
                f"{MAX_BLOCKS:,} blocks. Lower d, or give blocks_per_decade."
            )
        if self.blocks_per_decade is None or d <= _LITERAL_UP_TO:
            return np.arange(d + 1)
        return _geometric_edges(d, _BLOCKS_PER_DECADE)


def _geometric_edges(d: int, per_decade: int) -> Integers:
    powers = np.arange(per_decade * math.log10(d)) / per_decade
    return np.unique(np.append(np.round(10**powers).astype(np.int64), [0, d]))


def _gauss_blocks(first: int, d: int) -> tuple[Integers, Reals]:
    """Sizes, and a j for each, that give a smooth sum over first < j ≤ d by Gauss's quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(_LAST_BLOCKS)
    exact = first + (d - first) * np.append(0, weights.cumsum()) / 2
    edges = np.round(exact).astype(np.int64)
    moved = edges - exact  # a node moves with its block, as the edges are rounded
    middles = first + 0.5 + (d - first) * (nodes + 1) / 2 + (moved[:-1] + moved[1:]) / 2
    return np.diff(edges), middles


def _power_sums(edges: Integers, power: float) -> Reals:
    """Σ j^−power from beyond each edge up to the next: by Euler and Maclaurin, where j is large."""
    terms = np.arange(1.0, _SUMMED + 1) ** -power
    early = np.minimum(edges, _SUMMED)
    summed = np.zeros(len(edges) - 1)
    some = np.flatnonzero(np.diff(early))
    summed[some] = [terms[early[block] : early[block + 1]].sum() for block in some]
    low, high = (np.maximum(side, _SUMMED) + 0.5 for side in (edges[:-1], edges[1:]))
    span = np.log1p((high - low) / low)
    integral = span if power == 1 else np.expm1((1 - power) * span) / (1 - power)
    correction = power / 24 / low**2 * np.expm1(-(power + 1) * span)
    return summed + low ** (1 - power) * (integral + correction)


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


@built_in("shifted_spectrum")
@attrs.frozen
class ShiftedSpectrum:
    """That of an earlier stage or another law, with the directions of the experiment's own."""

    spectrum: Any
    directions_of: Any

    def blocks(self, d: int) -> Blocks:
        borrowed = self.directions_of.blocks(d).shaping_variances
        return attrs.evolve(self.spectrum.blocks(d), borrowed=borrowed)
