"""Figure 1 of Jones-McCormick, Jagannath and Sen: pre-training recovers where a random start fails.

The paper gives no count of unlabelled samples and no noise level. Here they are 10·d and none.
"""

from math import sqrt

import matplotlib.pyplot as plt
from options import OUT, QUICK

from spikesim import PCA, FirstPassage, Fixed, Model, Simulator, SphericalSGD, Uniform, plot
from spikesim.analysis import passage_quantile, recovery_probability

d, steps, replicas = 1000, 1_500_000, 4 if QUICK else 64
both = {"random": Uniform(), "PCA": PCA(samples=10 * d)}
settings = {
    Model("hermite3", d, lam=1.0, eta=0.45): both
    | {"m = (0.25, 0.97)": Fixed(0.25, sqrt(1 - 0.25**2)), "m = (0.25, -0.75)": Fixed(0.25, -0.75)},
    Model("hermite3", d, lam=0.5, eta=1.0): both
    | {"m1 = 0.1": Fixed(0.1), "m1 = 0.25": Fixed(0.25)},
}

KEY_STYLE = {"ncols": 3, "frameon": False, "fontsize": "small"}
figure, panels = plt.subplots(2, 2, figsize=(9.5, 8.2), height_ratios=[2, 3], layout="constrained")
print(
    f"{'lam':>4} {'eta':>5}  {'start':<18} {'recovered':>9} {'median steps to 0.9':>20}  final m1"
)
for (model, starts), (top, bottom), side in zip(settings.items(), panels.T, "ab", strict=True):
    results = {}
    for number, (name, start) in enumerate(starts.items(), 1):
        sim = Simulator(
            model, start, SphericalSGD(1e-7), steps=steps, observers=[FirstPassage(0.9)]
        )
        file = OUT / f"figure1_{side}{number}.nc"
        ds = results[name] = sim.run(replicas, seed=number, out=file, if_exists="overwrite")
        plot.trajectories(ds, label=name, ax=top)

        median = passage_quantile(ds, 0.5).estimate.item()
        print(
            f"{model.lam:>4} {model.eta:>5}  {name:<18} {recovery_probability(ds).estimate:>9.0%} "
            f"{f'{median:,.0f}' if median <= steps else '-':>20}  "
            f"{ds.m1_final.mean().item():6.3f} ± {ds.m1_final.std(ddof=1).item():.3f}"
        )
    top.set_title(rf"({side})  $\lambda$ = {model.lam:g}, $\eta_1$ = {model.eta:g}")
    top.set(xlim=(0, steps), ylim=(-0.32, 1.05))
    top.legend(loc="center right", frameon=False)
    plot.phase_portrait(model, results, ax=bottom, legend=False)
    handles, names = bottom.get_legend_handles_labels()
    key = {name: handle for name, handle in zip(names, handles, strict=True) if name not in starts}
    bottom.legend(key.values(), key, loc="upper center", bbox_to_anchor=(0.5, -0.13), **KEY_STYLE)

figure.suptitle(
    f"$f(x) = x^3 - 3x$, d = {d}: median and 10% to 90% band of {replicas} runs a start"
)
for suffix in "png", "pdf":
    figure.savefig(OUT / f"figure1.{suffix}", dpi=120)
print(f"The figure is {OUT / 'figure1.png'}")
