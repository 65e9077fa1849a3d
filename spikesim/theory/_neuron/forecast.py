"""What to expect of a `Model`'s runs, from the flow of many drawn starts: as facts and as text."""

import bisect
import functools
import math
from collections.abc import Callable, Iterator, Mapping

import attrs
import numpy as np

from ..._model.neuron import Model
from ..._model.teacher import noise_std
from ..._spec.arrays import Reals
from ..._spec.checks import real, whole
from ..._spec.description import label
from ..._spec.limits import MAX_STEPS
from ..._spec.part import Part
from ..._spec.update_rule import FROZEN, Pieces, elapsed_time, rule_of
from .._answers import (
    Analysis,
    NoAnswerError,
    Question,
    Report,
    checked_level,
    count,
    row,
    share_of,
    spread_of,
    typically,
)
from .._gaussian.hermite import information_exponent, moment_condition
from .._gaussian.pca import pca_overlap
from .._state import limit_of
from .basin import median_passer, passage_times
from .fixed_points import fixed_points, trap_radius
from .flow import Path, Point, as_start, drawn_overlaps, drift_strengths, median_start
from .landscape import landscape_of
from .law import law_of
from .step_size import largest_trusted, noise_reach, suggest_step_size
from .theorems import sample_exponent, theorems

_FACTS = "m1 m2 m1_range random recovers basin_share near_boundary time time_range"
_NOISE_DECIDES = 0.1  # of the runs, whose outcome changes when noise moves their start
_APPLIES = {True: "applies", False: "does not apply", None: "cannot be judged"}


def smallest_eta(
    model: Model,
    samples: int,
    time: float,
    optimizer: Part | None = None,
    *,
    level: float = 0.9,
) -> float:
    """How much the spike must overlap with the target, for a start by `PCA` to recover in time.

    It is the smallest `eta` with which the flow reaches `level` by `time`. The flow starts at PCA's
    limit for large d, with the sign v̂·v > 0. The values are scanned in steps of 0.05, and then
    bisected to 1e-7.

    Args:
        model: A `Model` with a spike. Its own `eta` is ignored.
        samples: How many unlabelled samples PCA sees.
        time: The budget, as a sum of step sizes.
        optimizer: A plain `SphericalSGD`, whose finite steps add a drift.
        level: The overlap that counts as recovered.

    Example:
        >>> model = Model("hermite3", d=1000, lam=1.0, eta=0.45)
        >>> round(theory.smallest_eta(model, samples=10_000, time=0.15), 3)
        0.255
    """
    law_of(model)  # which refuses any other model
    level = checked_level(level)
    samples, time = whole("samples", samples, 1, MAX_STEPS), real("time", time, 0)
    overlap = float(pca_overlap(model.lam, model.d / samples))
    if not overlap:
        raise NoAnswerError(
            f"PCA does not find the spike, whatever eta is: with {samples} samples it needs "
            f"lam > {math.sqrt(model.d / samples):.4g}, not lam = {model.lam:g}"
        )
    strengths = drift_strengths(model, optimizer)

    def recovers(eta: float) -> bool:
        landscape = landscape_of(attrs.evolve(model, eta=eta))
        start = overlap * eta, overlap * landscape.law.eta2
        return Path(landscape, start, strengths, 1e-9).passage(level, time) <= time

    high = next(filter(recovers, np.linspace(0, 1, 21).tolist()), None)
    if high is None:
        raise NoAnswerError(
            f"no eta lets the flow reach m1 = {level:g} by time {time:g} from PCA on {samples} "
            "samples: allow more time or more samples"
        )
    low = max(high - 0.05, 0)
    while high - low > 1e-7:
        middle = (low + high) / 2
        low, high = (low, middle) if recovers(middle) else (middle, high)
    return high


def papers_report(model: Model, starts: list[object], question: Question) -> Analysis:
    law_of(model)  # refuses a model that this theory does not cover
    forecasts = [_forecast(model, start, question) for start in starts]
    facts = _describe_model(model) | {
        "theorems": theorems(model, _other_optimizer(model, question.optimizer)),
        "level": question.level,
        "batch": question.batch,
        "steps": question.steps,
        "starts": forecasts,
    }
    return Analysis(facts, _as_text(facts))


