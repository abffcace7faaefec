"""`thin --env` and `thin --tree`: scan the disk, make every new file, then swap them in."""

from collections.abc import Iterable

from kpack.commands.thin_in_place.changes import prepare_changes
from kpack.commands.thin_in_place.commit import commit
from kpack.commands.thin_in_place.plan import plan_disk
from kpack.commands.thin_in_place.summary import (
    Outcome,
    environment_result,
    further_savings,
    tree_result,
)
from kpack.diagnostics.gate import Gate
from kpack.diagnostics.notices import in_report_order, notice
from kpack.errors import os_errors_explained
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles
from kpack.io.session import Resources
from kpack.output.replacing import Stage, open_stage
from kpack.results import Effort, Progress, StrPath
from kpack.scan.disk import Disk, real_folder, scan_environment, scan_tree
from kpack.thinning.options import ThinOptions, thin_options
from kpack.thinning.results import (
    EnvironmentResult,
    TreeResult,
)
from kpack.wheels.installed import site_folders
from kpack.wheels.paths import as_path


@os_errors_explained()
def thin_env(
    env: StrPath,
    *,
    gpus: TargetList,
    effort: Effort = "default",
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
    verify: bool = False,
    compress: bool = False,
    strict: bool = False,
    allow: Iterable[str] = (),
    exact: bool = False,
) -> EnvironmentResult:
    """Thin, in place, the packages that are installed in a Python environment.

    Args:
        env: The folder of a virtual or conda environment.
        verify: Check each new file against the old one before any is replaced.

    The other arguments are those of `thin`.
    """
    options = thin_options(
        gpus=gpus,
        registry=registry,
        resources=Resources(jobs, tmp_dir, progress),
        gate=Gate(strict, allow),
        effort=effort,
        compress=compress,
        verify=verify,
        dry_run=dry_run,
        in_place=True,
        exact=exact,
    )
    prefix = real_folder(as_path(env))
    # The lock is taken before anything is read, so that two runs do not plan on the same files.
    with open_stage(prefix, site_folders(prefix)[0], dry_run) as stage:
        disk = scan_environment(prefix, options.registry)
        return environment_result(_thin_in_place(disk, stage, options), options)


@os_errors_explained()
def thin_tree(
    tree: StrPath,
    *,
    gpus: TargetList,
    effort: Effort = "default",
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
    verify: bool = False,
    compress: bool = False,
    strict: bool = False,
    allow: Iterable[str] = (),
    exact: bool = False,
) -> TreeResult:
    """Thin, in place, every binary and kernel database below a folder.

    Args:
        tree: Any folder, such as a ROCm install or an unpacked image.
        verify: Check each new file against the old one before any is replaced.

    The other arguments are those of `thin`.
    """
    options = thin_options(
        gpus=gpus,
        registry=registry,
        resources=Resources(jobs, tmp_dir, progress),
        gate=Gate(strict, allow),
        effort=effort,
        compress=compress,
        verify=verify,
        dry_run=dry_run,
        in_place=True,
        exact=exact,
    )
    root = real_folder(as_path(tree))
    with open_stage(root, root, dry_run) as stage:
        return tree_result(
            _thin_in_place(scan_tree(root, options.registry), stage, options), options
        )


def _thin_in_place(disk: Disk, stage: Stage | None, options: ThinOptions) -> Outcome:
    """Thin the files of `disk`. Without a `stage`, only work out what would change."""
    disk_plan = plan_disk(disk, options)
    # Making the new files can take minutes, so first stop on the warnings that are already known.
    options.gate.refuse(warning for warning in disk_plan.notices if warning.severity == "refused")
    changes, changed_meanwhile = prepare_changes(disk_plan, stage, options)
    notices = [*disk_plan.notices, *changed_meanwhile]
    for change in changes:
        notices += change.notices
        if change.owner.package is None and (change.new_files or change.removed):
            message = (
                "if a package manager installed these files, its checksums no longer match;"
                " to reinstall or upgrade brings the full files back"
            )
            notices.append(notice("stale-checksums", message))
    options.gate.refuse(notices)
    # The estimate reads the old files, so it comes before they are replaced.
    savings = further_savings(changes, disk.root, options)
    if stage:
        commit(disk_plan, changes, stage)
    return Outcome(disk_plan, changes, in_report_order(notices), *savings)
