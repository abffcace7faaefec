"""ELF libraries and executables."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from kpack import limits
from kpack.binary.elf import dynamic
from kpack.binary.elf import layout as elf_layout
from kpack.binary.elf import redirect as elf_redirect
from kpack.binary.elf.headers import EM_AARCH64, EM_X86_64, ET_EXEC, SHT_REL, ElfHeaders
from kpack.binary.elf.pointers import POINTER_TYPES, PointerSearch
from kpack.binary.elf.run_path import RunPath
from kpack.binary.image import PAGE, POINTER, Image, Link, Pointer, Redirection, Section
from kpack.binary.ranges import span
from kpack.io.data import Data, Edit

_PLATFORMS = {EM_X86_64: "linux-x86_64", EM_AARCH64: "linux-aarch64"}
_ADDRESS_SPACE = 1 << 48


class Elf(Image):
    """A 64-bit little-endian ELF file."""

    code_names = (elf_layout.CODE_NAME,)
    wrapper_names = (".hipFatBinSegment",)

    def __init__(self, headers: ElfHeaders) -> None:
        self.data, self.headers = headers.data, headers
        self.platform = _PLATFORMS.get(headers.file.machine, "")
        self.has_fixed_address = headers.file.type == ET_EXEC
        self.sections = [
            Section(index, headers.name_of(row), row.address, row.offset, row.file_size)
            for index, row in enumerate(headers.sections)
            if row.is_mapped
        ]

    def pointers(
        self, slots: Sequence[int], code: Section | None
    ) -> tuple[list[Pointer], list[int]]:
        return PointerSearch(self, self.headers, slots, code).run()

    def relocation_edits(self, pointer: Pointer, target: int) -> list[Edit]:
        if pointer.relocation is None:
            return []
        # A pointer through a symbol becomes relative: the symbol stays where it was.
        relative = POINTER_TYPES[self.headers.file.machine].relative
        type_and_addend = POINTER.pack(relative) + POINTER.pack(target)
        return [Edit.overwrite(pointer.relocation + POINTER.size, type_and_addend)]

    def obstacle(self, code: Section | None) -> str | None:
        headers = self.headers
        if headers.file.machine not in POINTER_TYPES:
            return f"its host processor (number {headers.file.machine}) is not supported"
        if any(row.type == SHT_REL and row.is_mapped for row in headers.sections):
            return "it has REL relocations, which are not supported"
        if headers.has_extended_numbering:
            return "it has extended section numbering, which is not supported"
        if code is None:
            # `extend` replaces the table's own segment, which GNU strip may have misaligned.
            kept = elf_layout.without_table_segment(headers)
            return next(iter(Elf(headers._replace(segments=kept)).faults()), None)
        if faults := self.faults():
            return faults[0]
        # The section's own header and the segment that maps it.
        if self._count_claims_on(code) != 2:
            return "its device code shares its bytes with another section or segment"
        return None

    def _count_claims_on(self, code: Section) -> int:
        """Count the header tables, segments and sections that overlap `code` in the file."""
        headers, end = self.headers, code.offset + code.size
        claims = [range(headers.file.ehsize), headers.segment_table, headers.section_table]
        claims += [span(row.offset, row.file_size) for row in headers.segments]
        claims += [span(row.offset, row.file_size) for row in headers.sections]
        return len(
            [claim for claim in claims if claim and claim.start < end and code.offset < claim.stop]
        )

    def shrink(self, code: Section, size: int, as_marker: bool, edits: list[Edit]) -> Data:
        return elf_layout.shrink(self.headers, code, size, as_marker, edits)

    def extend(self, code: Data, keep_old: bool, edits_for: Callable[[int], list[Edit]]) -> Data:
        return elf_layout.extend(self.headers, code, edits_for)

    def plan_redirect(self, address: int, offset: int, link: Link) -> Redirection:
        return elf_redirect.plan(self.headers, address, offset, link)

    def mapping_fault(self) -> str | None:
        for load in self.headers.loads:
            if load.file_size and load.offset + load.file_size > self.data.size:
                return f"the segment at {load.address:#x} ends past the file"
            if (load.address - load.offset) % PAGE:
                return f"the segment at {load.address:#x} is off by part of a page"
        return None

    def needed_libraries(self) -> list[str]:
        return dynamic.dynamic_strings(self.headers, dynamic.DT_NEEDED)

    def run_path(self) -> RunPath:
        return dynamic.read_run_path(self.headers)

    def imports(self, function: str) -> bool:
        return bool(dynamic.imports_named(self.headers, function))

    def faults(self) -> list[str]:
        return [*self._segment_faults(), *self._section_faults()]

    def _segment_faults(self) -> Iterator[str]:
        loads = self.headers.loads
        for load in loads:
            where = f"the segment at {load.address:#x}"
            if load.alignment.bit_count() > 1 or load.alignment > limits.GIB:
                yield f"{where} has an impossible alignment"
            elif (load.address - load.offset) % min(max(load.alignment, 1), PAGE):
                # Loaders need only page alignment, and patchelf has written segments with no more.
                yield f"{where} is misaligned in the file"
            if (
                load.file_size > load.memory_size
                or load.address + load.memory_size >= _ADDRESS_SPACE
            ):
                yield f"{where} has an impossible size"
        for row in self.headers.segments:
            if row.file_size and row.offset + row.file_size > self.data.size:
                yield f"the segment at {row.address:#x} runs past the end of the file"
        for first, second in pairwise(loads):
            if second.address < first.address + first.memory_size:
                yield f"the segment at {second.address:#x} overlaps or precedes the one before it"

    def _section_faults(self) -> Iterator[str]:
        loads = self.headers.loads
        for section in self.sections:
            if section.size and elf_layout.segment_of(loads, section) is None:
                yield f"section {section.name} is not mapped where its header says"
        for row in self.headers.sections:
            if row.file_size and row.offset + row.size > self.data.size:
                yield f"section {self.headers.name_of(row)} runs past the end of the file"
