"""Parts from a plugin: Rademacher features and a sparse start, with and without momentum.

First: pip install ./plugins/spikesim-example-parts
"""

import logging

import matplotlib.pyplot as plt
from options import OUT, QUICK
from spikesim_example_parts import Momentum, Participation, Rademacher, Sparse

from spikesim import Every, Simulator, SphericalSGD, plot

logging.basicConfig(level=logging.INFO, format="%(message)s")  # to hear the plugin's listener

d, steps, replicas = (40, 500, 2) if QUICK else (100, 4000, 12)
optimizers = {
    "plain SGD": SphericalSGD(delta=0.1),
    "momentum 0.5": Momentum(delta=0.1, beta=0.5),
}

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for name, optimizer in optimizers.items():
    ds = Simulator(
        Rademacher("gelu", d=d),
        Sparse(d // 5),
        optimizer,
        steps=steps,
        observers=[Participation()],
        record=Every(50),
    ).run(replicas, seed=0)
    plot.trajectories(ds, label=name, ax=left)
    plot.trajectories(ds, "participation", ax=right)
    print(f"{name}: median final m1 = {ds.m1_final.median():.3f}")

left.legend()
figure.savefig(OUT / "plugin_parts.png", dpi=150)
