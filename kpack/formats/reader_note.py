"""The note in a *reader*: a library whose kernel database a split has moved."""

import zlib
from typing import NamedTuple

from kpack import limits
from kpack.errors import KpackError
from kpack.formats.marker import NativeMarker
from kpack.io.data import Data, Memory

_CHECKSUM_BYTES = 4


class ReaderNote(NamedTuple):
    """What kpack's loader needs to show one library its database: zero-terminated strings.

    Paths are those of the fat wheel, from site-packages.

    Attributes:
        library: The database's name, as `--databases` has it.
        own_file: A file in the reader's folder, which the host has only in the database's copy of
            that folder.
        variables: Each variable that may name the database, with the path that the reader gets
            if it is not set. That may be empty.
        marker: Its folder is the database's, which mirrors site-packages. In place of packs, it
            lists one file for each set of GPUs.
        imports: The functions that the reader now takes from the loader.
        folders: The folders that moved whole.
    """

    library: str
    own_file: str
    variables: tuple[tuple[str, str], ...]
    marker: NativeMarker
    imports: tuple[str, ...]
    folders: tuple[str, ...]

    def encode(self) -> bytes:
        pairs = [text for pair in self.variables for text in pair]
        start = _strings([self.library, self.own_file, *pairs, ""])
        content = start + self.marker.text() + _strings([",".join(self.imports), *self.folders])
        return content + zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")

    @classmethod
    def read(cls, data: Data) -> "ReaderNote":
        content = data.head(limits.MIB)
        try:
            library, own_file, rest = content[:-_CHECKSUM_BYTES].decode().split("\0", 2)
            variables = []
            while not rest.startswith("\0"):
                name, usual, rest = rest.split("\0", 2)
                variables.append((name, usual))
            after = rest[1:].encode()
            marker = NativeMarker.read(Memory(after))
            imports, *folders, _ = after[len(marker.text()) :].decode().split("\0")
        except ValueError:
            raise KpackError("the note on its database is cut short, or is not text") from None
        functions = tuple(imports.split(","))
        note = cls(library, own_file, tuple(variables), marker, functions, tuple(folders))
        if note.encode() != content:
            raise KpackError("the note on its database does not match its checksum")
        return note


def _strings(fields: list[str]) -> bytes:
    return "".join(f"{field}\0" for field in fields).encode()
