"""The flow of networks, against published values and against simulation."""

import json
import math

import attrs
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.optimize import brentq

from spikesim import (
    SGD,
    Activation,
    Adam,
    Autoencoder,
    Every,
    Finite,
    Fixed,
    FixedOverlaps,
    Gram,
    Loss,
    Model,
    Network,
    Piecewise,
    PopulationLoss,
    Pretrained,
    Simulator,
    SphericalSGD,
    Table,
    Teacher,
    Uniform,
    plot,
    theory,
)
from spikesim._cli import main

START = FixedOverlaps([[0.4, 0.1], [-0.1, 0.3]], gram=[[1.0, 0.2], [0.2, 1.0]])
SPIKES = {"lam": [2.0, 1.0], "eta": [[0.6, 0.0], [0.0, 0.5]]}


def committee(activation="scaled_erf", d=10**4, width=2, **settings):
    teacher = Teacher(activation, rank=width, readout=1.0)
    return Network(activation, d, width, **{"teacher": teacher, "readout": 1.0} | settings)


@pytest.mark.slow
def test_the_symmetric_plateau():
    model, start = committee(d=10**15), FixedOverlaps(np.full((2, 2), 0.2))
    for _ in range(10):  # in stretches, since even this d's noise would break the symmetry in one
        rest = theory.flow(model, start, 100.0, SGD(delta=0.25)).isel(time=0)
        gram = (rest.gram.values + rest.gram.values[::-1, ::-1]) / 2
        start = FixedOverlaps(np.full((2, 2), rest.overlap.mean()), gram)
    # The published values are of the symmetric part, which that noise moves only in second order.
    np.testing.assert_allclose(gram, [[0.367720, 0.325386], [0.325386, 0.367720]], atol=5e-7)
    np.testing.assert_allclose(rest.overlap.mean(), 0.414394, atol=5e-7)
    np.testing.assert_allclose(rest.population_loss, 0.029290, atol=5e-7)
    assert rest.method == "closed forms"


@pytest.mark.slow
@pytest.mark.parametrize(("width", "critical"), [(1, 2.0279), (2, 1.1534)])
def test_the_step_at_which_perfect_learning_turns_unstable(width, critical):
    near = FixedOverlaps(np.eye(width), gram=(1 + 1e-6) * np.eye(width))

    def growth(delta):
        path = theory.flow(committee(width=width), near, [30.0, 60.0], SGD(delta=delta))
        return np.log(path.population_loss[1] / path.population_loss[0]).item()

    found = brentq(growth, 0.97 * critical, 1.03 * critical, xtol=1e-5)
    assert found == pytest.approx(critical, abs=5e-5 + 1e-5)


@pytest.mark.slow
def test_oja_s_steady_state():
    path = theory.flow(
        Autoencoder("linear", 1000, lam=2.0), Fixed(0.3), 200, SphericalSGD(delta=0.25)
    )
    steady = math.sqrt((2 - 0.25) / (2 * 1.25))
    assert abs(path.spike_overlap - steady) < path.spike_overlap_error < 1e-4


def test_a_network_of_one_neuron_has_the_flow_of_the_paper_s_model():
    settings, sgd = {"d": 1000, "lam": 1.0, "eta": 0.45, "noise": 0.5}, SphericalSGD(1e-7)
    times, start = [0.01, 0.03, 0.05], Fixed(0.4, 0.8)
    ours = theory.flow(Network("hermite3", **settings), start, times, sgd)
    papers = theory.flow(Model("hermite3", **settings), start, times, sgd)
    np.testing.assert_allclose(ours.overlap[:, 0, 0], papers.m1, atol=1e-7)


