"""Helpers for streams of chunks, which can be read only once."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

CHUNK = 1 << 20

Chunk = bytes | memoryview
C = TypeVar("C", bound=Chunk)


def gathered(pieces: Iterable[Chunk], size: int = CHUNK) -> Iterator[bytes]:
    """Yield the same bytes in chunks of `size` or more, but for the last. There is always one."""
    pending: list[Chunk] = []
    filled = 0
    for piece in pieces:
        if filled >= size:
            yield b"".join(pending)
            pending, filled = [], 0
        pending.append(piece)
        filled += len(piece)
    yield b"".join(pending)


def tapped(chunks: Iterable[C], tap: Callable[[C], object]) -> Iterator[C]:
    """Yield `chunks`, calling `tap` with each one first."""
    for chunk in chunks:
        tap(chunk)
        yield chunk


def sha256(chunks: Iterable[Chunk]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def hex_digests(chunks: Iterable[Chunk], algorithms: Iterable[str]) -> dict[str, str]:
    """Hash `chunks` with each of `algorithms`, in one pass."""
    hashers = {name: hashlib.new(name, usedforsecurity=False) for name in sorted(algorithms)}
    for chunk in chunks:
        for hasher in hashers.values():
            hasher.update(chunk)
    return {name: hasher.hexdigest() for name, hasher in hashers.items()}
