"""Find what pip tolerates in a ZIP archive, and PyPI or uv refuse."""

from collections.abc import Iterator
from struct import Struct

from kpack.io.data import Data
from kpack.wheels.members import DEFLATED, STORED
from kpack.wheels.zip import layout
from kpack.wheels.zip.reader import content_start, open_archive

# Signature, version needed, flags, the sizes of name, extra field and comment, the member's disk.
_ENTRY = Struct("<4s2xHH18xHHHH10x")

# The two bits that tell how hard the deflater tried, and the one for UTF-8 names.
_HARMLESS_FLAGS = 0b110 | layout.UTF8_NAME


def zip_faults(data: Data) -> list[str]:
    return list(_member_faults(data)) or _directory_faults(data)


def _member_faults(data: Data) -> Iterator[str]:
    archive, position = open_archive(data), 0
    if data.read(data.size - layout.END.size, 4) != layout.END_SIGNATURE:
        yield "the archive has a comment or trailing bytes"
    for info in sorted(archive.infolist(), key=lambda info: info.header_offset):
        start = content_start(data, info, data.size)
        _, _, flags, *_ = data.unpack(layout.LOCAL, info.header_offset)
        if flags & layout.HAS_DESCRIPTOR:
            yield f"'{info.filename}' has a data descriptor"
        elif flags != info.flag_bits:
            yield f"the local and central headers of '{info.filename}' disagree"
        elif info.header_offset != position:
            yield f"stray bytes lie before '{info.filename}'"
        if info.comment:
            yield f"'{info.filename}' has a comment"
        if info.compress_type not in (STORED, DEFLATED):
            yield f"'{info.filename}' is neither stored nor deflated"
        position = start + info.compress_size


def _directory_faults(data: Data) -> list[str]:
    """Find inconsistencies in the ZIP directory. Nothing may follow the archive's end record."""
    end = data.size - layout.END.size
    _, *disks, here, count, size, offset, comment = data.unpack(layout.END, end)
    agrees = disks == [0, 0] and here == count and not comment
    if (
        end >= layout.END64_LOCATOR.size
        and data.read(end - layout.END64_LOCATOR.size, 4) == layout.END64_LOCATOR_SIGNATURE
    ):
        _, disk, position, disk_count = data.unpack(
            layout.END64_LOCATOR, end - layout.END64_LOCATOR.size
        )
        end -= layout.END64_LOCATOR.size + layout.END64.size
        _, _, _, _, *disks, here, wide_count, wide_size, wide_offset = data.unpack(
            layout.END64, end
        )
        agrees &= (disk, position, disk_count, *disks, here) == (0, end, 1, 0, 0, wide_count)
        agrees &= count in (wide_count, layout.SEE_ZIP64_COUNT)
        agrees &= size in (wide_size, layout.SEE_ZIP64)
        agrees &= offset in (wide_offset, layout.SEE_ZIP64)
        count, size, offset = wide_count, wide_size, wide_offset
    if not agrees or offset + size != end:
        return ["the archive's end record does not match its directory"]
    return _entry_faults(data.read(offset, size), count)


def _entry_faults(directory: bytes, count: int) -> list[str]:
    position = 0
    for _ in range(count):
        if position + _ENTRY.size > len(directory):
            break
        _, version, flags, *sizes, disk = _ENTRY.unpack_from(directory, position)
        if version > layout.ZIP64_VERSION or flags & ~_HARMLESS_FLAGS or disk:
            name = directory[position + _ENTRY.size :][: sizes[0]].decode("utf-8", "replace")
            return [f"'{name}' asks for a ZIP feature that wheels do not use"]
        position += _ENTRY.size + sum(sizes)
    else:
        if position == len(directory):
            return []
    return ["the archive's directory has another number of members than its end record says"]
