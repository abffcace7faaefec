"""Read a PE file's imports, exports and base relocations, through its data directories."""

from collections.abc import Iterator
from struct import Struct

from kpack import limits
from kpack.binary.image import Image, Section, is_bundle_name, read_string
from kpack.binary.pe import headers as pe
from kpack.binary.pe.headers import U16, U32, PeHeaders
from kpack.errors import KpackError

# A row of each table of imported libraries, reduced to the address of the library's name.
_IMPORT_ROWS = {pe.IMPORTS: Struct("<12xI4x"), pe.DELAYED_IMPORTS: Struct("<4xI24x")}
_MOST_IMPORTS = 4096
# The numbers of exports and of names, then the addresses of the exports, names and ordinals.
_EXPORTS = Struct("<20xIIIII")
# A page's address, and the size of its block of base relocations.
_BLOCK = Struct("<II")
_REL_BASED_DIR64 = 10


def imported_libraries(image: Image, headers: PeHeaders) -> list[str]:
    """Return the names of the DLLs that `image` imports, including delay-loaded ones."""
    names = []
    for directory, layout in _IMPORT_ROWS.items():
        address, _ = headers.directory(directory)
        if not address:
            continue
        table = image.view(address)
        for number in range(min(table.size // layout.size, _MOST_IMPORTS)):
            (name_address,) = table.unpack(layout, number * layout.size)
            if not name_address:
                break
            names.append(read_string(image.view(name_address)))
    return names


def pointer_slots(image: Image, headers: PeHeaders) -> Iterator[int]:
    """Yield the address of each pointer that Windows adjusts when it loads `image`."""
    address, size = headers.directory(pe.RELOCATIONS)
    if not address or not size:
        return
    table, position = image.view(address).slice(0, size), 0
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


def exports_into(image: Image, headers: PeHeaders, code: Section) -> list[int]:
    """Return the addresses in `code` that `image` exports, except under compilers' names."""
    count, name_count, addresses_at, names_at, ordinals_at = _export_table(image, headers)
    inside = {}
    for ordinal, target in enumerate(_numbers(image, addresses_at, count, U32)):
        if code.holds(target):
            inside[ordinal] = target
    if not inside:
        return []
    name_addresses = _numbers(image, names_at, name_count, U32)
    ordinals = _numbers(image, ordinals_at, name_count, U16)
    # An export without a name is meant to be looked up by its ordinal.
    wanted = inside.keys() - set(ordinals)
    for name_address, ordinal in zip(name_addresses, ordinals, strict=True):
        if ordinal in inside and not is_bundle_name(read_string(image.view(name_address))):
            wanted.add(ordinal)
    return [inside[ordinal] for ordinal in sorted(wanted)]


def named_exports(image: Image, headers: PeHeaders) -> list[tuple[int, int]]:
    """Return (address of the name, exported address) for each export that has a name."""
    count, name_count, addresses_at, names_at, ordinals_at = _export_table(image, headers)
    targets = _numbers(image, addresses_at, count, U32)
    names = _numbers(image, names_at, name_count, U32)
    pairs = zip(names, _numbers(image, ordinals_at, name_count, U16), strict=True)
    return [(name, targets[ordinal]) for name, ordinal in pairs if ordinal < count]


def _export_table(image: Image, headers: PeHeaders) -> tuple[int, ...]:
    address, _ = headers.directory(pe.EXPORTS)
    return image.view(address).unpack(_EXPORTS) if address else (0, 0, 0, 0, 0)


def _numbers(image: Image, address: int, count: int, layout: Struct) -> list[int]:
    if not count:
        return []
    limits.enforce("the size of its export table", count * layout.size, limits.HEADER_TABLE_BYTES)
    table = image.view(address).read(0, count * layout.size)
    return [number for (number,) in layout.iter_unpack(table)]
