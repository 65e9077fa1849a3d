"""Steps a second of the diffusion engine against the reduced engine: hermite3 at d = 10⁶."""

import argparse
import time

import attrs

from spikesim import PCA, FirstPassage, Model, Simulator, SphericalSGD, Transfer, Uniform

D = 10**6
ISOTROPIC, SPIKED = Model("hermite3", D), Model("hermite3", D, lam=1.0, eta=0.45)

# A random start stays near the origin throughout. The others recover, and then sit at the optimum.
CASES = {
    "no spike, random start": (ISOTROPIC, Uniform(), 2e-6),
    "no spike, transfer": (ISOTROPIC, Transfer(1.0, 0.25), 6e-5),
    "spike, random start": (SPIKED, Uniform(), 2e-6),
    "spike, PCA, noise 1": (attrs.evolve(SPIKED, noise=1.0), PCA(10 * D), 1e-4),
}


def timed(simulator, replicas):
    """The seconds of a whole run on one thread, and the steps that it took."""
    began = time.perf_counter()
    ds = simulator.run(replicas, seed=0, threads=1, progress=False)
    return time.perf_counter() - began, ds.steps_done.values.sum(dtype=float)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="run at a reduced size")
    replicas, exact_steps = (8, 200_000) if parser.parse_args().quick else (100, 5_000_000)

    print(f"{replicas} replicas of 1e12 steps, against {exact_steps:,} exact steps of each.")
    print("| Case | First run, s | Run, s | Diffusion, steps/s | Reduced, steps/s | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (model, start, delta) in CASES.items():
        options = {"steps": 10**12, "observers": [FirstPassage(0.9)], "engine": "diffusion"}
        leaping = Simulator(model, start, SphericalSGD(delta=delta), **options)
        exact = attrs.evolve(leaping, engine="reduced", steps=exact_steps)
        # The first run of a model also tabulates its moments, and may load or compile kernels.
        first, _ = timed(leaping, replicas)
        seconds, steps = timed(leaping, replicas)
        timed(attrs.evolve(exact, steps=100), replicas)
        exact_seconds, exact_taken = timed(exact, replicas)
        rate, exact_rate = steps / seconds, exact_taken / exact_seconds
        print(
            f"| {name} | {first:.2f} | {seconds:.2f} | {rate:.2e} | {exact_rate:.2e} "
            f"| {rate / exact_rate:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
