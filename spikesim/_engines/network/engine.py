"""The reduced and the dense engine as the driver sees them: between its state and the workspace."""

import abc
import dataclasses
import functools
import threading

import numpy as np
from numpy.typing import ArrayLike

from ..._compile import draws, ziggurat
from ..._compile.records import Packed
from ..._compile.simd import WIDTH, aligned_zeros
from ..._model.bases import row_count
from ..._model.data import ROW_PADDING, Rows, rows_of
from ..._model.distribution import stretch
from ..._model.entries import mixing
from ..._model.fields import field_covariance
from ..._model.source import Batch, FiniteSet
from ..._model.space import Space, has_blocks, widened
from ..._model.teacher import noise_dof, noise_std
from ..._spec.arrays import Arrays, Integers, Reals, Words
from ..._spec.update_rule import moves
from ..._training.experiment import Experiment
from ..._training.optimizers import method_of
from ..compiled import CompiledEngine, cohorts, step_sizes
from ..engine import CHUNK, ONE_BY_ONE_UP_TO, Start
from ..short_vectors import short_vectors
from ..tracker import LIVE, Tracker
from . import classes, dense, descent, gradient, measuring, reduced, structure, vectors
from . import workspace as records
from .loop import advance, run_until
from .workspace import REPLICAS_AT_ONCE, Workspace, in_lanes

CACHE_BYTES = 10**9  # for all finite sets. Beyond it, a sample is drawn anew for each use
_TINY = 64  # numbers in the state. A step is then mostly overhead, which more lanes share
_LARGE = 2**15  # numbers in the state, beyond which moving it may fill most of a slice
_MEASURED_BY = {
    "block_gram": structure.measure_blocks,
    "alignment": measuring.alignment,
    "field_alignment": measuring.field_alignment,
    "subspace_overlap": measuring.subspace_overlap,
}


