"""Where spikesim gains least: engine="auto" beside the fastest plain loop, on one core.

`python -m benchmarks.floor frozen "d=1000 "` runs the cells whose names have all those words.

Each cell is one replica of a relu network, with as many steps as take the loop about a second, and
at least ten. Both sides are timed whole, with their starts and records, in turns.
"""

import itertools
import math
import sys
import time
from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.linalg.blas import daxpy, ddot, dgemm, dger

import spikesim
from spikesim import LBFGS, SGD, Adam, Finite, Network, Simulator, SphericalSGD, Uniform

from .timing import duration, one_core, report

SECONDS, FEWEST_STEPS, ROUNDS = 1.0, 10, 2
SIZE, DECAY, LEVEL = 1e-4, 1e-3, 0.999
COSTLY_RECORDS = 20  # where each needs all pairs of neurons, or all the weights
_AT_ONCE = 2**16  # normals that the loop draws in one call


class Cell(NamedTuple):
    optimizer: str
    width: int
    batch: int
    d: int
    observer: str = ""
    samples: int = 0  # in a finite set

    def __str__(self):
        more = [self.observer, f"n={self.samples}" if self.samples else ""]
        words = self.optimizer, f"width={self.width}", f"batch={self.batch}", f"d={self.d}", *more
        return " ".join(filter(None, words)) + " "

    def records(self, steps):
        """The default's 500, unless they are costly."""
        is_cheap = self.observer in ("", "FirstPassage") and self.optimizer != "frozen"
        count = 500 if is_cheap else COSTLY_RECORDS
        return sorted({steps * k // count for k in range(count + 1)})


WIDTHS, BATCHES, DS = (1, 8, 64, 512, 2048), (1, 32, 1024), (100, 10_000)
CORNERS = [(8, 1024, 100), (64, 1, 1000), (512, 1, 100), (512, 128, 600), (2048, 8, 1000)]
OBSERVERS = "FirstPassage", "PopulationLoss", "TestLoss", "Probe", "Gram", "Weights"
CELLS = [
    *itertools.starmap(Cell, itertools.product(["sgd"], WIDTHS, BATCHES, DS)),
    *(Cell("sgd", *sizes) for sizes in [*CORNERS[3:], (64, 4, 1000), (512, 4, 1000)]),
    *(Cell(name, *sizes) for name in ("momentum", "adam", "spherical") for sizes in CORNERS),
    *(Cell("adam", *sizes) for sizes in [(1, 1, 100), (1, 1024, 10_000), (2048, 1024, 10_000)]),
    *(Cell("frozen", width, 1, 1000) for width in (8, 200, 300)),
    *(
        Cell("frozen", width, *sizes)
        for width in (64, 256, 2048)
        for sizes in [(1, 100), (128, 10_000)]
    ),
    *(Cell("sgd", *sizes, name) for name in OBSERVERS for sizes in [(64, 1, 100), (512, 32, 1000)]),
    *(Cell("sgd", width, batch, 1000, "TrainLoss", 3000) for width, batch in [(8, 1), (256, 64)]),
    *(Cell("sgd", width, 3000, 1000, "", 3000) for width in (8, 256)),
    *(Cell("lbfgs", width, 3 * d, d, "", 3 * d) for width, d in [(8, 300), (1, 3000), (64, 1000)]),
]


def simulator(cell, steps):
    optimizer = {
        "sgd": lambda: SGD(SIZE, batch=cell.batch),
        "momentum": lambda: SGD(SIZE, batch=cell.batch, momentum=0.9),
        "spherical": lambda: SphericalSGD(SIZE, batch=cell.batch),
        "adam": lambda: Adam(SIZE, batch=cell.batch),
        "frozen": lambda: SGD(0.0, batch=cell.batch, readout_step_size=SIZE),
        "lbfgs": lambda: LBFGS(DECAY, tolerance=1e-14),
    }[cell.optimizer]()
    level = [LEVEL] if cell.observer == "FirstPassage" else []
    observers = [getattr(spikesim, cell.observer)(*level)] if cell.observer else []
    model = Network("relu", cell.d, cell.width, data=Finite(cell.samples) if cell.samples else None)
    parts = model, Uniform(), optimizer
    return Simulator(*parts, steps=steps, observers=observers, record=cell.records(steps))


def relu_kernel(products, lengths, others):
    """E relu(u)·relu(v), for Gaussian fields with these covariances and deviations."""
    scales = np.multiply.outer(lengths, others)
    cosines = (products / scales).clip(-1, 1)
    return scales * (np.sqrt(1 - cosines**2) + cosines * np.arccos(-cosines)) / (2 * math.pi)


def kernels(weights):
    """Of the neurons with each other, and with the teacher."""
    gram = weights @ weights.T
    lengths = np.sqrt(gram.diagonal())
    return relu_kernel(gram, lengths, lengths), relu_kernel(weights[:, 0], lengths, 1.0)


def population_loss(readout, pairs, with_teacher):
    return readout @ pairs @ readout - 2 * readout @ with_teacher + 0.5


def alignment(weights):
    return (weights[:, 0] / np.sqrt(np.vecdot(weights, weights))).max()


def observed(cell, weights, readout, training_set):
    """One record."""
    row = [weights[:, 0].copy(), np.sqrt(np.vecdot(weights, weights))]
    if cell.observer in ("PopulationLoss", "TestLoss"):
        row.append(population_loss(readout, *kernels(weights)))
    elif cell.observer == "Probe":
        pairs, with_teacher = kernels(weights)
        row.append(0.5 - with_teacher @ np.linalg.solve(pairs, with_teacher))
    elif cell.observer == "TrainLoss":
        outputs = np.maximum(training_set[0] @ weights.T, 0) @ readout
        row.append(np.mean((outputs - training_set[1]) ** 2))
    elif cell.observer in ("Gram", "Weights"):
        row.append(weights @ weights.T if cell.observer == "Gram" else weights.copy())
    return row


def start(cell):
    rng = np.random.Generator(np.random.SFC64(0))  # NumPy's quickest
    weights = rng.standard_normal((cell.width, cell.d))
    weights /= np.sqrt(np.vecdot(weights, weights))[:, None]
    features = rng.standard_normal((cell.samples, cell.d))
    return rng, weights, np.full(cell.width, 1 / cell.width), (features, features[:, 0].clip(0))


def blocks(cell, rng, least=1):
    """The features and labels of some steps at a time, which spares most calls."""
    steps = max(_AT_ONCE // (cell.batch * cell.d), -(-least // cell.batch))
    features = np.empty((steps, cell.batch, cell.d))
    while True:
        yield rng.standard_normal(out=features), features[..., 0].clip(0)


def batches(cell, rng, training_set):
    if not cell.samples:
        for block in blocks(cell, rng):
            yield from zip(*block, strict=True)
    while cell.batch == cell.samples:
        yield training_set
    while True:
        order = rng.permutation(cell.samples)
        for first in range(0, cell.samples, cell.batch):
            places = order[first : first + cell.batch]
            yield training_set[0][places], training_set[1][places]


def add_product(total, kept, scale, factors, features):
    """total ← kept·total + scale·factorsᵀ·features, in place by BLAS."""
    if len(features) == 1 and kept == 1:
        dger(scale, features[0], factors[0], a=total.T, overwrite_a=True)
    else:
        dgemm(scale, features.T, factors.T, kept, total.T, trans_b=True, overwrite_c=True)


def trained_loop(cell, steps):
    rng, weights, readout, training_set = start(cell)
    mean, square, work = np.zeros((3, *weights.shape))
    due, records = set(cell.records(steps)), [observed(cell, weights, readout, training_set)]
    for step, (features, labels) in zip(
        range(1, steps + 1), batches(cell, rng, training_set), strict=False
    ):
        values = np.maximum(fields := features @ weights.T, 0)
        errors = (values @ readout - labels) * (2 / (cell.width * len(labels)))
        factors = np.multiply(fields > 0, errors[:, None], out=values)
        if cell.optimizer == "sgd":
            add_product(weights, 1.0, -SIZE, factors, features)
        elif cell.optimizer == "momentum":
            add_product(mean, 0.9, 1.0, factors, features)
            daxpy(mean.ravel(), weights.ravel(), a=-SIZE)
        elif cell.optimizer == "spherical":
            weights *= 1 + SIZE * (factors * fields).sum(0)[:, None]
            add_product(weights, 1.0, -SIZE, factors, features)
            weights *= np.vecdot(weights, weights)[:, None] ** -0.5
        else:
            np.dot(factors.T, features, out=work)
            mean *= 0.9
            daxpy(work.ravel(), mean.ravel(), a=0.1)
            square *= 0.999
            daxpy(np.square(work, out=work).ravel(), square.ravel(), a=0.001)
            unbias = math.sqrt(1 - 0.999**step)
            np.sqrt(square, out=work)
            work += 1e-8 * unbias
            np.divide(mean, work, out=work)
            daxpy(work.ravel(), weights.ravel(), a=-SIZE * unbias / (1 - 0.9**step))
        if cell.observer == "FirstPassage" and alignment(weights) > LEVEL:
            records.append(step)
        if step in due:
            records.append(observed(cell, weights, readout, training_set))
    return records


def frozen_loop(cell, steps):
    """One product makes the fields of many steps, and the loss needs its kernels only once."""
    rng, weights, readout, _ = start(cell)
    fixed, due, step = kernels(weights), set(cell.records(steps)), 0
    records = [population_loss(readout, *fixed)]
    for features, labels in blocks(cell, rng, least=128):
        values = np.maximum(features.reshape(-1, cell.d) @ weights.T, 0)
        if cell.batch == 1:
            samples = zip(values, labels.ravel().tolist(), strict=True)
        else:
            samples = zip(values.reshape(len(labels), cell.batch, -1), labels, strict=True)
        for rows, label in samples:
            if cell.batch == 1:
                daxpy(rows, readout, a=-2 * SIZE * (ddot(rows, readout) - label))
            else:
                readout -= 2 * SIZE / cell.batch * (rows @ readout - label) @ rows
            if (step := step + 1) in due:
                records.append(population_loss(readout, *fixed))
            if step == steps:
                return records
    return None


def scipy_lbfgs(cell, steps):
    _, weights, readout, (features, labels) = start(cell)
    records = []

    def loss_and_gradient(theta):
        values = np.maximum(features @ theta.reshape(weights.shape).T, 0)
        errors = values @ readout - labels
        factors = (values > 0) * (2 / (cell.width * len(labels)) * errors)[:, None]
        loss = np.mean(errors**2) + DECAY * (theta @ theta) / 2
        return loss, (factors.T @ features).ravel() + DECAY * theta

    scipy.optimize.minimize(
        loss_and_gradient,
        weights.ravel(),
        jac=True,
        method="L-BFGS-B",
        callback=lambda theta: records.append(observed(cell, theta.reshape(weights.shape), 0, 0)),
        options={"maxiter": steps, "maxfun": 10**9, "ftol": 0, "gtol": 0},
    )
    return records


def seconds(run, *arguments, **options):
    began = time.process_time()
    return run(*arguments, **options), time.process_time() - began


def measured(cell):
    """The steps, the engine, and the least seconds that the loop and spikesim took."""
    loop = {"frozen": frozen_loop, "lbfgs": scipy_lbfgs}.get(cell.optimizer, trained_loop)
    steps = FEWEST_STEPS
    for _ in range(6):
        records, theirs = seconds(loop, cell, steps)
        if cell.optimizer == "lbfgs" and len(records) < steps:  # so it has converged
            steps = len(records)
            break
        if theirs > 0.7 * SECONDS:
            break
        steps = int(steps * min(SECONDS / theirs, 30))
    else:
        theirs = seconds(loop, cell, steps)[1]
    ours, options = math.inf, {"seed": 0, "threads": 1, "progress": False}
    for turn in range(ROUNDS):  # the first may have to load the kernels
        result, taken = seconds(simulator(cell, steps).run, **options)
        ours = min(ours, taken)
        if turn + 1 < ROUNDS and theirs < 2 * ours:  # a close race deserves a second timing
            theirs = min(theirs, seconds(loop, cell, steps)[1])
    return steps, result.engine, theirs, ours


def main(words=()):
    rows = []
    with one_core():
        for cell in (cell for cell in CELLS if all(word in str(cell) for word in words)):
            steps, engine, theirs, ours = measured(cell)
            detail = f"{duration(theirs)} / {duration(ours)}, {steps:,} steps, {engine}"
            rows.append((theirs / ours, str(cell), detail))
            report(str(cell), theirs / ours, detail)
    ratio, name, detail = min(rows)
    report(f"the worst of {len(rows)}: {name}", ratio, detail)


if __name__ == "__main__":
    main(sys.argv[1:])
