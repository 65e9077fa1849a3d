"""Who is recovered at a step, and the labels needed. Every answer on recovery comes from here.

A replica is recovered at a step if it is beyond the level then or, with `hold`, from its passage
on. The labels needed are the first count at which enough replicas are recovered, and stay so on
average until twice that step, or the run's end.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._spec.arrays import Flags, Integers, Reals
from .._spec.errors import warn
from .._spec.looks import LOOK_STEPS, LOOKS_IN_A_WORD, looks_until
from .._storage.names import HOLDING
from ._cells import over_replicas_of, places, setting
from ._outcomes import is_pending
from ._passages import Spending, Times, passages, spending
from ._records import looks_from_records

Index = tuple[int | Integers, ...]  # of some replicas in one cell

_REPLICAS_AT_ONCE = 4096


class Replicas(NamedTuple):
    """The replicas that count in one cell, at one level. They are the first axis of each array."""

    likely: Integers  # the looks at which it was beyond the level, as words
    certain: Integers  # fewer than those only in an older result, between its records
    passage: Reals  # the earliest step at which it can have passed
    done: Reals
    end: Reals  # of its run
    pending: Flags
    diverged: Flags
    prior: Reals
    rate: Reals
    most: Reals

    def taken(self, chosen: slice | Index) -> "Replicas":
        return Replicas._make(array[chosen] for array in self)

    def beyond(self, steps: Reals, words: Integers) -> tuple[Flags, Flags]:
        """Whether each is beyond the level at these steps of its own, and whether it may yet be.

        One that ends beyond the level is taken to stay there.
        """
        end = self.end[:, None]
        at_end = np.searchsorted(LOOK_STEPS, end)
        look = np.where(steps < end, np.searchsorted(LOOK_STEPS, steps, "right") - 1, at_end)
        word, bit = np.divmod(look.clip(0), LOOKS_IN_A_WORD)
        sure = (np.take_along_axis(words, word, 1) >> bit & 1).astype(bool) & (steps >= 0)
        unseen = steps > self.done[:, None]
        sure &= ~(unseen & self.pending[:, None])
        sure &= ~(self.diverged[:, None] & (steps >= self.done[:, None]))
        return sure, sure | (unseen & ~self.diverged[:, None])


def _unheld(ds: xr.Dataset, first: Times, unit: str) -> Iterator[tuple[Index, Replicas]]:
    """The replicas of each cell that has no `hold`, and their index in the arrays of `first`."""
    cells = first.cells
    holds = over_replicas_of(cells, ds, setting(ds, "passage_hold", 0))
    unheld = ~np.isnan(first.latest) & (holds == 0)
    if not unheld.any():
        return
    words = np.full((*unheld.shape, 1), np.nan)
    if "beyond_level" in ds:
        words = over_replicas_of(cells, ds, ds.beyond_level, "look_word")
    end = np.maximum(setting(ds, "steps", ds.steps_done.max("replica")), ds.steps_done)
    likely = certain = words
    if (older := unheld & np.isnan(words[..., 0])).any():
        ends = over_replicas_of(cells, ds, end)
        likely, certain = looks_from_records(ds, cells, ends, older, words)
        touched = (older & over_replicas_of(cells, ds, ds.status == "stopped")).any(-1)
        if touched.any():
            warn(
                f"an earlier version stopped replicas at their first touch of the level"
                f"{places(cells.copy(data=touched))}. They count as recovered from then on, though "
                "they may not have stayed there. Run it again to know."
            )
    counts = ds.passage_step, ds.steps_done, end, is_pending(ds), *spending(ds, unit)
    passage, done, end, pending, *spent = (over_replicas_of(cells, ds, v) for v in counts)
    holds_last_value = over_replicas_of(cells, ds, ds.status.isin(HOLDING)) & ~first.diverged
    done = np.where(holds_last_value, end, done)
    # A passage is void once a replica diverges, but its looks before that still count.
    passage = np.where(first.diverged, 0, np.where(np.isnan(passage), done + 1, passage))
    likely, certain = (np.nan_to_num(w).astype(np.int64) for w in (likely, certain))
    every = Replicas(likely, certain, passage, done, end, pending, first.diverged, *spent)
    for cell in map(tuple, np.argwhere(unheld.any(-1))):
        index = *cell, np.flatnonzero(unheld[cell])
        yield index, every.taken(index)


class Recovered(NamedTuple):
    """Flags over the cells and the replicas."""

    surely: Flags
    possibly: Flags  # also those that have not got that far
    throughout: Flags  # at the looks on both sides of the count that was asked about
    at_all: Flags  # at either
    times: Times  # of the passages


def recovered(ds: xr.Dataset, cells: xr.DataArray, unit: str, within: Reals | None) -> Recovered:
    """At the end, or once each cell has spent what `within` says."""
    held = passages(ds, cells, unit)
    if within is None:
        surely, possibly = np.isfinite(held.latest), np.isfinite(held.soonest)
    else:
        within = np.broadcast_to(within[..., None], held.latest.shape)
        surely, possibly = held.latest <= within, held.floor <= within
    throughout, at_all = surely.copy(), possibly.copy()
    for index, replicas in _unheld(ds, held, unit):
        step = replicas.end
        if within is not None:
            spent = Spending(replicas.prior, replicas.rate, replicas.most)
            last = spent.last_step_within(within[index])
            step = np.where(last == np.inf, step, last)
        look_after = LOOK_STEPS.take(np.searchsorted(LOOK_STEPS, step), mode="clip")
        is_outside = (step < 0) | (step >= replicas.end)
        after = np.where(is_outside, step, np.minimum(look_after, replicas.end))
        steps = np.column_stack([step, after])
        sure, possible = replicas.beyond(steps, replicas.likely)
        # The passage itself is often known more exactly than the looks are.
        has_passed = ~replicas.diverged & (replicas.passage <= step)
        just_passed = has_passed & (replicas.passage > _look_before(step)) & sure[:, 1]
        surely[index], possibly[index] = sure[:, 0] | just_passed, possible[:, 0] | just_passed
        throughout[index] = replicas.beyond(steps, replicas.certain)[0].all(1)
        at_all[index] = possible.any(1)
    return Recovered(surely, possibly, throughout, at_all, held)


def _look_before(steps: Reals) -> Integers:
    """The last look at or before each step."""
    return LOOK_STEPS[np.searchsorted(LOOK_STEPS, steps, "right") - 1]


def needed(ds: xr.Dataset, cells: xr.DataArray, unit: str, q: float) -> Times:
    """The k-th smallest of a cell's times is what it takes for k of its replicas to be recovered.

    So the labels needed are a quantile of these times, and have the intervals of one. Where every
    passage lasts they are the passages. They are dealt to the replicas in the order of their
    passages, which keeps the pairing of cells with a common seed.
    """
    held = passages(ds, cells, unit)
    arrays = list(map(np.copy, (held.soonest, held.latest, held.floor, held.low, held.high)))
    for index, replicas in _unheld(ds, held, unit):
        in_order = np.asarray(index[-1])[np.argsort(held.floor[index], kind="stable")]
        for array, ranked in zip(arrays, _needed_in_cell(replicas, q), strict=True):
            array[(*index[:-1], in_order)] = ranked
    return Times._make([*arrays, held.diverged, cells])


def _needed_in_cell(replicas: Replicas, q: float) -> list[Reals]:
    """The first five arrays of `Times`, each in ascending order."""
    count, rate = len(replicas.end), replicas.rate.max()
    # Replicas whose starts cost more are that many steps behind, at the same count.
    behind = np.ceil((replicas.prior - replicas.prior.min()) / rate) if rate else np.zeros(count)
    prior = replicas.prior.min() if rate else replicas.prior.max()
    spent = Spending(prior, rate, replicas.most.max())
    steps = looks_until(int((replicas.end + behind).max()))
    sure, possible, certain = np.zeros((3, len(steps)))
    for start in range(0, count, _REPLICAS_AT_ONCE):
        rows = slice(start, start + _REPLICAS_AT_ONCE)
        some, their_steps = replicas.taken(rows), steps - behind[rows, None]
        is_sure, is_possible = some.beyond(their_steps, some.likely)
        sure += is_sure.sum(0)
        possible += is_possible.sum(0)
        certain += some.beyond(their_steps, some.certain)[0].sum(0)

    passed = np.sort(replicas.passage + behind)
    before, at = np.append(-1, steps), np.append(steps, np.inf)

    def first_steps(shares: Reals) -> tuple[Reals, Reals, Reals]:
        """For each k: the earliest step, the best guess and the look."""
        look = _first_lasting(steps, shares, count, q)
        earliest = np.maximum(before[look] + 1, passed)
        is_passage = (passed > before[look]) & (passed <= at[look]) & (look < len(steps))
        return np.minimum(earliest, at[look]), np.where(is_passage, passed, at[look]), at[look]

    low, floor, _ = first_steps(possible)
    hopeless = (floor == np.inf) & (np.arange(count) >= count - replicas.diverged.sum())
    low[hopeless] = np.inf
    latest, high = first_steps(sure)[1], first_steps(certain)[2]
    soonest = np.minimum(floor, latest)
    if not replicas.pending.any():
        soonest = np.where(latest < np.inf, soonest, np.inf)
    floor = np.minimum(np.where(floor < np.inf, floor, low), latest)
    bounds = soonest, latest, floor, low, high
    return [np.where(t < np.inf, spent.by(np.nan_to_num(t, posinf=0)), t) for t in bounds]


def _first_lasting(steps: Integers, recovered: Reals, count: int, q: float) -> Integers:
    """For k = 1 … count: the first look at which k are recovered, and stay so on average."""
    looks, ends = np.arange(len(steps)), np.searchsorted(steps, 2 * steps, "right")
    totals = np.append(0, recovered.cumsum())
    mean = (totals[ends] - totals[looks]) / (ends - looks)
    # A count is whole, and a mean need not be: it has to reach q·count, and not the next integer.
    lasting = np.minimum(recovered, mean + rank_of(q, count) - q * count + 1e-9)
    return np.searchsorted(np.maximum.accumulate(lasting), np.arange(1, count + 1))


def rank_of(q: float, count: int | Integers) -> Integers:
    """How many of `count` replicas make up the share q."""
    return np.maximum(np.ceil(q * count * (1 - 1e-12)).astype(int), 1)  # 0.07 * 100 is 7


def measured(ds: xr.Dataset, last: tuple[str, ...] = ()) -> Times:
    """The times of the replicas with which `sample_complexity` measured its chosen settings."""
    ds = (ds.sortby(list(last)) if last else ds).transpose(..., *last, "replica")
    times, cells = ds.needed.values, ds.needed.count("replica")
    cells.attrs = {key: note for key, note in ds.attrs.items() if key == "approximation"}
    low, high = ds.at_least.values, ds.get("at_most", ds.needed).values
    floor = np.where(times < math.inf, times, low)
    return Times(times, times, floor, low, high, np.isinf(low), cells)
