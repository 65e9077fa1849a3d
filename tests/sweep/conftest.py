import pytest

from spikesim._sweep import scheduler


@pytest.fixture
def short_tasks(monkeypatch):
    """Every task comes back after its first slice."""
    monkeypatch.setattr(scheduler, "TASK_SECONDS", 0.0)
    monkeypatch.setattr(scheduler, "_SECONDS_PER_WORKER", 0.0)
