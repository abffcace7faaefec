"""Find and scan what `doctor` examines: installed packages, plain folders and single binaries."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kpack.errors import KpackError, os_errors_explained
from kpack.formats.manifest import Manifest
from kpack.gpus.registry import Registry
from kpack.release.installed import DeviceWheels, Site
from kpack.results import StrPath
from kpack.scan.disk import Disk, scan_environment, scan_tree
from kpack.scan.files import scan_file
from kpack.scan.inventory import Inventory
from kpack.validate.report import Report
from kpack.wheels.installed import Package, real_prefix

_SOURCES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".inc")


@dataclass(frozen=True, eq=False)
class Subject:
    """A package, folder or binary to examine.

    Attributes:
        package: None for a plain folder or a single binary.
        site: The packages that are installed in the same folder as `package`.
    """

    inventory: Inventory[object]
    package: Package | None = None
    site: Site | None = None
    device_wheels: DeviceWheels = field(default_factory=DeviceWheels)

    @property
    def name(self) -> str:
        return self.inventory.name

    @property
    def manifest(self) -> Manifest | None:
        return self.inventory.manifest

    @property
    def is_device_wheel(self) -> bool:
        """Whether this holds per-GPU files for the libraries of another package."""
        if self.package is None or self.inventory.libraries:
            return False
        if self.manifest:
            return self.manifest.role == "device"
        return any(map(self.inventory.registry.find, self.package.project.split("-")))

    @cached_property
    def has_gpu_code(self) -> bool:
        inventory = self.inventory
        if inventory.binaries or inventory.databases or self.manifest or inventory.problems:
            return True
        return bool(self.device_wheels.current or (self.package and self.package.had_manifest))

    def was_made_without(self, gpu: str) -> bool:
        """Whether kpack wrote nothing for `gpu`, though shared device wheels may support it."""
        return self.manifest is not None and gpu not in self.manifest.gpus


def find_subjects(
    env: StrPath | None, paths: Sequence[Path], registry: Registry, report: Report
) -> list[Subject]:
    """Scan the packages of `env`, and each folder or binary in `paths`."""
    subjects = []
    if env is not None:
        subjects += _disk_subjects(scan_environment(real_prefix(env), registry), report)
    for path in paths:
        if os.path.isdir(path):
            subjects += _disk_subjects(scan_tree(real_prefix(path), registry), report)
        else:
            subjects.append(_file_subject(path, registry))
    return subjects


def _disk_subjects(disk: Disk, report: Report) -> list[Subject]:
    """Return a subject for each package, and one for all files that no package owns.

    A device wheel is examined as part of its host, if the host is installed.
    """
    by_folder: dict[Path, dict[Package, Inventory[Package]]] = {}
    for inventory in disk.packages:
        package = inventory.source
        by_folder.setdefault(package.site, {})[_without_sources(package)] = inventory
    subjects = []
    for inventories in by_folder.values():
        site = Site(list(inventories))
        for package, device_wheels in site.by_host().items():
            subjects.append(Subject(inventories[package], package, site, device_wheels))
        for package in site.hostless:
            message = f"{package.name} is installed, but no installed host wheel uses it"
            report.warn("unused-wheel", message)
    if disk.unowned:
        subjects.append(Subject(disk.unowned))
    return subjects


def _without_sources(package: Package) -> Package:
    """Drop the `RECORD` rows of source files, which make up most of an environment's rows."""
    rows = [row for row in package.rows if "gfx" in row.path or not row.path.endswith(_SOURCES)]
    return replace(package, rows=tuple(rows))


def _file_subject(path: Path, registry: Registry) -> Subject:
    path.stat()  # A missing file is wrong input, not a finding.
    if not path.is_file():
        raise KpackError(f"{path} is neither a file nor a folder")
    if path.suffix == ".whl":
        raise KpackError(
            f"{path} is a wheel, and doctor examines what is installed", "use `kpack verify`"
        )
    try:
        with os_errors_explained():
            inventory = scan_file(path, registry)
    except KpackError as error:
        inventory = Inventory(source=path, name=str(path), problems=error.lines, registry=registry)
    return Subject(replace(inventory, folder=path.absolute().parent))
