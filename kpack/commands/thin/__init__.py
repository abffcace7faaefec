"""`thin`: keep only some GPUs' code, in wheels or in single binaries."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from kpack.commands.thin.earlier_outputs import overwrite_warnings
from kpack.commands.thin.libraries import draft_libraries, is_library
from kpack.commands.thin.run import ThinRun
from kpack.commands.thin.wheels import draft_wheels
from kpack.diagnostics.gate import Gate
from kpack.diagnostics.notices import in_report_order
from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles
from kpack.io.session import Resources
from kpack.io.workers import Workers
from kpack.output.delivery import Delivery, ReadyOutput, notices_of
from kpack.results import Effort, Progress, Result, StrPath
from kpack.thinning.options import ThinOptions, thin_options
from kpack.thinning.results import ThinResult
from kpack.wheels.paths import as_paths, wheel_paths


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
        progress: Called with the current step's name, its bytes done and its total bytes.
        compress: Write compressed bundles, which need ROCm 6.2 or later.
        strict: Fail on a warning that an output may not run, or is not worth having.
        allow: The kinds of warning to accept that would otherwise stop the run.
        local_version: Add the GPUs to each thinned wheel's version, as in `2.9+gfx11`.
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
        in_place=False,
        local_version=local_version,
    )
    inputs = _inputs(wheels)
    libraries = {path: None for path in inputs if is_library(path)}
    archives = [path for path in inputs if path not in libraries]
    delivery = Delivery(out, inputs, dry_run)

    with options.resources.scratch() as lasting:
        run = ThinRun(options, delivery, lasting)
        thinned = [*draft_wheels(archives, run), *draft_libraries(list(libraries), run)]
        run.refusals.raise_if_any()
        options.gate.refuse(notices_of(thinned))
        with delivery.open(to_check=verify and bool(archives), tmp_dir=tmp_dir):
            with options.resources.workers() as workers:
                results = {one.result.source: _write(one, run, workers) for one in thinned}
            if not dry_run:
                _copy_modes([results[path] for path in libraries], delivery)
            if verify and archives:
                _check_wheels([results[path] for path in archives], delivery, options)
    return Result(tuple(results[path] for path in inputs), dry_run, verified=verify)


def _inputs(wheels: StrPath | Iterable[StrPath]) -> list[Path]:
    paths = as_paths(wheels)
    try:
        return wheel_paths(paths)
    except KpackError as error:
        raise KpackError(*error.lines, "to thin a folder in place, use --tree") from None


def _write(ready: ReadyOutput[ThinResult], run: ThinRun, workers: Workers) -> ThinResult:
    draft, result = ready.draft(), ready.result
    if run.delivery.out is not None:
        # This check waits until now, when the folder is locked against other runs.
        path = run.delivery.claim(draft.name, result.source)
        warnings = overwrite_warnings(draft, path, run.lasting)
        run.options.gate.refuse(warnings)
        result = replace(result, notices=in_report_order([*result.notices, *warnings]))
    return run.delivery.write_ready(ReadyOutput(result, lambda: draft, ready.read), workers)


def _copy_modes(libraries: Sequence[ThinResult], delivery: Delivery) -> None:
    """Copy permissions, so that a program stays executable. Like `cp`, drop set-user-ID bits."""
    for library in libraries:
        delivery.staged(library.outputs[0]).chmod(library.source.stat().st_mode & 0o777)


def _check_wheels(wheels: Sequence[ThinResult], delivery: Delivery, options: ThinOptions) -> None:
    # Imported here, so that only --verify pays for it.
    from kpack.validate.wheels import refuse_unless_verified

    for wheel in wheels:
        staged = delivery.staged(wheel.outputs[0])
        refuse_unless_verified([staged], [wheel.source], options.registry, options.resources)
