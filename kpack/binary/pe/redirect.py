"""Have Windows fill some of a PE file's slots for imports from another DLL.

Windows works through the import table in order. So the table gains a last row for each, which
names the same slot. The old rows stay, and tell the loader which HIP runtime the binary uses.
"""

from collections.abc import Mapping
from struct import Struct

from kpack.binary.image import POINTER, Image, Redirection, read_string
from kpack.binary.pe import headers as pe
from kpack.io.data import Edit, Memory

# The addresses of the imports' names, of the DLL's name, and of the slots.
_IMPORT_ROW = Struct("<I8xII")
_HINT_BYTES = 2
_BY_ORDINAL = 1 << 63


def plan(
    image: Image, headers: pe.PeHeaders, address: int, library: str, renames: Mapping[str, str]
) -> Redirection:
    """Plan the changes to `image`, with the new tables at `address`.

    `renames` has the name in `library` of each function that it is to supply.
    """
    rows, slots = read_imports(image, headers)
    wanted = [(slot, new) for old, new in renames.items() for slot in slots.get(old, ())]
    names = [bytes(_HINT_BYTES) + new.encode() + b"\0" for _, new in wanted]
    # The lists of imported names come first, aligned like a pointer: one entry each, then a zero.
    padding = -address % POINTER.size
    lists_at = address + padding
    rows_at = lists_at + 2 * POINTER.size * len(wanted)
    rows_size = len(rows) + (len(wanted) + 1) * _IMPORT_ROW.size
    name_at = rows_at + rows_size
    library_at = name_at + sum(map(len, names))
    lists = b""
    for (slot, _), name in zip(wanted, names, strict=True):
        rows += _IMPORT_ROW.pack(lists_at + len(lists), library_at, slot)
        lists += POINTER.pack(name_at) + POINTER.pack(0)
        name_at += len(name)
    tables = [
        bytes(padding) + lists,
        rows + bytes(_IMPORT_ROW.size),
        *names,
        library.encode() + b"\0",
        bytes(POINTER.size - padding),  # so that the size does not depend on the address
    ]
    directory = headers.directory_offset(pe.IMPORTS)
    edit = Edit.overwrite(directory, pe.DIRECTORY.pack(rows_at, rows_size))
    return Redirection([edit], Memory(b"".join(tables)), range(0))


def read_imports(image: Image, headers: pe.PeHeaders) -> tuple[bytes, dict[str, list[int]]]:
    """Return the rows of the import table, and the addresses of each function's slots."""
    address, _ = headers.directory(pe.IMPORTS)
    rows, slots = b"", dict[str, list[int]]()
    while address:
        row = image.view(address + len(rows)).read(0, _IMPORT_ROW.size)
        names, dll_name, first_slot = _IMPORT_ROW.unpack(row)
        if not dll_name:
            break
        rows += row
        position = 0
        while names and (name := image.view(names).unpack(POINTER, position)[0]):
            if name < _BY_ORDINAL:
                function = read_string(image.view(name + _HINT_BYTES))
                slots.setdefault(function, []).append(first_slot + position)
            position += POINTER.size
    return rows, slots
