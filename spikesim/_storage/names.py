"""The names that results have whatever their model, and what they mean."""

import re
import unicodedata

import xarray as xr

from .._spec.migration import BETTER_UP_TO_FORMAT_3

_AFTER_END = "A replica that ends early keeps its last value, or is NaN if it has diverged."
_CENSORED = (
    "NaN where the level was not reached, and xarray's reductions skip NaN. To count those "
    "replicas, use ds.{0}.fillna(np.inf).quantile(0.5, 'replica', method='inverted_cdf'), "
    "once none is unfinished."
)
_LONG_NAMES = {
    "replica": "replica",
    "step": "steps",
    "time": "time (sum of the step sizes)",
    "samples": "labelled samples",
    "level": "passage level",
    "steps_done": "steps done",
    "steps_leapt": "steps taken in approximate leaps",
    "status": "how the replica ended",
    "prior_samples": "labelled samples of this task spent before step 0",
    "source_samples": "labelled samples spent on the source task",
    "probe_samples": "labelled samples that a probe is fitted to, at each record",
    "added_neurons": "last neurons that the earlier training lacked, which started at random",
    "passed": "whether the level was reached",
    "passage_step": "first step at the level",
    "passage_samples": "labelled samples to reach the level",
    "beyond_level": "the looks at which the replica was beyond the level, as bits",
    "look_word": "word of 50 looks",
    "model": "model",
    "activation": "student's activation",
    "teacher": "teacher's activation",
    "loss": "loss",
    "labelled": "whether the samples have labels",
    "d": "dimension",
    "lam": "spike strength",
    "eta": "overlap of the spike with the target",
    "noise": "standard deviation of the label noise",
    "noise_dof": "degrees of freedom of the label noise (NaN if Gaussian)",
    "initializer": "initializer",
    "optimizer": "optimizer",
    "step_size": "first step size",
    "delta": "rescaled step size",
    "step_schedule": "schedule of the step size",
    "batch": "samples in a step",
    "steps": "steps asked for",
    # A sweep keeps these beside the variables of its runs.
    "engine": "engine",
    "seed": "the cell's own seed",
    "experiment": "the cell's experiment, as JSON",
    "error": "why the cell failed, if it did",
    "unlabelled_samples": "unlabelled samples",
    "prior_unlabelled_samples": "unlabelled samples spent before step 0",
    "passage_unlabelled_samples": "unlabelled samples to reach the level",
    "passage_of": "the variable that was watched for the level",
    "passage_watched": "when it was watched",
    "passage_hold": "steps for which a passage had to last",
    "passage_direction": "whether a rise or a fall to the level was watched for",
    "passage_sign": "whether the sign of the watched variable counts",
    "target_sign": "whether the headline's sign counts",
    "basis": "the optimizer's coordinates",
    "epoch": "epochs",
    "reused_samples": "samples of the training set that were spent before step 0",
    "width": "neurons",
    "training_set": "training set",
    "tolerance": "the fall of the gradient at which a replica has converged",
    "set_size": "samples in the training set",
    "other_neuron": "other neuron",
    "parent": "the run that the cell started from, as JSON",
    "trained_on": "the digest, columns and standardising of the table that was trained on",
    "task_digest": "a digest of where the labels come from",
    "training_basis": "the coordinates on which training depended, if it did",
    "named_axes": "the blocks and the axes that the cell told apart, as JSON",
    "spectrum": "spectrum of the covariance",
    "blocks": "blocks of the spectrum",
    "field_variance": "variance that the spectrum gives the teacher's first input",
    "entries": "law of the features' entries",
    "clusters": "clusters",
    "classes": "the names of the classes, as JSON",
    "replica_seed": "seed of the run or cell that the replica came from",
    "level_watched": "whether the cell watched for this level",
}
_COMMENTS = {
    **{name: _CENSORED.format(name) for name in ("passage_step", "passage_samples")},
    "beyond_level": "spikesim.analysis reads it, and the manual says at which steps the looks are",
    "delta": "d times the first step size",
    "samples": "distinct labels, with prior_samples (the largest, where replicas differ in it)",
}

COUNTS = (
    "steps_done",
    "prior_samples",
    "source_samples",
    "reused_samples",
    "prior_unlabelled_samples",
    "added_neurons",
)
TYPES = {"passed": "bool"} | dict.fromkeys([*COUNTS, "steps_leapt"], "int64")
PASSAGES = "passed", "passage_step", "passage_samples", "passage_unlabelled_samples"
OVER_LEVELS = *PASSAGES, "beyond_level"
HOLDING = ["stopped", "converged"]  # replicas that end early, and keep their last values
_STATUSES = ["completed", *HOLDING, "diverged", "unfinished", "failed"]

RESERVED_NAMES = {*_LONG_NAMES, "record", "private"}  # no observer's variable may have one

_OF_THE_FILE = re.compile(r"string\d+|(.*_of_)?stage_\d+")  # its own dimensions and groups
_LONGEST_NAME = 200  # bytes. NetCDF allows 255, and some names get an ending


def why_unsavable(name: str) -> str | None:
    """Why no variable or dimension of a file can have this name."""
    if len(name.encode(errors="replace")) > _LONGEST_NAME:
        return f"it is longer than {_LONGEST_NAME} bytes"
    if name != unicodedata.normalize("NFC", name):
        return "NetCDF needs its accents composed, as by unicodedata.normalize('NFC', name)"
    return "result files use it for themselves" if _OF_THE_FILE.fullmatch(name) else None


def attributes(name: str) -> dict[str, str]:
    comment = {"comment": _COMMENTS[name]} if name in _COMMENTS else {}
    return {"long_name": _LONG_NAMES.get(name, name)} | comment


def recorded_attributes(long_name: str, better: str) -> dict[str, str]:
    """Of a variable over the records that has a final value too."""
    return {"long_name": long_name, "better": better, "comment": _AFTER_END}


def headline_of(ds: xr.Dataset) -> str:
    """The variable that sums a result up. A sweep over kinds of model has several, in order."""
    finals = [str(k).removesuffix("_final") for k in ds.data_vars if str(k).endswith("_final")]
    # Format 1 has no such attribute, and xarray's operations may drop it.
    named = [name for name in ds.attrs.get("headline", "").split() if name in finals] or finals[:1]
    filled = (name for name in named if len(named) == 1 or ds[f"{name}_final"].notnull().any())
    return next(filled, named[0] if named else "")


def better_of(ds: xr.Dataset, name: str) -> str:
    """Which values of a variable are the good ones: "high", "low" or "neither"."""
    variables = (ds[key] for key in (name, f"{name}_final") if key in ds)
    declared = (values.attrs["better"] for values in variables if "better" in values.attrs)
    return next(declared, BETTER_UP_TO_FORMAT_3.get(name, "neither"))


def is_present(ds: xr.Dataset) -> xr.DataArray:
    """Over the cells and replicas: False for the rows with which xarray pads shorter results.

    Their status is NaN in memory and empty in a file, where `passed` may have become True and
    `steps_done` any number. So only the status can be trusted.
    """
    return ds["status"].isin(_STATUSES).drop_attrs(deep=False).rename("present")
