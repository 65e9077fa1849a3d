"""A JAX program is known by its trace, and programs of one form are proved and compiled once."""

import argparse
import functools
import json
import sys
import textwrap

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from support import script

import spikesim as ss
from spikesim._engines.jax import sharing
from spikesim._model.jax_model import jax_settings
from spikesim._model.jax_trace import Trace
from spikesim._run.stages import stage_of
from spikesim._spec.description import describe, differences, label
from spikesim._sweep.axes import key_of
from spikesim._sweep.tasks import pickled

slow = pytest.mark.slow
SHRINK = 1.0


def square(params, batch):
    return jnp.mean((batch.features @ params["w"][0] - batch.labels) ** 2)


def linear(loss=square, optimizer=None, steps=3, **settings):
    model = ss.JaxModel(loss, 20, teacher="linear", **settings)
    optimizer = optimizer or ss.Optax(optax.sgd(0.01))
    return ss.Simulator(model, ss.Uniform(), optimizer, steps=steps, record=[])


def changes(first, second):
    return "; ".join(differences(describe(first), describe(second)))


def half_square(params, batch):
    """A step of size η multiplies w by 1 − η."""
    return (params["w"] ** 2).sum() / 2


def final_norm(simulator):
    return simulator.run(seed=0).norm_final.item()


def from_source(source, file="first.py"):
    scope = {"__name__": "__main__", "jax": jax, "jnp": jnp}
    exec(compile(textwrap.dedent(source), file, "exec"), scope)
    return linear(scope["loss"])


EDITS = {
    "custom_vjp": """
        link = jax.custom_vjp(lambda x: x)
        link.defvjp(lambda x: (link(x), None), lambda _, slope: (EDIT * slope,))
    """,
    "custom_jvp": """
        link = jax.custom_jvp(lambda x: x)
        link.defjvp(lambda xs, slopes: (link(xs[0]), EDIT * slopes[0]))
    """,
    "argnums": """
        slope = jax.grad(lambda x, y: x**2 * y**3, argnums=int(EDIT > 0))
        link = lambda x: slope(x, x)
    """,
}


@pytest.mark.parametrize("helper", EDITS)
def test_an_edited_derivative_is_another_experiment_and_moved_code_is_not(helper):
    source = textwrap.dedent(EDITS[helper])
    source += "loss = lambda params, batch: link((batch.features @ params['w'][0]).mean()) ** 2"
    first = from_source(source.replace("EDIT", "1.0"))
    moved = from_source("\n\n" + source.replace("EDIT", "1.0").replace("link", "g"), "second.py")
    assert first.to_json() == moved.to_json()
    assert "model.loss" in changes(first, from_source(source.replace("EDIT", "-1.0")))


def test_an_edit_that_only_the_runs_own_batch_meets_is_another_experiment():
    def simulator(factor):
        return linear(lambda p, b: square(p, b) * (factor if len(b.labels) == 1 else 1.0))

    assert "in model.loss, the gradient has changed" in changes(simulator(2.0), simulator(3.0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda c: linear(params=lambda key: {"a": c * jax.random.normal(key)}),
        lambda c: linear(metrics=lambda p, b: {"scaled": c * square(p, b)}),
        lambda c: linear(lambda p, b: square(p, b) * jax.random.normal(jax.random.key(int(c)))),
        lambda c: linear(
            lambda p, b: (
                square(p, b) * jax.pure_callback(lambda: c, jnp.zeros(()), vmap_method="sequential")
            )
        ),
        lambda c: linear(optimizer=ss.Optax(optax.sgd(optax.exponential_decay(0.1, 5, 1 / c)))),
        lambda c: linear(optimizer=ss.Optax(optax.multi_transform({0: optax.sgd(c)}, {"w": 0}))),
    ],
    ids=["params", "metrics", "key", "callback", "exponential_decay", "multi_transform"],
)
def test_another_constant_is_another_experiment_with_another_label(make):
    first, again, other = make(2.0), make(2.0), make(3.0)
    assert first.to_json() == again.to_json()
    assert changes(first, other) and label(first) != label(other)


def test_optimizers_and_models_can_label_a_sweeps_cells():
    decays = [optax.sgd(optax.exponential_decay(0.1, 5, rate)) for rate in (0.5, 0.9)]
    schedules = [optax.sgd(lambda t: 1 / (1 + t)), optax.sgd(lambda t: 1 / (2 + t))]
    losses = [lambda p, b: 2 * square(p, b), lambda p, b: 3 * square(p, b)]
    models = [ss.JaxModel(loss, 20, teacher="linear") for loss in losses]
    values = [*decays, *map(ss.Optax, decays + schedules), *models]
    assert len(set(map(key_of, values))) == len(values)
    assert label(attrs.evolve(models[0], d=30).loss) == label(models[0].loss)


