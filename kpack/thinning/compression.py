"""Estimate how much `--compress` would save."""

from collections.abc import Sequence

from kpack.io.data import Joined
from kpack.io.session import Session
from kpack.io.workers import Workers
from kpack.loaders.compression import compression_support
from kpack.release.sampling import PIECE_BYTES, compressed_sizes, deflated_size
from kpack.thinning.needs import KeptEntries
from kpack.thinning.plan import ThinPlan

_WORTH_SAYING = 0.1
_SAMPLES = 32


def saving_with_compress(
    plans: Sequence[ThinPlan], size: int, workers: Workers, in_wheel: bool = False
) -> int:
    """Estimate what `--compress` would save of the plans' files, which take `size` bytes.

    It saves even `in_wheel`: zstd finds repetition across megabytes, and deflate within 32 KiB.
    """
    kept = _left_plain(plans)
    code = Joined(bundle.stored(entry) for bundle, entries in kept.items() for entry in entries)
    now, least = float(code.size), max(size * _WORTH_SAYING, 1)
    if in_wheel and now >= least:
        starts = range(0, code.size, PIECE_BYTES)
        pieces = [code.slice(start, min(PIECE_BYTES, code.size - start)) for start in starts]
        now = deflated_size({piece: piece.size for piece in pieces})
    if now < least:
        return 0
    weights = {}
    for bundle, entries in kept.items():
        offer = bundle.code_objects.items()
        own = {target: entry.size for target, entry in offer if entry.size and entry in entries}
        if own:
            weights[bundle] = own
    everything = frozenset(target.processor for own in weights.values() for target in own)
    with plans[0].options.resources.scratch() as scratch:
        sizes = compressed_sizes(weights, [everything], Session(workers, scratch), _SAMPLES)
    return round(now - sizes[everything])


def is_worth_saying(saving: int, size: int) -> bool:
    """Whether `saving` is at least a tenth of `size`."""
    return size * _WORTH_SAYING <= saving < size


def _left_plain(plans: Sequence[ThinPlan]) -> KeptEntries:
    """Return what stays of each bundle that `--compress` would compress, where it is allowed."""
    kept = {}
    for plan in plans:
        libraries = plan.inventory.fat_libraries
        supports = (compression_support(binary, plan.inventory) for binary in libraries.values())
        is_ruled_out = any(support.is_ruled_out for support in supports)
        if plan.options.compress or not plan.gpus or is_ruled_out:
            continue
        for name, bundle, entries in plan.staying_entries():
            if not bundle.envelope and not libraries[name].obstacle:
                kept[bundle] = entries
    return kept
