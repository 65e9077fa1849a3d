"""All that the kernels need, in one record: the settings, and the addresses of their arrays."""

import functools
import math
from typing import Any

import numpy as np

from ..._compile import draws, ziggurat
from ..._compile.abi import Function
from ..._compile.simd import WIDTH, aligned_zeros
from ..._model.features import stretch
from ..._model.neuron import Model
from ..._model.teacher import noise_dof, noise_std
from ..._spec.arrays import Reals
from ..._spec.update_rule import moves
from ..._training.experiment import Experiment
from ..._training.optimizers import method_of
from .routines import NAMES, REPLICAS_AT_ONCE, addresses

# What the headline is.
FIRST_OVERLAP, DIRECTIONS, SPIKES, SET_LOSS = range(4)
SIZES_AT_ONCE = 64  # steps whose step sizes are worked out together

_COLUMNS = "overlap spike_overlap norm readout bias weights gram train_loss test_loss"
_COLUMNS += " train_accuracy test_accuracy"
_INTEGERS = f"""
    d width rank frame_axes spike_count batch repeats method spherical precondition headline_kind
    supervised committee trains_readout trains_bias gradient_is_sample
    lanes pitch chunk length step beyond
    student student_numbers teacher teacher_numbers loss loss_numbers
    vectors gradient samples rows fields activations slopes factors outputs losses outer labels
    teacher_fields teacher_values top norms sizes row spikes stretches shrinks teacher_readout
    words saved_words normal_table small size levels
    {" ".join(f"{name}_column" for name in _COLUMNS.split())}
    held axes capacity keeps_samples root root_pitch mirror looks_ahead ahead pause
    released_draws set_size set_rows set_labels order epoch draws_set
    test_size test_rows test_labels
"""
_REALS = "weight_decay beta1 beta2 eps noise noise_dof direction"


@functools.cache
def _record_type(kind: str) -> np.dtype[Any]:
    """The kinds differ in a field's name only, so a routine of any takes the same memory."""
    integers = [(name, np.int64) for name in (kind, *NAMES, *_INTEGERS.split())]
    reals = [(name, np.float64) for name in _REALS.split()]
    return np.dtype([*integers, *reals, ("kept_bits", np.uint64)])


class Workspace:
    """One thread's. Its arrays have a last axis over the replicas that it holds at once."""

    def __init__(
        self,
        experiment: Experiment,
        functions: dict[str, Function],
        kind: str,
        routines: list[Any],
        coordinates: int,
        chunk: int,
    ) -> None:
        """A vector has room for these many `coordinates`, and `chunk` samples are held at once."""
        self.lanes = lanes = REPLICAS_AT_ONCE[kind]
        self.record = np.zeros(1, _record_type("any"))
        self.set(**addresses(routines, _record_type(kind)))
        self._kept: list[Any] = [functions]
        problem, rule, layout = experiment.problem, experiment.rule, experiment.layout
        width, features, teacher = problem.student.width, problem.features, problem.teacher
        beta2, eps = rule.adam or (0.0, 0.0)
        supervised = problem.loss is not None
        self.set(
            d=problem.d,
            width=width,
            rank=features.rank,
            frame_axes=features.axes,
            spike_count=len(features.lam),
            batch=rule.batch,
            repeats=rule.repeats,
            method=method_of(rule),
            spherical=rule.spherical,
            precondition=rule.precondition,
            lanes=lanes,
            headline_kind=_headline(experiment),
            supervised=supervised,
            committee=bool(teacher and teacher.readout),
            trains_readout=moves(rule.readout_sizes),
            trains_bias=moves(rule.bias_sizes),
            gradient_is_sample=supervised and rule.batch == 1 and not rule.precondition,
            pitch=coordinates * lanes,
            chunk=chunk,
            weight_decay=rule.weight_decay,
            beta1=rule.momentum,
            beta2=beta2,
            eps=eps,
            noise=noise_std(problem),
            noise_dof=noise_dof(problem, 0.0),
        )
        offsets = layout.offsets()
        self.set(**{f"{name}_column": offsets.get(name, -1) for name in _COLUMNS.split()})
        for name, function in functions.items():
            self.set(**{name: function.address})
            self.point(f"{name}_numbers", function.parameters)
        self.point("spikes", features.spikes)
        self.point("stretches", stretch(features.lam))
        self.point("shrinks", -features.lam / (1 + features.lam))
        self.point("teacher_readout", np.array((teacher and teacher.readout) or (), float))
        self.point("normal_table", ziggurat.TABLE)

        # The weights, then what the method keeps of their gradients.
        self.vectors = self.allocate("vectors", 1 + method_of(rule), width, coordinates)
        # The readout and the bias: themselves, the method's two memories, and their gradient.
        self.top = self.allocate("top", 4, 2, width)
        self.row = self.allocate("row", layout.columns)
        self.allocate("gradient", width * (not self.record["gradient_is_sample"][0]), coordinates)
        rows = chunk * (2 - supervised)  # an autoencoder's reconstructions follow its samples
        samples = self.allocate("samples", rows, coordinates)
        self.point(
            "rows", samples.ctypes.data + samples.strides[0] * np.arange(rows, dtype=np.int64)
        )
        for name in "fields", "activations", "slopes", "factors":
            self.allocate(name, rows, width)
        for name in "outputs", "losses", "outer", "labels":
            self.allocate(name, 2, chunk)
        for name in "teacher_fields", "teacher_values":
            self.allocate(name, 2, features.rank, chunk)
        self.allocate("norms", width)
        self.allocate("size", 1)
        self.allocate("levels", 1)
        self.allocate("small", 2 * WIDTH)
        self.point("sizes", np.zeros((3, SIZES_AT_ONCE)))
        self.words = aligned_zeros(4 * draws.STREAM_WORDS * max(lanes, WIDTH)).view(np.uint64)
        self.point("words", self.words)
        self.point("saved_words", self.words[len(self.words) // 2 :])

    def set(self, **fields: float) -> None:
        for name, value in fields.items():
            self.record[name] = value

    def point(self, name: str, array: Any) -> None:
        self._kept.append(array := np.ascontiguousarray(array))
        self.record[name] = array.ctypes.data

    def allocate(self, name: str, *shape: int) -> Reals:
        array = aligned_zeros(math.prod(shape) * self.lanes).reshape(*shape, self.lanes)
        self.point(name, array)
        return array


def _headline(experiment: Experiment) -> int:
    if isinstance(experiment.model, Model):
        return FIRST_OVERLAP
    if not experiment.problem.features.rank:
        return SET_LOSS
    return DIRECTIONS if experiment.problem.teacher else SPIKES
