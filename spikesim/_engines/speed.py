"""How long a step takes on each engine, roughly. The choice among engines goes by this alone.

The estimates read only the experiment, so neither the machine nor the number of replicas can change
the choice. The constants are nanoseconds on one core, and only their ratios matter.
`python -m benchmarks.floor` shows how well they choose.
"""

import math
from typing import NamedTuple

from .._spec.limits import MAX_DENSE_BYTES
from .._spec.update_rule import UpdateRule, moves
from .._training.experiment import Experiment
from .._training.optimizers import method_of
from .short_vectors import ShortVectors, short_vectors

_NORMAL = 0.8
_PRODUCT = 0.035  # one multiplication and addition within a large matrix product
_PASS = 0.2  # over one number of an array
_UPDATES = 0.2, 0.35, 1.2  # of one weight, by plain SGD, momentum and Adam
_NEURON = 2.0  # its activation, for one sample
_IN_LANES = 0.25  # the same in the reduced kernel: more for one replica, and less for many
_NUMPY_STEP, _SHORT_STEP, _LAZY_STEP = 4e4, 1e5, 1.5e5  # their calls from Python
_DENSE_SAMPLE, _NUMPY_SAMPLE, _FROZEN_SAMPLE = 20.0, 100.0, 300.0  # beside the arithmetic
_FEWEST_RECORDS, _USUAL_RECORDS = 20, 500  # that a run has by default
_PYTHON_CALL = 300.0  # of a function that is written for one number
_CACHED = 2**20  # numbers. A pass over more of them waits for memory
_FEW_VECTORS, _FEW_FIELDS = 64, 128  # a smaller step is quick anywhere, and lanes make it quickest


class _Sizes(NamedTuple):
    d: int
    width: int
    batch: int
    set_size: int  # 0 for fresh samples
    update: float  # the time to move one weight

    @classmethod
    def of(cls, experiment: Experiment) -> "_Sizes":
        rule, size = experiment.rule, experiment.source.size or 0
        d, width = experiment.problem.d, experiment.problem.student.width
        update = _UPDATES[method_of(rule)] + 2 * _PASS * rule.spherical
        return cls(d, width, min(rule.batch, size or rule.batch), size, update)


def _waiting(numbers: float, factor: float = 2.0) -> float:
    """How much slower a pass over so many numbers is than one within the processor's cache."""
    return factor if numbers > _CACHED else 1.0


def _compressing(experiment: Experiment, short: ShortVectors, opened: int) -> float:
    """Its products, shared among the steps from one time to the next."""
    if short.capacity >= experiment.space.longest:
        return 0
    levels = (short.capacity - short.compressed) / max(len(experiment.space.spare), 1)
    return short.held**2 * short.capacity * min(opened / levels, 1)


def _gram_without_blas(experiment: Experiment, length: float) -> float:
    """What a kernel spends on the neurons' products at its records, shared among the steps."""
    width, recorded = experiment.problem.student.width, experiment.layout.offsets()
    steps = max(experiment.steps, 1)
    if "block_gram" in recorded and width >= _FEW_VECTORS / 2:  # it takes one number at a time
        return width**2 * length * 3 * _PASS * min(_USUAL_RECORDS / steps, 1)
    if "gram" in recorded and width >= _FEW_FIELDS:
        return width**2 * length * _PASS * min(_FEWEST_RECORDS / steps, 1)
    return 0


def reduced(experiment: Experiment) -> float:
    """The compiled kernel on short vectors."""
    _, width, batch, _, _ = _Sizes.of(experiment)
    short = short_vectors(experiment)
    if short.held < _FEW_VECTORS and batch * width < _FEW_FIELDS and moves(experiment.rule.sizes):
        return 0
    length = (short.compressed + short.capacity) / 2
    opened = batch if short.keeps_samples else width
    compressing = _compressing(experiment, short, opened)
    products = (2 * batch * width + short.held) * length * experiment.rule.repeats + compressing
    products *= _waiting(short.held * length)
    drawing = batch * (length * _NORMAL + width * _NEURON)
    return drawing + products * _IN_LANES + _gram_without_blas(experiment, length)


