"""Find and scan what `doctor` examines: installed packages, plain folders and single binaries."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kpack.commands.doctor.advice import Advice
from kpack.commands.doctor.pythons import frozen_folder, search_path, variable_search_path
from kpack.errors import KpackError, os_errors_explained
from kpack.formats.manifest import FILE_NAME
from kpack.formats.marker import NativeMarker
from kpack.formats.pack import SUFFIX
from kpack.gpus.registry import Registry
from kpack.loaders import needing_runtime_support
from kpack.loaders.disk_lookup import DiskLookup
from kpack.release.wheel_sets import Extras, build_of, pair_with_hosts, pins
from kpack.scan.coverage import gpus_with_code
from kpack.scan.disk import scan_environment, scan_package, scan_tree
from kpack.scan.files import list_folder, scan_file
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.validate.report import Report
from kpack.wheels.installed import Package, active_prefix, read_package, real_prefix
from kpack.wheels.metadata import Headers
from kpack.wheels.names import canonical_version
from kpack.wheels.record import RecordRow

_SOURCES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".inc")
_RECORD = ".dist-info/RECORD"
_BUNDLED_WHEEL = re.compile(r"(^|/)(pip|setuptools|wheel)-[^/]*$")
_Scanned = dict[Package, Inventory[Package]]


class Site:
    """The packages that are installed in one folder."""

    def __init__(self, packages: Iterable[Package] = (), sys_path: Sequence[Path] = ()) -> None:
        """`sys_path` has the folders in which their Python looks for modules."""
        self.packages, self.sys_path = list(packages), sys_path

    @cached_property
    def gpu_files(self) -> dict[str | None, tuple[Package, RecordRow]]:
        """The owner of each pack or file named for a GPU, by path. Any package may supply one."""
        owners = {}
        for package in self.packages:
            for row in package.rows:
                if "gfx" in row.path or row.path.endswith(SUFFIX):
                    owners[package.location(row.path)] = (package, row)
        return owners


class Subject:
    """A package, folder or binary to examine.

    Attributes:
        report: Gets what is found. All subjects share it.
        package: None for a plain folder or a single binary.
        site: The packages that are installed in the same folder as `package`.
        extras: What `package` says about its device wheels.
        devices: Its installed device wheels.
        stale: Device wheels of another release, or of another build of this one.
        misplaced: Its device wheels in other folders, where it does not find their files.
    """

    def __init__(
        self,
        inventory: Inventory[object],
        report: Report,
        package: Package | None = None,
        site: Site | None = None,
    ) -> None:
        self.inventory, self.report = inventory, report
        self.name, self.manifest = inventory.name, inventory.manifest
        self.registry = inventory.registry
        self.package, self.site = package, site or Site()
        self.extras = Extras(package.metadata if package else Headers(), self.manifest)
        self.lookups = DiskLookup(inventory, self.search_path)
        self.devices: list[Package] = []
        self.stale: list[Package] = []
        self.misplaced: list[Package] = []

    def fail(self, kind: str, message: str) -> None:
        self.report.add(kind, self.name, message)

    def warn(self, kind: str, message: str) -> None:
        self.report.warn(kind, f"{self.name}: {message}")

    @property
    def is_device_wheel(self) -> bool:
        """Whether this holds per-GPU files for the libraries of another package."""
        if self.package is None or self.inventory.libraries:
            return False
        if self.manifest:
            return self.manifest.role == "device"
        return any(map(self.registry.find, self.package.project.split("-")))

    @cached_property
    def file_names(self) -> list[str]:
        """The subject's files, and those of its device wheels."""
        in_devices = (name for device in self.devices for name in device.rows_by_path)
        return [*self.inventory.files, *in_devices]

    @cached_property
    def has_gpu_code(self) -> bool:
        inventory = self.inventory
        if inventory.binaries or inventory.databases or self.manifest or inventory.problems:
            return True
        return bool(self.devices or (self.package and self.package.had_manifest))

    @cached_property
    def offered_gpus(self) -> tuple[str, ...]:
        """The GPUs that the subject has code for, or whose device wheels it names."""
        if self.manifest and self.manifest.partial:
            return self.manifest.gpus
        by_extras = self.extras.gpus(self.registry)
        return self.registry.ordered({*by_extras, *gpus_with_code(self.inventory)})

    @cached_property
    def advice(self) -> Advice:
        assert self.package is not None
        # The markers repeat the publisher's index, which helps if the manifest is damaged.
        markers = [
            marker for binary in self.inventory.libraries.values() for marker in binary.markers
        ]
        urls = [marker.index_url for marker in markers if isinstance(marker, NativeMarker)]
        index_url = self.manifest.index_url if self.manifest else next(iter(urls), "")
        return Advice(self.package, self.extras, index_url)

    def search_path(self, library: str) -> Sequence[Path]:
        """Return the folders on `sys.path` in a process that opens `library`."""
        if self.package:
            return self.site.sys_path
        frozen = frozen_folder(Path(self.inventory.location(library)).parent)
        return [frozen] if frozen else variable_search_path()

    def was_made_without(self, gpu: str) -> bool:
        """Whether kpack wrote nothing for `gpu`, though shared device wheels may support it."""
        return self.manifest is not None and gpu not in self.manifest.gpus


