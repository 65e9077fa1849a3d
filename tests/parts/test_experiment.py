import json
import pickle

import attrs
import numpy as np
import pytest
from scipy import special
from support import Adam, large_steps, small

from spikesim import (
    PCA,
    Activation,
    Diffusion,
    FirstPassage,
    FromRun,
    LogSpaced,
    Model,
    Piecewise,
    PowerDecay,
    Simulator,
    SphericalSGD,
    SpikeOverlap,
    SpikesimError,
    StudentNoise,
    Transfer,
    resume,
)

EXPERIMENTS = [
    small(),
    small(model=Model(Activation.hermite({3: 1, 5: 0.01}), 10**12, teacher="leaky_relu:slope=0.2")),
    small(model=Model("erf", 7, 2, 1, StudentNoise(1, 4), loss="correlation"), initializer=PCA(9)),
    small(optimizer=SphericalSGD(Piecewise({0: 1, 10**17: 2}), batch=4), steps=10**17 + 1),
    small(optimizer=SphericalSGD(delta=PowerDecay(1, 5, 0.5)), engine=Diffusion(0.01)),
    small(initializer=Transfer(2, 0.5, small(model=Model("relu", 20))), record=[3, 4]),
    small(
        observers=[FirstPassage([0.9, 0.1], stop=True, hold=1), SpikeOverlap()], record=LogSpaced(5)
    ),
]


@pytest.mark.parametrize("sim", EXPERIMENTS)
def test_an_experiment_survives_json_and_pickle(sim):
    assert Simulator.from_json(sim.to_json()) == sim == pickle.loads(pickle.dumps(sim))
    assert hash(Simulator.from_json(sim.to_json())) == hash(sim)
    assert sim != attrs.evolve(sim, steps=sim.steps + 1)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        sim.steps = 3


def test_parts_may_be_named():
    sim = small(
        initializer="pca:samples=1e3,sign=random", observers="first_passage:level=[0.5,0.9]"
    )
    assert sim == small(initializer=PCA(1000, "random"), observers=[FirstPassage([0.5, 0.9])])


def test_a_scripts_parts_are_never_mistaken_for_built_ins_of_their_name():
    impostor = type("PCA", (PCA,), {})
    relu = Activation("relu", lambda x: max(x, 0.1 * x))
    for sim in (
        small(initializer=impostor(9)),
        small(model=Model(relu, 9)),
        small(optimizer=Adam(1)),
    ):
        with pytest.raises(SpikesimError, match="came from a script"):
            Simulator.from_json(sim.to_json())


def test_json_finds_parts_by_registered_name_only():
    data = json.loads(small().to_json())
    data["settings"]["initializer"]["name"] = "fractions.Fraction"
    with pytest.raises(SpikesimError, match="unknown initializer"):
        Simulator.from_json(json.dumps(data))


def test_polynomials():
    x = np.linspace(-3, 3, 7)
    he3, he5 = special.eval_hermitenorm(3, x), special.eval_hermitenorm(5, x)
    np.testing.assert_allclose(Activation.hermite({3: 1, 5: 0.01})(x), he3 + 0.01 * he5)
    normalised = Activation.hermite({3: 1, 5: 2}, normalize=True)
    np.testing.assert_allclose(normalised(x), he3 / 6**0.5 + 2 * he5 / 120**0.5)
    cubic = Activation.polynomial([0, -3, 0, 1, 0])
    assert (cubic.name, cubic.coefficients) == ("x^3-3*x", (0, -3, 0, 1))


@large_steps
@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_from_run_starts_where_each_replica_ended(engine, tmp_path):
    first = small(engine=engine, observers=[FirstPassage(0.8, stop=True, hold=1)], steps=500)
    parent = first.run(4, seed=1, out=tmp_path / "parent.nc")
    for result in parent, tmp_path / "parent.nc":
        child = small(engine=engine, initializer=FromRun(result)).run(3, seed=1)
        np.testing.assert_allclose(child.m2[:, 0], parent.m2_final[:3], atol=1e-15)
        np.testing.assert_array_equal(child.prior_samples, parent.steps_done[:3])
        assert json.loads(child.attrs["parent"])["experiment"] == first.to_json()


def test_from_run_refuses_what_it_cannot_continue(tmp_path):
    parent = small().run(2, seed=1)
    child = small(initializer=FromRun(parent))
    child.run(1, out=tmp_path / "child.nc")
    assert resume(tmp_path / "child.nc", steps=300).steps_done == 300
    for attempt, message in [
        (lambda: child.run(3), "2 replicas, fewer than 3"),
        (lambda: attrs.evolve(child, model=Model("relu", 5)).run(), "d = 20"),
        (lambda: small(initializer=FromRun(small().run(max_seconds=0))).run(), "not finished"),
        (lambda: resume(tmp_path / "child.nc", replicas=2), "was in memory"),
    ]:
        with pytest.raises(SpikesimError, match=message):
            attempt()


def test_a_source_tasks_samples_are_counted_apart():
    ds = small(initializer=Transfer(0.9, source=small(model=Model("relu", 20)))).run(2, 0)
    assert list(ds.source_samples) == [200, 200] and ds.samples[0] == 0
