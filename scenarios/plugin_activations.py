"""Activations from a plugin: how soon SGD recovers the target from an overlap of 0.3.

First: pip install ./plugins/spikesim-example-activations
"""

import matplotlib.pyplot as plt
from options import OUT, QUICK

from spikesim import FirstPassage, Fixed, LogSpaced, Model, Simulator, SphericalSGD, plot, theory
from spikesim.analysis import passage_quantile

d, replicas = (100, 8) if QUICK else (1000, 64)

figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
print(f"{'activation':<16} {'information exponent':>20} {'median steps to 0.99':>20}")
for name in ["swish:beta=1", "swish:beta=4", "bump"]:
    model = Model(name, d=d)
    ds = Simulator(
        model,
        Fixed(0.3),
        SphericalSGD(delta=0.2),
        steps=3000 * d,
        observers=[FirstPassage(0.99, stop=True)],
        record=LogSpaced(200),
    ).run(replicas, seed=0)
    plot.trajectories(ds, label=name, ax=ax)
    exponent = theory.information_exponent(model.activation)
    print(f"{name:<16} {exponent:>20} {passage_quantile(ds, 0.5).estimate:>20,.0f}")

ax.set(xscale="log", xlim=(d / 10, None), title=f"d = {d}, {replicas} replicas each")
ax.legend()
figure.savefig(OUT / "plugin_activations.png", dpi=150)
