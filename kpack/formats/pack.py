"""Kernel packs, in the form that AMD's loader reads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

import msgpack

from kpack import limits
from kpack.errors import KpackError, located
from kpack.formats.bundle import CODE_OBJECT_CHUNK
from kpack.formats.compressed import (
    USUAL_WINDOW_LOG,
    code_compressor,
    of_size,
    require_one_frame,
    streamed,
    unzstd,
)
from kpack.formats.pack_contents import KERNEL_TYPE, PackTable, TableEntry
from kpack.io.data import Data, Joined, Memory
from kpack.io.streams import CHUNK, Chunk

MAGIC = b"KPAK"
SUFFIX = ".kpack"
# The magic, the version, and the offset of the table of contents.
HEADER = Struct("<4sIQ48x")
ZSTD_SCHEME = "zstd-per-kernel"

_PLAIN_SCHEME = "none"
_OWN_FIELDS = {_PLAIN_SCHEME: ["blobs"], ZSTD_SCHEME: ["zstd_offset", "zstd_size"]}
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
        stored = self.stored
        with located(f"{self.place}: damaged pack: a kernel"):
            if stored.size <= CHUNK:
                # A frame is read in many small pieces, and each would open the wheel anew.
                stored = Memory(stored.head(stored.size))
            if self.compressed:
                require_one_frame(stored)
            yield from of_size(unzstd(stored) if self.compressed else stored.chunks(), self.size)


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
        else:
            yield from streamed(chunks, compressor.compressobj(size))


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
        fields = layout.contents.fields
        compressed = fields["compression_scheme"] == ZSTD_SCHEME
        shared: dict[TableEntry, PackedCodeObject] = {}
        kernels: dict[str, dict[str, PackedCodeObject]] = {}
        # Drop each listing once it is used, so that it and `kernels` are not both in memory.
        for key in list(fields["toc"]):
            kernels[key] = {}
            for target, listing in fields["toc"].pop(key).items():
                if listing.ordinal >= len(layout.kernels):
                    raise KpackError(f"'{key}' refers to kernel {listing.ordinal}, which it lacks")
                limits.enforce("a kernel's size", listing.size, limits.BUNDLE_BYTES)
                kernel = PackedCodeObject(
                    layout.kernels[listing.ordinal], listing.size, compressed, place
                )
                kernels[key][target] = shared.setdefault(listing, kernel)
    targets = tuple(fields["gfx_arches"])
    return RocmPack(fields["gfx_arch_family"], targets, kernels, fields.get("group_name", ""))


class PackLayout(NamedTuple):
    """Where the parts of a pack are."""

    table_offset: int
    contents: PackTable
    kernels: Sequence[Data]  # as stored, by ordinal
    extents: Sequence[tuple[int, int]]  # the offset and size of each run of bytes that they take


def read_layout(data: Data) -> PackLayout:
    """Read the header and the table of contents of `data`, and find its kernels."""
    magic, version, table_offset = data.unpack(HEADER)
    if (magic, version) != (MAGIC, _VERSION):
        raise KpackError("it is not a kernel pack of version 1")
    table = data.slice(table_offset)
    limits.enforce("the size of its table of contents", table.size, limits.PACK_TOC_BYTES)
    contents = PackTable(table.head(table.size))
    fields = contents.fields
    if (version := fields.get("format_version", _VERSION)) != _VERSION:
        raise KpackError(f"its table of contents is of version {version}, not 1")
    scheme = fields.get("compression_scheme", "")
    for name in needed_fields(scheme):
        if name not in fields:
            raise KpackError(f"its table of contents is malformed: it lacks '{name}'")
    if scheme == _PLAIN_SCHEME:
        extents = fields["blobs"]
        kernels = [data.slice(offset, size) for offset, size in extents]
    elif scheme == ZSTD_SCHEME:
        extents = [(fields["zstd_offset"], fields["zstd_size"])]
        kernels = _frames(data.slice(*extents[0]))
    else:
        raise KpackError(f"its compression scheme '{scheme}' is unknown")
    return PackLayout(table_offset, contents, kernels, extents)


def needed_fields(scheme: str) -> list[str]:
    """Return the fields of the table of contents without which AMD's loader refuses a pack."""
    common = ["compression_scheme", "gfx_arch_family", "gfx_arches", "toc"]
    return common + _OWN_FIELDS.get(scheme, [])


def _frames(part: Data) -> list[Data]:
    """Return the zstd frames that fill `part`."""
    (count,) = part.unpack(_U32)
    limits.enforce("the size of its kernels", part.size, limits.PACK_KERNEL_BYTES)
    limits.enforce("its kernel count", count, limits.PACK_KERNELS)
    frames, position = [], _U32.size
    for _ in range(count):
        (size,) = part.unpack(_U32, position)
        frames.append(part.slice(position + _U32.size, size))
        position += _U32.size + size
    if position != part.size:
        raise KpackError(f"its kernels take {position:,} bytes, not {part.size:,} as it states")
    return frames
