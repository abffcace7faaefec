"""Estimate each GPU's download after `split` or `thin`, without writing anything."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import cast

from kpack.binary.fatbin import FatBinary
from kpack.commands.inspect.contents import Contents
from kpack.commands.inspect.download import Shares, archived_size, by_processor, packed_size
from kpack.commands.inspect.results import Estimate
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.scratch import Scratch
from kpack.io.session import Session
from kpack.loaders.compression import compression_support
from kpack.loaders.native.databases import movable_databases
from kpack.release.layout import Processors, Rules, device_download, measure_and_plan
from kpack.release.sampling import compressed_sizes
from kpack.results import Layout
from kpack.scan.coverage import gpus_with_code
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets
from kpack.splitting.measuring import wheel_sizes
from kpack.splitting.plan import movable_code
from kpack.wheels.compression import EFFORTS, deflate_piece
from kpack.wheels.deflate.inflation import Checkpoint
from kpack.wheels.reader import Wheel

# What a split adds: a device wheel's metadata, the switch, and the host's loader and new metadata.
_METADATA_BYTES = 36_000
_HOST_SAMPLES, _HOST_SAMPLE_BYTES = 8, 256 * 1024
# Host code that deflates to less than this fraction of its current size was weakly compressed.
_WEAK = 0.95


class _Code:
    """The bundles that `split` and `thin` can take apart.

    Attributes:
        shares: For each bundle, the bytes of the download that each target's code takes now.
        safe: The bundles whose runtime reads compressed bundles.
    """

    def __init__(self, inventory: Inventory[Wheel], shares: Shares, session: Session) -> None:
        self._session = session
        self.shares: dict[Bundle, dict[TargetId, float]] = {}
        self.safe: set[Bundle] = set()
        for binary in _libraries(inventory).values():
            if compression_support(binary, inventory).is_safe:
                self.safe.update(binary.bundles.values())
            for address, bundle in binary.bundles.items():
                if bundle.code_objects and not any(address in kept for kept in binary.pinned):
                    offer = bundle.code_objects.items()
                    self.shares[bundle] = {t: shares.get((bundle, entry), 0) for t, entry in offer}
        self.processors = {target.processor for own in self.shares.values() for target in own}

    def now(self, bundles: Iterable[Bundle], processors: Collection[str]) -> float:
        shares = (pair for bundle in bundles for pair in self.shares[bundle].items())
        return sum(size for target, size in shares if target.processor in processors)

    def compressed(
        self, bundles: Iterable[Bundle], packs: Collection[Processors]
    ) -> dict[Processors, float]:
        weights = {bundle: self.shares[bundle] for bundle in bundles}
        return compressed_sizes(weights, packs, EFFORTS["default"].zstd, self._session)


def estimate(
    wheel: Wheel, contents: Contents, shares: Shares, session: Session
) -> tuple[tuple[Estimate, ...], int | None]:
    """Return each GPU's estimate, and the size after `thin --compress` if that is smaller."""
    inventory = replace(cast(Inventory[Wheel], contents.inventory), source=wheel)
    try:
        refuse_if_split(inventory)
        refuse_invalid_targets(inventory)
    except KpackError:
        return (), None  # both commands would refuse the wheel
    code = _Code(inventory, shares, session)
    if not code.shares and not inventory.databases:
        return (), None
    saving = _host_saving(wheel, _libraries(inventory), contents, shares)
    by_target, by_default, alone = _after_split(inventory, code, saving, session.scratch)
    estimates = tuple(
        Estimate(
            gpu,
            split=round(by_target[gpu]),
            thin=min(round(_after_thin(gpu, inventory, code, alone, saving)), wheel.size),
            default=round(by_default[gpu]),
        )
        for gpu in gpus_with_code(inventory)
    )
    return estimates, _after_compress(inventory, code)


def _libraries(inventory: Inventory[Wheel]) -> dict[str, FatBinary]:
    return {name: binary for name, binary in inventory.fat_libraries.items() if not binary.obstacle}


