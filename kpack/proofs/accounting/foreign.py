"""Check a binary that another tool rewrote, in a layout of its own.

What the system puts into memory must be the original's. These may differ, since no program can
tell:

- the order, numbers and file offsets of sections and segments, and the section numbers in symbols
  and section headers. `Image.faults` checks that each section is mapped from where its header says;
- sections that are not mapped, such as debug data and `.symtab`;
- a section's `link`, `info` and entry size, which only tools read;
- how the sections are divided among PT_LOAD segments, and where PT_PHDR is;
- a segment's physical address, which Linux does not read;
- the device code's section. `lost_code` checks what must stay there;
- in PE, the header fields that follow from the layout: sizes, counts, the checksum and the
  certificates. Also the linker's version and the date.
"""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from struct import Struct

from kpack.binary.elf import headers as elf
from kpack.binary.elf.headers import ElfHeaders, SectionHeader, Segment, records
from kpack.binary.elf.image import Elf
from kpack.binary.elf.pointers import RELA
from kpack.binary.fatbin import POINTER_OFFSET, WRAPPER, FatBinary
from kpack.binary.image import Section
from kpack.binary.pe import headers as pe
from kpack.binary.pe.directories import pointer_slots
from kpack.binary.pe.image import Pe
from kpack.io.data import Data, Edit, are_equal, edited
from kpack.proofs.accounting.device_code import hand_loaded, lost_code

# AMD's splitter rewrites these as well, so they are compared by what they mean.
_LOADER_TABLES = (".rela.dyn", ".dynsym", ".reloc")
_SEGMENT_NAMES = {
    elf.PT_DYNAMIC: "PT_DYNAMIC",
    elf.PT_INTERP: "PT_INTERP",
    elf.PT_TLS: "PT_TLS",
    elf.PT_GNU_EH_FRAME: "PT_GNU_EH_FRAME",
}
_FIRST_SPECIAL_SECTION = 0xFF00
# From the PE signature: the processor; the flags; the entry point; the image base, alignments and
# versions; the subsystem, the DLL's flags, and the sizes of the stack and the heap.
_PE_FIELDS = (range(4, 6), range(22, 26), range(40, 44), range(48, 80), range(92, 132))
_PE_DIRECTORIES = 16


def foreign_changes(before: FatBinary, after: FatBinary) -> Iterator[str]:
    """Yield each difference in the mapped host code between `before` and `after`."""
    old, new = _masked(before), _masked(after)
    places = {(section.name, section.address): section for section in after.image.sections}
    for section in before.image.sections:
        was = _description(before, section)
        if not was[0] or section.name in (*before.image.code_names, *_LOADER_TABLES):
            continue
        twin = places.get((section.name, section.address))
        if twin is None or (twin.size, _description(after, twin)[0]) != (section.size, was[0]):
            yield f"section {section.name} is gone, has moved or has another size"
        elif section.size and not are_equal(
            old.slice(section.offset, section.size), new.slice(twin.offset, twin.size)
        ):
            yield f"section {section.name} has changed"
        elif _description(after, twin) != was:
            yield f"section {section.name} is mapped with other permissions"
    if isinstance(before.image, Elf) and isinstance(after.image, Elf):
        yield from _header_changes(before.image.headers, after.image.headers)
        if _differ(_symbols(before.image), _symbols(after.image)):
            yield "its symbols have changed"
    elif _pe_fields(before) != _pe_fields(after):
        yield "its file header has changed"
    if _differ(_relocations(before), _relocations(after)):
        yield "its relocations have changed"
    yield from lost_code(before, after, hand_loaded(before))


def _differ(old: Iterator[object], new: Iterator[object]) -> bool:
    return any(was != now for was, now in zip_longest(old, new))


