"""Read a folder or a single file for `inspect`. In a folder, a damaged file is only a warning."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kpack import limits
from kpack.binary.fatbin import FatBinary, may_be_host_binary, read_fat_binary
from kpack.commands.inspect.contents import Contents, Origin
from kpack.errors import KpackError, located, os_errors_explained
from kpack.formats import manifest, pack
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import FileAt
from kpack.notices import Notice, note
from kpack.runtime import packs_sought
from kpack.scan.inventory import Inventory
from kpack.wheel_sets import is_device_wheel
from kpack.wheels.metadata import Headers
from kpack.wheels.record import read_record


@contextmanager
def passed_over_if_unreadable(notices: list[Notice]) -> Iterator[None]:
    """Turn the block's failure to read something into one of `notices`."""
    try:
        with os_errors_explained():
            yield
    except KpackError as error:
        notices.append(note("unreadable", error.lines[0]))


def read_file(path: Path, registry: Registry) -> Contents:
    """The contents of a binary or a pack. Any other file is refused."""
    content = FileAt(path)
    start = content.head(20) if path.is_file() else b""
    binaries, packs = {}, {}
    if start.startswith(pack.MAGIC):
        packs[path.name] = pack.read_pack(content, path.name)
    elif binary := read_fat_binary(content, path.name) if start else None:
        binaries[path.name] = binary
    elif not start.startswith(b"\x7fELF") and not may_be_host_binary(start):
        raise KpackError(f"{path} is not a wheel, a binary, a pack or a folder")
    sizes = {path.name: content.size}
    return Contents(inventory=_inventory(path, sizes, binaries, registry), sizes=sizes, packs=packs)


def read_folder(folder: Path, registry: Registry) -> Contents:
    """The contents of all the files below `folder`. Wheels among them are not opened."""
    notices: list[Notice] = []
    sizes = _file_sizes(folder, notices)
    databases = find_databases(sizes, registry)
    binaries = {}
    for name in sizes:
        if name not in databases:
            with passed_over_if_unreadable(notices):
                if binary := read_fat_binary(FileAt(folder / name), name):
                    binaries[name] = binary

    origins = _origins(folder, sizes, notices)
    pack_names = set(packs_sought(binaries, sizes))
    for origin in origins:
        if origin.is_device:
            pack_names.update(name for name in origin.files if name.endswith(pack.SUFFIX))
    packs = {}
    for name in sorted(pack_names):
        with passed_over_if_unreadable(notices):
            packs[name] = pack.read_pack(FileAt(folder / name), name)
    inventory = _inventory(folder, sizes, binaries, registry)
    return Contents(inventory=inventory, sizes=sizes, packs=packs, origins=origins, notices=notices)


def _inventory(
    path: Path, sizes: Mapping[str, int], binaries: Mapping[str, FatBinary], registry: Registry
) -> Inventory[Path]:
    return Inventory(
        source=path,
        name=str(path),
        files=sizes,
        binaries=binaries,
        databases=find_databases(sizes, registry),
        runtimes={},
        registry=registry,
    )


def _file_sizes(folder: Path, notices: list[Notice]) -> dict[str, int]:
    """The size of each regular file, by its path below `folder`. No link is followed."""
    sizes = {}
    # A list and not recursion, which a very deep folder would exhaust.
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        with passed_over_if_unreadable(notices), os.scandir(folder / prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{prefix}{entry.name}/")
                elif entry.is_file(follow_symlinks=False):
                    sizes[prefix + entry.name] = entry.stat().st_size
    return dict(sorted(sizes.items()))


def _origins(folder: Path, files: Mapping[str, int], notices: list[Notice]) -> list[Origin]:
    """The installed or unpacked wheels in `folder` that a split or a thinning wrote."""
    origins = []
    for name in files:
        if name.endswith(".dist-info/METADATA"):
            with passed_over_if_unreadable(notices), located(posixpath.dirname(name)):
                if origin := _origin(folder, posixpath.dirname(name), files):
                    origins.append(origin)
    return origins


def _origin(folder: Path, dist_info: str, files: Mapping[str, int]) -> Origin | None:
    def read(file: str) -> bytes:
        name = f"{dist_info}/{file}"
        if name not in files:
            return b""
        limits.enforce(f"the size of {file}", files[name], limits.METADATA_BYTES)
        return (folder / name).read_bytes()

    recorded = None
    if f"{dist_info}/{manifest.FILE_NAME}" in files:
        recorded = manifest.read_manifest(read(manifest.FILE_NAME))
    is_device = is_device_wheel(Headers.parse(read("METADATA")), recorded)
    if not recorded and not is_device:
        return None
    listed = [row.path for row in read_record(read("RECORD"))]
    if recorded:
        listed += recorded.sha256
    site = posixpath.dirname(dist_info)
    owned = {posixpath.normpath(posixpath.join(site, path)) for path in listed}
    return Origin(owned & files.keys(), recorded, is_device)
