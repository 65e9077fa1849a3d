"""A bounded cache for results that are keyed by a function's values, not by the function."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")

_LIMIT = 512
_kept: dict[Hashable, Any] = {}
_lock = threading.Lock()


def remembered(key: Hashable, compute: Callable[[], Value]) -> Value:
    found = _kept.get(key)
    if found is None:
        found = compute()
    with _lock:  # the entry that was used longest ago comes first, and is dropped first
        _kept.pop(key, None)
        _kept[key] = found
        if len(_kept) > _LIMIT:
            del _kept[next(iter(_kept))]
    return found
