"""What a good start is worth, from d = 1000 to 10 million: one model, from three starts.

From the overlap d^−ζ and with δ ∝ d^−ζ, theory predicts d^(1 + 2ζ) samples. The approximate
diffusion engine reaches every d. Its control is the exact engine, wherever that is affordable,
where a passage counts only if it lasts.
"""

import attrs
import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as, tuning

from spikesim import PCA, FirstPassage, Model, Simulator, SphericalSGD, Transfer, Uniform, sweep
from spikesim.analysis import passage_quantile, samples_to_recover, scaling_exponent

tuning()
# For each start: ζ, and at d = 1000 a good δ and ample steps.
STARTS = {
    "random": (0.5, 3e-4, 3e7),
    "transferred": (0.25, 4e-4, 2e6),
    "pre-trained": (0, 7e-4, 6e5),
}
AFFORDABLE = 5e6 if QUICK else 2e8  # samples of one exact replica


def build(start, d):
    zeta, delta, steps = STARTS[start]
    good_starts = {"transferred": Transfer(1.0, zeta), "pre-trained": PCA(samples=10 * d)}
    return Simulator(
        Model("hermite3", d, lam=1.0, eta=0.45),
        good_starts.get(start, Uniform()),
        SphericalSGD(delta=delta * (d / 1000) ** -zeta),
        steps=round(steps * (d / 1000) ** (1 + 2 * zeta)),
        observers=[FirstPassage(0.9, stop=True)],
        record=[],
        engine="diffusion",
    )


dimensions = [10**4, 10**6] if QUICK else [10**power for power in range(3, 8)]
grid = {"start": list(STARTS), "d": dimensions}
ds = sweep(build, grid, replicas=24 if QUICK else 200, **saved_as("diffusion_scaling"))
needed, fit = samples_to_recover(ds), scaling_exponent(ds)

figure, ax = plt.subplots(figsize=(6.4, 4.4), layout="constrained")
for colour, (start, (zeta, *_)) in zip(
    ["#D55E00", "#0072B2", "#009E73"], STARTS.items(), strict=True
):
    curve, slope = needed.sel(start=start), fit.sel(start=start)
    print(f"{start}: d^{slope.estimate:.2f} ({slope.low:.2f} to {slope.high:.2f})")
    label = f"{start}: slope {slope.estimate:.2f} (theory {1 + 2 * zeta:g})"
    ax.loglog(curve.d, curve.estimate, color=colour, label=label)
    ax.fill_between(curve.d, curve.low, curve.high, color=colour, alpha=0.25, linewidth=0)
    for d in curve.d.values[curve.estimate < AFFORDABLE].tolist():
        lasting = FirstPassage(0.9, stop=True, hold=10 * d)
        exact = attrs.evolve(build(start, d), engine="reduced", observers=[lasting])
        median = passage_quantile(exact.run(16 if QUICK else 64, seed=1), unit="samples")
        leaping = curve.estimate.sel(d=d)
        print(f"  d = {d:,}: {leaping:,.0f} samples, and {median.estimate:,.0f} exactly")
        ax.vlines(d, median.low, median.high, color=colour)
        ax.plot(d, median.estimate, "o", color=colour, markerfacecolor="white", markersize=5)

ax.plot([], [], color="0.3", label="diffusion engine (approximate)")
ax.plot([], [], "o", color="0.3", markerfacecolor="white", label="exact engine, 95% interval")
ax.set(xlabel="dimension $d$", ylabel=r"labelled samples to reach $m_1 = 0.9$ (median)")
ax.set_title(r"hermite3, $\lambda = 1$, $\eta_1 = 0.45$, with $\delta \propto$ the first overlap")
ax.legend(frameon=False)
figure.savefig(OUT / "diffusion_scaling.png", dpi=120)
