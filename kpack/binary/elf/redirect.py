"""Rename an ELF file's import of `__hipRegisterFatBinary`, and add the library that has it.

The library is named by its path from `$ORIGIN`, so it is found even if the RUNPATH changes.
"""

from struct import Struct

from kpack import limits
from kpack.binary.elf.headers import (
    DT_NEEDED,
    DT_NULL,
    DYNAMIC,
    SECTION,
    SHT_DYNAMIC,
    SHT_DYNSYM,
    ElfHeaders,
    SectionHeader,
    records,
)
from kpack.binary.image import REGISTER, Redirection
from kpack.binary.ranges import span
from kpack.errors import KpackError
from kpack.io.data import Data, Edit, Joined, Zeros

_DT_STRTAB, _DT_STRSZ, _DT_SYMENT = 5, 10, 11
# A symbol's name, its type and binding, and its section, which is 0 for an import.
_SYMBOL = Struct("<IBxH16x")
_NAME_AND_KIND = Struct("<IB")
_STB_WEAK = 2
_OLD_NAME = REGISTER.encode() + b"\0"


def plan(
    data: Data, tables: ElfHeaders, address: int, offset: int, library: str, function: str
) -> Redirection:
    """Plan the changes to the file `data`, with any new table at `address` and `offset`.

    A short library path overwrites the import's old name. A longer one needs a copy of the whole
    string table, since strip and patchelf keep only the strings that are inside the table.
    """
    symbols, dynamic = _only(tables, SHT_DYNSYM), _only(tables, SHT_DYNAMIC)
    if symbols.link >= len(tables.sections):
        raise KpackError("its symbols have no names")
    strings = tables.sections[symbols.link]
    names = data.slice(strings.offset, strings.size)
    number, old_name, kind = _find_import(data.slice(symbols.offset, symbols.size), names)
    slots = _Slots(data, dynamic, strings)

    path = f"$ORIGIN/{library}\0".encode()
    if len(path) == len(_OLD_NAME) and library.endswith(function):
        _require_unshared(data.slice(symbols.offset, symbols.size), names, old_name)
        path_at, name_at = old_name, old_name + len(path) - len(function) - 1
        edits = [Edit.overwrite(strings.offset + old_name, path)]
        new_table: Data = Zeros(0)
        vacated = range(0)
    else:
        path_at, name_at = names.size, names.size + len(path)
        new_table = Joined([names, path, function.encode() + b"\0"])
        vacated = span(strings.offset, strings.size)
        edits = [slots.set(_DT_STRTAB, address), slots.set(_DT_STRSZ, new_table.size)]
        edits += _move_section(tables, symbols.link, address, offset)
    # Weak, because GNU ld does not follow $ORIGIN, and would refuse to link a program against this.
    renamed = _NAME_AND_KIND.pack(name_at, _STB_WEAK << 4 | kind & 15)
    edits.append(Edit.overwrite(symbols.offset + number * _SYMBOL.size, renamed))
    return Redirection([*edits, slots.add(DT_NEEDED, path_at)], new_table, vacated)


def _only(tables: ElfHeaders, section_type: int) -> SectionHeader:
    found = [section for section in tables.sections if section.type == section_type]
    if len(found) != 1:
        raise KpackError("it is not linked dynamically")
    return found[0]


def _find_import(symbols: Data, names: Data) -> tuple[int, int, int]:
    """Return the imported symbol's number, the offset of its name, and its type and binding."""
    found = []
    for number, (name, kind, section) in enumerate(records(symbols, _SYMBOL)):
        if not section and names.slice(min(name, names.size)).head(len(_OLD_NAME)) == _OLD_NAME:
            found.append((number, name, kind))
    if len(found) != 1:
        raise KpackError(f"it does not import {REGISTER}")
    return found[0]


def _require_unshared(symbols: Data, names: Data, start: int) -> None:
    """Raise if the name at `start` shares bytes with another: linkers merge common suffixes."""
    inside = span(start, len(_OLD_NAME) - 1)
    users = sum(name in inside for name, _, _ in records(symbols, _SYMBOL))
    if users > 1 or not start or names.read(start - 1, 1) != b"\0":
        raise KpackError(f"another of its names shares its bytes with {REGISTER}")


def _set_section(tables: ElfHeaders, index: int, row: SectionHeader) -> Edit:
    return Edit.overwrite(tables.file.shoff + index * SECTION.size, SECTION.pack(*row))


def _move_section(tables: ElfHeaders, moved: int, address: int, offset: int) -> list[Edit]:
    """Move section number `moved` into the end of the marker's section, from `address` on.

    It takes the padding too. GNU strip would otherwise drop that, and misalign the next segment.
    """
    edits = []
    for index, row in enumerate(tables.sections):
        end = row.address + row.file_size
        if row.is_mapped and row.address < address < end:
            new = tables.sections[moved]._replace(
                address=address, offset=offset, size=end - address
            )
            edits.append(_set_section(tables, moved, new))
            edits.append(_set_section(tables, index, row._replace(size=address - row.address)))
    return edits


class _Slots:
    """The entries of the dynamic section."""

    def __init__(self, data: Data, section: SectionHeader, strings: SectionHeader) -> None:
        limits.enforce("its dynamic section's size", section.size, limits.MIB)
        entries = list(records(data.slice(section.offset, section.size), DYNAMIC))
        self._offset, self._tags = section.offset, [tag for tag, _ in entries]
        needed = {(_DT_STRTAB, strings.address), (_DT_STRSZ, strings.size)}
        if DT_NULL not in self._tags or not needed <= set(entries):
            raise KpackError("its dynamic section disagrees with its section headers")

    def set(self, tag: int, value: int) -> Edit:
        return self._write(self._tags.index(tag), tag, value)

    def add(self, tag: int, value: int) -> Edit:
        end = self._tags.index(DT_NULL)
        if self._tags[end + 1 : end + 2] == [DT_NULL]:
            return self._write(end, tag, value)
        # lld leaves no spare entry. Reuse DT_SYMENT: its value is fixed, and no loader reads it.
        if _DT_SYMENT not in self._tags[:end]:
            raise KpackError("its dynamic section has no room for one more library")
        return self._write(self._tags.index(_DT_SYMENT), tag, value)

    def _write(self, position: int, tag: int, value: int) -> Edit:
        return Edit.overwrite(self._offset + position * DYNAMIC.size, DYNAMIC.pack(tag, value))
