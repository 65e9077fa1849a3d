"""With nothing but its defaults, a run is the experiment that was asked for."""

import attrs
import literal_networks as literal
import numpy as np
import pytest
from scipy.linalg import subspace_angles
from support import large_steps

from spikesim import (
    SGD,
    Adam,
    Autoencoder,
    FirstPassage,
    Fixed,
    FixedOverlaps,
    FromRun,
    Gram,
    Model,
    Network,
    Observer,
    Optimizer,
    PopulationLoss,
    Pretrained,
    Simulator,
    SphericalSGD,
    SpikesimError,
    Table,
    Teacher,
    TestLoss,
    TrainLoss,
    Uniform,
    Weights,
    analysis,
    load,
)
from spikesim._spec.looks import looks_until
from spikesim.testing import assert_same_law

pytestmark = [large_steps, pytest.mark.usefixtures("in_tmp_path")]


@attrs.frozen
class SignDescent(Optimizer):
    def update(self, x, gradient, step_size, state):
        return x - step_size * np.sign(gradient)


def literal_overlaps(target_of, step, d=12, replicas=1500):
    """Of a tanh neuron with its target, after ten steps of size 0.05 on batches of 16."""
    rng = np.random.default_rng(0)
    target, w = target_of(rng, replicas, d), literal.unit(rng.standard_normal((replicas, 1, d)))
    theta = w, np.ones((replicas, 1)), np.zeros((replicas, 1))
    features = rng.standard_normal((10, replicas, 16, d))
    batches = [(a, np.tanh(np.einsum("rbd,rd->rb", a, target))) for a in features]
    return {"m1_final": (literal.unit(step(theta, batches)[:, 0]) * target).sum(-1)}


def by_adam(theta, batches):
    return literal.train(theta, batches, "tanh", "square", 0.05, adam=True)[0]


def by_signs(theta, batches):
    w, *top = theta
    for a, y in batches:
        w = w - 0.05 * np.sign(literal.gradients((w, *top), a, y, "tanh", "square")[0])
    return w


TARGETS = {
    "random": lambda rng, count, d: literal.unit(rng.standard_normal((count, d))),
    "axes": lambda rng, count, d: np.eye(d)[[0] * count],
}


@pytest.mark.slow
@pytest.mark.parametrize(("cls", "step"), [(Adam, by_adam), (SignDescent, by_signs)])
@pytest.mark.parametrize("basis", [None, "axes"])
def test_an_optimizer_of_coordinates_meets_a_spread_target_unless_told_otherwise(cls, step, basis):
    model = Model("tanh", 12, **({"basis": basis} if basis else {}))
    ds = Simulator(model, Uniform(), cls(0.05, batch=16), steps=10, record=[]).run(500, seed=0)
    right, wrong = ("axes", "random") if basis else ("random", "axes")
    assert_same_law(ds, literal_overlaps(TARGETS[right], step), ["m1_final"])
    with pytest.raises(AssertionError):
        assert_same_law(ds, literal_overlaps(TARGETS[wrong], step), ["m1_final"])


def test_adam_is_quicker_on_a_spread_target_than_on_a_sparse_one():
    def median_steps(**basis):
        parts = Model("tanh", 400, **basis), Uniform(), Adam(1e-3, batch=400)
        sim = Simulator(
            *parts, steps=200, observers=[FirstPassage(0.8, stop=True, hold=1)], record=[]
        )
        return sim.run(8, seed=0).passage_step.median().item()

    assert median_steps() == pytest.approx(81, rel=0.1)
    assert median_steps(basis="axes") == pytest.approx(132, rel=0.1)


def test_the_basis_changes_nothing_for_other_optimizers():
    runs = (
        Simulator(Model("tanh", 9, basis=basis), Uniform(), SGD(0.1), steps=20, engine="dense")
        for basis in ("random", "axes")
    )
    np.testing.assert_array_equal(*(sim.run(3, seed=0).m1 for sim in runs))


def test_a_subclass_s_default_for_a_setting_is_obeyed():
    @attrs.frozen
    class Heavy(SGD):
        momentum: float = 0.9

    def final(optimizer):
        return Simulator(Model("tanh", 9), Uniform(), optimizer, steps=20).run(3, seed=0).m1_final

    np.testing.assert_array_equal(final(Heavy(0.01)), final(SGD(0.01, momentum=0.9)))
    assert (final(Heavy(0.01)) != final(SGD(0.01))).all()


def test_a_constant_that_hides_a_setting_is_refused():
    class Heavy(SGD):
        momentum = 0.9

    with pytest.raises(SpikesimError, match="annotate it"):
        Heavy(0.01)


@pytest.mark.parametrize(
    ("base", "method"),
    [(Network, "gradient"), (Network, "mean_loss"), (Autoencoder, "labels"), (Model, "frame")],
)
def test_a_method_that_would_never_be_called_is_refused(base, method):
    own = type("Own", (base,), {method: lambda self, *arguments: 0})
    with pytest.raises(SpikesimError, match=f"defines {method}"):
        own("tanh", 10)


