"""Feed the compiled loop, and tell the tracker what it did."""

from typing import Any

import jax
import numpy as np

from ..._compile.jit import Kernel
from ..._model.bases import row_count
from ..._model.jax_model import JaxModel, jax_settings
from ..._model.layout import Measure
from ..._model.measures import best_cosines, subspace_overlap
from ..._model.objective import Parameters
from ..._model.source import Batch
from ..._model.space import widened
from ..._plugins.registry import blame
from ..._spec.arrays import Arrays, Flags, Integers, Reals, Words
from ..._training.carrying import End
from ..._training.experiment import Experiment
from ..._training.initializers import needs_vectors
from ..engine import Engine, Start, stops_within
from ..numpy.measuring import measure, measure_sets
from ..tracker import LARGEST, LIVE, STOPPED, Tracker, arrive
from .program import Plan, drawn_shapes, program_of
from .sampling import SEED_WORDS, Sampler
from .scoring import Scorer
from .stepping import Turn, compiled_loop, undefined_loss

# A replica's words: seeds and a JAX key for training, the same for testing, and two for its start.
_PHASE_WORDS = 2 * SEED_WORDS + 1
TRAINING, TESTING = slice(_PHASE_WORDS), slice(_PHASE_WORDS, 2 * _PHASE_WORDS)
_PARAMS, _OPTIMIZER = -2, -1


@Kernel
def _arrive_along(
    tracker: Tracker, members: Integers, turn: Turn, ends: Integers, headlines: Reals
) -> None:
    """Show the tracker the headline after each iteration before `ends`, until a replica stops."""
    for slot in range(len(members)):
        replica = members[slot]
        for i in range(turn.firsts[slot], ends[slot]):
            if tracker.status[replica] == LIVE:
                tracker.current[replica, 0] = headlines[i, slot]
                arrive(tracker, replica, turn.origins[slot] + i + 1)


def _from_earlier(end: End | None, name: str, default: jax.Array) -> Reals:
    """The earlier stage's small array of this name and shape, or else the model's own."""
    earlier = end.of_jax_engine(name) if end else None
    if end and earlier is None and name in ("readout", "bias"):
        earlier = end.finals.get(name)
    fits = earlier is not None and earlier.shape == default.shape
    return np.asarray(earlier if fits else default)


