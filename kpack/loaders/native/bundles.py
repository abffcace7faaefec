"""Divide each fat bundle into one bundle for each group of GPUs.

A group's code objects are compressed as one stream, so what they have in common is stored once.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain

import xxhash

from kpack.formats.bundle import ALIGNMENT, CODE_OBJECT_CHUNK, Bundle, Entry
from kpack.formats.bundle_pack import (
    BundleLayout,
    StoredBundle,
    compressed_bundle,
    lay_out,
    plain_bundle,
)
from kpack.formats.code_objects import map_code_objects
from kpack.formats.compressed import USUAL_WINDOW_LOG, code_compressor
from kpack.io.buffers import Buffers
from kpack.io.data import Data, Joined, OpenFile
from kpack.io.scratch import Scratch
from kpack.io.streams import CHUNK, Chunk
from kpack.io.workers import Workers
from kpack.limits import MIB

# From this size on, a code object is too far from the next for zstd's usual search.
_LARGE_OBJECT_BYTES = 8 * MIB
# 128 MiB: the most that zstd's streaming decoders accept by default.
_LARGEST_WINDOW_LOG = 27

# Some of a fat bundle's entries, and the zstd level for them: 0 for a plain bundle.
BundlePart = tuple[Bundle, tuple[Entry, ...], int]
# A new bundle's layout, and the function that takes its code.
_Sink = tuple[BundleLayout, Callable[[Chunk], object]]


def store_bundles(
    parts: Sequence[BundlePart], workers: Workers, scratch: Scratch
) -> dict[BundlePart, StoredBundle]:
    """Build a bundle from each of `parts`. A plain bundle may still read from the fat binary."""
    layouts = {part: lay_out(part[1]) for part in parts}
    plain = {part: layout for part, layout in layouts.items() if not part[2]}
    compressed = {part: layout for part, layout in layouts.items() if part[2]}
    return _plain(plain, workers, scratch) | _compressed(compressed, workers, scratch)


def _plain(
    layouts: Mapping[BundlePart, BundleLayout], workers: Workers, scratch: Scratch
) -> dict[BundlePart, StoredBundle]:
    enveloped = []
    for (bundle, _, _), layout in layouts.items():
        if bundle.envelope:
            enveloped += [(bundle, entry) for entry in layout.sources]
    unpacked = map_code_objects(enveloped, lambda chunks, _: scratch.store(chunks), workers)
    stored = {}
    for part, layout in layouts.items():
        bundle = part[0]
        code = [unpacked.get((bundle, entry)) or bundle.stored(entry) for entry in layout.sources]
        stored[part] = plain_bundle(layout, code)
    return stored


def _compressed(
    layouts: Mapping[BundlePart, BundleLayout], workers: Workers, scratch: Scratch
) -> dict[BundlePart, StoredBundle]:
    # A compressed bundle is one stream, so one task makes all of its parts.
    tasks: dict[Bundle | BundlePart, list[BundlePart]] = {}
    for part in layouts:
        tasks.setdefault(part[0] if part[0].envelope else part, []).append(part)
    buffers = Buffers()

    def run(task: Bundle | BundlePart) -> dict[BundlePart, StoredBundle]:
        bundle = tasks[task][0][0]
        frames = {part: _Frame(layouts[part], part[2], scratch) for part in tasks[task]}
        with ExitStack() as spools:
            # A large window waits until the decoder has given back its own.
            waiting = {
                frame: OpenFile(spools.enter_context(scratch.new_file()))
                for frame in frames.values()
                if bundle.envelope and _window_log(frame.layout) > USUAL_WINDOW_LOG
            }
            sinks = [
                (frame.layout, waiting[frame].append if frame in waiting else frame.add)
                for frame in frames.values()
            ]
            _fill(bundle, sinks, buffers, workers)
            for frame, spool in waiting.items():
                for chunk in spool.chunks():
                    frame.add(chunk)
        return {part: frame.bundle() for part, frame in frames.items()}

    def size(task: Bundle | BundlePart) -> int:
        return sum(layouts[part].code_size for part in tasks[task])

    def memory(task: Bundle | BundlePart) -> int:
        own = [layouts[part] for part in tasks[task]]
        window = max(min(layout.code_size, 1 << _window_log(layout)) for layout in own)
        bundle = tasks[task][0][0]
        if bundle.envelope:
            decoding = bundle.envelope.memory + min(window, 1 << USUAL_WINDOW_LOG)
            return max(decoding, window)
        return window + min(own[0].code_size, CODE_OBJECT_CHUNK)

    stored: dict[BundlePart, StoredBundle] = {}
    for made in workers.map(run, tasks, size, memory).values():
        stored |= made
    return stored


def _fill(bundle: Bundle, sinks: Sequence[_Sink], buffers: Buffers, workers: Workers) -> None:
    """Extract the code objects from `bundle`, and feed each to the `sinks` that need it."""
    takers: dict[tuple[int, int], list[Callable[[Chunk], object]]] = {}
    for layout, add in sinks:
        for entry in layout.sources:
            takers.setdefault((entry.offset, entry.size), []).append(add)
    # `extract` delivers the code objects in this order.
    in_turn = (takers[span] for span in sorted(takers))

    def feed(chunks: Iterator[Chunk], size: int) -> None:
        own = next(in_turn)
        for chunk in chain(workers.counted(chunks), [bytes(-size % ALIGNMENT)]):
            for add in own:
                add(chunk)

    bundle.extract([entry for layout, _ in sinks for entry in layout.sources], feed, buffers)


def _window_log(layout: BundleLayout) -> int:
    """Choose a zstd window in which each code object can refer to all of the previous one."""
    reachable = (
        entry.size for entry in layout.sources[:-1] if entry.size < 1 << _LARGEST_WINDOW_LOG
    )
    longest = max(reachable, default=0)
    if longest < _LARGE_OBJECT_BYTES:
        return USUAL_WINDOW_LOG
    return min(
        max((longest + longest // 4).bit_length(), USUAL_WINDOW_LOG + 1), _LARGEST_WINDOW_LOG
    )


class _Frame:
    """The zstd frame of one bundle's code. It takes memory only while it is being written."""

    def __init__(self, layout: BundleLayout, level: int, scratch: Scratch) -> None:
        self.layout, self._scratch = layout, scratch
        self._digest = xxhash.xxh3_64(layout.table)
        self._stored: list[Data] = []
        self._writer = self._write(level)
        self._is_started = False

    def add(self, chunk: Chunk) -> None:
        if not self._is_started:
            self._is_started = True
            next(self._writer)
        if chunk:
            self._writer.send(chunk)

    def _write(self, level: int) -> Generator[None, Chunk, None]:
        # The compressor lives in a generator of its own, whose end frees it.
        yield from self._compress(level)
        yield

    def _compress(self, level: int) -> Generator[None, Chunk, None]:
        left, pending = self.layout.code_size, bytearray()
        with code_compressor(level, _window_log(self.layout)) as compressor:
            stream = compressor.compressobj(left)
            while left:
                chunk = yield
                left -= len(chunk)
                pending += stream.compress(chunk)
                if len(pending) >= CHUNK:
                    self._keep(pending)
            self._keep(pending + stream.flush())

    def _keep(self, pending: bytearray) -> None:
        self._digest.update(pending)
        self._stored.append(self._scratch.store([bytes(pending)]))
        pending.clear()

    def bundle(self) -> StoredBundle:
        self.add(b"")  # Starts the writer if the bundle has only empty entries.
        return compressed_bundle(self.layout, Joined(self._stored), self._digest.digest())
