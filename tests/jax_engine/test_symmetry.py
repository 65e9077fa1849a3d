"""What is proved agrees with the literal program, and what is not symmetric is refused."""

import contextlib
import inspect
import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from spikesim._engines.jax import rules
from spikesim._engines.jax.fields import gradient_of_fields
from spikesim._engines.jax.symmetry import NotProved, check_by_number, prove, prove_start
from spikesim._model.jax_trace import Trace

# Width, batch, tokens and d are all N, so a size says nothing about which axis is which.
N, SHORT, TRILLION = 4, 3, 10**12
CAPTURED = np.arange(1.0, N + 1)
quick_jit = lambda f: jax.jit(f, compiler_options={"xla_backend_optimization_level": 0})  # noqa: E731


@pytest.fixture(autouse=True, scope="module")
def float64():
    with jax.enable_x64(True):
        yield


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float64)


def embed(arrays, axes, d):
    """Short arrays, padded with zeros to length d and then rotated."""
    rotation = np.linalg.qr(np.random.default_rng(1).standard_normal((d, d)))[0]
    return [
        array
        if axis is None
        else np.moveaxis(np.moveaxis(array, axis, -1) @ rotation[: array.shape[axis]], -1, axis)
        for array, axis in zip(map(np.asarray, arrays), axes, strict=True)
    ]


def short_arrays(arguments, axes, length=SHORT):
    rng = np.random.default_rng(0)
    return [
        rng.standard_normal([length if i == axis else n for i, n in enumerate(argument.shape)]) / 2
        for argument, axis in zip(arguments, axes, strict=True)
    ]


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        scale = np.nan_to_num(np.abs(wanted)).max(initial=1.0)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-10 * scale, strict=True)


def assert_literal(function, proof, arguments, d):
    short = short_arrays(arguments, proof.in_axes, min(SHORT, d))
    literal = quick_jit(function)(*embed(short, proof.in_axes, d))
    assert_same(embed(quick_jit(proof)(*short), proof.out_axes, d), literal)


# Losses of the weights w, a batch x and a small square matrix a


def three_layers(w, x, a):
    return jnp.mean((jnp.tanh(jnp.tanh(x @ w.T) @ a) @ a[0] - a[1]) ** 2)


def scaled(w, x, a):
    fields = jax.nn.relu(x @ w.T / jnp.sqrt(w.shape[1]))
    return fields.sum() + jnp.mean(w**2) + jnp.mean(w * x, axis=1) @ a[0]


def cosine(w, x, a):
    unit = w / jnp.linalg.norm(w, axis=1, keepdims=True)
    return optax.cosine_similarity(unit, x).sum() + jnp.linalg.norm(w - x)


def attention(w, x, a):
    tokens = a[:, :, None] * x + x[:, None]
    scores = jnp.einsum("btk,bsk->bts", tokens @ w.T, jnp.einsum("bsd,kd->bsk", tokens, a @ w))
    mixed = jax.nn.softmax(scores) @ tokens
    return jnp.sum(jax.vmap(lambda sample: jnp.tanh(sample.mean(0) @ w[0]))(mixed))


def dropout(w, x, a):
    return jnp.sum(jnp.tanh(x @ jnp.where(mask((N, 1)), w, 0).T) * mask((N, N)))


def two_views(w, x, a):
    one, other = jnp.split(jnp.concatenate([x + a @ x, x - x[::-1]]) @ w.T, 2)
    return optax.softmax_cross_entropy_with_integer_labels(one @ other.T, jnp.arange(N)).mean()


def adapter(w, x, a):
    return jnp.sum(jnp.tanh(x @ (lax.stop_gradient(w[:3]) + a[:3, :1] @ w[3:]).T))


def sharpness_aware(w, x, a):
    ascent = jax.grad(three_layers)(w, x, a)
    return three_layers(w + 0.1 * ascent / optax.tree.norm(ascent), x, a)


def autoencoder(w, x, a):
    return jnp.mean(jnp.square(jnp.tanh(x @ w.T) @ w - x))


