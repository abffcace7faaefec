"""Find the AMD GPU code in a file that no wrapper points to, which kpack leaves alone.

Nothing points to such code, so it is found by its magic numbers. Each match must then parse.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from kpack.binary import gpu_objects
from kpack.binary.fatbin import FatBinary
from kpack.binary.gpu_objects import ELF_MAGIC, OFFLOAD_MAGIC, FoundGpuCode
from kpack.binary.ranges import span, subtract
from kpack.errors import KpackError
from kpack.formats import bundle, compressed
from kpack.io.data import Data

_READERS = {
    ELF_MAGIC: gpu_objects.read_code_object,
    bundle.MAGIC: gpu_objects.read_offload_bundle,
    compressed.MAGIC: gpu_objects.read_offload_bundle,
    OFFLOAD_MAGIC: gpu_objects.read_offload_binary,
}
_LOOSE_KINDS = {ELF_MAGIC: "code object", bundle.MAGIC: "bundle", compressed.MAGIC: "bundle"}
_LONGEST_MAGIC = max(map(len, _READERS))
# Small enough to stay in the processor's cache while it is searched several times.
_STEP = 1 << 17


@dataclass(frozen=True)
class OtherGpuCode:
    """GPU code of one kind in one file, which `split` and `thin` leave as it is.

    Attributes:
        file: The file's path.
        kind: `code object` or `bundle` if the file is one; `OpenMP`; `embedded` in a library's
            data, an object file or a static library; `pack`, for a pack that no marker lists; or
            `archive`, for code and database files in a tar or ZIP archive.
        size: Its size in bytes. For an archive, this is the unpacked size.
        count: How many code objects and database files it holds.
        targets: The targets that they are for, where known.
    """

    file: str
    kind: str
    size: int
    count: int
    targets: tuple[str, ...]


def find_other_code(name: str, data: Data, binary: FatBinary | None = None) -> list[OtherGpuCode]:
    """Find the GPU code in a file, except bundles that wrappers point to. Skip damaged code.

    `name` is the file's name in the result. `binary` is what `read_fat_binary` found in it.
    """
    by_kind = defaultdict(list)
    for kind, piece in _Search(data).pieces(_wrapped_bundles(binary)):
        by_kind[kind].append(piece)
    return [_total(name, kind, pieces) for kind, pieces in by_kind.items()]


def _total(name: str, kind: str, pieces: list[FoundGpuCode]) -> OtherGpuCode:
    processors: list[str] = []
    for piece in pieces:
        processors += piece.processors
    size = sum(piece.size for piece in pieces)
    return OtherGpuCode(name, kind, size, len(processors), tuple(sorted(set(processors) - {""})))


def _wrapped_bundles(binary: FatBinary | None) -> list[range]:
    if binary is None or binary.code is None:
        return []
    code = binary.code
    return [span(code.offset_of(at), found.data.size) for at, found in binary.bundles.items()]


class _Search:
    """One pass over the file `data`."""

    def __init__(self, data: Data) -> None:
        self._data = data
        # Where the last piece ended. What is inside a piece is not counted again.
        self._position = 0
        # Whether the file starts with a code object or a bundle.
        self._is_loose = False
        # Where the last host ELF file started, until its sections have been looked at.
        self._host_object: int | None = None

    def pieces(self, skipped: list[range]) -> Iterator[tuple[str, FoundGpuCode]]:
        """Yield each piece of GPU code outside the `skipped` offsets, with its kind."""
        for part in subtract(range(self._data.size), skipped):
            for offset, magic in self._magic_numbers(part):
                if found := self._read(offset, magic):
                    yield found

    def _magic_numbers(self, part: range) -> Iterator[tuple[int, bytes]]:
        start = max(part.start, self._position)
        while start < part.stop:
            size = min(_STEP, part.stop - start)
            # Most files of GPU code are recognised by their first bytes, and need no search.
            if start == self._position:
                size = min(size, _LONGEST_MAGIC)
            window = self._data.slice(start).head(size + _LONGEST_MAGIC - 1)
            for position, magic in _find_all(window, size):
                if start + position >= self._position:
                    yield start + position, magic
            start = max(start + size, self._position)

    def _read(self, offset: int, magic: bytes) -> tuple[str, FoundGpuCode] | None:
        rest = self._data.slice(offset)
        try:
            piece = _READERS[magic](rest)
        except KpackError:
            return self._read_damaged(offset, magic)
        if piece is None:
            if magic == ELF_MAGIC:
                self._host_object = offset
            return None
        self._position = offset + piece.size
        if offset == 0:
            self._is_loose = magic in _LOOSE_KINDS
        if piece.is_openmp:
            return "OpenMP", piece
        if self._is_loose and magic in _LOOSE_KINDS:
            return _LOOSE_KINDS[magic], piece
        return "embedded", piece

    def _read_damaged(self, offset: int, magic: bytes) -> tuple[str, FoundGpuCode] | None:
        """Recognise GPU code that did not parse: a damaged code object, or `-fgpu-rdc` sections."""
        with suppress(KpackError):
            if magic == ELF_MAGIC and offset == 0 and gpu_objects.is_code_object(self._data):
                self._position = self._data.size
                return "code object", FoundGpuCode(
                    self._data.size, (gpu_objects.processor_of(self._data),)
                )
            if magic == bundle.MAGIC and self._host_object is not None:
                # The magic may be the start of a section's name, in the object file around it.
                start, self._host_object = self._host_object, None
                if piece := gpu_objects.read_bundled_sections(self._data.slice(start)):
                    return "embedded", piece
        return None


def _find_all(window: bytes, size: int) -> list[tuple[int, bytes]]:
    """Return the magic numbers that start in the first `size` bytes of `window`, in order."""
    found = []
    for magic in _READERS:
        position = window.find(magic)
        while 0 <= position < size:
            found.append((position, magic))
            position = window.find(magic, position + 1)
    return sorted(found)
