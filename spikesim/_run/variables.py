"""The names in a result, and what they mean."""

_AFTER_END = (
    "NaN once a replica has ended, and xarray's reductions skip NaN. To keep stopped replicas, "
    "hold them at their final value: "
    "ds.{0}.fillna(ds.{0}_final.where((ds.status == 'stopped') & (ds.step > ds.steps_done)))."
)
_CENSORED = (
    "NaN where the level was not reached, and xarray's reductions skip NaN. To count those "
    "replicas, use ds.{0}.fillna(np.inf).quantile(0.5, 'replica', method='inverted_cdf'), "
    "once none is unfinished."
)
_OVERLAPS = {
    "m1": "overlap with the target",
    "m2": "overlap with the part of the spike orthogonal to the target",
    "q": "length outside the plane of target and spike",
}
_LONG_NAMES = {
    "replica": "replica",
    "step": "SGD steps",
    "time": "time (sum of the step sizes)",
    "samples": "labelled samples",
    "level": "passage level",
    **_OVERLAPS,
    **{f"{name}_final": f"final {meaning}" for name, meaning in _OVERLAPS.items()},
    "steps_done": "steps done",
    "steps_leapt": "steps taken in approximate leaps",
    "status": "how the replica ended",
    "prior_samples": "labelled samples of this task spent before step 0",
    "source_samples": "labelled samples spent on the source task",
    "passed": "whether the level was reached",
    "passage_step": "first step at the level",
    "passage_samples": "labelled samples to reach the level",
    "model": "model",
    "activation": "student's activation",
    "teacher": "teacher's activation",
    "loss": "loss",
    "d": "dimension",
    "lam": "spike strength",
    "eta": "overlap of the spike with the target",
    "noise": "standard deviation of the label noise",
    "noise_dof": "degrees of freedom of the label noise (NaN if Gaussian)",
    "initializer": "initializer",
    "optimizer": "optimizer",
    "step_size": "first step size",
    "delta": "d times the first step size",
    "step_schedule": "schedule of the step size",
    "batch": "samples in a step",
    "steps": "steps asked for",
}
_COMMENTS = {
    **{name: _AFTER_END.format(name) for name in _OVERLAPS},
    **{name: _CENSORED.format(name) for name in ("passage_step", "passage_samples")},
    "samples": "step * batch + prior_samples (the largest, where replicas differ in it)",
}

# Sweeps keep these beside the variables of their runs, and `private` is the state's group.
RESERVED_NAMES = {*_LONG_NAMES, "record", "engine", "seed", "experiment", "error", "private"}


def attributes(name: str) -> dict[str, str]:
    comment = {"comment": _COMMENTS[name]} if name in _COMMENTS else {}
    return {"long_name": _LONG_NAMES[name]} | comment