def usual_environment(registry: Registry) -> Path:
    """Return the active environment. With none, that is kpack's own or else the project's."""
    prefix, project = active_prefix() or real_prefix(sys.prefix), Path(".venv")
    if active_prefix() or not project.is_dir():
        return prefix
    own = [Subject(package, Report()) for package in scan_environment(prefix, registry).packages]
    return prefix if any(subject.has_gpu_code for subject in own) else project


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
            subjects.append(Subject(_scan_binary(path, registry), report))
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
    subjects = [*_package_subjects(disk.packages, report), Subject(disk.unowned, report)]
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
        for other in path:
            if other not in by_folder:
                by_folder[other], paths[other] = _scan_releases(other, by_folder[folder]), path
    subjects: dict[Package, Subject] = {}
    hostless = []
    for folder, scanned in by_folder.items():
        site = Site(scanned, paths[folder])
        projects = {package: package.project for package in scanned if not _is_switch(package)}
        for package in projects:
            subjects[package] = Subject(scanned[package], report, package, site)
        for device, hosts in pair_with_hosts(projects, lambda own: own.rows_by_path).items():
            if not hosts:
                hostless.append(device)
                continue
            del subjects[device]
            host = subjects[hosts[-1]]
            (host.stale if _is_stale(device, hosts[-1]) else host.devices).append(device)
    for package, subject in subjects.items():
        for other in subject.site.sys_path:
            if other != package.site:
                _add_device_wheels(subject, by_folder[other])
    in_use = {device for subject in subjects.values() for device in subject.devices}
    for package in hostless:
        if package not in in_use:
            message = f"{package.name} is installed, but no installed host wheel uses it"
            report.warn("unused-wheel", message)
    return list(subjects.values())


def _is_switch(package: Package) -> bool:
    """Whether the package only chooses which device wheels a plain install gets."""
    return package.manifest is not None and package.manifest.role in ("switch", "auto")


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


def _scan_releases(folder: Path, own: _Scanned) -> _Scanned:
    """Scan what kpack wrote in another folder on `sys.path`, except hosts that `own` hides."""
    registry, hidden = next(iter(own.values())).registry, {package.project for package in own}
    scanned = {}
    for manifest in sorted(folder.glob(f"*.dist-info/{FILE_NAME}")):
        package = read_package(folder, manifest.parent)
        is_device_wheel = package.manifest and package.manifest.role == "device"
        if is_device_wheel or package.project not in hidden:
            scanned[package] = scan_package(package, registry)
    return scanned


def _add_device_wheels(subject: Subject, elsewhere: Iterable[Package]) -> None:
    """Add those of the host's device wheels that are installed only in another folder."""
    manifest = subject.manifest
    if manifest is None:
        return
    for package in elsewhere:
        lacking = set(manifest.wheels) - {device.project for device in subject.devices}
        if package.project in lacking and build_of(package.manifest) == manifest.build:
            # Only kpack's loader searches sys.path: for packs and, on Linux, for moved databases.
            is_linux = "win" not in manifest.tag.rpartition("-")[2]
            files = [name for name in package.rows_by_path if ".dist-info/" not in name]
            is_found = all(name.endswith(SUFFIX) or (is_linux and is_moved(name)) for name in files)
            is_found = is_found and not needing_runtime_support(subject.inventory.split_libraries)
            (subject.devices if is_found else subject.misplaced).append(package)


def is_moved(name: str) -> bool:
    """Whether a device wheel's file lies in its release's own folder, such as `NAME.kpack/TAG`."""
    return bool(re.search(r"[._]kpack/[^/]+/", name))


def _without_sources(package: Package) -> Package:
    """Drop the `RECORD` rows of source files, which make up most of an environment's rows."""
    rows = [row for row in package.rows if "gfx" in row.path or not row.path.endswith(_SOURCES)]
    return replace(package, rows=tuple(rows))


def _scan_binary(path: Path, registry: Registry) -> Inventory[Path]:
    path.stat()  # A missing file is wrong input, not a finding.
    if not path.is_file():
        raise KpackError(f"{path} is neither a file nor a folder")
    if path.suffix == ".whl":
        raise _not_installed(f"{path} is a wheel")
    try:
        with os_errors_explained():
            return scan_file(path, registry)
    except KpackError as error:
        unread = Inventory(source=path, name=str(path), problems=error.lines, registry=registry)
        return replace(unread, folder=path.absolute().parent)
