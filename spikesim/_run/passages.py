"""A `FirstPassage` at work: its part of the state, how far a slice may go, and its results."""

import numpy as np

from .._engines.tracker import CONVERGED, DIVERGED, LIVE, STOPPED, Tracker
from .._spec import looks
from .._spec.arrays import Arrays, Flags, Integers, Reals
from .._training.observers import Watch


def sorted_levels(watch: Watch) -> Reals:
    """As the tracker has them: turned so that a passage is a rise, and ascending."""
    return np.sort(watch.direction * np.atleast_1d(watch.level))


def look_steps(watch: Watch | None, steps: int) -> Integers:
    """A held passage of the headline needs no looks, since every step is watched."""
    if not watch or (watch.hold and not watch.of):
        return np.array([0, looks.NEVER])
    return np.append(looks.LOOK_STEPS[steps >= looks.LOOK_STEPS], looks.NEVER)


def first_state(watch: Watch | None, replicas: int, steps: int) -> Arrays:
    if not watch:
        return {"passage": np.full((replicas, 1), -1, np.int64)}
    state: Arrays = {"passage": np.full((replicas, watch.goals), -1, np.int64)}
    if watch.hold or watch.stop:
        state["streak"] = np.full((replicas, watch.goals, 2), -2, np.int64)
    if watch.stop and not watch.hold:
        state["swing"] = np.zeros((replicas, watch.goals, 2))
    if not watch.hold:
        state["beyond"] = np.zeros((replicas, watch.goals, looks.word_count(steps)), np.int64)
    return state


def is_beyond(watch: Watch, values: Reals) -> Flags:
    """For each row of the watched variable's values, a flag for each goal."""
    turned = watch.direction * (np.abs(values) if watch.absolute else values)
    return (turned[..., None] >= sorted_levels(watch)).reshape(len(values), watch.goals)


def earliest_stops(
    watch: Watch, tracker: Tracker, members: Integers, looks_done: Integers
) -> Integers:
    """The first look at which each member could be stopped. Up to there it can run unwatched."""
    began, last_seen = np.moveaxis(tracker.streak[members], -1, 0)
    is_staying = last_seen == looks_done[:, None] - 1
    following = tracker.look_steps[looks_done][:, None]
    if tracker.hold:
        soonest = np.where(is_staying, began, following) + tracker.hold
        soonest[tracker.passage[members] >= 0] = 0
    else:
        levels = np.size(watch.level)  # only each direction's last level has its stays noted
        soonest = 2 * np.where(is_staying & (began > 0), began, following)[:, levels - 1 :: levels]
    return np.maximum(np.searchsorted(tracker.look_steps, soonest.max(1)), looks_done)


def outcomes(
    watch: Watch, state: Arrays, steps: int, last_values: Reals
) -> tuple[Integers, Reals | None]:
    """Each goal's passage step or −1, and the looks at which it was met, unless there is a hold.

    A run's last step is a look too. It stays out of the state, so that a run which is extended has
    the same passages as one that was long from the start.
    """
    status, passage = state["outcome"], state["passage"].copy()
    if watch.hold:
        # A replica that has converged beyond the level is there for good.
        rests = (status == CONVERGED)[:, None] & is_beyond(watch, last_values) & (passage < 0)
        began, last_seen = np.moveaxis(state["streak"], -1, 0)
        done = state["steps_done"][:, None]
        latest = state["looks_done"][:, None] - 1 if watch.of else done
        passage[rests] = np.where(last_seen == latest, began, done)[rests]
        return np.where(status[:, None] == DIVERGED, -1, passage), None
    at_end = state["started"] & (state["steps_done"] == steps) & (status == LIVE)
    at_end |= status == CONVERGED
    stays = (is_beyond(watch, last_values) & at_end[:, None]) | (status[:, None] == STOPPED)
    passage = np.where(stays & (passage < 0), state["steps_done"][:, None], passage)
    passage[status == DIVERGED] = -1
    last = np.searchsorted(looks.LOOK_STEPS, state["steps_done"])
    later = looks.from_look(last, state["beyond"].shape[-1])[:, None] * stays[..., None]
    # A replica that an earlier version began was not looked at from its start.
    has_looks = state.get("has_looks", np.zeros(len(status), bool))
    return passage, np.where(has_looks[:, None, None], state["beyond"] | later, np.nan)
