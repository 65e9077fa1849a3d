"""`spikesim analyze`, and whether its advice holds."""

import json
import re

import numpy as np
import pytest
from scipy import stats

from spikesim import PCA, FirstPassage, Model, Simulator, SphericalSGD
from spikesim._cli import main

PAPER = "--activation hermite3 -d 1000 --lam 1 --eta 0.45"
FIVE = ["hermite2", "hermite3", "hermite4", "relu", "tanh"]


@pytest.fixture
def analyze(capsys):
    def run(flags, *more):
        assert main(["analyze", *flags.split(), *more]) == 0
        text = capsys.readouterr().out
        return json.loads(text) if "--json" in flags else text

    return run


@pytest.mark.slow
def test_the_paper_s_settings_fit_one_screen(analyze):
    text = analyze(f"{PAPER} --step-size 1e-7 --steps 1.5e6")
    assert len(text.splitlines()) <= 30
    assert max(map(len, text.splitlines())) <= 100
    assert "approximate" in text
    pattern = r"size 1e-07: all recover, in about ([\d,]+) .*? steps; all within the 1,500,000"
    (printed,) = re.findall(pattern, " ".join(text.split()))
    parts = Model("hermite3", 1000, 1.0, 0.45), PCA(10_000), SphericalSGD(1e-7)
    sim = Simulator(
        *parts, steps=10**6, observers=[FirstPassage(0.9, stop=True, hold=1)], record=[]
    )
    steps = sim.run(64, seed=0).passage_step.values
    error = 1.25 * steps.std() / 8  # of their median; and two digits are printed
    assert abs(int(printed.replace(",", "")) - np.median(steps)) < 3 * error + 5000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "applying"),
    [
        (PAPER, ["3.3", "3.4"]),
        ("--activation hermite3 -d 1000 --lam 1 --eta 0", ["3.4"]),
        ("--activation hermite3 -d 1000 --lam 0.5 --eta 1", ["3.3", "3.4", "3.5"]),
        ("--activation hermite3 -d 1000", ["4.2"]),
        ("--activation relu -d 1000 --lam 1 --eta 0.45", ["3.3"]),
        ("--activation hermite3 -d 1000 --noise student_noise:std=1,dof=4", []),
        ("--activation hermite3 -d 1000 --loss correlation", []),
    ],
)
def test_which_theorems_apply(analyze, flags, applying):
    report = analyze(f"{flags} --json --init fixed:m1=0.8")
    assert [row["theorem"] for row in report["theorems"] if row["applies"]] == applying


@pytest.mark.slow
def test_verdicts(analyze):
    starts = "fixed:m1=0.1", "fixed:m1=0.25", "uniform", "pca:samples=10000,sign=random"
    flags = "--activation hermite3 -d 1000 --lam 0.5 --eta 1 --json --step-size 1e-7 --steps 1e5"
    inside, outside, random, coin = analyze(flags, *(f"--init={s}" for s in starts))["starts"]
    assert (inside["recovers"], inside["near_boundary"], inside["suggested"]) == ("no", True, None)
    assert (outside["recovers"], outside["given"]["within_steps"]) == ("yes", False)
    assert (random["recovers"], random["sample_exponent"]["value"]) == ("no", None)
    assert coin["recovers"] == "by chance"
    assert coin["basin_share"] == pytest.approx(0.5, abs=3.5 * 0.5 / 400**0.5)


def test_schedules_are_counted_in_steps(analyze):
    flags = "--activation linear -d 10 --init fixed:m1=0 --json --step-size"
    (start,) = analyze(flags, "piecewise:0=1e-6,100000=2e-6")["starts"]
    assert start["given"]["steps"] == pytest.approx(1e5 + (np.arctanh(0.9) / 2 - 0.1) / 2e-6, 1e-3)
    (start,) = analyze(flags, "power_decay:initial=1e-4,after=10,power=2")["starts"]
    assert start["given"]["steps"] is None


def test_a_plugin_s_wild_activation_gets_statements(analyze, tmp_path, fresh_registry):
    plugin = tmp_path / "wild.py"
    plugin.write_text(
        "import math, spikesim\n"
        "@spikesim.hookimpl\n"
        "def spikesim_activations():\n"
        "    return [spikesim.Activation('[bold]$x', lambda x: math.exp(x * x))]\n"
    )
    text = analyze("--activation [bold]$x -d 100 --lam 1 --eta 0.5 --plugin", str(plugin))
    assert "[bold]$x" in text
    assert "grows too fast to integrate" in text
    assert "suggested" not in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--level 2", "level must be"),
        ("--init pcb", "Did you mean"),
        ("--batch 0", "batch must be"),
    ],
)
def test_bad_flags_get_one_line(capsys, flags, message):
    assert main(["analyze", *PAPER.split(), *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def passages(model, start, advice, batch=1, factor=1):
    """Each replica's steps to recover, over the predicted steps; infinite beyond three times."""
    optimizer = SphericalSGD(factor * advice["step_size"], batch=batch)
    observers = [FirstPassage(0.9, stop=True, hold=1, absolute=True)]
    simulator = Simulator(model, start, optimizer, steps=3 * advice["steps"], observers=observers)
    return simulator.run(32, 0, threads=1).passage_step.fillna(np.inf).values / advice["steps"]


def check_advice(analyze, activation, d, lam, noise, start, batch):
    flags = f"--activation {activation} -d {d} --lam {lam} --eta 0.7 --noise {noise} --json"
    (found,) = analyze(f"{flags} --init {start} --batch {batch}")["starts"]
    model = Model(activation, d, lam, 0.7, noise)
    ratios = passages(model, start, found["suggested"], batch)
    if found["random"]:
        # Half of the starts in the basin are better than the typical one.
        needed = found["basin_share"] / 2
        assert stats.binomtest(int(np.sum(ratios < 1.25)), 32, needed, "less").pvalue > 1e-3
    else:
        assert found["recovers"] == "yes"
        assert np.isfinite(ratios).all()
        assert 0.8 < np.median(ratios) < 1.25
    return model, found["suggested"]


@pytest.mark.parametrize(
    "activation",
    [pytest.param(name, marks=[pytest.mark.validation] * (name == "hermite4")) for name in FIVE],
)
def test_the_advice_holds(analyze, activation):
    model, advice = check_advice(analyze, activation, 300, 0, 0.5, "fixed:m1=0.4", 1)
    with pytest.warns(match="too large"):
        assert np.isinf(passages(model, "fixed:m1=0.4", advice, factor=30)).mean() > 0.5


@pytest.mark.validation
@pytest.mark.parametrize("activation", FIVE)
@pytest.mark.parametrize(
    ("d", "lam", "noise", "start", "batch"),
    [
        (500, 1, 0, "pca:samples=5000", 1),
        (500, 1, 1, "pca:samples=5000", 16),
        (500, 0, 0, "transfer:overlap=1,zeta=0.25", 1),
        (100, 0, 0, "uniform", 1),
        (100, 0.5, 0, "uniform", 1),
    ],
)
def test_the_advice_holds_for_every_kind_of_start(analyze, activation, d, lam, noise, start, batch):
    if activation == "hermite4" and not start.startswith("pca"):
        d //= 5  # its steps grow like d³
    check_advice(analyze, activation, d, lam, noise, start, batch)
