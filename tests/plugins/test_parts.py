"""Third-party models, initializers, optimizers and observers."""

import os

import attrs
import numpy as np
import pytest
from support import Adam, AverageWeights, large_steps, small

from spikesim import (
    PCA,
    Every,
    Fixed,
    FromRun,
    Initializer,
    Model,
    Observer,
    SphericalSGD,
    SpikesimError,
    load,
    testing,
)

pytestmark = large_steps


class FlippedLabels(Model):
    def labels(self, rng, features):
        return -super().labels(rng, features)


class FiniteData(Model):
    def initial_state(self, rng):
        features = self.features(rng, 7)
        return {"features": features, "labels": self.labels(rng, features), "next": 0}

    def sample(self, rng, count, state):
        rows = (state["next"] + np.arange(count)) % 7
        state["next"] += count
        return state["features"][rows], state["labels"][rows]


@attrs.frozen
class Annotated(Model):
    note: str = "changes nothing"


class Frozen(SphericalSGD):
    def update(self, x, gradient, step_size, state):
        return x


class OnAxis(PCA):
    def vector(self, model, rng):
        return 5 * np.eye(model.d)[1]


class Halfway(PCA):
    def overlaps(self, model, rng):
        return 0.5, 0.25


class Energy(Observer):
    def observe(self, model, overlaps):
        return {"energy": overlaps.m1**2 + overlaps.step}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model": FlippedLabels("tanh", 9)}, "FlippedLabels replaces Model.labels"),
        ({"optimizer": Frozen(0.1)}, "Frozen replaces SphericalSGD.update"),
        ({"optimizer": Adam(0.1)}, "the optimizer Adam works on vectors"),
        ({"initializer": OnAxis(5)}, "the initializer OnAxis works on vectors"),
        ({"observers": [AverageWeights()]}, "the observer AverageWeights reads the weights"),
    ],
)
def test_auto_takes_the_dense_engine_and_says_why(changes, reason, caplog):
    ds = small(**changes).run()
    assert (ds.engine, ds.engine_reason) == ("dense", reason) and reason in caplog.text
    for engine in "reduced", "diffusion":
        with pytest.raises(SpikesimError, match=reason):
            small(engine=engine, **changes)


def test_harmless_subclasses_keep_the_reduced_engine():
    ds = small(model=Annotated("tanh", 9, 1, 1), initializer=Halfway(5), observers=[Energy()]).run(
        2
    )
    assert ds.engine == "reduced" and ds.model == "annotated:note=changes nothing"
    np.testing.assert_array_equal(ds.energy, ds.m1**2 + ds.step)


def test_replaced_methods_are_the_ones_that_run():
    assert (small(model=FlippedLabels("tanh", 9), steps=900).run(3, 0).m1_final < -0.9).all()
    np.testing.assert_allclose(small(optimizer=Frozen(0.1)).run().m1, 0.3)
    assert small(initializer=OnAxis(5), steps=0).run().m2_final == 1
    assert small(initializer=Halfway(5), steps=0, engine="dense").run().m2_final == pytest.approx(
        0.25
    )


def test_an_observer_of_vectors_with_state():
    ds = small(observers=[AverageWeights()], record=Every(50)).run(3, 0)
    assert ds.average.dims == ("replica", "step", "average_index")
    np.testing.assert_allclose(ds.average[..., 0], ds.m1.cumsum("step") / np.arange(1, 6))


def test_from_run_hands_over_whole_vectors(tmp_path):
    sim = small(optimizer=Adam(0.01), observers=[AverageWeights()], record=[], steps=5)
    parent = sim.run(2, 0, out=tmp_path / "parent.nc")
    child = attrs.evolve(sim, initializer=FromRun(tmp_path / "parent.nc")).run(2, 0)
    np.testing.assert_allclose(child.average[:, 0], 2 * parent.average[:, 1] - parent.average[:, 0])
    with pytest.raises(SpikesimError, match="give FromRun its path"):
        attrs.evolve(sim, initializer=FromRun(parent)).run()


@pytest.mark.slow
def test_the_ready_checks_pass_sound_parts():
    testing.check_model(FiniteData("tanh", 9))
    testing.check_optimizer(Adam(0.01))
    testing.check_observer(AverageWeights())
    testing.check_initializer(PCA(20))