def rows(w, x, a):
    best = jnp.argmax(x @ w.T, axis=1)
    chosen = w[best] + jnp.take(w, best, axis=0) + jax.vmap(lambda i: w[i])(best) + w[best[0]]
    pile = jnp.stack([jnp.cumsum(chosen, 0), w.at[0].set(0.0).at[best].add(x)]).reshape(2 * N, -1)
    return jnp.sum(jnp.tanh(jnp.tile(pile, (2, 1)) @ jnp.unstack(x)[1]))


def recurrent(w, x, a):
    @jax.checkpoint
    def turn(state, sample):
        state = lax.cond(sample @ w[0] > 0, lambda: state + sample, lambda: jnp.zeros_like(state))
        return state + jnp.tanh(w @ state) @ w, jnp.sum(state * sample)

    last, seen = lax.scan(turn, jnp.zeros(w.shape[1]), x)
    return seen.sum() + last @ w[1]


@jax.custom_vjp
def reversed_gradient(w):
    return w


reversed_gradient.defvjp(lambda w: (w, None), lambda _, cotangent: (-cotangent,))


def custom_and_spectral(w, x, a):
    w = reversed_gradient(w)
    return jnp.linalg.eigh(w @ w.T)[0][-1]


def float_power(w, x, a):
    return jnp.sum((w - x) ** 2.0) + jnp.tanh(jnp.power(w, 2.0).mean())


def flattened(w, x, a):
    return jnp.tanh(jnp.vdot(w, a @ x)) + jnp.linalg.norm(w.ravel() - 2 * x.ravel())


def solved(w, x, a):
    gram = w @ w.T + jnp.eye(N)
    rows = jnp.linalg.solve(gram + a / 9, w) + jax.scipy.linalg.solve(gram, x, assume_a="pos")
    return jnp.sum(jnp.tanh(rows @ x.T))


def frozen(w, x, a):
    return three_layers(lax.stop_gradient(w), x, a)


def mask(shape):
    return jax.random.bernoulli(jax.random.key(0), 0.7, shape)


def with_gradient(loss):
    def function(w, x, a):
        value, gradients = jax.value_and_grad(loss, (0, 2))(w, x, a)
        return [value, *gradients]

    return function


def loss_arguments(d):
    return [floats(N, d), floats(N, d), floats(N, N)]


AXES = [1, 1, None]
LOSSES = [three_layers, scaled, cosine, attention, dropout, two_views, adapter, sharpness_aware]
LOSSES += [autoencoder, rows, recurrent, custom_and_spectral, float_power, flattened, solved]


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_a_symmetric_loss_is_proved_and_replayed(loss):
    function = with_gradient(loss)
    assert prove(function, loss_arguments(10**15), AXES).out_axes == [None, 1, None]
    assert_literal(function, prove(function, loss_arguments(N), AXES), loss_arguments(N), N)


@pytest.mark.parametrize("d", [7, TRILLION])
def test_the_slope_of_frozen_weights_is_a_vector(d):
    assert prove(with_gradient(frozen), loss_arguments(d), AXES).out_axes == [None, 1, None]


def test_a_guarded_norm_counts_the_true_d():
    def norms(w):
        return [jnp.linalg.norm(jnp.where(jnp.sum(w * w, 1, keepdims=True) > 0, w, 1.0), axis=1)]

    proof = prove(norms, [floats(2, TRILLION)], [1])
    np.testing.assert_allclose(proof(np.array([[3.0, 4.0], [0.0, 0.0]]))[0], [5, 10**6])


@pytest.mark.parametrize("factor", [1.0, np.inf, np.nan])
def test_a_vector_is_finite_if_its_short_form_is(factor):
    def function(w, x, a):
        return [jnp.isfinite(w.at[1].set(factor * x[0])).all(1)]

    assert_literal(function, prove(function, loss_arguments(7), AXES), loss_arguments(7), 7)


def layer_norm(w, x, a):
    return jnp.sum(jax.nn.standardize(x) @ w.T)


@jax.custom_vjp
def clipped_gradient(w):
    return w


clipped_gradient.defvjp(lambda w: (w, None), lambda _, cotangent: (jnp.clip(cotangent, -1, 1),))

