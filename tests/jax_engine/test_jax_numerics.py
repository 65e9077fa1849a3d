"""Optimizers and losses that a careless engine would get wrong without a word, or hang on."""

from concurrent.futures import ThreadPoolExecutor

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from jax_models import simulator, smallest_p
from optax.contrib import schedule_free_eval_params as eval_params
from scipy import stats
from support import script

import spikesim as ss
from spikesim._engines.jax.engine import JaxEngine
from spikesim._engines.jax.program import program_of
from spikesim._model.jax_model import jax_settings
from spikesim._run import pacing
from spikesim._run.stages import stage_of

slow = pytest.mark.slow
BILLION = 10**9


def bowl(params, batch):
    """It reads no sample, so a literal loop can take the very same steps."""
    return ((params["w"] ** 2).sum() - params["b"]) ** 2 + params["b"]


def regression(params, batch):
    return jnp.mean((batch.features @ params["w"][0] - batch.labels) ** 2)


BOWL = ss.JaxModel(bowl, 1000, params={"b": 0.0}, teacher="linear")
SLOPE = ss.JaxModel(lambda params, batch: -params["b"], 3, params={"b": 0.0})
REGRESSION = ss.JaxModel(regression, 30, teacher="linear", noise=0.5)


def on(model, transformation, steps=6, **options):
    options = {"observers": [ss.Parameters()], "record": []} | options
    return ss.Simulator(model, ss.Uniform(), ss.Optax(transformation), steps=steps, **options)


def assert_as_the_literal_loop(transformation, judged=lambda state, params: params):
    ds = on(BOWL, transformation).run(2, seed=0)
    with jax.enable_x64(True):
        params = {"w": jnp.eye(1, 1000), "b": jnp.zeros(())}
        state = transformation.init(params)
        for _ in range(6):
            value, slopes = jax.value_and_grad(bowl)(params, None)
            update = optax.with_extra_args_support(transformation).update
            changes, state = update(slopes, state, params, value=value)
            params = optax.apply_updates(params, changes)
        params = jax.tree.map(np.asarray, judged(state, params))
    assert ds.engine == "reduced"
    np.testing.assert_allclose(ds.param_b_final, params["b"], rtol=1e-11)
    np.testing.assert_allclose(ds.norm_final, np.linalg.norm(params["w"]), rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        optax.sgd,
        optax.inject_hyperparams(optax.sgd),
        lambda rate: optax.apply_if_finite(optax.sgd(rate), 3),
        lambda rate: optax.MultiSteps(optax.sgd(rate), 1),
        lambda rate: optax.chain(optax.sgd(rate), optax.contrib.reduce_on_plateau()),
    ],
    ids=["plain", "injected", "if_finite", "multi_steps", "plateau"],
)
def test_a_schedule_is_right_before_and_beyond_two_to_the_31(wrap):
    falling = optax.linear_schedule(1.0, 0, 3 * BILLION)
    halved = optax.piecewise_constant_schedule(1.0, {2**31 + 2: 0.5})
    transformation = wrap(lambda t: falling(t) * halved(t))
    program = program_of(stage_of(on(SLOPE, transformation)).experiment)
    with jax_settings():
        update, w = jax.jit(program.function("update", True)), np.ones((1, 3))
        for first in 0, 2**31 - 2:
            carried = program.function("start", True)(w, np.zeros(()))
            for k, before in enumerate(update(*carried, 0.0, 0 * w, -1.0, 0)):
                if before.dtype == np.int64 and before == 1:  # a count of the steps
                    carried[k] += first
            for step in range(first, first + 6):
                before, carried = carried[1], update(*carried, -1.0 - step, 0 * w, -1.0, step)
                rate = (1 - step / 3e9) * (0.5 if step >= 2**31 + 2 else 1)
                assert float(carried[1] - before) == pytest.approx(rate, rel=1e-12)


def noisy(first_key, key_at):
    def update(slopes, state, params):
        key, count = state
        return slopes | {"b": jax.random.normal(key_at(key, count))}, (key, count + 1)

    return optax.GradientTransformation(lambda params: (first_key, 0), update)


