"""Every kind of result through every view, command and operation. Each works or is refused by name.

A view says of which results it must work. Any other may be refused, but only by a SpikesimError.
"""

import contextlib
import shutil

import attrs
import numpy as np
import pytest
import xarray as xr
from kinds import KINDS, QUICK, REPLICAS, experiment, neuron, pets
from matplotlib.figure import Figure
from support import large_steps, small

from spikesim import (
    FirstPassage,
    FromRun,
    Network,
    PopulationLoss,
    SpikesimError,
    TestLoss,
    analysis,
    load,
    merge,
    plot,
    resume,
    sample_complexity,
    summary,
    sweep,
)
from spikesim._cli import main
from spikesim._report import summary as report

pytestmark = large_steps


def is_search(ds):
    return "steps_spent" in ds


def is_run(ds):
    return "step" in ds.dims


def is_sweep(ds):
    return "record" in ds.dims


def has_few_cells(ds):
    return is_run(ds) or (is_sweep(ds) and ds.error.size <= 20)


def has_begun(ds):
    return is_run(ds) and ds[ds.headline if "headline" in ds.attrs else "m1"].notnull().any()


def has_passages(ds):
    return "passed" in ds


def is_swept_passages(ds):
    return has_passages(ds) and not is_run(ds)


def has_dimensions(ds):
    return ds.sizes.get("d", 0) > 1 and (has_passages(ds) or is_search(ds))


def has_overlaps(ds):
    return has_begun(ds) and "overlap" in ds and not (ds.status == "diverged").any()


def never(ds):
    return False


def drawn(function, *arguments, **options):
    return lambda ds: function(ds, *arguments, ax=Figure().subplots(), **options)


def tabled(function, **options):
    return lambda ds: analysis.table(function(ds, **options)).to_latex()


# Each view, and the results of which it must work.
VIEWS = {
    "recovery_probability": (tabled(analysis.recovery_probability), has_passages),
    "recovery within": (tabled(analysis.recovery_probability, within=50), has_passages),
    "passage_quantile": (tabled(analysis.passage_quantile), has_passages),
    "samples_to_recover": (tabled(analysis.samples_to_recover), has_passages),
    "scaling_exponent": (tabled(analysis.scaling_exponent, resamples=10), has_dimensions),
    "table": (analysis.table, is_search),
    "final": (tabled(analysis.final), lambda ds: has_begun(ds) or is_sweep(ds)),
    "plot of finals": (drawn(plot.final), is_sweep),
    "trajectories": (drawn(plot.trajectories, paths=1), has_few_cells),
    "neurons": (drawn(plot.neurons, "norm"), lambda ds: has_begun(ds) and "neuron" in ds.dims),
    "readout": (drawn(plot.neurons, "readout"), lambda ds: has_begun(ds) and "readout" in ds),
    "overlap_matrix": (drawn(plot.overlap_matrix), has_overlaps),
    "recovery_curve": (drawn(plot.recovery_curve), is_swept_passages),
    "passage_times": (drawn(plot.passage_times), is_swept_passages),
    "recovery_map": (drawn(plot.recovery_map), lambda ds: has_passages(ds) and "delta" in ds.dims),
    "scaling": (drawn(plot.scaling), has_dimensions),
    "frontier": (lambda ds: drawn(plot.frontier, over="d", cost=ds.get("samples"))(ds), never),
    "flow": (
        lambda ds: drawn(plot.flow)(
            ds.isel(step=[0, 1][: ds.sizes.get("step", 0)], missing_dims="ignore")
        ),
        never,
    ),
}


@contextlib.contextmanager
def working_or_refused(name, must_work):
    try:
        yield
    except SpikesimError as error:
        assert not must_work, f"{name} was refused: {error}"
    except Exception as error:
        error.add_note(f"in {name}")
        raise


def command(capsys, *arguments):
    """Raise its refusal. The command line would also report a plain ValueError as one."""
    if main(list(map(str, arguments))):
        message = capsys.readouterr().err
        assert "error: ValueError" not in message, message
        raise SpikesimError(message)
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in KINDS],
)
def test_every_view_command_and_operation(name, tmp_path, capsys):
    kind, path = KINDS[name], tmp_path / "result.nc"
    returned, ds = kind.save(path), load(path)
    if returned is not None:
        xr.testing.assert_identical(returned, ds)
    for view, (look_at, must_work) in VIEWS.items():
        with working_or_refused(view, must_work(ds)):
            look_at(ds)
    if not is_search(ds):
        cell = ds.isel(dict.fromkeys(ds.status.dims[:-1], 0))
        for variable, values in cell.data_vars.items():
            if values.ndim == 2 and values.dims[1] in ("step", "record"):
                with working_or_refused(f"trajectories of {variable}", True):
                    drawn(plot.trajectories, variable)(cell)

    text = summary(ds)
    shown = command(capsys, "show", path).splitlines()  # with more, if it has earlier stages
    assert all(line.split() in map(str.split, shown) for line in text.splitlines())
    with working_or_refused("plot", not is_search(ds) or ds.estimate.ndim):
        command(capsys, "plot", path, "-o", tmp_path / "picture.svg")
    with pytest.raises(SpikesimError, match="variable"):
        command(capsys, "plot", path, "--variable", "nothing", "-o", tmp_path / "other.svg")

    ds.to_netcdf(tmp_path / "copy.nc")
    assert summary(load(tmp_path / "copy.nc")) == text
    with working_or_refused("merge", not is_search(ds)):
        assert merge([path]).status.shape == ds.status.shape
    if kind.simulator and kind.simulator.steps < 10**9:
        more = kind.simulator.run(REPLICAS + 1, out=path, if_exists="resume")
        assert summary(path) and (more.status != "unfinished").all()
        assert {k: v.dims for k, v in more.items()} == {
            k: v.dims for k, v in ds.items()
        } or "stages" in name
        child = attrs.evolve(kind.simulator, initializer=FromRun(path), steps=5, record=None)
        assert summary(child.run(2, 0))
    elif not kind.simulator:
        shutil.copy(path, copy := tmp_path / "resumed.nc")
        with working_or_refused("resume", False):
            assert summary(resume(copy, max_seconds=0))


