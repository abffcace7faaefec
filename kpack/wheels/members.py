"""A file in a wheel, and how to read its content."""

import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from isal import isal_zlib

from kpack import limits
from kpack.binary.fatbin import may_be_host_binary
from kpack.errors import KpackError
from kpack.io.data import Data
from kpack.io.streams import CHUNK
from kpack.wheels.deflate.inflation import Checkpoint, Inflation

STORED, DEFLATED = 0, 8
UNIX = 3

DateTime = tuple[int, int, int, int, int, int]
_EARLIEST, _LATEST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58)


class Stamp(NamedTuple):
    """A file's time and attributes, as ZIP records them."""

    time: DateTime
    system: int = UNIX  # the system that made it, which gives `attributes` their meaning
    attributes: int = (stat.S_IFREG | 0o644) << 16  # on Unix, the upper half is the mode

    @property
    def mode(self) -> int:
        return self.attributes >> 16


def clamped(moment: DateTime) -> DateTime:
    """Clamp a time to the range that ZIP can store, and to no later than SOURCE_DATE_EPOCH."""
    if epoch := os.environ.get("SOURCE_DATE_EPOCH", "").strip():
        if not epoch.removeprefix("-").isdecimal() or len(epoch) > 18:
            raise KpackError(f"SOURCE_DATE_EPOCH is '{epoch}', not a number of seconds")
        moment = min(moment, utc(int(epoch)))
    return min(max(moment, _EARLIEST), _LATEST)


def utc(seconds: float) -> DateTime:
    """Convert a Unix timestamp to a date and time in UTC."""
    return time.gmtime(min(max(seconds, 0), 1 << 33))[:6]


class Member(NamedTuple):
    """A file in a wheel."""

    name: str
    stamp: Stamp
    size: int  # of its content
    method: int  # STORED or DEFLATED
    stored: Data  # its bytes as the archive holds them
    crc: int | None  # None for a file on disk, which has not been packed yet
    source: str = ""  # names its wheel in errors

    @property
    def place(self) -> str:
        return f"{self.source}: {self.name}"

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.stamp.mode)

    @property
    def installed_mode(self) -> tuple[bool, bool]:
        """Whether it is a symlink, and whether it is executable. Installers ignore the rest."""
        return self.is_link, bool(self.stamp.mode & 0o111)

    @property
    def may_be_host_binary(self) -> bool:
        return may_be_host_binary(next(self.chunks(4096), b""))

    def link_text(self) -> str:
        """Return what this symlink points to, or "" if that is too long to be a path."""
        is_path = self.size <= limits.NAME_LENGTH
        return b"".join(self.chunks()).decode(errors="surrogateescape") if is_path else ""

    def chunks(
        self, step: int = CHUNK, checkpoints: list[Checkpoint] | None = None
    ) -> Iterator[bytes]:
        """Yield the content, in chunks of up to `step` bytes.

        After the last chunk, the size and CRC are checked, and a deflated member's checkpoints are
        added to `checkpoints`.
        """
        if self.method == DEFLATED:
            chunks = self._inflated(step, checkpoints)
        else:
            chunks = self.stored.chunks(step)
        size = crc = 0
        for chunk in chunks:
            size += len(chunk)
            if size > self.size:
                break
            crc = isal_zlib.crc32(chunk, crc)
            yield chunk
        if size != self.size:
            raise KpackError(f"{self.place}: damaged: it is not the size that the archive states")
        if self.crc not in (crc, None):
            raise KpackError(f"{self.place}: damaged: bad CRC")

    def _inflated(self, step: int, checkpoints: list[Checkpoint] | None) -> Iterator[bytes]:
        inflation = Inflation(self.stored)
        yield from inflation.chunks(step, most=self.size + 1)
        if inflation.is_invalid:
            raise KpackError(f"{self.place}: damaged: it does not inflate")
        # pip accepts both of these faults, but uv does not.
        if not inflation.has_final_block:
            raise KpackError(f"{self.place}: damaged: its deflate stream has no final block")
        if inflation.stray_bytes:
            raise KpackError(f"{self.place}: damaged: stray bytes follow its deflate stream")
        if checkpoints is not None:
            checkpoints += inflation.checkpoints