def _answered(questions: Mapping[str, Callable[[], object]]) -> tuple[Report, dict[str, str]]:
    """Each answer or None, and the reasons for those that theory cannot give."""
    facts, unanswered = dict.fromkeys(questions), {}
    for name, answer in questions.items():
        try:
            facts[name] = answer()
        except NoAnswerError as error:
            unanswered[name] = str(error)
    return facts, unanswered


def _describe_model(model: Model) -> Report:
    def condition() -> Report:
        moments = moment_condition(model.activation)
        return attrs.asdict(moments) | {"holds": moments.holds}

    questions: dict[str, Callable[[], object]] = {
        "information_exponent": lambda: information_exponent(model.activation),
        "moment_condition": condition,
        "fixed_points": lambda: [attrs.asdict(point) for point in fixed_points(model)],
        "trap_radius": lambda: trap_radius(model),
    }
    facts, unanswered = _answered(questions)
    settings = {
        "activation": str(model.activation),
        "teacher": str(model.teacher or model.activation),
        "d": model.d,
        "lam": model.lam,
        "eta": model.eta,
        "noise": noise_std(model),
        "loss": model.loss,
    }
    return {"model": settings, **facts, "unanswered": unanswered}


def _other_optimizer(model: Model, optimizer: Part | None) -> str | None:
    """Why the paper's flow and theorems say nothing of this optimizer, if they do not."""
    if optimizer is None or rule_of(optimizer, model).is_papers:
        return None
    return f"it needs plain SphericalSGD, not {label(optimizer, ('step_size', 'delta', 'batch'))}"


def _forecast(model: Model, given: object, question: Question) -> Report:
    """What theory cannot give stays None, with the reasons under "unanswered"."""
    start = as_start(given)
    if isinstance(start, tuple):
        name = "fixed:m1={:g},m2={:g}".format(*start)
    else:
        start.validate(model)
        name = given if isinstance(given, str) else label(start)
    forecast: Report = {"start": name}
    forecast |= dict.fromkeys([*_FACTS.split(), "sample_exponent", "suggested", "given"])
    try:
        if why := _other_optimizer(model, question.optimizer):
            raise NoAnswerError(f"there is no forecast: {why}. Simulate it.")
        runs = _Runs(model, start, question)
        forecast |= runs.starts()
        forecast |= runs.plain_flow()
    except NoAnswerError as error:
        return forecast | {"unanswered": [str(error)]}
    answers = {"sample_exponent": runs.exponent, "suggested": runs.suggested, "given": runs.given}
    facts, reasons = _answered(answers)
    return forecast | facts | {"unanswered": list(dict.fromkeys(reasons.values()))}


