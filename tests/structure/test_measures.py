"""Losses, probes and theory, against averages over whole vectors."""

import attrs
import literal_structure as whole
import numpy as np
import pytest
from support import Heavy, large_steps

from spikesim import (
    SGD,
    Autoencoder,
    Clusters,
    FirstPassage,
    FixedOverlaps,
    Model,
    Network,
    Piecewise,
    PopulationLoss,
    PowerDecay,
    PowerLaw,
    Probe,
    Simulator,
    Spectrum,
    SphericalSGD,
    SpikesimError,
    Table,
    Teacher,
    TestLoss,
    Uniform,
    Weights,
    analysis,
    sweep,
    theory,
)
from spikesim._run.stages import stage_of
from spikesim._spec.looks import looks_until

pytestmark = large_steps
BLOCKS = Spectrum([3.0, 1.0, 0.2], [1, 4, 7], [0.3, 0.3, 0.4])
SHIFTED = attrs.evolve(BLOCKS, variances=[0.1, 0.4, 2.0])
MIXTURE = Clusters([[2, 0, 1], [-1, 1, 0], [0, -2, 0]], None, [0.5, 0.3, 0.2], [1.0, 0.3, 1.8])
COUNT = 200_000


def network(**changes):
    return Network("tanh", 12, 3, **{"teacher": Teacher("tanh", 2), "bias_std": 0.3} | changes)


def classifier(labels, loss, **changes):
    return network(
        teacher=None, clusters=attrs.evolve(MIXTURE, labels=labels), loss=loss, **changes
    )


MODELS = {
    "spectrum": network(spectrum=BLOCKS, lam=2.0, eta=[0.5, 0.3], noise=0.3),
    "clusters": network(clusters=MIXTURE, lam=2.0, eta=[0.5, 0.3]),
    "signs": classifier([1, -1, -1], "logistic", spectrum=BLOCKS),
    "classes": classifier([0, 1, 2], "cross_entropy", spectrum=BLOCKS, outputs=3),
    "teacher's classes": network(teacher=None, outputs=3),
    "autoencoder": Autoencoder("tanh", 12, 3, spectrum=BLOCKS, clusters=MIXTURE),
}


def end_of(model, *observers, optimizer=None):
    parts = model, Uniform(), optimizer or SGD(0.02)
    sim = Simulator(*parts, steps=150, observers=[Weights(), *observers], record=[])
    return sim.run(seed=0).isel(replica=0, step=-1)


def samples(model, end):
    a, y = whole.draw(model, np.random.default_rng(0), COUNT)
    return a, np.tanh(a @ end.weights.values.T + np.asarray(end.get("bias", 0))), y


def losses_and_hits(model, end):
    a, hidden, y = samples(model, end)
    if y is None:
        return ((a - hidden @ end.weights.values) ** 2).sum(1), None
    outputs = hidden @ end.readout.values
    if model.outputs:
        return whole.class_losses(outputs, y, model.loss)[0], outputs.argmax(1) == y
    if model.loss == "logistic":
        return np.log1p(np.exp(-y * outputs)), y * outputs > 0
    return (outputs - y) ** 2, None


def is_mean_of(end, name, values):
    return abs(end[name] - values.mean()) <= 4 * values.std() / COUNT**0.5 + end[f"{name}_error"]


@pytest.mark.parametrize("optimizer", [SGD(0.02), Heavy(0.02)])
@pytest.mark.parametrize("name", MODELS)
def test_the_test_loss_and_accuracy(name, optimizer):
    end = end_of(MODELS[name], TestLoss(), optimizer=optimizer)
    losses, hits = losses_and_hits(MODELS[name], end)
    assert is_mean_of(end, "test_loss", losses) and not is_mean_of(end, "test_loss", 1.2 * losses)
    assert "test_accuracy" not in end if hits is None else is_mean_of(end, "test_accuracy", hits)


@pytest.mark.parametrize(
    ("model", "other"),
    [
        (MODELS["spectrum"], network(spectrum=SHIFTED, teacher=Teacher("tanh", 4))),
        (network(teacher="tanh"), MODELS["clusters"]),
        (MODELS["clusters"], network(teacher=Teacher("tanh"), lam=5.0, eta=0.2)),
    ],
)
def test_the_loss_on_another_task_or_law(model, other):
    end = end_of(model, PopulationLoss(), PopulationLoss(other, name="other_loss"))
    losses = losses_and_hits(other, end)[0]
    assert is_mean_of(end, "other_loss", losses) and not is_mean_of(end, "population_loss", losses)


