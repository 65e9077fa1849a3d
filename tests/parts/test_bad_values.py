import math

import numpy as np
import pytest
import xarray as xr
from support import Adam, small

from spikesim import (
    PCA,
    Activation,
    Every,
    FirstPassage,
    Fixed,
    FromRun,
    Initializer,
    Model,
    Network,
    Optimizer,
    Piecewise,
    PowerDecay,
    Simulator,
    SphericalSGD,
    SpikeOverlap,
    SpikesimError,
    StudentNoise,
    Transfer,
    Uniform,
)

ISOTROPIC = Model("tanh", 20)
REFUSALS = [
    (lambda: Model("relu", 10, 1, eta=1.2), r"eta must be a number in \[0, 1\], not 1.2"),
    (lambda: Model("relu", 10, lam=1), "needs the model's eta"),
    (lambda: Model("relu", 10, lam=-1), "lam must be a finite number >= 0"),
    (lambda: Model("relu", 2), "d must be a whole number from 3 to 1e15"),
    (lambda: Model("relu", 10.5), "d must be a whole number"),
    (lambda: Model("relu", "10"), "d must be a whole number"),
    (lambda: Model("relu", math.inf), "d must be a whole number"),
    (lambda: Model("hermit3", 10), "unknown activation 'hermit3'. Did you mean 'hermite3'"),
    (lambda: Model("relu:slope=1", 10), "takes no parameters"),
    (lambda: Model("leaky_relu:slop=1", 10), "Did you mean 'slope'"),
    (lambda: Model("leaky_relu:0.2", 10), "key=value"),
    (lambda: Model(math.tanh, 10), "Wrap a function as Activation"),
    (lambda: Model("relu", 10, loss="sqaure"), "Did you mean 'square'"),
    (lambda: Model("relu", 10, noise=-1), "noise must be"),
    (lambda: StudentNoise(1, 2), "dof must be a finite number > 2"),
    (lambda: Fixed(0.8, 0.8), r"unit disc.*at most 0.6"),
    (lambda: Fixed(1.1), r"m1 must be a number in \[-1, 1\]"),
    (lambda: Fixed.from_vector([1, 0, 0], [1, 0]), "target must be a vector of length 3"),
    (lambda: Fixed.from_vector([0, 0, 0], [1, 0, 0]), "x must be finite and not zero"),
    (lambda: PCA(0), "samples must be a whole number from 1"),
    (lambda: PCA(10, sign="label"), "Did you mean 'labels'"),
    (lambda: Transfer(1.5), "overlap must be"),
    (lambda: small(initializer=Transfer(10, 0.5)), "at d = 20 must be"),
    (lambda: small(initializer=Transfer(1, source=small(model=Model("relu", 5)))), "d = 20"),
    (lambda: FromRun(xr.Dataset()), "path or the Dataset"),
    (lambda: SphericalSGD(math.nan), "step_size must be a finite number > 0, not nan"),
    (lambda: SphericalSGD(0.1, 0.1), "exactly one of step_size and delta.*both"),
    (lambda: SphericalSGD(), "exactly one of step_size and delta.*neither"),
    (lambda: SphericalSGD(0.1, batch=True), "batch must be"),
    (lambda: Piecewise({5: 0.1}), "step 0"),
    (lambda: PowerDecay(0.1, 0, 1), "after must be"),
    (lambda: FirstPassage(2), "level must be"),
    (lambda: FirstPassage([0.5, 0.5]), "different numbers"),
    (lambda: FirstPassage(0.5, stop="no"), "True or False"),
    (lambda: Activation.polynomial([1] * 32), "degree"),
    (lambda: Activation.hermite([0, 1]), "map degrees"),
    (lambda: small(steps=-1), "steps must be"),
    (lambda: small(steps=1e18, optimizer=SphericalSGD(1, batch=2)), "steps times batch"),
    (lambda: small(record=10), r"Every\(n\)"),
    (lambda: small(record=[500]), "beyond steps"),
    (lambda: small(engine="reduce"), "Did you mean 'reduced'"),
    (lambda: small(initializer=Uniform), r"write Uniform\(...\)"),
    (lambda: small(initializer=SphericalSGD(1)), "must be a spikesim.Initializer"),
    (lambda: small(initializer=Initializer()), "must define overlaps or vector"),
    (lambda: small(optimizer=Optimizer(0.1)), "must define update"),
    (lambda: small(observers=[FirstPassage(0.5), FirstPassage(0.9)]), "list of levels"),
    (lambda: small(model=ISOTROPIC, observers=[SpikeOverlap()]), "needs the model's eta"),
    (lambda: small(model=ISOTROPIC, initializer=PCA(10)), "needs the model's eta"),
    (lambda: small(optimizer=Adam(0.1), engine="reduced"), "Adam works on vectors"),
    (lambda: small().run(0), "replicas must be"),
    (lambda: small().run(seed=-1), "seed must be"),
    (lambda: small().run(if_exists="append"), "if_exists must be one of"),
    (lambda: small().run(out=3), "file name"),
    (lambda: Simulator.from_json("[1]"), "not an experiment's JSON"),
    # The limits, each with its estimate and the setting to change.
    (lambda: small().run(10**8), "replicas must be a whole number from 1 to 1e7"),
    (lambda: small(steps=1e12, record=Every(1)).run(), r"24,000.0 GB.*`record`"),
    (lambda: small(model=Model("relu", 1e9), engine="dense").run(), r"32.0 GB.*`d`.*'reduced'"),
    (
        lambda: small(
            model=Network("relu", 1e5, data="finite:samples=9"), initializer=PCA(1e6, "random")
        ).run(),
        r"PCA on 999,991 samples.* GB.*`samples`",
    ),
]


@pytest.mark.parametrize(("build", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusal(build, message):
    with pytest.raises(SpikesimError, match=message) as caught:
        build()
    assert isinstance(caught.value, ValueError)
    assert "\n" not in str(caught.value)


def test_whole_floats_and_numpy_scalars_are_accepted():
    model = Model(np.str_("relu"), np.int32(10), np.float32(0.5), xr.DataArray(0.25))
    sim = Simulator(model, Fixed(np.float64(0.1)), SphericalSGD(np.array(0.01)), steps=1.5e6)
    assert (sim.steps, model.d, model.lam, model.eta) == (1_500_000, 10, 0.5, 0.25)
    assert type(sim.steps) is type(model.d) is int
    assert small(steps=1.1 * 100).run(np.int64(2), np.uint64(2**63)).step[-1] == 110
    assert Fixed(0.25, math.sqrt(1 - 0.25**2)).m2 > 0.96
