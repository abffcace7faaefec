"""How hard each `--effort` compresses, and the deflaters that do it."""

import zlib
from itertools import islice
from typing import NamedTuple

from deflate import deflate_compress
from isal import isal_zlib

from kpack.errors import KpackError
from kpack.io.buffers import mapped
from kpack.io.data import Data, Joined, Memory
from kpack.io.streams import CHUNK
from kpack.limits import MIB
from kpack.results import Effort
from kpack.wheels.deflate.blocks import confirmed_end, cut_open, history, likely_start_bits

# A larger file is deflated in pieces of this size, independently of each other.
PIECE = 8 * MIB

_ISAL_LEVEL = 2
# libdeflate's blocks hold at most 300,000 bytes of content.
_LAST_BLOCK_REACH = 320_000
_MOST_GUESSES = 4


class Levels(NamedTuple):
    """The compression levels of one effort. Deflate levels are libdeflate's; None means ISA-L."""

    zstd: int  # for packs and bundles
    small_files: int | None  # the deflate level for files of one piece
    large_files: int | None
    # Whether to recompress what is already deflated in the input, in case that makes it smaller.
    recompresses: bool = False

    def deflate_level(self, size: int) -> int | None:
        return self.small_files if size <= PIECE else self.large_files


EFFORTS: dict[Effort, Levels] = {
    "fast": Levels(zstd=1, small_files=None, large_files=None),
    "default": Levels(zstd=3, small_files=7, large_files=6),
    "small": Levels(zstd=7, small_files=10, large_files=10, recompresses=True),
}


def levels_of(effort: Effort) -> Levels:
    if effort not in EFFORTS:
        raise KpackError(f"unknown effort '{effort}'; known: {', '.join(EFFORTS)}")
    return EFFORTS[effort]


def deflate_piece(piece: Data, level: int | None, is_last: bool = True) -> Data:
    """Deflate `piece` at `level`. Unless `is_last`, the stream stays open for another to follow."""
    if level is None:
        deflater = isal_zlib.compressobj(_ISAL_LEVEL, wbits=-zlib.MAX_WBITS)
        ending = zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH
        return Joined([*map(deflater.compress, piece.chunks()), deflater.flush(ending)])
    # libdeflate takes its input only in one buffer.
    plain = mapped(piece.chunks(), piece.size) if piece.size > CHUNK else piece.head(piece.size)
    packed = bytes(deflate_compress(plain, level))
    return Memory(packed) if is_last else _reopened(packed, piece, level)


def _reopened(packed: bytes, piece: Data, level: int) -> Data:
    """Turn libdeflate's stream for `piece` into an open one, which has no final block.

    libdeflate is three times as fast as zlib and compresses better, but it always ends its stream.
    So its final block is cut off, and zlib deflates that block's small content again.
    """
    kept: Data = Memory(b"")
    kept_size = 0
    for bit in islice(likely_start_bits(packed, _LAST_BLOCK_REACH), _MOST_GUESSES):
        blocks = cut_open(packed, bit)
        end = confirmed_end(blocks, piece, 0)
        if end is not None:
            kept, kept_size = blocks, end
            break
    deflater = zlib.compressobj(
        min(level, zlib.Z_BEST_COMPRESSION), wbits=-zlib.MAX_WBITS, zdict=history(piece, kept_size)
    )
    rest = map(deflater.compress, piece.slice(kept_size).chunks())
    return Joined([kept, *rest, deflater.flush(zlib.Z_SYNC_FLUSH)])
