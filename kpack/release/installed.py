"""Sort the packages of one site-packages folder into hosts and their device wheels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kpack.formats.pack import SUFFIX
from kpack.release.wheel_sets import Extras, build_of, host_of, is_device_wheel, pins
from kpack.wheels.installed import Package
from kpack.wheels.metadata import Headers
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
        by_host: dict[Package, DeviceWheels] = {}
        host_by_wheel: dict[str, Package] = {}
        for package in self._packages:
            by_host[package] = DeviceWheels(Extras(package.metadata, package.manifest))
            if package.manifest or _has_gpu_extras(package):
                host_by_wheel.update(dict.fromkeys(by_host[package].extras.projects, package))
        for package in self._packages:
            if package.manifest and package.manifest.role in ("switch", "auto"):
                del by_host[package]
            elif package.project in host_by_wheel or _is_device_wheel(package):
                self._join(package, host_by_wheel.get(package.project), by_host)
        for package, device_wheels in by_host.items():
            if package.manifest:
                project = package.manifest.switch or package.manifest.auto
                device_wheels.switch = self._by_project.get(project)
        return by_host

    def _join(
        self, device: Package, listed_by: Package | None, by_host: dict[Package, DeviceWheels]
    ) -> None:
        """Move `device` to the device wheels of its host."""
        host = listed_by or self._by_project.get(host_of(device.metadata, device.manifest) or "")
        if host is None or host is device or host not in by_host:
            self.hostless.append(device)
            return
        if by_host[device].current or by_host[device].stale:
            return  # It is itself a host.
        del by_host[device]
        if _is_stale(device, host):
            by_host[host].stale.append(device)
        else:
            by_host[host].current.append(device)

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


def _has_gpu_extras(package: Package) -> bool:
    # Parsing every package's requirements would take longer than the rest of a run.
    return any("gfx" in extra for extra in package.metadata.extras)


def _is_device_wheel(package: Package) -> bool:
    return is_device_wheel(package.metadata, package.manifest, package.rows_by_path)


def _is_stale(device: Package, host: Package) -> bool:
    for package in (device, host):
        if package.problem or (package.had_manifest and not package.manifest):
            return False  # There is no way to tell, and the damage is reported elsewhere.
    if build_of(device.manifest) != build_of(host.manifest):
        return True
    if host.manifest:
        # One build may have been split twice, into other groups.
        return device.project not in host.manifest.wheels
    requirements = device.metadata.requirements()
    return not any(pins(requirement, host.version) for _, requirement in requirements)
