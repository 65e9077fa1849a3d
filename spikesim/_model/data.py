"""Training sets that are met again and again: drawn once, or the user's own."""

import hashlib
import json
import os
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from .._spec.arrays import Flags, Integers, Reals
from .._spec.checks import checked, flag, real, whole
from .._spec.description import describe
from .._spec.errors import RowError, SettingError, notify
from .._spec.limits import MAX_SET_SIZE
from .._spec.notation import bind, parse
from .._spec.part import built_in
from . import columns, matching

ROW_PADDING = 16  # stored rows end in zeros up to a multiple of this, for kernels to read in place


@built_in("finite")
@attrs.frozen
class Finite:
    """A training set of fixed size, which each replica draws once from the model's law.

    It is trained on in epochs, each in a new order. An epoch's last batch may be smaller than the
    others. An optimizer with `batch=samples` does gradient descent.

    Args:
        samples: The size of the set.

    Example:
        >>> model = Network("relu", d=10, width=4, data=Finite(50))
        >>> ds = Simulator(model, Uniform(), SGD(0.01), steps=100, record=[50]).run(seed=0)
        >>> ds.epoch.values, ds.samples.values  # a sample that is met again counts once
        (array([0., 1., 2.]), array([ 0, 50, 50]))
    """

    samples: int = checked(whole, 1, MAX_SET_SIZE)


@built_in("blind_split")
@attrs.frozen
class BlindSplit:
    """A migrated `test` of format 2, which held out this share of the rows whatever their class."""

    share: float


class Rows(NamedTuple):
    padded: Reals
    d: int
    labels: Reals | None

    @property
    def features(self) -> Reals:
        return self.padded[:, : self.d]

    def taken(self, chosen: slice | Integers) -> "Rows":
        labels = None if self.labels is None else self.labels[chosen]
        return Rows(self.padded[chosen], self.d, labels)


class Contents(NamedTuple):
    """All that a `Table` is made of."""

    rows: Rows  # as given, but in this order: for training, held out, and left out of both
    places: Integers  # of each, among those given
    trained: int
    held: int
    names: list[str] | None
    settings: dict[str, Any]  # as results describe them

    @property
    def train(self) -> Rows:
        return self.rows.taken(slice(self.trained))

    @property
    def test(self) -> Rows:
        return self.rows.taken(slice(self.trained, self.trained + self.held))

    @property
    def classes(self) -> columns.Names | None:
        test = self.settings["test"]
        described = [self.settings["labels"], *(test[1:] if isinstance(test, list) else [])]
        names = list(map(_names_in, described))
        return tuple(sorted(set().union(*names))) if all(names) else None

    def divided(self, train: Flags, test: Flags) -> "Contents":
        order = np.lexsort((self.places, ~test, ~train))
        rows = self.rows if (np.diff(order) == 1).all() else self.rows.taken(order)
        sizes = int(train.sum()), int(test.sum())
        return Contents(rows, self.places[order], *sizes, self.names, self.settings)


