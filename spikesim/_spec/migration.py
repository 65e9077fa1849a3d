"""What the experiments stored in earlier formats meant by the settings that they leave out."""

from typing import Any

# From this d on, a power law's blocks_per_decade="auto" is format 3's default.
FINE_END_BELOW_D, USUAL_BLOCKS_PER_DECADE = 10**6, 12

# By kind: the defaults that now follow the task, as they were.
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "model": {"basis": "axes", "readout_std": 0.0},
    "optimizer": {"readout_step_size": 0.0, "bias_step_size": 0.0},
    "observer": {"absolute": False, "below": False},
}
_ANY_STEP = {"weight_decay": 0.0} | FORMER_DEFAULTS["optimizer"]
_HEAVY_BALL = _ANY_STEP | {"momentum": 0.0, "repeats": 1, "precondition": False}
_LAYER = {"basis": "axes", "spectrum": None, "clusters": None}
# By kind, and then by the name of a built-in part.
_IF_MISSING: dict[str, dict[str, dict[str, Any]]] = {
    "model": {
        "model": {"basis": "axes", "spectrum": None},
        "autoencoder": _LAYER,
        "network": _LAYER | {"outputs": None},
    },
    "value": {"power_law": {"field_variance": None}},
    "initializer": {"uniform": {"norm": 1.0}, "pca": {"components": 1, "source": None}},
    "optimizer": {"sgd": _HEAVY_BALL, "spherical_sgd": _HEAVY_BALL, "adam": _ANY_STEP},
    "observer": {"first_passage": {"of": None, "hold": 0}}
    | {name: {"model": None, "name": None} for name in ("population_loss", "test_loss")},
}


def is_older(experiment: dict[str, Any]) -> bool:
    """Whether a simulator's description was written in format 1 or 2."""
    return "basis" not in experiment["settings"]["model"]["settings"]


def uses_second_axis(parts: dict[str, Any]) -> bool:
    """Whether a spike, the start or another model lies on that of a described `Model`."""
    start = parts["initializer"]["settings"]
    watched = [observer["settings"].get("model") for observer in parts["observers"]]
    others = [model for model in (start.get("source"), *watched) if model]
    has_spike = any(m["settings"]["eta"] not in (None, 1) for m in (parts["model"], *others))
    return has_spike or any(model["name"] != "model" for model in others) or bool(start.get("m2"))


def upgrade(data: Any) -> Any:
    """A description from any version, with every setting spelt out, so that two can be compared."""
    if isinstance(data, list):
        return list(map(upgrade, data))
    if not isinstance(data, dict) or "settings" not in data:
        return data
    own = {key: upgrade(value) for key, value in data["settings"].items()}
    if data["is"] == "model" and own.get("spectrum") and own.get("d", 0) >= FINE_END_BELOW_D:
        law = own["spectrum"]["settings"]
        if law.get("blocks_per_decade") == "auto":
            law["blocks_per_decade"] = USUAL_BLOCKS_PER_DECADE
    return data | {"settings": optional_settings(data) | own}


def with_former_meaning(data: Any) -> Any:
    """A description in which each default that follows the task is what it once was."""
    if isinstance(data, list):
        return list(map(with_former_meaning, data))
    if not isinstance(data, dict) or "settings" not in data:
        return data
    former = FORMER_DEFAULTS.get(data["is"], {})
    own = {
        key: former[key]
        if key in former and value in (None, "random")
        else with_former_meaning(value)
        for key, value in data["settings"].items()
    }
    return data | {"settings": own}


def optional_settings(data: dict[str, Any]) -> dict[str, Any]:
    """Those that a part's description may lack. A user's part may extend any of its kind."""
    by_name = _IF_MISSING.get(data["is"], {})
    if "custom" in data:
        return {key: value for settings in by_name.values() for key, value in settings.items()}
    return by_name.get(data["name"], {})
