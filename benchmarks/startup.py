"""A tiny run in a new process with warm caches, against importing the libraries."""

import os
import subprocess
import sys
import tempfile

from .timing import race, report

TINY = "run --activation hermite3 -d 1000 --lam 1 --eta 0.45 --step-size 1e-7 --steps 1000 --seed 0"


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Python's own cache is to be warm too
    with tempfile.TemporaryDirectory() as folder:

        def python(*words):
            command = [sys.executable, *words]
            return lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True)

        saving = [*TINY.split(), "-o", "tiny.nc", "--if-exists", "overwrite"]
        tasks = {
            "imports": python("-c", "import xarray, numba, netCDF4"),
            "a tiny run": python("-m", "spikesim", *TINY.split()),
            "a tiny run, saved": python("-m", "spikesim", *saving),
            "a tiny run from PCA, saved": python(
                "-m", "spikesim", *saving, "--init", "pca:samples=1e4"
            ),
            "--help": python("-m", "spikesim", "--help"),
        }
        seconds = race(tasks, rounds=9)
    base = seconds.pop("imports")
    for name, taken in seconds.items():
        report(f"{name}: time against the imports", taken / base, f"{taken:.2f} / {base:.2f} s")
