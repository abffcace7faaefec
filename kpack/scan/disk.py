"""Scan a folder on disk, for `thin`, `doctor`, `inspect` and `check`.

The scan finds what each file is, which GPUs need it, which package owns it and where a symlink
points. In a Python environment, only the files of installed packages are scanned.
"""

import os
import posixpath
import stat
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from kpack.binary.fatbin import FatBinary
from kpack.binary.hip_runtime import is_hip_runtime
from kpack.errors import KpackError
from kpack.gpus.databases import Database, find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import Data, FileAt
from kpack.scan.files import KERNEL_FOLDERS, Listing, list_folder, read_binary
from kpack.scan.inventory import Inventory
from kpack.scan.links import follow, reading_as_an_image
from kpack.wheels.installed import Package, installed_packages, read_package

Source = TypeVar("Source")

# A Python environment has tens of thousands of these, and opening them would take most of a scan.
_NEVER_BINARY = (".py", ".pyc", ".pyi", ".h", ".hpp", ".txt")


@dataclass(frozen=True, eq=False)
class Disk:
    """The contents of a folder, grouped by the package that owns them.

    Attributes:
        root: The folder, with symlinks resolved.
        packages: An inventory for each Python package. Files are named as in its `RECORD`.
        unowned: An inventory of all other files, relative to `root`. None for an environment.
        listing: Everything below `root`. None for an environment, which is not walked.
    """

    root: Path
    packages: Sequence[Inventory[Package]]
    unowned: Inventory[Path] | None = None
    listing: Listing | None = None

    @property
    def inventories(self) -> list[Inventory[object]]:
        return [*self.packages, *filter(None, [self.unowned])]


def real_folder(path: Path) -> Path:
    """Resolve the symlinks in `path`, which must be a folder."""
    path.stat()  # Raises the right error for a missing folder or a symlink loop.
    if not path.is_dir():
        raise KpackError(f"{path} is a file, not a folder")
    return Path(os.path.realpath(path))


def scan_environment(prefix: Path, registry: Registry) -> Disk:
    """Scan the packages installed in `prefix`, which must have its symlinks resolved."""
    packages = installed_packages(prefix)
    return Disk(prefix, [scan_package(package, registry) for package in packages])


def scan_tree(
    root: Path,
    registry: Registry,
    listing: Listing | None = None,
    only: Container[str] | None = None,
) -> Disk:
    """Scan everything below `root`, which must have its symlinks resolved.

    A caller that has looked at the files already passes its `listing`, and in `only` the paths of
    those that may be binaries. No other regular file is then opened.
    """
    listing = listing or list_folder(root)
    packages = []
    owned: set[str] = set()
    for name in (*listing.files, *listing.links):
        if name.endswith(".dist-info/RECORD"):
            package = read_package(root, (root / name).parent)
            packages.append(scan_package(package, registry, only))
            owned.update(locate(package, package.rows_by_path).values())

    start = os.path.join(root, "")
    files = [name for name in listing.files if _joined(start, name) not in owned]
    links = [name for name in listing.links if _joined(start, name) not in owned]
    names = dict.fromkeys([*files, *links])
    databases = databases_below(root, names, registry) | per_gpu_folders(root, links, registry)
    contents = _Contents(root, list(listing.problems))
    for name in files:
        if only is None or _joined(start, name) in only:
            contents.read(name, start + name)
    for name in links:
        contents.read_link(name, start + name, only_outward=True)
    paths = {name: root / name for name in (*contents.binaries, *databases)}
    unowned = contents.inventory(root, str(root), names, databases, paths, registry)
    return Disk(root, packages, unowned, listing)


def _joined(start: str, name: str) -> str:
    return start + name.replace("/", os.sep)


def scan_package(
    package: Package, registry: Registry, only: Container[str] | None = None
) -> Inventory[Package]:
    """Scan the files in `RECORD`. A database file counts even if it is gone from the disk."""
    names = package.rows_by_path
    databases = find_databases(names, registry)
    located = locate(package, (n for n in names if n in databases or not n.endswith(_NEVER_BINARY)))
    contents = _Contents(package.prefix, [])
    links = []
    for name, path in located.items():
        try:
            mode = os.lstat(path).st_mode
        except OSError:
            continue  # `doctor` reports missing files.
        if stat.S_ISREG(mode) and (only is None or path in only):
            contents.read(name, path)
        elif stat.S_ISLNK(mode):
            links.append(name)
    for name in links:
        contents.read_link(name, located[name], only_outward=False)
    paths = {n: Path(located[n]) for n in (*contents.binaries, *databases) if n in located}
    inventory = contents.inventory(package, package.name, names, databases, paths, registry)
    return replace(inventory, manifest=package.manifest, folder=package.site)


