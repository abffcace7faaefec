"""Write a ZIP archive from members that are already compressed, which no library does."""

import struct
from collections.abc import Sequence

from kpack.io.data import Data, Joined
from kpack.wheels.members import Member
from kpack.wheels.zip import layout

# Some readers take the 32-bit fields as signed.
ZIP64_FROM = 1 << 31


def write_archive(members: Sequence[Member]) -> Data:
    parts: list[Data | bytes] = []
    directory, offset = bytearray(), 0
    for member in members:
        local, central = _headers(member, offset)
        directory += central
        offset += len(local) + member.stored.size
        parts += [local, member.stored]
    return Joined([*parts, bytes(directory), _end(len(members), len(directory), offset)])


def _headers(member: Member, offset: int) -> tuple[bytes, bytes]:
    """Build the local and central headers for `member`, whose local header is at `offset`."""
    name = member.name.encode()
    year, month, day, hour, minute, second = member.stamp.time
    sizes = (member.stored.size, member.size)
    local_extra = central_extra = b""
    version = layout.PLAIN_VERSION
    if max(offset, *sizes) >= ZIP64_FROM:
        local_extra = struct.pack("<HHQQ", 1, 16, member.size, member.stored.size)
        central_extra = struct.pack("<HHQQQ", 1, 24, member.size, member.stored.size, offset)
        version, offset, sizes = layout.ZIP64_VERSION, layout.SEE_ZIP64, (layout.SEE_ZIP64,) * 2
    shared = (
        version,
        0 if name.isascii() else layout.UTF8_NAME,
        member.method,
        hour << 11 | minute << 5 | second // 2,
        (year - 1980) << 9 | month << 5 | day,
        member.crc,
        *sizes,
        len(name),
    )
    local = layout.LOCAL.pack(layout.LOCAL_SIGNATURE, *shared, len(local_extra))
    maker = (layout.CENTRAL_SIGNATURE, version, member.stamp.system)
    central = layout.CENTRAL.pack(
        *maker, *shared, len(central_extra), 0, member.stamp.attributes, offset
    )
    return local + name + local_extra, central + name + central_extra


def _end(count: int, size: int, offset: int) -> bytes:
    """Build the end records for a directory at `offset`, with `count` members in `size` bytes."""
    if count < layout.SEE_ZIP64_COUNT and offset + size < ZIP64_FROM:
        return layout.END.pack(layout.END_SIGNATURE, 0, 0, count, count, size, offset, 0)
    versions = (layout.ZIP64_VERSION, layout.ZIP64_VERSION)
    return (
        layout.END64.pack(layout.END64_SIGNATURE, 44, *versions, 0, 0, count, count, size, offset)
        + layout.END64_LOCATOR.pack(layout.END64_LOCATOR_SIGNATURE, 0, offset + size, 1)
        + layout.END.pack(layout.END_SIGNATURE, 0, 0, 0xFFFF, 0xFFFF, *(layout.SEE_ZIP64,) * 2, 0)
    )