def _after_split(
    inventory: Inventory[Wheel], code: _Code, host_saving: float, scratch: Scratch
) -> tuple[dict[str, float], dict[str, float], dict[str, float]]:
    """Estimate each GPU's download with `--by target` and with no flag.

    Also return, for each processor, the ratio of its code's compressed size to its present size.
    """
    # No pack can hold SPIR-V, so such a bundle stays in the host.
    moving = [bundle for bundle in code.shares if TargetId(SPIRV) not in bundle.code_objects]
    packed = [bundle for bundle in moving if bundle in code.safe or host_saving]
    plain = [bundle for bundle in moving if bundle not in code.safe and not host_saving]

    def measure(packs: Collection[Processors]) -> dict[Processors, int]:
        sizes = code.compressed(packed, packs)
        return {pack: round(sizes[pack] + code.now(plain, pack)) for pack in packs}

    binaries, _ = movable_code(inventory, None)
    _, staying = movable_databases(inventory, (), scratch)
    leaving = {name: db for name, db in inventory.databases.items() if db.library not in staying}
    sizes = wheel_sizes(inventory, binaries, leaving, inventory.gpus)
    rules = Rules(inventory.registry)
    default, sizes = measure_and_plan(sizes, measure, rules, Layout())
    by_target, sizes = measure_and_plan(sizes, measure, replace(rules, by="target"), Layout())
    host = inventory.wheel.size + _METADATA_BYTES - host_saving
    host -= code.now(moving, code.processors) + sum(sizes.files.values())
    ratios = {
        name: sizes.of_pack(frozenset([name])) / (code.now(moving, [name]) or 1)
        for name in sizes.code
    }
    downloads = [
        {gpu: host + device_download(gpu, layout, sizes) for gpu in inventory.gpus}
        for layout in (by_target, default)
    ]
    return downloads[0], downloads[1], ratios


def _after_thin(
    gpu: str,
    inventory: Inventory[Wheel],
    code: _Code,
    ratios: Mapping[str, float],
    host_saving: float,
) -> float:
    size, registry = inventory.wheel.size - host_saving, inventory.registry
    kept = {gpu, registry.nodes[gpu].usual_override or gpu}
    for name, database in inventory.databases.items():
        if kept.isdisjoint(database.gpus):
            size -= archived_size(inventory.wheel.members[name])
    for bundle, shares in code.shares.items():
        picked = {target for name in kept for target in registry.picks(name, shares)}
        if len(picked) == len(shares) and bundle.envelope:
            continue
        size -= sum(shares.values())
        # In a compressed bundle, the kept code can no longer be compressed against the rest.
        # In a weakly compressed wheel, the present size says little about the new one.
        is_repacked = bundle.envelope or host_saving
        size += sum(shares[t] * (ratios.get(t.processor, 1) if is_repacked else 1) for t in picked)
    return size


def _after_compress(inventory: Inventory[Wheel], code: _Code) -> int | None:
    supports = (compression_support(lib, inventory) for lib in inventory.fat_libraries.values())
    if any(support.is_ruled_out for support in supports):
        return None
    plain, everything = [b for b in code.shares if not b.envelope], frozenset(code.processors)
    saving = code.now(plain, everything) - code.compressed(plain, [everything])[everything]
    return round(inventory.wheel.size - saving) if saving > 0 else None


def _host_saving(
    wheel: Wheel, libraries: Mapping[str, FatBinary], contents: Contents, shares: Shares
) -> float:
    """Estimate the bytes saved by recompressing the host code: 0 if it is well compressed."""
    if not libraries:
        return 0
    # The same tool compressed all the libraries, so sampling the largest is enough.
    largest = max(libraries, key=contents.sizes.__getitem__)
    factor = _deflate_factor(libraries[largest], contents.checkpoints[largest])
    host_size = 0
    for name, binary in libraries.items():
        host_size += wheel.members[name].stored.size - by_processor(binary, shares).total()
    return (1 - factor) * host_size


def _deflate_factor(binary: FatBinary, checkpoints: Sequence[Checkpoint]) -> float:
    """Estimate the ratio of the host code's recompressed size to its current compressed size."""
    data, code = binary.image.data, binary.code
    assert code is not None
    distance = max((data.size - code.size) // _HOST_SAMPLES, 1)
    length = min(distance, _HOST_SAMPLE_BYTES)
    deflated, now = 0, 0.0
    for start, end in ((0, code.offset), (code.offset + code.size, data.size)):
        for offset in range(start, end - length + 1, distance):
            deflated += deflate_piece(
                data.slice(offset, length), EFFORTS["default"].large_files
            ).size
            now += packed_size(checkpoints, offset, length)
    # Samples are too rough to show a small gain.
    return deflated / now if deflated < _WEAK * now else 1
