"""`thin`: keep only some GPUs' code, in wheels, libraries, an environment or any folder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from kpack.commands.thin.earlier_outputs import overwrite_warnings
from kpack.commands.thin.in_place import thin_in_place
from kpack.commands.thin.in_place.outcome import environment_result, tree_result
from kpack.commands.thin.libraries import draft_libraries, is_library
from kpack.commands.thin.options import ThinOptions
from kpack.commands.thin.results import EnvironmentResult, Leftover, Saving, ThinResult, TreeResult
from kpack.commands.thin.thinned_file import ThinnedFile
from kpack.commands.thin.wheels import draft_wheels
from kpack.diagnostics.gate import Gate
from kpack.diagnostics.kinds import ALLOWABLE
from kpack.diagnostics.notices import about
from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.detection import choose_gpus, under_override, visible_gpus
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.scratch import Scratch
from kpack.io.session import Resources
from kpack.io.workers import Workers
from kpack.output.delivery import Delivery, refuse_faulty
from kpack.output.replacing import open_stage
from kpack.results import Effort, Progress, Result, StrPath
from kpack.scan.disk import real_folder, scan_environment, scan_tree
from kpack.scan.refusals import Refusals
from kpack.wheels.installed import site_folders
from kpack.wheels.paths import as_path, as_paths, wheel_paths

__all__ = [
    "EnvironmentResult",
    "Leftover",
    "Saving",
    "ThinResult",
    "TreeResult",
    "thin",
    "thin_env",
    "thin_tree",
]


@os_errors_explained()
def thin(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    gpus: TargetList,
    effort: Effort = "default",
    verify: bool = False,
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
    compress: bool = False,
    strict: bool = False,
    allow: Iterable[str] = (),
    local_version: bool = False,
) -> Result:
    """Write each fat wheel or binary to the folder `out`, with only the code that `gpus` need.

    Each entry of the result's `wheels` is a `ThinResult`.

    Args:
        wheels: Wheels, folders of wheels, or single binaries.
        out: The output folder. A dry run needs none.
        gpus: Targets, groups or product names; or `auto`, for this machine's GPUs.
        effort: How hard to compress: `fast`, `default` or `small`.
        verify: Check each output against its input before it is kept.
        dry_run: Work out the result, but write nothing.
        registry: TOML files that add GPUs and database rules.
        jobs: The most threads to use. By default, one for each core.
        tmp_dir: Where scratch files go.
        progress: Is called with a step's name, and its bytes done and in all.
        compress: Write compressed bundles, which need ROCm 6.2 or later.
        strict: Refuse on a warning that an output may not run, or is not worth having.
        allow: The kinds of warning to accept, though they would be refused.
        local_version: Add the GPUs to each thinned wheel's version, as in `2.9+gfx11`.
    """
    known = load_registry(registry)
    options = ThinOptions(
        registry=known,
        choice=under_override(choose_gpus(gpus, known), known),
        resources=Resources(jobs, tmp_dir, progress),
        effort=effort,
        compress=compress,
        verify=verify,
        gate=Gate(strict, allow),
        dry_run=dry_run,
        local_version=local_version,
    )
    inputs = _inputs(wheels)
    libraries = {path: None for path in inputs if is_library(path)}
    archives = [path for path in inputs if path not in libraries]
    delivery = Delivery(None if out is None else as_path(out), inputs, dry_run)
    visible, refusals = visible_gpus(known), Refusals(known)
    with options.resources.scratch() as lasting:
        thinned = draft_wheels(archives, options, visible, delivery, refusals, lasting)
        thinned += draft_libraries(list(libraries), options, visible, delivery, refusals, lasting)
        refusals.raise_if_any()
        options.gate.refuse(
            found for one in thinned for found in about(one.source.name, one.notices)
        )
        with delivery.open(to_check=verify and bool(archives), tmp_dir=tmp_dir):
            results = _write(thinned, out, delivery, options, lasting)
            if not dry_run:
                _copy_modes([results[path] for path in libraries], delivery)
            if verify and archives:
                _check_wheels([results[path] for path in archives], delivery, registry, options)
    return Result(tuple(results[path] for path in inputs), dry_run, verified=verify)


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
) -> EnvironmentResult:
    """Thin, in place, the packages that are installed in a Python environment.

    Args:
        env: The folder of a virtual or conda environment.
        verify: Check each new file against the old one before any is replaced.

    The other arguments are those of `thin`.
    """
    known = load_registry(registry)
    options = ThinOptions(
        registry=known,
        choice=under_override(choose_gpus(gpus, known), known, any_version=True),
        resources=Resources(jobs, tmp_dir, progress),
        effort=effort,
        compress=compress,
        verify=verify,
        gate=Gate(strict, allow),
        dry_run=dry_run,
    )
    prefix = real_folder(as_path(env))
    # The lock is taken before anything is read, so that two runs do not plan on the same files.
    with open_stage(prefix, site_folders(prefix)[0], dry_run) as stage:
        outcome = thin_in_place(scan_environment(prefix, known), stage, options)
        return environment_result(*outcome, options)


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
) -> TreeResult:
    """Thin, in place, every binary and kernel database below a folder.

    Args:
        tree: Any folder, such as a ROCm install or an unpacked image.
        verify: Check each new file against the old one before any is replaced.

    The other arguments are those of `thin`.
    """
    known = load_registry(registry)
    options = ThinOptions(
        registry=known,
        choice=under_override(choose_gpus(gpus, known), known, any_version=True),
        resources=Resources(jobs, tmp_dir, progress),
        effort=effort,
        compress=compress,
        verify=verify,
        gate=Gate(strict, allow),
        dry_run=dry_run,
    )
    root = real_folder(as_path(tree))
    with open_stage(root, root, dry_run) as stage:
        return tree_result(*thin_in_place(scan_tree(root, known), stage, options), options)


def _inputs(wheels: StrPath | Iterable[StrPath]) -> list[Path]:
    paths = as_paths(wheels)
    try:
        return wheel_paths(paths)
    except KpackError as error:
        raise KpackError(*error.lines, "to thin a folder in place, use --tree") from None


def _write(
    files: Sequence[ThinnedFile],
    out: StrPath | None,
    delivery: Delivery,
    options: ThinOptions,
    scratch: Scratch,
) -> dict[Path, ThinResult]:
    results = {}
    with Workers(options.resources.jobs, options.resources.progress) as workers:
        for one in files:
            draft = one.draft()
            if out is not None:
                # Only now is the folder locked against other runs.
                warnings = overwrite_warnings(
                    draft, delivery.claim(draft.name, one.source), scratch
                )
                options.gate.refuse(warnings)
                one = replace(one, notices=[*one.notices, *warnings])
            (output,) = delivery.write([draft], one.source, one.read, workers)
            results[one.source] = one.result(output)
    return results


def _copy_modes(libraries: Sequence[ThinResult], delivery: Delivery) -> None:
    """Keep a program executable. As with `cp`, the copy gets no set-user-ID bit."""
    for library in libraries:
        delivery.staged(library.outputs[0]).chmod(library.source.stat().st_mode & 0o777)


def _check_wheels(
    wheels: Sequence[ThinResult], delivery: Delivery, registry: RegistryFiles, options: ThinOptions
) -> None:
    # Imported here, so that only --verify pays for it.
    from kpack.commands.verify import verify

    for wheel in wheels:
        verdict = verify(
            delivery.staged(wheel.outputs[0]),
            against=wheel.source,
            registry=registry,
            allow=ALLOWABLE,  # the gate has passed the warnings already
            jobs=options.resources.jobs,
            tmp_dir=options.resources.tmp_dir,
            progress=options.resources.progress,
        )
        refuse_faulty(verdict)
