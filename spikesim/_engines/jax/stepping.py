"""The compiled loop: many steps of a group of replicas."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._model.cholesky import DEPENDENT
from ..._model.distribution import Distribution
from ..._model.fields import field_covariance
from ..._model.layout import Measure
from ..._model.problem import Problem
from ..._model.space import Space, has_blocks, widened
from ..._spec.errors import SettingError
from ..._spec.fingerprint import digest
from ..tracker import LARGEST
from .program import Plan, Program
from .updates import Arrays

# XLA would hand each sum to a library that is made for large arrays, and each product to a pool of
# threads. Either costs more than the arithmetic.
FOR_SMALL_ARRAYS = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
}
Stepped = tuple[Arrays, Array | bool]  # what is carried, and whether the loss was undefined
# The iteration, what is carried, who blew up, whose loss was undefined, and the trail.
_Progress = tuple[Array | int, Arrays, Array, Array, Arrays]


class Turn(NamedTuple):
    """One call's work. In iteration i, a replica takes its step `origins` + i, if it is due."""

    origins: Any
    firsts: Any  # each replica's first iteration
    ends: Any  # and the one after its last
    phase: Any  # of iteration 0 in the plan's period, which all the replicas share


def undefined_loss(where: str) -> SettingError:
    return SettingError(
        f"the loss is NaN {where}, though its gradient is finite. Look for a label outside the "
        "range of the logits, another index out of range, or the logarithm of a negative number."
    )


def compressed(rows: Array, space: Space) -> Array:
    """As `Space.compressed` for each replica of a group, on vectors that keep their length.

    Every row gets the same reflections, so that equal neurons stay equal to the last bit. See
    Householder, "Unitary Triangularization of a Nonsymmetric Matrix", doi:10.1145/320941.320947.
    """
    (group, count, _), named, blocks = rows.shape, space.named_axes, len(space.spare)
    # With replicas and blocks last, the processor handles several of them at once.
    beyond = jnp.moveaxis(rows[..., named:].reshape(group, count, -1, blocks), 0, 2)
    beyond = beyond.reshape(count, -1, group * blocks)
    levels = jnp.arange(beyond.shape[1])[:, None]

    def reflect(state: tuple[Array, ...], j: Array) -> tuple[tuple[Array, ...], None]:
        beyond, mirror, along = state
        beyond -= along[:, None] * mirror
        tail = jnp.where(levels >= j, beyond[j], 0.0)
        # A row that is huge or not finite, which the optimizer may never use, must spoil no other.
        tail /= jnp.abs(tail).max(0)
        tail = jnp.where(jnp.isfinite(tail.sum(0)), tail, 0.0)
        length = jnp.sqrt((tail * tail).sum(0))
        mirror = tail + jnp.where(levels == j, jnp.copysign(length, tail[j]), 0.0)
        half_square = length * (length + jnp.abs(tail[j]))
        factor = jnp.where(half_square > 0, 1 / half_square, 0.0)
        return (beyond, mirror, (beyond * mirror).sum(1) * factor), None

    # Each turn applies the reflection that the one before found, so XLA can work in place.
    first: tuple[Array, ...] = beyond, jnp.zeros_like(beyond[0]), jnp.zeros_like(beyond[:, 0])
    (beyond, mirror, along), _ = jax.lax.scan(reflect, first, jnp.arange(count))
    beyond = jnp.where(levels < count, beyond - along[:, None] * mirror, 0.0)
    beyond = jnp.moveaxis(beyond.reshape(count, -1, group, blocks), 2, 0)
    return jnp.concatenate([rows[..., :named], beyond.reshape(group, count, -1)], -1)


def compressed_together(arrays: Arrays, axes: Sequence[Any], space: Space) -> Arrays:
    """One rotation for all of a replica's vectors. `axes` are its arrays' feature axes."""
    moved = {k: jnp.moveaxis(arrays[k], a + 1, -1) for k, a in enumerate(axes) if a is not None}
    rows = jnp.concatenate([x.reshape(len(x), -1, x.shape[-1]) for x in moved.values()], 1)
    rows, rotated = compressed(rows, space), list(arrays)
    for k, array in moved.items():
        block, rows = jnp.split(rows, [math.prod(array.shape[1:-1])], 1)
        rotated[k] = jnp.moveaxis(block.reshape(array.shape), -1, axes[k] + 1)
    return rotated


def in_basis(rows: Array, basis: Array | None, space: Space, backwards: bool = False) -> Array:
    """The rows in a replica's random basis, if it has one. `basis` is that `Basis`'s `rows`."""
    if basis is None:
        return rows
    if has_blocks(space):
        return rows @ (basis if backwards else basis.T)

    def reflect(rows: Array, mirror: Array) -> tuple[Array, None]:
        return rows - (rows @ mirror)[..., None] * mirror, None

    return jax.lax.scan(reflect, rows, basis, reverse=backwards, unroll=4)[0]


