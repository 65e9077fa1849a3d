"""The two flags that every scenario takes."""

import argparse
from pathlib import Path

_parser = argparse.ArgumentParser()
_parser.add_argument("--quick", action="store_true", help="run at a reduced size")
_parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")
_arguments = _parser.parse_args()

QUICK = _arguments.quick
OUT = _arguments.out
OUT.mkdir(parents=True, exist_ok=True)
