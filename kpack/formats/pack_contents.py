"""Read a pack's table of contents value by value, so memory use stays proportional to its size."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from sys import intern
from typing import NamedTuple

import msgpack

from kpack import limits
from kpack.errors import KpackError

KERNEL_TYPE = "hsaco"

_TEXT_FIELDS = ("group_name", "gfx_arch_family", "compression_scheme")
_NUMBER_FIELDS = ("format_version", "zstd_offset", "zstd_size")
# The first bytes of MessagePack's maps and arrays.
_CONTAINERS = frozenset([*range(0x80, 0xA0), *range(0xDC, 0xE0)])
# No record in a table has this many fields.
_MOST_FIELDS = 64


class TableEntry(NamedTuple):
    """What the table says about one entry name and target."""

    ordinal: int  # which of the pack's kernels it is
    size: int  # of the code object, once decoded
    type: str | None


class Blob(NamedTuple):
    """Where an uncompressed pack holds a kernel, from the start of the file."""

    offset: int
    size: int


@dataclass
class PackTable:
    """A table of contents. A field that the table lacks is absent from `names`."""

    names: list[str] = field(default_factory=list)  # of the top-level fields
    texts: dict[str, str] = field(default_factory=dict)  # those that hold a string
    numbers: dict[str, int] = field(default_factory=dict)  # those that hold a number
    targets: list[str] = field(default_factory=list)  # gfx_arches
    blobs: list[Blob] = field(default_factory=list)
    # By entry name, then by target.
    listings: dict[str, dict[str, TableEntry]] = field(default_factory=dict)
    # The first field of a blob or a listing that the format does not define.
    unknown_inner_field: str | None = None


def read_contents(table: bytes) -> PackTable:
    """Parse `table`, which must hold one MessagePack map and nothing else."""
    try:
        return _Reader(table).read()
    except (ValueError, LookupError, msgpack.UnpackException):
        raise KpackError("its table of contents is malformed") from None


class _Reader:
    def __init__(self, table: bytes) -> None:
        self._table = table
        self._unpacker = msgpack.Unpacker(max_buffer_size=len(table))
        self._unpacker.feed(table)
        self._contents = PackTable()

    def read(self) -> PackTable:
        contents = self._contents
        for name in self._keys("number of fields", _MOST_FIELDS):
            contents.names.append(name)
            if name in _TEXT_FIELDS:
                contents.texts[name] = self._text()
            elif name in _NUMBER_FIELDS:
                contents.numbers[name] = self._number()
            elif name == "gfx_arches":
                for _ in self._items("number of targets", limits.PACK_TARGETS):
                    contents.targets.append(self._text())
            elif name == "blobs":
                for _ in self._items("kernel count", limits.PACK_KERNELS):
                    contents.blobs.append(self._blob())
            elif name == "toc":
                self._listings()
            else:
                self._unpacker.skip()
        if self._unpacker.tell() != len(self._table):
            raise KpackError("stray bytes follow its table of contents")
        return contents

    def _listings(self) -> None:
        count = 0
        for key in self._keys("number of entries", limits.PACK_ENTRIES):
            by_target = self._contents.listings[key] = {}
            for target in self._keys("number of targets", limits.PACK_TARGETS):
                by_target[target] = self._listing()
            count += len(by_target)
            limits.enforce("its number of entries", count, limits.PACK_ENTRIES)

    def _listing(self) -> TableEntry:
        numbers, kind = {}, None
        for name in self._keys("number of fields", _MOST_FIELDS):
            if name in ("ordinal", "original_size"):
                numbers[name] = self._number()
            elif name == "type":
                kind = self._text()
            elif name == "metadata":
                # AMD's writer lets its callers attach anything here. The loader ignores it.
                self._unpacker.skip()
            else:
                self._skip_unknown(name)
        return TableEntry(numbers["ordinal"], numbers["original_size"], kind)

    def _blob(self) -> Blob:
        numbers = {}
        for name in self._keys("number of fields", _MOST_FIELDS):
            if name in Blob._fields:
                numbers[name] = self._number()
            else:
                self._skip_unknown(name)
        return Blob(numbers["offset"], numbers["size"])

    def _skip_unknown(self, name: str) -> None:
        if self._contents.unknown_inner_field is None:
            self._contents.unknown_inner_field = name
        self._unpacker.skip()

    def _keys(self, what: str, limit: int) -> Iterator[str]:
        """Yield the keys of the next map. The caller must read each key's value."""
        count = self._unpacker.read_map_header()
        limits.enforce(f"its {what}", count, limit)
        seen = set()
        for _ in range(count):
            key = self._text()
            # AMD's loader takes the first of two equal keys in some maps, and the last in others.
            if key in seen:
                raise KpackError(f"its table of contents has '{key}' twice in one map")
            seen.add(key)
            yield key

    def _items(self, what: str, limit: int) -> range:
        """Read the header of the next array, and return a range with one step for each item."""
        count = self._unpacker.read_array_header()
        limits.enforce(f"its {what}", count, limit)
        return range(count)

    def _scalar(self) -> object:
        # Unpacked, nested containers would take some seventy times their size.
        if self._table[self._unpacker.tell()] in _CONTAINERS:
            raise ValueError("a container in the place of a value")
        return self._unpacker.unpack()

    def _text(self) -> str:
        value = self._scalar()
        if not isinstance(value, str):
            raise ValueError(value)
        return intern(value)

    def _number(self) -> int:
        value = self._scalar()
        if type(value) is not int or value < 0:
            raise ValueError(value)
        return value
