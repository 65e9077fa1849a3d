"""A PCA start, against sampling the data and solving by Lanczos."""

from spikesim import PCA, Model, Simulator, SphericalSGD

from . import baselines
from .timing import race, report

REPLICAS = 1000


def starts(d):
    sim = Simulator(Model("hermite3", d, 1.0, 0.45), PCA(10 * d), SphericalSGD(delta=1e-4), steps=0)
    return lambda: sim.run(REPLICAS, seed=0, progress=False)


def main():
    tasks = {"data": lambda: baselines.lanczos_pca(1000, 10_000, 1.0, 0.45)}
    seconds = race(tasks | {"small": starts(1000), "large": starts(10**8)})
    data, small, large = seconds["data"], seconds["small"] / REPLICAS, seconds["large"] / REPLICAS
    detail = f"{1e3 * data:.0f} ms / {1e6 * small:.0f} µs a start"
    report("PCA start: speed against sampled data and Lanczos", data / small, detail)
    report("PCA start at d = 1e8: time against d = 1000", large / small)
