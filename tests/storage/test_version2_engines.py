"""Files of format 2 from every engine open whole, and go on as the experiments that they were.

version2/engines.tar.xz holds them, and is never made again. version2/make_engines.py made it from
the experiments below. Its `ends.npz` says where the version that began each run ended it.
"""

import tarfile
from pathlib import Path

import attrs
import numpy as np
import pytest
import xarray as xr
from support import same_law

import spikesim
from spikesim import (
    SGD,
    Adam,
    Autoencoder,
    Every,
    Finite,
    FirstPassage,
    Fixed,
    FixedOverlaps,
    FromRun,
    Model,
    Network,
    Observer,
    Optimizer,
    Pretrained,
    Simulator,
    SphericalSGD,
    Teacher,
    Uniform,
    hookimpl,
    load,
    merge,
    resume,
    sweep,
)

pytestmark = pytest.mark.filterwarnings("ignore::spikesim.SpikesimWarning")
ARCHIVE = Path(__file__).parent / "version2" / "engines.tar.xz"
REPLICAS, SEED, STEPS = 32, 1, 120


@attrs.frozen
class Inertial(Optimizer):
    equivariant = True

    def initial_state(self, x):
        return {"velocity": np.zeros_like(x)}

    def update(self, x, gradient, step_size, state):
        state["velocity"] = 0.5 * state["velocity"] + gradient
        return x - step_size * state["velocity"]


class Plugin:
    @hookimpl
    def spikesim_optimizers(self):
        return [Inertial]


def experiment(model, start, optimizer, **options):
    return Simulator(model, start, optimizer, steps=STEPS, record=Every(20), **options)


def adam(d, rate=2e-3):
    return experiment(Model("tanh", d), Fixed(0.1), Adam(rate, batch=d))


def paper(d, delta=0.3):
    return experiment(Model("tanh", d, lam=1.0, eta=0.6), Fixed(0.1), SphericalSGD(delta=delta))


SPIKED = {"d": 16, "width": 2, "lam": 2.0, "eta": [[0.6, 0.3]]}
TANH = Network("tanh", teacher=Teacher("tanh", 2), **SPIKED)
RELU = Network("relu", 16, 2, teacher=Teacher("relu", 2))
APART = FixedOverlaps([[0.3, 0.0], [0.0, 0.3]])
ENCODER = experiment(Autoencoder("tanh", **SPIKED), Uniform(), SGD(0.005))
STAGED = experiment(TANH, Pretrained(ENCODER, sign="spike"), SGD(0.05))
NEURON = Model("tanh", 16, noise=0.1)
RUNS = {
    "staged": STAGED,
    "neuron": paper(16),
    "network": experiment(
        RELU, APART, SGD(0.06, momentum=0.5), observers=[FirstPassage(0.43, stop=True)]
    ),
    "opposite": experiment(RELU, FixedOverlaps([[-0.95, 0.0], [0.0, -0.95]]), SGD(0.004)),
    "classifier": experiment(
        Network("tanh", 16, 2, teacher="sign", loss="logistic"), Uniform(), SGD(0.1)
    ),
    "dense-paper": attrs.evolve(paper(15), engine="dense"),
    "dense-network": experiment(TANH, APART, SGD(0.05), engine="dense"),
    "dense-finite": experiment(attrs.evolve(TANH, data=Finite(60)), APART, SGD(0.05, batch=2)),
    "adam-neuron": adam(100),
    "adam-network": experiment(TANH, APART, Adam(0.01, batch=16)),
    "python-reduced-neuron": experiment(NEURON, Fixed(0.1), Inertial(0.01)),
    "python-reduced-network": experiment(TANH, APART, Inertial(0.02)),
    "python-dense-neuron": experiment(NEURON, Fixed(0.1), Inertial(0.01), engine="dense"),
    "python-dense-network": experiment(TANH, APART, Inertial(0.02), engine="dense"),
    "diffusion": Simulator(
        Model("tanh", 10**4),
        Fixed(0.1),
        SphericalSGD(1e-6),
        steps=12 * 10**5,
        record=Every(2 * 10**5),
        engine="diffusion",
    ),
}
GRID, ADAM_GRID = {"d": [16, 24], "delta": [0.2, 0.3]}, {"d": [60, 80, 100]}
FINISHED = ["staged", "parent", "child", "sweep", "shard", "rounded", "own-norm", "grid-norm"]
ROUNDED = {"start": np.arange(-0.3, 0.15, 0.1)}  # its fourth value is 5.55e-17


