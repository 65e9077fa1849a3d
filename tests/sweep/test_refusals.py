"""Bad input is refused before anything is computed or written."""

import math

import numpy as np
import pytest
from support import AverageWeights, small
from sweep.cells import Recording, build

from spikesim import Every, FirstPassage, SpikeOverlap, SpikesimError, sweep


def any_cell(**cell):
    return small(observers=[SpikeOverlap(), AverageWeights(), FirstPassage([0.5, 0.9])])


@pytest.mark.parametrize(
    ("builder", "grid", "options", "message"),
    [
        (small(), {"d": [10]}, {}, "build must be a function"),
        (lambda d: None, {"d": [10]}, {}, "for d=10 it returned NoneType"),
        (build, {"dim": [10]}, {}, "failed for every cell.*unexpected keyword argument 'dim'"),
        (build, {}, {}, "one or more names"),
        (build, [10], {}, "one or more names"),
        (build, {"d": 10}, {}, "must be a list"),
        (build, {"d": "10"}, {}, "must be a list"),
        (build, {"d": {10, 20}}, {}, "must be a list"),
        (build, {"d": np.array(10)}, {}, "must be a list"),
        (build, {"d": []}, {}, "is empty"),
        (build, {"d": [1000, 1e3]}, {}, "holds 1000 twice"),
        (build, {"eta": [0.3, 0.1 * 3]}, {}, "holds 0.3 twice"),
        (build, {"eta": [math.nan]}, {}, "NaN"),
        (build, {"a/b": [1]}, {}, "cannot be a grid name"),
        (build, {"d": range(3, 2000), "eta": np.linspace(0, 1, 1000)}, {}, "split it"),
        *[
            (any_cell, {name: [1]}, {}, f"{name!r} is a variable of the result")
            for name in ("m1", "samples", "seed", "record", "replica", "spike_overlap", "average")
        ],
        (any_cell, {"level": [0.5]}, {}, "list of levels"),
        (build, {"d": [10]}, {"replicas": 0}, "replicas must be"),
        (build, {"d": [10]}, {"seed": -1}, "seed must be"),
        (build, {"d": [10]}, {"common_seed": 1}, "common_seed must be"),
        (build, {"d": [10]}, {"if_exists": "append"}, "if_exists must be"),
        (build, {"d": [10]}, {"executor": 4}, "executor must be"),
        (build, {"d": range(10, 60)}, {"replicas": 10**5}, "50 cells.*Record less often"),
        (lambda n: small(steps=n, record=Every(1)), {"n": [5, 1e15]}, {}, "Record less often"),
    ],
)
def test_refused(tmp_path, builder, grid, options, message):
    with Recording() as executor, pytest.raises(ValueError, match=message) as caught:
        sweep(builder, grid, out=tmp_path / "s.nc", **{"executor": executor} | options)
    assert isinstance(caught.value, SpikesimError)
    assert not executor.tasks
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_kept(tmp_path):
    out = tmp_path / "s.nc"
    small().run(out=out)
    before = out.read_bytes()
    with pytest.raises(FileExistsError):
        sweep(build, {"d": [10]}, out=out)
    with pytest.raises(ValueError, match="single run"):
        sweep(build, {"d": [10]}, out=out, if_exists="resume")
    assert out.read_bytes() == before


def test_a_grid_name_that_misstates_its_setting_is_refused():
    with pytest.raises(SpikesimError, match="gives the cell d=10 d=20"):
        sweep(lambda d: build(2 * d), {"d": [10]}, seed=0)
