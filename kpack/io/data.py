"""Byte sequences that are read on demand, so that no whole library is ever held in memory."""

import io
import os
import sys
import threading
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from struct import Struct
from typing import IO, Any, NamedTuple

from kpack.errors import KpackError
from kpack.io.streams import CHUNK
from kpack.results import StrPath

# Small enough to stay in the processor's cache between reading and comparing.
COMPARED_AT_ONCE = 1 << 18


def align_up(value: int, alignment: int) -> int:
    return -(-value // alignment) * alignment


class Data(ABC):
    """Bytes of a known size, which any thread may read at any offset."""

    __slots__ = ("size",)
    size: int

    @abstractmethod
    def _fetch(self, offset: int, size: int) -> bytes: ...

    def _check(self, offset: int, size: int) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise KpackError(
                f"truncated: needs {size:,} bytes at offset {offset:#x}, but has {self.size:,}"
            )

    def read(self, offset: int, size: int) -> bytes:
        self._check(offset, size)
        return self._fetch(offset, size)

    def head(self, size: int) -> bytes:
        return self._fetch(0, min(size, self.size))

    def unpack(self, layout: Struct, offset: int = 0) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size))

    def slice(self, offset: int, size: int | None = None) -> "Data":
        size = max(self.size - offset, 0) if size is None else size
        self._check(offset, size)
        return _Slice(self, offset, size)

    def chunks(self, step: int = CHUNK) -> Iterator[bytes]:
        for offset in range(0, self.size, step):
            yield self._fetch(offset, min(step, self.size - offset))

    def spans(self) -> Iterator["Span"]:
        """Yield where these bytes come from, in order, looking through every slice and join."""
        return self._spans(0, self.size)

    def _spans(self, offset: int, size: int) -> Iterator["Span"]:
        if size:
            yield self, offset, size

    def is_zero(self) -> bool:
        return all(chunk == bytes(len(chunk)) for chunk in self.chunks())


# Data that holds bytes of its own, and an offset and a size in it.
Span = tuple[Data, int, int]


class Memory(Data):
    __slots__ = ("_bytes",)

    def __init__(self, content: bytes) -> None:
        self._bytes, self.size = content, len(content)

    def _fetch(self, offset: int, size: int) -> bytes:
        return self._bytes[offset : offset + size]


class Zeros(Data):
    __slots__ = ()

    def __init__(self, size: int) -> None:
        self.size = size

    def _fetch(self, offset: int, size: int) -> bytes:
        return bytes(size)


class _Slice(Data):
    __slots__ = ("_start", "_whole")

    def __init__(self, whole: Data, start: int, size: int) -> None:
        self._whole, self._start, self.size = whole, start, size

    def _fetch(self, offset: int, size: int) -> bytes:
        return self._whole._fetch(self._start + offset, size)

    def _spans(self, offset: int, size: int) -> Iterator[Span]:
        return self._whole._spans(self._start + offset, size)


class Joined(Data):
    __slots__ = ("_parts", "_starts")

    def __init__(self, parts: Iterable[Data | bytes]) -> None:
        self._parts = [Memory(part) if isinstance(part, bytes) else part for part in parts]
        self._starts = list(accumulate((part.size for part in self._parts), initial=0))
        self.size = self._starts[-1]

    def _pieces(self, offset: int, size: int) -> Iterator[Span]:
        end, index = offset + size, bisect_right(self._starts, offset) - 1
        while offset < end:
            stop = min(end, self._starts[index + 1])
            yield self._parts[index], offset - self._starts[index], stop - offset
            offset, index = stop, index + 1

    def _fetch(self, offset: int, size: int) -> bytes:
        return b"".join([part._fetch(at, count) for part, at, count in self._pieces(offset, size)])

    def _spans(self, offset: int, size: int) -> Iterator[Span]:
        for part, at, count in self._pieces(offset, size):
            yield from part._spans(at, count)


