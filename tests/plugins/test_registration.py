import importlib
import json
import math
import sys
import textwrap

import attrs
import pytest
import xarray as xr
from support import ROOT, Adam, AverageWeights, python, script, small

import spikesim
from spikesim import (
    Activation,
    Fixed,
    Loss,
    Model,
    Simulator,
    SpikesimError,
    SpikesimWarning,
    hookimpl,
    theory,
)

pytestmark = pytest.mark.usefixtures("fresh_registry")


def wave(frequency=1.0, phase=0.0):
    return Activation("anything", lambda x: math.sin(frequency * x + phase))


class Tilted(Fixed):
    pass


class Noted(Model):
    pass


class Everything:
    __version__ = "2.5"

    @hookimpl
    def spikesim_activations(self):
        return [wave]

    @hookimpl
    def spikesim_models(self):
        return [Noted]

    @hookimpl
    def spikesim_initializers(self):
        return [Tilted]

    @hookimpl
    def spikesim_optimizers(self):
        return [Adam]

    @hookimpl
    def spikesim_observers(self):
        return [AverageWeights]


def test_registered_parts_resolve_by_name_and_resume(tmp_path):
    spikesim.register(Everything())
    spikesim.register(Everything())  # as when a notebook's cell runs again
    sim = Simulator(
        "noted:activation=wave:frequency=2,d=9",
        "tilted:m1=0.5",
        "adam:step_size=0.01,decay=0.5",
        steps=10,
        observers=["average_weights"],
        engine="dense",
    )
    ds = sim.run(2, seed=0, out=tmp_path / "run.nc")
    assert ds.activation == "wave:frequency=2,phase=0" and ds.optimizer == "adam:decay=0.5"
    assert json.loads(ds.plugins) == {"Everything": "2.5"}
    assert (spikesim.resume(tmp_path / "run.nc", steps=20).steps_done == 20).all()


def offering(*values, hook="spikesim_activations", marked=True):
    def method(self):
        return [
            value() if getattr(value, "__name__", "") == "<lambda>" else value for value in values
        ]

    return type("Offer", (), {hook: hookimpl(method) if marked else method})()


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (offering(hook="spikesim_activation"), "'Offer'.*Did you mean 'spikesim_activations'"),
        (offering(marked=False), "'Offer'.*lacks @spikesim.hookimpl"),
        (offering(lambda: Activation("hole", lambda x: math.nan)), "'Offer'.*'hole' returns NaN"),
        (offering(wave), "'wave' is provided by 'Everything' and 'Offer'"),
        (
            offering(Tilted, hook="spikesim_optimizers"),
            "'Offer'.*not a subclass of spikesim.Optimizer",
        ),
        (
            type("Offer", (), {"spikesim_progress": hookimpl(lambda self, step: 0)})(),
            "'Offer'.*step",
        ),
    ],
)
def test_a_faulty_plugin_is_refused_by_name_and_leaves_no_trace(plugin, message):
    spikesim.register(Everything())
    with pytest.raises(SpikesimError, match=message):
        spikesim.register(plugin)
    assert small(model=Model("wave", 9, teacher="relu"), steps=0).run().teacher == "relu"


def test_a_familys_nan_names_its_plugin():
    spikesim.register(Everything())
    with pytest.raises(SpikesimError, match=r"'wave' from 'Everything'.*NaN"):
        Model("wave:phase=nan", 9)


def test_a_plugin_takes_a_built_ins_name_but_not_its_saved_runs(tmp_path):
    sim = small(model=Model("relu", 9), steps=10)
    sim.run(seed=0, out=tmp_path / "run.nc")
    spikesim.register(offering(Activation("relu", abs)), "one")
    spikesim.register(offering(Loss("square", math.hypot), hook="spikesim_losses"), "other")
    assert Model("relu", 9).activation(-2) == 2 and Model("relu", 9).loss(3, 4) == 5
    assert attrs.evolve(sim.model, d=5).loss == "square"
    resumed = spikesim.resume(tmp_path / "run.nc", steps=20)
    assert resumed.m1_final == attrs.evolve(sim, steps=20).run(seed=0).m1_final


EDITED = """
from spikesim import Activation, Loss, Model, Optimizer, hookimpl
LINE = Activation("line", lambda x: {0} * x)
def renamed():
    return Model("{1}", 3).activation
class Scaled(Optimizer):
    def update(self, x, gradient, step_size, state):
        return x - {0} * step_size * gradient
@hookimpl
def spikesim_activations():
    return [LINE, renamed, Activation("line{0}", abs)]
@hookimpl
def spikesim_losses():
    return [Loss("gap", lambda output, label: {0} * (output - label))]
@hookimpl
def spikesim_optimizers():
    return [Scaled]
"""


