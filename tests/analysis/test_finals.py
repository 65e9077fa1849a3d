"""Final values, and how replicas that diverged or did not converge show in every view."""

import attrs
import numpy as np
import pytest
from kinds import ridge
from matplotlib.figure import Figure
from scipy import stats
from support import large_steps

from spikesim import (
    LBFGS,
    SGD,
    Clusters,
    Finite,
    FirstPassage,
    Network,
    Simulator,
    SpikesimError,
    Uniform,
    analysis,
    load,
    plot,
    summary,
    sweep,
)
from spikesim._cli import main

pytestmark = large_steps
FATES = ["converged", "short", "sgd", "diverged"]


@pytest.fixture(scope="module")
def cells():
    def build(fate):
        if fate in ("converged", "short"):
            return ridge(1.0) if fate == "converged" else ridge(1e-4, steps=5)
        size = 0.1 if fate == "sgd" else 1000
        return attrs.evolve(ridge(), optimizer=SGD(size, batch=40), engine="lazy")

    return sweep(build, {"fate": FATES}, replicas=7, seed=0)


def drawn(function, *arguments, **options):
    ax = function(*arguments, ax=Figure().subplots(), **options)
    return ax, {line.get_label(): line for line in ax.lines}


@pytest.mark.parametrize("q", [0.1, 0.5, 0.8])
def test_the_estimate_is_numpys_quantile_of_the_last_records(cells, q):
    last = cells.test_loss.where(cells.step == cells.steps).max("record").values[:3]
    finals = analysis.final(cells, "test_loss", q)
    np.testing.assert_allclose(finals.estimate, [*np.quantile(last, q, axis=1), np.inf])
    assert analysis.final(cells, q=q).estimate[-1] == -np.inf  # the worst overlap


@pytest.mark.parametrize("q", [0.5, 0.8])
def test_the_interval_covers_the_true_quantile_and_not_another(cells, q):
    trials, count = 2000, 30
    ds = cells[["m1", "m1_final", "status", "steps_done"]].isel(record=[0])
    ds = ds.isel(fate=[0] * trials, replica=[0] * count)
    ds["m1_final"] = ds.m1_final.copy(data=np.random.default_rng(0).random((trials, count)))
    finals = analysis.final(ds, "m1", q)
    law = stats.binom(count, q)
    expected = law.cdf(law.ppf(0.975)) - law.cdf(law.ppf(0.025) - 1)
    error = (expected * (1 - expected) / trials) ** 0.5
    covered, wrong = (((finals.low <= at) & (at <= finals.high)).mean() for at in (q, q - 0.15))
    assert expected >= 0.95 and abs(covered - expected) < 4 * error < expected - wrong
    assert (analysis.final(ds.isel(replica=slice(5)), "m1").high == np.inf).all()


def test_an_unfinished_cell_is_not_known(cells):
    ds = cells.copy(deep=True)
    ds.status[0, 0] = "unfinished"
    assert np.isnan(analysis.final(ds)[["estimate", "low", "high"]].to_array()[:, 0]).all()


def test_tables_and_summaries_count_those_that_did_not_converge(cells):
    notes = analysis.table(analysis.final(cells, "test_loss")).note.tolist()
    assert notes == ["", "7 not converged", "", "7 diverged"]
    assert analysis.recovery_probability(cells).unconverged.values.tolist() == [0, 7, 0, 0]
    assert "7 completed, 7 converged, 7 diverged, 7 not converged" in summary(cells)
    short, enough = (summary(ridge(steps=steps).run(2, 0)) for steps in (2, 60))
    assert "2 not converged" in short and "not converged" not in enough and "nan" not in enough


def test_a_grid_named_tolerance_does_not_make_sgd_seek_a_minimum():
    sim = attrs.evolve(ridge(), optimizer=SGD(0.1, batch=40), engine="lazy", steps=2)
    ds = sweep(lambda tolerance: sim, {"tolerance": [0.1]}, seed=0)
    assert not analysis.final(ds).unconverged.any()


def test_a_replica_that_converged_short_of_the_level_never_passes():
    ds = attrs.evolve(ridge(), observers=[FirstPassage(0.999)]).run(7, 0)
    assert (ds.status == "converged").all() and analysis.passage_quantile(ds).low == np.inf


def test_a_headline_loss_is_final_where_the_replica_converged_between_records():
    model = Network("linear", 20, clusters=Clusters([[1], [-1]], labels=[1, -1]), data=Finite(80))
    sim = Simulator(model, Uniform(), LBFGS(0.1, train=["weights"]), steps=99, record=[])
    ds, dense = (attrs.evolve(sim, record=record).run(seed=0) for record in ([], range(100)))
    at_end = dense.test_loss.sel(step=dense.steps_done.item()).item()
    assert ds.status.item() == "converged" and at_end < 0.9 * ds.test_loss[0, 0]
    assert analysis.final(ds).estimate.item() == ds.test_loss_final.item() == pytest.approx(at_end)


def test_plots_mark_them_and_give_only_a_positive_loss_a_log_axis(cells):
    ax, lines = drawn(plot.final, cells, "test_loss")
    assert lines["replicas not converged"].get_xdata().tolist() == [1]
    assert lines["replicas diverged"].get_xdata().tolist() == [3]
    assert ax.get_yscale() == "log"
    ax, lines = drawn(plot.trajectories, cells, "test_loss")
    assert {"fate = sgd", "fate = short (7 of 7 not converged)"} < set(lines)
    assert lines["replicas not converged"].get_xdata().tolist() == [5]
    assert ax.get_yscale() == "log"
    negative = cells.assign(test_loss=cells.test_loss.copy(data=cells.test_loss.values - 5))
    for function in plot.final, plot.trajectories:
        assert drawn(function, cells, "norm")[0].get_yscale() == "linear"
        assert drawn(function, negative, "test_loss")[0].get_yscale() == "linear"


def test_bad_input(cells):
    for arguments, message in [
        ((cells, "test_los"), "test_loss"),
        ((cells, "m1", 50), "q must"),
        ((cells.m1,), "Dataset of a run"),
    ]:
        with pytest.raises(SpikesimError, match=message):
            analysis.final(*arguments)
    with pytest.raises(SpikesimError, match="needs a sweep"):
        drawn(plot.final, cells.sel(fate="sgd"))


def test_the_command_trains_to_a_minimum_and_draws_a_sweep(cells, tmp_path, monkeypatch):
    flags = "--model model --activation linear -d 100 --data finite:samples=400 --steps 60"
    flags += " --engine lazy"
    optimizer, path = "lbfgs:weight_decay=0.1", str(tmp_path / "run.nc")
    assert not main(["run", *flags.split(), "--optimizer", optimizer, "-o", path])
    ds = load(path)
    assert ds.engine == "lazy" and ds.status.item() == "converged"
    assert type(Simulator.from_json(ds.experiment).model).__name__ == "Model"
    cells.to_netcdf(path := str(tmp_path / "sweep.nc"))
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    for x in "fate", "step":
        assert not main(["plot", path, "--variable", "test_loss", "--x", x])
    assert [figure.axes[0].get_xlabel() for figure in figures] == ["fate", "steps"]
    assert main(["plot", path, "--x", "nothing"]) == 2