def _masked(binary: FatBinary) -> Data:
    """Return the file with zeros in the few fields that any rewrite has to change."""
    edits = [Edit.overwrite(offset, bytes(4)) for offset in binary.image.offset_fields()]
    for wrapper in binary.wrappers:
        # All but the version.
        edits.append(Edit.overwrite(wrapper.offset, bytes(4)))
        edits.append(Edit.overwrite(wrapper.offset + 8, bytes(WRAPPER.size - 8)))
        if wrapper.pointer.relocation is not None:
            # The type and the addend.
            edits.append(Edit.overwrite(wrapper.pointer.relocation + 8, bytes(16)))
    return edited(binary.image.data, edits)


def _description(binary: FatBinary, section: Section) -> tuple[int, ...]:
    """Return a section's size in memory, which includes zeroed data, and then how it is mapped."""
    image = binary.image
    if isinstance(image, Pe):
        own = image.headers.rows[section.index]
        return own.memory_size or own.file_size, own.flags
    assert isinstance(image, Elf)
    row = image.headers.sections[section.index]
    return row.size, row.type, row.flags, row.alignment, *_mapping(image.headers, row)


def _mapping(headers: ElfHeaders, row: SectionHeader) -> tuple[int, ...]:
    """Return the flags of the segment that holds all of `row`, and whether the file fills it."""
    for load in headers.loads:
        if (
            load.address <= row.address
            and row.address + row.size <= load.address + load.memory_size
        ):
            return load.flags, row.address < load.address + load.file_size
    return ()


def _header_changes(old: ElfHeaders, new: ElfHeaders) -> Iterator[str]:
    layout = ("phoff", "phnum", "shoff", "shnum", "shstrndx")
    if new.file._replace(**{name: getattr(old.file, name) for name in layout}) != old.file:
        yield "its file header has changed"
    before, after = _described_memory(old), _described_memory(new)
    for kind in sorted({row.type for row in before ^ after}):
        name = _SEGMENT_NAMES.get(kind, f"type {kind:#x}")
        yield f"its {name} segment is gone or has changed"
    mapped = [row for row in old.sections if row.is_mapped]
    # The load address is a multiple of the largest alignment, and data may rely on that.
    if _largest_alignment(new.loads) < min(
        _largest_alignment(old.loads), _largest_alignment(mapped)
    ):
        yield "it is loaded at an address that is less strictly aligned"


def _largest_alignment(rows: Iterable[Segment | SectionHeader]) -> int:
    return max((row.alignment for row in rows), default=0)


def _described_memory(headers: ElfHeaders) -> set[Segment]:
    """Return the segments that say what some memory is for, without their places in the file."""
    rows = [row for row in headers.segments if row.type not in (0, elf.PT_LOAD, elf.PT_PHDR)]
    return {row._replace(offset=0, physical_address=0) for row in rows}


def _rows(image: Elf, section_type: int, layout: Struct) -> Iterator[tuple[int, ...]]:
    for row in image.headers.of_type(section_type):
        if row.is_mapped:
            yield from records(image.headers.content(row), layout)


def _symbols(image: Elf) -> Iterator[object]:
    for name, kind, visibility, section, value, size in _rows(image, elf.SHT_DYNSYM, elf.SYMBOL):
        is_ordinary = 0 < section < _FIRST_SPECIAL_SECTION
        yield name, kind, visibility, -1 if is_ordinary else section, value, size


def _relocations(binary: FatBinary) -> Iterator[object]:
    """Yield the relocations. A wrapper's must be there, and `FatBinary` has followed it."""
    image = binary.image
    if isinstance(image, Pe):
        return pointer_slots(image, image.headers)
    assert isinstance(image, Elf)
    own = {wrapper.address + POINTER_OFFSET for wrapper in binary.wrappers}
    return (row[0] if row[0] in own else row for row in _rows(image, elf.SHT_RELA, RELA))


def _pe_fields(binary: FatBinary) -> list[object]:
    assert isinstance(binary.image, Pe)
    headers = binary.image.headers
    moving = (pe.CERTIFICATES, pe.RELOCATIONS)
    return [
        *(headers.data.read(headers.start + field.start, len(field)) for field in _PE_FIELDS),
        *(headers.directory(number) for number in range(_PE_DIRECTORIES) if number not in moving),
    ]