ASYMMETRIC_LOSSES = {
    "L1": lambda w, x, a: jnp.abs(w).sum(),
    "mask": lambda w, x, a: jnp.sum((x * mask(x.shape)) @ w.T),
    "one coordinate": lambda w, x, a: w[0, 0],
    "layer norm": layer_norm,
    "sum over features": lambda w, x, a: w.sum(),
    "fourth powers": lambda w, x, a: jnp.sum((w * w) ** 2),
    "float32": lambda w, x, a: jnp.sum(x.astype(jnp.float32) @ w.T),
    "custom gradient": lambda w, x, a: jnp.sum(x @ clipped_gradient(w).T),
}


@pytest.mark.parametrize("d", [N, TRILLION])
@pytest.mark.parametrize("name", ASYMMETRIC_LOSSES)
def test_an_asymmetric_loss_is_refused_with_its_line(name, d):
    with pytest.raises(NotProved, match=r"`\w+` at .*test_symmetry.py:\d+ "):
        prove(with_gradient(ASYMMETRIC_LOSSES[name]), loss_arguments(d), AXES)


def twice(body, start):
    return lax.fori_loop(0, 2, lambda i, state: body(state), start)


# Each of these would pass a proof that went by sizes, or that trusted a zero or a loop too far.
TRAPS = {
    "captured array": lambda w, x, a: w * CAPTURED,
    "captured direction": lambda w, x, a: w @ CAPTURED,
    "small matrix on the features": lambda w, x, a: w @ a,
    "small matrix added": lambda w, x, a: w + a,
    "features against neurons": lambda w, x, a: w @ x,
    "transpose added": lambda w, x, a: w + w.T,
    "two feature axes": lambda w, x, a: w.T @ x,
    "product kept": lambda w, x, a: w * x,
    "product and vector": lambda w, x, a: (w * x + w).sum(),
    "ones contracted": lambda w, x, a: w @ jnp.ones(N),
    "constant added": lambda w, x, a: w + 1,
    "constant added to zeros": lambda w, x, a: 0 * w + 1,
    "constant chosen": lambda w, x, a: jnp.where(a[0, 0] > 0, w, 1.0),
    "chosen by feature": lambda w, x, a: jnp.where(a[0] > 0, w, x),
    "divided by a vector": lambda w, x, a: w / x,
    "zeroth power": lambda w, x, a: w + jnp.zeros((N, N)) ** 0,
    "NaN as True": lambda w, x, a: w + (jnp.zeros(()) / 0).astype(bool),
    "integer 0 / 0": lambda w, x, a: w + lax.div(0, (a[0, 0] > 9).astype(int)),
    "reversed": lambda w, x, a: w[:, ::-1],
    "rolled": lambda w, x, a: jnp.roll(w, 1, axis=1),
    "shifted by padding": lambda w, x, a: lax.pad(w, 0.0, [(0, 0, 0), (1, -1, 0)]),
    "padded with ones": lambda w, x, a: jnp.pad(w, [(1, 0), (0, 0)], constant_values=1),
    "running sum": lambda w, x, a: jnp.cumsum(w, axis=1),
    "permuted": lambda w, x, a: w[:, jnp.array([1, 0, 3, 2])],
    "reshaped across": lambda w, x, a: w.reshape(2, N, 2),
    "reshaped in another order": lambda w, x, a: lax.reshape(w, (N, N), (1, 0)) + x,
    "filled with ones": lambda w, x, a: w.at[jnp.array([9])].get(mode="fill", fill_value=1.0),
    "function scattered": lambda w, x, a: w.at[0].apply(jnp.tanh),
    "row of ones": lambda w, x, a: w.at[0].set(1.0),
    "part of a row": lambda w, x, a: lax.dynamic_update_slice(w, jnp.zeros((1, 2)), (0, 0)),
    "stacked on a small array": lambda w, x, a: jnp.concatenate([w, a]),
    "stacked on its transpose": lambda w, x, a: jnp.stack([w, w.T]),
    "rounded contraction": lambda w, x, a: jnp.dot(w, x.T, precision="BF16_BF16_F32"),
    "loop over features": lambda w, x, a: lax.map(lambda column: 2 * column, w.T),
    "loop that transposes": lambda w, x, a: twice(lambda state: state.T, w),
    "zero at first only": lambda w, x, a: twice(lambda s: (s[0] + s[1], s[1] + 1), (w, 0.0))[0],
    "constant at first only": lambda w, x, a: twice(
        lambda s: (s[0] * s[1], s[1] + a), (w, jnp.ones((N, N)))
    )[0],
    "one bad branch": lambda w, x, a: lax.cond(a[0, 0] > 0, lambda: w, lambda: jnp.ones_like(w)),
    "bad condition": lambda w, x, a: lax.while_loop(lambda s: s.max() > 1, lambda s: s / 2, w),
    "cube": lambda w, x, a: jnp.sum(w**3.0),
    "almost a square": lambda w, x, a: jnp.sum(w ** (jnp.asarray(2.0) + 1e-9)),
    "unknown exponent": lambda w, x, a: jnp.sum(w ** a[0, 0]),
    "vector as exponent": lambda w, x, a: jnp.sum(2.0**w),
    "square at first only": lambda w, x, a: twice(
        lambda s: (s[0] + jnp.sum(w ** s[1]), s[1] + 1), (0.0, 2.0)
    )[0],
    "flattened and kept": lambda w, x, a: w.ravel(),
    "flattened and summed": lambda w, x, a: w.ravel().sum(),
    "flattened and cut": lambda w, x, a: jnp.sum(w.ravel()[1:] ** 2),
    "vdot with a transpose": lambda w, x, a: jnp.vdot(w, x.T),
    "vdot with a small array": lambda w, x, a: jnp.vdot(w, a),
    "vdot with ones": lambda w, x, a: jnp.vdot(w, jnp.ones(N * N)),
    "vdot of other shapes": lambda w, x, a: jnp.vdot(w[:2], x[:2].T),
    "rounded vdot": lambda w, x, a: jnp.vdot(w, x, precision="BF16_BF16_F32"),
    "flattened outer product": lambda w, x, a: jnp.sum(jnp.tensordot(w.ravel(), x.ravel(), 0)),
    "solved along the features": lambda w, x, a: jnp.linalg.solve(a, w.T),
    "solved by the weights": lambda w, x, a: lax.linalg.triangular_solve(w, x, left_side=True),
    "solved from the right": lambda w, x, a: lax.linalg.triangular_solve(a, w),
    "guard against a vector": lambda w, x, a: jnp.sum(jnp.where(a[0, 0] > 0, w, 1.0) * x),
    "guard by feature": lambda w, x, a: jnp.sum(jnp.where(a[0] > 0, w, 1.0) ** 2),
    "guard by entry": lambda w, x, a: jnp.sum(jnp.where(w > 0, w, 1.0) ** 2),
    "guard summed": lambda w, x, a: jnp.sum(jnp.where(a[0, 0] > 0, w, 1.0)),
    "two guards": lambda w, x, a: jnp.sum(
        jnp.where(a[0, 0] > 0, w, 1.0) * jnp.where(a[0, 1] > 0, w, 1.0)
    ),
    "finite entries counted": lambda w, x, a: jnp.isfinite(w).sum(),
    "any entry finite": lambda w, x, a: jnp.isfinite(w).any(),
    "finite by feature": lambda w, x, a: jnp.isfinite(w).all(0),
    "finite entries kept": lambda w, x, a: jnp.where(jnp.isfinite(w), w, 0.0),
    "callback": lambda w, x, a: jax.pure_callback(np.tanh, floats(N, N), w),
}