class JaxEngine(Engine):
    """The state holds the carried arrays, in the coordinates in which the program runs."""

    stream_words = 2 * _PHASE_WORDS + 2
    calls_python = True

    def __init__(self, experiment: Experiment, plan: Plan) -> None:
        super().__init__(experiment)
        self._program, self._plan = program_of(experiment), plan
        self._whole, self._law = plan.space.whole, experiment.problem.distribution
        self._turned = experiment.coordinates == "random"
        self._drawn_shapes = drawn_shapes(self._program, self._plan)
        sums = self._plan.opened if self._plan.deviations else 0
        self._sampler = Sampler(experiment.model, self._plan.space, self._plan.length, sums)
        self.group = self._plan.group
        program, count = self._program, len(self._program.parameters)
        self._names = [f"param.{name}" for name in program.small]
        self._names += [f"optimizer.{k}" for k in range(len(program.carried) - count)]
        recorded = experiment.layout.offsets()
        self._has_sets = "train_loss" in recorded or "test_loss" in recorded
        is_jax_model = isinstance(experiment.model, JaxModel)
        self._scorer = self._new_scorer() if is_jax_model and self._has_sets else None

    def _new_scorer(self) -> Scorer:
        return Scorer(self.experiment, self._program, self._plan)

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        plan, first = self._plan, self.experiment.layout.first_measure
        self._trail = first if len(tracker.levels) and not self._law.table else None
        self.least_work = min(self._steps_between_pauses(tracker), plan.steps)
        self.first_work = plan.group * self.least_work
        nobody = np.zeros(0, int)
        _arrive_along.prepare(tracker, nobody, Turn(nobody, nobody, nobody, 0), nobody, np.eye(2))
        with jax_settings():
            self._compile()

    def _steps_between_pauses(self, tracker: Tracker) -> int:
        """The mean number of steps in a call. A call ends wherever Python must measure."""
        if len(tracker.levels) and self._law.table:
            return 1
        pauses = len(tracker.record_steps) + (len(tracker.look_steps) if tracker.looked.size else 0)
        return max(int(tracker.record_steps[-1]) // max(pauses - 1, 1), 1)  # step 0 ends no call

    def _compile(self) -> None:
        program, plan, whole, shape = self._program, self._plan, self._whole, jax.ShapeDtypeStruct
        weights = shape((program.parameters[0].shape[0], plan.length), float)
        params = [weights, *program.small.values()]
        self._first = program.compiled(
            ("start", plan.length),
            lambda given: given.function("start", whole),
            whole,
            ["start", "update"],
            lambda: params,
        )
        self._small = program.compiled(
            "small", lambda given: given.function("small", True), True, ["small"]
        )
        self._compile_steps(params)

    def _compile_steps(self, params: list[jax.ShapeDtypeStruct]) -> None:
        program, plan, whole, shape = self._program, self._plan, self._whole, jax.ShapeDtypeStruct

        def arguments_of_loop() -> list[object]:
            first = jax.eval_shape(program.function("start", whole), *params)
            carried = [shape((plan.group, *array.shape), array.dtype) for array in first]
            batch = self._drawn_shapes
            leading = plan.steps, plan.group
            drawn = {k: shape((*leading, *s.shape), s.dtype) for k, s in batch.items()}
            steps, keys = shape((plan.group,), int), shape((plan.group, 2), np.uint32)
            basis = shape((plan.group, row_count(plan.space), plan.length), float)
            turn = Turn(steps, steps, steps, 0)
            return [carried, turn, drawn, keys, basis if self._turned else None]

        self._loop = compiled_loop(
            program, plan, self.experiment.problem, self._trail, self._turned, arguments_of_loop
        )

    def set_rows(self, words: Words, first: int, count: int) -> Batch:
        """Of a sequence, a start sees the first token."""
        samples = self._sampler.samples(words[None], first + np.arange(count)[None, None])
        features = samples["features"].reshape(count, -1, self._plan.length)[:, 0]
        labels = samples["labels"].reshape(count, -1)[:, 0] if "labels" in samples else None
        return Batch(features, labels)

    def begin(self, start: Start, words: Words) -> Arrays:
        program, space, weights = self._program, self._plan.space, start.weights
        if self._plan.compresses:
            weights = space.compressed(weights)
        weights = widened(weights, self._plan.length)
        unturned, is_given = start.weights, needs_vectors(self.experiment.initializer)
        if start.basis and self.experiment.hides_basis and is_given and not start.end:
            unturned = start.basis.undone(weights)
        elif start.basis:
            weights = start.basis.applied(weights)
        with jax_settings():
            if isinstance(program.model, JaxModel):
                small = self._small(words[[_PARAMS]].view(np.uint32))
                named = zip(program.small, small, strict=True)
                small = [_from_earlier(start.end, name, array) for name, array in named]
            else:
                small = [getattr(start, name) for name in program.small]
            carried = list(map(np.array, self._first(weights, *small)))
        for k in program.keys:  # or every replica would get the same noise from its optimizer
            carried[k] ^= np.resize(words[[_OPTIMIZER]].view(np.uint32), carried[k].shape)
        row = self._as_state(carried) | {"engine.words": words}
        return row | ({"weights": unturned} if self._turned else {})

    def _as_state(self, carried: list[Reals]) -> Arrays:
        weights, named = carried[0], self._plan.space.named_axes
        named_arrays = dict(zip(self._names, carried[1:], strict=True))
        if self._whole:
            return named_arrays | {"engine.weights" if self._turned else "weights": weights}
        return named_arrays | {"frame": weights[..., :named], "rest": weights[..., named:]}

    def _carried(self, state: Arrays, members: Integers) -> list[Reals]:
        if self._whole:
            weights = state["engine.weights" if self._turned else "weights"][members]
        else:
            weights = np.concatenate([state["frame"][members], state["rest"][members]], -1)
        return [weights, *(state[name][members] for name in self._names)]

    def _store(self, state: Arrays, members: Integers, carried: list[Reals]) -> None:
        for name, rows in self._as_state(carried).items():
            state[name][members] = rows
        for replica in members:
            if basis := self.bases.of(state, replica):
                state["weights"][replica] = basis.undone(state["engine.weights"][replica])

    def _basis_rows(self, state: Arrays, replica: int) -> Reals | None:
        basis = self.bases.of(state, replica)
        return basis.rows if basis else None

    def record_start(self, tracker: Tracker, state: Arrays, replica: int) -> None:
        members = np.array([replica])
        with jax_settings(), np.errstate(all="ignore"):
            params = self._carried(state, members)[: len(self._program.parameters)]
            blown = ~np.array([sum((array * array).sum() for array in params) < LARGEST])
            self._note(tracker, state, members, 0 * members, blown)

    def advance(
        self, tracker: Tracker, state: Arrays, members: Integers, ends: Integers, work: int
    ) -> int:
        before = tracker.steps_done[members]
        stops = stops_within(before, ends, work)
        with jax_settings(), np.errstate(all="ignore"), blame(self.experiment.model):
            while True:
                steps = tracker.steps_done[members]
                due = np.flatnonzero((tracker.status[members] == LIVE) & (steps < stops))
                if not len(due) or self.pausing[0]:
                    return int((steps - before).max())
                # Those that are behind go first, with others that are near them in the period.
                waits = (steps[due] - steps[due].min()) % self._plan.period
                due = due[waits < self._plan.steps]
                due = due[np.argsort(steps[due], kind="stable")]
                due = due[np.sort(np.unique(self._slots(members[due]), return_index=True)[1])]
                self._advance_group(tracker, state, members[due], stops[due])

    def _slots(self, members: Integers) -> Integers:
        """A replica keeps its place in a group, since XLA may round the last places differently."""
        return (self.first_replica + members) % self._plan.group

    def _advance_group(
        self, tracker: Tracker, state: Arrays, members: Integers, stops: Integers
    ) -> None:
        """Take each member up to its stop or its next record, unless one of them ends before."""
        plan, slots, steps = self._plan, self._slots(members), tracker.steps_done[members]
        records = tracker.record_steps[np.searchsorted(tracker.record_steps, steps, "right")]
        stops = np.minimum(stops, records)
        if tracker.looked.size:
            looks = tracker.look_steps[np.searchsorted(tracker.look_steps, steps, "right")]
            stops = np.minimum(stops, looks)
        if len(tracker.levels) and self._law.table:  # Python measures a table's headline
            stops = np.minimum(stops, steps + 1)
        # Spare slots copy the first member, since the user's code may not end on made-up numbers.
        occupants = np.zeros(plan.group, int)
        occupants[slots] = np.arange(len(members))
        group = members[occupants]
        carried, words = self._carried(state, group), state["engine.words"][group, TRAINING]
        keys = np.ascontiguousarray(words[:, -1:]).view(np.uint32)
        bases: Any = [self._basis_rows(state, replica) for replica in group.tolist()]
        basis = jax.device_put(np.stack(bases)) if self._turned else None
        firsts = (steps - steps[0]) % plan.period
        origins = steps - firsts
        while True:
            ends = np.minimum(stops - origins, plan.steps)
            turn = Turn(origins, firsts, ends, int(origins[0] % plan.period))
            drawn = self._drawn(words[slots], turn, occupants)
            before = carried
            padded = self._padded(turn, slots)
            carried, *outcome, trail = self._loop(before, padded, drawn, keys, basis)
            ends, blown, undefined = (np.array(column)[slots] for column in outcome)
            if undefined.any():
                raise undefined_loss(f"in step {(origins + ends)[undefined].min():,}")
            done = blown | (origins + ends >= stops)
            is_last = bool(done.any())
            if self._trail is not None and len(tracker.levels):
                taken = (np.asarray(array)[: ends.max()].take(slots, 1) for array in trail)
                headlines = self._headlines(*taken)
                _arrive_along(tracker, members, turn, ends - done, headlines)
                if (stopped := tracker.status[members] != LIVE).any():  # so go back to there
                    ends = np.where(stopped, tracker.steps_done[members] - origins, ends)
                    again = self._padded(turn._replace(ends=ends), slots)
                    carried, is_last = self._loop(before, again, drawn, keys, basis)[0], True
                    done, blown = done | stopped, blown & ~stopped
            if is_last or self.abandoned[0]:
                break
            origins, firsts = origins + plan.steps, 0 * firsts
        self._store(state, members, [np.asarray(x)[slots] for x in carried])
        tracker.steps_done[members] = origins + ends
        self._note(tracker, state, members[done], (origins + ends)[done], blown[done])

    def _padded(self, turn: Turn, slots: Integers) -> Turn:
        """Spare slots take no steps."""
        columns = np.zeros((3, self._plan.group), int)
        columns[:, slots] = turn[:3]
        origins, firsts, ends = columns
        return Turn(origins, firsts, ends, turn.phase)

    def _drawn(self, words: Words, turn: Turn, occupants: Integers) -> Arrays:
        plan, iterations = self._plan, np.arange(turn.ends.max())[:, None]
        levels = plan.held + (turn.phase + iterations) % plan.period * plan.opened
        steps = np.maximum(turn.origins + iterations, 0)
        drawn = self._sampler.batches(words, steps, levels, self._program.batch)
        batch = {name: array for name, array in drawn.items() if name in self._drawn_shapes}
        is_in_order = np.array_equal(occupants, np.arange(plan.group))
        for name, array in batch.items():
            if len(array) < plan.steps or not is_in_order:
                batch[name] = np.zeros((plan.steps, plan.group, *array.shape[2:]), array.dtype)
                batch[name][: len(array)] = array[:, occupants]
        return batch

    def _headlines(self, inside: Reals, products: Reals) -> Reals:
        """The headline after each step, from the two arrays of the loop's trail."""
        law = self._law
        if self._trail == Measure.SUBSPACE_OVERLAP:
            return np.array(subspace_overlap(inside[..., : law.rank], products), order="C")
        norm = np.sqrt(products)
        if self._trail == Measure.FIELD_ALIGNMENT:
            return best_cosines(inside, norm, self.experiment.signs).min(-1)
        if self._trail == Measure.FIRST_OVERLAP:
            return np.where(norm[..., 0] > 0, inside[..., 0, 0] / norm[..., 0], 0.0)
        goals = inside[..., : law.rank]
        if not self.experiment.problem.objective.labelled:
            goals = (inside[..., None, :] * law.spikes).sum(-1)
        return best_cosines(goals, norm, self.experiment.signs).min(-1)

    def _at(self, weights: Reals, small: list[Reals]) -> Parameters:
        """Some replicas' parameters, as they are measured."""
        if not self.experiment.problem.student.has_readout:
            return Parameters(weights, np.ones(weights.shape[:2]), np.zeros(weights.shape[:2]))
        named = dict(zip(self._program.small, small, strict=True))
        return Parameters(weights, named["readout"], named["bias"])

    def _note(
        self, tracker: Tracker, state: Arrays, members: Integers, steps: Integers, blown: Flags
    ) -> None:
        """Measure the members as the state has them, at these steps, and tell the tracker."""
        experiment, program = self.experiment, self._program
        params = self._carried(state, members)[: len(program.parameters)]
        small = dict(zip(program.small, params[1:], strict=True))
        at = self._at(state["weights"][members] if self._turned else params[0], params[1:])
        rows = tracker.current[members]
        measure(experiment, self._plan.space, at, rows, True)
        for name, array in experiment.layout.split(rows).items():
            if name.removeprefix("param_") in small and name.startswith("param_"):
                array[...] = small[name.removeprefix("param_")]
            elif name == "weights" and experiment.hides_basis:
                array[...] = params[0]

        def measure_losses(slots: Flags) -> None:
            for k in np.flatnonzero(slots & ~blown) if self._has_sets else ():
                replica = [array[k] for array in params], Parameters(*(array[k] for array in at))
                self._measure_losses(rows[k], state, members[k], *replica, int(steps[k]))

        measured = np.isin(steps, tracker.record_steps) | bool(self._law.table)
        if tracker.looked.size:
            measured |= np.isin(steps, tracker.look_steps)
        measure_losses(measured)
        rows[blown, 0] = np.nan
        tracker.current[members] = rows
        once = np.ones(len(members), int)
        turn = Turn(steps - 1, 0 * once, once, 0)
        _arrive_along(tracker, members, turn, once, rows[None, :, 0].copy())
        if (late := (tracker.status[members] == STOPPED) & ~measured).any():
            measure_losses(late)
            tracker.current[members[late]] = rows[late]

    def _measure_losses(
        self, row: Reals, state: Arrays, number: int, params: list[Reals], at: Parameters, step: int
    ) -> None:
        words = state["engine.words"][number]
        if self._scorer:
            basis = self._basis_rows(state, number)
            self._scorer.fill(row, params, words[TRAINING], words[TESTING], basis, step)
        else:
            measure_sets(self.experiment, at, self._sets(words), row)

    def _sets(self, words: Words) -> dict[str, Batch]:
        if self._law.table:
            return self._law.table_sets
        return {"train": self.set_rows(words, 0, self._law.set_size or 0)}
