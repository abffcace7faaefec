"""Find and scan what `doctor` examines: installed packages, plain folders and single binaries."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kpack.commands.doctor.report import Report
from kpack.commands.doctor.sites import Family, Site
from kpack.errors import KpackError, os_errors_explained
from kpack.formats.manifest import Manifest
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.results import StrPath
from kpack.scan.files import databases_below, list_folder, scan_file, scan_listing, scan_package
from kpack.scan.inventory import Inventory
from kpack.wheels.installed import Package, installed_packages, read_package, real_prefix

_SOURCES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".inc")


@dataclass(frozen=True, eq=False)
class Subject:
    """One thing to examine.

    Attributes:
        inventory: Its GPU code.
        folder: Where the inventory's file names start.
        scan_errors: A line for each file that cannot be read. The inventory then lacks binaries.
        package: The installed package. None for a plain folder or a single binary.
        site: The packages that are installed beside it.
        family: The package's device wheels.
    """

    inventory: Inventory[object]
    folder: Path
    scan_errors: tuple[str, ...] = ()
    package: Package | None = None
    site: Site | None = None
    family: Family = field(default_factory=Family)

    @property
    def name(self) -> str:
        return self.inventory.name

    @property
    def manifest(self) -> Manifest | None:
        return self.inventory.manifest

    @property
    def is_device_wheel(self) -> bool:
        """Whether this holds one GPU's files for libraries that are in some other package."""
        if self.package is None or self.inventory.libraries:
            return False
        if self.manifest:
            return self.manifest.role == "device"
        return "-gfx" in self.package.project

    @cached_property
    def has_gpu_code(self) -> bool:
        inventory = self.inventory
        if inventory.binaries or inventory.databases or self.manifest or self.scan_errors:
            return True
        return bool(self.family.current or (self.package and self.package.had_manifest))

    def was_made_without(self, gpu: str) -> bool:
        """Whether kpack wrote nothing for `gpu`, though shared device wheels may serve it."""
        return self.manifest is not None and gpu not in self.manifest.gpus

    def path(self, name: str) -> str:
        """Where the inventory's file `name` is, with no link resolved."""
        location = self.package.location(name) if self.package else None
        return location or os.path.join(self.folder, name)


def find_subjects(
    env: StrPath | None, paths: Sequence[Path], registry: Registry, report: Report
) -> list[Subject]:
    """The packages of `env`, and what is in or at each of `paths`."""
    subjects = []
    if env is not None:
        subjects += _package_subjects(installed_packages(env), registry, report)
    for path in paths:
        if os.path.isdir(path):
            subjects += _folder_subjects(real_prefix(path), registry, report)
        else:
            subjects.append(_file_subject(path, registry))
    return subjects


def _package_subjects(
    packages: Sequence[Package], registry: Registry, report: Report
) -> list[Subject]:
    """A subject for each package. A device wheel is examined with its host, if that is there."""
    by_folder: dict[Path, list[Package]] = {}
    for package in packages:
        by_folder.setdefault(package.site, []).append(_without_sources(package))
    subjects = []
    for neighbours in by_folder.values():
        site = Site(neighbours)
        for package, family in site.families().items():
            subjects.append(_package_subject(package, site, family, registry))
        for package in site.hostless:
            message = f"{package.name} is installed, but no installed host wheel uses it"
            report.warn("unused-wheel", message)
    return subjects


def _without_sources(package: Package) -> Package:
    """`package` without the rows of source files, which are most of an environment's."""
    rows = [row for row in package.rows if "gfx" in row.path or not row.path.endswith(_SOURCES)]
    return replace(package, rows=tuple(rows))


def _package_subject(package: Package, site: Site, family: Family, registry: Registry) -> Subject:
    def scan() -> Inventory[object]:
        links = {}
        for row in package.rows:
            if row.path not in package.files and (location := package.location(row.path)):
                links[row.path] = Path(location)
        return _with_links(scan_package(package, registry), links, package.files.values())

    names = dict.fromkeys(row.path for row in package.rows)
    inventory, errors = _scanned(scan, package.name, names, package.manifest, registry)
    return Subject(inventory, package.site, errors, package, site, family)


def _folder_subjects(folder: Path, registry: Registry, report: Report) -> list[Subject]:
    """The Python packages anywhere below `folder`, and one subject for all its other files."""
    listing = list_folder(folder)
    packages = []
    owned: set[str | None] = set()
    for name in (*listing.files, *listing.links):
        if name.endswith(".dist-info/RECORD"):
            package = read_package(folder, (folder / name).parent)
            packages.append(package)
            owned.update(map(package.location, package.rows_by_path))

    def loose(names: Sequence[str]) -> list[str]:
        return [name for name in names if os.path.normpath(f"{folder}/{name}") not in owned]

    files, links = loose(listing.files), loose(listing.links)
    inventory, problems = scan_listing(folder, replace(listing, files=files), registry)
    outward = {}
    for name in links:
        if not real_prefix(folder / name).is_relative_to(folder):
            outward[name] = folder / name
    with_links = replace(
        inventory,
        files=[*files, *links],
        databases={**inventory.databases, **databases_below(folder, links, registry)},
    )
    whole, errors = _scanned(
        lambda: _with_links(with_links, outward, ()), str(folder), (), None, registry
    )
    rest = Subject(whole, folder, (*problems, *errors))
    return [*_package_subjects(packages, registry, report), rest]


def _file_subject(path: Path, registry: Registry) -> Subject:
    path.stat()  # A missing file is wrong input, not a finding.
    if not path.is_file():
        raise KpackError(f"{path} is neither a file nor a folder")
    if path.suffix == ".whl":
        raise KpackError(
            f"{path} is a wheel, and doctor examines what is installed", "use `kpack verify`"
        )
    inventory, errors = _scanned(lambda: scan_file(path, registry), str(path), (), None, registry)
    return Subject(inventory, path.absolute().parent, errors)


def _scanned(
    scan: Callable[[], Inventory[object]],
    name: str,
    files: Collection[str],
    manifest: Manifest | None,
    registry: Registry,
) -> tuple[Inventory[object], tuple[str, ...]]:
    """The result of `scan`. If it fails: what the names in `files` tell, and the errors."""
    try:
        with os_errors_explained():
            inventory = scan()
        _ = inventory.targets  # This parses the bundles' target ids, which may be damaged.
        return inventory, ()
    except KpackError as error:
        by_name = Inventory(
            source=name,
            name=name,
            files=files,
            binaries={},
            databases=find_databases(files, registry),
            runtimes={},
            manifest=manifest,
            registry=registry,
        )
        return by_name, error.lines


def _with_links(
    inventory: Inventory[object], links: Mapping[str, Path], scanned: Collection[Path]
) -> Inventory[object]:
    """`inventory`, with the binaries behind `links` that a scan passes over."""
    if not links:
        return inventory
    binaries, runtimes = dict(inventory.binaries), dict(inventory.runtimes)
    seen = set(scanned)
    for name, path in links.items():
        target = real_prefix(path)
        if target in seen or not os.path.isfile(target):
            continue
        seen.add(target)
        found = scan_file(path, inventory.registry)
        if found.binaries:
            binaries[name] = found.binaries[path.name]
        if found.runtimes:
            runtimes[name] = found.runtimes[path.name]
    return replace(inventory, binaries=binaries, runtimes=runtimes)
