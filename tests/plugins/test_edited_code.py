"""A user's code is part of the experiment: one file never holds two versions of it."""

import json
import re

import attrs
import cloudpickle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import large_steps, python

from spikesim import SpikesimError, merge, sweep
from spikesim._spec import fingerprint
from spikesim._spec.description import differences

pytestmark = large_steps

SCRIPT = '''
import argparse, functools, math
import attrs
import numpy as np
from spikesim import *

RATE = 0.5
WEIGHTS = np.array([1.0, 2.0])
args = argparse.Namespace(floor=1e-3, out="a.nc")
config = {"power": 2, "steps": 10}
CALLS, LOG, CACHE, COUNTS = 0, [], {}, {"calls": 0, "gain": 1.25}
options = {"decay": 0.375}

def shorten(vector, limit=7.0):
    return vector / max(np.linalg.norm(vector) / limit, 1)

@functools.cache
def cached():
    return 0.75

@attrs.frozen
class Rule:
    power: int = 1

    def rate(self, step):
        return 1 / (1 + step) ** self.power

@attrs.frozen
class Mine(Optimizer):
    shape: object = np.tanh
    rule: object = Rule()
    scales = (1.0, 3.0)
    sizes = []

    def update(self, x, gradient, step_size, state, memo={}):
        """One step."""
        global CALLS
        CALLS += 1
        COUNTS["calls"] += 1
        options.setdefault("warm", True)
        step_size *= options["decay"]
        LOG.append(step_size)
        self.sizes.append(step_size)
        if len(x) not in CACHE:
            CACHE[len(x)] = memo[0] = np.ones(len(x))
        size = step_size * RATE * self.factor() * cached() * COUNTS["gain"]
        moved = x - size * self.rule.rate(1) * self.shape(shorten(gradient))
        return moved * CACHE[len(x)] if "a" in {"a", "b", "c"} else x

    def factor(self):
        return WEIGHTS[0] * self.scales[0] + args.floor ** config["power"]

    def plot(self):
        return "unused"

@attrs.frozen
class Noisy(Network):
    @functools.cached_property
    def spread(self):
        return 0.125

    def labels(self, rng, features):
        return super().labels(rng, features) + self.spread * rng.normal(size=len(features))

class Start(Initializer):
    def vector(self, model, rng):
        return np.array([rng.normal() + 0.25 for _ in range(model.d)])

class Largest(Observer):
    def observe(self, model, records):
        return {"largest": records.overlap.max((1, 2))}

activation = Activation("own", lambda x: min(x, 500.0), lambda x: 1.0 * (x < 400))
loss = Loss("own", lambda f, y: min((f - y) ** 2, 900))
teacher = Teacher(lambda z: min(z, 4))
model = Noisy(activation, 6, 2, teacher=teacher, loss=loss)
optimizer = Mine(0.01, shape=lambda g: 1.5 * g)
sim = Simulator(model, Start(), optimizer, steps=4, observers=[Largest()])
'''


def script_scope(old="", new="", file="script.py"):
    assert old in SCRIPT
    exec(compile(SCRIPT.replace(old, new), file, "exec"), scope := {"__name__": file[:-3]})
    return scope