class OwnNorm(Observer):
    """Its variable took the place of the built-in one."""

    def observe(self, model, overlaps):
        return {"norm": 7 + 0 * overlaps.m1}


def off_the_sphere(start=0.1, norm=None, **options):
    return experiment(NEURON, Fixed(start), SGD(0.02), **options)


def child_of(path):
    return attrs.evolve(paper(16), initializer=FromRun(path))


@pytest.fixture
def folder(tmp_path, fresh_registry):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    spikesim.register(Plugin())
    return tmp_path


def ends_of(ds):
    """For each replica, the numbers whose law is compared."""
    names = "m1", "m2", "overlap", "norm"
    finals = [ds[f"{name}_final"] for name in names if f"{name}_final" in ds]
    if "alignment_final" in ds:  # as format 2 measured it, without the neurons' signs
        finals.append(abs(ds.overlap_final / ds.norm_final).max("neuron").min("direction"))
    finals.append(ds.steps_done)
    return np.hstack([v.transpose("replica", ...).values.reshape(REPLICAS, -1) for v in finals])


def assert_goes_on(before, after, ends):
    assert after.status.isin(["completed", "stopped"]).all()
    for name, old in before.data_vars.items():
        if {"step", "record"} & set(old.dims) and name != "alignment":
            np.testing.assert_array_equal(after[name].where(old.notnull()), old)
    assert same_law(ends_of(after), ends)


@pytest.mark.parametrize("name", [*FINISHED, *(f"{k}-unfinished" for k in [*RUNS, "sweep"])])
def test_a_file_opens_whole(name, folder):
    plain = xr.load_dataset(folder / f"{name}.nc")
    assert plain.format_version == 2
    xr.testing.assert_identical(load(folder / f"{name}.nc"), plain)
    if name.startswith("staged"):
        first = xr.load_dataset(folder / f"{name}.nc", group="stage_0")
        xr.testing.assert_identical(load(folder / f"{name}.nc", stage=0), first)


def on_the_axes(simulator):
    return attrs.evolve(simulator, model=attrs.evolve(simulator.model, basis="axes"))


# The scripts whose defaults have changed: what the refusal asks for, and the script that does it.
RESPELT = {
    "adam-neuron": ("give basis='axes'", on_the_axes(RUNS["adam-neuron"])),
    "adam-network": ("give basis='axes'", on_the_axes(RUNS["adam-network"])),
    "classifier": (
        "give readout_std=0.0.*give readout_step_size=0.0.*give bias_step_size=0.0",
        attrs.evolve(
            RUNS["classifier"],
            model=attrs.evolve(RUNS["classifier"].model, readout_std=0.0),
            optimizer=SGD(0.1, readout_step_size=0.0, bias_step_size=0.0),
        ),
    ),
}
SCRIPTS = RUNS | {name: script for name, (_, script) in RESPELT.items()}


@pytest.mark.parametrize("name", RESPELT)
def test_a_script_whose_defaults_have_changed_is_told_what_to_give(name, folder):
    before = (path := folder / f"{name}-unfinished.nc").read_bytes()
    with pytest.raises(spikesim.SpikesimError, match=RESPELT[name][0] + r".*spikesim 0\.2\.0"):
        RUNS[name].run(REPLICAS, out=path, if_exists="resume")
    assert path.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("by", ["path", "script"])
@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_run_finishes_with_its_law(name, by, folder):
    path, ends = folder / f"{name}-unfinished.nc", np.load(folder / "ends.npz")
    before = load(path)
    assert (before.status == "unfinished").any()
    ds = resume(path) if by == "path" else SCRIPTS[name].run(REPLICAS, out=path, if_exists="resume")
    assert_goes_on(before, ds, ends[name])
    assert not same_law(ends_of(ds), ends[f"{name}, with a fifth of the step size"])


