"""The engine for one neuron, whose whole state is the three overlaps (m₁, m₂, q)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..._compile import draws, ziggurat
from ..._compile.jit import Kernel
from ..._compile.simd import WIDTH, aligned_zeros
from ..._model.distribution import stretch
from ..._model.neuron import etas
from ..._model.teacher import noise_dof, noise_std
from ..._spec.arrays import Arrays, Integers, Words
from ..._training.experiment import Experiment
from ..compiled import CompiledEngine, cohorts, step_sizes
from ..engine import ONE_BY_ONE_UP_TO, Start
from ..tracker import Tracker, note_arrival
from . import workspace
from .kernel import advance_narrow, advance_wide
from .workspace import Neuron

_LONG = 10**7  # steps. In a shorter run, the last few replicas are not worth a kernel of their own
_NOBODY = np.zeros(0, np.int64)


class NeuronEngine(CompiledEngine):
    """What the kernels for the paper's own setting share."""

    calls_blas = False

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        model = experiment.model
        student, teacher = model.activation, model.teacher or model.activation
        self.law = Neuron(
            float(model.d),
            stretch(model.lam),
            *etas(model),
            noise_std(model),
            noise_dof(model, 0.0),
            experiment.problem.objective.loss.is_square,
            experiment.rule.batch,
            self.link(student),
            self.link(student if teacher.f is student.f else teacher),
            ziggurat.TABLE,
            self.abandoned,
        )
        self.rates = step_sizes(experiment.rule.sizes)

    def begin(self, start: Start, words: Words) -> dict[str, ArrayLike]:
        m1, m2, *rest = start.weights[0].tolist()
        return {"streams": words, "current": (m1, m2, math.hypot(*rest))}

    def record_start(self, tracker: Tracker, state: Arrays, replica: int) -> None:
        note_arrival(tracker, replica, 0)


class SingleNeuronEngine(NeuronEngine):
    stream_words = 2 * draws.STREAM_WORDS
    group = WIDTH
    full_share = workspace.LANES

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.first_work = (100 if self.calls_python else 100_000) // experiment.rule.batch

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        note_arrival.prepare(tracker, 0, 0)
        streams = np.zeros((0, self.stream_words), np.uint64)
        few = replicas <= ONE_BY_ONE_UP_TO
        self._for_few = advance_narrow if few or tracker.record_steps[-1] >= _LONG else advance_wide
        for kernel in self._for_few, advance_narrow if few else advance_wide:
            self._call(kernel, tracker, streams, _NOBODY, 0)

    def run_kernel(
        self, tracker: Tracker, state: Arrays, members: Integers, stops: Integers
    ) -> None:
        for cohort, stop in cohorts(tracker, members, stops):
            kernel = advance_wide if len(cohort) > ONE_BY_ONE_UP_TO else self._for_few
            self._call(kernel, tracker, state["streams"], cohort, stop)

    def _call(
        self, kernel: Kernel, tracker: Tracker, streams: Words, cohort: Integers, stop: int
    ) -> None:
        scratch = aligned_zeros(workspace.SIZE)
        lane_owners = np.zeros(workspace.LANES, np.int64)
        kernel((self.law, self.rates, tracker, streams, cohort, stop, scratch, lane_owners))
