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
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.wheels.reader import Wheel


@dataclass(frozen=True, eq=False)
class DeviceCode:
    source: str
    binaries: Mapping[str, FatBinary]
    # Each database file's key: the registered one or, if there is none, as the path spells it.
    databases: Mapping[str, str]
    manifest: Manifest | None
    registry: Registry

    @classmethod
    def of(
        cls, inventory: Inventory[Wheel], rules: DatabaseRules, registry: Registry
    ) -> "DeviceCode":
        wheel = inventory.wheel
        databases = database_keys(wheel.members, rules, registry)
        return cls(wheel.path.name, inventory.binaries, databases, wheel.manifest, registry)

    @cached_property
    def _target_counts(self) -> dict[str, Counter[TargetId]]:
        """Each binary's number of code objects, by target."""
        return {
            name: Counter(t for bundle in binary.bundles.values() for t in bundle.code_objects)
            for name, binary in self.binaries.items()
        }

    @cached_property
    def targets(self) -> frozenset[TargetId]:
        return frozenset(target for counts in self._target_counts.values() for target in counts)

    @property
    def exists(self) -> bool:
        return bool(self.targets or self.databases)

    @cached_property
    def libraries(self) -> dict[str, FatBinary]:
        """The binaries that are not database files, which move or stay as they are."""
        return {n: binary for n, binary in self.binaries.items() if n not in self.databases}

    def report_unknown(self, unknown: UnknownKeys) -> None:
        for name, counts in self._target_counts.items():
            for target, count in counts.items():
                if not self.registry.compiles_for(target.processor):
                    unknown.add(target, f"{self.source}: {name} ({counted(count, 'code object')})")
        first = {key: name for name, key in reversed(list(self.databases.items()))}
        for key, count in Counter(self.databases.values()).items():
            if key not in self.registry.nodes:
                place = f"{self.source}: {first[key]} ({counted(count, 'database file')})"
                unknown.add(TargetId(key), place)

    def refuse_invalid_targets(self) -> None:
        refuse_unknown([self], self.registry)
        for name, counts in self._target_counts.items():
            for target in counts:
                refuse_foreign_features(target, self.registry, f"{self.source}: {name}")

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
        for other in filter(None, map(self.registry.nodes.get, available)):
            is_kin = node.generic and (other.generic, other.parent) == (node.generic, node.parent)
            if is_kin and (value := override_value(other.key)):
                choice = f"set {OVERRIDE}={value} and choose {other.key}"
                return [f"{gpu} can use {other.key}'s code: {choice}"]
        return []

    def _lacking(self, gpu: str) -> Iterator[str]:
        """The binaries in which some wrapper has no code for `gpu`, in any feature mode."""
        usable = {gpu, self.registry.nodes[gpu].generic, SPIRV}
        for name, binary in self.libraries.items():
            offers = ({t.processor for t in b.code_objects} for b in binary.bundles.values())
            if any(map(usable.isdisjoint, offers)):
                yield name

    def lacking_warnings(self, gpus: Iterable[str]) -> Iterator[str]:
        for gpu in gpus:
            if names := list(self._lacking(gpu)):
                yield f"{gpu} lacks some or all of the kernels of {', '.join(names)}"


def refuse_unknown(codes: Iterable[DeviceCode], registry: Registry) -> None:
    """One error names the unknown keys of all of `codes`."""
    unknown = UnknownKeys(registry)
    for code in codes:
        code.report_unknown(unknown)
    unknown.refuse()


def database_keys(names: Iterable[str], rules: DatabaseRules, registry: Registry) -> dict[str, str]:
    spelled = {name: key for name in names if (key := rules.key_of(name))}
    known = {key: registry.find(key) for key in set(spelled.values())}
    return {name: node.key if (node := known[key]) else key for name, key in spelled.items()}
