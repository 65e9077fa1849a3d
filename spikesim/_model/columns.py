"""Read a table as users hold it: labels by index, columns by name, and entries as float64."""

import numbers
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._spec.arrays import Reals
from .._spec.checks import nearest_match
from .._spec.errors import (
    ResultMissingError,
    RowError,
    SettingError,
    StorageError,
    in_one_line,
    notify,
)
from .._spec.limits import MAX_DENSE_BYTES, check_memory
from .csv_files import UNNAMED, is_csv, line_of, place_of, read_csv, source_of

Names = tuple[str, ...]
BOOLEANS = "False", "True"
_IDENTIFIERS = {"id", "index", "rownames", "row.names"}
_FEW_ROWS = 10  # in fewer, a feature may look like row numbers or like a class by chance
_SAMPLED_ROWS = 100
_NUMERAL = re.compile(r"[-+−(]?[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£)]?")


def read_features(name: str, given: Any, padding: int) -> tuple[Reals, int]:
    """A copy whose rows end in zeros up to a multiple of `padding`, and the number of columns."""
    table = _opened(name, given)
    if table.ndim != 2 or 0 in table.shape:
        hint = " For a single column, use .reshape(-1, 1)." if table.ndim == 1 else ""
        if table.ndim > 2:
            hint = " Flatten each sample with .reshape(len(x), -1)."
        raise SettingError(
            f"{name} must have a row for each sample and a column for each feature, but the shape "
            f"is {table.shape}.{hint}"
        )
    rows, d = table.shape
    check_memory(f"the {name}", rows * (d + -d % padding), MAX_DENSE_BYTES, "Use fewer rows.")
    padded = np.zeros((rows, d + -d % padding))
    _fill(name, table, padded[:, :d])
    return padded, d


def read_labels(name: str, given: Any, features: Any, rows: int) -> tuple[Reals, Names | None]:
    """The labels, and None. Or, if they are text or booleans, their places among their names."""
    table = _opened(name, given)
    if is_path(given) and _is_pandas(table):
        table = _without_row_names(table)
    if table.ndim == 0 or table.shape[1:] not in ((), (1,)):
        raise SettingError(
            f"{name} must be one number or name for each row, but the shape is {table.shape}. "
            "Choose one column. For one-hot rows, give labels.argmax(axis=1)."
        )
    if _is_pandas(table) and _is_pandas(features) and not is_path(given):
        table = _by_index(name, table, features.index)
    if len(table) != rows:
        raise SettingError(
            f"there are {len(table):,} {name} for {rows:,} rows of features: give one for each row"
        )
    if table.ndim == 1:
        table = table.to_frame(table.name or 0) if _is_pandas(table) else table[:, None]
    entries = _entries(table, 0)
    if any(isinstance(entry, str) for entry in entries):
        return _read_classes(name, table, entries)
    values = np.zeros((rows, 1))
    _fill(name, table, values)
    booleans = all(isinstance(entry, bool | np.bool_) for entry in entries)
    return values[:, 0].copy(), BOOLEANS if booleans else None


def _read_classes(name: str, table: Any, entries: list[Any]) -> tuple[Reals, Names]:
    words = [unicodedata.normalize("NFC", str(entry)).strip() for entry in entries]
    gaps = [row for row, word in enumerate(words) if word in ("", "?") or entries[row] is np.nan]
    if gaps:
        raise _gap(name, "a missing", _place(table, gaps[0], 0), len(gaps))
    classes = tuple(sorted(set(words)))
    numerals = {word for word in classes if _NUMERAL.fullmatch(word)}
    declared = _is_pandas(table) and table.dtypes.iloc[0].name == "category"
    if 2 * len(numerals) >= len(classes) and not declared:
        # One stray word would otherwise turn each value of a measurement into a class.
        row = next((row for row, word in enumerate(words) if not _reads_as_number(word)), 0)
        raise RowError(
            f"the {name} look like numbers, but have the text {words[row]!r} in "
            f"{_place(table, row, 0)}. Write plain numbers, or use pandas.to_numeric. If they "
            'name classes, give them as a pandas column with .astype("category").'
        )
    if clash := spelt_twice(classes):
        first, second = (f"{word!r} in {_place(table, words.index(word), 0)}" for word in clash)
        raise RowError(
            f"the {name} have {first}, and {second}, which differ only by case or a full stop. "
            "Spell each class in one way."
        )
    counts = Counter(words)
    if name == "labels" and (single := [word for word in classes if counts[word] == 1]):
        where = _place(table, words.index(single[0]), 0)
        notify(f"the class {single[0]!r} occurs only in {where}. Is it misspelt, or a total?")
    places = {word: place for place, word in enumerate(classes)}
    return np.array([places[word] for word in words], float), classes


