"""What a sweep has to tell its user: each thing once, however many cells it concerns."""

import re
from pathlib import Path

import attrs

from .._spec.errors import notify, warn
from .plan import Job, Plan

_NUMBER = re.compile(r"\d[\d,.]*(e[-+]?\d+)?")


@attrs.frozen
class Audience:
    """What the user knows. A search runs many sweeps, whose files and cells the user never sees."""

    path: Path | None  # of the file that the user asked for
    sees_cells: bool = True
    told: set[str] = attrs.Factory(set)


class Reports:
    def __init__(self, plan: Plan, audience: Audience) -> None:
        self._plan, self._audience = plan, audience
        # By a warning's wording without its numbers: what each cell said.
        self._warnings: dict[str, dict[int, str]] = {}

    def pass_on(self, job: Job, notices: list[str]) -> None:
        """At once, since they explain why the sweep is slow."""
        for notice in notices:
            if notice not in self._audience.told:
                self._audience.told.add(notice)
                where = f"first in the cell {job.name}, " if self._audience.sees_cells else ""
                notify(where + notice)

    def note(self, job: Job, numbers: range, warnings: list[str]) -> None:
        """Keep these for the end."""
        whole = len(numbers) == self._plan.replicas
        where = job.name if whole else f"{job.name} (replicas {numbers[0]} to {numbers[-1]})"
        for warning in warnings:
            alike = self._warnings.setdefault(_NUMBER.sub("#", warning), {})
            alike.setdefault(job.index, f"{where}: {warning}")

    def tell_of_interruption(self) -> None:
        if path := self._audience.path:
            notify(f"interrupted, and saved in {path}. To go on, run it with if_exists='resume'.")
        else:
            notify("interrupted. With out=, the work is saved as it goes and can be resumed.")

    def give_warnings(self) -> None:
        if not self._audience.sees_cells:
            return
        plan = self._plan
        errors = {job.name: job.cell.notes["error"] for job in plan.jobs if job.failed}
        failed = plan.unbuilt | errors
        total = len(plan.jobs) + len(plan.unbuilt)
        if failed:
            name, error = next(iter(failed.items()))
            warn(
                f"{len(failed):,} of {total:,} cells failed, first {name}: {error.rstrip('.')}. "
                "The others are kept, `error` holds each reason, and if_exists='resume' tries "
                "them again."
            )
        for cells in self._warnings.values():
            warn(f"in {len(cells):,} of {total:,} cells, first {cells[min(cells)]}")