def test_an_autoencoder_rebuilds_the_targets_that_its_sample_returns():
    class Doubling(Autoencoder):
        def sample(self, rng, count, state):
            features = self.features(rng, count)
            return features, 2 * features

    def length(cls):
        sim = Simulator(cls("linear", 6, lam=9.0), Uniform(), SGD(2e-3, batch=50), steps=1500)
        return sim.run(2, seed=0).norm_final.values

    np.testing.assert_allclose(length(Doubling), 2**0.5, rtol=0.02)
    np.testing.assert_allclose(length(Autoencoder), 1, rtol=0.02)


def test_a_false_claim_of_equivariance_runs_on_whole_vectors():
    class Scaled(Optimizer):
        def initial_state(self, x):
            return {"square": np.zeros_like(x)}

        def update(self, x, gradient, step_size, state):
            state["square"] = 0.9 * state["square"] + 0.1 * gradient**2
            return x - step_size * gradient / (np.sqrt(state["square"]) + 1e-8)

    claimed = type("Claimed", (Scaled,), {"equivariant": True})
    honest, false = (
        Simulator(Network("tanh", 30), Uniform(), cls(1e-2), steps=30).run(2, seed=0)
        for cls in (Scaled, claimed)
    )
    assert false.engine == "dense" and "says that it is equivariant" in false.engine_reason
    np.testing.assert_array_equal(false.alignment, honest.alignment)


@pytest.mark.parametrize("name", ["overlap", "alignment", "norm_final", "samples", "status"])
def test_an_observer_cannot_replace_a_built_in_variable(name):
    class Own(Observer):
        def observe(self, model, records):
            return {name: records.step}

    with pytest.raises(SpikesimError, match="already has a variable"):
        Simulator(Network("tanh", 9), Uniform(), SGD(0.1), steps=1, observers=[Own()]).run()


def test_on_the_same_task_a_stage_starts_where_the_last_one_ended():
    model = Network("tanh", 100, 4, readout=0, readout_std=1, bias_std=0.1)
    first = Simulator(model, Uniform(), SGD(delta=0.2), steps=2000, observers=[PopulationLoss()])
    ds = attrs.evolve(first, initializer=Pretrained(first), steps=0).run(3, seed=0, out="two.nc")
    ended = load("two.nc", stage=0).isel(step=-1)
    for name in "population_loss", "readout", "bias":
        np.testing.assert_allclose(ds[name].isel(step=0), ended[name], rtol=1e-10)


def test_frozen_neurons_keep_their_length_under_spherical_sgd():
    model = Network("tanh", 20, 2)
    first = Simulator(model, Uniform(norm=3), SGD(0.01), steps=0)
    frozen = SphericalSGD(0, readout_step_size=0.01)
    ds = Simulator(model, Pretrained(first), frozen, steps=10).run(2, seed=0)
    np.testing.assert_allclose(ds.norm, 3)


@pytest.mark.parametrize("stop", [False, True])
def test_replicas_that_blow_up_have_not_recovered(stop):
    parts = Network("hermite2", 5), Fixed(0.5), SGD(delta=0.5)
    ds = Simulator(*parts, steps=5000, observers=[FirstPassage(0.8, stop=stop)]).run(200, seed=0)
    blown = ds.status == "diverged"
    assert blown.mean() > 0.9 and not (ds.passed & blown).any()
    assert not (ds.norm_final > 1e3).any()
    assert analysis.recovery_probability(ds).estimate <= 1 - blown.mean() + 1e-12


def test_a_loss_is_watched_for_a_fall():
    watch = [PopulationLoss(), FirstPassage(0.01, of="population_loss")]
    sim = Simulator(Network("tanh", 20), Fixed(0.1), SGD(delta=0.2), steps=3000, observers=watch)
    ds, at_looks = sim.run(4, seed=0), attrs.evolve(sim, record=looks_until(3000)).run(4, seed=0)
    first_below = at_looks.step[(at_looks.population_loss <= 0.01).argmax("step")]
    assert (ds.passage_step > 0).all() and (ds.passage_step == first_below).all()


@pytest.mark.parametrize(("activation", "passes"), [("hermite2", True), ("tanh", False)])
def test_the_sign_of_m1_counts_unless_the_model_cannot_tell_it(activation, passes):
    parts = Model(activation, 20), Fixed(-0.95), SphericalSGD(1e-6)
    assert Simulator(*parts, steps=1, observers=[FirstPassage(0.9)]).run().passed.item() == passes


@pytest.mark.parametrize("engine", ["reduced", "dense"])
@pytest.mark.parametrize(
    ("activation", "settings", "expected"),
    [
        ("relu", {}, -0.95),
        ("abs", {}, 0.95),
        ("tanh", {}, -0.95),
        ("tanh", {"readout": -1.0}, 0.95),
    ],
)
def test_an_opposite_neuron_counts_only_where_it_gains(activation, settings, expected, engine):
    model = Network(activation, 20, **settings)
    ds = Simulator(model, Fixed(-0.95), SGD(0.1), steps=0, engine=engine).run()
    assert ds.alignment.item() == pytest.approx(expected)


