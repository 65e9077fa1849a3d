"""A CSV file as a DataFrame. What pandas would misread is refused, and nothing is guessed."""

import re
import warnings
from pathlib import Path
from typing import Any

from .._spec.checks import nearest_match
from .._spec.errors import SettingError, in_one_line

_FILE = "spikesim_file"
_UNNAMED = re.compile(r"Unnamed: \d+")  # what pandas calls a column without a name
_NUMBER = re.compile(r"[-+]?\.?\d[\d.]*([eE][-+]?[\d.]+)?")  # a repeated 0.5 is named 0.5.1
_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars"}
_GIVE = "and give Table the DataFrame"


def is_csv(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))


def read_csv(path: Path) -> Any:
    import pandas as pd

    # From 3.1 on, pandas reads every float exactly, and deprecates the option.
    old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    exact = {"float_precision": "round_trip"} if old else {}
    try:
        with warnings.catch_warnings():
            # With only this warning, pandas cuts off rows that are longer than the header.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            frame = pd.read_csv(
                path.absolute(),  # which is never taken for a URL
                encoding="utf-8-sig",
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,  # so that the index counts lines
                low_memory=False,
                **exact,
            )
    except UnicodeError:
        raise SettingError(
            f"{path} is not text in the encoding UTF-8. Save it as CSV UTF-8, or read it with "
            f"pandas.read_csv(path, encoding=...) {_GIVE}."
        ) from None
    except pd.errors.EmptyDataError:
        raise SettingError(f"{path} must start with a line of column names, and is empty") from None
    except (ValueError, EOFError, pd.errors.ParserWarning) as error:
        detail = "they have more fields" if isinstance(error, Warning) else in_one_line(error)
        raise SettingError(
            f"the rows of {path} do not fit its first line ({detail}). That line must "
            "name every column, with no title above it. Commas must separate the columns, and "
            "decimals take a point. Or read it with pandas.read_csv(path, sep=..., decimal=..., "
            f"skiprows=...) {_GIVE}."
        ) from None
    # Spreadsheets save empty rows and columns around a table.
    unused = [name for name in frame if _UNNAMED.fullmatch(name) and frame[name].isna().all()]
    frame = frame.drop(columns=unused).dropna(how="all").rename(columns=str.strip)
    if frame.empty:
        raise SettingError(f"{path} must have column names in its first line, and rows below them")
    frame.attrs[_FILE] = path.name
    return frame


def line_of(frame: Any, row: int) -> str | None:
    """Where a row is, if `read_csv` read it."""
    return f"line {frame.index[row] + 2} of {frame.attrs[_FILE]}" if _FILE in frame.attrs else None


def check_header(frame: Any, labels: str | None) -> None:
    """Refuse names that show a misread file, or that lack the column with the labels."""
    names, source = list(map(str, frame.columns)), frame.attrs.get(_FILE, "the table")
    for mark, marks in _SEPARATORS.items():
        if len(names) == 1 and mark in names[0]:
            raise SettingError(
                f"the columns of {source} are separated by {marks}. Save it with commas, or read "
                f"it with pandas.read_csv(path, sep={mark!r}) {_GIVE}."
            )
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    counted = len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))  # as pandas does
    if _FILE in frame.attrs and numbers and not counted and labels not in set(names) - set(numbers):
        raise SettingError(
            f"{source} seems to have no header: its first line holds the number {numbers[0]}. Add "
            f"a line of column names, or read it with pandas.read_csv(path, header=None) {_GIVE}."
        )
    unnamed = [place for place, name in enumerate(names) if _UNNAMED.fullmatch(name)]
    if labels is not None and labels not in names:
        listed = ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)
        titled = " Remove any title above the header." * bool(unnamed)
        raise SettingError(
            f"{source} has no column {labels!r}.{nearest_match(labels, names)} Its header names "
            f"{listed}.{titled}"
        )
    if unnamed:
        raise SettingError(
            f"column {unnamed[0] + 1} of {source} has no name, like the row numbers that pandas "
            "and R save. If it is a feature, name it. If not, save with to_csv(path, index=False), "
            f"or read with pandas.read_csv(path, index_col=0) {_GIVE}."
        )
    if labels is not None and (names.count(labels) > 1 or f"{labels}.1" in names):
        raise SettingError(
            f"{source} has the column {labels!r} twice, so the labels would be a feature too. "
            "Drop or rename one."
        )
