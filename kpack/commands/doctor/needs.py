"""Work out which files the GPUs need, and what is recorded about each."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kpack.binary.fatbin import read_image
from kpack.binary.hip_runtime import is_hip_runtime, linked_runtime
from kpack.commands.doctor.databases import database_folders
from kpack.commands.doctor.hashes import State, state_of
from kpack.commands.doctor.lookups import Lookups
from kpack.commands.doctor.subjects import Subject
from kpack.formats.pack import SUFFIX
from kpack.gpus.databases import find_databases
from kpack.io.data import FileAt
from kpack.io.workers import Workers
from kpack.limits import MIB
from kpack.wheels.installed import Package
from kpack.wheels.names import installed_path
from kpack.wheels.record import Row

_LIBRARY_NAME = re.compile(r"\.(?:so(?:\.[0-9]+)*|dll|pyd|exe)$", re.IGNORECASE)
# Kernels that a library opens by itself, and whose GPU no database rule tells.
_LOOSE_KERNELS = (".co", ".hsaco", "rocfft_kernel_cache.db")
# Below this size, hashing a library takes less time than parsing its headers.
_QUICKER_TO_HASH = 4 * MIB


@dataclass(eq=False)
class Need:
    """A file that must be there, unchanged.

    Attributes:
        name: What messages call it.
        path: Where it belongs.
        owner: The package whose `RECORD` lists it, if any.
        row: Its row there.
        sha256: Its hash in the subject's `kpack.json`, in hex, if that lists it.
        is_pack: Whether a marker leads to it.
    """

    name: str
    path: str
    owner: Package | None = None
    row: Row | None = None
    sha256: str | None = None
    is_pack: bool = False


def needed_files(
    subject: Subject, gpus: Sequence[str], lookups: Lookups, workers: Workers
) -> list[Need]:
    """The subject's libraries, and the packs and database files that any of `gpus` reads."""
    listed = _listed_files(subject)
    packs = _needed_packs(subject, gpus, listed, lookups)
    registry = subject.inventory.registry
    names = [need.name for need in listed.values()]
    databases = {**find_databases(names, registry), **subject.inventory.databases}
    shared_folders = database_folders(names, registry) if subject.has_gpu_code else {}
    pack_folders = set(map(os.path.dirname, _pack_paths(subject, lookups)))
    needs = list(packs.values())
    for path, need in listed.items():
        name = need.name
        if path in packs:
            continue
        if name in databases:
            is_needed = not set(databases[name].gpus).isdisjoint(gpus)
        elif name.endswith(SUFFIX) and os.path.dirname(path) in pack_folders:
            is_needed = False  # It is another GPU's pack.
        elif name in subject.inventory.binaries or _may_be_damaged_library(subject, need, workers):
            is_needed = True
        elif name.endswith(SUFFIX) and need.sha256:
            is_needed = need.owner is not None  # No marker is left to tell whose pack it is.
        else:
            is_needed = bool(need.sha256) or posixpath.dirname(name) in shared_folders
            is_needed |= name.endswith(_LOOSE_KERNELS) or is_hip_runtime(name)
        if is_needed:
            needs.append(need)
    return needs


def _listed_files(subject: Subject) -> dict[str, Need]:
    """Each file that the subject, its device wheels or its `kpack.json` list, by path."""
    host = subject.package
    if host is None:
        loose = [
            Need(name, os.path.normpath(subject.path(name))) for name in subject.inventory.files
        ]
        return {need.path: need for need in loose}
    listed = {}
    for package in (host, *subject.family.current):
        for row in package.rows:
            if not row.path.endswith("/") and (path := package.location(row.path)):
                listed[path] = Need(row.path, path, package, row)
    recorded = subject.manifest.sha256 if subject.manifest else {}
    for member, digest in recorded.items():
        name = installed_path(member)
        if name and (path := host.location(name)):
            listed.setdefault(path, Need(name, path)).sha256 = digest
    return listed


def _needed_packs(
    subject: Subject, gpus: Sequence[str], listed: dict[str, Need], lookups: Lookups
) -> dict[str, Need]:
    """The packs that the loader opens, and those that it should find, by path."""
    needs, stale = {}, subject.family.stale
    owners = subject.site.pack_owners if subject.site and gpus else {}
    for name in subject.inventory.split_libraries:
        for gpu in gpus:
            expects_a_pack = not subject.was_made_without(gpu)
            for tried in lookups.paths_tried(name, lookups.apparent_folder(name), gpu):
                path = os.path.normpath(tried)
                need = listed.get(path) or Need(path, path)
                if need.owner is None and path in owners and owners[path][0] not in stale:
                    need.owner, need.row = owners[path]
                    need.name = need.row.path
                # kpack.json lists every pack of the release, but only the best one must be there.
                if need.owner or os.path.lexists(path) or (need.sha256 and expects_a_pack):
                    need.is_pack, expects_a_pack = True, False
                    needs[path] = need
    return needs


def _pack_paths(subject: Subject, lookups: Lookups) -> Iterable[str]:
    """The markers' search paths, with the GPU not filled in."""
    for name, binary in subject.inventory.split_libraries.items():
        for marker in binary.markers:
            for pattern in marker.search_paths:
                yield os.path.normpath(os.path.join(lookups.apparent_folder(name), pattern))


def _may_be_damaged_library(subject: Subject, need: Need, workers: Workers) -> bool:
    """Whether a file in which the scan saw no GPU code may have lost it.

    A library that is gone, cut short or damaged in its headers no longer shows what it held.
    """
    if need.row is None:
        return False
    is_named_so = bool(_LIBRARY_NAME.search(need.name))
    has_no_suffix = "." not in posixpath.basename(need.name)
    if not is_named_so and not (has_no_suffix and subject.has_gpu_code):
        return False
    try:
        content = FileAt(Path(need.path))
        if not os.path.isfile(need.path):
            return is_named_so
        with content.held():
            if not is_named_so and b"\0" not in content.head(64):
                return False  # It is a script or other text.
            is_small = content.size < _QUICKER_TO_HASH
            if is_small and state_of(need.path, need.row, need.sha256, workers) is State.INTACT:
                return False
            image = read_image(content)
            if image is None or image.section((".text",)) is None:
                return True
            has_code = image.section((*image.code_names, *image.wrapper_names))
            return bool(has_code or linked_runtime(image))
    except OSError:
        return is_named_so
