"""Build every cell, and refuse what cannot be run as asked. This is known before computing."""

import math
from collections.abc import Callable

from .._run import results
from .._run.observing import variable_shapes
from .._run.simulator import Simulator
from .._run.stages import Stage, check_sizes, stage_of
from .._spec.description import describe, differences, label, running
from .._spec.errors import SettingError, as_saved, in_one_line, notify
from .._spec.limits import MAX_DENSE_BYTES, MAX_RESULT_BYTES, check_memory
from .._spec.part import is_built_in
from .._storage import Checkpoint
from .._storage.names import RESERVED_NAMES
from .._training.held_out import table_of
from .._training.observers import reads_vectors
from . import axes as ax
from .axes import Address, Axes

_VALUES_BESIDE_RECORDS = 30  # a replica's outcomes and state
_OPTIONAL_SETTINGS = (
    "basis",
    "spectrum",
    "blocks",
    "field_variance",
    "entries",
    "clusters",
    "classes",
    "tolerance",
    "probe_samples",
)
_REMEDY = "Run fewer `replicas` or cells in each file."


def check_build(build: object) -> None:
    if not callable(build):
        raise SettingError(
            "build must be a function that takes the grid's names and returns a Simulator, "
            f"not {type(build).__name__}"
        )


def check_built(simulator: object, cell: str) -> None:
    """`build` returned this for the cell of that name. A search without a grid has no name."""
    if not isinstance(simulator, Simulator):
        where = f"for {cell} " if cell else ""
        raise SettingError(
            f"build must return a Simulator, but {where}it returned {type(simulator).__name__}. "
            "Return the Simulator itself, without running it."
        )


def build_all(
    build: Callable[..., Simulator], axes: Axes, check: Callable[[Simulator], None]
) -> tuple[dict[Address, Simulator], dict[Address, str]]:
    simulators, errors, as_built = {}, {}, {}
    for address in ax.addresses(axes):
        try:
            simulator = build(**ax.arguments(axes, address))
        except Exception as error:
            errors[address] = error
            continue
        check_built(simulator, ax.spelt(axes, address))
        check(simulator)
        simulators[address], as_built[address] = simulator, describe(simulator)
    _check_captured_variables(axes, simulators, as_built)
    if errors:
        address, first = next(iter(errors.items()))
        reason = f"for {ax.spelt(axes, address)}: {in_one_line(first)}"
        if not simulators:
            raise SettingError(f"build failed for every cell, first {reason}") from first
        # The warning comes only at the end, which may be hours away.
        notify(f"going on without {len(errors)} cell(s). build failed {reason}")
    on_table = any(table_of(simulator.model) for simulator in simulators.values())
    return simulators, {address: as_saved(error, on_table) for address, error in errors.items()}


def _check_captured_variables(
    axes: Axes, simulators: dict[Address, Simulator], as_built: dict[Address, object]
) -> None:
    """A function reads its variables when it runs, by when a later cell may have changed them."""
    for address, simulator in simulators.items():
        try:
            changed = next(differences(as_built[address], describe(simulator)), None)
        except SettingError as error:
            raise SettingError(f"in the cell {ax.spelt(axes, address)}, {error}") from None
        if changed:
            raise SettingError(
                f"in the cell {ax.spelt(axes, address)}, {changed} since it was built: it reads a "
                "variable that building other cells changes. Bind the value in the function "
                "itself, as in `lambda x, beta=beta: ...`."
            )


def check_early(simulator: Simulator, cells: int, replicas: int) -> None:
    """Every cell is padded to the largest, so any one may show that the sweep is too large."""
    _check_size([stage_of(simulator)], {}, 0, cells, replicas)


def check(built: list[list[Stage]], cells: list[Checkpoint], replicas: int, axes: Axes) -> None:
    last = [stages[-1] for stages in built]
    with running(*(stage.simulator for stage in last)):
        observed = _observed_sizes(last)
    records = max(len(cell.schedule.get("step", ())) for cell in cells)
    _check_size(last, observed, records, len(cells), replicas)
    for stages in built:
        check_sizes(stages, replicas)
    states = sum(s.engine.state_size(s.experiment) for stages in built for s in stages)
    check_memory("the cells' weights", replicas * states, MAX_DENSE_BYTES, _REMEDY)
    _check_names(axes, last, observed)


def _check_size(
    stages: list[Stage], observed: dict[str, int], records: int, cells: int, replicas: int
) -> None:
    sizes = dict(observed)
    kept = {(array.name, array.shape) for stage in stages for array in stage.experiment.layout.kept}
    for name, shape in kept:
        sizes[name] = max(sizes.get(name, 0), math.prod(shape))
    records = max(records, *(stage.most_records for stage in stages))
    per_replica = records * sum(sizes.values()) + _VALUES_BESIDE_RECORDS
    per_replica += max(results.passage_values(s.experiment, s.simulator.steps) for s in stages)
    check_memory(
        f"the sweep ({cells:,} cells of {replicas:,} replicas and up to {records:,} records)",
        cells * (replicas * per_replica + 3 * records),
        MAX_RESULT_BYTES,
        f"Record less often: record=[] keeps passage times and final overlaps. {_REMEDY}",
    )


def _observed_sizes(stages: list[Stage]) -> dict[str, int]:
    """The observers' variables, and the most values in a record of each. It asks each once."""
    sizes: dict[str, int] = {}
    asked = set()
    for stage in stages:
        experiment = stage.experiment
        for observer in experiment.observers:
            d = experiment.model.d if reads_vectors(observer) else None
            question = type(observer), label(observer), d
            if question in asked:
                continue
            asked.add(question)
            shapes: dict[str, tuple[int, ...]] = dict.fromkeys(observer.long_names, ())
            if not is_built_in(observer):
                shapes |= variable_shapes(observer, experiment)
            for name, shape in shapes.items():
                sizes[name] = max(sizes.get(name, 0), math.prod(shape))
    return sizes


def _check_names(axes: Axes, stages: list[Stage], observed: dict[str, int]) -> None:
    settings = {*results.settings(stages[0].experiment, 0), "engine", "level", *_OPTIONAL_SETTINGS}
    layouts = [stage.experiment.layout for stage in stages]
    taken = {*RESERVED_NAMES, "parent", "level_watched", *observed} - settings
    taken = taken.union(*(layout.reserved_names for layout in layouts))
    taken |= {dim for layout in layouts for array in layout.kept for dim in array.sizes}
    better = {"samples": "unlabelled", "seed": "trial", layouts[0].headline: "start"}
    for name in axes:
        if name in taken:
            raise SettingError(
                f"the grid name {name!r} is a variable of the result. "
                f"Rename it, to {better.get(name, f'{name}_')!r} say."
            )
