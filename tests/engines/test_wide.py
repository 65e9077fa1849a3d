"""The engines that reach BLAS for wide networks, and the choice among engines."""

import attrs
import literal_networks as literal
import numpy as np
import pytest
import xarray as xr
from scipy import linalg, stats
from support import StopAfter, large_steps

from spikesim import (
    SGD,
    Activation,
    Adam,
    Clusters,
    Every,
    Finite,
    FirstPassage,
    Fixed,
    FixedOverlaps,
    Gram,
    Network,
    PowerDecay,
    Simulator,
    Spectrum,
    SphericalSGD,
    Table,
    Teacher,
    Uniform,
    Weights,
    resume,
    sweep,
    testing,
)
from spikesim._engines import choice, network, numpy
from spikesim._engines.numpy import engines, frozen
from spikesim._engines.numpy.updates import QuickGenerator
from spikesim._model import measures
from spikesim._model.lazy import FixedFields
from spikesim._run import pacing, stages

pytestmark = large_steps
ENGINES = {
    "dense": numpy.DENSE,
    "reduced": numpy.REDUCED,
    "frozen": numpy.FROZEN,
    "frozen, whole": numpy.FROZEN_WHOLE,
    "compiled": network.DENSE,
}
LAM, ETA, TWO = [2.0], [[0.6, 0.3]], Teacher("tanh", 2)
TOP = {"readout_step_size": 0.4, "bias_step_size": 0.3}


@pytest.fixture
def only(monkeypatch):
    """Makes one engine the only one, so that it runs at sizes where it would not be chosen."""
    return lambda name: monkeypatch.setattr(choice, "ENGINES", [ENGINES[name]])


def committee(d, width=3, **more):
    return Network("tanh", d, width, teacher=TWO, lam=LAM, eta=ETA, **more)


def literal_finals(d, batch, steps, step_size, **options):
    rng, spikes, count = np.random.default_rng(0), literal.spikes_in(d, ETA), 4000
    weights = literal.unit(rng.standard_normal((count, 3, d)))
    theta = weights, np.full((count, 3), 1 / 3), np.zeros((count, 3))
    samples = [literal.features(rng, (count, batch), LAM, spikes) for _ in range(steps)]
    batches = [(a, np.tanh(a[..., :2]).mean(-1)) for a in samples]
    ends = literal.train(theta, batches, "tanh", "square", step_size, **options)
    return literal.finals(ends, 2, spikes)


def columns(finals):
    return {
        f"{k}_{name}": column
        for name in ("overlap_final", "gram_final", "readout_final", "bias_final")
        for k, column in enumerate(np.reshape(finals[name], (len(finals[name]), -1)).T)
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "d", "step_size", "options"),
    [
        ("dense", 5, 1.5, {}),
        ("reduced", 24, 1.0, {"momentum": 0.5}),
        ("frozen", 9, 0.0, {"momentum": 0.5}),
        ("frozen, whole", 9, 0.0, {"repeats": 2}),
        ("frozen", 3, 0.0, {}),
    ],
)
def test_it_has_the_law_of_the_literal_loop(only, engine, d, step_size, options):
    only(engine)
    optimizer = SGD(step_size, batch=3, **options, **TOP)
    sim = Simulator(committee(d), Uniform(), optimizer, steps=6, observers=[Gram()], record=[])
    ds = sim.run(400, seed=0)
    ours = columns({name: ds[name].values for name in ds})
    testing.assert_same_law(ours, columns(literal_finals(d, 3, 6, step_size, **options, **TOP)))
    with pytest.raises(AssertionError):  # a smaller batch has the same mean gradient
        testing.assert_same_law(ours, columns(literal_finals(d, 1, 6, step_size, **options, **TOP)))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["frozen", "frozen, whole"])
