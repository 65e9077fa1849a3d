"""Where a result is, its one writer's lock, and how a file is put there whole or not at all."""

import contextlib
import errno
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from .._spec.errors import SettingError, StorageError, warn

PathLike = str | os.PathLike[str]


def resolve(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise SettingError(f"a result's path must be a file name such as 'run.nc', not {path!r}")
    return Path(os.path.realpath(os.path.expanduser(path)))


def side_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


def increment_path(path: Path, snapshot: str, number: int) -> Path:
    """Increments carry their snapshot's random name, so that no other snapshot can pick them up."""
    return side_folder(path) / f"{snapshot}-{number:06d}.npz"


_RETRIES = 10 if sys.platform == "win32" else 1  # there, a reader blocks a replacement


def _write(file: Path, blocks: Iterable[bytes]) -> None:
    with open(file, "wb") as stream:
        stream.writelines(blocks)
        stream.flush()
        os.fsync(stream.fileno())


def _rename(source: Path, target: Path) -> None:
    for _ in range(_RETRIES - 1):
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.05)
    os.replace(source, target)


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def discard(file: Path) -> None:
    with contextlib.suppress(OSError):  # a leftover is never read, and the next writer clears it
        os.unlink(file)


def put(target: Path, blocks: Iterable[bytes], draft: Path) -> None:
    try:
        _write(draft, blocks)
        with contextlib.suppress(OSError):  # a file that is replaced keeps its permissions
            shutil.copymode(target, draft)
        _rename(draft, target)
    except OSError:
        discard(draft)
        raise
    _sync_folder(target.parent)


def write_error(path: Path, error: OSError) -> StorageError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(
            f"cannot save {path}: the disk is full. What was saved before is intact: "
            "free some space, then resume."
        )
    held = ", or close the programs that have it open" if sys.platform == "win32" else ""
    return StorageError(
        f"cannot write {path}: {error.strerror or error}. Choose a place where you can write{held}."
    )


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the side folder, which goes with the lock if nothing is left in it.

    The system drops the lock when its holder dies, and filelock keeps it from forked workers.
    """
    file = side_folder(path) / "lock"
    lock = filelock.FileLock(file, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except (filelock.Timeout, FileNotFoundError):  # the second, as the holder deletes the folder
        raise StorageError(
            f"another run is writing {path}. Wait for it to end, or choose another path."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        warn(f"cannot lock {file} ({error.strerror}): a second writer would go unseen")
    try:
        yield
    finally:
        discard(file)  # while it is held, or the next writer's lock might go
        lock.release()
        with contextlib.suppress(OSError):  # last, since NFS keeps an open file in its folder
            os.rmdir(file.parent)
