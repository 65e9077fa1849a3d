"""Read files: a result's snapshot with the increments after it, and a user's own vector."""

import errno
import functools
import io
import itertools
import json
import os
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._spec.arrays import Arrays, Reals
from .._spec.checks import real_array, whole
from .._spec.errors import ResultMissingError, SettingError, StorageError, in_one_line, warn
from .._spec.migration import FORMAT_VERSION
from .._version import __version__
from . import contents, netcdf, version1
from .checkpoint import Grid
from .datasets import as_result, padded_with_nan, to_dataset
from .disk import PathLike, increment_path, resolve
from .migration import migrated

_ATTEMPTS = 5
_STALE_SECONDS = 0.05


class Saved:
    """A file as read. `datasets` has one for each stage."""

    def __init__(self, snapshot: netcdf.Snapshot) -> None:
        datasets, self._private = snapshot.datasets, snapshot.private
        self.datasets = [as_result(ds if self._private else padded_with_nan(ds)) for ds in datasets]
        self._edited = None if snapshot.sealed else snapshot
        self.version = self.dataset.attrs["format_version"]

    @property
    def dataset(self) -> xr.Dataset:
        return self.datasets[-1]

    @property
    def has_state(self) -> bool:
        """A copy that was saved from the Dataset alone has none."""
        return contents.CONTENTS in self._private or "started" in self._private

    @property
    def search_log(self) -> Any:
        """The finished trials, if a search wrote the file."""
        stored = self._private.get("search_log")
        return None if stored is None else json.loads(stored.tobytes())

    @property
    def tuner(self) -> str | None:
        """The function that made the result, if it has a tuned setting."""
        if "tune" not in self.dataset.attrs:
            return None
        return "tuned_sweep" if "tuned_for" in self.dataset.attrs else "sample_complexity"

    @functools.cached_property
    def grid(self) -> Grid:
        """In today's format, to go on from."""
        return migrated(self._stored_grid, self.version)

    @functools.cached_property
    def _stored_grid(self) -> Grid:
        if self.version == 1:
            return version1.from_file(self.dataset, self._private)
        return contents.assemble(self.datasets, *contents.unpack(self._private))

    def replaced_variables(self) -> set[str]:
        listed = self.version == 2 and self.has_state
        return contents.replaced_variables(self._private) if listed else set()

    def additions(self) -> list[str]:
        """The variables and groups that another program has added or annotated."""
        if not self._edited:
            return []
        ours = to_dataset(self._stored_grid).variables
        edited = self._edited.datasets[-1].variables
        added = (k for k, v in edited.items() if k not in ours or set(v.attrs) - set(ours[k].attrs))
        return [*map(str, added), *self._edited.other_groups]

    def catch_up(self, increments: Iterator[Arrays]) -> None:
        if self.version == 1 and "record" not in self.dataset.dims:
            for increment in increments:
                version1.apply_to_run(self.dataset, self._private, increment)
            return
        apply = version1.apply_to_sweep if self.version == 1 else contents.apply_increment
        if sum(apply(self._stored_grid, increment) is None for increment in increments):
            self.datasets = list(map(to_dataset, contents.stage_grids(self._stored_grid)))


def load(path: PathLike, stage: int | None = None) -> xr.Dataset:
    """Read a result into memory, finished or not. It needs no plugin and keeps no file open.

    Args:
        path: The file of a run or a sweep.
        stage: For an experiment that trains on something else first, which stage to read. They
            count from 0, and the last is the default.

    Returns:
        The Dataset that the run or sweep returned, or as much of it as has been saved. Rows with
        which `xarray.concat` padded a shorter run hold NaN, and an empty `status`.

    Example:
        >>> sim = Simulator(Model("tanh", d=100), Uniform(), SphericalSGD(1e-3), steps=100)
        >>> ds = sim.run(replicas=2, seed=0, out="run.nc")
        >>> load("run.nc").m1.equals(ds.m1)
        True
    """
    datasets = read(resolve(path)).datasets
    number = -1 if stage is None else whole("stage", stage, -(10**6), 10**6)
    if not -len(datasets) <= number < len(datasets):
        held = f"the stages 0 to {len(datasets) - 1}" if datasets[1:] else "no earlier stage"
        raise SettingError(f"there is no stage {stage}: {path} holds {held}")
    return datasets[number]