def built(*edit):
    return script_scope(*edit)["sim"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    built().run(seed=0, out=(path := tmp_path_factory.mktemp("saved") / "run.nc"))
    return path


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x - size", "x + size", "in optimizer, the code of update has changed"),
        ("size * self.rule.rate(1)", "1 * self.rule.rate(size)", "the code of update"),
        ("RATE = 0.5", "RATE = 0.9", "RATE was 0.5 and is now 0.9"),
        ("[1.0, 2.0]", "[1.1, 2.0]", "WEIGHTS has changed"),
        ("floor=1e-3", "floor=1e-2", "args.floor was 0.001"),
        ('"power": 2', '"power": 3', "config['power'] was 2"),
        ('"gain": 1.25', '"gain": 2', "COUNTS['gain'] was 1.25"),
        ("0.375", "50", "in optimizer, options has changed"),
        ('"calls": 0', '"calls": -5', "COUNTS['calls'] was 0"),
        ("limit, 1)", "limit, 2)", "the code of shorten"),
        ("limit=7.0", "limit=8.0", "limit was 7.0"),
        ("0.75", "0.8", "the code of cached"),
        ("scales[0] +", "scales[0] -", "the code of factor"),
        ("(1.0, 3.0)", "(2.0, 3.0)", "scales has changed"),
        ("1 + step", "2 + step", "in optimizer.rule, the code of rate"),
        ("1.5 * g", "2.5 * g", "in optimizer.shape, the code of"),
        ("0.125", "0.5", "in model, the code of spread"),
        ("+ 0.25", "+ 0.5", "in initializer, the code of vector"),
        ("overlap.max", "overlap.min", "in observers[0], the code of observe"),
        ("500.0", "600.0", "in model.activation, the code of f"),
        ("x < 400", "x < 500", "in model.activation, the code of df"),
        ("900", "990", "in model.loss, the code of f"),
        ("min(z, 4)", "min(z, 6)", "in model.teacher.link, the code of f"),
    ],
)
def test_a_run_does_not_resume_after_an_edit(saved, old, new, message):
    with pytest.raises(SpikesimError, match=re.escape(message)):
        built(old, new).run(out=saved, if_exists="resume")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"""One step."""', "# No docstring.\n\n"),
        ("def factor(self):", 'def factor(self):\n        """New."""'),
        ("moved", "shifted"),
        ("self.factor() * cached()", "\\\n self.factor() * cached(\n)"),
        ("a.nc", "b.nc"),
        ('"steps": 10', '"steps": 20'),
        ("unused", "still unused"),
        ("import numpy as np", "np = __import__('numpy')"),  # as if in an earlier cell
    ],
)
def test_it_resumes_after_an_edit_that_changes_nothing(saved, old, new):
    assert built(old, new, "moved.py").run(out=saved, if_exists="resume").status == "completed"


def test_counters_logs_and_caches_are_not_part_of_the_experiment(tmp_path):
    sim = built()
    sim.run(seed=0, out=tmp_path / "run.nc")
    assert len(sim.optimizer.sizes) >= 4
    ds = attrs.evolve(sim, steps=8).run(out=tmp_path / "run.nc", if_exists="resume")
    assert ds.overlap_final.equals(attrs.evolve(built(), steps=8).run(seed=0).overlap_final)


def test_a_value_that_the_script_changes_after_a_run_is_an_edit(tmp_path):
    scope, path = script_scope(), tmp_path / "run.nc"
    scope["sim"].run(seed=0, out=path)
    scope["options"]["decay"] = 50
    with pytest.raises(SpikesimError, match="options has changed"):
        scope["sim"].run(out=path, if_exists="resume")


COUNTING = """
from spikesim import *
CALLS, CACHE = 0, {}

def count(value):
    global CALLS
    CALLS += 1
    return CACHE.setdefault(CALLS, value)

class Counting(Optimizer):
    equivariant = True

    def initial_state(self, x):
        return count({})

    def update(self, x, gradient, step_size, state):
        return x - count(step_size) * gradient

class Start(Initializer):
    def overlaps(self, model, rng):
        return count(0.1), 0.0

class Double(Observer):
    def observe(self, model, records):
        return {"double": count(2) * records.m1}

def build(d, steps=4):
    return Simulator(Model("tanh", d), Start(), Counting(0.01), steps=steps, observers=[Double()])
"""


@pytest.mark.slow
def test_parts_that_count_their_calls_are_swept_and_resume_in_a_fresh_script(tmp_path):
    exec(COUNTING, first := {"__name__": "script"})
    options = {"out": tmp_path / "sweep.nc", "seed": 0, "if_exists": "resume"}
    first["build"](9).run(seed=0)  # so that the sweep starts with a count and a cache
    sweep(first["build"], {"d": [5, 6]}, **options)
    sweep(first["build"], {"d": [5, 6, 7]}, **options)
    assert first["CALLS"] > 16
    # Another process has no memory of these runs.
    again = "sweep(lambda d: build(d, 8), {'d': [5, 6, 7]}, out='sweep.nc', if_exists='resume')"
    (tmp_path / "main.py").write_text(f"{COUNTING}\nprint({again}.steps_done.min().item())")
    assert python(tmp_path / "main.py", cwd=tmp_path).stdout.split() == ["8"]


