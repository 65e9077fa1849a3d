"""`sample_complexity` as a user calls it: its answers, its file, its views and its refusals."""

import json
import signal
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import attrs
import numpy as np
import pytest
import release3
import xarray as xr
from matplotlib.figure import Figure
from support import large_steps, script

import spikesim
from spikesim import (
    SGD,
    Autoencoder,
    FirstPassage,
    Fixed,
    Model,
    Network,
    PopulationLoss,
    Simulator,
    SphericalSGD,
    SpikeOverlap,
    SpikesimWarning,
    Uniform,
    analysis,
    load,
    plot,
    sample_complexity,
    summary,
    sweep,
)
from spikesim._cli import main
from spikesim._complexity import driver
from spikesim._sweep.driver import run_sweep

ASKED = {"tune": {"delta": (0.02, 1.0)}, "replicas": 16, "seed": 0}
GRID = {"d": [20, 40, 80]}


def build(delta, d=20, steps=5000, batch=1, **watch):
    optimizer, watch = SphericalSGD(delta=delta, batch=batch), {"level": 0.9} | watch
    model = Model("tanh", d, noise=0.5)
    return Simulator(model, Fixed(0.0), optimizer, steps=steps, observers=[FirstPassage(**watch)])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "answers.nc"
    return sample_complexity(build, GRID, out=path, **ASKED), path


@pytest.fixture
def sweeps(monkeypatch):
    """The results of the sweeps that a search runs."""
    found = []

    def watched(*arguments, **options):
        found.append(run_sweep(*arguments, **options))
        return found[-1]

    monkeypatch.setattr(driver, "run_sweep", watched)
    return found


@pytest.mark.slow
@large_steps
def test_the_answer_is_that_of_a_plain_run_at_the_best_setting(saved):
    cell = saved[0].sel(d=40)

    def plain(factor):
        simulator = build(factor * cell.best_delta.item(), 40)
        return analysis.samples_to_recover(simulator.run(256, seed=1))

    same, slow = plain(1), plain(1 / 8)
    assert cell.low < same.high and same.low < cell.high < slow.low
    assert cell.estimate == np.sort(cell.needed)[7] and cell.solved and not cell.at_edge


def test_the_estimate_has_fresh_replicas_and_no_cell_depends_on_another(saved, sweeps):
    alone = sample_complexity(build, {"d": [20]}, **ASKED)
    xr.testing.assert_identical(alone, saved[0].sel(d=[20]))
    assert alone.steps_spent == sum(ds.steps_done.sum() for ds in sweeps)
    searching = {seed for ds in sweeps if ds.common_seed == "true" for seed in ds.seed.values}
    assert len(searching) == 4 and sweeps[-1].seed.item() not in searching
    assert all((ds.steps <= 5000).all() for ds in sweeps)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_step_size_at_which_the_overlap_only_wanders_is_not_chosen(seed):
    """On a grid, with 256 replicas, the least is about 1,300 labels. A touch takes under 100."""

    def wandering(delta):
        parts = Model("hermite3", 16), Uniform(), SphericalSGD(delta=delta, repeats=2)
        return Simulator(*parts, steps=76_800, observers=[FirstPassage(0.5)])

    ds = sample_complexity(wandering, {}, tune={"delta": (1e-4, 0.1)}, seed=seed)
    assert 500 < ds.low < ds.high < 3000 and ds.best_delta < 0.007


@pytest.mark.slow
def test_trapped_replicas_do_not_round_the_answer_to_the_records():
    def trapped(delta, steps):
        model = Model("hermite2", 10, lam=0.1, eta=1.0, teacher="relu", loss="correlation")
        watch = [FirstPassage(0.8, of="spike_overlap", below=False), SpikeOverlap()]
        return Simulator(model, Uniform(), SphericalSGD(delta=delta), steps=steps, observers=watch)

    asked = ASKED | {"tune": {"delta": (0.02, 0.3)}, "quantile": 0.25}
    ds = sample_complexity(trapped, {"steps": [10**4, 10**6]}, **asked)
    assert (ds.needed == np.inf).mean() > 0.3  # those that went to −1
    assert (ds.estimate < 500).all()


