"""Estimate each GPU's download after `split` or `thin`, without writing anything."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from kpack.commands.inspect.contents import Contents
from kpack.commands.inspect.download import Shares, archived_size, by_processor, packed_size
from kpack.commands.inspect.examine import FileCode
from kpack.commands.inspect.results import Estimate
from kpack.formats.bundle import Bundle
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.session import Session
from kpack.loaders.compression import compression_support
from kpack.loaders.native.databases import movable_databases
from kpack.release.layout import Processors, Rules, device_download, measure_and_plan
from kpack.release.sampling import PIECE_BYTES, compressed_sizes, deflated_size
from kpack.results import Layout
from kpack.scan.coverage import gpus_with_code
from kpack.scan.refusals import Refusals
from kpack.splitting.measuring import wheel_sizes
from kpack.splitting.plan import movable_code
from kpack.wheels.reader import Wheel

# What a split adds: a device wheel's metadata, the switch, and the host's loader and new metadata.
_METADATA_BYTES = 36_000
_SAMPLES = 8
# Host code that deflates to less than this fraction of its current size was weakly compressed.
_WEAK = 0.95


def estimate(
    contents: Contents[Wheel], shares: Shares, session: Session
) -> tuple[tuple[Estimate, ...], int | None]:
    """Return each GPU's estimate, and the size after `thin --compress` if that is smaller."""
    inventory = contents.inventory
    if not Refusals(inventory.registry).accepts(inventory):
        return (), None  # both commands would refuse the wheel
    estimator = _Estimator(contents, shares, session)
    if not estimator.shares and not inventory.databases:
        return (), None
    return estimator.for_each_gpu(), estimator.after_compress()


class _Estimator:
    """Estimates what `split` and `thin` would make of one wheel.

    Attributes:
        shares: Those of the bundles that the two commands can take apart.
    """

    def __init__(self, contents: Contents[Wheel], shares: Shares, session: Session) -> None:
        self._inventory, self._session = contents.inventory, session
        self.shares: dict[Bundle, Mapping[TargetId, float]] = {}
        self._packed: set[Bundle] = set()  # the bundles that a split would compress
        libraries = self._inventory.fat_libraries
        libraries = {name: binary for name, binary in libraries.items() if not binary.obstacle}
        self._host_saving = _host_saving([contents.examined[name] for name in libraries])
        for binary in libraries.values():
            # In a weakly compressed wheel, the present size says little about the new one.
            if self._host_saving or compression_support(binary, self._inventory).is_safe:
                self._packed.update(binary.bundles.values())
            for address, bundle in binary.bundles.items():
                if bundle.code_objects and not any(address in kept for kept in binary.pinned):
                    self.shares[bundle] = shares[bundle]

    def for_each_gpu(self) -> tuple[Estimate, ...]:
        """Plan a split as `split` does, with and without `--by target`, and then each thinning."""
        inventory, wheel = self._inventory, self._inventory.wheel
        # No pack can hold SPIR-V, so such a bundle stays in the host.
        moving = [bundle for bundle in self.shares if TargetId(SPIRV) not in bundle.code_objects]
        now = by_processor(moving, self.shares)
        plain = by_processor((b for b in moving if b not in self._packed), self.shares)
        weights = {bundle: self.shares[bundle] for bundle in moving if bundle in self._packed}

        def measure(packs: Collection[Processors]) -> dict[Processors, int]:
            sizes = compressed_sizes(weights, packs, self._session, _SAMPLES)
            return {p: round(sizes[p] + sum(plain.get(name, 0) for name in p)) for p in packs}

        binaries, _ = movable_code(inventory, None)
        _, staying = movable_databases(inventory, (), self._session.scratch)
        leaving = {
            name: db for name, db in inventory.databases.items() if db.library not in staying
        }
        sizes = wheel_sizes(inventory, binaries, leaving, inventory.gpus)
        rules = Rules(inventory.registry)
        default, sizes = measure_and_plan(sizes, measure, rules, Layout())
        by_target, sizes = measure_and_plan(sizes, measure, replace(rules, by="target"), Layout())
        host = wheel.size + _METADATA_BYTES - self._host_saving
        host -= sum(now.values()) + sum(sizes.files.values())
        ratios = {
            name: sizes.of_pack(frozenset([name])) / (now.get(name) or 1) for name in sizes.code
        }
        return tuple(
            Estimate(
                gpu,
                split=round(host + device_download(gpu, by_target, sizes)),
                thin=min(round(self._after_thin(gpu, ratios)), wheel.size),
                default=round(host + device_download(gpu, default, sizes)),
            )
            for gpu in gpus_with_code(inventory)
        )

    def _after_thin(self, gpu: str, ratios: Mapping[str, float]) -> float:
        """`ratios` compare each processor's code, compressed by itself, with its present size."""
        wheel, registry = self._inventory.wheel, self._inventory.registry
        size = wheel.size - self._host_saving
        kept = {gpu, registry.nodes[gpu].usual_override or gpu}
        for name, database in self._inventory.databases.items():
            if kept.isdisjoint(database.gpus):
                size -= archived_size(wheel.members[name])
        for bundle, shares in self.shares.items():
            picked = {target for name in kept for target in registry.picks(name, shares)}
            if len(picked) == len(shares) and bundle.envelope:
                continue
            size -= sum(shares.values())
            # In a compressed bundle, the kept code can no longer be compressed against the rest.
            is_repacked = bundle.envelope or self._host_saving
            for target in picked:
                size += shares[target] * (ratios.get(target.processor, 1) if is_repacked else 1)
        return size

    def after_compress(self) -> int | None:
        """Estimate the size after `thin --gpus all --compress`, if that is smaller."""
        inventory = self._inventory
        supports = (compression_support(lib, inventory) for lib in inventory.fat_libraries.values())
        if any(support.is_ruled_out for support in supports):
            return None
        plain = {bundle: shares for bundle, shares in self.shares.items() if not bundle.envelope}
        now = by_processor(plain, plain)
        sizes = compressed_sizes(plain, [frozenset(now)], self._session, _SAMPLES)
        saving = sum(now.values()) - sum(sizes.values())
        return round(inventory.wheel.size - saving) if saving > 0 else None


def _host_saving(libraries: Iterable[FileCode]) -> float:
    """Estimate the bytes saved by recompressing the host code: 0 if it is well compressed."""
    pieces = {}
    for binary, _, checkpoints in libraries:
        assert binary and binary.code
        data, code = binary.image.data, binary.code
        for start, end in ((0, code.offset), (code.offset + code.size, data.size)):
            for offset in range(start, end, PIECE_BYTES):
                size = min(PIECE_BYTES, end - offset)
                pieces[data.slice(offset, size)] = packed_size(checkpoints, offset, size)
    now, deflated = sum(pieces.values()), deflated_size(pieces)
    # Samples are too rough to show a small gain.
    return now - deflated if deflated < _WEAK * now else 0
