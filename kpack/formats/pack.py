"""Kernel packs, in the form that AMD's loader reads."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from struct import Struct
from sys import intern
from typing import Any

import msgpack
import zstandard

from kpack import limits
from kpack.errors import KpackError, located
from kpack.formats.bundle import CODE_OBJECT_CHUNK
from kpack.formats.compressed import unzstd
from kpack.io.data import Data, Joined
from kpack.io.streams import Chunk

MAGIC = b"KPAK"
SUFFIX = ".kpack"

_HEADER = Struct("<4sIQ48x")
_U32 = Struct("<I")
_ZSTD_SCHEME = "zstd-per-kernel"
# GPU instructions take four bytes. So set, the usual level packs them tighter in the same time.
_TUNED_LEVEL, _TUNED = 3, {"min_match": 4, "hash_log": 18, "chain_log": 14}
_per_thread = threading.local()


@dataclass(frozen=True, eq=False, slots=True)
class Kernel:
    """A code object as a pack stores it. Entries that hold one `Kernel` share an ordinal."""

    stored: Data
    size: int
    compressed: bool
    place: str = ""

    def decode(self) -> Iterator[bytes]:
        size = 0
        with located(f"{self.place}: damaged pack: a kernel"):
            for chunk in unzstd(self.stored) if self.compressed else self.stored.chunks():
                size += len(chunk)
                if size > self.size:
                    break
                yield chunk
            if size != self.size:
                raise KpackError(f"it does not have its {self.size:,} bytes")


@dataclass(frozen=True, eq=False)
class Pack:
    processor: str
    targets: tuple[str, ...]
    kernels: Mapping[str, Mapping[str, Kernel]]  # by key, then by target

    def distinct_kernels(self) -> set[Kernel]:
        return {kernel for entries in self.kernels.values() for kernel in entries.values()}


def kernel_compressor(level: int) -> zstandard.ZstdCompressor:
    """This thread's compressor. Making one takes as long as compressing a small kernel."""
    made: dict[int, zstandard.ZstdCompressor] = vars(_per_thread).setdefault("compressors", {})
    if level not in made:
        tuning = _TUNED if level == _TUNED_LEVEL else {}
        # Kernels repeat from far apart, and a longer reach costs no time. The checksum makes the
        # loader refuse a damaged kernel instead of running it.
        window_log = max(zstandard.ZstdCompressionParameters.from_level(level).window_log, 24)
        parameters = zstandard.ZstdCompressionParameters.from_level(
            level, window_log=window_log, write_content_size=1, write_checksum=1, **tuning
        )
        made[level] = zstandard.ZstdCompressor(compression_params=parameters)
    return made[level]


def compress_kernel(chunks: Iterable[Chunk], size: int, level: int) -> Iterator[bytes]:
    compressor = kernel_compressor(level)
    if size <= CODE_OBJECT_CHUNK:
        # In one call, zstd needs no copy of its own.
        pieces = list(chunks)
        yield compressor.compress(pieces[0] if len(pieces) == 1 else b"".join(pieces))
        return
    stream = compressor.compressobj(size)
    for chunk in chunks:
        yield stream.compress(chunk)
    yield stream.flush()


def write_pack(pack: Pack, group_name: str, compressed: bool) -> Data:
    ordinals: dict[Kernel, int] = {}
    toc = {
        key: {
            target: {
                "type": "hsaco",
                "ordinal": ordinals.setdefault(kernel, len(ordinals)),
                "original_size": kernel.size,
            }
            for target, kernel in kernels.items()
        }
        for key, kernels in pack.kernels.items()
    }
    size = sum(kernel.stored.size for kernel in ordinals) + compressed * 4 * (len(ordinals) + 1)
    with located(f"AMD's loader could not read the pack for {pack.processor}"):
        limits.enforce("its kernel count", len(ordinals), limits.PACK_KERNELS)
        limits.enforce("the size of its kernels", size, limits.PACK_KERNEL_BYTES)
    fields: dict[str, object] = {
        "format_version": 1,
        "group_name": group_name,
        "gfx_arch_family": pack.processor,
        "gfx_arches": pack.targets,
        "compression_scheme": _ZSTD_SCHEME if compressed else "none",
    }
    parts: list[Data | bytes] = []
    if compressed:
        parts.append(_U32.pack(len(ordinals)))
        for kernel in ordinals:
            parts += [_U32.pack(kernel.stored.size), kernel.stored]
        fields |= {"zstd_offset": _HEADER.size, "zstd_size": size}
    else:
        blobs, offset = [], _HEADER.size
        for kernel in ordinals:
            parts.append(kernel.stored)
            blobs.append({"offset": offset, "size": kernel.stored.size})
            offset += kernel.stored.size
        fields["blobs"] = blobs
    table = msgpack.packb({**fields, "toc": toc})
    limits.enforce(f"the size of {pack.processor}'s contents", len(table), limits.PACK_TOC_BYTES)
    return Joined([_HEADER.pack(MAGIC, 1, _HEADER.size + size), *parts, table])


def read_pack(data: Data, place: str) -> Pack:
    with located(f"{place}: damaged pack"):
        magic, version, offset = data.unpack(_HEADER)
        if (magic, version) != (MAGIC, 1):
            raise KpackError("it is not a kernel pack of version 1")
        table = data.slice(offset)
        limits.enforce("the size of its table of contents", table.size, limits.PACK_TOC_BYTES)
        try:
            return _from_fields(msgpack.unpackb(table.head(table.size)), data, place)
        except (ValueError, TypeError, LookupError, AttributeError, msgpack.UnpackException):
            raise KpackError("its table of contents is malformed") from None


def _from_fields(fields: Any, data: Data, place: str) -> Pack:
    compressed = {_ZSTD_SCHEME: True, "none": False}[fields["compression_scheme"]]
    if compressed:
        blobs = _frames(data.slice(_count(fields["zstd_offset"]), _count(fields["zstd_size"])))
    else:
        blobs = [data.slice(_count(b["offset"]), _count(b["size"])) for b in fields["blobs"]]
    shared: dict[tuple[int, int], Kernel] = {}

    def kernel(entry: Any) -> Kernel:
        ordinal, size = _count(entry["ordinal"]), _count(entry["original_size"])
        limits.enforce("a kernel's size", size, limits.BUNDLE_BYTES)
        return shared.setdefault((ordinal, size), Kernel(blobs[ordinal], size, compressed, place))

    # intern() refuses anything but a string.
    kernels = {
        intern(key): {intern(target): kernel(entry) for target, entry in entries.items()}
        for key, entries in fields["toc"].items()
    }
    targets = tuple(map(intern, fields["gfx_arches"]))
    return Pack(intern(fields["gfx_arch_family"]), targets, kernels)


def _count(value: object) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(value)
    return value


def _frames(part: Data) -> Sequence[Data]:
    (count,) = part.unpack(_U32)
    limits.enforce("the size of its kernels", part.size, limits.PACK_KERNEL_BYTES)
    limits.enforce("its kernel count", count, limits.PACK_KERNELS)
    frames, position = [], _U32.size
    for _ in range(count):
        frames.append(part.slice(position + _U32.size, part.unpack(_U32, position)[0]))
        position += _U32.size + frames[-1].size
    return frames
