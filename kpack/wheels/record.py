"""`RECORD`: the list of a wheel's files, with their hashes and sizes."""

import base64
import csv
import io
from collections.abc import Iterable
from typing import NamedTuple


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


def write_record(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    # With this line ending, csv would leave a carriage return unquoted.
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        (quoted if "\r" in row.path else plain).writerow(row)
    return text.getvalue().encode("utf-8", "surrogateescape")
