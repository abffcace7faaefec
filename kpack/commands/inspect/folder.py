"""Read a folder or a single file for `inspect`. In a folder, a damaged file is only a warning."""

import os
from collections.abc import Sequence
from pathlib import Path

from kpack.binary.fatbin import read_fat_binary
from kpack.commands.inspect.contents import Contents, Processed
from kpack.commands.inspect.examine import (
    START_BYTES,
    FileCode,
    examine,
    may_hold_code,
    passed_over_if_unreadable,
    unreadable,
)
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.formats import pack
from kpack.gpus.registry import Registry
from kpack.io.data import FileAt
from kpack.io.workers import Workers
from kpack.loaders import PACK_MAGICS, read_pack
from kpack.release.wheel_sets import is_device_wheel
from kpack.scan.disk import databases_below, locate, real_folder
from kpack.scan.files import LIBRARY_NAME, list_folder, read_binary
from kpack.scan.inventory import Inventory
from kpack.sizes import some_of
from kpack.wheels.installed import Package, read_package

_GPU_FILE_SUFFIXES = (pack.SUFFIX, ".co", ".hsaco")


def read_file(path: Path, registry: Registry) -> Contents[Path]:
    """Read a pack, a binary or a file of GPU code. Raise for any other file."""
    name, file = path.name, FileAt(path)
    refusal = KpackError(f"{path} is not a wheel, a binary, a pack or a folder")
    if not path.is_file():
        raise refusal  # reading a pipe or a device could block forever
    contents = Contents(Inventory(source=path, name=name, registry=registry), {name: file.size})
    with file.held():
        start = file.head(START_BYTES)
        if start.startswith(PACK_MAGICS):
            contents.packs[name] = read_pack(file, name)
        else:
            contents.examined[name] = examine(name, file, read_fat_binary(file, name))
            if not may_hold_code(start) and not contents.examined[name].other_code:
                raise refusal
    return contents


def read_folder(folder: Path, registry: Registry, workers: Workers) -> Contents[Path]:
    """Read all the files below `folder`. Wheels among them are not opened."""
    root = real_folder(folder)
    listing = list_folder(root)
    notices = [*_outside_links(root, listing.links), *map(unreadable, listing.problems)]
    sizes, promising = _read_starts(root, listing.files, notices)
    databases = databases_below(root, sizes, registry)
    listed = Inventory(source=root, name=str(folder), databases=databases, registry=registry)
    contents = Contents(listed, sizes, notices=notices)
    for name in (*listing.files, *listing.links):
        if name.endswith(".dist-info/RECORD"):
            _add_package(read_package(root, (root / name).parent), contents)

    def read(name: str) -> FileCode | None:
        workers.advance(sizes[name])
        with passed_over_if_unreadable(notices):
            file = FileAt(root / name)
            with file.held():
                return examine(name, file, read_binary(root / name, name))
        return None

    searched = [name for name in promising if name not in databases]
    workers.begin("looking for GPU code", sum(sizes[name] for name in searched))
    contents.add_examined(workers.map(read, searched, sizes.__getitem__))
    for name in contents.pack_names():
        with passed_over_if_unreadable(notices):
            file = FileAt(root / name)
            with file.held():
                contents.packs[name] = read_pack(file, name)
    return contents


def _read_starts(
    root: Path, names: Sequence[str], notices: list[Notice]
) -> tuple[dict[str, int], list[str]]:
    """Read each file's size, and list those whose first bytes show that they may hold GPU code."""
    sizes, promising = {}, []
    for name in names:
        # This runs for every file of a tree, where `FileAt` would take three times as long.
        try:
            sizes[name] = os.lstat(f"{root}/{name}").st_size
            with open(f"{root}/{name}", "rb", buffering=0) as file:
                if may_hold_code(file.read(START_BYTES)):
                    promising.append(name)
        except OSError as error:
            notices.append(unreadable(f"{name} cannot be read: {error.strerror}"))
    return sizes, promising


def _outside_links(root: Path, links: list[str]) -> list[Notice]:
    """Warn of symlinks to libraries outside `root`, such as uv's symlink mode creates."""
    leaving = []
    for name in links:
        is_library = LIBRARY_NAME.search(name) or name.endswith(_GPU_FILE_SUFFIXES)
        # `exists` is false for a loop, and for a chain too long for `realpath`.
        has_target = is_library and os.path.exists(root / name)
        if has_target and not Path(os.path.realpath(root / name)).is_relative_to(root):
            leaving.append(name)
    if not leaving:
        return []
    message = f"links out of the folder were not followed: {some_of(leaving)}"
    return [notice("outside-link", message)]


def _add_package(package: Package, contents: Contents[Path]) -> None:
    """Note the files of `package` in `contents`, if it was split or thinned."""
    manifest, listed = package.manifest, list(package.rows_by_path)
    if package.had_manifest and package.problem:
        contents.notices.append(unreadable(f"{package.dist_info.name}: {package.problem}"))
    is_device = is_device_wheel(package.metadata, manifest, listed)
    if manifest:
        listed += manifest.sha256
    if manifest or is_device:
        start = os.path.join(package.prefix, "")
        paths = locate(package, listed).values()
        names = {path.removeprefix(start).replace(os.sep, "/") for path in paths}
        contents.processed.append(Processed(names, manifest, is_device))
