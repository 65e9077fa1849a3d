"""Optimizers: how a gradient moves the weights."""

import functools
from typing import Any, ClassVar

import attrs
import numpy as np

from .._model.problem import BaseModel, problem_of
from .._spec.arrays import Reals
from .._spec.checks import checked, flag, real, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_BATCH
from .._spec.part import Part, built_in, overridden
from .._spec.update_rule import FROZEN, UpdateRule, moves, rule_of
from . import update
from .step_sizes import StepSize, as_step_size, pieces_of

# The gradients' sizes and the step size, in each trial of a claim to be equivariant.
_TRIALS = [
    (np.geomspace(30, 1e-3, 40), 0.05),
    (np.geomspace(1, 1e8, 9), 1e-6),
    (np.geomspace(1e-9, 1, 10), 1.0),
]
_INHERITED = "inherited_"  # keeps a built-in update's memory apart from a subclass's own state


@attrs.frozen
class Optimizer(Part):
    """The base of optimizers. A subclass defines `update`, which is called for each neuron.

    By default it runs on the dense engine, with vectors of length d. An update that uses only sums,
    multiples and dot products of vectors commutes with rotations. Say so with the class attribute
    `equivariant = True`. The claim is tested, and a step then costs the same at any d.

    Args:
        step_size: A number, a `Piecewise` or a `PowerDecay`.
        delta: d times the step size, in place of it.
        batch: The number of samples over which the gradient is averaged.
        readout_step_size: Of a network's readout, which moves by plain SGD. As for `SGD`.
        bias_step_size: Of a network's bias, likewise.

    Example:
        >>> import numpy as np
        >>> class Clipped(Optimizer):
        ...     equivariant = True
        ...
        ...     def update(self, x, gradient, step_size, state):
        ...         return x - step_size * gradient / max(np.linalg.norm(gradient), 1)
        >>> sim = Simulator(Model("tanh", d=10**6), Uniform(), Clipped(delta=0.1), steps=10)
        >>> sim.run(seed=0).engine
        'reduced'
    """

    _kind: ClassVar[str] = "optimizer"
    _is_traced: ClassVar[bool] = False  # it is written in JAX, so only JAX can run it

    step_size: StepSize | None = checked(as_step_size, default=None)
    delta: StepSize | None = checked(as_step_size, default=None)
    batch: int = checked(whole, 1, MAX_BATCH, default=1)
    readout_step_size: StepSize | None = checked(as_step_size, default=None, kw_only=True)
    bias_step_size: StepSize | None = checked(as_step_size, default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if (self.step_size is None) == (self.delta is None):
            raise SettingError(
                "give exactly one of step_size and delta (d times the step size), not "
                + ("neither" if self.delta is None else "both")
            )
        sizes = self.step_size, self.delta, self.readout_step_size, self.bias_step_size
        if not any(moves(pieces_of(size or 0.0, 1)) for size in sizes):
            raise SettingError(
                f"{'step_size' if self.delta is None else 'delta'} must be a finite number > 0, "
                "not 0, unless readout_step_size or bias_step_size trains something else"
            )

    def validate(self, model: BaseModel) -> None:
        """Raise a `ValueError` if this cannot work with `model`."""

    def initial_state(self, x: Reals) -> dict[str, Any]:
        """Numeric arrays that `update` keeps from step to step, for a neuron that starts at `x`."""
        return {}

    def update(self, x: Reals, gradient: Reals, step_size: float, state: dict[str, Any]) -> Reals:
        """One neuron's weights after a step.

        Args:
            x: Its weights, a vector of length d. An `equivariant` optimizer may get a shorter one.
            gradient: The Euclidean gradient of the batch's mean loss, in the shape of `x`.
            step_size: That of this step. A `delta` has already been divided by d.
            state: This neuron's dict from `initial_state`, to be changed in place.

        Returns:
            The new weights, in the shape of `x`. They are not normalised afterwards.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update")


def _fraction(name: str, value: float) -> float:
    if not 0 <= real(name, value) < 1:
        raise SettingError(f"{name} must be a number in [0, 1), not {value!r}")
    return float(value)


@attrs.frozen
class _BuiltIn(Optimizer):
    """The compiled engines run these by their rule. The methods serve the other engines."""

    weight_decay: float = checked(real, 0, default=0.0, kw_only=True)

    def _rule_settings(self) -> dict[str, Any]:
        """How its class's update differs from plain SGD."""
        raise NotImplementedError

    @functools.cached_property
    def _rule(self) -> UpdateRule:
        return UpdateRule([], self.batch, weight_decay=self.weight_decay, **self._rule_settings())

    def initial_state(self, x: Reals) -> dict[str, Any]:
        return first_memory(self._rule, x)

    def update(self, x: Reals, gradient: Reals, step_size: float, state: dict[str, Any]) -> Reals:
        rule, memory = self._rule, state
        if apart := _memory_apart(rule, x, state):
            memory = {name: state.get(_INHERITED + name, first) for name, first in apart.items()}
        decay = -float(gradient @ x) if rule.spherical else rule.weight_decay
        moved = descend(rule, x, gradient, step_size, decay, memory)
        state |= {_INHERITED + name: memory[name] for name in apart}
        return moved / np.sqrt(moved @ moved) if rule.spherical else moved


@attrs.frozen
class _HeavyBall(_BuiltIn):
    """SGD with momentum, as in Polyak, "Some methods of speeding up the convergence of iteration
    methods" (doi:10.1016/0041-5553(64)90137-5).
    """

    momentum: float = checked(_fraction, default=0.0, kw_only=True)
    repeats: int = checked(whole, 1, MAX_BATCH, default=1, kw_only=True)
    precondition: bool = checked(flag, default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.batch * self.repeats > MAX_BATCH:
            raise SettingError("batch times repeats must be at most 1e7: lower one of them")

    def _rule_settings(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("momentum", "repeats", "precondition")}
        return settings | {"spherical": isinstance(self, SphericalSGD)}


@built_in("sgd")
@attrs.frozen
class SGD(_HeavyBall):
    """Stochastic gradient descent without a constraint, in PyTorch's conventions.

    Let g be the gradient of the batch's mean loss in a parameter θ, and s its step size. Then::

        g ← g + weight_decay·θ
        v ← momentum·v + g
        θ ← θ − s·v

    Args:
        step_size: Of the weights: a number, a `Piecewise` or a `PowerDecay`. With 0 and a
            `readout_step_size`, only the readout learns, which is a linear probe.
        delta: d times the step size, in place of it. Many results hold at a fixed `delta` as d
            grows.
        batch: The number of samples over which the gradient is averaged.
        momentum: The share of the velocity v that is kept, below 1.
        weight_decay: For the weights, and for the readout and bias if they are trained.
        repeats: The updates made on each batch. They are one step, whose labels count once.
        precondition: First multiply the weights' gradient by the inverse of the features'
            covariance.
        readout_step_size: Of a network's readout: a number or a schedule, which is not divided by
            d. For regression on a teacher it is 0 by default. For a `Table` or a classification
            loss it is the weights' step size by default.
        bias_step_size: Of a network's bias, likewise.

    Example:
        >>> optimizer = SGD(delta=0.5, batch=8, momentum=0.9, readout_step_size=1e-4)
        >>> ds = Simulator(Network("relu", 1000, 4), Uniform(), optimizer, steps=100).run(seed=0)
        >>> ds.step_size.item(), ds.samples[-1].item()
        (0.0005, 800)
    """


@built_in("spherical_sgd")
@attrs.frozen
class SphericalSGD(_HeavyBall):
    """SGD that keeps each neuron w at length 1: w ← normalise(w − s·(I − wwᵀ)∇ℓ).

    This is the paper's optimizer. It takes all the arguments of `SGD`. The gradient is projected
    before it joins the velocity, so `weight_decay` moves only the readout and bias.

    Args:
        step_size: s, as a number, a `Piecewise` or a `PowerDecay`. With 0 the neurons are frozen,
            and keep whatever length they have.
        delta: d·s, in place of `step_size`.
        batch: The number of samples over which the gradient ∇ℓ is averaged.

    Example:
        >>> model = Network("relu", d=1000, width=2)
        >>> ds = Simulator(model, Uniform(), SphericalSGD(delta=0.5), steps=100).run(seed=0)
        >>> ds.norm_final.values
        array([[1., 1.]])
    """


@built_in("adam")
@attrs.frozen
class Adam(_BuiltIn):
    """PyTorch's AdamW. It depends on the coordinates, so a step's cost grows with d.

    For each parameter θ, with the gradient g and the step size s, update t = 1, 2, … is::

        m ← beta1·m + (1 − beta1)·g
        v ← beta2·v + (1 − beta2)·g²
        θ ← θ − s·(m̂/(√v̂ + eps) + weight_decay·θ)

    Here m̂ = m/(1 − beta1ᵗ) and v̂ = v/(1 − beta2ᵗ). See Kingma and Ba, "Adam: A Method for
    Stochastic Optimization" (arXiv:1412.6980), and Loshchilov and Hutter, "Decoupled Weight Decay
    Regularization" (arXiv:1711.05101).

    Args:
        step_size: Of the weights: a number, a `Piecewise` or a `PowerDecay`.
        delta: d times the step size, in place of it.
        batch: The number of samples over which the gradient is averaged.
        beta1: The share of the gradients' running mean that is kept.
        beta2: The share of their running square that is kept.
        eps: Is added to the root of that square.
        weight_decay: Shrinks each trained parameter by this times its step size.
        readout_step_size: Of a network's readout, as for `SGD`.
        bias_step_size: Of a network's bias, likewise.

    Example:
        >>> sim = Simulator(Network("relu", 100, 4), Uniform(), Adam(1e-3, batch=16), steps=1000)
    """

    beta1: float = checked(_fraction, default=0.9, kw_only=True)
    beta2: float = checked(_fraction, default=0.999, kw_only=True)
    eps: float = checked(real, 0, above=True, default=1e-8, kw_only=True)

    def _rule_settings(self) -> dict[str, Any]:
        return {"momentum": self.beta1, "adam": (self.beta2, self.eps)}


def method_of(rule: UpdateRule) -> int:
    return update.ADAM if rule.adam else update.MOMENTUM if rule.momentum else update.PLAIN


def first_memory(rule: UpdateRule, theta: Reals) -> dict[str, Any]:
    if rule.adam:
        return {"velocity": np.zeros_like(theta), "square": np.zeros_like(theta), "count": 0}
    return {"velocity": np.zeros_like(theta)} if rule.momentum else {}


def _memory_apart(rule: UpdateRule, x: Reals, state: dict[str, Any]) -> dict[str, Any]:
    """The rule's `first_memory`, or nothing if a subclass's `initial_state` has provided it."""
    return {} if first_memory(rule, x[:0]).keys() <= state.keys() else first_memory(rule, x)


def first_state(optimizer: Optimizer, x: Reals) -> dict[str, Any]:
    """Its `initial_state`, and whatever else a call of `super().update` would keep."""
    state = optimizer.initial_state(x.copy())
    apart = _memory_apart(optimizer._rule, x, state) if isinstance(optimizer, _BuiltIn) else {}
    return {**state, **{_INHERITED + name: first for name, first in apart.items()}}


def descend(
    rule: UpdateRule,
    theta: Reals,
    gradient: Reals,
    size: float,
    decay: float,
    memory: dict[str, Any],
) -> Reals:
    """One update of an array of parameters, in NumPy."""
    method, (beta2, eps) = method_of(rule), rule.adam or (0.0, 0.0)
    if rule.adam:
        memory["count"] += 1
    numbers = update.step_numbers(method, size, rule.momentum, beta2, eps, memory.get("count", 0))
    kept = memory.get("velocity"), memory.get("square")
    theta, velocity, square = update.update(method, theta, 1.0, gradient, *kept, decay, numbers)
    if method != update.PLAIN:
        memory |= {"velocity": velocity} | ({"square": square} if rule.adam else {})
    return theta


@rule_of.register
def _rule(optimizer: Optimizer, model: Any) -> UpdateRule:
    rule = UpdateRule([], optimizer.batch)
    own_code = f"the optimizer {type(optimizer).__name__} works on vectors"
    if isinstance(optimizer, _BuiltIn):
        base = next(cls for cls in (SGD, SphericalSGD, Adam) if isinstance(optimizer, cls))
        rule = optimizer._rule._replace(equivariant=base is not Adam)
        replaced = overridden(optimizer, base)
        name = type(optimizer).__name__
        own_code = f"{name} replaces {base.__name__}.{replaced[0]}" if replaced else ""
    if own_code:
        claim = getattr(optimizer, "equivariant", False) is True
        holds = claim and commutes_with_rotations(optimizer)
        if claim and not holds:
            own_code = (
                f"the optimizer {type(optimizer).__name__} says that it is equivariant, but its "
                "steps depend on the coordinates or on their number"
            )
        rule = rule._replace(own_code=own_code, spherical=False, equivariant=holds)
    given = optimizer.step_size if optimizer.delta is None else optimizer.delta
    sizes = pieces_of(given or 0.0, 1 if optimizer.delta is None else model.d)
    usual = sizes if problem_of(model).student.trains_all else FROZEN
    top = optimizer.readout_step_size, optimizer.bias_step_size
    readout, bias = (usual if size is None else pieces_of(size, 1) for size in top)
    spherical = rule.spherical and moves(sizes)
    return rule._replace(sizes=sizes, readout_sizes=readout, bias_sizes=bias, spherical=spherical)


def commutes_with_rotations(optimizer: Optimizer) -> bool:
    """Whether some updates agree with those on a copy that is padded with zeros and rotated.

    The gradients are of many sizes, since a clip or a threshold may act on only some.
    """
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((11, 7)))[0].T
    start = np.array([0.6, 0.8, 0, 0, 0, 0, 0])
    try:
        with np.errstate(all="ignore"):
            for scales, step_size in _TRIALS:
                x = start
                states = [optimizer.initial_state(first) for first in (x.copy(), x @ turn)]
                for gradient in rng.standard_normal((len(scales), 7)) * scales[:, None]:
                    turned = optimizer.update(x @ turn, gradient @ turn, step_size, states[1])
                    moved = np.array(optimizer.update(x.copy(), gradient, step_size, states[0]))
                    allowed = 1e-7 * np.linalg.norm(moved - x) + 1e-13 * np.linalg.norm(x)
                    if not np.isfinite(allowed):
                        break
                    if not np.linalg.norm(moved @ turn - turned) <= allowed:
                        return False
                    x = moved
    except Exception:  # an update that is written for vectors of one length may raise
        return False
    return True
