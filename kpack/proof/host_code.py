"""Check that a rewritten binary is well formed, and that its host code is what it was."""

from collections.abc import Iterator

from kpack.binary.fatbin import POINTER_OFFSET, FatBinary
from kpack.binary.second_parser import disagreements
from kpack.io.data import Data, Edit, edited

# AMD's splitter rewrites these as well.
_LOADER_TABLES = (".rela.dyn", ".dynsym", ".reloc")


def binary_faults(binary: FatBinary) -> Iterator[str]:
    yield from binary.image.faults()
    yield from disagreements(binary.image)
    if not binary.wrappers or any(wrapper.content is None for wrapper in binary.wrappers):
        yield "a wrapper leads to neither a bundle nor a marker"


def host_code_changes(before: FatBinary, after: FatBinary, by_kpack: bool) -> Iterator[str]:
    old, new = _masked(before), _masked(after)
    places = {(section.name, section.address): section for section in after.image.sections}
    for section in before.image.sections:
        exempt = section.name in before.image.code_names or (
            section.name in _LOADER_TABLES and not by_kpack
        )
        if exempt or not section.size:
            continue
        twin = places.get((section.name, section.address))
        if twin is None or twin.size != section.size:
            yield f"section {section.name} is gone, has moved or has another size"
            continue
        chunks = (
            old.slice(section.offset, section.size).chunks(),
            new.slice(twin.offset, twin.size).chunks(),
        )
        if any(ours != theirs for ours, theirs in zip(*chunks, strict=True)):
            yield f"section {section.name} has changed"


def _masked(binary: FatBinary) -> Data:
    """The file with zeros in the few fields that a rewrite has to change."""
    edits = [Edit.overwrite(offset, bytes(4)) for offset in binary.image.offset_fields()]
    for wrapper in binary.wrappers:
        slot = wrapper.offset + POINTER_OFFSET
        edits += binary.image.repoint(slot, wrapper.pointer, 0)
        edits += [Edit.overwrite(wrapper.offset, bytes(4)), Edit.overwrite(slot + 8, bytes(8))]
    return edited(binary.image.data, edits)
