"""What ELF and PE have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

from kpack.errors import KpackError
from kpack.io.data import Data, Edit, edited

POINTER = Struct("<Q")
PAGE = 4096
# The HIP runtime's function to which a binary hands its wrappers.
REGISTER = "__hipRegisterFatBinary"

# Compilers name each bundle `__hip_fatbin...`. Linkers mark section ends with the other names.
_TOOLCHAIN_SYMBOL = re.compile(r"__hip_fatbin(_\w+)?|_{0,2}(end|edata|etext|bss_start|bss_end)_*")
_SLOT_WINDOW = 1 << 16


def read_string(data: Data, longest: int = 4096) -> str:
    """Return the zero-terminated string at the start of `data`, cut off after `longest` bytes."""
    return data.head(longest).partition(b"\0")[0].decode(errors="surrogateescape")


def is_bundle_name(name: str) -> bool:
    """Whether this is what a compiler calls a bundle. No program will look it up."""
    return name.startswith("__hip_fatbin") and is_toolchain_symbol(name)


def is_toolchain_symbol(name: str) -> bool:
    """Whether a compiler or linker generated this name, so that no program will look it up."""
    return bool(_TOOLCHAIN_SYMBOL.fullmatch(name))


@dataclass(frozen=True, slots=True)
class Section:
    """A section that the system's loader maps into memory.

    Attributes:
        index: Its position in the file's section table.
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
        """The address after its last byte."""
        return self.address + self.size

    def holds(self, address: int) -> bool:
        return self.address <= address < self.end

    def offset_of(self, address: int) -> int:
        """Return the file offset of the byte at `address`."""
        return self.offset + address - self.address


class Pointer(NamedTuple):
    """A pointer in the image. The eight bytes that hold it at run time are its slot.

    Attributes:
        target: The address that it points to; None if only the dynamic linker can tell.
        relocation: The file offset of the RELA record that fills the slot, if one does.
    """

    target: int | None
    relocation: int | None = None


class Link(NamedTuple):
    """A library with which a binary is to register its wrappers.

    Attributes:
        library: Its path from the binary's folder.
        function: The name that it exports.
        is_by_path: Whether an ELF file names it by that path, and not through its run path.
    """

    library: str
    function: str
    is_by_path: bool = False

    @property
    def is_short(self) -> bool:
        """Whether one string holds both names, so that an ELF file's string table can stay."""
        return self.library.endswith(self.function)


class Redirection(NamedTuple):
    """The changes that make a binary register its wrappers with another library.

    Attributes:
        edits: Fields to overwrite.
        tables: New tables, to write at the address that `plan_redirect` was given.
        vacated: The file offsets of an old table, now unused, of which `tables` holds a copy.
        copy_at: Where in `tables` that copy starts.
        best_size: How many bytes to reserve for `tables` if possible, where more than their size.
    """

    edits: list[Edit]
    tables: Data
    vacated: range
    copy_at: int = 0
    best_size: int | None = None


class Image(ABC):
    """A binary, seen as the system's loader maps it.

    Attributes:
        sections: Its mapped sections.
        code_names: The names that the device-code section has in this format.
        wrapper_names: The names that the wrapper table has.
        platform: Its system and processor, such as `linux-x86_64`. Empty for a rare processor.
        has_fixed_address: Whether it is a Linux program that is always loaded at one address.
        base: PE's image base, which is added to the address in every pointer. 0 for ELF.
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
        """Return the first section that has one of `names` and has bytes in the file."""
        for section in self.sections:
            if section.name in names and section.size:
                return section
        return None

    def section_at(self, address: int) -> Section | None:
        """Return the section whose bytes in the file include the one at `address`."""
        for section in self.sections:
            if section.holds(address):
                return section
        return None

    def content(self, section: Section) -> Data:
        return self.data.slice(section.offset, section.size)

    def view(self, address: int, size: int | None = None) -> Data:
        """Return `size` bytes at `address`, or all of them up to the end of its section."""
        section = self.section_at(address)
        if section is None:
            raise KpackError(f"address {address:#x} is not backed by the file")
        return self.content(section).slice(address - section.address, size)

    def slot_targets(self, slots: Iterable[int]) -> Iterator[int]:
        """Yield the address in each slot that is in the file. Fast for slots in rising order."""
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
        """Return where mapped sections hold 32-bit file offsets, which a rewrite has to fix."""
        return []

    def relocation_edits(self, pointer: Pointer, target: int) -> list[Edit]:
        """Return what else must change when the slot of `pointer` gets the address `target`."""
        return []  # In PE, the slot keeps its address, so its base relocation stays right.

    def mapping_fault(self) -> str | None:
        """Return why the system cannot even map the file into memory, or None if it can."""
        return None

    def with_edits(self, edits: list[Edit]) -> Data:
        """Apply `edits` to the file, and bring any checksum up to date."""
        return edited(self.data, edits)

    @abstractmethod
    def plan_redirect(self, address: int, offset: int, link: Link) -> Redirection:
        """Plan the changes that call the function of `link` instead of the runtime's `REGISTER`.

        New tables go to `address`, which is at `offset` in the file.
        """

    @abstractmethod
    def pointers(
        self, slots: Sequence[int], code: Section | None
    ) -> tuple[list[Pointer], list[int]]:
        """Return the pointers at `slots`, and the other addresses in `code` that are referred to.

        Those come from the binary's other pointers and from the names that it exports.
        """

    @abstractmethod
    def obstacle(self, code: Section | None) -> str | None:
        """Return why the file cannot be rewritten safely, or None. A split file may lack `code`."""

    @abstractmethod
    def shrink(self, code: Section, size: int, as_marker: bool, edits: list[Edit]) -> Data:
        """Return the file with `edits` applied and `code` cut to `size`. No address changes.

        With `as_marker`, the section is renamed to show that it holds only a marker.
        """

    @abstractmethod
    def extend(self, code: Data, keep_old: bool, edits_for: Callable[[int], list[Edit]]) -> Data:
        """Return the file with `code` as its device-code section, and `edits_for` its address.

        With `keep_old`, the bytes of the former device-code section stay where they are.
        """

    @abstractmethod
    def imports(self, function: str) -> bool:
        """Whether the system binds this function, by its name, when it loads the binary."""

    @abstractmethod
    def needed_libraries(self) -> list[str]:
        """Return the names of the libraries that the system loads for this binary."""

    @abstractmethod
    def faults(self) -> list[str]:
        """Return what the system's loader would reject in this file."""
