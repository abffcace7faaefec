"""Scan files on disk: an installed package, a folder or one binary. None of their code is run."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

from kpack.binary.fatbin import FatBinary, read_fat_binary
from kpack.binary.hip_runtime import is_hip_runtime
from kpack.formats.manifest import Manifest
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import Data, FileAt
from kpack.scan.inventory import Inventory
from kpack.wheels.installed import Package

Source = TypeVar("Source")

# A Python environment has tens of thousands of these, and opening them would take most of a scan.
_NEVER_BINARY = (".py", ".pyc", ".pyi", ".h", ".hpp", ".txt")


def scan_package(package: Package, registry: Registry) -> Inventory[Package]:
    """The files go by their paths in `RECORD`. Those that are gone from the disk still count."""
    listed = dict.fromkeys(row.path for row in package.rows)
    return _scan(package, package.name, listed, package.files, package.manifest, registry)


def scan_folder(folder: Path, registry: Registry) -> Inventory[Path]:
    """The files go by their paths below `folder`. No symbolic link is followed."""
    paths = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if path.is_file() and not path.is_symlink():
                paths[path.relative_to(folder).as_posix()] = path
    return _scan(folder, str(folder), paths, paths, None, registry)


def scan_file(path: Path, registry: Registry) -> Inventory[Path]:
    """The one file goes by its name."""
    return _scan(path, str(path), [path.name], {path.name: path}, None, registry)


def _scan(
    source: Source,
    name: str,
    files: Collection[str],
    on_disk: Mapping[str, Path],
    manifest: Manifest | None,
    registry: Registry,
) -> Inventory[Source]:
    binaries: dict[str, FatBinary] = {}
    runtimes: dict[str, Data] = {}
    for file, path in on_disk.items():
        if file.endswith(_NEVER_BINARY):
            continue
        content = FileAt(path)
        if is_hip_runtime(file):
            runtimes[file] = content
        if binary := read_fat_binary(content, f"{name}: {file}"):
            binaries[file] = binary
    return Inventory(
        source=source,
        name=name,
        files=files,
        binaries=binaries,
        databases=find_databases(files, registry),
        runtimes=runtimes,
        manifest=manifest,
        registry=registry,
    )
