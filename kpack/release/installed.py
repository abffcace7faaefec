"""Sort the packages of one site-packages folder into hosts and their device wheels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kpack.formats.pack import SUFFIX
from kpack.release.wheel_sets import Extras, build_of, pair_with_hosts, pins
from kpack.wheels.installed import Package
from kpack.wheels.metadata import Headers
from kpack.wheels.names import canonical_version
from kpack.wheels.record import RecordRow


@dataclass
class DeviceWheels:
    """The installed packages that go with a host.

    Attributes:
        current: The device wheels that match the host.
        stale: Device wheels of another release, or of another build of this one.
        switch: The package that chose which device wheels a plain install got.
    """

    extras: Extras = field(default_factory=lambda: Extras(Headers(), None))
    current: list[Package] = field(default_factory=list)
    stale: list[Package] = field(default_factory=list)
    switch: Package | None = None


class Site:
    """The packages of one folder.

    Attributes:
        hostless: The device wheels whose host is not installed.
    """

    def __init__(self, packages: Sequence[Package]) -> None:
        self._packages = packages
        self._by_project = {package.project: package for package in packages}
        self.hostless: list[Package] = []

    def by_host(self) -> dict[Package, DeviceWheels]:
        """Map each package to its device wheels. Device wheels with a host are not listed."""
        projects = {
            package: package.project
            for package in self._packages
            if not (package.manifest and package.manifest.role in ("switch", "auto"))
        }
        by_host = {host: DeviceWheels(Extras(host.metadata, host.manifest)) for host in projects}
        for device, hosts in pair_with_hosts(projects, lambda own: own.rows_by_path).items():
            if not hosts:
                self.hostless.append(device)
                continue
            del by_host[device]
            own = by_host[hosts[-1]]
            (own.stale if _is_stale(device, hosts[-1]) else own.current).append(device)
        for package, device_wheels in by_host.items():
            if package.manifest:
                project = package.manifest.switch or package.manifest.auto
                device_wheels.switch = self._by_project.get(project)
        return by_host

    @cached_property
    def pack_owners(self) -> dict[str | None, tuple[Package, RecordRow]]:
        """The owner of each file named like a pack, by location. Any package may supply one."""
        owners = {}
        for package in self._packages:
            for row in package.rows:
                if row.path.endswith(SUFFIX):
                    owners[package.location(row.path)] = (package, row)
        return owners

    @cached_property
    def per_gpu_files(self) -> list[str]:
        """Each file whose path mentions a GPU. Any package may add to another's database."""
        names: list[str] = []
        for package in self._packages:
            names += [name for name in package.rows_by_path if "gfx" in name]
        return names


def _is_stale(device: Package, host: Package) -> bool:
    for package in (device, host):
        if package.problem or (package.had_manifest and not package.manifest):
            return False  # There is no way to tell, and the damage is reported elsewhere.
    if build_of(device.manifest) != build_of(host.manifest):
        return True
    if host.manifest:
        # One build may have been split twice, into other groups or with another build tag.
        version = host.manifest.device_version or host.version
        is_other_version = canonical_version(device.version) != canonical_version(version)
        return is_other_version or device.project not in host.manifest.wheels
    requirements = device.metadata.requirements()
    return not any(pins(requirement, host.version) for _, requirement in requirements)
