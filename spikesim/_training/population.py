"""Observers of the loss on fresh data, which theory gives from the overlaps."""

from collections.abc import Mapping
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from .. import theory
from .._model.data import Table
from .._model.problem import problem_of
from .._spec.errors import SettingError
from .._spec.part import built_in
from ..theory._any_model import is_papers_setting
from ..theory._network.means import scores
from ..theory._state import STATE_VARIABLES, gaussian_problem, state_of
from .observers import Observer, arrays_wanted


@built_in("population_loss")
@attrs.frozen
class PopulationLoss(Observer):
    """Records `population_loss`, the expected loss on fresh data, from the overlaps.

    It is exact for polynomials, hinges such as relu, and erf, under the square, correlation and
    reconstruction losses. Other activations are summed as a Hermite series, and other losses and
    teachers by quasi-Monte Carlo. `population_loss_error` is then a bound for the series, or half
    of a 99% interval for the sample. It is 0 for a closed form.

    A `Model` of length 1 under the square or correlation loss has `theory.population_loss`, which
    is good to about 1e-9, and no error is recorded.
    """

    long_names: ClassVar[Mapping[str, str]] = {
        "population_loss": "population loss",
        "population_loss_error": "numerical error of the population loss",
    }

    def validate(self, model: Any) -> None:
        if _table_of(model):
            raise SettingError("a Table has no population: hold rows out, and use TestLoss()")
        gaussian_problem(model)
        if is_papers_setting(model, None):
            theory.population_loss(model, 0.0, 0.0)

    def observe(self, model: Any, overlaps: Any) -> Mapping[str, ArrayLike]:
        return _scores("population", model, overlaps, False)


@built_in("test_loss")
@attrs.frozen
class TestLoss(Observer):
    """Records `test_loss` and, where the labels are ±1, `test_accuracy`.

    An output of exactly 0 counts as half right, as a tossed coin would be.

    They are over a `Table`'s held-out rows, and for any other model over fresh data. There
    they are computed as `PopulationLoss` is, with `test_loss_error` and `test_accuracy_error`.
    """

    __test__ = False  # or pytest would collect it
    long_names: ClassVar[Mapping[str, str]] = {
        "test_loss": "loss on fresh data",
        "test_loss_error": "numerical error of the loss on fresh data",
        "test_accuracy": "accuracy on fresh data",
        "test_accuracy_error": "numerical error of the accuracy on fresh data",
    }

    def validate(self, model: Any) -> None:
        if not (table := _table_of(model)):
            PopulationLoss().validate(model)
        elif not len(table.test_features):
            raise SettingError("TestLoss needs held-out rows: give Table(..., test=0.2), say")

    def observe(self, model: Any, overlaps: Any) -> Mapping[str, ArrayLike]:
        if _table_of(model):
            return {}  # the engines measure it
        return _scores("test", model, overlaps, problem_of(model).distribution.labels_are_signs)


@arrays_wanted.register
def _for_test_loss(observer: TestLoss, model: Any) -> dict[str, bool]:
    return {"test": True} if _table_of(model) else {"gram": False}


def _table_of(model: Any) -> Table | None:
    return problem_of(model).distribution.table


def _scores(prefix: str, model: Any, records: Any, accuracy: bool) -> dict[str, Any]:
    arrays = {name: getattr(records, name) for name in STATE_VARIABLES if hasattr(records, name)}
    with np.errstate(all="ignore"):  # a replica may be blowing up
        problem, states = problem_of(model), state_of(model, arrays)
    if not is_papers_setting(model, None):
        found = scores(problem, states, accuracy)
    else:
        # Record by record, since a plugin's optimizer may keep to the sphere without saying so.
        unit = np.abs(records.norm - 1) <= 1e-12
        found = scores(problem, states, accuracy) if accuracy or not unit.all() else {}
        on_sphere = theory.population_loss(model, np.where(unit, records.m1, np.nan), records.m2)
        found["loss"] = np.where(unit, on_sphere, found.get("loss", np.nan))
        if (error := found.pop("loss_error", None)) is not None and not unit.all():
            found["loss_error"] = np.where(unit, np.nan, error)
    return {f"{prefix}_{name}": values for name, values in found.items()}
