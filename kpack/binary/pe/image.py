"""Windows libraries and executables.

Windows wants sections to follow each other in memory without gaps. So the device-code section
keeps its size in memory, where the freed part reads as zeros, and shrinks only in the file.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from struct import Struct

from kpack import limits
from kpack.binary.image import (
    PAGE,
    POINTER,
    REGISTER,
    Image,
    Link,
    Pointer,
    Redirection,
    Section,
    read_string,
)
from kpack.binary.pe import directories as pe_directories
from kpack.binary.pe import headers as pe
from kpack.binary.pe import redirect as pe_redirect
from kpack.binary.pe.headers import U16, U32, PeHeaders, PeSection
from kpack.errors import KpackError
from kpack.io.data import Data, Edit, Joined, Zeros, align_up, edited

CODE_NAME, MARKER_NAME = b".hip_fat", b".kpackrf"
# A merge gives this name to a section that it no longer uses.
RETIRED_NAME = b".unused"
READ_ONLY_DATA = 0x40000040
_DEBUG_ENTRY_SIZE, _DEBUG_DATA_OFFSET = 28, 24
_LARGEST_IMAGE = 0x77000000
_LARGEST_ALIGNMENT = 1 << 21


class Pe(Image):
    """A 64-bit PE file."""

    code_names = (".hip_fat", ".hip_fatbin")
    wrapper_names = (".hipFatB", ".hipFatBinSegment")
    is_windows = True

    def __init__(self, headers: PeHeaders) -> None:
        self.data, self.headers = headers.data, headers
        self.platform = "windows-x86_64" if headers.field(pe.MACHINE, U16) == pe.X86_64 else ""
        self.base = headers.field(pe.IMAGE_BASE, pe.U64)
        self._file_alignment = headers.field(pe.FILE_ALIGNMENT)
        self._section_alignment = headers.field(pe.SECTION_ALIGNMENT)
        self.signed = headers.directory(pe.CERTIFICATES)[1] > 0
        sections = []
        for index, row in enumerate(headers.rows):
            size = min(row.file_size, row.memory_size)
            sections.append(Section(index, headers.name(row), row.address, row.offset, size))
        self.sections = sections

    def pointers(
        self, slots: Sequence[int], code: Section | None
    ) -> tuple[list[Pointer], list[int]]:
        pointers = [Pointer(self.view(slot).unpack(POINTER)[0] - self.base) for slot in slots]
        if code is None:
            return pointers, []
        own = set(slots)
        other_slots = (s for s in pe_directories.pointer_slots(self, self.headers) if s not in own)
        others = list(filter(code.holds, self.slot_targets(other_slots)))
        return pointers, [*others, *pe_directories.exports_into(self, self.headers, code)]

    def obstacle(self, code: Section | None) -> str | None:
        if self._section_alignment < PAGE:
            return "its sections are not page-aligned, so none may move in the file"
        if fault := next(self._layout_faults(), None):
            return fault
        return self._certificate_obstacle()

    def _certificate_obstacle(self) -> str | None:
        """Check that nothing else is in or after the certificates, which a rewrite drops."""
        if not self.signed:
            return None
        offset, size = self.headers.directory(pe.CERTIFICATES)
        if offset + size > self.data.size:
            return "its certificate directory points past the end of the file"
        if offset < max(self._sections_end(), self.headers.field(pe.HEADERS_SIZE)):
            return "its certificate directory points into its sections"
        other_offsets = [self.data.unpack(U32, field)[0] for field in self.offset_fields()]
        if offset <= max([self.headers.field(pe.SYMBOL_TABLE), *other_offsets]):
            return "its certificate directory points before its symbols or debug data"
        return None

    def shrink(self, code: Section, size: int, as_marker: bool, edits: list[Edit]) -> Data:
        rows = list(self.headers.rows)
        old = rows[code.index]
        file_size = min(align_up(size, self._file_alignment), old.file_size)
        name = MARKER_NAME if as_marker else old.name
        rows[code.index] = old._replace(name=name, file_size=file_size)
        cut = Edit(old.offset + size, old.file_size - size, Zeros(file_size - size))
        return self._finish(rows, cut, code.index, edits)

    def _held_device_code(self, row: PeSection) -> bool:
        return self.headers.name(row) in (*self.code_names, MARKER_NAME.decode())

    def next_address(self, row: PeSection) -> int:
        return align_up(row.address + (row.memory_size or row.file_size), self._section_alignment)

    def _sections_end(self) -> int:
        return max(row.offset + row.file_size for row in self.headers.rows)

    def extend(self, code: Data, keep_old: bool, edits_for: Callable[[int], list[Edit]]) -> Data:
        file_size = align_up(code.size, self._file_alignment)
        content = Joined([code, Zeros(file_size - code.size)])
        rows = list(self.headers.rows)
        former = [index for index, row in enumerate(rows) if self._held_device_code(row)]
        for index in former:
            rows[index] = rows[index]._replace(name=RETIRED_NAME)
        # The device-code section from before the split is used again, if the code fits there.
        for index in former:
            old = rows[index]
            if not keep_old and old.file_size and code.size <= align_up(old.memory_size, PAGE):
                size = max(old.memory_size, code.size)
                rows[index] = old._replace(name=CODE_NAME, memory_size=size, file_size=file_size)
                resize = Edit(old.offset, old.file_size, content)
                return self._finish(rows, resize, index, edits_for(old.address))

        new = self.new_section(CODE_NAME, code.size, self._sections_end())
        end = new.address + code.size
        limits.enforce("its size in memory, without --compress,", end, _LARGEST_IMAGE)
        edits = [*edits_for(new.address), self.set_field(pe.IMAGE_SIZE, self.next_address(new))]
        return self._finish([*rows, new], Edit(new.offset, 0, content), len(rows), edits)

    def new_section(self, name: bytes, size: int, offset: int) -> PeSection:
        """Return the header of one more read-only section. Raise if the table has no room."""
        free = self.headers.table_end
        fits = free + pe.SECTION.size <= self.headers.field(pe.HEADERS_SIZE)
        if not fits or not self.data.slice(free, pe.SECTION.size).is_zero():
            raise KpackError("its section table has no room for one more section")
        address = self.next_address(self.headers.rows[-1])
        file_size = align_up(size, self._file_alignment)
        return PeSection(name, size, address, file_size, offset, bytes(12), READ_ONLY_DATA)

    def set_field(self, field: int, value: int, layout: Struct = U32) -> Edit:
        """Return an edit of the header field at `field` from the PE signature."""
        return Edit.overwrite(self.headers.start + field, layout.pack(value))

    def _finish(self, rows: list[PeSection], resize: Edit, resized: int, edits: list[Edit]) -> Data:
        """Apply `resize`, which changes section `resized`, and fix every offset after it."""
        headers = self.headers
        growth = Joined([resize.content]).size - resize.size

        def moved(offset: int) -> int:
            if offset >= resize.offset + resize.size:
                return offset + growth
            return offset

        table = b""
        for index, row in enumerate(rows):
            if index != resized:
                row = row._replace(offset=moved(row.offset))
            table += pe.SECTION.pack(*row)
        edits = [
            *edits,
            resize,
            Edit.overwrite(headers.table, table),
            self.set_field(pe.SECTION_COUNT, len(rows), U16),
            self.set_field(pe.SYMBOL_TABLE, moved(headers.field(pe.SYMBOL_TABLE))),
            self.set_field(pe.DATA_SIZE, max(headers.field(pe.DATA_SIZE) + growth, 0)),
        ]
        for field in self.offset_fields():
            (offset,) = self.data.unpack(U32, field)
            edits.append(Edit.overwrite(field, U32.pack(moved(offset))))
        if self.signed:
            # Any change breaks the signature, and Windows prefers no signature to a broken one.
            edits.append(Edit(*headers.directory(pe.CERTIFICATES), b""))
            entry = headers.directory_offset(pe.CERTIFICATES)
            edits.append(Edit.overwrite(entry, bytes(pe.DIRECTORY.size)))
        return self.with_edits(edits)

    def with_edits(self, edits: list[Edit]) -> Data:
        data, field = edited(self.data, edits), self.headers.start + pe.CHECKSUM
        return edited(data, [self.set_field(pe.CHECKSUM, pe.checksum(data, field))])

    def plan_redirect(self, address: int, offset: int, link: Link) -> Redirection:
        if len(self.import_slots().get(REGISTER, ())) != 1:
            raise KpackError(f"it does not import {REGISTER} by name when it is loaded")
        renames = {REGISTER: link.function}
        return pe_redirect.plan(self, self.headers, address, link.library, renames)

    def imports(self, function: str) -> bool:
        return function in self.import_slots()

    def import_slots(self, delayed: bool = False) -> dict[str, list[int]]:
        """Return the slots of the functions that are imported at once, or on first use."""
        dlls = pe_directories.imported_dlls(self, self.headers, delayed)
        return pe_directories.import_slots(self, dlls)

    def offset_fields(self) -> list[int]:
        # Each entry of the debug directory says where in the file its data is.
        address, size = self.headers.directory(pe.DEBUG)
        section = self.section_at(address)
        if section is None:
            return []
        first = section.offset_of(address) + _DEBUG_DATA_OFFSET
        count = min(size, section.end - address, PAGE) // _DEBUG_ENTRY_SIZE
        return [first + number * _DEBUG_ENTRY_SIZE for number in range(count)]

    def needed_libraries(self) -> list[str]:
        dlls = pe_directories.imported_dlls(self, self.headers)
        dlls += pe_directories.imported_dlls(self, self.headers, delayed=True)
        return [read_string(self.view(dll.name)) for dll in dlls]

    def _layout_faults(self) -> Iterator[str]:
        rows = self.headers.rows
        alignments = (self._file_alignment, self._section_alignment)
        if not rows or any(a.bit_count() != 1 or a > _LARGEST_ALIGNMENT for a in alignments):
            yield "its header states an impossible alignment"
            return
        stored = sorted((row.offset, row.offset + row.file_size) for row in rows if row.file_size)
        if any(start % self._file_alignment for start, _ in stored):
            yield "a section is misaligned in the file"
        if any(start < end for (_, end), (start, _) in pairwise(stored)):
            yield "two sections overlap in the file"
        if stored and stored[-1][1] > self.data.size:
            yield "a section runs past the end of the file"
        if any(self.next_address(first) != second.address for first, second in pairwise(rows)):
            yield "its sections do not follow each other in memory"
        image_size = align_up(self.headers.field(pe.IMAGE_SIZE), self._section_alignment)
        if self.next_address(rows[-1]) > image_size:
            yield "its image size is too small"
        if self.base >= 1 << 63 or self.data.size >= 1 << 32:
            yield "its image base or its size is impossible"

    @cached_property
    def checksum(self) -> int:
        """The checksum that the header should state. Computing it reads the whole file."""
        return pe.checksum(self.data, self.headers.start + pe.CHECKSUM)

    def faults(self) -> list[str]:
        faults = list(self._layout_faults())
        stated = self.headers.field(pe.CHECKSUM)
        if stated and stated != self.checksum:
            faults.append("its checksum is wrong")
        return faults
