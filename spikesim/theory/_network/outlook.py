"""What `analyze` can say beyond the paper's setting: where the flow leads from drawn starts."""

import math
from collections.abc import Callable

import numpy as np

from ..._model.problem import BaseModel
from ..._spec.arrays import Reals
from ..._spec.description import label
from ..._spec.display import brief
from ..._spec.errors import SettingError
from ..._spec.limits import MAX_STEPS
from ..._spec.update_rule import elapsed_time, moves
from .._answers import Analysis, Question, Report, count, row, spread_of, typically
from .._state import arrays_of, as_initializer, full_layout, seen_by_fields
from .flow import Flow, steps_at
from .scores import scores

_DRAWS, _SAMPLED_DRAWS = 16, 8
_TIME = 1000.0  # to which the flow is followed, unless the steps are given
_LOOKS = 400  # spread evenly over six decades, so that a passage is dated to 3.5%


def flow_report(flow: Flow, starts: list[object], question: Question) -> Analysis:
    model, optimizer, steps = flow.model, question.optimizer, question.steps
    if steps is not None and optimizer is None:
        raise SettingError("steps mean nothing without a step size: give an optimizer too")
    total = elapsed_time(flow.rule.clock, np.array([MAX_STEPS if steps is None else steps]))[0]
    time = min(_TIME, total / 2) if steps is None else total
    last = steps_at(flow.rule, np.array([time]))[0] if steps is None else steps
    looks = np.append(0, last * np.geomspace(1e-6, 1, _LOOKS))
    why_loss = full_layout(model, frozen=not moves(flow.rule.sizes)).why_loss
    facts: Report = {
        "model": brief(model),
        "optimizer": optimizer and brief(optimizer),
        "method": flow.equations.method,
        "headline": "population loss" if why_loss else _headline(model),
        "why_loss": why_loss,
        "level": question.level,
        "steps": optimizer and math.ceil(last),
        "time": float(time),
        "starts": [_outcome(flow, start, looks, question) for start in starts],
    }
    if why_loss:  # the level is for an overlap, and no overlap measures success here
        unanswered = dict.fromkeys(("reached", "time", "steps"))
        facts["starts"] = [
            s | unanswered | {"final": s["population_loss"]} for s in facts["starts"]
        ]
    return Analysis(facts, _as_text(facts))


def _headline(model: BaseModel) -> str:
    """What must reach the level. A neuron at −v₀ has recovered only if that is as good as v₀."""
    layout = full_layout(model)
    return f"|{layout.first}|" if layout.ignores_sign else layout.first


def _outcome(flow: Flow, given: object, looks: Reals, question: Question) -> Report:
    start = as_initializer(flow.model, given)
    draws = _SAMPLED_DRAWS if flow.equations.sampled else _DRAWS
    passages, finals, losses = np.empty((3, draws))
    name = _headline(flow.model)
    for index, first in enumerate(flow.drawn_starts(start, draws)):
        states = flow.path(first, 1e-6).at(looks)
        arrays = arrays_of(flow.model, flow.rule, states)
        headline = arrays[name] if name in arrays else np.abs(arrays[name.strip("|")])
        passages[index] = looks[headline >= question.level].min(initial=math.inf)
        finals[index] = headline[-1]
        last = seen_by_fields(flow.problem, states.take([-1]))
        losses[index] = scores(flow.problem, last)["loss"][0]
    steps = spread_of(passages)
    times = steps
    if steps and question.optimizer:
        times = elapsed_time(flow.rule.clock, np.ceil(steps).astype(np.int64)).tolist()
    return {
        "start": given if isinstance(given, str) else label(start),
        "draws": draws,
        "reached": int(np.isfinite(passages).sum()),
        "lost": int(np.isnan(finals).sum()),
        "time": times,
        "steps": steps if question.optimizer else None,
        "final": spread_of(finals),
        "population_loss": spread_of(losses),
    }


def _as_text(report: Report) -> str:
    until = f"time {report['time']:,.6g}"
    until += f" ({count(report['steps'])} steps)" if report["optimizer"] else ""
    lines = [
        row("Model", report["model"]),
        row("Optimizer", report["optimizer"] or "none: the plain gradient flow of the weights"),
        row("Flow", f"until {until}; {report['method']}"),
    ]
    if report["why_loss"]:
        lines.append(row("Judged by", f"the loss, since {report['why_loss']}"))
    for start in report["starts"]:
        lines += ["", row("Start", start["start"])]
        if not report["why_loss"]:
            lines.append(row(f"  {report['headline']}", _passages(start, report["level"])))
        if start["final"] and start["population_loss"]:
            text = f"population loss {_range(start['population_loss'], '{:.2g}'.format)}"
            if not report["why_loss"]:
                text = f"{report['headline']} {_range(start['final'], '{:.3f}'.format)}, {text}"
            lines.append(row("  at the end", text))
        if start["lost"]:
            text = f"{start['lost']} blow up, or cannot be followed: try a smaller step size"
            lines.append(row("  lost", text))
    lines += [
        "",
        "Ranges hold 80% of the starts. All this is approximate: it is the limit of large d, and",
        "SGD's noise may free a run sooner from a plateau. The paper's theorems do not apply here.",
    ]
    return "\n".join(lines)


def _passages(start: Report, level: float) -> str:
    text = f"{start['reached']} of {start['draws']} drawn starts reach {level:g}"
    text += f", in time {_range(start['time'], '{:.2g}'.format)}" if start["time"] else ""
    return text + (f", or {_range(start['steps'], count)} steps" if start["steps"] else "")


def _range(spread: list[float], show: Callable[[float], str]) -> str:
    return typically(spread[1], spread[::2], show)
