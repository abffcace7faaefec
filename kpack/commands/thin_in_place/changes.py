"""Make every new binary, and check it, before any old file is touched."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from kpack.commands.thin_in_place.plan import DiskPlan, LeftAlone, OwnerPlan
from kpack.diagnostics.notices import Notice, about, notice
from kpack.errors import KpackError, located, os_errors_explained
from kpack.io.data import ChangedFileError, Data, FileAt
from kpack.io.scratch import require_space
from kpack.io.streams import sha256
from kpack.io.workers import Workers
from kpack.output.replacing import FileIdentity, Stage, copy_attributes
from kpack.output.staging import write_file
from kpack.thinning.binaries import rebuild_binaries
from kpack.thinning.checking import refuse_faulty_binary
from kpack.thinning.options import ThinOptions
from kpack.wheels.installed import read_package


@dataclass(eq=False)
class NewFile:
    """A thinned binary.

    Attributes:
        old: The file that it replaces.
        first_path: The path of `old` for which it was made.
        paths: All the paths of `old` to replace. There are several if it has hard links.
        sha256: Empty in a dry run.
    """

    old: FileIdentity
    first_path: Path
    paths: list[Path]
    size: int
    sha256: bytes = b""
    notices: list[Notice] = field(default_factory=list)


@dataclass(frozen=True)
class Change:
    """The prepared changes to one owner's files.

    Attributes:
        before: The `stat` result of each of its binaries and database files that exists.
        new_files: The replacement for each binary that is rewritten, by the binary's name.
        removed: The files, symlinks and empty folders to delete. Some may be gone already.
        sha256: The final hash of each binary that a package keeps, by name.
    """

    owner: OwnerPlan
    before: Mapping[Path, os.stat_result]
    new_files: Mapping[str, NewFile]
    removed: Sequence[Path]
    sha256: Mapping[str, bytes]
    notices: Sequence[Notice]


def prepare_changes(
    disk_plan: DiskPlan, stage: Stage | None, options: ThinOptions
) -> tuple[list[Change], list[Notice]]:
    """Return each owner's change, and warnings for owners whose files changed during the run.

    The new binaries are written to `stage`. Without a stage, they are only measured.
    """
    left_alone = LeftAlone()

    @contextmanager
    def unless_changed(owner: OwnerPlan) -> Iterator[None]:
        try:
            yield
        except ChangedFileError as error:
            left_alone.add(KpackError(f"{owner.plan.inventory.name}: {'; '.join(error.lines)}"))

    preparer = _Preparer(stage, options)
    prepared = []
    for owner in disk_plan.owners:
        with unless_changed(owner):
            prepared.append(preparer.prepare(owner))
    changes = []
    for change in prepared:
        with unless_changed(change.owner):
            _refuse_if_changed(change)
            changes.append(change)
    left_alone.refuse_unless(bool(changes))

    for change in changes:
        for name, new_file in change.new_files.items():
            if change.owner.paths[name] not in new_file.paths:
                new_file.paths.append(change.owner.paths[name])
    return changes, left_alone.notices


class _Preparer:
    """Prepares one owner after another. A file with several hard links is made only once."""

    def __init__(self, stage: Stage | None, options: ThinOptions) -> None:
        self._stage, self._options = stage, options
        self._made: dict[object, NewFile | None] = {}

    def prepare(self, owner: OwnerPlan) -> Change:
        plan = owner.plan
        _refuse_changed_binaries(owner)
        before = _statuses(owner)
        keys: dict[str, object] = {}
        first_names: dict[object, str] = {}
        for name, kept in plan.binaries.items():
            keys[name] = (FileIdentity.of(owner.paths[name]), tuple(kept.values()))
            if keys[name] not in self._made:
                first_names.setdefault(keys[name], name)
        unmade = replace(plan, binaries={n: plan.binaries[n] for n in first_names.values()})

        with self._options.resources.session() as session:
            rebuilt = rebuild_binaries(unmade, session, self._options.zstd_level)
            made = self._write(owner, rebuilt.contents, session.workers)
            self._made |= {key: made.get(name) for key, name in first_names.items()}
            new_files = {name: new for name, key in keys.items() if (new := self._made[key])}
            hashes = self._hashes(owner, new_files, session.workers)

        notices = [*plan.notices, *rebuilt.notices]
        for new_file in made.values():
            notices += new_file.notices
        if owner.package:
            notices = about(owner.package.name, notices)
        removed = [path for name, path in owner.paths.items() if name in plan.dropped]
        return Change(owner, before, new_files, list(dict.fromkeys(removed)), hashes, notices)

    def _write(
        self, owner: OwnerPlan, contents: Mapping[str, Data], workers: Workers
    ) -> dict[str, NewFile]:
        made = {}
        for name, content in contents.items():
            path = owner.paths[name]
            made[name] = NewFile(FileIdentity.of(path), path, [], content.size)
        written = dict(contents)
        if self._stage:
            places = {name: self._stage.place_for(owner.paths[name]) for name in contents}
            _require_space({places[name]: content.size for name, content in contents.items()})
            total = sum(content.size for content in contents.values())
            workers.begin(f"writing {owner.plan.inventory.name}", total)

            def write(name: str) -> None:
                with located(f"cannot thin {name}"), os_errors_explained():
                    self._write_one(contents[name], places[name], made[name], workers)

            workers.map(write, contents, lambda name: contents[name].size)
            written = {name: FileAt(place) for name, place in places.items()}
        if self._options.verify:
            for name, content in written.items():
                refuse_faulty_binary(owner.plan, name, content, workers)
        return made

    def _write_one(self, content: Data, place: Path, new_file: NewFile, workers: Workers) -> None:
        path = new_file.first_path
        # A run that was killed while replacing a file's hard links leaves a staged file, linked to
        # the paths that it did replace. Reuse that file, so that all the paths stay linked.
        if _may_be_linked_successor(place, path):
            new_file.sha256 = sha256(content.chunks())
            if sha256(FileAt(place).chunks()) == new_file.sha256:
                return
        new_file.sha256 = write_file(place, workers.counted(content.chunks()), workers)
        if lost := copy_attributes(path, place):
            message = f"{path} cannot keep {' or '.join(lost)}"
            message += "; run kpack as the file's owner, or as root"
            new_file.notices.append(notice("attributes-lost", message))

    def _hashes(
        self, owner: OwnerPlan, new_files: Mapping[str, NewFile], workers: Workers
    ) -> dict[str, bytes]:
        """Return the hashes of a package's binaries, for its `RECORD` and `kpack.json`."""
        if not (self._stage and owner.package and owner.plan.gpus):
            return {}
        unchanged = {}
        for name in owner.plan.staying_binaries:
            if name not in new_files:
                unchanged[name] = owner.plan.inventory.binaries[name].image.data
        workers.begin(f"hashing {owner.package.name}", sum(d.size for d in unchanged.values()))
        hashes = workers.map(
            lambda name: sha256(workers.counted(unchanged[name].chunks())),
            unchanged,
            lambda name: unchanged[name].size,
        )
        hashes |= {name: new_file.sha256 for name, new_file in new_files.items()}
        return {name: hashes[name] for name in owner.plan.staying_binaries}


