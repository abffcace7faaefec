"""The headers of a 64-bit PE file. lief would read the whole file to get at them."""

from struct import Struct
from typing import NamedTuple

from kpack.io.data import Data

U16, U32, U64 = Struct("<H"), Struct("<I"), Struct("<Q")
SECTION = Struct("<8sIIII12sI")
DIRECTORY = Struct("<II")

# Offsets of fields from the PE signature.
MACHINE, SECTION_COUNT, SYMBOL_TABLE, SYMBOL_COUNT, OPTIONAL_SIZE, OPTIONAL = 4, 6, 12, 16, 20, 24
DATA_SIZE, IMAGE_BASE, SECTION_ALIGNMENT, FILE_ALIGNMENT = 32, 48, 56, 60
IMAGE_SIZE, HEADERS_SIZE, CHECKSUM, DIRECTORY_COUNT, DIRECTORIES = 80, 84, 88, 132, 136
# Numbers of data directories.
EXPORTS, IMPORTS, CERTIFICATES, RELOCATIONS, DEBUG, DELAYED_IMPORTS = 0, 1, 4, 5, 6, 13

X86_64 = 0x8664
_SYMBOL_SIZE = 18


class PeSection(NamedTuple):
    """A section header: `file_size` bytes at `offset` fill `memory_size` bytes at `address`."""

    name: bytes
    memory_size: int
    address: int
    file_size: int
    offset: int
    unused: bytes
    flags: int


class PeHeaders(NamedTuple):
    """What a PE file says about its own layout.

    Attributes:
        start: The offset of the PE signature.
        table: The offset of the section table.
        rows: The section headers.
    """

    data: Data
    start: int
    table: int
    rows: list[PeSection]

    @property
    def table_end(self) -> int:
        return self.table + len(self.rows) * SECTION.size

    def field(self, offset: int, layout: Struct = U32) -> int:
        """Return the header field at `offset` from the PE signature."""
        return int(self.data.unpack(layout, self.start + offset)[0])

    def directory_offset(self, number: int) -> int:
        """Return the file offset of the entry for data directory `number`."""
        return self.start + DIRECTORIES + DIRECTORY.size * number

    def directory(self, number: int) -> tuple[int, int]:
        """Return a data directory's address (a file offset for certificates) and size, or zeros."""
        if number >= self.field(DIRECTORY_COUNT):
            return 0, 0
        place, size = self.data.unpack(DIRECTORY, self.directory_offset(number))
        return place, size

    def name(self, row: PeSection) -> str:
        name = row.name.rstrip(b"\0")
        if name[:1] == b"/" and name[1:].isdigit() and self.field(SYMBOL_TABLE):
            # GNU ld keeps long names in the string table, after the symbols.
            strings = self.field(SYMBOL_TABLE) + self.field(SYMBOL_COUNT) * _SYMBOL_SIZE
            name = self.data.slice(strings + int(name[1:])).head(256).partition(b"\0")[0]
        return name.decode("latin-1")


def read_headers(data: Data) -> PeHeaders | None:
    """Read the headers of `data`, which starts with `MZ`. Return None unless it is 64-bit PE."""
    (start,) = data.unpack(U32, 0x3C)
    if data.read(start, 4) != b"PE\0\0" or data.read(start + OPTIONAL, 2) != b"\x0b\x02":
        return None
    table = start + OPTIONAL + data.unpack(U16, start + OPTIONAL_SIZE)[0]
    size = data.unpack(U16, start + SECTION_COUNT)[0] * SECTION.size
    rows = [PeSection(*fields) for fields in SECTION.iter_unpack(data.read(table, size))]
    return PeHeaders(data, start, table, rows)


def checksum(data: Data, field_offset: int) -> int:
    """Return the PE checksum: the 16-bit words summed with end-around carry, plus the file size."""
    # That sum is the remainder modulo 0xFFFF of the bytes read as one number.
    total = sum(int.from_bytes(chunk, "little") % 0xFFFF for chunk in data.chunks())
    # The checksum field itself counts as zero. At an odd offset its bytes swap places in a word.
    (stated,) = data.unpack(U32, field_offset)
    total -= stated << 8 * (field_offset % 2)
    return int((total - 1) % 0xFFFF + 1 + data.size) & 0xFFFFFFFF
