"""Stream code objects out of their bundles, in parallel."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import TypeVar

from kpack.formats.bundle import Bundle, Entry
from kpack.io.buffers import Buffers
from kpack.io.streams import Chunk
from kpack.io.workers import Workers

T = TypeVar("T")
CodeObject = tuple[Bundle, Entry]


def map_code_objects(
    wanted: Iterable[CodeObject], consume: Callable[[Iterator[Chunk], int], T], workers: Workers
) -> dict[CodeObject, T]:
    # A compressed bundle is one stream and so one task; a plain one can be read anywhere.
    tasks: dict[tuple[Bundle, int], list[Entry]] = {}
    for bundle, entry in dict.fromkeys(wanted):
        tasks.setdefault((bundle, 0 if bundle.envelope else entry.offset), []).append(entry)

    buffers = Buffers()

    def counted(chunks: Iterator[Chunk], size: int) -> T:
        return consume(workers.counted(chunks), size)

    def run(task: tuple[Bundle, int]) -> dict[Entry, T]:
        bundle = task[0]
        envelope = bundle.envelope
        with workers.memory(envelope.window + bundle.data.size) if envelope else nullcontext():
            return bundle.extract(tasks[task], counted, buffers)

    def size(task: tuple[Bundle, int]) -> int:
        return task[0].envelope.raw_size if task[0].envelope else tasks[task][0].size

    results = workers.map(run, tasks, size).items()
    return {
        (bundle, entry): value for (bundle, _), done in results for entry, value in done.items()
    }
