"""The pieces of a step on NumPy's arrays: normals, the gradient and the update.

BLAS takes the products, and `kernels.py` all that lies between them.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from ..._compile import ziggurat
from ..._compile.abi import Function
from ..._compile.formulas import compiled_formula
from ..._compile.user_functions import compile_function
from ..._model import functions
from ..._model.activation import formula_of
from ..._model.bases import Basis, Mirrors
from ..._model.objective import Objective, Parameters, check_vector
from ..._model.source import Features
from ..._model.space import widened
from ..._plugins.registry import blame
from ..._spec.arrays import Reals
from ..._spec.update_rule import UpdateRule, moves
from ..._training import update
from ..._training.optimizers import Optimizer, method_of
from . import kernels

Memory = dict[str, Any]  # what an optimizer keeps from step to step
# Given features and labels: the gradients of the weights and, if trained, the readout and bias.
Gradient = Callable[[Any, Any], tuple[Any, ...]]
Update = Callable[[Any, float], None]  # of the weights, given their gradient and the step size

_MANY_NORMALS = 2048  # fewer are quicker by NumPy's own method
_FEW_MIRRORS = 8  # more are quicker by BLAS
_FEW_WEIGHTS = 2**14  # the same, for the products with one sample
_NO_MIRRORS = np.empty((0, 0))


class QuickGenerator(np.random.Generator):
    """It draws many normals by the engines' ziggurat, seeded from its own stream."""

    def __init__(self) -> None:
        super().__init__(np.random.SFC64(0))

    def normal_rows(self, count: int, length: int) -> Reals:
        """The same numbers, however the rows are divided among calls."""
        rows = np.empty((count, length))
        seeds = self.bit_generator.random_raw((count, kernels.SEED_WORDS))
        kernels.fill_normals(rows, seeds, ziggurat.TABLE)
        return rows

    def standard_normal(self, size: Any = None, *more: Any, **options: Any) -> Any:
        count = math.prod(size) if isinstance(size, tuple) else size
        if more or options or not isinstance(count, int) or count < _MANY_NORMALS:
            return super().standard_normal(size, *more, **options)
        return self.normal_rows(1, count).reshape(size)


def compiled_calls(objective: Objective) -> kernels.Calls | None:
    """Its activation and loss for the kernels, if it has one output and numba can compile both."""
    if type(objective) is not Objective:
        return None
    activation, loss = _compiled(objective.student.activation), _compiled(objective.loss)
    if isinstance(activation, str) or isinstance(loss, str):
        return None
    longest = max(len(activation.parameters), len(loss.parameters))
    numbers = np.vstack([widened(f.parameters[None], longest) for f in (activation, loss)])
    return activation.address, loss.address, numbers


def _compiled(function: functions.Function) -> Function | str:
    if formula := formula_of(function):
        return Function(compiled_formula(formula[0]).address, np.array([*formula[1], 0.0]))
    with blame(function):
        return compile_function(function)


def prepare(rule: UpdateRule, calls: kernels.Calls | None) -> None:
    """Compile the kernels that such steps call."""
    vector, rows = np.zeros(2), np.zeros((2, 2))
    QuickGenerator().normal_rows(1, 1)
    if rule.is_lbfgs:
        return
    if not rule.own_code or moves(rule.readout_sizes) or moves(rule.bias_sizes):
        descend(UpdateRule([], 1), {}, rows, rows, 0.0)
    if calls:
        kernels.backward.prepare(rows, vector, vector, vector, rows, calls, (True, True, True))
    if calls and rule.batch == 1:
        kernels.one_sample_gradient.prepare(rows, rows, rows, vector, vector, vector, rows, calls)
    if rule.own_code:
        kernels.turn.prepare(rows, rows, rows, rows)
        kernels.turn_back.prepare(rows, rows)


def new_work(width: int) -> Reals:
    return np.zeros((kernels.WORK_ROWS, width + kernels.SPARE))


class Unsummed:
    """`Features` that put off the weights' gradient, which is `factors @ features`."""

    __array_ufunc__ = None  # so that NumPy leaves `array @ features` to this class
    factors: Reals

    def __init__(self, features: Features) -> None:
        self.features = features

    def __matmul__(self, weights: Reals) -> Reals:
        return self.features @ weights

    def __rmatmul__(self, factors: Reals) -> "Unsummed":
        self.factors = factors
        return self


def compiled_gradient(
    at: Parameters, calls: kernels.Calls, wanted: kernels.Wanted, of_one_sample: bool
) -> Gradient:
    """At these arrays, as they are at each call. It overwrites its last answer."""
    weights, readout, bias = at
    work = new_work(len(bias))
    top = work[kernels.READOUT_SLOPES, : len(bias)], work[kernels.BIAS_SLOPES, : len(bias)]
    answer = (gradient := np.empty_like(weights)), *top

    def of_batch(features: Features, labels: Reals) -> tuple[Any, ...]:
        fields = np.ascontiguousarray(features @ weights.T)
        kernels.backward(fields, np.array(labels, float), readout, bias, work, calls, wanted)
        if not isinstance(features, np.ndarray):
            return fields.T @ features, *top
        np.matmul(fields.T, features, out=gradient)
        return answer

    if not (of_one_sample and weights.size <= _FEW_WEIGHTS):
        return of_batch
    compiled = kernels.one_sample_gradient.compiled

    def of_sample(features: Reals, labels: Reals) -> tuple[Any, ...]:
        compiled(gradient, weights, features, labels, readout, bias, work, calls)
        return answer

    return of_sample


