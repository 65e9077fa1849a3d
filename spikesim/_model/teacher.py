"""Where labels come from: the teacher, and the noise on them."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from .._spec.arrays import Reals
from .._spec.checks import checked, numbers_for, real, real_array, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_RANK
from .._spec.notation import bind, parse, spell
from .._spec.part import built_in
from . import probing
from .activation import Activation, as_activation
from .functions import Function, refuse_overrides
from .losses import Loss


@built_in("student_noise")
@attrs.frozen
class StudentNoise:
    """Label noise with heavy tails: std·√(1 − 2/dof)·T, where T has Student's t distribution.

    Args:
        std: The standard deviation of the noise.
        dof: The degrees of freedom of T, above 2. The fewer, the heavier the tails.

    Example:
        >>> model = Model("tanh", d=1000, noise=StudentNoise(std=0.1, dof=3))
    """

    std: float = checked(real, 0)
    dof: float = checked(real, 2, above=True)

    def __init_subclass__(cls) -> None:
        refuse_overrides(cls, StudentNoise, "For other noise, replace the model's `labels`.")


def as_noise(name: str, value: object) -> float | StudentNoise:
    return value if isinstance(value, StudentNoise) else real(name, value, 0)


def noise_std(model: Any) -> float:
    return model.noise.std if isinstance(model.noise, StudentNoise) else model.noise


def noise_dof(model: Any, if_gaussian: float) -> float:
    return model.noise.dof if isinstance(model.noise, StudentNoise) else if_gaussian


def with_noise(rng: np.random.Generator, clean: Reals, noise: float | StudentNoise) -> Reals:
    if isinstance(noise, StudentNoise):
        scale = noise.std * math.sqrt(1 - 2 / noise.dof)
        return clean + scale * rng.standard_t(noise.dof, clean.shape)
    return clean + noise * rng.standard_normal(clean.shape) if noise else clean


def noise_from_normals(noise: float | StudentNoise, normal: Reals) -> Reals:
    from scipy.special import ndtr, stdtrit  # slow to import

    if not isinstance(noise, StudentNoise):
        return noise * normal
    quantiles = -np.sign(normal) * stdtrit(noise.dof, ndtr(-np.abs(normal)))
    return noise.std * math.sqrt(1 - 2 / noise.dof) * quantiles


@attrs.frozen(eq=False, repr=False)
class Link(Function):
    """A teacher's function, with an argument for each direction."""

    _kind: ClassVar[str] = "teacher function"

    rank: int = attrs.field(kw_only=True)

    def _examine(self, label: str) -> tuple[Reals, str, bool]:
        points = _scattered(self.rank)
        digest = probing.values_digest(label, self.f, points)
        if self.name.startswith("<"):  # labels must tell one lambda from another
            object.__setattr__(self, "name", f"function#{digest[:6]}")
        return points, digest, False


def _scattered(rank: int) -> Reals:
    """Fixed points of a size that teachers meet, with a row for each direction."""
    ticks = np.arange(1, len(probing.GRID) + 1)
    return 8 * (np.outer(np.sqrt(np.arange(rank) * math.pi + 2), ticks * ticks) % 1) - 4


