"""How two descriptions of an experiment differ."""

import json
from collections.abc import Iterator
from typing import Any

from .labels import label_of


def differences(stored: Any, now: Any, where: str = "") -> Iterator[str]:
    """Where two descriptions differ, in words."""
    if _alike(stored, now, "is") and _alike(stored, now, "name"):
        for key in {**stored, **now}:
            inner = where if key in ("settings", "custom") else f"{where}.{key}".lstrip(".")
            if key in ("fingerprint", "digest") and stored.get(key) != now.get(key):
                yield f"the values of {where} have changed"
            else:
                yield from differences(stored.get(key), now.get(key), inner)
    elif isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        for index, pair in enumerate(zip(stored, now, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif stored != now and json.dumps(stored) != json.dumps(now):  # NaN equals itself as text
        yield f"{where} was {_brief(stored)} and is now {_brief(now)}"


def _alike(stored: Any, now: Any, key: str) -> bool:
    if not (isinstance(stored, dict) and isinstance(now, dict)):
        return False
    return "is" not in stored or stored.get(key) == now.get(key)


def _brief(data: Any) -> str:
    if isinstance(data, list):
        return f"[{', '.join(map(_brief, data[:5]))}{', ...' if len(data) > 5 else ''}]"
    if isinstance(data, dict) and "is" not in data:
        return "a subclass"
    return str(label_of(data))
