"""The best value that each budget can buy, over the sizes of a model."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._spec.arrays import Flags, Integers, Reals
from .._spec.checks import one_of
from .._spec.errors import SettingError, warn
from .._storage.names import better_of, headline_of
from ._cells import check_has_replicas, dimension, places, record_steps
from ._estimates import order_limits
from ._outcomes import (
    chosen_number,
    has_begun,
    in_words,
    is_pending,
    ranked_finals,
    ranked_records,
)

_BUDGETS_PER_DECADE = 10
_RESAMPLES, _TAIL = 200, 0.025
_SAFE_WHOLE = 1e16  # a product that has wrapped round at 9e18 hardly ever lands below this
_LEAST_REPLICAS = 6  # that bound a median at 95%


class _Curves(NamedTuple):
    """The values are NaN where they are not known, and infinite after a divergence."""

    values: xr.DataArray  # over the cells, `along` and `replica`
    has_begun: xr.DataArray  # over the cells and `replica`
    along: str  # the dimension along which a curve's cost grows
    meaning: str
    better: str


def frontier(
    ds: xr.Dataset | xr.DataArray, variable: str | None = None, *, over: str, cost: xr.DataArray
) -> xr.Dataset:
    """The compute-optimal frontier: for each budget, the best median value and the size for it.

    There are 10 budgets to a decade. Each replica's value at one is interpolated between its
    records, on log-log axes. One that has diverged counts as the worst. A cell's curve ends at its
    last record, or where a replica is unfinished or was stopped. It then keeps its last value.

    A budget is `at_edge` unless the curves of the sizes on both sides of its best one reach it.
    So it is marked if the best is the grid's smallest or largest. Power laws are fitted to the
    other budgets. The size's goes through the points where one size overtakes another, so that a
    coarse grid does not bias it.

    Args:
        ds: A sweep, or curves of `theory.learning_curve` that `xarray.concat` has joined.
        variable: One with a number for each record. By default the headline.
        over: The dimension of the sizes, such as "d".
        cost: Of each record, such as `ds.d * ds.samples`. One that is only over the grid, such as
            `ds.d * ds.steps`, goes with the final values. Its other dimension then makes the curve.

    Returns:
        Over `budget` and any other dimensions: `estimate`, its 95% interval from `low` to `high`,
        the `best` size, `at_edge`, and how many of the best size's replicas have `diverged`.
        `by_size` has every size's median. The estimate goes as
        `value_prefactor`·budget^`value_exponent`, and the best size as
        `size_prefactor`·budget^`size_exponent`. Each exponent's `_error` is half of a 95% bootstrap
        interval over the replicas. It leaves out the distance of these sizes from the limit.

    Example:
        >>> import numpy as np, xarray as xr
        >>> def curve(d):
        ...     model = Model("linear", d, spectrum=RandomFeatures(PowerLaw(1.4, 0.7), 4 * d))
        ...     steps = np.geomspace(1, 1e8, 100).round()
        ...     return theory.learning_curve(model, Uniform(), SGD(0.1), steps)
        >>> curves = xr.concat([curve(100 * 2**k) for k in range(8)], "d")
        >>> best = analysis.frontier(curves, over="d", cost=curves.d * curves.samples)
        >>> round(best.size_exponent.item(), 1)  # d should grow as the root of the budget
        0.5
    """
    if isinstance(ds, xr.DataArray):
        curves = _of_exact_curves(ds, variable, over)
    else:
        curves = _of_sweep(ds, variable, over, cost)
    sizes = np.sort(_checked_sizes(ds[over]))
    others = [str(dim) for dim in curves.values.dims if dim not in (over, curves.along, "replica")]
    budgets, values, reaches = _at_budgets(curves, cost, others, over)
    sign = 1.0 if curves.better == "low" else -1.0
    is_exact, shape = isinstance(ds, xr.DataArray), reaches.shape[:-2]
    groups = [
        _Contest(budgets, sizes, values[group], reaches[group], sign).variables(is_exact)
        for group in np.ndindex(shape)
    ]
    variables = {}
    for name, first in groups[0].items():
        stacked = np.reshape([group[name] for group in groups], shape + np.shape(first))
        variables[name] = (*others, *[(), ("budget",), (over, "budget")][np.ndim(first)]), stacked
    if taken := {*others, over} & {*variables, "budget"}:
        name = taken.pop()
        raise SettingError(f"a frontier has its own {name}: rename it, as in ds.rename({name}='x')")
    coordinates = {dim: ds[dim].variable for dim in others if dim in ds.coords}
    coordinates |= {over: xr.Variable(over, sizes), "budget": xr.Variable("budget", budgets)}
    notes = {key: ds.attrs[key] for key in ("approximation", "blocked_law") if key in ds.attrs}
    result = xr.Dataset(variables, coordinates, notes | {"over": over})
    result.estimate.attrs.update(long_name=f"best {curves.meaning}", better=curves.better)
    result.best.attrs["long_name"] = f"best {over}"
    if (unfitted := result.size_exponent.isnull()).any():
        remedy = "Widen the grid, or allow more steps."
        if (unfitted & has_lost_sizes(result)).any():
            remedy = "Some of the curves diverge: lower the step size."
        warn(
            f"no exponent is fitted{places(unfitted)}: that takes budgets with two different best "
            f"values of {over}, each between others. {remedy}"
        )
    return result


def is_frontier(ds: object) -> bool:
    return isinstance(ds, xr.Dataset) and "over" in ds.attrs and "size_exponent" in ds


def has_lost_sizes(ds: xr.Dataset) -> xr.DataArray:
    """For each frontier, whether the median of any size diverges."""
    return abs(ds.by_size).isin(np.inf).any([ds.attrs["over"], "budget"])


def fitted_power(cell: xr.Dataset, name: str) -> str:
    """The exponent of one frontier's "value" or "size", with its error if it has one."""
    exponent, error = (cell[f"{name}_{key}"].item() for key in ("exponent", "exponent_error"))
    if error == np.inf:
        return f"{exponent:.3f} (too few replicas or sizes for an interval)"
    return f"{exponent:.3f} ± {error:.3f}" if error else f"{exponent:.3f}"