@built_in("table")
@attrs.frozen(init=False, eq=False, repr=False)
class Table:
    """Your own samples, which are trained on in epochs, each in a new order.

    The rows as the model sees them are in `train_features` and `test_features`, each rows × d, and
    in `train_labels` and `test_labels`.

    Args:
        features: A row for each sample: an array, a DataFrame, or the path of a .csv or .npy file.
        labels: The name of the column that holds them, which is then no feature. Or a number, a
            boolean or a class's name for each row, given like the features. Those in pandas are
            paired with a DataFrame's rows by index. An `Autoencoder` needs none.
        test: The share of the rows to hold out. They are drawn at random from each class, and equal
            rows stay together. The split is the same for all seeds and replicas. Or give a pair
            (features, labels) of rows to hold out, which are then left out of training.
        standardise: Whether to shift and scale each column by the mean and the deviation of its
            training rows. A constant column is only shifted.
        drop: The names of columns to leave out, such as identifiers.

    Example:
        >>> import numpy as np
        >>> rows = np.random.default_rng(0).standard_normal((100, 5))
        >>> table = Table(rows, ["cat", "dog"] * 50, test=0.2, standardise=True)
        >>> table.train_features.shape, table.test_labels.shape, table.classes
        ((80, 5), (20,), ('cat', 'dog'))
        >>> model = Network("relu", width=8, data=table, loss="cross_entropy")

        From a file, that would be `Table("pets.csv", "species", test=0.2, standardise=True)`.
    """

    _contents: Contents
    _train: Rows
    _test: Rows
    _moments: Reals | None
    _digest: str
    _cache: dict[Hashable, Any]

    def __init__(
        self,
        features: Any,
        labels: Any = None,
        *,
        test: Any = 0.0,
        standardise: bool = False,
        drop: str | Iterable[str] = (),
    ) -> None:
        drop = (str(drop),) if isinstance(drop, str | int) else tuple(map(str, drop))
        training = _read(features, labels, drop)
        rows, names, settings = training
        count = len(rows.padded)
        if isinstance(test, tuple | list):
            other = _read_test(test, training, drop)
            given, settings["test"] = other.rows, list(other.described.values())
            seen = matching.occurring(rows.features, given.features)
            if seen.all():
                raise SettingError(
                    "every row is a test row too, so none is left to train on. Give other rows as "
                    "test, or use TrainLoss()."
                )
            both = _joined_labels(training, other)
            rows = Rows(np.vstack([rows.padded, given.padded]), rows.d, both)
            held = np.arange(len(rows.padded)) >= count
            train = np.pad(~seen, (0, len(given.padded)))
        elif isinstance(test, BlindSplit):
            settings["test"] = describe(test)
            held = np.isin(np.arange(count), _random_order(count)[: round(test.share * count)])
            train = ~held
        else:
            settings["test"] = real("test", test, 0, 1)
            held = _share_of(rows, settings["test"], bool(_names_in(settings["labels"])))
            train = ~held
        settings["standardise"] = flag("standardise", standardise)
        if drop:
            settings["drop"] = list(drop)
        undivided = Contents(rows, np.arange(len(rows.padded)), 0, 0, names, settings)
        self._fill(undivided.divided(train, held))

    def _fill(self, contents: Contents) -> "Table":
        train, test, moments = contents.train, contents.test, None
        if contents.settings.get("standardise"):
            mean, deviation = moments = _moments(train.features)
            train, test = (rows._replace(padded=rows.padded.copy()) for rows in (train, test))
            for features in train.features, test.features:
                features -= mean
                features /= deviation
        arrays = train.padded, train.labels, test.padded, test.labels
        for array in arrays:
            if array is not None:
                array.flags.writeable = False
        known_by = [*arrays, np.array(train.d)]
        if contents.classes not in (None, columns.BOOLEANS):  # saved runs know booleans as 0 and 1
            known_by.append(np.frombuffer(json.dumps(contents.classes).encode(), np.uint8))
        self.__attrs_init__(contents, train, test, moments, _digest(*known_by), {})
        return self

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The sorted names of labels that are text or booleans, or None if they are numbers.

        Each of `train_labels` and `test_labels` is then a place among these names.
        """
        return self._contents.classes

    @property
    def train_features(self) -> Reals:
        return self._train.features

    @property
    def train_labels(self) -> Reals | None:
        return self._train.labels

    @property
    def test_features(self) -> Reals:
        return self._test.features

    @property
    def test_labels(self) -> Reals | None:
        return self._test.labels

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and (self._digest, self.classes) == (
            other._digest,
            other.classes,
        )

    def __hash__(self) -> int:
        return hash(self._digest)

    def __str__(self) -> str:
        return f"table#{self._digest[:12]}"

    def __repr__(self) -> str:
        held = f", {len(self._test.padded):,} held out" if len(self._test.padded) else ""
        rows, d = len(self._train.padded), self._train.d
        return f"<Table of {rows:,} x {d:,}{held}, {self._digest[:6]}>"


def _moments(rows: Reals) -> Reals:
    """Each column's mean and deviation. One that is constant, up to rounding, has deviation 1."""
    if len(np.unique(matching.row_hashes(rows, float))) < 3:
        raise SettingError(
            "standardise=True needs three distinct training rows: a result holds the means and "
            "deviations, which would give fewer rows away. Give more rows, or leave it out."
        )
    unit = np.abs(rows).max(0) + np.finfo(float).tiny  # so that no square overflows
    centred = rows / unit
    first = centred[0].copy()
    centred -= first  # a long sum of a constant is not exact
    mean, deviation = centred.mean(0), centred.std(0)
    return np.array([(first + mean) * unit, np.where(deviation > 1e-15, deviation * unit, 1.0)])


