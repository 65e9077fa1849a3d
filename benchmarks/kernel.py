"""Where a reduced step's time goes, and whether its arithmetic is in vector registers."""

import re

import numba
import numpy as np

from spikesim._compile.jit import OPTIONS
from spikesim._compile.simd import address, aligned_zeros, wide
from spikesim._engines.neuron import workspace as at
from spikesim._engines.neuron.engine import SingleNeuronEngine
from spikesim._engines.neuron.samples import draw_words, fill_samples
from spikesim._training.experiment import Experiment

from .engines import PAPER, task
from .timing import Task, compare, one_core

BLOCKS = 200_000


@numba.njit(**OPTIONS)
def draw(law, scratch, as_samples):
    memory = address(scratch)
    for _ in range(BLOCKS):
        draw_words(wide(0.0), law, memory, at.LANES, at.BLOCK // at.LANES)
        if as_samples:
            fill_samples(law, memory, at.LANES, at.BLOCK)


def inner_loops(assembly):
    for label, body in re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+)", assembly, re.M):
        loop = body.rpartition(f"\t{label}\n")[0]  # up to its jump back, if it has one
        kinds = re.findall(r"\tv?(?:add|sub|mul|div|sqrt|fn?m(?:add|sub)\d+)([ps])d\t", loop)
        if kinds:
            yield f"{kinds.count('p')}/{kinds.count('s')}"


def main():
    law = SingleNeuronEngine(Experiment(PAPER.model, None, PAPER.optimizer)).law
    scratch = aligned_zeros(at.SIZE)
    streams = scratch.view(np.uint64)[at.STREAM : at.A1]
    streams[:] = np.random.default_rng(0).bit_generator.random_raw(len(streams))
    with one_core():
        whole = task(PAPER)
        for what, as_samples in ("random words", False), ("drawing the sample, in all", True):
            part = Task(lambda flag=as_samples: draw(law, scratch, flag), BLOCKS * at.BLOCK)
            compare(f"{what}: time against a whole step", part, whole)
    (assembly,) = draw.inspect_asm().values()
    print("vector/scalar x86 arithmetic in each inner loop:", *inner_loops(assembly))
