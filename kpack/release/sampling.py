"""Estimate what GPU code compresses to, by compressing some whole bundles as a split would."""

from collections import Counter
from collections.abc import Collection, Mapping

from kpack.formats.bundle import Bundle
from kpack.gpus.target_id import TargetId
from kpack.io.session import Session
from kpack.limits import MIB
from kpack.loaders.native.bundles import BundlePart, store_bundles

# Up to this much code is all compressed, which gives exact sizes.
_ALL_TRIED_BYTES = 32 * MIB
# A bundle can only be decoded whole, which takes too long for a larger one.
_LARGEST_TRIED_BYTES = 192 * MIB

# For each bundle and each of its targets, a size that the compressed size is likely to follow.
Weights = Mapping[Bundle, Mapping[TargetId, float]]


def compressed_sizes(
    weights: Weights,
    packs: Collection[frozenset[str]],
    level: int,
    session: Session,
    samples: int = 8,
) -> dict[frozenset[str], float]:
    """Estimate the bytes of each set of processors' code, if that is compressed together."""

    def weight(bundle: Bundle, pack: frozenset[str]) -> float:
        return sum(size for target, size in weights[bundle].items() if target.processor in pack)

    sample = _sample(weights, samples)
    parts: dict[tuple[Bundle, frozenset[str]], BundlePart] = {}
    for bundle in sample:
        for pack in packs:
            offer = bundle.code_objects.items()
            if entries := tuple(entry for target, entry in offer if target.processor in pack):
                parts[bundle, pack] = (bundle, entries, level)
    size = sum(entry.size for _, entries, _ in parts.values() for entry in entries)
    session.workers.begin("sampling the GPU code", size)
    stored = store_bundles(list(parts.values()), session.workers, session.scratch)

    sizes = {}
    for pack in packs:
        tried = [bundle for bundle in sample if (bundle, pack) in parts]
        before = sum(sample[bundle] * weight(bundle, pack) for bundle in tried)
        after = sum(sample[bundle] * stored[parts[bundle, pack]].body.size for bundle in tried)
        total = sum(weight(bundle, pack) for bundle in weights)
        sizes[pack] = total * after / before if before else total
    return sizes


def _sample(weights: Weights, samples: int) -> dict[Bundle, float]:
    """Pick bundles at even intervals of their weight. Map each to how many it stands for."""
    unpacked = {bundle: sum(entry.size for entry in bundle.entries) for bundle in weights}
    if sum(unpacked.values()) <= _ALL_TRIED_BYTES:
        return dict.fromkeys(weights, 1)
    totals = {
        bundle: sum(own.values())
        for bundle, own in weights.items()
        if unpacked[bundle] <= _LARGEST_TRIED_BYTES
    }
    distance, hits = sum(totals.values()) / samples, Counter[Bundle]()
    ahead = distance / 2
    for bundle, total in totals.items():
        ahead -= total
        while ahead < 0:
            hits[bundle] += 1
            ahead += distance
    return {bundle: count * distance / totals[bundle] for bundle, count in hits.items()}
