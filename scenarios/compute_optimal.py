"""The compute-optimal frontier of power-law random features, from d = 100 to 10⁷.

These exponents lie in phase II of Paquette, Paquette, Xiao and Pennington (arXiv:2405.15074), where
the random mixing of the inputs limits training. The control has no mixing: its features are the
first d inputs. It must have other exponents.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from options import OUT, QUICK, saved_as
from scipy.special import zeta

from spikesim import (
    SGD,
    LogSpaced,
    Network,
    PowerLaw,
    RandomFeatures,
    Simulator,
    Uniform,
    analysis,
    plot,
    summary,
    sweep,
    theory,
)

alpha, beta, start, optimizer = 2.0, 0.75, Uniform(norm=0), SGD(0.1)
sizes = np.geomspace(100, 10**7, 6 if QUICK else 11).round().astype(int).tolist()


def mixed(d):
    return Network("linear", d, spectrum=RandomFeatures(PowerLaw(alpha, beta), inputs=4 * d))


def unmixed(d):
    """The inputs that it leaves out are label noise."""
    missed = (zeta(alpha + 2 * beta, d + 1) - zeta(alpha + 2 * beta, 4 * d + 1)) / zeta(2 * beta)
    return Network("linear", d, noise=missed**0.5, spectrum=PowerLaw(alpha, beta))


def build(d):
    steps = 2000 if QUICK else 10**5
    return Simulator(mixed(d), start, optimizer, steps=steps, record=LogSpaced(12))


def exact_curves(model):
    steps = np.geomspace(1, 1e15, 200).round()
    curves = [theory.learning_curve(model(d), start, optimizer, steps) for d in sizes]
    return xr.concat(curves, "d")


ds = sweep(build, {"d": sizes}, replicas=16, **saved_as("compute_optimal"))
curves, control = exact_curves(mixed), exact_curves(unmixed)
by_compute = {"over": "d", "cost": curves.d * curves.samples}

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
simulated = ds.test_loss.mean("replica").where(ds.step > 0)
dots = (ds.d * ds.samples).values.ravel(), simulated.values.ravel()
left.plot(*dots, "o", color="grey", markersize=3, label="mean of 16 runs")
plot.frontier(curves, **by_compute, label="frontier", ax=left)
left.set(xlabel="compute, d × samples", xlim=(100, 1e19), title="Random features, α = 2, β = 0.75")
cases = {"random features": curves, "first d inputs (control)": control}
for label, case in cases.items():
    plot.frontier(case, **by_compute, y="size", label=label, ax=right)
    print(label, summary(analysis.frontier(case, **by_compute)), sep="\n")
right.set(xlabel="compute, d × samples", title="Predicted slopes: 3/7, and 1/3 for the control")
left.legend(loc="lower left", fontsize="small")
right.legend(loc="upper left", fontsize="small")
figure.savefig(OUT / "compute_optimal.png", dpi=120)
frontiers = [analysis.frontier(case, **by_compute) for case in cases.values()]
xr.concat(frontiers, "case").to_netcdf(OUT / "compute_optimal_frontiers.nc")
