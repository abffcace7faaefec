"""Find and scan what `doctor` examines: installed packages, plain folders and single binaries."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kpack.commands.doctor.installers import Pip, installer_for
from kpack.commands.doctor.pythons import (
    frozen_folder,
    is_active,
    search_path,
    variable_search_path,
)
from kpack.errors import KpackError, os_errors_explained
from kpack.formats.manifest import FILE_NAME, Manifest
from kpack.formats.marker import NativeMarker
from kpack.formats.pack import SUFFIX
from kpack.gpus.registry import Registry
from kpack.loaders import needing_runtime_support
from kpack.release.installed import DeviceWheels, Site
from kpack.scan.disk import scan_environment, scan_package, scan_tree
from kpack.scan.files import list_folder, scan_file
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.validate.report import Report
from kpack.wheels.installed import Package, active_prefix, read_package, real_prefix

_SOURCES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".inc")
_RECORD = ".dist-info/RECORD"
_BUNDLED_WHEEL = re.compile(r"(^|/)(pip|setuptools|wheel)-[^/]*$")
_Scanned = dict[Package, Inventory[Package]]


@dataclass(frozen=True, eq=False)
class Subject:
    """A package, folder or binary to examine.

    Attributes:
        package: None for a plain folder or a single binary.
        site: The packages that are installed in the same folder as `package`.
        sys_path: The folders in which the Python of `package` looks for modules.
        misplaced: Device wheels in those other folders, where the host does not find their files.
    """

    inventory: Inventory[object]
    package: Package | None = None
    site: Site | None = None
    device_wheels: DeviceWheels = field(default_factory=DeviceWheels)
    sys_path: Sequence[Path] = ()
    misplaced: Sequence[Package] = ()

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
    def file_names(self) -> list[str]:
        """The subject's files, and those of its device wheels."""
        in_devices = (name for device in self.device_wheels.current for name in device.rows_by_path)
        return [*self.inventory.files, *in_devices]

    @cached_property
    def has_gpu_code(self) -> bool:
        inventory = self.inventory
        if inventory.binaries or inventory.databases or self.manifest or inventory.problems:
            return True
        return bool(self.device_wheels.current or (self.package and self.package.had_manifest))

    @cached_property
    def installer(self) -> Pip:
        """The commands of the tool that manages `package`."""
        assert self.package is not None
        # The markers repeat the publisher's index, which helps if the manifest is damaged.
        markers = [
            marker for binary in self.inventory.libraries.values() for marker in binary.markers
        ]
        urls = [marker.index_url for marker in markers if isinstance(marker, NativeMarker)]
        index_url = self.manifest.index_url if self.manifest else next(iter(urls), "")
        return installer_for(self.package, index_url)

    def search_path(self, library: str) -> Sequence[Path]:
        """Return the folders on `sys.path` in a process that opens `library`."""
        if self.package:
            return self.sys_path
        frozen = frozen_folder(Path(self.inventory.location(library)).parent)
        return [frozen] if frozen else variable_search_path()

    def was_made_without(self, gpu: str) -> bool:
        """Whether kpack wrote nothing for `gpu`, though shared device wheels may support it."""
        return self.manifest is not None and gpu not in self.manifest.gpus


def usual_environment(registry: Registry) -> Path:
    """Return the active environment. With none, that is kpack's own or else the project's."""
    prefix, project = real_prefix(active_prefix()), Path(".venv")
    if is_active(prefix) or not project.is_dir():
        return prefix
    packages = scan_environment(prefix, registry).packages
    return prefix if any(Subject(package).has_gpu_code for package in packages) else project


def find_subjects(
    prefix: Path | None, paths: Sequence[Path], registry: Registry, report: Report
) -> list[Subject]:
    """Scan the packages of the environment `prefix`, and each folder or binary in `paths`."""
    subjects = []
    if prefix is not None:
        subjects += _package_subjects(scan_environment(prefix, registry).packages, report)
    for path in paths:
        if os.path.isdir(path):
            subjects += _folder_subjects(path, registry, report)
        else:
            subjects.append(_file_subject(path, registry))
    return subjects


def _folder_subjects(folder: Path, registry: Registry, report: Report) -> list[Subject]:
    """Return a subject for each package below `folder`, and one for all other files."""
    root = real_prefix(folder)
    listing = list_folder(root)
    # A freezer copies the metadata of some packages, but moves, edits and omits their files.
    records = {name: (root / name).parents[1] for name in listing.files if name.endswith(_RECORD)}
    frozen = {name for name, site in records.items() if frozen_folder(site) == site}
    listing.files = [name for name in listing.files if name not in frozen]
    disk = scan_tree(root, registry, listing)
    assert disk.unowned is not None
    subjects = [*_package_subjects(disk.packages, report), Subject(disk.unowned)]
    wheels = [name for name in (*listing.files, *listing.links) if name.endswith(".whl")]
    # Python itself comes with a wheel or two.
    if wheels := [name for name in wheels if not _BUNDLED_WHEEL.search(name)]:
        if not any(subject.has_gpu_code for subject in subjects):
            raise _not_installed(f"{folder} holds wheels")
        report.skip(f"{counted(len(wheels), 'wheel')} in {folder}")
    return subjects


