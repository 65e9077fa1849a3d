"""One small result of every kind. The common checks put each through every view and operation.

A feature that makes a new kind of result adds it here.
"""

import contextlib
import shutil
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np
import optax
import release3
from support import Heavy, StopAfter

from spikesim import (
    LBFGS,
    PCA,
    SGD,
    Adam,
    Autoencoder,
    Clusters,
    Finite,
    FirstPassage,
    Fixed,
    JaxModel,
    LogSpaced,
    Model,
    Network,
    Optax,
    Parameters,
    PopulationLoss,
    PowerLaw,
    Pretrained,
    Probe,
    RandomFeatures,
    Simulator,
    Spectral,
    SphericalSGD,
    Table,
    Teacher,
    TestLoss,
    TrainLoss,
    Transfer,
    Uniform,
    merge,
    sample_complexity,
    sweep,
    tuned_sweep,
)

REPLICAS = 6
STORAGE = Path(__file__).parent / "storage"


class Kind(NamedTuple):
    save: object  # takes the path to save to
    simulator: Simulator | None = None  # if it is one run, whose script can be run again


def experiment(model, optimizer=None, *observers, start=None, steps=300, **options):
    parts = model, start or Uniform(), optimizer or SGD(0.05)
    return Simulator(*parts, steps=steps, observers=observers, record=LogSpaced(5), **options)


def run(simulator, **options):
    return Kind(lambda path: simulator.run(REPLICAS, 0, out=path, **options), simulator)


def swept(build, grid, **options):
    return Kind(lambda path: sweep(build, grid, replicas=REPLICAS, seed=0, out=path, **options))


def searched(build, grid, search=sample_complexity, **tune):
    options = {"tune": tune or {"delta": (0.2, 0.8)}, "replicas": REPLICAS, "seed": 0}
    return Kind(lambda path: search(build, grid, out=path, **options))


def stored(name):
    def save(path):
        if name.startswith("version3/"):
            source = release3.unpacked(path.parent / "release") / name.removeprefix("version3/")
        else:
            source = STORAGE / name
        shutil.copy(source, path)
        with contextlib.suppress(FileNotFoundError):
            shutil.copytree(f"{source}.parts", f"{path}.parts")

    return Kind(save)


