"""`RECORD`: the list of a wheel's files, with their hashes and sizes."""

import base64
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

# In .dist-info. RECORD need not list its signatures, and lists itself without a hash.
_SIGNATURES = ("RECORD.jws", "RECORD.p7s")
UNHASHED = ("RECORD", *_SIGNATURES)
# The wheel format asks for SHA-256 or better.
ALGORITHMS = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b")


class Row(NamedTuple):
    """One line of `RECORD`, as text.

    Attributes:
        path: The file's path from the folder that holds `.dist-info`.
        hash: The algorithm, `=`, and the digest in URL-safe base64; or nothing.
        size: The file's size in bytes; or nothing.
    """

    path: str
    hash: str = ""
    size: str = ""


def sha256_row(path: str, digest: bytes, size: int) -> Row:
    """The row for a file with this SHA-256 and size."""
    return Row(path, "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode(), str(size))


def usual_spelling(row: Row) -> Row:
    """Spell the row's hash as the wheel format does.

    Some build tools pad it, use base64's other alphabet, or write it in hex. That is a wrong
    `RECORD`, which the `wheel` library refuses, but no sign of a damaged file.
    """
    algorithm, equals, digest = row.hash.partition("=")
    if re.fullmatch("[0-9a-f]{64}|[0-9a-f]{96}|[0-9a-f]{128}", digest):
        digest = base64.b64encode(bytes.fromhex(digest)).decode()
    digest = digest.rstrip("=").replace("+", "-").replace("/", "_")
    return row._replace(hash=algorithm + equals + digest)


def read_record(content: bytes) -> Iterator[Row]:
    """The rows, as far as they can be read: a wrong `RECORD` is no reason to refuse a wheel."""
    with suppress(csv.Error):
        yield from (Row(*fields[:3]) for fields in _fields(content) if fields[0])


def record_damage(content: bytes) -> str | None:
    """Say why `read_record` may not give every line exactly, if it may not."""
    try:
        for fields in _fields(content):
            # A line break in a name most likely comes from two stray quotes.
            if len(fields) != len(Row._fields) or not fields[0] or "\n" in "".join(fields):
                return f"the row for '{fields[0][:80]}' is not a path, a hash and a size"
    except csv.Error as error:
        return str(error)
    return None


def _fields(content: bytes) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "surrogateescape", newline="")
    return filter(None, csv.reader(lines, strict=True))


def wrong_paths(
    rows: Iterable[Row], paths: Iterable[str], right: Callable[[str], Row], dist_info: str
) -> list[str]:
    """Where `rows` are wrong about the files at `paths`. The other `ALGORITHMS` are believed."""
    unhashed = {dist_info + name for name in UNHASHED}
    signatures = {dist_info + name for name in _SIGNATURES}
    unlisted, wrong = dict.fromkeys(paths), []
    for row in rows:
        if row.path in unlisted:
            del unlisted[row.path]
            algorithm = row.hash.partition("=")[0]
            is_believed = algorithm != "sha256" and algorithm in ALGORITHMS
            if row.path in unhashed or is_believed or row == right(row.path):
                continue
        wrong.append(row.path)
    return [*wrong, *(path for path in unlisted if path not in signatures)]


def write_record(rows: Iterable[Row]) -> bytes:
    """The content of a `RECORD` with `rows`."""
    content = io.BytesIO()
    text = io.TextIOWrapper(content, "utf-8", "surrogateescape", newline="")
    plain = csv.writer(text, lineterminator="\n")
    # With this line ending, csv would leave a carriage return unquoted.
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        (quoted if "\r" in row.path else plain).writerow(row)
    text.flush()
    return content.getvalue()