def batch_arrays(
    program: Program,
    space: Space,
    drawn: dict[str, Array],
    key: Array,
    step: Array,
    basis: Array | None,
) -> Arrays:
    """A batch as the program takes it: in its coordinates, and with the step's own key."""
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    for half in step >> 32, step:
        key = jax.random.fold_in(key, half.astype(jnp.uint32))
    arrays = drawn | {"features": in_basis(drawn["features"], basis, space)}
    return [(arrays | {"key": jax.random.key_data(key)})[name] for name in program.batch_shapes]


def _to_axes(gram: Array) -> Array:
    """T, such that T·gram·Tᵀ has a 1 on its diagonal for each independent direction, and else 0."""
    lengths = jnp.sqrt(gram.diagonal())
    scales = jnp.where(lengths > 0, 1 / lengths, 0.0)
    squares, turn = jnp.linalg.eigh(scales[:, None] * gram * scales)
    return jnp.where(squares > DEPENDENT, jax.lax.rsqrt(squares), 0.0)[:, None] * turn.T * scales


def on_batch(
    program: Program,
    name: str,
    plan: Plan,
    params: Sequence[Array],
    drawn: dict[str, Array],
    key: Array,
    step: Array,
    basis: Array | None,
) -> Arrays:
    """The "gradient" or the "scores".

    Where the plan sums the samples, this is `BatchNormals` of _model/lazy.py, with fixed shapes.
    """
    space, (weights, *small) = plan.space, params
    if not plan.deviations:
        batch = batch_arrays(program, space, drawn, key, step, basis)
        return program.function(name, space.whole)(*params, *batch)
    weights = in_basis(weights, basis, space, backwards=True)
    named, deviations, width = plan.drawn_axes, np.array(plan.deviations), len(weights)
    beyond = weights[:, named:] * deviations
    axes = _to_axes(beyond @ beyond.T) @ beyond
    images = drawn["normals"] * drawn["scales"][..., None]
    fields = drawn["features"] @ weights[:, :named].T + images @ (axes @ beyond.T)
    batch = batch_arrays(program, space, drawn | {"features": fields}, key, step, None)
    results = program.function(program.of_fields(name), True)(weights @ weights.T, *small, *batch)
    if name == "scores":
        return results
    value, mixing, factors, *others = results
    scaled = factors * drawn["scales"].ravel()
    gram = scaled @ scaled.T
    noise = gram @ _to_axes(gram).T @ drawn["sums"][:, named:]
    sums = noise + (factors @ images.reshape(-1, width) - noise @ axes.T) @ axes
    inside = factors @ drawn["features"].reshape(factors.shape[1], named)
    slope = mixing @ weights + jnp.hstack([inside, sums * deviations])
    return [value, in_basis(slope, basis, space), *others]


def _frame(plan: Plan) -> np.ndarray:
    space = plan.space
    return widened(np.eye(space.frame_axes) if space.frame is None else space.frame, plan.length)


def _preconditioned(rows: Array, law: Distribution, plan: Plan, basis: Array | None) -> Array:
    scales, corrections = law.inverse_covariance(plan.space, plan.length)
    rows = in_basis(rows, basis, plan.space, backwards=True) * scales
    rows -= rows @ _frame(plan)[: len(corrections)].T @ widened(corrections, plan.length)
    return in_basis(rows, basis, plan.space)


def _options(plan: Plan) -> dict[str, object]:
    return {} if plan.space.whole and not plan.deviations else FOR_SMALL_ARRAYS


def _size(plan: Plan, arrays: Arrays) -> Array:
    """Their sum, if none is negative. It is finite only if all their entries are."""
    if _options(plan):
        # XLA then adds a full sum's entries one by one, but rows in lanes. The `abs` keeps it from
        # merging the two sums.
        arrays = [jnp.abs(array.sum(0)) if array.ndim > 1 else array for array in arrays]
    return jnp.asarray(sum(array.sum() for array in arrays))


