"""What a host and its device wheels hold between them, as `verify` and `merge` read it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary
from kpack.diagnostics.notices import Finding
from kpack.gpus.registry import Registry
from kpack.io.session import Session
from kpack.loaders.lookup import packs_sought, support_files
from kpack.loaders.native.additions import HostLinks, is_addition
from kpack.loaders.native.readers import fat_names, linked_readers
from kpack.release.wheel_sets import WheelSet, build_of
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import scan_wheel
from kpack.wheels.members import Member
from kpack.wheels.names import installed_path, under_distribution
from kpack.wheels.reader import Wheel


class OwnedMember(NamedTuple):
    owner: Inventory[Wheel]
    member: Member

    @property
    def sha256(self) -> bytes:
        return self.owner.sha256[self.member.name]


class Contents:
    """A host and those of its device wheels that were given, scanned.

    A device wheel's files are known by the names that they would have in the host.

    Attributes:
        inventories: The inventories of the wheels, the host's first.
        host_manifest: The host's `manifest`, if kpack split it.
        recorded: The hashes in the host's manifest, by member name.
        split: The host's split libraries, except any that were already split in the fat wheel.
        readers: The host's libraries whose database has moved.
        files: Every file outside `.dist-info`.
    """

    def __init__(self, wheels: WheelSet, registry: Registry, session: Session) -> None:
        self.wheels, self.extras, self.registry = wheels, wheels.extras, registry
        self.inventories = [
            scan_wheel(wheel, registry, session, excluded=wheels.excluded) for wheel in wheels.all
        ]
        self.host = host = self.inventories[0]
        self.manifest = manifest = host.manifest
        self.host_manifest = manifest if manifest and manifest.role == "host" else None
        self.recorded = manifest.sha256 if manifest else {}
        self.split: dict[str, FatBinary] = {}
        for name, binary in host.split_libraries.items():
            if manifest is None or (self.host_manifest and name in manifest.sha256):
                self.split[name] = binary
        self.readers = linked_readers(host, session.scratch)
        self.files: dict[str, OwnedMember] = {}
        for inventory in self.inventories:
            for member in inventory.wheel.payload:
                self.files.setdefault(self.name_in_host(member), OwnedMember(inventory, member))

    def name_in_host(self, member: Member) -> str:
        return under_distribution(member.name, self.wheels.host.name)

    @cached_property
    def pack_files(self) -> dict[str, OwnedMember]:
        """Those of `files` that are packs of the host's own libraries."""
        sought, packs = set(packs_sought(self.split, self.files)), {}
        for name, file in self.files.items():
            # A shared wheel may also hold packs that only another of its hosts looks for.
            is_recorded = file.owner is not self.host and name in self.recorded
            if (name in sought or is_recorded) and not file.member.is_link:
                packs[name] = file
        return packs

    @cached_property
    def links(self) -> HostLinks:
        return HostLinks.of(self.split, self.readers)

    @cached_property
    def loaders(self) -> set[str]:
        """The copies of kpack's loader that the split added to the host."""
        return support_files(self.split) | self.links.loaders.keys()

    @cached_property
    def additions(self) -> set[str]:
        """The other members that the host gained, or that were extended, for the loader's sake."""
        host = self.wheels.host
        if not self.links.markers:
            return set()
        return {name for name in host.members if is_addition(name, host)}

    @cached_property
    def fat_names(self) -> dict[str, str]:
        """The old name of each of `files` that is in a moved database."""
        own = (name for name in self.files if not is_addition(name, self.wheels.host))
        return fat_names(own, self.links.readers.values())

    def mismatches(self) -> Iterator[Finding]:
        """Yield a finding for each sign that these wheels do not belong together."""
        seen: set[str] = set()
        for device in self.wheels.devices:
            name = device.path.name
            if build_of(device.manifest) != build_of(self.manifest):
                message = f"it is from another build than {self.wheels.host.path.name}"
                yield Finding("other-build", name, message)
            if device.name.project in seen:
                yield Finding("ownership", name, "two device wheels of this name fit the host")
            seen.add(device.name.project)
        owners: dict[str, Wheel] = {}
        for inventory in self.inventories:
            for member in inventory.wheel.payload:
                name = self.name_in_host(member)
                digest = self.recorded.get(name)
                if digest is not None and digest != inventory.sha256[member.name].hex():
                    message = "it is not the file that kpack wrote for this host"
                    yield Finding("altered", member.place, message)
                path = installed_path(name) or name
                if path in owners:
                    message = f"{owners[path].path.name} has this file too"
                    yield Finding("ownership", member.place, message)
                owners.setdefault(path, inventory.wheel)
