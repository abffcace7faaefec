"""Check a binary that another tool rewrote, in a layout of its own."""

from collections.abc import Iterator
from operator import attrgetter

from kpack.binary.elf.headers import PT_DYNAMIC, PT_GNU_EH_FRAME, PT_INTERP, PT_TLS
from kpack.binary.elf.image import Elf
from kpack.binary.elf.layout import segment_of
from kpack.binary.fatbin import WRAPPER, FatBinary
from kpack.binary.image import Image, Section
from kpack.binary.pe.image import Pe
from kpack.io.data import Data, Edit, are_equal, edited
from kpack.proofs.accounting.device_code import hand_loaded, lost_code

# AMD's splitter rewrites these as well.
_LOADER_TABLES = (".rela.dyn", ".dynsym", ".reloc")
# Host code does not work without these, whatever the layout.
_VITAL_SEGMENTS = {
    PT_DYNAMIC: "PT_DYNAMIC",
    PT_INTERP: "PT_INTERP",
    PT_TLS: "PT_TLS",
    PT_GNU_EH_FRAME: "PT_GNU_EH_FRAME",
}
_vital_fields = attrgetter("type", "machine", "entry", "flags")


def foreign_changes(before: FatBinary, after: FatBinary) -> Iterator[str]:
    """Yield each difference in the mapped host code between `before` and `after`."""
    old, new = _masked(before), _masked(after)
    places = {(section.name, section.address): section for section in after.image.sections}
    for section in before.image.sections:
        if not section.size or section.name in (*before.image.code_names, *_LOADER_TABLES):
            continue
        twin = places.get((section.name, section.address))
        if twin is None or twin.size != section.size:
            yield f"section {section.name} is gone, has moved or has another size"
        elif not are_equal(
            old.slice(section.offset, section.size), new.slice(twin.offset, twin.size)
        ):
            yield f"section {section.name} has changed"
        elif _permissions(before.image, section) != _permissions(after.image, twin):
            yield f"section {section.name} is mapped with other permissions"
    if isinstance(before.image, Elf) and isinstance(after.image, Elf):
        yield from _header_changes(before.image, after.image)
    yield from lost_code(before, after, hand_loaded(before))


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


def _permissions(image: Image, section: Section) -> int | None:
    if isinstance(image, Pe):
        return image.headers.rows[section.index].flags
    assert isinstance(image, Elf)
    load = segment_of(image.headers.loads, section)
    return load.flags if load else None


def _header_changes(before: Elf, after: Elf) -> Iterator[str]:
    if _vital_fields(before.headers.file) != _vital_fields(after.headers.file):
        yield "its file header has changed"
    kept = [(row.type, row.address, row.memory_size) for row in after.headers.segments]
    for row in before.headers.segments:
        if row.type in _VITAL_SEGMENTS and (row.type, row.address, row.memory_size) not in kept:
            yield f"its {_VITAL_SEGMENTS[row.type]} segment is gone or has changed"
