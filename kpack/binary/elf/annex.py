"""An ELF library's annex: a segment with a note and a longer copy of the dynamic string table."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from struct import Struct

from kpack.binary.elf import layout, redirect
from kpack.binary.elf.dynamic import DT_RPATH, DT_RUNPATH, DT_STRSZ, DT_STRTAB, DynamicSection
from kpack.binary.elf.headers import (
    DT_NEEDED,
    HEADER,
    PF_R,
    PT_LOAD,
    PT_NOTE,
    PT_PHDR,
    SHT_NOTE,
    ElfHeaders,
    Segment,
    encode_sections,
    encode_segments,
)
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
    page = redirect.largest_page(headers)
    owner = link.function.encode() + b"\0"
    record = _NOTE.pack(len(owner), len(note), 1) + _padded(owner) + _padded(note)
    # The program headers need an alignment of eight, and strip closes gaps. An empty note pads.
    record += bytes(_NOTE.size if len(record) % 8 else 0)
    address = align_up(layout.address_for_code(headers), page)
    offset = align_up(image.data.size, page)
    edits, strings = _relink(image, link, renames, address + len(record), page)

    load = Segment(PT_LOAD, PF_R, offset, address, address, 0, 0, page)
    load = load.placed(offset, address, len(record) + strings.size)
    notes = load.placed(offset, address, len(record))._replace(
        type=PT_NOTE, alignment=_NOTE_ALIGNMENT
    )
    file_header, tables = _header_tables(headers, load, notes)
    annex = Joined([Zeros(offset - image.data.size), record, strings, tables])
    return [*edits, Edit.overwrite(0, file_header)], annex


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % _NOTE_ALIGNMENT)


def _relink(
    image: Elf, link: Link, renames: Mapping[str, str], address: int, page: int
) -> tuple[list[Edit], Data]:
    """Return the edits of symbols and dynamic entries, and the string table for `address`."""
    symbols, strings = redirect.symbol_tables(image.headers)
    rows, names = (image.data.slice(table.offset, table.size) for table in (symbols, strings))
    dynamic = DynamicSection(image.data, redirect.dynamic_section(image.headers), strings)
    added, edits = bytearray(), []

    def add(text: str) -> int:
        start = names.size + len(added)
        added.extend(text.encode(errors="surrogateescape") + b"\0")
        return start

    for old, new in renames.items():
        name = add(new)
        for number, _, kind in redirect.imports_named(rows, names, old):
            edits.append(redirect.renaming(symbols, number, name, kind))
    folder, library = posixpath.split(link.library)
    # A split has linked the loader already.
    if library not in map(posixpath.basename, image.needed_libraries()):
        edits.append(dynamic.add(DT_NEEDED, add(library)))
        run_path = image.run_path()
        if (wanted := run_path.reaching(folder or ".")) != run_path.text:
            edits.append(
                dynamic.set(DT_RPATH if run_path.is_inherited else DT_RUNPATH, add(wanted))
            )
    # Whole pages, for the reason that `redirect._move_strings` gives.
    table = Joined([names, bytes(added), Zeros(-(names.size + len(added)) % page)])
    return [*edits, dynamic.set(DT_STRTAB, address), dynamic.set(DT_STRSZ, table.size)], table


def _header_tables(headers: ElfHeaders, load: Segment, notes: Segment) -> tuple[bytes, Data]:
    """Return the new file header, and the program and section headers that follow `load`."""
    kept = [row for row in layout.without_table_segment(headers) if row.type != PT_PHDR]
    strings_at, end = notes.file_size, load.file_size
    table = layout.table_segment(
        replace(headers, segments=kept), load, load.address + end, load.offset + end
    )
    after_loads = max(number for number, row in enumerate(kept) if row.type == PT_LOAD) + 1
    segments = [*kept[:after_loads], load, table, *kept[after_loads:], notes]

    sections = list(headers.sections)
    index = redirect.symbol_tables(headers)[0].link
    sections[index] = sections[index]._replace(
        address=load.address + strings_at, offset=load.offset + strings_at, size=end - strings_at
    )
    sections.append(layout.section_for(headers, notes, SHT_NOTE, _NOTE_ALIGNMENT))
    sections_at = table.offset + table.file_size
    names_at = sections_at + len(encode_sections(sections))
    names = layout.rename(headers, sections, {len(sections) - 1: _NOTE_NAME}, names_at)
    file = headers.file._replace(
        phoff=table.offset, phnum=len(segments), shoff=sections_at, shnum=len(sections)
    )
    segment_table = encode_segments(segments).ljust(table.file_size, b"\0")
    return HEADER.pack(*file), Joined([segment_table, encode_sections(sections), names])


def note_in(image: Image) -> Data | None:
    section = image.section((_NOTE_NAME,))
    if section is None:
        return None
    record = image.content(section)
    owner_size, size, _ = record.unpack(_NOTE)
    return record.slice(_NOTE.size + align_up(owner_size, _NOTE_ALIGNMENT), size)