class OpenFile(Data):
    __slots__ = ("_file", "_lock")

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self.size = file.seek(0, io.SEEK_END)

    def _fetch(self, offset: int, size: int) -> bytes:
        if sys.platform != "win32":
            return _whole(os.pread(self._file.fileno(), size, offset), size)
        # Without pread, readers take turns.
        with self._lock:
            self._file.seek(offset)
            return _whole(self._file.read(size), size)

    def append(self, content: bytes | memoryview) -> Data:
        with self._lock:
            start = self._file.seek(self.size)
            self._file.write(content)
            self._file.flush()
            self.size += len(content)
        return _Slice(self, start, len(content))


class OnDemand(Data):
    """Bytes that are costly to get, such as a server's. Reading them gets them, bit by bit."""

    @abstractmethod
    def has(self, wanted: range) -> bool:
        """Whether the bytes `wanted` are here already."""

    @abstractmethod
    def load(self, wanted: Iterable[range]) -> None:
        """Get all the bytes `wanted` at once, which is much quicker."""


class ChangedFileError(KpackError):
    """A file is no longer the one that kpack examined."""

    @classmethod
    def at(cls, path: StrPath) -> "ChangedFileError":
        return cls(f"{path} changed while kpack was working on it", "run the command again")


class FileAt(Data):
    """An input file. Reading it fails once it has been changed or replaced.

    It is open only while it is read or `held`: there can be more inputs than file descriptors.
    """

    __slots__ = ("_held", "_identity", "_path")

    def __init__(self, path: Path) -> None:
        status = path.stat()
        self._path, self.size, self._identity = str(path), status.st_size, _identity(status)
        self._held: OpenFile | None = None

    def _fetch(self, offset: int, size: int) -> bytes:
        if held := self._held:
            return held._fetch(offset, size)
        with open(self._path, "rb") as file:
            file.seek(offset)
            content = file.read(size)
        self.refuse_if_changed()
        return _whole(content, size)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the file open, to speed up small reads. Check it for changes before and after."""
        self.refuse_if_changed()
        if self._held:
            yield
            return
        with open(self._path, "rb", buffering=0) as file:
            self._held = OpenFile(file)
            try:
                yield
            finally:
                self._held = None
        self.refuse_if_changed()

    def refuse_if_changed(self) -> None:
        try:
            is_same = _identity(os.stat(self._path)) == self._identity
        except FileNotFoundError:
            is_same = False
        if not is_same:
            raise ChangedFileError.at(self._path)


def _identity(status: os.stat_result) -> tuple[int, ...]:
    # The change time also shows a copy that kept the old modification time.
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _whole(content: bytes, size: int) -> bytes:
    if len(content) != size:
        raise ChangedFileError("a file shrank while kpack was reading it")
    return content


class Cursor(io.RawIOBase):
    """`Data` as a file, for libraries that want one."""

    def __init__(self, data: Data) -> None:
        self.data, self._position = data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.data.size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = self.data.size - self._position
        if left <= 0:
            return b""
        content = self.data.read(self._position, left if size < 0 else min(size, left))
        self._position += len(content)
        return content


class Edit(NamedTuple):
    """Replace `size` bytes at `offset` with `content`, which may be longer or shorter."""

    offset: int
    size: int
    content: Data | bytes

    @classmethod
    def overwrite(cls, offset: int, content: Data | bytes) -> "Edit":
        return cls(offset, len(content) if isinstance(content, bytes) else content.size, content)


def edited(data: Data, edits: Iterable[Edit]) -> Data:
    parts: list[Data | bytes] = []
    position = 0
    for edit in sorted(edits, key=lambda edit: (edit.offset, edit.size)):
        if edit.offset < position:
            raise KpackError(f"damaged: two structures overlap at offset {edit.offset:#x}")
        parts += [data.slice(position, edit.offset - position), edit.content]
        position = edit.offset + edit.size
    return Joined([*parts, data.slice(position)])


def first_difference(ours: Data, theirs: Data) -> int | None:
    """Return the offset of the first difference between two `Data` of equal size, or None."""
    position = 0
    for chunk, other in zip(
        ours.chunks(COMPARED_AT_ONCE), theirs.chunks(COMPARED_AT_ONCE), strict=True
    ):
        if chunk != other:
            return position + next(at for at in range(len(chunk)) if chunk[at] != other[at])
        position += len(chunk)
    return None


def are_equal(ours: Data, theirs: Data) -> bool:
    return ours.size == theirs.size and first_difference(ours, theirs) is None
