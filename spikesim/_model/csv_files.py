"""A CSV file as a DataFrame. One that could be read in two ways is refused."""

import csv
import gzip
import re
import warnings
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import TextIO

import pandas as pd

from .._spec.errors import RowError, SettingError, in_one_line

UNNAMED = re.compile(r"Unnamed: [\d.]+")  # what pandas calls a column without a name
_SOURCE = "spikesim_file"  # in a frame's attrs: the file's name, and the line of its first row
_SEPARATORS = ",;\t|"
_TITLE_LINES = 100
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?")
_DECIMAL_COMMA = r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*"
_THOUSANDS = r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*"
_GIVE = "and give Table the DataFrame"


def is_csv(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))


def read_csv(
    path: Path, label: str | None, drop: Collection[str], only_labels: bool
) -> pd.DataFrame:
    """`label` names the column of labels, unless the file has none or has `only_labels`."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file, warnings.catch_warnings():
            # With only this warning, pandas cuts off rows that are longer than the header.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            return _read_frame(file, path.name, label, drop, only_labels)
    except SettingError:
        raise
    except UnicodeError:
        raise SettingError(
            f"{path} is not text in the encoding UTF-8. Save it as CSV UTF-8, or read it with "
            f"pandas.read_csv(path, encoding=...) {_GIVE}."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise SettingError(
            f"{path} is damaged, cut short or not compressed with gzip. Copy or compress it again."
        ) from None
    except (ValueError, csv.Error, pd.errors.ParserWarning) as error:
        detail = "they have more fields" if isinstance(error, Warning) else in_one_line(error)
        raise SettingError(
            f"the rows of {path} do not fit its header ({detail}). The header is the line that "
            "names the labels, or else the first, and must name every column. Or read it with "
            f"pandas.read_csv(path, sep=..., decimal=..., skiprows=...) {_GIVE}."
        ) from None


def _read_frame(
    file: TextIO, source: str, label: str | None, drop: Collection[str], only_labels: bool
) -> pd.DataFrame:
    skipped, separator = _seek_header(file, label)
    lines = csv.reader(iter(file.readline, ""), delimiter=separator, skipinitialspace=True)
    header = [name.strip() for name in next(lines, [])]
    first_line, start = skipped + lines.line_num + 1, file.tell()
    first_row = next(filter(any, lines), None)
    if not (any(header) and first_row):
        raise SettingError(f"{source} must have a line of column names, and rows below it")
    if len(first_row) == len(header) + 1 and first_row[-1].strip():
        header.insert(0, "")  # R's write.table has no field above its row names
    names = [name or f"Unnamed: {place}" for place, name in enumerate(header)]

    def parsed(**options: object) -> pd.DataFrame:
        file.seek(start)
        # From 3.1 on, pandas reads every float exactly, and deprecates the option.
        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
            options["float_precision"] = "round_trip"
        frame = pd.read_csv(
            file,
            sep=separator,
            names=range(len(names)),
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,  # so that the index counts lines
            low_memory=False,
            **options,
        )
        frame.attrs[_SOURCE] = source, first_line
        return frame.dropna(how="all").set_axis(names, axis=1)

    frame = parsed()
    if separator != "," and _has_decimal_commas(frame.drop(columns=list(drop), errors="ignore")):
        frame = parsed(decimal=",")
    place = len(names) - 1 if only_labels else place_of(label, names)
    _check_is_header(frame, None if only_labels else place)
    if place is not None and frame.dtypes.iloc[place].kind in "iuf":
        _check_codes_stay_apart(frame.iloc[:, place], parsed(dtype={place: str}).iloc[:, place])
    # Spreadsheets save empty columns around a table.
    unnamed = filter(UNNAMED.fullmatch, names)
    unused = [name for name in unnamed if frame[name].isna().all(axis=None)]
    return frame.drop(columns=unused)


def _seek_header(file: TextIO, label: str | None) -> tuple[int, str]:
    """Go to the line that names the label, or else the first. Give its number and separator."""
    lines = [(number, file.tell(), file.readline()) for number in range(_TITLE_LINES)]
    lines = [line for line in lines if line[2].strip(f'{_SEPARATORS}" \n')] or lines
    (number, start, header), separators = lines[0], _SEPARATORS
    field = rf' *"? *{re.escape(label or "")} *"? *'
    naming = re.compile(rf"(?:^|([{_SEPARATORS}])){field}(?:$|([{_SEPARATORS}]))", re.IGNORECASE)
    for line in lines if label else ():
        if (match := naming.search(line[2])) and re.search(r"\w", naming.sub("", line[2], 1)):
            (number, start, header), separators = line, match[1] or match[2]
            break
    file.seek(start)
    if not set(separators) & set(header):
        return number, ","
    # This is how pandas finds a separator. Its sep=None would also take a letter for one.
    return number, csv.Sniffer().sniff(header, separators).delimiter


def place_of(name: str | None, names: list[str]) -> int | None:
    """Of the column with this name or, failing that, with this name in other letter case."""
    if name is None or name in names:
        return None if name is None else names.index(name)
    folded = [other.strip().casefold() for other in names]
    return folded.index(name.casefold()) if folded.count(name.casefold()) == 1 else None


def _has_decimal_commas(frame: pd.DataFrame) -> bool:
    doubt = None
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        text = column.astype(str)
        with_comma = text.str.fullmatch(_DECIMAL_COMMA)
        if not text[with_comma].str.fullmatch(_THOUSANDS).all():
            return True
        if with_comma.any():
            doubt = f"{line_of(frame, with_comma.argmax())}, column {name!r}"
    if doubt:
        raise SettingError(
            f"the comma in {doubt} may mark decimals or thousands. Read the file with "
            f"pandas.read_csv(path, sep=..., decimal=',') or with thousands=',', {_GIVE}."
        )
    return False


def _check_is_header(frame: pd.DataFrame, label_place: int | None) -> None:
    """A file without one would lose a row, and a result would hold that row as names."""
    names = [name for name in frame.columns if not UNNAMED.fullmatch(name)]
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    label = None if label_place is None else frame.columns[label_place]
    if label is not None and (frame.iloc[:, label_place].astype(str).str.strip() == label).any():
        sign = f"{label!r} is both the name of the labels' column and one of the labels"
    elif not numbers or (len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))):
        return  # pandas numbers the columns that have no names
    elif label is None or label in numbers:
        sign = "its first line holds a number"
    elif len(numbers) == len(names) - 1 and not _rise(numbers):  # as wavelengths or years would
        sign = f"the line with {label!r} has only numbers beside it"
    else:
        return
    raise SettingError(
        f"{frame.attrs[_SOURCE][0]} seems to have no header, or several: {sign}. Give it one line "
        f"of column names, or read it with pandas.read_csv(path, header=None) {_GIVE}."
    )


def _rise(numbers: list[str]) -> bool:
    return pd.to_numeric(pd.Index(numbers), errors="coerce").is_monotonic_increasing


def _check_codes_stay_apart(values: pd.Series, spellings: pd.Series) -> None:
    merged = (values.duplicated() & ~spellings.str.strip().duplicated()).to_numpy()
    if merged.any():
        row = merged.argmax()
        first = spellings[values == values.iloc[row]].iloc[0]
        raise RowError(
            f"the column {values.name!r} has {first!r} and, in {line_of(values, row)}, "
            f"{spellings.iloc[row]!r}, which are one number. If they are two classes, read the "
            f"file with pandas.read_csv(path, dtype={{{values.name!r}: 'category'}}) {_GIVE}. If "
            "not, write them alike."
        )


def source_of(frame: pd.DataFrame) -> str:
    return frame.attrs.get(_SOURCE, ["the table"])[0]


def line_of(frame: pd.DataFrame | pd.Series, row: int) -> str | None:
    """Where a row is, if `read_csv` read it."""
    if _SOURCE not in frame.attrs:
        return None
    source, first_line = frame.attrs[_SOURCE]
    return f"line {frame.index[row] + first_line} of {source}"
