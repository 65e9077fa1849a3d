"""How to run an experiment, as opposed to what it is."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

import attrs
from joblib import cpu_count

from .._spec.checks import checked, flag, one_of, real, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_REPLICAS
from .._storage.disk import resolve


def as_seed(name: str, value: object) -> int:
    if isinstance(value, str) and value.isdecimal():  # as results store it
        value = int(value)
    if isinstance(value, int) and not isinstance(value, bool) and 0 <= value < 2**1000:
        return value
    try:
        return whole(name, value, 0, 2**64)
    except SettingError:
        raise SettingError(f"{name} must be a whole number, 0 or more, not {value!r}") from None


def fresh_seed() -> int:
    return secrets.randbits(128)


def _hooks(name: str, value: object) -> tuple[object, ...]:
    if not isinstance(value, Iterable) or isinstance(value, str):
        raise SettingError(f"{name} must be a list of objects with event hooks, not {value!r}")
    return tuple(value)


@attrs.frozen(kw_only=True)
class Request:
    replicas: int = checked(whole, 1, MAX_REPLICAS, default=1)
    seed: int | None = checked(as_seed, default=None)
    out: Path | None = checked(lambda _, value: resolve(value), default=None)
    if_exists: str = checked(one_of, "error", "overwrite", "resume", default="error")
    hooks: tuple[object, ...] = checked(_hooks, default=())
    threads: int | None = checked(whole, 1, 4096, default=None)
    progress: bool | None = checked(flag, default=None)
    max_seconds: float | None = checked(real, 0, default=None)


def usable_cores() -> int:
    """joblib heeds affinity and containers' quotas, but not every Slurm cluster sets either."""
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(min(int(granted), cpu_count()), 1) if granted.isdecimal() else cpu_count()
