"""Read a folder or a single file for `inspect`. In a folder, a damaged file is only a warning."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kpack.binary.fatbin import FatBinary, may_be_host_binary
from kpack.commands.inspect.contents import Contents, Origin, gather
from kpack.commands.inspect.examine import (
    START_BYTES,
    FileCode,
    binaries_among,
    examine,
    examine_besides,
    may_hold_code,
)
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError, os_errors_explained
from kpack.formats import pack
from kpack.gpus.registry import Registry
from kpack.io.data import FileAt
from kpack.io.workers import Workers
from kpack.loaders import PACK_MAGICS, read_pack
from kpack.loaders.lookup import packs_sought
from kpack.release.wheel_sets import is_device_wheel
from kpack.scan.disk import locate, real_folder, scan_tree
from kpack.scan.files import LIBRARY_NAME, list_folder
from kpack.sizes import some_of
from kpack.wheels.installed import Package

_GPU_FILE_SUFFIXES = (pack.SUFFIX, ".co", ".hsaco")


@contextmanager
def passed_over_if_unreadable(notices: list[Notice]) -> Iterator[None]:
    """Catch a read error in the block, and append it to `notices` as a warning."""
    try:
        with os_errors_explained():
            yield
    except KpackError as error:
        notices.append(_unreadable(error.lines[0]))


def read_file(path: Path, registry: Registry) -> Contents:
    """Read a pack, a binary or a file of GPU code. Raise for any other file."""
    name, content = path.name, FileAt(path)
    refusal = KpackError(f"{path} is not a wheel, a binary, a pack or a folder")
    if not path.is_file():
        raise refusal  # reading a pipe or a device could block forever
    packs, examined = {}, {}
    with content.held():
        start = content.head(START_BYTES)
        if start.startswith(PACK_MAGICS):
            packs[name] = read_pack(content, name)
        else:
            examined[name] = examine(name, content, name)
            if not may_hold_code(start) and not examined[name].other_code:
                raise refusal
    return gather(str(path), {name: content.size}, examined, packs, {}, registry)


def read_folder(folder: Path, registry: Registry, workers: Workers) -> Contents:
    """Read all the files below `folder`. Wheels among them are not opened."""
    root = real_folder(folder)
    listing = list_folder(root)
    notices = _outside_links(folder, listing.links)
    sizes, starts = _read_starts(root, listing.files, notices)
    hosts = {str(root / name) for name, start in starts.items() if may_be_host_binary(start)}
    disk = scan_tree(root, registry, listing, only=hosts)

    binaries, databases, origins = {}, {}, []
    for inventory in disk.inventories:
        package = inventory.source if isinstance(inventory.source, Package) else None
        start = f"{package.name}: " if package else ""
        notices += [_unreadable(start + problem) for problem in inventory.problems]
        for name, path in inventory.paths.items():
            if (below := _below(disk.root, path)) not in sizes:
                continue  # Symlinks have no bytes of their own.
            if name in inventory.databases:
                databases[below] = inventory.databases[name]
            else:
                binaries[below] = inventory.binaries[name]
        if package and (origin := _origin(package, sizes, notices)):
            origins.append(origin)
    promising = {name: sizes[name] for name in starts if name not in databases}
    examined = _examine_files(folder, promising, binaries, workers, notices)

    pack_names = set(packs_sought(binaries_among(examined), sizes))
    for origin in origins:
        if origin.is_device:
            pack_names.update(name for name in origin.files if name.endswith(pack.SUFFIX))
    packs = {}
    for name in sorted(pack_names):
        with passed_over_if_unreadable(notices):
            content = FileAt(folder / name)
            with content.held():
                packs[name] = read_pack(content, name)
    contents = gather(str(folder), sizes, examined, packs, databases, registry)
    return replace(contents, origins=origins, notices=notices)


def _examine_files(
    folder: Path,
    sizes: Mapping[str, int],
    binaries: Mapping[str, FatBinary],
    workers: Workers,
    notices: list[Notice],
) -> dict[str, FileCode]:
    """Search the files that `sizes` lists for other GPU code."""
    workers.begin("looking for GPU code", sum(sizes.values()))
    failures: dict[str, list[Notice]] = {name: [] for name in sizes}

    def examine_file(name: str) -> FileCode | None:
        workers.advance(sizes[name])
        with passed_over_if_unreadable(failures[name]):
            content = FileAt(folder / name)
            with content.held():
                return examine_besides(name, content, binaries.get(name))
        return None

    examined = workers.map(examine_file, sizes, sizes.__getitem__)
    notices += [failure for name in sizes for failure in failures[name]]
    return {name: found for name, found in examined.items() if found}


def _read_starts(
    root: Path, names: Sequence[str], notices: list[Notice]
) -> tuple[dict[str, int], dict[str, bytes]]:
    """Read each file's size, and the first bytes of those that may hold GPU code."""
    sizes, starts = {}, {}
    for name in names:
        # This runs for every file of a tree, where `FileAt` would take three times as long.
        try:
            sizes[name] = os.lstat(f"{root}/{name}").st_size
            with open(f"{root}/{name}", "rb", buffering=0) as file:
                if may_hold_code(start := file.read(START_BYTES)):
                    starts[name] = start
        except OSError as error:
            notices.append(_unreadable(f"{name} cannot be read: {error.strerror}"))
    return sizes, starts


def _below(root: Path, path: str | Path) -> str:
    return Path(path).as_posix().removeprefix(root.as_posix().removesuffix("/") + "/")


def _unreadable(message: str) -> Notice:
    return notice("unreadable", message, harmless=True)


def _outside_links(folder: Path, links: list[str]) -> list[Notice]:
    """Warn of symlinks to libraries outside `folder`, such as uv's symlink mode creates."""
    inside = os.path.join(os.path.realpath(folder), "")
    leaving = []
    for name in links:
        path = folder / name
        # `exists` is false for a loop, and for a chain too long for `realpath`.
        is_library = LIBRARY_NAME.search(name) or name.endswith(_GPU_FILE_SUFFIXES)
        if is_library and os.path.exists(path) and not os.path.realpath(path).startswith(inside):
            leaving.append(name)
    if not leaving:
        return []
    return [
        notice("outside-link", f"links out of the folder were not followed: {some_of(leaving)}")
    ]


def _origin(package: Package, files: Mapping[str, int], notices: list[Notice]) -> Origin | None:
    """Describe `package` if it was split or thinned, or else return None."""
    recorded, listed = package.manifest, list(package.rows_by_path)
    if package.had_manifest and package.problem:
        notices.append(_unreadable(f"{package.dist_info.name}: {package.problem}"))
    is_device = is_device_wheel(package.metadata, recorded, listed)
    if not recorded and not is_device:
        return None
    if recorded:
        listed += recorded.sha256
    owned = {_below(package.prefix, path) for path in locate(package, listed).values()}
    return Origin(owned & files.keys(), recorded, is_device)
