"""Read a pack's table of contents value by value, so memory use stays proportional to its size."""

from collections.abc import Callable, Iterator, Mapping
from sys import intern
from typing import Any, NamedTuple, TypeVar

import msgpack

from kpack import limits
from kpack.errors import KpackError

KERNEL_TYPE = "hsaco"

# The first bytes of MessagePack's maps and arrays.
_CONTAINERS = frozenset([*range(0x80, 0xA0), *range(0xDC, 0xE0)])
# No record in a table has this many fields.
_MOST_FIELDS = 64

T = TypeVar("T")
# How to read each field that the format defines for a record.
_Fields = Mapping[str, Callable[[], object]]


class TableEntry(NamedTuple):
    """What the table says about one entry name and target."""

    ordinal: int  # which of the pack's kernels it is
    size: int  # of the code object, once decoded
    type: str | None


class PackTable:
    """Parses `table`, which must hold one MessagePack map and nothing else.

    Attributes:
        fields: The top-level fields; None for one that the format does not define. `toc` has a
            `TableEntry` for each entry name and target, and `blobs` each kernel's offset and size.
        unknown_inner_field: The first field of a blob or an entry that the format does not define.
    """

    def __init__(self, table: bytes) -> None:
        self._table = table
        self._unpacker = msgpack.Unpacker(max_buffer_size=len(table))
        self._unpacker.feed(table)
        self.unknown_inner_field: str | None = None
        known: _Fields = {
            "format_version": self._number,
            "group_name": self._text,
            "gfx_arch_family": self._text,
            "gfx_arches": lambda: self._list(self._text, "number of targets", limits.PACK_TARGETS),
            "compression_scheme": self._text,
            "zstd_offset": self._number,
            "zstd_size": self._number,
            "blobs": lambda: self._list(self._blob, "kernel count", limits.PACK_KERNELS),
            "toc": self._entries,
        }
        try:
            self.fields = self._record(known)
        except (ValueError, LookupError, msgpack.UnpackException):
            raise KpackError("its table of contents is malformed") from None
        if self._unpacker.tell() != len(table):
            raise KpackError("stray bytes follow its table of contents")
        del self._table, self._unpacker  # They are large.

    def _entries(self) -> dict[str, dict[str, TableEntry]]:
        known = {"ordinal": self._number, "original_size": self._number, "type": self._text}
        # AMD's writer lets its callers attach anything here. The loader ignores it.
        known["metadata"] = self._unpacker.skip
        entries: dict[str, dict[str, TableEntry]] = {}
        count = 0
        for key in self._keys("number of entries", limits.PACK_ENTRIES):
            entries[key] = {}
            for target in self._keys("number of targets", limits.PACK_TARGETS):
                fields = self._inner_record(known)
                entry = TableEntry(fields["ordinal"], fields["original_size"], fields.get("type"))
                entries[key][target] = entry
            count += len(entries[key])
            limits.enforce("its number of entries", count, limits.PACK_ENTRIES)
        return entries

    def _blob(self) -> tuple[int, int]:
        fields = self._inner_record({"offset": self._number, "size": self._number})
        return fields["offset"], fields["size"]

    def _inner_record(self, known: _Fields) -> dict[str, Any]:
        fields = self._record(known)
        if self.unknown_inner_field is None and not fields.keys() <= known.keys():
            self.unknown_inner_field = next(name for name in fields if name not in known)
        return fields

    def _record(self, known: _Fields) -> dict[str, Any]:
        names = self._keys("number of fields", _MOST_FIELDS)
        return {name: known.get(name, self._unpacker.skip)() for name in names}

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

    def _list(self, read_item: Callable[[], T], what: str, limit: int) -> list[T]:
        count = self._unpacker.read_array_header()
        limits.enforce(f"its {what}", count, limit)
        return [read_item() for _ in range(count)]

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
