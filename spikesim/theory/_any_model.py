"""`flow` and `analyze`, which choose between the paper's closed theory and the network's."""

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._model.losses import loss_of
from .._model.neuron import Model
from .._model.problem import BaseModel
from .._model.space import remainder
from .._plugins.registry import as_part
from .._spec.checks import flag, whole
from .._spec.errors import SettingError
from .._spec.part import Part
from .._spec.update_rule import rule_of
from ._answers import Analysis, NoAnswerError, Question, as_reals
from ._network.flow import Flow
from ._network.outlook import flow_report
from ._neuron.flow import flow_dataset, typical_overlaps
from ._neuron.forecast import papers_report
from ._state import is_record, recorded_state, state_of, unit_neurons

if TYPE_CHECKING:
    import xarray


def is_papers_setting(model: BaseModel, optimizer: Part | None) -> bool:
    if not (isinstance(model, Model) and loss_of(model.loss).affine_slope):
        return False
    if model.spectrum or model.data:
        return False
    return optimizer is None or rule_of(optimizer, model).is_papers


def flow(
    model: BaseModel,
    start: object,
    times: ArrayLike,
    optimizer: Part | None = None,
    *,
    finite_step: bool = True,
    seed: int = 0,
) -> "xarray.Dataset":
    """The path that SGD follows in the limit of large d, over time, the sum of the step sizes.

    The weights follow dW/dt = −∇Φ, where Φ is the mean loss on fresh data. An optimizer changes
    that. With δ for d times its step size, b for its batch, and hⱼ = ∂ℓ/∂(wⱼ·a):

    - Its finite steps add (δ/b)·E[hⱼhₗ] to d(wⱼ·wₗ)/dt.
    - On the sphere, renormalising turns that into the drift −(δ/2b)·E[h²]·m of the overlaps m.
    - Momentum β divides every step size by 1 − β.

    All step sizes must be small, the readout's and the bias's too. The flow has none of their
    noise.

    Args:
        model: A `Model`, a `Network` or an `Autoencoder`, on fresh samples. It may have a spectrum
            or clusters. In a spectrum the flow follows one drawn start.
        start: An initializer, or one record of a run, such as `ds.isel(replica=0, step=0)`; a
            network's needs `Gram()`. For a `Model`, also m₁ or (m₁, m₂), and an initializer stands
            for its typical overlaps. Where chance decides a network's path, as it does from
            `Uniform`, the flow follows one start that is drawn as a run would draw it.
        times: A number or a list of them, such as a result's `time`.
        optimizer: `SGD` or `SphericalSGD`, without repeats. By default the plain gradient flow of
            the weights alone, which is on the sphere for a `Model` and free for a network.
        finite_step: With False, the optimizer's limit at δ → 0.
        seed: Of a start that is drawn.

    Returns:
        A Dataset over `time`. For the paper's setting, a `Model` under the square or correlation
        loss and plain `SphericalSGD`, it has `m1` and `m2`. Otherwise it has a run's variables,
        `gram` and `population_loss`, each with an estimate of its error as `<name>_error`. The
        attribute `method` says whether the integrals were closed forms or approximate, and
        `start` whether the start was one draw.

    Raises:
        NoAnswerError: For Adam, a plugin's optimizer, repeats, a finite set or a table.

    Example:
        >>> model = Network("erf", d=10**6, width=2, teacher=Teacher("erf", rank=2))
        >>> start = FixedOverlaps([[0.2, 0.0], [0.0, 0.1]])
        >>> path = theory.flow(model, start, [0, 10, 100], SGD(delta=0.5))
        >>> dict(path.overlap.sizes)
        {'time': 3, 'neuron': 2, 'direction': 2}
    """
    clock, finite_step = np.atleast_1d(as_reals("times", times)), flag("finite_step", finite_step)
    if clock.ndim != 1 or not (np.isfinite(clock) & (clock >= 0)).all():
        raise SettingError("times must be a number or a list of numbers, all finite and >= 0")
    seed = whole("seed", seed, 0, 2**64 - 1)
    if isinstance(model, Model) and is_papers_setting(model, optimizer):
        if is_record(start):
            start = unit_neurons(recorded_state(model, start)).inside[0]
        return flow_dataset(model, start, clock, optimizer if finite_step else None)
    general = Flow(model, optimizer, finite_step, on_sphere=isinstance(model, Model))
    if isinstance(model, Model) and not model.spectrum and not is_record(start):
        with contextlib.suppress(NoAnswerError):  # a start with no typical point is drawn
            m1, m2 = typical_overlaps(model, start)
            start = state_of(model, {"m1": m1, "m2": m2, "q": remainder(m1, m2), "norm": 1.0})
    steps = getattr(times, "coords", {}).get("step")
    return general.dataset(start, clock, None if steps is None else np.atleast_1d(steps), seed)


def analyze(
    model: Any,
    start: object = None,
    optimizer: Any = None,
    *,
    steps: float | None = None,
    level: float = 0.9,
    batch: int | None = None,
) -> Analysis:
    """What theory predicts for a model: the report that `spikesim analyze` prints.

    Starts are drawn as a run would draw them, and the population flow is followed from each. That
    is an approximation, and the report says where SGD's noise or its large steps may overturn it.
    For a network, or another loss or optimizer than the paper's, it gives only the flow's outcome.

    Args:
        model: A `Model`, a `Network` or an `Autoencoder`.
        start: An initializer, its name such as "pca:samples=10000", overlaps (m₁, m₂), or a list
            of several of these. By default `Uniform` and, with a spike, `PCA` on 10d samples.
        optimizer: Also forecast the runs with this one.
        steps: Also say which share of them recovers within this many steps.
        level: The m₁, or a network's alignment, that counts as recovered.
        batch: For the suggested step size. By default the optimizer's, or 1.

    Returns:
        An object that prints as the report, and displays in a notebook. It is a mapping of the
        same facts, which `json.dumps(dict(report))` takes. `report["starts"]` has an entry for
        each start.

    Example:
        >>> model = Model("hermite3", d=1000, lam=0.5, eta=1.0)
        >>> report = theory.analyze(model, PCA(samples=3500))
        >>> report["starts"][0]["recovers"]
        'by chance'
    """
    model = as_part("model", model, "model")
    if optimizer is not None:
        optimizer = as_part("optimizer", optimizer, "optimizer")
        if batch not in (None, optimizer.batch):
            raise SettingError(f"the optimizer has batch = {optimizer.batch}: leave out `batch`")
        batch = optimizer.batch
    question = Question(optimizer, 1 if batch is None else batch, steps, level)  # type: ignore[arg-type]
    starts = _listed(model, start)
    # Of a plugin's update nothing is known, but the report on the paper's model still holds.
    known = None if optimizer and rule_of(optimizer, model).own_code else optimizer
    if is_papers_setting(model, known):
        return papers_report(model, starts, question)
    general = Flow(model, optimizer, finite_step=True, on_sphere=isinstance(model, Model))
    return flow_report(general, starts, question)


def _listed(model: Any, start: object) -> list[object]:
    if start is None:
        return ["uniform", f"pca:samples={10 * model.d}"] if np.any(model.lam) else ["uniform"]
    number = int | float | np.number
    if isinstance(start, list | tuple) and not all(isinstance(entry, number) for entry in start):
        return list(start)
    return [start]