def test_a_search_of_format_3_that_counted_short_stays_is_refused_untouched(tmp_path):
    path = release3.unpacked(tmp_path) / "search-unfinished.nc"
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"Finish it with spikesim 0\.3\.0"):
        sample_complexity(release3.generous, **release3.SEARCH, out=path, if_exists="resume")
    assert path.read_bytes() == before


def test_an_unsolved_cell_is_a_bound():
    ds = sample_complexity(lambda delta: build(delta, steps=30, level=0.999), {}, **ASKED)
    assert ds.estimate == ds.high == np.inf and ds.low == 30
    assert not ds.solved and ds.best_delta.isnull()
    assert analysis.table(ds).note[0] == "not reached: low is a bound"
    assert "not reached" in summary(ds)


def test_the_file_holds_the_result_and_resumes_without_work(saved, sweeps, tmp_path):
    ds, path = saved
    xr.testing.assert_identical(load(path), ds)
    assert list(path.parent.iterdir()) == [path]
    with xr.open_dataset(path) as plain:
        assert (plain.estimate == ds.estimate).all()
    again = sample_complexity(build, GRID, out=path, if_exists="resume", **ASKED | {"seed": None})
    assert again.identical(ds) and not sweeps


@pytest.mark.parametrize(
    "change, reason",
    [
        ({"seed": 1}, "seed was 0"),
        ({"quantile": 0.9}, "quantile was 0.5"),
        ({"tune": {"delta": (0.1, 1.0)}}, "tune was"),
        ({"grid": {"d": [20]}}, "no longer has the cell d=40"),
        ({"build": lambda **values: build(level=0.8, **values)}, "level was 0.9"),
    ],
)
def test_another_question_does_not_resume(saved, change, reason):
    asked = {"build": build, "grid": GRID} | ASKED | change
    with pytest.raises(ValueError, match=reason):
        sample_complexity(out=saved[1], if_exists="resume", **asked)
    assert load(saved[1]).identical(saved[0])


def test_other_calls_say_what_the_file_is(saved):
    path = saved[1]
    for call in (
        lambda: spikesim.resume(path),
        lambda: sweep(build, {"delta": [0.1]}, out=path, if_exists="resume"),
        lambda: build(0.1).run(out=path, if_exists="resume"),
        lambda: analysis.passage_quantile(saved[0]),
    ):
        with pytest.raises(ValueError, match="sample_complexity"):
            call()


@pytest.mark.slow
def test_ctrl_c_keeps_the_work_and_resuming_gives_the_same_bits(saved, sweeps, tmp_path, caplog):
    path = tmp_path / "cut.nc"

    def impatient(**values):
        if len(sweeps) == 4:
            signal.raise_signal(signal.SIGINT)
        return build(**values)

    with pytest.raises(KeyboardInterrupt) as caught:
        sample_complexity(impatient, {"d": [20]}, out=path, **ASKED)
    assert caught.value.dataset.estimate.isnull().all() and "unfinished" in summary(path)
    before = sum(ds.steps_done.sum() for ds in sweeps)
    sweeps.clear()
    ds = sample_complexity(build, {"d": [20]}, out=path, if_exists="resume", **ASKED)
    xr.testing.assert_identical(ds, saved[0].sel(d=[20]))
    assert before + sum(each.steps_done.sum() for each in sweeps) == ds.steps_spent


@pytest.mark.slow
def test_a_cell_that_fails_leaves_the_others_and_is_tried_again(saved, tmp_path):
    def broken(d, delta):
        return {}["typo"] if d == 40 else build(delta, d)

    asked = ASKED | {"grid": {"d": [20, 40]}, "out": tmp_path / "a.nc", "if_exists": "resume"}
    with pytest.warns(SpikesimWarning, match="failed for d=40: KeyError"):
        ds = sample_complexity(broken, **asked)
    assert analysis.table(ds).note.tolist() == ["", "failed"] and ds.low[1].isnull()
    xr.testing.assert_identical(sample_complexity(build, **asked), saved[0].sel(d=[20, 40]))


