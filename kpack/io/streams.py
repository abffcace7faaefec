"""Helpers for streams of chunks, which can be read only once."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

CHUNK = 1 << 20

Chunk = bytes | memoryview
C = TypeVar("C", bound=Chunk)


def gathered(pieces: Iterable[Chunk]) -> Iterator[bytes]:
    """Yield the same bytes in fewer, larger chunks. There is always at least one chunk."""
    pending: list[Chunk] = []
    size = 0
    for piece in pieces:
        if size >= CHUNK:
            yield b"".join(pending)
            pending, size = [], 0
        pending.append(piece)
        size += len(piece)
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
