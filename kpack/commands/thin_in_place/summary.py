"""Build the results of `thin --env` and `thin --tree`."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kpack.commands.thin_in_place.changes import Change
from kpack.commands.thin_in_place.commit import distinct_new_files
from kpack.commands.thin_in_place.plan import DiskPlan
from kpack.diagnostics.notices import Notice
from kpack.output.replacing import FileIdentity
from kpack.thinning.compression import is_worth_saying, saving_with_compress
from kpack.thinning.leftovers import find_leftovers, largest_first, saving_with_exact
from kpack.thinning.options import ThinOptions
from kpack.thinning.results import EnvironmentResult, Leftover, Saving, TreeResult


class Outcome(NamedTuple):
    """What a run in place did, or would do."""

    disk_plan: DiskPlan
    changes: Sequence[Change]
    notices: tuple[Notice, ...]
    saving_with_compress: int | None
    saving_with_exact: int


class _Sizes(NamedTuple):
    """The byte counts that `TreeResult` explains. A file with several hard links counts once."""

    before: int
    saved: int
    linked: int


def further_savings(
    changes: Sequence[Change], root: Path, options: ThinOptions
) -> tuple[int | None, int]:
    """Estimate how much more `--compress` would save, if that is worth saying, and `--exact`."""
    plans, seen, with_exact = [], set(), 0
    for owner in (change.owner for change in changes):
        other_names = set()
        for name in owner.plan.inventory.fat_libraries:
            if (file := FileIdentity.of(owner.paths[name])) in seen:
                other_names.add(name)
            seen.add(file)
        plans.append(replace(owner.plan, inventory=owner.plan.inventory.without(other_names)))
        folder = owner.package.site if owner.package else root
        with_exact += saving_with_exact(plans[-1], partial(_size_in, folder))
    sizes = _sizes(changes)
    with options.resources.workers() as workers:
        saving = saving_with_compress(plans, sizes.before - sizes.saved, workers)
    return saving if is_worth_saying(saving, sizes.before - sizes.saved) else None, with_exact


def environment_result(outcome: Outcome, options: ThinOptions) -> EnvironmentResult:
    disk_plan, changes = outcome.disk_plan, outcome.changes
    savings, saved_so_far = [], 0
    for count, change in enumerate(changes, 1):
        # Use a running total, so that a file that several packages share counts once.
        package, saved = change.owner.package, _sizes(changes[:count]).saved - saved_so_far
        saved_so_far += saved
        assert package is not None
        saving = Saving(
            package=package.name,
            version=package.version,
            gpus=change.owner.plan.gpus,
            saved_bytes=saved,
            rewritten_files=len(change.new_files),
            removed_files=len(_really_removed(change)),
            size_before=_sizes([change]).before,
        )
        savings.append(saving)
    linked = _sizes(changes).linked
    return EnvironmentResult(
        tuple(savings),
        options.dry_run,
        outcome.notices,
        options.verify,
        linked,
        _leftovers(disk_plan, changes),
        outcome.saving_with_compress,
        disk_plan.overrides,
        outcome.saving_with_exact,
    )


def tree_result(outcome: Outcome, options: ThinOptions) -> TreeResult:
    disk_plan, changes = outcome.disk_plan, outcome.changes

    def names(paths: list[Path]) -> tuple[str, ...]:
        return tuple(sorted({path.relative_to(disk_plan.disk.root).as_posix() for path in paths}))

    rewritten, removed, gpus = [], [], set[str]()
    for change in changes:
        rewritten += [change.owner.paths[name] for name in change.new_files]
        removed += _really_removed(change)
        gpus.update(change.owner.plan.gpus)
    sizes = _sizes(changes)
    return TreeResult(
        tree=disk_plan.disk.root,
        gpus=options.registry.ordered(gpus),
        size_before=sizes.before,
        saved_bytes=sizes.saved,
        linked_bytes=sizes.linked,
        rewritten=names(rewritten),
        removed=names(removed),
        dry_run=options.dry_run,
        verified=options.verify,
        notices=outcome.notices,
        leftovers=_leftovers(disk_plan, changes),
        saving_with_compress=outcome.saving_with_compress,
        overrides=disk_plan.overrides,
        saving_with_exact=outcome.saving_with_exact,
    )


def _leftovers(disk_plan: DiskPlan, changes: Sequence[Change]) -> tuple[Leftover, ...]:
    """Find the code and files that remain for other GPUs, with paths relative to the root."""
    root, found = disk_plan.disk.root, []
    for change in changes:
        folder = change.owner.package.site if change.owner.package else root
        for leftover in find_leftovers(change.owner.plan, partial(_size_in, folder)):
            path = Path(os.path.relpath(folder / leftover.path, root)).as_posix()
            found.append(replace(leftover, path=path))
    return largest_first(found)


def _size_in(folder: Path, name: str) -> int:
    try:
        return os.lstat(folder / name).st_size
    except (OSError, ValueError):
        return 0


def _really_removed(change: Change) -> list[Path]:
    return [path for path in change.removed if path in change.before]


def _sizes(changes: Sequence[Change]) -> _Sizes:
    statuses: dict[object, os.stat_result] = {}
    staying = set()
    names_going = Counter[object]()
    for change in changes:
        going = {*change.removed, *(change.owner.paths[name] for name in change.new_files)}
        links = {change.owner.paths.get(name) for name in change.owner.plan.inventory.links}
        for path, status in change.before.items():
            file: object = (status.st_dev, status.st_ino or path)
            statuses[file] = status
            if path in going:
                # A symbolic link that is replaced leaves its target where it is.
                names_going[file] += path not in links
            else:
                staying.add(file)
    freed = linked = 0
    for file, count in names_going.items():
        if file not in staying:
            freed += statuses[file].st_size
            if count < statuses[file].st_nlink:
                linked += statuses[file].st_size
    added = sum(new_file.size for new_file in distinct_new_files(changes))
    return _Sizes(sum(status.st_size for status in statuses.values()), freed - added, linked)