def _not_installed(what: str) -> KpackError:
    return KpackError(
        f"{what}, and doctor examines what is installed",
        "use `kpack verify` to check a release, or `kpack check` to list its GPUs",
    )


def _package_subjects(inventories: Sequence[Inventory[Package]], report: Report) -> list[Subject]:
    """Return a subject for each package. A device wheel is examined as part of its host."""
    by_folder: dict[Path, _Scanned] = {}
    for inventory in inventories:
        package = inventory.source
        by_folder.setdefault(package.site, {})[_without_sources(package)] = inventory
    paths = {folder: search_path(folder) for folder in by_folder}
    for folder, path in list(paths.items()):
        for other in (place for place in path if place not in by_folder):
            by_folder[other], paths[other] = _scan_releases(other, by_folder[folder]), path
    subjects, hostless = [], []
    for folder, scanned in by_folder.items():
        site = Site(list(scanned))
        elsewhere = [
            package for other in paths[folder] if other != folder for package in by_folder[other]
        ]
        for package, device_wheels in site.by_host().items():
            subject = Subject(scanned[package], package, site, device_wheels, paths[folder])
            subjects.append(_with_device_wheels(subject, elsewhere))
        hostless += site.hostless
    in_use = {device for subject in subjects for device in subject.device_wheels.current}
    for package in hostless:
        if package not in in_use:
            message = f"{package.name} is installed, but no installed host wheel uses it"
            report.warn("unused-wheel", message)
    return subjects


def _scan_releases(folder: Path, own: _Scanned) -> _Scanned:
    """Scan what kpack wrote in another folder on `sys.path`, except hosts that `own` hides."""
    registry, hidden = next(iter(own.values())).registry, {package.project for package in own}
    scanned = {}
    for manifest in sorted(folder.glob(f"*.dist-info/{FILE_NAME}")):
        package = read_package(folder, manifest.parent)
        if package.project not in hidden or (
            package.manifest and package.manifest.role == "device"
        ):
            scanned[package] = scan_package(package, registry)
    return scanned


def _with_device_wheels(subject: Subject, elsewhere: Sequence[Package]) -> Subject:
    """Add those of the host's device wheels that are installed only in other folders."""
    manifest, current = subject.manifest, [*subject.device_wheels.current]
    misplaced: list[Package] = []
    for package in elsewhere:
        if not (manifest and package.manifest and package.manifest.build == manifest.build):
            continue
        if package.project in set(manifest.wheels) - {device.project for device in current}:
            # Only kpack's loader searches sys.path: for packs and, on Linux, for moved databases.
            is_linux = "win" not in manifest.tag.rpartition("-")[2]
            files = [name for name in package.rows_by_path if ".dist-info/" not in name]
            is_found = all(name.endswith(SUFFIX) or (is_linux and is_moved(name)) for name in files)
            is_found = is_found and not needing_runtime_support(subject.inventory.split_libraries)
            (current if is_found else misplaced).append(package)
    device_wheels = replace(subject.device_wheels, current=current)
    return replace(subject, device_wheels=device_wheels, misplaced=misplaced)


def is_moved(name: str) -> bool:
    """Whether a device wheel's file lies in its release's own folder, such as `NAME.kpack/TAG`."""
    return bool(re.search(r"[._]kpack/[^/]+/", name))


def _without_sources(package: Package) -> Package:
    """Drop the `RECORD` rows of source files, which make up most of an environment's rows."""
    rows = [row for row in package.rows if "gfx" in row.path or not row.path.endswith(_SOURCES)]
    return replace(package, rows=tuple(rows))


def _file_subject(path: Path, registry: Registry) -> Subject:
    path.stat()  # A missing file is wrong input, not a finding.
    if not path.is_file():
        raise KpackError(f"{path} is neither a file nor a folder")
    if path.suffix == ".whl":
        raise _not_installed(f"{path} is a wheel")
    try:
        with os_errors_explained():
            inventory = scan_file(path, registry)
    except KpackError as error:
        inventory = Inventory(source=path, name=str(path), problems=error.lines, registry=registry)
    return Subject(replace(inventory, folder=path.absolute().parent))