@pytest.mark.parametrize("name", TRAPS)
def test_traps_are_refused(name):
    with pytest.raises(NotProved):
        prove(lambda *arrays: [TRAPS[name](*arrays)], loss_arguments(N), AXES)


def test_one_feature_is_not_broadcast():
    for function in (lambda w, a: [w * a], lambda w, a: [jnp.broadcast_to(w, (N, N))]):
        with pytest.raises(NotProved):
            prove(function, [floats(N, 1), floats(N, N)], [1, None])


def test_the_line_is_that_of_this_call_even_if_jax_has_traced_the_function_before():
    def function(w):
        small = jnp.clip(w @ w.T, -1.0, 1.0)
        return [small @ jnp.clip(w, -1.0, 1.0)]

    line = inspect.getsourcelines(function)[1] + 2
    with pytest.raises(NotProved, match=rf"`max` at .*test_symmetry.py:{line} "):
        prove(function, [floats(N, N)], [1])


def test_without_a_line_of_the_users_the_line_is_optaxs():
    with pytest.raises(NotProved, match=r"`max` at optax.*\.py:\d+ "):
        prove(partial(optax.clip(1.0).update, state=optax.EmptyState()), [floats(N, N)], [1])


def test_keys_are_small_arrays():
    def function(key, w):
        key, fresh = jax.random.split(key)
        return [key, w * jax.random.normal(fresh, (N, 1))]

    key, w = jax.random.key(0), np.ones((N, SHORT))
    proof = prove(function, [jax.eval_shape(lambda: key), floats(N, TRILLION)], [None, 1], 2)
    check_by_number(proof, SHORT)
    assert_same(quick_jit(proof)(key, w)[1:], quick_jit(function)(key, w)[1:])


