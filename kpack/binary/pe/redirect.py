"""Have Windows fill some of a PE file's slots for imports from another DLL.

Windows works through the import table in order. So the table gains a last row for each, which
names the same slot. The old rows stay, and tell the loader which HIP runtime the binary uses.
"""

from collections.abc import Mapping

from kpack.binary.image import POINTER, Image, Redirection
from kpack.binary.pe import headers as pe
from kpack.binary.pe.directories import HINT_BYTES, IMPORT_ROW, import_slots, imported_dlls
from kpack.errors import KpackError
from kpack.io.data import Edit, Memory


def plan(
    image: Image, headers: pe.PeHeaders, address: int, library: str, renames: Mapping[str, str]
) -> Redirection:
    """Plan the changes to `image`, with the new tables at `address`.

    `renames` has the name in `library` of each function that it is to supply.
    """
    dlls = imported_dlls(image, headers)
    old_rows, slots = headers.directory(pe.IMPORTS)[0], import_slots(image, dlls)
    table, rows_end = image.view(old_rows), len(dlls) * IMPORT_ROW.size
    if table.size < rows_end + IMPORT_ROW.size or table.unpack(IMPORT_ROW, rows_end)[1]:
        raise KpackError("its import table does not end")  # so a copy might lack some rows
    rows = table.read(0, rows_end)
    wanted = [(slot, new) for old, new in renames.items() for slot in slots.get(old, ())]
    names = [bytes(HINT_BYTES) + new.encode() + b"\0" for _, new in wanted]
    # The lists of imported names come first, aligned like a pointer: one entry each, then a zero.
    padding = -address % POINTER.size
    lists_at = address + padding
    rows_at = lists_at + 2 * POINTER.size * len(wanted)
    rows_size = len(rows) + (len(wanted) + 1) * IMPORT_ROW.size
    name_at = rows_at + rows_size
    library_at = name_at + sum(map(len, names))
    lists = b""
    for (slot, _), name in zip(wanted, names, strict=True):
        rows += IMPORT_ROW.pack(lists_at + len(lists), library_at, slot)
        lists += POINTER.pack(name_at) + POINTER.pack(0)
        name_at += len(name)
    tables = [
        bytes(padding) + lists,
        rows + bytes(IMPORT_ROW.size),
        *names,
        library.encode() + b"\0",
        bytes(POINTER.size - padding),  # so that the size does not depend on the address
    ]
    directory = headers.directory_offset(pe.IMPORTS)
    edit = Edit.overwrite(directory, pe.DIRECTORY.pack(rows_at, rows_size))
    return Redirection([edit], Memory(b"".join(tables)), range(0))
