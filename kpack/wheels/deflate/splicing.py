"""Find the input's deflate blocks that an edited binary can keep.

Nearly all of a library's host code is unchanged, in a few long runs, and the input wheel holds
it deflated already. Copying those blocks is faster than any deflater, and the result is nearly as
small as the best deflater's.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from kpack.io.data import Data
from kpack.wheels.compression import PIECE, deflate_piece
from kpack.wheels.deflate.blocks import history, likely_starts, matching_end
from kpack.wheels.deflate.inflation import WINDOW, Checkpoint, Inflation

# The search at each end of a run gives up after this many intervals between checkpoints, and
# leaves an interval after this many wrong guesses.
_MOST_INTERVALS = 16
_MOST_GUESSES = 4
# In a shorter run, the search would cost more than it saves.
_FEWEST_INTERVALS = 6
_SAMPLES = 3
# Blocks that are this much larger than newly deflated ones were compressed too weakly to keep.
_TOLERANCE = 1.03
# libdeflate's output is half a percent smaller than that of zlib, which makes most wheels. That is
# worth the time if a binary's unpacked size is at least this many times what is left to deflate.
_MINOR_WORK = 5
# It is not for a run that deflates by this ratio, as symbol names do: there is too little to gain.
_HIGH_RATIO = 8

# Two consecutive checkpoints.
_Interval = tuple[Checkpoint, Checkpoint]


class Inflated(Data):
    """A member's `content`, which knows the deflate `stream` that it came from."""

    __slots__ = ("_content", "checkpoints", "stream", "unpacked_size")

    def __init__(self, content: Data, stream: Data, checkpoints: Sequence[Checkpoint]) -> None:
        self._content, self.size = content, content.size
        self.stream, self.checkpoints = stream, checkpoints
        # The size with compressed bundles unpacked too. `unpack` sets it once they are known.
        self.unpacked_size = content.size

    def _fetch(self, offset: int, size: int) -> bytes:
        return self._content.read(offset, size)


class Splice(NamedTuple):
    """Blocks of the input that should inflate to bytes `start` to `end` of an edited file.

    They are found by guessing, so the caller must confirm them before it uses them.
    """

    start: int
    end: int
    blocks: Data  # an open stream


class _Run(NamedTuple):
    """A long range of an edited file that is unchanged from `source`."""

    source: Inflated
    shift: int  # how far it has moved
    intervals: list[_Interval]  # those that are entirely inside it


def find_splices(content: Data, level: int | None) -> Iterator[Splice]:
    """Yield the splices for `content` in order, except where deflating at `level` is better."""
    runs = list(_unchanged_runs(content))
    if level is not None:
        runs = [run for run in runs if not _is_worth_deflating(run, content)]
    if not runs or not _is_tight(runs, level):
        return
    for source, shift, intervals in runs:
        first = _block_start(source, intervals)
        last = _block_start(source, reversed(intervals))
        if first and last and first.plain < last.plain:
            blocks = source.stream.slice(first.packed, last.packed - first.packed)
            yield Splice(first.plain + shift, last.plain + shift, blocks)


def _unchanged_runs(content: Data) -> Iterator[_Run]:
    position = 0
    for source, offset, size in content.spans():
        if isinstance(source, Inflated):
            # The first block may refer back by a window, which must be unchanged too.
            low = bisect_left(source.checkpoints, offset + WINDOW, key=lambda point: point.plain)
            high = bisect_right(source.checkpoints, offset + size, key=lambda point: point.plain)
            intervals = list(pairwise(source.checkpoints[low:high]))
            if len(intervals) >= _FEWEST_INTERVALS:
                yield _Run(source, position - offset, intervals)
        position += size


def _is_worth_deflating(run: _Run, content: Data) -> bool:
    """Whether libdeflate's slightly smaller blocks are worth their time for `run` of `content`."""
    first, last = run.intervals[0][0], run.intervals[-1][1]
    is_minor_work = content.size * _MINOR_WORK <= run.source.unpacked_size
    is_tiny_already = (last.packed - first.packed) * _HIGH_RATIO <= last.plain - first.plain
    return is_minor_work and not is_tiny_already


def _is_tight(runs: Sequence[_Run], level: int | None) -> bool:
    """Whether the input is compressed about as well as at `level`, judging by samples of `runs`."""
    choices: list[tuple[Inflated, _Interval]] = []
    for run in runs:
        choices += [(run.source, interval) for interval in run.intervals]
    old_size = new_size = 0
    for number in range(1, _SAMPLES + 1):
        source, (before, after) = choices[len(choices) * number // (_SAMPLES + 1)]
        old_size += after.packed - before.packed
        for offset in range(before.plain, after.plain, PIECE):
            piece = source.slice(offset, min(PIECE, after.plain - offset))
            new_size += deflate_piece(piece, level).size
    return old_size <= new_size * _TOLERANCE


def _block_start(source: Inflated, intervals: Iterable[_Interval]) -> Checkpoint | None:
    """Find a block that starts on a byte boundary, as one in eight does, early in `intervals`."""
    for before, after in islice(intervals, _MOST_INTERVALS):
        packed = source.stream.slice(before.packed, after.packed - before.packed)
        for offset in islice(likely_starts(packed.head(packed.size)), _MOST_GUESSES):
            rest = packed.slice(offset)
            # Even a dummy history gives the right length, and so the block's offset in the content.
            length = sum(map(len, Inflation(rest, bytes(WINDOW)).chunks()))
            plain = after.plain - length
            if plain < before.plain:
                continue
            if matching_end(Inflation(rest, history(source, plain)), source, plain) == after.plain:
                return Checkpoint(before.packed + offset, plain)
    return None
