"""A figure can be read as it comes."""

from itertools import pairwise

from matplotlib.figure import Figure
from support import small

from spikesim import SphericalSGD, plot, sweep


def labels_are_apart(ax):
    ax.figure.draw_without_rendering()
    labels = [label for label in ax.get_xticklabels(which="both") if label.get_text()]
    boxes = sorted((label.get_window_extent() for label in labels), key=lambda box: box.x0)
    return len(boxes) > 2 and all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_labels_stay_apart_on_a_logarithmic_axis_with_one_power_of_ten():
    ds = sweep(lambda n: small(steps=n, record=[]), {"n": [125, 1000, 8000]}, replicas=1, seed=0)
    assert labels_are_apart(plot.final(ds, ax=Figure().subplots()))


def test_counts_of_steps_stay_apart_in_a_narrow_panel():
    ds = small(optimizer=SphericalSGD(1e-5), steps=400_000, record=[]).run(seed=0)
    assert labels_are_apart(plot.trajectories(ds, ax=Figure(figsize=(2.4, 2.4)).subplots()))


def test_a_label_is_shown_without_asking_for_the_legend():
    ds = small().run(seed=0)
    assert plot.trajectories(ds, ax=Figure().subplots()).get_legend() is None
    ax = plot.trajectories(ds, label="mine", ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["mine"]