class _Runs:
    """Forecasts for the starts that one initializer draws. Call `plain_flow` before the others."""

    def __init__(self, model: Model, start: Point | Part, question: Question) -> None:
        self.model, self.start, self.question = model, start, question
        self.landscape, self.drawn = landscape_of(model), drawn_overlaps(model, start)
        self.normals = np.random.default_rng(0).standard_normal((3, self.drawn.shape[1]))
        self.typical = median_start(self.drawn)  # until some are known to recover

    def starts(self) -> Report:
        m1, m2 = np.median(self.drawn, 1).tolist()
        limits = np.quantile(self.drawn[0], [0.1, 0.9]).tolist()
        limit = None if isinstance(self.start, tuple) else limit_of(self.model, self.start)
        by_chance = limit is not None and not (limit.certain or limit.inside.any())
        return {"m1": m1, "m2": m2, "m1_range": limits, "random": by_chance}

    def _times(self, starts: Reals, level: float | Reals, sizes: Pieces = FROZEN) -> Reals:
        inside = starts / np.maximum(np.hypot(*starts), 1)
        d, batch = self.model.d, self.question.batch
        return passage_times(self.landscape, inside, level, d, sizes, batch)

    def plain_flow(self) -> Report:
        level, moved = self.question.level, self.drawn + self.normals[:2] / math.sqrt(self.model.d)
        self.plain, shaken = np.split(self._times(np.hstack([self.drawn, moved]), level), 2)
        arrives, spread = np.isfinite(self.plain), spread_of(self.plain)
        if spread:
            self.typical = median_passer(self.drawn, self.plain)
        return {
            "recovers": "yes" if arrives.all() else "by chance" if spread else "no",
            "basin_share": float(arrives.mean()),
            "near_boundary": bool((arrives != np.isfinite(shaken)).mean() > _NOISE_DECIDES / 2),
            "time": spread and spread[1],
            "time_range": spread and spread[::2],
        }

    @functools.cached_property
    def _trusted(self) -> float:
        return largest_trusted(self.model, self.typical, self.question.batch, self.question.level)

    def exponent(self) -> Report:
        exponent = sample_exponent(self.model, self.start)
        value = exponent.value if exponent.value < math.inf else None
        return attrs.asdict(exponent) | {"value": value}

    def suggested(self) -> Report | None:
        if np.isinf(self.plain).all():
            return None
        batch, level = self.question.batch, self.question.level
        size = suggest_step_size(self.model, self.start, batch=batch, level=level)
        size = min(size, self._trusted)
        digit = 10 ** (math.floor(math.log10(size)) - 1)
        size = float(f"{size // digit * digit:.1e}")  # two digits, rounded down
        return self._with_steps([(0, size, 0.0)])

    def given(self) -> Report | None:
        optimizer = self.question.optimizer
        return optimizer and self._with_steps(rule_of(optimizer, self.model).sizes)

    def _with_steps(self, sizes: Pieces) -> Report:
        """The flow with the drift of these step sizes."""
        model, allowed = self.model, self.question.steps
        if (size := max(size for _, size, _ in sizes)) > self._trusted:
            raise NoAnswerError(
                f"the step size {size:.3g} has no forecast: above {self._trusted:.2g}, single "
                "steps are so large that the drift's expansion cannot be trusted. Runs may well "
                "recover: simulate them."
            )
        budget = MAX_STEPS if allowed is None else allowed
        end, horizon = elapsed_time(sizes, np.array([MAX_STEPS, budget]))
        times = self._times(self.drawn, self.question.level, sizes)
        spread = spread_of(np.where(times <= end, times, np.inf))
        steps = spread and [_steps_until(sizes, time) for time in spread]
        in_time = float((times <= horizon).mean())
        return {
            "step_size": sizes[0][1],
            "delta": sizes[0][1] * model.d,
            "constant": len(sizes) == 1,
            "share": float((times <= end).mean()),
            "time": (unlimited := spread_of(times)) and unlimited[1],
            "steps": steps and steps[1],
            "steps_range": steps and steps[::2],
            "within_steps": None if allowed is None else in_time >= 0.5,
            "share_within_steps": None if allowed is None else in_time,
            "noise_decides": self._noise_decides(sizes, times, horizon),
        }

    def _noise_decides(self, sizes: Pieces, times: Reals, horizon: float) -> bool:
        """Whether outcomes change when the starts, and the level, move as far as noise reaches."""
        batch, level = self.question.batch, self.question.level
        size, spans = max(size for _, size, _ in sizes), np.minimum(times, horizon)
        points = self.typical, (0.0, 0.0), (level, 0.0)
        reaches = (noise_reach(self.model, point, size, batch, spans) for point in points)
        at_start, at_origin, at_level = reaches
        # Where the flow erases a start, the noise makes a new one.
        starts = np.hstack([self.drawn + at_start * self.normals[:2], at_origin * self.normals[:2]])
        levels = np.tile(np.maximum(level - at_level * np.abs(self.normals[2]), level / 2), 2)
        shaken, afresh = np.split(self._times(starts, levels, sizes) <= horizon, 2)
        revived = np.isinf(times) & (afresh | (len(sizes) > 1))  # a later step size may be smaller
        return bool(((shaken != (times <= horizon)) | revived).mean() > _NOISE_DECIDES)


def _steps_until(sizes: Pieces, time: float) -> int:
    if len(sizes) == 1:
        return math.ceil(time / sizes[0][1])
    steps = range(MAX_STEPS)
    return bisect.bisect_left(steps, time, key=lambda n: elapsed_time(sizes, np.array([n]))[0])


