"""What ELF and PE have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

from kpack.errors import KpackError
from kpack.io.data import Data, Edit, edited

POINTER = Struct("<Q")
PAGE = 4096
# The HIP runtime's function to which a binary hands its wrappers.
REGISTER = "__hipRegisterFatBinary"

# Compilers give every bundle such a name, and linkers mark the ends of sections with the rest.
_TOOLCHAIN_SYMBOL = re.compile(r"__hip_fatbin(_\w+)?|_{0,2}(end|edata|etext|bss_start|bss_end)_*")
_SLOT_WINDOW = 1 << 16


def read_string(data: Data, longest: int = 4096) -> str:
    """The zero-terminated string at the start of `data`, cut off after `longest` bytes."""
    return data.head(longest).partition(b"\0")[0].decode(errors="surrogateescape")


def is_toolchain_symbol(name: str) -> bool:
    """Whether a compiler or linker made up this name, so that no program will ask for it."""
    return bool(_TOOLCHAIN_SYMBOL.fullmatch(name))


@dataclass(frozen=True, slots=True)
class Section:
    """A section that the system's loader maps into memory.

    Attributes:
        index: Its position in the file's section table.
        name: Its name.
        address: Where it starts in memory. In PE, this counts from the image base.
        offset: Where it starts in the file.
        size: How many of its bytes are in the file.
    """

    index: int
    name: str
    address: int
    offset: int
    size: int

    @property
    def end(self) -> int:
        """The address behind its last byte."""
        return self.address + self.size

    def holds(self, address: int) -> bool:
        return self.address <= address < self.end

    def offset_of(self, address: int) -> int:
        """Where the file keeps the byte at `address`."""
        return self.offset + address - self.address


@dataclass(frozen=True, slots=True)
class Pointer:
    """A pointer in the image. The eight bytes that hold it at run time are its slot.

    Attributes:
        target: The address that it leads to; None if only the dynamic linker can tell.
        relocation: The file offset of the RELA record that fills the slot, if one does.
    """

    target: int | None
    relocation: int | None = None


class Redirection(NamedTuple):
    """The changes that send a binary's wrappers to another library than the HIP runtime.

    Attributes:
        edits: Fields to overwrite.
        tables: New tables, for the place that was given.
        vacated: The offsets of an old table with which those start, and which is no longer needed.
    """

    edits: list[Edit]
    tables: Data
    vacated: range


class Image(ABC):
    """A binary, seen as the system's loader maps it.

    Attributes:
        data: The file.
        sections: Its mapped sections.
        code_names: The names that the device-code section has in this format.
        wrapper_names: The names that the wrapper table has.
        platform: Its system and processor, such as `linux-x86_64`. Empty for a rare processor.
        is_windows: Whether it is for Windows.
        has_fixed_address: Whether it is a Linux program that is always loaded at one address.
        base: What a slot holds on top of the address that it leads to: PE's image base.
        signed: Whether it carries an Authenticode signature.
    """

    data: Data
    sections: Sequence[Section]
    code_names: tuple[str, ...]
    wrapper_names: tuple[str, ...]
    platform: str
    is_windows = has_fixed_address = False
    base = 0
    signed = False

    def section(self, names: tuple[str, ...]) -> Section | None:
        """The first section that has one of `names` and has bytes in the file."""
        for section in self.sections:
            if section.name in names and section.size:
                return section
        return None

    def section_at(self, address: int) -> Section | None:
        """The section whose bytes in the file include the one at `address`."""
        for section in self.sections:
            if section.holds(address):
                return section
        return None

    def content(self, section: Section) -> Data:
        return self.data.slice(section.offset, section.size)

    def view(self, address: int) -> Data:
        """The bytes from `address` to the end of its section."""
        section = self.section_at(address)
        if section is None:
            raise KpackError(f"address {address:#x} is not backed by the file")
        return self.content(section).slice(address - section.address)

    def slot_targets(self, slots: Iterable[int]) -> Iterator[int]:
        """The address that each slot in the file holds. Quick for many slots in rising order."""
        window, start = b"", 0
        for slot in slots:
            if not start <= slot <= start + len(window) - POINTER.size:
                if self.section_at(slot) is None:
                    continue
                window, start = self.view(slot).head(_SLOT_WINDOW), slot
                if len(window) < POINTER.size:
                    continue
            yield POINTER.unpack_from(window, slot - start)[0] - self.base

    def offset_fields(self) -> list[int]:
        """Where mapped sections hold 32-bit file offsets, which a rewrite has to mend."""
        return []

    def mapping_fault(self) -> str | None:
        """Say why the system cannot even map the file into memory, if it cannot."""
        return None

    def with_edits(self, edits: list[Edit]) -> Data:
        """Apply `edits` to the file, and bring any checksum up to date."""
        return edited(self.data, edits)

    @abstractmethod
    def plan_redirect(self, address: int, offset: int, library: str, function: str) -> Redirection:
        """Plan to call `function` of `library` in the place of the HIP runtime's `REGISTER`.

        New tables go to `address`, which is at `offset` in the file.
        """

    @abstractmethod
    def pointers(
        self, slots: Sequence[int], code: Section | None
    ) -> tuple[list[Pointer], list[int]]:
        """The pointers at `slots`, and the addresses in `code` that anything else leads to.

        Those are the targets of the binary's other pointers, and of the names that it exports.
        """

    @abstractmethod
    def repoint(self, offset: int, pointer: Pointer, target: int) -> list[Edit]:
        """Edits that make the pointer whose slot is at file `offset` lead to `target`."""

    @abstractmethod
    def obstacle(self, code: Section | None) -> str | None:
        """Why the file cannot be rewritten safely, if it cannot. A split one may lack `code`."""

    @abstractmethod
    def shrink(self, code: Section, size: int, as_marker: bool, edits: list[Edit]) -> Data:
        """The file after `edits`, with `code` cut to `size`. No address changes.

        With `as_marker`, the section is renamed as one that holds only a marker.
        """

    @abstractmethod
    def address_for(self, size: int, keep_old: bool) -> int:
        """Where `extend` will map a device-code section of `size` bytes."""

    @abstractmethod
    def extend(self, code: Data, keep_old: bool, edits: list[Edit]) -> Data:
        """The file after `edits`, with `code` as its device-code section.

        With `keep_old`, the bytes of the former device-code section stay where they are.
        """

    @abstractmethod
    def needed_libraries(self) -> list[str]:
        """The names of the libraries that the system loads for this binary."""

    @abstractmethod
    def search_paths(self) -> list[str]:
        """The folders in which the binary asks the system to look for those libraries."""

    @abstractmethod
    def links_pack_loader(self) -> bool:
        """Whether this HIP runtime can read kernel packs."""

    @abstractmethod
    def faults(self) -> list[str]:
        """What a loader would object to."""
