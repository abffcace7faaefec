"""Have Windows fill a PE file's slot for `__hipRegisterFatBinary` from another DLL.

Windows works through the import table in order. So the table gains a last row, which names the
same slot. The runtime's own row stays, and tells the loader which runtime the binary uses.
"""

from struct import Struct

from kpack.binary.image import POINTER, REGISTER, Image, Redirection, read_string
from kpack.binary.pe import headers as pe
from kpack.errors import KpackError
from kpack.io.data import Edit, Memory

# The addresses of the imports' names, of the DLL's name, and of the slots.
_IMPORT_ROW = Struct("<I8xII")
_HINT_BYTES = 2
_BY_ORDINAL = 1 << 63


def plan(
    image: Image, headers: pe.PeHeaders, address: int, library: str, function: str
) -> Redirection:
    """Plan the changes to `image`, with the new tables at `address`."""
    rows, slot = _read_imports(image, headers)
    # The list of imported names comes first, aligned like a pointer: one entry, then a zero.
    padding = -address % POINTER.size
    names_at = address + padding
    rows_at = names_at + 2 * POINTER.size
    rows_size = len(rows) + 2 * _IMPORT_ROW.size
    function_at = rows_at + rows_size
    function_name = bytes(_HINT_BYTES) + function.encode() + b"\0"
    tables = [
        bytes(padding) + POINTER.pack(function_at) + POINTER.pack(0),
        rows + _IMPORT_ROW.pack(names_at, function_at + len(function_name), slot),
        bytes(_IMPORT_ROW.size) + function_name + library.encode() + b"\0",
        bytes(POINTER.size - padding),  # so that the size does not depend on the address
    ]
    directory = headers.directory_offset(pe.IMPORTS)
    edit = Edit.overwrite(directory, pe.DIRECTORY.pack(rows_at, rows_size))
    return Redirection([edit], Memory(b"".join(tables)), range(0))


def _read_imports(image: Image, headers: pe.PeHeaders) -> tuple[bytes, int]:
    """Return the rows of the import table, and the address of the slot for `REGISTER`."""
    address, _ = headers.directory(pe.IMPORTS)
    rows, slots = b"", []
    while address:
        row = image.view(address + len(rows)).read(0, _IMPORT_ROW.size)
        names, dll_name, first_slot = _IMPORT_ROW.unpack(row)
        if not dll_name:
            break
        rows += row
        position = 0
        while names and (name := image.view(names).unpack(POINTER, position)[0]):
            if name < _BY_ORDINAL and read_string(image.view(name + _HINT_BYTES)) == REGISTER:
                slots.append(first_slot + position)
            position += POINTER.size
    if len(slots) != 1:
        raise KpackError(f"it does not import {REGISTER} by name when it is loaded")
    return rows, slots[0]
