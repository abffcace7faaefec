"""Find, cut and confirm the blocks of a deflate stream (RFC 1951).

A stream is a sequence of blocks, of which the last is marked final. A block can start at any bit,
and the only sure way to find it is to decode everything before it. So starts are guessed from what
a block header looks like, and every result of a guess is confirmed by inflating it.

An *open* stream consists of whole blocks, none of them final, and ends on a byte boundary. Open
streams can be concatenated.
"""

import re
import zlib
from collections.abc import Iterator
from functools import cache

from kpack.io.data import Data, Joined, Memory
from kpack.wheels.deflate.inflation import WINDOW, Inflation

# The length of an empty stored block, and its complement.
_EMPTY_LENGTH = b"\0\0\xff\xff"
_HEADER_BITS = 3
_EMPTY_FINAL_BLOCK = b"\1" + _EMPTY_LENGTH
_LONGEST_HEADER = 320
_ANY_HISTORY = bytes(WINDOW)
_SEARCH_STEP = 16 * 1024


@cache
def _usual_header() -> re.Pattern[bytes]:
    """Build a regex for the first 17 bits of a dynamic block that uses most codes.

    Any large block does. One offset in 200 matches by chance. A missed block only makes the search
    longer.
    """
    first = bytes(b for b in range(256) if b >> 1 & 3 == 2 and 8 <= b >> 3 <= 29)  # BTYPE, HLIT
    second = bytes(b for b in range(256) if b & 31 in (28, 29))  # HDIST
    third = bytes(range(1, 256, 2))  # the top bit of HCLEN
    return re.compile(b"[%b](?=[%b][%b])" % (re.escape(first), re.escape(second), re.escape(third)))


def likely_starts(packed: bytes) -> Iterator[int]:
    """Yield the byte offsets at which zlib can read a block header, in ascending order."""
    for match in _usual_header().finditer(packed):
        header = packed[match.start() : match.start() + _LONGEST_HEADER]
        inflater = zlib.decompressobj(-zlib.MAX_WBITS, _ANY_HISTORY)
        try:
            has_content = bool(inflater.decompress(header, 1))
        except zlib.error:
            continue
        if has_content:
            yield match.start()


def likely_start_bits(packed: bytes, reach: int) -> Iterator[int]:
    """Yield the bit offsets of likely block headers in the last `reach` bytes, last first."""
    for end in range(len(packed), max(len(packed) - reach, 0), -_SEARCH_STEP):
        start = max(end - _SEARCH_STEP, 0)
        piece = packed[start : end + _LONGEST_HEADER]
        bits = int.from_bytes(piece, "little")
        found = []
        for shift in range(8):
            for offset in likely_starts((bits >> shift).to_bytes(len(piece), "little")):
                if start + offset < end:
                    found.append(8 * (start + offset) + shift)
        yield from sorted(found, reverse=True)


def cut_open(packed: bytes, bit: int) -> Data:
    """Cut `packed` before the block that starts at `bit`, and return that as an open stream."""
    offset, used_bits = divmod(bit, 8)
    # Pad to a byte boundary with an empty stored block, whose header and padding are all zeros.
    last_bits = packed[offset] & (1 << used_bits) - 1
    header = last_bits.to_bytes(1 if used_bits + _HEADER_BITS <= 8 else 2, "little")
    return Joined([Memory(packed).slice(0, offset), header, _EMPTY_LENGTH])


def history(content: Data, offset: int) -> bytes:
    """Return the bytes that a block at `offset` of `content` may refer back to."""
    size = min(offset, WINDOW)
    return content.read(offset - size, size)


def confirmed_end(blocks: Data, content: Data, start: int) -> int | None:
    """Check that `blocks` inflate to `content` from `start` on, and return the end offset.

    Returns None if any byte differs, or if `blocks` are not an open stream.
    """
    inflation = Inflation(Joined([blocks, _EMPTY_FINAL_BLOCK]), history(content, start))
    end = matching_end(inflation, content, start)
    if inflation.has_final_block and not inflation.stray_bytes:
        return end
    return None


def matching_end(inflation: Inflation, content: Data, start: int) -> int | None:
    """Compare `inflation` with `content` from `start` on. Returns the end offset if they match."""
    position = start
    for chunk in inflation.chunks():
        if position + len(chunk) > content.size or chunk != content.read(position, len(chunk)):
            return None
        position += len(chunk)
    return None if inflation.is_invalid else position
