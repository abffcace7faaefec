"""Sort wheels into sets: a host and its device wheels, whether kpack or AMD's tool split them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from packaging.requirements import Requirement
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name

from kpack.diagnostics.notices import Finding
from kpack.formats import variant
from kpack.formats.manifest import Manifest
from kpack.formats.pack import SUFFIX
from kpack.gpus.registry import Registry, spelling
from kpack.release.metadata import extra_name
from kpack.release.switch import Switch
from kpack.wheels.install_scope import InstallScope
from kpack.wheels.metadata import Headers, holds, without_marker
from kpack.wheels.names import canonical_version
from kpack.wheels.reader import Wheel

if TYPE_CHECKING:
    from kpack.wheels.installed import Package

# AMD's splitter has named its extras both ways.
DEVICE_EXTRA = re.compile(r"device-.+|gfx.+|all")
# A module or a library. MIOpen has libraries for one GPU, which are named for it.
_HOST_CODE = re.compile(r"(?!.*gfx).*\.(?:py|pyd|dll|so(?:\.\d+)*)", re.DOTALL)


def pins(requirement: Requirement, version: str) -> bool:
    """Whether `requirement` asks for exactly `version`."""
    exact = [clause.version for clause in requirement.specifier if clause.operator == "=="]
    return canonical_version(version) in map(canonical_version, exact)


def build_of(manifest: Manifest | None) -> str | None:
    return manifest.build if manifest else None


@dataclass(frozen=True)
class Extras:
    """What a host's METADATA and manifest say about its device wheels."""

    metadata: Headers
    manifest: Manifest | None

    @cached_property
    def brings(self) -> dict[str, set[str]]:
        """For each device extra, the project names of the device wheels that it installs."""
        extras = [extra for extra in self.metadata.extras if DEVICE_EXTRA.fullmatch(extra)]
        found: dict[str, set[str]] = {extra: set() for extra in extras}
        if not extras:
            return found  # without parsing the requirements
        for extra, requirement in self.metadata.requirements():
            if extra not in found or not self.is_device_wheel(requirement):
                continue
            if self.applies(requirement, extra):
                found[extra].add(canonicalize_name(requirement.name))
        return found

    @cached_property
    def device_version(self) -> str:
        """The version of the host's device wheels. A rebuild's have one of their own."""
        return (self.manifest and self.manifest.device_version) or self.metadata.first("Version")

    def is_device_wheel(self, requirement: Requirement) -> bool:
        """Whether `requirement` pins one of this host's own device wheels."""
        name = canonicalize_name(requirement.name)
        is_own = name in self.manifest.wheels if self.manifest else _is_named_for_a_gpu(name)
        return is_own and pins(requirement, self.device_version)

    @cached_property
    def switch(self) -> Switch | None:
        return Switch.recorded_in(self.manifest)

    def is_switch(self, requirement: Requirement) -> bool:
        return bool(self.switch and self.switch.project == canonicalize_name(requirement.name))

    def is_of_the_release(self, requirement: Requirement) -> bool:
        """Whether `requirement` pins a project that the split made, for this host or another."""
        if self.is_switch(requirement):
            return True
        others = (*self.manifest.other_wheels, self.manifest.auto) if self.manifest else ()
        is_other = canonicalize_name(requirement.name) in others
        is_pinned = pins(requirement, self.device_version)
        return self.is_device_wheel(requirement) or (is_other and is_pinned)

    def applies(self, requirement: Requirement, extra: str) -> bool:
        """Whether the marker of `requirement` holds wherever this host's `extra` is installed."""
        return all(holds(requirement, machine | {"extra": extra}) for machine in self._machines)

    def may_apply(self, requirement: Requirement, extra: str) -> bool:
        """Whether the marker of `requirement` holds anywhere this host's `extra` is installed."""
        return any(holds(requirement, machine | {"extra": extra}) for machine in self._machines)

    @cached_property
    def _machines(self) -> list[dict[str, str]]:
        """The marker environments in which the host can be installed.

        Empty for AMD's wheels and for manifest format 1, whose device wheels have no such markers.
        """
        try:
            return InstallScope.of(parse_tag(self.manifest.tag if self.manifest else "")).machines()
        except ValueError:
            return []

    @cached_property
    def has_added_variant(self) -> bool:
        """Whether the split, rather than the publisher, made this host a variant wheel."""
        for text in self.metadata.all("Requires-Dist"):
            requirement = without_marker(text) if variant.PROPERTIES in text else None
            if requirement and self.is_device_wheel(requirement):
                return True
        return False

    @cached_property
    def projects(self) -> set[str]:
        """The project names of the host's own device wheels."""
        if self.manifest:
            return set(self.manifest.wheels)
        return set[str]().union(*self.brings.values())

    def extra_for(self, key: str) -> str | None:
        """Return the name of the extra for a registry key or `all`, if the host has one."""
        for extra in (extra_name(key), spelling(key)):
            if extra in self.brings:
                return extra
        return None

    def needed_by(self, key: str) -> set[str]:
        """Return the device wheels that the extra for `key` installs."""
        return self.brings.get(self.extra_for(key) or "", set())

    def gpus(self, registry: Registry) -> tuple[str, ...]:
        """Return the GPUs that the host claims to support."""
        if self.manifest:
            return self.manifest.gpus
        return tuple(gpu for gpu in registry.gpus if self.needed_by(gpu))


class WheelSet(NamedTuple):
    """A host, with the device wheels and switch wheels that were given for it."""

    host: Wheel
    extras: Extras
    devices: list[Wheel]
    switches: list[Wheel]

    @property
    def all(self) -> tuple[Wheel, ...]:
        return (self.host, *self.devices)

    @property
    def excluded(self) -> frozenset[str]:
        """The members that the split left alone, whatever they hold."""
        return frozenset(self.host.manifest.excluded if self.host.manifest else ())