def test_short_vectors_keep_track_of_another_task_s_directions():
    from spikesim.testing import assert_same_law

    other = Model("tanh", 12, lam=5.0, eta=0.2, spectrum=SHIFTED, teacher="relu")
    parts = Model("tanh", 12, spectrum=BLOCKS), Uniform(), SphericalSGD(0.05)
    sim = Simulator(*parts, steps=20, observers=[TestLoss(other, "shifted")], record=[])
    ends = (
        attrs.evolve(sim, engine=e).run(400, len(e)).isel(step=-1) for e in ("reduced", "dense")
    )
    assert_same_law(*ends, ["shifted"])


@pytest.mark.parametrize("ridge", [0.0, 0.1])
@pytest.mark.parametrize("name", ["spectrum", "clusters", "classes"])
def test_a_probe_is_least_squares_on_the_neurons(name, ridge):
    task = attrs.evolve(MODELS[name], bias_std=0)
    encoder = Autoencoder("linear", 12, 3, spectrum=task.spectrum, lam=3.0, eta=[0.6, 0.4])
    end = end_of(encoder, Probe(task, ridge))
    _, hidden, y = samples(task, end)
    y = np.eye(3)[y] if task.outputs else y[:, None]
    best = np.linalg.solve(hidden.T @ hidden + COUNT * ridge * np.eye(3), hidden.T @ y)
    assert is_mean_of(end, "probe_loss", ((hidden @ best - y) ** 2).sum(1))
    assert not is_mean_of(end, "probe_loss", (y**2).sum(1))


def test_a_probe_on_a_table_is_judged_on_rows_that_it_was_not_fitted_to():
    rng = np.random.default_rng(0)
    table = Table(x := rng.standard_normal((90, 5)), x[:, :3].argmax(1), test=0.3)
    end = end_of(
        Network("tanh", width=4, data=table, loss="cross_entropy"), Probe(ridge=0), TestLoss()
    )
    train, test = (
        np.tanh(rows @ end.weights.values.T + end.bias.values)
        for rows in (table.train_features, table.test_features)
    )
    known, labels = table.train_labels.astype(int), table.test_labels.astype(int)
    outputs = test @ np.linalg.lstsq(train, np.eye(3)[known])[0]
    assert end.probe_loss == pytest.approx(((outputs - np.eye(3)[labels]) ** 2).sum(1).mean())
    assert end.probe_accuracy == np.mean(outputs.argmax(1) == labels)
    own = test @ end.readout.values
    assert end.test_loss == pytest.approx(whole.class_losses(own, labels, "")[0].mean())
    assert end.test_accuracy == np.mean(own.argmax(1) == labels)


def test_each_direction_has_its_own_alignment_and_passage():
    def build(levels):
        model = Network("relu", 100, 3, teacher=Teacher("relu", readout=[1.0, 0.3]))
        watch = FirstPassage([0.7, 0.6][:levels] if levels > 1 else 0.7, of="direction_alignment")
        parts = model, Uniform(), SGD(delta=0.3)
        return Simulator(*parts, steps=40_000, observers=[watch], record=looks_until(40_000))

    ds = build(2).run(6, seed=0)
    best = (ds.overlap / ds.norm).max("neuron")
    np.testing.assert_allclose(ds.direction_alignment, best, atol=1e-12)
    beyond = (best >= ds.level).transpose("replica", "step", "direction", "level")
    expected = ds.step[beyond.argmax("step")].where(beyond.any("step"))
    np.testing.assert_array_equal(ds.passage_step, expected)
    median = analysis.passage_quantile(ds).estimate.sel(level=0.7)
    assert median[0] < median[1]
    cells = sweep(build, {"levels": [1, 2]}, replicas=6, seed=0, common_seed=True)
    for found in cells.passage_step.sel(level=0.7):
        np.testing.assert_array_equal(found, expected.sel(level=0.7))


def test_a_teacher_may_have_as_many_directions_as_a_student_has_neurons():
    model = Network(
        "linear", 10**6, 600, teacher=Teacher("linear", readout=np.arange(1, 301) ** -1.0)
    )
    ds = Simulator(model, Uniform(), SGD(1e-7), steps=2, observers=[PopulationLoss()]).run(seed=0)
    assert ds.population_loss[0, 0] == pytest.approx(np.pi**2 / 6 - 1 / 300 + 1 / 600, abs=2e-3)


LINEAR = Model("linear", 10**6, spectrum=PowerLaw(1.2, 0.7), noise=0.3)