@slow
def test_a_key_without_a_type_gives_each_replica_and_seed_its_own_noise():
    sim = on(SLOPE, noisy(jax.random.PRNGKey(0), jax.random.fold_in), steps=4)
    ends = np.concatenate([sim.run(100, seed=seed).param_b_final for seed in (0, 1)])
    assert len(set(ends)) == 200
    assert stats.kstest(ends / 2, "norm").pvalue > 1e-3 > stats.kstest(ends, "norm").pvalue


def test_a_pair_of_words_that_is_no_key_is_left_alone():
    fixed = noisy(np.zeros(2, np.uint32), lambda *_: jax.random.key(0))
    assert not program_of(stage_of(on(SLOPE, fixed)).experiment).keys


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: on(SLOPE, noisy((), lambda _, t: jax.random.fold_in(jax.random.key(0), t))),
            "key that is not in its state",
        ),
        (
            lambda: on(REGRESSION, optax.contrib.dpsgd(0.1, 1.0, 0.0, 0)),
            r"params\['w'\] has the shape \(30,\), and not \(1, 30\)",
        ),
        (
            lambda: on(attrs.evolve(BOWL, params={"b": 0.0, "b_final": 1.0}), optax.sgd(0.1)),
            "needs the name 'param_b_final' for param_b",
        ),
        (
            lambda: on(
                attrs.evolve(BOWL, params={"b": 0.0, "a": [1.0], "a_index": 1.0}), optax.sgd(0.1)
            ),
            "needs the name 'param_a_index' for param_a",
        ),
    ],
)
def test_what_has_no_right_answer_is_refused(make, message):
    with pytest.raises(ss.SpikesimError, match=message):
        make()


@slow
def test_a_vector_that_the_optimizer_never_uses_spoils_no_other():
    def update(slopes, state, params):
        unused = [slopes["w"] * factor for factor in (jnp.nan, jnp.inf, 1e200)]
        return jax.tree.map(lambda slope: -0.01 * slope, slopes), unused

    assert_as_the_literal_loop(optax.GradientTransformation(lambda p: [0 * p["w"]] * 3, update))


@slow
def test_a_state_that_starts_as_integers_comes_to_hold_floats():
    def update(slopes, state, params):
        return jax.tree.map(lambda g: -0.01 * (1 + state[0]) * g, slopes), (*state[1:], slopes["b"])

    assert_as_the_literal_loop(optax.GradientTransformation(lambda params: (0, 0, 0), update))


@slow
@pytest.mark.parametrize("is_masked", [False, True])
def test_a_schedule_free_optimizer_is_measured_at_its_evaluation_point(is_masked):
    free, judged = optax.contrib.schedule_free(optax.sgd(0.05), 0.05), eval_params
    if is_masked:
        free = optax.partition({"w": free, "b": optax.sgd(0.1)}, {"w": "w", "b": "b"})

        def judged(state, params):
            state = state.inner_states["w"].inner_state
            return params | {"w": eval_params(state._replace(z=state.z["w"]), params["w"])}

    assert_as_the_literal_loop(free, judged)


@slow
def test_the_test_loss_has_one_law_over_time_on_both_engines():
    def changes(engine):
        options = {"observers": [ss.TestLoss()], "record": [1], "engine": engine}
        ds = on(REGRESSION, optax.sgd(1e-4), steps=2, **options).run(100, seed=0)
        return ds.test_loss.diff("step").values

    reduced, dense = changes("reduced"), changes("dense")
    assert smallest_p([reduced], [dense]) > 1e-3 > smallest_p([reduced], [dense / 10])
    # Each is the mean of 1,024 squares, whose own mean is about 2.25.
    assert dense.std() == pytest.approx(2.25 * (4 / 1024) ** 0.5, rel=0.25)


@slow
def test_a_label_beyond_the_logits_is_refused():
    def loss(params, batch):
        logits, labels = batch.features @ params["w"].T, 1 + (batch.labels > 0)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    sim = on(ss.JaxModel(loss, 10**6, 2, teacher="linear"), optax.sgd(0.1))
    with pytest.raises(ss.SpikesimError, match=r"in step .*label outside the range of the logits"):
        sim.run(4, seed=0)
    with pytest.raises(ss.SpikesimError, match=r"that measure it.*label outside the range"):
        attrs.evolve(sim, steps=0, observers=[ss.TestLoss()]).run(4, seed=0)


