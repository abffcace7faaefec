"""The `CCOB` envelope around a compressed offload bundle."""

import hashlib
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from struct import Struct
from typing import Any, NamedTuple

import zstandard

from kpack import limits
from kpack.errors import KpackError
from kpack.io.buffers import Buffers
from kpack.io.data import Cursor, Data, Joined
from kpack.io.streams import CHUNK, C, Chunk, tapped

MAGIC = b"CCOB"
ZLIB, ZSTD = 0, 1

_PREFIX = Struct("<4sHH")
# Total size (not in version 1), raw size, hash.
_FIELDS = {1: Struct("<I8s"), 2: Struct("<II8s"), 3: Struct("<QQ8s")}
# 32 MiB: enough to match one GPU's code object against the one before it.
_WRITE_WINDOW_LOG = 25
_SMALLEST_WINDOW_LOG = 10
# The magic number, the flags, the window and the size of the content (RFC 8878).
_FRAME_START, _STATES_ITS_SIZE = Struct("<4sBBQ"), 0xC0
# A bundle's code starts on the next page.
_TABLE_BYTES = 4096
_FRAME_HEADER_BYTES = 18  # at most
BLOCK_HEADER_BYTES = 3
_CHECKSUM_BYTES = 4
_RUN_BLOCK = 1  # a zstd block that stores one byte, to be repeated

# Repeats in kernels are far apart, and a larger window costs no time.
USUAL_WINDOW_LOG = 24
# GPU instructions take four bytes. These settings make the usual level compress better, as fast.
_TUNED_LEVEL, _TUNED = 3, {"min_match": 4, "hash_log": 18, "chain_log": 14}
# A larger window helps only with long matching. These settings find the long repeats cheaply.
_LONG_MATCHING = {"enable_ldm": 1, "ldm_hash_log": 19, "ldm_hash_rate_log": 9, "ldm_min_match": 128}
_per_thread = threading.local()

# Stores a stream of chunks, and returns them as one `Data`.
Store = Callable[[Iterable[bytes]], Data]


class CompressionForm(NamedTuple):
    version: int  # of its header: 1, 2 or 3
    method: int  # ZLIB or ZSTD


# Version 2 is the oldest that states its own size, and ROCm 6.2 and later all read it.
WIDELY_READ = CompressionForm(version=2, method=ZSTD)


@dataclass(frozen=True, slots=True)
class Envelope:
    """A compressed bundle, not yet decoded."""

    form: CompressionForm
    body: Data  # the compressed bytes
    size: int  # of the header and the body
    raw_size: int  # of the bundle inside
    digest: bytes  # the start of that bundle's MD5
    window: int  # the decoded bytes that a decoder keeps

    @property
    def memory(self) -> int:
        """The bytes that `decode` holds. To decode a frame in one go, it reads all of the body."""
        return self.window + (self.body.size if self.window == self.raw_size else 0)

    def _stream(self, step: int) -> Iterator[bytes]:
        if self.form.method == ZLIB:
            return _inflate(self.body, step)
        return unzstd(self.body, step)

    def head(self, size: int) -> bytes:
        """Return at least the first `size` bytes of the raw bundle, or all of it, unchecked."""
        start = b""
        for chunk in self._stream(size):
            start += chunk
            if len(start) >= size:
                break
        return start

    def decode(self, buffers: Buffers) -> Iterator[Chunk]:
        """Yield the raw bundle in chunks. Its size and hash are checked after the last chunk."""
        if self.form.method == ZSTD:
            require_one_frame(self.body)
        digest = hashlib.md5(usedforsecurity=False)
        chunks: Iterator[Chunk] = self._stream(CHUNK)
        # Clang's window is the whole bundle, so decoding in pieces would save no memory.
        if self.window == self.raw_size:
            chunks = _unzstd_whole(self.body, self.raw_size, buffers)
        yield from tapped(of_size(chunks, self.raw_size), digest.update)
        if digest.digest()[:8] != self.digest:
            raise KpackError("its content does not match the hash in its header")