def test_loops_callbacks_and_unused_code():
    def function(w, x, a):
        jnp.abs(w)
        halved = lax.while_loop(lambda s: jnp.sum(s * s) > 0.1, lambda s: s / 2, w)
        return [jax.pure_callback(np.tanh, floats(N, N), w @ x.T) @ halved]

    assert_literal(function, prove(function, loss_arguments(7), AXES), loss_arguments(7), 7)


@pytest.mark.parametrize("mode", ["clip", "fill", "promise_in_bounds"])
def test_a_whole_row_that_starts_off_its_place_is_never_shifted(mode):
    """The rules rely on this: XLA moves such a window back, or drops all of it."""
    starts = np.array([[0, 1], [1, 0], [2, -1]])

    def function(w, x, a):
        put = lax.ScatterDimensionNumbers((1,), (0,), (0, 1))
        take = lax.GatherDimensionNumbers((1,), (0,), (0, 1))
        return [
            lax.scatter_add(w, starts, x[:3], put, mode=mode),
            lax.scatter(w, starts, x[:3], put, mode=mode),
            lax.gather(w, starts, take, (1, 7), mode=mode, fill_value=0),
        ]

    assert_literal(function, prove(function, loss_arguments(7), AXES), loss_arguments(7), 7)


def test_constants_keep_the_true_d_under_vmap():
    proof = prove(lambda w: [jnp.mean(w**2), jnp.ones_like(w).sum()], [floats(2, TRILLION)], [1])
    mean, count = jax.vmap(proof)(np.ones((5, 2, 3)))
    np.testing.assert_allclose(mean, np.full(5, 3 / TRILLION))
    np.testing.assert_array_equal(count, np.full(5, 2.0 * TRILLION))


# Optimizers


def training(optimizer, d, loss=three_layers):
    """The literal start and step on flat arrays, and the proof of the step."""

    def begin(w, a):
        return {"w": w, "a": a}, optimizer.init({"w": w, "a": a})

    def start(w, a):
        return jax.tree.leaves(begin(w, a))

    def step(*arrays):
        params, state = tree.unflatten(arrays[:-1])
        value, gradient = jax.value_and_grad(lambda p: loss(p["w"], arrays[-1], p["a"]))(params)
        updates, state = optimizer.update(gradient, state, params)
        return [*jax.tree.leaves((optax.apply_updates(params, updates), state)), value]

    parameters = [floats(N, d), floats(N, N)]
    carry, tree = jax.tree.flatten(jax.eval_shape(begin, *parameters))
    initial = prove_start(start, parameters, [1, None])
    axes = [None] * len(carry) + [1]
    return start, step, prove(step, [*carry, floats(N, d)], axes, len(carry), initial)


