"""Trajectory plots and the progress display."""

import io
import os
import re
import sys

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel
from matplotlib.figure import Figure
from support import StopAfter, small

from spikesim import FirstPassage, PopulationLoss, SpikeOverlap, SpikesimError, plot, summary
from spikesim._run import progress


def drawn(ds, *arguments, **options):
    ax = Figure().subplots()
    assert plot.trajectories(ds, *arguments, ax=ax, **options) is ax
    ax.figure.savefig(io.BytesIO())
    return ax


def test_a_summary_gives_the_observed_loss_and_counts_the_diverged_as_the_worst():
    def shown():
        return float(re.search(r"final population_loss +median (\S+),", str(summary(ds)))[1])

    ds = small(observers=[PopulationLoss()]).run(3, seed=0)
    losses = ds.population_loss[:, -1].values
    assert shown() == pytest.approx(np.median(losses), rel=1e-3)
    ds.status[losses.argmin()] = "diverged"
    assert shown() == pytest.approx(losses.max(), rel=1e-3)


def test_stopped_replicas_are_held_at_their_final_value():
    ds = small(steps=400, observers=[FirstPassage(0.8, stop=True, hold=1), SpikeOverlap()]).run(
        21, seed=0
    )
    assert (ds.status == "stopped").all() and (ds.steps_done < 400).all()
    ax = drawn(ds, band=1)
    assert ax.lines[0].get_ydata()[-1] == np.median(ds.m1_final)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == ds.m1_final.max()
    last = [row[~np.isnan(row)][-1] for row in ds.spike_overlap.values]
    assert drawn(ds, "spike_overlap", x="time").lines[0].get_ydata()[-1] == np.median(last)


def test_unfinished_and_diverged_replicas_are_not_passed_off_as_results():
    ds = small(steps=10**9, record=[1, 2]).run(4, seed=0, hooks=[StopAfter(1)])
    assert list(np.isnan(drawn(ds).lines[0].get_ydata())) == [False, False, False, True]
    ds.status[0] = "diverged"
    assert "1 of 4 diverged" in drawn(ds, label="$a$").get_legend().get_texts()[0].get_text()
    with pytest.raises(SpikesimError, match="Did you mean 'm1'"):
        drawn(ds, "m_1")


def test_a_short_run_prints_nothing(capsys):
    small().run()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("steps", "hinted"), [(10**8, False), (10**15, True)])
def test_a_log_gets_plain_lines_and_a_hint_when_the_run_is_long(steps, hinted, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.0)
    small(steps=steps).run(hooks=[StopAfter(6)])
    last = capsys.readouterr().err.splitlines()[-1]
    assert re.match(r"spikesim: \d+%  [\d.]+\w? steps/s  .* left", last) and "\x1b" not in last
    assert ("engine='diffusion'" in last) == hinted


def test_a_terminal_gets_a_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0.0)
    monkeypatch.setenv("TERM", "xterm")
    small(steps=10**6).run(progress=True)
    assert "━" in terminal.getvalue() and "steps/s" in terminal.getvalue()
    assert "\x1b[?25h" in terminal.getvalue()  # the cursor is back


@pytest.mark.slow
def test_a_real_jupyter_kernel_gets_a_bar_and_survives_an_interrupt(tmp_path):
    env = os.environ | {"IPYTHONDIR": str(tmp_path), "JUPYTER_RUNTIME_DIR": str(tmp_path)}
    manager, client = start_new_kernel(cwd=tmp_path, env=env)  # on loopback
    messages = []

    def interrupt_once_it_shows(message):
        messages.append(message)
        if message["msg_type"] == "update_display_data" and not interrupted:
            interrupted.append(manager.interrupt_kernel())

    interrupted = []
    try:
        sim = f"spikesim.Simulator.from_json({small(steps=10**13).to_json()!r})"
        code = f"import spikesim; {sim}.run(out='run.nc', progress=True)"
        reply = client.execute_interactive(code, output_hook=interrupt_once_it_shows, timeout=300)
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        again = "assert spikesim.resume('run.nc', max_seconds=0.1).steps_done > 0"
        assert client.execute_interactive(again, timeout=300)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    shown = [m["content"]["data"] for m in messages if "display_data" in m["msg_type"]]
    assert "━" in shown[0]["text/html"] and "steps/s" in shown[1]["text/plain"]
