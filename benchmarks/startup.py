"""Runs in a new process: with warm caches against importing the libraries, and with none."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from .timing import Task, compare, one_core

TINY = "run --activation hermite3 -d 1000 --lam 1 --eta 0.45 --step-size 1e-7 --steps 1000 --seed 0"

FIRST_RUNS = {
    "the README's first example": (
        "Simulator(Model('hermite3', 1000, 1.0, 0.45), PCA(10_000), SphericalSGD(1e-7), "
        "steps=1_500_000, observers=[FirstPassage(0.9)]).run(100)"
    ),
    "a network": "Simulator(Network('relu', 1000, 4), Uniform(), SGD(1e-4), steps=9).run(8)",
    "with Adam": "Simulator(Network('relu', 1000, 4), Uniform(), Adam(1e-4), steps=9).run(8)",
}


def first_runs():
    def process(code, cache):
        command = [sys.executable, "-c", f"from spikesim import *; {code}"]
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache()}, check=True)

    with tempfile.TemporaryDirectory() as folder, one_core():
        for name, code in FIRST_RUNS.items():
            empty = Task(partial(process, code, lambda: tempfile.mkdtemp(dir=folder)))
            warm = Task(partial(process, code, lambda: folder))
            compare(f"{name}: time with an empty cache against a warm one", empty, warm, rounds=2)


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
    first_runs()