def _digest(*arrays: NDArray[Any] | None) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(str(None if array is None else array.shape).encode())
        total.update(b"" if array is None else array.reshape(-1).data)
    return total.hexdigest()[:32]


class _Given(NamedTuple):
    """Training rows or test rows, as they were read."""

    rows: Rows
    names: list[str] | None
    described: dict[str, Any]  # for results: digests, and where the features and the labels are


def _read(
    features: object, labels: object, drop: columns.Names, train: _Given | None = None
) -> _Given:
    """The training rows or, given those, the test rows."""
    prefix, order = ("test ", train.names) if train else ("", None)
    table, labels, column = columns.separated(prefix, features, labels, drop)
    places = columns.order_of(columns.names_of(table), order, "the features and the test features")
    if order and hasattr(table, "iloc"):
        table = table.iloc[:, places]
    padded, d = columns.read_features(f"{prefix}features", table, ROW_PADDING)
    described: dict[str, Any] = {"features": _described(padded, d, features), "labels": None}
    values = None
    if labels is not None:
        values, classes = columns.read_labels(f"{prefix}labels", labels, table, len(padded))
        described["labels"] = _described(values, d, labels)
        if column is not None:
            described["labels"]["column"] = column
        if classes:
            described["labels"]["classes"] = list(classes)
    if not train:
        columns.check_no_giveaway(table, padded[:, :d], values)
    return _Given(Rows(padded, d, values), columns.names_of(table), described)


def _described(array: Reals, d: int, given: Any) -> dict[str, Any]:
    described = {"is": "data", "shape": [len(array), d][: array.ndim], "digest": _digest(array)}
    if columns.is_path(given):
        described["path"] = os.path.abspath(os.path.expanduser(given))
    return described


def _read_test(test: Any, train: _Given, drop: columns.Names) -> _Given:
    if len(test) != 2:
        raise SettingError("test must be a share, or a pair (features, labels)")
    features, labels = test
    if labels is None:
        labels = (train.described["labels"] or {}).get("column")
    held = _read(features, labels, drop, train)
    if held.rows.d != train.rows.d:
        raise SettingError(
            f"the test features have {held.rows.d} columns, and the features {train.rows.d}: "
            "give both the same"
        )
    if (held.rows.labels is None) != (train.rows.labels is None):
        raise SettingError("give labels for both the training rows and the test rows, or neither")
    return held


def _names_in(labels: dict[str, Any] | None) -> columns.Names:
    """The classes in a description of labels."""
    return tuple((labels or {}).get("classes", ()))


def _joined_labels(train: _Given, test: _Given) -> Reals | None:
    """The labels of both, with each class at its place among the classes of both."""
    if train.rows.labels is None or test.rows.labels is None:
        return None
    trained, tested = (_names_in(given.described["labels"]) for given in (train, test))
    if {trained, tested} <= {(), columns.BOOLEANS}:
        return np.append(train.rows.labels, test.rows.labels)
    if {trained, tested} & {(), columns.BOOLEANS}:
        raise SettingError("only one of the labels and the test labels is text: give both alike")
    classes = tuple(sorted({*trained, *tested}))
    column = test.described["labels"].get("column")
    where = "the test labels" if column is None else f"the test labels in the column {column!r}"
    if clash := columns.spelt_twice(classes):
        raise RowError(
            f"the labels and {where} have {clash[0]!r} and {clash[1]!r}, which differ only by case "
            "or a full stop. Spell each class in one way."
        )
    if unknown := [name for name in tested if name not in trained]:
        problem = f"{where} have the class {unknown[0]!r}, which no training row has"
        if len(unknown) == len(tested):
            raise RowError(f"{problem}, and none that one has. Spell each class in one way.")
        notify(f"{problem}. Is it misspelt?")
    places = [np.searchsorted(classes, names).astype(float) for names in (trained, tested)]
    trained_places = places[0][train.rows.labels.astype(int)]
    return np.append(trained_places, places[1][test.rows.labels.astype(int)])


def _random_order(count: int) -> Integers:
    # A saved run must find its split again, and NumPy does not promise to keep its shuffles.
    return np.argsort(np.random.Philox(key=0).random_raw(count), kind="stable")


