"""What the neuron's theory and the network's share: refusals, questions and reports' wording."""

import html
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from .._spec.arrays import Reals
from .._spec.checks import checked, real, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_BATCH, MAX_STEPS

_WIDTH = 100
FLOW_KINDS = {False: "plain", True: "with the finite-step drift, to leading order"}


class NoAnswerError(SettingError):
    """A question that theory cannot answer for this model. The message says why."""


def as_reals(name: str, values: ArrayLike) -> Reals:
    try:
        if values is not None:
            return np.asarray(values, float)
    except (TypeError, ValueError):
        pass
    raise SettingError(f"{name} must be a number or an array of numbers, not {values!r}")


def checked_level(level: float) -> float:
    if real("level", level, 0, 1, above=True) == 1:
        raise SettingError("level must be below 1, which the flow only approaches")
    return float(level)


@attrs.frozen
class Question:
    """What `analyze` is asked, besides the model and the starts."""

    optimizer: Any = None
    batch: int = checked(whole, 1, MAX_BATCH, default=1)
    steps: int | None = checked(whole, 0, MAX_STEPS, default=None)
    level: float = attrs.field(default=0.9, converter=checked_level)


def spread_of(values: Reals) -> list[float] | None:
    """The 10% quantile, the median and the 90% quantile of the finite values."""
    finite = values[np.isfinite(values)]
    return np.quantile(finite, [0.1, 0.5, 0.9]).tolist() if len(finite) else None


@attrs.frozen(repr=False, eq=False)
class Analysis(Mapping[str, Any]):
    """It prints as the report, and maps names to the report's facts, as plain data for JSON."""

    _facts: dict[str, Any]
    _text: str

    def __getitem__(self, name: str) -> Any:
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._text)}</pre>"


Report = dict[str, Any]


def row(label: str, text: str) -> str:
    indents = f"{label:<13}", " " * 13
    wrapper = textwrap.TextWrapper(_WIDTH, *indents, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(text)


def typically(median: float, limits: list[float], show: Callable[[float], str]) -> str:
    low, high = map(show, limits)
    return show(median) if low == high else f"{show(median)} ({low} to {high})"


def count(steps: float) -> str:
    return f"{float(f'{steps:.2g}'):{',.0f' if steps < 1e9 else '.2g'}}"


def share_of(share: float) -> str:
    """Such as "all" or "about 40%"."""
    rough = f"about {np.clip(share, 0.01, 0.99):.0%}"
    return "none" if not share else "all" if share == 1 else rough