SYMMETRIC_OPTIMIZERS = {
    "schedule": optax.sgd(optax.warmup_cosine_decay_schedule(0.1, 0.3, 1, 5)),
    "Nesterov": optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.1, 0.9, nesterov=True)),
    "global clip": optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(0.1)),
    "LARS": optax.lars(0.1, trust_coefficient=0.5),
    "only if finite": optax.apply_if_finite(optax.sgd(0.1, 0.9), 3),
    "SAM": optax.contrib.sam(
        optax.sgd(0.1), optax.chain(optax.contrib.normalize(), optax.sgd(0.05))
    ),
    "Muon": optax.contrib.muon(0.1),
    "Adam on small arrays": optax.multi_transform(
        {"w": optax.sgd(0.1, 0.9), "a": optax.adam(0.1)}, {"w": "w", "a": "a"}
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SYMMETRIC_OPTIMIZERS)
def test_a_symmetric_optimizer_follows_the_literal_run(name):
    start, step, proof = training(SYMMETRIC_OPTIMIZERS[name], N)
    w, x, a = short_arrays(loss_arguments(N), AXES)
    long_w, long_x = embed([w, x], [1, 1], N)
    short, literal = proof.first(w, a), start(long_w, a)
    short_step, literal_step = quick_jit(proof), quick_jit(step)
    for _ in range(3):
        short, literal = short_step(*short, x)[:-1], literal_step(*literal, long_x)[:-1]
    assert_same(embed(short, proof.out_axes[:-1], N), literal)
    assert training(SYMMETRIC_OPTIMIZERS[name], TRILLION)[2].in_axes == proof.in_axes


def test_muon_passes_the_check_by_number_at_a_trillion():
    proof = training(optax.contrib.muon(0.1), TRILLION)[2]
    check_by_number(proof, 6)
    assert proof.in_axes.count(1) == 3  # weights, momentum and batch


def test_the_momentum_of_frozen_weights_is_short():
    proof = training(optax.sgd(0.1, 0.9), TRILLION, frozen)[2]
    assert proof.in_axes == [None, 1, None, 1, 1]


ASYMMETRIC_OPTIMIZERS = {
    "Adam": optax.adam(0.1),
    "Adagrad": optax.adagrad(0.1),
    "Lion": optax.lion(0.1),
    "entrywise clip": optax.chain(optax.clip(1e9), optax.sgd(0.1)),
    "noise": optax.noisy_sgd(0.1, key=0),
    "float32 momentum": optax.sgd(0.1, 0.9, accumulator_dtype=jnp.float32),
}


@pytest.mark.parametrize("d", [N, TRILLION])
@pytest.mark.parametrize("name", ASYMMETRIC_OPTIMIZERS)
def test_an_asymmetric_optimizer_is_refused(name, d):
    with pytest.raises(NotProved, match=r"`\w+` at .*\.py:\d+ "):
        training(ASYMMETRIC_OPTIMIZERS[name], d)


def test_a_carried_small_array_may_not_become_a_vector():
    with pytest.raises(NotProved):
        prove(lambda a, w: [w], [floats(N, N), floats(N, N)], [None, 1], carried=1)


@pytest.mark.parametrize(
    "wrong",
    [lambda w: jnp.abs(w), lambda w: w * w.shape[1]],
    ids=["not under rotation", "not under padding"],
)
def test_the_check_by_number_catches_a_wrong_rule(monkeypatch, wrong):
    def rule(eqn, values):
        return [values[0]._replace(array=wrong(values[0].array))]

    monkeypatch.setitem(rules.RULES, "neg", rule)
    proof = prove(lambda w: [-w], [floats(N, TRILLION)], [1])
    with pytest.raises(NotProved, match="rotated"):
        check_by_number(proof, 5)


# Random programs. Each operation takes two N × N arrays to a third, whatever their kinds.

