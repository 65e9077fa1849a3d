"""What models, initializers, optimizers and observers have in common."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import attrs

from .display import Displayed
from .errors import SettingError

Class = TypeVar("Class", bound=type)

BUILT_IN_CLASSES: dict[type, str] = {}


class Part(Displayed):
    """A named piece of an experiment, described completely by its settings."""

    __slots__ = ()
    _kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        members = vars(cls)
        if "__init__" in members and "__attrs_attrs__" not in members:
            cls.__init__ = _explaining_frozen(members["__init__"])  # type: ignore[method-assign]

    def __attrs_pre_init__(self) -> None:
        if name := _hidden_setting(type(self)):
            raise SettingError(
                f"{type(self).__name__} defines {name}, which is a setting of the class that it "
                "extends. To change its default, decorate the class with @attrs.frozen and "
                f"annotate it, as in `{name}: float = ...`. For anything else, choose another name."
            )


def _hidden_setting(cls: type) -> str | None:
    """An inherited field whose name a subclass gives to a constant or a method."""
    if cls in BUILT_IN_CLASSES:
        return None
    for ancestor in cls.__mro__:
        inherited = {field.name for field in getattr(ancestor.__base__, "__attrs_attrs__", ())}
        for name in inherited.intersection(vars(ancestor)):
            if not inspect.ismemberdescriptor(vars(ancestor)[name]):
                return name
    return None


def built_in(name: str) -> Callable[[Class], Class]:
    """Give one of spikesim's own classes the name by which files and commands know it."""

    def note(cls: Class) -> Class:
        BUILT_IN_CLASSES[cls] = name
        return cls

    return note


def is_built_in(thing: object) -> bool:
    return type(thing) in BUILT_IN_CLASSES


def kind_of(thing: object) -> str | None:
    """Such as "model" or "activation", for an object or its class."""
    return getattr(thing, "_kind", None)


def needs_attrs(part: object) -> SettingError:
    return SettingError(
        f"{type(part).__name__} extends a frozen attrs class: decorate it with @attrs.frozen, and "
        "declare its settings as annotated fields"
    )


def _explaining_frozen(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def explained(self: Part, *arguments: object, **options: object) -> None:
        try:
            initialise(self, *arguments, **options)
        except attrs.exceptions.FrozenInstanceError as error:
            raise needs_attrs(self) from error

    return explained


def registered_name(cls: type) -> str:
    """A plugin's is its class's name in snake case: `SignSGD` is `sign_sgd`."""
    word_starts = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
    return BUILT_IN_CLASSES.get(cls) or re.sub(word_starts, "_", cls.__name__).lower()


def held(thing: object) -> dict[str, Any]:
    """An object's attrs fields and other attributes, but for cached properties."""
    cls, fields = type(thing), {}
    names = list(getattr(thing, "__dict__", ()))
    if attrs.has(cls):
        fields = {f.alias: getattr(thing, f.name, f.default) for f in attrs.fields(cls) if f.init}
        names = [name for name in names if name not in attrs.fields_dict(cls)]
    else:
        members = inspect.getmembers_static(cls, inspect.ismemberdescriptor)
        names += [name for name, _ in members if not name.startswith("__") and hasattr(thing, name)]
    names = [k for k in names if not isinstance(getattr(cls, k, None), functools.cached_property)]
    return fields | {name: getattr(thing, name) for name in names}


def settings(part: object) -> dict[str, Any]:
    """A part's constructor arguments: its attrs fields, or else its public attributes."""
    return {name: value for name, value in held(part).items() if not name.startswith("_")}


def overridden(part: Part, base: type) -> list[str]:
    """The methods and properties of `base` that the part's own classes replace."""
    harmless = {"validate", *vars(Displayed), *(field.name for field in attrs.fields(base))}
    lineage = type(part).__mro__
    defined = {name for cls in lineage[: lineage.index(base)] for name in vars(cls)}
    return sorted(name for name in defined - harmless if hasattr(base, name) and name[:2] != "__")


def defining_depth(part: Part, method: str) -> int:
    """How far up the part's classes the method is defined: 0 is its own class."""
    return next(depth for depth, cls in enumerate(type(part).__mro__) if method in vars(cls))


def constants(cls: type) -> dict[str, object]:
    """The public numbers and text that a class and its bases define."""
    members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
    return {k: v for k, v in members if k[0] != "_" and isinstance(v, bool | int | float | str)}
