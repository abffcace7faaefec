"""Check a host and its device wheels on their own, and against the fat wheel if there is one."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from kpack.errors import KpackError
from kpack.formats.marker import Marker
from kpack.formats.pack import Pack
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.pipeline.device_code import DeviceCode
from kpack.pipeline.loader import open_pack, pack_members, pack_targets
from kpack.pipeline.session import Session
from kpack.proof.archive import check_archive, reread_with_wheel
from kpack.proof.extras import check_extras
from kpack.proof.host_code import binary_faults
from kpack.proof.kernels import Comparison, Runtime, damaged_pack
from kpack.proof.original import Original
from kpack.results import Finding
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.wheel_sets import WheelSet
from kpack.wheels.names import installed_path, under_distribution
from kpack.wheels.reader import Wheel


class SetCheck:
    def __init__(
        self, wheels: WheelSet, fat: Inventory[Wheel] | None, registry: Registry, session: Session
    ) -> None:
        self._wheels, self._registry, self._session = wheels, registry, session
        self._inventories = [session.scan(wheel) for wheel in wheels.all]
        self._host = self._inventories[0]
        self._name, self._manifest = wheels.host.path.name, wheels.host.manifest
        rules = DatabaseRules()
        self._code = DeviceCode.of(self._host, rules, registry)
        self._code.refuse_invalid_targets()
        self._original = fat and Original(fat, DeviceCode.of(fat, rules, registry))
        if self._original:
            self._original.code.refuse_invalid_targets()
        self._packs: dict[str, Pack] = {}
        self.lookups = 0
        self.warnings: list[str] = []

    def findings(self) -> Iterator[Finding]:
        yield from self._archives()
        yield from self._wheels.mismatches(self._inventories)
        # A fat wheel's own extras are no business of ours.
        if self._manifest or any(binary.is_split for binary in self._host.binaries.values()):
            yield from check_extras(self._wheels)
        yield from self._missing_files()
        yield from self._open_packs()
        yield from self._binaries()
        yield from self._keys()
        if self._original:
            yield from self._original.compare(
                self._host, self._owners, self._installed_for, self._gpus
            )
        yield from self._kernels()

    def _archives(self) -> Iterator[Finding]:
        workers = self._session.workers
        findings = [
            finding for inventory in self._inventories for finding in check_archive(inventory)
        ]
        if not findings:
            wheels = [inventory.wheel for inventory in self._inventories if inventory.wheel.archive]
            workers.begin(
                "checking RECORD", sum(m.size for w in wheels for m in w.members.values())
            )
            findings = [f for wheel in wheels for f in reread_with_wheel(wheel, workers)]
        if self._original and self._original.inventory.sha256 == self._host.sha256:
            # It was copied, and its faults with it.
            self.warnings += [f"{self._name} is the same as the original", *map(str, findings[:5])]
        else:
            yield from findings

    @cached_property
    def _owners(self) -> dict[str, tuple[Inventory[Wheel], str]]:
        """Each file's wheel and member name, by the name that it would have in the host."""
        return {
            under_distribution(member.name, self._wheels.host.name): (inventory, member.name)
            for inventory in reversed(self._inventories)
            for member in inventory.wheel.payload
        }

    def _missing_files(self) -> Iterator[Finding]:
        for name in self._manifest.sha256 if self._manifest else ():
            if name not in self._owners:
                yield Finding("missing-file", self._name, f"{name} is in none of the wheels")

    def _open_packs(self) -> Iterator[Finding]:
        for inventory in self._inventories:
            for member in pack_members(inventory.wheel):
                try:
                    self._packs[member.name] = open_pack(member, self._session.scratch)
                except KpackError as error:
                    yield damaged_pack(member.place, error)

    def _binaries(self) -> Iterator[Finding]:
        before = self._original.inventory.sha256 if self._original else {}
        for name, binary in self._host.binaries.items():
            place = self._host.wheel.members[name].place
            was_rewritten = name in before and before[name] != self._host.sha256[name]
            if binary.is_split or was_rewritten or not binary.obstacle:
                yield from (Finding("binary", place, fault) for fault in binary_faults(binary))
            if binary.is_split and self._manifest and self._manifest.role == "thinned":
                yield Finding("binary", place, "it is split, but the wheel is thinned")

    def _keys(self) -> Iterator[Finding]:
        """Wrappers and pack keys must match up; a changed index or a foreign pack breaks that."""
        packed = {key: name for name, pack in self._packs.items() for key in pack.kernels}
        is_partial = self._manifest and self._manifest.partial
        asked: set[str] = set()
        for name, binary in self._host.binaries.items():
            keys = {
                w.content.key(w.index) for w in binary.wrappers if isinstance(w.content, Marker)
            }
            asked |= keys
            if not is_partial and (absent := sorted(keys - packed.keys())):
                message = f"no pack has {absent[0]} ({counted(len(absent), 'key')} in all)"
                yield Finding("missing-kernel", f"{self._name}: {name}", message)
        unused = {name: key for key, name in packed.items() if key not in asked}
        for name, key in unused.items():
            yield Finding(
                "wrong-index", name, f"no wrapper has the name and index of its key {key}"
            )

    @cached_property
    def _targets(self) -> set[TargetId]:
        before = self._original.code.targets if self._original else ()
        return {*self._code.targets, *pack_targets(self._packs, self._registry), *before}

    @cached_property
    def _gpus(self) -> tuple[str, ...]:
        """The GPUs that these wheels must serve as well as the fat wheel did."""
        registry = self._registry
        if self._manifest and self._manifest.partial:
            if unknown := [gpu for gpu in self._manifest.gpus if gpu not in registry.gpus]:
                raise KpackError(
                    f"{self._name} is for {unknown[0]}: pass the --registry that it was made with"
                )
            return self._manifest.gpus
        if TargetId(SPIRV) in self._targets:
            return registry.gpus
        with_files = self._original.code.gpus if self._original else ()
        return registry.ordered({*registry.gpus_running(self._targets), *with_files})

    def _installed_for(self, gpu: str) -> Sequence[Inventory[Wheel]]:
        brought = self._wheels.extras.needed_by(gpu)
        return [self._host, *(i for i in self._inventories[1:] if i.wheel.name.project in brought)]

    def _runtime(self, installed: Sequence[Inventory[Wheel]]) -> Runtime:
        packs = {
            installed_path(name) or name: pack
            for name, pack in self._packs.items()
            if any(name in inventory.wheel.members for inventory in installed)
        }
        return Runtime(packs, self._registry)

    def _kernels(self) -> Iterator[Finding]:
        # Without the fat wheel, a GPU must get from its extra what it gets from all the wheels.
        before = (self._original.inventory if self._original else self._host).binaries
        reference = self._runtime([] if self._original else self._inventories)
        runtimes: dict[TargetId, Runtime] = {}
        for gpu in self._gpus:
            devices = self._registry.devices(gpu, self._targets)
            runtimes |= dict.fromkeys(devices, self._runtime(self._installed_for(gpu)))
        workers = self._session.workers
        packed = sum(
            kernel.size for pack in self._packs.values() for kernel in pack.distinct_kernels()
        )
        workers.begin("comparing kernels", packed + sum(b.unpacked_size for b in before.values()))
        comparison = Comparison(reference, runtimes, workers)
        for name, old in before.items():
            new = self._host.binaries.get(name)
            # Otherwise it went to a device wheel, or is reported among the files.
            if new and len(new.wrappers) == len(old.wrappers):
                yield from comparison.compare(f"{self._name}: {name}", name, old, new)
        yield from comparison.damage(self._packs.values())
        self.lookups = comparison.lookups
