"""Record which fields of the first build hold an address, and compare other builds with it.

A field must change by as much as its target moved. If it stays the same, that is a difference too.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from struct import Struct

from kpack.proofs.sameness.layout import LoadedSection, Shifts, Zones

# Sections are compared in blocks. A field may reach this far into the next one.
_BLOCK_BITS, _MARGIN = 17, 8
# A field is stored as `offset << 16 | kind`. The kind is its target's zone or one of these.
_POINTER, _IMAGE_OFFSET, _MAY_STAY = 0xFFFF, 0xFFFE, 0x8000
_I32, _U32, _U64 = Struct("<i"), Struct("<I"), Struct("<Q")
_STRIDE = 256


class References:
    """The references in the first build's sections, `parts`. `builds` has the others' shifts."""

    def __init__(
        self, parts: Sequence[LoadedSection], zones: Zones, builds: Sequence[Shifts]
    ) -> None:
        self.parts, self.bounds = parts, zones.bounds
        self._starts = [part.address for part in parts]
        self._fields: defaultdict[tuple[int, int], array[int]] = defaultdict(partial(array, "Q"))
        self._ignored: defaultdict[int, list[range]] = defaultdict(list)
        self._builds, self._zones = builds, range(len(zones.owners))
        self._base = 0
        self._apart = [self.zones_apart(number) for number in range(len(parts))]

    def zones_apart(self, number: int | None) -> list[bool]:
        """Return, for each zone, whether its distance from section `number` differs in any build.

        With None, the distance is from the image base.
        """
        shifts = [{0 if number is None else moves.of_part[number]} for moves in self._builds]
        pairs = list(zip(self._builds, shifts, strict=True))
        return [any(moves.of_zone[zone] != own for moves, own in pairs) for zone in self._zones]

    def move_together(self, numbers: Sequence[int]) -> bool:
        """Whether these sections are at the same distances from each other in every build."""
        return all(len({moves.of_part[n] for n in numbers}) < 2 for moves in self._builds)

    def number_at(self, address: int) -> int:
        """Return the number of the last section that starts at or before `address`, or 0."""
        return max(bisect_right(self._starts, address) - 1, 0)

    def part_at(self, address: int) -> LoadedSection | None:
        part = self.parts[self.number_at(address)]
        return part if part.holds(address) else None

    def distance(self, address: int, target: int, may_stay: bool = False) -> None:
        """Record four bytes that hold the distance to `target` from a place in their own section.

        `may_stay` is for bytes that may not be a reference, and so may be equal in each build.
        """
        number, zone = bisect_right(self._starts, address) - 1, bisect_right(self.bounds, target)
        if self._apart[number][zone]:
            self._add(number, address, 4, zone | _MAY_STAY if may_stay else zone)

    def pointer(self, address: int, base: int = 0) -> None:
        """Record eight bytes that hold an address plus the image's `base`."""
        self._base = base
        self._add(self.number_at(address), address, 8, _POINTER)

    def image_offset(self, address: int) -> None:
        """Record four bytes that hold an address relative to the image base."""
        self._add(self.number_at(address), address, 4, _IMAGE_OFFSET)

    def ignore(self, address: int, size: int) -> None:
        """Exclude bytes from the comparison, such as those that identify the build."""
        number = self.number_at(address)
        offset = address - self._starts[number]
        self._ignored[number].append(range(offset, offset + size))

    def _add(self, number: int, address: int, size: int, kind: int) -> None:
        offset = address - self._starts[number]
        if 0 <= offset <= self.parts[number].content.size - size:
            block, last = offset >> _BLOCK_BITS, (offset + size - 1) >> _BLOCK_BITS
            self._fields[number, block].append(offset << 16 | kind)
            if last != block:
                self._fields[number, last].append(offset << 16 | kind)

    def unexplained(self, number: int, other: LoadedSection, moves: Shifts) -> Iterator[int]:
        """Yield the addresses in section `number` where `other` differs by more than its shifts."""
        part = self.parts[number]
        for start in range(0, part.content.size, 1 << _BLOCK_BITS):
            stop = min(start + (1 << _BLOCK_BITS), part.content.size)
            low, high = max(start - _MARGIN, 0), min(stop + _MARGIN, part.content.size)
            ours, theirs = part.content.read(low, high - low), other.content.read(low, high - low)
            expected = bytearray(ours)
            fields = self._fields.get((number, start >> _BLOCK_BITS), ())
            for at in self._follow(fields, low, ours, theirs, expected, moves, number):
                yield part.address + low + at
            for run in self._ignored.get(number, ()):
                overlap = slice(max(run.start - low, 0), max(run.stop - low, 0))
                expected[overlap] = theirs[overlap]
            core = slice(start - low, stop - low)
            for at in _unequal(expected[core], theirs[core]):
                yield part.address + start + at

    def _follow(
        self,
        fields: Sequence[int],
        low: int,
        ours: bytes,
        theirs: bytes,
        expected: bytearray,
        moves: Shifts,
        number: int,
    ) -> Iterator[int]:
        """Copy each field of `theirs` into `expected`, and yield those that moved wrongly."""
        own_shift, of_zone, signed = moves.of_part[number], moves.of_zone, _I32.unpack_from
        for field in fields:
            at, kind = (field >> 16) - low, field & 0xFFFF
            if kind < _IMAGE_OFFSET:
                end, change = at + 4, signed(theirs, at)[0] - signed(ours, at)[0]
                is_right = change + own_shift in of_zone[kind & ~_MAY_STAY]
                is_right = is_right or (kind >= _MAY_STAY and change == 0)
            else:
                layout, base = (_U64, self._base) if kind == _POINTER else (_U32, 0)
                (first,), (second,) = layout.unpack_from(ours, at), layout.unpack_from(theirs, at)
                end, is_right = at + layout.size, moves.explains(first - base, second - base)
            expected[at:end] = theirs[at:end]
            if not is_right:
                yield at


def _unequal(first: bytearray, second: bytes) -> Iterator[int]:
    """Yield the offsets at which two byte strings of equal length differ."""
    if first == second:
        return
    for start in range(0, len(first), _STRIDE):
        ours, theirs = first[start : start + _STRIDE], second[start : start + _STRIDE]
        if ours != theirs:
            yield from (start + at for at in range(len(ours)) if ours[at] != theirs[at])
