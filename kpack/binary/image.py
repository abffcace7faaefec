"""What ELF and PE have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from struct import Struct

from kpack.errors import KpackError
from kpack.io.data import Data, Edit

POINTER = Struct("<Q")


def read_string(data: Data, longest: int = 4096) -> str:
    """The zero-terminated string at the start of `data`, cut off after `longest` bytes."""
    return data.head(longest).partition(b"\0")[0].decode(errors="surrogateescape")


@dataclass(frozen=True, slots=True)
class Section:
    """A mapped section. `size` counts only the bytes that are in the file."""

    index: int
    name: str
    address: int
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.address + self.size

    def holds(self, address: int) -> bool:
        return self.address <= address < self.end

    def offset_of(self, address: int) -> int:
        return self.offset + address - self.address


@dataclass(frozen=True, slots=True)
class Pointer:
    """A pointer in the image. It has no `target` if only the dynamic linker can tell."""

    target: int | None
    # Where the file keeps the RELA record that holds the pointer's true value.
    relocation: int | None = None


class Image(ABC):
    """A binary, seen as the system's loader maps it."""

    data: Data
    sections: Sequence[Section]
    code_names: tuple[str, ...]
    wrapper_names: tuple[str, ...]
    signed = False

    def section(self, names: tuple[str, ...]) -> Section | None:
        return next((s for s in self.sections if s.name in names and s.size), None)

    def content(self, section: Section) -> Data:
        return self.data.slice(section.offset, section.size)

    def view(self, address: int) -> Data:
        """The bytes from `address` to the end of its section."""
        for section in self.sections:
            if section.holds(address):
                return self.content(section).slice(address - section.address)
        raise KpackError(f"address {address:#x} is not backed by the file")

    def offset_fields(self) -> list[int]:
        """Where mapped sections hold 32-bit file offsets, which a rewrite has to mend."""
        return []

    @abstractmethod
    def pointers(
        self, slots: Sequence[int], code: Section | None
    ) -> tuple[list[Pointer], list[int]]:
        """The pointers at `slots`, and the addresses in `code` that other pointers hold."""

    @abstractmethod
    def repoint(self, offset: int, pointer: Pointer, target: int) -> list[Edit]:
        """Edits that make the pointer whose slot is at file `offset` lead to `target`."""

    @abstractmethod
    def obstacle(self, code: Section | None) -> str | None:
        """Why the file cannot be rewritten safely, if it cannot. A split one may lack `code`."""

    @abstractmethod
    def shrink(self, code: Section, size: int, as_marker: bool, edits: list[Edit]) -> Data:
        """The file after `edits`, with `code` cut to `size`. No address changes."""

    @abstractmethod
    def address_for(self, size: int) -> int:
        """Where `extend` will map a device-code section of `size` bytes."""

    @abstractmethod
    def extend(self, code: Data, edits: list[Edit]) -> Data:
        """The file after `edits`, with `code` as its device-code section."""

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
