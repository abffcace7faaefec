"""The thread pool. Inflating, hashing and compressing all release the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import ParamSpec, Self, TypeVar

from kpack.errors import KpackError
from kpack.io.streams import sha256, tapped
from kpack.limits import MIB
from kpack.results import Progress

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S", bound=Sized)

_WINDOW_BYTES_PER_JOB = 96 * MIB
_BATCH_BYTES = 2 * MIB
_BYTES_AN_ITEM_COSTS = 8192
_CHUNKS_AHEAD = 3


def job_count(jobs: int | None) -> int:
    if jobs is None and hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    if jobs is None:
        return os.cpu_count() or 1
    if jobs < 1:
        raise KpackError(f"the number of jobs is {jobs}, but must be at least 1")
    return jobs


class Workers:
    def __init__(self, jobs: int | None = None, progress: Progress | None = None) -> None:
        self.jobs = job_count(jobs)
        self._pool = ThreadPoolExecutor(self.jobs)
        self._progress, self._step, self._done, self._total = progress, "", 0, 0
        self._stopped = False
        self._state = threading.Condition()
        self._reserved = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._pool.shutdown(cancel_futures=True)

    def submit(self, task: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._pool.submit(task, *args, **kwargs)

    def map(
        self, task: Callable[[T], R], items: Iterable[T], size: Callable[[T], int]
    ) -> dict[T, R]:
        """Each distinct item's result, in order. Large ones start first; small ones in batches."""
        sizes = {item: size(item) for item in items}
        batches: list[list[T]] = []
        filled = _BATCH_BYTES
        for item in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if filled >= _BATCH_BYTES:
                batches.append([])
                filled = 0
            batches[-1].append(item)
            filled += sizes[item] + _BYTES_AN_ITEM_COSTS
        done = self._pool.map(lambda batch: [(item, task(item)) for item in batch], batches)
        results = dict(pair for batch in done for pair in batch)
        return {item: results[item] for item in sizes}

    def begin(self, step: str, total: int) -> None:
        self._step, self._done, self._total = step, 0, total
        self.advance(0)

    def advance(self, count: int) -> None:
        """Report progress. This is also where a task learns that the run has ended."""
        if self._stopped:
            raise CancelledError
        if self._progress:
            with self._state:
                self._done = min(self._done + count, self._total)
                self._progress(self._step, self._done, self._total)

    def counted(self, chunks: Iterable[S]) -> Iterator[S]:
        for chunk in chunks:
            self.advance(len(chunk))
            yield chunk

    @contextmanager
    def memory(self, size: int) -> Iterator[None]:
        """Wait until `size` bytes are free to use. A task that needs more than all runs alone."""
        budget = self.jobs * _WINDOW_BYTES_PER_JOB
        with self._state:
            self._state.wait_for(lambda: not self._reserved or self._reserved + size <= budget)
            self._reserved += size
        try:
            yield
        finally:
            with self._state:
                self._reserved -= size
                self._state.notify_all()

    def copy(self, chunks: Iterator[bytes], write: Callable[[bytes], object]) -> bytes:
        """Write a stream and return its SHA-256. Reading, writing and hashing overlap."""
        return sha256(self._ahead(tapped(self._ahead(chunks), write)))

    def _ahead(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Produce `chunks` on a thread of their own, so that one long stream uses two cores."""
        if self.jobs == 1:
            yield from chunks
            return
        with ThreadPoolExecutor(1) as producer:
            coming = deque(producer.submit(next, chunks, None) for _ in range(_CHUNKS_AHEAD))
            while (chunk := coming.popleft().result()) is not None:
                coming.append(producer.submit(next, chunks, None))
                yield chunk
