"""The parts of a download that have arrived, in a file that a later run can go on with.

The file starts with a key for the download. Then come records: an offset, a size and the bytes.
It only grows at its end, so it needs no sparse files, and is readable wherever a run is killed.
"""

import io
import threading
from bisect import bisect_right, insort
from collections.abc import Iterator
from struct import Struct
from typing import IO

_HEADER = Struct("<QQ")


class Journal:
    """The ranges of one version of a file. If `file` was written with another `key`, it is emptied.

    Attributes:
        size: How many of the download's bytes it holds.
    """

    def __init__(self, file: IO[bytes], key: bytes) -> None:
        self._file, self._lock, self.size = file, threading.Lock(), 0
        self._starts: list[int] = []
        # By each record's offset in the download: its size, and where `file` has its bytes.
        self._records: dict[int, tuple[int, int]] = {}
        self._last: int | None = None
        self._end = len(key)
        file.seek(0)
        if file.read(len(key)) == key:
            self._read_records()
        else:
            file.truncate(0)
            self._write(0, key)
        file.truncate(self._end)

    def _read_records(self) -> None:
        length = self._file.seek(0, io.SEEK_END)
        while (position := self._end + _HEADER.size) < length:
            self._file.seek(self._end)
            start, size = _HEADER.unpack(self._file.read(_HEADER.size))
            if not size:
                return  # After a power cut, a file can end in zeros.
            if position + size > length:
                size = length - position
                self._write(self._end, _HEADER.pack(start, size))
            insort(self._starts, start)
            self._records[start] = size, position
            self._end, self.size = position + size, self.size + size

    def missing(self, wanted: range) -> Iterator[range]:
        """Yield the parts of `wanted` that are not here."""
        offset, index = wanted.start, max(bisect_right(self._starts, wanted.start) - 1, 0)
        while index < len(self._starts) and (start := self._starts[index]) < wanted.stop:
            if start > offset:
                yield range(offset, start)
            offset, index = max(offset, start + self._records[start][0]), index + 1
        if offset < wanted.stop:
            yield range(offset, wanted.stop)

    def add(self, offset: int, content: bytes) -> None:
        """Store those bytes of `content`, which belongs at `offset`, that are not here yet."""
        with self._lock:
            for new in list(self.missing(range(offset, offset + len(content)))):
                self._append(new.start, content[new.start - offset : new.stop - offset])

    def _append(self, offset: int, content: bytes) -> None:
        start = self._last
        if start is None or start + self._records[start][0] != offset:
            start = self._last = offset
            self._records[start] = 0, self._end + _HEADER.size
            insort(self._starts, start)
        size, position = self._records[start]
        # The header goes first. Bytes that it did not count would be taken for the next header.
        self._write(position - _HEADER.size, _HEADER.pack(start, size + len(content)))
        self._write(position + size, content)
        self._records[start] = size + len(content), position
        self._end, self.size = position + size + len(content), self.size + len(content)

    def _write(self, position: int, content: bytes) -> None:
        self._file.seek(position)
        self._file.write(content)
        self._file.flush()

    def read(self, offset: int, size: int) -> bytes:
        """Return bytes that are not `missing`."""
        parts, end = [], offset + size
        with self._lock:
            while offset < end:
                start = self._starts[bisect_right(self._starts, offset) - 1]
                length, position = self._records[start]
                self._file.seek(position + offset - start)
                parts.append(self._file.read(min(end, start + length) - offset))
                if not parts[-1]:
                    raise OSError("the file with the download's parts has shrunk")
                offset += len(parts[-1])
        return b"".join(parts)
