"""A stage with more neurons than the one before it."""

import attrs
import numpy as np
import pytest
from scipy import stats
from support import large_steps

from spikesim import (
    SGD,
    Autoencoder,
    Finite,
    FromRun,
    Gram,
    JaxModel,
    Model,
    Network,
    Parameters,
    PopulationLoss,
    Pretrained,
    Simulator,
    Spectrum,
    Table,
    Teacher,
    Uniform,
    Weights,
    load,
    summary,
    sweep,
)

pytestmark = large_steps
D, COUNT = 6, 1500
NARROW = Network("tanh", D, 2, teacher=Teacher("tanh", 2))
TRAINS_ALL = SGD(0.2, readout_step_size=0.1, bias_step_size=0.1)
FIRST = Simulator(NARROW, Uniform(), SGD(0.3), steps=5, record=[])


def widened(first, width=4, optimizer=None, start=None, **changes):
    model = attrs.evolve(first.model, width=width, **changes)
    start = start or Pretrained(first)
    return Simulator(model, start, optimizer or SGD(0.3), steps=5, observers=[Gram()], record=[])


def literal(rng, norm=1.0):
    """Five steps with two neurons, and five with two more."""

    def trained(w, readout):
        for a in rng.standard_normal((5, COUNT, D)):
            values = np.tanh(np.einsum("rjd,rd->rj", w, a))
            residual = values @ readout - np.tanh(a[:, :2]).mean(1)
            pulls = 2 * residual[:, None] * readout * (1 - values**2)
            w = w - 0.3 * pulls[..., None] * a[:, None]
        return w

    w = rng.standard_normal((COUNT, 4, D))
    w /= np.linalg.norm(w, axis=2, keepdims=True)
    w = np.hstack([trained(w[:, :2], np.array([0.5, 0.5])), norm * w[:, 2:]])
    w = trained(w, np.array([0.5, 0.5, 0.25, 0.25]))
    return numbers(w[..., :2], w @ w.mT)


def numbers(overlap, gram):
    return np.hstack([overlap.reshape(COUNT, -1), gram[:, *np.triu_indices(4)]])


def is_same_law(ours, theirs):
    return stats.ks_2samp(ours, theirs).pvalue.min() > 1e-3 / ours.shape[1]


def ends(sim):
    ds = sim.run(COUNT, seed=1)
    return numbers(ds.overlap_final.values, ds.gram_final.values)


@pytest.mark.parametrize(
    "engines",
    [
        "reduced reduced",
        *(
            pytest.param(pair, marks=pytest.mark.slow)
            for pair in ("dense reduced", "reduced dense", "reduced lazy")
        ),
    ],
)
def test_it_has_the_law_of_the_literal_loop(engines):
    then, now = engines.split()
    ours = ends(attrs.evolve(widened(attrs.evolve(FIRST, engine=then)), engine=now))
    rng = np.random.default_rng(0)
    assert is_same_law(ours, literal(rng)) and not is_same_law(ours, literal(rng, norm=0.95))


@pytest.mark.slow
@pytest.mark.parametrize("saved", [False, True])
def test_so_has_a_start_from_a_finished_run(saved, tmp_path):
    ds = attrs.evolve(FIRST, observers=[Gram()]).run(COUNT, seed=0, out=tmp_path / "first.nc")
    ours = ends(widened(FIRST, start=FromRun(tmp_path / "first.nc" if saved else ds)))
    assert is_same_law(ours, literal(np.random.default_rng(0)))


@pytest.mark.slow
def test_short_vectors_in_a_spectrum_have_the_law_of_whole_ones():
    def on(engine, variances=(3.0, 0.5)):
        model = attrs.evolve(NARROW, d=9, spectrum=Spectrum(variances, [3, 6], [0.5, 0.5]))
        first = attrs.evolve(FIRST, model=model, engine=engine)
        return ends(attrs.evolve(widened(first), engine=engine))

    short = on("reduced")
    assert is_same_law(short, on("dense")) and not is_same_law(short, on("dense", (0.5, 3.0)))


@pytest.mark.parametrize(
    "first",
    [
        attrs.evolve(FIRST, optimizer=TRAINS_ALL),
        attrs.evolve(FIRST, model=attrs.evolve(NARROW, d=10**9), optimizer=SGD(delta=0.5)),
        attrs.evolve(FIRST, model=attrs.evolve(NARROW, data=Finite(9)), engine="lazy"),
        attrs.evolve(FIRST, model=attrs.evolve(NARROW, teacher=None, outputs=3)),
        attrs.evolve(FIRST, model=Model("tanh", D)),
    ],
)
def test_a_trained_readout_starts_with_the_earlier_output(first, tmp_path):
    first = attrs.evolve(first, observers=[PopulationLoss()])
    model = Network("tanh", D) if isinstance(first.model, Model) else first.model
    start = Pretrained(first, same_set=bool(model.data))
    later = attrs.evolve(first, model=attrs.evolve(model, width=7), initializer=start)
    optimizer = SGD(delta=0.5, readout_step_size=0.1)
    ds = attrs.evolve(later, optimizer=optimizer).run(3, seed=0, out=tmp_path / "run.nc")
    before = load(tmp_path / "run.nc", stage=0).isel(step=-1)
    margin = 1e-8 + before.population_loss_error + ds.population_loss_error[:, 0]
    assert (abs(ds.population_loss[:, 0] - before.population_loss) <= margin).all()
    assert (ds.added_neurons == 7 - model.width).all()
    assert not ds.readout[:, 0, model.width :].any() and ds.readout_final.all()
    assert f"had {7 - model.width} fewer neuron(s). Those start at random" in summary(ds)


