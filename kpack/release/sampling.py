"""Estimate a compressed size: compress a sample of the data, and scale the result up.

Each item has a weight: a size that its compressed size is likely to follow.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import TypeVar

from kpack.formats.bundle import Bundle
from kpack.gpus.target_id import TargetId
from kpack.io.data import Data
from kpack.io.session import Session
from kpack.limits import MIB
from kpack.loaders.native.bundles import store_bundles
from kpack.wheels.compression import EFFORTS, deflate_piece

T = TypeVar("T")

# Data is cut into pieces of this size for `deflated_size`. Shorter ones deflate much worse.
PIECE_BYTES = 512 * 1024
_PIECES_TRIED = 16
# Up to this much code is all compressed, which gives exact sizes.
_ALL_TRIED_BYTES = 32 * MIB
# A bundle can only be decoded whole, which takes too long for a larger one.
_LARGEST_TRIED_BYTES = 192 * MIB
_LEVELS = EFFORTS["default"]


def compressed_sizes(
    weights: Mapping[Bundle, Mapping[TargetId, float]],
    packs: Collection[frozenset[str]],
    session: Session,
    samples: int,
) -> dict[frozenset[str], float]:
    """Estimate the bytes of each set of processors' code, if zstd compresses that together."""
    unpacked = {bundle: sum(entry.size for entry in bundle.entries) for bundle in weights}
    sample = dict.fromkeys(weights, 1.0)
    if sum(unpacked.values()) > _ALL_TRIED_BYTES:
        small = [bundle for bundle in weights if unpacked[bundle] <= _LARGEST_TRIED_BYTES]
        sample = _sample({bundle: sum(weights[bundle].values()) for bundle in small}, samples)

    parts = {}
    for bundle in sample:
        for pack in packs:
            offer = bundle.code_objects.items()
            if entries := tuple(entry for target, entry in offer if target.processor in pack):
                parts[bundle, pack] = (bundle, entries, _LEVELS.zstd)
    size = sum(entry.size for _, entries, _ in parts.values() for entry in entries)
    session.workers.begin("sampling the GPU code", size)
    stored = store_bundles(list(parts.values()), session.workers, session.scratch)

    sizes = {}
    for pack in packs:
        in_pack, measured = {}, {}
        for bundle, own in weights.items():
            in_pack[bundle] = sum(size for target, size in own.items() if target.processor in pack)
            if (bundle, pack) in parts:
                measured[bundle] = stored[parts[bundle, pack]].body.size
        sizes[pack] = _scaled_up(measured, sample, in_pack)
    return sizes


def deflated_size(weights: Mapping[Data, float]) -> float:
    """Estimate the bytes that these pieces of data take in a wheel."""
    is_short = len(weights) <= _PIECES_TRIED
    sample = dict.fromkeys(weights, 1.0) if is_short else _sample(weights, _PIECES_TRIED)
    measured = {piece: deflate_piece(piece, _LEVELS.large_files).size for piece in sample}
    return _scaled_up(measured, sample, weights)


def _sample(weights: Mapping[T, float], samples: int) -> dict[T, float]:
    """Pick items at even intervals of their weight. Map each to how many it stands for."""
    distance, hits = sum(weights.values()) / samples, Counter[T]()
    ahead = distance / 2
    for item, weight in weights.items():
        ahead -= weight
        while ahead < 0:
            hits[item] += 1
            ahead += distance
    return {item: count * distance / weights[item] for item, count in hits.items()}


def _scaled_up(
    measured: Mapping[T, int], sample: Mapping[T, float], weights: Mapping[T, float]
) -> float:
    """Estimate the size of all items, from the `measured` sizes of those in `sample`."""
    before = sum(sample[item] * weights[item] for item in measured)
    after = sum(sample[item] * size for item, size in measured.items())
    total = sum(weights.values())
    return total * after / before if before else total
