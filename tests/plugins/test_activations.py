"""Someone else's activation runs like a built-in."""

import math
import pickle
import types

import attrs
import numpy as np
import pytest
from scipy import interpolate, special
from support import large_steps, small

from spikesim import (
    Activation,
    Loss,
    Model,
    SpikesimError,
    SpikesimWarning,
    StudentNoise,
    Teacher,
    load,
    testing,
)
from spikesim._compile.user_functions import compile_function, evaluate_at
from spikesim._spec.description import describe

SCALE = 1.0
CONFIG = types.ModuleType("config")
CONFIG.scale = 1.0


def cube(x):
    return x * x * x


def leaky(slope):
    def f(x):
        if x > 0:
            return x
        return slope * x

    return f


def path_of(activation, **changes):
    return small(model=Model(activation, 20, 1.0, 0.6), steps=50, **changes).run(9, seed=0).m1


@pytest.mark.slow
@large_steps
@pytest.mark.parametrize("engine", ["reduced", "dense"])
@pytest.mark.parametrize(
    ("built_in", "f", "df"),
    [
        ("hermite3", lambda x: cube(x) - 3 * x, lambda x: 3 * x**2 - 3),
        ("tanh", np.tanh, None),
        ("gelu", lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2, None),
        ("leaky_relu:slope=0.2", leaky(0.2), None),
        ("relu", lambda x: np.where(x > 0, x, 0), lambda x: 1 if x > 0 else 0),
        ("softplus", lambda x, one=1: np.log(one + np.exp(x)), None),
    ],
    ids=["helper", "ufunc", "math", "closure and branch", "where", "default argument"],
)
def test_it_follows_the_built_ins_path(built_in, f, df, engine):
    own = Activation("own", f, df)
    assert not isinstance(compile_function(own), str)
    np.testing.assert_allclose(
        path_of(own, engine=engine), path_of(built_in, engine=engine), atol=1e-7
    )


def test_derived_slopes_are_accurate_right_up_to_kinks_and_jumps():
    activation = Activation("steps", lambda x: math.sin(x) + abs(x - 1) + (2.0 if x > 0 else 0.0))
    near = np.array([1e-12, 1e-9, 3e-6, 7e-6, 1e-5, 1e-3, 0.4])
    x = np.concatenate([near, -near, 1 + near[1:], 1 - near[1:], [30.0]])
    expected = np.cos(x) + np.sign(x - 1)
    np.testing.assert_allclose(activation.derivative(x), expected, atol=1e-9)
    compiled = evaluate_at(*compile_function(activation), x)[1]
    np.testing.assert_allclose(compiled, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("f", "df", "message"),
    [
        (math.sin, lambda x: 1.001 * math.cos(x), "df is not the derivative.*At x = 0.027"),
        (abs, lambda x: math.copysign(1, x) if x < 5 else 0, "At x = 5.027.* gives 0.* is 1"),
        (lambda x: np.sqrt(x), None, "'mine' returns NaN at x = -0.035"),
        (math.log, None, "'mine' fails at x = -0.035.*ValueError"),
        (lambda x: [x, x], None, "must return a real number"),
        (3, None, "must be functions"),
    ],
)
def test_a_faulty_function_is_refused_with_the_place(f, df, message):
    with pytest.raises(SpikesimError, match=message):
        Activation("mine", f, df)


def test_a_function_that_misreads_arrays_is_called_point_by_point():
    relu = Activation("relu", lambda x: np.max(np.append(x, 0)))
    assert list(relu([-1.0, 2.0])) == [0, 2]


@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_what_numba_cannot_compile_runs_with_one_warning(engine):
    erf = Activation("scipy's", lambda x: special.erf(x))
    with pytest.warns(
        SpikesimWarning, match="scipy's.*slower.*numba cannot compile.*erf"
    ) as caught:
        path = path_of(erf, engine=engine)
    assert len(caught) == 1
    np.testing.assert_allclose(path, path_of("erf", engine=engine), atol=1e-8)
    with pytest.raises(AssertionError, match="cannot compile"):
        testing.check_activation(erf)
    testing.check_activation(erf, compiles=False)


