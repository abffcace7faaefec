"""ELF's headers as plain numbers: quick to read, and apart from the code that rewrites them."""

from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

from kpack import limits
from kpack.binary.ranges import span
from kpack.errors import KpackError
from kpack.io.data import Data

HEADER, SEGMENT, SECTION = Struct("<16sHHIQQQIHHHHHH"), Struct("<IIQQQQQQ"), Struct("<IIQQQQIIQQ")
ET_EXEC = 2
PT_LOAD, PT_INTERP, PT_PHDR = 1, 3, 6
PF_R = 4
SHT_NULL, SHT_PROGBITS, SHT_NOBITS = 0, 1, 8


class FileHeader(NamedTuple):
    """The file header. The names are those of the ELF specification, without `e_`."""

    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class Segment(NamedTuple):
    """A program header: `file_size` bytes at `offset` fill `memory_size` bytes at `address`."""

    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int

    def placed(self, offset: int, address: int, size: int) -> "Segment":
        """A segment of the same kind that maps `size` bytes from `offset` to `address`."""
        return Segment(self.type, self.flags, offset, address, address, size, size, self.alignment)


class SectionHeader(NamedTuple):
    """A section header. `name` is an offset into the table of names."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def file_size(self) -> int:
        if self.type in (SHT_NULL, SHT_NOBITS):
            return 0
        return self.size


@dataclass(frozen=True)
class Tables:
    """The file header, the program and section headers, and the section names of one file."""

    header: FileHeader
    segments: list[Segment]
    sections: list[SectionHeader]
    names: bytes

    @property
    def segment_table(self) -> range:
        return span(self.header.phoff, len(self.segments) * SEGMENT.size)

    @property
    def section_table(self) -> range:
        return span(self.header.shoff, len(self.sections) * SECTION.size)

    def name_of(self, section: SectionHeader) -> str:
        end = self.names.find(b"\0", section.name)
        return self.names[section.name : max(end, section.name)].decode("latin-1")

    @property
    def loads(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == PT_LOAD]

    @property
    def content_end(self) -> int:
        """The end of the last thing that a header describes. Anything may follow it."""
        parts: list[Segment | SectionHeader] = [*self.segments, *self.sections]
        ends = [part.offset + part.file_size for part in parts if part.file_size]
        return max([self.segment_table.stop, self.section_table.stop, *ends])


def read_tables(data: Data) -> Tables:
    """The tables of the 64-bit little-endian ELF file at the start of `data`."""
    header = FileHeader(*data.unpack(HEADER))
    segment_table = data.read(header.phoff, header.phnum * SEGMENT.size)
    section_table = data.read(header.shoff, header.shnum * SECTION.size)
    segments = [Segment(*row) for row in SEGMENT.iter_unpack(segment_table)]
    sections = [SectionHeader(*row) for row in SECTION.iter_unpack(section_table)]
    if header.shstrndx >= len(sections):
        raise KpackError("it has no section names")
    names = sections[header.shstrndx]
    limits.enforce("the size of its section names", names.size, limits.HEADER_TABLE_BYTES)
    return Tables(header, segments, sections, data.read(names.offset, names.size))
