"""Change the entries of an ELF file's dynamic section, which cannot grow or move."""

from kpack import limits
from kpack.binary.elf.headers import DT_NULL, DYNAMIC, SectionHeader, records
from kpack.errors import KpackError
from kpack.io.data import Data, Edit

DT_STRTAB, DT_STRSZ, DT_RPATH, DT_RUNPATH = 5, 10, 15, 29
# lld leaves no spare entry. These can give way, in this order, since glibc does without them:
# DT_SYMENT has a fixed value, DT_RELACOUNT is a hint, and DT_VERNEEDNUM counts a list that marks
# its own end.
_DISPENSABLE = (11, 0x6FFFFFF9, 0x6FFFFFFF)


class DynamicSection:
    """Makes edits for the dynamic section `section`, whose strings are in `strings`."""

    def __init__(self, data: Data, section: SectionHeader, strings: SectionHeader) -> None:
        limits.enforce("its dynamic section's size", section.size, limits.MIB)
        entries = list(records(data.slice(section.offset, section.size), DYNAMIC))
        tags = [tag for tag, _ in entries]
        needed = {(DT_STRTAB, strings.address), (DT_STRSZ, strings.size)}
        if DT_NULL not in tags or not needed <= set(entries[: tags.index(DT_NULL)]):
            raise KpackError("its dynamic section disagrees with its section headers")
        end = tags.index(DT_NULL)
        self._offset = section.offset
        # Of two entries with one tag, the dynamic linker takes the last.
        self._positions = {tag: position for position, tag in enumerate(tags[:end])}
        self._free = []
        while tags[end + 1 : end + 2] == [DT_NULL]:
            self._free.append(end)
            end += 1
        self._free += [self._positions[tag] for tag in _DISPENSABLE if tag in self._positions]

    def set(self, tag: int, value: int) -> Edit:
        """Give the entry with `tag` a new value, or add one."""
        if tag not in self._positions:
            return self.add(tag, value)
        return self._write(self._positions[tag], tag, value)

    def add(self, tag: int, value: int) -> Edit:
        if not self._free:
            raise KpackError("its dynamic section has no room for one more library")
        return self._write(self._free.pop(0), tag, value)

    def _write(self, position: int, tag: int, value: int) -> Edit:
        return Edit.overwrite(self._offset + position * DYNAMIC.size, DYNAMIC.pack(tag, value))
