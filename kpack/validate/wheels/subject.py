"""One host and its device wheels, read for `verify`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary
from kpack.errors import KpackError
from kpack.formats.manifest import Manifest
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.session import Session
from kpack.loaders import loader_of_pack, read_pack
from kpack.loaders.interface import Pack
from kpack.loaders.lookup import pack_content, pack_targets, support_files
from kpack.loaders.native.additions import HostLinks, is_addition
from kpack.loaders.native.readers import LinkedReader, fat_names, linked_readers
from kpack.release.wheel_sets import WheelSet
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_invalid_targets
from kpack.scan.wheel import scan_wheel
from kpack.validate.comparison import damaged_pack
from kpack.validate.report import Report
from kpack.wheels.members import Member
from kpack.wheels.names import under_distribution
from kpack.wheels.reader import Wheel


class OwnedMember(NamedTuple):
    owner: Inventory[Wheel]
    member: Member


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject:
    """What the passes of `verify` examine.

    Attributes:
        wheels: The host, and those of its device wheels that were given.
        inventories: The inventories of those wheels, the host's first.
        original: The fat wheel's inventory, if it was given.
        sharers: The given hosts that use these device wheels, this one included, sorted by name.
        split: The host's own split libraries.
        readers: The host's libraries whose database has moved.
        pack_names: The members that the markers point to, named as they would be in the host.
        packs: The packs among those members that could be read.
    """

    wheels: WheelSet
    inventories: Sequence[Inventory[Wheel]]
    original: Inventory[Wheel] | None
    sharers: Sequence[Wheel]
    split: Mapping[str, FatBinary]
    readers: Mapping[str, LinkedReader]
    pack_names: frozenset[str]
    packs: Mapping[str, Pack]

    @property
    def host(self) -> Inventory[Wheel]:
        return self.inventories[0]

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def registry(self) -> Registry:
        return self.host.registry

    @property
    def manifest(self) -> Manifest | None:
        return self.host.manifest

    @property
    def host_manifest(self) -> Manifest | None:
        """The manifest, if kpack split the host."""
        return self.manifest if self.manifest and self.manifest.role == "host" else None

    @cached_property
    def is_copy(self) -> bool:
        """Whether the host has exactly the fat wheel's files."""
        return self.original is not None and self.original.sha256 == self.host.sha256

    @property
    def has_all_sharers(self) -> bool:
        return self.manifest is None or len(self.sharers) >= len(self.manifest.shared_by)

    @cached_property
    def files(self) -> dict[str, OwnedMember]:
        """Every file outside `.dist-info`, by the name that it would have in the host."""
        files: dict[str, OwnedMember] = {}
        for inventory in self.inventories:
            for member in inventory.wheel.payload:
                name = under_distribution(member.name, self.wheels.host.name)
                files.setdefault(name, OwnedMember(inventory, member))
        return files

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

    @cached_property
    def support_files(self) -> set[str]:
        """The members that the split added to the host, for its libraries' loader."""
        return support_files(self.split) | self.links.loaders.keys()

    @cached_property
    def links(self) -> HostLinks:
        return HostLinks.of(self.split, self.readers)

    @cached_property
    def fat_names(self) -> dict[str, str]:
        """The old name of each of `files` that is in a moved database."""
        own = (name for name in self.files if not is_addition(name, self.wheels.host))
        return fat_names(own, self.links.readers.values())

    def installed_for(self, gpu: str) -> list[Inventory[Wheel]]:
        """Return the wheels that the extra for `gpu` installs, the host first."""
        brought = self.wheels.extras.needed_by(gpu)
        devices = [
            device for device in self.inventories[1:] if device.wheel.name.project in brought
        ]
        return [self.host, *devices]


def sharers_by_host(sets: Iterable[WheelSet]) -> dict[Wheel, list[Wheel]]:
    """Work out `Subject.sharers` for each host."""
    hosts = [wheels.host for wheels in sets]
    by_name = {str(host.name): host for host in hosts}
    sharers = {}
    for host in hosts:
        names = host.manifest.shared_by if host.manifest else ()
        sharers[host] = [by_name[name] for name in names if name in by_name] or [host]
    return sharers


def read_subject(
    wheels: WheelSet,
    original: Inventory[Wheel] | None,
    sharers: Sequence[Wheel],
    registry: Registry,
    session: Session,
    report: Report,
) -> Subject:
    """Scan the wheels, and open their packs. What is wrong with a pack goes into `report`."""
    inventories = [
        scan_wheel(wheel, registry, session, excluded=wheels.excluded) for wheel in wheels.all
    ]
    host = inventories[0]
    for inventory in filter(None, (host, original)):
        refuse_invalid_targets(inventory)
    for wheel in wheels.all:
        _refuse_unknown_gpus(wheel, registry)
    split = {name: host.binaries[name] for name in wheels.own_split_libraries(host)}
    if original and not wheels.host.manifest:
        # A merged wheel has no manifest that would tell a vendored library from its own.
        vendored = [name for name in split if original.sha256.get(name) == host.sha256[name]]
        split = {name: binary for name, binary in split.items() if name not in vendored}
    elif not wheels.host.manifest and host.fat_libraries and not wheels.extras.projects:
        split = {}
    names, packs = set(), {}
    for wheel in wheels.all:
        with wheel.held():
            for name in wheels.packs_in(wheel, split):
                in_host = under_distribution(name, wheels.host.name)
                names.add(in_host)
                if pack := _open_pack(wheel.members[name], wheels.host, session, report):
                    packs[in_host] = pack
    return Subject(
        wheels=wheels,
        inventories=inventories,
        original=original,
        sharers=sharers,
        split=split,
        readers=linked_readers(host, session.scratch),
        pack_names=frozenset(names),
        packs=packs,
    )


def _refuse_unknown_gpus(wheel: Wheel, registry: Registry) -> None:
    if wheel.manifest is None:
        return
    for gpu in wheel.manifest.gpus:
        if gpu not in registry.gpus:
            raise KpackError(
                f"{wheel.path.name} is for {gpu}: pass the --registry that it was made with"
            )


def _open_pack(member: Member, host: Wheel, session: Session, report: Report) -> Pack | None:
    try:
        content = pack_content(member, session.scratch)
        pack = read_pack(content, member.place)
    except KpackError as error:
        report.findings.append(damaged_pack(member.place, error))
        return None
    # Another splitter's packs only have to be readable by the loader.
    if host.manifest:
        faults = loader_of_pack(content).pack_faults(content, pack, host.name.project)
        report.add_each("damaged-pack", member.place, faults)
    return pack
