"""Stream code objects out of their bundles and packs, in parallel."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from kpack.errors import KpackError
from kpack.formats.bundle import CODE_OBJECT_CHUNK, Bundle, Entry
from kpack.formats.pack import PackedCodeObject
from kpack.io.buffers import Buffers
from kpack.io.streams import Chunk
from kpack.io.workers import Workers

T = TypeVar("T")
CodeObject = tuple[Bundle, Entry]
# A code object as it is stored: in a bundle, or by itself in one of AMD's packs.
Code = CodeObject | PackedCodeObject
C = TypeVar("C", bound=Code)


class _Task(NamedTuple):
    """One thread's work: a whole compressed bundle, or one code object."""

    holder: Bundle | PackedCodeObject
    offset: int  # of a code object in a plain bundle; otherwise 0


def size_of(code: Code) -> int:
    return code.size if isinstance(code, PackedCodeObject) else code[1].size


def map_code_objects(
    wanted: Iterable[C],
    consume: Callable[[Iterator[Chunk], int], T],
    workers: Workers,
    on_damage: Callable[[str, KpackError], None] | None = None,
) -> dict[C, T]:
    """Call `consume` for each of the `wanted` code objects, and return the results.

    `consume` gets a code object's chunks, which it must not keep, and its size. Damaged code
    raises. If `on_damage` is given, the code is skipped and reported to it with its place.
    """
    codes: dict[_Task, list[C]] = {}
    for code in dict.fromkeys(wanted):
        codes.setdefault(_task_of(code), []).append(code)
    buffers = Buffers()

    def counted(chunks: Iterator[Chunk], size: int) -> T:
        return consume(workers.counted(chunks), size)

    def run(task: _Task) -> dict[C, T]:
        try:
            if isinstance(task.holder, PackedCodeObject):
                return {codes[task][0]: counted(task.holder.decode(), task.holder.size)}
            entries = {code[1]: code for code in codes[task] if isinstance(code, tuple)}
            extracted = task.holder.extract(entries, counted, buffers)
            return {entries[entry]: result for entry, result in extracted.items()}
        except KpackError as error:
            if on_damage is None:
                raise
            on_damage(task.holder.place, error)
            return {}

    def size(task: _Task) -> int:
        if isinstance(task.holder, Bundle) and task.holder.envelope:
            return task.holder.envelope.raw_size
        return size_of(codes[task][0])

    def memory(task: _Task) -> int:
        chunk = min(max(map(size_of, codes[task])), CODE_OBJECT_CHUNK)
        if isinstance(task.holder, Bundle) and task.holder.envelope:
            return task.holder.envelope.memory + chunk
        # The chunk that is read, and what `consume` makes of it.
        return 2 * chunk

    results: dict[C, T] = {}
    for done in workers.map(run, codes, size, memory).values():
        results |= done
    return results


def _task_of(code: Code) -> _Task:
    if isinstance(code, PackedCodeObject):
        return _Task(code, 0)
    bundle, entry = code
    return _Task(bundle, 0 if bundle.envelope else entry.offset)
