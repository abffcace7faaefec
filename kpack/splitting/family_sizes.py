"""Estimate whether dividing a family pays, before its code is packed.

`split` and `inspect` both ask here, so they agree. The estimate starts from what the code takes in
the fat wheel, and corrects that by compressing a few bundles as they would be in packs.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary
from kpack.formats.bundle import Bundle, Entry
from kpack.formats.compressed import USUAL_WINDOW_LOG, code_compressor
from kpack.gpus.division import Division
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.buffers import Buffers
from kpack.io.data import Joined
from kpack.io.streams import Chunk
from kpack.io.workers import Workers
from kpack.limits import MIB
from kpack.scan.inventory import Inventory
from kpack.wheels.compression import deflate_piece
from kpack.wheels.reader import Wheel

# More projects on the index are worth it if they cut a GPU's download by more than both of these.
WORTHWHILE_BYTES, WORTHWHILE_SHARE = 10_000_000, 0.1
_SAMPLES = 4
_SAMPLE_BYTES = 12 * MIB
_SLICES, _SLICE_BYTES, _QUICK_LEVEL = 24, 32 * 1024, 4
# A compressed bundle can only be decoded whole, which is too slow for a larger one.
_LARGEST_DECODED = 96 * MIB
# The members' headers in a ZIP archive, without their names.
_HEADER_BYTES = 76


class Packing(NamedTuple):
    """How code will be stored in packs.

    Attributes:
        level: The zstd level, or 0 for none.
        compressed: The libraries whose packs may be compressed.
        is_by_object: Whether each code object is compressed by itself, whatever the library, and
            each processor has its own pack. AMD's format is like that.
    """

    level: int
    compressed: Collection[str]
    is_by_object: bool = False


class Cost(NamedTuple):
    """The estimated bytes of one GPU's device wheels.

    Attributes:
        whole: If its family has one wheel.
        divided: If its family is divided.
        alone: With `--by target`.
    """

    whole: float
    divided: float
    alone: float


class _Code(NamedTuple):
    """A family's part of one bundle. `rate` turns its sizes into bytes of a wheel without packs."""

    bundle: Bundle
    entries: Mapping[str, Sequence[Entry]]  # by processor
    rate: float
    is_compressible: bool

    def size(self, processors: Collection[str]) -> float:
        spans = {one[1:] for key in processors for one in self.entries.get(key, ())}
        return self.rate * sum(size for _, size in spans)


