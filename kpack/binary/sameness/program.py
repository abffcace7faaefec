"""What the proof needs to know of a binary, whether it is ELF or PE."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kpack.binary.sameness.layout import LoadedSection, Shifts
from kpack.binary.sameness.references import References
from kpack.io.data import Data
from kpack.io.streams import sha256


class Symbol(NamedTuple):
    """A function or variable with a name."""

    name: str
    address: int
    size: int


class Program(ABC):
    """One build of a library or program.

    Attributes:
        parts: The sections that are loaded into memory, by address.
        has_image_offsets: Whether its code may reach data by an offset from the file's start.
    """

    parts: Sequence[LoadedSection]
    has_image_offsets = False

    @abstractmethod
    def obstacle(self) -> str | None:
        """Why no proof can be made for this kind of binary, if none can."""

    @abstractmethod
    def traits(self) -> Mapping[str, object]:
        """What must be equal in every build, by what a message calls it."""

    @abstractmethod
    def functions(self) -> Iterator[range]:
        """The addresses of each function that the unwind tables list, in rising order."""

    @abstractmethod
    def find_references(self, references: References) -> None:
        """Note the references outside machine code, and the bytes that only identify a build."""

    @abstractmethod
    def compare_tables(self, other: "Program", moves: Shifts) -> Iterator[str | int]:
        """The names or addresses for which the system's loader would treat `other` differently."""

    @abstractmethod
    def symbols(self, exported_only: bool) -> list[Symbol]:
        """Its named functions and variables, for messages."""


def appended(data: Data, end: int) -> bytes:
    """Hash what follows `end`, where the headers say that the file ends. Padding gives b""."""
    rest = data.slice(min(end, data.size))
    return b"" if rest.is_zero() else sha256(rest.chunks())