def test_an_unfinished_sweep_finishes_with_its_seeds_and_its_law(folder):
    path = folder / "sweep-unfinished.nc"
    before = load(path)
    assert (before.steps_done > 0).all("replica").values.tolist() == [True, True, False]
    options = {"replicas": REPLICAS, "out": path, "if_exists": "resume"}
    ds = sweep(lambda d: on_the_axes(adam(d)), ADAM_GRID, **options)
    assert_goes_on(before, ds, np.load(folder / "ends.npz")["sweep"])
    assert (ds.seed == before.seed).all()


def literal_adam(target, rng):
    """The final m1 of `adam(d)`, with this target."""
    d = len(target)
    x = rng.standard_normal((REPLICAS, d))
    x -= np.outer(x @ target, target)
    x = 0.1 * target + 0.99**0.5 * x / np.linalg.norm(x, axis=1, keepdims=True)
    mean = square = 0
    for t in range(1, STEPS + 1):
        a = rng.standard_normal((REPLICAS, d, d))
        output = np.tanh(np.einsum("rbd,rd->rb", a, x))
        gradient = np.einsum("rb,rbd->rd", (output - np.tanh(a @ target)) * (1 - output**2), a)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        x = x - 2e-3 * mean / (1 - 0.9**t) / np.sqrt(square / (1 - 0.999**t))
    return (x @ target / np.linalg.norm(x, axis=1))[:, None]


def test_an_adam_run_keeps_its_target_on_the_axes_even_for_new_replicas(folder):
    ds, rng = resume(folder / "adam-neuron-unfinished.nc", replicas=64), np.random.default_rng(0)
    on_an_axis, spread = literal_adam(np.eye(100)[0], rng), literal_adam(np.full(100, 0.1), rng)
    for ends in ds.m1_final.values.reshape(2, REPLICAS, 1):
        assert same_law(ends, on_an_axis) and not same_law(ends, spread)


def test_a_classifier_keeps_its_frozen_readout(folder):
    ds = resume(folder / "classifier-unfinished.nc", replicas=REPLICAS + 2)
    assert (ds.readout == 0.5).all() and (ds.bias == 0).all()


def test_a_resumed_run_has_todays_alignment_in_all_its_records(folder):
    """Format 2 counted a relu neuron that points away from its direction as aligned."""
    assert load(folder / "opposite-unfinished.nc").alignment.min() > 0.8
    ds = resume(folder / "opposite-unfinished.nc")
    cosines = ds.overlap / ds.norm
    assert (cosines.isel(step=-1).min("neuron") < -0.8).all()
    np.testing.assert_allclose(ds.alignment, cosines.max("neuron").min("direction"))


def test_replicas_that_had_stopped_stay_where_they_were(folder):
    before = load(folder / "network-unfinished.nc")
    stopped = (before.status == "stopped").values
    assert 0 < stopped.sum() < REPLICAS
    ds = resume(folder / "network-unfinished.nc")
    for name in "status", "steps_done", "passed", "passage_step", "overlap_final":
        np.testing.assert_array_equal(ds[name][stopped], before[name][stopped])


def test_a_shard_merges_with_one_of_this_version(folder):
    other = folder / "other.nc"
    sweep(paper, GRID, replicas=REPLICAS, seed=SEED, shard=(1, 2), out=other)
    ds, old = merge([folder / "shard.nc", other]), load(folder / "shard.nc")
    assert (ds.status == "completed").all()
    np.testing.assert_array_equal(ds.m1.where(old.m1.notnull()), old.m1)
    assert same_law(ends_of(ds), ends_of(load(folder / "sweep.nc")))


def test_a_child_is_extended_without_its_parent(folder):
    before = load(folder / "child.nc")
    np.testing.assert_allclose(before.m1.isel(step=0), load(folder / "parent.nc").m1_final)
    ds = resume(folder / "child.nc", steps=2 * STEPS)
    assert (ds.steps_done == 2 * STEPS).all()
    np.testing.assert_array_equal(ds.m1.sel(step=before.step), before.m1)
