"""Random features Fᵀx, as the spectrum that a typical F gives them.

In the eigenbasis of their covariance, the features are independent. A linear teacher's label is
then a linear function of them, plus Gaussian noise: the part of the target that no readout reaches.

As d grows, sums over the covariance's eigenvalues μ become sums over the inputs' variances λ:

    Σ μ/(μ + t) → Σ λ/(λ + κ),   where   κ·(1 − Σ λ/(λ + κ) / d) = t.

The same holds with each term weighted by the labels' variance that it explains. See Paquette,
Paquette, Xiao and Pennington, "4+3 Phases of Compute-Optimal Neural Scaling Laws"
(arXiv:2405.15074).
"""

import math
from typing import NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from .._spec.arrays import Reals
from .._spec.checks import checked, whole
from .._spec.description import label
from .._spec.errors import SettingError, SpikesimError
from .._spec.fingerprint import digest
from .._spec.limits import MAX_D
from .._spec.notation import bind, parse, spell_value, value_from
from .._spec.part import built_in
from .distribution import Distribution
from .source import Trait
from .spectra import Blocks, PowerLaw, Spectrum
from .teacher import StudentNoise, Teacher, noise_std

Numbers = NDArray[np.inexact]  # real or complex

_BLOCKS_PER_DECADE = 16  # of the variances
_LEAST_BLOCKS = 48  # so that a narrow spectrum is resolved too
_ANGLES = 48  # on a half circle. A block's edge is blurred by about 1/48 of its variance
_POOLED_WITHIN = 0.02  # inputs whose variances differ by less than this share count as equal
_NEVER_LEARNT = 1e-24  # of the largest variance. No run has the steps to tell smaller ones apart
_MOST_ITERATIONS = 1000


@attrs.frozen(eq=False, kw_only=True)
class FeatureBlocks(Blocks):
    """Those of random features. Their first direction is that of the best readout."""

    readout_length: float  # of the best readout
    unreachable: float  # the variance of the teacher's input that it leaves unexplained
    input_variance: float  # of the teacher's input
    identity: str  # of the inputs' law. With any other, the eigenbasis is another too

    @property
    def field_variance(self) -> float:
        return self.input_variance

    @property
    def key(self) -> str:
        return self.identity


def _input_spectrum(name: str, value: object) -> Spectrum | PowerLaw:
    if isinstance(value, str):
        return value_from(name, value, Spectrum, PowerLaw)
    if not isinstance(value, Spectrum | PowerLaw):
        raise SettingError(
            f"the inputs' {name} must be Spectrum(variances) or PowerLaw(alpha), not a "
            f"{type(value).__name__}"
        )
    return value


@built_in("random_features")
@attrs.frozen
class RandomFeatures:
    """A spectrum: the model's d features are Fᵀx, for a fixed matrix F of N(0, 1/d) entries.

    The input x is Gaussian. The teacher reads x, and must be linear, with one direction. So part of
    the labels may be out of any student's reach. The loss includes that part, and is the headline.
    Overlaps are with the best readout of the features.

    F is never made. This is the large-d equivalent of a typical F, in blocks, so it is an
    approximation. All replicas share it, and their spread leaves out that between matrices.

    Args:
        spectrum: Of x, a `Spectrum` or a `PowerLaw`. It also says where the target lies.
        inputs: The number of coordinates of x. It may be above or below d.

    Example:
        >>> features = RandomFeatures(PowerLaw(1.4, 0.7), inputs=4 * 10**6)
        >>> model = Model("linear", d=10**6, spectrum=features)
    """

    spectrum: Spectrum | PowerLaw = checked(_input_spectrum)
    inputs: int = checked(whole, 1, MAX_D)

    def __attrs_post_init__(self) -> None:
        if isinstance(spectrum := self.spectrum, Spectrum):
            total = sum(spectrum.sizes) if spectrum.sizes else len(spectrum.variances)
            if total != self.inputs:
                raise SettingError(
                    f"the spectrum's sizes add up to {total:,}, and inputs is {self.inputs:,}. It "
                    "is the spectrum of the inputs, so make the two equal."
                )
        blocks = spectrum.blocks(self.inputs)
        if not (blocks.variances * blocks.shares).any():
            raise SettingError("the target lies only on inputs of variance 0: change the shares")

    def blocks(self, d: int) -> FeatureBlocks:
        """The `sizes`, `variances` and `shares` in dimension `d`, each an array over the blocks."""
        given = self.spectrum.blocks(self.inputs)
        unit = float(given.variances.max())
        inputs = _pooled(given, unit)
        rank = min(int(inputs.sizes.sum()), d)
        least_kappa = _kappa_at_zero(inputs, d)
        unreachable = (inputs.explained * least_kappa / (inputs.variances + least_kappa)).sum()
        edges = _edges(inputs, d, least_kappa)
        above, trace, explained = _sums_at(edges, inputs, d)

        # The counts are fractions. Each block ends at the nearest whole one, and takes its part of
        # the sums with it. The last block takes all that lies below the last edge.
        above = np.append(np.maximum.accumulate(above.clip(0, rank)), rank)
        ends = np.unique(above.round())
        sizes = np.diff(ends).astype(np.int64)
        trace, explained = (
            -np.diff([*np.interp(ends[:-1], above, [*below, 0.0]), 0.0])
            for below in (trace, explained - unreachable)
        )
        variances = np.maximum(trace / sizes, 1e-6 * edges[-1])  # rounding may leave less than 0
        squares = explained.clip(0) / variances
        if rank < d:  # the features are dependent, so some combinations of them are always 0
            sizes = np.append(sizes, d - rank)
            variances, squares = np.append(variances, 0.0), np.append(squares, 0.0)
        return FeatureBlocks(
            sizes,
            unit * variances,
            squares / squares.sum(),
            readout_length=math.sqrt(squares.sum()),
            unreachable=unit * float(unreachable),
            input_variance=given.field_variance,
            identity=digest(label(self)),
        )