def read_envelope(data: Data) -> Envelope:
    """Read the envelope at the start of `data`, which may be longer."""
    _, version, method = data.unpack(_PREFIX)
    if version not in _FIELDS or method not in (ZLIB, ZSTD):
        raise KpackError(f"unknown compression (version {version}, method {method})")
    *total, raw_size, digest = data.unpack(_FIELDS[version], _PREFIX.size)
    limits.enforce("its unpacked size", raw_size, limits.BUNDLE_BYTES)
    start = _PREFIX.size + _FIELDS[version].size
    body = data.slice(start)
    if total:
        body = data.slice(start, total[0] - start)
    window = 0
    with _decoding():
        if method == ZSTD:
            window = frame_header(body).window_size
            limits.enforce("its zstd window", window, limits.BUNDLE_WINDOW_BYTES)
        # Version 1 does not state its size.
        if not total and method == ZSTD:
            body = body.slice(0, _zstd_size(body))
        elif not total:
            body = body.slice(0, zlib_size(body, raw_size))
    form = CompressionForm(version, method)
    return Envelope(form, body, start + body.size, raw_size, digest, min(window, raw_size))


def write_envelope(raw: Data, form: CompressionForm, level: int, store: Store) -> Data:
    """Compress the bundle `raw` in `form`, at zstd's `level`. `store` stores the body."""
    if form.version < 3:
        limits.enforce(f"a version {form.version} bundle's size", raw.size, 0xFFFFFFFF)
    digest = hashlib.md5(usedforsecurity=False)
    chunks = tapped(raw.chunks(), digest.update)
    if form.method == ZLIB:
        body = store(streamed(chunks, zlib.compressobj(min(level + 3, 9))))
    else:
        body = store(_with_readable_table(chunks, raw.size, level))
    fields = _FIELDS[form.version]
    total = [_PREFIX.size + fields.size + body.size] if form.version > 1 else []
    prefix = _PREFIX.pack(MAGIC, form.version, form.method)
    return Joined([prefix, fields.pack(*total, raw.size, digest.digest()[:8]), body])


def streamed(chunks: Iterable[Chunk], compressor: Any) -> Iterator[bytes]:
    """Compress `chunks` with the `compressobj` of zlib or zstd."""
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _with_readable_table(chunks: Iterator[Chunk], size: int, level: int) -> Iterator[bytes]:
    """Yield one zstd frame whose first block holds the bundle's table, uncompressed.

    Programs search a library's bytes for the entries' ids, to learn which GPUs it has code for.
    """
    first = bytes(next(chunks))
    # With one of the zeros after it, which ends the last id.
    table = first[: len(first[:_TABLE_BYTES].rstrip(b"\0")) + 1]
    window_log = min(max(size.bit_length(), _SMALLEST_WINDOW_LOG), _WRITE_WINDOW_LOG)
    window = (window_log - _SMALLEST_WINDOW_LOG) << 3
    yield _FRAME_START.pack(zstandard.FRAME_HEADER, _STATES_ITS_SIZE, window, size)
    yield (len(table) << 3).to_bytes(BLOCK_HEADER_BYTES, "little") + table

    # The other blocks come from a frame of their own, whose header is left out.
    parameters = zstandard.ZstdCompressionParameters.from_level(
        level, source_size=size, window_log=window_log, enable_ldm=1
    )
    compressor = zstandard.ZstdCompressor(compression_params=parameters)
    rest = chain([first[len(table) :]], chunks)
    pieces = filter(None, streamed(rest, compressor.compressobj(size - len(table))))
    start = next(pieces)
    yield start[zstandard.frame_header_size(start) :]
    yield from pieces


@contextmanager
def code_compressor(level: int, window_log: int) -> Iterator[zstandard.ZstdCompressor]:
    """Lend a cached compressor: creating one takes as long as compressing a small code object."""
    # An idle one with other settings is freed now, before the new one takes its memory.
    compressor = vars(_per_thread).pop("idle", {}).get((level, window_log))
    if compressor is None:
        # The checksum makes a damaged kernel fail to load, so that it never runs.
        parameters = zstandard.ZstdCompressionParameters.from_level(
            level,
            window_log=max(
                zstandard.ZstdCompressionParameters.from_level(level).window_log, window_log
            ),
            write_content_size=1,
            write_checksum=1,
            **(_TUNED if level == _TUNED_LEVEL else {}),
            **(_LONG_MATCHING if window_log > USUAL_WINDOW_LOG else {}),
        )
        compressor = zstandard.ZstdCompressor(compression_params=parameters)
    yield compressor
    # Each holds on to its window, so only one is kept, and no large one.
    if window_log <= USUAL_WINDOW_LOG:
        _per_thread.idle = {(level, window_log): compressor}


