"""A DLL's annex: one more section, with a note and a longer import table."""

from collections.abc import Mapping

from kpack.binary.image import Image, Link
from kpack.binary.pe import headers as pe
from kpack.binary.pe import redirect
from kpack.binary.pe.headers import U16, U32
from kpack.binary.pe.image import Pe
from kpack.errors import KpackError
from kpack.io.data import Data, Edit, Joined, Zeros, align_up

_SECTION_NAME = ".kpackdb"


def plan(image: Pe, note: bytes, link: Link, renames: Mapping[str, str]) -> tuple[list[Edit], Data]:
    """Return the fields to overwrite, and the bytes to append."""
    if obstacle := image.obstacle(None):
        raise KpackError(obstacle)
    headers, alignment = image.headers, image.headers.field(pe.FILE_ALIGNMENT)
    address, offset = image.next_address(headers.rows[-1]), align_up(image.data.size, alignment)
    record = U32.pack(len(note)) + note
    imports = redirect.plan(image, headers, address + len(record), link.library, renames)
    size = len(record) + imports.tables.size
    row = image.new_section(_SECTION_NAME.encode(), size, offset)
    edits = [
        *imports.edits,
        Edit.overwrite(headers.table_end, pe.SECTION.pack(*row)),
        image.set_field(pe.SECTION_COUNT, len(headers.rows) + 1, U16),
        image.set_field(pe.IMAGE_SIZE, image.next_address(row)),
        # It is worked out afterwards. This has the old one saved.
        image.set_field(pe.CHECKSUM, 0),
    ]
    if image.signed:
        signature = headers.directory_offset(pe.CERTIFICATES)
        edits.append(Edit.overwrite(signature, bytes(pe.DIRECTORY.size)))
    gap = Zeros(offset - image.data.size)
    return edits, Joined([gap, record, imports.tables, Zeros(row.file_size - size)])


def note_in(image: Image) -> Data | None:
    section = image.section((_SECTION_NAME,))
    if section is None:
        return None
    record = image.content(section)
    return record.slice(U32.size, record.unpack(U32)[0])
