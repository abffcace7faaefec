"""The three header tables of a 64-bit little-endian ELF file."""

from collections.abc import Iterable, Iterator
from itertools import chain
from struct import Struct
from typing import NamedTuple

from kpack import limits
from kpack.binary.image import PAGE
from kpack.binary.ranges import span
from kpack.errors import KpackError
from kpack.io.data import Data

HEADER, SEGMENT, SECTION = Struct("<16sHHIQQQIHHHHHH"), Struct("<IIQQQQQQ"), Struct("<IIQQQQIIQQ")
# A row of the dynamic section: its tag and its value.
DYNAMIC = Struct("<qQ")
SYMBOL = Struct("<IBBHQQ")
ET_EXEC, ET_DYN = 2, 3
EM_X86_64, EM_AARCH64, EM_PPC64, EM_RISCV, EM_LOONGARCH = 62, 183, 21, 243, 258
EM_AMDGPU = 224
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 1, 2, 3, 4, 6, 7
PT_GNU_EH_FRAME = 0x6474E550
PF_R = 4
SHT_NULL, SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC = range(7)
SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM, SHT_RELR = 7, 8, 9, 11, 19
STT_TLS = 6
SHF_ALLOC, SHF_EXECINSTR = 2, 4
_LARGEST_ARM_PAGE = 1 << 16
# In the file header, this means that the number is too large, and is in the first section header.
_ESCAPE = 0xFFFF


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
        """Return a segment of the same kind that maps `size` bytes from `offset` to `address`."""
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

    @property
    def is_mapped(self) -> bool:
        return bool(self.flags & SHF_ALLOC)


class Symbol(NamedTuple):
    """A row of a symbol table. `kind` is its type and binding. An import has the `section` 0."""

    name: int
    kind: int
    visibility: int
    section: int
    value: int
    size: int


class ElfHeaders(NamedTuple):
    """The file header, the program and section headers, and the section names of `data`."""

    data: Data
    file: FileHeader
    segments: list[Segment]
    sections: list[SectionHeader]
    names: bytes

    @property
    def segment_table(self) -> range:
        return span(self.file.phoff, len(self.segments) * SEGMENT.size)

    @property
    def section_table(self) -> range:
        return span(self.file.shoff, len(self.sections) * SECTION.size)

    def name_of(self, section: SectionHeader) -> str:
        end = self.names.find(b"\0", section.name)
        return self.names[section.name : end if end >= 0 else None].decode("latin-1")

    def content(self, section: SectionHeader) -> Data:
        return self.data.slice(section.offset, section.size)

    def of_type(self, section_type: int) -> list[SectionHeader]:
        return [section for section in self.sections if section.type == section_type]

    def linked(self, section: SectionHeader) -> SectionHeader:
        """Return the section with the symbols or strings that `section` refers to."""
        if section.link >= len(self.sections):
            raise KpackError(f"damaged: section {self.name_of(section)} links to nothing")
        return self.sections[section.link]

    @property
    def has_extended_numbering(self) -> bool:
        """Whether a count is kept in the first section header, not in the file header."""
        return self.file.shnum == 0 or _ESCAPE in (self.file.shstrndx, self.file.phnum)

    @property
    def loads(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == PT_LOAD]

    @property
    def largest_page(self) -> int:
        """The size of the largest page of a system on which the file can be loaded."""
        if self.file.machine == EM_X86_64:
            return PAGE
        return max(PAGE, min([_LARGEST_ARM_PAGE, *(load.alignment for load in self.loads)]))

    @property
    def is_program(self) -> bool:
        return self.file.type == ET_EXEC or any(row.type == PT_INTERP for row in self.segments)

    @property
    def content_end(self) -> int:
        """The end offset of the last thing that a header describes. Other bytes may follow."""
        parts: list[Segment | SectionHeader] = [*self.segments, *self.sections]
        ends = [part.offset + part.file_size for part in parts if part.file_size]
        return max([self.segment_table.stop, self.section_table.stop, *ends])


def records(table: Data, layout: Struct) -> Iterator[tuple[int, ...]]:
    """Yield the rows of a table. They are read in bulk, because there can be a million."""
    whole = table.slice(0, table.size - table.size % layout.size)
    return chain.from_iterable(map(layout.iter_unpack, whole.chunks(layout.size << 15)))


def _rows(data: Data, layout: Struct, offset: int, count: int) -> Iterator[tuple[int, ...]]:
    limits.enforce("the size of a header table", count * layout.size, limits.HEADER_TABLE_BYTES)
    return layout.iter_unpack(data.read(offset, count * layout.size))


def _section_at(data: Data, file: FileHeader, index: int) -> SectionHeader:
    return SectionHeader(*data.unpack(SECTION, file.shoff + index * SECTION.size))


def _counts(data: Data, file: FileHeader) -> tuple[int, int, int]:
    """Return the segment count, the section count, and the index of the section-name table."""
    segments, sections, names_index = file.phnum, file.shnum, file.shstrndx
    if file.shoff and (sections == 0 or _ESCAPE in (segments, names_index)):
        first = _section_at(data, file, 0)
        if segments == _ESCAPE:
            segments = first.info
        if sections == 0:
            sections = first.size
        if names_index == _ESCAPE:
            names_index = first.link
    return segments, sections, names_index


def _names(data: Data, file: FileHeader) -> bytes:
    _, count, index = _counts(data, file)
    if not 0 < index < count:
        return b""
    table = _section_at(data, file, index)
    limits.enforce("the size of its section names", table.size, limits.HEADER_TABLE_BYTES)
    return data.read(table.offset, table.size)


def is_loadable(data: Data, mentioning: bytes) -> bool:
    """Whether `data` is a library or program with `mentioning` in a section name."""
    file = FileHeader(*data.unpack(HEADER))
    if file.type not in (ET_DYN, ET_EXEC) or not file.shoff:
        return False
    if (file.phentsize, file.shentsize) != (SEGMENT.size, SECTION.size):
        return False
    names = _names(data, file)
    return bool(names) and mentioning in names


def read_headers(data: Data) -> ElfHeaders:
    """Read the tables of the ELF file at the start of `data`."""
    file = FileHeader(*data.unpack(HEADER))
    segment_count, section_count, _ = _counts(data, file)
    segments = [Segment(*row) for row in _rows(data, SEGMENT, file.phoff, segment_count)]
    sections = [SectionHeader(*row) for row in _rows(data, SECTION, file.shoff, section_count)]
    return ElfHeaders(data, file, segments, sections, _names(data, file))


def encode_segments(segments: Iterable[Segment]) -> bytes:
    return b"".join(SEGMENT.pack(*row) for row in segments)


def encode_sections(sections: Iterable[SectionHeader]) -> bytes:
    return b"".join(SECTION.pack(*row) for row in sections)
