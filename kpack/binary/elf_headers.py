"""The three header tables of a 64-bit little-endian ELF file, through pyelftools' structures."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from struct import Struct
from typing import Any

from elftools.elf.structs import ELFStructs

from kpack import limits
from kpack.errors import KpackError
from kpack.io.data import Data

SEGMENT_SIZE, SECTION_SIZE = 56, 64
SHF_ALLOC, SHF_EXECINSTR = 2, 4
# In the file header, this says that the true number is too large and is in the first section.
_ESCAPE = 0xFFFF

# A row of a table, with the field names of the ELF specification.
Row = Any


@cache
def structs() -> Any:
    layouts = ELFStructs(little_endian=True, elfclass=64)
    layouts.create_basic_structs()
    layouts.create_advanced_structs()
    return layouts


def changed(row: Row, **fields: object) -> Row:
    """A copy of `row` with other values in `fields`."""
    return type(row)(**{**row, **fields})


def is_mapped(section: Row) -> bool:
    return bool(section.sh_flags & SHF_ALLOC)


def file_size(section: Row) -> int:
    """How many bytes of the file belong to `section`."""
    if section.sh_type in ("SHT_NOBITS", "SHT_NULL"):
        return 0
    return int(section.sh_size)


def records(table: Data, layout: Struct) -> Iterator[tuple[int, ...]]:
    """The rows of a table, read in bulk: it can have a million."""
    whole = table.slice(0, table.size - table.size % layout.size)
    return chain.from_iterable(map(layout.iter_unpack, whole.chunks(layout.size << 15)))


@dataclass(frozen=True)
class Headers:
    """What an ELF file says about its own layout.

    Attributes:
        file: The file header.
        segments: The program headers, which tell the loader what to map.
        sections: The section headers, mapped or not.
        names: The table of section names.
    """

    file: Row
    segments: list[Row]
    sections: list[Row]
    names: bytes

    @property
    def loads(self) -> list[Row]:
        return [segment for segment in self.segments if segment.p_type == "PT_LOAD"]

    @property
    def has_extended_numbering(self) -> bool:
        """Whether a count is kept in the first section header, not in the file header."""
        return self.file.e_shnum == 0 or _ESCAPE in (self.file.e_shstrndx, self.file.e_phnum)

    def name(self, section: Row) -> str:
        end = self.names.find(b"\0", section.sh_name)
        if end < 0:
            end = len(self.names)
        return self.names[section.sh_name : end].decode("latin-1")

    def linked(self, section: Row) -> Row:
        """The section with the symbols or strings that `section` refers to."""
        if section.sh_link >= len(self.sections):
            raise KpackError(f"damaged: section {self.name(section)} links to nothing")
        return self.sections[section.sh_link]


def _rows(data: Data, layout: Any, offset: int, count: int) -> list[Row]:
    size = layout.sizeof()
    limits.enforce("the size of a header table", count * size, limits.HEADER_TABLE_BYTES)
    table = data.read(offset, count * size)
    return [layout.parse(table[start : start + size]) for start in range(0, len(table), size)]


def _counts(data: Data, file: Row) -> tuple[int, int, int]:
    """The numbers of segments and of sections, and the index of the section with the names."""
    segments, sections, names_index = file.e_phnum, file.e_shnum, file.e_shstrndx
    if sections == 0 or _ESCAPE in (segments, names_index):
        (first,) = _rows(data, structs().Elf_Shdr, file.e_shoff, 1)
        if segments == _ESCAPE:
            segments = first.sh_info
        if sections == 0:
            sections = first.sh_size
        if names_index == _ESCAPE:
            names_index = first.sh_link
    return segments, sections, names_index


def read_headers(data: Data, mentioning: bytes) -> Headers | None:
    """The headers of a loadable file, provided that `mentioning` occurs in its section names."""
    layouts = structs()
    (file,) = _rows(data, layouts.Elf_Ehdr, 0, 1)
    if file.e_type not in ("ET_DYN", "ET_EXEC") or not file.e_shoff:
        return None
    if (file.e_phentsize, file.e_shentsize) != (SEGMENT_SIZE, SECTION_SIZE):
        return None
    segment_count, section_count, names_index = _counts(data, file)
    if not 0 < names_index < section_count:
        return None
    (table,) = _rows(data, layouts.Elf_Shdr, file.e_shoff + names_index * SECTION_SIZE, 1)
    limits.enforce("the size of its section names", table.sh_size, limits.HEADER_TABLE_BYTES)
    names = data.read(table.sh_offset, table.sh_size)
    if mentioning not in names:
        return None
    segments = _rows(data, layouts.Elf_Phdr, file.e_phoff, segment_count)
    sections = _rows(data, layouts.Elf_Shdr, file.e_shoff, section_count)
    return Headers(file, segments, sections, names)


def encode_segments(segments: list[Row]) -> bytes:
    return b"".join(map(structs().Elf_Phdr.build, segments))


def encode_sections(sections: list[Row]) -> bytes:
    return b"".join(map(structs().Elf_Shdr.build, sections))