def _of_exact_curves(curves: xr.DataArray, variable: str | None, over: str) -> _Curves:
    if "replica" in curves.dims or "step" not in curves.dims or variable not in (None, curves.name):
        raise SettingError(
            "frontier takes a sweep's whole Dataset and a variable's name, or else curves of "
            "theory.learning_curve that xarray.concat has joined"
        )
    if curves.ndim == 1:
        raise SettingError("this is one curve: join several, as in xarray.concat(curves, 'd')")
    one_of("over", over, *(str(dim) for dim in curves.dims if dim != "step"))
    values = curves.reset_coords(drop=True).expand_dims("replica")
    meaning = curves.attrs.get("long_name", "loss")
    begun = xr.ones_like(values.isel(step=0, drop=True), bool)
    return _Curves(values, begun, "step", meaning, curves.attrs.get("better", "low"))


def _of_sweep(ds: xr.Dataset, variable: str | None, over: str, cost: xr.DataArray) -> _Curves:
    check_has_replicas(ds)
    dimension("over", over, ds)
    ds = ds if "replica" in ds.dims else ds.expand_dims("replica")
    name = chosen_number(ds, variable or headline_of(ds))
    if (better := better_of(ds, name)) == "neither":
        raise SettingError(
            f"neither high nor low values of {name} are declared better: choose a loss, or give "
            "its observer `better`"
        )
    ds = ds.reset_coords()  # or each operation would compare all the settings
    steps, along = record_steps(ds)
    # A stopped replica's later records hold its last value, and not what more steps would give.
    is_cut_short = is_pending(ds) | (ds.status == "stopped")
    if not isinstance(cost, xr.DataArray) or along in cost.dims:
        is_known = (steps >= 0) & ~(is_cut_short & (steps > ds.steps_done))
        values = ranked_records(ds, name).where(is_known)
    else:
        values, along = ranked_finals(ds, name).where(~is_cut_short), _varied(cost, over)
    begun = has_begun(ds)
    return _Curves(values.where(begun), begun, along, f"median {in_words(ds, name)}", better)


def _varied(cost: xr.DataArray, over: str) -> str:
    """The grid's dimension that sets how long each size is trained."""
    dims = (str(dim) for dim in cost.dims if dim != over)
    varied = [dim for dim in dims if (cost.max(dim) > cost.min(dim)).any()]
    if len(varied) != 1:
        raise SettingError(
            f"cost must grow along the records, as ds.{over} * ds.samples does, or else along one "
            f"dimension of the grid besides {over}. It varies along {varied or 'none'}."
        )
    return varied[0]


def _checked_sizes(sizes: xr.DataArray) -> Reals:
    values = sizes.values
    is_numeric = values.dtype.kind in "iuf" and ((values > 0) & (values < np.inf)).all()
    if not is_numeric or len(np.unique(values)) < max(len(values), 3):
        raise SettingError(
            f"a frontier needs three or more sizes that are positive and all different, and "
            f"{sizes.name} has {values.tolist()}"
        )
    return values