class FamilySizes:
    """The sizes of the device wheels that `gpus` would get from a fat wheel."""

    def __init__(
        self,
        wheel: Wheel,
        inventory: Inventory[object],
        gpus: Sequence[str],
        packing: Packing,
        workers: Workers,
    ) -> None:
        self._registry, self._packing, self._workers = inventory.registry, packing, workers
        self._gpus, self._targets = gpus, inventory.targets
        self._databases: Counter[tuple[str, ...]] = Counter()
        for name, database in inventory.databases.items():
            size = wheel.members[name].stored.size + _HEADER_BYTES + 2 * len(name)
            self._databases[tuple(database.gpus)] += size
        self._code: list[_Code] = []
        self._host = float(wheel.size - self._databases.total())
        for name, binary in inventory.fat_libraries.items():
            own, member = list(self._read(name, binary)), wheel.members[name]
            self._code += own
            taken = sum(code.size(code.entries) for code in own)
            if member.stored.size >= member.size:  # the wheel holds it uncompressed
                taken = sum(code.bundle.data.size for code in own)
            self._host -= min(taken, member.stored.size)
        self.costs = cache(self._sampled_costs)

    def _read(self, name: str, binary: FatBinary) -> Iterator[_Code]:
        # A bundle with SPIR-V stays in the host.
        bundles = [
            one for one in binary.bundles.values() if TargetId(SPIRV) not in one.code_objects
        ]
        may_compress = self._packing.is_by_object or name in self._packing.compressed
        plain_rate = _deflate_rate([one for one in bundles if not one.envelope])
        for bundle in () if binary.obstacle else bundles:
            entries: dict[str, list[Entry]] = {}
            for target, entry in bundle.code_objects.items():
                entries.setdefault(target.processor, []).append(entry)
            rate = bundle.data.size / bundle.envelope.raw_size if bundle.envelope else plain_rate
            yield _Code(bundle, entries, rate, may_compress and self._packing.level > 0)

    def pays(self, family: str) -> bool:
        """Whether dividing `family` makes the download of one of its GPUs clearly smaller."""
        # Compressing GPUs apart can double what they took in one compressed bundle, but hardly
        # more. Other code takes no more in a pack than it did in the wheel.
        margin = 2 if any(code.bundle.envelope for code in self._code) else 1
        if not self._any_gains(self._costs(family, {}), margin):
            return False
        databases_alone = self._costs(family, {}, with_code=False)
        most = max(cost.whole for cost in self._costs(family, {}).values())
        if self._any_gains(databases_alone, others=most):
            return True
        return self._any_gains(self.costs(family))

    def _any_gains(self, costs: Mapping[str, Cost], margin: int = 1, others: float = 0) -> bool:
        for whole, divided, _ in costs.values():
            least = max(WORTHWHILE_BYTES, (self._host + others + whole) * WORTHWHILE_SHARE)
            if (whole - divided) * margin > least:
                return True
        return False

    def _sampled_costs(self, family: str) -> dict[str, Cost]:
        """Return the cost for each GPU of `family`."""
        packs = {pack for own in self._packs(family).values() for plan in own for pack in plan}
        everything = {processor for pack in packs for processor in pack}
        sample = self._sample(everything)
        ratios = self._workers.map(
            lambda n: self._ratios(sample[n], packs), range(len(sample)), lambda _: _SAMPLE_BYTES
        )
        factors = {}
        for pack in packs:
            if found := [one[pack] for one in ratios.values() if pack in one]:
                factors[pack] = fmean(found)
        return self._costs(family, factors)

    def _costs(
        self, family: str, factors: Mapping[frozenset[str], float], with_code: bool = True
    ) -> dict[str, Cost]:
        @cache
        def pack_size(pack: frozenset[str]) -> float:
            factor = factors.get(pack, 1)
            return sum(
                one.size(pack) * (factor if one.is_compressible else 1) for one in self._code
            )

        def databases(gpus: Collection[str]) -> int:
            return sum(size for users, size in self._databases.items() if set(users) & set(gpus))

        packs, costs = self._packs(family), {}
        for gpu, plans in packs.items():
            whole, divided, alone = (sum(map(pack_size, one)) if with_code else 0 for one in plans)
            own = databases([gpu])
            costs[gpu] = Cost(whole + databases(packs), divided + own, alone + own)
        return costs

    def _packs(self, family: str) -> dict[str, list[set[frozenset[str]]]]:
        """For each GPU of `family`, and each way in `Cost`, list the processors of its packs."""
        registry = self._registry
        present = {target.processor for target in self._targets}
        needs = {
            gpu: present & {gpu, registry.nodes[gpu].generic}
            for gpu in registry.members(family)
            if gpu in self._gpus
        }
        kept = set[str]().union(*needs.values())
        whole, alone = (Division.at_level(level, registry) for level in ("family", "target"))
        divided = whole.dividing_families([family], registry)

        def packs(processors: Collection[str], division: Division) -> set[frozenset[str]]:
            division = alone if self._packing.is_by_object else division
            groups = {one: division.pack_group(one, kept, registry) for one in kept}
            wanted = {groups[one] for one in processors}
            return {frozenset(one for one in kept if groups[one] == group) for group in wanted}

        return {
            gpu: [packs(kept, whole), packs(own, divided), packs(own, alone)]
            for gpu, own in needs.items()
        }

    def _sample(self, processors: Collection[str]) -> list[_Code]:
        """Pick bundles at even intervals in the download. A large one may be picked twice."""
        sized = [(one, one.size(processors)) for one in self._code if one.is_compressible]
        distance = sum(size for _, size in sized) / _SAMPLES
        sample, ahead = [], distance / 2
        for code, size in sized:
            ahead -= size
            while ahead < 0:
                sample.append(code)
                ahead += distance
        return sample

    def _ratios(
        self, code: _Code, packs: Collection[frozenset[str]]
    ) -> dict[frozenset[str], float]:
        """Return the ratio of each pack's share of `code` to that share in the fat wheel."""
        sizes = {pack: size for pack in packs if (size := code.size(pack))}
        envelope = code.bundle.envelope
        if envelope and envelope.raw_size > _LARGEST_DECODED:
            return dict.fromkeys(sizes, 1)
        entries = {one for pack in sizes for key in pack for one in code.entries.get(key, ())}
        share = min(_SAMPLE_BYTES / sum(entry.size for entry in entries), 1)
        pieces = code.bundle.extract(
            entries, lambda chunks, size: _middle(chunks, size, share), Buffers()
        )
        ratios = {}
        for pack, size in sizes.items():
            own = {
                one[1:]: pieces[one] for key in sorted(pack) for one in code.entries.get(key, ())
            }
            with code_compressor(self._packing.level, USUAL_WINDOW_LOG) as compressor:
                ratios[pack] = len(compressor.compress(b"".join(own.values()))) / (size * share)
        return ratios


def _deflate_rate(bundles: Sequence[Bundle]) -> float:
    """Estimate the share of their size that the code objects of plain `bundles` deflate to."""
    code = Joined([bundle.stored(entry) for bundle in bundles for entry in bundle.entries])
    distance = max(code.size // _SLICES, _SLICE_BYTES)
    starts = range(0, code.size, distance)
    slices = [code.slice(start, min(_SLICE_BYTES, code.size - start)) for start in starts]
    deflated = sum(deflate_piece(one, _QUICK_LEVEL).size for one in slices)
    return deflated / sum(one.size for one in slices) if slices else 1


def _middle(chunks: Iterator[Chunk], size: int, share: float) -> bytes:
    """Return that `share` of a code object which lies in its middle, past its headers."""
    length = round(size * share)
    start, pieces = (size - length) // 2, []
    for chunk in chunks:
        pieces.append(bytes(chunk[max(start, 0) : max(start + length, 0)]))
        start -= len(chunk)
    return b"".join(pieces)