def frame_header(frame: Data) -> zstandard.FrameParameters:
    """Return what a zstd frame's header states, such as the sizes of its content and its window."""
    with _decoding():
        return zstandard.get_frame_parameters(frame.head(_FRAME_HEADER_BYTES))


def _decoder() -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor(max_window_size=limits.BUNDLE_WINDOW_BYTES)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (zstandard.ZstdError, zlib.error) as error:
        raise KpackError(f"it does not decompress ({error})") from None


def unzstd(frame: Data, step: int = CHUNK) -> Iterator[bytes]:
    """Decompress `frame`, and yield chunks of up to `step` bytes."""
    reader = _decoder().stream_reader(Cursor(frame))
    with _decoding():
        while chunk := reader.read(step):
            yield chunk


def of_size(chunks: Iterable[C], size: int) -> Iterator[C]:
    """Yield `chunks`, but never more than `size` bytes. Raise unless they have exactly that."""
    left = size
    for chunk in chunks:
        left -= len(chunk)
        if left < 0:
            break
        yield chunk
    if left:
        raise KpackError(f"it does not have its {size:,} bytes")


def require_one_frame(data: Data) -> None:
    """Raise unless `data` is exactly one zstd frame."""
    # A streaming decoder would accept other input, but AMD's decoder does not.
    if data.head(len(zstandard.FRAME_HEADER)) != zstandard.FRAME_HEADER:
        raise KpackError("it does not decompress (it is not a zstd frame)")
    with _decoding():
        size = _zstd_size(data)
    if size > data.size:
        raise KpackError("its zstd frame is cut short")
    if size < data.size:
        raise KpackError("stray bytes follow its zstd frame")


def _unzstd_whole(body: Data, size: int, buffers: Buffers) -> Iterator[Chunk]:
    # One byte more shows a frame that is longer than the header says.
    with buffers.borrowed(size + 1) as buffer:
        with _decoding():
            # Given all of a frame and room for all of it, zstd keeps no window of its own.
            decoded = _decoder().stream_reader(body.head(body.size)).readinto(buffer)
        yield buffer[:decoded]


def _inflate(body: Data, step: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    with _decoding():
        for chunk in body.chunks(1 << 16):
            while piece := inflater.decompress(chunk, step):
                yield piece
                chunk = inflater.unconsumed_tail
            if inflater.eof:
                return
    raise KpackError("its zlib stream is cut short")


def zlib_size(body: Data, raw_size: int) -> int:
    """Return the size of the zlib stream that starts `body`. Only decoding it can tell."""
    inflater, fed = zlib.decompressobj(), 0
    for chunk in body.chunks(4096):
        fed += len(chunk)
        raw_size -= len(inflater.decompress(chunk))
        if inflater.eof:
            return fed - len(inflater.unused_data)
        if raw_size < 0:
            break
    raise KpackError("its zlib stream does not end where its header says")


def _zstd_size(body: Data) -> int:
    """Return the size of the zstd frame that starts `body`, from its block headers (RFC 8878)."""
    end = zstandard.frame_header_size(body.head(_FRAME_HEADER_BYTES))
    while True:
        header = 0
        if end + BLOCK_HEADER_BYTES <= body.size:
            header = int.from_bytes(body.read(end, BLOCK_HEADER_BYTES), "little")
        if not header:
            raise KpackError("its zstd frame is cut short")
        is_last, kind, size = header & 1, header >> 1 & 3, header >> 3
        end += BLOCK_HEADER_BYTES + (1 if kind == _RUN_BLOCK else size)
        if is_last:
            break
    if frame_header(body).has_checksum:
        end += _CHECKSUM_BYTES
    return end
