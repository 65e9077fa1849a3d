"""Read a table as users hold it: labels by index, columns by name, and entries as float64."""

import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._spec.arrays import Reals
from .._spec.errors import ResultMissingError, SettingError, StorageError, in_one_line
from .._spec.limits import MAX_DENSE_BYTES, check_memory


def read_features(name: str, given: Any, padding: int) -> tuple[Reals, int]:
    """A copy whose rows end in zeros up to a multiple of `padding`, and the number of columns."""
    table = _opened(name, given)
    if table.ndim != 2 or 0 in table.shape:
        hint = " For a single column, use .reshape(-1, 1)." * (table.ndim == 1)
        hint += " Flatten each sample with .reshape(len(x), -1)." * (table.ndim > 2)
        raise SettingError(
            f"{name} must have a row for each sample and a column for each feature, but the shape "
            f"is {table.shape}.{hint}"
        )
    rows, d = table.shape
    check_memory(f"the {name}", rows * (d + -d % padding), MAX_DENSE_BYTES, "Use fewer rows.")
    padded = np.zeros((rows, d + -d % padding))
    _fill(name, table, padded[:, :d])
    return padded, d


def read_labels(name: str, given: Any, features: Any, rows: int) -> Reals:
    table = _opened(name, given)
    if table.ndim == 0 or table.shape[1:] not in ((), (1,)):
        raise SettingError(
            f"{name} must be one number for each row, but the shape is {table.shape}. The student "
            "has one output: choose one column, or code two classes as -1 and +1."
        )
    if _is_pandas(table) and _is_pandas(features):
        table = _by_index(name, table, features.index)
    if len(table) != rows:
        raise SettingError(
            f"there are {len(table):,} {name} for {rows:,} rows of features: give one for each row"
        )
    values = np.zeros((rows, 1))
    if table.ndim == 1:
        table = table.to_frame(table.name or 0) if _is_pandas(table) else table[:, None]
    _fill(name, table, values)
    return values[:, 0].copy()


def _by_index(name: str, labels: Any, index: Any) -> Any:
    if labels.index.equals(index):
        return labels
    by_position = "pair them by position with labels.to_numpy()"
    if len(missing := index[~index.isin(labels.index)].tolist()):
        raise SettingError(
            f"the {name} have no entry with the features' index {missing[0]!r}. Keep the rows that "
            f'both have with features.align(labels, join="inner", axis=0), or {by_position}.'
        )
    # An index that counts from 0 may have been reset, and would then pair the wrong rows.
    reset = _counts(index) or (_counts(labels.index) and len(labels) == len(index))
    if reset or not labels.index.is_unique:
        raise SettingError(
            f"the {name} and the features differ in their index, and "
            f"{'one may have been reset' if reset else 'it repeats'}. Pair them by index with "
            f"labels.loc[features.index], or {by_position}."
        )
    return labels.loc[index]


def _counts(index: Any) -> bool:
    return list(map(str, index)) == list(map(str, range(len(index))))


def names_of(features: Any) -> list[str] | None:
    return list(map(str, features.columns)) if hasattr(features, "columns") else None


def order_of(own: Sequence[str] | None, wanted: Sequence[str] | None, tables: str) -> Any:
    """What puts columns of these names in the wanted order. Without names, they go by position."""
    if own is None or wanted is None or own == wanted:
        return slice(None)
    if odd := sorted(set(own) ^ set(wanted)):
        if _counts(own) or _counts(wanted):
            return slice(None)
        raise SettingError(
            f"the column {odd[0]!r} is in only one of {tables}. Give both the same columns, or "
            "pair them by position with .to_numpy()."
        )
    places = {name: place for place, name in enumerate(own)}
    if len(places) < max(len(own), len(wanted)):
        raise SettingError(f"a column's name repeats in {tables}: give each column its own")
    return [places[name] for name in wanted]


def _is_pandas(table: Any) -> bool:
    return hasattr(table, "iloc")


def _opened(name: str, given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        return _from_file(name, Path(given).expanduser())
    if _is_pandas(given) or isinstance(given, np.ma.MaskedArray):
        return given
    if hasattr(given, "toarray"):
        raise SettingError(f"the {name} are a sparse matrix: make them dense with .toarray()")
    try:
        table = np.asarray(given)
    except ValueError:
        raise SettingError(f"the rows of the {name} differ in length: make them equal") from None
    # NumPy turns a list's numbers into text if any entry is text, which would hide that entry.
    return np.array(given, object) if table.dtype.kind in "US" else table


def _from_file(name: str, path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, "r")  # which never unpickles
    except FileNotFoundError:
        raise ResultMissingError(f"the {name}' file {path} does not exist") from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, EOFError) as error:
        if path.suffix == ".npy":
            raise SettingError(
                f"{path} does not hold a plain array of numbers ({in_one_line(error)}). "
                "Save one with numpy.save(path, numpy.asarray(table, float))."
            ) from error
        raise SettingError(
            f"{path} is not a .npy file. Read a text file with pandas.read_csv, or an archive with "
            "numpy.load, and give Table what that returns."
        ) from None


def _fill(name: str, table: Any, target: Reals) -> None:
    if not _is_pandas(table) and table.dtype.kind in "biuf":
        target[:] = table
        if isinstance(table, np.ma.MaskedArray):
            target[np.ma.getmaskarray(table)] = np.nan
    else:
        for k in range(table.shape[1]):
            target[:, k] = _numbers(name, table, k)
    target += 0.0  # so that −0 has the digest of 0
    if not (finite := np.isfinite(target)).all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        what = "a missing" if np.isnan(target[row, column]) else "an infinite"
        remedy = "Drop those rows, or fill the values in"
        if name.endswith("labels"):
            remedy = "Drop those rows here. An Autoencoder can pre-train on Table(features) of all"
        raise SettingError(
            f"the {name} have {what} value in {_place(table, int(row), int(column))}, and "
            f"{(~finite).sum():,} such in all. {remedy}."
        )


def _numbers(name: str, table: Any, k: int) -> Any:
    column = table.iloc[:, k] if _is_pandas(table) else table[:, k]
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan) if _is_pandas(table) else column
    missing = column.isna().tolist() if _is_pandas(table) else [v is None for v in column.tolist()]
    values = [np.nan if gone else value for value, gone in zip(list(column), missing, strict=True)]
    odd = [row for row, v in enumerate(values) if not isinstance(v, numbers.Real | np.bool_)]
    if odd:
        # One stray word makes a whole column text, and it is the word that has to be found.
        row = next((row for row in odd if not _reads_as_number(values[row])), odd[0])
        raise SettingError(
            f"the {name} have {values[row]!r} in {_place(table, row, k)}, which is not a real "
            "number. Drop the column, convert it with pandas.to_numeric, or code its categories "
            "with pandas.get_dummies."
        )
    return values


def _reads_as_number(value: Any) -> bool:
    try:
        return isinstance(value, str) and float(value) is not None
    except ValueError:
        return False


def _place(table: Any, row: int, column: int) -> str:
    if not _is_pandas(table):
        return f"row {row}" + (f", column {column}" if table.shape[1] > 1 else "")
    index = "" if table.index[row] == row else f" (index {table.index.tolist()[row]!r})"
    return f"row {row}{index}, column {table.columns.tolist()[column]!r}"
