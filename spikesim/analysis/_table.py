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
from .._sweep.axes import key_of
from ._cells import START_COSTS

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


def table(
    estimates: xr.Dataset, *, across: str | None = None, baseline: object = None
) -> pd.DataFrame:
    """A row for each estimate, with its interval, ready for `to_csv` and `to_latex`.

    Args:
        estimates: The result of `sample_complexity`, or of any function of `analysis`.
        across: A dimension, such as that of the methods, whose values are put side by side.
        baseline: The value of one dimension to compare the others with. `saving` is its count or
            loss over theirs, so 2 means half as much. The interval, `saving_low` to `saving_high`,
            takes the cells to be independent. It is from Zou and Donner, "Construction of
            confidence limits about effect measures: a general approach" (doi:10.1002/sim.3095).

    Returns:
        A DataFrame with the grid's values, `estimate`, `low`, `high`, what the start cost, the best
        settings or the prefactor, and a `note` wherever the number alone would mislead. Its
        `to_latex` escapes text. Its `to_csv` quotes text, and puts a ' before any that begins as a
        formula does.

    Example:
        >>> needed = analysis.samples_to_recover(ds)  # ds is the sweep in `help(analysis)`
        >>> list(analysis.table(needed).columns)
        ['d', 'estimate', 'low', 'high', 'best', 'note']
        >>> (analysis.table(needed, baseline=80).saving > 1).tolist()  # over d = 80
        [True, True, False]
    """
    if not isinstance(estimates, xr.Dataset) or not {"estimate", "low", "high"} <= set(estimates):
        raise SettingError(
            "table takes a Dataset with estimate, low and high, as sample_complexity and the "
            "functions of analysis return. For a sweep, call one of those first."
        )
    dims, held = list(map(str, estimates.estimate.dims)), list(map(str, estimates))
    if across is not None and across not in dims:
        raise SettingError(f"across must be one of the dimensions {dims}, not {across!r}")
    costs = [name for name in START_COSTS if name in held and (estimates[name] > 0).any()]
    best = [name for name in held if name in ("best", "prefactor") or name.startswith("best_")]
    columns = {name: _flat(estimates, name) for name in (*dims, "estimate", "low", "high", *costs)}
    if baseline is not None:
        columns |= _savings(estimates, [across] if across else dims, baseline)
    columns |= {name: _flat(estimates, name) for name in best}
    rows = Estimates(columns | {"note_" if "note" in dims else "note": _notes(estimates)})
    return rows if across is None else _side_by_side(rows, dims, across)


def _savings(ds: xr.Dataset, dims: list[str], baseline: object) -> dict[str, NDArray[Any]]:
    if ds.estimate.attrs.get("better", "low") != "low" or {"recovered", "prefactor"} & set(ds):
        raise SettingError("only a count of samples or a loss has a saving: leave out baseline")
    holding = [dim for dim in dims if key_of(baseline) in map(key_of, ds[dim].values)]
    if len(holding) != 1:
        listed = "; ".join(f"{dim} has {ds[dim].values.tolist()}" for dim in dims)
        raise SettingError(
            f"baseline must be a value of one dimension, which `across` may name, and {baseline!r} "
            f"is in {len(holding)}. {listed or 'This result has none'}."
        )
    (dim,) = holding
    place = list(map(key_of, ds[dim].values)).index(key_of(baseline))
    ends = [ds[name].variable for name in ("low", "estimate", "high")]
    if (ds.estimate < 0).any():
        raise SettingError("a saving is a ratio, and some estimates are negative: leave it out")
    with np.errstate(divide="ignore", invalid="ignore"):
        low, mid, high = (np.log(end.clip(0)) for end in ends)
        base_low, base, base_high = (end.isel({dim: place}) for end in (low, mid, high))
        logs = {
            "saving": base - mid,
            "saving_low": base - mid - np.hypot(base - base_low, high - mid),
            "saving_high": base - mid + np.hypot(base_high - base, mid - low),
        }
        # An estimate that was not reached has only its bound.
        is_finite = np.isfinite(logs["saving"])
        logs["saving_low"] = logs["saving_low"].where(is_finite, base_low - high)
        logs["saving_high"] = logs["saving_high"].where(is_finite, base_high - low)
    is_other = xr.Variable(dim, np.arange(ds.sizes[dim]) != place)
    ratios = ds.assign({name: np.exp(log.where(is_other, 0)) for name, log in logs.items()})
    return {name: _flat(ratios, name) for name in logs}


def _side_by_side(rows: Estimates, dims: list[str], across: str) -> Estimates:
    """A group of columns for each value, without those that would say nothing for it."""
    silent = {"saving": 1, "saving_low": 1, "saving_high": 1, rows.columns[-1]: ""}
    silent |= dict.fromkeys(START_COSTS, 0)
    others, groups = [dim for dim in dims if dim != across], {}
    for value, group in rows.groupby(across, sort=False):
        group = group.set_index(others) if others else group.reset_index(drop=True)
        empty = [name for name in group if name in silent and (group[name] == silent[name]).all()]
        groups[value] = group.drop(columns=[across, *empty])
    return Estimates(pd.concat(groups, axis="columns", names=[across, None]))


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
