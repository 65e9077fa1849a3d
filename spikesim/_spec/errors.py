"""The product's errors and warnings."""

import logging
import re
import sys
import warnings
from pathlib import Path
from typing import Any

_NUMBER = r"(?:np\.\w+\()?[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)"
_LONG_LIST = re.compile(rf"(?<![\w.]){_NUMBER}(?:[\])]*+[,\s]++[\[(]*+{_NUMBER}){{12,}}+")
# Control characters but the line feed, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_RUN_IT = "Call build with this cell's values, and run it, to see"


def printable(text: str) -> str:
    """With escapes in place of what a terminal would obey. A file's labels may hold anything."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def without_long_lists(text: str) -> str:
    """Of more than 12 numbers in a row, it keeps the first three, the last and their count."""

    def shorten(run: re.Match[str]) -> str:
        numbers = list(re.finditer(_NUMBER, run[0]))
        first, last = run[0][: numbers[3].start()], numbers[-1][0]
        # Rows that are left open would unbalance the brackets after the list.
        depth = sum(map(first.count, "[(")) - sum(map(first.count, "])"))
        opened = sum(map(run[0].count, "[(")) - sum(map(run[0].count, "])")) - last.count("(")
        return f"{first}{'[' * (opened - depth)}... {len(numbers):,} numbers in all ..., {last}"

    return _LONG_LIST.sub(shorten, text)


class SpikesimError(Exception):
    """The base of every error that spikesim raises. That for a bad value is a `ValueError` too.

    If the error ended a run, `dataset` holds what had been computed by then.
    """

    dataset: Any = None


class SettingError(SpikesimError, ValueError):
    """A value that the caller has to change."""

    def __init__(self, message: str = "") -> None:
        super().__init__(printable(without_long_lists(str(message))))  # it often quotes the value


class RowError(SettingError):
    """Quotes an entry of a user's table, so its message must not be saved."""


class PluginError(SettingError):
    """A plugin that cannot be used as it is."""


class StorageError(SpikesimError, OSError):
    """A file that cannot be read or written."""


class ResultExistsError(StorageError, FileExistsError):
    """A file that is in the way."""


class ResultMissingError(StorageError, FileNotFoundError):
    """A file or folder that is not there."""


class SpikesimWarning(UserWarning):
    """The category of every warning that spikesim gives."""


def warn(message: str) -> None:
    """Warn, pointing at the caller's own line however deep in the package this is."""
    package, frame, level = str(Path(__file__).parent.parent), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith((package, "<attrs")):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), SpikesimWarning, stacklevel=level)


def notify(message: str) -> None:
    """Say something that is worth knowing, but no fault."""
    logging.getLogger("spikesim").warning(f"spikesim: {printable(message)}")


def as_saved(error: BaseException, on_table: bool = False) -> str:
    """Why a cell failed, for a result, which holds nothing of a table's rows.

    Where there is a table, the message of a user's code or of a library may quote any of them.
    """
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, RowError):
            return f"a Table refused one of its entries. {_RUN_IT} which"
        if on_table and not isinstance(cause, SpikesimError):
            return f"{type(cause).__name__}, whose message may quote a table's rows. {_RUN_IT} it"
        cause = cause.__cause__
    return in_one_line(error)


def in_one_line(error: BaseException) -> str:
    """Someone else's exception, in one line."""
    text = printable(" ".join(str(error).split()))
    return text if isinstance(error, SpikesimError) else f"{type(error).__name__}: {text}"
