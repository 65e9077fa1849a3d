"""Read the files of format 1, which kept a run's state and a sweep's in two different ways."""

import json
from typing import Any

import xarray as xr

from .._spec.arrays import Arrays
from . import contents
from .checkpoint import Checkpoint, Grid, Variable
from .datasets import TEXTS, checkpoint_of

_RENAMED = {"overlaps": "current", "fate": "outcome"}


def apply_to_run(dataset: xr.Dataset, private: Arrays, increment: Arrays) -> None:
    for key, values in increment.items():
        kind, _, name = key.partition(":")
        if kind == "whole":
            dataset.variables[name].data = values
        elif kind == "entries":
            dataset.variables[name].data[tuple(increment["index"])] = values
        elif kind == "private":
            private[name] = values


def apply_to_sweep(grid: Grid, increment: Arrays) -> None:
    listed, groups = contents.unpack(increment)
    variables = contents.read_variables(_variables(listed["kinds"]))
    for position, (k, first, facts, notes) in enumerate(listed["cells"]):
        schedule, values, state = groups[3 * position : 3 * position + 3]
        kept = {name: variables[name] for name in values}
        newer = Checkpoint({}, _notes(facts, notes), None, schedule, kept, values, _state(state))
        grid.cells[k].put(first, grid.replicas, newer)


def from_file(dataset: xr.Dataset, private: Arrays) -> Grid:
    if contents.CONTENTS in private:
        return _sweep(dataset, *contents.unpack(private))
    run = checkpoint_of(dataset)
    run.state = _state(private)
    run.values["status"] = run.values["status"].astype("U10")
    run.variables["status"] = Variable((), run.variables["status"].attrs, "U10")
    return Grid([run], dataset.sizes["replica"])


def _sweep(dataset: xr.Dataset, listed: Any, states: list[Arrays]) -> Grid:
    axes = listed["axes"]
    grid = dataset.status.isel(replica=0, drop=True)
    columns = {
        name: dataset[name].broadcast_like(grid).transpose(*axes).values.ravel().tolist()
        for name in {name for cell in listed["cells"] for name in cell["facts"]}
    }
    cells = []
    for k, cell in enumerate(listed["cells"]):
        facts = {name: columns[name][k] for name in cell["facts"]}
        if "engine" in axes and facts.get("experiment"):  # then the grid's value took its place
            chosen = json.loads(facts["experiment"])["settings"]["engine"]
            facts["engine"] = chosen["name"] if isinstance(chosen, dict) else chosen
        settings = {name: value for name, value in facts.items() if name not in TEXTS}
        notes = _notes(facts, cell["notes"])
        cells.append([settings, notes, cell["level"], cell["shapes"]])
    stage = {"variables": _variables(listed["kinds"]), "cells": cells}
    listed = {"axes": {name: dataset[name].values for name in axes}, "stages": [stage]}
    return contents.assemble([dataset], listed, [*map(_state, states)])


def _variables(kinds: dict[str, Any]) -> dict[str, Any]:
    return {
        name: [["step" if dim == "record" else dim for dim in dims], *rest]
        for name, (dims, *rest) in kinds.items()
    }


def _notes(facts: dict[str, Any], notes: dict[str, object]) -> dict[str, str]:
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in notes.items()}
    return texts | {name: facts[name] for name in TEXTS if name in facts}


def _state(private: Arrays) -> Arrays:
    return {_RENAMED.get(name, name): values for name, values in private.items()}
