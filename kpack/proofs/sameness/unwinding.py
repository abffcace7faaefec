"""ELF's unwind tables, which list the functions and are full of distances between sections.

The Linux Standard Base describes `.eh_frame` and `.eh_frame_hdr`. GCC's `unwind-pe.h` and
libstdc++'s `eh_personality.cc` define `.gcc_except_table`.
"""

from collections.abc import Iterator, Sequence
from struct import Struct

from kpack.errors import KpackError
from kpack.proofs.sameness.layout import LoadedSection, SectionReader
from kpack.proofs.sameness.references import References

_OMITTED = 0xFF
# Pointer encodings: four signed bytes relative to their own address, direct or indirect.
_DISTANCE = (0x1B, 0x9B)
_SIZES = {0: 8, 2: 2, 3: 4, 4: 8, 10: 2, 11: 4, 12: 8}
_USUAL_INDEX = b"\x01\x1b\x03\x3b"
# A record's length, the distance back to its CIE (common record), its function's start and size.
_RECORD = Struct("<IIiI")
_PAIR = Struct("<ii")


class _Cursor:
    def __init__(self, reader: SectionReader, address: int) -> None:
        self._reader, self.address = reader, address

    def number(self, size: int = 1, signed: bool = False) -> int:
        content = self._reader.read(self.address, size)
        if len(content) < size:
            raise KpackError(f"damaged: a record runs past the end of {self._reader.part.name}")
        self.address += size
        return int.from_bytes(content, "little", signed=signed)

    def leb128(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.number()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if signed and byte & 0x40 else value
        raise KpackError(f"damaged: a number in {self._reader.part.name} does not end")

    def distance(self, encoding: int) -> list[tuple[int, int]]:
        """Read one pointer. Return its address and target if it is relative and not null."""
        place = self.address
        value = self.number(_SIZES.get(encoding & 15, 0), signed=True)
        return [(place, place + value)] if value and encoding in _DISTANCE else []


def read_frames(part: LoadedSection, references: References | None) -> Iterator[tuple[int, int]]:
    """Yield the address and size of each function in `.eh_frame`, and record its references.

    Records in rare forms are skipped, so their bytes count as constants.
    """
    reader, address = SectionReader(part), part.address
    encodings: dict[int, dict[str, int]] = {}
    readers: dict[int, SectionReader] = {}
    while len(start := reader.read(address, _RECORD.size)) == _RECORD.size:
        length, back, distance, size = _RECORD.unpack(start)
        found: Sequence[tuple[int, int]] = ()
        if length and not back:
            encodings[address], found = _common_record(_Cursor(reader, address + 8))
        elif length and (own := encodings.get(address + 4 - back, {})).get("R") in _DISTANCE:
            function = address + 8 + distance
            yield function, size
            found = [(address + 8, function)]
            if "L" in own and references:
                found += _handlers(
                    _Cursor(reader, address + _RECORD.size), own["L"], references, readers
                )
        if references:
            for place, target in found:
                references.distance(place, target)
        address += 4 + length


def _common_record(cursor: _Cursor) -> tuple[dict[str, int], list[tuple[int, int]]]:
    """Return a CIE's pointer encodings, by augmentation letter, and its personality pointer."""
    cursor.number()
    letters = bytes(iter(cursor.number, 0)).decode("latin-1")
    encodings, personality = {}, []
    if letters.startswith("z"):
        for _ in ("code alignment", "data alignment", "return register", "length"):
            cursor.leb128()
        for letter in filter("PLR".__contains__, letters):
            encodings[letter] = cursor.number()
            if letter == "P":
                personality = cursor.distance(encodings[letter])
    return encodings, personality


def _handlers(
    cursor: _Cursor, encoding: int, references: References, readers: dict[int, SectionReader]
) -> Iterator[tuple[int, int]]:
    """Yield the reference to a function's exception table, and the references in that table."""
    if not cursor.leb128():
        return
    for place, table in cursor.distance(encoding):
        yield place, table
        if part := references.part_at(table):
            yield from _caught_types(readers.setdefault(part.address, SectionReader(part)), table)


def _caught_types(reader: SectionReader, address: int) -> Iterator[tuple[int, int]]:
    """Yield references to the types that a function catches. Only its actions tell how many."""
    cursor = _Cursor(reader, address)
    if cursor.number() != _OMITTED or (encoding := cursor.number()) not in _DISTANCE:
        return
    end = cursor.leb128() + cursor.address
    cursor.number()
    call_sites = cursor.leb128()
    cursor.address += call_sites
    count = 0
    while cursor.address + 2 <= end - 4 * count:
        chosen = cursor.leb128(signed=True)
        cursor.leb128()
        # A negative number refers to the types of a `throw(...)` clause.
        allowed = iter(_Cursor(reader, end - chosen - 1).leb128, 0) if chosen < 0 else ()
        count = max(count, chosen, *allowed)
    cursor.address = max(end - 4 * count, address)
    while cursor.address < end:
        yield from cursor.distance(encoding)


def find_index_references(part: LoadedSection, references: References) -> None:
    """Record the distances in `.eh_frame_hdr`: to `.eh_frame`, and to each function and record."""
    reader, start = SectionReader(part), part.address
    if reader.read(start, 4) != _USUAL_INDEX:
        return
    references.distance(start + 4, start + 4 + reader.number(start + 4, signed=True))
    place = start + 12
    for chunk in part.content.slice(12, reader.number(start + 8) * _PAIR.size).chunks(1 << 16):
        for function, record in _PAIR.iter_unpack(chunk):
            references.distance(place, start + function)
            references.distance(place + 4, start + record)
            place += _PAIR.size
