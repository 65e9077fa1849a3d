"""Statistics of runs and sweeps: their `final` values, the `frontier` over sizes, and recovery.

Recovery needs a `FirstPassage` observer.
A replica is *recovered* at a step if it is beyond the level then. With `hold`, it is recovered from
its held passage on. `recovery_probability` is the share that is recovered, and `samples_to_recover`
the labels that it takes for a share to be, and to stay so. `passage_quantile` is about the first
passage alone.

Each function returns a Dataset with `estimate`, and `low` and `high`, the ends of its interval.
NaN means not known, as when replicas are unfinished or failed. Infinity means not within the steps
that were run.

Example:
    The examples of the functions use this sweep.

    >>> def build(d, delta):
    ...     parts = Model("tanh", d), Fixed(0.1), SphericalSGD(delta=delta)
    ...     passage = FirstPassage(0.9, stop=True)
    ...     return Simulator(*parts, steps=50 * d, observers=[passage])
    >>> ds = sweep(build, {"d": [20, 40, 80], "delta": [0.1, 0.5, 2.5]}, replicas=16, seed=0)
"""

from ._estimates import passage_quantile, recovery_probability
from ._finals import final
from ._frontier import frontier
from ._scaling import scaling_exponent
from ._table import table
from ._tuning import samples_to_recover

__all__ = [
    "final",
    "frontier",
    "passage_quantile",
    "recovery_probability",
    "samples_to_recover",
    "scaling_exponent",
    "table",
]
