"""Input past a limit is refused."""

import struct
import tracemalloc
import zipfile

import pytest

import kpack
from kpack import limits
from tests.bundles import bundle, library
from tests.support import (
    wheel_of,
    with_amds_loader,
)


@pytest.mark.parametrize(
    "limit",
    [
        "MEMBERS",
        "UNPACKED_BYTES",
        "ZIP_DIRECTORY_BYTES",
        "METADATA_BYTES",
        "NAME_LENGTH",
        "BUNDLE_ENTRIES",
        "BUNDLE_BYTES",
        "WRAPPERS",
    ],
)
def test_limits(tmp_path, refuses, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    refuses(wheel_of(tmp_path), "past the limit of 1")


@pytest.mark.parametrize("limit", ["PACK_KERNELS", "PACK_KERNEL_BYTES", "PACK_TOC_BYTES"])
@with_amds_loader
def test_a_pack_past_the_loaders_limits_is_refused(tmp_path, out, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(kpack.KpackError, match=r"gfx90a.*past the limit of 1"):
        kpack.split(wheel_of(tmp_path), out)
    assert not out.exists()


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, "bundle"])
def test_a_size_that_lies_is_refused_in_little_memory(tmp_path, refuses, method):
    zeros = bytes(40 << 20)
    if method == "bundle":
        stored = bytearray(bundle({"gfx1100": b"code", "gfx90a": zeros}, (3, 0)))
        struct.pack_into("<Q", stored, 16, 9000)
        fat = wheel_of(tmp_path, library(stored))
    else:
        with zipfile.ZipFile(fat := wheel_of(tmp_path), "a") as archive:
            archive.writestr("demo/bomb", zeros, method, compresslevel=1)
            archive.getinfo("demo/bomb").file_size = 10
    tracemalloc.start()
    try:
        refuses(fat, "damaged")
        assert tracemalloc.get_traced_memory()[1] < len(zeros) / 4
    finally:
        tracemalloc.stop()
