"""Tables across stages and runs: held-out rows stay unseen, and neurons keep their meaning.

An earlier stage leaves out the rows that a later one holds out. A finished run cannot, so each
result has a note of its columns, and a sketch of each table that went into its weights.
"""

import base64
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from .._model import matching
from .._model.columns import order_of
from .._model.data import Table, cached, contents_of, table_from
from .._spec.arrays import Reals, Words
from .._spec.description import digest
from .._spec.errors import SettingError

NOTE = "trained_on"
_HASHED_ROWS = 2**16
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 2048, 4  # by which a rescaled copy is known
_BOTH = "this table and the earlier one"


def _tables(models: Sequence[Any]) -> list[Table]:
    return [model.data for model in models if isinstance(getattr(model, "data", None), Table)]


def without_held_out(simulator: Any, later_models: Sequence[Any]) -> Any:
    """An earlier stage, without the training rows that any of these models holds out."""
    if not isinstance(table := getattr(simulator.model, "data", None), Table):
        return simulator
    later = _tables(later_models)
    key = tuple((str(other), str(contents_of(other).names)) for other in later)
    if (unseen := cached(table, key, lambda: _without(table, later))) is None:
        return simulator
    return attrs.evolve(simulator, model=attrs.evolve(simulator.model, data=unseen))


def _without(table: Table, later: list[Table]) -> Table | None:
    own = contents_of(table)
    rows, seen = own.train.features, np.zeros(own.trained, bool)
    for other in (contents_of(other) for other in later if other != table):
        order = order_of(other.names, own.names, _BOTH)
        if other.held:
            test, train = other.test.features[:, order], other.train.features[:, order]
            seen |= matching.occurring(rows, test, train)
    if seen.all():
        raise SettingError(
            "a later stage holds out every row of this stage's table, so none is left to "
            "train on. Give the earlier stage other rows."
        )
    if not seen.any():
        return None
    beyond = np.arange(len(own.places)) - own.trained
    unseen = np.pad(~seen, (0, len(beyond) - len(seen)))
    return table_from(own.divided(unseen, (beyond >= 0) & (beyond < own.held)))


def _described_tables(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict) and (data.get("is"), data.get("name")) == ("value", "table"):
        yield data
    elif isinstance(data, dict):
        for value in data.get("settings", {}).values():
            yield from _described_tables(value)


def table_notes(model: Any, earlier: Mapping[str, str]) -> dict[str, str]:
    """What a stage adds to its notes, given those of the stage or run that it starts from."""
    note = _read_note(earlier)
    for table in _tables([model]):
        own = cached(table, NOTE, lambda: _own_note(table))  # noqa: B023
        others = [sketch for sketch in note["tables"] if sketch not in own["tables"]]
        note = own | {"tables": others + own["tables"]}
    return {NOTE: json.dumps(note)} if note["tables"] else {}


def _read_note(notes: Mapping[str, str]) -> dict[str, Any]:
    """A result of format 2 has only its tables' descriptions, and those of its parent."""
    if notes.get(NOTE):
        return json.loads(notes[NOTE])
    texts = (each.get("experiment") for each in (notes, json.loads(notes.get("parent") or "{}")))
    return {"tables": [t for text in texts for t in _described_tables(json.loads(text or "{}"))]}


def _own_note(table: Table) -> dict[str, Any]:
    own = contents_of(table)
    rows = own.train.features
    hashes, distinct = np.unique(_short_hashes(rows), return_index=True)
    columns = matching.telling_columns(rows, _SAMPLED_COLUMNS)
    with np.errstate(over="ignore"):
        sample = rows[distinct[:_SAMPLED_ROWS]][:, columns].astype("<f4")
    sketch = {
        "names": own.names,
        "rows": len(hashes),
        "hashes": _packed(np.diff(hashes[:_HASHED_ROWS], prepend=np.uint64(0)).astype("<u8")),
        "labels": _packed(_label_marks(table)[distinct[:_HASHED_ROWS]]),
        "columns": columns.tolist(),
        "sample": _packed(np.nan_to_num(sample).ravel()),
        "unseen": _digest_of_set(own.test.features),
    }
    return {
        "names": own.names,
        "standardised": own.settings.get("standardise", False),
        "moments": _packed(np.concatenate(matching.moments(rows)).astype("<f8")),
        "tables": [sketch],
    }


def _short_hashes(rows: Reals) -> Words:
    return matching.row_hashes(rows) >> np.uint64(16)


def _label_marks(table: Table) -> NDArray[np.uint8]:
    labels = table.train_labels
    labels = np.zeros(len(table.train_features)) if labels is None else labels
    return (matching.row_hashes(labels[:, None]) >> np.uint64(56)).astype(np.uint8)


