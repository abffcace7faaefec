"""A compressed bundle's body must be one whole stream."""

import struct

import pytest
import zstandard

from kpack import KpackError
from kpack.formats.compressed import ZLIB, ZSTD, read_envelope
from kpack.io.buffers import Buffers
from kpack.io.data import Memory
from tests.bundles import bundle, envelope

RAW = bundle(["gfx90a", "gfx1100"])


def decoded(method, change):
    """Decode a version 3 envelope whose body `change` has edited."""
    stored = envelope(RAW, (3, method))
    body = stored[32:]
    if method == ZSTD:
        body = zstandard.ZstdCompressor(write_checksum=True).compress(RAW)
    body = change(body)
    stored = stored[:8] + struct.pack("<Q", 32 + len(body)) + stored[16:32] + body
    return b"".join(map(bytes, read_envelope(Memory(stored)).decode(Buffers())))


@pytest.mark.parametrize("method", [ZLIB, ZSTD])
def test_a_body_without_its_checksum_is_refused(method):
    assert decoded(method, bytes) == RAW
    with pytest.raises(KpackError, match="is cut short"):
        decoded(method, lambda body: body[:-4])


def test_bytes_after_a_zstd_frame_are_refused():
    with pytest.raises(KpackError, match="stray bytes follow its zstd frame"):
        decoded(ZSTD, lambda body: body + b"\0")
