"""What a sweep costs beyond its steps: many cells of ten steps each, which differ in numbers."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from numba.core import event

from spikesim import FirstPassage, Fixed, Model, Simulator, SphericalSGD, sweep


def build(d, eta):
    model = Model("hermite3", d, lam=1.0, eta=eta)
    optimizer = SphericalSGD(delta=1e-5)
    return Simulator(model, Fixed(0.5), optimizer, steps=10, observers=[FirstPassage(0.9)])


def main(cells=1000):
    grid = {"d": range(100, 100 + max(cells // 10, 1)), "eta": np.linspace(0.5, 0.95, 10)}
    sweep(build, {"d": [50], "eta": [0.4]}, replicas=4, seed=0)  # loads the compiled kernels
    with tempfile.TemporaryDirectory() as folder, event.install_recorder("numba:compile") as seen:
        began = time.perf_counter()
        ds = sweep(build, grid, replicas=4, seed=0, out=Path(folder) / "sweep.nc", progress=False)
        seconds = time.perf_counter() - began
    assert (ds.status == "completed").all()
    compiled, count = sum(record.is_start for _, record in seen.buffer), ds.error.size
    print(
        f"sweep of {count:,} tiny cells, saved to a file: {seconds:.2f} s, "
        f"{1e3 * seconds / count:.1f} ms a cell, {compiled} functions compiled"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1000)
    main(parser.parse_args().cells)
