"""What a good start is worth: labelled samples to learn hermite3, from d = 100 to 10 million.

From the overlap d^−ζ, theory predicts d^(1 + 2ζ) samples. The diffusion engine reaches every d,
and the exact engine checks it wherever that is affordable.
"""

import matplotlib.pyplot as plt
from options import OUT, QUICK

from spikesim import PCA, FirstPassage, Model, Simulator, SphericalSGD, Transfer, Uniform, sweep
from spikesim.analysis import passage_quantile, scaling_exponent

ZETA = {"random": 0.5, "transferred": 0.25, "pre-trained": 0.0}
DIMENSIONS = [round(10 ** (k / 2)) for k in range(4, 15, 2 if QUICK else 1)]
REPLICAS, EXACT_REPLICAS = (40, 16) if QUICK else (1000, 32)
AFFORDABLE = 5e6 if QUICK else 8e7  # samples of one exact replica


def experiment(start, d, engine):
    model = Model("hermite3", d)
    initializer = Uniform() if start == "random" else Transfer(1.0, ZETA[start])
    delta = 0.002 * d ** -ZETA[start]  # with much more, renormalising would undo the signal
    if start == "pre-trained":  # PCA needs a spike, which also makes the gradients larger
        model, initializer, delta = Model("hermite3", d, lam=1.0, eta=0.45), PCA(10 * d), 2e-5
    return Simulator(
        model,
        initializer,
        SphericalSGD(delta=delta),
        steps=round(10 * d ** (1 + ZETA[start]) / delta),
        observers=[FirstPassage(0.9, stop=True)],
        record=[],
        engine=engine,
    )


def measure(start, dimensions, engine, replicas):
    grid = {"d": dimensions}
    return sweep(lambda d: experiment(start, d, engine), grid, replicas=replicas, seed=0)


figure, ax = plt.subplots(figsize=(6.4, 4.4), layout="constrained")
print("start         exponent: predicted   measured over d = 1e4 to 1e7 (95% interval)")
for colour, (start, zeta) in zip(["#D55E00", "#0072B2", "#009E73"], ZETA.items(), strict=True):
    leaping = measure(start, DIMENSIONS, "diffusion", REPLICAS)
    fit = scaling_exponent(leaping.sel(d=slice(10**4, None)))
    print(f"{start:<22}{1 + 2 * zeta:>11.2f}   {fit.estimate:.3f} ({fit.low:.3f}, {fit.high:.3f})")

    curve = passage_quantile(leaping, unit="samples")
    label = f"{start}: slope {fit.estimate:.2f} (theory {1 + 2 * zeta:g})"
    ax.loglog(curve.d, curve.estimate, color=colour, label=label)
    ax.fill_between(curve.d, curve.low, curve.high, color=colour, alpha=0.25, linewidth=0)

    cheap = curve.d.values[curve.estimate < AFFORDABLE].tolist()
    exact = passage_quantile(measure(start, cheap, "reduced", EXACT_REPLICAS), unit="samples")
    ax.vlines(exact.d, exact.low, exact.high, color=colour)
    ax.plot(exact.d, exact.estimate, "o", color=colour, markerfacecolor="white", markersize=5)

ax.plot([], [], color="0.3", label="diffusion engine (approximate)")
ax.plot([], [], "o", color="0.3", markerfacecolor="white", label="exact engine, 95% interval")
ax.set(xlabel="dimension $d$", ylabel=r"labelled samples to reach $m_1 = 0.9$ (median)")
ax.set_title(r"Learning $\mathrm{He}_3$ by online SGD, from three starts")
ax.grid(alpha=0.25)
ax.legend(frameon=False)
figure.savefig(OUT / "diffusion_scaling.png", dpi=200)
