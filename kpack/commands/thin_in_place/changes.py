"""Make every new binary, and check it, before any old file is touched."""

import os
import stat
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from kpack.commands.thin_in_place.plan import DiskPlan, LeftAlone
from kpack.diagnostics.notices import Notice, about, notice
from kpack.errors import KpackError, located, os_errors_explained
from kpack.io.data import ChangedFileError, Data, FileAt
from kpack.io.scratch import require_space
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.io.workers import Workers
from kpack.output.replacing import Stage, copy_attributes
from kpack.output.staging import FileIdentity, write_file
from kpack.thinning.binaries import rebuild_binaries
from kpack.thinning.checking import refuse_faulty_binary
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import ThinPlan
from kpack.wheels.installed import read_package

_STALE_CHECKSUMS = (
    "if a package manager installed these files, its checksums no longer match;"
    " to reinstall or upgrade brings the full files back"
)


class NewFile(NamedTuple):
    """A thinned binary. It replaces each of the old file's hard links."""

    old: FileIdentity
    first_path: Path  # the path of `old` for which it was made
    size: int
    sha256: bytes  # empty in a dry run


# An old file, and the entries that stay in its bundles. Equal jobs give the same new file.
_Job = tuple[FileIdentity, object]
# The new file for each job so far, or None if the old file stays.
_Made = dict[_Job, NewFile | None]


@dataclass(frozen=True)
class Change:
    """The prepared changes to one owner's files.

    Attributes:
        before: The `stat` result of each of its binaries and database files that exists.
        new_files: The replacement for each binary that is rewritten, by the binary's name.
        sha256: The final hash of each binary that a package keeps, by name.
    """

    plan: ThinPlan
    before: Mapping[Path, os.stat_result]
    new_files: Mapping[str, NewFile]
    sha256: Mapping[str, bytes]
    notices: Sequence[Notice]

    @property
    def rewritten(self) -> dict[Path, NewFile]:
        return {self.plan.paths[name]: new_file for name, new_file in self.new_files.items()}

    @property
    def removed(self) -> list[Path]:
        """The dropped files and symlinks that were still there."""
        return [path for path in self.plan.dropped_paths if path in self.before]


def prepare_changes(
    disk_plan: DiskPlan, stage: Stage | None, options: ThinOptions
) -> tuple[list[Change], list[Notice]]:
    """Return the changes and all warnings. An owner whose files changed meanwhile is left alone.

    The new binaries are written to `stage`. Without a stage, they are only measured.
    """
    left_alone = LeftAlone()

    @contextmanager
    def unless_changed(plan: ThinPlan) -> Iterator[None]:
        try:
            yield
        except ChangedFileError as error:
            left_alone.add(KpackError(f"{plan.inventory.name}: {'; '.join(error.lines)}"))

    made: _Made = {}
    prepared, changes = [], []
    for plan in disk_plan.plans:
        with unless_changed(plan), options.resources.session() as session:
            prepared.append(_prepare(plan, made, stage, session))
    for change in prepared:
        with unless_changed(change.plan):
            _refuse_if_changed(change)
            changes.append(change)
    left_alone.refuse_unless(bool(changes))
    notices = [warning for change in changes for warning in change.notices]
    return changes, [*disk_plan.notices, *left_alone.notices, *notices]


def _prepare(plan: ThinPlan, made: _Made, stage: Stage | None, session: Session) -> Change:
    """Make the plan's new files, and add them to `made`. Hard links to one file share one."""
    _refuse_changed_binaries(plan)
    before, workers = _statuses(plan), session.workers
    jobs = {}
    unmade: dict[_Job, str] = {}
    for name, kept in plan.binaries.items():
        jobs[name] = (FileIdentity.of(plan.paths[name]), tuple(kept.values()))
        if jobs[name] not in made:
            unmade.setdefault(jobs[name], name)
    part = replace(plan, binaries={name: plan.binaries[name] for name in unmade.values()})
    contents, notices, _ = rebuild_binaries(part, session, plan.options.zstd_level)
    written = _write(plan, contents, stage, workers) if stage else {}
    own = {}
    for name, content in contents.items():
        digest, lost = written.get(name, (b"", []))
        own[name] = NewFile(jobs[name][0], plan.paths[name], content.size, digest)
        if lost:
            message = f"{plan.paths[name]} cannot keep {' or '.join(lost)}"
            message += "; run kpack as the file's owner, or as root"
            notices.append(notice("attributes-lost", message))
        if plan.options.verify:
            staged = FileAt(stage.place_for(plan.paths[name])) if stage else content
            refuse_faulty_binary(plan, name, staged, workers)
    made.update({job: own.get(name) for job, name in unmade.items()})
    new_files = {name: new_file for name, job in jobs.items() if (new_file := made[job])}

    hashes, notices = {}, [*plan.notices, *notices]
    if plan.package:
        notices = about(plan.package.name, notices)
        if stage and plan.gpus:
            hashes = _hashes(plan, new_files, workers)
    elif new_files or plan.dropped:
        notices.append(notice("stale-checksums", _STALE_CHECKSUMS))
    return Change(plan, before, new_files, hashes, notices)


