"""The rows that the summaries of a run and of a sweep share."""

import json
from collections.abc import Iterator

import numpy as np
import xarray as xr

Row = tuple[str, str]
Rows = Iterator[Row]

ORACLE = "PCA's sign is chosen by an oracle that knows the spike, as in the paper"


def aligned(*rows: Row) -> list[str]:
    return [f"  {name:<12} {text}".rstrip() for name, text in rows]


def provenance(ds: xr.Dataset, engines: str) -> Rows:
    reason = f", because {ds.attrs['engine_reason']}" if "engine_reason" in ds.attrs else ""
    note = ds.attrs.get("approximation")
    yield "engine", f"{engines} ({'approximate' if note else 'exact'}){reason}"
    if note:
        yield "", note
    common = ds.attrs.get("common_seed") == "true"
    yield "seed", ds.attrs["seed"] + ", common to all cells" * common
    if plugins := json.loads(ds.attrs["plugins"]):
        yield "plugins", ", ".join(f"{name} {version}".strip() for name, version in plugins.items())


def statuses(ds: xr.Dataset) -> Row:
    counts = zip(*np.unique(ds.status.values, return_counts=True), strict=True)
    return "replicas", ", ".join(f"{count:,} {name}" for name, count in counts)
