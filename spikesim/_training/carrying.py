"""Take neurons from where one stage ended into the space of the next, which has the same law.

All stages share the directions e₁, e₂, … and the blocks. Each names only as many as it needs.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from .._model.distribution import Distribution, spike_order
from .._model.problem import (
    BaseModel,
    has_own_frame,
    problem_of,
    spread_axes,
    spreads_frame,
    why_not_gaussian,
)
from .._model.space import BlockSpace, Space, has_blocks, semidefinite_root
from .._model.spectra import ShiftedSpectrum
from .._spec.arrays import Arrays, Reals
from .._spec.errors import SettingError
from .drawing import Drawing

NOTE = "named_axes"
_SAME_BLOCKS = (
    "Give both a spectrum with the same sizes and shares. Only its variances may differ: for "
    "power laws, keep `beta`, and use PowerLaw(0, beta) for isotropic features. Where "
    "spikesim 0.3.0 ran the earlier one, give blocks_per_decade=12, which was its default. "
    "RandomFeatures must be the very same in both."
)


class End(NamedTuple):
    """Where one replica of a finished stage ended: its row of each final value and of the state."""

    finals: Arrays
    state: Arrays
    model: dict[str, Any]  # its settings, as they are stored
    notes: dict[str, str]
    coordinates: str  # as `Experiment.coordinates` was

    @property
    def width(self) -> int:
        return np.size(self.finals.get("norm", 1))

    @property
    def vectors(self) -> Reals | None:
        vectors = self.state.get("weights", self.finals.get("weights"))
        return None if vectors is None else np.atleast_2d(vectors).copy()

    def of_jax_engine(self, name: str) -> Reals | None:
        """The small array of this name, if the stage ran there."""
        return self.state.get(f"param.{name}", self.finals.get(f"param_{name}"))

    @property
    def overlap(self) -> Reals | None:
        """With the teacher's directions, unless it was trained on a table."""
        if "m1" in self.finals:
            return np.array([[self.finals["m1"] * self.finals.get("norm", 1.0)]])
        return self.finals.get("overlap")


def _blocks_key(distribution: Distribution) -> str:
    return distribution.blocks.key if distribution.blocks else ""


def directions_key(distribution: Distribution) -> str:
    """The variances, if the directions that it uses depend on them."""
    blocks = distribution.blocks
    depends = blocks and distribution.axes_in_use > blocks.fixed_directions
    return blocks.variances_key if blocks and depends else ""


def with_directions_of(model: BaseModel, other: Any) -> Any:
    """The other model, whose teacher, spikes and means then lie where this one's do."""
    ours = problem_of(model).distribution.blocks
    key = directions_key(problem_of(other).distribution)
    if not ours or key in ("", ours.variances_key):
        return other
    return attrs.evolve(other, spectrum=ShiftedSpectrum(other.spectrum, model.spectrum))


def check_same_blocks(name: str, other: BaseModel, model: BaseModel) -> None:
    if _blocks_key(problem_of(other).distribution) != _blocks_key(problem_of(model).distribution):
        raise SettingError(f"{name} must have the model's blocks. {_SAME_BLOCKS}")


def check_other_law(name: str, other: BaseModel, model: BaseModel) -> None:
    """A model whose samples stand beside this one's must be Gaussian, in the same space."""
    for law in other, model:
        if problem_of(law).distribution.table or why_not_gaussian(law):
            raise SettingError(
                f"{name} needs two models with the built-in law, and not a Table, other "
                "`entries` or a subclass's own features. Give that data a stage of its own instead."
            )
    if other.d != model.d:
        raise SettingError(f"{name} must have the model's d = {model.d}, not {other.d}")
    check_same_blocks(name, other, model)


def space_note(
    model: BaseModel, distribution: Distribution, space: Space, earlier: Mapping[str, str]
) -> dict[str, str]:
    """What a later run must know of this stage's space, given the notes of the one before."""
    note: dict[str, Any] = {"blocks": _blocks_key(distribution), "depth": space.depth_named}
    if spreads_frame(model) or not has_own_frame(model):
        note["frame"] = "spread" if spreads_frame(model) else "axes"
    then = json.loads(earlier.get(NOTE) or "{}")
    if earlier and then.get("blocks", "") != note["blocks"]:
        raise SettingError(f"the earlier run must have the model's blocks. {_SAME_BLOCKS}")
    if keys := {directions_key(distribution), then.get("variances", "")} - {""}:
        note["variances"] = keys.pop()
        if keys:
            raise SettingError(
                "the earlier run had other variances, and so other directions beyond the first. "
                "Chain the stages with Pretrained, which gives them all the last one's directions."
            )
    if note["depth"] > then.get("kept", note["depth"]):
        raise SettingError(
            f"the earlier run kept track of only {then['kept']} direction(s), though a run before "
            "it had trained on more. Chain the stages with Pretrained, or run that one with "
            "engine='dense'."
        )
    if then.get("depth", 0) > note["depth"] and not space.whole:
        note["kept"] = note["depth"]
    elif "kept" in then:
        note["kept"] = then["kept"]
    return {NOTE: json.dumps(note)}


