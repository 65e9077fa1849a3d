"""What activations, losses and teachers' functions have in common."""

import functools
import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, SupportsIndex, TypeVar

import attrs
import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from .._plugins.registry import BUILT_IN, Provider
from .._spec.arrays import Reals
from .._spec.checks import plain_params
from .._spec.description import describe
from .._spec.errors import SettingError, notify
from .._spec.fingerprint import fingerprint, snapshot
from .._spec.notation import spell
from . import probing
from .probing import Plain

Formula = tuple[str, tuple[float, ...]]


def refuse_overrides(cls: type, base: type, remedy: str) -> None:
    """The engines read the fields of `base`, and would never call a subclass's methods."""
    names = {"__call__", *(name for name in dir(base) if not name.startswith("_"))}
    for subclass in cls.__mro__[: cls.__mro__.index(base)]:
        for name in vars(subclass).keys() & names:
            member = vars(subclass)[name]
            if callable(member) or isinstance(member, property | functools.cached_property):
                raise SettingError(f"the engines would ignore {cls.__name__}.{name}. {remedy}")


@attrs.frozen(eq=False, repr=False)
class Function:
    """A named function of numbers. `df` is its slope in the first of them."""

    _kind: ClassVar[str]

    name: str
    f: Callable[..., Any]
    df: Callable[..., Any] | None = None
    params: dict[str, Any] = attrs.field(default=None, converter=plain_params)
    # The engines' own formula for it, and that formula's numbers.
    formula: Formula | None = attrs.field(default=None, init=False)
    provider: Provider | None = attrs.field(default=None, init=False)  # if it was built by name
    # Where it is known to work: a row for each argument.
    points: Any = attrs.field(default=None, init=False)
    _takes_arrays: tuple[bool, bool] = attrs.field(default=(True, True), init=False)
    _fingerprints: dict[str, object] | None = attrs.field(default=None, init=False)
    # Some of its values, and the numbers that it reads through classes, kept to notice a change.
    _values: Any = attrs.field(default=None, init=False)
    _numbers: dict[str, str] | None = attrs.field(default=None, init=False)

    def __init_subclass__(cls) -> None:
        base = next(parent for parent in cls.__mro__ if parent.__module__.startswith("spikesim."))
        refuse_overrides(cls, base, f"Write {base.__name__}(name, f, df) instead.")

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise SettingError(
                f"the {self._kind}'s name must be text, not {self.name!r}: write "
                f"{type(self).__name__}('name', f)"
            )
        label = f"{self._kind} {self.name!r}"
        if not callable(self.f) or not (self.df is None or callable(self.df)):
            raise SettingError(f"{label}: f and df must be functions")
        copies: dict[int, Any] = {}
        f, df = snapshot(self.f, copies), snapshot(self.df, copies)
        code = fingerprint({"f": f, "df": df})
        self._set(f=f, df=df)
        points, digest, is_coarse = self._examine(label)
        if is_coarse:
            notify(f"{label} is good to only about seven digits, as in float32, and so is a step")
        takes_arrays = tuple(bool(g and probing.takes_arrays(g, points)) for g in (f, df))
        self._set(points=points, _takes_arrays=takes_arrays)
        self._set(_values=self._sample(), _fingerprints={"fingerprint": digest, "code": code})
        if any(isinstance(copy, type) for copy in copies.values()):
            # A number that those calls have changed is the function's own counter.
            steady = code.items() & fingerprint({"f": f, "df": df}).items()
            self._set(_numbers={name: text for name, text in steady if text[0] == "="})

    def _examine(self, label: str) -> tuple[Reals, str, bool]:
        """Refuse a faulty one. Return its points, its values' digest, and if they are coarse."""
        raise NotImplementedError

    def _set(self, **fields: object) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _sample(self) -> Reals:
        return probing.near_and_far([self.f, self.df] if self.df else [self.f], self.points)

    def replaced(self, **fields: object) -> Self:
        # A copy, which is not examined again.
        copy = object.__new__(type(self))
        current = {field.name: getattr(self, field.name) for field in attrs.fields(type(self))}
        copy._set(**current | getattr(self, "__dict__", {}) | fields)
        return copy

    def __call__(self, *arguments: ArrayLike) -> Reals:
        """f on arrays that broadcast together."""
        return _apply(self.f, self._takes_arrays[0], _broadcast(arguments))

    def derivative(self, *arguments: ArrayLike) -> Reals:
        """The slope in the first of the `arguments`, which are arrays that broadcast together."""
        if self.df:
            return _apply(self.df, self._takes_arrays[1], _broadcast(arguments))
        return probing.derived_slopes(self, self.f, *_broadcast(arguments))

    def check_unchanged(self) -> None:
        if self.formula:
            return
        now = fingerprint({"f": self.f, "df": self.df}) if self._numbers else {}
        same_numbers = all(now.get(name) == text for name, text in (self._numbers or {}).items())
        if not (same_numbers and np.allclose(self._sample(), self._values, 1e-9, 1e-12)):
            raise SettingError(
                f"the values of {self._kind} {str(self)!r} have changed since it was built: it is "
                "random, or reads something that could not be copied, such as an attribute of a "
                "class. Keep that value in a plain variable, or build it again."
            )

    def _description(self) -> dict[str, Any]:
        self.check_unchanged()
        described = {"is": self._kind, "name": self.name, "params": self.params}
        if self.formula and self.provider not in (None, BUILT_IN):  # under a plugin's name
            return described | {"code": fingerprint({"the formula": self.formula})}
        return described | (self._fingerprints or {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._description() == other._description()

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Plain pickle finds a function by its name, which is the original's and not the copy's."""
        if self.formula:
            return object.__reduce_ex__(self, protocol)
        _ByValue(stream := io.BytesIO()).dump(self)
        return pickle.loads, (stream.getvalue(),)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __str__(self) -> str:
        return spell(self.name, self.params)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


describe.register(Function, lambda function, depth=0: function._description())


class _ByValue(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Function):
            return object.__reduce_ex__(value, pickle.HIGHEST_PROTOCOL)
        return super().reducer_override(value)


def _broadcast(arguments: tuple[ArrayLike, ...]) -> Any:
    arrays = [np.asarray(argument, float) for argument in arguments]
    return np.broadcast_arrays(*arrays) if arrays[1:] else arrays


def _apply(f: Plain, takes_arrays: bool, arrays: list[Reals]) -> Reals:
    if not takes_arrays:
        return probing.pointwise(f, *arrays)
    # Copies, since `x *= 2` is harmless in a function that was written for numbers.
    with np.errstate(over="ignore"):
        return np.asarray(f(*[array.flatten() for array in arrays]), float).reshape(arrays[0].shape)


Kind = TypeVar("Kind", bound=Function)


def native(
    cls: type[Kind], name: str, f: Plain, df: Plain, formula: Formula, params: Mapping | None = None
) -> Kind:
    """One that the engines know by a formula. Tests check it, so start-up need not."""
    function = object.__new__(cls)
    function._set(**{field.name: field.default for field in attrs.fields(cls)})
    function._set(name=name, f=f, df=df, formula=formula, params=plain_params(params))
    return function
