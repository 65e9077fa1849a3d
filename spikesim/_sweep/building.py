"""Call `build` for every cell."""

from collections.abc import Callable
from typing import Any

from .._run.simulator import Simulator
from .._spec.description import describe, differences
from .._spec.errors import SettingError, in_one_line, notify
from . import axes as ax
from .axes import Address, Axes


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
        if not isinstance(simulator, Simulator):
            raise SettingError(
                f"build must return a Simulator, but for {ax.spelt(axes, address)} it returned "
                f"{type(simulator).__name__}. Return the Simulator itself, without running it."
            )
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
    return simulators, {address: in_one_line(error) for address, error in errors.items()}


def _check_captured_variables(
    axes: Axes, simulators: dict[Address, Simulator], as_built: dict[Address, Any]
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
