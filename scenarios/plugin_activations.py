"""Activations from a plugin: how soon SGD recovers the target from a random start.

First: pip install ./plugins/spikesim-example-activations
"""

import matplotlib.pyplot as plt
from options import OUT, QUICK

from spikesim import FirstPassage, LogSpaced, Model, Simulator, SphericalSGD, Transfer, plot, theory
from spikesim.analysis import passage_quantile

d, replicas = (100, 8) if QUICK else (1000, 128)

figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
print(f"{'activation':<16} {'information exponent':>20} {'median steps to 0.9':>20}")
for name in ["swish:beta=1", "swish:beta=4", "bump"]:
    model = Model(name, d=d)
    ds = Simulator(
        model,
        Transfer(1.0, zeta=0.5),  # the overlap of a typical random start, with its sign fixed
        SphericalSGD(delta=0.1),
        steps=2000 * d,
        observers=[FirstPassage(0.9, absolute=True)],
        record=LogSpaced(200),
    ).run(replicas, seed=0)
    plot.trajectories(ds, label=name, ax=ax)
    exponent = theory.information_exponent(model.activation)
    print(f"{name:<16} {exponent:>20} {float(passage_quantile(ds, 0.5)):>20,.0f}")

ax.set(xscale="log", xlim=(d / 10, None), title=f"d = {d}, {replicas} replicas each")
ax.legend()
figure.savefig(OUT / "plugin_activations.png", dpi=150)
