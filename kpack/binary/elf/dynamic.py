"""Read and change what an ELF file asks of the dynamic linker: its libraries and its imports."""

from struct import Struct

from kpack import limits
from kpack.binary.elf.headers import (
    DYNAMIC,
    SHT_DYNAMIC,
    SHT_DYNSYM,
    SYMBOL,
    ElfHeaders,
    SectionHeader,
    Symbol,
    records,
)
from kpack.binary.elf.run_path import RunPath
from kpack.binary.image import read_string
from kpack.errors import KpackError
from kpack.io.data import Edit

DT_NULL, DT_NEEDED, DT_STRTAB, DT_STRSZ, DT_RPATH, DT_RUNPATH = 0, 1, 5, 10, 15, 29
# lld leaves no spare entry. These can give way, in this order, since glibc does without them:
# DT_SYMENT has a fixed value, DT_RELACOUNT is a hint, and DT_VERNEEDNUM counts a list that marks
# its own end.
_DISPENSABLE = (11, 0x6FFFFFF9, 0x6FFFFFFF)
_LONGEST_PATH_LIST = 1 << 16
_NAME_AND_KIND = Struct("<IB")
_STB_WEAK = 2


def _entries(headers: ElfHeaders, section: SectionHeader) -> list[tuple[int, ...]]:
    limits.enforce("its dynamic section's size", section.size, limits.MIB)
    return list(records(headers.content(section), DYNAMIC))


def dynamic_strings(headers: ElfHeaders, wanted_tag: int) -> list[str]:
    """Return the strings that the dynamic section lists under `wanted_tag`."""
    strings = []
    for section in headers.of_type(SHT_DYNAMIC):
        table = headers.content(headers.linked(section))
        for tag, value in _entries(headers, section):
            if tag == DT_NULL:
                break
            if tag == wanted_tag:
                strings.append(read_string(table.slice(value), _LONGEST_PATH_LIST))
    return strings


def read_run_path(headers: ElfHeaders) -> RunPath:
    # The dynamic linker ignores RPATH when there is a RUNPATH, and takes the last of several.
    own = dynamic_strings(headers, DT_RUNPATH)
    return RunPath((own or dynamic_strings(headers, DT_RPATH) or [""])[-1], is_inherited=not own)


def _only(headers: ElfHeaders, section_type: int) -> SectionHeader:
    found = headers.of_type(section_type)
    if len(found) != 1:
        raise KpackError("it is not linked dynamically")
    return found[0]


def imports_named(headers: ElfHeaders, function: str) -> dict[int, Symbol]:
    """Return the symbols that import `function`, by their numbers."""
    symbols, found, text = _only(headers, SHT_DYNSYM), {}, function.encode() + b"\0"
    names = headers.content(headers.linked(symbols))
    for number, row in enumerate(records(headers.content(symbols), SYMBOL)):
        name, _, _, section, _, _ = row
        if not section and names.slice(min(name, names.size)).head(len(text)) == text:
            found[number] = Symbol(*row)
    return found


class Relinking:
    """Collects the edits that make an ELF file take some imports from one more library.

    The dynamic section cannot grow or move. The caller finds a place for the new strings.

    Attributes:
        symbols: The section with the dynamic symbols.
        strings: The section with their names, and with those of the libraries.
        added: The new strings.
        added_at: Where in the string table they will start. At first, that is its end.
    """

    def __init__(self, headers: ElfHeaders) -> None:
        self._run_path = read_run_path(headers)
        if len(self._run_path.text.encode(errors="surrogateescape")) >= _LONGEST_PATH_LIST:
            raise KpackError("its run path is too long to be copied")
        self.symbols, self._section = _only(headers, SHT_DYNSYM), _only(headers, SHT_DYNAMIC)
        self.strings = headers.linked(self.symbols)
        self.added, self.added_at = b"", self.strings.size
        self.edits: list[Edit] = []

        entries = _entries(headers, self._section)
        tags = [tag for tag, _ in entries]
        needed = {(DT_STRTAB, self.strings.address), (DT_STRSZ, self.strings.size)}
        if DT_NULL not in tags or not needed <= set(entries[: tags.index(DT_NULL)]):
            raise KpackError("its dynamic section disagrees with its section headers")
        end = tags.index(DT_NULL)
        # Of two entries with one tag, the dynamic linker takes the last.
        self._positions = {tag: position for position, tag in enumerate(tags[:end])}
        self._free = []
        while tags[end + 1 : end + 2] == [DT_NULL]:
            self._free.append(end)
            end += 1
        self._free += [self._positions[tag] for tag in _DISPENSABLE if tag in self._positions]

    def add_string(self, text: str) -> int:
        """Add `text` to the new strings, and return its offset in the string table."""
        offset = self.added_at + len(self.added)
        self.added += text.encode(errors="surrogateescape") + b"\0"
        return offset

    def add_run_path(self, folder: str) -> int | None:
        """Add the text of a run path that reaches `folder`. Return None if the old one does."""
        wanted = self._run_path.reaching(folder or ".")
        return None if wanted == self._run_path.text else self.add_string(wanted)

    def rename(self, imports: dict[int, Symbol], name: int) -> None:
        """Give these results of `imports_named` the string at `name`."""
        for number, symbol in imports.items():
            # Weak, because the import keeps its old symbol version, which a linker would insist on.
            renamed = _NAME_AND_KIND.pack(name, _STB_WEAK << 4 | symbol.kind & 15)
            self.edits.append(Edit.overwrite(self.symbols.offset + number * SYMBOL.size, renamed))

    def need(self, library: int, run_path: int | None) -> None:
        """Link one more library. Both arguments are offsets of strings."""
        self.edits.append(self._entry(DT_NEEDED, library, None))
        if run_path is not None:
            tag = DT_RPATH if self._run_path.is_inherited else DT_RUNPATH
            self.edits.append(self._entry(tag, run_path, self._positions.get(tag)))

    def string_table_at(self, address: int, size: int) -> list[Edit]:
        """Return the edits that tell the dynamic linker where the string table is now."""
        values = {DT_STRTAB: address, DT_STRSZ: size}
        return [self._entry(tag, value, self._positions[tag]) for tag, value in values.items()]

    def _entry(self, tag: int, value: int, position: int | None) -> Edit:
        """Overwrite the dynamic section's entry at `position`, or a free one if that is None."""
        if position is None:
            if not self._free:
                raise KpackError("its dynamic section has no room for one more library")
            position = self._free.pop(0)
        offset = self._section.offset + position * DYNAMIC.size
        return Edit.overwrite(offset, DYNAMIC.pack(tag, value))
