"""Stream code objects out of their bundles, in parallel."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from kpack.formats.bundle import CODE_OBJECT_CHUNK, Bundle, Entry
from kpack.io.buffers import Buffers
from kpack.io.streams import Chunk
from kpack.io.workers import Workers

T = TypeVar("T")
CodeObject = tuple[Bundle, Entry]


class _Task(NamedTuple):
    """One thread's work: a whole compressed bundle, or one code object of a plain one."""

    bundle: Bundle
    offset: int  # of the code object; 0 for a compressed bundle, which is one stream


def map_code_objects(
    wanted: Iterable[CodeObject], consume: Callable[[Iterator[Chunk], int], T], workers: Workers
) -> dict[CodeObject, T]:
    """The result of `consume` for each of `wanted`.

    `consume` gets a code object's chunks, none of which it may keep, and its size.
    """
    entries: dict[_Task, list[Entry]] = {}
    for bundle, entry in dict.fromkeys(wanted):
        task = _Task(bundle, 0 if bundle.envelope else entry.offset)
        entries.setdefault(task, []).append(entry)
    buffers = Buffers()

    def counted(chunks: Iterator[Chunk], size: int) -> T:
        return consume(workers.counted(chunks), size)

    def run(task: _Task) -> dict[Entry, T]:
        return task.bundle.extract(entries[task], counted, buffers)

    def size(task: _Task) -> int:
        envelope = task.bundle.envelope
        return envelope.raw_size if envelope else entries[task][0].size

    def memory(task: _Task) -> int:
        chunk = min(max(entry.size for entry in entries[task]), CODE_OBJECT_CHUNK)
        if envelope := task.bundle.envelope:
            return envelope.window + task.bundle.data.size + chunk
        # The chunk that is read, and what `consume` makes of it.
        return 2 * chunk

    results = {}
    for task, by_entry in workers.map(run, entries, size, memory).items():
        for entry, result in by_entry.items():
            results[task.bundle, entry] = result
    return results
