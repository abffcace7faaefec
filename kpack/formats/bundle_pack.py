"""The packs of kpack's own loader: one ready-made bundle for each wrapper of one binary.

loader/pack.c reads them too. It accepts every pack that `read_bundle_pack` accepts.

No byte of a pack is free. `read_bundle_pack` checks the header and each bundle's head, and
`pack_faults` the padding, the places and the digests. `verify` compares the entries' ids and their
code with the fat binary's. Only these are left: how zstd encoded a frame, the padding inside it,
and empty rows after the last wrapper's. The runtime sees none of them.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

import xxhash

from kpack import limits
from kpack.errors import KpackError, located
from kpack.formats import compressed
from kpack.formats.bundle import (
    ALIGNMENT,
    HOST_ID,
    Bundle,
    Entry,
    encode_table,
    quick_hash,
    read_entries,
)
from kpack.formats.compressed import BLOCK_HEADER_BYTES, WIDELY_READ, Envelope
from kpack.formats.marker import entry_name
from kpack.io.buffers import Buffers
from kpack.io.data import Data, Joined, Memory, Zeros, align_up
from kpack.io.streams import Chunk

MAGIC = b"KPBN"

_VERSION = 1
# The magic, the version, the number of rows, their CRC, the file's size and its identity.
_HEADER = Struct("<4sIIIQ32s")
# A bundle's offset and size, and the size and CRC of its head. All zeros if there is none.
_ROW = Struct("<QQII")
# The header of a compressed bundle, and the start of the zstd frame that holds its table.
_COMPRESSED_START = Struct("<4sHHII8s5sI")
_FRAME_WITH_SIZE = b"\x28\xb5\x2f\xfd\xa0"
_LAST_RUN_BLOCK = 3
_LARGEST_TABLE = 120_000


class BundleLayout(NamedTuple):
    """The layout of a bundle that is made from some entries of another bundle.

    Attributes:
        table: Its encoded header and entry table.
        sources: The entries whose bytes follow the table, each padded to a page.
        code_size: The total size of `sources`, with their padding.
    """

    table: bytes
    sources: tuple[Entry, ...]
    code_size: int


class StoredBundle(NamedTuple):
    """A bundle as a pack holds it. The `head` is all that comes before the padding and the code."""

    head: bytes
    body: Data


def _padded(table_size: int) -> int:
    return align_up(table_size + 1, ALIGNMENT)


def lay_out(entries: Sequence[Entry]) -> BundleLayout:
    """Plan a bundle of these device entries. Both the table and the code keep their old order."""
    host = Entry(HOST_ID, 0, 0)
    table_size = len(encode_table([host, *entries]))
    limits.enforce("the size of a bundle's entry table", table_size, _LARGEST_TABLE)
    start = end = _padded(table_size)
    sources = dict(sorted(((entry.offset, entry.size), entry) for entry in entries if entry.size))
    offsets = {}
    for offset, size in sources:
        offsets[offset, size] = end
        end += align_up(size, ALIGNMENT)
    moved = [entry._replace(offset=offsets.get(entry[1:], start)) for entry in (host, *entries)]
    return BundleLayout(encode_table(moved), tuple(sources.values()), end - start)


def plain_bundle(layout: BundleLayout, code_objects: Iterable[Data]) -> StoredBundle:
    """Build the bundle for `layout`, given the bytes of its sources."""
    parts: list[Data] = [Zeros(_padded(len(layout.table)) - len(layout.table))]
    for code in code_objects:
        parts += [code, Zeros(-code.size % ALIGNMENT)]
    return StoredBundle(layout.table, Joined(parts))


def compressed_bundle(layout: BundleLayout, frame: Data, digest: bytes) -> StoredBundle:
    """Build the bundle for `layout`, given one zstd frame of its padded sources.

    The table gets an uncompressed frame of its own, so that the loader can join bundles without a
    decoder. `digest` must be the hash of the table and the frame that `pack_faults` expects.
    """
    table, padded = layout.table, _padded(len(layout.table))
    raw_block = (len(table) << 3).to_bytes(BLOCK_HEADER_BYTES, "little")
    zeros = ((padded - len(table)) << 3 | _LAST_RUN_BLOCK).to_bytes(BLOCK_HEADER_BYTES, "little")
    blocks = raw_block + table + zeros + b"\0"
    sizes = (_COMPRESSED_START.size + len(blocks) + frame.size, padded + layout.code_size)
    limits.enforce("the size of one bundle in a pack", max(sizes), 0xFFFFFFFF)
    form = (compressed.MAGIC, WIDELY_READ.version, WIDELY_READ.method)
    start = _COMPRESSED_START.pack(*form, *sizes, digest, _FRAME_WITH_SIZE, padded)
    return StoredBundle(start + blocks, frame)


def write_bundle_pack(bundles: Sequence[StoredBundle | None]) -> tuple[Data, str]:
    """Return a pack of these bundles, one for each wrapper, and its identity (content hash)."""
    rows: dict[StoredBundle | None, bytes] = {None: bytes(_ROW.size)}
    parts: list[Data | bytes] = []
    end = _HEADER.size + _ROW.size * len(bundles)
    for bundle in bundles:
        if bundle is None or bundle in rows:
            continue
        # The runtime reads a plain bundle's code objects in place, so they must be aligned.
        start = end if bundle.head.startswith(compressed.MAGIC) else align_up(end, ALIGNMENT)
        size = len(bundle.head) + bundle.body.size
        rows[bundle] = _ROW.pack(start, size, len(bundle.head), zlib.crc32(bundle.head))
        parts += [Zeros(start - end), bundle.head, bundle.body]
        end = start + size
    table = b"".join(rows[bundle] for bundle in bundles)
    content = Joined([table, *parts])
    identity = quick_hash(content).hex()
    fields = (len(bundles), zlib.crc32(table), end, identity.encode())
    return Joined([_HEADER.pack(MAGIC, _VERSION, *fields), content]), identity


class PackedBundle(Bundle):
    """A bundle in a pack. Its `place` names the pack."""


class _TwoFrames(Envelope):
    """The envelope of a `PackedBundle`. Its `body` is the frame with the code."""

    def decode(self, buffers: Buffers) -> Iterator[Chunk]:
        compressed.require_one_frame(self.body)
        code_size = compressed.frame_header(self.body).content_size
        yield bytes(self.raw_size - code_size)  # stands for the table, which has been read
        yield from compressed.of_size(compressed.unzstd(self.body), code_size)


@dataclass(frozen=True, eq=False)
class BundlePack:
    """One binary's code for one group of GPUs.

    Attributes:
        identity: The hash of its content, as its header states it.
        kernels: The code objects, by entry name and then by target.
    """

    identity: str
    targets: tuple[str, ...]
    kernels: Mapping[str, Mapping[str, tuple[Bundle, Entry]]]


def read_bundle_pack(data: Data, place: str) -> BundlePack:
    """Read the pack in `data`. `place` names it in errors."""
    with located(f"{place}: damaged pack"):
        magic, version, count, crc, size, stated = data.unpack(_HEADER)
        if (magic, version) != (MAGIC, _VERSION):
            raise KpackError("it is not a pack of bundles of version 1")
        if size != data.size:
            raise KpackError(f"it has {data.size:,} bytes, not the {size:,} that it states")
        limits.enforce("its number of bundles", count, limits.WRAPPERS)
        table, identity = data.read(_HEADER.size, count * _ROW.size), stated.decode("latin-1")
        if zlib.crc32(table) != crc:
            raise KpackError("its table does not match its checksum")
        bundles: dict[tuple[int, ...], dict[str, tuple[Bundle, Entry]]] = {}
        kernels = {}
        for index, row in enumerate(_ROW.iter_unpack(table)):
            if any(row) and row not in bundles:
                bundle = _read_bundle(data.slice(*row[:2]), row[2], row[3], place)
                bundles[row] = {str(t): (bundle, entry) for t, entry in bundle.code_objects.items()}
            kernels[entry_name(identity, index)] = bundles.get(row, {})
    targets = dict.fromkeys(target for by_target in bundles.values() for target in by_target)
    return BundlePack(identity, tuple(targets), kernels)


def _read_bundle(whole: Data, head_size: int, head_crc: int, place: str) -> PackedBundle:
    limits.enforce("the size of a bundle's head", head_size, 2 * _LARGEST_TABLE)
    head, body = whole.read(0, head_size), whole.slice(head_size)
    if zlib.crc32(head) != head_crc:
        raise KpackError("a bundle's table does not match its checksum")
    is_compressed = head.startswith(compressed.MAGIC)
    table = head[_COMPRESSED_START.size + BLOCK_HEADER_BYTES :] if is_compressed else head
    entries, _ = read_entries(Memory(table), limits.BUNDLE_BYTES)
    # Only kpack writes these, so everything but the code follows from the entries.
    layout, envelope = lay_out(entries[1:]), None
    raw_size = _padded(len(layout.table)) + layout.code_size
    is_right = (head, whole.size) == (layout.table, raw_size)
    if is_compressed:
        digest = _COMPRESSED_START.unpack_from(head)[5]
        is_right = head == compressed_bundle(layout, body, digest).head
        frame = compressed.frame_header(body)
        is_right = is_right and frame.content_size == layout.code_size
        window = min(raw_size - 1, frame.window_size)
        envelope = _TwoFrames(WIDELY_READ, body, whole.size, raw_size, digest, window)
    if not is_right:
        raise KpackError("a bundle is not laid out as kpack writes it")
    return PackedBundle(place, whole, entries, envelope)


def has_its_identity(data: Data, pack: BundlePack) -> bool:
    """Whether `data`, the bytes of `pack`, has the hash that the pack's header states."""
    return quick_hash(data.slice(_HEADER.size)).hex() == pack.identity


