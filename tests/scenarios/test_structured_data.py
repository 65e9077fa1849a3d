"""Each scenario on structured data or related tasks shows its claim, and its control does not."""

import numpy as np
import pytest
from scipy import integrate, stats

from spikesim import SGD, Model, PowerLaw, Uniform, theory
from spikesim.analysis import recovery_probability

pytestmark = pytest.mark.slow


def test_the_loss_falls_by_the_predicted_power_until_the_coordinates_run_out(scenario):
    ds = scenario("scaling_law")
    late = ds.isel(record=ds.step[0].values >= 1000)
    steps, far_later, alpha = late.step[0].values, np.array([10**5, 10**6]), 1.2

    def slope(steps, losses):
        return np.polyfit(np.log(steps), np.log(losses), 1)[0]

    def exact_slope(beta, steps):
        model = Model("linear", 10**9, spectrum=PowerLaw(alpha, beta))
        return slope(steps, theory.learning_curve(model, Uniform(), SGD(0.03), steps))

    *laws, control = (slope(steps, losses.T) for losses in late.population_loss)
    for beta, slopes in zip([0.7, 0.3], laws, strict=True):
        assert abs(slopes.mean() - exact_slope(beta, steps)) < 4 * stats.sem(slopes)
    # The loss is a sum of two powers: the unlearned target's, and that of SGD's own noise.
    target, noise = (1 - alpha - 2 * np.array([0.3, 0.7])) / alpha, 1 / alpha - 2
    assert exact_slope(0.3, far_later) == pytest.approx(target[0], abs=0.05)
    assert target[1] < exact_slope(0.7, steps) < exact_slope(0.7, far_later) < noise
    assert control.mean() < exact_slope(0.7, steps) - 4 * stats.sem(control)


def test_pre_training_stops_paying_when_the_spike_has_turned(scenario):
    found = recovery_probability(scenario("covariate_shift"))
    shifted, control = (found.isel(start=k) for k in range(2))
    assert shifted.low.sel(turn=0) > control.high.max()
    assert shifted.high.isel(turn=-1) < shifted.low.sel(turn=0)


def test_only_a_nonlinear_student_separates_the_mixture_and_pca_does_so_sooner(scenario):
    accuracy = scenario("mixture").test_accuracy
    from_pca, at_random, linear = accuracy.isel(record=-1).median("replica")
    best = 1 - 2 * stats.norm.cdf(3 / 2**0.5) * stats.norm.sf(3 / 2**0.5)
    assert linear < 0.75 < min(from_pca, at_random) and max(from_pca, at_random) < best
    reached = accuracy.step.where(accuracy > 0.9).min("record").fillna(np.inf)
    assert stats.mannwhitneyu(reached[0], reached[1], alternative="less").pvalue < 0.01


def test_directions_are_learned_in_the_order_of_their_weights(scenario):
    steps = scenario("power_law_teacher").passage_step
    ordered, control = (stats.friedmanchisquare(*each.T.values).pvalue for each in steps)
    assert ordered < 0.001 < control
    assert (steps[0].median("replica").diff("direction")[:2] > 0).all()


def test_what_is_forgotten_is_the_distance_between_the_two_teachers(scenario):
    def product(cosine):
        def integrand(x, y):
            other = cosine * x + np.sqrt(1 - cosine**2) * y
            return np.tanh(x) * np.tanh(other) * np.exp(-(x * x + y * y) / 2) / (2 * np.pi)

        return integrate.dblquad(integrand, -8, 8, -8, 8)[0]

    end = scenario("forgetting").isel(record=-1)
    distances = np.sqrt([2 * (product(1.0) - product(c)) for c in end.cosine.values])
    # The triangle inequality, for the student and the two teachers.
    gaps = abs(np.sqrt(end.source_loss) - distances[:, None])
    assert (gaps <= np.sqrt(end.target_loss) + 1e-4).all() and end.target_loss.max() < 0.01


def test_other_entries_matter_little_unless_the_target_is_on_an_axis(scenario):
    ds = scenario("universality")
    steps, ends = ds.passage_step.fillna(np.inf).median("replica"), ds.m1_final.median("replica")
    slowdown = steps / steps.sel(basis="random", entries="gaussian")
    alike = [*slowdown.sel(basis="random"), slowdown.sel(basis="axes", entries="gaussian")]
    assert all(1 / 2 < ratio < 2 for ratio in alike) and (ends.sel(basis="random") > 0.9).all()
    assert slowdown.sel(basis="axes", entries="rademacher") < 1 / 3
    assert ends.sel(basis="axes", entries="student:dof=5") < 0
