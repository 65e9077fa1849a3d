"""The experiments whose files of format 3 are in storage/version3/runs.tar.xz.

They are written as a user of 0.3.0 wrote them, and stay so.
"""

import tarfile
from pathlib import Path

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from spikesim import (
    SGD,
    Adam,
    Autoencoder,
    Clusters,
    Every,
    Finite,
    FirstPassage,
    Fixed,
    FromRun,
    JaxModel,
    Model,
    Network,
    Optax,
    Optimizer,
    Parameters,
    PopulationLoss,
    PowerLaw,
    Pretrained,
    Probe,
    Simulator,
    Spectrum,
    SphericalSGD,
    Table,
    Teacher,
    TestLoss,
    TrainLoss,
    Uniform,
)

ARCHIVE = Path(__file__).parent / "storage" / "version3" / "runs.tar.xz"
REPLICAS, SEED, STEPS = 32, 1, 120


def unpacked(folder):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@attrs.frozen
class Coasting(Optimizer):
    equivariant = True

    def initial_state(self, x):
        return {"velocity": np.zeros_like(x)}

    def update(self, x, gradient, step_size, state):
        state["velocity"] = 0.5 * state["velocity"] + gradient
        return x - step_size * state["velocity"]


def patients():
    """Made up. Each has an identifier that a result must not give away."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 10, (200, 3)).round(2), columns=["salary", "weight", "age"])
    frame.insert(0, "patient", rng.permutation(200) * 7 + 100_003)
    return frame.assign(state=np.where(frame.weight + rng.normal(0, 5, 200) > 50, "ill", "well"))


def deep_loss(params, batch):
    output = jnp.tanh(batch.features @ params["w"].T) @ params["head"]
    return jnp.mean((output - batch.labels) ** 2)


def deep_params(key):
    return {"head": 0.5 + 0.1 * jax.random.normal(key, (2,))}


def experiment(model, optimizer, *observers, start=None, **options):
    parts = model, start or Uniform(), optimizer
    return Simulator(*parts, steps=STEPS, record=Every(20), observers=observers, **options)


def paper(d, delta=0.3, **passage):
    model, watch = Model("tanh", d, lam=1.0, eta=0.6), FirstPassage(0.6, **passage)
    return experiment(model, SphericalSGD(delta=delta), watch, start=Fixed(0.1))


def generous(d, delta):
    return attrs.evolve(paper(d, delta), steps=200 * d, record=None)


def child_of(path):
    return attrs.evolve(paper(16), initializer=FromRun(path))


def on_table(table, rate=0.02, **options):
    return experiment(Network("relu", width=4, data=table, loss="logistic"), SGD(rate), **options)


def runs(slower=1):
    """By name. With `slower`, each step size is that many times smaller."""
    s = 1 / slower
    two, law = Teacher("tanh", 2), PowerLaw(1.2, 0.7)
    spiked = {"d": 16, "width": 2, "lam": 2.0, "eta": [[0.6, 0.3]]}
    network, noisy = Network("tanh", teacher=two, **spiked), Model("tanh", 16, noise=0.1)
    blocks = Spectrum([3.0, 0.5], sizes=[6, 10], shares=[0.7, 0.3])
    pets = Clusters([[2, 0], [0, 2], [-2, -2]], labels=["cat", "dog", "fish"])
    table = Table(patients(), "state", test=0.2, standardise=True)
    deep = JaxModel(deep_loss, 16, 2, params=deep_params, teacher=two)
    encoder = experiment(Autoencoder("tanh", **spiked), SGD(0.005))
    by_loss = PopulationLoss(), FirstPassage(0.1, of="population_loss")
    return {
        "neuron": paper(16, 0.3 * s),
        "stopped": paper(16, 0.3 * s, stop=True),
        "held": paper(16, 0.3 * s, stop=True, hold=10),
        "by-loss": experiment(noisy, SphericalSGD(0.03 * s), *by_loss, start=Fixed(0.1)),
        "network": experiment(network, SGD(0.05 * s, momentum=0.5), FirstPassage([0.2, 0.4])),
        "staged": experiment(network, SGD(0.05 * s), start=Pretrained(encoder, sign="spike")),
        "frozen": experiment(network, SGD(0.0, readout_step_size=0.02 * s)),
        "committee": experiment(Network("linear", 16, 2, teacher=two), SGD(0.02 * s)),
        "adam": experiment(network, Adam(0.01 * s, batch=8)),
        "finite": experiment(attrs.evolve(network, data=Finite(60)), SGD(0.05 * s), TrainLoss()),
        "plugin": experiment(noisy, Coasting(0.01 * s), start=Fixed(0.1)),
        "classes": experiment(
            Network("relu", 16, 4, clusters=pets, loss="cross_entropy"), SGD(0.05 * s)
        ),
        "spectrum": experiment(Model("tanh", 16, spectrum=blocks), SGD(0.05 * s), TestLoss()),
        "spectrum-adam": experiment(Model("tanh", 16, spectrum=blocks), Adam(0.01 * s, batch=4)),
        "spectrum-rank-2": experiment(
            Network("tanh", 10**4, 2, teacher=two, spectrum=law), SGD(0.5 * s), PopulationLoss()
        ),
        "power-law": experiment(Model("linear", 10**6, spectrum=law), SGD(0.03 * s)),
        "small-power-law": experiment(Model("linear", 100, spectrum=law), SGD(0.03 * s)),
        "table": on_table(table, 0.02 * s),
        "table-probe": attrs.evolve(on_table(table, 0.02 * s), observers=[Probe()]),
        "jax-reduced": experiment(deep, Optax(optax.sgd(0.05 * s, 0.5)), TestLoss(), Parameters()),
        "jax-dense": experiment(deep, Optax(optax.adam(0.01 * s), batch=4)),
        "jax-sgd": experiment(deep, SGD(0.05 * s)),
        "optax-network": experiment(network, Optax(optax.sgd(0.05 * s))),
        "diffusion": Simulator(
            Model("tanh", 10**4),
            Fixed(0.1),
            SphericalSGD(1e-6 * s),
            steps=12 * 10**5,
            record=Every(2 * 10**5),
            observers=[FirstPassage(0.5)],
            engine="diffusion",
        ),
    }


GRID = {"d": [16, 24, 32], "delta": [0.2, 0.4]}
SEARCH = {"grid": {"d": [16, 24, 32]}, "tune": {"delta": (0.1, 1.0)}, "replicas": 16, "seed": SEED}


def ends_of(ds):
    """For each replica, the numbers whose law is compared."""
    names = "m1", "m2", "overlap", "norm", "readout"
    finals = [ds[f"{name}_final"] for name in names if f"{name}_final" in ds]
    return np.hstack([v.transpose("replica", ...).values.reshape(REPLICAS, -1) for v in finals])