OPERATIONS = [
    lambda p, q: p + q,
    lambda p, q: p * q,
    lambda p, q: p @ q,
    lambda p, q: p @ q.T,
    lambda p, q: p.T,
    lambda p, q: jnp.tanh(p),
    lambda p, q: p**2,
    lambda p, q: p / (1 + jnp.sum(q * q)),
    lambda p, q: p * q.sum(0),
    lambda p, q: p * q.sum(1, keepdims=True),
    lambda p, q: jnp.einsum("ij,ij,ik->ik", p, q, p),
    lambda p, q: jnp.einsum("ij,kj->kj", p, q),
    lambda p, q: jnp.zeros_like(p),
    lambda p, q: jnp.ones_like(p),
    lambda p, q: 0 * p,
    lambda p, q: jnp.broadcast_to(p[1], (N, N)),
    lambda p, q: jnp.where(jnp.sum(p * q, 1, keepdims=True) > 0.123, p, q),
    lambda p, q: p[::-1],
    lambda p, q: jnp.cumsum(p, 0),
    lambda p, q: jnp.concatenate([p[:1], q[1:]]),
    lambda p, q: jnp.stack([p, q], 1).reshape(2, N, N)[1],
    lambda p, q: jnp.stack([p, q], 2).reshape(N, 2, N)[:, 1],
    lambda p, q: jnp.pad(p[::2], [(1, 1), (0, 0)]),
    lambda p, q: p[jnp.array([2, 0, 0, 1])],
    lambda p, q: p.at[jnp.array([1, 1, 9, 0])].add(q),
    lambda p, q: lax.dynamic_update_slice(p, lax.dynamic_slice(q, (1, 2), (2, N)), (0, 1)),
    lambda p, q: jax.vmap(lambda i: lax.dynamic_slice(p, (i, i), (1, N))[0])(jnp.arange(N)),
    lambda p, q: lax.cond(jnp.sum(p * p) > 1.23, lambda: p, lambda: q),
    lambda p, q: twice(lambda s: (s[1], s[0] + s[1]), (p, q))[0],
    lambda p, q: lax.scan(lambda s, row: (s + row, s), p[0], q, reverse=True)[1],
    lambda p, q: jax.grad(lambda r: jnp.sum(jnp.tanh(r @ q.T)))(p),
]
IDIOMS = [
    lambda p, q: lax.stop_gradient(p),
    lambda p, q: p**2.0,
    lambda p, q: p**3.0,
    lambda p, q: p * jnp.tanh(jnp.vdot(p, q)),
    lambda p, q: (p.ravel() - 2 * q.ravel()).reshape(N, N),
    lambda p, q: jnp.linalg.solve(jnp.tanh(p @ p.T) + 9 * jnp.eye(N), q),
    lambda p, q: lax.linalg.triangular_solve(jnp.tanh(p) + 9 * jnp.eye(N), q),
    lambda p, q: p / optax.safe_norm(q, 1.0, axis=1, keepdims=True),
    lambda p, q: p * jnp.sum(jnp.where(jnp.sum(p * p, 1, keepdims=True) > 0.77, q, 1.0) ** 2, 1),
    lambda p, q: p * jnp.sum(jnp.where(jnp.sum(p * p) > 3.21, q, p) ** 2, 1, keepdims=True),
    lambda p, q: jnp.where(jnp.isfinite(q).all(1, keepdims=True), p, -p),
]
OPERATIONS += IDIOMS
recent = st.integers(0, 5)
lines = st.tuples(st.integers(0, len(OPERATIONS) - 1), recent, recent)


def program_of(lines):
    def function(w, x, a):
        arrays = [a, w.T, x, w]
        for operation, i, j in lines:
            p, q = arrays[-1 - i % len(arrays)], arrays[-1 - j % len(arrays)]
            arrays.append(OPERATIONS[operation](p, q))
        return [arrays[-1], *(jnp.sum(array * array) for array in arrays[4:])]

    return function


@pytest.mark.parametrize("idiom", IDIOMS)
def test_an_idiom_that_is_proved_on_any_operands_agrees_with_the_literal_one(idiom):
    operation, proved = OPERATIONS.index(idiom), []
    for i, j in itertools.product((0, 2, 3), (1, 2, 3)):
        with contextlib.suppress(NotProved):
            prove(program_of([(operation, i, j)]), loss_arguments(N), AXES)
            proved.append(program_of([(operation, i, j)]))

    def function(*arrays):
        return [result for program in proved for result in program(*arrays)]

    assert proved
    assert_literal(function, prove(function, loss_arguments(N), AXES), loss_arguments(N), N)


