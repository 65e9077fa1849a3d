"""A PCA start, against sampling the data and solving by Lanczos."""

from spikesim import PCA, Model, Simulator, SphericalSGD

from . import baselines
from .timing import Task, compare

REPLICAS = 1000


def starts(d):
    sim = Simulator(Model("hermite3", d, 1.0, 0.45), PCA(10 * d), SphericalSGD(delta=1e-4), steps=0)
    return Task(lambda: sim.run(REPLICAS, seed=0, progress=False), REPLICAS)


def main():
    data = Task(lambda: baselines.lanczos_pca(1000, 10_000, 1.0, 0.45))
    compare("PCA start: speed against sampled data and Lanczos", data, starts(1000))
    compare("PCA start at d = 1e8: time against d = 1000", starts(10**8), starts(1000))
