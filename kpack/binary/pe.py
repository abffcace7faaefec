"""Windows libraries and executables.

Windows wants sections to follow each other in memory without gaps. So the device-code section
keeps its size in memory, where the freed part reads as zeros, and shrinks only in the file.
"""

from collections.abc import Sequence
from itertools import pairwise
from struct import Struct

from kpack import limits
from kpack.binary import pe_headers as pe
from kpack.binary.image import POINTER, Image, Pointer, Section, read_string
from kpack.binary.pe_headers import U16, U32, Headers, Row
from kpack.binary.second_parser import imported_functions
from kpack.errors import KpackError
from kpack.io.data import Data, Edit, Joined, Zeros, align_up, edited

_CODE_NAME, _MARKER_NAME, _RETIRED_NAME = b".hip_fat", b".kpackrf", b".unused"
_READ_ONLY_DATA = 0x40000040
_DEBUG_ENTRY_SIZE, _DEBUG_DATA_OFFSET = 28, 24
_LARGEST_IMAGE = 0x77000000
# A row of each table of imported libraries, reduced to the address of the library's name.
_IMPORT_ROWS = {pe.IMPORTS: Struct("<12xI4x"), pe.DELAYED_IMPORTS: Struct("<4xI24x")}
_MOST_IMPORTS = 4096


