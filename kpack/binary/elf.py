"""ELF libraries and executables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from struct import Struct

from kpack import limits
from kpack.binary import elf_layout
from kpack.binary.elf_headers import Headers, Row, file_size, is_mapped
from kpack.binary.image import POINTER, Image, Pointer, Section, read_string
from kpack.errors import KpackError
from kpack.io.data import Data, Edit

_RELA = Struct("<QQq")
# Type and binding, section, value.
_SYMBOL = Struct("<4xBxHQ8x")
_STT_TLS = 6
# Tag and value.
_DYNAMIC = Struct("<qQ")
_DT_NULL, _DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 0, 1, 15, 29
_LONGEST_PATH_LIST = 1 << 16
# The relocation types that hold a pointer: load address + addend, and symbol + addend.
_POINTER_TYPES = {
    "EM_X86_64": (8, 1),
    "EM_AARCH64": (1027, 257),
    "EM_PPC64": (22, 38),
    "EM_RISCV": (3, 2),
    "EM_LOONGARCH": (3, 2),
}


def _records(table: Data, layout: Struct) -> Iterator[tuple[int, ...]]:
    """A table read in bulk: it can have a million rows."""
    whole = table.slice(0, table.size - table.size % layout.size)
    return chain.from_iterable(map(layout.iter_unpack, whole.chunks(layout.size << 15)))


class Elf(Image):
    code_names = (elf_layout.CODE_NAME,)
    wrapper_names = (".hipFatBinSegment",)

    def __init__(self, data: Data, headers: Headers) -> None:
        self.data, self._headers = data, headers
        self._relative, self._absolute = _POINTER_TYPES.get(headers.file.e_machine, (-1, -1))
        self.sections = [
            Section(index, headers.name(row), row.sh_addr, row.sh_offset, file_size(row))
            for index, row in enumerate(headers.sections)
            if is_mapped(row)
        ]

    def pointers(
        self, slots: Sequence[int], code: Section | None
    ) -> tuple[list[Pointer], list[int]]:
        # With RELR, REL or a fixed load address, the slot itself holds the pointer.
        found = {slot: Pointer(self.view(slot).unpack(POINTER)[0]) for slot in slots}
        others = []
        start, end = (code.address, code.end) if code else (0, 0)
        tables = [r for r in self._headers.sections if r.sh_type == "SHT_RELA" and is_mapped(r)]
        # The tables nearly always share one symbol table, which is long.
        linking = {table.sh_link: table for table in tables}
        symbols = {link: self._symbols_between(t, start, end) for link, t in linking.items()}
        for table in tables:
            exported = symbols[table.sh_link]
            for number, (slot, info, addend) in enumerate(_records(self._bytes_of(table), _RELA)):
                if slot in found:
                    target = self._resolve(table, info, addend)
                    found[slot] = Pointer(target, table.sh_offset + number * _RELA.size)
                elif start <= addend < end and info == self._relative:
                    others.append(addend)
                elif exported and info >> 32 in exported:
                    others.append(exported[info >> 32] + addend)
        return [found[slot] for slot in slots], others

    def _symbols_between(self, table: Row, start: int, end: int) -> dict[int, int]:
        symbols = enumerate(_records(self._linked(table), _SYMBOL))
        return {
            number: value
            for number, (kind, _, value) in symbols
            if start <= value < end and kind & 15 != _STT_TLS
        }

    def _bytes_of(self, row: Row) -> Data:
        return self.data.slice(row.sh_offset, row.sh_size)

    def _linked(self, row: Row) -> Data:
        if row.sh_link >= len(self._headers.sections):
            raise KpackError(f"damaged: section {self._headers.name(row)} links to nothing")
        return self._bytes_of(self._headers.sections[row.sh_link])

    def _resolve(self, table: Row, info: int, addend: int) -> int | None:
        if info == self._relative:
            return addend
        if info & 0xFFFFFFFF != self._absolute:
            return None
        _, section, value = self._linked(table).unpack(_SYMBOL, (info >> 32) * _SYMBOL.size)
        return int(value + addend) if section else None

    def repoint(self, offset: int, pointer: Pointer, target: int) -> list[Edit]:
        edits = [Edit.overwrite(offset, POINTER.pack(target))]
        if pointer.relocation is not None:
            # A pointer through a symbol becomes relative: the symbol stays where it was.
            kind_and_addend = POINTER.pack(self._relative) + POINTER.pack(target)
            edits.append(Edit.overwrite(pointer.relocation + POINTER.size, kind_and_addend))
        return edits

    def obstacle(self, code: Section | None) -> str | None:
        headers = self._headers
        if headers.file.e_machine not in _POINTER_TYPES:
            return f"its host processor ({headers.file.e_machine}) is not supported"
        if any(row.sh_type == "SHT_REL" and is_mapped(row) for row in headers.sections):
            return "it has REL relocations, which are not supported"
        if code is None:
            # Extending replaces the table's own segment, which GNU strip may have misaligned.
            kept = [r for r in headers.segments if not elf_layout.holds_only_the_table(headers, r)]
            return next(iter(Elf(self.data, replace(headers, segments=kept)).faults()), None)
        if faults := self.faults():
            return faults[0]

        def overlaps(offset: int, size: int) -> bool:
            return size > 0 and offset < code.offset + code.size and code.offset < offset + size

        spans = [
            (0, headers.file.e_ehsize),
            (headers.file.e_phoff, headers.file.e_phnum * headers.file.e_phentsize),
            (headers.file.e_shoff, headers.file.e_shnum * headers.file.e_shentsize),
            *((row.p_offset, row.p_filesz) for row in headers.segments),
            *((row.sh_offset, file_size(row)) for row in headers.sections),
        ]
        # The section's own header and the segment that maps it.
        if sum(overlaps(*span) for span in spans) != 2:
            return "its device code shares its bytes with another section or segment"
        return None

    def shrink(self, code: Section, size: int, as_marker: bool, edits: list[Edit]) -> Data:
        return elf_layout.shrink(self.data, self._headers, code, size, as_marker, edits)

    def address_for(self, size: int) -> int:
        return elf_layout.address_for_code(self._headers)

    def extend(self, code: Data, edits: list[Edit]) -> Data:
        return elf_layout.extend(self.data, self._headers, code, edits)

    def _dynamic_strings(self, wanted_tag: int) -> list[str]:
        """The strings that the dynamic section lists under `wanted_tag`."""
        strings = []
        for row in self._headers.sections:
            if row.sh_type != "SHT_DYNAMIC":
                continue
            limits.enforce("its dynamic section's size", row.sh_size, limits.MIB)
            for tag, value in _records(self._bytes_of(row), _DYNAMIC):
                if tag == _DT_NULL:
                    break
                if tag == wanted_tag:
                    strings.append(read_string(self._linked(row).slice(value), _LONGEST_PATH_LIST))
        return strings

    def needed_libraries(self) -> list[str]:
        return self._dynamic_strings(_DT_NEEDED)

    def search_paths(self) -> list[str]:
        # The dynamic linker ignores RPATH when there is a RUNPATH.
        lists = self._dynamic_strings(_DT_RUNPATH) or self._dynamic_strings(_DT_RPATH)
        return [folder for folder in ":".join(lists).split(":") if folder]

    def links_pack_loader(self) -> bool:
        # Only the start is fixed: auditwheel adds a hash to the name.
        return any(name.startswith("librocm_kpack") for name in self.needed_libraries())

    def faults(self) -> list[str]:
        loads, faults = self._headers.loads, []
        for load in loads:
            where = f"the segment at {load.p_vaddr:#x}"
            if load.p_align & (load.p_align - 1) or load.p_align > limits.GIB:
                faults.append(f"{where} has an impossible alignment")
            elif (load.p_vaddr - load.p_offset) % max(load.p_align, 1):
                faults.append(f"{where} is misaligned in the file")
            if load.p_filesz > load.p_memsz or load.p_vaddr + load.p_memsz >> 48:
                faults.append(f"{where} has an impossible size")
        faults += [
            f"the segment at {row.p_vaddr:#x} runs past the end of the file"
            for row in self._headers.segments
            if row.p_filesz and row.p_offset + row.p_filesz > self.data.size
        ]
        faults += [
            f"the segment at {second.p_vaddr:#x} overlaps or precedes the one before it"
            for first, second in pairwise(loads)
            if second.p_vaddr < first.p_vaddr + first.p_memsz
        ]
        faults += [
            f"section {section.name} is not mapped where its header says"
            for section in self.sections
            if section.size and elf_layout.segment_of(loads, section) is None
        ]
        faults += [
            f"section {self._headers.name(row)} runs past the end of the file"
            for row in self._headers.sections
            if file_size(row) and row.sh_offset + row.sh_size > self.data.size
        ]
        return faults