def is_device_wheel(metadata: Headers, manifest: Manifest | None, files: Iterable[str]) -> bool:
    """Whether a wheel or an installed package with `files` is a device wheel."""
    if manifest:
        return manifest.role == "device"
    named_for_a_gpu = _is_named_for_a_gpu(metadata.first("Name"))
    return named_for_a_gpu and bool(pinned_projects(metadata)) and _has_only_device_files(files)


def _is_named_for_a_gpu(project: str) -> bool:
    """Whether `project` is named like a device wheel. AMD's have no manifest to tell by."""
    return "-gfx" in canonicalize_name(project)


def _has_only_device_files(files: Iterable[str]) -> bool:
    """Whether `files` are a device wheel's. A fat package named for a GPU has host code."""
    names = [file.rpartition("/")[2] for file in files]
    return any(name.endswith(SUFFIX) for name in names) or not any(map(_HOST_CODE.fullmatch, names))


def pinned_projects(metadata: Headers, version: str | None = None) -> list[str]:
    """List the projects that `metadata` always requires at `version`, by default its own."""
    projects: list[str] = []
    for extra, requirement in metadata.requirements():
        if extra is None and pins(requirement, version or metadata.first("Version")):
            projects.append(canonicalize_name(requirement.name))
    return projects


def host_of(metadata: Headers, manifest: Manifest | None) -> str | None:
    """Return a device wheel's host project. One of format 4 may not require its host."""
    recorded = manifest.host if manifest else ""
    return recorded or next(iter(pinned_projects(metadata)), None)


D = TypeVar("D", Wheel, "Package")


def pair_with_hosts(
    projects: Mapping[D, str], files_of: Callable[[D], Iterable[str]]
) -> dict[D, list[D]]:
    """Find the device wheels among `projects`, which gives each distribution's project name.

    Map each to the hosts that ask for its project or, if none does, to the host that it names.
    Whether it is of that host's version and build is for the caller to judge.
    """
    asking: dict[str, list[D]] = {}
    for host in projects:
        # Parsing every installed package's requirements would take longer than the rest of a run.
        if host.manifest or any("gfx" in extra for extra in host.metadata.extras):
            for project in Extras(host.metadata, host.manifest).projects:
                asking.setdefault(project, []).append(host)
    devices = dict.fromkeys(
        device
        for device, project in projects.items()
        if is_device_wheel(device.metadata, device.manifest, files_of(device))
        or (project in asking and _has_only_device_files(files_of(device)))
    )
    hosts_of = {}
    for device in devices:
        named = host_of(device.metadata, device.manifest)
        hosts = asking.get(projects[device]) or [h for h in projects if projects[h] == named]
        hosts_of[device] = [host for host in hosts if host not in devices]
    return hosts_of


def sort_into_sets(wheels: Sequence[Wheel]) -> tuple[list[WheelSet], list[Finding]]:
    """Return the sets, and a finding for each device wheel or switch that is in none of them."""
    switches = {w: str(w.name) for w in wheels if w.manifest and w.manifest.role == "switch"}
    projects = {wheel: wheel.name.project for wheel in wheels if wheel not in switches}
    hosts_of = pair_with_hosts(projects, lambda wheel: wheel.members)
    sets = {}
    for host in projects:
        if host not in hosts_of:
            extras = Extras(host.metadata, host.manifest)
            names = extras.switch.file_names if extras.switch else ()
            own = [wheel for wheel, name in switches.items() if name in names]
            sets[host] = WheelSet(host, extras, [], own)
    reasons: dict[Wheel, str] = {}
    for device, candidates in hosts_of.items():
        for host in candidates:
            if device.name.project not in sets[host].extras.projects:
                continue
            if reason := why_not_its_host(device, host):
                reasons.setdefault(device, f"its {reason} from {host.path.name}'s")
            else:
                sets[host].devices.append(device)
    in_use = {wheel for own in sets.values() for wheel in (*own.devices, *own.switches)}
    strays = []
    for wheel in (*hosts_of, *switches):
        if wheel not in in_use:
            reason = reasons.get(wheel, "no host wheel here asks for it")
            strays.append(Finding("stray-wheel", wheel.path.name, reason))
    return list(sets.values()), strays


def is_among(host: Wheel, sharers: Sequence[str]) -> bool:
    """Whether the file names `sharers` have `host`, or the host of which it is a variant."""
    return str(host.name) in sharers or str(host.name.without_variant()) in sharers


def why_not_its_host(device: Wheel, host: Wheel) -> str | None:
    """Return why `device` cannot be installed with `host`, or None if it can."""
    wanted = (host.manifest and host.manifest.device_version) or host.name.version
    if device.name.release[1] != canonical_version(wanted):
        return "version differs"
    if device.manifest and device.manifest.shared_by:
        is_listed = is_among(host, device.manifest.shared_by)
        has_its_platforms = device.name.platforms >= host.name.platforms
        is_for_any_python = device.name.tag.startswith("py3-none-")
        return None if is_listed and is_for_any_python and has_its_platforms else "tags differ"
    if device.name.build != host.name.build:
        return "build tag differs"
    if host.manifest:
        return None if device.name.tags == host.name.tags else "tags differ"
    # AMD's tool keeps only one of the host's tags, and may give a device wheel py3-none.
    for tag in device.name.tags:
        if tag in host.name.tags or (tag.abi == "none" and tag.platform in host.name.platforms):
            return None
    return "tags differ"