def _may_be_linked_successor(place: Path, old: Path) -> bool:
    if not os.path.lexists(place):
        return False
    left, status = place.lstat(), old.stat()
    return left.st_nlink > 1 and (left.st_mode, left.st_uid) == (status.st_mode, status.st_uid)


def _require_space(sizes: Mapping[Path, int]) -> None:
    for folder in {place.parent for place in sizes}:
        needed = sum(size for place, size in sizes.items() if place.parent == folder)
        require_space(folder, needed, "free some first")


def _statuses(owner: OwnerPlan) -> dict[Path, os.stat_result]:
    """Stat each of the owner's files and symlinks. Follow only the symlinks to binaries."""
    statuses = {}
    for name, path in owner.paths.items():
        if os.path.lexists(path):
            status = path.stat() if name in owner.plan.inventory.binaries else path.lstat()
            if not stat.S_ISDIR(status.st_mode):
                statuses[path] = status
    return statuses


def _refuse_changed_binaries(owner: OwnerPlan) -> None:
    for binary in owner.plan.inventory.binaries.values():
        assert isinstance(binary.image.data, FileAt)
        binary.image.data.refuse_if_changed()


def _refuse_if_changed(change: Change) -> None:
    """Raise if any file that the plan depends on has changed since it was read."""
    owner = change.owner
    _refuse_changed_binaries(owner)
    now = _statuses(owner)
    for path in owner.paths.values():
        if _state(now.get(path)) != _state(change.before.get(path)):
            raise ChangedFileError.at(path)
    if package := owner.package:
        current = read_package(package.prefix, package.dist_info)
        if (current.rows, current.manifest) != (package.rows, package.manifest):
            raise ChangedFileError.at(package.dist_info)


def _state(status: os.stat_result | None) -> tuple[int, ...]:
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else ()
