"""The samples that JAX is fed. Each is a function of its replica's words and its own number.

So there is no stream to save, a step can be taken again, and a finite set need not be stored.
"""

import math

import attrs
import numpy as np

from ..._compile import draws, ziggurat
from ..._compile.jit import Kernel, inline
from ..._compile.simd import Pointer, address, aligned_zeros, shifted
from ..._model.jax_model import JaxModel
from ..._model.problem import BaseModel, problem_of
from ..._model.source import Epochs
from ..._model.space import Space
from ..._model.teacher import noise_dof, noise_std
from ..._spec.arrays import Arrays, Integers, Reals, Words

SEED_WORDS = 6  # for the samples, and as many again for the Gaussians that come with them
_ODD = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@inline
def _mixed(word: np.uint64) -> np.uint64:
    """SplitMix64's finaliser. See Steele, Lea and Flood, "Fast Splittable Pseudorandom Number
    Generators", doi:10.1145/2660193.2660195.
    """
    word = (word ^ (word >> np.uint64(30))) * _FIRST
    word = (word ^ (word >> np.uint64(27))) * _SECOND
    return word ^ (word >> np.uint64(31))


@inline
def _chi_square(normal: float, dof: float, words: Pointer) -> float:
    if dof < 2:
        return normal * normal
    word, stream = draws.next_word(draws.open_stream(0.0, words, 0, 1))
    draws.close_stream(stream, words, 0, 1)
    shape, scale = draws.chi_square_constants(dof)
    value, sure = draws.propose_chi_square(normal, word, shape, scale)
    spare = shifted(words, draws.STREAM_WORDS)
    return value if sure else draws.settle_chi_square(normal, word, shape, scale, spare, 1)


@Kernel
def _fill(
    rows: Reals,
    extras: Reals,
    seeds: Words,
    numbers: Integers,
    levels: Integers,
    named: int,
    spare: Integers,
    squares: int,
    dof: float,
    table: Reals,
    scratch: Words,
) -> None:
    """For each sample, standard normal `rows` in Bartlett's triangle from its level on.

    `numbers` and `levels` are over steps, replicas and the batch. The `extras` are normals, but for
    the last `squares` of them, which are chi-square.
    """
    words, layers, sample = address(scratch), address(table), 0
    count, length, blocks, more = rows.shape[1], rows.shape[2], len(spare), extras.shape[1]
    least = length
    for block in range(blocks):
        least = min(least, spare[block])
    for step in range(numbers.shape[0]):
        for replica in range(numbers.shape[1]):
            for place in range(numbers.shape[2]):
                number = np.uint64(numbers[step, replica, place]) * _ODD
                for k in range(3):
                    words[k] = _mixed(seeds[replica, k] + number)
                    words[4 + k] = _mixed(seeds[replica, 3 + k] + number)
                words[3] = words[7] = 1
                for vector in range(count):
                    row = shifted(address(rows), (sample * count + vector) * length)
                    level = levels[step, replica, place] + vector
                    first = named + level * blocks
                    ziggurat.fill_normals(0.0, row, min(first + blocks, length), words, layers)
                    for block in range(blocks if first < length else 0):
                        if level < spare[block]:
                            free = float(spare[block] - level)
                            square = _chi_square(row[first + block], free, words)
                            row[first + block] = math.sqrt(square)
                    for block in range(blocks if level >= least else 0):
                        for axis in range(named + min(spare[block], length) * blocks + block,
                                          length, blocks):  # fmt: skip
                            row[axis] = 0.0
                extra = shifted(address(extras), sample * more)
                ziggurat.fill_normals(0.0, extra, more, words, layers)
                for k in range(more - squares, more):
                    extra[k] = _chi_square(extra[k], dof, words)
                sample += 1


