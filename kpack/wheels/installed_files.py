"""Compare a file with what `RECORD` and `kpack.json` say about it."""

import hashlib
import os
from enum import Enum, auto
from pathlib import Path

from kpack.io.data import FileAt
from kpack.io.workers import Workers
from kpack.wheels.record import ALGORITHMS, RecordRow, usual_spelling


class FileState(Enum):
    INTACT = auto()
    NO_HASH = auto()  # It is there, and of the right size if one is recorded.
    MISSING = auto()
    DANGLING = auto()  # It is a broken symlink.
    UNREADABLE = auto()
    CHANGED = auto()  # It does not match RECORD.
    REPLACED = auto()  # It does not contradict RECORD, but is not what kpack wrote.


def state_of(path: str, row: RecordRow | None, sha256: str | None, workers: Workers) -> FileState:
    """Compare the file at `path` with its `row` in `RECORD` and its `sha256` in `kpack.json`."""
    if not os.path.isfile(path):
        is_dangling = os.path.islink(path) and not os.path.exists(path)
        return FileState.DANGLING if is_dangling else FileState.MISSING
    try:
        content = FileAt(Path(path))
        if sha256 and _digest(content, "sha256", workers).hex() == sha256:
            return FileState.INTACT
        by_record = _state_by_record(content, row, workers) if row else FileState.NO_HASH
    except OSError:
        return FileState.UNREADABLE
    if sha256 and by_record is not FileState.CHANGED:
        return FileState.REPLACED
    return by_record


def _state_by_record(content: FileAt, row: RecordRow, workers: Workers) -> FileState:
    algorithm, _, recorded = row.hash.partition("=")
    if algorithm not in ALGORITHMS or not recorded:
        has_other_size = row.size.isdecimal() and row.size != str(content.size)
        return FileState.CHANGED if has_other_size else FileState.NO_HASH
    actual = row._replace(hash=f"{algorithm}={_digest(content, algorithm, workers).hex()}")
    return FileState.INTACT if usual_spelling(actual) == usual_spelling(row) else FileState.CHANGED


def _digest(content: FileAt, algorithm: str, workers: Workers) -> bytes:
    digest = hashlib.new(algorithm)
    with content.held():
        for chunk in workers.counted(content.chunks()):
            digest.update(chunk)
    return digest.digest()
