"""What a run does when an observer is slow, or raises."""

from types import SimpleNamespace

import pytest
import xarray as xr
from support import small

from spikesim import Every, Observer, SpikeOverlap, SpikesimError, hookimpl, load
from spikesim._run import observing


def test_unobserved_records_leave_a_replica_unfinished(tmp_path):
    mended, ends, path = tmp_path / "mended", [], tmp_path / "run.nc"

    class Fragile(Observer):
        def observe(self, model, overlaps):
            if not mended.exists() and overlaps.step.max() == 200:
                raise RuntimeError("at the last record")
            return {"copy": overlaps.m1}

    class Listener:
        @hookimpl
        def spikesim_replica_end(self, replica, status):
            ends.append((replica, status))

    sim = small(observers=[Fragile(), SpikeOverlap()])
    with pytest.raises(SpikesimError, match="at the last record"):
        sim.run(2, 0, out=path, hooks=[Listener()])
    assert (load(path).status == "unfinished").all() and (load(path).steps_done == 200).all()
    mended.touch()
    ds = sim.run(2, 0, out=path, if_exists="resume", hooks=[Listener()])
    xr.testing.assert_identical(ds, sim.run(2, 0))
    assert ends == [(0, "completed"), (1, "completed")]


@pytest.mark.parametrize(("for_a_call", "for_a_record"), [(0, 1e-3), (5, 0)])
def test_slices_allow_for_an_observers_time(for_a_call, for_a_record, monkeypatch):
    costs = []  # on a clock that only the observer moves
    monkeypatch.setattr(observing, "time", SimpleNamespace(perf_counter=lambda: sum(costs)))

    class Slow(Observer):
        def observe(self, model, overlaps):
            costs.append(for_a_call + for_a_record * len(overlaps.step))
            return {"copy": overlaps.m1}

    ds = small(steps=2000, record=Every(1), observers=[Slow()]).run(10, 0)
    assert (ds["copy"] == ds.m1).all()
    assert max(costs) < for_a_call + 0.12
    assert sum(costs) < 100 * for_a_call + 20.1  # not a call for each of the 2,001 steps recorded
