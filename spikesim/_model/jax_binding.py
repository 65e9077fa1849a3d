"""A user's JAX code keeps the values that it read when its part was built, or it is refused.

The part keeps a copy of the code, with its own copy of those values. A few cannot be copied, such
as the attributes of a class. So the code is also traced at once on stand-ins for its arguments,
and must give that trace again whenever it is traced for a run.
"""

from collections.abc import Callable
from typing import Any

import attrs

from .._spec.description import describe
from .._spec.errors import SettingError
from .._spec.fingerprint import snapshot

# With these, a part's label is the same at any d and with any batch.
STAND_IN_D, STAND_IN_BATCHES = 1009, (12, 1)


@attrs.define
class FirstTraces:
    """The digest that some code first gave for each kind of arguments. It goes along to workers."""

    what: str
    _digests: dict[str, str] = attrs.Factory(dict)

    def confirm(self, arguments: object, digest: str) -> str:
        if self._digests.setdefault(str(arguments), digest) != digest:
            raise SettingError(
                f"{self.what} no longer computes what it did when it was given. It reads a value "
                "that cannot be copied and has changed, such as an attribute of a class or NumPy's "
                "random numbers. Pass that value in, as with functools.partial."
            )
        return digest


@attrs.define(eq=False, repr=False)
class Bound:
    """A function of a `JaxModel`. Its `digest` is that of its trace on stand-ins, if it has one."""

    function: Callable[..., Any]
    name: str
    first_traces: FirstTraces
    digest: str = ""

    @classmethod
    def of(cls, setting: str, function: Callable[..., Any]) -> "Bound":
        if isinstance(function, Bound):  # as in attrs.evolve
            return attrs.evolve(function)
        name = str(getattr(function, "__name__", type(function).__name__))
        return cls(snapshot(function), name, FirstTraces(f"the JaxModel's `{setting}`"))

    def __call__(self, *arguments: object) -> Any:
        return self.function(*arguments)

    def __repr__(self) -> str:
        return f"<function {self.name}>"


@describe.register
def _describe(function: Bound, depth: int = 0) -> dict[str, str]:
    return {"is": "opaque", "name": function.name, "digest": function.digest}
