"""Estimate how much `--compress` would save."""

from collections.abc import Sequence

from kpack.formats.bundle import Bundle, Entry
from kpack.io.data import Data, Joined
from kpack.io.session import Session
from kpack.io.workers import Workers
from kpack.loaders.compression import compression_support
from kpack.release.sampling import compressed_sizes
from kpack.thinning.needs import KeptEntries
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import ThinPlan
from kpack.wheels.compression import EFFORTS, deflate_piece

_WORTH_SAYING = 0.1
_ZSTD_SAMPLES = 32
_DEFLATE_SAMPLES, _DEFLATE_SAMPLE_BYTES = 16, 512 * 1024


def wheel_saving_with_compress(plan: ThinPlan, size: int, workers: Workers) -> int:
    """Estimate what `--compress` would save of the plan's files, which deflate to `size` bytes.

    zstd finds repetition across megabytes of a bundle, and the wheel's deflate only within 32 KiB.
    """
    bundles = _left_plain([plan])
    code, least = _code(bundles), max(size * _WORTH_SAYING, 1)
    if code.size < least or (deflated := _deflated_size(code)) < least:
        return 0
    return round(deflated - _compressed_size(bundles, plan.options, workers))


def size_after(saving: int, size: int) -> int | None:
    """Return what is left of `size`, or None unless the saving is at least a tenth of it."""
    return size - saving if size * _WORTH_SAYING <= saving < size else None


def disk_saving_with_compress(plans: Sequence[ThinPlan], size: int, workers: Workers) -> int | None:
    """Estimate the disk space that `--compress` would save. None unless it is a tenth of `size`."""
    bundles = _left_plain(plans)
    plain = _code(bundles).size
    if not plain or plain < size * _WORTH_SAYING:
        return None
    saving = round(plain - _compressed_size(bundles, plans[0].options, workers))
    return saving if size_after(saving, size) else None


def _left_plain(plans: Sequence[ThinPlan]) -> KeptEntries:
    """Return what stays of each bundle that `--compress` would compress, where it is allowed."""
    kept: dict[Bundle, tuple[Entry, ...]] = {}
    for plan in plans:
        libraries = plan.inventory.fat_libraries
        supports = (compression_support(binary, plan.inventory) for binary in libraries.values())
        if plan.compress or not plan.gpus or any(support.is_ruled_out for support in supports):
            continue
        for name, binary in libraries.items():
            for bundle in binary.bundles.values():
                if not bundle.envelope and not binary.obstacle:
                    kept[bundle] = plan.binaries.get(name, {}).get(bundle, bundle.entries)
    return kept


def _code(bundles: KeptEntries) -> Data:
    return Joined(bundle.stored(entry) for bundle, entries in bundles.items() for entry in entries)


def _compressed_size(bundles: KeptEntries, options: ThinOptions, workers: Workers) -> float:
    weights = {}
    for bundle, kept in bundles.items():
        offer = bundle.code_objects.items()
        if sizes := {target: entry.size for target, entry in offer if entry.size and entry in kept}:
            weights[bundle] = sizes
    processors = frozenset(target.processor for sizes in weights.values() for target in sizes)
    with options.resources.scratch() as scratch:
        level, session = EFFORTS["default"].zstd, Session(workers, scratch)
        return compressed_sizes(weights, [processors], level, session, _ZSTD_SAMPLES)[processors]


def _deflated_size(code: Data) -> float:
    """Estimate the deflated size of `code` from evenly spaced samples."""
    distance = max(code.size // _DEFLATE_SAMPLES, _DEFLATE_SAMPLE_BYTES)
    samples = [
        code.slice(offset, min(_DEFLATE_SAMPLE_BYTES, code.size - offset))
        for offset in range(0, code.size, distance)
    ]
    deflated = sum(deflate_piece(sample, EFFORTS["default"].large_files).size for sample in samples)
    return code.size * deflated / sum(sample.size for sample in samples)
