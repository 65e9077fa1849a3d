"""Sums over the coordinates of vectors. Equal rows get equal bits, so equal neurons stay equal."""

from ..._compile.draws import STREAM_WORDS
from ..._compile.jit import inline
from ..._compile.records import RandomWords
from ..._compile.simd import Lanes, Pointer, fma, load, narrowed, shifted, store, summed, width
from ..._compile.ziggurat import fill_normals
from .workspace import Workspace, kinds, routine


@inline
def dot(like: Lanes, axis: Lanes, x: Pointer, y: Pointer, length: int) -> Lanes:
    step, even, odd = width(axis), axis, axis
    if width(like) == step:  # the replicas' sums already keep the processor busy
        for i in range(0, length, step):
            even = fma(load(axis, x, i), load(axis, y, i), even)
        return summed(like, even)
    for i in range(0, length - step, 2 * step):
        even = fma(load(axis, x, i), load(axis, y, i), even)
        odd = fma(load(axis, x, i + step), load(axis, y, i + step), odd)
    if length & step:
        even = fma(load(axis, x, length - step), load(axis, y, length - step), even)
    return summed(like, even + odd)


@routine
def dots(
    work: Workspace, rows: Pointer, pitch: int, count: int, y: Pointer, length: int, out: Pointer
) -> None:
    """Write to `out` the dot product of y with each of `count` rows."""
    like, axis = kinds(work)
    lanes, narrow_like, narrow_axis = width(like), narrowed(like), narrowed(axis)
    if count < 4:
        for row in range(count):
            store(out, row * lanes, dot(like, axis, shifted(rows, row * pitch), y, length))
        return
    for block in range(0, count, 4):
        first = min(block, count - 4)  # the last block overlaps the one before
        x = shifted(rows, first * pitch)
        for lane in range(0, lanes, width(narrow_like)):
            a = b = c = d = narrow_axis
            for i in range(lane, length, width(axis)):
                shared = load(narrow_axis, y, i)
                a = fma(load(narrow_axis, x, i), shared, a)
                b = fma(load(narrow_axis, x, i + pitch), shared, b)
                c = fma(load(narrow_axis, x, i + 2 * pitch), shared, c)
                d = fma(load(narrow_axis, x, i + 3 * pitch), shared, d)
            sums = shifted(out, first * lanes + lane)
            store(sums, 0, summed(narrow_like, a))
            store(sums, lanes, summed(narrow_like, b))
            store(sums, 2 * lanes, summed(narrow_like, c))
            store(sums, 3 * lanes, summed(narrow_like, d))


@inline
def add_multiple(axis: Lanes, x: Pointer, factor: Lanes, y: Pointer, length: int) -> None:
    for i in range(0, length, width(axis)):
        store(x, i, fma(factor, load(axis, y, i), load(axis, x, i)))


@inline
def clear(axis: Lanes, x: Pointer, first: int, stop: int) -> None:
    for i in range(first, stop, width(axis)):
        store(x, i, axis)


@inline
def copy(axis: Lanes, x: Pointer, source: Pointer, length: int) -> None:
    for i in range(0, length, width(axis)):
        store(x, i, load(axis, source, i))


@inline
def sample(work: Workspace, number: int) -> Pointer:
    """One of the chunk's rows, wherever it is stored."""
    return work.chunk.rows[number]


@inline
def along_spike(like: Lanes, work: Workspace, x: Pointer, spike: int) -> Lanes:
    total, coordinates = like, shifted(work.law.spikes, spike * work.law.frame_axes)
    for i in range(work.law.frame_axes):
        total = fma(coordinates[i], load(like, x, i * width(like)), total)
    return total


@inline
def scale_along_spikes(like: Lanes, work: Workspace, x: Pointer, growths: Pointer) -> None:
    for spike in range(work.law.spike_count):
        push = growths[spike] * along_spike(like, work, x, spike)
        coordinates = shifted(work.law.spikes, spike * work.law.frame_axes)
        for i in range(work.law.frame_axes):
            store(x, i * width(like), fma(coordinates[i], push, load(like, x, i * width(like))))


@routine
def normals(work: Workspace, out: Pointer, length: int, words: RandomWords) -> None:
    fill_normals(kinds(work)[1], out, length, words, work.streams.normal_table)


@inline
def copy_words(work: Workspace, source: RandomWords, target: RandomWords) -> None:
    axis = kinds(work)[1]
    for i in range(0, 2 * STREAM_WORDS * width(axis), width(axis)):
        store(target, i, load(axis, source, i))
