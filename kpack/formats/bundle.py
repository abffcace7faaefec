"""Clang's offload bundle: the code objects of one source file, one for each target."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from struct import Struct
from sys import intern
from typing import NamedTuple, TypeVar

import xxhash

from kpack import limits
from kpack.errors import KpackError, located
from kpack.formats import compressed
from kpack.formats.compressed import Envelope
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.io.buffers import Buffers
from kpack.io.data import Data, Joined, Memory, Zeros, align_up
from kpack.io.streams import Chunk

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
ALIGNMENT = 4096
# Nearly every code object is read in one piece.
CODE_OBJECT_CHUNK = 16 * limits.MIB
HOST_ID = "host-x86_64-unknown-linux-gnu-"
HIP_KINDS = ("hipv4", "hip", "hcc")

_HEADER = Struct("<24sQ")
_ENTRY = Struct("<QQQ")
_LONGEST_ID = 256

T = TypeVar("T")


class Entry(NamedTuple):
    """A row of a bundle's table."""

    id: str  # such as hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-
    offset: int  # of its code object, from the start of the raw bundle
    size: int

    @property
    def kind(self) -> str:
        """`host`, or one of `HIP_KINDS` for device code."""
        return self.id.partition("-")[0]

    @property
    def target(self) -> str:
        """The id after the kind and the triple, whose fourth field may be empty or missing."""
        rest = self.id.split("-", 4)[-1]
        environment, hyphen, target = rest.partition("-")
        return target if hyphen and not environment.startswith("gfx") else rest


@dataclass(frozen=True, eq=False)
class Bundle:
    """A bundle whose table has been read."""

    place: str  # names it in errors
    data: Data  # as it is stored in the binary
    entries: tuple[Entry, ...]  # in the table's order, including the host entry
    envelope: Envelope | None  # if it is compressed

    @cached_property
    def code_objects(self) -> dict[TargetId, Entry]:
        """The device entries, by target."""
        with located(self.place):
            return {parse_target_id(e.target): e for e in self.entries if e.kind != "host"}

    def stored(self, entry: Entry) -> Data:
        """Return the bytes of an entry of a plain bundle. An empty entry may have any offset."""
        return self.data.slice(entry.offset if entry.size else 0, entry.size)

    def extract(
        self,
        entries: Iterable[Entry],
        consume: Callable[[Iterator[Chunk], int], T],
        buffers: Buffers,
    ) -> dict[Entry, T]:
        """Call `consume` for each entry, and return the results. Shared bytes are consumed once.

        `consume` gets a code object's chunks, none of which it may keep, and its size.
        `buffers` lends the memory in which a compressed bundle is decoded.
        """
        wanted = list(entries)
        by_span = {(entry.offset, entry.size): entry for entry in wanted}
        done = {}
        with located(self.place):
            stream = _Forward(self.envelope.decode(buffers)) if self.envelope else None
            for (offset, size), entry in sorted(by_span.items()):
                if stream:
                    chunks = stream.take(offset, size)
                else:
                    chunks = self.stored(entry).chunks(CODE_OBJECT_CHUNK)
                done[offset, size] = consume(chunks, size)
            if stream:
                stream.finish()
        return {entry: done[entry.offset, entry.size] for entry in wanted}


class _Forward:
    """Reads ranges, in rising order, from a stream of chunks."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks, self._start = chunks, 0
        self._chunk: Chunk = b""

    def take(self, offset: int, size: int) -> Iterator[Chunk]:
        end = offset + size
        while offset < end:
            while offset >= self._start + len(self._chunk):
                self._start += len(self._chunk)
                self._chunk = next(self._chunks)
            piece = self._chunk[offset - self._start : end - self._start]
            offset += len(piece)
            yield piece

    def finish(self) -> None:
        """Read the rest, so that the stream checks its size and hash."""
        for _ in self._chunks:
            pass


def read_bundle(data: Data, place: str) -> Bundle:
    """Read the bundle at the start of `data`, which may be longer. `place` names it in errors."""
    with located(place):
        if data.head(4) != compressed.MAGIC:
            entries, size = read_entries(data, data.size)
            limits.enforce("its size", size, limits.BUNDLE_BYTES)
            return Bundle(place, data.slice(0, size), entries, None)
        envelope = compressed.read_envelope(data)
        longest_table = _HEADER.size + limits.BUNDLE_ENTRIES * (_ENTRY.size + _LONGEST_ID)
        start = envelope.head(longest_table)
        entries, _ = read_entries(Memory(start), envelope.raw_size)
        return Bundle(place, data.slice(0, envelope.size), entries, envelope)


def read_entries(data: Data, room: int) -> tuple[tuple[Entry, ...], int]:
    """Return the entries at the start of `data`, and the bundle's size, which must fit `room`."""
    if data.head(len(MAGIC)) != MAGIC:
        raise KpackError("it does not start as an offload bundle does")
    count = data.unpack(_HEADER)[1]
    limits.enforce("its entry count", count, limits.BUNDLE_ENTRIES)
    entries, position = [], _HEADER.size
    for _ in range(count):
        offset, size, length = data.unpack(_ENTRY, position)
        limits.enforce("the length of an entry's id", length, _LONGEST_ID)
        name = intern(data.read(position + _ENTRY.size, length).decode("latin-1"))
        entries.append(Entry(name, offset, size))
        position += _ENTRY.size + length
    filled = [entry for entry in entries if entry.size]
    for entry in filled:
        if entry.offset < position or entry.offset + entry.size > room:
            raise KpackError(
                f"entry '{entry.id}' ({entry.size:,} bytes at offset {entry.offset:#x})"
                " points outside the bundle's code"
            )
    spans = sorted({(entry.offset, entry.offset + entry.size) for entry in filled})
    for (_, end), (start, _) in pairwise(spans):
        if start < end:
            raise KpackError(f"two entries overlap at offset {start:#x}")
    return tuple(entries), spans[-1][1] if spans else position


def table_size(code_objects: Sequence[tuple[str, Data]]) -> int:
    """Return the size of the header and table for a bundle of these (id, code object) pairs."""
    return _HEADER.size + sum(_ENTRY.size + len(name) for name, _ in code_objects)


def write_bundle(code_objects: Sequence[tuple[str, Data]]) -> Data:
    """Build a plain bundle of (id, code object) pairs. Ids with the same `Data` share its bytes."""
    entries = []
    end = table_size(code_objects)
    parts: list[Data] = []
    offsets: dict[Data, int] = {}
    for name, code in code_objects:
        if code not in offsets:
            offsets[code] = align_up(end, ALIGNMENT)
            parts += [Zeros(offsets[code] - end), code]
            end = offsets[code] + code.size
        entries.append(Entry(name, offsets[code], code.size))
    return Joined([encode_table(entries), *parts])


def encode_table(entries: Sequence[Entry]) -> bytes:
    """Return the start of a plain bundle: its header, and its table of `entries`."""
    rows = [
        _ENTRY.pack(*entry[1:], len(entry.id)) + entry.id.encode("latin-1") for entry in entries
    ]
    return b"".join([_HEADER.pack(MAGIC, len(entries)), *rows])


def quick_hash(content: Data) -> bytes:
    """Hash device code. This guards against accidents, not forgery."""
    # SHA-256 would add an eighth to a split's time.
    digest = xxhash.xxh3_128()
    for chunk in content.chunks():
        digest.update(chunk)
    return digest.digest()
