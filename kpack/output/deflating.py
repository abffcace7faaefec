"""Deflate files on the thread pool, in pieces that do not depend on the number of threads."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future

from kpack.io.data import Data, Joined, Memory
from kpack.io.scratch import Scratch
from kpack.io.streams import gathered
from kpack.io.workers import Workers
from kpack.limits import MIB
from kpack.wheels.compression import PIECE, Levels, deflate_piece
from kpack.wheels.deflate.blocks import confirmed_end
from kpack.wheels.deflate.splicing import Splice, find_splices
from kpack.wheels.members import DEFLATED, Member

# The memory for libdeflate's own tables at its highest levels.
_DEFLATER_BYTES = 9 * MIB


class Deflater:
    """Deflates at `levels` on `workers`, and keeps the results in `scratch`."""

    def __init__(self, workers: Workers, scratch: Scratch, levels: Levels) -> None:
        self._workers, self._scratch, self._levels = workers, scratch, levels

    def start(self, content: Data) -> Callable[[], Data]:
        """Start deflating `content`. Returns a function that waits for the stream.

        The stream refers to scratch and to the input wheel, but not to `content`.
        """
        level = self._levels.deflate_level(content.size)
        splices = [] if self._levels.recompresses else list(find_splices(content, level))
        # Each splice is one long task, so these go first.
        confirmations = [self._workers.submit(self._confirm, content, s) for s in splices]
        gaps, position = [], 0
        for splice in splices:
            gaps.append(self._start_range(content, position, splice.start, level))
            position = splice.end
        tail = self._start_range(content, position, content.size, level, ends_stream=True)

        def finish() -> Data:
            parts: list[Data] = []
            for gap, splice, confirmation in zip(gaps, splices, confirmations, strict=True):
                parts += _results(gap)
                if confirmation.result():
                    parts.append(splice.blocks)
                else:
                    parts += _results(self._start_range(content, splice.start, splice.end, level))
            return Joined([*parts, *_results(tail)])

        return finish

    def _confirm(self, content: Data, splice: Splice) -> bool:
        """Whether all of `splice` inflates to the bytes of `content` that it stands for."""
        if confirmed_end(splice.blocks, content, splice.start) != splice.end:
            return False
        self._workers.advance(splice.end - splice.start)
        return True

    def _start_range(
        self, content: Data, start: int, end: int, level: int | None, ends_stream: bool = False
    ) -> list[Future[Data]]:
        # Even an empty range has a piece, since that may have to end the stream.
        offsets = range(start, end, PIECE) or [start]
        pieces = []
        for offset in offsets:
            piece = content.slice(offset, min(PIECE, end - offset))
            is_last = ends_stream and offset == offsets[-1]
            pieces.append(self._workers.submit(self._deflate, piece, level, is_last))
        return pieces

    def _deflate(self, piece: Data, level: int | None, is_last: bool) -> Data:
        with self._workers.memory(_memory_for(piece.size)):
            packed = deflate_piece(piece, level, is_last)
            self._workers.advance(piece.size)
            return self._scratch.store(packed.chunks())

    def recompressed(self, members: Sequence[Member]) -> list[Member]:
        """Deflate `members` again, keeping the smaller form of each. The order may change."""
        self._workers.begin("recompressing", sum(member.size for member in members))
        large = [member for member in members if member.size > PIECE]
        small = [member for member in members if member.size <= PIECE]
        started = self._start_large(large)
        by_member = self._workers.map(
            self._recompress_small, small, lambda m: m.size, lambda m: _memory_for(m.size)
        )
        done = list(by_member.values())
        for member, pieces in zip(large, started, strict=True):
            done.append(_smaller(member, Joined(_results(pieces))))
        return done

    def _recompress_small(self, member: Member) -> Member:
        packed = deflate_piece(Joined(member.chunks()), self._levels.small_files)
        self._workers.advance(member.size)
        return _smaller(member, self._scratch.store(packed.chunks()))

    def _start_large(self, members: Sequence[Member]) -> list[list[Future[Data]]]:
        """Submit each member's pieces. This thread inflates them, just ahead of the pool."""
        started: list[list[Future[Data]]] = []
        running: deque[Future[Data]] = deque()
        for member in members:
            started.append([])
            left = member.size
            for piece in map(Memory, gathered(member.chunks(), PIECE)):
                left -= piece.size
                level, is_last = self._levels.large_files, left == 0
                running.append(self._workers.submit(self._deflate, piece, level, is_last))
                started[-1].append(running[-1])
                if len(running) > self._workers.jobs:
                    running.popleft().result()
        return started


def _memory_for(size: int) -> int:
    """Estimate the memory for a piece, libdeflate's output, and the copy of it that is kept."""
    return 3 * size + _DEFLATER_BYTES


def _results(futures: Iterable[Future[Data]]) -> list[Data]:
    return [future.result() for future in futures]


def _smaller(member: Member, stream: Data) -> Member:
    if stream.size >= member.stored.size:
        return member
    return member._replace(method=DEFLATED, stored=stream)
