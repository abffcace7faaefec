"""The thread pool and its memory budget. Inflating, hashing and compressing release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from typing import ParamSpec, Self, TypeVar

from kpack.errors import KpackError
from kpack.io.cores import usable_cores
from kpack.io.streams import sha256, tapped
from kpack.limits import MIB
from kpack.results import Progress

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S", bound=Sized)

# The running tasks share this much memory for each thread, up to the budget.
_BYTES_PER_THREAD = 100 * MIB
_BUDGET_BYTES = 320 * MIB
# Each thread keeps a compressor and freed memory of its own, which no task can give back.
_MOST_THREADS = 16
# The memory that a task is assumed to need to stream a large item: zstd's window, and some chunks.
_STREAMING_BYTES = 40 * MIB
_BATCH_BYTES = 2 * MIB
_BYTES_AN_ITEM_COSTS = 8192
_CHUNKS_AHEAD = 3


def job_count(jobs: int | None) -> int:
    """Return `jobs`, or the number of usable cores if it is None. Raise if it is less than 1."""
    if jobs is None:
        return min(usable_cores(), _MOST_THREADS)
    if jobs < 1:
        raise KpackError(f"the number of jobs is {jobs}, but must be at least 1")
    return min(jobs, _MOST_THREADS)


class _Pool(ThreadPoolExecutor):
    """A pool that raises a helpful error when the system refuses to start a thread."""

    def submit(self, task: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        try:
            return super().submit(task, *args, **kwargs)
        except RuntimeError as error:
            raise KpackError(
                f"cannot start a thread ({error})",
                "try a lower -j, or raise the limit on processes or memory",
            ) from None


class Workers:
    """Threads that share one memory budget and one progress report.

    `jobs` is the most threads to use; None means one for each core. `progress` is called with
    the name of the current step, the bytes done and the bytes in all.
    """

    def __init__(self, jobs: int | None = None, progress: Progress | None = None) -> None:
        self.jobs = job_count(jobs)
        self._pool = _Pool(self.jobs)
        self._progress, self._step, self._done, self._total = progress, "", 0, 0
        self._stopped = False
        self._reporting = threading.Lock()
        self._budget = min(self.jobs * _BYTES_PER_THREAD, _BUDGET_BYTES)
        self._reserved = self._running = 0
        self._memory_freed = threading.Condition()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._pool.shutdown(cancel_futures=True)
        # The pool does not wait for a thread that was just starting when Ctrl-C came.
        with self._memory_freed:
            self._memory_freed.wait_for(lambda: not self._running)

    def submit(self, task: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Start `task`. If it needs more than a few chunks of memory, it must call `memory`."""
        return self._pool.submit(task, *args, **kwargs)

    def map(
        self,
        task: Callable[[T], R],
        items: Iterable[T],
        size: Callable[[T], int],
        memory: Callable[[T], int] | None = None,
    ) -> dict[T, R]:
        """Run `task` on each distinct item, and return the results in the order of `items`.

        `size` gives an item's size in bytes: large items start first, and small ones are batched.
        `memory` gives the bytes to reserve for an item; by default, enough to stream it.
        """
        sizes = {item: size(item) for item in items}

        def needed(item: T) -> int:
            return memory(item) if memory else min(sizes[item], _STREAMING_BYTES)

        batches = _batches(sizes)
        waiting = {number: max(map(needed, batch)) for number, batch in enumerate(batches)}

        def run(turn: int) -> dict[T, R]:
            with self._memory_for_one(waiting, turn) as number:
                return {item: task(item) for item in batches[number]}

        results: dict[T, R] = {}
        for done in self._pool.map(run, range(len(batches))):
            results |= done
        return {item: results[item] for item in sizes}

    def begin(self, step: str, total: int) -> None:
        """Start to report on `step`, which has `total` bytes to go."""
        self._step, self._done, self._total = step, 0, total
        self.advance(0)

    def advance(self, count: int) -> None:
        """Report `count` more bytes done. Raise CancelledError if the run has ended."""
        if self._stopped:
            raise CancelledError
        if self._progress:
            with self._reporting:
                self._done = min(self._done + count, self._total)
                self._progress(self._step, self._done, self._total)

    def counted(self, chunks: Iterable[S]) -> Iterator[S]:
        """Yield `chunks`, reporting each one as done."""
        for chunk in chunks:
            self.advance(len(chunk))
            yield chunk

    @contextmanager
    def memory(self, size: int) -> Iterator[None]:
        """Reserve `size` bytes, waiting until they are free. A task over the budget runs alone.

        A task must not nest reservations, and `map` has already reserved for its tasks.
        """
        with self._memory_for_one({0: size}, 0):
            yield

    @contextmanager
    def _memory_for_one(self, waiting: dict[int, int], preferred: int) -> Iterator[int]:
        """Take a task out of `waiting`, which has the bytes that each needs, and reserve them.

        If the `preferred` one does not fit now, another goes first, so that no thread is idle.
        """

        def fitting() -> Iterator[int]:
            for number in chain([preferred], waiting):
                if number in waiting and (
                    not self._reserved or self._reserved + waiting[number] <= self._budget
                ):
                    yield number

        with self._memory_freed:
            while (number := next(fitting(), None)) is None:
                self._memory_freed.wait()
            size = waiting.pop(number)
            self._reserved += size
            self._running += 1
        try:
            if self._stopped:
                raise CancelledError
            yield number
        finally:
            with self._memory_freed:
                self._reserved -= size
                self._running -= 1
                self._memory_freed.notify_all()

    def copy(self, chunks: Iterator[bytes], write: Callable[[bytes], object]) -> bytes:
        """Pass `chunks` to `write` and return their SHA-256. The read, write and hash overlap."""
        return sha256(self._ahead(tapped(self._ahead(chunks), write)))

    def _ahead(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Produce `chunks` on a thread of their own, so that one long stream uses two cores."""
        if self.jobs == 1:
            yield from chunks
            return
        with _Pool(1) as producer:
            coming = deque(producer.submit(next, chunks, None) for _ in range(_CHUNKS_AHEAD))
            while (chunk := coming.popleft().result()) is not None:
                coming.append(producer.submit(next, chunks, None))
                yield chunk


def _batches(sizes: dict[T, int]) -> list[list[T]]:
    """Group the items, largest first, into batches that are each worth a task."""
    batches: list[list[T]] = []
    filled = _BATCH_BYTES
    for item in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if filled >= _BATCH_BYTES:
            batches.append([])
            filled = 0
        batches[-1].append(item)
        filled += sizes[item] + _BYTES_AN_ITEM_COSTS
    return batches