def merged(path):
    merge([neuron().run(REPLICAS // 2, seed) for seed in (0, 1)], path)


def neuron(d=12, delta=0.5, **passage):
    model, watch = Model("tanh", d, lam=1.0, eta=0.6), FirstPassage(0.7, **passage)
    return experiment(model, SphericalSGD(delta=delta), watch, start=Fixed(0.2))


def pets(d=12, delta=0.5):
    clusters = Clusters([[2, 0], [0, 2], [-2, -2]], labels=["cat", "dog", "fish"])
    model = Network("relu", d, 3, clusters=clusters, loss="cross_entropy")
    return experiment(model, SGD(delta=delta), FirstPassage(0.6), steps=40)


def on_table(classes):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((90, 4))
    labels = np.array(["a", "b", "c"])[rows[:, :classes].argmax(1)] if classes else rows[:, 0] / 2
    loss = {0: "square", 2: "logistic", 3: "cross_entropy"}[classes]
    model = Network("relu", width=3, data=Table(rows, labels, test=0.3), loss=loss)
    return experiment(model, None, TestLoss(), TrainLoss(), Probe(), FirstPassage(0.5))


TWO = Teacher("tanh", 2)
NETWORK = Network("tanh", 12, 2, teacher=TWO, lam=2.0, eta=[[0.6, 0.3]])
ON_A_SET = attrs.evolve(NETWORK, data=Finite(40))
ENCODER = experiment(Autoencoder("linear", 12, 2, lam=2.0, eta=[[0.6, 0.3]]), SGD(0.005))
DEEP = JaxModel(release3.deep_loss, 12, 2, params=release3.deep_params, teacher=TWO)
BY_LOSS = PopulationLoss(), FirstPassage(0.2, of="population_loss")
EVERY_DIRECTION = FirstPassage([0.3, 0.5], of="direction_alignment")
STAGED = experiment(NETWORK, None, FirstPassage(0.5), start=Pretrained(ENCODER, sign="spike"))
MODELS = {"neuron": neuron(), "network": experiment(NETWORK), "pets": pets(), "encoder": ENCODER}
GRID = {"d": [12, 16, 20], "delta": [0.3, 0.6]}


def ridge(decay=1.0, steps=60):
    model = Model("linear", 40, noise=0.5, data=Finite(40))
    return experiment(model, LBFGS(decay), TestLoss(), FirstPassage(0.5), steps=steps)


def on_a_set(d, n):
    model = Model("tanh", d, lam=1.0, eta=0.6, data=Finite(n))
    return attrs.evolve(neuron(), model=model, initializer=PCA(100))


def random_features(d=40):
    model = Model("linear", d, spectrum=RandomFeatures(PowerLaw(1.4, 0.7), 4 * d))
    return experiment(model, None, FirstPassage(0.1, of="test_loss"))


def fails_at_16(d):
    return neuron(d if d != 16 else -1)


KINDS = {
    "neuron": run(neuron()),
    "even neuron": run(experiment(Model("abs", 12), SphericalSGD(0.05), FirstPassage(0.7))),
    "no steps": run(attrs.evolve(neuron(), steps=0, record=None)),
    "held": run(neuron(hold=10, stop=True)),
    "stopped": run(attrs.evolve(neuron(stop=True), steps=2000)),
    "diverged": run(experiment(Network("hermite2", 5), SGD(0.1), *BY_LOSS)),
    "unfinished": run(attrs.evolve(neuron(), steps=10**9), hooks=[StopAfter(1)]),
    "not begun": run(experiment(NETWORK, None, *BY_LOSS), max_seconds=0),
    "classes not begun": run(pets(), max_seconds=0),
    "stages not begun": run(STAGED, max_seconds=0),
    "dense": run(attrs.evolve(neuron(), engine="dense")),
    "diffusion": run(attrs.evolve(neuron(10**4, 0.01), steps=3 * 10**6, engine="diffusion")),
    "plugin": run(attrs.evolve(neuron(), optimizer=Heavy(0.02))),
    "pca": run(attrs.evolve(neuron(), initializer=PCA(100))),
    "spectral": run(attrs.evolve(neuron(), initializer=Spectral("square", 100))),
    "transfer": run(
        experiment(Model("tanh", 12), start=Transfer(0.5, source=experiment(Model("tanh", 12))))
    ),
    "network": run(experiment(NETWORK, None, PopulationLoss(), EVERY_DIRECTION)),
    "adam": run(experiment(NETWORK, Adam(0.01), FirstPassage(0.5))),
    "frozen": run(experiment(NETWORK, SGD(0.0, readout_step_size=0.02), *BY_LOSS)),
    "wide and frozen": run(
        experiment(attrs.evolve(NETWORK, width=64), SGD(0.0, readout_step_size=0.005), *BY_LOSS)
    ),
    "autoencoder": run(attrs.evolve(ENCODER, observers=[FirstPassage(0.6)])),
    "staged": run(STAGED),
    "wider stage": run(experiment(attrs.evolve(NETWORK, width=3), start=Pretrained(ENCODER))),
    "probe on samples": run(
        experiment(NETWORK, None, Probe(samples=10), FirstPassage(0.1, of="probe_loss"), steps=20)
    ),
    "stages on one set": run(
        experiment(
            ON_A_SET,
            LBFGS(0.1),
            TrainLoss(),
            FirstPassage(0.5),
            start=Pretrained(experiment(ON_A_SET, steps=10), same_set=True),
            steps=20,
        )
    ),
    "finite": run(experiment(attrs.evolve(NETWORK, data=Finite(40)), None, TrainLoss(), *BY_LOSS)),
    "lazy": run(attrs.evolve(ridge(), optimizer=SGD(0.1, batch=40), steps=10, engine="lazy")),
    "lazy adam": run(
        experiment(NETWORK, Adam(0.01, batch=32), FirstPassage(0.5), steps=20, engine="lazy")
    ),
    "converged": run(ridge()),
    "not converged": run(ridge(0.0, steps=5)),
    "power law": run(
        experiment(Model("linear", 10**4, spectrum=PowerLaw(1.2, 0.7)), None, FirstPassage(0.7))
    ),
    "entries": run(
        experiment(
            attrs.evolve(NETWORK, entries="student:dof=5"), None, TestLoss(), EVERY_DIRECTION
        )
    ),
    "random features": run(random_features()),
    "two clusters": run(
        experiment(
            Network("relu", 12, 2, clusters=Clusters([[2], [-2]], labels=[1, -1]), loss="logistic")
        )
    ),
    "three classes": run(pets()),
    "teacher's classes": run(
        experiment(Network("relu", 12, 3, outputs=3, loss="cross_entropy"), steps=40)
    ),
    "table of numbers": run(on_table(0)),
    "table of two classes": run(on_table(2)),
    "table of three classes": run(on_table(3)),
    "jax": run(
        experiment(DEEP, Optax(optax.sgd(0.05)), TestLoss(), Parameters(), FirstPassage(0.5))
    ),
    "jax on a lazy set": run(
        experiment(
            attrs.evolve(DEEP, data=Finite(20)), Optax(optax.adam(0.05), 8), steps=40, engine="lazy"
        )
    ),
    "sweep": swept(neuron, GRID),
    "sweep of one cell": swept(neuron, {"d": [12]}),
    "sweep of classes": swept(pets, {"d": [12, 16, 20]}),
    "sweep of models": swept(lambda kind: MODELS[kind], {"kind": list(MODELS)}),
    "sweep of entries": swept(
        lambda entries: attrs.evolve(neuron(), model=Model("tanh", 12, entries=entries)),
        {"entries": ["gaussian", "rademacher"]},
    ),
    "sweep of ranks": swept(
        lambda rank: experiment(
            Network("tanh", 12, 3, teacher=Teacher("tanh", rank)), None, EVERY_DIRECTION
        ),
        {"rank": [1, 3]},
    ),
    "sweep with stages": swept(
        lambda first: STAGED if first else experiment(NETWORK), {"first": [0, 1]}
    ),
    "sweep with a failure": swept(fails_at_16, {"d": [12, 16, 20]}),
    "sweep of minima": swept(ridge, {"decay": [1e-4, 1.0], "steps": [30, 40]}),
    "sweep of random features": swept(random_features, {"d": [4, 8, 16, 32]}),
    "shard": swept(neuron, GRID, shard=(0, 2)),
    "merged": Kind(merged),
    "search": searched(neuron, {"d": [12, 16, 20]}),
    "search of classes": searched(pets, {}),
    "search of sets": searched(on_a_set, {"d": [12, 16]}, n=(8, 32)),
    "tuned sweep": searched(neuron, {"d": [12, 16, 20]}, tuned_sweep),
    "tuned run": searched(pets, {}, tuned_sweep),
    "format 1": stored("version1/reduced.nc"),
    "format 1, a sweep": stored("version1/sweep-unfinished.nc"),
    "format 2": stored("version2/reduced-unfinished.nc"),
    "format 2, a sweep": stored("version2/sweep.nc"),
    "format 3, classes": stored("version3/classes.nc"),
    "format 3, a loss": stored("version3/by-loss-unfinished.nc"),
    "format 3, a sweep": stored("version3/sweep.nc"),
    "format 3, a search": stored("version3/search-unfinished.nc"),
}

# The quick suite checks these. The others take much the same paths through the views.
QUICK = {
    *("neuron", "diverged", "not begun", "staged", "table of two classes"),
    *("sweep with a failure", "search", "format 3, a loss"),
}
