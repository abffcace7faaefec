"""Estimate each GPU's download after `split` or `thin`, without writing anything."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from kpack.binary.fatbin import FatBinary
from kpack.commands.inspect.contents import Contents
from kpack.commands.inspect.download import Shares, archived_size, by_processor, packed_size
from kpack.commands.inspect.results import Estimate
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.formats.code_objects import CodeObject, map_code_objects
from kpack.formats.pack import compress_kernel
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.streams import Chunk
from kpack.io.workers import Workers
from kpack.loaders.compression import compression_support
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets
from kpack.splitting.family_sizes import FamilySizes, Packing
from kpack.wheels.compression import EFFORTS, deflate_piece
from kpack.wheels.deflate.inflation import Checkpoint
from kpack.wheels.reader import Wheel

# One code object in `_ONE_IN` is compressed as it would be in a pack, as a sample of the rest.
_ONE_IN, _FEWEST_SAMPLES, _MOST_SAMPLES = 8, 3, 12
# What a split adds: a device wheel's metadata, the switch, and the host's loader and new metadata.
_METADATA_BYTES = 27_000
_HOST_SAMPLES, _HOST_SAMPLE_BYTES = 8, 256 * 1024
# Host code that deflates to less than this fraction of its current size was weakly compressed.
_WEAK = 0.95


@dataclass(frozen=True)
class _Movable:
    """A bundle that `split` and `thin` can take apart.

    Attributes:
        shares: The bytes of the download that each of its code objects takes now.
        packed: The bytes that each would take in a pack.
        may_be_compressed: Whether its runtime reads compressed bundles, so packs can use them.
    """

    shares: Mapping[TargetId, float]
    packed: Mapping[TargetId, float]
    is_compressed: bool
    may_be_compressed: bool

    def change_by_split(self, picked: set[TargetId], is_input_weak: bool) -> float:
        """Return how `split` changes the download size for a GPU that needs `picked`."""
        if TargetId(SPIRV) in self.shares:
            return 0  # no pack can hold SPIR-V, so the bundle stays in the host
        if not self.may_be_compressed:
            return self.change_by_thin(picked, is_input_weak)
        return sum(self.packed[target] for target in picked) - sum(self.shares.values())

    def change_by_thin(self, picked: set[TargetId], is_input_weak: bool) -> float:
        """Return how `thin` changes the download size for a GPU that needs `picked`."""
        if self.is_compressed and len(picked) == len(self.shares):
            return 0
        # In a compressed bundle, the kept code can no longer be compressed against the rest.
        # In a weakly compressed wheel, the current size says little about the recompressed size.
        sizes = self.packed if self.is_compressed or is_input_weak else self.shares
        return sum(sizes[target] for target in picked) - sum(self.shares.values())


def estimate(
    wheel: Wheel, contents: Contents, shares: Shares, workers: Workers
) -> tuple[Estimate, ...]:
    """Return an estimate for each GPU that the wheel has code or database files for."""
    inventory = contents.inventory
    try:
        refuse_if_split(inventory)
        refuse_invalid_targets(inventory)
    except KpackError:
        return ()  # both commands would refuse the wheel
    libraries = {name: one for name, one in inventory.fat_libraries.items() if not one.obstacle}
    support = {name: compression_support(one, inventory) for name, one in libraries.items()}
    compressed = {name for name in libraries if support[name].is_safe}
    bundles = _movable_bundles(libraries, compressed, shares, workers)
    if not bundles and not inventory.databases:
        return ()
    host_saving = _host_saving(wheel, libraries, contents, shares)
    beyond_own_code = _beyond_own_code(wheel, inventory, compressed, workers)
    estimates = []
    for gpu in inventory.gpus:
        size = wheel.size
        for name, database in inventory.databases.items():
            if gpu not in database.gpus:
                size -= archived_size(wheel.members[name])
        split = size + _METADATA_BYTES - host_saving
        thin = size - host_saving
        for bundle in bundles:
            picked = inventory.registry.picks(gpu, bundle.shares)
            split += bundle.change_by_split(picked, is_input_weak=host_saving > 0)
            thin += bundle.change_by_thin(picked, is_input_weak=host_saving > 0)
        estimates.append(
            Estimate(
                gpu,
                split=round(split),
                thin=min(round(thin), wheel.size),
                default=round(split + beyond_own_code[gpu]),
            )
        )
    return tuple(estimates)


def _beyond_own_code(
    wheel: Wheel, inventory: Inventory[object], compressed: Collection[str], workers: Workers
) -> dict[str, float]:
    """Estimate what each GPU downloads of other GPUs' files, as `split` groups them by default."""
    packing = Packing(EFFORTS["default"].zstd, compressed)
    sizes, beyond = FamilySizes(wheel, inventory, inventory.gpus, packing, workers), {}
    for family in inventory.registry.children(None):
        is_divided = sizes.pays(family)
        for gpu, cost in sizes.costs(family).items():
            beyond[gpu] = max((cost.divided if is_divided else cost.whole) - cost.alone, 0)
    return beyond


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


def _movable_bundles(
    libraries: Mapping[str, FatBinary], safe: Collection[str], shares: Shares, workers: Workers
) -> list[_Movable]:
    bundles = []
    may_be_compressed: set[Bundle] = set()
    for name, binary in libraries.items():
        if name in safe:
            may_be_compressed.update(binary.bundles.values())
        for address, bundle in binary.bundles.items():
            if bundle.code_objects and not any(address in kept for kept in binary.pinned):
                bundles.append(bundle)
    plain = [bundle for bundle in bundles if not bundle.envelope]
    compressed = [bundle for bundle in bundles if bundle.envelope]

    movable = []
    for alike in (plain, compressed):
        factor = _pack_factor(_sample(alike, shares), shares, workers)
        for bundle in alike:
            now, packed = {}, {}
            for target, entry in bundle.code_objects.items():
                now[target] = shares.get((bundle, entry), 0)
                packed[target] = factor * now[target]
            movable.append(
                _Movable(now, packed, bool(bundle.envelope), bundle in may_be_compressed)
            )
    return movable


def _sample(bundles: list[Bundle], shares: Shares) -> list[CodeObject]:
    """Pick code objects at even intervals in the download. A large one may be picked twice."""
    code_objects = []
    for bundle in bundles:
        code_objects += [(bundle, entry) for entry in bundle.code_objects.values()]
    count = min(max(len(code_objects) // _ONE_IN, _FEWEST_SAMPLES), _MOST_SAMPLES)
    distance = sum(shares.get(code, 0) for code in code_objects) / count
    sample = []
    ahead = distance / 2
    for code in code_objects:
        ahead -= shares.get(code, 0)
        while ahead < 0:
            sample.append(code)
            ahead += distance
    return sample


def _pack_factor(sample: list[CodeObject], shares: Shares, workers: Workers) -> float:
    """Return the mean ratio of a sampled code object's size in a pack to that in the download."""
    if not sample:
        return 1

    def size_in_pack(chunks: Iterator[Chunk], size: int) -> int:
        return sum(map(len, compress_kernel(chunks, size, EFFORTS["default"].zstd)))

    workers.begin("sampling the GPU code", sum(entry.size for _, entry in set(sample)))
    sizes = map_code_objects(sample, size_in_pack, workers)
    return fmean(sizes[code] / shares[code] for code in sample)