def shared_rows(table: Table, earlier: Mapping[str, str]) -> tuple[int, int]:
    """How many training rows the stage with these notes surely had too, and with the same label."""
    own, sketch = contents_of(table), (_read_note(earlier)["tables"] or [{}])[-1]
    if "hashes" not in sketch:
        return 0, 0
    ours = _short_hashes(own.train.features[:, order_of(own.names, sketch["names"], _BOTH)])
    theirs = _unpacked(sketch["hashes"], "<u8").cumsum()
    places = np.searchsorted(theirs, ours).clip(max=len(theirs) - 1)
    common = theirs[places] == ours
    alike = common & (_unpacked(sketch["labels"], "u1")[places] == _label_marks(table))
    return int(common.sum()), int(alike.sum())


def _digest_of_set(rows: Reals) -> str:
    return digest(np.unique(_short_hashes(rows)))


def _packed(values: NDArray[Any]) -> str:
    by_significance = values.view(np.uint8).reshape(len(values), -1).T  # which compresses better
    return base64.b64encode(zlib.compress(by_significance.tobytes())).decode()


def _unpacked(text: str, dtype: str) -> NDArray[Any]:
    data = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return data.reshape(np.dtype(dtype).itemsize, -1).T.copy().view(dtype).ravel()


def check_unseen(models: Sequence[Any], parent: Mapping[str, str]) -> None:
    """Refuse stages that hold out rows on which the run with these notes may have trained."""
    for table in _tables(models):
        for sketch in _read_note(parent)["tables"]:
            if reason := cached(table, digest(sketch), lambda: _why_seen(table, sketch)):  # noqa: B023
                raise SettingError(
                    f"FromRun: the earlier run {reason}, so the test results could be too good. "
                    "Start from Pretrained(its simulator), which leaves those rows out, or run it "
                    "again with the same Table as this one."
                )


def _why_seen(table: Table, sketch: dict[str, Any]) -> str | None:
    own = contents_of(table)
    order = order_of(own.names, sketch.get("names"), _BOTH)
    if not own.held:
        return None
    if "settings" in sketch:
        return "does not say which rows it trained on"
    test = own.test.features[:, order]
    if _digest_of_set(test) == sketch["unseen"]:
        return None
    seen = np.isin(_short_hashes(test), _unpacked(sketch["hashes"], "<u8").cumsum())
    sure = sketch["rows"] <= _HASHED_ROWS
    columns = np.arange(own.rows.d)[order][sketch["columns"]]
    sample = _unpacked(sketch["sample"], "<f4").reshape(-1, len(columns)).astype(float)
    test, deviation = own.test.features[:, columns], matching.moments(sample)[1]
    for mapped in matching.rescalings(sample, test, own.train.features[:, columns]):
        if (np.abs(mapped - test) > 1e-4 * deviation).any():  # so the hashes say nothing
            known = ~np.isnan(mapped[0])
            seen |= matching.nearly_occurring(mapped[:, known], sample[:, known], deviation[known])
            sure = sketch["rows"] <= _SAMPLED_ROWS
    if seen.any():
        return f"trained on {'at least ' * (not sure)}{seen.sum():,} of the rows held out here"
    return None if sure else "trained on too many rows to tell if some are held out here"


def in_columns_of(model: Any, earlier: Mapping[str, str], weights: Reals) -> tuple[Reals, Any]:
    """Neurons that were trained on another table's columns, and what to add to their biases.

    On this table's order and standardisation, they then respond to each row as they did before.
    """
    note, tables = _read_note(earlier), _tables([model])
    if not tables or "moments" not in note:
        return weights, 0.0
    own = contents_of(tables[0])
    order = order_of(note["names"], own.names, _BOTH)
    weights, scaled = weights[:, order], (note["standardised"], own.settings["standardise"])
    if not any(scaled):
        return weights, 0.0
    then = _unpacked(note["moments"], "<f8").reshape(2, -1)[:, order]
    now = np.array(cached(tables[0], "moments", lambda: matching.moments(own.train.features)))
    unit = np.array([[0.0], [1.0]])
    if not all(scaled):
        plain, raw = (now, then) if scaled[0] else (then, now)
        if _distance(plain, unit) < _distance(plain, raw):  # the user has standardised it
            return weights, 0.0
    then, now = then if scaled[0] else unit, now if scaled[1] else unit
    return weights * (now[1] / then[1]), (weights * ((now[0] - then[0]) / then[1])).sum(1)


def _distance(first: Reals, second: Reals) -> float:
    """Between two tables' means and deviations."""
    shift = (first[0] - second[0]) / np.maximum(first[1], second[1])
    return float(np.sum(np.abs(shift) + np.abs(np.log(first[1] / second[1]))))