def _write(
    plan: ThinPlan, contents: Mapping[str, Data], stage: Stage, workers: Workers
) -> dict[str, tuple[bytes, list[str]]]:
    """Stage the new binaries. Return the hash of each, and the attributes that it cannot keep."""
    places = {name: stage.place_for(plan.paths[name]) for name in contents}
    needed = Counter[Path]()
    for name, content in contents.items():
        needed[places[name].parent] += content.size
    for folder, size in needed.items():
        require_space(folder, size, "free some first")
    workers.begin(f"writing {plan.inventory.name}", needed.total())

    def write(name: str) -> tuple[bytes, list[str]]:
        content, place, path = contents[name], places[name], plan.paths[name]
        with located(f"cannot thin {name}"), os_errors_explained():
            # A run that was killed while it replaced a file's hard links leaves a staged file,
            # linked to the paths that it did replace. Reuse that, so that all paths stay linked.
            if _may_be_linked_successor(place, path):
                digest = sha256(content.chunks())
                if sha256(FileAt(place).chunks()) == digest:
                    return digest, []
            digest = write_file(place, workers.counted(content.chunks()), workers)
            return digest, copy_attributes(path, place)

    return workers.map(write, contents, lambda name: contents[name].size)


def _hashes(plan: ThinPlan, new_files: Mapping[str, NewFile], workers: Workers) -> dict[str, bytes]:
    """Return the hashes of a package's binaries, for its `RECORD` and `kpack.json`."""
    staying, binaries = plan.staying_binaries, plan.inventory.binaries
    unchanged = {name: binaries[name].image.data for name in staying if name not in new_files}
    workers.begin(f"hashing {plan.inventory.name}", sum(data.size for data in unchanged.values()))
    hashes = workers.map(
        lambda name: sha256(workers.counted(unchanged[name].chunks())),
        unchanged,
        lambda name: unchanged[name].size,
    )
    return {name: hashes.get(name) or new_files[name].sha256 for name in staying}


def _may_be_linked_successor(place: Path, old: Path) -> bool:
    if not os.path.lexists(place):
        return False
    left, status = place.lstat(), old.stat()
    return left.st_nlink > 1 and (left.st_mode, left.st_uid) == (status.st_mode, status.st_uid)


def _statuses(plan: ThinPlan) -> dict[Path, os.stat_result]:
    """Stat each of the owner's files and symlinks. Follow only the symlinks to binaries."""
    statuses = {}
    for name, path in plan.paths.items():
        if os.path.lexists(path):
            status = path.stat() if name in plan.inventory.binaries else path.lstat()
            if not stat.S_ISDIR(status.st_mode):
                statuses[path] = status
    return statuses


def _refuse_changed_binaries(plan: ThinPlan) -> None:
    for binary in plan.inventory.binaries.values():
        assert isinstance(binary.image.data, FileAt)
        binary.image.data.refuse_if_changed()


def _refuse_if_changed(change: Change) -> None:
    """Raise if any file that the plan depends on has changed since it was read."""
    plan = change.plan
    _refuse_changed_binaries(plan)
    now = _statuses(plan)
    for path in plan.paths.values():
        if _state(now.get(path)) != _state(change.before.get(path)):
            raise ChangedFileError.at(path)
    if package := plan.package:
        current = read_package(package.prefix, package.dist_info)
        if (current.rows, current.manifest) != (package.rows, package.manifest):
            raise ChangedFileError.at(package.dist_info)


def _state(status: os.stat_result | None) -> tuple[int, ...]:
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else ()
