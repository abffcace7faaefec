"""`RECORD`: the list of a wheel's files, with their hashes and sizes."""

import base64
import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kpack.errors import KpackError

# In .dist-info. RECORD need not list its signatures, and lists itself without a hash.
SIGNATURES = ("RECORD.jws", "RECORD.p7s")
UNHASHED = ("RECORD", *SIGNATURES)
# The wheel format asks for SHA-256 or better.
ALGORITHMS = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b")


class RecordRow(NamedTuple):
    """One line of `RECORD`, as text.

    Attributes:
        path: The file's path from the folder that holds `.dist-info`.
        hash: The algorithm, `=`, and the digest in URL-safe base64; or nothing.
        size: The file's size in bytes; or nothing.
    """

    path: str
    hash: str = ""
    size: str = ""

    @property
    def algorithm(self) -> str:
        """The hash's algorithm, or "" if it is none that the wheel format allows."""
        algorithm = self.hash.partition("=")[0]
        return algorithm if algorithm in ALGORITHMS else ""

    def has_digest(self, in_hex: str) -> bool:
        actual = self._replace(hash=f"{self.algorithm}={in_hex}")
        return usual_spelling(actual) == usual_spelling(self)


def sha256_row(path: str, digest: bytes, size: int) -> RecordRow:
    return RecordRow(
        path, "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode(), str(size)
    )


def usual_spelling(row: RecordRow) -> RecordRow:
    """Rewrite the row's hash in the encoding that the wheel format requires.

    Some build tools pad it, use base64's other alphabet, or write it in hex. That is a wrong
    `RECORD`, which the `wheel` library refuses, but no sign of a damaged file.
    """
    algorithm, equals, digest = row.hash.partition("=")
    if re.fullmatch("[0-9a-f]{64}|[0-9a-f]{96}|[0-9a-f]{128}", digest):
        digest = base64.b64encode(bytes.fromhex(digest)).decode()
    digest = digest.rstrip("=").replace("+", "-").replace("/", "_")
    return row._replace(hash=algorithm + equals + digest)


def read_record(content: bytes) -> Iterator[RecordRow]:
    """Parse the rows. Raises at the first one that is damaged."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "surrogateescape", newline="")
    try:
        for fields in filter(None, csv.reader(lines, strict=True)):
            # A line break in a name most likely comes from two stray quotes.
            if len(fields) != len(RecordRow._fields) or not fields[0] or "\n" in "".join(fields):
                raise csv.Error(f"the row for '{fields[0][:80]}' is not a path, a hash and a size")
            yield RecordRow(*fields)
    except csv.Error as error:
        raise KpackError(f"RECORD is damaged: {error}") from None


def write_record(rows: Iterable[RecordRow]) -> bytes:
    content = io.BytesIO()
    text = io.TextIOWrapper(content, "utf-8", "surrogateescape", newline="")
    plain = csv.writer(text, lineterminator="\n")
    # With this line ending, csv would leave a carriage return unquoted.
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        (quoted if "\r" in row.path else plain).writerow(row)
    text.flush()
    return content.getvalue()
