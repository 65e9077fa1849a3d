import shlex

import numpy as np
import pytest
import xarray as xr
from support import large_steps, network, python, script, small

from spikesim import (
    PCA,
    SGD,
    Autoencoder,
    Diffusion,
    Every,
    FirstPassage,
    Fixed,
    FromRun,
    Model,
    Piecewise,
    PowerDecay,
    Pretrained,
    Simulator,
    SphericalSGD,
    StudentNoise,
    Transfer,
    Uniform,
    load,
    summary,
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


@pytest.mark.parametrize(
    "flags", ["--step-size 1/100", "--step-size 10^-2 --steps 2_00", "--step-size 1e−2 --eta 3/5"]
)
def test_numbers_as_people_type_them(cli, flags):
    cli(f"{RUN} {flags} -o run.nc")
    assert Simulator.from_json(load("run.nc").experiment) == small()


@pytest.mark.parametrize(
    "save",
    [
        lambda file, x: np.savetxt(file, x, header="weights, trained"),
        lambda file, x: np.savetxt(file, x[None], delimiter=",", newline="\r\n"),
        lambda file, x: np.savez(file, x),
        lambda file, x: np.save(file, x[:, None].astype(np.float32)),
    ],
)
def test_a_vector_however_it_was_saved(cli, save):
    for name, vector in ("x,d=3", [3.0, 4, 0]), ("target", [1.0, 0, 0]):
        with open(name, "wb") as file:
            save(file, np.array(vector))
    cli(SIZED + """--init "fixed:x='x,d=3',target=target" -o run.nc""")
    assert Simulator.from_json(load("run.nc").experiment).initializer == Fixed(0.6)


def test_a_file_that_is_not_one_vector_is_refused(cli):
    np.savez("two.npz", [1, 2], [3, 4])
    np.save("objects.npy", np.array([{}, {}]))
    np.savetxt("matrix.txt", np.eye(2))
    for file, cause in ("two.npz", "2 arrays"), ("objects.npy", "Object"), ("matrix.txt", "(2, 2)"):
        status = 2 if file == "matrix.txt" else 1
        assert cause in cli(SIZED + f"--init fixed:x={file},target={file}", status)


@pytest.mark.parametrize("name", ["d=20,lam=1.nc", "1e3"])
def test_any_path_can_be_started_from(cli, name):
    cli(SIZED + f"-o {name}")
    cli(SIZED + f"--init from_run:result={name} -o second.nc")
    assert load("second.nc").m1[0, 0] == load(name).m1_final[0]


@pytest.mark.slow
def test_a_pretrained_network_from_flags(cli):
    shown = cli(
        "run --activation tanh -d 40 --width 3 --rank 2 --lam [2,1] --eta [[0.6,0],[0,0.5]] "
        "--noise 0.1 --model network:bias_std=0.1 --optimizer sgd:momentum=0.5 --step-size 0.02 "
        "--readout-step-size piecewise:0=0,50=0.01 --steps 200 --seed 0 -o run.nc "
        "--init pretrained "
        "--source '--model autoencoder --activation linear --step-size 0.003 --steps 300'"
    )
    spikes = {"lam": [2, 1], "eta": [[0.6, 0], [0, 0.5]]}
    first = Simulator(
        Autoencoder("linear", 40, 3, **spikes), Uniform(), SphericalSGD(0.003), steps=300
    )
    optimizer = SGD(0.02, momentum=0.5, readout_step_size=Piecewise({0: 0, 50: 0.01}))
    expected = network(initializer=Pretrained(first), optimizer=optimizer).run(seed=0)
    xr.testing.assert_identical(load("run.nc"), expected)
    assert shown == f"run.nc\n{summary('run.nc')}\n" and "200 labelled, 300 unlabelled" in shown
    assert f"final alignment: {load('run.nc', stage=0).alignment_final.item():.4g}" in shown
    assert "stage 0" in summary(expected) and repr(summary(expected)).startswith("  model")
    for number, flags in enumerate(["", "--variable overlap", "--matrix"]):
        assert cli(f"plot run.nc {flags} -o {number}.png").endswith(f"{number}.png\n")


def test_a_table_from_flags(cli):
    features = np.random.default_rng(0).standard_normal((50, 4))
    np.save("x.npy", features)
    np.save("y.npy", np.sign(features[:, 0]))
    shown = cli(
        "run --activation tanh --data table:features=x.npy,labels=y.npy,test=0.2 --loss hinge "
        "--optimizer adam --step-size 0.05 --batch 8 --steps 50 --observer test_loss -o run.nc"
    )
    assert "40 labelled, 10 epochs of 40" in shown and "final test_accuracy" in shown
    assert "20 epochs" in cli("resume run.nc --steps 100")


@pytest.mark.slow
def test_show_into_a_pipe_without_greek_letters(cli):
    cli(SIZED + "-o σ.nc")
    shown = python("-m", "spikesim", "show", "σ.nc", env={"PYTHONIOENCODING": "cp1252"}).stdout
    assert shown.startswith("\\u03c3.nc")


def test_show_leaves_out_the_rows_that_pad_a_shorter_run(cli):
    sim = small(observers=[FirstPassage(0.31)])
    xr.concat([sim.run(10, 0), sim.run(4, 1)], "run", join="outer").isel(run=1).to_netcdf("cut.nc")
    assert "4 completed\n" in (shown := cli("show cut.nc")) and "recovered by 4 of 4" in shown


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
        (SIZED + "--init fixed:x=a.npy,target=a.npy --source '--steps 3'", "--source needs"),
        (SIZED + "--init pretrained", "give the earlier stage's flags as --source"),
        (RUN + "--delta piecewise:0=0.1,10,000=0.01", "Write a number as 10000"),
        (RUN + "--delta piecewise:0=0.1,10,500=0.01", "not (0.1, 10)"),
        (RUN + "--delta piecewise:0=0.1,1e3=0.01,1000=0.02", "two values for step 1,000"),
        (RUN + "--delta 0,05", "Write a number as"),
        (RUN + "--delta fast", "delta must be a finite number"),
        (SIZED + "--record 1,150", "write 1150 or [1,150]"),
        (SIZED + "--record 10,000", "Write a number as 10000"),
        (SIZED + "--steps 10,000", "Write a number as 10000"),
        (SIZED + "--lam 1,5 --width 2", "Write a number as"),
        (SIZED + "--init pca:samples=9,samples=90", "gives samples twice"),
        (SIZED + "--optimizer sgd:batch=2 --batch 3", "batch is given twice"),
        (SIZED + "--init fixed:x=a,d=2.npy,target=b.npy", "a path that holds a comma in quotes"),
        ("run --activation tanh --steps 3 --delta 1", "give -d"),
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
    stayed = (ds.m1_final >= 0.9).sum().item()
    assert 0 < stayed < 9 and "oracle" in shown and f"recovered by {stayed} of 9" in shown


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


@pytest.mark.slow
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
