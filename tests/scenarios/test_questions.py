"""Each scenario on an open question shows what the gallery says, and its control does not."""

import numpy as np
import pytest
from support import large_steps

from spikesim import Simulator, theory
from spikesim.analysis import samples_to_recover, scaling_exponent

pytestmark = [pytest.mark.slow, large_steps]


def test_pre_training_saves_labels_at_every_width(scenario):
    needed = samples_to_recover(scenario("two_layer_pretraining"), over="boost").isel(d=-1)
    assert (needed.high.sel(start="pre-trained") < needed.low.sel(start="random")).all()


def test_one_pass_needs_more_unlabelled_samples_than_pca(scenario):
    ds, scratch = scenario("unlabelled_worth", "unlabelled_worth", "scratch")
    needed, control = samples_to_recover(ds), samples_to_recover(scratch)
    assert (needed.high.isel(unlabelled=-1) < control.low).all()
    few = needed.isel(unlabelled=0)
    assert (few.estimate.sel(learner="PCA") < few.estimate.drop_sel(learner="PCA")).all()
    assert (ds.prior_unlabelled_samples == ds.unlabelled).all()


def test_three_ways_lead_out_of_the_trap(scenario):
    share = scenario("trap_escapes").passed.mean("replica")
    escapes = ["pre-training", "preconditioning", "4 neurons, averaged", "1 neuron, readout 1/4"]
    assert share.way[share > 0.5].values.tolist() == escapes


def test_fine_tuning_beats_a_probe_and_training_from_scratch(scenario):
    ds = scenario("transfer_link")
    losses = ds.population_loss.isel(record=-1).fillna(np.inf)
    tuned = losses.isel(rate=losses.median("replica").argmin("rate"))
    others = tuned.drop_sel(way="fine-tuning")
    assert (tuned.sel(way="fine-tuning").max() < others.min("replica")).all()
    probe, fine, _, control, _ = tuned.median("replica").values
    assert abs(probe - control) < abs(probe - fine)


def test_repeats_and_another_loss_beat_the_information_exponent(scenario):
    ds = scenario("beyond_the_exponent")
    needed, fit = samples_to_recover(ds, over="boost"), scaling_exponent(ds, over="boost")
    assert (
        (needed.high.drop_sel(way="plain SGD") < needed.low.sel(way="plain SGD")).isel(d=-1).all()
    )
    assert (fit.estimate.drop_sel(way="plain SGD") < 1.5).all()
    assert fit.estimate.sel(way="plain SGD") > 1.5


def test_the_classics(scenario):
    plateau, stairs, top_step = scenario("classics", "plateau", "staircase", "top_step")
    sim, on_it = Simulator.from_json(plateau.experiment), plateau.sel(step=plateau.step[15:25])
    losses = on_it.population_loss.mean("step")
    for finite_step in True, False:
        parts = sim.model, sim.initializer, on_it.time, sim.optimizer
        gap = losses.mean() - theory.flow(*parts, finite_step=finite_step).population_loss.mean()
        assert (abs(gap) < 3.5 * losses.std(ddof=1) / len(losses) ** 0.5) == finite_step
    cosines = (abs(stairs.overlap) / stairs.norm).max("neuron").median("replica")
    reached = cosines.step.where(cosines > 0.1).min("step").values
    assert reached[0] < reached[1] < reached[2]
    assert (abs(top_step.overlap) / top_step.norm).max("neuron").median("replica").max() < 0.1


def test_reused_labels_need_a_good_start_too(scenario):
    ds = scenario("reused_labels")
    assert (ds.samples.max("record") == 48 * ds.ratio).all()
    overlap = ds.m1_final.median("replica").sel(training="full batch", ratio=8)
    assert (overlap.sel(start="spectral") > 0.9).all()
    assert overlap.sel(start="PCA", lam=1) > overlap.sel(start="PCA", lam=0) + 0.3
    few = ds.m1_final.median("replica").sel(ratio=8, lam=0)
    assert (few.sel(start="spectral", training="full batch") > few.sel(start="PCA") + 0.3).all()