def _as_text(report: Report) -> str:
    lines = [*_model(report), ""]
    for theorem in report["theorems"]:
        verdict = _APPLIES[theorem["applies"]]
        if theorem["applies"] and not theorem["as_printed"]:
            verdict = "holds by its proof, though not as printed"
        text = f"({theorem['subject']}) {verdict}: {theorem['why']}"
        lines.append(row(f"Theorem {theorem['theorem']}", text))
    for start in report["starts"]:
        lines += ["", *_start(report, start)]
    lines += [
        "",
        f"Recovery is m1 >= {report['level']:g} (|m1| if f is even). Ranges hold 80% of the starts "
        "drawn at this d.",
        "Shares, times and steps are approximate: they follow the flow, without SGD's noise.",
    ]
    return "\n".join(lines)


def _place(point: Report) -> str:
    return f"({point['m1']:.3g}, {point['m2']:.3g})"


def _model(report: Report) -> Iterator[str]:
    model, unanswered = report["model"], report["unanswered"]
    shown = [f"{name} = {model[name]:g}" for name in ("lam", "eta", "noise") if model[name]]
    if model["eta"] == 0:
        shown.append("eta = 0")
    if model["teacher"] != model["activation"]:
        shown.append(f"teacher {model['teacher']}")
    listed = [model["activation"], f"d = {model['d']:,}", *shown, f"{model['loss']} loss"]
    yield row("Model", ", ".join(listed))
    if order := report["information_exponent"]:
        holds = "holds" if report["moment_condition"]["holds"] else "fails"
        yield row("Activation", f"information exponent {order}; condition (1) {holds}")
    else:
        yield row("Activation", unanswered["information_exponent"])
    if points := report["fixed_points"]:
        listed = [
            f"{'optimum' if point['optimal'] else point['stability']} {_place(point)}"
            for point in points  # the maxima on the rim decide nothing
            if point["stability"] != "unstable" or math.hypot(point["m1"], point["m2"]) < 1 - 1e-9
        ]
        yield row("Fixed points", ", ".join(listed))
    else:
        yield row("Fixed points", unanswered["fixed_points"])


def _start(report: Report, start: Report) -> Iterator[str]:
    yield row("Start", start["start"] + _where(start))
    if start["recovers"]:
        yield row("  recovers", _outcome(start))
    for name in "suggested", "given":
        if start[name]:
            yield row(f"  {name}", _run(report, start, start[name]))
    if exponent := start["sample_exponent"]:
        value = exponent["value"]
        growth = "no power of d is enough" if value is None else f"about d^{value:g}"
        yield row("  samples", f"{growth} ({exponent['basis']})")
    for reason in start["unanswered"]:
        yield row("  unknown", reason)


def _where(start: Report) -> str:
    if not start["m1_range"]:
        return ""
    low, high = (f"{m1:.3g}" for m1 in start["m1_range"])
    return f", with m1 = {low}" if low == high else f", with m1 from {low} to {high}"


def _outcome(start: Report) -> str:
    text = f"{start['recovers']}: the flow gets there from {share_of(start['basin_share'])} of them"
    if start["time_range"]:
        text += f", in time {typically(start['time'], start['time_range'], '{:.2g}'.format)}"
    if start["near_boundary"]:
        return f"{text}. Near the basin's edge, noise may decide"
    later = start["basin_share"] < 1 and (start["sample_exponent"] or {}).get("value")
    return f"{text}. Noise may bring runs there much later" if later else text


def _run(report: Report, start: Report, run: Report) -> str:
    text = f"step size {run['step_size']:.3g}"
    if not run["constant"]:
        text += " at first"
    if report["batch"] > 1:
        text += f", batch {report['batch']}"
    text += f": {share_of(run['share'])} recover"
    if run["steps"] is not None:
        text += f", in about {typically(run['steps'], run['steps_range'], count)} steps"
        if run["within_steps"] is not None:
            share = share_of(run["share_within_steps"])
            text += f"; {share} within the {report['steps']:,} allowed"
    elif run["time"] is not None:
        text += f", because the steps add up to less than {run['time']:.3g}"
    elif start["time"] is not None:
        text += ", because its drift is too strong"
    return f"{text}. Noise may change these figures: simulate" if run["noise_decides"] else text
