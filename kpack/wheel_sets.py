"""Sort wheels into sets: a host and its device wheels, whether kpack or AMD's tool split them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from kpack.formats.manifest import Manifest
from kpack.gpus.registry import Registry, spelling
from kpack.results import Finding
from kpack.scan.inventory import Inventory
from kpack.wheels.metadata import Headers
from kpack.wheels.names import installed_path, under_distribution
from kpack.wheels.reader import Wheel

# AMD's splitter has named its extras both ways.
_DEVICE_EXTRA = re.compile(r"device-.+|gfx.+|all")


def pins(requirement: Requirement, version: str) -> bool:
    exact = (s.version for s in requirement.specifier if s.operator == "==")
    return canonicalize_version(version) in map(canonicalize_version, exact)


def build_of(manifest: Manifest | None) -> str | None:
    return manifest.build if manifest else None


@dataclass(frozen=True)
class Extras:
    """What a host's metadata says about its device wheels."""

    metadata: Headers
    manifest: Manifest | None

    @cached_property
    def brings(self) -> dict[str, set[str]]:
        """The device wheels, by project name, that each device extra brings."""
        found: dict[str, set[str]] = {
            e: set() for e in self.metadata.extras if _DEVICE_EXTRA.fullmatch(e)
        }
        for extra, requirement in self.metadata.requirements():
            if extra in found and self.is_device_wheel(requirement):
                found[extra].add(canonicalize_name(requirement.name))
        return found

    def is_device_wheel(self, requirement: Requirement) -> bool:
        name = canonicalize_name(requirement.name)
        ours = name in self.manifest.wheels if self.manifest else "-gfx" in name
        return ours and pins(requirement, self.metadata.first("Version"))

    @property
    def projects(self) -> set[str]:
        return set(self.manifest.wheels) if self.manifest else set().union(*self.brings.values())

    def extra_for(self, key: str) -> str | None:
        return next(
            (e for e in (f"device-{spelling(key)}", spelling(key)) if e in self.brings), None
        )

    def needed_by(self, key: str) -> set[str]:
        return self.brings.get(self.extra_for(key) or "", set())

    def gpus(self, registry: Registry) -> tuple[str, ...]:
        return self.manifest.gpus if self.manifest else tuple(filter(self.needed_by, registry.gpus))


@dataclass(frozen=True)
class WheelSet:
    host: Wheel
    devices: tuple[Wheel, ...]

    @cached_property
    def extras(self) -> Extras:
        return Extras(self.host.metadata, self.host.manifest)

    @property
    def all(self) -> tuple[Wheel, ...]:
        return (self.host, *self.devices)

    def mismatches(self, inventories: Sequence[Inventory[Wheel]]) -> Iterator[Finding]:
        """Signs that these wheels, whose inventories are given, do not belong together."""
        seen: set[str] = set()
        for device in self.devices:
            name = device.path.name
            if build_of(device.manifest) != build_of(self.host.manifest):
                message = f"it is from another build than {self.host.path.name}"
                yield Finding("other-build", name, message)
            if device.name.project in seen:
                yield Finding("ownership", name, "two device wheels of this name fit the host")
            seen.add(device.name.project)
        yield from self._foreign_files(inventories)

    def _foreign_files(self, inventories: Sequence[Inventory[Wheel]]) -> Iterator[Finding]:
        recorded = self.host.manifest.sha256 if self.host.manifest else {}
        owners: dict[str, Wheel] = {}
        for inventory in inventories:
            for member in inventory.wheel.payload:
                digest = inventory.sha256[member.name].hex()
                if recorded.get(member.name, digest) != digest:
                    message = "it is not the file that kpack wrote for this host"
                    yield Finding("altered", member.place, message)
                path = installed_path(member.name) or under_distribution(
                    member.name, self.host.name
                )
                if (owner := owners.setdefault(path, inventory.wheel)) is not inventory.wheel:
                    yield Finding("ownership", member.place, f"{owner.path.name} has this file too")


def is_device_wheel(metadata: Headers, manifest: Manifest | None) -> bool:
    if manifest:
        return manifest.role == "device"
    always = (requirement for extra, requirement in metadata.requirements() if extra is None)
    return "-gfx" in canonicalize_name(metadata.first("Name")) and any(
        pins(requirement, metadata.first("Version")) for requirement in always
    )


def sort_into_sets(wheels: Sequence[Wheel]) -> tuple[list[WheelSet], list[Finding]]:
    """The sets, and a finding for each device wheel that belongs to none of them."""
    offered = {wheel: Extras(wheel.metadata, wheel.manifest).projects for wheel in wheels}
    named = set().union(*offered.values())
    devices = [
        w for w in wheels if w.name.project in named or is_device_wheel(w.metadata, w.manifest)
    ]
    sets = [
        WheelSet(
            host,
            tuple(d for d in devices if d.name.project in offered[host] and not _differs(d, host)),
        )
        for host in wheels
        if host not in devices
    ]
    strays = []
    for device in devices:
        if not any(device in wheel_set.devices for wheel_set in sets):
            askers = (s.host for s in sets if device.name.project in offered[s.host])
            reasons = (f"its {_differs(device, host)} from {host.path.name}'s" for host in askers)
            reason = next(reasons, "no host wheel here asks for it")
            strays.append(Finding("stray-wheel", device.path.name, reason))
    return sets, strays


def _differs(device: Wheel, host: Wheel) -> str | None:
    if canonicalize_version(device.version) != canonicalize_version(host.version):
        return "version differs"
    if device.name.build != host.name.build:
        return "build tag differs"
    # AMD's tool keeps only one of the host's tags, and may give a device wheel py3-none.
    fits = any(
        ours == theirs or (ours.platform == theirs.platform and ours.abi == "none")
        for ours in device.name.tags
        for theirs in host.name.tags
    )
    agree = device.name.tags == host.name.tags if host.manifest else fits
    return None if agree else "tags differ"
