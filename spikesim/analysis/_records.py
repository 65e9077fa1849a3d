"""What the records tell of who is beyond the level. Results up to format 3 have nothing else."""

import json

import numpy as np
import xarray as xr

from .._spec import looks
from .._spec.arrays import Flags, Reals
from .._spec.errors import SettingError
from .._storage.names import headline_of
from ._cells import over_replicas_of, record_steps, text


def ends_short(ds: xr.Dataset) -> xr.DataArray:
    """Whether each replica is known to be short of the level at its latest step."""
    _, last, level = _watched(ds, *record_steps(ds))
    return last < level


def looks_from_records(
    ds: xr.Dataset, cells: xr.DataArray, end: Reals, older: Flags, words: Reals
) -> tuple[Reals, Reals]:
    """`words` with the `older` replicas filled in, twice: where each was likely beyond, and surely.

    After its passage, a replica was likely beyond the level if it was so at the next record. It
    surely was if it was so at the record before too.
    """
    recorded_at, along = record_steps(ds)
    records, last, level = _watched(ds, recorded_at, along)
    ds = ds if along in ds.dims else ds.assign(record=[0])
    steps, beyond = (over_replicas_of(cells, ds, v, along) for v in (recorded_at, records >= level))
    per_replica = ds.steps_done, ds.passage_step, ds.status, last >= level, (last + level).notnull()
    flat = (over_replicas_of(cells, ds, values) for values in per_replica)
    done, passage, status, ends_beyond, is_known = flat
    if (older & (status == "completed") & (done > passage) & ~is_known).any():
        raise SettingError(
            "this Dataset has lost what tells who stayed beyond the level: `beyond_level`, the "
            "level or the watched variable. Analyse the whole result, and select afterwards."
        )
    ends_beyond = ends_beyond | (status == "stopped") | (passage == done)
    count = max(looks.word_count(int(end[older].max())), words.shape[-1])
    likely = np.zeros((*older.shape, count))
    likely[..., : words.shape[-1]] = words
    certain = likely.copy()
    look_steps = looks.LOOK_STEPS.take(np.arange(count * looks.LOOKS_IN_A_WORD), mode="clip")
    for index in map(tuple, np.argwhere(older)):
        kept = (steps[index] >= 0) & (steps[index] < done[index])
        seen_at = np.append(steps[index][kept], done[index])
        seen = np.append(beyond[index][kept], ends_beyond[index])
        at = np.minimum(look_steps, end[index])
        following = seen.take(np.searchsorted(seen_at, at), mode="clip") & (at >= passage[index])
        previous = np.searchsorted(seen_at, at, "right") - 1
        likely[index] = looks.packed(following)
        certain[index] = looks.packed(following & seen[previous] & (previous >= 0))
    return likely, certain


def _watched(ds: xr.Dataset, steps: xr.DataArray, along: str) -> tuple[xr.DataArray, ...]:
    """The watched variable's records and last value, and the level, signed so that it rises."""
    names = text(ds, "passage_of")
    for name in ds.attrs.get("headline", "").split() or [headline_of(ds)]:  # cells may differ
        if f"{name}_final" in ds:
            names = names.where((names != "") | ds[f"{name}_final"].isnull().all("replica"), name)
    records = final = xr.DataArray(np.nan)
    for name in set(names.values.ravel().tolist()):
        records = records.where(names != name, ds.get(name, np.nan))
        final = final.where(names != name, ds.get(f"{name}_final", np.nan))
    last = final.fillna(records.where(steps == ds.steps_done).max(along))
    direction, absolute = _sides(ds)
    records, last = (direction * value.where(~absolute, abs(value)) for value in (records, last))
    return records, last, direction * ds.get("level", np.nan)


def _sides(ds: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """1 if a rise was watched for and −1 if a fall, and whether of the absolute value."""
    direction, sign = text(ds, "passage_direction"), text(ds, "passage_sign")
    if (direction == "").any():  # formats 1 and 2 have them only in the experiment
        experiments = xr.DataArray(ds.get("experiment", ds.attrs.get("experiment", "")))
        read = np.vectorize(_stored_sides, otypes=[object, object])
        stored = xr.apply_ufunc(read, experiments, output_core_dims=[[], []])
        direction = direction.where(direction != "", stored[0])
        sign = sign.where(sign != "", stored[1])
    return xr.where(direction == "fall", -1, 1).where(direction != ""), sign == "ignored"


def _stored_sides(experiment: object) -> tuple[str, str]:
    if not (isinstance(experiment, str) and experiment):
        return "", ""
    for observer in json.loads(experiment)["settings"]["observers"]:
        stored = observer.get("settings", {})
        if {"level", "below", "absolute"} <= stored.keys() and stored["below"] is not None:
            sign = "ignored" if stored["absolute"] else "counts"
            return "fall" if stored["below"] else "rise", sign
    return "", ""
