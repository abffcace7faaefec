"""An ELF library's annex: a segment with a note and a longer copy of the dynamic string table."""

import posixpath
from collections.abc import Mapping
from struct import Struct

from kpack.binary.elf import layout
from kpack.binary.elf.dynamic import Relinking, imports_named
from kpack.binary.elf.headers import PF_R, PT_LOAD, PT_NOTE, SHT_NOTE, Segment
from kpack.binary.elf.image import Elf
from kpack.binary.image import Image, Link
from kpack.errors import KpackError
from kpack.io.data import Data, Edit, Joined, Zeros, align_up

_NOTE_NAME = ".note.kpack"
# The sizes of a note's owner and of its content, and its type.
_NOTE = Struct("<III")
_NOTE_ALIGNMENT = 4


def plan(
    image: Elf, note: bytes, link: Link, renames: Mapping[str, str]
) -> tuple[list[Edit], Data]:
    """Return the fields to overwrite, and the bytes to append."""
    headers = image.headers
    if headers.is_program:
        raise KpackError("it is a program")
    if obstacle := image.obstacle(None):
        raise KpackError(obstacle)
    page = headers.largest_page
    owner = link.function.encode() + b"\0"
    record = _NOTE.pack(len(owner), len(note), 1) + _padded(owner) + _padded(note)
    # The program headers need an alignment of eight, and strip closes gaps. An empty note pads.
    record += bytes(_NOTE.size if len(record) % 8 else 0)

    relinking = _relink(image, link, renames)
    strings = Joined([headers.content(relinking.strings), relinking.added])
    # Whole pages, for the reason that `redirect._move_strings` gives.
    strings = Joined([strings, Zeros(-strings.size % page)])
    address = align_up(layout.address_for_code(headers), page)
    offset, size = align_up(image.data.size, page), len(record) + strings.size
    load = Segment(PT_LOAD, PF_R, offset, address, address, size, size, page)
    notes = load.placed(offset, address, len(record))._replace(
        type=PT_NOTE, alignment=_NOTE_ALIGNMENT
    )
    moving = relinking.string_table_at(address + len(record), strings.size)

    sections = [*headers.sections, layout.section_for(headers, notes, SHT_NOTE, _NOTE_ALIGNMENT)]
    sections[relinking.symbols.link] = relinking.strings._replace(
        address=address + len(record), offset=offset + len(record), size=strings.size
    )
    new_names = {len(sections) - 1: _NOTE_NAME}
    file_header, tables = layout.tables_after(headers, load, [notes], sections, new_names)
    annex = Joined([Zeros(offset - image.data.size), record, strings, tables])
    return [*relinking.edits, *moving, file_header], annex


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % _NOTE_ALIGNMENT)


def _relink(image: Elf, link: Link, renames: Mapping[str, str]) -> Relinking:
    relinking = Relinking(image.headers)
    for old, new in renames.items():
        relinking.rename(imports_named(image.headers, old), relinking.add_string(new))
    folder, library = posixpath.split(link.library)
    # A split has linked the loader already.
    if library not in map(posixpath.basename, image.needed_libraries()):
        relinking.need(relinking.add_string(library), relinking.add_run_path(folder))
    return relinking


def note_in(image: Image) -> Data | None:
    section = image.section((_NOTE_NAME,))
    if section is None:
        return None
    record = image.content(section)
    owner_size, size, _ = record.unpack(_NOTE)
    return record.slice(_NOTE.size + align_up(owner_size, _NOTE_ALIGNMENT), size)
