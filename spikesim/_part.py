"""What models, initializers, optimizers and observers have in common."""

import re
from typing import Any, ClassVar

import attrs


class Part:
    """A named piece of an experiment, described completely by its settings."""

    __slots__ = ()
    _kind: ClassVar[str]


def registered_name(cls: type) -> str:
    """The class's name in snake case: `SphericalSGD` is `spherical_sgd`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()


def settings(part: Any) -> dict[str, Any]:
    """A part's constructor arguments: its attrs fields, or else its public attributes."""
    found = {}
    if attrs.has(type(part)):
        found = {f.alias: getattr(part, f.name) for f in attrs.fields(type(part)) if f.init}
    for name, value in getattr(part, "__dict__", {}).items():
        if not name.startswith("_") and not hasattr(getattr(type(part), name, None), "__get__"):
            found.setdefault(name, value)
    return found


def overridden(part: Part, base: type) -> list[str]:
    """The methods and properties of `base` that the part's own classes replace."""
    harmless = {"validate", *(field.name for field in attrs.fields(base))}
    lineage = type(part).__mro__
    return sorted(
        {
            name
            for cls in lineage[: lineage.index(base)]
            for name in vars(cls)
            if hasattr(base, name) and not name.startswith("__") and name not in harmless
        }
    )


def defining_depth(part: Part, method: str) -> int:
    """How far up the part's classes the method is defined: 0 is its own class."""
    return next(depth for depth, cls in enumerate(type(part).__mro__) if method in vars(cls))
