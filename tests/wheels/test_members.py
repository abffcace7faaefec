"""A member's deflate stream must end exactly where the member does."""

import random
import zlib

import pytest

from kpack import KpackError
from kpack.io.data import Memory
from kpack.wheels.members import DEFLATED, Member, Stamp


def deflated(content, ending=zlib.Z_FINISH):
    deflater = zlib.compressobj(wbits=-15)
    return deflater.compress(content) + deflater.flush(ending)


def read(content, stream, step):
    stamp = Stamp((2026, 1, 1, 0, 0, 0))
    member = Member("a", stamp, len(content), DEFLATED, Memory(stream), zlib.crc32(content), "w")
    return b"".join(member.chunks(step))


@pytest.mark.parametrize("step", [2, 14, 64, 1 << 20])
@pytest.mark.parametrize("size", [0, 1, 31, 700, 7000])
def test_only_a_whole_stream_is_read(size, step):
    content = bytes(random.Random(size).choices(b"abc\0\0\0", k=size))
    assert read(content, deflated(content), step) == content
    with pytest.raises(KpackError, match="w: a: damaged: its deflate stream has no final block"):
        read(content, deflated(content, zlib.Z_SYNC_FLUSH), step)
    for stray in (b"\0", b"stray" * 100):
        with pytest.raises(KpackError, match="w: a: damaged: stray bytes follow"):
            read(content, deflated(content) + stray, step)


def test_an_empty_stream_is_not_an_empty_file():
    with pytest.raises(KpackError, match="no final block"):
        read(b"", b"", 64)
