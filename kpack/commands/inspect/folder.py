"""Read a folder or a single file for `inspect`. In a folder, a damaged file is only a warning."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kpack import limits
from kpack.commands.inspect.contents import Contents, Origin, gather
from kpack.commands.inspect.examine import (
    START_BYTES,
    Examined,
    binaries_among,
    examine,
    may_hold_code,
)
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError, located, os_errors_explained
from kpack.formats import manifest, pack
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import FileAt
from kpack.io.workers import Workers
from kpack.runtime import packs_sought
from kpack.sizes import some_of
from kpack.wheel_sets import is_device_wheel
from kpack.wheels.metadata import Headers
from kpack.wheels.record import read_record

_LIBRARY_NAME = re.compile(r"\.(so[.\d]*|dll|pyd|kpack|co|hsaco)$")


@contextmanager
def passed_over_if_unreadable(notices: list[Notice]) -> Iterator[None]:
    """Turn the block's failure to read something into one of `notices`."""
    try:
        with os_errors_explained():
            yield
    except KpackError as error:
        notices.append(notice("unreadable", error.lines[0], harmless=True))


def read_file(path: Path, registry: Registry) -> Contents:
    """The contents of a pack, a binary or a file of GPU code. Any other file is refused."""
    name, content = path.name, FileAt(path)
    refusal = KpackError(f"{path} is not a wheel, a binary, a pack or a folder")
    if not path.is_file():
        raise refusal  # reading a pipe or a device could wait for ever
    packs, examined = {}, {}
    with content.held():
        start = content.head(START_BYTES)
        if start.startswith(pack.MAGIC):
            packs[name] = pack.read_pack(content, name)
        else:
            examined[name] = examine(name, content, name)
            if not may_hold_code(start) and not examined[name].other_code:
                raise refusal
    return gather(str(path), {name: content.size}, examined, packs, {}, registry)


def read_folder(folder: Path, registry: Registry, workers: Workers) -> Contents:
    """The contents of all the files below `folder`. Wheels among them are not opened."""
    notices: list[Notice] = []
    sizes, links = _list_files(folder, notices)
    notices += _outside_links(folder, links)
    databases = find_databases(sizes, registry)
    ordinary = {name: size for name, size in sizes.items() if name not in databases}
    examined = _examine_files(folder, ordinary, workers, notices)
    origins = _origins(folder, sizes, notices)

    pack_names = set(packs_sought(binaries_among(examined), sizes))
    for origin in origins:
        if origin.is_device:
            pack_names.update(name for name in origin.files if name.endswith(pack.SUFFIX))
    packs = {}
    for name in sorted(pack_names):
        with passed_over_if_unreadable(notices):
            content = FileAt(folder / name)
            with content.held():
                packs[name] = pack.read_pack(content, name)
    contents = gather(str(folder), sizes, examined, packs, databases, registry)
    return replace(contents, origins=origins, notices=notices)


def _examine_files(
    folder: Path, sizes: Mapping[str, int], workers: Workers, notices: list[Notice]
) -> dict[str, Examined]:
    """Examine those of the files in `sizes` whose first bytes allow for GPU code."""
    promising = []
    workers.begin("looking for GPU code", sum(sizes.values()))
    for name, size in sizes.items():
        try:
            is_promising = size > 0 and may_hold_code(_start_of(os.path.join(folder, name)))
        except OSError:
            is_promising = True  # the attempt to examine it reports the cause
        if is_promising:
            promising.append(name)
        else:
            workers.advance(size)

    examined = {}
    failures: dict[str, list[Notice]] = {name: [] for name in promising}

    def examine_file(name: str) -> Examined | None:
        workers.advance(sizes[name])
        with passed_over_if_unreadable(failures[name]):
            content = FileAt(folder / name)
            with content.held():
                return examine(name, content, name)
        return None

    for name, found in workers.map(examine_file, promising, sizes.__getitem__).items():
        notices += failures[name]
        if found:
            examined[name] = found
    return examined


def _start_of(path: str) -> bytes:
    # This runs for every file of a tree, where `FileAt` would take three times as long.
    with open(path, "rb", buffering=0) as file:
        return file.read(START_BYTES)


def _list_files(folder: Path, notices: list[Notice]) -> tuple[dict[str, int], list[str]]:
    """The size of each regular file, and the symbolic links, by their paths below `folder`."""
    sizes, links = {}, []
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
                elif entry.is_symlink():
                    links.append(prefix + entry.name)
    return dict(sorted(sizes.items())), sorted(links)


def _outside_links(folder: Path, links: list[str]) -> list[Notice]:
    """A note on the links to libraries outside `folder`, as uv's symlink mode makes them."""
    inside = os.path.join(os.path.realpath(folder), "")
    leaving = []
    for name in links:
        path = folder / name
        # `exists` is false for a loop, and for a chain too long for `realpath`.
        is_library = _LIBRARY_NAME.search(name) and os.path.exists(path)
        if is_library and not os.path.realpath(path).startswith(inside):
            leaving.append(name)
    if not leaving:
        return []
    return [
        notice("outside-link", f"links out of the folder were not followed: {some_of(leaving)}")
    ]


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
    listed = [row.path for row in read_record(read("RECORD"))]
    is_device = is_device_wheel(Headers.parse(read("METADATA")), recorded, listed)
    if not recorded and not is_device:
        return None
    if recorded:
        listed += recorded.sha256
    site = posixpath.dirname(dist_info)
    owned = {posixpath.normpath(posixpath.join(site, path)) for path in listed}
    return Origin(owned & files.keys(), recorded, is_device)