def locate(package: Package, names: Iterable[str]) -> dict[str, str]:
    """Map names from `RECORD` to paths on disk, with symlinks to folders resolved.

    A name that itself points outside the environment, through `..` or `/`, is left out.
    """
    real = cache(lambda folder: os.path.join(os.path.normpath(follow(folder)[-1]), ""))
    paths = {}
    for name in names:
        if location := package.location(name):
            folder, _, file_name = location.rpartition(os.sep)
            paths[name] = real(folder + os.sep) + file_name
    return paths


def databases_below(folder: Path, names: Iterable[str], registry: Registry) -> dict[str, Database]:
    """Find the per-GPU files among `names`, which are paths below `folder`.

    The rules are applied to full paths, because a pattern may include part of `folder`, as with
    /opt/rocm/lib/rocblas.
    """
    start = folder.as_posix().removesuffix("/") + "/"

    @cache
    def seen_from_folder(database: Database) -> Database:
        if database.tensile_folder is None:
            return database
        return replace(database, tensile_folder=database.tensile_folder.removeprefix(start))

    found = find_databases((start + name for name in names), registry)
    return {
        path.removeprefix(start): seen_from_folder(database) for path, database in found.items()
    }


def per_gpu_folders(root: Path, names: Iterable[str], registry: Registry) -> dict[str, Database]:
    """Find the `names` that, if they were folders, would hold the files of only one key."""
    found = databases_below(root, (f"{name}/" for name in names), registry)
    return {posixpath.dirname(name): database for name, database in found.items()}


class _Contents:
    """Reads the files of one package, or the unowned ones. Failures are added to `problems`."""

    def __init__(self, root: Path, problems: list[str]) -> None:
        self.binaries: dict[str, FatBinary] = {}
        self._runtimes: dict[str, Data] = {}
        self._links: dict[str, Path] = {}
        self._binary_paths: set[Path] = set()
        self._root, self._problems = root, problems

    def read(self, name: str, path: str) -> None:
        if name.endswith(_NEVER_BINARY):
            return
        try:
            if is_hip_runtime(name):
                self._runtimes[name] = FileAt(Path(path))
            if binary := read_binary(path, name):
                self.binaries[name] = binary
                self._binary_paths.add(Path(path))
        except OSError as error:
            self._problems.append(f"{name} cannot be read: {error.strerror}")
        except KpackError as error:
            self._problems.append("; ".join(error.lines))

    def read_link(self, name: str, path: str, only_outward: bool) -> None:
        """Read the file that a symlink points to, unless it is already among `binaries`."""
        if name.endswith(_NEVER_BINARY) or not os.path.isfile(path):
            return
        target = Path(follow(path)[-1])
        is_outward = not target.is_relative_to(self._root)
        if is_outward:
            in_image = Path(follow(path, reading_as_an_image(self._root))[-1])
            is_the_images = in_image.is_relative_to(self._root) and os.path.isfile(in_image)
            if is_the_images or any(map(target.is_relative_to, KERNEL_FOLDERS)):
                return
        if (only_outward and not is_outward) or target in self._binary_paths:
            return
        self.read(name, path)
        if name in self.binaries:
            self._links[name] = target
            # In a package, each symlink counts as a file. Elsewhere, a library is listed only once.
            if only_outward:
                self._binary_paths.add(target)

    def inventory(
        self,
        source: Source,
        name: str,
        files: Collection[str],
        databases: Mapping[str, Database],
        paths: Mapping[str, Path],
        registry: Registry,
    ) -> Inventory[Source]:
        return Inventory(
            source=source,
            name=name,
            files=files,
            binaries=self.binaries,
            databases=databases,
            runtimes=self._runtimes,
            folder=self._root,
            paths=paths,
            links=self._links,
            problems=tuple(self._problems),
            registry=registry,
        )
