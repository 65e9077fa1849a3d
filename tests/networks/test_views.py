"""Pictures and notebook displays."""

import shutil

import matplotlib.pyplot as plt
import numpy as np
import pytest
from IPython.lib.pretty import pretty
from support import network, small

from spikesim import FirstPassage, Gram, Model, Pretrained, SphericalSGD, SpikesimError, plot, sweep


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def test_a_line_for_each_neuron_and_a_colour_for_each_direction():
    ds = network().run(2, seed=0)
    lines = plot.neurons(ds, replica=1, x="time").lines
    expected = ds.overlap.sel(replica=1).transpose("direction", "neuron", "step").values
    np.testing.assert_array_equal([line.get_ydata() for line in lines], expected.reshape(6, -1))
    assert [line.get_color() for line in lines] == ["C0"] * 3 + ["C1"] * 3
    assert len(plot.neurons(ds, "readout").lines) == 3
    with pytest.raises(SpikesimError, match=r"plot\.neurons"):
        plot.trajectories(ds, "overlap")
    with pytest.raises(SpikesimError, match=r"plot\.trajectories"):
        plot.neurons(small().run())


def test_the_matrix_is_of_the_step_at_which_the_replica_ended():
    ds = network(observers=[Gram(), FirstPassage(0.4, stop=True, hold=1)], record=[]).run(1, seed=0)
    assert ds.status == "stopped" and ds.steps_done > 0
    ax = plot.overlap_matrix(ds)
    np.testing.assert_array_equal(ax.images[0].get_array(), ds.overlap_final[0])
    assert ax.get_title().endswith(f"step {ds.steps_done.item()}")
    first = plot.overlap_matrix(ds, "gram", step=0).images[0].get_array()
    np.testing.assert_array_equal(first, ds.gram[0, 0])
    held = plot.overlap_matrix(ds, step=200).images[0].get_array()
    np.testing.assert_array_equal(held, ds.overlap_final[0])


def grid_with_awkward_names():
    def build(step_size, my_kind):
        return small(optimizer=SphericalSGD(step_size), observers=[FirstPassage(0.5)])

    return sweep(
        build, {"step_size": [0.001, 0.003, 0.01], "my_kind": ["$5 & 10%", "a_b^{c}#~<\\"]}, seed=0
    )


def test_a_users_label_is_typeset_and_a_files_text_is_not():
    label = r"$\lambda = 1$"
    assert plot.trajectories(small().run(), label=label).lines[0].get_label() == label
    drawn = plot.recovery_curve(grid_with_awkward_names(), label=label).lines[0].get_label()
    assert drawn == label + r", my_kind = \$5 & 10%"


@pytest.mark.skipif(not shutil.which("dvipng"), reason="needs LaTeX")
def test_the_products_own_labels_survive_tex(tmp_path):
    ds, cells = network().run(), grid_with_awkward_names()
    with plt.rc_context({"text.usetex": True}):
        figure, panels = plt.subplots(2, 3)
        plot.trajectories(ds, ax=panels[0, 0])
        plot.neurons(ds, "spike_overlap", ax=panels[0, 1])
        plot.overlap_matrix(ds, ax=panels[0, 2])
        plot.passage_times(cells, ax=panels[1, 0])
        plot.recovery_map(cells, ax=panels[1, 1])
        plot.phase_portrait(Model("hermite3", 100, 1.0, 0.45), ax=panels[1, 2])
        figure.savefig(tmp_path / "figure.png")
    assert panels[1, 0].lines[0].get_label() == r"my\_kind = \$5 \& 10\%"


def test_a_simulator_displays_as_a_table_of_what_was_set():
    sim = network(initializer=Pretrained(network(steps=7)))
    lines = pretty(sim).splitlines()
    assert lines[0] == "Simulator" and lines[-1].split() == ["steps", "200"]
    assert "steps 7" in [" ".join(line.split()) for line in lines]
    assert "repeats" not in pretty(sim) and "momentum=0.5" in pretty(sim)
    assert sim._repr_html_().count("<table>") == 3


def test_a_users_text_stays_text_in_a_table():
    page = small(initializer="from_run:result=/<b>.nc")._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page
