"""The diffusion engine, as the driver sees it."""

import math
import threading

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import poch

from ..._compile import draws
from ..._compile.simd import aligned_zeros
from ..._model.neuron import Model
from ..._model.teacher import StudentNoise, noise_std
from ..._spec.arrays import Arrays, Integers, Words
from ..._spec.errors import SettingError
from ..._training.experiment import Experiment
from ...theory._answers import NoAnswerError
from ..engine import Start
from ..neuron import workspace as exact_memory
from ..neuron.engine import NeuronEngine, SingleNeuronEngine
from ..tracker import Tracker, note_arrival
from . import kernel
from .kernel import Memory
from .moments import SCRATCH, table_of
from .step import Setting

_SAMPLES_PER_LEAP = 128  # exact samples that take as long as a leap
# Exact steps of one replica for one reason: enough that the user may be told, and always is.
_WORTH_SAYING, _ALWAYS_SAID = 10**5, 10**7
_REASONS = {
    kernel.LARGE_STEPS: "a few steps already change the drift or the noise. Smaller steps",
    kernel.HEAVY_TAILS: (
        "the gradients are too heavy-tailed for a leap's sum to be Gaussian. Smaller steps or a "
        "larger batch"
    ),
    kernel.TOO_NEAR: (
        "the next record or passage level is nearer than the shortest valid leap. Fewer of them"
    ),
}


def _first_memory(words: Words) -> dict[str, ArrayLike]:
    """One replica's row of each array of `Memory`."""
    exact, leaping = np.split(words, [SingleNeuronEngine.stream_words])
    row = exact, leaping, 0.0, np.int64(0), np.int64(0), np.zeros(len(_REASONS), np.int64)
    return dict(zip(Memory._fields, row, strict=True))


class DiffusionEngine(NeuronEngine):
    stream_words = SingleNeuronEngine.stream_words + draws.STREAM_WORDS

    def __init__(self, experiment: Experiment, tolerance: float) -> None:
        model = experiment.model
        noise = noise_moments(model)
        self.setting = Setting(float(model.d - 3), float(experiment.rule.batch), *noise, tolerance)
        super().__init__(experiment)
        try:
            self.table = table_of(model, self.law)
        except NoAnswerError as error:
            self.raise_callback_error()
            raise SettingError(
                "engine='diffusion' needs five moments of this model's gradient, so use "
                f"engine='reduced' instead: {error}"
            ) from error
        self.approximation = (
            "The diffusion engine is approximate: it takes many steps in one Gaussian leap, to a "
            f"tolerance of {tolerance:g}, and exact steps where no leap is valid."
        )
        self.first_work = 300 if experiment.rule.batch < 10**5 else 1
        self._unsaid, self._saying = dict(_REASONS), threading.Lock()

    def begin(self, start: Start, words: Words) -> dict[str, ArrayLike]:
        return super().begin(start, words) | _first_memory(words)

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        note_arrival.prepare(tracker, 0, 0)
        row = _first_memory(np.zeros(self.stream_words, np.uint64))
        nobody = np.zeros(0, np.int64)
        self.advance(tracker, {name: np.array([row[name]]) for name in row}, nobody, nobody, 0)

    def advance(
        self, tracker: Tracker, state: Arrays, members: Integers, ends: Integers, work: int
    ) -> int:
        memory = Memory(*(state[name] for name in Memory._fields))
        problem = self.table, self.setting, self.law, self.rates
        owners = np.zeros(exact_memory.LANES, np.int64)
        scratch = np.zeros(SCRATCH), aligned_zeros(exact_memory.SIZE), owners
        per_leap = 1 if self.calls_python else _SAMPLES_PER_LEAP
        done = kernel.advance((*problem, tracker, memory, members, ends, work, per_leap, *scratch))
        self.raise_callback_error()
        with self._saying:
            self._explain_exact_steps(tracker, memory, members)
        return done

    def _explain_exact_steps(self, tracker: Tracker, memory: Memory, members: Integers) -> None:
        """Say each reason once, when it accounts for most or very many of a replica's steps."""
        least = min(_WORTH_SAYING, tracker.record_steps[-1] // 2)
        enough = np.clip(tracker.steps_done[members] // 2, least, _ALWAYS_SAID)
        for reason in list(self._unsaid):
            if (memory.exact_steps_by_reason[members, reason] > enough).any():
                self.notices.append(
                    "the diffusion engine is taking exact steps, which are right but "
                    f"slower than on engine='reduced', because {self._unsaid.pop(reason)} would "
                    "let it leap."
                )


def noise_moments(model: Model) -> tuple[float, float, float]:
    """E|ε|², E|ε|⁴ and E|ε|⁵."""
    std = noise_std(model)
    dof = model.noise.dof if isinstance(model.noise, StudentNoise) and std else math.inf
    if dof <= 5:
        raise SettingError(
            "engine='diffusion' needs label noise with a finite fifth moment, but StudentNoise "
            f"has dof = {dof:g}. Renormalising squares the noise, and sums of those squares are "
            "then too far from Gaussian. Use dof > 5, or engine='reduced'."
        )

    def moment(power: int) -> float:
        half = power / 2
        normal = std**power * 2**half * math.gamma(half + 0.5) / math.sqrt(math.pi)
        if dof == math.inf:
            return normal
        return normal * float((dof / 2 - 1) ** half / poch(dof / 2 - half, half))

    return moment(2), moment(4), moment(5)
