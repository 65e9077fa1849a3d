"""A scaling law over six decades of steps, at d = 10⁹, with the exact mean curve on top.

The control has the same power law at d = 100. Its loss must leave the law once the steps have
reached its last coordinate.
"""

import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as

from spikesim import (
    SGD,
    LogSpaced,
    Model,
    PopulationLoss,
    PowerLaw,
    Simulator,
    Uniform,
    sweep,
    theory,
)

steps, optimizer = 10**4 if QUICK else 10**6, SGD(0.03)
models = {
    "β = 0.7, d = 10⁹": Model("linear", 10**9, spectrum=PowerLaw(1.2, 0.7)),
    "β = 0.3, d = 10⁹": Model("linear", 10**9, spectrum=PowerLaw(1.2, 0.3)),
    "β = 0.7, d = 100 (control)": Model("linear", 100, spectrum=PowerLaw(1.2, 0.7)),
}


def build(law):
    watch = {"observers": [PopulationLoss()], "record": LogSpaced(40)}
    return Simulator(models[law], Uniform(), optimizer, steps=steps, **watch)


ds = sweep(build, {"law": list(models)}, replicas=16, **saved_as("scaling_law"))

figure, ax = plt.subplots(figsize=(6.4, 4.4), layout="constrained")
for law, model in models.items():
    run = ds.sel(law=law).isel(record=slice(1, None))
    mean = run.population_loss.mean("replica").values
    exact = theory.learning_curve(model, Uniform(), optimizer, run.step.values).values
    ax.loglog(run.step, mean / exact[0], "o", markersize=4, label=law)
    (line,) = ax.loglog(run.step, exact / exact[0], color="black", linewidth=1)
    shown = exact > 1e-8 * exact[0]
    print(f"{law}: within {abs(mean[shown] / exact[shown] - 1).max():.1%} of the exact curve")
line.set_label("exact mean")
ax.set(xlabel="SGD steps", ylabel="population loss, over that at step 1", ylim=(1e-8, 2))
ax.set_title("Linear regression on a power law, α = 1.2: mean of 16 runs")
ax.legend(frameon=False)
figure.savefig(OUT / "scaling_law.png", dpi=120)
