"""Estimate how much `--compress` would save."""

from collections.abc import Iterable, Mapping, Sequence

from kpack.formats.compressed import WIDELY_READ, write_envelope
from kpack.io.data import Data, Joined, Zeros
from kpack.io.streams import Chunk
from kpack.io.workers import Workers
from kpack.limits import MIB
from kpack.loaders.compression import compression_support
from kpack.scan.inventory import Inventory
from kpack.thinning.needs import KeptEntries
from kpack.thinning.plan import ThinPlan
from kpack.wheels.compression import EFFORTS, deflate_piece

_WORTH_SAYING = 0.1
_DEFLATE_SAMPLES, _DEFLATE_SAMPLE_BYTES = 16, 512 * 1024
# Up to this much code is all tried. Of more, some whole bundles are: their GPUs' code is alike.
_ALL_TRIED_BYTES, _ZSTD_SAMPLES = 64 * MIB, 32


def wheel_saving_with_compress(plan: ThinPlan, size: int, workers: Workers) -> int:
    """Estimate what `--compress` would save of the plan's files, which deflate to `size` bytes.

    zstd finds repetition across megabytes of a bundle, and the wheel's deflate only within 32 KiB.
    """
    bundles = _left_plain(plan)
    code, least = Joined(bundles), max(size * _WORTH_SAYING, 1)
    if code.size < least or (deflated := _deflated_size(code)) < least:
        return 0
    return round(deflated - compressed_size(bundles, workers))


def size_after(saving: int, size: int) -> int | None:
    """Return what is left of `size`, or None unless the saving is at least a tenth of it."""
    return size - saving if size * _WORTH_SAYING <= saving < size else None


def disk_saving_with_compress(plans: Iterable[ThinPlan], size: int, workers: Workers) -> int | None:
    """Estimate the disk space that `--compress` would save. None unless it is a tenth of `size`."""
    bundles = [bundle for plan in plans for bundle in _left_plain(plan)]
    plain = sum(bundle.size for bundle in bundles)
    if not plain or plain < size * _WORTH_SAYING:
        return None
    saving = plain - compressed_size(bundles, workers)
    return round(saving) if size * _WORTH_SAYING <= saving < size else None


def _left_plain(plan: ThinPlan) -> list[Data]:
    return [] if plan.compress or not plan.gpus else compressible(plan.inventory, plan.binaries)


def compressible(inventory: Inventory[object], kept: Mapping[str, KeptEntries]) -> list[Data]:
    """Return the code of each bundle that `--compress` would compress; none if it would refuse.

    `kept` has the entries that stay in those bundles that thinning changes, by binary.
    """
    bundles: list[Data] = []
    for name, binary in inventory.fat_libraries.items():
        if compression_support(binary, inventory).is_ruled_out:
            return []
        for bundle in binary.bundles.values():
            if not bundle.envelope and not binary.obstacle:
                entries = kept.get(name, {}).get(bundle, bundle.entries)
                bundles.append(Joined([bundle.stored(entry) for entry in entries]))
    return [bundle for bundle in bundles if bundle.size]


def compressed_size(bundles: Sequence[Data], workers: Workers) -> float:
    """Estimate the size of `bundles` once each is compressed."""
    shares = _sample(bundles)
    workers.begin("trying --compress", sum(bundle.size for bundle in shares))

    def ratio(bundle: Data) -> float:
        workers.advance(bundle.size)
        level = EFFORTS["default"].zstd
        return write_envelope(bundle, WIDELY_READ, level, _measured).size / bundle.size

    ratios = workers.map(ratio, shares, lambda bundle: bundle.size)
    return sum(ratios[bundle] * share for bundle, share in shares.items())


def _sample(bundles: Sequence[Data]) -> dict[Data, float]:
    """Pick bundles at even intervals of their bytes. Map each to the bytes that it stands for."""
    total = sum(bundle.size for bundle in bundles)
    if total <= _ALL_TRIED_BYTES:
        return {bundle: bundle.size for bundle in bundles}
    shares: dict[Data, float] = {}
    distance = total / _ZSTD_SAMPLES
    ahead = distance / 2
    for bundle in bundles:
        hits, ahead = divmod(ahead - bundle.size, distance)
        if hits:
            shares[bundle.slice(0, min(bundle.size, _ALL_TRIED_BYTES))] = -hits * distance
    return shares


def _measured(chunks: Iterable[Chunk]) -> Data:
    return Zeros(sum(map(len, chunks)))


def _deflated_size(code: Data) -> float:
    """Estimate the deflated size of `code` from evenly spaced samples."""
    distance = max(code.size // _DEFLATE_SAMPLES, _DEFLATE_SAMPLE_BYTES)
    samples = [
        code.slice(offset, min(_DEFLATE_SAMPLE_BYTES, code.size - offset))
        for offset in range(0, code.size, distance)
    ]
    deflated = sum(deflate_piece(one, EFFORTS["default"].large_files).size for one in samples)
    return code.size * deflated / sum(one.size for one in samples)
