"""Write a result without ever changing a file in place."""

import contextlib
import io
import itertools
import json
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr

from .._spec.arrays import Arrays
from .._spec.errors import ResultExistsError, ResultMissingError, StorageError, notify
from . import contents, disk, netcdf
from .checkpoint import Grid
from .disk import increment_path, side_folder
from .reader import Saved, read

FIRST_SAVE_SECONDS = 1.0
INCREMENT_SECONDS = 2.0
SNAPSHOT_SECONDS = 30.0
PATIENCE = 20  # a save waits this many times as long as the last of its kind took
_QUICK_SECONDS = 0.3

Source = Callable[[], Grid]  # the work so far. It is used at once, so it need not be a copy


class Writer:
    """Holds the lock on a path, and saves to it. Entering it finds any obstacle."""

    def __init__(self, path: Path, if_exists: str, resumable: bool = True) -> None:
        self.path = path
        self._previous: Saved | None = None
        self._additions: list[str] = []
        self._if_exists = if_exists
        self._choices = "'resume' or 'overwrite'" if resumable else "'overwrite'"
        self._draft = side_folder(path) / "draft"
        self._snapshot_name = ""
        self._increments = 0
        self._snapshot_cost = 0.0
        self._news = contents.Increments()
        self.search_log: object = None  # a search's finished trials, which each snapshot holds
        self.keeps_older_result = False  # until there is work to take the older file's place
        self._increment_due = self._snapshot_due = time.monotonic() + FIRST_SAVE_SECONDS

    def __enter__(self) -> Self:
        netcdf.check_library()
        with contextlib.ExitStack() as held:
            try:
                self._check_path()
                held.enter_context(disk.locked(self.path))
            except StorageError:
                raise
            except OSError as error:
                raise disk.write_error(self.path, error) from error
            held.callback(disk.discard, self._draft)
            if self.path.exists():
                self._meet_existing_file()
            self._put(self._draft, [b"a trial write"])
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()

    def _check_path(self) -> None:
        if not self.path.parent.is_dir():
            raise ResultMissingError(
                f"cannot write {self.path}: the folder {self.path.parent} does not exist. "
                "Create it first."
            )
        if self.path.exists() and not self.path.is_file():
            raise StorageError(f"cannot write {self.path}: it is a folder or device. Name a file.")

    def _meet_existing_file(self) -> None:
        if self._if_exists == "error":
            raise ResultExistsError(
                f"{self.path} exists. Choose another path, or set if_exists to {self._choices}."
            )
        self.keeps_older_result = self._if_exists == "overwrite"
        if self._if_exists == "resume":
            self._previous = previous = read(self.path)
            self._additions = previous.additions() if previous.has_state else []
            if names := previous.replaced_variables():
                raise StorageError(
                    f"cannot resume {self.path}: an observer's variable has the built-in name "
                    f"{min(names)!r} there. Rename it, and save to another path."
                )

    def take_previous(self) -> Saved | None:
        """What there is to resume. It may be large, so the writer forgets it."""
        previous, self._previous = self._previous, None
        return previous

    def save_if_due(self, source: Source) -> None:
        now = time.monotonic()
        if now >= self._snapshot_due or (now >= self._increment_due and not self._commit(source)):
            self.save(source)

    def save_quickly(self, source: Source) -> None:
        """Save everything, by an increment where a snapshot would keep the user waiting."""
        if self._snapshot_cost < _QUICK_SECONDS or not self._commit(source):
            self.save(source)

    def save(self, source: Source) -> None:
        """Save everything, by a snapshot unless a reader blocks that, as it does on Windows."""
        try:
            self.publish(source)
        except StorageError as error:
            if not (self._snapshot_name and isinstance(error.__cause__, PermissionError)):
                raise

    def publish(self, source: Source) -> None:
        """Replace the file by a whole snapshot. If that fails, still try to commit an increment."""
        began, grid = time.monotonic(), source()
        if self.keeps_older_result and not any(cell.holds_work for cell in grid.cells):
            self._increment_due = self._snapshot_due = began + FIRST_SAVE_SECONDS
            return
        self._snapshot_due = began + SNAPSHOT_SECONDS
        try:
            name = self.write(grid)
        except StorageError:
            self._commit(source, however_large=True)
            raise
        self._news.mark_saved(grid, whole=True)
        self._snapshot_name, self._increments = name, 0
        now = time.monotonic()
        self._snapshot_cost = now - began
        self._increment_due = now + INCREMENT_SECONDS
        self._snapshot_due = now + max(SNAPSHOT_SECONDS, PATIENCE * self._snapshot_cost)

    def write(self, grid: Grid) -> str:
        """Replace the file, and return the name that increments of this snapshot are to bear."""
        return self.write_snapshot(*contents.to_file(grid))

    def write_snapshot(self, datasets: list[xr.Dataset], private: Arrays) -> str:
        if self._additions:
            self._keep_edited_file()
        if self.search_log:
            text = json.dumps(self.search_log).encode()
            private = private | {"search_log": np.frombuffer(text, np.uint8)}
        name = uuid.uuid4().hex
        self._put(self.path, netcdf.encode(netcdf.Snapshot(datasets, private, name)))
        self.keeps_older_result = False
        for stale in side_folder(self.path).glob("*-*.npz"):
            disk.discard(stale)
        return name

    def round_path(self, name: str) -> Path:
        """For the sweep that a search is running. Earlier ones are in its log, so they go."""
        folder = side_folder(self.path) / f"round-{name}"
        self.discard_rounds(keep=folder)
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise disk.write_error(self.path, error) from error
        return folder / "sweep.nc"

    def discard_rounds(self, keep: Path | None = None) -> None:
        for folder in set(side_folder(self.path).glob("round-*")) - {keep}:
            shutil.rmtree(folder, ignore_errors=True)

    def _keep_edited_file(self) -> None:
        """What a user computed from the results so far may not fit those to come."""
        copies = (self.path.with_stem(f"{self.path.stem}.edited{k}") for k in itertools.count(1))
        copy = next(copy for copy in copies if not copy.exists())
        self._put(copy, [self.path.read_bytes()])
        notify(
            f"resuming does not keep what was added to {self.path} ({', '.join(self._additions)}), "
            f"so the file as it was is now {copy}"
        )
        self._additions = []

    def _commit(self, source: Source, however_large: bool = False) -> bool:
        """Add an increment to the snapshot, if it can have one."""
        began, name = time.monotonic(), self._snapshot_name
        if not name or (news := self._news.next(grid := source(), however_large)) is None:
            return False
        self._snapshot_name = ""  # after an increment that is lost, later ones would leave a gap
        np.savez(archive := io.BytesIO(), **news)  # type: ignore[arg-type]
        self._put(increment_path(self.path, name, self._increments), [archive.getvalue()])
        self._news.mark_saved(grid, whole=False)
        self._snapshot_name, self._increments = name, self._increments + 1
        now = time.monotonic()
        self._increment_due = now + max(INCREMENT_SECONDS, PATIENCE * (now - began))
        return True

    def _put(self, target: Path, blocks: list[bytes]) -> None:
        try:
            disk.put(target, blocks, self._draft)
        except OSError as error:
            raise disk.write_error(self.path, error) from error
