"""Where a model's samples come from: fresh at each step, a finite set, or a table's rows.

A source declares its traits. Engines, PCA and theory ask for those that they need, so a new kind
of source is refused by all of them until it declares more.
"""

import enum
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

import attrs
import numpy as np

from .._spec.arrays import Integers, Reals, Words
from .classes import Classes
from .data import Finite, Table, rows_of

_CHUNK_VALUES = 2**20  # sampled at once, so that Ctrl-C is heard


class Features(Protocol):
    """A row for each sample. Training meets them only through two products, so an array will do,
    and so will anything else that has those, as with SciPy's `LinearOperator`.
    """

    def __len__(self) -> int: ...

    def __matmul__(self, weights: Reals, /) -> Reals:
        """The fields of these columns: samples × columns."""

    def __rmatmul__(self, factors: Reals, /) -> Reals:
        """For each row of factors, the sum of the samples times those: rows × d."""


class Batch(NamedTuple):
    features: Any  # an array, or other `Features`
    labels: Any  # None, if the task has none

    def taken(self, places: Integers | slice) -> "Batch":
        return Batch(self.features[places], None if self.labels is None else self.labels[places])


# What a start sees. Given a generator, a count and whether labels are wanted, it gives chunks.
StartSamples = Callable[[np.random.Generator, int, bool], Iterator[Batch]]
SetRows = Callable[[int, int], Batch]  # of one replica's set, given the first and the count


class Trait(enum.Enum):
    """Each value says why a source that lacks the trait is refused."""

    FRESH = "training reuses {samples}"
    GAUSSIAN = "{samples} need not be Gaussian"
    KNOWN_COVARIANCE = "the covariance of {samples} is not known"
    KNOWN_LABELS = "the labels of {samples} are not a built-in teacher's"
    COMPILED = "only Python can draw {samples}"


@attrs.frozen(slots=False)
class Source:
    samples: str  # as a sentence names them
    traits: frozenset[Trait] = frozenset()
    size: int | None = None  # of the training set, if there is one
    is_shuffled: ClassVar[bool] = False  # the set is in a random order as it is

    def has(self, *traits: Trait) -> bool:
        return self.traits.issuperset(traits)

    def lacks(self, *traits: Trait) -> str | None:
        """Why it will not do for what needs these, or None if it will."""
        missing = (trait for trait in traits if trait not in self.traits)
        return next((trait.value.format(samples=self.samples) for trait in missing), None)

    @property
    def coordinates(self) -> dict[str, str | int]:
        """What identifies it in a result."""
        return {}

    def for_start(self, model: Any, set_rows: SetRows | None) -> StartSamples | None:
        """What one replica's start sees, or None if it may draw Gaussians as it pleases."""
        return None if self == BUILT_IN else fresh_samples(model)


BUILT_IN = Source("the model's samples", frozenset(Trait))


@attrs.frozen(slots=False)
class FiniteSet(Source):
    """Samples that each replica draws once."""

    is_shuffled = True
    size: int = attrs.field(kw_only=True)

    @property
    def coordinates(self) -> dict[str, str | int]:
        return {"training_set": "finite", "set_size": self.size}

    def for_start(self, model: Any, set_rows: SetRows | None) -> StartSamples | None:
        """The set's last samples, which the first epoch meets last, so none is counted twice.

        Beyond the set, only features are drawn. Outside a run there is no set yet.
        """
        if not set_rows:
            return None if self.has(Trait.COMPILED, Trait.GAUSSIAN) else fresh_samples(model)

        def draw(rng: np.random.Generator, count: int, labelled: bool) -> Iterator[Batch]:
            first = max(self.size - count, 0)
            for rows in chunk_sizes(self.size - first, model.d):
                chunk = set_rows(first, rows)
                if not isinstance(chunk.features, np.ndarray):
                    # A product with any part of a lazy set costs as much as one with all of it.
                    yield set_rows(first, self.size - first)
                    break
                yield chunk
                first += rows
            if not labelled:
                yield from fresh_samples(model)(rng, max(count - self.size, 0), False)

        return draw


