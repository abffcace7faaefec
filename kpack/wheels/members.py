"""A file in a wheel, and how its bytes are got back."""

import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from isal import igzip_lib, isal_zlib

from kpack.errors import KpackError
from kpack.io.data import Data
from kpack.io.streams import CHUNK

STORED, DEFLATED = 0, 8
UNIX = 3

DateTime = tuple[int, int, int, int, int, int]
_EARLIEST, _LATEST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58)


class Stamp(NamedTuple):
    """What ZIP records of a file besides its name and bytes."""

    time: DateTime
    system: int = UNIX
    attributes: int = (stat.S_IFREG | 0o644) << 16

    @property
    def mode(self) -> int:
        return self.attributes >> 16


def clamped(moment: DateTime) -> DateTime:
    """A time that ZIP can hold, and no later than SOURCE_DATE_EPOCH."""
    if epoch := os.environ.get("SOURCE_DATE_EPOCH", "").strip():
        if not epoch.removeprefix("-").isdecimal() or len(epoch) > 18:
            raise KpackError(f"SOURCE_DATE_EPOCH is '{epoch}', not a number of seconds")
        moment = min(moment, utc(int(epoch)))
    return min(max(moment, _EARLIEST), _LATEST)


def utc(seconds: float) -> DateTime:
    return time.gmtime(min(max(seconds, 0), 1 << 33))[:6]


class Member(NamedTuple):
    name: str
    stamp: Stamp
    size: int
    method: int
    stored: Data
    # None for a file on disk, which has not been packed yet.
    crc: int | None
    source: str = ""

    @property
    def place(self) -> str:
        return f"{self.source}: {self.name}"

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.stamp.mode)

    def chunks(self, step: int = CHUNK) -> Iterator[bytes]:
        """The content. Its size and CRC are checked once the last chunk has been taken."""
        size = crc = 0
        for chunk in (self._inflated if self.method == DEFLATED else self.stored.chunks)(step):
            size += len(chunk)
            if size > self.size:
                break
            crc = isal_zlib.crc32(chunk, crc)
            yield chunk
        if size != self.size:
            raise KpackError(f"{self.place}: damaged: it is not the size that the archive states")
        if self.crc not in (crc, None):
            raise KpackError(f"{self.place}: damaged: bad CRC")

    def _inflated(self, step: int) -> Iterator[bytes]:
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
        most = min(self.size + 1, step)
        fed = 0
        try:
            for packed in self.stored.chunks(step // 2):
                if inflater.eof:
                    break
                fed += len(packed)
                # isal can ask for input while it still holds output, so drain until it is dry.
                while not inflater.eof and (chunk := inflater.decompress(packed, most)):
                    yield chunk
                    packed = b""
        except igzip_lib.IsalError:  # type: ignore[misc]
            raise KpackError(f"{self.place}: damaged: it does not inflate") from None
        # pip lets both of these pass, but uv does not.
        if not inflater.eof:
            raise KpackError(f"{self.place}: damaged: its deflate stream has no final block")
        if fed - len(inflater.unused_data) != self.stored.size:
            raise KpackError(f"{self.place}: damaged: stray bytes follow its deflate stream")
