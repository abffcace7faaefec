"""Where each section is in two builds, and so how far a reference to it must have moved."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from kpack.io.data import Data

_WINDOW = 1 << 16


class SectionRole(Enum):
    """How a section is compared."""

    CODE = auto()  # byte by byte, except for the references that a disassembler finds
    DATA = auto()  # byte by byte, except for the references that tables list
    TABLE = auto()  # by what it means, so its size may differ
    DEVICE_CODE = auto()  # not at all


class LoadedSection(NamedTuple):
    """A section in memory. After its `content`, it holds zeros up to its `size`.

    Attributes:
        attributes: The other fields of its header that must be equal in every build.
    """

    name: str
    role: SectionRole
    address: int
    size: int
    content: Data
    attributes: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.address + self.size

    def holds(self, address: int) -> bool:
        """Whether the file has this section's byte at `address`."""
        return 0 <= address - self.address < self.content.size


class SectionReader:
    """Reads a section by address. Many small reads that are close together are quick."""

    def __init__(self, part: LoadedSection) -> None:
        self.part, self._start, self._window = part, 0, b""

    def read(self, address: int, size: int) -> bytes:
        """Return `size` bytes at `address`, or fewer if the section ends first."""
        at = address - self._start
        if at < 0 or at + size > len(self._window):
            rest = self.part.content.slice(address - self.part.address)
            self._start, self._window, at = address, rest.head(max(size, _WINDOW)), 0
        return self._window[at : at + size]

    def number(self, address: int, size: int = 4, signed: bool = False) -> int:
        return int.from_bytes(self.read(address, size), "little", signed=signed)


class Zones:
    """Divides the addresses of one build into zones, by the sections that they may belong to.

    Most addresses belong to one section. But a pointer may point just past an array, so an address
    at the edge of a section, or between two, may belong to either.

    Attributes:
        bounds: Zone `bisect_right(bounds, address)` holds `address`.
        owners: For each zone, the numbers of its sections. None stands for the file's header.
    """

    def __init__(self, parts: Sequence[LoadedSection]) -> None:
        edges = {edge for part in parts for edge in (part.address, part.end)}
        self.bounds = sorted(edges | {edge + 1 for edge in edges})
        self.owners: list[Collection[int | None]] = [[None]]
        self.owners += [_owners(parts, address) for address in self.bounds]


def _owners(parts: Sequence[LoadedSection], address: int) -> list[int]:
    inside = [n for n, part in enumerate(parts) if part.address <= address < part.end]
    if any(parts[n].role is SectionRole.DEVICE_CODE for n in inside):
        return []  # nothing in it is at the same offset in two builds
    steady = [
        n for n, part in enumerate(parts) if part.role in (SectionRole.CODE, SectionRole.DATA)
    ]
    if touching := [n for n in steady if parts[n].address <= address <= parts[n].end]:
        return inside + touching
    before = [n for n in steady if parts[n].end < address]
    behind = [n for n in steady if parts[n].address > address]
    return inside or before[-1:] + behind[:1]


class Shifts:
    """How far each section has moved in another build, compared with the first build.

    Attributes:
        of_part: The shift of each section.
        of_zone: The shifts that explain a reference into each zone.
    """

    def __init__(
        self,
        zones: Zones,
        first: Sequence[LoadedSection],
        other: Sequence[LoadedSection],
        bundles: Collection[tuple[int, int]],
    ) -> None:
        """`bundles` has the address of each wrapper's bundle in the two builds."""
        self._bounds, self._bundles = zones.bounds, bundles
        self.of_part = [b.address - a.address for a, b in zip(first, other, strict=True)]
        self.of_zone = [
            frozenset(0 if number is None else self.of_part[number] for number in owners)
            for owners in zones.owners
        ]

    def explains(self, first: int, other: int) -> bool:
        """Whether two builds' addresses stand for the same thing."""
        if other - first in self.of_zone[bisect_right(self._bounds, first)]:
            return True
        return (first, other) in self._bundles
