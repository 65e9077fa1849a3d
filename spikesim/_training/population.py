"""Observers of the loss on fresh data, which theory gives from the overlaps."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from .. import theory
from .._model.data import Table
from .._model.layout import Better
from .._model.neuron import Model
from .._model.objective import Parameters
from .._model.problem import BaseModel, changed_law, problem_of
from .._plugins.registry import as_part
from .._spec.arrays import Reals
from .._spec.checks import checked, real, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_BATCH, MAX_DENSE_BYTES, check_memory
from .._spec.part import built_in
from ..theory._any_model import is_papers_setting
from ..theory._network.scores import probe_on_rows, probe_on_samples, probe_scores, scores
from ..theory._state import STATE_VARIABLES, gaussian_problem, state_in_blocks, state_of
from .carrying import check_other_law
from .observers import Observer, arrays_wanted, variable_name
from .sampled_loss import sampled_scores


@attrs.frozen
class OnFreshData(Observer):
    """Measures the student on samples of its own model, or of another."""

    _usual_name: ClassVar[str]
    _meaning: ClassVar[str]

    model: BaseModel | None = checked(as_part, "model", default=None)

    @property
    def loss_name(self) -> str:
        return getattr(self, "name", None) or self._usual_name

    @property
    def accuracy_name(self) -> str:
        name = self.loss_name
        return name.replace("loss", "accuracy") if "loss" in name else f"{name}_accuracy"

    @property
    def long_names(self) -> Mapping[str, str]:  # type: ignore[override]
        usual = self.loss_name == self._usual_name
        loss = self._meaning if usual else self.loss_name.replace("_", " ")
        accuracy = loss.replace("loss", "accuracy") if "loss" in loss else f"{loss}: accuracy"
        names = {self.loss_name: loss, self.accuracy_name: accuracy}
        return names | {f"{k}_error": f"numerical error of the {v}" for k, v in names.items()}

    @property
    def better(self) -> Mapping[str, Better]:  # type: ignore[override]
        errors = dict.fromkeys(self.long_names, "neither")
        return errors | {self.loss_name: "low", self.accuracy_name: "high"}  # type: ignore[return-value]

    def validate(self, model: BaseModel) -> None:
        if self.model:
            check_other_law(f"{type(self).__name__}'s model", self.model, model)
            student, other = problem_of(model).student, problem_of(self.model).student
            if student.width != other.width:
                raise SettingError(
                    f"{type(self).__name__}'s model must have width {student.width} too"
                )
        gaussian_problem(self.model or model)

    def _check_readout_is_known(self, model: BaseModel) -> None:
        student, other = problem_of(model).student, problem_of(self.model or model).student
        drawn = (other.readout_std or other.bias_std) and not student.has_readout
        both_have_readouts = student.has_readout and other.has_readout
        if drawn or (both_have_readouts and student.outputs != other.outputs):
            raise SettingError(
                f"this run has no readout that fits {type(self).__name__}'s model. Use "
                "Probe(model), which finds the best one."
            )

    def _states(self, model: BaseModel, records: Any) -> Any:
        if frozen := getattr(records, "frozen", None):
            return frozen
        names = *STATE_VARIABLES, "named", "block_gram"
        recorded = {name: getattr(records, name, None) for name in names}
        arrays = {name: values for name, values in recorded.items() if values is not None}
        with np.errstate(all="ignore"):  # a replica may be blowing up
            if "named" in arrays:
                return state_in_blocks(model, self.model or model, arrays)
            return state_of(model, arrays)

    def _named(self, measured: Mapping[str, Reals]) -> dict[str, Reals]:
        names = {"loss": self.loss_name, "accuracy": self.accuracy_name}
        names |= {f"{key}_error": f"{name}_error" for key, name in names.items()}
        return {names[key]: values for key, values in measured.items()}

    def _scores(self, model: BaseModel, records: Any, accuracy: bool) -> dict[str, Reals]:
        problem, states = problem_of(self.model or model), self._states(model, records)
        if self.model or not (isinstance(model, Model) and is_papers_setting(model, None)):
            return self._named(scores(problem, states, accuracy))
        # Check each record's length: a plugin's optimizer may keep to the sphere without saying so.
        unit = np.abs(records.norm - 1) <= 1e-12
        measured = scores(problem, states, accuracy) if accuracy or not unit.all() else {}
        on_sphere = theory.population_loss(model, np.where(unit, records.m1, np.nan), records.m2)
        measured["loss"] = np.where(unit, on_sphere, measured.get("loss", np.nan))
        if (error := measured.pop("loss_error", None)) is not None and not unit.all():
            measured["loss_error"] = np.where(unit, np.nan, error)
        return self._named(measured)


@built_in("population_loss")
@attrs.frozen
class PopulationLoss(OnFreshData):
    """Records `population_loss`, the expected loss on fresh data, over `replica` and `step`.

    It is computed from the overlaps, and `population_loss_error` says how well:

    - Polynomials, hinges such as relu, and erf have closed forms under the square, correlation and
      reconstruction losses. The error is 0.
    - Other activations are summed as a Hermite series. The error is a bound.
    - Other losses and teachers, clusters and classes are averaged by quasi-Monte Carlo. The error
      is half of a 99% interval.

    A `Model` of length 1 under the square or correlation loss has `theory.population_loss`, which
    is good to about 1e-9, and no error is recorded.

    Args:
        model: Another task or law, with the same d, width and blocks. The loss is then that
            model's, at this run's weights, readout and bias.
        name: Of the variable, so that a run can have several.

    Example:
        >>> parts = Model("linear", d=100), Fixed(0.25), SphericalSGD(delta=0.1)
        >>> ds = Simulator(*parts, steps=0, observers=[PopulationLoss()]).run(seed=0)
        >>> ds.population_loss.values  # 2 − 2·m₁ for this model
        array([[1.5]])
        >>> forgetting = PopulationLoss(Network("relu", 1000, 4, teacher="abs"), name="source_loss")
    """

    _usual_name: ClassVar[str] = "population_loss"
    _meaning: ClassVar[str] = "population loss"

    name: str | None = checked(variable_name, default=None)

    def validate(self, model: BaseModel) -> None:
        if _table_of(model) and not self.model:
            raise SettingError("a Table has no population: hold rows out, and use TestLoss()")
        if _is_sampled(model) and not self.model:
            raise SettingError(
                f"PopulationLoss holds for Gaussian features, not for entries={model.entries!r}. "
                "Use TestLoss(), which samples those."
            )
        super().validate(model)
        self._check_readout_is_known(model)
        if isinstance(model, Model) and is_papers_setting(model, None) and not self.model:
            theory.population_loss(model, 0.0, 0.0)

    def observe(self, model: BaseModel, overlaps: Any) -> Mapping[str, ArrayLike]:
        return self._scores(model, overlaps, False)


@built_in("test_loss")
@attrs.frozen
class TestLoss(OnFreshData):
    """Records `test_loss` and, where the labels are classes or ±1, `test_accuracy`.

    Both are over `replica` and `step`. The samples on which they are measured depend on the model:

    - With a `Table`, they are its held-out rows.
    - Otherwise a `JaxModel` draws 1,024 or more for each replica, and records its metrics too.
    - With other `entries` than Gaussian ones, all records and replicas share 8,192 samples. Above
      d = 2,048 they are fewer, down to 1,024. The error is half of a 99% interval.
    - Any other model is judged on fresh data, as by `PopulationLoss`. The numerical errors are
      in `test_loss_error` and `test_accuracy_error`.

    In the accuracy, outputs that tie share the credit. So an output of exactly 0 is half right.

    Args:
        model: Another task or law, as for `PopulationLoss`.
        name: Of the loss's variable. The accuracy's has "accuracy" in place of "loss".

    Example:
        >>> model = Network("linear", d=100, teacher="sign")
        >>> sim = Simulator(model, Fixed(0.5), SGD(delta=0.1), steps=0, observers=[TestLoss()])
        >>> sim.run(seed=0).test_accuracy.values.round(1)  # 2/3, at 60° from the target
        array([[0.7]])
    """

    __test__ = False  # or pytest would collect it
    _usual_name: ClassVar[str] = "test_loss"
    _meaning: ClassVar[str] = "loss on fresh data"

    name: str | None = checked(variable_name, default=None)

    def validate(self, model: BaseModel) -> None:
        if _is_sampled(model) and not self.model:
            return
        if self.model or not _engine_measures(model):
            PopulationLoss(self.model).validate(model)
        elif (table := _table_of(model)) and not len(table.test_features):
            raise SettingError("TestLoss needs held-out rows: give Table(..., test=0.2), say")
        elif self.loss_name != self._usual_name:
            raise SettingError("this model's loss is always called test_loss: leave out `name`")

    def observe(self, model: BaseModel, overlaps: Any) -> Mapping[str, ArrayLike]:
        if _engine_measures(model) and not self.model:
            return {}
        problem = problem_of(self.model or model)
        accuracy = problem.objective.labelled and problem.distribution.labels_are_classes
        if _is_sampled(model):
            return self._named(sampled_scores(model, _students(model, overlaps), accuracy))
        return self._scores(model, overlaps, accuracy)


@built_in("probe")
@attrs.frozen
class Probe(OnFreshData):
    """Records `probe_loss`: the square loss on fresh data of the best readout on the neurons.

    That readout c minimises E(Σⱼ cⱼ·f(wⱼ·a + biasⱼ) − y)² + ridge·‖c‖². So the loss says how good
    the neurons are, whatever the run's own readout. It is over `replica` and `step`.

    With `samples`, the mean is over that many labelled samples, and c is then judged on fresh data.
    On a table, c is fitted to the training rows and judged on those held out. Classes have an
    output each, with the targets 1 and 0. A table's classes also give `probe_accuracy`.

    Args:
        model: The task, with its activation f. By default the run's own, if that has labels.
        ridge: The weight of the penalty, which is not part of the recorded loss. Left out, it is 0
            on the population. On samples or a table it is then chosen at each record, by
            leave-one-out.
        samples: How many labels c is fitted to, at any d. Each record of each replica draws its
            own, which training never sees. The result counts them in `probe_samples`, and in
            `samples` too if a `FirstPassage` watches this loss.
        name: Of the variable, so that a run can have several.

    Example:
        >>> task = Network("relu", d=1000, width=4, lam=2.0, eta=0.8)
        >>> pretrain = Simulator(
        ...     Autoencoder("linear", 1000, 4, lam=2.0, eta=0.8), Uniform(), SGD(delta=0.02),
        ...     steps=10**5, observers=[Probe(task)],
        ... )
    """

    _usual_name: ClassVar[str] = "probe_loss"
    _meaning: ClassVar[str] = "loss of the probe's readout"

    ridge: float | None = checked(real, 0, default=None)
    samples: int | None = checked(whole, 1, MAX_BATCH, default=None)
    name: str | None = checked(variable_name, default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.samples == 1 and self.ridge is None:
            raise SettingError("one sample cannot choose a ridge: give `ridge`, or more `samples`")

    def validate(self, model: BaseModel) -> None:
        task = problem_of(self.model or model)
        if not task.objective.labelled or task.student.is_opaque:
            raise SettingError(
                "a probe needs labels and an activation: give Probe a Network to judge by"
            )
        if self.model or not (table := _table_of(model)):
            super().validate(model)
        elif self.samples:
            raise SettingError(
                "a Table has no fresh samples, and Probe fits its training rows: leave out "
                "`samples`, or give the Table fewer rows"
            )
        elif not len(table.test_features):
            raise SettingError("Probe needs held-out rows: give Table(..., test=0.2), say")
        if self.samples:
            what = f"Probe's {self.samples:,} samples of {task.student.width:,} neurons"
            values = self.samples * (task.student.width + 2 * task.student.outputs)
            check_memory(what, values, MAX_DENSE_BYTES, "Lower `samples`, or leave it out.")

    def observe(self, model: BaseModel, overlaps: Any) -> Mapping[str, ArrayLike]:
        problem = problem_of(self.model or model)
        if _table_of(model):
            return self._named(probe_on_rows(problem, overlaps.weights, overlaps.bias, self.ridge))
        states = self._states(model, overlaps)
        if not self.samples:
            return self._named(probe_scores(problem, states, self.ridge or 0.0))
        fit = self.ridge, self.samples, overlaps.seeds
        return self._named(probe_on_samples(problem, states, *fit))


class SeededRecords:
    """Records as an observer sees them, with a seed for each from which it may draw samples."""

    def __init__(self, records: object, seeds: list[np.random.SeedSequence]) -> None:
        self._records, self.seeds = records, seeds

    def __getattr__(self, name: str) -> Any:
        return getattr(self._records, name)


def probe_samples(observers: Iterable[Observer]) -> int:
    """The labels that probes draw at one record. A smaller probe takes the first of them."""
    return max((o.samples or 0 for o in observers if isinstance(o, Probe)), default=0)


@arrays_wanted.register
def _for_fresh_data(observer: OnFreshData, model: BaseModel) -> dict[str, bool]:
    if _engine_measures(model) and not observer.model:
        return {"weights": False} if isinstance(observer, Probe) else {"test": True}
    if _is_sampled(model):
        return {"weights": False}
    in_blocks = observer.model or problem_of(model).distribution.is_structured
    return {"block_gram" if in_blocks else "gram": False}


def _engine_measures(model: BaseModel) -> bool:
    """Whether the engine measures the test loss, since theory cannot."""
    return bool(_table_of(model)) or problem_of(model).student.is_opaque


def _is_sampled(model: BaseModel) -> bool:
    """Whether its loss is a mean over samples of the built-in law, since that is not Gaussian."""
    return bool(problem_of(model).distribution.entries) and not changed_law(model)


def _students(model: BaseModel, records: Any) -> Parameters:
    student, count = problem_of(model).student, len(records.step)
    weights = records.weights.reshape(count, student.width, model.d)
    if student.has_readout:
        return Parameters(weights, records.readout, records.bias)
    return Parameters(weights, np.ones((count, student.width)), np.zeros((count, student.width)))


def _table_of(model: BaseModel) -> Table | None:
    return problem_of(model).distribution.table