def random_features_from(text: str) -> RandomFeatures:
    """As in `random_features:spectrum=power_law:alpha=1.4,beta=0.7,inputs=4000`."""
    name, values = parse(text)
    if isinstance(values.get("spectrum"), str):  # the other keys are the inputs' spectrum's
        for key in [key for key in values if key not in ("spectrum", "inputs")]:
            values["spectrum"] += f",{key}={spell_value(values.pop(key))}"
    return RandomFeatures(**bind(name, RandomFeatures, values))


def has_random_features(law: Distribution) -> bool:
    return isinstance(law.blocks, FeatureBlocks)


def as_features_see(law: Distribution) -> Distribution:
    """On random features, the teacher becomes the best readout, and what that misses is noise."""
    if not isinstance(blocks := law.blocks, FeatureBlocks):
        return law
    if reason := _why_not_covered(law):
        raise SettingError(f"RandomFeatures does not cover {reason}")
    if not (teacher := law.teacher):
        return law
    assert teacher.readout
    (weight,) = teacher.readout
    noise = math.hypot(noise_std(law), weight * math.sqrt(blocks.unreachable))
    best = Teacher(teacher.link, readout=weight * blocks.readout_length)
    return attrs.evolve(law, teacher=best, noise=noise)


def _why_not_covered(law: Distribution) -> str | None:
    teacher = law.teacher
    if law.clusters:
        return "clusters: leave them out, or use another spectrum"
    if law.lam.any() or (teacher and len(law.lam)):
        return "a spike: leave out lam and eta. For a strong input, give a Spectrum a block of one"
    if law.rank > 1:
        return f"more than one direction, and this task has {law.rank}: give it one"
    if teacher and getattr(teacher.link, "coefficients", None) != (0, 1):
        return (
            f"a nonlinear teacher, such as {teacher}. Give teacher='linear', or use a Network "
            "whose neurons are frozen"
        )
    if isinstance(law.noise, StudentNoise) and law.noise.std:
        return "StudentNoise: give `noise` as a number"
    if reason := law.source.lacks(Trait.GAUSSIAN, Trait.KNOWN_LABELS):
        return f"this law, since {reason}. Use the built-in Gaussian features and labels"
    return None


class _Inputs(NamedTuple):
    """The groups of inputs that have any variance, in units of the largest."""

    sizes: Reals
    variances: Reals
    explained: Reals  # of the labels' variance, by the whole group


def _pooled(blocks: Blocks, unit: float) -> _Inputs:
    """Pooling nearly equal variances bounds the work, however many blocks there are."""
    used = blocks.variances > 0
    sizes, variances = blocks.sizes[used], blocks.variances[used] / unit
    logarithms = np.log(variances.clip(_NEVER_LEARNT**2))
    groups = np.unique((logarithms / _POOLED_WITHIN).round(), return_inverse=True)[1]
    count, trace, explained = (
        np.bincount(groups, terms).astype(float)
        for terms in (sizes, sizes * variances, blocks.shares[used] * variances)
    )
    return _Inputs(count, trace / count, explained)


