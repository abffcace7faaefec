"""Sum up a change in place."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kpack.commands.thin.in_place.changes import Change
from kpack.commands.thin.in_place.commit import distinct_new_files
from kpack.commands.thin.in_place.survey import Survey
from kpack.commands.thin.job import Job
from kpack.commands.thin.results import EnvironmentResult, Saving, TreeResult
from kpack.diagnostics.notices import Notice, messages


class _Sizes(NamedTuple):
    """Bytes, in which a file with several hard links counts once. `TreeResult` explains them."""

    before: int
    saved: int
    linked: int


def environment_result(
    changes: Sequence[Change], notices: tuple[Notice, ...], job: Job
) -> EnvironmentResult:
    savings = []
    for change in changes:
        package, sizes = change.part.package, _sizes([change])
        assert package is not None
        saving = Saving(
            package=package.name,
            version=package.version,
            gpus=change.part.plan.gpus,
            saved_bytes=sizes.saved,
            rewritten_files=len(change.new_files),
            removed_files=len(_really_removed(change)),
            size_before=sizes.before,
        )
        savings.append(saving)
    linked = _sizes(changes).linked
    return EnvironmentResult(
        tuple(savings), job.dry_run, messages(notices), notices, job.verify, linked
    )


def tree_result(
    survey: Survey, changes: Sequence[Change], notices: tuple[Notice, ...], job: Job
) -> TreeResult:
    def names(paths: list[Path]) -> tuple[str, ...]:
        return tuple(sorted({path.relative_to(survey.root).as_posix() for path in paths}))

    rewritten, removed, gpus = [], [], set[str]()
    for change in changes:
        rewritten += [change.part.paths[name] for name in change.new_files]
        removed += _really_removed(change)
        gpus.update(change.part.plan.gpus)
    sizes = _sizes(changes)
    return TreeResult(
        tree=survey.root,
        gpus=job.registry.ordered(gpus),
        size_before=sizes.before,
        saved_bytes=sizes.saved,
        linked_bytes=sizes.linked,
        rewritten=names(rewritten),
        removed=names(removed),
        dry_run=job.dry_run,
        verified=job.verify,
        warnings=messages(notices),
        notices=notices,
    )


def _really_removed(change: Change) -> list[Path]:
    return [path for path in change.removed if path in change.before]


def _sizes(changes: Sequence[Change]) -> _Sizes:
    statuses: dict[object, os.stat_result] = {}
    staying = set()
    names_going = Counter[object]()
    for change in changes:
        going = {*change.removed, *(change.part.paths[name] for name in change.new_files)}
        for path, status in change.before.items():
            file: object = (status.st_dev, status.st_ino or path)
            statuses[file] = status
            if path in going:
                names_going[file] += 1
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