@built_in("teacher")
@attrs.frozen(init=False)
class Teacher:
    """The function that makes the labels. It sees the features a only through zᵣ = a·eᵣ.

    The directions e₁ … e_rank are orthonormal, and are what a student has to find. Called on z of
    shape (…, rank), a teacher returns the labels without noise, of shape (…).

    Args:
        link: An activation or its name, for the labels Σᵣ readoutᵣ·link(zᵣ). Or a plain function
            with an argument for each direction, which is compiled as activations are.
        rank: The number of directions. By default the length of `readout`, the function's number
            of arguments, or 1.
        readout: With an activation, a number or one for each direction. By default 1/rank.

    Example:
        >>> committee = Teacher("relu", rank=2)
        >>> committee([[1.0, 3.0], [1.0, -3.0]])
        array([2. , 0.5])
        >>> Teacher(lambda z1, z2: z1 + z1 * z2).rank
        2
    """

    link: Any
    rank: int
    readout: tuple[float, ...] | None

    def __init_subclass__(cls) -> None:
        refuse_overrides(cls, Teacher, "Give Teacher a function of the directions instead.")

    def __init__(
        self,
        link: Activation | str | Callable[..., float],
        rank: int | None = None,
        readout: float | Sequence[float] | None = None,
    ) -> None:
        rank = None if rank is None else whole("rank", rank, 1, MAX_RANK)
        if callable(link) and not isinstance(link, Activation):
            if readout is not None:
                raise SettingError("a teacher's function has no readout: put the weights in it")
            function = _as_link(link, rank)
            self.__attrs_init__(function, function.rank, None)
            return
        given = None if readout is None else real_array("readout", readout)
        rank = rank or whole("rank", 1 if given is None else given.size, 1, MAX_RANK)
        weights = numbers_for("readout", 1 / rank if given is None else given, rank, "direction")
        self.__attrs_init__(as_activation("link", link), rank, weights)

    def __call__(self, z: Reals) -> Reals:
        """The labels without noise, for z whose last axis is the direction."""
        if self.readout is None:
            return self.link(*np.moveaxis(z, -1, 0))
        return (self.link(z) * self.readout).sum(-1)

    def __str__(self) -> str:
        if self.readout in (None, (1.0,)):
            return str(self.link)
        shown = {"link": self.link, "rank": self.rank, "readout": self.readout}
        if self.readout == (1 / self.rank,) * self.rank:  # the default
            del shown["readout"]
        return spell("teacher", shown)


def _as_link(f: probing.Plain, rank: int | None) -> Link:
    needed = f.rank if isinstance(f, Link) else _count_arguments(f)
    if not (needed or rank):
        raise SettingError("a teacher's function needs an argument for each direction: give `rank`")
    if needed and rank and needed != rank:
        hint = " For a sum over directions, wrap it as Activation('name', f)."
        raise SettingError(
            f"the teacher's function takes {needed} argument(s), so its rank is not {rank}."
            + (hint if needed == 1 else "")
        )
    rank = whole("a teacher's number of arguments", needed or rank, 1, MAX_RANK)
    return f if isinstance(f, Link) else Link(getattr(f, "__name__", "<"), f, rank=rank)


def _count_arguments(f: probing.Plain) -> int | None:
    """How many it needs, if that can be told."""
    if isinstance(f, np.ufunc):
        return f.nin
    try:
        parameters = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return None
    return sum(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)


def as_teacher(name: str, value: Any) -> Teacher:
    if isinstance(value, str) and value.startswith("teacher:"):
        return Teacher(**bind("teacher", Teacher, parse(value)[1]))
    return value if isinstance(value, Teacher) else Teacher(value)


def gives_signs(teacher: Teacher, noise: float | StudentNoise) -> bool:
    """Whether every label is −1 or +1."""
    if noise.std if isinstance(noise, StudentNoise) else noise:
        return False
    with np.errstate(all="ignore"):
        return bool((np.abs(teacher(_scattered(teacher.rank).T)) == 1).all())


def ranks_alike(teacher: Teacher) -> bool:
    """Whether its largest unit is always that of its largest field."""
    if teacher.readout is None or len(set(teacher.readout)) > 1 or teacher.readout[0] <= 0:
        return False
    return bool((np.diff(teacher.link(np.sort(probing.GRID))) >= 0).all())


def check_labels(loss: Loss, teacher: Callable[[], Teacher], noise: float | StudentNoise) -> None:
    if loss.needs_signs and not gives_signs(teacher(), noise):
        raise SettingError(
            f"the {loss} loss needs labels that are -1 or +1. Use teacher='sign', or a function "
            "that returns only those, and no noise; or choose another loss."
        )
