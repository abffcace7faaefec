"""The three header tables of a 64-bit little-endian ELF file, through pyelftools' structures."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from elftools.elf.structs import ELFStructs

from kpack import limits
from kpack.io.data import Data

SEGMENT_SIZE, SECTION_SIZE = 56, 64
SHF_ALLOC = 2

# A row of a table, with the field names of the ELF specification.
Row = Any


@cache
def structs() -> Any:
    layouts = ELFStructs(little_endian=True, elfclass=64)
    layouts.create_basic_structs()
    layouts.create_advanced_structs()
    return layouts


def changed(row: Row, **fields: object) -> Row:
    return type(row)(**{**row, **fields})


def is_mapped(section: Row) -> bool:
    return bool(section.sh_flags & SHF_ALLOC)


def file_size(section: Row) -> int:
    return 0 if section.sh_type in ("SHT_NOBITS", "SHT_NULL") else int(section.sh_size)


@dataclass(frozen=True)
class Headers:
    file: Row
    segments: list[Row]
    sections: list[Row]
    names: bytes

    @property
    def loads(self) -> list[Row]:
        return [segment for segment in self.segments if segment.p_type == "PT_LOAD"]

    def name(self, section: Row) -> str:
        return self.names[section.sh_name :].partition(b"\0")[0].decode("latin-1")


def _rows(data: Data, layout: Any, offset: int, count: int) -> list[Row]:
    size = layout.sizeof()
    table = data.read(offset, count * size)
    return [layout.parse(table[start : start + size]) for start in range(0, len(table), size)]


def read_headers(data: Data, mentioning: bytes) -> Headers | None:
    """The headers of a loadable file, provided that `mentioning` occurs in its section names."""
    layouts = structs()
    (file,) = _rows(data, layouts.Elf_Ehdr, 0, 1)
    sizes = (file.e_phentsize, file.e_shentsize)
    loadable = file.e_type in ("ET_DYN", "ET_EXEC") and sizes == (SEGMENT_SIZE, SECTION_SIZE)
    if not loadable or not 0 < file.e_shstrndx < file.e_shnum:
        return None
    (table,) = _rows(data, layouts.Elf_Shdr, file.e_shoff + file.e_shstrndx * SECTION_SIZE, 1)
    limits.enforce("the size of its section names", table.sh_size, limits.HEADER_TABLE_BYTES)
    names = data.read(table.sh_offset, table.sh_size)
    if mentioning not in names:
        return None
    segments = _rows(data, layouts.Elf_Phdr, file.e_phoff, file.e_phnum)
    sections = _rows(data, layouts.Elf_Shdr, file.e_shoff, file.e_shnum)
    return Headers(file, segments, sections, names)


def encode_segments(segments: list[Row]) -> bytes:
    return b"".join(map(structs().Elf_Phdr.build, segments))


def encode_sections(sections: list[Row]) -> bytes:
    return b"".join(map(structs().Elf_Shdr.build, sections))
