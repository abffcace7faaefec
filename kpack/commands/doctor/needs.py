"""Work out which files the GPUs need, and what is recorded about each."""

import os
import posixpath
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import product
from pathlib import Path

from kpack.binary.fatbin import read_image
from kpack.binary.hip_runtime import is_hip_runtime, linked_runtime
from kpack.commands.doctor.pythons import frozen_folder
from kpack.commands.doctor.subjects import Subject
from kpack.formats.pack import SUFFIX
from kpack.gpus.databases import database_folders, find_databases
from kpack.io.data import FileAt
from kpack.io.streams import hex_digests
from kpack.io.workers import Workers
from kpack.limits import MIB
from kpack.loaders.lookup import support_files
from kpack.scan.files import LIBRARY_NAME
from kpack.scan.hip_runtimes import listed_folders, own_folders
from kpack.wheels.installed import Package
from kpack.wheels.names import installed_path
from kpack.wheels.record import RecordRow

# Kernels that a library opens by itself, and that no database rule assigns to a GPU.
_LOOSE_KERNELS = (".co", ".hsaco", "rocfft_kernel_cache.db")
# Below this size, hashing a library takes less time than parsing its headers.
_QUICKER_TO_HASH = 4 * MIB


class Fault(StrEnum):
    """What is wrong with a file, in words that follow its name."""

    MISSING = "is missing"
    DANGLING = "is a link that points nowhere"
    UNREADABLE = "cannot be read"
    CHANGED = "has other bytes than RECORD says"
    REPLACED = "is not the file that kpack wrote for this build"


@dataclass(eq=False)
class NeededFile:
    """A file that must exist and be unchanged.

    Attributes:
        name: Its name in messages.
        owner: The package whose `RECORD` lists it, if any.
        row: Its row in that `RECORD`.
        sha256: Its hex digest in the subject's `kpack.json`, if it is listed there.
        is_pack: Whether a marker points to it.
    """

    name: str
    path: str
    owner: Package | None = None
    row: RecordRow | None = None
    sha256: str | None = None
    is_pack: bool = False

    @property
    def has_hash_in_record(self) -> bool:
        return bool(self.row and self.row.algorithm and self.row.hash.partition("=")[2])

    def fault(self, workers: Workers) -> Fault | None:
        """Compare the file with what `kpack.json` and `RECORD` say about it."""
        if not os.path.isfile(self.path):
            is_dangling = os.path.islink(self.path) and not os.path.exists(self.path)
            return Fault.DANGLING if is_dangling else Fault.MISSING
        row = self.row or RecordRow(self.name)
        try:
            content = FileAt(Path(self.path))
            if self.sha256 and _digest(content, "sha256", workers) == self.sha256:
                return None
            if self.has_hash_in_record:
                is_changed = not row.has_digest(_digest(content, row.algorithm, workers))
            else:
                is_changed = row.size.isdecimal() and row.size != str(content.size)
        except OSError:
            return Fault.UNREADABLE
        if is_changed:
            return Fault.CHANGED
        return Fault.REPLACED if self.sha256 else None


def _digest(content: FileAt, algorithm: str, workers: Workers) -> str:
    with content.held():
        return hex_digests(workers.counted(content.chunks()), [algorithm])[algorithm]


def needed_files(
    subject: Subject, gpus: Sequence[str], users_own: Container[str], workers: Workers
) -> list[NeededFile]:
    """Return the subject's libraries, and the packs and database files that `gpus` read.

    The databases `users_own` are left out.
    """
    listed = _listed_files(subject)
    packs = _needed_packs(subject, gpus, listed)
    names = [need.name for need in listed.values()]
    databases = {**find_databases(names, subject.registry), **subject.inventory.databases}
    shared_folders = database_folders(names, subject.registry) if subject.has_gpu_code else {}
    needs = list(packs.values())
    split = subject.inventory.split_libraries
    loaders = {path for name in split for path in _loader_files(subject, name, listed)}
    needs += [listed.get(path) or NeededFile(path, path) for path in sorted(loaders)]
    for path, need in listed.items():
        name = need.name
        database = databases.get(name) or shared_folders.get(posixpath.dirname(name))
        if path in packs or path in loaders or (database and database.library in users_own):
            continue
        if name in databases:
            is_needed = not set(databases[name].gpus).isdisjoint(gpus)
        elif name.endswith(SUFFIX):
            is_needed = False  # No marker points to this pack for these GPUs.
        elif name in subject.inventory.binaries or need.sha256 or _is_shared(name, shared_folders):
            is_needed = True
        else:
            is_needed = _may_be_damaged_library(subject, need, workers)
        if is_needed:
            needs.append(need)
    return needs