def test_a_description_that_left_out_what_the_code_writes_is_compared_by_the_rest():
    now = json.loads(built().to_json())
    old = json.loads(built().to_json())
    for name in "CALLS", "LOG", "CACHE":
        del old["settings"]["optimizer"]["code"][name]
    assert not list(differences(old, now))
    del old["settings"]["optimizer"]["code"]["the code of factor"]
    assert list(differences(old, now))


def test_sweeps_and_merges_refuse_too(saved, tmp_path):
    edited, options = built("RATE = 0.5", "RATE = 0.9"), {"out": tmp_path / "sweep.nc", "seed": 0}
    sweep(lambda trial: built(), {"trial": [0]}, **options)
    with pytest.raises(SpikesimError, match=r"RATE was 0\.5"):
        sweep(lambda trial: edited, {"trial": [0, 1]}, if_exists="resume", **options)
    with pytest.raises(SpikesimError, match=r"RATE was 0\.5"):
        merge([saved, edited.run(seed=1)])
    assert merge([saved, built().run(seed=1)]).sizes["replica"] == 2


@pytest.mark.slow
def test_another_process_describes_it_alike_from_source_and_from_a_pickle(tmp_path):
    sim = built("@functools.cache\n", "")  # which cloudpickle cannot send
    (tmp_path / "sim.pickle").write_bytes(cloudpickle.dumps(sim))
    both = "import pickle\nfor s in sim, pickle.load(open('sim.pickle', 'rb')): print(s.to_json())"
    (tmp_path / "main.py").write_text(SCRIPT.replace("@functools.cache\n", "") + both)
    printed = python(tmp_path / "main.py", env={"PYTHONHASHSEED": "7"}, cwd=tmp_path).stdout
    assert list(map(json.loads, printed.splitlines())) == [json.loads(sim.to_json())] * 2


def test_a_description_without_code_is_compared_by_the_rest():
    old = json.loads(built().to_json(), object_hook=lambda d: {k: d[k] for k in d if k != "code"})
    now = json.loads(built().to_json())
    assert old != now and not [*differences(old, now), *differences(now, old)]
    edited = json.loads(built("min(z, 4)", "min(z, 3)").to_json())
    assert list(differences(old, edited))


def test_another_version_of_python_is_compared_by_names_and_constants():
    def elsewhere(sim):
        return json.loads(re.sub(r" python3\.\d+ \w+", " python3.0 other", sim.to_json()))

    assert not list(differences(elsewhere(built()), json.loads(built().to_json())))
    assert list(differences(elsewhere(built("0.75", "0.8")), json.loads(built().to_json())))


def test_a_helper_that_is_imported_inside_a_function_counts(tmp_path, monkeypatch):
    (tmp_path / "lab_helpers.py").write_text("LIMIT = 1")
    monkeypatch.syspath_prepend(tmp_path)
    sim = built("return 0.75", "from lab_helpers import LIMIT; return LIMIT")
    before = json.loads(sim.to_json())
    monkeypatch.setattr("lab_helpers.LIMIT", 2)
    found = differences(before, json.loads(sim.to_json()))
    assert list(found) == ["in optimizer, LIMIT was 1 and is now 2"]


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "y", "2", "k"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*<"), inner),
    max_leaves=4,
)


@given(EXPRESSIONS, EXPRESSIONS)
def test_functions_with_one_fingerprint_have_the_same_values(one, other):
    f, g, spaced = (
        eval(f"lambda x, y: {text}", {"k": 7}) for text in (one, other, one.replace(" ", "\n"))
    )
    of_f, of_g, of_spaced = (fingerprint.fingerprint({"f": each}) for each in (f, g, spaced))
    assert of_f == of_spaced
    assert of_f != of_g or (f(3, 11), f(13, 5)) == (g(3, 11), g(13, 5))