@attrs.frozen(slots=False)
class TableRows(Source):
    """A user's rows, the same for every replica."""

    size: int = attrs.field(kw_only=True)
    table: Table = attrs.field(kw_only=True)
    classes: Classes | None = attrs.field(default=None, kw_only=True, eq=False)

    @property
    def coordinates(self) -> dict[str, str | int]:
        return {"training_set": str(self.table), "set_size": self.size}

    @functools.cached_property
    def sets(self) -> dict[str, Batch]:
        """Under "train" and "test", with labels as the student sees them."""
        train, test = (Batch(rows.features, rows.labels) for rows in rows_of(self.table))
        if self.classes:
            train, test = (Batch(a, self.classes.encoded(y)) for a, y in (train, test))
        return {"train": train, "test": test}

    def for_start(self, model: Any, set_rows: SetRows | None) -> StartSamples:
        """Some of the training rows, chosen at random."""

        def draw(rng: np.random.Generator, count: int, labelled: bool) -> Iterator[Batch]:
            chosen = np.sort(rng.permutation(self.size)[:count])
            edges = np.cumsum([*chunk_sizes(len(chosen), model.d)])[:-1]
            return map(self.sets["train"].taken, np.split(chosen, edges))

        return draw


def source_with(data: Finite | Table | None, fresh: Source) -> Source:
    """That of a model with this `data`, whose samples would otherwise come from `fresh`."""
    if isinstance(data, Table):
        size = len(data.train_features)
        return TableRows("the table's rows", frozenset({Trait.COMPILED}), size=size, table=data)
    if not data:
        return fresh
    samples = "the finite set's samples" if fresh == BUILT_IN else fresh.samples
    return FiniteSet(samples, fresh.traits - {Trait.FRESH}, size=data.samples)


def chunk_sizes(count: int, d: int) -> Iterator[int]:
    rows = max(_CHUNK_VALUES // d, 1)
    return (min(rows, count - first) for first in range(0, count, rows))


def fresh_samples(model: Any) -> StartSamples:
    """From the model's `sample`, or its `features` if no labels are wanted."""

    def draw(rng: np.random.Generator, count: int, labelled: bool) -> Iterator[Batch]:
        for rows in chunk_sizes(count, model.d):
            if labelled:
                yield Batch(*model.sample(rng, rows, {}))
            else:
                yield Batch(model.features(rng, rows), None)

    return draw


class Epochs:
    """The order in which one replica meets a training set. It follows from the replica's words.

    The compiled dense engine shuffles for itself, so that a step of one sample needs no Python.
    """

    def __init__(self, source: Source, batch: int, words: Words) -> None:
        assert source.size
        self._size, self._batch, self._key = source.size, batch, words[:2]
        self._first_shuffled = 1 if source.is_shuffled else 0
        self._epoch, self._order = -1, np.zeros(0, int)

    def places(self, steps: Integers) -> Integers:
        """In the set, a row for each step. An epoch's last batch is filled up with repeats."""
        epochs, within = np.divmod(steps, -(-self._size // self._batch))
        places = np.minimum(within[:, None] * self._batch + np.arange(self._batch), self._size - 1)
        for epoch in np.unique(epochs).tolist() if self._batch < self._size else ():
            if epoch >= self._first_shuffled:
                places[epochs == epoch] = self._order_of(epoch)[places[epochs == epoch]]
        return places

    def batch(self, step: int) -> Integers | slice:
        """The places of one step's samples, without repeats."""
        epoch, within = divmod(step, -(-self._size // self._batch))
        turn = slice(within * self._batch, (within + 1) * self._batch)
        return self._order_of(epoch)[turn] if epoch >= self._first_shuffled else turn

    def _order_of(self, epoch: int) -> Integers:
        if epoch != self._epoch:
            keys = np.random.Philox(key=self._key, counter=epoch << 64).random_raw(self._size)
            self._epoch, self._order = epoch, np.argsort(keys, kind="stable")
        return self._order