@slow
def test_a_run_resumes_when_a_setting_that_the_loss_never_reads_has_grown(tmp_path):
    def loss(params, batch, cfg):
        return cfg.scale * square(params, batch)

    def run(**settings):
        args = argparse.Namespace(**settings)
        sim = linear(functools.partial(loss, cfg=args), steps=args.steps)
        return sim.run(seed=0, out=tmp_path / "run.nc", if_exists="resume")

    run(scale=0.5, steps=3)
    assert run(scale=0.5, steps=6).steps_done == 6
    with pytest.raises(ss.SpikesimError, match=r"model\.loss"):
        run(scale=0.7, steps=6)


@slow
def test_schedules_in_a_list_keep_their_own_rates_also_on_a_worker():
    optimizers = [ss.Optax(optax.sgd(lambda t: lr / (1 + t))) for lr in (0.25, 0.5)]  # noqa: B023
    optimizers += pickled(optimizers).loaded()
    norms = [final_norm(linear(half_square, optimizer, steps=2)) for optimizer in optimizers]
    np.testing.assert_allclose(norms, [0.75 * 0.875, 0.5 * 0.75] * 2)


def with_own_rule(function):
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda x: (wrapped(x), None), lambda _, slope: (function(slope),))
    return wrapped


@slow
@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint, with_own_rule])
def test_a_helper_reads_the_value_that_it_had_when_the_model_was_built(wrap, monkeypatch):
    helper, models = wrap(lambda x: SHRINK * x), []
    for value in 0.25, 0.5, 0.75:
        monkeypatch.setattr(sys.modules[__name__], "SHRINK", value)
        with jax_settings():
            helper(jnp.zeros(()))  # which fills JAX's cache
        models.append(ss.JaxModel(lambda p, b: helper(half_square(p, b)), 20, teacher="linear"))
    models = models[:2] + pickled(models[:2]).loaded()
    norms = [final_norm(ss.Simulator(m, ss.Uniform(), ss.SGD(1.0), steps=1)) for m in models]
    np.testing.assert_allclose(norms, [0.75, 0.5] * 2)


def test_a_value_that_cannot_be_copied_is_refused_by_name_once_it_has_changed():
    class Config:
        rate = 0.1

        @staticmethod
        @jax.jit
        def scaled(x):
            return Config.rate * x

    optimizer = ss.Optax(optax.sgd(lambda t: Config.scaled(1.0)))
    model = ss.JaxModel(lambda p, b: Config.scaled(square(p, b)), 20, teacher="linear")
    Config.rate = 0.2
    with pytest.raises(ss.SpikesimError, match="Optax's `transformation` no longer computes"):
        linear(optimizer=optimizer)
    for make in (lambda: model), (lambda: attrs.evolve(model, d=30)):
        with pytest.raises(ss.SpikesimError, match="`loss` no longer computes"):
            ss.Simulator(make(), ss.Uniform(), ss.SGD(0.1), steps=1)


@slow
def test_injected_hyperparameters_are_in_the_file_and_the_summary(tmp_path):
    def simulator(rate):
        sgd = optax.inject_hyperparams(optax.sgd)(rate, momentum=optax.linear_schedule(0.9, 0.5, 9))
        return linear(optimizer=ss.Optax(optax.chain(optax.clip_by_global_norm(1.0), sgd)))

    simulator(0.0125).run(seed=0, out=tmp_path / "run.nc")
    ds = ss.load(tmp_path / "run.nc")
    stored = json.loads(ds.experiment)["settings"]["optimizer"]["settings"]["transformation"]
    assert stored["hyperparameters"] == {"learning_rate": 0.0125, "momentum": "schedule from 0.9"}
    assert "learning_rate=0.0125" in ds.optimizer.item()
    assert "learning_rate=0.0125" in str(ss.summary(ds))
    swept = ss.sweep(lambda rate: simulator(rate / 10), {"rate": [1, 2]}, seed=0)
    assert "learning_rate=0.2," in str(ss.summary(swept))
    assert "learning_rate was 0.0125 and is now 0.5" in changes(simulator(0.0125), simulator(0.5))


