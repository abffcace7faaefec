"""`thin --env` and `thin --tree`: scan the disk, make every new file, then swap them in."""

from typing import Unpack

from kpack.commands.thin_in_place.changes import Change, prepare_changes
from kpack.commands.thin_in_place.commit import commit
from kpack.commands.thin_in_place.plan import plan_disk
from kpack.commands.thin_in_place.summary import environment_result, summarize, tree_result
from kpack.errors import os_errors_explained
from kpack.gpus.lists import TargetList
from kpack.output.replacing import Stage, open_stage
from kpack.results import StrPath
from kpack.scan.disk import Disk, real_folder, scan_environment, scan_tree
from kpack.thinning.options import ThinKeywords, ThinOptions
from kpack.thinning.results import EnvironmentResult, InPlaceResult, TreeResult
from kpack.wheels.installed import site_folders
from kpack.wheels.paths import as_path


@os_errors_explained()
def thin_env(
    env: StrPath, *, gpus: TargetList, **keywords: Unpack[ThinKeywords]
) -> EnvironmentResult:
    """Thin, in place, the packages that are installed in a Python environment.

    Args:
        env: The folder of a virtual or conda environment.
        verify: Check each new file against the old one before any is replaced.

    The other arguments are those of `thin`.
    """
    options = ThinOptions(gpus, keywords, in_place=True)
    prefix = real_folder(as_path(env))
    # The lock is taken before anything is read, so that two runs do not plan on the same files.
    with open_stage(prefix, site_folders(prefix)[0], options.dry_run) as stage:
        changes, summary = _thin(scan_environment(prefix, options.registry), stage, options)
    return environment_result(changes, summary)


@os_errors_explained()
def thin_tree(tree: StrPath, *, gpus: TargetList, **keywords: Unpack[ThinKeywords]) -> TreeResult:
    """Thin, in place, every binary and kernel database below a folder.

    Args:
        tree: Any folder, such as a ROCm install or an unpacked image.
        verify: Check each new file against the old one before any is replaced.

    The other arguments are those of `thin`.
    """
    options = ThinOptions(gpus, keywords, in_place=True)
    root = real_folder(as_path(tree))
    with open_stage(root, root, options.dry_run) as stage:
        changes, summary = _thin(scan_tree(root, options.registry), stage, options)
    return tree_result(root, changes, options.registry, summary)


def _thin(
    disk: Disk, stage: Stage | None, options: ThinOptions
) -> tuple[list[Change], InPlaceResult]:
    """Thin `disk`, or without a `stage` only measure. Return the changes, and their summary."""
    disk_plan = plan_disk(disk, options)
    # Making the new files can take minutes, so first stop on the warnings that are already known.
    options.gate.refuse(warning for warning in disk_plan.notices if warning.severity == "refused")
    changes, notices = prepare_changes(disk_plan, stage, options)
    options.gate.refuse(notices)
    # The estimates read the old files, so they come before those are replaced.
    summary = summarize(disk_plan, changes, notices, options)
    if stage:
        commit(disk_plan, changes, stage)
    return changes, summary
