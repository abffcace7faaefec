"""The CPU seconds that no splitter can avoid: `python -m benchmarks.floor WHEEL` prints them.

Only the library calls are timed, on bytes that are already in memory, with `split`'s own codecs
and levels. `checks` is the hashing that kpack chooses to do on top: each compressed bundle's MD5,
and the fat binaries' SHA-256 for the input's RECORD.
"""

import hashlib
import json
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import zstandard
from deflate import deflate_compress
from isal import isal_zlib

from kpack.binary.fatbin import FatBinary, read_fat_binary
from kpack.formats.compressed import ZLIB
from kpack.formats.pack import kernel_compressor
from kpack.io.data import Memory
from kpack.io.scratch import Scratch
from kpack.io.streams import CHUNK
from kpack.wheels.compression import EFFORTS, block_deflater
from kpack.wheels.reader import open_wheel

seconds: Counter[str] = Counter()


@contextmanager
def timed(kind: str) -> Iterator[None]:
    start = time.process_time()
    yield
    seconds[kind] += time.process_time() - start  # type: ignore[assignment]


def timed_chunks(kind: str, chunks: Iterable[bytes]) -> bytes:
    """Joining is not part of the floor."""
    stream, kept = iter(chunks), bytearray()
    while True:
        with timed(kind):
            chunk = next(stream, None)
        if chunk is None:
            return bytes(kept)
        kept += chunk


def measure_binary(binary: FatBinary, content: bytes) -> None:
    assert binary.code is not None
    levels = EFFORTS["default"]
    for bundle in binary.bundles.values():
        raw = bundle.data.head(bundle.data.size)
        if envelope := bundle.envelope:
            body = envelope.body.head(envelope.body.size)
            with timed("decode"):
                is_zlib = envelope.form.method == ZLIB
                raw = (
                    isal_zlib.decompress(body)
                    if is_zlib
                    else zstandard.decompress(body, envelope.raw_size)
                )
            with timed("checks"):
                hashlib.md5(raw, usedforsecurity=False)
        for entry in bundle.code_objects.values():
            with timed("zstd"):
                compressor = kernel_compressor(levels.zstd)
                frame = compressor.compress(memoryview(raw)[entry.offset :][: entry.size])
            with timed("hash"):
                hashlib.sha256(frame)
    host = memoryview(
        content[: binary.code.offset] + content[binary.code.offset + binary.code.size :]
    )
    with timed("deflate"):
        if level := levels.whole_file(len(host)):
            deflate_compress(host, level)
        else:
            deflater = block_deflater(levels.blocks)
            for offset in range(0, len(host), CHUNK):
                deflater.compress(host[offset : offset + CHUNK])
    with timed("hash"):
        hashlib.sha256(host)
        isal_zlib.crc32(host)


def measure(path: Path) -> None:
    with Scratch() as scratch:
        for member in open_wheel(path, scratch).members.values():
            content = timed_chunks("inflate", member.chunks())
            binary = read_fat_binary(Memory(content), member.name)
            with timed("checks" if binary else "hash"):
                hashlib.sha256(content)
            if binary:
                measure_binary(binary, content)


if __name__ == "__main__":
    measure(Path(sys.argv[1]))
    print(json.dumps(seconds))