def test_the_exponent_and_the_plot_take_the_result(saved):
    ds = saved[0]
    fit = analysis.scaling_exponent(ds)
    assert fit.estimate == pytest.approx(np.polyfit(np.log(ds.d), np.log(ds.estimate), 1)[0])
    assert 0.5 < fit.low < fit.estimate < fit.high < 2
    ax = plot.scaling(ds, ax=Figure().subplots())
    assert ax.lines[0].get_ydata().tolist() == ds.estimate.values.tolist()
    with pytest.raises(ValueError, match="tuned already"):
        analysis.scaling_exponent(ds, 0.9)


@pytest.mark.slow
def test_the_command_gives_what_python_does(saved, tmp_path, capsys):
    path = str(tmp_path / "command.nc")
    flags = "--activation tanh --noise {sigma} --init fixed:m1=0 --steps 5000 --replicas 16"
    flags += " --observer first_passage:level=0.9 --seed 0 --tune delta 0.02 1 --grid d 20"
    assert main(["complexity", *flags.format(sigma=0.5).split(), "-o", path]) == 0
    assert load(path).estimate == saved[0].estimate.sel(d=20)
    assert main(["show", str(saved[1])]) == main(["plot", path]) == 0
    shown = capsys.readouterr().out
    assert f"{saved[0].estimate[2]:,.0f}" in shown and "at the best delta" in shown
    assert main(["complexity", *flags.split(), "--grid", "sigma", "0.25", "-o", f"{path}2"]) == 0
    assert (
        json.loads(load(f"{path}2").experiment.item())["settings"]["model"]["settings"]["noise"]
        == 0.25
    )
    assert main(["complexity", *flags.split(), "--grid", "sigam", "0.25"]) == 2


@pytest.mark.parametrize(
    "change, reason",
    [
        ({"tune": {}}, "one or two"),
        ({"tune": dict.fromkeys("abc", (1, 2))}, "one or two"),
        ({"tune": {"delta": (0, 1)}}, "an end of"),
        ({"tune": {"delta": (1, 0.1)}}, "must rise"),
        ({"tune": {"delta": [0.1, 0.2, 0.4]}}, "a pair"),
        ({"tune": {"detla": (0.1, 1)}}, "failed for every cell.*detla"),
        ({"grid": {"delta": [1]}}, "both grid and tune"),
        ({"grid": {"low": [1]}}, "variable of the result"),
        ({"quantile": 50}, "quantile"),
        ({"build": lambda delta: 3}, "must return a Simulator"),
        ({"build": lambda delta: attrs.evolve(build(delta), observers=[])}, "FirstPassage"),
        ({"build": lambda delta: build(delta, level=[0.5, 0.9])}, "levels in the grid"),
    ],
)
def test_refusals(change, reason):
    with pytest.raises(ValueError, match=reason):
        sample_complexity(**{"build": build, "grid": {}} | ASKED | change)


@pytest.mark.slow
def test_a_killed_search_resumes_on_a_pool_with_the_same_bits(saved, tmp_path):
    path = tmp_path / "killed.nc"
    code = f"""
        import os, pathlib
        from spikesim import *
        def build(d, delta):
            files = pathlib.Path({str(path)!r} + ".parts").glob("round-*/sweep.nc")
            if any(load(file).sizes["replica"] == 16 for file in files):
                os.kill(os.getpid(), 9)
            parts = Model("tanh", d, noise=0.5), Fixed(0.0), SphericalSGD(delta=delta)
            return Simulator(*parts, steps=5000, observers=[FirstPassage(0.9)])
        sample_complexity(build, dict(d=[20]), out={str(path)!r}, **{ASKED})
    """
    assert script(code, check=False).returncode == -9
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        ds = sample_complexity(
            build, {"d": [20]}, out=path, if_exists="resume", executor=pool, **ASKED
        )
    xr.testing.assert_identical(ds, saved[0].sel(d=[20]))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_bits(saved):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.Client(protocol="tcp://", **options) as client:
        ds = sample_complexity(build, {"d": [20]}, executor=client, **ASKED)
    xr.testing.assert_identical(ds, saved[0].sel(d=[20]))


