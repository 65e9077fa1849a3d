"""The frontier of curves whose optimum is known, and of power-law random features."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

from spikesim import (
    SGD,
    LogSpaced,
    Model,
    PowerLaw,
    RandomFeatures,
    Simulator,
    SpikesimError,
    SpikesimWarning,
    Uniform,
    analysis,
    plot,
    summary,
    sweep,
    theory,
)

SIZES = 2 ** np.arange(2, 12)


def law(d, samples):
    """At the cost c = d·samples it is least at d = (c²/2)^(1/3), where it goes as c^(−2/3)."""
    with np.errstate(divide="ignore"):
        return 1.0 / d + 1.0 / samples**2.0


def made_up(last_steps=10**6, records=80, replicas=1, noise=0.0):
    """A sweep of that law, in which each size may have records of its own."""
    last_steps, records = (np.broadcast_to(x, SIZES.shape) for x in (last_steps, records))
    steps = np.full((len(SIZES), records.max() + 1), -1)
    for row, last, count in zip(steps, last_steps, records, strict=True):
        row[: count + 1] = [0, *np.geomspace(1, last, count).round()]
    loss = np.where(steps < 0, np.nan, law(SIZES[:, None], steps).clip(max=2))[:, None]
    luck = np.random.default_rng(0).standard_normal((len(SIZES), replicas, 1))
    cells = "d", "replica"
    return xr.Dataset(
        {
            "loss": ((*cells, "record"), loss * np.exp(noise * luck), {"better": "low"}),
            "status": (cells, np.full(luck.shape[:2], "completed", "U10")),
            "steps_done": (cells, np.repeat(last_steps[:, None], replicas, 1)),
        },
        {"d": SIZES, "step": (("d", "record"), steps), "replica": np.arange(replicas)},
    )


def end(ds, d, replicas, step, status):
    """These replicas end at that step, as the engines leave them."""
    for replica in replicas:
        at = {"d": d, "replica": replica}
        values, later = ds.loss.loc[at], ds.step.sel(d=d) > step
        held = values[~later].dropna("record")[-1].item() if status == "stopped" else np.nan
        ds.loss.loc[at] = values.where(~later, held)
        ds.status.loc[at], ds.steps_done.loc[at] = status, step


def frontier_of(ds):
    return analysis.frontier(ds, "loss", over="d", cost=ds.d * ds.step)


@pytest.mark.parametrize("records", [80, 60 + 7 * np.arange(10)])
def test_the_best_size_and_value_are_those_of_calculus(records):
    best = frontier_of(made_up(records=records))
    inside = best.sel(budget=~best.at_edge)
    on_grid = law(SIZES[:, None], inside.budget.values / SIZES[:, None])
    # On log-log axes the law's curvature is at most 1, and records are at most 1.5 times apart.
    np.testing.assert_allclose(inside.estimate, on_grid.min(0), rtol=np.log(1.5) ** 2 / 8)
    assert (abs(np.log2(inside.best / (inside.budget**2 / 2) ** (1 / 3))) < 0.6).all()
    assert best.value_exponent == pytest.approx(-2 / 3, abs=0.005)
    assert best.size_exponent == pytest.approx(2 / 3, abs=0.005)
    assert best.size_prefactor == pytest.approx(2 ** (-1 / 3), rel=0.1)


def test_budgets_at_the_edge_are_marked_and_left_out():
    best = frontier_of(made_up())
    np.testing.assert_array_equal(best.at_edge, best.best.isin(SIZES[[0, -1]]))
    with_edges = np.polyfit(np.log(best.budget), np.log(best.best), 1)[0]
    assert abs(with_edges - 2 / 3) > 0.1  # the control
    table = analysis.table(best)
    assert table.note.str.contains("best at the edge").tolist() == best.at_edge.values.tolist()


def test_a_curve_that_ends_too_soon_keeps_its_value_and_bounds_no_other():
    short = frontier_of(made_up(np.where(SIZES < 64, 3, 10**6)))
    assert short.best.sel(budget=50, method="nearest") == 16 and short.estimate.notnull().all()
    assert short.at_edge.sel(budget=short.best <= 64).sel(budget=slice(100, None)).all()
    assert short.size_exponent == pytest.approx(2 / 3, abs=0.02)


@pytest.mark.parametrize("status", ["unfinished", "failed", "stopped"])
def test_one_replica_that_is_cut_short_ends_its_curve(status):
    ds = made_up(replicas=3)
    end(ds, 128, [0], 3, status)
    best = frontier_of(ds)
    assert best.by_size.sel(d=128, budget=slice(400, None)).isnull().all()
    assert best.at_edge.sel(budget=best.best.isin([64, 256])).sel(budget=slice(400, None)).all()
    assert best.size_exponent == pytest.approx(2 / 3, abs=0.01)


def test_replicas_that_diverged_count_as_the_worst():
    ds = made_up(replicas=3)
    ds.loss.loc[{"d": 128}] *= xr.DataArray([0.9, 1.0, 1.05], dims="replica")
    end(ds, 128, [0], 2, "diverged")
    one = frontier_of(ds).sel(budget=2000, method="nearest")
    assert one.best == 128 and one.diverged == 1 and not one.at_edge
    assert one.estimate == pytest.approx(1.05 * law(128, one.budget.item() / 128), rel=0.005)
    end(ds, 128, [1], 2, "diverged")
    most = frontier_of(ds)
    assert 128 not in most.best and most.by_size.sel(d=128)[-1] == np.inf


def test_a_variable_that_should_be_high_is_maximised():
    ds = made_up()
    ds["score"] = (1 / ds.loss).assign_attrs(better="high")
    best = analysis.frontier(ds, "score", over="d", cost=ds.d * ds.step)
    np.testing.assert_allclose(best.estimate, 1 / frontier_of(ds).estimate)


def test_final_values_make_the_curves_if_the_cost_is_only_over_the_grid():
    lengths = np.unique(np.geomspace(1, 1000, 30).round().astype(int))
    ds = xr.concat([made_up(length, 2) for length in lengths], "length", coords=["step"])
    ds = ds.assign_coords(length=lengths)
    best = analysis.frontier(ds, "loss", over="d", cost=ds.d * ds.length)
    assert best.estimate.dims == ("budget",)
    assert best.size_exponent == pytest.approx(2 / 3, abs=0.01)


def test_the_error_of_an_exponent_is_its_spread_between_sweeps():
    ds = made_up(records=30, replicas=12 * 100, noise=0.1)
    medians = np.median(ds.loss.values.reshape(len(SIZES), 100, 12, -1), 2)
    curves = xr.DataArray(medians, {"d": SIZES}, ("d", "sweep", "step"))
    spread = analysis.frontier(curves, over="d", cost=(ds.d * ds.step).rename(record="step"))
    fits = [frontier_of(ds.isel(replica=slice(12 * k, 12 * k + 12))) for k in range(5)]
    for name in "value_exponent", "size_exponent":
        errors = [fit[f"{name}_error"] for fit in fits]
        assert np.mean(errors) / spread[name].std() == pytest.approx(1.96, rel=0.35)
    assert f"± {errors[0]:.3f}" in summary(fits[0])
    assert frontier_of(made_up(replicas=5)).size_exponent_error == np.inf


def test_a_grid_that_brackets_nothing_gets_a_warning_and_no_fit():
    ds = made_up().isel(d=slice(3))
    with pytest.warns(SpikesimWarning, match="no exponent is fitted.*Widen the grid"):
        best = frontier_of(ds)
    assert best.size_exponent.isnull() and "not fitted" in summary(best)
    assert "diverge" not in summary(best)


def test_curves_that_diverge_are_named_as_the_cause():
    def curve(d):
        return theory.learning_curve(Model("linear", d), Uniform(), SGD(1.0), 10 ** np.arange(6))

    curves = xr.concat([curve(d) for d in (10, 20, 40)], "d")
    with pytest.warns(SpikesimWarning, match="curves diverge: lower the step size"):
        best = analysis.frontier(curves, over="d", cost=curves.d * curves.samples)
    assert "lower the step size" in summary(best)


def test_the_axis_names_the_variable_in_words():
    ds = made_up().rename(loss="probe_loss")
    ax = plot.frontier(ds, "probe_loss", over="d", cost=ds.d * ds.step, ax=Figure().subplots())
    assert ax.get_ylabel() == "best median probe loss"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ds: {"over": "width"}, "over must be one of 'd'"),
        (lambda ds: {"cost": 100}, "cost must be an array"),
        (lambda ds: {"cost": ds.d}, "cost must grow along the records"),
        (lambda ds: {"cost": -ds.d * ds.step}, "not negative"),
        (lambda ds: {"cost": ds.d * ds.step * 10**12}, "may have overflowed"),
        (lambda ds: {"cost": ds.step * ds.steps_done}, "not over replica"),
        (lambda ds: {"cost": (ds.d * ds.step)[:4]}, "other cells or records"),
        (lambda ds: {"ds": ds.isel(d=[0, 1])}, "three or more sizes"),
        (lambda ds: {"ds": ds.loss}, "whole Dataset"),
        (lambda ds: {"ds": ds.assign(loss=ds.loss.drop_attrs())}, "neither high nor low"),
        (lambda ds: {"variable": "los"}, "Did you mean 'loss'"),
    ],
)
def test_bad_input_is_refused(change, message):
    ds = made_up(records=5)
    arguments = {"ds": ds, "variable": "loss", "over": "d", "cost": ds.d * ds.step} | change(ds)
    with pytest.raises(SpikesimError, match=message):
        analysis.frontier(**arguments)


def exact_curves(alpha, beta, sizes, steps):
    """For the paper's alpha, which is half of PowerLaw's. Its labels keep their size as d grows."""

    def curve(d):
        inputs = PowerLaw(2 * alpha, beta, field_variance=1)
        blocks = inputs.blocks(4 * d)
        model = Model("linear", d, spectrum=RandomFeatures(inputs, 4 * d))
        optimizer = SGD(0.25 / (blocks.sizes @ blocks.variances))
        return theory.learning_curve(model, Uniform(norm=0), optimizer, steps)

    return xr.concat(map(curve, sizes), "d")


def papers_exponents(phase, a, b):
    """Of the loss and of d, from Paquette, Paquette, Xiao and Pennington (arXiv:2405.15074)."""
    return {
        "Ia": ((1 / (2 * a + 1) - 1) * (1 + b / a - 1 / (2 * a)), 1 / (2 * a + 1)),
        "Ib": (0.5 - a - b, 0.5),
        "II": (-(2 * a + 2 * b - 1) / (2 * (a + b)), (b / a) / (1 + b / a)),
        "III": ((1 - 4 * a) / (4 * a), 0.5),
    }[phase]


@pytest.mark.parametrize(
    ("phase", "alpha", "beta"),
    [("Ia", 0.8, 0.2), ("Ib", 0.35, 0.3), ("II", 1.0, 0.75), ("III", 0.7, 1.2)],
)
def test_the_exponents_of_random_features_are_the_papers(phase, alpha, beta):
    sizes = [10**k for k in range(4, 10)]
    curves = exact_curves(alpha, beta, sizes, np.geomspace(1, 1e17, 170).round())
    best = analysis.frontier(curves, over="d", cost=curves.d * curves.samples)
    measured = best.value_exponent.item(), best.size_exponent.item()
    assert measured == pytest.approx(papers_exponents(phase, alpha, beta), abs=0.02)
    if phase != "III":  # the control: reading PowerLaw's alpha as the paper's
        assert measured != pytest.approx(papers_exponents(phase, 2 * alpha, beta), abs=0.02)


@pytest.mark.slow
def test_a_sweep_and_its_exact_curves_go_through_every_view():
    def build(d, size):
        model = Model("linear", d, spectrum=RandomFeatures(PowerLaw(1.4, 0.7), 4 * d))
        return Simulator(model, Uniform(), SGD(size), steps=40 * d, record=LogSpaced(25))

    ds = sweep(build, {"d": [4, 8, 16, 32, 64], "size": [0.05, 0.1]}, replicas=16, seed=0)
    best = analysis.frontier(ds, over="d", cost=ds.d * ds.samples)
    cell = ds.sel(d=32, size=0.1)
    last = cell.test_loss.where(cell.step == 40 * 32).max("record").median().item()
    assert best.by_size.sel(d=32, size=0.1).dropna("budget")[-1] == pytest.approx(last, rel=0.1)
    assert ((best.low <= best.estimate) & (best.estimate <= best.high)).all()
    text = summary(best)
    assert "size=0.1" in text and f"{best.size_exponent[1].item():.3f}" in text
    assert "typical F" in text and len(analysis.table(best)) == best.estimate.size

    curves = exact_curves(0.7, 0.7, ds.d.values, np.geomspace(1, 1e4, 40).round())
    for result in ds, ds.sel(size=0.1), curves:
        options = {"over": "d", "cost": result.d * result.samples}
        expected = analysis.frontier(result, **options)
        for y, name in ("value", "estimate"), ("size", "best"):
            ax = plot.frontier(result, y=y, ax=Figure().subplots(), **options)
            drawn = [line.get_ydata() for line in ax.lines if line.get_label().count("slope")]
            unmarked = expected[name].where(~expected.at_edge).values
            np.testing.assert_array_equal(drawn, np.atleast_2d(unmarked))
            assert ax.get_xscale() == ax.get_yscale() == "log"
