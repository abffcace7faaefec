"""Compare builds of an ELF file.

A source file's id, its cuid, is part of some symbols' names. So the symbols come in another order
in each build, and the tables that mention them are compared by meaning, not byte by byte.

Every field of the headers and symbols is compared, except these:

- Of the file header, the places, sizes and counts of the header tables, whose rows are compared.
- Of a section, `sh_offset`, since a file is refused unless its segments map each section from
  there. `sh_link`, `sh_info` and `sh_entsize` serve linkers and debuggers: the dynamic linker
  reads none of them. A table's size and alignment follow from its rows, and the device code is
  not the host's.
- Of a segment, `p_offset`, for the same reason, and `p_paddr`, which only boot loaders read. Its
  address and sizes count through the sections that it covers.
- Of a symbol, its position in the table, which only the tables that are compared by meaning and
  the hash tables refer to. A linker computes the hash tables from the names alone.
- Sections that are not loaded, `.symtab` among them, and the bytes between sections. Compilers
  put nothing there that a program reads.
"""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, filterfalse, groupby, zip_longest
from struct import Struct

import xxhash

from kpack import limits
from kpack.binary.elf.headers import (
    DYNAMIC,
    EM_X86_64,
    ET_EXEC,
    PT_LOAD,
    PT_TLS,
    SHF_EXECINSTR,
    SHT_DYNAMIC,
    SHT_DYNSYM,
    SHT_HASH,
    SHT_NOBITS,
    SHT_PROGBITS,
    SHT_REL,
    SHT_RELA,
    SHT_RELR,
    SHT_STRTAB,
    SHT_SYMTAB,
    STT_TLS,
    SYMBOL,
    SectionHeader,
    Segment,
    records,
)
from kpack.binary.elf.image import Elf
from kpack.binary.elf.layout import CODE_NAME
from kpack.binary.elf.pointers import RELA, unpacked_slots
from kpack.binary.fatbin import POINTER_OFFSET, Wrapper
from kpack.binary.image import POINTER
from kpack.errors import KpackError
from kpack.io.data import Data, Memory
from kpack.proofs.sameness import unwinding
from kpack.proofs.sameness.layout import LoadedSection, SectionReader, SectionRole, Shifts
from kpack.proofs.sameness.program import Program, Symbol, appended
from kpack.proofs.sameness.references import References

_SHF_TLS, _SHN_SPECIAL = 0x400, 0xFF00
_PT_STACK, _PT_RELRO, _DT_PLTGOT, _DT_RELRSZ = 0x6474E551, 0x6474E552, 3, 35
_GNU_HASH, _VERDEF, _VERNEED, _VERSYM = 0x6FFFFFF6, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_TABLES = {SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC, SHT_DYNSYM, SHT_RELR}
_TABLES |= {_GNU_HASH, _VERDEF, _VERNEED, _VERSYM}
# Padding, and tables that only debuggers and profilers read, with the types that linkers give them.
_UNREAD = {(".relro_padding", SHT_NOBITS), (".note.gnu.build-id", 7)}
_UNREAD |= {(".sframe", SHT_PROGBITS), (".sframe", 0x6FFFFFF4)}
# These hold no variable, and code takes no address inside them.
_UNWINDING = (".eh_frame", ".eh_frame_hdr", ".gcc_except_table")
_RELATIVE, _IRELATIVE = 8, 37
# The relocations in whose slot some linker writes an address.
_POINTERS = {1, 6, 7, _RELATIVE, _IRELATIVE}
# The tags of the dynamic section whose value is a string, an address, or the size of a table.
_STRING_TAGS = (1, 14, 15, 29, 0x7FFFFFFD, 0x7FFFFFFF)
_ADDRESS_TAGS = {3, 4, 5, 6, 7, 12, 13, 23, 25, 26, 32, 36, 0x6FFFFEF5, 0x6FFFFEF6, 0x6FFFFEF7}
_ADDRESS_TAGS |= {0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE, 0x70000000}
# The strings' size depends on the cuids. The other two depend on the wrappers' relocations.
_SIZE_TAGS = (10, _DT_RELRSZ, 0x6FFFFFF9)
_CUID = re.compile(rb"(?<=^__hip_)(cuid|gpubin_handle|fatbin|fatbin_wrapper)_[0-9a-f]+$")
_VERSION = Struct("<H")
# Big-endian, so that they sort as bytes: a hash of what must be equal, the address, the number.
_SORTED_SYMBOL = Struct(">16sQI")
# The slot, the type, the place of its symbol among the sorted ones, and the addend.
_SORTED_RELOCATION = Struct(">QIIq")
# A version record, and one of its entries, end with the distance to the next.
_NEEDED, _NEEDED_ENTRY = Struct("<HHIII"), Struct("<IHHII")
_DEFINED, _DEFINED_ENTRY = Struct("<HHHHIII"), Struct("<II")


