"""Estimate how much smaller `--compress` would make a thinned wheel."""

from collections.abc import Iterable

from kpack.formats.compressed import ZSTD, CompressionForm, write_envelope
from kpack.io.data import Data, Joined, Zeros
from kpack.io.streams import Chunk
from kpack.io.workers import Workers
from kpack.loaders.compression import compression_warnings
from kpack.thinning.plan import ThinPlan
from kpack.wheels.compression import EFFORTS, deflate_piece

_WORTH_SAYING = 0.1
_SAMPLES, _SAMPLE_BYTES = 16, 512 * 1024


def estimate_with_compress(plan: ThinPlan, size: int, workers: Workers) -> int | None:
    """Estimate the wheel's size with `--compress`. Return None unless it saves a tenth of `size`.

    zstd finds repetition across megabytes of a bundle, and the wheel's deflate only within 32 KiB.
    """
    if plan.compress:
        return None
    bundles: list[Data] = []
    for name, binary in plan.inventory.fat_libraries.items():
        if any(one.serious for one in compression_warnings(name, binary, plan.inventory.runtimes)):
            return None
        for bundle in binary.bundles.values():
            if not bundle.envelope and not binary.obstacle:
                entries = plan.binaries.get(name, {}).get(bundle, bundle.entries)
                bundles.append(Joined([bundle.stored(entry) for entry in entries]))
    code = Joined(bundles)
    if code.size < size * _WORTH_SAYING:
        return None
    deflated = _deflated_size(code)
    if deflated < size * _WORTH_SAYING:
        return None
    workers.begin("trying --compress", code.size)

    def zstd_size(number: int) -> int:
        workers.advance(bundles[number].size)
        level = EFFORTS["default"].zstd
        return write_envelope(bundles[number], CompressionForm(3, ZSTD), level, _measured).size

    sizes = workers.map(zstd_size, range(len(bundles)), lambda number: bundles[number].size)
    saving = deflated - sum(sizes.values())
    return round(size - saving) if size * _WORTH_SAYING <= saving < size else None


def _measured(chunks: Iterable[Chunk]) -> Data:
    return Zeros(sum(map(len, chunks)))


def _deflated_size(code: Data) -> float:
    """Estimate the deflated size of `code` from evenly spaced samples."""
    distance = max(code.size // _SAMPLES, _SAMPLE_BYTES)
    samples = [
        code.slice(offset, min(_SAMPLE_BYTES, code.size - offset))
        for offset in range(0, code.size, distance)
    ]
    deflated = sum(deflate_piece(one, EFFORTS["default"].large_files).size for one in samples)
    return code.size * deflated / sum(one.size for one in samples)
