"""An experiment as JSON: written, read back by registered names only, and compared."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ._activation import Activation
from ._engines.choice import Diffusion
from ._errors import SettingError
from ._initializers import Unsaved
from ._model import StudentNoise
from ._notation import spell
from ._part import Part, registered_name, settings
from ._registry import BUILT_IN, build_activation, build_part, provider_of, registry
from ._schedules import Every, LogSpaced
from ._step_sizes import Piecewise, PowerDecay

_VALUES = {
    registered_name(cls): cls
    for cls in (Diffusion, Every, LogSpaced, Piecewise, PowerDecay, StudentNoise, Unsaved)
}
_LISTED_UP_TO = 10_000  # a larger array is stored as a digest


def digest(*pieces: Any) -> str:
    total = hashlib.sha256()
    for piece in pieces:
        total.update(piece.tobytes() if isinstance(piece, np.ndarray) else str(piece).encode())
    return total.hexdigest()[:16]


def describe(value: Any) -> Any:
    """Plain JSON data. Every object becomes a mapping whose "is" says what it was."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Activation):
        return {"is": "activation"} | value._description()
    if isinstance(value, Part) or type(value) in _VALUES.values():
        return _describe_part(value)
    if "m1_final" in getattr(value, "data_vars", ()):
        return describe(Unsaved(digest(value.m1_final.values, value.m2_final.values)))
    if isinstance(value, Mapping):
        return {"is": "mapping", "items": describe(list(value.items()))}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        if value.size <= _LISTED_UP_TO:
            return {"is": "array", "values": value.tolist()}
        return {"is": "opaque", "name": f"array {digest(value)}"}
    return {"is": "opaque", "name": getattr(value, "__name__", type(value).__name__)}


def _describe_part(part: Any) -> dict[str, Any]:
    kind = getattr(part, "_kind", "value")
    found = {
        "is": kind,
        "name": "simulator" if kind == "simulator" else registered_name(type(part)),
    }
    described: dict[str, Any] = {key: describe(item) for key, item in settings(part).items()}
    if kind in ("value", "simulator") or provider_of(part) == BUILT_IN:
        return found | {"settings": described}
    constants = {
        name: value
        for cls in reversed(type(part).__mro__)
        for name, value in vars(cls).items()
        if not name.startswith("_") and isinstance(value, bool | int | float | str)
    }
    return found | {"settings": described, "custom": constants}


def label(value: Any, leave_out: tuple[str, ...] = ()) -> str:
    """A part in the command line's notation, such as `pca:samples=10000,sign=spike`."""
    return _label(describe(value), leave_out)


def _label(data: Any, leave_out: tuple[str, ...] = ()) -> Any:
    if not isinstance(data, dict):
        return data
    if "settings" not in data or data["is"] == "simulator":
        return spell(data.get("name") or data["is"], data.get("params", {}))
    values = data["settings"]
    if values.get("sign") != "labels":
        leave_out += ("sign_samples",)
    kept = {k: _label(v) for k, v in values.items() if v is not None and k not in leave_out}
    return spell(data["name"], kept)


def rebuild(data: Any, simulator_class: type) -> Any:
    """Undo `describe`. Nothing that the data names is imported or evaluated."""
    if isinstance(data, list):
        return tuple(rebuild(item, simulator_class) for item in data)
    if not isinstance(data, dict):
        return data
    kind = data["is"]
    if kind == "activation":
        return _rebuild_activation(data)
    if kind == "mapping":
        return dict(rebuild(data["items"], simulator_class))
    if kind == "array":
        return np.array(data["values"])
    if kind == "opaque":
        raise _from_a_script("setting", data["name"])
    values = {key: rebuild(item, simulator_class) for key, item in data["settings"].items()}
    if kind in ("simulator", "value"):
        return (simulator_class if kind == "simulator" else _VALUES[data["name"]])(**values)
    if "custom" in data and not _is_plugged_in(kind, data["name"]):
        raise _from_a_script(kind, data["name"])
    return build_part(kind, data["name"], values)


def _is_plugged_in(kind: str, name: str) -> bool:
    return any(e[:2] == (kind, name) and e.provider != BUILT_IN for e in registry().entries)


def _rebuild_activation(data: dict[str, Any]) -> Activation:
    name = data["name"]
    if "coefficients" in data:
        activation = Activation.polynomial(data["coefficients"], name=name)
        object.__setattr__(activation, "params", data["params"])
        return activation
    if "fingerprint" in data and not _is_plugged_in("activation", name):
        raise _from_a_script("activation", name)
    activation = build_activation(name, data["params"])
    if changed := list(differences(data, describe(activation), f"activation {name!r}")):
        raise SettingError(f"{'; '.join(changed)}. Restore the plugin that it was run with.")
    return activation


def _from_a_script(kind: str, name: str) -> SettingError:
    return SettingError(
        f"the {kind} {name!r} came from a script, or from a plugin that is not loaded. "
        "Load that plugin or, to resume, run the script again with if_exists='resume'."
    )


def differences(stored: Any, now: Any, where: str = "") -> Iterator[str]:
    """Where two descriptions differ, in words."""
    if _alike(stored, now, "is") and _alike(stored, now, "name"):
        for key in {**stored, **now}:
            inner = where if key in ("settings", "custom") else f"{where}.{key}".lstrip(".")
            if key == "fingerprint" and stored.get(key) != now.get(key):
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
    return str(_label(data))


def plugin_versions(value: Any) -> dict[str, str]:
    """The plugins that provide the parts of an experiment."""
    found: dict[str, str] = {}
    if isinstance(value, Part | Activation):
        provider = provider_of(value)
        if provider and provider != BUILT_IN:
            found[provider.name] = str(provider.version)
    inner = settings(value).values() if isinstance(value, Part) else value
    for item in inner if isinstance(value, Part | tuple) else ():
        found |= plugin_versions(item)
    return found