def spelt_twice(classes: Names) -> tuple[str, str] | None:
    """Two names, if any, that differ only by their letters' case or form, or by a full stop."""
    seen: dict[str, str] = {}
    for word in classes:
        plain = unicodedata.normalize("NFKC", word).casefold().removesuffix(".")
        if (first := seen.setdefault(plain, word)) != word:
            return first, word
    return None


def separated(prefix: str, features: Any, labels: Any, drop: Names) -> tuple[Any, Any, str | None]:
    """The features, read if they are in a file; the labels; and the column that held them."""
    label = str(labels) if isinstance(labels, str | int) else None
    table = _opened(f"{prefix}features", features, label, drop) if is_path(features) else features
    names = names_of(table) or []
    place = place_of(label, names)
    if label is not None and place is None:
        path = Path(label).expanduser()
        if path.suffix == ".npy" or is_csv(path) or os.path.isfile(path):
            label = None
    if not isinstance(table, pd.DataFrame):
        if wanted := [name for name in (label, *drop) if name is not None]:
            raise SettingError(
                f"the {prefix}features have no names, so {wanted[0]!r} cannot be one of their "
                "columns. Give a pandas DataFrame or a CSV file."
            )
        return table, labels, None
    # Test rows may lack a column that is left out anyway.
    for name in (label, *(() if prefix else drop)):
        if name is not None and place_of(name, names) is None:
            listed = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
            raise RowError(  # without a header, the names are a row
                f"{source_of(table)} has no column {name!r}.{nearest_match(name, names)} Its "
                f"header names {listed}."
            )
    if place is not None:
        if [name.strip() for name in names].count(names[place].strip()) > 1:
            raise SettingError(
                f"{source_of(table)} has the column {label!r} twice, so the labels would be a "
                "feature too. Remove or rename one."
            )
        labels = table.iloc[:, [place]]
    gone = {names[k] for k in (place, *(place_of(name, names) for name in drop)) if k is not None}
    return _without_row_names(table.loc[:, [name not in gone for name in names]]), labels, label


def _without_row_names(frame: pd.DataFrame) -> pd.DataFrame:
    """pandas and R save them as a first column without a name."""
    for place, (name, column) in enumerate(frame.items()):
        if UNNAMED.fullmatch(str(name)):
            if place == 0 and column.is_unique and (column.dtype.kind != "f" or _is_whole(column)):
                return _without_row_names(frame.iloc[:, 1:])
            raise SettingError(
                f"a column of {source_of(frame)} has no name. If it is a feature, name it. If not, "
                f"give drop=[{name!r}]. Remove any title above the header."
            )
    return frame


def _is_whole(column: pd.Series) -> bool:
    return bool((column % 1 == 0).all())


def check_no_giveaway(table: Any, features: Reals, labels: Reals | None) -> None:
    """Refuse a column that would give the labels away: row numbers, or the labels themselves."""
    is_named = isinstance(table, pd.DataFrame)
    if is_named:
        _check_no_row_numbers(table, features)
    if labels is None or (place := _copy_of_labels(features, labels)) is None:
        return
    if is_named:
        name = table.columns[place]
        column, removal = f"the column {name!r} of {source_of(table)}", f"drop=[{name!r}]"
    else:
        column = f"column {place} of the features"
        removal = f"numpy.delete(features, {place}, axis=1)"
    raise SettingError(
        f"{column} is a copy of the labels, so the test results could be too good. Leave it out "
        f"with {removal}. If it is meant to be a feature, add a little noise to it."
    )


def _check_no_row_numbers(frame: pd.DataFrame, features: Reals) -> None:
    rows = len(features)
    for name, dtype, column in zip(frame.columns, frame.dtypes, features.T, strict=True):
        steps = np.diff(column)
        if str(name).strip().casefold() in _IDENTIFIERS:
            problem, remedy = "is named like row numbers", "rename it"
        elif (
            dtype.kind in "iu"
            and len(np.unique(column)) == rows >= _FEW_ROWS
            and ((steps > 0).all() or (steps < 0).all() or np.ptp(column) == rows - 1)
        ):
            problem, remedy = "looks like row numbers", "make its values floats, such as 1.0"
        else:
            continue
        raise SettingError(
            f"the column {name!r} of {source_of(frame)} {problem}, so the test results could be "
            f"too good. Leave it out with drop=[{name!r}]. If it is a feature, {remedy}."
        )


