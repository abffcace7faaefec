"""List an archive's members. `zipfile` reads the directory, so kpack sees what pip sees."""

import bz2
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from kpack import limits
from kpack.errors import KpackError
from kpack.io.data import Cursor, Data, OnDemand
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


class _Listed(NamedTuple):
    """The fields of a `ZipInfo` that `content_start` reads, in much less memory."""

    filename: str
    orig_filename: str
    header_offset: int
    flag_bits: int
    compress_type: int
    compress_size: int
    file_size: int
    CRC: int


class Deferred(Data):
    """A member's stored bytes in a remote archive. Its local header is checked on first use."""

    __slots__ = ("_archive", "_end", "_listed", "_start")

    def __init__(self, archive: OnDemand, info: zipfile.ZipInfo, end: int) -> None:
        self._archive, self._end, self.size = archive, end, info.compress_size
        self._listed = _Listed(*(getattr(info, name) for name in _Listed._fields))
        self._start: int | None = None

    @property
    def extent(self) -> range:
        """Where the archive has the member: from its local header up to the next member's."""
        return range(self._listed.header_offset, self._end)

    @property
    def is_here(self) -> bool:
        return self._archive.has(self.extent)

    def _fetch(self, offset: int, size: int) -> bytes:
        if self._start is None:
            self._archive.load([self.extent])
            self._start = content_start(self._archive, self._listed, self._end)
        return self._archive.read(self._start + offset, size)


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
    members, in_order = {}, sorted(files, key=lambda info: info.header_offset)
    ends = [*(info.header_offset for info in in_order[1:]), archive.start_dir]
    for info, end in zip(in_order, ends, strict=False):
        if info.flag_bits & layout.ENCRYPTED:
            raise KpackError(f"member '{info.filename}' is encrypted")
        method, stored = info.compress_type, _stored_bytes(data, info, end)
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


def _stored_bytes(data: Data, info: zipfile.ZipInfo, end: int) -> Data:
    """Return a member's bytes as the archive holds them. They must not pass the offset `end`."""
    if not 0 <= info.header_offset < end <= data.size:
        raise _overlap(info.filename)
    if isinstance(data, OnDemand):
        return Deferred(data, info, end)
    return data.slice(content_start(data, info, end), info.compress_size)


def _overlap(name: str) -> KpackError:
    return KpackError(f"member '{name}' overlaps another, or lies outside the file")


def content_start(data: Data, info: zipfile.ZipInfo | _Listed, end: int) -> int:
    """Return the offset of a member's data. Raises if they pass `end`, or the headers disagree."""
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
    start: int = name_offset + name_size + extra_size
    if start + info.compress_size > end:
        raise _overlap(info.filename)
    return start


def _unpacked(archive: zipfile.ZipFile, info: zipfile.ZipInfo, stored: Data) -> Iterator[bytes]:
    """Yield a bzip2 or LZMA member's content, to be repacked: PyPI refuses them, unlike pip."""
    size = crc = 0
    stored.head(0)  # Fetches a remote member in one request.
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
