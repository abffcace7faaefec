"""Find, cut and confirm the blocks of a deflate stream (RFC 1951).

A stream is a row of blocks, of which the last is marked final. A block can start at any bit,
and nothing but decoding all that precedes it tells where. So starts are guessed from how a
block's header looks, and whatever is built on a guess is confirmed by inflating it.

An *open* stream is whole blocks, none of them final, that end on a byte boundary. Open streams
can be put one after another.
"""

import re
import zlib
from collections.abc import Iterator

from kpack.io.data import Data, Joined, Memory
from kpack.wheels.deflate.inflation import WINDOW, Inflation

# The length of an empty stored block, and its complement.
_EMPTY_LENGTH = b"\0\0\xff\xff"
_HEADER_BITS = 3
_EMPTY_FINAL_BLOCK = b"\1" + _EMPTY_LENGTH
_LONGEST_HEADER = 320
_ANY_HISTORY = bytes(WINDOW)
_SEARCH_STEP = 16 * 1024


def _usual_header() -> re.Pattern[bytes]:
    """The first 17 bits of a dynamic block that uses most codes, as any large block does.

    One place in 200 passes by chance. A block that is missed only makes the search longer.
    """
    first = bytes(b for b in range(256) if b >> 1 & 3 == 2 and 8 <= b >> 3 <= 29)  # BTYPE, HLIT
    second = bytes(b for b in range(256) if b & 31 in (28, 29))  # HDIST
    third = bytes(range(1, 256, 2))  # the top bit of HCLEN
    return re.compile(b"[%b](?=[%b][%b])" % (re.escape(first), re.escape(second), re.escape(third)))


_USUAL_HEADER = _usual_header()


def likely_starts(packed: bytes) -> Iterator[int]:
    """The offsets in `packed`, rising, at which zlib can read a block's header."""
    for match in _USUAL_HEADER.finditer(packed):
        header = packed[match.start() : match.start() + _LONGEST_HEADER]
        inflater = zlib.decompressobj(-zlib.MAX_WBITS, _ANY_HISTORY)
        try:
            has_content = bool(inflater.decompress(header, 1))
        except zlib.error:
            continue
        if has_content:
            yield match.start()


def likely_start_bits(packed: bytes, reach: int) -> Iterator[int]:
    """The same for any bit of the last `reach` bytes of `packed`, falling."""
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
    """`packed` up to the block that starts at `bit`, as an open stream."""
    offset, used_bits = divmod(bit, 8)
    # An empty stored block reaches the byte boundary: its header is zero bits, as is its padding.
    last_bits = packed[offset] & (1 << used_bits) - 1
    header = last_bits.to_bytes(1 if used_bits + _HEADER_BITS <= 8 else 2, "little")
    return Joined([Memory(packed).slice(0, offset), header, _EMPTY_LENGTH])


def history(content: Data, offset: int) -> bytes:
    """What a block that starts at `offset` of `content` may refer back to."""
    size = min(offset, WINDOW)
    return content.read(offset - size, size)


def confirmed_end(blocks: Data, content: Data, start: int) -> int | None:
    """The offset in `content` up to which `blocks` hold it, beginning at `start`.

    None unless `blocks` are an open stream, and each byte that they inflate to is right.
    """
    inflation = Inflation(Joined([blocks, _EMPTY_FINAL_BLOCK]), history(content, start))
    end = matching_end(inflation, content, start)
    if inflation.has_final_block and not inflation.stray_bytes:
        return end
    return None


def matching_end(inflation: Inflation, content: Data, start: int) -> int | None:
    """Where `inflation` ends in `content`, if it equals `content` from `start` on."""
    position = start
    for chunk in inflation.chunks():
        if position + len(chunk) > content.size or chunk != content.read(position, len(chunk)):
            return None
        position += len(chunk)
    return None if inflation.is_invalid else position
