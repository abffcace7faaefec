"""Keep track of which bytes of a rewritten binary are explained, and of what is wrong."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from kpack.binary.image import Image
from kpack.binary.ranges import span, subtract
from kpack.io.data import Data, Zeros, first_difference

# Matches a leftover: unused bytes that a rewrite leaves in the file. The rule gets the file up to
# the next claimed byte, and the offset of an unclaimed byte that is not zero. It returns the range
# of the leftover that contains this byte, or None if there is no match.
LeftoverRule = Callable[[Data, int], range | None]


@dataclass(frozen=True, slots=True)
class ChangedField:
    """Bytes that a rewrite changes: `value` must be at `offset` of the new file."""

    offset: int
    value: bytes
    what: str


def _first_nonzero(data: Data, position: int) -> int | None:
    rest = data.slice(position)
    found = first_difference(rest, Zeros(rest.size))
    return None if found is None else position + found


class Ledger:
    """Tracks which bytes of the file `new`, a rewrite of `old`, are explained.

    A check "claims" the bytes that it has explained. No byte may be claimed twice, and unclaimed
    bytes must be zeros.
    """

    def __init__(self, old: Image, new: Image) -> None:
        self._old, self._new = old, new
        self._claims: list[range] = []
        self.faults: list[str] = []

    def require(self, condition: bool, fault: str) -> bool:
        """Record `fault` if `condition` is false. Return `condition`."""
        if not condition:
            self.faults.append(fault)
        return condition

    def claim(self, offsets: range) -> None:
        """Mark bytes as explained, because the caller has checked them."""
        if offsets:
            self._claims.append(offsets)

    def claim_fields(self, fields: Iterable[ChangedField]) -> list[range]:
        """Check and claim each of `fields`. Return their ranges."""
        ranges = []
        for field in fields:
            actual = self._new.data.read(field.offset, len(field.value))
            self.require(actual == field.value, f"{field.what} is wrong")
            ranges.append(span(field.offset, len(field.value)))
        self._claims += ranges
        return ranges

    def claim_copy(self, old_offsets: range, shift: int, open_parts: Iterable[range] = ()) -> None:
        """Check that `old_offsets` were copied to the new file, moved by `shift`, and claim them.

        `open_parts` are ranges of the new file to skip, because other checks explain them.
        """
        copy = span(old_offsets.start + shift, len(old_offsets))
        for part in subtract(copy, open_parts):
            self.claim(part)
            self._compare(part, shift)

    def _compare(self, part: range, shift: int) -> None:
        while part:
            ours = self._new.data.slice(part.start, len(part))
            position = first_difference(ours, self._old.data.slice(part.start - shift, len(part)))
            if position is None:
                return
            # One fault for each section is enough, so skip the rest of this one.
            where, end = self._place(part.start + position)
            self.faults.append(f"{where} has changed")
            part = range(end, part.stop)

    def _place(self, offset: int) -> tuple[str, int]:
        """Return a name for `offset` of the new file, and the next section boundary."""
        end = self._new.data.size
        for section in self._new.sections:
            if offset in span(section.offset, section.size):
                return f"section {section.name}", section.offset + section.size
            if section.size and section.offset > offset:
                end = min(end, section.offset)
        return f"the byte at offset {offset:#x}, outside the mapped sections,", end

    def close(self, within: range, leftovers: Sequence[LeftoverRule] = ()) -> None:
        """Claim the rest of `within`, which may hold only zeros and `leftovers`."""
        for gap in subtract(within, self._claims):
            self.claim(gap)
            stray = _first_stray(self._new.data.slice(0, gap.stop), gap.start, leftovers)
            if stray is not None:
                self.faults.append(f"nothing explains the byte at offset {stray:#x}")

    def close_file(self, leftovers: Sequence[LeftoverRule] = ()) -> None:
        """Call `close` on the whole file, and check that no byte was claimed twice."""
        self.close(range(self._new.data.size), leftovers)
        position = 0
        for claim in sorted(self._claims, key=lambda claim: claim.start):
            if claim.start < position:
                self.faults.append(f"two parts of it overlap at offset {claim.start:#x}")
                return
            position = claim.stop
        self.require(position <= self._new.data.size, "it is cut short")


def _first_stray(data: Data, start: int, leftovers: Sequence[LeftoverRule]) -> int | None:
    position = _first_nonzero(data, start)
    while position is not None:
        known = next(filter(None, (rule(data, position) for rule in leftovers)), None)
        if known is None:
            return position
        position = _first_nonzero(data, known.stop)
    return None


def exact_leftover(content: bytes) -> LeftoverRule:
    """Return a rule that matches exactly `content`, which may start with zeros."""
    leading_zeros = len(content) - len(content.lstrip(b"\0"))

    def rule(data: Data, position: int) -> range | None:
        start = position - leading_zeros
        if start >= 0 and data.slice(start).head(len(content)) == content:
            return span(start, len(content))
        return None

    return rule