def distances(build, d, time=2.0, replicas=32):
    """Root mean squares, from simulated paths to the flow: with its finite steps and without."""
    model, start, optimizer = build(d)
    steps = round(time * d / 0.3)
    record = Every(steps // 4)
    sim = Simulator(model, start, optimizer, steps=steps, record=record)
    sim = sim if isinstance(model, Model) else attrs.evolve(sim, observers=[Gram()])
    ds = sim.run(replicas, seed=0)
    found = []
    for finite_step in True, False:
        path = theory.flow(model, start, ds.time, optimizer, finite_step=finite_step)
        names = [name for name in path if name in ds and name != "alignment"]
        gaps = [(ds[name].values - path[name].values).ravel() for name in names]
        found.append(np.sqrt(np.mean(np.concatenate(gaps) ** 2)))
    return found


def plain(activation):
    return lambda d: (committee(activation, d, noise=0.5), START, SGD(delta=0.3))


def staircase(z1, z2):
    return z1 + z1 * z2


CASES = {
    "erf": plain("erf"),
    "relu": plain("relu"),
    "tanh": plain("tanh"),
    "everything": lambda d: (
        committee("erf", d, noise=1.0, bias=[0.3, -0.2], **SPIKES),
        START,
        SGD(
            delta=Piecewise({0: 0.3, d: 0.2}),
            batch=2,
            momentum=0.5,
            weight_decay=0.1,
            precondition=True,
            readout_step_size=0.1 / d,
            bias_step_size=0.2 / d,
        ),
    ),
    "a sphere and a staircase": lambda d: (
        Network("softplus", d, 2, teacher=Teacher(staircase), **SPIKES),
        START,
        SphericalSGD(delta=0.3, weight_decay=0.5),
    ),
    "an autoencoder": lambda d: (Autoencoder("tanh", d, 2, **SPIKES), START, SGD(delta=0.3)),
    "a model under another loss": lambda d: (
        Model("tanh", d, 1.0, 0.45, noise=1.0, loss="huber"),
        Fixed(0.3, 0.2),
        SGD(delta=0.3, momentum=0.5),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_simulated_paths_approach_the_flow_as_d_grows(name):
    (small, _), (large, without_term) = (distances(CASES[name], d) for d in (1000, 16_000))
    # Fluctuations shrink as 1/√d, so by 4. Each mean square of 32 paths is good to √(2/32).
    assert np.log(small / large) == pytest.approx(np.log(4), abs=3.5 * np.sqrt(2 / 32 / 2))
    assert without_term > 3 * large


@pytest.mark.slow
def test_a_sampled_flow_states_its_error():
    """A function that theory does not know to be erf takes the general path."""
    own = Loss("own", lambda output, label: (output - label) ** 2)
    models = (
        committee("erf", noise=0.5),
        committee(Activation("own", math.erf), noise=0.5, loss=own),
    )
    exact, sampled = (theory.flow(model, START, [1.0, 3.0], SGD(delta=0.3)) for model in models)
    assert sampled.method.startswith("approximate")
    for name in "overlap", "gram", "population_loss":
        gap, error = abs(sampled[name] - exact[name]).max(), sampled[f"{name}_error"].max()
        assert gap < error < 0.02
        assert exact[f"{name}_error"].max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "start", "optimizer", "reason"),
    [
        (committee(), START, Adam(1e-3), "Adam scales each coordinate"),
        (committee(), START, SGD(delta=0.1, repeats=2), "with repeats"),
        (committee(data=Finite(100)), START, SGD(delta=0.1), "needs fresh samples"),
        (Network("relu", 3, data=Table(np.eye(3), np.ones(3))), Uniform(), None, "Gaussian"),
        (committee("square"), START, SGD(delta=5.0), "cannot be integrated beyond"),
        (
            committee(),
            Pretrained(Simulator(committee(), Uniform(), SGD(delta=0.1), steps=1)),
            None,
            "a record of a run",
        ),
    ],
)
def test_what_has_no_such_limit_is_refused(model, start, optimizer, reason):
    with pytest.raises(theory.NoAnswerError, match=reason):
        theory.flow(model, start, [1.0], optimizer)


RUN = Simulator(
    committee(d=10**5), START, SGD(delta=0.5), steps=10**6, observers=[PopulationLoss()]
)


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["alignment", "population_loss", "overlap", "norm"])
def test_the_drawn_flow_lies_on_the_run(variable):
    ds, ax = attrs.evolve(RUN, record=Every(10**5)).run(1, seed=0), Figure().subplots()
    drawn = np.array([line.get_ydata() for line in plot.flow(ds, ax, variable=variable).lines])
    np.testing.assert_allclose(drawn.T, ds[variable].values.reshape(11, -1), atol=5 / 10**2.5)
    assert np.ptp(drawn, axis=1).max() > 25 / 10**2.5  # so a flat line would fail
    assert [text.get_text() for text in ax.get_legend().texts] == ["limit of large d"]


def test_the_loss_of_the_paper_s_model_is_drawn():
    parts = Model("tanh", 10**5), Fixed(0.2), SphericalSGD(delta=0.5)
    ds = Simulator(*parts, steps=10**6, observers=[PopulationLoss()]).run(1, seed=0)
    _, corrected = plot.flow(ds, Figure().subplots(), variable="population_loss").lines
    np.testing.assert_allclose(corrected.get_ydata(), ds.population_loss[0], atol=0.01)


def test_the_command_draws_the_flow_over_neurons(tmp_path):
    attrs.evolve(RUN, steps=1000).run(2, seed=0, out=tmp_path / "run.nc")
    assert main(["plot", str(tmp_path / "run.nc"), "--variable", "overlap", "--flow"]) == 0
    assert (tmp_path / "run.png").stat().st_size > 10_000


@pytest.mark.slow
def test_analyze_gives_a_network_s_outcome_and_no_theorem():
    model, optimizer = committee(d=2000), SGD(delta=0.5)
    report = theory.analyze(model, Uniform(), optimizer, steps=400_000)
    (start,) = json.loads(json.dumps(dict(report)))["starts"]
    ds = Simulator(model, Uniform(), optimizer, steps=400_000).run(32, seed=0)
    simulated = ds.step.where(ds.alignment >= 0.9).min("step")
    assert start["reached"] == start["draws"] and simulated.notnull().all()
    assert start["steps"][0] < simulated.median() < start["steps"][2]
    assert "theorems" not in report and "approximate" in str(report)
    (early,) = theory.analyze(model, Uniform(), optimizer, steps=40_000)["starts"]
    assert early["reached"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("activation, recovers", [("hermite:2=1,1=0.2", False), ("hermite2", True)])
def test_a_neuron_at_minus_the_target_has_recovered_only_if_its_activation_is_even(
    activation, recovers
):
    model, start, optimizer = Model(activation, d=2000), Fixed(-0.6), SGD(delta=0.01)
    ds = Simulator(model, start, optimizer, steps=10**6, observers=[PopulationLoss()]).run(
        4, seed=0
    )
    assert (ds.m1_final < -0.9).all() and (ds.population_loss[:, -1] < 1e-3).all() == recovers
    (outcome,) = theory.analyze(model, start, optimizer, steps=10**6)["starts"]
    assert outcome["reached"] == recovers * outcome["draws"]
