"""Peak memory that Python and NumPy allocate during a run."""

import tracemalloc

from spikesim import Fixed, Model, Simulator, SphericalSGD

from .timing import report


def peak(d, steps):
    model, optimizer = Model("hermite3", d), SphericalSGD(delta=1e-4)
    sim = Simulator(model, Fixed(0.5), optimizer, steps=steps)
    sim.run(8, progress=False, max_seconds=0.1)
    tracemalloc.start()
    sim.run(256, seed=0, progress=False)
    held = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return held


def main():
    small, large = peak(1000, 10**5), peak(10**12, 10**6)
    report("d = 1e12 and ten times the steps: memory against d = 1000", large / small)