def descend(
    rule: UpdateRule,
    memory: Memory,
    rows: Reals,
    gradient: Reals,
    size: float,
    mirrors: Reals = _NO_MIRRORS,
) -> None:
    """One update of a built-in optimizer, in place. `mirrors` overwrite the gradient."""
    method, (beta2, eps), count = method_of(rule), rule.adam or (0.0, 0.0), 0
    if rule.adam:
        memory["count"] += 1
        count = memory["count"].item(0)
    numbers = update.step_numbers(method, float(size), float(rule.momentum), beta2, eps, count)
    gradient = np.ascontiguousarray(gradient, float).reshape(rows.shape)
    mean, square = (memory.get(name, rows).reshape(rows.shape) for name in ("velocity", "square"))
    decay = float(rule.weight_decay)
    kernels.descend(rows, gradient, mean, square, mirrors, method, rule.spherical, decay, numbers)


def is_linear(rule: UpdateRule) -> bool:
    """Whether the update only adds the gradient to one array, which BLAS can do as it sums it."""
    is_sgd = not (rule.own_code or rule.adam or rule.spherical or rule.precondition)
    return is_sgd and not (rule.momentum and rule.weight_decay)


def linear_update(rule: UpdateRule, weights: Reals, memory: Memory) -> Update:
    """For a rule that `is_linear`, and an `Unsummed` gradient."""
    plain = UpdateRule([], 1)

    def move(gradient: Unsummed, size: float) -> None:
        if rule.momentum:
            _add_product(memory["velocity"], rule.momentum, 1.0, gradient)
            descend(plain, {}, weights, memory["velocity"], size)
        else:
            _add_product(weights, 1 - size * rule.weight_decay, -size, gradient)

    return move


@functools.cache
def _dgemm() -> Callable[..., None]:
    """SciPy's own wrapper of it would keep other threads waiting."""
    address = get_cython_function_address("scipy.linalg.cython_blas", "dgemm")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)(address)


def _add_product(total: Reals, kept: float, scale: float, product: Unsummed) -> None:
    """total ← kept·total + scale·product. BLAS sees each array transposed."""
    factors, features = (
        np.ascontiguousarray(rows, float) for rows in (product.factors.T, product.features)
    )
    length, width, batch = (ctypes.byref(ctypes.c_int(n)) for n in (*total.T.shape, len(factors)))
    alpha, beta = (ctypes.byref(ctypes.c_double(x)) for x in (scale, kept))
    a, b, c = (array.ctypes.data for array in (features, factors, total))
    _dgemm()(b"N", b"T", length, width, batch, alpha, a, length, b, width, beta, c, length)


def _turns(basis: Basis | None) -> tuple[Reals, Basis | None]:
    """The mirrors for the kernels to apply, and the basis that is left to BLAS."""
    if isinstance(basis, Mirrors) and len(basis.rows) <= _FEW_MIRRORS:
        return np.array(basis.rows), None
    return _NO_MIRRORS, basis


def built_in_update(
    rule: UpdateRule, memory: Memory, weights: Reals, basis: Basis | None
) -> Update:
    """In the optimizer's coordinates."""
    mirrors, basis = _turns(basis)

    def by_blas(gradient: Reals, size: float) -> None:
        assert basis
        descend(rule, memory, turned := basis.applied(weights), basis.applied(gradient), size)
        weights[:] = basis.undone(turned)

    return by_blas if basis else functools.partial(descend, rule, memory, weights, mirrors=mirrors)


def plugin_update(
    optimizer: Optimizer, memories: list[Memory], weights: Reals, basis: Basis | None
) -> Update:
    """Its `update` for each neuron, in its coordinates."""
    (width, length), neurons = weights.shape, list(zip(weights, memories, strict=True))
    (mirrors, basis), updated, shape = _turns(basis), optimizer.update, (length,)
    turn, turn_back = kernels.turn.compiled, kernels.turn_back.compiled

    def move(gradient: Reals, size: float) -> None:
        # New arrays: memory shared with a part's state would be parted by a pause.
        pairs = np.empty((2 * width, length))
        turn(pairs, weights, np.ascontiguousarray(gradient, float).reshape(width, length), mirrors)
        rows = iter(basis.applied(pairs) if basis else pairs)
        for neuron, memory in neurons:
            moved = updated(next(rows), next(rows), size, memory)
            if getattr(moved, "shape", None) != shape:
                check_vector("update", moved, length)
            neuron[...] = moved
        if basis:
            weights[:] = basis.undone(weights)
        elif len(mirrors):
            turn_back(weights, mirrors)

    return move
