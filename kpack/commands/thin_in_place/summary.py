"""Build the results of `thin --env` and `thin --tree`."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kpack.commands.thin_in_place.changes import Change
from kpack.commands.thin_in_place.plan import DiskPlan
from kpack.diagnostics.notices import Notice, in_report_order
from kpack.gpus.registry import Registry
from kpack.output.staging import FileIdentity
from kpack.thinning.compression import is_worth_saying, saving_with_compress
from kpack.thinning.leftovers import find_leftovers, largest_first, saving_with_exact
from kpack.thinning.options import ThinOptions
from kpack.thinning.results import EnvironmentResult, InPlaceResult, Saving, TreeResult


class _Sizes(NamedTuple):
    """The byte counts that `TreeResult` explains. A file with several hard links counts once."""

    before: int
    saved: list[int]  # by each change. A file that several share counts for the first.
    linked: int


def summarize(
    disk_plan: DiskPlan, changes: Sequence[Change], notices: Sequence[Notice], options: ThinOptions
) -> InPlaceResult:
    """Work out what the results of both forms have in common."""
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
    left = sizes.before - sum(sizes.saved)
    with options.resources.workers() as workers:
        with_compress = saving_with_compress(distinct, left, workers)
    return InPlaceResult(
        dry_run=options.dry_run,
        verified=options.verify,
        notices=in_report_order(notices),
        linked_bytes=sizes.linked,
        leftovers=largest_first(leftovers),
        overrides=disk_plan.overrides,
        saving_with_compress=with_compress if is_worth_saying(with_compress, left) else None,
        saving_with_exact=with_exact,
    )


def environment_result(changes: Sequence[Change], shared: InPlaceResult) -> EnvironmentResult:
    savings = []
    for change, saved in zip(changes, _sizes(changes).saved, strict=True):
        assert change.plan.package is not None
        saving = Saving(
            package=change.plan.package.name,
            version=change.plan.package.version,
            gpus=change.plan.gpus,
            saved_bytes=saved,
            rewritten_files=len(change.new_files),
            removed_files=len(change.removed),
            size_before=_sizes([change]).before,
        )
        savings.append(saving)
    return EnvironmentResult(packages=tuple(savings), **vars(shared))


def tree_result(
    root: Path, changes: Sequence[Change], registry: Registry, shared: InPlaceResult
) -> TreeResult:
    def names(paths: Iterable[Path]) -> tuple[str, ...]:
        return tuple(sorted({path.relative_to(root).as_posix() for path in paths}))

    sizes = _sizes(changes)
    return TreeResult(
        tree=root,
        gpus=registry.ordered({gpu for change in changes for gpu in change.plan.gpus}),
        size_before=sizes.before,
        saved_bytes=sum(sizes.saved),
        rewritten=names(path for change in changes for path in change.rewritten),
        removed=names(path for change in changes for path in change.removed),
        **vars(shared),
    )


def _size_in(folder: Path, name: str) -> int:
    try:
        return os.lstat(folder / name).st_size
    except (OSError, ValueError):
        return 0


def _sizes(changes: Sequence[Change]) -> _Sizes:
    statuses: dict[object, os.stat_result] = {}
    first_change: dict[object, int] = {}  # of each old file, and of each new one
    staying = set()
    names_going = Counter[object]()
    saved, linked = [0] * len(changes), 0
    for number, change in enumerate(changes):
        going = {*change.removed, *change.rewritten}
        links = {change.plan.paths.get(name) for name in change.plan.inventory.links}
        for path, status in change.before.items():
            file: object = (status.st_dev, status.st_ino or path)
            statuses[file] = status
            first_change.setdefault(file, number)
            if path in going:
                # A symbolic link that is replaced leaves its target where it is.
                names_going[file] += path not in links
            else:
                staying.add(file)
        for new_file in set(change.new_files.values()):
            if first_change.setdefault(new_file, number) == number:
                saved[number] -= new_file.size
    for file, count in names_going.items():
        if file not in staying:
            saved[first_change[file]] += statuses[file].st_size
            if count < statuses[file].st_nlink:
                linked += statuses[file].st_size
    return _Sizes(sum(status.st_size for status in statuses.values()), saved, linked)
