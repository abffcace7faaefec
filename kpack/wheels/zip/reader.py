"""List an archive's members. `zipfile` reads the directory, so kpack sees what pip sees."""

import bz2
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache

from kpack import limits
from kpack.errors import KpackError
from kpack.io.data import Cursor, Data
from kpack.io.scratch import Scratch
from kpack.wheels.members import DEFLATED, STORED, Member, Stamp, clamped
from kpack.wheels.zip import layout

_ZIP_ERRORS = (zipfile.BadZipFile, NotImplementedError, ValueError, EOFError, lzma.LZMAError)


class _BoundedCursor(Cursor):
    """Enforces limits on the ZIP directory, which `zipfile` reads at once whatever its size."""

    def read(self, size: int = -1) -> bytes:
        limits.enforce("the size of its ZIP directory", size, limits.ZIP_DIRECTORY_BYTES)
        content = super().read(size)
        count = content.count(layout.CENTRAL_SIGNATURE)
        limits.enforce("its number of members", count, limits.MEMBERS)
        return content


def open_archive(data: Data) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(_BoundedCursor(data))
    except (*_ZIP_ERRORS, OSError):
        if data.head(2) == b"PK":
            raise KpackError("the archive is truncated or damaged; download it again") from None
        raise KpackError("it is not a wheel: it is not a ZIP archive") from None


def read_members(data: Data, source: str, scratch: Scratch) -> list[Member]:
    """List the files of the archive `data`, in its order. Folder entries are dropped.

    `source` names the archive in errors. bzip2 and LZMA members are unpacked into `scratch`.
    """
    archive = open_archive(data)
    files = [info for info in archive.infolist() if not info.filename.endswith("/")]
    limits.enforce("its unpacked size", sum(i.file_size for i in files), limits.UNPACKED_BYTES)
    # Most members have one of a few stamps, and can share it.
    stamp = cache(lambda time, *rest: Stamp(clamped(time), *rest))
    members, end = {}, 0
    for info in sorted(files, key=lambda info: info.header_offset):
        if info.header_offset < end:
            raise KpackError(f"member '{info.filename}' overlaps another, or lies outside the file")
        if info.flag_bits & layout.ENCRYPTED:
            raise KpackError(f"member '{info.filename}' is encrypted")
        start = content_start(data, info)
        end = start + info.compress_size
        method, stored = info.compress_type, data.slice(start, info.compress_size)
        crc: int | None = info.CRC
        if method not in (STORED, DEFLATED):
            method, stored, crc = STORED, scratch.store(_unpacked(archive, info, stored)), None
        # Saves memory in `verify`, which has each name twice: in the fat wheel and in an output.
        info.filename = sys.intern(info.filename)
        attributes = stamp(info.date_time, info.create_system, info.external_attr)
        members[info] = Member(
            info.filename, attributes, info.file_size, method, stored, crc, source
        )
    return [members[info] for info in files]


def content_start(data: Data, info: zipfile.ZipInfo) -> int:
    """Return the offset of a member's data. Raises if its local header disagrees with `info`."""
    name_offset, header = info.header_offset + layout.LOCAL.size, None
    if name_offset + info.compress_size <= data.size:
        header = data.unpack(layout.LOCAL, info.header_offset)
    if header is None or header[0] != layout.LOCAL_SIGNATURE:
        raise KpackError(f"member '{info.filename}' is not where the archive's directory says")
    _, _, flags, method, _, _, crc, stored_size, size, name_size, extra_size = header
    encoding = "utf-8" if flags & layout.UTF8_NAME else "cp437"
    name = data.read(name_offset, min(name_size, data.size - name_offset))
    # With a descriptor, the CRC and the sizes come after the content.
    has_same_content = flags & layout.HAS_DESCRIPTOR or (
        crc == info.CRC
        and stored_size in (info.compress_size, layout.SEE_ZIP64)
        and size in (info.file_size, layout.SEE_ZIP64)
    )
    if (
        not has_same_content
        or (name.decode(encoding, "replace"), method) != (info.orig_filename, info.compress_type)
        or (flags ^ info.flag_bits) & (layout.ENCRYPTED | layout.HAS_DESCRIPTOR)
    ):
        raise KpackError(
            f"the local and central headers of member '{info.filename}' disagree",
            "the archive is damaged, and installers would differ on what it holds",
        )
    return int(name_offset + name_size + extra_size)


def _unpacked(archive: zipfile.ZipFile, info: zipfile.ZipInfo, stored: Data) -> Iterator[bytes]:
    """Yield a bzip2 or LZMA member's content, to be repacked: PyPI refuses them, unlike pip."""
    size = crc = 0
    try:
        # zipfile unpacks all that it has read at once, which for bzip2 can be gigabytes.
        is_bzip2 = info.compress_type == zipfile.ZIP_BZIP2
        with bz2.BZ2File(Cursor(stored)) if is_bzip2 else archive.open(info) as file:
            while size <= info.file_size and (chunk := file.read(4096)):
                size, crc = size + len(chunk), zlib.crc32(chunk, crc)
                yield chunk
    except (*_ZIP_ERRORS, OSError) as error:
        raise KpackError(f"member '{info.filename}' cannot be unpacked: {error}") from None
    if (size, crc) != (info.file_size, info.CRC):
        raise KpackError(f"member '{info.filename}' is damaged: wrong size or CRC")
