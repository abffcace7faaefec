"""Large buffers, used again: faulting in fresh pages takes as long as decoding into them."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Buffers:
    """Any thread may borrow. What was given back is freed with this object."""

    def __init__(self) -> None:
        self._free: list[mmap.mmap] = []

    @contextmanager
    def borrowed(self, size: int) -> Iterator[memoryview]:
        """`size` bytes, which may hold an earlier borrower's content."""
        buffer = self._fitting(size) or _allocate(size)
        yield memoryview(buffer)[:size]
        self._free.append(buffer)

    def _fitting(self, size: int) -> mmap.mmap | None:
        with suppress(IndexError):
            buffer = self._free.pop()
            # A much larger one would hold memory that the borrower has not reserved.
            if size <= len(buffer) <= size + size // 8:
                return buffer
        return None


def _allocate(size: int) -> mmap.mmap:
    if sys.platform == "linux":
        buffer = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with suppress(OSError):
            buffer.madvise(mmap.MADV_HUGEPAGE)
        return buffer
    return mmap.mmap(-1, size)
