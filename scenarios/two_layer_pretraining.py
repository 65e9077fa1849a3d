"""Does the benefit of pre-training survive a two-layer student?

PCA sets one neuron, and the others start at random. The control starts all of them at random.
"""

import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as, tuning

from spikesim import PCA, FirstPassage, Network, Simulator, SphericalSGD, Uniform, plot, sweep
from spikesim.analysis import samples_to_recover, scaling_exponent

tuning()


def build(start, width, d, boost):
    pretrained = start == "pre-trained"
    return Simulator(
        Network("hermite3", d, width, lam=1.0, eta=0.45),
        PCA(samples=10 * d) if pretrained else Uniform(),
        SphericalSGD(delta=boost * width * (4e-4 if pretrained else 0.018 / d**0.5)),
        steps=d * (400 if pretrained else 3000 if width > 1 else 22 * d),
        observers=[FirstPassage(0.9, stop=True, hold=10 * d)],
        record=[],
    )


grid = {
    "start": ["pre-trained", "random"],
    "width": [1, 4] if QUICK else [1, 2, 4, 8],
    "d": [64, 128] if QUICK else [128, 256, 512, 1024],
    "boost": [0.25, 0.5, 1, 2, 4, 8],
}
ds = sweep(build, grid, replicas=16 if QUICK else 48, **saved_as("two_layer_pretraining"))
print(samples_to_recover(ds, over="boost").estimate.to_series().unstack().round().to_string())
print(scaling_exponent(ds, over="boost").to_dataframe()[["estimate", "low", "high"]].round(2))

figure, panels = plt.subplots(1, 2, figsize=(10, 4.2), sharey=True, layout="constrained")
for start, ax in zip(grid["start"], panels, strict=True):
    plot.scaling(ds.sel(start=start), over="boost", ax=ax).set(title=f"{start} start")
panels[1].set_ylabel("")
figure.suptitle(r"hermite3, $\lambda = 1$, $\eta_1 = 0.45$: until one neuron has the cosine 0.9")
figure.savefig(OUT / "two_layer_pretraining.png", dpi=120)