def test_a_quadratic_committee_is_judged_by_its_span():
    model = Network("hermite2", 100, 2, teacher=Teacher("hermite2", rank=2))
    watch = [PopulationLoss(), FirstPassage(0.95)]
    ds = Simulator(model, Uniform(), SGD(delta=0.02), steps=100_000, observers=watch).run(8, 0)
    assert ds.headline == "subspace_overlap" and (ds.population_loss[:, -1] < 1e-6).all()
    assert ds.passed.all() and (ds.alignment_final < 0.95).any()


@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_the_subspace_overlap_is_the_cosine_of_the_largest_principal_angle(engine):
    w = np.random.default_rng(0).standard_normal((4, 9))
    model, start = (
        Network("tanh", 9, 4, teacher=Teacher("tanh", 3)),
        FixedOverlaps(w[:, :3], w @ w.T),
    )
    ds = Simulator(model, start, SGD(0.1), steps=0, engine=engine).run()
    expected = np.cos(subspace_angles(w.T, np.eye(9, 3)).max())
    assert ds.subspace_overlap.item() == pytest.approx(expected, abs=1e-9)


def test_a_plain_median_is_right_after_replicas_have_stopped():
    parts = Model("tanh", 20), Fixed(0.1), SphericalSGD(delta=0.1)
    watch = [FirstPassage(0.9, stop=True, hold=1), PopulationLoss()]
    ds = Simulator(*parts, steps=3000, observers=watch).run(20, seed=0, out="stopped.nc")
    assert (ds.status == "stopped").all()
    np.testing.assert_array_equal(ds.m1.isel(step=-1), ds.m1_final)
    assert ds.population_loss.notnull().all()


def test_from_run_counts_another_teacher_s_labels_as_a_source():
    def stage(teacher, start):
        return Simulator(Model("tanh", 9, teacher=teacher), start, SphericalSGD(0.01), steps=70)

    parent = stage("relu", Uniform()).run(2, seed=0)
    other, same = (stage(each, FromRun(parent)).run(2, seed=1) for each in ("tanh", "relu"))
    assert other.samples[-1] == 70 and (other.source_samples == 70).all()
    assert same.samples[-1] == 140


@pytest.mark.parametrize(
    ("rows", "staged", "continued"), [(slice(100), 100, 100), (slice(50, 130), 130, 180)]
)
def test_shared_rows_count_once_where_they_can_be_compared(rows, staged, continued, caplog):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((130, 5)), rng.standard_normal(130)

    def stage(chosen, start):
        model = Network("tanh", data=Table(x[chosen], y[chosen]))
        return Simulator(model, start, SGD(0.01, batch=10), steps=30)

    stage(slice(100), Uniform()).run(seed=0, out="parent.nc")
    assert stage(rows, FromRun("parent.nc")).run(seed=1).samples[-1] == continued
    assert ("rows in both count twice" in caplog.text) == (continued > staged)
    assert stage(rows, Pretrained(stage(slice(100), Uniform()))).run(seed=1).samples[-1] == staged


def test_a_user_s_observer_does_not_keep_adam_from_a_dataset():
    class Own(Observer):
        def observe(self, model, records):
            return {"twice": 2 * records.step}

    model = Network("tanh", 9, 2)
    parent = Simulator(model, Uniform(), SGD(0.1), steps=5, observers=[Gram(), Own()]).run(seed=0)
    child = Simulator(model, FromRun(parent), Adam(0.01), steps=0).run(seed=1)
    np.testing.assert_allclose(child.overlap_final, parent.overlap_final)


@pytest.mark.parametrize("optimizer", [SGD, SignDescent])
def test_an_output_of_zero_is_half_right(optimizer):
    table = Table(np.arange(8.0)[:, None], [1, 1, 1, 1, 1, 1, -1, -1])
    model = Network("relu", data=table, loss="logistic", readout=0)
    sim = Simulator(model, Uniform(), optimizer(0.1), steps=0, observers=[TrainLoss(), Weights()])
    assert sim.run().train_accuracy.item() == 0.5


@pytest.mark.parametrize("name", ["breast_cancer", "iris"])
def test_a_classifier_with_its_defaults_matches_scikit_learn_s(name):
    from sklearn import datasets, neural_network

    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x, y = (x[y > 0], y[y > 0] - 1) if name == "iris" else (x, y)
    table = Table(x, 2 * y - 1, test=0.3, standardise=True)
    model = Network("relu", width=32, data=table, loss="logistic")
    sim = Simulator(model, Uniform(), Adam(1e-3, batch=32), steps=2000, observers=[TestLoss()])
    ours = attrs.evolve(sim, record=[]).run(5, seed=0).test_accuracy_final.mean().item()
    theirs = [
        neural_network.MLPClassifier([32], max_iter=2000, random_state=seed)
        .fit(table.train_features, table.train_labels)
        .score(table.test_features, table.test_labels)
        for seed in range(3)
    ]
    assert ours >= np.mean(theirs) - 0.03