def read(path: Path, only_grid: bool = False) -> Saved:
    """`only_grid` skips a shard's padding, after which its `grid` is right but not its Datasets."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        before = _stamp(path)
        try:
            snapshot = _read_snapshot(path, contents.filled_cells if only_grid else None)
            saved = Saved(snapshot)
            saved.catch_up(_read_increments(path, snapshot.name))
        except StorageError:
            raise
        except OSError as error:
            # NFS says this of a file that another machine replaced while it was being read.
            if error.errno != errno.ESTALE or not attempts_left:
                raise StorageError(f"cannot read {path}: {error.strerror}") from error
            time.sleep(_STALE_SECONDS)
            continue
        # A new snapshot deletes the old one's increments. Any attempt is consistent, if behind.
        if _stamp(path) == before:
            break
    return saved


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _read_snapshot(path: Path, wanted: netcdf.Wanted | None) -> netcdf.Snapshot:
    try:
        snapshot = netcdf.decode(path.read_bytes(), wanted)
    except FileNotFoundError:
        raise ResultMissingError(f"{path} does not exist") from None
    except netcdf.Unreadable as problem:
        raise StorageError(f"{path} {problem}.") from problem.__cause__
    attributes = snapshot.datasets[-1].attrs
    version = attributes.get("format_version")
    if not isinstance(version, int | np.integer) or "spikesim_version" not in attributes:
        raise StorageError(
            f"{path} is not a spikesim result: it lacks the attributes that say so. "
            "Open it with xarray.open_dataset."
        )
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, from spikesim "
            f"{attributes['spikesim_version']}. This is spikesim {__version__}, which reads up "
            f"to version {FORMAT_VERSION}: upgrade it."
        )
    for dataset in snapshot.datasets:
        dataset.attrs["format_version"] = int(version)
    return snapshot


def _read_increments(path: Path, snapshot: str) -> Iterator[Arrays]:
    for number in itertools.count() if snapshot.isalnum() else ():
        file = increment_path(path, snapshot, number)
        try:
            with np.load(io.BytesIO(file.read_bytes()), allow_pickle=False) as archive:
                increment = dict(archive)
        except FileNotFoundError:
            return
        except Exception as error:
            if getattr(error, "errno", None) == errno.ESTALE:
                raise
            warn(
                f"{file} is damaged ({in_one_line(error)}), so the result ends before it. "
                "Resuming computes the rest again."
            )
            return
        yield increment


def read_vector(path: str) -> Reals:
    """From a file of numpy.save, numpy.savez or numpy.savetxt. Nothing is unpickled."""
    try:
        arrays = _arrays(resolve(path).read_bytes())
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise StorageError(
            f"cannot read a vector from {path} ({in_one_line(error)}). Save only its numbers, with "
            "numpy.save or numpy.savetxt."
        ) from error
    if len(arrays) != 1:
        raise StorageError(f"{path} holds {len(arrays)} arrays: save the vector alone")
    return real_array(f"the vector in {path}", arrays[0])


def _arrays(data: bytes) -> list[Reals]:
    if data.startswith(b"PK"):
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            return list(archive.values())
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        return [np.load(io.BytesIO(data), allow_pickle=False)]
    text = data.decode("utf-8-sig")
    lines = [line for line in (row.partition("#")[0].strip() for row in text.splitlines()) if line]
    return [np.loadtxt(lines, delimiter="," if "," in "".join(lines) else None)] if lines else []
