"""`RECORD`: the list of a wheel's files, with their hashes and sizes."""

import base64
import csv
import io
from collections.abc import Iterable
from typing import NamedTuple

# In .dist-info: RECORD itself, and its signatures.
UNHASHED = ("RECORD", "RECORD.jws", "RECORD.p7s")


class Row(NamedTuple):
    path: str
    hash: str = ""
    size: str = ""


def sha256_row(path: str, digest: bytes, size: int) -> Row:
    return Row(path, "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode(), str(size))


def read_record(content: bytes) -> list[Row]:
    """The rows, as far as they can be read: a wrong `RECORD` is no reason to refuse a wheel."""
    rows = []
    try:
        for fields in csv.reader(io.StringIO(content.decode("utf-8-sig", "surrogateescape"), "")):
            if fields and fields[0]:
                rows.append(Row(*fields[:3]))
    except csv.Error:
        pass
    return rows


def wrong_paths(rows: Iterable[Row], right: Iterable[Row], dist_info: str) -> list[str]:
    """The files about which `rows` are wrong. A hash of another kind than SHA-256 is believed."""
    listed = {row.path: row for row in rows if not row.path.endswith("/")}
    unhashed, wrong = {dist_info + name for name in UNHASHED}, []
    for row in right:
        stated = listed.pop(row.path, None)
        other_kind = stated and stated.hash and not stated.hash.startswith("sha256=")
        if stated != row and row.path not in unhashed and not other_kind:
            wrong.append(row.path)
    return [*wrong, *listed]


def write_record(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    # With this line ending, csv would leave a carriage return unquoted.
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        (quoted if "\r" in row.path else plain).writerow(row)
    return text.getvalue().encode("utf-8", "surrogateescape")
