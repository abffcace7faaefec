"""Scan a folder on disk, for `thin`, `doctor`, `inspect` and `check`.

The scan finds what each file is, which GPUs need it, which package owns it and where a symlink
points. In a Python environment, only the files of installed packages are scanned.
"""

import os
import posixpath
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from kpack.binary.hip_runtime import is_hip_runtime
from kpack.errors import KpackError
from kpack.gpus.databases import Database, find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import FileAt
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


def scan_tree(root: Path, registry: Registry, listing: Listing | None = None) -> Disk:
    """Scan everything below `root`, which must have its symlinks resolved."""
    listing = listing or list_folder(root)
    packages = []
    owned: set[str] = set()
    for name in (*listing.files, *listing.links):
        if name.endswith(".dist-info/RECORD"):
            package = read_package(root, (root / name).parent)
            packages.append(scan_package(package, registry))
            owned.update(locate(package, package.rows_by_path).values())

    start = os.path.join(root, "")
    paths = {name: start + name.replace("/", os.sep) for name in (*listing.files, *listing.links)}
    paths = {name: path for name, path in paths.items() if path not in owned}
    files = [name for name in listing.files if name in paths]
    links = [name for name in listing.links if name in paths]
    databases = databases_below(root, paths, registry) | per_gpu_folders(root, links, registry)
    listed = Inventory(
        source=root,
        name=str(root),
        files=paths,
        databases=databases,
        folder=root,
        problems=tuple(listing.problems),
        registry=registry,
    )
    return Disk(root, packages, _read_files(listed, paths, files, links, root), listing)


def scan_package(package: Package, registry: Registry) -> Inventory[Package]:
    """Scan the files in `RECORD`. A database file counts even if it is gone from the disk."""
    names = package.rows_by_path
    databases = find_databases(names, registry)
    paths = locate(package, (n for n in names if n in databases or not n.endswith(_NEVER_BINARY)))
    files, links = [], []
    for name, path in paths.items():
        try:
            mode = os.lstat(path).st_mode
        except OSError:
            continue  # `doctor` reports missing files.
        if stat.S_ISREG(mode):
            files.append(name)
        elif stat.S_ISLNK(mode):
            links.append(name)
    listed = Inventory(
        source=package,
        name=package.name,
        files=names,
        databases=databases,
        manifest=package.manifest,
        folder=package.site,
        registry=registry,
    )
    return _read_files(listed, paths, files, links, package.prefix)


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


def _read_files(
    listed: Inventory[Source],
    paths: Mapping[str, str],
    files: Iterable[str],
    links: Iterable[str],
    root: Path,
) -> Inventory[Source]:
    """Add to `listed` what its regular `files` hold, and any other file that its `links` reach."""
    binaries, runtimes, targets, problems = {}, {}, {}, list(listed.problems)

    def read(name: str) -> None:
        if name.endswith(_NEVER_BINARY):
            return
        try:
            if is_hip_runtime(name):
                runtimes[name] = FileAt(Path(paths[name]))
            if binary := read_binary(paths[name], name):
                binaries[name] = binary
        except OSError as error:
            problems.append(f"{name} cannot be read: {error.strerror}")
        except KpackError as error:
            problems.append("; ".join(error.lines))

    for name in files:
        read(name)
    seen, is_package = {Path(paths[name]) for name in binaries}, isinstance(listed.source, Package)
    for name in links:
        target = _link_target(paths[name], root)
        if not target or target in seen or (target.is_relative_to(root) and not is_package):
            continue
        read(name)
        if name in binaries:
            targets[name] = target
            # In a package, each symlink counts as a file. Elsewhere, a library is listed only once.
            if not is_package:
                seen.add(target)
    return replace(
        listed,
        binaries=binaries,
        runtimes=runtimes,
        paths={name: Path(paths[name]) for name in (*binaries, *listed.databases) if name in paths},
        links=targets,
        problems=tuple(problems),
    )


def _link_target(path: str, root: Path) -> Path | None:
    """Return the file that a symlink leads to, unless it is the kernel's or only seems outside."""
    if path.endswith(_NEVER_BINARY) or not os.path.isfile(path):
        return None
    target = Path(follow(path)[-1])
    if not target.is_relative_to(root):
        in_image = Path(follow(path, reading_as_an_image(root))[-1])
        is_the_images = in_image.is_relative_to(root) and os.path.isfile(in_image)
        if is_the_images or any(map(target.is_relative_to, KERNEL_FOLDERS)):
            return None
    return target
