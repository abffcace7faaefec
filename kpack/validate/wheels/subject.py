"""One host and its device wheels, read for `verify`."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from kpack.errors import KpackError
from kpack.formats import bundle_pack
from kpack.formats.pack_faults import pack_faults
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.scratch import Scratch
from kpack.io.session import Session
from kpack.loaders import read_pack
from kpack.loaders.interface import Pack
from kpack.loaders.lookup import pack_content, pack_targets
from kpack.release.wheel_sets import WheelSet
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_invalid_targets
from kpack.validate.comparison import damaged_pack
from kpack.validate.contents import Contents
from kpack.validate.report import Report
from kpack.wheels.members import Member
from kpack.wheels.names import escaped, installed_path
from kpack.wheels.reader import Wheel


class Subject(Contents):
    """What the passes of `verify` examine, and where they report.

    Args:
        hosts: All hosts that were given, by file name.

    Attributes:
        original: The fat wheel's inventory, if it was given.
        is_copy: Whether the host has exactly the fat wheel's files.
        sharers: The given hosts that use these device wheels, this one included, sorted by name.
        packs: Those of `pack_files` that could be read.
    """

    def __init__(
        self,
        wheels: WheelSet,
        original: Inventory[Wheel] | None,
        hosts: Mapping[str, Wheel],
        registry: Registry,
        session: Session,
        report: Report,
    ) -> None:
        super().__init__(wheels, registry, session)
        self.name, self.original, self.report = self.host.name, original, report
        self._refuse_unknown_gpus()
        self.is_copy = original is not None and original.sha256 == self.host.sha256
        shared_by = self.manifest.shared_by if self.manifest else ()
        self.sharers = [hosts[name] for name in shared_by if name in hosts] or [wheels.host]
        self.has_all_sharers = len(self.sharers) >= len(shared_by)
        if self.manifest is None:
            for name in filter(self._is_vendored, list(self.split)):
                del self.split[name]
        if self.is_copy or not self.host_manifest:
            self.additions = set()
        self.packs: dict[str, Pack] = {}
        for name, (owner, member) in self.pack_files.items():
            with owner.wheel.held():
                self._open_pack(name, member, session.scratch)

    def add(self, kind: str, message: str) -> None:
        """Report a finding about the host."""
        self.report.add(kind, self.name, message)

    def add_each(self, kind: str, faults: Iterable[str]) -> None:
        self.report.add_each(kind, self.name, faults)

    @cached_property
    def targets(self) -> set[TargetId]:
        """Every target that the wheels or the fat wheel have code for."""
        targets = {*self.host.targets, *pack_targets(self.packs, self.registry)}
        return targets | self.original.targets if self.original else targets

    @cached_property
    def gpus(self) -> tuple[str, ...]:
        """The GPUs that these wheels must support just as the fat wheel did."""
        if self.manifest and self.manifest.partial:
            return self.manifest.gpus
        if TargetId(SPIRV) in self.targets:
            return self.registry.gpus
        gpus = set(self.registry.gpus_running(self.targets))
        if self.original:
            gpus.update(self.original.gpus)
        return self.registry.ordered(gpus)

    def installed_for(self, gpu: str) -> list[Inventory[Wheel]]:
        """Return the wheels that the extra for `gpu` installs, the host first."""
        brought, (host, *devices) = self.extras.needed_by(gpu), self.inventories
        return [host, *(device for device in devices if device.wheel.name.project in brought)]

    def packs_in(self, installed: Collection[Inventory[Wheel]]) -> dict[str, Pack]:
        """Return the packs of the wheels `installed`, by their paths below site-packages."""
        own = (name for name in self.packs if self.pack_files[name].owner in installed)
        return {installed_path(name) or name: self.packs[name] for name in own}

    @cached_property
    def all_packs(self) -> dict[str, Pack]:
        return self.packs_in(self.inventories)

    def _refuse_unknown_gpus(self) -> None:
        for inventory in filter(None, (self.host, self.original)):
            refuse_invalid_targets(inventory)
        for wheel in self.wheels.all:
            if wheel.manifest and (unknown := set(wheel.manifest.gpus) - set(self.registry.gpus)):
                advice = "pass the --registry that it was made with"
                raise KpackError(f"{wheel.path.name} is for {min(unknown)}: {advice}")

    def _is_vendored(self, name: str) -> bool:
        """Whether the fat wheel had this split library. A merged wheel has no manifest to tell."""
        if self.original:
            return self.original.sha256.get(name) == self.host.sha256[name]
        return bool(self.host.fat_libraries) and not self.extras.projects

    def _open_pack(self, name: str, member: Member, scratch: Scratch) -> None:
        try:
            content = pack_content(member, scratch)
            pack = self.packs[name] = read_pack(content, member.place)
        except KpackError as error:
            self.report.findings.append(damaged_pack(member.place, error))
            return
        if self.manifest is None:
            return  # another splitter's packs only have to be readable by the loader
        if isinstance(pack, bundle_pack.BundlePack):
            faults = list(bundle_pack.pack_faults(content, pack))
        else:
            faults = list(pack_faults(content, pack))
            if pack.group_name != escaped(self.wheels.host.name.project):
                faults.append(f"its group name is '{pack.group_name}'")
        self.report.add_each("damaged-pack", member.place, faults)
