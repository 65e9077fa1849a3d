"""Ways out of Theorem 3.5's trap. All but pre-training start inside it, at the overlap 0.08.

The control is plain SGD. That of the averaged neurons is one neuron with their small readout.
Jones-McCormick, Jagannath and Sen attribute preconditioning to Mousavi-Hosseini et al.
"""

import attrs
import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as

from spikesim import PCA, FirstPassage, Fixed, Network, Simulator, SphericalSGD, plot, sweep
from spikesim.analysis import recovery_probability

D, DELTA, WIDTH = 400 if QUICK else 1000, 6e-5, 4
neuron = Network("hermite3", D, lam=0.5, eta=1.0)
plain = Simulator(
    neuron,
    Fixed(0.08),
    SphericalSGD(delta=DELTA),
    steps=round(0.5 * D / DELTA),
    observers=[FirstPassage(0.9, stop=True, hold=10 * D)],
)
changes = {
    "plain SGD": {},
    "pre-training": {"initializer": PCA(10 * D)},
    "preconditioning": {"optimizer": SphericalSGD(delta=DELTA, precondition=True)},
    "momentum 0.9": {"optimizer": SphericalSGD(delta=0.1 * DELTA, momentum=0.9)},
    f"{WIDTH} neurons, summed": {"model": attrs.evolve(neuron, width=WIDTH, readout=1.0)},
    f"{WIDTH} neurons, averaged": {
        "model": attrs.evolve(neuron, width=WIDTH),
        "optimizer": SphericalSGD(delta=WIDTH * DELTA),  # each neuron's signal is that much weaker
    },
    f"1 neuron, readout 1/{WIDTH}": {
        "model": attrs.evolve(neuron, readout=1 / WIDTH),
        "optimizer": SphericalSGD(delta=WIDTH * DELTA),
    },
}


def build(way):
    return attrs.evolve(plain, **changes[way])


ds = sweep(build, {"way": list(changes)}, replicas=8 if QUICK else 96, **saved_as("trap_escapes"))
chance = recovery_probability(ds)
print(chance.to_dataframe()[["recovered", "replicas", "low", "high"]].round(2))

figure, (left, right) = plt.subplots(
    1, 2, figsize=(11, 4), width_ratios=[3, 2], layout="constrained"
)
for way in changes:
    plot.trajectories(ds.sel(way=way), label=way, ax=left)
    low, share, high = (chance[end].sel(way=way).item() for end in ("low", "estimate", "high"))
    right.errorbar([share], [way], xerr=[[share - low], [high - share]], fmt="o")
left.set_yscale("symlog", linthresh=0.02)  # in the trap, the overlap takes either sign
left.set(ylabel="largest overlap with the target", ylim=(-0.02, 1.2))
left.set_title("Median, and 80% of the runs")
right.set(xlabel="share that recovers, with its 95% interval", ylim=(len(changes) - 0.5, -0.5))
figure.suptitle(rf"hermite3, $\lambda = 0.5$, $\eta_1 = 1$, d = {D}")
figure.savefig(OUT / "trap_escapes.png", dpi=120)