def dense(experiment: Experiment) -> float:
    """The compiled kernel on whole vectors. It passes over the weights for each sample."""
    d, width, batch, size, update = _Sizes.of(experiment)
    passes = _PASS * (0.5 if batch == 1 else 0.5 * batch + 1)
    updating = width * (d * (passes + update) * _waiting(width * d, 4.0) + 2.5 * batch * _NEURON)
    drawing = batch * (_DENSE_SAMPLE + d * (_PASS if size else _NORMAL))
    return drawing + updating * experiment.rule.repeats + _gram_without_blas(experiment, d)


def _by_blas(experiment: Experiment, length: float, products: float) -> float:
    """NumPy's updates of vectors of this length, with that many products for each weight."""
    _, width, batch, _, update = _Sizes.of(experiment)
    student, neuron = experiment.problem.student, _NEURON
    if student.outputs > 1 or not experiment.problem.objective.labelled:  # then it is not compiled
        neuron = 4 * _NEURON if student.activation.formula else _PYTHON_CALL
    weight = products * _PRODUCT + (2 * _PASS + update) * _waiting(width * length)
    calls = _NUMPY_STEP + batch * _NUMPY_SAMPLE
    return (calls + width * (length * weight + batch * neuron)) * experiment.rule.repeats


def numpy_dense(experiment: Experiment) -> float:
    d, _, batch, size, _ = _Sizes.of(experiment)
    passes = 2 if batch == size else 3  # a part of a set is copied first
    drawing = batch * d * (passes * _PASS + (0 if size else _NORMAL))
    return drawing + _by_blas(experiment, d, 2 * batch)


def numpy_reduced(experiment: Experiment) -> float:
    (d, _, batch, _, _), rule = _Sizes.of(experiment), experiment.rule
    short = short_vectors(experiment, 2 if rule.own_code else 1 + method_of(rule))
    if rule.own_code and (short.held < _FEW_VECTORS or short.capacity < d):
        return 0  # a plugin that says that it is equivariant asks for short vectors
    compressing = 6 * _PRODUCT * _compressing(experiment, short, batch)
    drawing = _SHORT_STEP + batch * (3e3 + 5 * _NORMAL * short.capacity)
    return drawing + compressing + _by_blas(experiment, short.capacity, 2 * batch)


def lazy(experiment: Experiment) -> float:
    d, width, batch, size, _ = _Sizes.of(experiment)
    if not size:
        drawing = width * (d * (_NORMAL + 3 * _PASS) + batch * (_NORMAL + 4 * width * _PRODUCT))
        return _LAZY_STEP + drawing + _by_blas(experiment, d + 2 * width, 5 * width)
    # A full batch needs few columns if its path is smooth. If not, the set is soon stored.
    columns = width * (experiment.steps if batch < size else 10)
    held = min(size * d, (size + d) * 2 * columns)
    if 8 * held > MAX_DENSE_BYTES and not experiment.rule.own_code:
        return math.inf  # they would not fit, where the compiled kernel needs no memory
    reading = (size + d) * columns * (2 * _PASS + 4 * width * _PRODUCT)
    return _LAZY_STEP + reading + _by_blas(experiment, d, 0)


def frozen(experiment: Experiment) -> float:
    d, width, batch, _, _ = _Sizes.of(experiment)
    sample = min(width, d) * (_NORMAL + width * _PRODUCT) + width * _NEURON + _FROZEN_SAMPLE
    return batch * sample + (_NUMPY_STEP if experiment.problem.student.outputs > 1 else 0)


def steps_worth_a_copy(rule: UpdateRule) -> int:
    """So many steps by BLAS take many times as long as each call's copy of the state."""
    return max(int(400 * _PASS / (rule.repeats * (2 * rule.batch * _PRODUCT + 4 * _PASS))), 1)
