"""Compare builds of a Windows library or program.

PE's tables are full of addresses relative to the image base, and no relocation marks them. So the
code and those tables must come before the device code, where nothing moves. lld and Microsoft's
linker put them there. So do variables, unless a program gives them a section of their own.

Every field of the headers is compared, except these:

- The DOS stub, the linker's version, the time stamps and the checksum, which change no behaviour.
- The counts and total sizes of sections, and where code starts, which follow from the section
  table. The file's alignment, and a section's offset and size in it, only say where its bytes are.
- A section's padding in the file, and its relocations and line numbers: only objects have those.
- The COFF symbols, debug sections and debuggers' records, and the signature.

The names, ordinals and addresses of exports and imports are data, and are compared as such.
"""

from collections.abc import Iterator, Mapping
from struct import Struct

from kpack.binary.elf.headers import records
from kpack.binary.image import read_string
from kpack.binary.pe import directories as pe_directories
from kpack.binary.pe import headers as pe
from kpack.binary.pe.image import Pe
from kpack.binary.ranges import span, subtract
from kpack.io.data import Data, Joined, Zeros
from kpack.proofs.sameness.layout import LoadedSection, SectionRole, Shifts
from kpack.proofs.sameness.program import Program, Symbol, appended
from kpack.proofs.sameness.references import References

_DISCARDABLE, _EXECUTABLE = 0x02000000, 0x20000000
# Offsets of fields from the PE signature, and numbers of data directories.
_CHARACTERISTICS, _ENTRY, _VERSIONS, _SUBSYSTEM = 22, 40, 64, 92
_RESOURCES, _EXCEPTIONS, _DIRECTORY_COUNT = 2, 3, 16
_FUNCTION = Struct("<II4x")
# An entry of the debug directory: its type, and the size and the address of its data.
_DEBUG_ENTRY = Struct("<12xIII4x")
_DEBUG_TIME, _DEBUG_ADDRESS, _DEBUG_OFFSET = 4, 20, 24
# The types of data that only debuggers and linkers read. Windows itself reads some others.
_FOR_TOOLS = (2, 12, 13, 14, 16)
# The export directory: the number of exports, and the address of the table of their addresses.
_EXPORTS = Struct("<20xI4xI")
_SYMBOL_SIZE = 18
_RESOURCE_COUNTS, _RESOURCE_ENTRY, _IS_FOLDER = Struct("<12xHH"), Struct("<4xI"), 1 << 31
_BLOCK = Struct("<4xI")


