"""Statistics of recovery, for runs and sweeps that have a `FirstPassage` observer.

Each function returns a Dataset with `estimate`, and `low` and `high`, the ends of its interval.
NaN means not known, as when replicas are unfinished or failed. Infinity means not within the steps
that were run.
"""

from ._exponent import scaling_exponent
from ._probability import recovery_probability
from ._quantiles import passage_quantile
from ._tuning import samples_to_recover

__all__ = ["passage_quantile", "recovery_probability", "samples_to_recover", "scaling_exponent"]
