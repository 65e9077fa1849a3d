"""Statistics of recovery, for runs and sweeps that have a `FirstPassage` observer.

A replica has recovered if it passed the level, stayed beyond it and did not diverge. With `hold`, a
passage that was held counts. Without it, a replica that fell back recovers at the first record of
its last stay, or not at all if it ends short of the level.

Each function returns a Dataset with `estimate`, and `low` and `high`, the ends of its interval.
NaN means not known, as when replicas are unfinished or failed. Infinity means not within the steps
that were run.
"""

from ._estimates import passage_quantile, recovery_probability
from ._table import table
from ._tuning import samples_to_recover, scaling_exponent

__all__ = [
    "passage_quantile",
    "recovery_probability",
    "samples_to_recover",
    "scaling_exponent",
    "table",
]
