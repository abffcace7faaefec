"""Build offload bundles from the kernels in packs."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kpack import limits
from kpack.formats.bundle import ALIGNMENT, HOST_ID, table_size, write_bundle
from kpack.formats.code_objects import Code, map_code_objects, size_of
from kpack.formats.compressed import WIDELY_READ, write_envelope
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.io.data import Data, Zeros
from kpack.io.session import Session
from kpack.io.streams import Chunk, tapped

# A bundle's entries: each one's id, and its code object.
_Entries = tuple[tuple[str, Data], ...]


class _Unpacked(NamedTuple):
    content: Data
    sha256: bytes


def build_bundles(
    wanted: Mapping[tuple[str, int], Mapping[TargetId, Code]],
    zstd_level: int | None,
    registry: Registry,
    session: Session,
) -> dict[tuple[str, int], Data]:
    """Build a bundle for each (binary name, wrapper number). Compress only with a `zstd_level`."""
    workers, scratch = session.workers, session.scratch
    kernels = dict.fromkeys(kernel for code in wanted.values() for kernel in code.values())
    total = sum(map(size_of, kernels))
    scratch.require(total)
    workers.begin("unpacking kernels", total)

    def decode(chunks: Iterator[Chunk], size: int) -> _Unpacked:
        digest = hashlib.sha256()
        content = scratch.store(tapped(chunks, digest.update))
        return _Unpacked(content, digest.digest())

    def build(listed: _Entries) -> Data:
        with_host = [(HOST_ID, Zeros(0)), *listed]
        limits.enforce("the size of a bundle's entry table", table_size(with_host), ALIGNMENT)
        raw = write_bundle(with_host)
        if zstd_level is None:
            return raw
        return write_envelope(raw, WIDELY_READ, zstd_level, scratch.store)

    decoded = map_code_objects(kernels, decode, workers)
    entries = {}
    for where, by_target in wanted.items():
        code = {target: decoded[kernel] for target, kernel in by_target.items()}
        entries[where] = _entries(code, registry)
    # Wrappers that shared a bundle have the same kernels, and share one again.
    built = workers.map(build, entries.values(), lambda listed: sum(c.size for _, c in listed))
    return {where: built[listed] for where, listed in entries.items()}


def _entries(code: Mapping[TargetId, _Unpacked], registry: Registry) -> _Entries:
    """Return a bundle's entries, omitting code that equals the runtime's fallback for it.

    A pack repeats such code only to be complete.
    """

    def general_first(target: TargetId) -> tuple[object, ...]:
        return target.processor in registry.gpus, len(target.flags), target

    def specific_first(target: TargetId) -> tuple[object, ...]:
        return target.processor not in registry.gpus, -len(target.flags), target

    kept: dict[TargetId, _Unpacked] = {}
    for target in sorted(code, key=general_first):
        fallbacks = [kept[other] for other in registry.candidates(target) if other in kept]
        if not fallbacks or fallbacks[0].sha256 != code[target].sha256:
            kept[target] = code[target]
    # Some runtimes take the first entry that fits.
    order = sorted(kept, key=specific_first)
    return tuple(
        (_entry_id(target, kept[target].content), kept[target].content) for target in order
    )


def _entry_id(target: TargetId, content: Data) -> str:
    # Byte 8 is the ELF ABI version. Code objects before version 4 use the older kind, "hip".
    is_old = content.head(4) == b"\x7fELF" and content.head(9)[8:] < b"\2"
    return f"{'hip' if is_old else 'hipv4'}-amdgcn-amd-amdhsa--{target}"