class ElfProgram(Program):
    """An ELF file. `renamed` maps its library and folder names to the first build's."""

    def __init__(self, image: Elf, wrappers: Sequence[Wrapper], renamed: Mapping[str, str]) -> None:
        self._data, self._renamed, self._tables = image.data, renamed, image.headers
        # With -fgpu-rdc, the cuids decide which kind of relocation fills each wrapper's pointer.
        # The scan has followed them all to their bundles, so they are left out here.
        self._wrappers = {wrapper.address + POINTER_OFFSET: wrapper for wrapper in wrappers}
        self._functions: array[int] | None = None
        loaded = [row for row in self._tables.sections if row.is_mapped]
        self._rows = sorted(loaded, key=lambda row: row.address)
        # Zeroed thread-local data takes no addresses: the next section has the same ones.
        self.parts = [self._part(row) for row in self._rows if not _is_thread_zeros(row)]

    def _part(self, row: SectionHeader) -> LoadedSection:
        name = self._tables.name_of(row)
        role = SectionRole.CODE if row.flags & SHF_EXECINSTR else SectionRole.DATA
        if name == CODE_NAME:
            role = SectionRole.DEVICE_CODE
        elif row.type in _TABLES or (name, row.type) in _UNREAD:
            role = SectionRole.TABLE
        attributes: tuple[int, ...] = (row.type, row.flags)
        if role in (SectionRole.CODE, SectionRole.DATA):
            attributes += _alignment(row.address, row.alignment)
        return LoadedSection(name, role, row.address, row.size, self._content(row), attributes)

    def _content(self, row: SectionHeader) -> Data:
        return self._data.slice(row.offset, row.file_size) if row.file_size else Memory(b"")

    def _all(self, kind: int) -> list[Data]:
        return [self._content(row) for row in self._rows if row.type == kind]

    def obstacle(self) -> str | None:
        if self._tables.file.machine != EM_X86_64:
            return "its host code is not for x86-64"
        if self._tables.file.type == ET_EXEC:
            return "it is a program with a fixed address, whose pointers look like any number"
        if self._all(SHT_REL) or len(self._all(SHT_DYNSYM)) != 1 or len(self._all(SHT_STRTAB)) != 1:
            return "its tables for the dynamic linker have a rare form"
        packed = sum(value for tag, value in self._dynamic() if tag == _DT_RELRSZ)
        if packed != sum(table.size for table in self._all(SHT_RELR)):
            return "the dynamic linker does not read all of its packed relocations"
        return None

    def traits(self) -> Mapping[str, object]:
        header = self._tables.file
        return {
            "the file's header": (*header[:4], header.flags),
            "the thread-local variables": [
                (self._tables.name_of(row), row.size, *_alignment(row.address, row.alignment))
                for row in self._rows
                if row.flags & _SHF_TLS
            ],
            "the segments": list(map(self._segment_traits, self._tables.segments)),
            "the versions of symbols": list(self._versions()),
            "the bytes after the last section": appended(self._data, self._tables.content_end),
        }

    def _segment_traits(self, segment: Segment) -> tuple[object, ...]:
        traits = segment.type, segment.flags, segment.alignment
        if segment.type in (PT_TLS, _PT_STACK):
            misalignment = _alignment(segment.address, segment.alignment)
            return *traits, segment.file_size, segment.memory_size, misalignment
        start, end = segment.address, segment.address + segment.memory_size
        covered = [
            row
            for row in self._rows
            if row.size and row.address < end and start < row.address + row.size
            if not _is_thread_zeros(row) and (self._tables.name_of(row), row.type) not in _UNREAD
        ]
        sections = [
            (self._tables.name_of(row), start <= row.address, row.address + row.size <= end)
            for row in covered
        ]
        # Any other kind of segment points to a table, which must then start at the same place.
        is_a_range = segment.type in (PT_LOAD, _PT_RELRO) or not covered
        return *traits, sections, None if is_a_range else covered[0].address - start

    def homes_of_variables(self) -> Sequence[range]:
        data = (part for part in self.parts if part.role is SectionRole.DATA)
        homes = (part for part in data if not part.name.startswith((".note", *_UNWINDING)))
        return [range(part.address, part.end) for part in homes]

    def pointers(self) -> Iterator[tuple[int, int]]:
        for slot, info, addend in self._rows_of_relocations():
            if info == _RELATIVE:
                yield slot, addend
        readers = [SectionReader(part) for part in self.parts]
        starts = [part.address for part in self.parts]
        for slot in self._packed_slots():
            reader = readers[bisect_right(starts, slot) - 1]
            if reader.part.holds(slot):
                yield slot, reader.number(slot, POINTER.size)

    def _read_frames(self, references: References | None) -> "array[int]":
        """Return each function's address and size packed in one number: there can be a million."""
        tables = (part for part in self.parts if part.name == ".eh_frame")
        found = chain.from_iterable(unwinding.read_frames(part, references) for part in tables)
        return array("Q", sorted(at << 32 | size for at, size in found if 0 <= at < 1 << 32))

    def functions(self) -> Iterator[range]:
        if self._functions is None:
            self._functions = self._read_frames(None)
        return (
            range(packed >> 32, (packed >> 32) + (packed & 0xFFFFFFFF))
            for packed in self._functions
        )

    def find_references(self, references: References) -> None:
        for slot, info, _ in self._rows_of_relocations():
            if info & 0xFFFFFFFF in _POINTERS:
                references.pointer(slot)
        for slot in self._packed_slots():
            references.pointer(slot)
        for slot in self._wrappers:
            references.ignore(slot, POINTER.size)
        for tag, value in self._dynamic():
            if tag == _DT_PLTGOT:  # the table of imports starts with the dynamic section's address
                references.pointer(value)
        self._functions = self._read_frames(references)
        for part in self.parts:
            if part.name == ".eh_frame_hdr":
                unwinding.find_index_references(part, references)

    def compare_tables(self, other: Program, moves: Shifts) -> Iterator[str | int]:
        assert isinstance(other, ElfProgram)
        if not moves.explains(self._tables.file.entry, other._tables.file.entry):
            yield "the entry point"
        for program in (self, other):
            for wrapper in program._wrappers.values():
                (stored,) = program._data.unpack(POINTER, wrapper.offset + POINTER_OFFSET)
                if stored not in (0, wrapper.pointer.target):
                    yield "a wrapper's pointer"
        yield from self._compare_dynamic(other, moves)
        if names := list(self._compare_symbols(other, moves)):
            yield from names
        else:
            yield from self._compare_relocations(other, moves)

    @cached_property
    def _strings(self) -> bytes:
        return _whole(self._all(SHT_STRTAB)[0])

    def _library(self, offset: int) -> str:
        """Return the library name or search path at `offset`, with the first build's names."""
        text = _string(self._strings, offset).decode(errors="surrogateescape")
        return "".join(self._renamed.get(word, word) for word in re.split("([/:])", text))

    def _dynamic(self) -> list[tuple[int, ...]]:
        return [row for table in self._all(SHT_DYNAMIC) for row in records(table, DYNAMIC)]

    def _compare_dynamic(self, other: "ElfProgram", moves: Shifts) -> Iterator[str]:
        rows = zip_longest(self._dynamic(), other._dynamic(), fillvalue=(0, 0))
        for (tag, ours), (their_tag, theirs) in rows:
            if tag == their_tag and tag in _STRING_TAGS:
                if self._library(ours) != other._library(theirs):
                    yield f"the library or search path {self._library(ours)}"
                continue
            agree = moves.explains(ours, theirs) if tag in _ADDRESS_TAGS else ours == theirs
            if tag != their_tag or not (agree or tag in _SIZE_TAGS):
                yield "section .dynamic"

    def _versions(self) -> Iterator[object]:
        """Yield the symbol versions that the file needs and defines, with strings for offsets."""
        for table in self._all(_VERNEED):
            for at, (*fields, file, first, _) in _linked(table, _NEEDED, 0):
                yield fields, self._library(file)
                for _, (*fields, name, _) in _linked(table, _NEEDED_ENTRY, at + first):
                    yield fields, _string(self._strings, name)
        for table in self._all(_VERDEF):
            for at, (*fields, first, _) in _linked(table, _DEFINED, 0):
                entries = _linked(table, _DEFINED_ENTRY, at + first)
                yield fields, [self._library(name) for _, (name, _) in entries]

    @cached_property
    def _sorted_symbols(self) -> list[bytes]:
        """The dynamic symbols in an order that does not depend on any cuid."""
        versions = (row for table in self._all(_VERSYM) for row in records(table, _VERSION))
        strings, found = self._strings, []
        homes = [self._tables.name_of(row).encode("latin-1") for row in self._tables.sections]
        for number, row in enumerate(records(self._all(SHT_DYNSYM)[0], SYMBOL)):
            name_at, kind, visibility, section, value, size = row
            name = _string(strings, name_at)
            is_address = 0 < section < _SHN_SPECIAL and kind & 15 != STT_TLS
            if is_address and name.startswith(b"__hip_"):
                name = _CUID.sub(rb"\1", name)
                # This names device code. Under -fgpu-rdc, the cuids decide which alias is which.
                size, visibility = (0, 0) if name == b"__hip_fatbin" else (size, visibility)
            home = homes[section] if section < min(len(homes), _SHN_SPECIAL) else b"%d" % section
            facts = kind, visibility, next(versions, (0,))[0], size, 0 if is_address else value
            fixed = b"%b\0%b\0%d %d %d %d %d" % (name, home, *facts)
            digest = xxhash.xxh3_128_digest(fixed)
            found.append(_SORTED_SYMBOL.pack(digest, value if is_address else 0, number))
        return sorted(found)

    def _symbol_name(self, packed: bytes) -> str:
        number = _SORTED_SYMBOL.unpack(packed)[2]
        name_at = self._all(SHT_DYNSYM)[0].unpack(SYMBOL, number * SYMBOL.size)[0]
        return _string(self._strings, name_at).decode(errors="replace")

    def _compare_symbols(self, other: "ElfProgram", moves: Shifts) -> Iterator[str]:
        # Names such as `_end` stand for the end of whichever section is last, whatever its size.
        ends = {
            (ours.end, theirs.end) for ours, theirs in zip(self.parts, other.parts, strict=True)
        }
        for ours, theirs in zip_longest(self._sorted_symbols, other._sorted_symbols):
            if ours is None or theirs is None or ours[:16] != theirs[:16]:
                # The lists are out of step from here. The lower symbol is the unmatched one.
                is_ours = theirs is None or (ours is not None and ours < theirs)
                yield self._symbol_name(ours) if is_ours else other._symbol_name(theirs)
                return
            first, second = _SORTED_SYMBOL.unpack(ours)[1], _SORTED_SYMBOL.unpack(theirs)[1]
            if not moves.explains(first, second) and (first, second) not in ends:
                yield self._symbol_name(ours)

    @cached_property
    def _symbol_relocations(self) -> list[bytes]:
        """The relocations that may name a symbol. Linkers sort them by its number."""
        places, found = array("I", bytes(4 * len(self._sorted_symbols))), []
        # Names that differ only in their cuid, and stand for one address, share a place.
        for place, (_, aliases) in enumerate(
            groupby(self._sorted_symbols, lambda symbol: symbol[:-4])
        ):
            for alias in aliases:
                places[_SORTED_SYMBOL.unpack(alias)[2]] = place
        for slot, info, addend in self._rows_of_relocations():
            if info != _RELATIVE:
                if info >> 32 >= len(places):
                    raise KpackError("damaged: a relocation names a symbol that is not there")
                row = slot, info & 0xFFFFFFFF, places[info >> 32], addend
                found.append(_SORTED_RELOCATION.pack(*row))
        return sorted(found)

    def _rows_of_relocations(self) -> Iterator[tuple[int, ...]]:
        rows = chain.from_iterable(records(table, RELA) for table in self._all(SHT_RELA))
        return (row for row in rows if row[0] not in self._wrappers)

    def _packed_slots(self) -> Iterator[int]:
        slots = chain.from_iterable(map(unpacked_slots, self._all(SHT_RELR)))
        return filterfalse(self._wrappers.__contains__, slots)

    def _relocations(self) -> Iterator[tuple[int, ...]]:
        """Yield each relocation's slot, type, symbol and addend (in the slot, if it is packed)."""
        for slot, info, addend in self._rows_of_relocations():
            if info == _RELATIVE:
                yield slot, info, 0, addend
        for slot in self._packed_slots():
            yield slot, -1, 0, 0
        yield from map(_SORTED_RELOCATION.unpack, self._symbol_relocations)

    def _compare_relocations(self, other: "ElfProgram", moves: Shifts) -> Iterator[int]:
        pairs = zip_longest(self._relocations(), other._relocations(), fillvalue=(0, -2, 0, 0))
        explains = moves.explains
        for (slot, kind, symbol, addend), theirs in pairs:
            if kind != theirs[1] or symbol != theirs[2] or not explains(slot, theirs[0]):
                yield slot
            elif kind in (_RELATIVE, _IRELATIVE):
                if not explains(addend, theirs[3]):
                    yield slot
            elif addend != theirs[3]:
                yield slot
        # A lazy import finds its relocation by number, so their order counts too.
        for ours, theirs in zip(self._lazy_slots(), other._lazy_slots(), strict=False):
            if not explains(ours[0], theirs[0]):
                yield ours[0]

    def _lazy_slots(self) -> Iterator[tuple[int, ...]]:
        tables = (part.content for part in self.parts if part.name == ".rela.plt")
        return (row for table in tables for row in records(table, RELA))

    def symbols(self, exported_only: bool) -> list[Symbol]:
        sections, found = self._tables.sections, []
        wanted = SHT_DYNSYM if exported_only else SHT_SYMTAB
        for table in sections:
            if table.type != wanted or table.link >= len(sections):
                continue
            strings = _whole(self._content(sections[table.link]))
            for name_at, kind, _, section, value, size in records(self._content(table), SYMBOL):
                name = _string(strings, name_at)
                if section and size and kind & 15 != STT_TLS and not _CUID.search(name):
                    found.append(Symbol(name.decode(errors="replace"), value, size))
        return [symbol for symbol in found if not symbol.name.startswith("__hip_fatbin")]


def _alignment(address: int, alignment: int) -> tuple[int, int]:
    """Return an alignment, and by how much `address` misses it."""
    return alignment, address % (alignment or 1)


def _is_thread_zeros(row: SectionHeader) -> bool:
    return row.type == SHT_NOBITS and bool(row.flags & _SHF_TLS)


def _whole(table: Data) -> bytes:
    limits.enforce("the size of a string table", table.size, limits.GIB)
    return table.head(table.size)


def _string(strings: bytes, offset: int) -> bytes:
    return strings[offset : strings.find(b"\0", offset)]


def _linked(table: Data, layout: Struct, offset: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the offset and fields of each record. Its last field is the distance to the next."""
    while True:
        fields = table.unpack(layout, offset)
        yield offset, fields
        if not fields[-1]:
            return
        offset += fields[-1]
