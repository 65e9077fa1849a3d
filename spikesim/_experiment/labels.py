"""Parts and their descriptions in the command line's notation."""

import json
from typing import Any

from .._notation import spell
from .description import describe, digest


def label(value: Any, leave_out: tuple[str, ...] = ()) -> str:
    """A part in the command line's notation, such as `pca:samples=10000,sign=spike`."""
    return label_of(describe(value), leave_out)


def label_of(data: Any, leave_out: tuple[str, ...] = ()) -> Any:
    if not isinstance(data, dict):
        return data
    if data["is"] == "activation":
        return spell(data["name"], data["params"])
    if "settings" not in data:
        return f"{data.get('name', data['is'])}#{digest(json.dumps(data))[:6]}"
    values = data["settings"]
    if data["is"] == "simulator":
        keys = "model", "initializer", "optimizer", "steps"
        inner = [*(values[key] for key in keys), *values["observers"]]
        return f"({' '.join(str(label_of(item)) for item in inner)})"
    if values.get("sign") != "labels":
        leave_out += ("sign_samples",)
    kept = {k: label_of(v) for k, v in values.items() if v is not None and k not in leave_out}
    return spell(data["name"], kept)