class Pe(Image):
    code_names = (".hip_fat", ".hip_fatbin")
    wrapper_names = (".hipFatB", ".hipFatBinSegment")

    def __init__(self, headers: Headers) -> None:
        self.data, self._headers = headers.data, headers
        self._base = headers.field(pe.IMAGE_BASE, pe.U64)
        self._file_alignment = headers.field(pe.FILE_ALIGNMENT)
        self._section_alignment = headers.field(pe.SECTION_ALIGNMENT)
        self.signed = headers.directory(pe.CERTIFICATES)[1] > 0
        self.sections = [
            Section(index, headers.name(r), r.address, r.offset, min(r.file_size, r.memory_size))
            for index, r in enumerate(headers.rows)
        ]

    def pointers(
        self, slots: Sequence[int], code: Section | None
    ) -> tuple[list[Pointer], list[int]]:
        return [Pointer(self.view(slot).unpack(POINTER)[0] - self._base) for slot in slots], []

    def repoint(self, offset: int, pointer: Pointer, target: int) -> list[Edit]:
        # The slot keeps its address, so its base relocation stays right.
        return [Edit.overwrite(offset, POINTER.pack(self._base + target))]

    def obstacle(self, code: Section | None) -> str | None:
        if self._section_alignment < 4096:
            return "its sections are not page-aligned, so none may move in the file"
        return next(iter(self._layout_faults()), None)

    def shrink(self, code: Section, size: int, as_marker: bool, edits: list[Edit]) -> Data:
        rows = list(self._headers.rows)
        old = rows[code.index]
        file_size = min(align_up(size, self._file_alignment), old.file_size)
        name = _MARKER_NAME if as_marker else old.name
        rows[code.index] = old._replace(name=name, file_size=file_size)
        cut = Edit(old.offset + size, old.file_size - size, Zeros(file_size - size))
        return self._finish(rows, cut, code.index, edits)

    def _emptied_section(self, size: int) -> Row | None:
        """The section that held the device code before the split, if `size` bytes fit there."""
        for row in self._headers.rows:
            ours = self._headers.name(row) in (*self.code_names, _MARKER_NAME.decode())
            if ours and row.file_size and size <= align_up(row.memory_size, 4096):
                return row
        return None

    def address_for(self, size: int) -> int:
        row = self._emptied_section(size)
        last = self._headers.rows[-1]
        return row.address if row else self._next_address(last)

    def _next_address(self, row: Row) -> int:
        return align_up(row.address + (row.memory_size or row.file_size), self._section_alignment)

    def extend(self, code: Data, edits: list[Edit]) -> Data:
        headers, file_size = self._headers, align_up(code.size, self._file_alignment)
        content = Joined([code, Zeros(file_size - code.size)])
        ours = (*self.code_names, _MARKER_NAME.decode())
        rows = [
            r._replace(name=_RETIRED_NAME) if headers.name(r) in ours else r for r in headers.rows
        ]
        if old := self._emptied_section(code.size):
            index, size = headers.rows.index(old), max(old.memory_size, code.size)
            rows[index] = old._replace(name=_CODE_NAME, memory_size=size, file_size=file_size)
            return self._finish(rows, Edit(old.offset, old.file_size, content), index, edits)

        free = headers.table + len(rows) * pe.SECTION.size
        fits = free + pe.SECTION.size <= headers.field(pe.HEADERS_SIZE)
        if not fits or not self.data.slice(free, pe.SECTION.size).is_zero():
            raise KpackError("its section table has no room for one more section")
        address, end = self.address_for(code.size), max(r.offset + r.file_size for r in rows)
        limits.enforce(
            "its size in memory, without --compress,", address + code.size, _LARGEST_IMAGE
        )
        rows.append(Row(_CODE_NAME, code.size, address, file_size, end, bytes(12), _READ_ONLY_DATA))
        edits = [*edits, self._set(pe.IMAGE_SIZE, self._next_address(rows[-1]))]
        return self._finish(rows, Edit(end, 0, content), len(rows) - 1, edits)

    def _set(self, field: int, value: int) -> Edit:
        return Edit.overwrite(self._headers.start + field, U32.pack(value))

    def _finish(self, rows: list[Row], resize: Edit, resized: int, edits: list[Edit]) -> Data:
        """Apply `resize`, which changes section `resized`, and mend every offset behind it."""
        headers = self._headers
        growth = Joined([resize.content]).size - resize.size

        def moved(offset: int) -> int:
            return offset + growth if offset >= resize.offset + resize.size else offset

        rows = [
            r if i == resized else r._replace(offset=moved(r.offset)) for i, r in enumerate(rows)
        ]
        edits = [
            *edits,
            resize,
            Edit.overwrite(headers.table, b"".join(pe.SECTION.pack(*row) for row in rows)),
            Edit.overwrite(headers.start + pe.SECTION_COUNT, U16.pack(len(rows))),
            self._set(pe.SYMBOL_TABLE, moved(headers.field(pe.SYMBOL_TABLE))),
            self._set(pe.DATA_SIZE, max(headers.field(pe.DATA_SIZE) + growth, 0)),
        ]
        for field in self.offset_fields():
            edits.append(Edit.overwrite(field, U32.pack(moved(self.data.unpack(U32, field)[0]))))
        if self.signed:
            # No signature survives a change, and Windows takes none better than a broken one.
            edits.append(Edit(*headers.directory(pe.CERTIFICATES), b""))
            entry = headers.start + pe.DIRECTORIES + 8 * pe.CERTIFICATES
            edits.append(Edit.overwrite(entry, bytes(8)))
        result = edited(self.data, edits)
        total = pe.checksum(result, headers.start + pe.CHECKSUM)
        return edited(result, [self._set(pe.CHECKSUM, total)])

    def offset_fields(self) -> list[int]:
        address, size = self._headers.directory(pe.DEBUG)
        return [
            section.offset_of(address) + number * _DEBUG_ENTRY_SIZE + _DEBUG_DATA_OFFSET
            for section in self.sections
            if section.holds(address)
            for number in range(min(size, section.end - address, 4096) // _DEBUG_ENTRY_SIZE)
        ]

    def needed_libraries(self) -> list[str]:
        names = []
        for directory, layout in _IMPORT_ROWS.items():
            address, _ = self._headers.directory(directory)
            if not address:
                continue
            table = self.view(address)
            for number in range(min(table.size // layout.size, _MOST_IMPORTS)):
                (name_address,) = table.unpack(layout, number * layout.size)
                if not name_address:
                    break
                names.append(read_string(self.view(name_address)))
        return names

    def search_paths(self) -> list[str]:
        return []

    def links_pack_loader(self) -> bool:
        return "kpack_load_code_object" in imported_functions(self.data)

    def _layout_faults(self) -> list[str]:
        rows, faults = self._headers.rows, []
        alignments = (self._file_alignment, self._section_alignment)
        if not rows or any(not 0 < a <= 1 << 21 or a & (a - 1) for a in alignments):
            return ["its header states an impossible alignment"]
        stored = sorted((row.offset, row.offset + row.file_size) for row in rows if row.file_size)
        if any(start % self._file_alignment for start, _ in stored):
            faults.append("a section is misaligned in the file")
        if any(start < end for (_, end), (start, _) in pairwise(stored)):
            faults.append("two sections overlap in the file")
        if stored and stored[-1][1] > self.data.size:
            faults.append("a section runs past the end of the file")
        if any(self._next_address(first) != second.address for first, second in pairwise(rows)):
            faults.append("its sections do not follow each other in memory")
        image_size = align_up(self._headers.field(pe.IMAGE_SIZE), self._section_alignment)
        if self._next_address(rows[-1]) > image_size:
            faults.append("its image size is too small")
        if self._base >> 63 or self.data.size >> 32:
            faults.append("its image base or its size is impossible")
        return faults

    def faults(self) -> list[str]:
        stated = self._headers.field(pe.CHECKSUM)
        right = not stated or stated == pe.checksum(self.data, self._headers.start + pe.CHECKSUM)
        return self._layout_faults() + ([] if right else ["its checksum is wrong"])