def carried(drawing: Drawing, end: End) -> Reals:
    space, vectors = drawing.space, end.vectors
    if has_blocks(space):
        assert isinstance(space, BlockSpace)
        depth, whole = json.loads(end.notes[NOTE])["depth"], vectors is not None
        rows = np.hstack(coordinates(end)) if vectors is None else vectors
        return space.carried(drawing.rng, rows, attrs.evolve(space, depth=depth, whole=whole))
    order = _order_of(end)
    if vectors is None:
        return placed_in_order(drawing, *coordinates(end), order)
    if not _on_the_same_axes(drawing, end, vectors):
        return _moved(drawing, end, vectors, order)
    new_order = _new_order(drawing)
    if space.frame is None and not _alike(order, new_order):
        vectors[:, : len(order)] = vectors[:, : len(order)] @ order.T
        vectors[:, : len(new_order)] = vectors[:, : len(new_order)] @ new_order
    return vectors if space.whole else space.compressed(vectors)


def _moved(drawing: Drawing, end: End, vectors: Reals, order: Reals) -> Reals:
    """To directions that lie elsewhere. Of a subclass's own, only the recorded ones are known."""
    frame = json.loads(end.notes.get(NOTE) or "{}").get("frame")
    axes = max(drawing.space.frame_axes, len(order))
    if frame == "spread":
        known, order = vectors @ spread_axes(axes, drawing.space.d).T, np.eye(0)
    elif frame == "axes":
        known = vectors[:, :axes]
    else:
        return placed_in_order(drawing, *coordinates(end), order)
    return placed_in_order(
        drawing, known, _rest(vectors @ vectors.T, known, drawing.space.d), order
    )


def placed_in_order(drawing: Drawing, known: Reals, rest: Reals, order: Reals) -> Reals:
    """`known` is on a frame whose `spike_order` is this one."""
    new_order = _new_order(drawing)
    if _alike(order, new_order):
        return drawing.space.placed(drawing.rng, known, rest)
    known = np.hstack([known[:, : len(order)] @ order.T, known[:, len(order) :]])
    axes = drawing.space.frame_axes  # which include those that it keeps for a later stage
    rows = Space(drawing.space.d, axes).placed(drawing.rng, known, rest)
    rows[:, : len(new_order)] @= new_order
    return drawing.space.placed(drawing.rng, rows[:, :axes], rows[:, axes:])


def _new_order(drawing: Drawing) -> Reals:
    distribution = drawing.problem.distribution
    return spike_order(distribution.rank, distribution.spikes)


def _alike(first: Reals, second: Reals) -> bool:
    unturned = all(np.allclose(order, np.eye(len(order)), 0, 1e-12) for order in (first, second))
    return unturned or (first.shape == second.shape and np.allclose(first, second, 0, 1e-12))


def _order_of(end: End) -> Reals:
    if end.overlap is None or end.model.get("spectrum"):
        return np.eye(0)
    return spike_order(*_rank_and_spikes(end))


def _rank_and_spikes(end: End) -> tuple[int, Reals]:
    assert end.overlap is not None
    lam, eta = end.model.get("lam", 0.0), end.model.get("eta")
    then = Distribution.spiked(lam, eta, None if eta is None else end.overlap.shape[1])
    return (then.rank, then.spikes) if eta is not None else (0, np.zeros((0, 0)))


def _on_the_same_axes(drawing: Drawing, end: End, vectors: Reals) -> bool:
    """A subclass may have put the directions elsewhere."""
    if (overlap := end.overlap) is None or not drawing.problem.distribution.rank:
        return True
    shared = min(overlap.shape[1], drawing.problem.distribution.rank)
    ours, theirs = drawing.space.split(vectors)[0][:, :shared], overlap[:, :shared]
    if "m1" in end.finals:  # whose length format 1 does not hold
        ours, theirs = ours / np.linalg.norm(vectors), end.finals["m1"]
    return bool(np.allclose(ours, theirs, equal_nan=True))


def coordinates(end: End) -> tuple[Reals, Reals]:
    """On the earlier stage's named axes, and beyond them up to a rotation."""
    finals, state, vectors = end.finals, end.state, end.vectors
    if "frame" in state:
        return np.atleast_2d(state["frame"])[: end.width], np.atleast_2d(state["rest"])[: end.width]
    if vectors is None and (end.model.get("spectrum") or end.model.get("clusters")):
        raise SettingError(
            "a Dataset does not say how the weights lie in a spectrum or among clusters. Save the "
            "earlier run with out=, and give FromRun its path."
        )
    if "m1" in finals:
        norm = finals.get("norm", 1.0) if vectors is None else np.linalg.norm(vectors)
        return norm * np.array([[finals["m1"], finals["m2"]]]), norm * np.array([[finals["q"]]])
    gram = finals.get("gram") if vectors is None else vectors @ vectors.T
    if gram is None or "overlap" not in finals:
        raise SettingError(
            "a network's Dataset does not hold its weights. Save the earlier run with out= and "
            "give FromRun its path, or run it with Gram() or Weights()."
        )
    known = finals["overlap"]
    inside, outside = np.split(_rank_and_spikes(end)[1], [known.shape[1]], axis=1)
    if outside.size:
        beyond = finals["spike_overlap"] - known @ inside.T
        known = np.hstack([known, beyond @ np.linalg.pinv(outside).T])
    return known, _rest(gram, known, end.model["d"])


def _rest(gram: Reals, known: Reals, d: int) -> Reals:
    """What vectors with these dot products have beyond these coordinates, up to a rotation."""
    rest = semidefinite_root(gram - known @ known.T, 1e-15 * gram.max())
    # With more neurons than dimensions, the root's last columns are only rounding.
    return np.full((len(known), 1), np.nan) if rest is None else rest[:, : d - known.shape[1]]