def pack_faults(data: Data, pack: BundlePack) -> Iterator[str]:
    """Yield a message for what kpack would not write, but `read_bundle_pack` accepts in `data`."""
    if not has_its_identity(data, pack):
        yield "its content does not have the hash in its header"
        return
    table = data.read(_HEADER.size, len(pack.kernels) * _ROW.size)
    end = _HEADER.size + len(table)
    for start, size, head_size, crc in filter(any, dict.fromkeys(_ROW.iter_unpack(table))):
        bundle = _read_bundle(data.slice(start, size), head_size, crc, "")
        if start != (end if bundle.envelope else align_up(end, ALIGNMENT)):
            yield f"the bundle at offset {start:#x} is not where kpack puts it"
            return
        padding = [data.slice(end, start - end), *_padding_of(bundle, head_size)]
        if not all(gap.is_zero() for gap in padding):
            yield f"the padding of the bundle at offset {start:#x} is not zero"
        if bundle.envelope and bundle.envelope.digest != _digest(bundle, bundle.envelope.body):
            yield f"the bundle at offset {start:#x} has the wrong digest in its header"
        end = start + size
    if end != data.size:
        yield f"nothing refers to the bytes from offset {end:#x} on"


def _padding_of(bundle: Bundle, head_size: int) -> Iterator[Data]:
    if bundle.envelope is None:
        ends = {head_size, *(entry.offset + entry.size for entry in bundle.entries if entry.size)}
        for end in ends:
            stop = _padded(end) if end == head_size else align_up(end, ALIGNMENT)
            yield bundle.data.slice(end, stop - end)


def _digest(bundle: Bundle, frame: Data) -> bytes:
    """Hash a compressed bundle. A runtime takes two bundles with one digest for the same one."""
    digest = xxhash.xxh3_64(encode_table(bundle.entries))
    for chunk in frame.chunks():
        digest.update(chunk)
    return digest.digest()
