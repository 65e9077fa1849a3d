"""Results with passage times of our choosing."""

import numpy as np
import xarray as xr


def result(times, budget=10**15, batch=1, prior=0, reached=None, **grid):
    """A run or sweep that followed these true times of held passages for `budget` steps.

    `reached` is how far each replica had got when it was interrupted, or -1 if it had not begun.
    """
    times, dims = np.asarray(times, float), (*grid, "replica")
    limit = np.broadcast_to(budget if reached is None else np.minimum(reached, budget), times.shape)
    passed = times <= limit
    steps = np.where(passed, times, np.nan)
    variables = {
        "passed": passed,
        "passage_step": steps,
        "passage_samples": steps * batch + prior,
        "steps_done": np.where(passed, times, np.maximum(limit, 0)).astype(np.int64),
        "prior_samples": np.full(times.shape, prior),
        "m1_final": np.where(limit >= 0, 0.9 * passed, np.nan),
        "status": np.select([passed, limit == budget], ["stopped", "completed"], "unfinished"),
    }
    coordinates = grid | {"replica": np.arange(times.shape[-1]), "level": 0.9, "batch": batch}
    coordinates |= {"passage_hold": 1, "passage_direction": "rise", "passage_sign": "counts"}
    return xr.Dataset({name: (dims, values) for name, values in variables.items()}, coordinates)


def power_law(rng, exponent, replicas, spread=0.3, penalties=(4, 1.1, 1, 1.1, 4), trials=1):
    """Log-normal times whose median is 100 d^exponent at the best delta."""
    d = np.array([100, 300, 1000, 3000])
    medians = 100 * d[:, None, None] ** exponent * np.array(penalties)[:, None]
    noise = np.exp(spread * rng.standard_normal((trials, len(d), len(penalties), replicas)))
    deltas = 1e-4 * 2.0 ** np.arange(len(penalties))
    return result(medians * noise, trial=np.arange(trials), d=d, delta=deltas)


def assert_covers(found, truth, confidence=0.95):
    """Over `trial`, the interval holds the truth as often as it claims, to 3.5 standard errors."""
    covered = ((found.low <= truth) & (truth <= found.high)).mean("trial").item()
    error = np.sqrt(confidence * (1 - confidence) / found.sizes["trial"])
    assert covered > confidence - 3.5 * error
