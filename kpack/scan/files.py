"""Scan files on disk: an installed package, a folder or one binary. None of their code is run."""

import os
import stat
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from kpack.binary.fatbin import FatBinary, may_be_host_binary, read_fat_binary
from kpack.binary.hip_runtime import is_hip_runtime
from kpack.errors import KpackError
from kpack.formats.manifest import Manifest
from kpack.gpus.databases import Database, find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import Data, FileAt
from kpack.scan.inventory import Inventory
from kpack.wheels.installed import Package

Source = TypeVar("Source")

# A Python environment has tens of thousands of these, and opening them would take most of a scan.
_NEVER_BINARY = (".py", ".pyc", ".pyi", ".h", ".hpp", ".txt")
# Reading the kernel's own files can block, or act on a device.
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
# What a run of kpack keeps while it works, and a killed one leaves.
_OWN_NAMES = (".kpack-stage", ".kpack-lock")
_HEADER_BYTES = 20
_PROBLEMS_SHOWN = 20


@dataclass
class Listing:
    """What lies below a folder. Each name is a path below it, written with `/`.

    Attributes:
        files: The regular files, sorted.
        links: The symbolic links, sorted.
        empty_folders: The folders with nothing in them, sorted.
        problems: A line for each folder that cannot be read.
    """

    files: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def scan_package(package: Package, registry: Registry) -> Inventory[Package]:
    """The files go by their paths in `RECORD`. Those that are gone from the disk still count."""
    listed = dict.fromkeys(row.path for row in package.rows)
    databases = find_databases(listed, registry)
    inventory = _unread(package, package.name, listed, databases, package.manifest, registry)
    return _or_refuse(*_with_binaries(inventory, package.files.items()))


def scan_folder(folder: Path, registry: Registry) -> Inventory[Path]:
    """The files go by their paths below `folder`. No symbolic link is followed.

    One error names all that is unreadable or damaged. `scan_listing` carries on without those.
    """
    return _or_refuse(*scan_listing(folder, list_folder(folder), registry))


def scan_listing(
    folder: Path, listing: Listing, registry: Registry
) -> tuple[Inventory[Path], list[str]]:
    """The inventory of `folder`, and a line for each file or folder that had to be passed over."""
    files = dict.fromkeys(listing.files)
    databases = databases_below(folder, files, registry)
    inventory = _unread(folder, str(folder), files, databases, None, registry)
    start = os.path.join(folder, "")
    inventory, problems = _with_binaries(inventory, ((name, start + name) for name in files))
    return inventory, [*listing.problems, *problems]


def scan_file(path: Path, registry: Registry) -> Inventory[Path]:
    """The one file goes by its name."""
    databases = find_databases([path.name], registry)
    inventory = _unread(path, str(path), [path.name], databases, None, registry)
    return _or_refuse(*_with_binaries(inventory, [(path.name, path)]))


def list_folder(folder: Path) -> Listing:
    """Walk `folder`, without recursion and without following a link."""
    listing = Listing()
    ahead = [(os.fspath(folder), "")]
    while ahead:
        path, start = ahead.pop()
        try:
            with os.scandir(path) as found:
                entries = [entry for entry in found if entry.name not in _OWN_NAMES]
        except OSError as error:
            if not start:
                raise
            listing.problems.append(f"{folder}: {start} cannot be read: {error.strerror}")
            continue
        if start and not entries:
            listing.empty_folders.append(start.removesuffix("/"))
        for entry in entries:
            if _is_link(entry):
                listing.links.append(start + entry.name)
            elif entry.is_file():
                listing.files.append(start + entry.name)
            elif entry.is_dir() and entry.path not in _KERNEL_FOLDERS:
                ahead.append((entry.path, f"{start}{entry.name}/"))
    for names in (listing.files, listing.links, listing.empty_folders, listing.problems):
        names.sort()
    return listing


def databases_below(folder: Path, names: Iterable[str], registry: Registry) -> dict[str, Database]:
    """The per-GPU files among `names`. The rules see whole paths, since `folder` may be a part of
    what they match, as /opt/rocm/lib/rocblas is."""
    start = Path(os.path.realpath(folder)).as_posix().removesuffix("/") + "/"

    @cache
    def seen_from_folder(database: Database) -> Database:
        if database.tensile_folder is None:
            return database
        return replace(database, tensile_folder=database.tensile_folder.removeprefix(start))

    found = find_databases((start + name for name in names), registry)
    return {path.removeprefix(start): seen_from_folder(one) for path, one in found.items()}


def _is_link(entry: os.DirEntry[str]) -> bool:
    if sys.platform == "win32":
        # A junction leads elsewhere too.
        if entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
            return True
    return entry.is_symlink()


def _unread(
    source: Source,
    name: str,
    files: Collection[str],
    databases: Mapping[str, Database],
    manifest: Manifest | None,
    registry: Registry,
) -> Inventory[Source]:
    """What the names of the files tell."""
    return Inventory(
        source=source,
        name=name,
        files=files,
        binaries={},
        databases=databases,
        runtimes={},
        manifest=manifest,
        registry=registry,
    )


def _with_binaries(
    inventory: Inventory[Source], paths: Iterable[tuple[str, str | Path]]
) -> tuple[Inventory[Source], list[str]]:
    """`inventory` with what its files, at `paths`, hold; and a line for each unreadable one."""
    binaries: dict[str, FatBinary] = {}
    runtimes: dict[str, Data] = {}
    problems = []
    for name, path in paths:
        if name.endswith(_NEVER_BINARY):
            continue
        try:
            if is_hip_runtime(name):
                runtimes[name] = FileAt(Path(path))
            if binary := _read_binary(path, f"{inventory.name}: {name}"):
                binaries[name] = binary
        except OSError as error:
            problems.append(f"{inventory.name}: {name} cannot be read: {error.strerror}")
        except KpackError as error:
            problems.append("; ".join(error.lines))
    return replace(inventory, binaries=binaries, runtimes=runtimes), problems


def _read_binary(path: str | Path, place: str) -> FatBinary | None:
    with open(path, "rb", buffering=0) as file:
        if not may_be_host_binary(file.read(_HEADER_BYTES)):
            return None
    content = FileAt(Path(path))
    with content.held():
        return read_fat_binary(content, place)


def _or_refuse(inventory: Inventory[Source], problems: list[str]) -> Inventory[Source]:
    if len(problems) > _PROBLEMS_SHOWN:
        raise KpackError(*problems[:_PROBLEMS_SHOWN], f"and {len(problems) - _PROBLEMS_SHOWN} more")
    if problems:
        raise KpackError(*problems)
    return inventory
