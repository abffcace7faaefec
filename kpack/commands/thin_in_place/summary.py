"""Build the results of `thin --env` and `thin --tree`."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kpack.commands.thin_in_place.changes import Change
from kpack.commands.thin_in_place.plan import DiskPlan
from kpack.diagnostics.notices import Notice, in_report_order
from kpack.gpus.registry import Registry
from kpack.output.staging import FileIdentity
from kpack.thinning.compression import is_worth_saying, saving_with_compress
from kpack.thinning.leftovers import find_leftovers, largest_first, saving_with_exact
from kpack.thinning.options import ThinOptions
from kpack.thinning.results import EnvironmentResult, Saving, TreeResult


class _Sizes(NamedTuple):
    """The byte counts that `TreeResult` explains. A file with several hard links counts once."""

    before: int
    saved: int
    linked: int


def shared_fields(
    disk_plan: DiskPlan, changes: Sequence[Change], notices: Sequence[Notice], options: ThinOptions
) -> dict[str, Any]:
    """Work out the fields that `EnvironmentResult` and `TreeResult` both have."""
    root, leftovers, with_exact = disk_plan.disk.root, [], 0
    # In the savings, a library counts only under the first of its hard links.
    distinct, seen = [], set()
    for plan in (change.plan for change in changes):
        folder = plan.package.site if plan.package else root
        for leftover in find_leftovers(plan, partial(_size_in, folder)):
            path = Path(os.path.relpath(folder / leftover.path, root)).as_posix()
            leftovers.append(replace(leftover, path=path))
        other_names = set()
        for name in plan.inventory.fat_libraries:
            if (file := FileIdentity.of(plan.paths[name])) in seen:
                other_names.add(name)
            seen.add(file)
        distinct.append(replace(plan, inventory=plan.inventory.without(other_names)))
        with_exact += saving_with_exact(distinct[-1], partial(_size_in, folder))
    sizes = _sizes(changes)
    left = sizes.before - sizes.saved
    with options.resources.workers() as workers:
        with_compress = saving_with_compress(distinct, left, workers)
    return {
        "dry_run": options.dry_run,
        "verified": options.verify,
        "notices": in_report_order(notices),
        "linked_bytes": sizes.linked,
        "leftovers": largest_first(leftovers),
        "overrides": disk_plan.overrides,
        "saving_with_compress": with_compress if is_worth_saying(with_compress, left) else None,
        "saving_with_exact": with_exact,
    }


def environment_result(changes: Sequence[Change], shared: dict[str, Any]) -> EnvironmentResult:
    savings: list[Saving] = []
    for count, change in enumerate(changes, 1):
        assert change.plan.package is not None
        # Use a running total, so that a file that several packages share counts once.
        saved_so_far = sum(saving.saved_bytes for saving in savings)
        saving = Saving(
            package=change.plan.package.name,
            version=change.plan.package.version,
            gpus=change.plan.gpus,
            saved_bytes=_sizes(changes[:count]).saved - saved_so_far,
            rewritten_files=len(change.new_files),
            removed_files=len(change.removed),
            size_before=_sizes([change]).before,
        )
        savings.append(saving)
    return EnvironmentResult(tuple(savings), **shared)


def tree_result(
    root: Path, changes: Sequence[Change], registry: Registry, shared: dict[str, Any]
) -> TreeResult:
    def names(paths: Iterable[Path]) -> tuple[str, ...]:
        return tuple(sorted({path.relative_to(root).as_posix() for path in paths}))

    sizes = _sizes(changes)
    return TreeResult(
        tree=root,
        gpus=registry.ordered({gpu for change in changes for gpu in change.plan.gpus}),
        size_before=sizes.before,
        saved_bytes=sizes.saved,
        rewritten=names(path for change in changes for path in change.rewritten),
        removed=names(path for change in changes for path in change.removed),
        **shared,
    )


def _size_in(folder: Path, name: str) -> int:
    try:
        return os.lstat(folder / name).st_size
    except (OSError, ValueError):
        return 0


def _sizes(changes: Sequence[Change]) -> _Sizes:
    statuses: dict[object, os.stat_result] = {}
    staying = set()
    names_going = Counter[object]()
    for change in changes:
        going = {*change.removed, *change.rewritten}
        links = {change.plan.paths.get(name) for name in change.plan.inventory.links}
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
    new_files = {new_file for change in changes for new_file in change.new_files.values()}
    added = sum(new_file.size for new_file in new_files)
    return _Sizes(sum(status.st_size for status in statuses.values()), freed - added, linked)
