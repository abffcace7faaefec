"""Read parts of a file on an HTTP server, by range requests (RFC 9110, section 14)."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from http.client import HTTPException, parse_headers
from typing import NamedTuple

import httpx2

from kpack import limits
from kpack.io.http import Client, NetworkError, PassingError, retried
from kpack.io.streams import CHUNK, sha256
from kpack.io.urls import Url

# Apache answers up to 200, and these fit any server's limit on the length of a header.
_RANGES_AT_ONCE = 100
# How servers refuse a kind of range that they do not serve.
_REFUSALS = (400, 403, 405, 416, 501)
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")
_LONGEST_LINE = 1024
# Enough for the end of a ZIP directory, which has the CRCs of the last members, such as RECORD.
_TAIL_BYTES = 2048

# An offset in the file, and bytes that start there.
Piece = tuple[int, bytes]


class ReplacedError(NetworkError):
    """The server's file is no longer the one that the download began with."""


class Version(NamedTuple):
    """What a server tells of a file's version. Any of it may be missing."""

    size: int | None
    etag: str | None
    modified: str | None

    def contradicts(self, other: "Version") -> bool:
        # Mirrors that share an ETag can differ in their dates.
        compared = 2 if self.etag and other.etag else 3
        pairs = zip(self[:compared], other[:compared], strict=True)
        return any(None not in pair and pair[0] != pair[1] for pair in pairs)


class ServedFile:
    """One version of a file on a server.

    Attributes:
        has_ranges: Whether the server sends parts of it.
        ranges_at_once: How many ranges to ask for in one request.
        requests: How many were made so far, without their redirects.
        received: How many of the file's bytes have arrived.
        tail: Its last bytes, if the server sends parts.
        key: Tells this version of the file from any other.
    """

    def __init__(self, client: Client, url: Url) -> None:
        self._client, self.url = client, url
        self.ranges_at_once, self.requests, self.received = _RANGES_AT_ONCE, 0, 0
        self.version, self.has_ranges = retried(self._probe)
        if not self.has_ranges:
            # A cache may ignore a range only while it first gets the file. Much is at stake.
            self.version, self.has_ranges = retried(self._probe)
        limits.enforce(f"the size of {url}", self.version.size or 0, limits.UNPACKED_BYTES)
        self.tail = retried(self._read_tail) if self.has_ranges else b""
        # The tail tells versions apart even if the server does not. With neither, reuse nothing.
        is_marked = self.tail or self.version.etag or self.version.modified
        self.key = sha256([repr(self.version).encode(), self.tail if is_marked else os.urandom(16)])

    def _read_tail(self) -> bytes:
        size, tail = self.version.size or 0, b""
        start = max(size - _TAIL_BYTES, 0)
        for offset, piece in self.read([range(start, size)]):
            if offset != start + len(tail):
                return b""
            tail += piece
        return tail if start + len(tail) == size else b""

    def _probe(self) -> tuple[Version, bool]:
        # Some servers refuse HEAD, and some a range that counts from the end.
        with self._client.get(self.url, self._headers([range(1)]), _REFUSALS) as response:
            if response.status_code == 200:
                return _version(response), False
            if response.status_code == 206 and _version(response).size is not None:
                self.received += len(_body(response).read(2))
                return _version(response), True
        with self._client.get(self.url, self._headers([])) as response:
            return _version(response), False

    def _headers(self, ranges: Sequence[range]) -> dict[str, str]:
        """Count a request for `ranges`, and return its headers."""
        self.requests += 1
        headers = {"Accept-Encoding": "identity"}
        if ranges:
            headers["Range"] = "bytes=" + ",".join(
                f"{span.start}-{span.stop - 1}" for span in ranges
            )
        return headers

    def read(self, ranges: Sequence[range]) -> Iterator[Piece]:
        """Make one request for `ranges`, and yield what arrives, which may be the whole file.

        If the server does not send several ranges at once, yield nothing, and remember that.
        """
        ranges = ranges if self.has_ranges else []
        is_several = len(ranges) > 1
        expected = (*_REFUSALS, 500) if is_several else (416,)
        with self._client.get(self.url, self._headers(ranges), expected) as response:
            is_multipart = response.headers.get("Content-Type", "").lower().startswith("multipart/")
            if is_several and not (response.status_code == 206 and is_multipart):
                self.ranges_at_once = 1
                return
            if response.status_code == 416 or self.version.contradicts(_version(response)):
                raise self._replaced()
            body = _body(response)
            if response.status_code != 206:
                yield from self._pieces(body, 0, self.version.size)
            elif is_multipart:
                yield from self._parts(body, len(ranges))
            else:
                yield from self._part(body, response.headers.get("Content-Range", ""))
            body.read(_LONGEST_LINE)  # The connection is used again only if it is read to its end.

    def _parts(self, body: io.BufferedReader, most: int) -> Iterator[Piece]:
        """Read a `multipart/byteranges` body. Each part states its length."""
        for _ in range(most):
            lines = (body.readline(_LONGEST_LINE).strip() for _ in range(_LONGEST_LINE))
            if not any(line.startswith(b"--") for line in lines):
                return
            try:
                content_range = parse_headers(body)["Content-Range"]
            except HTTPException:
                return
            if content_range is None:
                return  # That was the closing boundary.
            yield from self._part(body, str(content_range))

    def _part(self, body: io.BufferedReader, content_range: str) -> Iterator[Piece]:
        match = _CONTENT_RANGE.fullmatch(content_range.strip())
        if not match or not int(match[1]) <= int(match[2]) < int(match[3]):
            raise PassingError(f"{self.url}: the server sent a range with no valid Content-Range")
        if int(match[3]) != self.version.size:
            raise self._replaced()
        return self._pieces(body, int(match[1]), int(match[2]) + 1)

    def _pieces(self, body: io.BufferedReader, offset: int, end: int | None) -> Iterator[Piece]:
        """Yield the bytes up to `end`, or all that there are, as soon as they arrive."""
        while chunk := body.read1(CHUNK if end is None else min(end - offset, CHUNK)):
            self.received += len(chunk)
            yield offset, chunk
            offset += len(chunk)
            limits.enforce(f"the size of {self.url}", offset, limits.UNPACKED_BYTES)
        if end not in (offset, None):
            raise PassingError(f"{self.url}: the connection ended early")

    def _replaced(self) -> ReplacedError:
        return ReplacedError(
            f"{self.url} changed on the server during the download", "run the command again"
        )


def _version(response: httpx2.Response) -> Version:
    headers = response.headers
    size = headers.get("Content-Length", "")
    if response.status_code == 206:
        size = headers.get("Content-Range", "").rpartition("/")[2]
    return Version(
        int(size) if size.isdecimal() and len(size) < 20 else None,
        headers.get("ETag", "").removeprefix("W/") or None,
        headers.get("Last-Modified"),
    )


def _body(response: httpx2.Response) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(response.iter_raw()))


class _Chunks(io.RawIOBase):
    """A stream of chunks as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        left = self._left or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(left))
        buffer[:size], self._left = left[:size], left[size:]
        return size
