"""Tables across stages and runs: held-out rows stay unseen, and neurons keep their meaning.

An earlier stage leaves out the rows that a later one holds out. Rows are compared in memory, by
equal values. A result holds nothing for single rows. Its note `trained_on` is JSON about the last
table that went into its weights:

- `table`: its digest, if no training so far has seen the rows that it holds out;
- `names`: those of its columns;
- `moments`: the columns' means and deviations, if it was standardised.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from .._model.columns import order_of
from .._model.data import Table, cached, contents_of, moments_of, table_from
from .._model.matching import occurring
from .._spec.arrays import Reals
from .._spec.errors import SettingError, notify
from .earlier import FromRun, Pretrained

NOTE = "trained_on"
_BOTH = "this table and the earlier one"


def table_of(model: object) -> Table | None:
    data = getattr(model, "data", None)
    return data if isinstance(data, Table) else None


def _held_out_tables(simulators: Sequence[Any]) -> list[tuple[Table, bool]]:
    """The tables that hold rows out, and whether the user has called each independent."""
    starts = [(table_of(simulator.model), simulator.initializer) for simulator in simulators]
    independent = [
        table
        for table, start in starts
        if isinstance(start, Pretrained | FromRun) and start.independent
    ]
    return [
        (table, table in independent) for table, _ in starts if table and contents_of(table).held
    ]


def without_held_out(simulator: Any, later_simulators: Sequence[Any]) -> Any:
    """An earlier stage, without the training rows that any later one holds out."""
    if not (table := table_of(simulator.model)):
        return simulator
    later = _held_out_tables(later_simulators)
    key = tuple((str(other), str(contents_of(other).names), free) for other, free in later)
    if (unseen := cached(table, key, lambda: _without(table, later))) is None:
        return simulator
    return attrs.evolve(simulator, model=attrs.evolve(simulator.model, data=unseen))


def _without(table: Table, later: list[tuple[Table, bool]]) -> Table | None:
    earlier = contents_of(table)
    trained, seen = earlier.train.features, np.zeros(earlier.trained, bool)
    for other, independent in later:
        if other == table:
            continue
        contents = contents_of(other)
        order = order_of(contents.names, earlier.names, _BOTH)
        held = contents.test.features[:, order]
        seen |= occurring(trained, held)
        # A held-out row and an earlier one that both lack an equal could be copies of each other.
        if (
            not independent
            and (unmatched := ~occurring(held, earlier.rows.features)).any()
            and not occurring(trained, contents.rows.features[:, order]).all()
        ):
            raise SettingError(
                f"Pretrained: {unmatched.sum():,} of the {len(held):,} held-out rows equal no row "
                "of the earlier table. If it has them rounded or rescaled, the test results would "
                "be too good. Give both stages the same Table, or cut both tables from the same "
                "raw rows so that the earlier one has all that are held out. If it holds no copy "
                "of them in any units, give Pretrained(..., independent=True)."
            )
    if seen.all():
        raise SettingError(
            "a later stage holds out every row of this stage's table, so none is left to "
            "train on. Give the earlier stage other rows."
        )
    if not seen.any():
        return None
    beyond = np.arange(len(earlier.places)) - earlier.trained
    unseen = np.pad(~seen, (0, len(beyond) - len(seen)))
    return table_from(earlier.divided(unseen, (beyond >= 0) & (beyond < earlier.held)))


def table_notes(model: object, earlier: Mapping[str, str]) -> dict[str, str]:
    """What a stage adds to its notes, given those of the stage or run that it starts from."""
    if not (table := table_of(model)):
        return {NOTE: earlier[NOTE]} if earlier.get(NOTE) else {}
    moments = moments_of(table)
    note = {
        "table": str(table),
        "names": contents_of(table).names,
        "moments": None if moments is None else moments.tolist(),
    }
    return {NOTE: json.dumps(note)}


def shared_rows(table: Table, earlier: Table) -> tuple[int, int]:
    """How many training rows the earlier table has too, and how many with the same label."""
    now, then = contents_of(table), contents_of(earlier)
    rows = now.train.features[:, order_of(now.names, then.names, _BOTH)]
    common = int(occurring(rows, then.train.features).sum())
    if now.train.labels is None or then.train.labels is None:
        return common, common if now.train.labels is then.train.labels else 0
    labelled = np.column_stack([rows, now.train.labels])
    alike = occurring(labelled, np.column_stack([then.train.features, then.train.labels]))
    return common, int(alike.sum())


def check_unseen(simulators: Sequence[Any], parent: Mapping[str, str]) -> None:
    """Refuse stages that hold out rows on which the run with these notes may have trained."""
    if not parent.get(NOTE):
        return
    parents_table = json.loads(parent[NOTE])["table"]
    for table, independent in _held_out_tables(simulators):
        if not independent and str(table) != parents_table:
            raise SettingError(
                "FromRun: the earlier run may have trained on rows that are held out here, so the "
                "test results could be too good. A result holds no rows to compare. Give both runs "
                "the same Table, or start from Pretrained(its simulator), which leaves those rows "
                "out. If no earlier table holds a copy of them in any units, give "
                "independent=True to the start of the stage that holds them out."
            )
    if (first := table_of(simulators[0].model)) and str(first) != parents_table:
        notify("FromRun: the two runs' tables cannot be compared, so rows in both count twice")


def in_columns_of(
    model: object, earlier: Mapping[str, str], weights: Reals
) -> tuple[Reals, Reals | float]:
    """Neurons that were trained on another table's columns, and what to add to their biases.

    On this table's order and standardisation, they then respond to each row as they did before.
    """
    if not (earlier.get(NOTE) and (table := table_of(model))):
        return weights, 0.0
    note, now = json.loads(earlier[NOTE]), moments_of(table)
    order = order_of(note["names"], contents_of(table).names, _BOTH)
    weights = weights[:, order]
    if note["moments"] is None and now is None:
        return weights, 0.0
    mean_then, deviation_then = np.array(note["moments"])[:, order] if note["moments"] else (0, 1)
    mean, deviation = (0, 1) if now is None else now
    shift = (weights * ((mean - mean_then) / deviation_then)).sum(1)
    return weights * (deviation / deviation_then), shift
