"""Programs that differ only in their constants share one proof and one compiled loop.

Constants are passed as arguments even to the first program of a form. So a result's bits never
depend on what the process ran before.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax

from ..._model.jax_trace import Array, Shaped, Trace
from .symmetry import Axis, NotProved, Proof, check_by_number, prove, prove_start

Work = TypeVar("Work")

MOST_KEPT = 128  # proofs and compiled functions. A program has about six
_CHECKED_LENGTH = 13


@functools.lru_cache(MOST_KEPT)
def _slot(key: Hashable) -> list[Any]:
    return []


def shared(key: Hashable, make: Callable[[], Work]) -> Work:
    """What `make` gave for this key, if that is still kept."""
    if not (slot := _slot(key)):
        slot.append(make())
    return slot[0]


class Replay(NamedTuple):
    """A proof, with the values of the constants that it leaves open."""

    proof: Proof
    is_general: bool  # it holds for any constants
    constants: Sequence[Array] = ()
    start_constants: Sequence[Array] = ()

    @property
    def out_axes(self) -> list[Axis]:
        return self.proof.out_axes

    def given(self, constants: Sequence[Array], start_constants: Sequence[Array] = ()) -> "Replay":
        return Replay(self.proof, True, constants, start_constants) if self.is_general else self

    def __call__(self, *arrays: Array) -> list[jax.Array]:
        return self.proof(*arrays, *self.constants)

    def first(self, *arrays: Array) -> list[jax.Array]:
        return self.proof.first(*arrays, *self.start_constants)


def proved(
    trace: Trace, axes: Sequence[Axis], start: Trace | None = None, start_axes: Sequence[Axis] = ()
) -> Replay:
    """For any constants if possible, and else for these. `start` gives what is carried."""

    def attempt(is_general: bool) -> Replay:
        def task(
            trace: Trace, axes: Sequence[Axis]
        ) -> tuple[Callable[..., object], Sequence[Shaped], list[Axis]]:
            if not is_general:
                return trace.as_traced, trace.arguments, list(axes)
            arguments = [*trace.arguments, *trace.constants]
            return trace, arguments, [*axes, *[None] * len(trace.constants)]

        if start:
            initial = prove_start(*task(start, start_axes))
            proof = prove(*task(trace, axes), len(start.results), initial=initial)
        else:
            proof = prove(*task(trace, axes))
        replay = Replay(proof, is_general)
        checked = replay.given(trace.constants, start.constants if start else ())
        check_by_number(proof, _CHECKED_LENGTH, checked.constants, checked.start_constants)
        return replay

    def general() -> Replay | None:
        with contextlib.suppress(NotProved):
            return attempt(True)
        return None

    key = "proof", trace.form, tuple(axes), start and start.form
    # A refusal is never shared, since it names a line of this program.
    with_constants = *key, trace.digest, start and start.digest
    return shared(key, general) or shared(with_constants, lambda: attempt(False))
