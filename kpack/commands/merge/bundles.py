"""Build offload bundles from the kernels in packs."""

from collections.abc import Mapping

from kpack import limits
from kpack.formats.bundle import ALIGNMENT, HOST_ID, table_size, write_bundle
from kpack.formats.code_objects import Code, map_code_objects, size_of
from kpack.formats.compressed import WIDELY_READ, write_envelope
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.io.data import Data, Zeros, are_equal
from kpack.io.session import Session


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

    decoded = map_code_objects(kernels, lambda chunks, _: scratch.store(chunks), workers)

    def build(offer: frozenset[tuple[TargetId, Code]]) -> Data:
        code = {target: decoded[kernel] for target, kernel in offer}
        entries = [(HOST_ID, Zeros(0)), *_entries(code, registry)]
        limits.enforce("the size of a bundle's entry table", table_size(entries), ALIGNMENT)
        raw = write_bundle(entries)
        if zstd_level is None:
            return raw
        return write_envelope(raw, WIDELY_READ, zstd_level, scratch.store)

    # Wrappers that shared a bundle have the same kernels, and share one again.
    offers = {where: frozenset(code.items()) for where, code in wanted.items()}
    built = workers.map(build, offers.values(), lambda offer: sum(size_of(c) for _, c in offer))
    return {where: built[offer] for where, offer in offers.items()}


def _entries(code: Mapping[TargetId, Data], registry: Registry) -> list[tuple[str, Data]]:
    """Return a bundle's entries, omitting code that equals the runtime's fallback for it.

    A pack repeats such code only to be complete.
    """

    def general_first(target: TargetId) -> tuple[object, ...]:
        return target.processor in registry.gpus, len(target.flags), target

    def specific_first(target: TargetId) -> tuple[object, ...]:
        return target.processor not in registry.gpus, -len(target.flags), target

    kept: dict[TargetId, Data] = {}
    for target in sorted(code, key=general_first):
        fallbacks = [kept[other] for other in registry.candidates(target) if other in kept]
        if not fallbacks or not are_equal(fallbacks[0], code[target]):
            kept[target] = code[target]
    # Some runtimes take the first entry that fits.
    order = sorted(kept, key=specific_first)
    return [(_entry_id(target, kept[target]), kept[target]) for target in order]


def _entry_id(target: TargetId, content: Data) -> str:
    # Byte 8 is the ELF ABI version. Code objects before version 4 use the older kind, "hip".
    is_old = content.head(4) == b"\x7fELF" and content.head(9)[8:] < b"\2"
    return f"{'hip' if is_old else 'hipv4'}-amdgcn-amd-amdhsa--{target}"
