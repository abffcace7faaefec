"""A package's GPU code, resolved through the registry: what is there, and for which GPUs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from kpack.binary.fatbin import FatBinary
from kpack.errors import KpackError
from kpack.formats.manifest import Manifest
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.detection import OVERRIDE, override_value
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.gpus.unknown import UnknownKeys, refuse_foreign_features
from kpack.pipeline.scan import Inventory
from kpack.sizes import counted


def target_counts(binary: FatBinary) -> Counter[TargetId]:
    return Counter(target for bundle in binary.bundles.values() for target in bundle.code_objects)


@dataclass(frozen=True, eq=False)
class DeviceCode:
    source: str
    binaries: Mapping[str, FatBinary]
    # Each database file's key: the registered one or, if there is none, as the path spells it.
    databases: Mapping[str, str]
    manifest: Manifest | None
    registry: Registry

    @classmethod
    def of(cls, inventory: Inventory, rules: DatabaseRules, registry: Registry) -> "DeviceCode":
        wheel = inventory.wheel
        databases = database_keys(wheel.members, rules, registry)
        return cls(wheel.path.name, inventory.binaries, databases, wheel.manifest, registry)

    @cached_property
    def targets(self) -> frozenset[TargetId]:
        return frozenset(t for binary in self.binaries.values() for t in target_counts(binary))

    def report_unknown(self, unknown: UnknownKeys) -> None:
        for name, binary in self.binaries.items():
            for target, count in target_counts(binary).items():
                if not self.registry.compiles_for(target.processor):
                    unknown.add(target, f"{self.source}: {name} ({counted(count, 'code object')})")
        first = {key: name for name, key in reversed(list(self.databases.items()))}
        for key, count in Counter(self.databases.values()).items():
            if key not in self.registry.nodes:
                place = f"{self.source}: {first[key]} ({counted(count, 'database file')})"
                unknown.add(TargetId(key), place)

    def refuse_foreign_features(self) -> None:
        for name, binary in self.binaries.items():
            for target in target_counts(binary):
                refuse_foreign_features(target, self.registry, f"{self.source}: {name}")

    def refuse_unknown(self) -> None:
        unknown = UnknownKeys(self.registry)
        self.report_unknown(unknown)
        unknown.refuse()
        self.refuse_foreign_features()

    def refuse_split(self) -> None:
        split = [name for name, binary in self.binaries.items() if binary.is_split]
        if split or (self.manifest and self.manifest.role != "thinned"):
            raise KpackError(
                f"{self.source}: {split[0] if split else 'the wheel'} is already split",
                "start from the fat wheel, or rebuild one with `kpack merge`",
            )

    @cached_property
    def gpus(self) -> tuple[str, ...]:
        """The GPUs that have native code or database files."""
        registry = self.registry
        keys = set(self.databases.values())
        gpus = {*registry.gpus_running(self.targets), *(keys & {*registry.gpus})}
        # A group's files alone do not make a GPU work where its relatives have kernels as well.
        for members in [registry.members(key) for key in keys]:
            if not self.targets or gpus.isdisjoint(members):
                gpus.update(members)
        return self._not_left_out(gpus)

    def _not_left_out(self, gpus: Iterable[str]) -> tuple[str, ...]:
        """Generic code outlives thinning, but the rest of another GPU's share does not."""
        kept = self.manifest.gpus if self.manifest and self.manifest.partial else self.registry.gpus
        return self.registry.ordered(set(gpus).intersection(kept))

    def choose(self, keys: Iterable[str]) -> tuple[str, ...]:
        """The GPUs that `keys` stand for here. A key for which there is no code is refused."""
        registry = self.registry
        served = self._not_left_out(registry.gpus) if TargetId(SPIRV) in self.targets else self.gpus
        chosen = {key: [gpu for gpu in registry.members(key) if gpu in served] for key in keys}
        if lacking := [key for key, gpus in chosen.items() if not gpus]:
            raise KpackError(
                f"{self.source} has no code for {', '.join(lacking)}",
                f"it has code for: {', '.join(self.gpus) or 'no GPU'}",
                *(line for key in lacking for line in self.override_advice(key, self.gpus)),
            )
        return registry.ordered({gpu for gpus in chosen.values() for gpu in gpus})

    def override_advice(self, gpu: str, available: Iterable[str]) -> list[str]:
        """GPUs of one sub-family that have the same generic target share an instruction set."""
        node = self.registry.nodes[gpu]
        kin = (
            other.key
            for other in map(self.registry.nodes.get, available)
            if other
            and node.generic
            and (other.generic, other.parent) == (node.generic, node.parent)
        )
        return [
            f"{gpu} can use {other}'s code: set {OVERRIDE}={value} and choose {other}"
            for other in kin
            if (value := override_value(other))
        ][:1]

    def lacking(self, gpu: str) -> Iterator[str]:
        """The binaries in which some wrapper has no code for `gpu`, in any feature mode."""
        usable = {gpu, self.registry.nodes[gpu].generic, SPIRV}
        for name, binary in self.binaries.items():
            offers = ({t.processor for t in b.code_objects} for b in binary.bundles.values())
            if name not in self.databases and any(map(usable.isdisjoint, offers)):
                yield name

    def lacking_warnings(self, gpus: Iterable[str]) -> Iterator[str]:
        for gpu in gpus:
            if names := list(self.lacking(gpu)):
                yield f"{gpu} lacks some or all of the kernels of {', '.join(names)}"


def database_keys(names: Iterable[str], rules: DatabaseRules, registry: Registry) -> dict[str, str]:
    spelled = {name: key for name in names if (key := rules.key_of(name))}
    known = {key: registry.find(key) for key in set(spelled.values())}
    return {name: node.key if (node := known[key]) else key for name, key in spelled.items()}
