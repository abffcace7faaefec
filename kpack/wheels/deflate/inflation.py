"""Inflate a raw deflate stream (RFC 1951), recording checkpoints and any damage."""

from collections.abc import Iterator
from typing import NamedTuple

from isal import igzip_lib

from kpack.io.data import Data
from kpack.io.streams import CHUNK

# A deflate stream can refer back to this many of the bytes that it has produced.
WINDOW = 32 * 1024


class Checkpoint(NamedTuple):
    """A position in a deflate stream."""

    packed: int  # the offset in the stream
    plain: int  # the offset in the inflated content


class Inflation:
    """One pass over `stream`. `history` is the content before it, if it starts midway.

    The attributes are complete only after the last chunk has been read.
    """

    def __init__(self, stream: Data, history: bytes = b"") -> None:
        self._stream, self._history = stream, history
        # One for each piece of the stream that was read. They need not be at block boundaries.
        self.checkpoints: list[Checkpoint] = []
        self.is_invalid = False
        self.has_final_block = False
        self.stray_bytes = 0  # after the final block

    def chunks(self, step: int = CHUNK, most: int = CHUNK) -> Iterator[bytes]:
        """Yield the content as far as it is valid, in chunks of up to `min(step, most)` bytes."""
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE, zdict=self._history)
        fed = produced = 0
        for packed in self._stream.chunks(step // 2):
            fed += len(packed)
            try:
                # isal can ask for input while it still holds output, so read all of that first.
                while not inflater.eof and (chunk := inflater.decompress(packed, min(step, most))):
                    produced += len(chunk)
                    yield chunk
                    packed = b""
            except igzip_lib.IsalError:  # type: ignore[misc]
                self.is_invalid = True
                return
            if inflater.eof:
                self.has_final_block = True
                self.stray_bytes = self._stream.size - fed + len(inflater.unused_data)
                return
            self.checkpoints.append(Checkpoint(fed, produced))