class NetworkEngine(CompiledEngine):
    variant: str
    space: Space
    coordinates: int  # how many a vector has room for
    chunk_size: int
    copy_samples: int  # so many samples take several times as long as copying the state

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        problem, rule, offsets = experiment.problem, experiment.rule, experiment.layout.offsets()
        teacher, labelled = problem.distribution.teacher, problem.objective.labelled
        loss = problem.objective.loss
        if loss and loss.couples_outputs:
            loss = None  # the kernel has the cross-entropy written out
        used = problem.student.activation, loss, teacher.link if teacher else None
        self._calls = [records.Call(*self.link(f)) if callable(f) else records.Call() for f in used]
        self.schedules = tuple(map(step_sizes, (rule.sizes, rule.readout_sizes, rule.bias_sizes)))
        self._top_memory = method_of(rule) and (moves(rule.readout_sizes) or moves(rule.bias_sizes))
        self._gradient_is_sample = labelled and rule.batch == 1 and not rule.precondition
        self._threads = threading.local()
        self.routines = [vectors.dots, vectors.normals, gradient.forward, gradient.backward]
        self.routines += [descent.descend, measuring.measure, run_until]
        if not self._gradient_is_sample:
            self.routines.append(gradient.accumulate)
        self._is_shaped = problem.distribution.is_structured or experiment.space.frame is not None
        if self._is_shaped:
            self.routines.append(structure.shape_sample)
            if rule.precondition:
                self.routines.append(structure.precondition)
        if problem.student.outputs > 1:
            self.routines += [classes.class_losses, classes.class_factors]
        self.routines += [routine for name, routine in _MEASURED_BY.items() if name in offsets]

    @abc.abstractmethod
    def complete(self, work: Workspace) -> None:
        """Fill the records that are this engine's own."""

    def workspace(self) -> tuple[Workspace, Packed]:
        """This thread's workspace, and its packed form for the kernels."""
        if not hasattr(self._threads, "workspace"):
            self.complete(work := self._new_workspace(REPLICAS_AT_ONCE[self.variant]))
            self._threads.workspace = work, Packed(work)
        return self._threads.workspace

    def _new_workspace(self, lanes: int) -> Workspace:
        words = aligned_zeros(4 * draws.STREAM_WORDS * max(lanes, WIDTH)).view(np.uint64)
        return Workspace(
            records.addresses(self.routines, self.variant),
            self._neurons(lanes),
            self._law(lanes),
            self._frame(lanes),
            self._structure(lanes),
            records.Entries(),
            self._chunk(lanes),
            self._rule(),
            records.Streams(*words.reshape(2, -1), ziggurat.TABLE, in_lanes(lanes, 2 * WIDTH)),  # type: ignore[call-arg]
            records.Clock(lanes, in_lanes(lanes, 1), self.pausing, self.abandoned),
            self._row(lanes),
            records.Basis(),
            records.Axes(),
            records.Sets(records.Samples(), records.Samples()),
        )

    def _neurons(self, lanes: int) -> records.Neurons:
        problem, kept = self.experiment.problem, method_of(self.experiment.rule)
        width, pitch = problem.student.width, self.coordinates * lanes
        return records.Neurons(
            width,
            problem.student.outputs,
            problem.d,
            pitch,
            length=pitch,
            activation=self._calls[0],
            vectors=in_lanes(lanes, 1 + kept, width, self.coordinates),
            gradient=in_lanes(lanes, width * (not self._gradient_is_sample), self.coordinates),
            top=in_lanes(lanes, 4, problem.student.outputs + 1, width),
            norms=in_lanes(lanes, width),
            size=in_lanes(lanes, 1),
        )

    def _law(self, lanes: int) -> records.Law:
        distribution = self.experiment.problem.distribution
        lam, readout = distribution.lam, distribution.teacher and distribution.teacher.readout
        return records.Law(
            distribution.rank,
            distribution.frame_axes,
            len(lam),
            np.ascontiguousarray(distribution.spikes),
            stretch(lam),
            shrinks=-lam / (1 + lam),
            teacher=self._calls[2],
            committee=bool(readout),
            readout=np.array(readout or (), float),
            fields=in_lanes(lanes, 2, distribution.rank, self.chunk_size),
            values=in_lanes(lanes, 2, distribution.rank, self.chunk_size),
            noise=noise_std(distribution),
            noise_dof=noise_dof(distribution, 0.0),
        )

    def _frame(self, lanes: int) -> records.Frame:
        space, width = self.space, self.experiment.problem.student.width
        places, spans = space.places()
        frame = records.Frame(named=len(places), places=places, blocks=len(spans), spans=spans)
        if space.frame is not None:
            columns = self.coordinates if space.whole else space.named_axes
            frame.length = columns * lanes
            frame.rows = _repeated(widened(space.frame, columns), lanes)
            frame.inside = in_lanes(lanes, space.frame_axes)
            frame.neurons = in_lanes(lanes, width, space.frame_axes)
        return frame

    def _structure(self, lanes: int) -> records.Structure:
        law, space = self.experiment.problem.distribution, self.space
        if not self._is_shaped:
            return records.Structure()
        extras = law.extra_normals + -law.extra_normals % (WIDTH if space.whole else 1)
        strengths = np.sqrt(law.lam) if law.blocks else stretch(law.lam)
        record = records.Structure(
            is_present=True,
            has_spectrum=bool(law.blocks),
            deviations=_repeated(np.sqrt(law.variances(space, self.coordinates)), lanes),
            pushes=np.ascontiguousarray(strengths[:, None] * law.spikes),
            extras_length=extras * lanes,
            extras=in_lanes(lanes, extras),
            shift=in_lanes(lanes, law.frame_axes),
        )
        if mixture := law.clusters:
            labels = 0 * mixture.scales if law.cluster_labels is None else law.cluster_labels
            record.cluster_count, record.thresholds = len(labels), mixture.thresholds()
            clusters = np.column_stack([mixture.scales, labels, mixture.means])
            record.clusters = np.ascontiguousarray(clusters)
            record.is_scaled = bool((mixture.scales != 1).any())
        if self.experiment.rule.precondition:
            scales, rows = law.inverse_covariance(space, self.coordinates)
            record.inverse_variances = _repeated(scales, lanes)
            record.corrections = _repeated(rows, lanes)
            record.correction_length = rows.shape[1] * lanes
        return record

    def _chunk(self, lanes: int) -> records.Chunk:
        problem, size = self.experiment.problem, self.chunk_size
        count = size * (1 if problem.objective.labelled else 2)
        samples = in_lanes(lanes, count, self.coordinates)
        rows = samples.ctypes.data + samples.strides[0] * np.arange(count, dtype=np.int64)
        of_neurons = "fields", "activations", "slopes", "factors"
        arrays = {name: in_lanes(lanes, count, problem.student.width) for name in of_neurons}
        for name in "labels", "outputs", "losses", "outer":
            arrays[name] = in_lanes(lanes, 2, size, problem.student.outputs)
        arrays["scales"] = _repeated(np.ones(size), lanes)
        labelled = problem.objective.labelled
        target = getattr(problem.objective, "other_target", 0.0)
        return records.Chunk(size, labelled, self._calls[1], target, samples, rows, **arrays)

    def _rule(self) -> records.Rule:
        rule = self.experiment.rule
        beta2, eps = rule.adam or (0.0, 0.0)
        flags = rule.spherical, rule.precondition, moves(rule.readout_sizes), moves(rule.bias_sizes)
        return records.Rule(
            rule.batch,
            rule.repeats,
            method_of(rule),
            *flags,
            self._gradient_is_sample,
            weight_decay=float(rule.weight_decay),
            beta1=float(rule.momentum),
            beta2=float(beta2),
            eps=float(eps),
            sizes=np.zeros((3, records.SIZES_AT_ONCE)),
        )

    def _row(self, lanes: int) -> records.Row:
        experiment, layout = self.experiment, self.experiment.layout
        known = {field.name for field in dataclasses.fields(records.Columns)}
        columns = records.Columns(**{k: v for k, v in layout.offsets().items() if k in known})
        spanned = experiment.problem.student.width * (columns.subspace_overlap >= 0)
        return records.Row(
            in_lanes(lanes, layout.columns),
            int(layout.first_measure),
            columns,
            0 if experiment.problem.distribution.table else experiment.signs,
            span=in_lanes(lanes, spanned, self.coordinates),
            cosines=in_lanes(lanes, 2, bool(spanned) * experiment.problem.distribution.rank**2),
            fields=self._fields(lanes) if columns.field_alignment >= 0 else records.Fields(),
        )

    def _fields(self, lanes: int) -> records.Fields:
        space = self.space
        variances, roots, goals = field_covariance(self.experiment.problem, space, self.coordinates)
        columns = self.coordinates if space.whole else space.named_axes
        rows = widened(np.vstack([goals, roots]), columns)
        return records.Fields(
            _repeated(variances, lanes),
            len(goals),
            len(rows),
            _repeated(rows, lanes),
            products=in_lanes(lanes, len(rows)),
            best=in_lanes(lanes, len(goals)),
        )

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        nobody, rule = np.zeros(0, np.int64), self.experiment.rule
        if self.experiment.problem.student.width * self.coordinates > _LARGE:
            self.least_work = max(self.copy_samples // (rule.batch * rule.repeats), 1)
        advance.prepare(self.workspace()[1].address, tracker, self.schedules, nobody, 0)

    def begin(self, start: Start, words: Words) -> dict[str, ArrayLike]:
        row = {"streams": words, "readout": start.readout, "bias": start.bias}
        shape = 2, self.experiment.problem.student.outputs + 1, len(start.bias)
        return row | ({"top_memory": np.zeros(shape)} if self._top_memory else {})

    def record_start(self, tracker: Tracker, state: Arrays, replica: int) -> None:
        self.run_kernel(tracker, state, np.array([replica]), np.zeros(1, np.int64))
        self.raise_callback_error()

    def shared_arrays(self, work: Workspace) -> Arrays:
        """Where the state that both engines have lies in the workspace."""
        top, lanes = work.neurons.top, work.clock.lanes
        streams = work.streams.words[: self.stream_words * lanes].reshape(-1, lanes)
        arrays = {"streams": streams, "readout": top[0, :-1].swapaxes(0, 1), "bias": top[0, -1]}
        return arrays | ({"top_memory": top[1:3]} if self._top_memory else {})


class ReducedEngine(NetworkEngine):
    stream_words = 2 * draws.STREAM_WORDS
    group = full_share = WIDTH
    copy_samples = 128

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._short, rule, self.space = short_vectors(experiment), experiment.rule, experiment.space
        self._size = self._short.held * self._short.capacity
        per_sample = 20_000 if self.calls_python else 30 + self._size
        self.first_work = 2_000_000 // (per_sample * rule.batch * rule.repeats)
        plain = not (rule.spherical or rule.momentum) and rule.repeats == 1
        self._looks_ahead = plain and self._gradient_is_sample and self.space.frame is None
        self.coordinates = self._short.capacity
        self.chunk_size = min(CHUNK, rule.batch + self._looks_ahead)
        self.routines += [reduced.draw_gaussian, reduced.draw_chunk]
        self.routines += [reduced.compress, reduced.reduced_step]
        if len(self.space.spare) > 1:
            self.routines.append(reduced.compress_blocks)
        if not self._short.keeps_samples:
            self.routines.append(reduced.add_unseen_gradient)
        if self._looks_ahead:
            self.routines.append(descent.descend_and_look_ahead)

    def complete(self, work: Workspace) -> None:
        short, width, lanes = self._short, work.neurons.width, work.clock.lanes
        columns = 0 if short.keeps_samples else width + 4 * CHUNK
        stride = len(self.space.spare)
        work.axes = records.Axes(
            held=short.held,
            capacity=short.capacity,
            longest=self.space.longest,
            stride=stride,
            spare=self.space.spare,
            gathered=in_lanes(lanes, short.held, short.capacity // stride if stride > 1 else 0),
            keeps_samples=short.keeps_samples,
            looks_ahead=self._looks_ahead,
            root=in_lanes(lanes, width, columns),
            root_pitch=columns * lanes,
            mirror=in_lanes(lanes, max(short.capacity, columns) + short.held),
        )

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        # One variant serves the whole run, since another would take as long again to compile.
        self.variant = records.LANES if replicas > ONE_BY_ONE_UP_TO else records.SCALARS
        more = REPLICAS_AT_ONCE[records.MORE_LANES]
        if replicas >= more * self.threads and self._size <= _TINY:
            self.variant, self.group, self.full_share = records.MORE_LANES, more, more
        super().prepare(tracker, replicas)

    def begin(self, start: Start, words: Words) -> dict[str, ArrayLike]:
        held = np.zeros((self._short.held, self._short.capacity))
        held[: len(start.weights), : start.weights.shape[1]] = start.weights
        frame, rest = np.split(held, [self.space.named_axes], axis=1)
        row = super().begin(start, words)
        return row | {"frame": frame, "rest": rest, "axes": self._short.compressed}

    def run_kernel(
        self, tracker: Tracker, state: Arrays, members: Integers, stops: Integers
    ) -> None:
        lanes = REPLICAS_AT_ONCE[self.variant]
        for cohort, stop in cohorts(tracker, members, stops):
            for first in range(0, len(cohort), lanes):
                self._run_group(tracker, state, cohort[first : first + lanes], stop)

    def _run_group(self, tracker: Tracker, state: Arrays, group: Integers, stop: int) -> None:
        """The kernel returns whenever a replica ends, so that its state is kept as it was then."""
        work, packed = self.workspace()
        lanes, named = work.clock.lanes, work.frame.named
        held = work.neurons.vectors.reshape(self._short.held, self._short.capacity, lanes)
        arrays = {"frame": held[:, :named], "rest": held[:, named:]} | self.shared_arrays(work)
        while len(group) and not self.pausing[0]:
            # Spare lanes shadow a real replica, and so stay finite for as long as it does.
            _load(arrays, state, group.take(range(lanes), mode="clip"))
            packed["axes.used"] = used = state["axes"][group[0]]
            packed["neurons.length"] = used * lanes
            advance(packed.address, tracker, self.schedules, group, stop)
            _store(arrays, state, group)
            state["axes"][group] = packed["axes.used"]
            group = group[(tracker.status[group] == LIVE) & (tracker.steps_done[group] < stop)]


class DenseEngine(NetworkEngine):
    stream_words = 2 * draws.STREAM_WORDS * WIDTH
    variant = records.COORDINATES
    copy_samples = 32

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        problem, rule = experiment.problem, experiment.rule
        self._size = experiment.source.size or 0
        self._is_drawn = isinstance(experiment.source, FiniteSet)
        self.space = experiment.space.as_whole
        self.coordinates = problem.d + -problem.d % ROW_PADDING
        self.chunk_size = CHUNK if self._size else min(CHUNK, rule.batch)
        self.routines += [dense.draw_fresh, dense.dense_step]
        if self._size:
            self.routines += [dense.take_from_set, dense.shuffle, dense.measure_set]
        if experiment.coordinates == "random":
            self.routines.append(descent.reflect)
        per_sample = problem.student.width * problem.d + (30_000 if self.calls_python else 50)
        if entries := problem.distribution.entries:
            self.routines.append(dense.draw_entries)
            if entries.is_mixed:
                per_sample += problem.d**2
        measured = self._size * (experiment.passage is not None)
        self.first_work = 1_000_000 // (per_sample * (rule.batch * rule.repeats + measured))

    def complete(self, work: Workspace) -> None:
        work.sets.train.size, work.sets.is_drawn = self._size, self._is_drawn
        if table := self.experiment.problem.distribution.table:
            work.sets.train, work.sets.test = map(self._stored, rows_of(table))
        if entries := self.experiment.problem.distribution.entries:
            work.entries = records.Entries(int(entries.shape), entries.dof, entries.is_mixed)
            if entries.is_mixed:
                work.entries.mixing = self._mixing_rows
                work.entries.unmixed = in_lanes(1, self.coordinates)
        if self.experiment.coordinates == "random":
            count, is_rotation = row_count(self.space), has_blocks(self.space)
            rows, scratch = (in_lanes(1, number, self.coordinates) for number in (count, 2))
            products = aligned_zeros(self.coordinates if is_rotation else (count + 1) * count)
            work.basis = records.Basis(count, is_rotation, rows, products, scratch)

    @functools.cached_property
    def _mixing_rows(self) -> Reals:
        return _repeated(widened(mixing(self.space.d).rows.T, self.coordinates), 1)

    def _stored(self, rows: Rows) -> records.Samples:
        size, labels = len(rows.padded), self.experiment.problem.distribution.encoded(rows.labels)
        known = np.zeros(size) if labels is None else labels
        return records.Samples(size, True, rows.padded, known)

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        # None of this is state: it follows from each replica's words, and only saves time.
        self._orders = np.empty((replicas, self._size), np.int64)
        self._epochs = np.full(replicas, -1)
        fits = 8 * replicas * self._size * self.coordinates <= CACHE_BYTES
        cached = replicas * (self._is_drawn and fits)
        self._sets = np.empty((cached, self._size, self.coordinates))
        self._labels = np.full((cached, self._size), np.nan)  # until the sample is drawn
        super().prepare(tracker, replicas)

    def set_rows(self, words: Words, first: int, count: int) -> Batch:
        (work, packed), features = self.workspace(), np.empty((count, self.coordinates))
        work.streams.words[: len(words)] = words
        dense.copy_of_set(packed.address, first, features, labels := np.empty(count))
        self.raise_callback_error()
        return Batch(features[:, : work.neurons.d], labels)

    def begin(self, start: Start, words: Words) -> dict[str, ArrayLike]:
        row = super().begin(start, words) | {"weights": start.weights}
        if kept := method_of(self.experiment.rule):
            row["memory"] = np.zeros((kept, *start.weights.shape))
        return row

    def run_kernel(
        self, tracker: Tracker, state: Arrays, members: Integers, stops: Integers
    ) -> None:
        work, packed = self.workspace()
        held = work.neurons.vectors[:, :, : work.neurons.d]
        arrays = {"weights": held[0]} | ({"memory": held[1:]} if len(held) > 1 else {})
        arrays |= self.shared_arrays(work)
        for replica, stop in zip(members.tolist(), stops.tolist(), strict=True):
            if self.pausing[0]:
                return
            _load(arrays | {"current": work.row.values}, state, alone := np.array([replica]))
            if basis := self.bases.of(state, replica):
                work.basis.rows[:, : work.neurons.d, 0] = basis.rows
                if not work.basis.is_rotation:
                    products = np.einsum("ki,li->kl", basis.rows, basis.rows)
                    work.basis.products[: products.size] = products.ravel()
            if self._size:
                packed["sets.order"] = self._orders[replica]
                packed["sets.epoch"] = self._epochs[replica]
            if len(self._sets):
                packed["sets.train.stored"], packed["sets.train.rows"] = True, self._sets[replica]
                packed["sets.train.labels"] = self._labels[replica]
            advance(packed.address, tracker, self.schedules, alone, stop)
            _store(arrays, state, alone)
            self._epochs[replica] = packed["sets.epoch"]
            if tracker.status[replica]:  # it may have left NaN beyond its d coordinates
                work.neurons.vectors[:] = 0.0


def _repeated(values: Reals, lanes: int) -> Reals:
    """The same in every lane."""
    copies = in_lanes(lanes, *values.shape)
    copies[...] = values[..., None]
    return copies


def _load(arrays: Arrays, state: Arrays, replicas: Integers) -> None:
    """Each of `arrays` has a last axis over the lanes."""
    for name, lanes in arrays.items():
        lanes[...] = state[name][replicas].reshape(len(replicas), -1).T.reshape(lanes.shape)


def _store(arrays: Arrays, state: Arrays, replicas: Integers) -> None:
    """The replicas are in the first lanes."""
    for name, lanes in arrays.items():
        rows = lanes.reshape(-1, lanes.shape[-1]).T[: len(replicas)]
        state[name][replicas] = rows.reshape(len(replicas), *state[name].shape[1:])