class Sampler:
    """Batches of a model on vectors of one length. Their arrays are over steps and replicas.

    With `sums`, features end after the named axes. For the rest, each sample has that many normal
    numbers, and each batch that many normal vectors.
    """

    def __init__(self, model: BaseModel, space: Space, length: int, sums: int = 0) -> None:
        self._model, self._space, self._length, self._sums = model, space, length, sums
        if sums:  # even whole vectors then name only the frame's axes
            self._space = attrs.evolve(space, whole=False)
        problem = problem_of(model)
        self._law, self._labelled = problem.distribution, problem.objective.labelled
        self._tokens = getattr(model, "tokens", None)
        self._epochs: dict[bytes, Epochs] = {}
        self._standard(np.zeros((0, SEED_WORDS), np.uint64), np.zeros((0, 0, 0), int), 0, 0)

    def _standard(
        self,
        seeds: Words,
        numbers: Integers,
        levels: Integers | int,
        count: int,
        more: int = 0,
        squares: int = 0,
        only_named: bool = False,
    ) -> tuple[Reals, Reals]:
        """`count` vectors and `more` numbers for each sample. A batch begins at `levels`."""
        space, size = self._space, numbers.size
        length = space.named_axes if only_named else self._length
        rows = aligned_zeros(size * count * length).reshape(size, count, length)
        extras = np.zeros((size, more))
        firsts = np.zeros(numbers.shape, int) + np.asarray(levels)[..., None]
        firsts += count * np.arange(numbers.shape[-1])
        spare = np.array([] if space.whole else space.spare, int)
        numbers, seeds = np.array(numbers, int, order="C"), np.array(seeds, order="C")
        dof, scratch = float(noise_dof(self._law, 0.0)), np.zeros(8, np.uint64)
        _fill(
            rows, extras, seeds, numbers, firsts, space.named_axes, spare, squares, dof,
            ziggurat.TABLE, scratch,
        )  # fmt: skip
        shape = numbers.shape
        return rows.reshape(*shape, count, length), extras.reshape(*shape, more)

    def samples(self, words: Words, numbers: Integers, levels: Integers | int = 0) -> Arrays:
        """The samples with these numbers, when that many levels are in use."""
        law, tokens = self._law, self._tokens or 1
        std, dof = noise_std(law), noise_dof(law, 0.0)
        per_token = law.extra_normals + bool(std) + bool(dof)
        seeds = words[:, :SEED_WORDS]
        counts = tokens, per_token * tokens, tokens * bool(dof)
        rows, extras = self._standard(seeds, numbers, levels, *counts, self._sums > 0)
        extras = extras.reshape(*numbers.shape, per_token, tokens).swapaxes(-1, -2)
        if law.clusters:  # the tokens of a sample share it
            extras[..., law.extra_normals - 1] = extras[..., :1, law.extra_normals - 1]
        sample = law.shaped(rows, extras[..., : law.extra_normals], self._space)
        batch: Arrays = {"features": sample.features, "latents": sample.latents[..., : law.rank]}
        if self._labelled:
            batch["labels"] = law.clean_labels(sample.latents, sample.cluster)
            if std:
                scale = np.sqrt((dof - 2) / extras[..., -1]) if dof else 1.0
                batch["labels"] = batch["labels"] + std * scale * extras[..., law.extra_normals]
        if sample.cluster is not None:
            batch["cluster"] = sample.cluster
        by_token = ["features", "latents"] if self._tokens else []
        if self._tokens and law.teacher:
            by_token.append("labels")
        return {k: v if k in by_token else v[:, :, :, 0] for k, v in batch.items()}

    def with_gaussians(
        self, batch: Arrays, words: Words, steps: Integers, levels: Integers | int
    ) -> Arrays:
        """Add the Gaussians, which are fresh at each step even if the samples are not."""
        if self._sums:
            return batch | self._beyond_named(batch, words[:, SEED_WORDS:], steps, levels)
        if not (isinstance(self._model, JaxModel) and self._model.gaussians):
            return batch
        size = batch["features"].shape[2]
        numbers = steps[..., None] * size + np.arange(size)
        seeds, beyond = words[:, SEED_WORDS : 2 * SEED_WORDS], levels + size * (self._tokens or 1)
        gaussians, _ = self._standard(seeds, numbers, beyond, self._model.gaussians)
        return batch | {"gaussians": gaussians}

    def _beyond_named(
        self, batch: Arrays, words: Words, steps: Integers, levels: Integers | int
    ) -> Arrays:
        draws, mixture = batch["features"].shape[:-1], self._law.clusters
        count = math.prod(draws[2:]) * self._sums
        seeds = words[:, :SEED_WORDS]
        sums, normals = self._standard(seeds, steps[..., None], levels, self._sums, count)
        scales = np.ones(draws)
        if mixture:
            scales *= mixture.scales[batch["cluster"]].reshape(*draws[:3], *[1] * len(draws[3:]))
        return {"normals": normals.reshape(*draws, -1), "scales": scales, "sums": sums[:, :, 0]}

    def of_set(self, words: Words, places: Integers, name: str = "train") -> Arrays:
        if not self._law.table:
            return self.samples(words, places)
        features, labels = self._law.table_sets[name]
        batch = {"features": features[places]}
        return batch | {"labels": labels[places]} if self._labelled else batch

    def batches(self, words: Words, steps: Integers, levels: Integers | int, size: int) -> Arrays:
        """The batches that these steps train on. An epoch's last one is filled up with repeats."""
        if self._law.set_size:
            by_replica = zip(words, steps.T, strict=True)
            places = [self._places(seeds, column, size) for seeds, column in by_replica]
            batch = self.of_set(words, np.stack(places, 1))
        else:
            batch = self.samples(words, steps[..., None] * size + np.arange(size), levels)
        return self.with_gaussians(batch, words, steps, levels)

    def _places(self, words: Words, steps: Integers, size: int) -> Integers:
        if (key := words.tobytes()) not in self._epochs:
            self._epochs[key] = Epochs(self._law.source, size, words)
        return self._epochs[key].places(steps)
