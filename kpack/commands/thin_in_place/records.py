"""Work out what each `RECORD` and `kpack.json` must say during a change, and after it."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kpack.commands.thin_in_place.changes import Change
from kpack.commands.thin_in_place.plan import DiskPlan
from kpack.formats import manifest
from kpack.io.streams import sha256
from kpack.scan.disk import locate
from kpack.scan.links import follow
from kpack.thinning.origin import origin_of_package
from kpack.wheels.installed import Package
from kpack.wheels.record import RecordRow, sha256_row, write_record


class Metadata(NamedTuple):
    """The `RECORD` and `kpack.json` files to write, by path, in the order to write them.

    Attributes:
        during: Before the first file is replaced. These have no hashes for the changing files, so
            they are valid for both the old and the new.
        after: Once the last file is replaced.
    """

    during: dict[Path, bytes]
    after: dict[Path, bytes]


class _FinalBinary(NamedTuple):
    """A binary as it will be after the change."""

    sha256: bytes
    size: int
    old_size: int
    is_new: bool


def plan_metadata(disk_plan: DiskPlan, changes: Sequence[Change]) -> Metadata:
    """Plan new metadata for each package that is thinned, or lists a symlink to a thinned file."""
    outcomes = _final_binaries(changes)
    by_package = {change.plan.package: change for change in changes}
    # Only a row with one of these names can be a binary, or a symlink to one.
    file_names = {os.fsencode(path.name) for path in outcomes}
    file_names.update(os.fsencode(posixpath.basename(link)) for link in disk_plan.listing.links)
    updates = Metadata({}, {})
    for inventory in disk_plan.disk.packages:
        package = inventory.source
        is_inside = Path(follow(str(package.dist_info))[-1]).is_relative_to(disk_plan.disk.root)
        if is_inside:
            own = _final_binaries_by_row(package, outcomes, file_names)
            _add_package(updates, package, by_package.get(package), own)
    return updates


def _final_binaries(changes: Sequence[Change]) -> dict[Path, _FinalBinary]:
    outcomes = {}
    for change in changes:
        for name, digest in change.sha256.items():
            path = change.plan.paths[name]
            size = change.before[path].st_size
            outcomes[path] = _FinalBinary(digest, size, size, is_new=False)
        for path, new in change.rewritten.items():
            outcomes[path] = _FinalBinary(new.sha256, new.size, new.old.size, is_new=True)
    return outcomes


def _final_binaries_by_row(
    package: Package, outcomes: Mapping[Path, _FinalBinary], file_names: set[bytes]
) -> dict[str, _FinalBinary]:
    candidates = {}
    for row in package.rows:
        if posixpath.basename(row.path).encode("utf-8", "surrogateescape") in file_names:
            candidates[row.path] = row
    found = {}
    for name, path in locate(package, candidates).items():
        if Path(path) in outcomes:
            found[name] = outcomes[Path(path)]
            continue
        for step in follow(path):
            outcome = outcomes.get(Path(step))
            # A symlink's row describes either the file that it points to, or the symlink itself.
            if outcome and candidates[name].size in ("", str(outcome.old_size)):
                found[name] = outcome
                break
    return found


def _add_package(
    updates: Metadata, package: Package, change: Change | None, outcomes: Mapping[str, _FinalBinary]
) -> None:
    dropped = change.plan.paths.keys() & change.plan.dropped if change else ()
    during, after = [], []
    for row in package.rows:
        outcome = outcomes.get(row.path)
        if row.path in dropped:
            during.append(RecordRow(row.path))
        elif outcome and (outcome.is_new or not row.hash):
            during.append(RecordRow(row.path))
            after.append(sha256_row(row.path, outcome.sha256, outcome.size))
        else:
            during.append(row)
            after.append(row)

    record, path = package.dist_info / "RECORD", package.dist_info / manifest.FILE_NAME
    if change and change.plan.gpus:
        name, origin = f"{package.dist_info.name}/{manifest.FILE_NAME}", origin_of_package(package)
        text = change.plan.manifest(change.sha256, origin)
        after = _with_row(after, sha256_row(name, sha256([text]), len(text)))
        if tuple(after) == package.rows and not change.new_files and path.exists():
            return
        updates.during[record] = write_record(_with_row(during, RecordRow(name)))
        if package.manifest:
            # An earlier run's manifest lists GPUs and hashes that are about to become wrong.
            hashes = change.sha256.items()
            lasting = {name: digest for name, digest in hashes if name not in change.new_files}
            updates.during[path] = change.plan.manifest(lasting, origin)
        updates.after[path] = text
        updates.after[record] = write_record(after)
    elif tuple(after) != package.rows:
        updates.during[record], updates.after[record] = write_record(during), write_record(after)


def _with_row(rows: list[RecordRow], new: RecordRow) -> list[RecordRow]:
    """Return `rows` with `new` replacing the row for its path, or appended if there is none."""
    if all(row.path != new.path for row in rows):
        return [*rows, new]
    return [new if row.path == new.path else row for row in rows]