def _share_of(rows: Rows, share: float, named: bool) -> Flags:
    """Which rows to hold out: that share of each class, in whole groups of equal rows."""
    count = len(rows.padded)
    if not share:
        return np.zeros(count, bool)
    hashes = matching.row_hashes(rows.features, float)
    _, firsts, groups, sizes = np.unique(hashes, True, True, True)
    order = _random_order(count)
    order = groups[order[firsts[groups[order]] == order]]  # of the groups, by their first rows
    classes = _classes(rows, named)[firsts[order]]
    members = np.split(order[classes.argsort(kind="stable")], np.bincount(classes).cumsum()[:-1])
    held, owed = np.zeros(len(sizes), bool), 0.0
    for in_class in sorted(members, key=len):  # larger classes make up for rounding in the smaller
        totals = np.append(0, sizes[in_class].cumsum())
        owed += share * totals[-1]
        taken = max(min(max(np.abs(totals - owed).argmin(), 1), len(in_class) - 1), 0)
        held[in_class[:taken]], owed = True, owed - totals[taken]
    if not (0 < round(share * count) < count and held.any()):
        distinct = f", {len(sizes):,} of them distinct," if len(sizes) < count else ""
        raise SettingError(
            f"test={share:g} of {count:,} rows{distinct} leaves none to "
            f"{'train' if share > 0.5 else 'test'} on. Choose another share, or give more rows."
        )
    return held[groups]


def _classes(rows: Rows, named: bool) -> Integers:
    """Each row's class. Numbers that take many values are no classes."""
    if rows.labels is not None:
        values, classes = np.unique(rows.labels, return_inverse=True)
        if named or len(values) <= max(2, len(classes) / 10):
            return classes
    return np.zeros(len(rows.padded), int)


@describe.register
def _describe(table: Table, depth: int = 0) -> dict[str, Any]:
    return {"is": "value", "name": "table", "settings": table._contents.settings}


def rows_of(table: Table) -> tuple[Rows, Rows]:
    """The training rows and those held out, as the model sees them."""
    return table._train, table._test


def contents_of(table: Table) -> Contents:
    return table._contents


def moments_of(table: Table) -> Reals | None:
    """The means and the deviations by which it was standardised, if it was."""
    return table._moments


def table_from(contents: Contents) -> Table:
    return Table.__new__(Table)._fill(contents)


def cached(table: Table, key: Hashable, compute: Callable[[], Any]) -> Any:
    """What follows from a table is kept with it, since each cell of a sweep asks again."""
    if key not in table._cache:
        table._cache[key] = compute()
    return table._cache[key]


def save_table(table: Table, file: Path) -> Path:
    """For another process, as a .npz file."""
    (padded, d, labels), places, *rest = table._contents
    arrays: dict[str, Any] = {} if labels is None else {"labels": labels}
    np.savez(file, padded=padded, places=places, rest=json.dumps([d, *rest]), **arrays)
    return file


def load_table(file: Path) -> Table:
    with np.load(file, allow_pickle=False) as saved:
        d, *rest = json.loads(saved["rest"].item())
        rows = Rows(saved["padded"], d, saved.get("labels"))
        return table_from(Contents(rows, saved["places"], *rest))


def as_data(name: str, value: object) -> Finite | Table:
    if isinstance(value, str) and (kind := value.partition(":")[0]) in ("finite", "table"):
        cls: Any = Finite if kind == "finite" else Table
        values = parse(value)[1]
        if {"test_features", "test_labels"} & set(values):
            values["test"] = values.pop("test_features", None), values.pop("test_labels", None)
        if isinstance(names := values.get("drop"), str):
            values["drop"] = [name.strip() for name in names.strip("[]").split(",")]
        return cls(**bind(kind, cls, values))
    if not isinstance(value, Finite | Table):
        shown = repr(value) if isinstance(value, str | int | float) else f"a {type(value).__name__}"
        raise SettingError(
            f"{name} must be Finite(samples) or Table(features, labels), not {shown}"
        )
    return value


def set_size(data: Finite | Table | None) -> int | None:
    if data is None:
        return None
    return data.samples if isinstance(data, Finite) else len(data._train.padded)


def has_signs(table: Table) -> bool:
    """Whether every label is −1 or +1."""
    both = table.train_labels, table.test_labels
    return all(labels is not None and bool((np.abs(labels) == 1).all()) for labels in both)
