"""Find what an ELF file's pointers point to, and what else refers to its device code.

A pointer's slot is the eight bytes that hold it at run time. If a RELA record names the slot, the
value is in that record. Otherwise it is in the slot itself, as with packed relocations (RELR) and
in a program that has a fixed load address.
"""

import struct
from collections.abc import Iterator, Sequence
from struct import Struct
from typing import NamedTuple

from kpack.binary.elf.headers import (
    EM_AARCH64,
    EM_LOONGARCH,
    EM_PPC64,
    EM_RISCV,
    EM_X86_64,
    ET_EXEC,
    SHF_EXECINSTR,
    SHT_DYNSYM,
    SHT_PROGBITS,
    SHT_RELA,
    SHT_RELR,
    STT_TLS,
    SYMBOL,
    ElfHeaders,
    SectionHeader,
    Symbol,
    records,
)
from kpack.binary.image import (
    POINTER,
    Image,
    Pointer,
    Section,
    is_bundle_name,
    is_toolchain_symbol,
    read_string,
)
from kpack.io.data import Data

# Slot, symbol number and type, addend.
RELA = Struct("<QQq")
_SYMBOL_VALUE = Struct("<8xQ8x")
_STB_LOCAL = 0
# The second is Android's number for it.
_SHT_RELR = (SHT_RELR, 0x6FFFFF00)
_SLOTS_IN_A_BITMAP = 63


class PointerTypes(NamedTuple):
    """A processor's relocation types for load address + addend, and for symbol + addend."""

    relative: int
    absolute: int


POINTER_TYPES = {
    EM_X86_64: PointerTypes(8, 1),
    EM_AARCH64: PointerTypes(1027, 257),
    EM_PPC64: PointerTypes(22, 38),
    EM_RISCV: PointerTypes(3, 2),
    EM_LOONGARCH: PointerTypes(3, 2),
}


class PointerSearch:
    """A search for the pointers at `slots`, and for other references into `code`."""

    def __init__(
        self, image: Image, headers: ElfHeaders, slots: Sequence[int], code: Section | None
    ) -> None:
        self._image, self._headers, self._slots = image, headers, slots
        self._code = range(code.address, code.end) if code else range(0)
        self._types = POINTER_TYPES.get(headers.file.machine, PointerTypes(-1, -1))
        self._found = {slot: Pointer(image.view(slot).unpack(POINTER)[0]) for slot in slots}
        self._symbols_by_offset: dict[int, dict[int, Symbol]] = {}

    def run(self) -> tuple[list[Pointer], list[int]]:
        """Implement `Image.pointers`."""
        mapped = [row for row in self._headers.sections if row.is_mapped]
        others: list[int] = []
        for row in mapped:
            if row.type == SHT_RELA:
                others += self._follow_relocations(row)
            elif row.type in _SHT_RELR and self._code:
                others += self._packed_pointers(row)
        for row in mapped:
            if row.type == SHT_DYNSYM:
                others += self._exports(row)
        if self._headers.file.type == ET_EXEC and self._code:
            for row in filter(self._may_hold_pointers, mapped):
                others += self._fixed_pointers(row)
        return [self._found[slot] for slot in self._slots], others

    def _symbols_in_code(self, table: SectionHeader) -> dict[int, Symbol]:
        """Return the symbols in the device code, by their numbers."""
        # The relocation tables and the exports share one symbol table, which is long.
        if table.offset in self._symbols_by_offset:
            return self._symbols_by_offset[table.offset]
        symbols, start, end = self._headers.content(table), self._code.start, self._code.stop
        found = {}
        for number, (value,) in enumerate(records(symbols, _SYMBOL_VALUE)):
            if start <= value < end:
                symbol = Symbol(*symbols.unpack(SYMBOL, number * SYMBOL.size))
                # The value of a thread-local symbol is not an address.
                if symbol.kind & 15 != STT_TLS:
                    found[number] = symbol
        self._symbols_by_offset[table.offset] = found
        return found

    def _follow_relocations(self, table: SectionHeader) -> list[int]:
        """Resolve the wanted slots, and return the device-code addresses in the other records."""
        symbols = self._symbols_in_code(self._headers.linked(table))
        # Local names make the loop below a good deal quicker.
        found, relative = self._found, self._types.relative
        start, end = self._code.start, self._code.stop
        others = []
        for number, (slot, info, addend) in enumerate(records(self._headers.content(table), RELA)):
            if slot in found:
                target = self._resolve(table, info, addend)
                found[slot] = Pointer(target, table.offset + number * RELA.size)
            elif start <= addend < end and info == relative:
                others.append(addend)
            elif symbols and info >> 32 in symbols:
                others.append(symbols[info >> 32].value + addend)
        return others

    def _resolve(self, table: SectionHeader, info: int, addend: int) -> int | None:
        if info == self._types.relative:
            return addend
        if info & 0xFFFFFFFF != self._types.absolute:
            return None
        symbols = self._headers.content(self._headers.linked(table))
        symbol = Symbol(*symbols.unpack(SYMBOL, (info >> 32) * SYMBOL.size))
        if not symbol.section:
            return None  # another library defines it
        return symbol.value + addend

    def _packed_pointers(self, table: SectionHeader) -> list[int]:
        slots = (s for s in unpacked_slots(self._headers.content(table)) if s not in self._found)
        return [target for target in self._image.slot_targets(slots) if target in self._code]

    def _exports(self, table: SectionHeader) -> Iterator[int]:
        for name_at, kind, _, section, address, size in self._symbols_in_code(table).values():
            if not section or kind >> 4 == _STB_LOCAL:
                continue
            name = read_string(self._headers.content(self._headers.linked(table)).slice(name_at))
            # A linker's `end` has no size. One that has is the program's own.
            if not (is_bundle_name(name) if size else is_toolchain_symbol(name)):
                yield address
                # An array may hold several bundles.
                starts = (pointer.target or 0 for pointer in self._found.values())
                yield from (start for start in starts if address < start < address + size)

    def _may_hold_pointers(self, row: SectionHeader) -> bool:
        is_data = row.type == SHT_PROGBITS and not row.flags & SHF_EXECINSTR
        image = self._image
        return is_data and self._headers.name_of(row) not in image.code_names + image.wrapper_names

    def _fixed_pointers(self, row: SectionHeader) -> Iterator[int]:
        """Yield the values in `row` that look like pointers into the device code.

        No relocation marks them, so only the start address of a bundle or code object counts.
        """
        bundles = {pointer.target for pointer in self._found.values()}
        aligned = self._headers.content(row).slice(min(-row.address % POINTER.size, row.size))
        for chunk in aligned.chunks():
            for value in set(struct.unpack_from(f"<{len(chunk) // POINTER.size}Q", chunk)):
                if value not in self._code:
                    continue
                if value in bundles or self._image.view(value).head(4) == b"\x7fELF":
                    yield value


def unpacked_slots(table: Data) -> Iterator[int]:
    """Yield the slots in a RELR table. Each word is a slot, or a bitmap of the next slots."""
    following = 0
    for (word,) in records(table, POINTER):
        if word % 2 == 0:
            yield word
            following = word + POINTER.size
            continue
        bitmap, slot = word >> 1, following
        while bitmap:
            if bitmap & 1:
                yield slot
            bitmap >>= 1
            slot += POINTER.size
        following += _SLOTS_IN_A_BITMAP * POINTER.size