@pytest.mark.parametrize(
    ("earlier", "later", "settings", "readout"),
    [
        (None, None, {}, [0.5, 0.5, 0.25, 0.25]),
        (None, None, {"readout": 0.25}, [0.25] * 4),
        (None, TRAINS_ALL, {"readout": 0.25}, [0.25] * 4),
        (TRAINS_ALL, TRAINS_ALL, {"readout": 0.25}, [None, None, 0.25, 0.25]),
    ],
)
def test_otherwise_the_further_neurons_have_the_models_own(earlier, later, settings, readout):
    first = attrs.evolve(FIRST, optimizer=earlier or FIRST.optimizer)
    start = widened(first, 4, later, bias=0.7, **settings).run(seed=0).isel(replica=0, step=0)
    for value, expected in zip(start.readout.values, readout, strict=True):
        assert value == expected or (expected is None and value not in (0.25, 0.5))
    assert (start.bias[2:] == 0.7).all() and np.allclose(start.norm[2:], 1)


@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_a_dataset_may_have_more_neurons_than_dimensions(engine):
    first = attrs.evolve(FIRST, model=attrs.evolve(NARROW, d=20, width=60), observers=[Gram()])
    ds = first.run(8, seed=0)
    later = attrs.evolve(widened(first, 61, start=FromRun(ds)), engine=engine).run(8, seed=0)
    np.testing.assert_allclose(later.gram[:, 0, :60, :60], ds.gram_final, atol=1e-10)


def test_only_trained_neurons_are_turned_to_the_spike():
    data = {"d": 20, "lam": 3.0, "eta": 0.7}
    first = attrs.evolve(FIRST, model=Autoencoder("linear", width=2, **data), optimizer=SGD(0.01))
    sim = Simulator(Network("relu", width=3, **data), Pretrained(first, "spike"), SGD(0.1), steps=0)
    towards = (sim.run(40, seed=0).spike_overlap_final > 0).mean(["replica", "spike"]).values
    assert (towards[:2] == 1).all() and 0.2 < towards[2] < 0.8


def test_on_a_table_the_further_neurons_have_length_one_in_its_own_units():
    rows = 5 * np.random.default_rng(0).standard_normal((30, 4)) + 2
    labels = rows[:, 0] - rows[:, 1]
    first = attrs.evolve(FIRST, model=Network("tanh", width=2, data=Table(rows, labels)))
    later = widened(first, data=Table(rows, labels, standardise=True))
    start = attrs.evolve(later, observers=[Weights()]).run(seed=0).isel(replica=0, step=0)
    assert np.allclose(start.norm[2:], 1) and not start.bias[2:].any() and start.bias[:2].all()


def test_a_sweep_says_how_many_are_new():
    cells = sweep(lambda width: widened(FIRST, width), {"width": [2, 3, 5]}, replicas=2, seed=0)
    assert cells.added_neurons[:, 0].values.tolist() == [0, 1, 3]
    assert "had 1 to 3 fewer" in summary(cells)


def mean_field(params, batch):
    output = params["scale"].mean() * ((batch.features @ params["w"].T) ** 2).mean(1)
    return ((output - batch.labels) ** 2).mean()


@pytest.mark.slow
def test_a_jax_model_widens_unless_small_arrays_would_have_to_grow():
    model = JaxModel(mean_field, 3, 2, teacher="square", params={"scale": np.ones(1)})
    first = attrs.evolve(FIRST, model=model, optimizer=SGD(0.01), observers=[Gram(), Parameters()])
    finished = first.run(2, seed=0)
    for start in Pretrained(first), FromRun(finished):
        with pytest.raises(ValueError, match="nothing says how its 'scale' grows"):
            widened(first, start=start, params={"scale": np.ones(5)}).run(2, 0)
    later = attrs.evolve(widened(first, start=start), steps=0, observers=[Parameters()])
    ds = later.run(2, seed=0)
    assert (ds.added_neurons == 2).all() and np.allclose(ds.norm[..., 2:], 1)
    assert (ds.param_scale_final == finished.param_scale_final).all()


def test_no_neuron_is_dropped():
    finished = attrs.evolve(FIRST, observers=[Gram()]).run(seed=0)
    for start in Pretrained(FIRST), FromRun(finished):
        with pytest.raises(ValueError, match="width = 2 or more, not 1"):
            widened(FIRST, 1, start=start).run(seed=0)