def _copy_of_labels(features: Reals, labels: Reals) -> int | None:
    """The first column that equals the labels or, if they are a few classes, codes those."""
    values, firsts, classes = np.unique(labels, return_index=True, return_inverse=True)
    if len(values) < 2:
        return None
    are_classes = len(values) <= len(labels) / _FEW_ROWS
    codes = features[firsts] if are_classes else values[:, None]  # what each class would have
    some = slice(None, None, len(labels) // _SAMPLED_ROWS + 1)  # which rule out most columns
    for place in np.flatnonzero((features[some] == codes[classes[some]]).all(0)).tolist():
        code = codes[:, place] if are_classes else values
        if len(np.unique(code)) == len(code) and np.array_equal(features[:, place], code[classes]):
            return place
    return None


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def _by_index(name: str, labels: pd.Series, index: pd.Index) -> pd.Series:
    if labels.index.equals(index):
        return labels
    by_position = "pair them by position with labels.to_numpy()"
    if len(missing := index[~index.isin(labels.index)].tolist()):
        raise RowError(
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


def _counts(index: Sequence[object]) -> bool:
    return list(map(str, index)) == list(map(str, range(len(index))))


def names_of(features: Any) -> list[str] | None:
    return list(map(str, features.columns)) if hasattr(features, "columns") else None


def order_of(
    names: Sequence[str] | None, wanted: Sequence[str] | None, tables: str
) -> slice | list[int]:
    """What puts columns of these names in the wanted order. Without names, they go by position."""
    if names is None or wanted is None or names == wanted:
        return slice(None)
    if odd := sorted(set(names) ^ set(wanted)):
        if _counts(names) or _counts(wanted):
            return slice(None)
        raise SettingError(
            f"the column {odd[0]!r} is in only one of {tables}. Give both the same columns, or "
            "pair them by position with .to_numpy()."
        )
    places = {name: place for place, name in enumerate(names)}
    if len(places) < max(len(names), len(wanted)):
        raise SettingError(f"a column's name repeats in {tables}: give each column a different one")
    return [places[name] for name in wanted]


def _is_pandas(table: object) -> bool:
    return hasattr(table, "iloc")


def _opened(name: str, given: Any, label: str | None = None, drop: Names = ()) -> Any:
    if is_path(given):
        return _from_file(name, Path(given).expanduser(), label, drop)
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


def _from_file(name: str, path: Path, label: str | None, drop: Names) -> Any:
    try:
        if is_csv(path):
            return read_csv(path, label, drop, only_labels=name.endswith("labels"))
        return np.lib.format.open_memmap(path, "r")  # which never unpickles
    except SettingError:
        raise
    except FileNotFoundError:
        raise ResultMissingError(f"the {name}' file {path} does not exist") from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError) as error:
        if path.suffix == ".npy":
            raise SettingError(
                f"{path} does not hold a plain array of numbers ({in_one_line(error)}). "
                "Save one with numpy.save(path, numpy.asarray(table, float))."
            ) from error
        raise SettingError(
            f"{path} is not a .csv or .npy file. Read it yourself, as with pandas.read_csv, "
            "pandas.read_excel or numpy.load, and give Table what that returns."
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
        raise _gap(name, what, _place(table, int(row), int(column)), int((~finite).sum()))


def _gap(name: str, what: str, place: str, count: int) -> SettingError:
    remedy = "Drop those rows, as DataFrame.dropna does, or fill the values in"
    if name.endswith("labels"):
        remedy = (
            "Drop those rows here, or rename a class that is called NA or None. An Autoencoder can "
            "pre-train on Table(features) of all rows"
        )
    fault = f"the {name} have {what} value in {place}, and {count:,} such in all"
    return RowError(f"{fault}. {remedy}.")


def _entries(table: Any, k: int) -> list[Any]:
    """A column's entries as they are, with `np.nan` for each that is missing."""
    column = table.iloc[:, k] if _is_pandas(table) else table[:, k]
    if _is_pandas(table):
        missing = column.isna().tolist()
    else:
        missing = [v is None or (isinstance(v, float) and v != v) for v in column.tolist()]
    return [np.nan if gone else value for value, gone in zip(column, missing, strict=True)]


def _numbers(name: str, table: Any, k: int) -> ArrayLike:
    column = table.iloc[:, k] if _is_pandas(table) else table[:, k]
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan) if _is_pandas(table) else column
    values = _entries(table, k)
    odd = [row for row, v in enumerate(values) if not isinstance(v, numbers.Real | np.bool_)]
    if odd:
        # One stray word makes a whole column text, and it is the word that has to be found.
        row = next((row for row in odd if not _reads_as_number(values[row])), odd[0])
        raise RowError(
            f"the {name} have {values[row]!r} in {_place(table, row, k)}, which is not a real "
            "number. Leave the column out with drop=, convert it with pandas.to_numeric, or code "
            "its categories with pandas.get_dummies."
        )
    return values


def _reads_as_number(value: object) -> bool:
    try:
        return isinstance(value, str) and float(value) is not None
    except ValueError:
        return False


def _place(table: Any, row: int, column: int) -> str:
    if not _is_pandas(table):
        return f"row {row}" + (f", column {column}" if table.shape[1] > 1 else "")
    index = "" if table.index[row] == row else f" (index {table.index.tolist()[row]!r})"
    where = line_of(table, row) or f"row {row}{index}"
    return f"{where}, column {table.columns.tolist()[column]!r}"
