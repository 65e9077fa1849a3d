"""What the scenarios share: their two flags, their files, and the warnings that tuning expects."""

import argparse
import warnings
from pathlib import Path

_parser = argparse.ArgumentParser()
_parser.add_argument("--quick", action="store_true", help="run at a reduced size")
_parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")
_arguments = _parser.parse_args()

QUICK = _arguments.quick
OUT = _arguments.out
OUT.mkdir(parents=True, exist_ok=True)


def tuning() -> None:
    """A search for the best step size has to try some that are too large."""
    warnings.filterwarnings("ignore", message=".*(step size .* is too large|blew up)")
    # A control that learns nothing, or a start that is best left alone, has no best step size.
    warnings.filterwarnings("ignore", message="the search was at a limit")
    if QUICK:  # too small to tune well
        warnings.filterwarnings("ignore", message=".*(edge of the grid|ran out of steps)")


def saved_as(name: str) -> dict:
    """The arguments that seed a sweep, and save it among the scenario's files."""
    return {"seed": 0, "out": OUT / f"{name}.nc", "if_exists": "overwrite"}
