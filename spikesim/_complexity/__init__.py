"""Answers at the best setting: a search, and then a fresh measurement.

`search` says what to try, `cells` builds it, and `driver` runs it. The rest are the questions: the
fewest labels (`labels`, by `recovery` or by `sets`), and the best final value (`finals`).
"""

from .finals import tuned_sweep
from .labels import sample_complexity

__all__ = ["sample_complexity", "tuned_sweep"]
