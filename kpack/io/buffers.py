"""Large buffers. They use mmap, so freed memory goes back to the system; malloc would keep it."""

import mmap
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress


class Buffers:
    """Lends buffers to any thread.

    The last one that was given back is used again, since faulting in fresh pages takes as long
    as decoding into them. No more are kept, because the memory budget does not count them.
    """

    def __init__(self) -> None:
        self._spare: deque[mmap.mmap] = deque(maxlen=1)

    @contextmanager
    def borrowed(self, size: int) -> Iterator[memoryview]:
        """Lend a buffer of `size` bytes, which may hold an earlier borrower's content."""
        buffer = self._fitting(size) or _allocate(size)
        yield memoryview(buffer)[:size]
        self._spare.append(buffer)

    def _fitting(self, size: int) -> mmap.mmap | None:
        with suppress(IndexError):
            buffer = self._spare.pop()
            # A much larger one would hold memory that the borrower has not reserved.
            if size <= len(buffer) <= size + size // 8:
                return buffer
        return None


def mapped(chunks: Iterable[bytes], size: int) -> mmap.mmap:
    """Copy `chunks` into one buffer. `size` is their total size, and must be at least 1."""
    buffer = _allocate(size)
    for chunk in chunks:
        buffer.write(chunk)
    return buffer


def _allocate(size: int) -> mmap.mmap:
    if sys.platform == "linux":
        buffer = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with suppress(OSError):
            buffer.madvise(mmap.MADV_HUGEPAGE)
        return buffer
    return mmap.mmap(-1, size)
