"""List a folder, and read single files. None of their code is run."""

import os
import re
import stat
import sys
from dataclasses import dataclass, field
from pathlib import Path

from kpack.binary.fatbin import FatBinary, may_be_host_binary, read_fat_binary
from kpack.binary.hip_runtime import is_hip_runtime
from kpack.errors import KpackError, located
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import FileAt
from kpack.scan.inventory import Inventory

# Reading the kernel's own files can block, or act on a device.
KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
# `thin` keeps this file in a folder while it changes the files below it.
UNFINISHED = ".kpack-unfinished"
LIBRARY_NAME = re.compile(r"\.(?:so(?:\.[0-9]+)*|dll|pyd)$", re.IGNORECASE)
# kpack's own temporary files. A killed run leaves them behind.
STAGE_NAME, LOCK_NAME = ".kpack-stage", ".kpack-lock"
_ELF_HEADER_BYTES = 64
_ELF_SECTIONS_OFFSET = slice(40, 48)


@dataclass
class Listing:
    """The contents of a folder tree, as relative paths written with `/`.

    Attributes:
        files: The regular files. Like `links` (the symlinks) and `empty_folders`, they are sorted.
        unfinished: The `UNFINISHED` files that interrupted runs of `thin` have left.
        staged: The folders that hold a stage or a lock file of kpack's. The top one is "".
        problems: A line for each folder that cannot be read.
    """

    files: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    staged: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def list_folder(folder: Path) -> Listing:
    """List everything below `folder`, without following symlinks or using recursion."""
    listing = Listing()
    ahead = [(os.fspath(folder), "")]
    while ahead:
        path, start = ahead.pop()
        try:
            with os.scandir(path) as found:
                everything = list(found)
        except OSError as error:
            if not start:
                raise
            listing.problems.append(f"{start} cannot be read: {error.strerror}")
            continue
        entries = [entry for entry in everything if entry.name not in (STAGE_NAME, LOCK_NAME)]
        if len(entries) < len(everything):
            listing.staged.append(start)
        if start and not entries:
            listing.empty_folders.append(start.removesuffix("/"))
        for entry in entries:
            if entry.name == UNFINISHED:
                listing.unfinished.append(start + entry.name)
            elif _is_link(entry):
                listing.links.append(start + entry.name)
            elif entry.is_file():
                listing.files.append(start + entry.name)
            elif entry.is_dir() and entry.path not in KERNEL_FOLDERS:
                ahead.append((entry.path, f"{start}{entry.name}/"))
    for names in (listing.files, listing.links, listing.empty_folders, listing.problems):
        names.sort()
    return listing


def _is_link(entry: os.DirEntry[str]) -> bool:
    if sys.platform == "win32":
        # A junction points elsewhere, as a symlink does.
        if entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
            return True
    return entry.is_symlink()


def scan_file(path: Path, registry: Registry) -> Inventory[Path]:
    """Scan one file, which the inventory lists by its base name. Raises if it is damaged."""
    binary = read_binary(path, f"{path}: {path.name}")
    return Inventory(
        source=path,
        name=str(path),
        files=[path.name],
        binaries={path.name: binary} if binary else {},
        databases=find_databases([path.name], registry),
        runtimes={path.name: FileAt(path)} if is_hip_runtime(path.name) else {},
        folder=path.absolute().parent,
        paths={path.name: path.absolute()},
        registry=registry,
    )


def read_binary(path: str | Path, place: str) -> FatBinary | None:
    """Read the file's wrappers and bundles, if it has any. Errors call it `place`."""
    with open(path, "rb", buffering=0) as file:
        header = file.read(_ELF_HEADER_BYTES)
    if not may_be_host_binary(header):
        return None
    content = FileAt(Path(path))
    # The section table, which says what a library holds, is at the end of the file.
    is_library = header.startswith(b"\x7fELF") and LIBRARY_NAME.search(str(path))
    if is_library and int.from_bytes(header[_ELF_SECTIONS_OFFSET], "little") >= content.size:
        raise KpackError(f"{place} is cut short")
    with content.held():
        binary = read_fat_binary(content, place)
    if binary:
        with located(place):
            for bundle in binary.bundles.values():
                _ = bundle.code_objects  # This parses the target ids, which may be damaged.
    return binary
