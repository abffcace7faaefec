"""Rename an ELF file's import of `__hipRegisterFatBinary`, and add the library that has it.

The library is linked as any other: DT_NEEDED has its plain name, and the run path finds it.
"""

import posixpath
from struct import Struct
from typing import NamedTuple

from kpack.binary.elf.dynamic import DT_RPATH, DT_RUNPATH, DT_STRSZ, DT_STRTAB, DynamicSection
from kpack.binary.elf.headers import (
    DT_NEEDED,
    EM_X86_64,
    PT_LOAD,
    SECTION,
    SEGMENT,
    SHT_DYNAMIC,
    SHT_DYNSYM,
    ElfHeaders,
    SectionHeader,
    records,
)
from kpack.binary.elf.run_path import RunPath
from kpack.binary.image import PAGE, REGISTER, Link, Redirection
from kpack.binary.ranges import span
from kpack.errors import KpackError
from kpack.io.data import Data, Edit, Joined, Zeros, align_up

# A symbol's name, its type and binding, and its section, which is 0 for an import.
_SYMBOL = Struct("<IBxH16x")
_NAME_AND_KIND = Struct("<IB")
_STB_WEAK = 2
_OLD_NAME = REGISTER.encode() + b"\0"
# A section is padded to a multiple of this, after the space that is reserved in it.
_SECTION_PADDING = 8
_LARGEST_ARM_PAGE = 1 << 16


class _NewStrings(NamedTuple):
    """The strings that a link adds, and where in `text` each starts."""

    text: bytes
    library: int
    function: int
    run_path: int | None  # None if the run path stays as it is


def plan(
    data: Data, tables: ElfHeaders, run_path: RunPath, address: int, offset: int, link: Link
) -> Redirection:
    """Plan the changes to the file `data`, with any new table from `address` and `offset` on.

    Short strings overwrite the import's old name. Longer ones need a copy of the whole string
    table, since strip and patchelf keep only the strings that are inside the table.
    """
    symbols, strings = symbol_tables(tables)
    rows, names = (data.slice(table.offset, table.size) for table in (symbols, strings))
    found = imports_named(rows, names, REGISTER)
    if len(found) != 1:
        raise KpackError(f"it does not import {REGISTER}")
    number, old_name, kind = found[0]
    dynamic = DynamicSection(data, dynamic_section(tables), strings)

    new = _new_strings(link, run_path)
    if link.is_short:
        if len(new.text) > len(_OLD_NAME):
            raise KpackError("it has no room for a longer run path")
        _require_unshared(rows, names, old_name)
        start, edits = old_name, [Edit.overwrite(strings.offset + old_name, new.text)]
        result = Redirection(edits, Zeros(0), range(0))
    else:
        start, table = names.size, Joined([names, new.text])
        result = _move_strings(tables, dynamic, symbols.link, table, address, offset, link)
    result.edits.append(renaming(symbols, number, start + new.function, kind))
    result.edits.append(dynamic.add(DT_NEEDED, start + new.library))
    if new.run_path is not None:
        tag = DT_RPATH if run_path.is_inherited else DT_RUNPATH
        result.edits.append(dynamic.set(tag, start + new.run_path))
    return result


def renaming(symbols: SectionHeader, number: int, name: int, kind: int) -> Edit:
    """Give an import the string at `name`. `kind` is its type and binding."""
    # Weak, because the import keeps its old symbol version, which a linker would insist on.
    renamed = _NAME_AND_KIND.pack(name, _STB_WEAK << 4 | kind & 15)
    return Edit.overwrite(symbols.offset + number * _SYMBOL.size, renamed)


def _new_strings(link: Link, run_path: RunPath) -> _NewStrings:
    folder, library = posixpath.split(link.library)
    wanted = run_path.reaching(folder or ".")
    if link.is_by_path:
        library, wanted = f"$ORIGIN/{link.library}", run_path.text
    # patchelf blanks a run path that it replaces, so that string shares no bytes with another.
    parts = [wanted] if wanted != run_path.text else []
    parts += [library] if link.is_short else [library, link.function]
    encoded = [part.encode(errors="surrogateescape") + b"\0" for part in parts]
    text = b"".join(encoded)
    function = len(text) - len(link.function.encode()) - 1
    if wanted == run_path.text:
        return _NewStrings(text, 0, function, None)
    return _NewStrings(text, len(encoded[0]), function, 0)


