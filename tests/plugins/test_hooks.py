import re

import numpy as np
import pytest
import xarray as xr
from support import ROOT, small

import spikesim
from spikesim import Every, FirstPassage, SpikesimError, hookimpl, load, resume
from spikesim._plugins.registry import HOOKS

LONG = small(steps=300_000, record=Every(10_000))


class Diary:
    def __init__(self, stop_at=None):
        self.entries, self.stop_at = [], stop_at

    def note(self, event, *details):
        self.entries.append((event, *details))
        return event == self.stop_at

    def of(self, event):
        return [entry[1:] for entry in self.entries if entry[0] == event]

    @hookimpl
    def spikesim_run_start(self, run):
        return self.note("start", run)

    @hookimpl
    def spikesim_records(self, records):
        return self.note("records", records)

    @hookimpl
    def spikesim_replica_end(self, replica, status):
        return self.note("replica", replica, status)

    @hookimpl
    def spikesim_progress(self, done, total):
        return self.note("progress", done, total)

    @hookimpl
    def spikesim_run_end(self, run, dataset):
        return self.note("end", dataset, run.path and run.path.exists())


def test_every_event_in_the_documented_order(tmp_path):
    diary = Diary()
    sim = small(
        steps=300_000, record=Every(10_000), observers=[FirstPassage(0.999, stop=True, hold=1)]
    )
    ds = sim.run(6, seed=5, out=tmp_path / "run.nc", hooks=[diary])

    order = " ".join(entry[0] for entry in diary.entries)
    assert re.fullmatch(r"start ((records )?(replica )*progress ){2,}end", order)
    ((run,),) = diary.of("start")
    assert (run.simulator, run.replicas, run.seed, run.path) == (sim, 6, 5, tmp_path / "run.nc")
    assert run.steps_taken == ds.steps_done.sum()
    assert sorted(diary.of("replica")) == list(enumerate(ds.status.values))
    done, totals = np.array(diary.of("progress")).T
    assert (np.diff(done) >= 0).all() and done[-1] == 6 * 300_000 and set(totals) == {done[-1]}
    assert diary.of("end")[0][0] is ds and diary.of("end")[0][1]


def test_each_record_is_sent_once():
    diary = Diary()
    ds = LONG.run(5, seed=0, hooks=[diary])
    batches = [records.m1.reindex_like(ds.m1) for (records,) in diary.of("records")]
    assert len(batches) > 2 and (sum(batch.notnull() for batch in batches) == 1).all()
    np.testing.assert_array_equal(xr.concat(batches, "batch").sum("batch"), ds.m1)


@pytest.mark.parametrize("event", ["start", "records", "progress"])
def test_a_true_result_stops_the_run_and_every_listener_still_hears(event, tmp_path):
    first, last = Diary(), Diary()
    ds = LONG.run(3, seed=0, out=tmp_path / "run.nc", hooks=[first, Diary(event), last])
    assert (ds.status == "unfinished").all()
    assert len(first.entries) == len(last.entries) and first.entries[-1][0] == "end"
    assert resume(tmp_path / "run.nc").identical(LONG.run(3, seed=0))


def test_the_end_of_one_replica_can_stop_the_rest():
    sim = small(steps=10**9, record=[], observers=[FirstPassage(0.9996, stop=True, hold=1)])
    ds = sim.run(64, seed=0, hooks=[Diary("replica")])
    assert set(ds.status.values) == {"stopped", "unfinished"}


def test_a_registered_listener_hears_every_run_until_unregistered(fresh_registry):
    diary = Diary()
    spikesim.register(diary)
    small().run()
    small().run(hooks=[diary])
    spikesim.unregister(diary)
    small().run()
    assert len(diary.of("start")) == 2


def test_an_exception_names_the_hook_and_keeps_the_work(tmp_path):
    class Clumsy:
        @hookimpl
        def spikesim_progress(self, done):
            return 1 / (done < 1000) < 0

    with pytest.raises(
        SpikesimError, match=r"spikesim_progress of '\S*Clumsy' failed: Zero"
    ) as caught:
        LONG.run(3, seed=0, out=tmp_path / "run.nc", hooks=[Diary(), Clumsy(), Diary()])
    assert caught.value.dataset.identical(load(tmp_path / "run.nc"))
    assert caught.value.dataset.steps_done.sum() >= 1000


@pytest.mark.parametrize("hook", HOOKS)
def test_every_hook_has_docs_and_a_test(hook):
    assert f"`{hook}(" in (ROOT / "docs/hooks.md").read_text()
    assert any(f"def {hook}(" in file.read_text() for file in (ROOT / "tests").rglob("*.py"))
