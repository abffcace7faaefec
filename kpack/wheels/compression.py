"""How hard each `--effort` compresses, and the deflaters that do it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from deflate import deflate_compress
from isal import isal_zlib

from kpack.io.data import Data
from kpack.limits import MIB
from kpack.results import Effort

BLOCK = 2 * MIB
_ISAL_LEVEL = 2
_WINDOW = 32 * 1024


@dataclass(frozen=True)
class Levels:
    zstd: int
    # libdeflate packs tightest, but only a whole file at once: its level for files up to each size.
    whole_files: Mapping[int, int]
    # zlib's level for larger files, which go in parallel blocks. None stands for ISA-L, which is
    # six times as fast and a tenth larger.
    blocks: int | None

    def whole_file(self, size: int) -> int | None:
        return next((level for most, level in self.whole_files.items() if size <= most), None)


EFFORTS: dict[Effort, Levels] = {
    "fast": Levels(zstd=1, whole_files={}, blocks=None),
    "default": Levels(zstd=3, whole_files={8 * MIB: 7, 40 * MIB: 6}, blocks=None),
    "small": Levels(zstd=12, whole_files={40 * MIB: 10}, blocks=7),
}


def deflate_whole(content: Data, level: int) -> bytes:
    # Read in one call, an edited file would be in memory twice: in pieces, and joined.
    whole = bytearray()
    for chunk in content.chunks():
        whole += chunk
    return bytes(deflate_compress(whole, level))


def block_deflater(level: int | None, history: bytes = b"") -> Any:
    primed: dict[str, Any] = {"zdict": history} if history else {}
    if level is None:
        return isal_zlib.compressobj(_ISAL_LEVEL, wbits=-15, **primed)
    return zlib.compressobj(level, wbits=-15, memLevel=9, **primed)


def deflate_block(content: Data, offset: int, level: int | None) -> bytes:
    """One block of a deflate stream, primed with the bytes before it to lose little."""
    size, primer = min(BLOCK, content.size - offset), min(_WINDOW, offset)
    deflater = block_deflater(level, content.read(offset - primer, primer))
    ending = zlib.Z_FINISH if offset + size == content.size else zlib.Z_SYNC_FLUSH
    return bytes(deflater.compress(content.read(offset, size)) + deflater.flush(ending))
