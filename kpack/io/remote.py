"""A file on a server as `Data`. Each byte is downloaded once, and only if it is needed."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import IO

from kpack.io.data import OnDemand
from kpack.io.http import PassingError, retried
from kpack.io.journal import Journal
from kpack.io.served import ServedFile

# To save requests, this share of the needed bytes may be downloaded on top of them.
SPARE = 0.005

Advance = Callable[[int], None]


class RemoteFile(OnDemand):
    """The file `served`. What is downloaded goes to `store`, which may hold an earlier run's parts.

    Attributes:
        reused: How many bytes an earlier run had downloaded.
    """

    def __init__(self, served: ServedFile, store: IO[bytes]) -> None:
        self.served, self.size = served, served.version.size or 0
        self._loading = threading.Lock()
        self._journal = Journal(store, served.key)
        self.reused = self._journal.size
        self._journal.add(self.size - len(served.tail), served.tail)

    def _fetch(self, offset: int, size: int) -> bytes:
        if not self.has(wanted := range(offset, offset + size)):
            self.load([wanted])
        return self._journal.read(offset, size)

    def has(self, wanted: range) -> bool:
        return not any(self._journal.missing(wanted))

    def cost(self, wanted: Iterable[range]) -> int:
        """Return how many bytes `load` would download."""
        return sum(map(len, self._missing(merged(wanted))))

    def load(self, wanted: Iterable[range], advance: Advance = lambda _: None) -> None:
        """Download what is missing of `wanted`, in few requests. Report new bytes to `advance`.

        If the server does not tell the size, this gets the whole file. Until then `size` is 0.
        """
        with self._loading:
            if self.served.version.size is None and not self.size:
                retried(partial(self._receive, [], advance), lambda: self._journal.size)
                self.size = self._journal.size
            waiting = deque(self._missing(merged(wanted)))
            while waiting:
                count = min(self.served.ranges_at_once, len(waiting))
                batch = [waiting.popleft() for _ in range(count)]
                retried(partial(self._request, batch, advance), lambda: self._journal.size)
                waiting.extendleft(reversed(self._missing(batch)))

    def _missing(self, wanted: Iterable[range]) -> list[range]:
        return [part for span in wanted for part in self._journal.missing(span)]

    def _request(self, batch: Sequence[range], advance: Advance) -> None:
        """Make one request for what is missing of `batch`. Raise if it leads nowhere."""
        at_once, missing = self.served.ranges_at_once, self._missing(batch)
        if missing:
            self._receive(missing[:at_once], advance)
            if (self.served.ranges_at_once, self._missing(batch)) == (at_once, missing):
                raise PassingError(f"{self.served.url}: the server sent the wrong part of the file")

    def _receive(self, ranges: Sequence[range], advance: Advance) -> None:
        for piece in self.served.read(ranges):
            before = self._journal.size
            self._journal.add(*piece)
            advance(self._journal.size - before)


def merged(ranges: Iterable[range]) -> list[range]:
    """Join disjoint `ranges` across as many of the smallest gaps as `SPARE` allows."""
    ordered = sorted(filter(None, ranges), key=lambda span: span.start)
    gaps = sorted((after.start - before.stop, after.start) for before, after in pairwise(ordered))
    spare, bridged = sum(map(len, ordered)) * SPARE, set()
    for size, end in gaps:
        spare -= size
        if spare >= 0:
            bridged.add(end)
    joined: list[range] = []
    for span in ordered:
        joined.append(range(joined.pop().start, span.stop) if span.start in bridged else span)
    return joined
