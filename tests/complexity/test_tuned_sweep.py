"""`tuned_sweep` against exact learning curves, and its file, its views and its refusals."""

import signal
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from support import large_steps

from spikesim import (
    SGD,
    Model,
    Network,
    Observer,
    PowerLaw,
    Simulator,
    SphericalSGD,
    SpikesimError,
    SpikesimWarning,
    TestLoss,
    Uniform,
    analysis,
    load,
    plot,
    resume,
    sample_complexity,
    summary,
    sweep,
    theory,
    tuned_sweep,
)
from spikesim._cli import main
from spikesim._complexity import driver
from spikesim._sweep import scheduler

ASKED = {"tune": {"delta": (0.02, 0.3)}, "of": "test_loss", "replicas": 8, "seed": 0}
GRID = {"steps": [300, 3000]}


def build(delta, steps=300):
    parts = Model("linear", 50, noise=0.5), Uniform(), SGD(delta=delta)
    return Simulator(*parts, steps=steps, observers=[TestLoss()], record=[steps // 2])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tuned") / "tuned.nc"
    return tuned_sweep(build, GRID, out=path, **ASKED), path


def axes():
    return Figure().subplots()


# A valley, the edge of stability, and a loss that falls exponentially: the model, batch and steps.
PROBLEMS = {
    "noisy": (Model("linear", 400, noise=0.5), 1, 8000),
    "large batch": (Model("linear", 400, spectrum=PowerLaw(1.5, 0.5)), 400, 60),
    "noiseless": (Model("linear", 400), 1, 4000),
}


@pytest.mark.parametrize(
    "problem, off",
    [
        ("noisy", 100),
        pytest.param("noisy", 0.01, marks=pytest.mark.slow),
        pytest.param("noiseless", 0.01, marks=pytest.mark.slow),
        pytest.param("large batch", 100, marks=pytest.mark.slow),
    ],
)
def test_the_exact_excess_loss_is_within_a_tenth_of_a_fine_grids_best(problem, off):
    model, batch, steps = PROBLEMS[problem]

    def excess(size):
        loss = theory.learning_curve(model, Uniform(), SGD(size, batch=batch), steps).item()
        return loss - model.noise**2

    def regression(size):
        parts = model, Uniform(), SGD(size, batch=batch)
        return Simulator(*parts, steps=steps, observers=[TestLoss()], record=[])

    rough = min(np.geomspace(1e-5, 10, 21), key=excess)
    best = min(rough * np.geomspace(0.5, 2, 41), key=excess)
    guess = {0.01: (1e-3, 1e-2), 100: (1e2, 1e3)}[off]
    tune = {"size": tuple(best * end for end in guess)}
    ds = tuned_sweep(regression, {}, tune=tune, of="test_loss", seed=0)
    assert excess(ds.best_size.item()) < 1.1 * excess(best) < excess(best / 2)
    assert not ds.at_edge and ds.step_size == ds.best_size and ds.sizes["replica"] == 64


@large_steps
def test_a_high_value_is_sought_where_that_is_better_also_from_a_flat_noisy_guess():
    def on_sphere(delta):
        parts = Model("tanh", 100, noise=1.0), Uniform(), SphericalSGD(delta=delta)
        return Simulator(*parts, steps=3000, record=[])

    grid = sweep(on_sphere, {"delta": np.geomspace(0.02, 0.8, 12)}, replicas=64, seed=1)
    gaps = 1 - analysis.final(grid).estimate
    ds = tuned_sweep(on_sphere, {}, tune={"delta": (20.0, 2000.0)}, replicas=32, seed=0)
    at_choice = np.interp(np.log(ds.best_delta), np.log(gaps.delta), gaps)
    assert ds.tuned_for == "m1" and at_choice < 1.1 * gaps.min() < gaps[[0, -1]].min()


@pytest.mark.slow
def test_it_is_the_plain_sweep_at_the_best_settings(saved):
    ds = saved[0]
    best = ds.best_delta.to_series()
    plain = sweep(lambda steps: build(best[steps], steps), GRID, replicas=8, seed=0)
    xr.testing.assert_equal(ds.drop_vars(["best_delta", "at_edge"]), plain)
    assert best[300] > 2 * best[3000]


@pytest.mark.slow
def test_the_file_resumes_without_work_and_grows(saved, tmp_path, monkeypatch):
    ds, path = saved
    xr.testing.assert_identical(load(path), ds)
    assert list(path.parent.iterdir()) == [path]
    asked = ASKED | {"out": tmp_path / "grown.nc", "if_exists": "resume"}
    with ThreadPoolExecutor(1) as pool:
        tuned_sweep(build, {"steps": [300]}, executor=pool, **asked)
    xr.testing.assert_identical(tuned_sweep(build, GRID, **asked), ds)
    monkeypatch.delattr(driver, "run_sweep")
    more = tuned_sweep(build, GRID, **asked | {"replicas": 12, "seed": None})
    xr.testing.assert_identical(more.isel(replica=range(8)), ds)
    monkeypatch.delattr(scheduler, "Task")
    xr.testing.assert_identical(tuned_sweep(build, GRID, **asked | {"replicas": 12}), more)


@pytest.mark.slow
def test_ctrl_c_leaves_a_file_that_shows_and_resumes(saved, tmp_path, capsys):
    path, built = tmp_path / "cut.nc", []

    def impatient(delta, steps):
        built.append(delta)
        if len(built) == 25:
            signal.raise_signal(signal.SIGINT)
        return build(delta, steps)

    with pytest.raises(KeyboardInterrupt) as caught:
        tuned_sweep(impatient, {"steps": [300]}, out=path, **ASKED)
    assert caught.value.dataset.best_delta.isnull() and "has not ended" in summary(path)
    assert analysis.final(load(path), "m1").estimate.isnull()
    with pytest.raises(SpikesimError, match="it has not begun"):
        analysis.final(load(path))
    assert main(["plot", str(path)]) == 2 and "it has not begun" in capsys.readouterr().err
    ds = tuned_sweep(build, {"steps": [300]}, out=path, if_exists="resume", **ASKED)
    xr.testing.assert_identical(ds, saved[0].sel(steps=[300]))


def test_another_question_or_call_leaves_the_file_alone(saved):
    path, before = saved[1], saved[1].read_bytes()
    asked = {"build": build, "grid": GRID, "out": path, "if_exists": "resume"} | ASKED
    for change, reason in [
        ({"of": "m1"}, "tuned_for was test_loss"),
        ({"seed": 1}, "seed was 0"),
        ({"build": lambda delta, steps: build(delta, steps + 1)}, "steps was 300"),
        ({"executor": 4, "if_exists": "overwrite"}, "executor must be"),
    ]:
        with pytest.raises(ValueError, match=reason):
            tuned_sweep(**asked | change)
    for call in lambda: resume(path), lambda: sweep(build, GRID, out=path, if_exists="resume"):
        with pytest.raises(ValueError, match="call tuned_sweep again"):
            call()
    assert path.read_bytes() == before


def test_every_view_gives_the_best_setting_and_marks_an_edge(tmp_path):
    def capped(delta, steps):
        return build(delta if delta < 0.1 else -1, steps)

    with pytest.warns(SpikesimWarning, match="at a limit for steps=300,"):
        ds = tuned_sweep(capped, GRID, **ASKED)
    assert ds.at_edge.values.tolist() == [True, False]
    table, best = analysis.table(analysis.final(ds)), ds.best_delta.values
    assert table.note.tolist() == ["best at the edge", ""] and (table.best_delta == best).all()
    assert (table.estimate == ds.test_loss[..., -1].median("replica")).all()
    assert summary(ds).splitlines()[-2].split()[:3] == ["300", f"{best[0]:.4g}", "yes"]
    assert plot.final(ds, ax=axes()).get_legend_handles_labels()[1] == [
        f"best delta {best[1]:.3g} to {best[0]:.3g}",
        "best setting at an edge",
    ]
    labels = plot.trajectories(ds, ax=axes()).get_legend_handles_labels()[1]
    assert labels[0] == f"steps = 300 (best delta {best[0]:.3g}, at an edge)"


@large_steps
def test_a_loss_on_its_way_to_overflow_does_not_flatten_the_picture():
    ds = sweep(lambda delta: build(delta, 300), {"delta": [0.1, 0.4, 2.0]}, replicas=8, seed=0)
    assert (ds.status == "completed").all() and analysis.final(ds, "test_loss").low[-1] > 1e10
    ax = plot.final(ds, "test_loss", ax=axes())
    assert ax.get_ylim()[1] < 10 and "off the axes" in ax.get_legend_handles_labels()[1][0]


@pytest.mark.slow
def test_a_cell_that_fails_leaves_the_others(saved, tmp_path):
    def broken(delta, steps):
        return {}["typo"] if steps == 3000 and delta < 0.02 else build(delta, steps)

    asked = ASKED | {"out": tmp_path / "a.nc", "if_exists": "resume"}
    with pytest.warns(SpikesimWarning, match="1 of 2 cells failed, first steps=3000: KeyError"):
        ds = tuned_sweep(broken, GRID, **asked)
    assert ds.best_delta.isnull().values.tolist() == [False, True] and "typo" in summary(ds)
    xr.testing.assert_identical(tuned_sweep(build, GRID, **asked), saved[0])


@pytest.mark.slow
def test_the_command_gives_what_python_does(saved, tmp_path, capsys):
    path = str(tmp_path / "command.nc")
    flags = "--activation linear -d 50 --noise 0.5 --optimizer sgd --steps 300 --seed 0"
    flags += " --observer test_loss --of test_loss --tune delta 0.02 0.3 --replicas 8"
    for if_exists in "error", "resume":
        assert main(["tune", *flags.split(), "-o", path, "--if-exists", if_exists]) == 0
    assert main(["plot", path]) == 0
    assert f"best_delta = {saved[0].best_delta[0]:.4g}" in capsys.readouterr().out
    with pytest.raises(ValueError, match="FirstPassage"):
        sample_complexity(build, {}, tune=ASKED["tune"], out=path, if_exists="resume")


class Undeclared(Observer):
    def observe(self, model, overlaps):
        return {"angle": np.arccos(overlaps.m1)}


def of_two_kinds(delta, kind):
    return attrs.evolve(build(delta), model=Network("tanh", 10, 2)) if kind else build(delta)


@pytest.mark.parametrize(
    "change, reason",
    [
        ({"of": "test_los"}, "Did you mean 'test_loss'"),
        ({"of": "norm"}, "whether high or low is better"),
        ({"of": 3}, "of must name a variable"),
        (
            {
                "of": "angle",
                "build": lambda delta: attrs.evolve(build(delta), observers=[Undeclared()]),
            },
            "`better` declares it",
        ),
        ({"of": None, "build": of_two_kinds, "grid": {"kind": [0, 1]}}, "give one as `of`"),
        ({"tune": {"detla": (0.1, 1)}}, "failed for every cell.*detla"),
        ({"grid": {"at_edge": [1]}}, "variable of the result"),
        ({"grid": {"m1": [1]}, "build": lambda m1, delta: build(delta)}, "variable of the result"),
        (
            {"replicas": 10**7, "build": lambda delta: attrs.evolve(build(delta), record=None)},
            "replicas",
        ),
    ],
)
def test_refusals_come_before_any_trial(change, reason, monkeypatch):
    monkeypatch.delattr(driver, "run_sweep")
    with pytest.raises(ValueError, match=reason):
        tuned_sweep(**{"build": build, "grid": {}} | ASKED | change)