def test_names_follow_a_module_that_is_reloaded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (path := tmp_path / "edited.py").write_text(EDITED.format(2, "tanh"))
    spikesim.register(module := importlib.import_module("edited"))
    for gain, built_in in (2, "tanh"), (3, "erf"):
        model = Model("line", 9, loss="gap")
        assert model.activation(1) == model.loss(1, 0) == gain
        assert type(small(optimizer="scaled:step_size=0.1").optimizer) is module.Scaled
        assert theory.population_loss(Model("line", 9), 0.0) == pytest.approx(2 * gain**2)
        own, known = (theory.population_loss(Model(f, 9), 0.5) for f in ("renamed", built_in))
        assert own == known and Model(f"line{gain}", 9).activation(-1) == 1
        path.write_text(EDITED.format(3, "erf"))
        importlib.reload(module)
    with pytest.raises(SpikesimError, match="unknown activation 'line2'"):
        Model("line2", 9)


def test_a_hook_is_asked_again_for_what_it_reads_from_elsewhere():
    elsewhere = {"own": Activation("own", abs)}
    spikesim.register(offering(lambda: elsewhere["own"]))
    elsewhere["own"] = Activation("own", math.sin)
    assert Model("own", 9).activation(-1) == math.sin(-1)


def install(site, name, body):
    """What pip leaves behind, for packages too broken to be worth building."""
    info = site / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[spikesim]\nplugin = {name}\n")
    (site / f"{name}.py").write_text(textwrap.dedent(body))


OFFER = """
    from spikesim import Activation, hookimpl
    @hookimpl
    def spikesim_activations():
        return [Activation("{}", abs)]
"""


def test_broken_and_clashing_packages_leave_the_rest_working(tmp_path, monkeypatch):
    install(tmp_path, "a_broken", "import no_such_module")
    for package, name in [("b_sound", "fine"), ("c_rival", "twin"), ("d_rival", "twin")]:
        install(tmp_path, package, OFFER.format(name))
    monkeypatch.syspath_prepend(tmp_path)

    with pytest.warns(SpikesimWarning) as caught:
        Model("fine", 9)
        Model("relu", 9)
    broken, clash = (str(warning.message) for warning in caught)
    assert "'a_broken' was not loaded" in broken and "no_such_module" in broken
    assert "'c_rival'" in clash and "'d_rival'" in clash
    with pytest.raises(SpikesimError, match="'twin' is provided by"):
        Model("twin", 9)

    listing = python("-m", "spikesim", "plugins", env={"PYTHONPATH": str(tmp_path)}).stdout
    assert "failed to load: a_broken 1.0: ModuleNotFoundError" in listing
    assert ["activation", "fine", "b_sound", "1.0"] in map(str.split, listing.splitlines())


@pytest.mark.slow
def test_the_installed_examples_pass_their_own_tests(with_examples):
    result = python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", "plugins", env=with_examples, cwd=ROOT
    )
    assert "11 passed" in result.stdout


@pytest.mark.slow
def test_the_installed_examples_from_the_command_line_and_from_python(with_examples, tmp_path):
    flags = """--activation swish:beta=2 -d 12 --model rademacher --init sparse:size=3 --steps 30
        --optimizer momentum:beta=0.5 --step-size 0.01 --observer participation
        --seed 0 -o cli.nc"""
    options = {"env": with_examples, "cwd": tmp_path}
    ran = python("-m", "spikesim", "run", *flags.split(), **options)
    assert "dense engine, because Rademacher replaces" in ran.stderr
    logged = script(
        """
        import logging
        from spikesim import Simulator
        from spikesim_example_parts import *
        logging.basicConfig(level=logging.INFO)
        parts = Rademacher("swish:beta=2", 12), Sparse(3), Momentum(0.01, beta=0.5)
        Simulator(*parts, steps=30, observers=[Participation()]).run(seed=0, out="python.nc")
        """,
        **options,
    )
    assert "1 replicas took 30 steps on the dense engine" in logged.stderr

    # This process has neither plugin.
    ds = spikesim.load(tmp_path / "cli.nc")
    xr.testing.assert_equal(ds, spikesim.load(tmp_path / "python.nc"))
    assert ds.participation[0, 0] == pytest.approx(3) and ds.activation == "swish:beta=2"
    versions = {"spikesim-example-activations": "1.0.0", "spikesim-example-parts": "1.0.0"}
    assert json.loads(ds.plugins) == versions
    with pytest.raises(SpikesimError, match="'swish' came from a script, or from a plugin"):
        spikesim.resume(tmp_path / "cli.nc")
