"""Read a PE file's imports, exports and base relocations, through its data directories."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from kpack import limits
from kpack.binary.image import POINTER, Image, Section, is_bundle_name, read_string
from kpack.binary.pe import headers as pe
from kpack.binary.pe.headers import U16, U32, PeHeaders
from kpack.errors import KpackError

# A row of the import table, and one for a DLL that is loaded on first use.
IMPORT_ROW = Struct("<I8xII")
_DELAYED_ROW = Struct("<4xI4xII12x")
_MOST_IMPORTS = 4096
HINT_BYTES = 2
_BY_ORDINAL = 1 << 63
# The numbers of exports and of names, then the addresses of the exports, names and ordinals.
_EXPORTS = Struct("<20xIIIII")
# A page's address, and the size of its block of base relocations.
_BLOCK = Struct("<II")
_REL_BASED_DIR64 = 10


class ImportedDll(NamedTuple):
    """The addresses of the list of functions taken from a DLL, of its name, and of their slots."""

    functions: int
    name: int
    slots: int


def imported_dlls(image: Image, headers: PeHeaders, delayed: bool = False) -> list[ImportedDll]:
    """Return the rows of the import table, or of the table of delay-loaded DLLs."""
    address, _ = headers.directory(pe.DELAYED_IMPORTS if delayed else pe.IMPORTS)
    if not address:
        return []
    table, row, dlls = image.view(address), _DELAYED_ROW if delayed else IMPORT_ROW, []
    # The last row, of zeros, may lie past the bytes that the file has of its section.
    for number in range(min(table.size // row.size, _MOST_IMPORTS)):
        if delayed:
            name, slots, functions = table.unpack(row, number * row.size)
        else:
            functions, name, slots = table.unpack(row, number * row.size)
        if not name:
            break
        dlls.append(ImportedDll(functions, name, slots))
    return dlls


def import_slots(image: Image, dlls: list[ImportedDll]) -> dict[str, list[int]]:
    """Return the addresses of the slots of each function that is imported by name from `dlls`."""
    slots: dict[str, list[int]] = {}
    for dll in dlls:
        position = 0
        while dll.functions and (name := image.view(dll.functions).unpack(POINTER, position)[0]):
            if name < _BY_ORDINAL:
                function = read_string(image.view(name + HINT_BYTES))
                slots.setdefault(function, []).append(dll.slots + position)
            position += POINTER.size
    return slots


def pointer_slots(image: Image, headers: PeHeaders) -> Iterator[int]:
    """Yield the address of each pointer that Windows adjusts when it loads `image`."""
    address, size = headers.directory(pe.RELOCATIONS)
    if not address or not size:
        return
    table, position = image.view(address, size), 0
    while position + _BLOCK.size <= size:
        page, block_size = table.unpack(_BLOCK, position)
        if block_size == 0:
            return  # padding
        if block_size < _BLOCK.size or block_size % U16.size or block_size > limits.MIB:
            raise KpackError("damaged: a block of base relocations has an impossible size")
        entries = table.read(position + _BLOCK.size, block_size - _BLOCK.size)
        for (entry,) in U16.iter_unpack(entries):
            if entry >> 12 == _REL_BASED_DIR64:
                yield page + (entry & 0xFFF)
        position += block_size


def exports(
    image: Image, headers: PeHeaders, section: Section | None = None
) -> Iterator[tuple[int | None, int]]:
    """Yield the address of each export's name, if it has one, and the address that it exports.

    With a `section`, yield only those inside it. The names are read only if there are any.
    """
    address, _ = headers.directory(pe.EXPORTS)
    if not address:
        return
    count, name_count, targets_at, names_at, ordinals_at = image.view(address).unpack(_EXPORTS)
    numbered = enumerate(_numbers(image, targets_at, count, U32))
    targets = {ordinal: at for ordinal, at in numbered if section is None or section.holds(at)}
    if not targets:
        return
    names = _numbers(image, names_at, name_count, U32)
    ordinals = _numbers(image, ordinals_at, name_count, U16)
    for name, ordinal in zip(names, ordinals, strict=True):
        if ordinal in targets:
            yield name, targets[ordinal]
    for ordinal in sorted(targets.keys() - ordinals):
        yield None, targets[ordinal]


def exports_into(image: Image, headers: PeHeaders, code: Section) -> Iterator[int]:
    """Yield the addresses in `code` that `image` exports, except under compilers' names."""
    for name, target in exports(image, headers, code):
        # An export without a name is meant to be looked up by its ordinal.
        if not (name and is_bundle_name(read_string(image.view(name)))):
            yield target


def _numbers(image: Image, address: int, count: int, layout: Struct) -> list[int]:
    if not count:
        return []
    limits.enforce("the size of its export table", count * layout.size, limits.HEADER_TABLE_BYTES)
    table = image.view(address).read(0, count * layout.size)
    return [number for (number,) in layout.iter_unpack(table)]
