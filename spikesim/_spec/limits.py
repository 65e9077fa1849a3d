"""The stated limits. docs/limits.md lists them."""

from .errors import SettingError

MAX_D = 10**15  # counts of dimensions stay exact in float64
MAX_STEPS = 10**18  # counts of steps and samples stay within int64
MAX_BATCH = 10**7
MAX_REPLICAS = 10**7
MAX_LISTED_RECORDS = 10**7  # results store the list as text
MAX_CELLS = 10**6
MAX_DEGREE = 30
MAX_WIDTH = 4096
MAX_RANK = MAX_WIDTH  # of a teacher
MAX_SPIKES = 64
MAX_BLOCKS = 10**6
MAX_CLASSES = 4096  # and clusters
MAX_SMALL_VALUES = 2**24  # in one of a JaxModel's small arrays
MAX_SET_SIZE = 10**9  # each replica holds the order of an epoch
MAX_RESULT_BYTES = 4 * 10**9  # saving holds three copies for a moment
MAX_DENSE_BYTES = 4 * 10**9


def check_memory(what: str, values: float, limit: int, remedy: str) -> None:
    """Refuse to hold more float64 values than fit in `limit` bytes."""
    if 8 * values > limit:
        size = f"{8 * values / 1e9:,.1f}"
        if size == f"{limit / 1e9:.1f}":
            size = f"just over {size}"
        raise SettingError(
            f"{what} would take {size} GB, and the limit is {limit / 1e9:g} GB. {remedy}"
        )


def check_vectors(count: int, d: int) -> None:
    """Refuse to make that many vectors of length d."""
    remedy = "Lower `d`, or use the overlaps that a run records, which need no vectors."
    check_memory(f"{count:,} vector(s) of length d = {d:,}", count * d, MAX_DENSE_BYTES, remedy)
