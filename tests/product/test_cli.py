import shlex

import numpy as np
import pytest
import xarray as xr
from support import large_steps, script, small

from spikesim import (
    PCA,
    Diffusion,
    Every,
    FirstPassage,
    Fixed,
    FromRun,
    Model,
    Piecewise,
    PowerDecay,
    Simulator,
    SphericalSGD,
    StudentNoise,
    Transfer,
    Uniform,
    load,
)
from spikesim._cli import main

RUN = "run --activation tanh -d 20 --lam 1 --eta 0.6 --noise 0.1 --init fixed:m1=0.3 --steps 2e2 "
SIZED = RUN + "--step-size 1e-2 "


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return call


@large_steps
@pytest.mark.parametrize(
    ("flags", "changes"),
    [
        ("--step-size 0.01", {}),
        ("--delta 0.2 --batch 3", {"optimizer": SphericalSGD(delta=0.2, batch=3)}),
        (
            "--step-size piecewise:0=1e-2,1e2=1e-3",
            {"optimizer": SphericalSGD(Piecewise({0: 0.01, 100: 0.001}))},
        ),
        (
            "--delta power_decay:initial=1,after=10,power=0.5",
            {"optimizer": SphericalSGD(delta=PowerDecay(1, 10, 0.5))},
        ),
        (
            "--step-size 0.01 --teacher leaky_relu:slope=0.2 --loss correlation "
            "--noise student_noise:std=1,dof=5 --engine dense",
            {
                "model": Model(
                    "tanh", 20, 1, 0.6, StudentNoise(1, 5), "leaky_relu:slope=0.2", "correlation"
                ),
                "engine": "dense",
            },
        ),
        (
            "--step-size 0.01 --init pca:samples=50,sign=labels --record every:n=7",
            {"initializer": PCA(50, "labels"), "record": Every(7)},
        ),
        (
            "--step-size 0.01 --observer first_passage:level=[0.5,0.6],stop=true --record 3,4",
            {"observers": [FirstPassage([0.5, 0.6], stop=True)], "record": [3, 4]},
        ),
        (
            "--step-size 0.01 --init transfer:overlap=0.5 "
            "--source '--activation relu --delta 1 --steps 9'",
            {
                "initializer": Transfer(
                    0.5,
                    source=Simulator(Model("relu", 20), Uniform(), SphericalSGD(delta=1), steps=9),
                )
            },
        ),
        (
            "--step-size 1e-6 --engine diffusion:tolerance=0.01",
            {"engine": Diffusion(0.01), "optimizer": SphericalSGD(1e-6)},
        ),
    ],
)
def test_flags_build_what_python_would(cli, flags, changes):
    shown = cli(f"{RUN} {flags} --replicas 3 --seed {2**100} -o run.nc")
    xr.testing.assert_identical(load("run.nc"), small(**changes).run(3, seed=2**100))
    assert shown == cli("show run.nc")
    assert ("approximate" in shown) == ("diffusion" in flags)


def test_starts_from_files(cli):
    np.save("x.npy", [3.0, 4, 0])
    np.save("target.npy", [1, 0, 0])
    cli(SIZED + "--init fixed:x=x.npy,target=target.npy -o first.nc")
    assert Simulator.from_json(load("first.nc").experiment).initializer == Fixed(0.6)
    cli(SIZED + "--init from_run:result=first.nc --seed 1 -o second.nc")
    assert load("second.nc").identical(small(initializer=FromRun("first.nc")).run(seed=1))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (SIZED + "--eta 1.2", "eta must be a number in [0, 1], not 1.2"),
        (SIZED + "--lam -1e-3", "lam must be"),
        (SIZED + "--init fixed:m1=0.9,m2=0.9", "unit disc"),
        (SIZED + "--init pac:samples=3", "Did you mean 'pca'"),
        (SIZED + "--init pca", "missing a required argument: 'samples'"),
        (SIZED + "--init fixed:x=none.npy,target=none.npy", "cannot read a vector from none.npy"),
        (SIZED + "--activation tanhh", "Did you mean 'tanh'"),
        (SIZED + "--delta 1", "not both"),
        (SIZED + "--noise student:std=1", "Did you mean 'student_noise'"),
        (SIZED + "--steps many", "--steps: invalid number value"),
        (SIZED + "--source '--steps 3'", "--source needs --init transfer"),
        (SIZED + "-o missing/run.nc", "does not exist"),
        (SIZED + "--plugin none.py", "none.py does not exist"),
        (RUN + "--step-size nan", "step_size must be a finite number > 0, not nan"),
        (RUN, "not neither"),
        ("run", "required: --activation"),
        ("show none.nc", "none.nc does not exist"),
    ],
)
def test_an_error_is_one_line(cli, line, message, capsys):
    assert main(shlex.split(line)) in (1, 2)
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("spikesim: error: ") and message in error


