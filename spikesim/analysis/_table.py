"""Estimates as a table that keeps their intervals and marks, and its labels as text."""

import csv
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .._spec.errors import SettingError, printable

FOR_TEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "$%&#_{}"}
    | {sign: f"${sign}$" for sign in "<>|"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}"}
)
_FORMULA_STARTS = ("=", "+", "-", "@")


class Estimates(pd.DataFrame):
    """A DataFrame whose `to_csv` and `to_latex` treat text as text."""

    @property
    def _constructor(self) -> type:
        return Estimates

    def __repr__(self) -> str:
        return printable(super().__repr__())

    def pivot(self, *arguments: object, **options: object) -> "Estimates":
        return Estimates(super().pivot(*arguments, **options))  # pandas forgets the class here

    def to_csv(self, *arguments: object, **options: object) -> str | None:
        """Text is quoted, and gets a ' in front if a spreadsheet would take it for a formula."""
        usual = {"index": self._has_labels(), "quoting": csv.QUOTE_NONNUMERIC}
        return self._with_text(_for_spreadsheet).to_csv(*arguments, **usual | options)

    def to_latex(self, *arguments: object, **options: Any) -> str | None:
        """Text is escaped, unless you give `escape` yourself."""
        usual = {"index": self._has_labels(), "float_format": _number_for_tex, "na_rep": "--"}
        if "escape" in options:
            return pd.DataFrame(self).to_latex(*arguments, **usual | options)
        if options.get("columns") is not None:
            options["columns"] = [_on_text(_for_tex)(name) for name in options["columns"]]
        if isinstance(formatters := options.get("formatters"), dict):
            options["formatters"] = {_on_text(_for_tex)(k): v for k, v in formatters.items()}
        return self._with_text(_for_tex).to_latex(*arguments, escape=False, **usual | options)

    def _has_labels(self) -> bool:
        return any(name is not None for name in self.index.names) or self.index.dtype.kind != "i"

    def _with_text(self, change: Callable[[str], str]) -> pd.DataFrame:
        convert = _on_text(change)
        frame = pd.DataFrame(self).map(convert).rename(index=convert, columns=convert)
        names = {
            axis: list(map(convert, getattr(frame, axis).names)) for axis in ("index", "columns")
        }
        return frame.rename_axis(**names)


def _on_text(change: Callable[[str], str]) -> Callable[[object], object]:
    return lambda value: change(value) if isinstance(value, str) else value


def _for_spreadsheet(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _for_tex(text: str) -> str:
    text = " ".join(text.translate(FOR_TEX).splitlines())
    # At the start of a row, these would be read as an option of the line break before it.
    return f"{{}}{text}" if text.lstrip().startswith(("[", "*")) else text


def _number_for_tex(value: float) -> str:
    if math.isinf(value):
        return r"$\infty$" if value > 0 else r"$-\infty$"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def table(estimates: xr.Dataset) -> pd.DataFrame:
    """A row for each estimate, with its interval, ready for `to_csv` and `to_latex`.

    Args:
        estimates: The result of `sample_complexity`, or of any function of `analysis`.

    Returns:
        A DataFrame with the grid's values, `estimate`, `low`, `high`, the best settings or the
        prefactor, and a `note` wherever the number alone would mislead. Its `to_latex` escapes
        text. Its `to_csv` quotes text, and puts a ' before any that begins as a formula does.

    Example:
        >>> needed = analysis.samples_to_recover(ds)  # ds is the sweep in `help(analysis)`
        >>> list(analysis.table(needed).columns)
        ['d', 'estimate', 'low', 'high', 'best', 'note']
    """
    if not isinstance(estimates, xr.Dataset) or not {"estimate", "low", "high"} <= set(estimates):
        raise SettingError(
            "table takes a Dataset with estimate, low and high, as sample_complexity and the "
            "functions of analysis return. For a sweep, call one of those first."
        )
    dims = list(map(str, estimates.estimate.dims))
    extra = [k for k in map(str, estimates) if k in ("best", "prefactor") or k.startswith("best_")]
    names = [*dims, "estimate", "low", "high", *extra]
    note = "note_" if "note" in dims else "note"
    return Estimates({name: _flat(estimates, name) for name in names} | {note: _notes(estimates)})


def _flat(ds: xr.Dataset, name: str, default: object = None) -> NDArray[Any]:
    values = ds[name] if default is None else ds.data_vars.get(name, xr.DataArray(default))
    return values.variable.set_dims(dict(ds.estimate.sizes)).values.ravel()


def _notes(ds: xr.Dataset) -> list[str]:
    estimate, low, high = (_flat(ds, name) for name in ("estimate", "low", "high"))
    failed = _flat(ds, "error", "") != ""
    is_time = "better" not in ds.estimate.attrs  # a final value is infinite only by divergence
    rough = np.isin(_flat(ds, "engine", "diffusion"), "diffusion") & ("approximation" in ds.attrs)
    marks = {
        "failed": failed,
        "not known": np.isnan(estimate) & ~failed,
        "not reached: low is a bound": (estimate == np.inf) & is_time,
        "unbounded interval": np.isfinite(estimate) & (np.isinf(low) | np.isinf(high)),
        "best at the edge": _flat(ds, "at_edge", False),
        "not on a power law": _flat(ds, "off_power_law", False),
        "approximate": rough,
    }
    rows = [[text for text, where in marks.items() if where[k]] for k in range(len(estimate))]
    for name, fate in ("diverged", "diverged"), ("unconverged", "not converged"):
        counts = _flat(ds, name, 0)
        for k in np.flatnonzero(counts > 0):
            rows[k].append(f"{counts[k]:,.0f} {fate}")
    return ["; ".join(row) for row in rows]
