"""Estimate a wheel's size after `thin --gpus all --compress`."""

from kpack.commands.inspect.contents import Contents
from kpack.commands.inspect.download import Shares
from kpack.io.workers import Workers
from kpack.thinning.compression import compressed_size, compressible
from kpack.wheels.reader import Wheel


def size_with_compress(
    wheel: Wheel, contents: Contents, shares: Shares, workers: Workers
) -> int | None:
    """Return None if there is nothing to compress, or the wheel would not get smaller."""
    bundles = compressible(contents.inventory, kept={})
    if not bundles:
        return None
    now = 0.0
    for binary in contents.inventory.fat_libraries.values():
        for bundle in binary.bundles.values():
            if not bundle.envelope and not binary.obstacle:
                now += sum(shares.get((bundle, entry), 0) for entry in bundle.entries)
    saving = now - compressed_size(bundles, workers)
    return round(wheel.size - saving) if saving > 0 else None