@pytest.mark.parametrize("labels", [["a", "b", "c"], [1, -1, 1]])
def test_frozen_fields_follow_a_spectrum_and_clusters(only, engine, labels):
    def run(scales, replicas, seed):
        clusters = Clusters([[2, 0], [0, 1], [-1, -1]], labels=labels, scales=scales)
        loss = "cross_entropy" if "a" in labels else "logistic"
        spectrum = Spectrum([3.0, 0.3], sizes=[5, 7])
        model = Network("relu", 12, 2, clusters=clusters, spectrum=spectrum, loss=loss, readout=0.1)
        sim = Simulator(model, Uniform(), SGD(0.0, **TOP), steps=4, record=[])
        return sim.run(replicas, seed)[["readout_final", "bias_final"]]

    only(engine)
    ours = run([1, 0.5, 2], 400, 0)
    only("compiled")
    testing.assert_same_law(ours, run([1, 0.5, 2], 800, 1))
    with pytest.raises(AssertionError):
        testing.assert_same_law(ours, run([4, 4, 4], 800, 1))


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (SGD, {"weight_decay": 0.1}),
        (SGD, {"momentum": 0.5, "repeats": 2}),
        (SGD, {"momentum": 0.5, "weight_decay": 0.1}),
        (SphericalSGD, {"momentum": 0.5}),
        (Adam, {"weight_decay": 0.1}),
    ],
)
def test_on_given_rows_its_steps_are_the_literal_ones(only, optimizer, options):
    """Eleven neurons and thirteen columns fill some lanes, and leave a rest."""
    only("dense")
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((6, 13)), rng.standard_normal(6)
    model = Network("tanh", width=11, data=Table(rows, labels))
    parts = model, Uniform(), optimizer(0.2, batch=6, **options, **TOP)
    ds = Simulator(*parts, steps=5, observers=[Weights()], record=[]).run(seed=0)
    paths = [ds[name].values for name in ("weights", "readout", "bias")]
    options = options | {"adam": optimizer is Adam, "sphere": optimizer is SphericalSGD} | TOP
    starts, batches = [path[:, 0] for path in paths], [(rows[None], labels[None])] * 5
    ends = literal.train(starts, batches, "tanh", "square", 0.2, **options)
    for path, end in zip(paths, ends, strict=True):
        np.testing.assert_allclose(path[:, -1], end, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("optimizer", [Adam, SGD])
def test_the_frozen_kernel_takes_numpys_steps(only, monkeypatch, optimizer):
    only("frozen, whole")
    sizes = {"readout_step_size": PowerDecay(0.05, after=3, power=0.5), "bias_step_size": 0.02}
    more = {"momentum": 0.5, "repeats": 2} if optimizer is SGD else {}
    parts = committee(6, 11), Uniform(), optimizer(0.0, batch=3, weight_decay=0.1, **sizes, **more)
    sim = Simulator(*parts, steps=20, record=[])
    ours = sim.run(seed=0)
    monkeypatch.setattr(frozen.updates, "compiled_calls", lambda objective: None)
    for name in "readout", "bias":
        np.testing.assert_allclose(ours[name], sim.run(seed=0)[name], rtol=1e-9, atol=1e-13)


WATCH = FirstPassage([0.3, 0.6], stop=True)
RUNS = {
    "dense": (Adam(0.02, batch=2, **TOP), [WATCH]),
    "reduced": (SGD(0.1, batch=2, momentum=0.5), [WATCH]),
    "frozen": (SGD(0.0, batch=2, readout_step_size=0.02), [FirstPassage(0.1, of="test_loss")]),
    "frozen, whole": (Adam(0.0, batch=2, readout_step_size=0.02), []),
}


@pytest.mark.parametrize("engine", RUNS)
def test_the_bits_depend_on_no_pause_thread_or_record(only, monkeypatch, tmp_path, engine):
    only(engine)
    monkeypatch.setattr(frozen, "_BLOCK_FIELDS", 1)
    monkeypatch.setattr(frozen, "_FEWEST_SAMPLES", 14)
    (optimizer, observers), path = RUNS[engine], tmp_path / "run.nc"
    parts = committee(30, 5), Uniform(), optimizer
    sim = Simulator(*parts, steps=60, observers=observers, record=Every(20))
    straight = sim.run(3, seed=0, threads=1)
    finer = attrs.evolve(sim, record=Every(1)).run(2, seed=0).sel(step=straight.step)
    np.testing.assert_array_equal(finer.readout, straight.readout[:2])
    np.testing.assert_array_equal(finer.overlap, straight.overlap[:2])
    monkeypatch.setattr(numpy.stepping, "_LARGE", 0)  # so that it takes threads
    monkeypatch.setattr(pacing, "_WORTH_SHARING_SECONDS", 0)
    monkeypatch.setattr(numpy.stepping.speed, "steps_worth_a_copy", lambda rule: 1)
    assert (sim.run(3, 0, out=path, hooks=[StopAfter(1)]).status == "unfinished").any()
    resumed = sim.run(3, 0, out=path, if_exists="resume", threads=2)
    for name in straight:
        np.testing.assert_array_equal(resumed[name], straight[name], name)


@pytest.mark.parametrize("engine", ["dense", "reduced"])
@pytest.mark.parametrize("step_size", [0.1, 30.0])
@pytest.mark.filterwarnings("ignore::spikesim.SpikesimWarning")
def test_outlines_of_large_weights_give_the_same_records(only, monkeypatch, engine, step_size):
    only(engine)
    optimizer = SGD(step_size, batch=2, weight_decay=0.2, readout_step_size=0.01)
    parts = committee(30, 70), Uniform(), optimizer
    sim = Simulator(*parts, steps=60, observers=[FirstPassage(0.5)], record=Every(7))
    whole = sim.run(3, seed=0)
    assert (whole.status == ("diverged" if step_size > 1 else "completed")).all()
    monkeypatch.setattr(numpy.stepping, "_LARGE", 0)
    outlined = sim.run(3, seed=0)
    xr.testing.assert_allclose(outlined, whole, rtol=1e-12)
    assert not outlined.norm.equals(whole.norm)  # so they were summed in another way
    monkeypatch.setattr(numpy.stepping, "_TRAIL_STEPS", 1)
    xr.testing.assert_equal(sim.run(3, seed=0), outlined)


@pytest.mark.parametrize(
    ("width", "d", "rank"), [(40, 60, 40), (40, 60, 7), (300, 20, 20), (40, 9, 0)]
)
def test_the_span_of_many_neurons_has_scipys_principal_angle(width, d, rank):
    rng = np.random.default_rng(0)
    bases = rng.standard_normal((3, rank, d))
    lengths = 10 ** rng.uniform(-3, 3, (3, width, 1))
    weights = lengths * rng.standard_normal((3, width, rank)) @ bases
    cosines = [np.cos(linalg.subspace_angles(b.T, np.eye(d, 2))[0]) if rank else 0 for b in bases]
    ours = measures.subspace_overlap(weights[..., :2], weights @ weights.mT)
    np.testing.assert_allclose(ours, cosines, atol=1e-6)


def test_wide_frozen_fields_have_their_covariance():
    law, space = (model := committee(200, 100))._problem.distribution, model._space
    weights = space.with_random(np.random.default_rng(0), np.zeros((0, 0)), 100)
    fields, _ = FixedFields(law, space, weights).draw(QuickGenerator(), count := 20_000)
    on_spike = weights[:, : space.frame_axes] @ law.spikes[0]
    errors = fields.T @ fields / count - weights @ weights.T - LAM[0] * np.outer(on_spike, on_spike)
    assert (
        np.abs(errors).max()
        < 5 * (2 / count) ** 0.5
        < np.abs(weights @ weights.T - np.eye(100)).max()
    )


def test_sets_that_do_not_fit_are_drawn_again(only, monkeypatch):
    only("dense")
    sim = Simulator(committee(6, data=Finite(10)), Uniform(), SGD(0.1, batch=4), steps=30)
    kept = sim.run(3, seed=0)
    monkeypatch.setattr(engines, "CACHE_BYTES", 1)
    np.testing.assert_array_equal(sim.run(3, seed=0).overlap, kept.overlap)


def test_quick_normals_are_independent_and_standard():
    rows = QuickGenerator().normal_rows(20_000, 11)
    assert stats.kstest(rows.ravel(), "norm").pvalue > 1e-3
    assert stats.kstest(1.02 * rows.ravel(), "norm").pvalue < 1e-3
    neighbours = np.hstack([rows[1:], rows[:-1]])
    assert np.abs(np.corrcoef(neighbours.T) - np.eye(22)).max() < 4.5 / len(rows) ** 0.5
    long = QuickGenerator().standard_normal((3, 5001))
    assert len(np.unique(long)) == long.size and stats.kstest(long.ravel(), "norm").pvalue > 1e-3


def wide(d, width, optimizer, **more):
    return Simulator(Network("relu", d, width), Uniform(), optimizer, steps=2, record=[], **more)


PROBE = {"readout_step_size": 1e-3}


@pytest.mark.parametrize(
    ("sim", "engine"),
    [
        (wide(600, 512, SGD(0.1, batch=128)), numpy.DENSE),
        (wide(10**6, 512, SGD(0.1, batch=128)), numpy.REDUCED),
        (wide(600, 512, SGD(0.1)), network.DENSE),
        (wide(1000, 2048, SGD(0.1)), network.DENSE),
        (wide(10**4, 2048, SGD(0.1)), numpy.REDUCED),
        (wide(10**9, 8, SGD(0.1, batch=128)), network.REDUCED),
        (wide(10, 2, SGD(0.1)), network.REDUCED),
        (wide(10, 2, SGD(0.0, **PROBE)), network.REDUCED),
        (wide(100, 256, SGD(0.0, **PROBE)), numpy.FROZEN),
        (wide(10**9, 256, SGD(0.0, **PROBE)), numpy.FROZEN),
        (wide(1000, 256, Adam(0.0, **PROBE)), numpy.FROZEN_WHOLE),
    ],
)
def test_auto_takes_the_quickest(sim, engine):
    assert stages.stages_of(sim)[-1].engine.build is engine.build


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [SGD(0.1, batch=512), SGD(0.0, **PROBE)])
@pytest.mark.parametrize("earlier", [network.REDUCED, network.DENSE])
def test_a_run_stays_on_the_engine_that_began_it(monkeypatch, tmp_path, optimizer, earlier):
    sim, path = wide(70, 64, optimizer), tmp_path / "run.nc"
    assert stages.stages_of(sim)[-1].engine.build is not earlier.build
    with monkeypatch.context() as then:
        then.setattr(choice, "ENGINES", [earlier])
        straight = attrs.evolve(sim, steps=4).run(2, seed=0)
        sim.run(seed=0, out=path)
        sweep(lambda d: sim, {"d": [70]}, replicas=1, seed=0, out=tmp_path / "sweep.nc")
        swept = sweep(lambda d: sim, {"d": [70]}, replicas=2, seed=0)
    resumed = resume(path, steps=4, replicas=2)
    assert resumed.engine == earlier.name
    np.testing.assert_array_equal(resumed.readout_final, straight.readout_final)
    np.testing.assert_array_equal(resumed.overlap_final, straight.overlap_final)
    options = {"replicas": 2, "seed": 0, "out": tmp_path / "sweep.nc", "if_exists": "resume"}
    longer = sweep(lambda d: sim, {"d": [70]}, **options)
    np.testing.assert_array_equal(longer.overlap_final, swept.overlap_final)
    np.testing.assert_array_equal(longer.readout_final, swept.readout_final)


def test_equal_neurons_stay_equal():
    """Training would blow up any difference in their last bits."""
    width = 67
    start = FixedOverlaps(np.full((width, 1), 0.3), gram=np.ones((width, width)))
    for d, batch in (75, 33), (10**5, 33), (300, 4000):
        sim = attrs.evolve(wide(d, width, SGD(1.0, batch=batch)), initializer=start, steps=5)
        ds = sim.run(seed=0)
        assert len(np.unique(ds.overlap_final)) == len(np.unique(ds.norm_final)) == 1, ds.engine


def test_a_users_function_of_one_number_is_compiled_for_wide_networks():
    relu = Activation("own", lambda x: x if x > 0 else 0.0, lambda x: 1.0 if x > 0 else 0.0)
    sim = attrs.evolve(wide(70, 64, SGD(0.1, batch=64)), initializer=Fixed(0.3))
    own = attrs.evolve(sim, model=Network(relu, 70, 64, teacher="relu"))
    np.testing.assert_allclose(own.run(seed=0).overlap, sim.run(seed=0).overlap, rtol=1e-12)