def test_show_counts_every_replica_and_admits_the_oracle(cli):
    cli(
        SIZED
        + "--init pca:samples=9 --replicas 9 --seed 0 --observer first_passage:level=0.9 -o run.nc"
    )
    ds, shown = load("run.nc"), cli("show run.nc")
    assert 4 < ds.passed.sum() < 9 and "oracle" in shown
    assert (
        f"by {ds.passed.sum().item()} of 9, median step {np.sort(ds.passage_step)[4]:.0f}" in shown
    )


def test_stop_and_resume(cli):
    paused = cli(SIZED + "--seed 1 --observer first_passage:level=0.9 --max-seconds 0 -o run.nc")
    assert "1 unfinished" in paused and "1 undecided" in paused
    assert "exists" in cli(SIZED + "-o run.nc", status=1)
    assert "3 completed" in cli("resume run.nc --steps 1e3 --replicas 3")


PLUGIN = """
from spikesim import Activation, hookimpl

@hookimpl
def spikesim_activations():
    return [Activation("[red]$x_{", lambda x: SCALE * x)]
"""


def test_a_plugin_file_with_awkward_text_and_an_edit(cli, tmp_path, fresh_registry):
    (tmp_path / "mine.py").write_text(PLUGIN.replace("SCALE", "1"))
    assert "[red]$x_{" in cli(SIZED + "--plugin mine.py --activation '[red]$x_{' -o '$a_{ [b]$.nc'")
    assert "mine.py" in cli("--plugin mine.py plugins")
    for flags in "--flow --x time", "--portrait --if-exists overwrite":
        assert cli(f"plot '$a_{{ [b]$.nc' --plugin mine.py {flags}").strip().endswith("[b]$.png")
    assert "exists" in cli("plot '$a_{ [b]$.nc'", status=1)

    (tmp_path / "mine.py").write_text(PLUGIN.replace("SCALE", "2"))
    assert "have changed" in cli("resume '$a_{ [b]$.nc' --plugin mine.py", status=2)


def test_files_of_one_name_are_told_apart_in_a_plot(cli, tmp_path, monkeypatch):
    labels = []

    def note_legend(figure, *_, **__):
        labels.extend(text.get_text() for text in figure.axes[0].get_legend().get_texts())

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", note_legend)
    for folder in "ab":
        (tmp_path / folder).mkdir()
        cli(f"{SIZED} -o {folder}/run.nc")
    cli("plot a/run.nc b/run.nc")
    assert labels == ["a/run.nc", "b/run.nc"]


@pytest.mark.parametrize("words", [[], ["run"], ["analyze"]])
def test_help_imports_no_heavy_library(words):
    code = f"""
        import atexit, sys
        atexit.register(lambda: print(*{{name.split(".")[0] for name in sys.modules}}))
        from spikesim._cli import main
        main({[*words, "--help"]})
    """
    printed = script(code).stdout
    heavy = {"numpy", "scipy", "numba", "xarray", "netCDF4", "matplotlib", "pandas", "rich"}
    assert "usage: spikesim" in printed and not heavy & set(printed.splitlines()[-1].split())