@slow
def test_a_test_loss_that_overflows_is_infinite_and_no_mistake():
    def loss(params, batch):
        large = jnp.exp(1000 * (params["w"] ** 2).sum())
        return large - large**2

    sim = on(ss.JaxModel(loss, 10, teacher="linear"), optax.sgd(0.1), 0, observers=[ss.TestLoss()])
    assert sim.run(seed=0).test_loss_final == np.inf


@slow
def test_a_model_without_directions_shows_the_weights_that_its_loss_sees():
    class Diagonal(ss.Initializer):
        def vector(self, model, rng):
            return np.eye(4)

    class Trace(ss.Observer):
        def observe_vector(self, model, x, step, state):
            return {"trace": np.trace(x)}

    model = ss.JaxModel(lambda params, batch: (params["w"] - 3 * np.eye(4)).var() * 8, 4, 4)
    seen = [ss.Weights(), Trace()]
    ds = ss.Simulator(model, Diagonal(), ss.SGD(1.0), steps=1, observers=seen).run(3, seed=0)
    expected = [np.eye(4), 3 * np.eye(4) - 0.5]
    np.testing.assert_allclose(ds.weights, [expected] * 3, atol=1e-12)
    np.testing.assert_allclose(ds.trace, [[4, 10]] * 3)


@slow
def test_a_sweep_ends_on_a_plain_pool_and_no_slot_runs_on_made_up_samples():
    code = """
        from concurrent.futures import ProcessPoolExecutor
        import jax, jax.numpy as jnp, optax, xarray as xr
        from spikesim import *

        def loss(params, batch):
            scale = jax.lax.while_loop(lambda s: s < 1, lambda s: 2 * s, (batch.labels**2).sum())
            return jnp.mean((batch.features @ params["w"][0] - batch.labels) ** 2) / scale

        def build(rate):
            model = JaxModel(loss, 100, teacher="linear")
            return Simulator(model, Uniform(), Optax(optax.sgd(rate)), steps=20, record=[])

        here = sweep(build, {"rate": [1e-3, 2e-3]}, replicas=8, seed=0)
        with ProcessPoolExecutor(1) as pool:
            far = sweep(build, {"rate": [1e-3, 2e-3]}, replicas=8, seed=0, executor=pool)
        xr.testing.assert_equal(far, here)
        assert (far.status == "completed").all()
    """
    script(code, timeout=180)


@slow
def test_replicas_stay_in_one_group_however_slow_the_machine(monkeypatch):
    sizes, advance = [], JaxEngine._advance_group

    def counted(self, tracker, state, members, stops):
        sizes.append(len(members))
        advance(self, tracker, state, members, stops)

    monkeypatch.setattr(JaxEngine, "_advance_group", counted)
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 1e-9)
    simulator(steps=300, record=ss.Every(1)).run(64, seed=0)
    assert sizes == [64] * 300


@slow
@pytest.mark.usefixtures("optimised_xla")
def test_bits_do_not_depend_on_where_in_its_group_xla_finds_a_replica(tmp_path, monkeypatch):
    def loss(params, batch):
        return jnp.mean((jnp.tanh(batch.features @ params["w"][0]) - batch.labels) ** 2)

    def drawn(self, *arguments):
        """Which slots round otherwise depends on the compiler, so here all do."""
        batch = original(self, *arguments)
        return batch | {"labels": batch["labels"] * (1 + 1e-14 * np.arange(64)[:, None])}

    original, path = JaxEngine._drawn, tmp_path / "run.nc"
    monkeypatch.setattr(JaxEngine, "_drawn", drawn)
    sim = on(ss.JaxModel(loss, 100, teacher="tanh"), optax.sgd(0.01), steps=100, observers=[])
    whole = sim.run(70, seed=0)
    sim.run(20, seed=0, out=path)
    xr.testing.assert_equal(sim.run(70, seed=0, out=path, if_exists="resume"), whole)
    swept = [
        ss.sweep(lambda k: sim, {"k": [0]}, replicas=70, seed=0, executor=ThreadPoolExecutor(count))
        for count in (1, 3)
    ]
    xr.testing.assert_equal(*swept)