class Unseeded(Initializer):
    def vector(self, model, rng):
        return np.random.default_rng().normal(size=model.d)


class TwoLaws(Initializer):
    def overlaps(self, model, rng):
        return Fixed(0.1).overlaps(model, rng)

    def vector(self, model, rng):
        return rng.normal(size=model.d)


class WrongGradient(Model):
    def gradient(self, *arguments):
        return super().gradient(*arguments) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "part", "message"),
    [
        (testing.check_initializer, Unseeded(), "draw all randomness from rng"),
        (testing.check_initializer, TwoLaws(), "differs in law"),
        (testing.check_model, WrongGradient("tanh", 9), "gradient gives the slope"),
        (testing.check_plugin, Energy(), "has no hooks"),
    ],
)
def test_the_ready_checks_fail_unsound_ones(check, part, message):
    with pytest.raises(AssertionError, match=message):
        check(part)


def custom(base, *arguments, **methods):
    return type("Mine", (base,), methods)(*arguments)


def observer_of(values):
    return {"observers": [custom(Observer, observe=lambda self, model, at: values(at))]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (observer_of(lambda at: {"m1": at.m1}), "observer Mine.*already has a variable 'm1'"),
        (observer_of(lambda at: {"a/b": at.m1}), "cannot name a variable"),
        (observer_of(lambda at: {"one": 1.0}), "must have the shape"),
        (observer_of(lambda at: at.m1), "must return {variable: values}"),
        ({"observers": [Energy(), Energy()]}, "already has a variable 'energy'"),
        ({"initializer": custom(Initializer, overlaps=lambda *_: (1, 1))}, "Mine.*unit vector"),
        ({"initializer": custom(Initializer, vector=lambda *_: [1, 2])}, "Mine.*length 20"),
        ({"optimizer": custom(Adam, 0.1, update=lambda *_: None)}, "Mine.*must return a vector"),
        (
            {
                "optimizer": custom(
                    Adam, 0.1, initial_state=lambda *_: {"mean": 0, "square": 0.0, "count": 0}
                )
            },
            "optimizer Mine.*must keep the type and shape",
        ),
        ({"optimizer": custom(Adam, 0.1, initial_state=lambda *_: {"a": None})}, "cannot be saved"),
        ({"model": custom(Model, "relu", 4, target=np.ones(4))}, "model Mine.*unit vectors"),
    ],
)
def test_a_faulty_part_is_named(changes, message):
    with pytest.raises(SpikesimError, match=message):
        small(**changes).run(2)


class Fragile:
    """Fails late in a run, until something outside the experiment is mended."""

    def strain(self, steps):
        if np.max(steps) >= 120 and "MENDED" not in os.environ:
            raise KeyError("snap")


class FragileObserver(Fragile, Energy):
    def observe(self, model, overlaps):
        self.strain(overlaps.step)
        return super().observe(model, overlaps)


class FragileReader(Fragile, AverageWeights):
    def observe_vector(self, model, x, step, state):
        found = super().observe_vector(model, x, step, state)
        self.strain(step)
        return found


class FragileOptimizer(Fragile, Adam):
    def update(self, x, gradient, step_size, state):
        self.strain(state["count"])
        return super().update(x, gradient, step_size, state)


@pytest.mark.parametrize(
    "changes",
    [
        {"observers": [FragileObserver()]},
        {
            "observers": [
                type("First", (AverageWeights,), {"observe_vector": lambda *_: {}})(),
                FragileReader(),
            ]
        },
        {"optimizer": FragileOptimizer(0.01)},
    ],
)
def test_an_exception_names_its_source_and_the_run_can_go_on(changes, tmp_path, monkeypatch):
    sim, path = small(record=Every(10), **changes), tmp_path / "run.nc"
    with pytest.raises(SpikesimError, match=r"Fragile\w+ failed: KeyError: 'snap'") as caught:
        sim.run(3, seed=0, out=path)
    assert isinstance(caught.value.__cause__, KeyError)
    assert load(path).identical(caught.value.dataset) and load(path).steps_done.min() > 0

    monkeypatch.setenv("MENDED", "1")
    assert sim.run(3, out=path, if_exists="resume").identical(sim.run(3, seed=0))
