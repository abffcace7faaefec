"""Give one build's binary the device code of all builds. No code object is copied."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from kpack.binary.fatbin import FatBinary
from kpack.errors import KpackError, located
from kpack.formats.bundle import Bundle, Entry, read_bundle, write_bundle
from kpack.formats.code_objects import CodeObject, map_code_objects
from kpack.formats.compressed import Envelope
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.buffers import Buffers
from kpack.io.data import Joined
from kpack.io.streams import Chunk, sha256
from kpack.io.workers import Workers


def join_binaries(binaries: Mapping[str, FatBinary], workers: Workers) -> FatBinary:
    """Return the first of `binaries`, which are indexed by build label, with every build's code.

    The caller must have proved that their host code is the same, so that the wrappers correspond.
    """
    labels, (first, *_) = list(binaries), binaries.values()
    rows = list(zip(*(binary.bundle_of_each_wrapper for binary in binaries.values()), strict=True))
    if len(set(rows)) != len(first.bundles):
        raise KpackError("its wrappers do not share their bundles in the same way in every build")
    _refuse_rival_code(labels, rows, workers)
    joined = {row[0]: _join(row) for row in rows}
    pairs = zip(first.wrappers, rows, strict=True)
    return replace(
        first,
        wrappers=tuple(replace(wrapper, content=joined[row[0]]) for wrapper, row in pairs),
        bundles={address: joined[bundle] for address, bundle in first.bundles.items()},
    )


def _refuse_rival_code(
    labels: Sequence[str], rows: Sequence[Sequence[Bundle]], workers: Workers
) -> None:
    """Raise if two builds have different code for the same GPU."""
    rivals: list[tuple[CodeObject, CodeObject, str]] = []
    for row in rows:
        offers = [
            (label, target, (bundle, entry))
            for label, bundle in zip(labels, row, strict=True)
            for target, entry in bundle.code_objects.items()
        ]
        if any(target.processor == SPIRV for _, target, _ in offers):
            raise KpackError("it has SPIR-V, which would have to stay in the host")
        for (label, ours, code), (other, theirs, rival) in combinations(offers, 2):
            if label != other and _serve_one_gpu(ours, theirs):
                reason = f"{label} and {other} have different code for {ours.processor}"
                rivals.append((code, rival, reason))
    wanted = [code for rival in rivals for code in rival[:2]]
    digests = map_code_objects(wanted, lambda chunks, _: sha256(chunks), workers)
    for code, rival, reason in rivals:
        if digests[code] != digests[rival]:
            raise KpackError(f"{reason}; build each GPU once")


def _serve_one_gpu(ours: TargetId, theirs: TargetId) -> bool:
    """Whether one GPU mode can run both. xnack+ and xnack- conflict; an unset feature fits both."""
    settings = {*ours.flags, *theirs.flags}
    features = {*ours.features, *theirs.features}
    return ours.processor == theirs.processor and len(settings) == len(features)


def _join(bundles: Sequence[Bundle]) -> Bundle:
    first = bundles[0]
    code = [(first, entry) for entry in first.entries if entry.kind == "host"]
    by_target: dict[TargetId, CodeObject] = {}
    for bundle in bundles:
        for target, entry in bundle.code_objects.items():
            by_target.setdefault(target, (bundle, entry))
    # In the order of the builds, so that one more build does not move the code of the others.
    code += by_target.values()
    parts = list(dict.fromkeys([first, *(bundle for bundle, _ in code)]))
    if len(parts) == 1:
        return first
    envelopes = [part.envelope for part in parts if part.envelope]
    if not envelopes:
        plain = write_bundle([(entry.id, bundle.stored(entry)) for bundle, entry in code])
        return read_bundle(plain, first.place)
    starts, size = {}, 0
    for part in parts:
        starts[part] = size
        size += part.envelope.raw_size if part.envelope else part.data.size
    entries = tuple(
        Entry(entry.id, starts[part] + entry.offset, entry.size) for part, entry in code
    )
    data, window = (
        Joined(part.data for part in parts),
        max(envelope.window for envelope in envelopes),
    )
    envelope = _Series(envelopes[0].form, data, data.size, size, b"", window, tuple(parts))
    return Bundle(first.place, data, entries, envelope)


@dataclass(frozen=True, slots=True)
class _Series(Envelope):
    """Several bundles, decoded one after the other. kpack can read this, but no runtime could."""

    parts: tuple[Bundle, ...]

    @property
    def memory(self) -> int:
        return max(part.envelope.memory for part in self.parts if part.envelope)

    def decode(self, buffers: Buffers) -> Iterator[Chunk]:
        for part in self.parts:
            with located(part.place):
                yield from part.envelope.decode(buffers) if part.envelope else part.data.chunks()