def _checked_cost(cost: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    if not isinstance(cost, xr.DataArray) or cost.dtype.kind not in "iuf":
        raise SettingError("cost must be an array of this result, such as ds.d * ds.samples")
    if extra := set(cost.dims) - set(like.dims):
        raise SettingError(f"cost may vary only over {list(like.dims)}, not over {extra.pop()}")
    try:
        cost = xr.align(cost.reset_coords(drop=True), like, join="exact")[0].broadcast_like(like)
    except ValueError:
        raise SettingError(
            "cost has other cells or records than this result: select first, and then compute it"
        ) from None
    used = cost.astype(float).where(like.notnull())
    if cost.dtype.kind != "f" and abs(used).max() > _SAFE_WHOLE:
        raise SettingError(
            "a product of whole numbers this large may have overflowed. Begin the cost with a "
            "float, as in 1.0 * ds.d * ds.samples."
        )
    if used.min() < 0 or used.max() == np.inf:
        raise SettingError("cost must be finite, and not negative")
    return cost.astype(float)


def _budgets(costs: Reals) -> Reals:
    if not costs.size:
        raise SettingError("no record has a value and a cost above 0: finish the sweep first")
    first, last = _BUDGETS_PER_DECADE * np.log10([costs.min(), costs.max()])
    powers = np.arange(math.ceil(first - 1e-9), math.floor(last + 1e-9) + 1)
    if len(powers) < 2:
        raise SettingError("the costs are all nearly equal: record more steps, or widen the grid")
    return 10 ** (powers / _BUDGETS_PER_DECADE)


def _at_budgets(
    curves: _Curves, cost: xr.DataArray, others: list[str], over: str
) -> tuple[Reals, Reals, Flags]:
    """The budgets, each cell's replicas at those, and which of them its curve reaches."""
    order = *others, over, curves.along
    cost = _checked_cost(cost, curves.values.isel(replica=0, drop=True))
    costs = cost.sortby(over).transpose(*order).values
    values, begun = (
        array.broadcast_like(curves.values).sortby(over).transpose(*order, "replica").values
        for array in (curves.values, curves.has_begun)
    )
    is_known = (costs > 0) & begun.any(-1) & ~(np.isnan(values) & begun).any(-1)
    budgets, cells = _budgets(costs[is_known]), costs.shape[:-1]
    at_budgets = np.full((*cells, len(budgets), values.shape[-1]), np.nan)
    reaches = np.zeros((*cells, len(budgets)), bool)
    for cell in np.ndindex(cells):
        if (known := is_known[cell]).any():
            curve = costs[cell][known], values[cell][known]
            at_budgets[cell], reaches[cell] = _interpolated(budgets, *curve)
    return budgets, at_budgets, reaches


def _interpolated(budgets: Reals, costs: Reals, values: Reals) -> tuple[Reals, Flags]:
    """The last two of those, for one cell."""
    # Of records that cost the same, as in the later epochs of a finite set, the last one counts.
    costs, from_end = np.unique(costs[::-1], return_index=True)
    values = values[::-1][from_end]
    place = np.interp(np.log(budgets), np.log(costs), np.arange(len(costs))).round(9)
    before, after = values[np.floor(place).astype(int)], values[np.ceil(place).astype(int)]
    weight = (place % 1)[:, None]
    with np.errstate(invalid="ignore"):
        geometric = before ** (1 - weight) * after**weight
        linear = np.where(weight > 0, before * (1 - weight) + after * weight, before)
    between = np.where((before > 0) & (after > 0), geometric, linear)
    has_begun, has_ended = budgets >= costs[0] * (1 - 1e-9), budgets > costs[-1] * (1 + 1e-9)
    is_lost = np.isinf(_median(values[-1]))  # and so it would stay
    return np.where(has_begun[:, None], between, np.nan), has_begun & (is_lost | ~has_ended)


def _median(values: Reals) -> Reals:
    """Over the last axis, without the NaNs. It is many times quicker than NumPy's."""
    count, ranked = (~np.isnan(values)).sum(-1, keepdims=True), np.sort(values)
    low, high = (np.take_along_axis(ranked, rank, -1) for rank in ((count - 1) // 2, count // 2))
    return (low + high)[..., 0] / 2


class _Winners(NamedTuple):
    """Each has an entry for each budget."""

    size: Integers  # the best one's index
    value: Reals
    is_inside: Flags  # the sizes on both sides of it are known to be worse


class _Contest(NamedTuple):
    """The sizes that compete for each budget."""

    budgets: Reals
    sizes: Reals
    values: Reals  # size × budget × replica
    reaches: Flags  # size × budget
    sign: float  # that makes lower better

    def winners(self, medians: Reals) -> _Winners:
        columns = np.arange(len(self.budgets))
        index = np.where(np.isnan(medians), np.inf, (self.sign * medians).clip(max=1e300)).argmin(0)
        three = index.clip(1, len(self.sizes) - 2) + np.arange(-1, 2)[:, None]
        value = medians[index, columns]
        is_inside = (index == three[1]) & self.reaches[three, columns].all(0) & np.isfinite(value)
        return _Winners(index, value, is_inside)

    def crossings(self, medians: Reals, winners: _Winners) -> tuple[Reals, Reals]:
        """The logarithms of the budgets at which the lead changes, and of the size midway."""
        index, is_inside = winners.size, winners.is_inside
        at = np.flatnonzero((index[:-1] != index[1:]) & (is_inside[:-1] | is_inside[1:]))
        at = at[self.reaches[index[at], at + 1] & self.reaches[index[at + 1], at]]
        old, new = index[at], index[at + 1]
        with np.errstate(invalid="ignore"):  # where a size diverges
            before, after = (medians[new, k] - medians[old, k] for k in (at, at + 1))
            share = np.nan_to_num(before / (before - after), nan=0.5)
        log_budgets = np.interp(at + share, np.arange(len(index)), np.log(self.budgets))
        return log_budgets, (np.log(self.sizes[old]) + np.log(self.sizes[new])) / 2

    def fits(self, medians: Reals) -> Reals:
        """A row for the value and one for the size, each with the exponent and the prefactor."""
        winners, lines = self.winners(medians), np.full((2, 2), np.nan)
        used, (log_budgets, log_sizes) = winners.is_inside, self.crossings(medians, winners)
        if len(np.unique(winners.size[used])) > 1 and len(np.unique(log_sizes)) > 1:
            lines[1] = np.polyfit(log_budgets, log_sizes, 1)
            if (winners.value[used] > 0).all():
                lines[0] = np.polyfit(np.log(self.budgets[used]), np.log(winners.value[used]), 1)
        return np.column_stack([lines[:, 0], np.exp(lines[:, 1])])

    def exponent_errors(self) -> Reals:
        """Every cell takes the same resample, which keeps the pairing of a common seed."""
        counts = (~np.isnan(self.values)).sum(-1)
        if counts[counts > 0].min(initial=_LEAST_REPLICAS) < _LEAST_REPLICAS:
            return np.full(2, np.inf)
        replicas = self.values.shape[-1]
        resamples = np.random.default_rng(0).integers(replicas, size=(_RESAMPLES, replicas))
        slopes = np.array([self.fits(_median(self.values[..., k]))[:, 0] for k in resamples])
        # A resample that has no fit counts against both ends.
        low = np.quantile(np.nan_to_num(slopes, nan=-np.inf), _TAIL, 0, method="lower")
        high = np.quantile(np.nan_to_num(slopes, nan=np.inf), 1 - _TAIL, 0, method="higher")
        return (high - low) / 2

    def variables(self, is_exact: bool) -> dict[str, Reals | Flags | Integers]:
        medians = _median(self.values)
        winners, fits = self.winners(medians), self.fits(medians)
        replicas = self.values[winners.size, np.arange(len(self.budgets))]
        if is_exact:
            low, high, errors = winners.value, winners.value, np.zeros(2)
        else:
            (low, high), errors = order_limits(replicas, 0.5, _TAIL), self.exponent_errors()
        is_known = ~np.isnan(winners.value)
        variables = {
            "estimate": winners.value,
            "low": np.where(is_known, low, np.nan),
            "high": np.where(is_known, high, np.nan),
            "best": np.where(np.isfinite(winners.value), self.sizes[winners.size], np.nan),
            "at_edge": np.isfinite(winners.value) & ~winners.is_inside,
            "diverged": np.isinf(replicas).sum(-1),
            "by_size": np.where(self.reaches, medians, np.nan),
        }
        for name, (exponent, prefactor), error in zip(("value", "size"), fits, errors, strict=True):
            variables[f"{name}_exponent"] = exponent
            variables[f"{name}_exponent_error"] = np.where(np.isnan(exponent), np.nan, error)
            variables[f"{name}_prefactor"] = prefactor
        return variables