@pytest.mark.parametrize(
    "optimizer",
    [SGD(0.03), SGD(Piecewise({0: 0.15, 100: 0.02}), batch=6), SGD(PowerDecay(0.04, 30, 0.5))],
)
def test_the_mean_loss_of_linear_regression_is_the_exact_curve(optimizer):
    steps = [0, 3, 30, 300, 1000]
    sim = Simulator(LINEAR, Uniform(), optimizer, steps=1000, observers=[TestLoss()], record=steps)
    ds = sim.run(300, seed=0)
    mean, error = ds.test_loss.mean("replica"), ds.test_loss.std("replica") / 300**0.5
    assert (
        abs(mean - theory.learning_curve(LINEAR, Uniform(), optimizer, steps)) < 4 * error
    ).all()
    other = attrs.evolve(LINEAR, spectrum=PowerLaw(1.25, 0.7))
    assert (abs(mean - theory.learning_curve(other, Uniform(), optimizer, steps)) > 4 * error).any()
    assert "averaged within" in ds.blocked_law and ds.blocks < 12 * 6


def test_twelve_blocks_a_decade_are_within_half_a_percent_of_the_literal_law():
    j, steps, curve = np.arange(1.0, 10_001), np.arange(0, 20_001, 20), []
    variances, squares, eta = j**-1.2, j**-1.4 / (j**-1.4).sum() + 1e-4, 0.1
    for _ in range(20_001):
        curve.append(variances @ squares)
        squares = squares * (1 - 2 * eta * variances * (1 - eta * variances))
        squares += eta**2 * variances * curve[-1]

    def error(blocks):
        model = Model("linear", 10_000, spectrum=PowerLaw(1.2, 0.7, blocks_per_decade=blocks))
        found = theory.learning_curve(model, Uniform(), SGD(eta / 2), steps)
        return abs(found / np.array(curve)[steps] - 1).max()

    assert error(None) < 1e-9 and error(12) < 0.005 < error(3)


@pytest.mark.parametrize(
    ("changes", "optimizer", "reason"),
    [
        ({"activation": "tanh"}, SGD(0.1), "not linear"),
        ({"lam": 1.0, "eta": 0.5}, SGD(0.1), "a spike"),
        ({}, SGD(0.1, momentum=0.5), "momentum"),
    ],
)
def test_the_exact_curve_names_what_it_does_not_cover(changes, optimizer, reason):
    with pytest.raises(theory.NoAnswerError, match=reason):
        theory.learning_curve(attrs.evolve(LINEAR, **changes), Uniform(), optimizer, 10)


def test_the_paper_s_theory_refuses_a_spectrum():
    with pytest.raises(SpikesimError, match="not for a spectrum"):
        theory.population_loss(LINEAR, 0.3)


D = 4000
WIDE = Spectrum([2.0, 0.3], [D // 4, 3 * D // 4], [0.4, 0.6])
FLOWS = {
    "spectrum": Network(
        "erf", D, 2, teacher=Teacher("erf", 2), spectrum=WIDE, noise=2.0, lam=1.0, eta=[0.5, 0]
    ),
    "clusters": Network(
        "tanh", D, 2, clusters=attrs.evolve(MIXTURE, labels=[1, -1, 0]), readout=0.5, noise=1.0
    ),
    "autoencoder": Autoencoder("tanh", D, 2, spectrum=WIDE, clusters=Clusters([[3, 0], [0, -2]])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FLOWS)
def test_runs_follow_the_flow(name):
    model, delta = FLOWS[name], 0.25 if name == "autoencoder" else 0.4
    start = FixedOverlaps(
        np.array([[0.5, 0.1, 0], [-0.1, 0.4, 0]])[:, : 3 if name == "clusters" else 2]
    )
    ds = Simulator(model, start, SGD(delta=delta), steps=8 * D, record=[2 * D]).run(64, seed=0)

    def gap(**options):
        path = theory.flow(model, start, ds.time, SGD(delta=delta), **options)
        return max(
            np.abs(path[k].values - ds[k].mean("replica").values).max() for k in ("overlap", "norm")
        )

    assert gap() < 2 / D**0.5 < gap(finite_step=False)  # a start's own overlaps are of order 1/√d


@pytest.mark.parametrize("sizes", [[1, 4, 1, 6], [1] * 12], ids=["some", "none"])
@pytest.mark.parametrize("width", [3, 40])  # by the kernel, and by BLAS
def test_a_record_holds_products_only_for_blocks_with_further_axes(sizes, width):
    variances = 1 / np.arange(1, len(sizes) + 1)
    model = Network("linear", 12, width, spectrum=Spectrum(variances, sizes=sizes))
    sim = Simulator(model, Uniform(), SGD(0.05), steps=5, observers=[TestLoss(), Weights()])
    ds = sim.run(seed=0).isel(replica=0)
    errors = (ds.readout * ds.weights).sum("neuron").values - model.frame[0]
    np.testing.assert_allclose(ds.test_loss, errors**2 @ np.repeat(variances, sizes))
    (products,) = (a for a in stage_of(sim).experiment.layout.arrays if a.name == "block_gram")
    assert products.shape == (sum(size > 1 for size in sizes), width, width)