def _chosen(active: Array, new: Arrays, old: Arrays) -> Arrays:
    pairs = zip(new, old, strict=True)
    return [jnp.where(active.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs]


def _make_loop(
    program: Program, plan: Plan, problem: Problem, trail: Measure | None
) -> Callable[..., object]:
    """The loop that takes one `Turn`. It ends early if a replica blows up, or if its loss is
    undefined: NaN, though the gradient is finite.

    The loop returns what is carried, the iteration at which each replica ended, who blew up, whose
    loss was undefined, and a trail. If `trail` names a measure, that has two arrays for each step:
    the coordinates on the frame, and the squares or the Gram matrix. For the fields, they are the
    covariances with the goals, and the variances.
    """
    law = problem.distribution
    space, count, rule = plan.space, len(program.parameters), program.rule
    update = program.function("update", space.whole)
    left_over = (law.set_size or 0) % program.batch

    def step(
        carried: Arrays, drawn: dict[str, Array], number: Array, key: Array, basis: Array | None
    ) -> Stepped:
        def gradient(params: Arrays) -> Arrays:
            return on_batch(program, "gradient", plan, params, drawn, key, number, basis)

        def once(_: int, state: Stepped) -> Stepped:
            carried, undefined = state
            value, slope, *others = gradient(carried[program.trained])
            undefined |= jnp.isnan(value) & jnp.isfinite(_size(plan, [slope, *others]))
            if rule.precondition:
                slope = _preconditioned(slope, law, plan, basis)
            return list(update(*carried, value, slope, *others, number)), undefined

        if rule.repeats == 1:
            return once(0, (carried, False))
        return jax.lax.fori_loop(0, rule.repeats, once, (carried, False))

    def compress(carried: Arrays) -> Arrays:
        return compressed_together(carried, program.carried_axes, space)

    def watched(weights: Array, frame: Array, basis: Array | None) -> Arrays:
        if trail is None:
            return []
        if trail == Measure.FIELD_ALIGNMENT:
            fields = field_covariance(problem, space, plan.length)
            if basis is not None:
                undone = functools.partial(in_basis, space=space, backwards=True)
                weights = jax.vmap(undone)(weights, basis)
            return [fields.with_goals(weights), fields.variance(weights)]
        if trail == Measure.SUBSPACE_OVERLAP:
            return [weights @ frame.mT, weights @ weights.mT]
        return [weights @ frame.mT, (weights * weights).sum(-1)]

    def loop(
        carried: Arrays, turn: Turn, drawn: dict[str, Array], keys: Array, basis: Array | None
    ) -> tuple[object, ...]:
        frame = jnp.broadcast_to(_frame(plan), (plan.group, space.frame_axes, plan.length))
        frame = jax.vmap(functools.partial(in_basis, space=space))(frame, basis)
        last = turn.ends.max()

        def goes_on(state: _Progress) -> Array:
            i, _, blown, undefined, _ = state
            return (i < last) & ~(blown | undefined).any()

        def iterate(state: _Progress) -> _Progress:
            i, carried, *_, trails = state
            active, place = (turn.firsts <= i) & (i < turn.ends), (turn.phase + i) % plan.period

            def stepped(size: int) -> Stepped:
                batch = {name: array[i] for name, array in drawn.items()}
                if size < program.batch:
                    batch = {name: array[:, :size] for name, array in batch.items()}
                return jax.vmap(step)(carried, batch, turn.origins + i, keys, basis)

            if plan.compresses:
                carried = jax.lax.cond(
                    place == 0, lambda: _chosen(active, compress(carried), carried), lambda: carried
                )
            if left_over:
                is_last = place == plan.period - 1
                new, undefined = jax.lax.cond(
                    is_last, lambda: stepped(left_over), lambda: stepped(program.batch)
                )
            else:
                new, undefined = stepped(program.batch)
            carried = _chosen(active, new, carried)
            squares = jax.vmap(functools.partial(_size, plan))([x * x for x in carried[:count]])
            blown = active & ~(squares < LARGEST)
            rows = zip(trails, watched(carried[0], frame, basis), strict=True)
            trails = [past.at[i].set(row) for past, row in rows]
            return i + 1, carried, blown, undefined & active & ~blown, trails

        trails = [jnp.zeros((plan.steps, *row.shape)) for row in watched(carried[0], frame, basis)]
        nobody = jnp.zeros(plan.group, bool)
        first: _Progress = 0, carried, nobody, nobody, trails
        i, carried, *outcome = jax.lax.while_loop(goes_on, iterate, first)
        return carried, jnp.clip(i, turn.firsts, turn.ends), *outcome

    return loop


def compiled_loop(
    program: Program,
    plan: Plan,
    problem: Problem,
    trail: Measure | None,
    is_turned: bool,
    examples: Callable[[], Sequence[object]],
) -> Callable[..., Any]:
    """The loop, compiled. Its key must hold all that `_make_loop` reads of the problem and rule."""
    law, rule, space = problem.distribution, program.rule, plan.space
    arrays: list[object] = []
    if rule.precondition:
        arrays += law.inverse_covariance(space, plan.length)
    if trail == Measure.FIELD_ALIGNMENT:
        arrays += field_covariance(problem, space, plan.length)
    settings = rule.precondition, rule.repeats, program.trained.start, trail, is_turned
    return program.compiled(
        ("loop", plan.key, settings, digest(*arrays)),
        lambda given: _make_loop(given, plan, problem, trail),
        space.whole,
        (program.of_fields("gradient") if plan.deviations else "gradient", "start", "update"),
        examples,
        **_options(plan),
    )
