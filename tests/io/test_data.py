"""Input files, which must not change while they are in use."""

import os

import pytest

from kpack.io.data import ChangedFileError, FileAt


def test_a_change_that_keeps_the_size_and_the_modification_time(tmp_path):
    path = tmp_path / "input"
    path.write_bytes(b"old")
    before, data = path.stat(), FileAt(path)
    assert data.read(0, 3) == b"old"
    # The file system's clock ticks coarsely, so two quick writes can get the same change time.
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ChangedFileError, match="input changed while"):
        data.read(0, 3)