def _fractions(inputs: _Inputs, kappa: Numbers) -> Numbers:
    """λ/(λ + κ), with a row for each κ."""
    return inputs.variances / (inputs.variances + kappa[:, None])


def _summed(terms: Numbers, weights: Reals) -> Numbers:
    return (terms * weights).sum(-1)  # not by BLAS, whose rounding depends on its threads


def _kappa_at_zero(inputs: _Inputs, d: int) -> float:
    """That at t = 0. Inputs of a smaller variance are mostly out of the features' reach."""
    from scipy.optimize import brentq  # slow to import

    if inputs.sizes.sum() <= d:
        return 0.0

    def surplus(log_kappa: float) -> float:
        return _summed(_fractions(inputs, np.exp([log_kappa])), inputs.sizes).real.item() - d

    return math.exp(brentq(surplus, math.log(inputs.variances[0]) - 50, 50, xtol=1e-15))


def _edges(inputs: _Inputs, d: int, least_kappa: float) -> Reals:
    """Variances that fall geometrically, from above the largest eigenvalue to the smallest."""
    top = 1.5 * (1 + math.sqrt((inputs.sizes * inputs.variances).sum() / d)) ** 2
    # Wherever κ is real, −t lies outside the spectrum. For these κ it lies below it.
    kappa = np.linspace(0, least_kappa or -inputs.variances[0], 100, endpoint=False)
    below = kappa * (_summed(_fractions(inputs, kappa), inputs.sizes).real / d - 1)
    # With as many inputs as features the spectrum reaches 0, and its last eigenvalue is near λ/d².
    bottom = max(below.max(), inputs.variances[0] / d**2, _NEVER_LEARNT * top)
    count = max(math.ceil(_BLOCKS_PER_DECADE * math.log10(top / bottom)), _LEAST_BLOCKS)
    return np.geomspace(top, bottom, count + 1)


def _sums_at(edges: Reals, inputs: _Inputs, d: int) -> Reals:
    """For each edge E: the count of eigenvalues above it, and two sums over those below it.

    They are the eigenvalues' own sum, and the labels' variance that those above leave unexplained.
    Over n angles of t = E·exp(iφ), the real part of μ/(μ + t) has the mean 1/(1 + (E/μ)²ⁿ). That is
    a smooth step at E, so no eigenvalue is missed or counted twice, however narrow its peak.
    """
    sums = np.zeros((3, len(edges)))
    kappa = edges + (inputs.sizes * inputs.variances).sum() / d + 0j  # above the root at φ = 0
    for angle in (np.arange(_ANGLES) + 0.5) * math.pi / _ANGLES:
        t = edges * np.exp(1j * angle)
        kappa = _solved_kappa(t, kappa, inputs, d)
        fractions = _fractions(inputs, kappa)
        count = _summed(fractions, inputs.sizes)
        unexplained = kappa * _summed(fractions, inputs.explained / inputs.variances)
        sums += np.real([count, t * count, unexplained])
    sums[0, 0] = 0.0  # but for the blur, nothing lies above the first edge
    return sums / _ANGLES


def _solved_kappa(t: Numbers, guess: Numbers, inputs: _Inputs, d: int) -> Numbers:
    """By Newton's method. The right root is the only one above the real axis."""
    kappa, unsolved = guess.copy(), np.arange(len(t))
    for _ in range(_MOST_ITERATIONS):
        old, goal = kappa[unsolved], t[unsolved]
        fractions = _fractions(inputs, old)
        first, second = (_summed(terms, inputs.sizes) / d for terms in (fractions, fractions**2))
        newton = (goal + old * (first - second)) / (1 - second)
        plain = goal + old * first  # a slower iteration, which never crosses the axis
        kappa[unsolved] = np.where(newton.imag > 0, newton, plain)
        is_solved = (newton.imag > 0) & (np.abs(newton - old) < 1e-8 * np.abs(old))
        is_solved |= np.abs(plain - old) < 2e-15 * np.abs(old)  # rounding allows no better
        if not len(unsolved := unsolved[~is_solved]):
            return kappa
    raise SpikesimError("the spectrum of these random features did not converge")