def test_a_trace_runs_with_the_constants_of_another_of_its_form():
    def function(a, b):
        def apply(x):
            x = jax.lax.scan(lambda y, row: (a * y + row, y), x, b)[1].sum()
            x = jax.lax.while_loop(lambda y: y < 40 * a, lambda y: y + a, x)
            x = jax.lax.cond(x > 70, jax.jit(lambda y: y / a), jax.checkpoint(lambda y: y - a), x)
            return [x, jnp.linalg.solve(jnp.diag(b), b + x)]

        return apply

    with jax_settings():
        functions = function(1.5, np.array([1.0, 2.0])), function(2.5, np.array([3.0, 5.0]))
        first, second = (Trace(f, [np.zeros(())]) for f in functions)
        assert first.form == second.form and first.digest != second.digest
        got, expected = (
            jax.jit(f)(*arrays)
            for f, arrays in [(first, (0.5, *second.constants)), (functions[1], (0.5,))]
        )
    np.testing.assert_allclose(np.hstack(got), np.hstack(expected), rtol=1e-14)


TUNED = """
import jax.numpy as jnp, numpy as np, optax, spikesim as ss

def build(rate, engine="auto"):
    weights = np.array([1.0, 1 + rate])
    def loss(params, batch):
        errors = batch.features @ params["w"][0] - batch.labels
        return jnp.mean(weights * errors**2) + rate * (params["w"] ** 2).sum()
    model = ss.JaxModel(loss, 20, teacher="linear", params={"unused": rate})
    optimizer = ss.Optax(optax.sgd(rate, momentum=0.5 + rate), batch=2)
    observers = [ss.TestLoss(), ss.Parameters()]
    return ss.Simulator(
        model, ss.Uniform(), optimizer, steps=30, observers=observers, record=[], engine=engine
    )
"""


@pytest.fixture
def work(monkeypatch):
    """A list that gains an entry for each compilation and each proof."""
    done, prove = [], sharing.prove

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            done.append(details)

    monkeypatch.setattr(sharing, "prove", lambda *a, **k: done.append("proof") or prove(*a, **k))
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield done
    jax.monitoring.unregister_event_duration_listener(listen)


@slow
@pytest.mark.usefixtures("optimised_xla")
def test_other_constants_need_no_proof_or_compilation_and_give_the_bits_of_a_fresh_process(
    work, tmp_path
):
    exec(TUNED, scope := {"__name__": "__main__"})
    build = scope["build"]
    first = build(0.01).run(2, seed=0)
    assert "proof" in work and len(set(map(str, work))) > 1
    work.clear()
    shared = build(0.02).run(2, seed=0)
    ss.sweep(build, {"rate": [0.003, 0.004]}, replicas=2, seed=0)
    assert not work
    assert (shared.param_unused_final == 0.02).all() and (shared.norm != first.norm).any()
    script(f"{TUNED}\nbuild(0.02).run(2, seed=0, out={str(tmp_path / 'fresh.nc')!r})")
    xr.testing.assert_equal(fresh := ss.load(tmp_path / "fresh.nc"), shared)
    assert fresh.experiment == shared.experiment


@slow
def test_a_search_over_rates_compiles_no_more_than_one_run(work):
    def build(d, rate):
        model = ss.JaxModel(square, d, teacher="linear")
        passage = ss.FirstPassage(0.5, stop=True)
        optimizer = ss.Optax(optax.sgd(rate))
        return ss.Simulator(model, ss.Uniform(), optimizer, steps=300, observers=[passage])

    build(20, 0.01).run(4, seed=0)
    work.clear()
    ss.sample_complexity(build, {"d": [20]}, tune={"rate": (3e-3, 3e-2)}, replicas=8, seed=0)
    assert not work


@pytest.mark.parametrize(
    ("penalty", "symmetric", "other"),
    [(lambda w, c: ((w + c) ** 2).sum(), 0.0, 0.5), (lambda w, c: (w**c).sum(), 2, 4)],
    ids=["zero", "exponent"],
)
def test_a_proof_that_needs_a_constants_value_is_not_shared(penalty, symmetric, other):
    def engine(value):
        return stage_of(linear(lambda p, b: square(p, b) + penalty(p["w"], value))).engine.name

    assert list(map(engine, [symmetric, other, symmetric])) == ["reduced", "dense", "reduced"]


@slow
def test_a_loop_that_holds_the_covariance_is_not_shared_with_another_law():
    """With a spike on the target, a preconditioned step is on average the same at any strength."""

    def run(lam):
        sim = linear(optimizer=ss.SGD(0.5, batch=2000, precondition=True), steps=1, lam=lam, eta=1)
        return attrs.evolve(sim, engine="dense").run(seed=0).overlap_final.item()

    # It lands on the target, but for noise of about √(2/2000) times the distance.
    np.testing.assert_allclose([run(1.0), run(9.0)], 1, atol=0.2)


def test_what_is_shared_is_bounded():
    made = []
    for key in *range(sharing.MOST_KEPT + 1), sharing.MOST_KEPT, 0:
        sharing.shared(("a test", key), lambda key=key: made.append(key))
    assert made == [*range(sharing.MOST_KEPT + 1), 0]
