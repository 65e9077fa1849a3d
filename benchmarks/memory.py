"""Peak memory that Python and NumPy allocate during a run."""

import tempfile
import tracemalloc
from pathlib import Path

from spikesim import Every, Fixed, Model, Simulator, SphericalSGD

from .timing import report


def peak(d, steps, record=None, **options):
    model, optimizer = Model("hermite3", d), SphericalSGD(delta=1e-4)
    sim = Simulator(model, Fixed(0.5), optimizer, steps=steps, record=record)
    sim.run(8, progress=False, max_seconds=0.1)
    tracemalloc.start()
    size = sim.run(256, seed=0, progress=False, **options).nbytes
    held = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return held, size


def main():
    small, large = peak(1000, 10**5)[0], peak(10**12, 10**6)[0]
    report("d = 1e12 and ten times the steps: memory against d = 1000", large / small)
    with tempfile.TemporaryDirectory() as folder:
        held, size = peak(1000, 20_000, Every(1), out=Path(folder) / "large.nc")
    report(
        "recording every step, saved: memory against the result's size",
        held / size,
        f"of {size / 1e6:.0f} MB",
    )