@pytest.mark.slow
def test_random_programs_that_are_proved_agree_with_the_literal_ones():
    outcomes = []

    @settings(max_examples=15, derandomize=True, deadline=None, database=None)
    @given(st.lists(lines, min_size=5, max_size=10))
    def check(candidates):
        # Keep each line that is still proved, since few long programs would be by chance.
        kept, proof = [], None
        for line in candidates:
            try:
                proof = prove(program_of([*kept, line]), loss_arguments(N), AXES)
                kept.append(line)
            except NotProved:
                pass
        outcomes.append((len(kept), len(candidates) - len(kept)))
        if kept:
            assert_literal(program_of(kept), proof, loss_arguments(N), N)

    check()
    proved, refused = np.sum(outcomes, axis=0)
    assert proved > 20
    assert refused > 5


# Losses that see the samples only through their fields


def of_fields(loss):
    prove(with_gradient(loss), loss_arguments(N), AXES)
    return gradient_of_fields(Trace(with_gradient(loss), loss_arguments(N)), 1)


def assert_rebuilt(loss, rewritten):
    """With two equal neurons, so that the weights do not span the samples."""
    w, x, a = short_arrays(loss_arguments(N), AXES, N)
    w[1] = w[0]
    value, mixing, factors, other = quick_jit(rewritten.as_traced)(w @ w.T, x @ w.T, a)
    assert_same([value, mixing @ w + factors @ x, other], quick_jit(with_gradient(loss))(w, x, a))


def pooled_and_penalised(w, x, a):
    pooled = jax.nn.softmax(x @ w.T @ a) @ lax.stop_gradient(x)
    return jnp.tanh(pooled @ w.T).sum() + ((w @ w.T - a) ** 2).sum() + jnp.sqrt((w**2).sum())


@pytest.mark.parametrize("loss", [three_layers, pooled_and_penalised, frozen])
def test_the_gradient_is_rebuilt_from_the_fields(loss):
    assert_rebuilt(loss, of_fields(loss))


CONTRACTIONS = {
    "two samples": lambda w, x: x @ x.T,
    "a square": lambda w, x: x**2,
    "a flat product": lambda w, x: jnp.vdot(x, x),
    "a reconstruction": lambda w, x: jnp.square(x - x @ w.T @ w),
    "a choice": lambda w, x: lax.cond(jnp.sum(w * w) > 1, lambda: w, lambda: x) * x,
    "a later turn": lambda w, x: twice(lambda s: (s[1], x), (w, w))[0] * x,
    "a stack": lambda w, x: lax.scan(lambda s, row: (row, s), w[0], x)[1] * x,
}


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_a_loss_that_contracts_two_samples_needs_more_than_fields(name):
    with pytest.raises(NotProved, match=r"test_symmetry.py:\d+ multiplies a sample by a sample"):
        of_fields(lambda w, x, a: jnp.sum(CONTRACTIONS[name](w, x)) * jnp.sum(x @ w.T))


@pytest.mark.slow
def test_random_losses_that_are_proved_on_fields_have_the_literal_gradient():
    outcomes = []

    def loss_of(lines):
        def loss(w, x, a):
            arrays = [a, x @ w.T, x, w]
            for operation, i, j in lines:
                p, q = arrays[-1 - i % len(arrays)], arrays[-1 - j % len(arrays)]
                arrays.append(OPERATIONS[operation](p, q))
            return sum(jnp.sin(array @ w.T).sum() for array in arrays[2:])

        return loss

    @settings(max_examples=4, derandomize=True, deadline=None, database=None)
    @given(st.lists(lines, min_size=4, max_size=6))
    def check(candidates):
        kept = []
        for line in candidates:
            with contextlib.suppress(NotProved):
                rewritten = of_fields(loss_of([*kept, line]))
                kept.append(line)
        outcomes.append(len(kept))
        if kept:
            assert_rebuilt(loss_of(kept), rewritten)

    check()
    assert sum(outcomes) > 5
