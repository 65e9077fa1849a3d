"""The part of a report that does not depend on the start."""

from collections.abc import Callable
from typing import Any

import attrs

from .. import theory
from .._model import Model


def describe_model(model: Model) -> dict[str, Any]:
    """A fact that theory cannot give is None, with the reason under "unanswered"."""

    def condition() -> dict[str, Any]:
        found = theory.moment_condition(model.activation)
        return attrs.asdict(found) | {"holds": found.holds}

    questions: dict[str, Callable[[], Any]] = {
        "information_exponent": lambda: theory.information_exponent(model.activation),
        "moment_condition": condition,
        "fixed_points": lambda: [attrs.asdict(point) for point in theory.fixed_points(model)],
        "trap_radius": lambda: theory.trap_radius(model),
    }
    facts, unanswered = dict.fromkeys(questions), {}
    for name, answer in questions.items():
        try:
            facts[name] = answer()
        except theory.NoAnswerError as error:
            unanswered[name] = str(error)
    settings = {
        "activation": str(model.activation),
        "teacher": str(model.teacher or model.activation),
        "d": model.d,
        "lam": model.lam,
        "eta": model.eta,
        "noise": model._noise_std,
        "loss": model.loss,
    }
    return {"model": settings, **facts, "unanswered": unanswered}