@pytest.mark.slow
def test_a_range_of_ints_means_whole_numbers_only_where_fractions_are_refused():
    def build(delta):
        parts = Model("hermite2", 20), Uniform(), SphericalSGD(delta=delta)
        return Simulator(*parts, steps=3000, observers=[FirstPassage(0.9)])

    ints, floats = (
        sample_complexity(build, {}, tune={"delta": ends}, replicas=16, seed=0)
        for ends in [(1, 10), (1.0, 10.0)]
    )
    assert ints.solved and ints.best_delta == floats.best_delta < 1


def test_a_batch_is_tuned_in_labels_and_in_whole_numbers():
    ds = sample_complexity(build, {}, **ASKED | {"tune": {"delta": (0.1, 2.0), "batch": (16, 64)}})
    assert ds.best_batch % 1 == 0 and ds.estimate % ds.best_batch == 0
    # Here a batch saves no labels, so one of 64 would need far more of them.
    assert ds.low < sample_complexity(build, {}, **ASKED).high


@pytest.mark.slow
def test_a_rival_that_ran_out_of_steps_first_is_marked():
    with pytest.warns(SpikesimWarning, match="at a limit"):
        ds = sample_complexity(
            lambda batch: build(0.3 * batch, steps=40, batch=batch, level=0.8),
            {},
            **ASKED | {"tune": {"batch": (1, 16)}},
        )
    assert ds.at_edge and ds.low > 40


@pytest.mark.slow
def test_other_students_engines_and_watched_variables():
    def any_kind(kind, delta):
        if kind == "loss":
            watch = [PopulationLoss(), FirstPassage(0.05, of="population_loss")]
            parts = Network("erf", 20, 2), Uniform(), SGD(delta=delta)
            return Simulator(*parts, steps=5000, observers=watch)
        return attrs.evolve(build(delta), engine=kind)

    ds = sample_complexity(any_kind, {"kind": ["dense", "diffusion", "loss"]}, **ASKED)
    assert ds.solved.all() and ds.low[:2].max() < ds.high[:2].min()
    assert ["approximate" in note for note in analysis.table(ds).note] == [False, True, False]

    def encoder(delta):
        return attrs.evolve(
            build(delta), model=Autoencoder("linear", 20, lam=2.0), initializer=Uniform()
        )

    ds = sample_complexity(encoder, {}, **ASKED)
    assert 0 < ds.estimate < 5000 and ds.estimate.long_name.startswith("unlabelled")


@pytest.mark.validation
@large_steps
def test_against_a_fine_grid_the_choice_is_good_cheap_and_covered():
    def held(delta):
        return build(delta, d=100, steps=12_000, hold=100, stop=True)

    deltas = np.geomspace(0.05, 1.6, 41)
    fine = sweep(held, {"delta": deltas}, replicas=2000, seed=1, common_seed=True)
    truth = analysis.passage_quantile(fine).estimate
    coarse = sweep(held, {"delta": np.geomspace(1e-3, 10, 12)}, replicas=64, seed=2)

    guesses = [(1e-3, 10.0)] * 30 + [(3e-5, 3e-3), (30.0, 3e3)] * 15
    found = [sample_complexity(held, {}, tune={"delta": g}, seed=k) for k, g in enumerate(guesses)]
    ds = xr.concat(found, "trial", combine_attrs="drop")
    at_choice = np.interp(np.log(ds.best_delta), np.log(deltas), truth)
    assert (at_choice < 1.15 * truth.min().item()).all()
    assert 5 * ds.steps_spent[:30].max() < coarse.steps_done.sum()

    def coverage(value):
        return ((ds.low <= value) & (value <= ds.high)).mean()

    print(at_choice.max() / truth.min().item(), coverage(at_choice), coverage(truth.min()))
    assert coverage(at_choice) >= 0.9 and coverage(truth.min()) >= 0.9
    assert coverage(1.3 * truth.min()) < 0.5  # the intervals are not simply wide