CUTS = {
    "one replica": lambda ds: ds.isel(replica=0),
    "one record": lambda ds: ds.isel(step=-1),
    "a mean": lambda ds: ds.mean("replica"),
    "one variable": lambda ds: ds[["m1"]],
    "no attributes": lambda ds: ds.drop_attrs(),
    "no settings": lambda ds: ds.reset_coords(drop=True),
    "no finals": lambda ds: ds.drop_vars(["m1_final", "m2_final", "q_final"]),
    "joined": lambda ds: xr.concat([ds, ds], "run"),
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_result_that_was_cut_up_is_refused_with_what_it_lacks(cut):
    with pytest.raises(SpikesimError, match=r"is not one whole run or sweep.*: it has "):
        summary(CUTS[cut](neuron().run(2, 0)))


def test_an_internal_error_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr(report, "_samples", lambda ds: {}["a fault of our own"])
    with pytest.raises(KeyError, match="a fault of our own"):
        summary(neuron().run(2, 0))


def test_three_classes_from_the_command_line(capsys):
    clusters = 'clusters:means=[[2,0],[0,2],[-2,-2]],labels=["cat","dog","fish"]'
    flags = f"--activation relu -d 12 --width 3 --loss cross_entropy --clusters {clusters}"
    shown = command(capsys, "run", *flags.split(), *"--optimizer sgd --delta 0.5 --steps 9".split())  # noqa: SIM905
    assert "final test_loss" in shown and "final test_accuracy" in shown


def test_class_names_are_not_given_to_the_outputs_of_another_cell():
    wider = Network("relu", 12, 3, outputs=4)
    cells = pets(), experiment(wider, steps=5)
    ds = sweep(lambda k: cells[k], {"k": [0, 1]}, seed=0)
    assert ds.output.values.tolist() == [0, 1, 2, 3]


def test_show_gives_every_recorded_loss():
    other = PopulationLoss(Network("tanh", 20, teacher="abs"), name="forgetting")
    sim = small(model=Network("tanh", 20), observers=[TestLoss(), other])
    ds, cells = (
        sim.run(5, 0),
        sweep(lambda k: sim, {"k": [0]}, replicas=5, seed=0, common_seed=True),
    )
    for name in "test_loss", "forgetting":
        median = f"{ds[name][:, -1].median().item():.4g}"
        (line,) = (line for line in summary(ds).splitlines() if f"final {name} " in line)
        assert f"median {median}," in line and median in summary(cells).splitlines()[-1].split()


@pytest.mark.slow
def test_show_gives_the_experiment_and_the_level_of_a_search():
    shown = summary(sample_complexity(pets, {}, tune={"delta": (0.2, 0.8)}, replicas=4, seed=0))
    assert "activation=relu" in shown and "uniform" in shown and "0.6, of test_loss" in shown


def test_a_sweep_is_drawn_with_the_variable_that_was_asked_for(tmp_path, monkeypatch, capsys):
    observers = [PopulationLoss(), FirstPassage(0.5)]
    ds = sweep(lambda n: small(steps=n, observers=observers), {"n": [10, 100]}, replicas=3, seed=0)
    ds.to_netcdf(tmp_path / "sweep.nc")
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    command(capsys, "plot", tmp_path / "sweep.nc", "--variable", "population_loss")
    last = ds.population_loss.where(ds.step == ds.n).max("record").median("replica")
    np.testing.assert_array_equal(figures[0].axes[0].lines[0].get_ydata(), last)
    with pytest.raises(SpikesimError, match="without --matrix"):
        command(capsys, "plot", tmp_path / "sweep.nc", "--matrix")


def test_escape_sequences_in_labels_never_reach_the_terminal(tmp_path, capsys):
    def build(label):
        if label.endswith("fails"):
            raise ValueError(label)
        return small(observers=[FirstPassage(0.5)])

    labels = ["\x1b]0;title\x07\x1b[2Jred", "\x9b31m\rfails"]
    with pytest.warns() as caught:
        ds = sweep(build, {"label": labels}, seed=0, out=tmp_path / "sweep.nc")
    table = analysis.table(analysis.recovery_probability(ds))
    shown = command(capsys, "show", tmp_path / "sweep.nc")
    everything = shown + repr(table) + "".join(str(warning.message) for warning in caught)
    assert everything.replace("\n", "").isprintable() and "\\x1b[2Jred" in shown
    assert table.label.tolist() == labels
