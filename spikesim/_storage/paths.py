"""Where a result and its side folder are."""

import os
from pathlib import Path
from typing import Any

from .._errors import SettingError

PathLike = str | os.PathLike[str]


def resolve(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise SettingError(f"a result's path must be a file name such as 'run.nc', not {path!r}")
    return Path(os.path.realpath(os.path.expanduser(path)))


def side_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


def part_path(path: Path, snapshot: str, number: int) -> Path:
    """Parts carry their snapshot's random name, so that no other snapshot can pick them up."""
    return side_folder(path) / f"{snapshot}-{number:06d}.npz"
