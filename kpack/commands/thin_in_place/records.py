"""Work out what each `RECORD` and `kpack.json` must say during a change, and after it."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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


@dataclass
class MetadataFiles:
    """The contents of `RECORD` and `kpack.json` files, by path."""

    records: dict[Path, bytes] = field(default_factory=dict)
    manifests: dict[Path, bytes] = field(default_factory=dict)


class MetadataUpdates(NamedTuple):
    """What to write before the first file is replaced, and after the last.

    `during` lists the changing files without hashes, so it is valid for both the old and the new.
    """

    during: MetadataFiles
    after: MetadataFiles


class _FinalBinary(NamedTuple):
    """A binary as it will be after the change."""

    sha256: bytes
    size: int
    old_size: int
    is_new: bool


def plan_metadata_updates(disk_plan: DiskPlan, changes: Sequence[Change]) -> MetadataUpdates:
    """Plan new metadata for each package that is thinned, or lists a symlink to a thinned file."""
    outcomes = _final_binaries(changes)
    by_package = {change.owner.package: change for change in changes}
    # Only a row with one of these names can be a binary, or a symlink to one.
    file_names = {os.fsencode(path.name) for path in outcomes}
    file_names.update(os.fsencode(posixpath.basename(link)) for link in disk_plan.listing.links)
    updates = MetadataUpdates(MetadataFiles(), MetadataFiles())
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
            path = change.owner.paths[name]
            size = change.before[path].st_size
            outcomes[path] = _FinalBinary(digest, size, size, is_new=False)
        for name, new in change.new_files.items():
            outcomes[change.owner.paths[name]] = _FinalBinary(
                new.sha256, new.size, new.old.size, True
            )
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
    updates: MetadataUpdates,
    package: Package,
    change: Change | None,
    outcomes: Mapping[str, _FinalBinary],
) -> None:
    dropped = set()
    if change:
        dropped = change.owner.paths.keys() & change.owner.plan.dropped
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

    if change and change.owner.plan.gpus:
        plan, path = change.owner.plan, package.dist_info / manifest.FILE_NAME
        name, origin = f"{package.dist_info.name}/{manifest.FILE_NAME}", origin_of_package(package)
        text = plan.manifest(change.sha256, origin)
        during = _with_row(during, RecordRow(name))
        after = _with_row(after, sha256_row(name, sha256([text]), len(text)))
        if tuple(after) == package.rows and not change.new_files and path.exists():
            return
        updates.after.manifests[path] = text
        if package.manifest:
            # An earlier run's manifest lists GPUs and hashes that are about to become wrong.
            lasting = {
                n: digest for n, digest in change.sha256.items() if n not in change.new_files
            }
            updates.during.manifests[path] = plan.manifest(lasting, origin)
    elif tuple(after) == package.rows:
        return
    updates.during.records[package.dist_info / "RECORD"] = write_record(during)
    updates.after.records[package.dist_info / "RECORD"] = write_record(after)


def _with_row(rows: list[RecordRow], new: RecordRow) -> list[RecordRow]:
    """Return `rows` with `new` replacing the row for its path, or appended if there is none."""
    if all(row.path != new.path for row in rows):
        return [*rows, new]
    return [new if row.path == new.path else row for row in rows]
