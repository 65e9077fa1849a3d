"""Other libraries' trees and optimizers run as they are, and mistakes are named."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax_models import deep, deep_loss
from support import script

import spikesim as ss

SGD = ss.Optax(optax.sgd(0.1))
MIX, HEAD = np.array([[1.0, 0.5], [-0.5, 2.0]]), np.array([0.5, -0.25])


class Top(NamedTuple):
    mix: object
    head: object


def simulator(model, optimizer=SGD, **options):
    options = {"steps": 4, "record": [], "observers": [ss.Parameters()]} | options
    return ss.Simulator(model, ss.Uniform(), optimizer, **options)


def with_top(params, top, d=10**9):
    """A first layer, and then `top(params, hidden)`."""

    def loss(params, batch):
        return jnp.mean((top(params, jnp.tanh(batch.features @ params["w"].T)) - batch.labels) ** 2)

    return ss.JaxModel(loss, d, 2, params=params, teacher="tanh")


def named_tuple():
    def top(params, hidden):
        assert type(params["small"]) is Top
        return jnp.tanh(hidden @ params["small"].mix) @ params["small"].head

    return with_top(Top(MIX, HEAD), top), "small_mix"


def haiku_names():
    def top(params, hidden):
        return jnp.tanh(hidden @ params["mlp/~/linear_0"]["w"]) @ params["mlp/~/linear_1"]["w"]

    tree = {"mlp/~/linear_0": {"w": MIX}, "mlp/~/linear_1": {"w": HEAD}, "absent": None}
    return with_top(tree, top), "mlp_linear_0_w"


def equinox_module():
    class Module(eqx.Module):
        mix: object
        head: object
        activation: object

        def __call__(self, hidden):
            return self.activation(hidden @ self.mix) @ self.head

    arrays, static = eqx.partition(Module(MIX, HEAD, jnp.tanh), eqx.is_array)
    return with_top(arrays, lambda p, hidden: eqx.combine(p["small"], static)(hidden)), "small_mix"


@pytest.fixture(scope="module")
def with_a_dict():
    model = with_top({"a": MIX, "b": HEAD}, lambda p, hidden: jnp.tanh(hidden @ p["a"]) @ p["b"])
    return simulator(model).run(2, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("build", [named_tuple, haiku_names, equinox_module])
def test_any_tree_trains_as_a_dict_does_and_resumes(build, with_a_dict, tmp_path):
    (model, name), path = build(), tmp_path / "run.nc"
    simulator(model, steps=2).run(2, seed=0, out=path)
    ds = simulator(build()[0]).run(2, out=path, if_exists="resume")
    assert ds.engine == "reduced" and not np.allclose(with_a_dict.param_a_final, MIX)
    np.testing.assert_allclose(ds[f"param_{name}_final"], with_a_dict.param_a_final, rtol=1e-12)


def test_a_tree_with_other_values_is_another_experiment():
    one, other = (with_top(Top(1.0, x), lambda p, h: h[:, 0] * p["small"].head) for x in (1, 2))
    assert simulator(one).to_json() != simulator(other).to_json()


def test_names_that_would_be_alike_stay_distinct():
    params = {"a/b": 1.0, "a_b": 2.0, "a": {"c": 3.0}, "a_c": 4.0, "a_b_2": 5.0}
    ds = simulator(with_top(params, lambda _, hidden: hidden[:, 0])).run(seed=0)
    finals = {k: v.item() for k, v in ds.items() if k.startswith("param") and k.endswith("_final")}
    expected = {"a_b_3": 1, "a_b": 2, "a_c": 3, "a_c_2": 4, "a_b_2": 5}
    assert finals == {f"param_{name}_final": value for name, value in expected.items()}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"a": "text"}, r"params\['a'\] is a str"),
        (Top(MIX, jnp.tanh), r"params\.head is a"),
        (lambda key: {"a": key}, r"params\['a'\] is an array of key"),
        ({"a": [1j]}, "must be real"),
        ({"a": [[1.0, 2.0], [3.0]]}, "params failed"),
        ({1: 1.0}, "must be text"),
        (lambda key: [jnp.zeros(10**7)] * 1000, "10,000,000,000 numbers in all"),
    ],
)
def test_params_that_cannot_be_trained_are_refused(params, message):
    with pytest.raises(ss.SpikesimError, match=message):
        deep(params=params)


def sam(**options):
    ascent = optax.chain(optax.contrib.normalize(), optax.sgd(0.01))
    return optax.contrib.sam(optax.sgd(0.1), ascent, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda: optax.lars(0.1),
        lambda: optax.apply_if_finite(optax.MultiSteps(optax.sgd(0.1), 2), 3),
        lambda: optax.chain(optax.clip_by_global_norm(1.0), sam()),
    ],
    ids=["LARS", "MultiSteps if finite", "SAM"],
)
def test_a_symmetric_optimizer_runs_at_any_d(build):
    ds = simulator(deep(10**12), ss.Optax(build())).run(seed=0)
    assert ds.engine == "reduced" and ds.status == "completed"
    assert not np.allclose(ds.param_head_final, 0.5, rtol=1e-9)


def test_multi_steps_sums_in_float64_and_the_users_object_is_left_alone():
    steps = optax.MultiSteps(optax.sgd(1.0), 2)
    model = ss.JaxModel(lambda params, batch: params["a"] / 3, 5, params={"a": 0.0})
    ds = simulator(model, ss.Optax(steps)).run(seed=0)
    assert ds.param_a_final.item() == pytest.approx(-2 / 3, rel=1e-14)
    assert steps.init(jnp.zeros(1)).acc_grads.dtype == steps._accumulator_dtype == np.float32


def test_sam_that_takes_its_own_gradients_is_refused_for_that():
    with pytest.raises(ss.SpikesimError, match="grad_fn must be provided"):
        simulator(deep(), ss.Optax(sam(opaque_mode=True)))


def test_frozen_weights_run_on_short_vectors():
    def loss(params, batch):
        return deep_loss(params | {"w": jax.lax.stop_gradient(params["w"])}, batch)

    model = ss.JaxModel(loss, 1000, 2, params={"mix": MIX, "head": HEAD}, teacher="tanh")
    ds = simulator(model).run(seed=0)
    assert ds.engine == "reduced"
    np.testing.assert_allclose(ds.overlap_final, ds.overlap[:, 0], rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "penalty",
    [
        lambda w: jnp.sum(w**2.0),
        lambda w: jnp.vdot(w, w),
        lambda w: jnp.sum(jnp.linalg.solve(w @ w.T, w) * (w @ w.T @ w)),
    ],
    ids=["power", "vdot", "solve"],
)
def test_a_squared_norm_in_any_spelling_shrinks_the_weights_at_any_d(penalty):
    ds = simulator(ss.JaxModel(lambda p, batch: penalty(p["w"]), 10**12, 2)).run(seed=0)
    np.testing.assert_allclose(ds.norm_final, 0.8**4, rtol=1e-12)


@pytest.mark.slow
def test_the_loss_may_hold_a_key(tmp_path):
    def build(seed):
        key = jax.random.key(seed)
        return simulator(
            with_top({"a": None}, lambda _, hidden: hidden @ jax.random.normal(key, (2,)))
        )

    assert build(0).run(seed=0, out=tmp_path / "run.nc").status == "completed"
    with pytest.raises(ss.SpikesimError, match="loss"):
        build(1).run(out=tmp_path / "run.nc", if_exists="resume")


def calling_back(function, **options):
    def top(params, hidden):
        like, argument = jax.ShapeDtypeStruct((), np.float32), jax.lax.stop_gradient(hidden[0, 0])
        return hidden[:, 0] * jax.pure_callback(function, like, argument, **options)

    return simulator(with_top(None, top, d=20))


def test_a_callback_runs_or_says_what_is_wrong():
    working = calling_back(lambda x: np.float32(np.cos(x)), vmap_method="sequential")
    assert working.run(seed=0).status == "completed"
    with pytest.raises(ss.SpikesimError, match="vmap_method='sequential'"):
        calling_back(np.cos)


@pytest.mark.slow
def test_a_callbacks_own_error_is_named():
    """In a process of its own, since JAX raises the error again on leaving."""
    code = """
        import jax, spikesim as ss

        def loss(params, batch):
            like = jax.ShapeDtypeStruct((), "float32")
            c = jax.pure_callback(lambda x: 1 // 0, like, batch.labels, vmap_method="sequential")
            return c * (params["w"] ** 2).sum()

        model = ss.JaxModel(loss, 5, teacher="tanh")
        try:
            ss.Simulator(model, ss.Uniform(), ss.SGD(0.1), steps=2).run(seed=0)
        except ss.SpikesimError as error:
            print(error)
    """
    assert "failed in JAX: ZeroDivisionError" in script(code).stdout


def test_a_scripts_strict_settings_leave_the_engine_alone():
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.transfer_guard("disallow"),
        jax.disable_jit(),
        jax.debug_nans(True),
        pytest.warns(ss.SpikesimWarning, match="blew up"),
    ):
        ds = simulator(with_top(None, lambda _, hidden: jnp.log(hidden[:, 0]))).run(8, seed=0)
        assert jax.config.jax_numpy_rank_promotion == "raise"
    assert (ds.status == "diverged").any()
