"""A tiny run in a new process with warm caches, against importing the libraries."""

import os
import subprocess
import sys
import tempfile

from .timing import Task, compare

TINY = "run --activation hermite3 -d 1000 --lam 1 --eta 0.45 --step-size 1e-7 --steps 1000 --seed 0"


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Python's own cache is to be warm too
    with tempfile.TemporaryDirectory() as folder:

        def python(*words):
            command = [sys.executable, *words]
            return Task(
                lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True)
            )

        saving = [*TINY.split(), "-o", "tiny.nc", "--if-exists", "overwrite"]
        tasks = {
            "a tiny run": python("-m", "spikesim", *TINY.split()),
            "a tiny run, saved": python("-m", "spikesim", *saving),
            "a tiny run from PCA, saved": python(
                "-m", "spikesim", *saving, "--init", "pca:samples=1e4"
            ),
            "--help": python("-m", "spikesim", "--help"),
        }
        imports = python("-c", "import xarray, numba, netCDF4")
        for name, task in tasks.items():
            compare(f"{name}: time against the imports", task, imports, rounds=7)
