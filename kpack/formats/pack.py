"""Kernel packs, in the form that AMD's loader reads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

import msgpack

from kpack import limits
from kpack.errors import KpackError, located
from kpack.formats.bundle import CODE_OBJECT_CHUNK
from kpack.formats.compressed import USUAL_WINDOW_LOG, code_compressor, require_one_frame, unzstd
from kpack.formats.pack_contents import KERNEL_TYPE, PackTable, TableEntry, read_contents
from kpack.io.data import Data, Joined, Memory
from kpack.io.streams import CHUNK, Chunk

MAGIC = b"KPAK"
SUFFIX = ".kpack"
# The magic, the version, and the offset of the table of contents.
HEADER = Struct("<4sIQ48x")
ZSTD_SCHEME = "zstd-per-kernel"

_PLAIN_SCHEME = "none"
_VERSION = 1
_U32 = Struct("<I")


@dataclass(frozen=True, eq=False, slots=True)
class PackedCodeObject:
    """A code object as a pack stores it. Entries that hold the same one share an ordinal."""

    stored: Data  # a zstd frame if `compressed`, or else the code object itself
    size: int  # of the code object
    compressed: bool
    place: str = ""  # names the pack in errors

    def decode(self) -> Iterator[bytes]:
        """Yield the code object in chunks. It is known to be complete only after the last chunk."""
        size, stored = 0, self.stored
        with located(f"{self.place}: damaged pack: a kernel"):
            if stored.size <= CHUNK:
                # A frame is read in many small pieces, and each would open the wheel anew.
                stored = Memory(stored.head(stored.size))
            if self.compressed:
                require_one_frame(stored)
            for chunk in unzstd(stored) if self.compressed else stored.chunks():
                size += len(chunk)
                if size > self.size:
                    break
                yield chunk
            if size != self.size:
                raise KpackError(f"it does not have its {self.size:,} bytes")


@dataclass(frozen=True, eq=False)
class RocmPack:
    """One processor's code objects, for all the binaries of a wheel."""

    processor: str  # gfx_arch_family
    targets: tuple[str, ...]  # gfx_arches: the targets for which the loader looks no further
    kernels: Mapping[str, Mapping[str, PackedCodeObject]]  # by entry name, then by target
    group_name: str = ""  # as read from a file; the loader ignores it


def compress_kernel(chunks: Iterable[Chunk], size: int, level: int) -> Iterator[bytes]:
    """Compress a code object of `size` bytes into one zstd frame, at `level`."""
    with code_compressor(level, USUAL_WINDOW_LOG) as compressor:
        if size <= CODE_OBJECT_CHUNK:
            # In one call, zstd needs no copy of its own.
            pieces = list(chunks)
            yield compressor.compress(pieces[0] if len(pieces) == 1 else b"".join(pieces))
            return
        stream = compressor.compressobj(size)
        for chunk in chunks:
            yield stream.compress(chunk)
        yield stream.flush()


def write_pack(pack: RocmPack, group_name: str, compressed: bool) -> Data:
    """Build the file for `pack`. `compressed` says whether its kernels are zstd frames."""
    ordinals: dict[PackedCodeObject, int] = {}
    toc: dict[str, dict[str, object]] = {}
    for key, by_target in pack.kernels.items():
        toc[key] = {}
        for target, kernel in by_target.items():
            toc[key][target] = {
                "type": KERNEL_TYPE,
                "ordinal": ordinals.setdefault(kernel, len(ordinals)),
                "original_size": kernel.size,
            }
    size = sum(kernel.stored.size for kernel in ordinals)
    if compressed:
        size += _U32.size * (len(ordinals) + 1)
    with located(f"AMD's loader could not read the pack for {pack.processor}"):
        limits.enforce("its kernel count", len(ordinals), limits.PACK_KERNELS)
        limits.enforce("the size of its kernels", size, limits.PACK_KERNEL_BYTES)
    fields: dict[str, object] = {
        "format_version": _VERSION,
        "group_name": group_name,
        "gfx_arch_family": pack.processor,
        "gfx_arches": pack.targets,
        "compression_scheme": ZSTD_SCHEME if compressed else _PLAIN_SCHEME,
    }
    parts: list[Data | bytes] = []
    if compressed:
        parts.append(_U32.pack(len(ordinals)))
        for kernel in ordinals:
            parts += [_U32.pack(kernel.stored.size), kernel.stored]
        fields |= {"zstd_offset": HEADER.size, "zstd_size": size}
    else:
        blobs, offset = [], HEADER.size
        for kernel in ordinals:
            parts.append(kernel.stored)
            blobs.append({"offset": offset, "size": kernel.stored.size})
            offset += kernel.stored.size
        fields["blobs"] = blobs
    table = msgpack.packb({**fields, "toc": toc})
    with located(f"the pack for {pack.processor}"):
        limits.enforce("the size of its table of contents", len(table), limits.PACK_TOC_BYTES)
        limits.enforce("its number of entries", sum(map(len, toc.values())), limits.PACK_ENTRIES)
        limits.enforce("its number of targets", len(pack.targets), limits.PACK_TARGETS)
    return Joined([HEADER.pack(MAGIC, _VERSION, HEADER.size + size), *parts, table])


