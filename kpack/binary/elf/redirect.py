"""Rename an ELF file's import of `__hipRegisterFatBinary`, and add the library that has it.

The library is linked as any other: DT_NEEDED has its plain name, and the run path finds it.
"""

import posixpath

from kpack.binary.elf.dynamic import Relinking, imports_named
from kpack.binary.elf.headers import (
    PT_LOAD,
    SECTION,
    SEGMENT,
    SYMBOL,
    ElfHeaders,
    SectionHeader,
    records,
)
from kpack.binary.image import REGISTER, Link, Redirection
from kpack.binary.ranges import span
from kpack.errors import KpackError
from kpack.io.data import Edit, Joined, Zeros, align_up

# A section is padded to a multiple of this, after the space that is reserved in it.
_SECTION_PADDING = 8


def plan(headers: ElfHeaders, address: int, offset: int, link: Link) -> Redirection:
    """Plan the changes to a file, with any new table from `address` and `offset` on.

    Short strings overwrite the import's old name. Longer ones need a copy of the whole string
    table, since strip and patchelf keep only the strings that are inside the table.
    """
    imports = imports_named(headers, REGISTER)
    if len(imports) != 1:
        raise KpackError(f"it does not import {REGISTER}")
    relinking = Relinking(headers)
    if link.is_short:
        (symbol,) = imports.values()
        relinking.added_at = symbol.name

    folder, library = posixpath.split(link.library)
    # patchelf blanks a run path that it replaces, so that string shares no bytes with another.
    run_path = None if link.is_by_path else relinking.add_run_path(folder)
    needed = relinking.add_string(f"$ORIGIN/{link.library}" if link.is_by_path else library)
    if link.is_short:
        function = relinking.added_at + len(relinking.added) - len(link.function.encode()) - 1
        result = _overwrite_name(headers, relinking)
    else:
        function = relinking.add_string(link.function)
        result = _move_strings(headers, relinking, address, offset, link)
    relinking.rename(imports, function)
    relinking.need(needed, run_path)
    return result._replace(edits=[*result.edits, *relinking.edits])


def _overwrite_name(headers: ElfHeaders, relinking: Relinking) -> Redirection:
    """Put the new strings in place of the import's old name."""
    old_name = span(relinking.added_at, len(REGISTER))
    if len(relinking.added) > len(old_name) + 1:
        raise KpackError("it has no room for a longer run path")
    # Linkers merge names that end alike.
    users = sum(row[0] in old_name for row in records(headers.content(relinking.symbols), SYMBOL))
    names = headers.content(relinking.strings)
    if users > 1 or not old_name.start or names.read(old_name.start - 1, 1) != b"\0":
        raise KpackError(f"another of its names shares its bytes with {REGISTER}")
    edit = Edit.overwrite(relinking.strings.offset + old_name.start, relinking.added)
    return Redirection([edit], Zeros(0), range(0))


def _move_strings(
    headers: ElfHeaders, relinking: Relinking, address: int, offset: int, link: Link
) -> Redirection:
    """Put a longer copy of the string table at the end of the section that holds `address`.

    The program headers may come next, in a segment without sections. GNU strip pushes that one up
    against the last section before it, and does not align it. So the table takes the padding too,
    and is whole pages long if there is room: patchelf may move it away before strip runs.
    """
    old = relinking.strings
    table = Joined([headers.content(old), relinking.added])
    whole_pages = align_up(table.size + _SECTION_PADDING, headers.largest_page)
    edits, skipped, size = [], 0, table.size
    for number, row in enumerate(headers.sections):
        end = row.address + row.file_size
        if row.is_mapped and row.address < address < end:
            if not link.is_by_path and end - address >= whole_pages:
                skipped = end - address - whole_pages
            start = address + skipped
            size = end - start
            new = old._replace(address=start, offset=offset + skipped, size=size)
            edits.append(_set_section(headers, relinking.symbols.link, new))
            edits.append(_set_section(headers, number, row._replace(size=start - row.address)))
    stated_size = table.size if link.is_by_path else size
    edits[:0] = relinking.string_table_at(address + skipped, stated_size)
    vacated = span(old.offset, old.size)
    if link.is_by_path:
        return Redirection(edits, table, vacated)
    edits += _relax_header_segment(headers)
    return Redirection(edits, Joined([Zeros(skipped), table]), vacated, skipped, whole_pages)


def _set_section(headers: ElfHeaders, index: int, row: SectionHeader) -> Edit:
    return Edit.overwrite(headers.file.shoff + index * SECTION.size, SECTION.pack(*row))


def _relax_header_segment(headers: ElfHeaders) -> list[Edit]:
    """Let the program headers' own segment move by single pages. Older linkers ask for 2 MiB."""
    page, table = headers.largest_page, headers.file.phoff
    for number, row in enumerate(headers.segments):
        if row.type == PT_LOAD and row.offset == table and row.alignment > page:
            relaxed = SEGMENT.pack(*row._replace(alignment=page))
            return [Edit.overwrite(table + number * SEGMENT.size, relaxed)]
    return []
