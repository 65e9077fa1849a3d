"""An experiment's JSON from an earlier format, with the settings that it ran with spelt out."""

from typing import Any

FORMAT_VERSION = 4
RELEASES = {1: "0.1.0", 2: "0.2.0", 3: "0.3.0"}  # by the format that each wrote

Description = dict[str, Any]  # of a part: what it `is`, its `name` and its `settings`

# By kind: settings that were added later, with the value that does what was done without them.
ADDED_LATER: dict[str, dict[str, Any]] = {
    "model": {"spectrum": None, "clusters": None, "outputs": None, "data": None}
    | {"entries": "gaussian"},
    "value": {"field_variance": None},
    "initializer": {"norm": 1.0, "components": 1, "source": None, "independent": False}
    | {"same_set": False},
    "optimizer": {"weight_decay": 0.0, "momentum": 0.0, "repeats": 1, "precondition": False}
    | {"readout_step_size": 0.0, "bias_step_size": 0.0},
    "observer": {"of": None, "hold": 0, "model": None, "name": None, "samples": None},
}
# Formats 1 and 2 may lack these, and today's default means something else.
_UP_TO_FORMAT_2: dict[str, dict[str, Any]] = {
    "model": {"basis": "axes"},
    "optimizer": {"readout_step_size": 0.0, "bias_step_size": 0.0},
}
# Formats 1 to 3 do not say which values of a variable are the good ones.
BETTER_UP_TO_FORMAT_3 = {
    **dict.fromkeys(["m1", "alignment", "direction_alignment", "subspace_overlap"], "high"),
    **dict.fromkeys(["train_accuracy", "test_accuracy", "probe_accuracy"], "high"),
    **dict.fromkeys(["train_loss", "test_loss", "population_loss", "probe_loss"], "low"),
}


def format_of(experiment: Description) -> int:
    """Formats 1 and 2 both count as 2. Neither says which it is."""
    has_basis = "basis" in experiment["settings"]["model"]["settings"]
    return experiment.get("format", 3 if has_basis else 2)


def upgraded(experiment: Description) -> Description:
    """A simulator's description in today's format. It means what it meant when it was written."""
    version = format_of(experiment)

    def upgrade(data: Any) -> Any:
        if isinstance(data, list):
            return list(map(upgrade, data))
        if not isinstance(data, dict) or "settings" not in data:
            return data
        settings = {name: upgrade(value) for name, value in data["settings"].items()}
        part = data | {"settings": settings}
        if data["is"] == "simulator":
            part["format"] = FORMAT_VERSION
        elif version == 3 and data["is"] == "model" and _ran_on_the_axes(data):
            settings["basis"] = "axes"
        elif version < 3 and (data["is"], data["name"]) == ("value", "table"):
            _spell_out_table(settings)
        elif version < 3:
            for name, value in _UP_TO_FORMAT_2.get(data["is"], {}).items():
                settings.setdefault(name, value)
        return part

    return experiment if version >= FORMAT_VERSION else upgrade(experiment)


def defines(model: Description, *members: str) -> bool:
    """Whether a described subclass has code of its own for any of these."""
    return any(f"the code of {name}" in model.get("code", ()) for name in members)


def _ran_on_the_axes(model: Description) -> bool:
    """Format 3 noted the basis "random" for these subclasses, and did not use it."""
    keeps_axes = defines(model, "labels") or model["settings"].get("spectrum")
    return defines(model, "sample") or bool(defines(model, "features") and keeps_axes)


def _spell_out_table(settings: dict[str, Any]) -> None:
    """Format 2 held out a share of the rows without a look at their classes."""
    if isinstance(share := settings["test"], float) and share:
        settings["test"] = {"is": "value", "name": "blind_split", "settings": {"share": share}}
    settings["standardise"] = False