def read_pack(data: Data, place: str) -> RocmPack:
    """Read the pack in `data`; raise if AMD's loader would refuse it. `place` goes into errors."""
    with located(f"{place}: damaged pack"):
        layout = read_layout(data)
        contents = layout.contents
        compressed = contents.texts["compression_scheme"] == ZSTD_SCHEME
        shared: dict[TableEntry, PackedCodeObject] = {}
        kernels: dict[str, dict[str, PackedCodeObject]] = {}
        # Drop each listing once it is used, so that it and `kernels` are not both in memory.
        for key in list(contents.listings):
            kernels[key] = {}
            for target, listing in contents.listings.pop(key).items():
                if listing.ordinal >= len(layout.kernels):
                    raise KpackError(f"'{key}' refers to kernel {listing.ordinal}, which it lacks")
                limits.enforce("a kernel's size", listing.size, limits.BUNDLE_BYTES)
                kernel = PackedCodeObject(
                    layout.kernels[listing.ordinal], listing.size, compressed, place
                )
                kernels[key][target] = shared.setdefault(listing, kernel)
    texts = contents.texts
    targets = tuple(contents.targets)
    return RocmPack(texts["gfx_arch_family"], targets, kernels, texts.get("group_name", ""))


class PackLayout(NamedTuple):
    """Where the parts of a pack are."""

    table_offset: int
    contents: PackTable
    kernels: Sequence[Data]  # as stored, by ordinal
    extents: Sequence[tuple[int, int]]  # the start and end of each run of bytes that they take


def read_layout(data: Data) -> PackLayout:
    """Read the header and the table of contents of `data`, and find its kernels."""
    magic, version, table_offset = data.unpack(HEADER)
    if (magic, version) != (MAGIC, _VERSION):
        raise KpackError("it is not a kernel pack of version 1")
    table = data.slice(table_offset)
    limits.enforce("the size of its table of contents", table.size, limits.PACK_TOC_BYTES)
    contents = read_contents(table.head(table.size))
    if (version := contents.numbers.get("format_version", _VERSION)) != _VERSION:
        raise KpackError(f"its table of contents is of version {version}, not 1")
    _require(contents, "compression_scheme", "gfx_arch_family", "gfx_arches", "toc")
    scheme = contents.texts["compression_scheme"]
    if scheme == _PLAIN_SCHEME:
        _require(contents, "blobs")
        kernels = [data.slice(offset, size) for offset, size in contents.blobs]
        extents = [(offset, offset + size) for offset, size in contents.blobs]
    elif scheme == ZSTD_SCHEME:
        _require(contents, "zstd_offset", "zstd_size")
        start, size = contents.numbers["zstd_offset"], contents.numbers["zstd_size"]
        kernels, used = _frames(data.slice(start, size))
        if used != size:
            raise KpackError(f"its kernels take {used:,} bytes, not the {size:,} that it states")
        extents = [(start, start + size)]
    else:
        raise KpackError(f"its compression scheme '{scheme}' is unknown")
    return PackLayout(table_offset, contents, kernels, extents)


def _require(contents: PackTable, *names: str) -> None:
    for name in names:
        if name not in contents.names:
            raise KpackError(f"its table of contents is malformed: it lacks '{name}'")


def _frames(part: Data) -> tuple[list[Data], int]:
    """Return the zstd frames in `part`, and the offset at which the last one ends."""
    (count,) = part.unpack(_U32)
    limits.enforce("the size of its kernels", part.size, limits.PACK_KERNEL_BYTES)
    limits.enforce("its kernel count", count, limits.PACK_KERNELS)
    frames, position = [], _U32.size
    for _ in range(count):
        (size,) = part.unpack(_U32, position)
        frames.append(part.slice(position + _U32.size, size))
        position += _U32.size + size
    return frames, position