def _only(tables: ElfHeaders, section_type: int) -> SectionHeader:
    found = [section for section in tables.sections if section.type == section_type]
    if len(found) != 1:
        raise KpackError("it is not linked dynamically")
    return found[0]


def dynamic_section(tables: ElfHeaders) -> SectionHeader:
    return _only(tables, SHT_DYNAMIC)


def symbol_tables(tables: ElfHeaders) -> tuple[SectionHeader, SectionHeader]:
    """Return the sections with the dynamic symbols and with their names."""
    symbols = _only(tables, SHT_DYNSYM)
    if symbols.link >= len(tables.sections):
        raise KpackError("its symbols have no names")
    return symbols, tables.sections[symbols.link]


def imports_named(symbols: Data, names: Data, wanted: str) -> list[tuple[int, int, int]]:
    """List each import of `wanted`: its number, its name's offset, and its type and binding."""
    found, text = [], wanted.encode() + b"\0"
    for number, (name, kind, section) in enumerate(records(symbols, _SYMBOL)):
        if not section and names.slice(min(name, names.size)).head(len(text)) == text:
            found.append((number, name, kind))
    return found


def _require_unshared(symbols: Data, names: Data, start: int) -> None:
    """Raise if the name at `start` shares bytes with another: linkers merge common suffixes."""
    inside = span(start, len(_OLD_NAME) - 1)
    users = sum(name in inside for name, _, _ in records(symbols, _SYMBOL))
    if users > 1 or not start or names.read(start - 1, 1) != b"\0":
        raise KpackError(f"another of its names shares its bytes with {REGISTER}")


def _move_strings(
    tables: ElfHeaders,
    dynamic: DynamicSection,
    index: int,
    table: Data,
    address: int,
    offset: int,
    link: Link,
) -> Redirection:
    """Make `table` the section number `index`, at the end of the section that holds `address`.

    The program headers may come next, in a segment without sections. GNU strip pushes that one up
    against the last section before it, and does not align it. So the table takes the padding too,
    and is whole pages long if there is room: patchelf may move it away before strip runs.
    """
    old, page = tables.sections[index], largest_page(tables)
    whole_pages = align_up(table.size + _SECTION_PADDING, page)
    edits, skipped, size = [], 0, table.size
    for number, row in enumerate(tables.sections):
        end = row.address + row.file_size
        if row.is_mapped and row.address < address < end:
            if not link.is_by_path and end - address >= whole_pages:
                skipped = end - address - whole_pages
            start = address + skipped
            size = end - start
            new = old._replace(address=start, offset=offset + skipped, size=size)
            edits.append(_set_section(tables, index, new))
            edits.append(_set_section(tables, number, row._replace(size=start - row.address)))
    edits[:0] = [
        dynamic.set(DT_STRTAB, address + skipped),
        dynamic.set(DT_STRSZ, table.size if link.is_by_path else size),
    ]
    if link.is_by_path:
        return Redirection(edits, table, span(old.offset, old.size))
    edits += _relax_header_segment(tables, page)
    content = Joined([Zeros(skipped), table])
    return Redirection(edits, content, span(old.offset, old.size), skipped, whole_pages)


def largest_page(tables: ElfHeaders) -> int:
    """Return the size of the largest page of a system on which the file can be loaded."""
    if tables.file.machine == EM_X86_64:
        return PAGE
    return max(PAGE, min([_LARGEST_ARM_PAGE, *(load.alignment for load in tables.loads)]))


def _relax_header_segment(tables: ElfHeaders, page: int) -> list[Edit]:
    """Let the program headers' own segment move by single pages. Older linkers ask for 2 MiB."""
    return [
        Edit.overwrite(
            tables.file.phoff + number * SEGMENT.size, SEGMENT.pack(*row._replace(alignment=page))
        )
        for number, row in enumerate(tables.segments)
        if row.type == PT_LOAD and row.offset == tables.file.phoff and row.alignment > page
    ][:1]


def _set_section(tables: ElfHeaders, index: int, row: SectionHeader) -> Edit:
    return Edit.overwrite(tables.file.shoff + index * SECTION.size, SECTION.pack(*row))