class PeProgram(Program):
    has_image_offsets = True

    def __init__(self, image: Pe) -> None:
        self._image, self._headers, self.parts = image, image.headers, []
        for section, row in zip(image.sections, image.headers.rows, strict=True):
            role = SectionRole.CODE if row.flags & _EXECUTABLE else SectionRole.DATA
            if section.name in image.code_names:
                role = SectionRole.DEVICE_CODE
            if not (section.name.startswith(".debug") and row.flags & _DISCARDABLE):
                content = image.content(section)
                part = LoadedSection(
                    section.name, role, row.address, row.memory_size, content, (row.flags,)
                )
                self.parts = [*self.parts, part]

    def _directory(self, number: int) -> tuple[int, Data]:
        address, size = self._headers.directory(number)
        return address, self._image.view(address, size) if size else Zeros(0)

    def obstacle(self) -> str | None:
        if self._image.platform != "windows-x86_64":
            return "its host code is not for x86-64"
        if not self._headers.directory(pe.RELOCATIONS)[1]:
            return "it is a program with a fixed address, whose pointers look like any number"
        places = [self._headers.directory(n)[0] for n in (pe.EXPORTS, pe.IMPORTS, _EXCEPTIONS)]
        places += [part.address for part in self.parts if part.role is SectionRole.CODE]
        code = self._image.section(self._image.code_names)
        if code and max(places) > code.address:
            return "its code or its tables lie after its device code, as GNU ld has it: use lld"
        return None

    def traits(self) -> Mapping[str, object]:
        headers, start = self._headers, self._headers.start
        settings = headers.data.read(start + _SUBSYSTEM, pe.DIRECTORIES - _SUBSYSTEM)
        flags, entry = headers.field(_CHARACTERISTICS, pe.U16), headers.field(_ENTRY)
        versions = headers.data.read(start + _VERSIONS, pe.IMAGE_SIZE - _VERSIONS)
        alignment = headers.field(pe.SECTION_ALIGNMENT)
        return {
            "the file's header": (flags, entry, self._image.base, alignment, versions, settings),
            "the bytes after the last section": appended(self._rest(), 0),
        }

    def _rest(self) -> Data:
        """Return what follows the sections in the file, without the symbols and the signature."""
        headers, data = self._headers, self._headers.data
        known = [span(*headers.directory(pe.CERTIFICATES))]
        if symbols := headers.field(pe.SYMBOL_TABLE):
            size = headers.field(pe.SYMBOL_COUNT) * _SYMBOL_SIZE
            known.append(span(symbols, size + data.unpack(pe.U32, symbols + size)[0]))
        rest = range(max(row.offset + row.file_size for row in headers.rows), data.size)
        return Joined(data.slice(part.start, len(part)) for part in subtract(rest, known))

    def functions(self) -> Iterator[range]:
        return (range(*row) for row in records(self._directory(_EXCEPTIONS)[1], _FUNCTION))

    def find_references(self, references: References) -> None:
        for slot in pe_directories.pointer_slots(self._image, self._headers):
            references.pointer(slot, self._image.base)
        address, blocks = self._directory(pe.RELOCATIONS)
        position = 0
        while position + _BLOCK.size <= blocks.size:
            references.image_offset(address + position)
            position += blocks.unpack(_BLOCK, position)[0] or blocks.size
        for place in self._resource_addresses():
            references.image_offset(place)
        address, entries = self._directory(pe.DEBUG)
        for kind, size, place in records(entries, _DEBUG_ENTRY):
            references.ignore(address + _DEBUG_TIME, 4)
            references.image_offset(address + _DEBUG_ADDRESS)
            references.ignore(address + _DEBUG_OFFSET, 4)
            references.ignore(place, size if place and kind in _FOR_TOOLS else 0)
            address += _DEBUG_ENTRY.size
        if address := self._headers.directory(pe.EXPORTS)[0]:
            references.ignore(address + 4, 4)  # when it was linked
            count, table = self._image.view(address).unpack(_EXPORTS)
            size = min(4 * count, self._image.view(table).size) if count else 0
            for place in range(table, table + size, 4):
                references.image_offset(place)

    def _resource_addresses(self) -> Iterator[int]:
        """Yield where the resource tree, which has three levels, stores each resource's address."""
        address, tree = self._directory(_RESOURCES)
        folders = {0} if tree.size else set()
        for _ in range(3):
            found = set()
            for folder in folders:
                size = sum(tree.unpack(_RESOURCE_COUNTS, folder)) * _RESOURCE_ENTRY.size
                entries = tree.slice(folder + _RESOURCE_COUNTS.size, size)
                found |= {entry for (entry,) in records(entries, _RESOURCE_ENTRY)}
            yield from (address + entry for entry in found if entry < _IS_FOLDER)
            folders = {entry - _IS_FOLDER for entry in found if entry >= _IS_FOLDER}

    def compare_tables(self, other: Program, moves: Shifts) -> Iterator[str | int]:
        assert isinstance(other, PeProgram)
        for number in set(range(_DIRECTORY_COUNT)) - {pe.CERTIFICATES}:
            ours, theirs = self._headers.directory(number), other._headers.directory(number)
            if ours[1] != theirs[1] or not moves.explains(ours[0], theirs[0]):
                yield "the file's header"

    def symbols(self, exported_only: bool) -> list[Symbol]:
        sizes = {function.start: len(function) for function in self.functions()}
        return [
            Symbol(read_string(self._image.view(name)), address, sizes.get(address, 1))
            for name, address in pe_directories.exports(self._image, self._headers)
            if name is not None
        ]
