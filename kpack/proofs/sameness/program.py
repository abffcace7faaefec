"""What the proof needs to know of a binary, whether it is ELF or PE."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kpack.io.data import Data
from kpack.io.streams import sha256
from kpack.proofs.sameness.layout import LoadedSection, Shifts
from kpack.proofs.sameness.references import References


class Symbol(NamedTuple):
    name: str
    address: int
    size: int


class Program(ABC):
    """One build of a library or program.

    Attributes:
        parts: The sections that are loaded into memory, by address.
        has_image_offsets: Whether its code may reach data by an offset from the image base.
    """

    parts: Sequence[LoadedSection]
    has_image_offsets = False

    @abstractmethod
    def obstacle(self) -> str | None:
        """Return why this kind of binary cannot be compared, or None if it can."""

    @abstractmethod
    def traits(self) -> Mapping[str, object]:
        """Return the values that must be equal in every build, by their names in messages."""

    @abstractmethod
    def functions(self) -> Iterator[range]:
        """Yield the address range of each function in the unwind tables, in rising order."""

    @abstractmethod
    def find_references(self, references: References) -> None:
        """Record the references outside machine code, and the bytes that only identify a build."""

    def homes_of_variables(self) -> Sequence[range] | None:
        """Return where variables may be, or None if none of them lies behind the device code."""
        return None

    def pointers(self) -> Iterator[tuple[int, int]]:
        """Yield the place and the target of each pointer in data, if variables have homes."""
        return iter(())

    @abstractmethod
    def compare_tables(self, other: "Program", moves: Shifts) -> Iterator[str | int]:
        """Yield the names or addresses that the system's loader treats differently in `other`."""

    @abstractmethod
    def symbols(self, exported_only: bool) -> list[Symbol]:
        """Return the named functions and variables, for messages."""


def appended(data: Data, end: int) -> bytes:
    """Hash what follows `end`, where the headers say that the file ends. Padding gives b""."""
    rest = data.slice(min(end, data.size))
    return b"" if rest.is_zero() else sha256(rest.chunks())