def _loader_files(subject: Subject, name: str, listed: Container[str]) -> Iterator[str]:
    """Yield where the library `name` finds kpack's loader, or else where that belongs."""
    binary, location = subject.inventory.binaries[name], subject.inventory.location(name)
    for member in support_files({name: binary}):
        usual = os.path.normpath(subject.inventory.location(member))
        if usual in listed or os.path.exists(usual):
            yield usual
            continue
        # A freezer or auditwheel has moved the library. The latter adds a hash to each name.
        stem, _, suffix = os.path.basename(usual).partition(".")
        pattern = re.compile(rf"{re.escape(stem)}(-[0-9a-f]+)*\.{re.escape(suffix)}")
        names = list(filter(pattern.fullmatch, binary.image.needed_libraries()))
        folders = [*own_folders(location, binary), *listed_folders("LD_LIBRARY_PATH")]
        folders += map(str, filter(None, [frozen_folder(Path(location).parent)]))
        places = (os.path.normpath(os.path.join(*parts)) for parts in product(folders, names))
        yield next(filter(os.path.exists, places), usual)


def _is_shared(name: str, shared_folders: Container[str]) -> bool:
    """Whether the file's path suggests that every GPU may need it."""
    is_in_a_database = posixpath.dirname(name) in shared_folders
    return is_in_a_database or name.endswith(_LOOSE_KERNELS) or is_hip_runtime(name)


def _listed_files(subject: Subject) -> dict[str, NeededFile]:
    """Return the files that the subject, its device wheels or its `kpack.json` list, by path."""
    host = subject.package
    if host is None:
        loose = [
            NeededFile(name, os.path.normpath(subject.inventory.location(name)))
            for name in subject.inventory.files
        ]
        return {need.path: need for need in loose}
    listed = {}
    for package in (host, *subject.devices):
        for row in package.rows:
            path = package.location(row.path)
            if path and not _is_folder_entry(row, path):
                listed[path] = NeededFile(row.path, path, package, row)
    recorded = subject.manifest.sha256 if subject.manifest else {}
    for member, digest in recorded.items():
        name = installed_path(member)
        if name and (path := host.location(name)):
            listed.setdefault(path, NeededFile(name, path)).sha256 = digest
    return listed


def _is_folder_entry(row: RecordRow, path: str) -> bool:
    """Whether the row is for a folder. Some build tools list folders in `RECORD`."""
    return row.path.endswith("/") or (not row.hash and os.path.isdir(path))


def _needed_packs(
    subject: Subject, gpus: Sequence[str], listed: dict[str, NeededFile]
) -> dict[str, NeededFile]:
    """Return the packs that the loader opens, and those that it should find, by path."""
    needs, lookups = {}, subject.lookups
    for name in subject.inventory.split_libraries:
        for gpu in gpus:
            expects_a_pack = lookups.was_built_for(name, gpu) and not subject.was_made_without(gpu)
            for tried in lookups.paths_tried(name, lookups.apparent_folder(name), gpu):
                path = os.path.normpath(lookups.locate_pack(name, tried))
                need = listed.get(path) or NeededFile(path, path)
                if usual := listed.get(os.path.normpath(tried)):
                    need.sha256 = usual.sha256
                if need.owner is None and path in subject.site.gpu_files:
                    owner, row = subject.site.gpu_files[path]
                    if owner not in subject.stale:
                        need.name, need.owner, need.row = row.path, owner, row
                # kpack.json lists every pack of the release, but only the best one must be there.
                if need.owner or os.path.lexists(path) or (need.sha256 and expects_a_pack):
                    need.is_pack, expects_a_pack = True, False
                    needs[path] = need
    return needs


def _may_be_damaged_library(subject: Subject, need: NeededFile, workers: Workers) -> bool:
    """Whether a file in which the scan saw no GPU code may have lost it.

    The scan finds nothing in a library that is missing, truncated or has damaged headers.
    """
    if need.row is None:
        return False
    is_named_so = bool(LIBRARY_NAME.search(need.name))
    may_be_program = posixpath.splitext(need.name)[1] in ("", ".exe")
    if not is_named_so and not (may_be_program and subject.has_gpu_code):
        return False
    try:
        content = FileAt(Path(need.path))
        if not os.path.isfile(need.path):
            return is_named_so
        with content.held():
            if not is_named_so and b"\0" not in content.head(64):
                return False  # It is a script or other text.
            is_small = content.size < _QUICKER_TO_HASH
            if is_small and need.has_hash_in_record and not need.fault(workers):
                return False
            image = read_image(content)
            if image is None or image.section((".text",)) is None:
                return True
            has_code = image.section((*image.code_names, *image.wrapper_names))
            return bool(has_code or linked_runtime(image))
    except OSError:
        return is_named_so
