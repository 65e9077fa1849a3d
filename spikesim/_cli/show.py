"""`spikesim show`."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="FILE")


def execute(arguments: argparse.Namespace) -> None:
    from .._storage import load

    for index, path in enumerate(arguments.paths):
        print(end="\n" * bool(index))
        print_result(load(path), path)


def print_result(ds: "xr.Dataset", path: str | None) -> None:
    if "record" in ds.dims:
        from .sweep_views import describe
    else:
        from .run_view import describe

    print(path or "not saved (-o FILE saves it)")
    print(*describe(ds), sep="\n")
