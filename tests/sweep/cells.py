"""What the tests of sweeps share."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support import small

from spikesim import FirstPassage, Model


def build(d=20, eta=0.6):
    model = Model("tanh", d, lam=1.0, eta=eta, noise=0.1)
    return small(model=model, steps=10 * d, observers=[FirstPassage(0.5)])


def assert_is_the_run(cell, simulator):
    """A cell holds the bits of a plain run with its seed, and padding beyond them."""
    run = simulator.run(cell.sizes["replica"], cell.seed.item())
    if "level" in cell.dims and "level" in run.coords:
        cell = cell.sel(level=run.level.values)
    records = run.sizes["step"]
    for name, variable in run.variables.items():
        block = tuple(slice(n) for n in variable.shape)
        np.testing.assert_array_equal(cell[name].values[block], variable.values, err_msg=name)
    assert (cell.step[records:] == -1).all()
    assert cell.m1.isel(record=slice(records, None)).isnull().all()
    assert cell.experiment == run.attrs["experiment"]
    assert cell.engine == run.attrs["engine"]
    assert cell.error == ""


class Recording(ThreadPoolExecutor):
    """Keeps the tasks that it is given."""

    def __init__(self, workers=1):
        super().__init__(workers)
        self.tasks = []

    def submit(self, function, task):
        self.tasks.append(task)
        return super().submit(function, task)
