"""An experiment read back from its description, by registered names only."""

from typing import Any

import numpy as np

from .._model.activation import Activation
from .._model.losses import BuiltInLoss
from .._plugins.registry import build, registry
from .._spec.description import built_in_class, describe, differences
from .._spec.errors import SettingError


def rebuild(data: Any, simulator_class: type) -> Any:
    """Undo `describe`. Nothing that the data names is imported or evaluated."""
    if isinstance(data, list):
        return tuple(rebuild(item, simulator_class) for item in data)
    if not isinstance(data, dict):
        return data
    kind = data["is"]
    if "params" in data:
        return _rebuild_function(data)
    if kind == "data":
        if "column" in data:
            return data["column"]
        if "path" not in data:
            raise SettingError(
                "the table was in memory, and results hold only its digest. To resume, run the "
                "script again with if_exists='resume'."
            )
        return data["path"]
    if kind == "mapping":
        return dict(rebuild(data["items"], simulator_class))
    if kind == "array":
        return np.array(data["values"])
    if kind == "opaque":
        raise _from_a_script("setting", data["name"])
    values = {key: rebuild(item, simulator_class) for key, item in data["settings"].items()}
    if kind in ("simulator", "value"):
        cls = simulator_class if kind == "simulator" else built_in_class(kind, data["name"])
        if cls is None:
            raise KeyError(data["name"])
        built = cls(**values)
        if kind == "value" and (changed := list(differences(data, describe(built), data["name"]))):
            raise SettingError(f"{'; '.join(changed)}. Restore the files that it was run with.")
        return built
    if kind == "model" and isinstance(values.get("loss"), str):
        values["loss"] = BuiltInLoss(values["loss"])
    return _registered(kind, data["name"], "custom" not in data, values)


def _registered(kind: str, name: str, built_in: bool, values: dict[str, Any]) -> Any:
    entry = registry().stored(kind, name, built_in)
    if entry is None:
        raise _from_a_script(kind, name)
    return build(entry, values)


def _rebuild_function(data: dict[str, Any]) -> Any:
    kind, name = data["is"], data["name"]
    if "coefficients" in data:
        polynomial = Activation.polynomial(data["coefficients"], name=name)
        return polynomial.replaced(params=data["params"])
    function = _registered(kind, name, not {"fingerprint", "code"} & set(data), data["params"])
    if changed := list(differences(data, describe(function), f"{kind} {name!r}")):
        raise SettingError(f"{'; '.join(changed)}. Restore the plugin that it was run with.")
    return function


def _from_a_script(kind: str, name: str) -> SettingError:
    return SettingError(
        f"the {kind} {name!r} came from a script, or from a plugin that is not loaded. "
        "Load that plugin or, to resume, run the script again with if_exists='resume'."
    )