@large_steps
def test_an_exception_in_python_is_reported_and_loses_nothing(tmp_path):
    grid = np.linspace(-9, 9, 200)
    table = interpolate.interp1d(grid, np.tanh(grid))
    sim = small(model=Model(Activation("table", table), 20, 7.0, 1.0), steps=10**6, record=[9])
    with pytest.raises(SpikesimError, match=r"activation 'table' failed.*interpolation") as caught:
        sim.run(2, seed=0, out=tmp_path / "run.nc")
    kept = load(tmp_path / "run.nc")
    assert kept.identical(caught.value.dataset) and (kept.status == "unfinished").all()
    again = attrs.evolve(sim, steps=int(kept.steps_done[0])).run(1, seed=0)
    assert again.m1_final[0] == kept.m1_final[0]


@pytest.mark.slow
def test_a_changed_variable_never_runs_stale_code(monkeypatch):
    table = np.ones(1)

    def f(x):
        return math.tanh(SCALE * CONFIG.scale * table[0] * x)

    first = Activation("scaled", f)
    finals = [path_of(first)[0, -1].item()]
    for change in (
        lambda: monkeypatch.setitem(globals(), "SCALE", 2.0),
        lambda: monkeypatch.setattr(CONFIG, "scale", 0.25),
        lambda: table.fill(2.0),
    ):
        change()
        finals.append(path_of(Activation("scaled", f))[0, -1].item())
        assert path_of(first)[0, -1] == finals[0]
    assert len(set(finals[:3])) == 3 and finals[3] == finals[0]


def test_the_same_function_is_compiled_once():
    first, second = (compile_function(Activation("f", leaky(0.2))) for _ in range(2))
    assert first is second is not compile_function(Activation("f", leaky(0.3)))


def test_the_fingerprint_sees_tiny_and_distant_changes_but_not_rounding():
    def same(f, g):
        return len({describe(Activation("f", each))["fingerprint"] for each in (f, g)}) == 1

    assert same(math.tanh, lambda x: math.sinh(x) / math.cosh(x))
    assert not same(lambda x: 1e-20 * x, lambda x: 2e-20 * x)
    assert not same(lambda x: min(x, 10), lambda x: min(x, 20))


@pytest.mark.filterwarnings("ignore:.*runs in Python")
def test_a_function_may_change_its_argument():
    def shifted(x):
        x -= 0.5
        return special.erf(x)

    expected = path_of(Activation("pure", lambda x: math.erf(x - 0.5)))
    np.testing.assert_allclose(path_of(Activation("in place", shifted)), expected, atol=1e-8)


def test_a_staircase_is_said_to_have_no_gradient():
    with pytest.warns(SpikesimWarning, match="'stairs' is flat between its jumps"):
        path_of(Activation("stairs", lambda x: math.floor(100 * x) / 100))


@pytest.mark.parametrize(
    ("base", "name"),
    [
        *((Activation, name) for name in ("__call__", "derivative", "f", "df", "coefficients")),
        *((Loss, name) for name in ("__call__", "derivative", "f")),
        (Teacher, "__call__"),
        (Teacher, "link"),
        (StudentNoise, "std"),
    ],
)
def test_a_subclass_whose_methods_would_be_ignored_is_refused(base, name):
    method = {name: lambda self, x: x}
    for bases, members in ((base,), method), ((type("Mixin", (), method), base), {}):
        with pytest.raises(SpikesimError, match=f"would ignore Own.{name}"):
            type("Own", bases, members)


def test_a_subclass_may_hand_its_own_method_to_the_constructor():
    class Cube(Activation):
        def __init__(self):
            super().__init__("cube", self.value)

        def value(self, x):
            return x**3

    assert pickle.loads(pickle.dumps(Cube())).derivative(2) == pytest.approx(12)


def test_a_family_compiles_once_and_each_member_keeps_its_own_numbers():
    def captured(beta, gain=1.5):
        return Activation("swish", lambda x: gain * x / (1 + math.exp(-beta * x)))

    def by_default(beta):
        return Activation("line", lambda x, beta=beta: beta * x, lambda x, beta=beta: beta)

    x = np.linspace(-3, 3, 21)
    for family, values in (captured, [0.7, 1.0, 2.5]), (by_default, [-2, 3, 40]):
        members = [family(value) for value in values]
        compiled = [compile_function(member) for member in members]
        assert len({each.address for each in compiled}) == 1
        for member, each in zip(members, compiled, strict=True):
            np.testing.assert_allclose(
                evaluate_at(*each, x), [member(x), member.derivative(x)], atol=1e-9
            )
