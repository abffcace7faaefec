"""Write what `thin` has drafted, and check it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kpack.commands.thin.earlier_outputs import overwrite_warnings
from kpack.commands.thin.libraries import is_library
from kpack.commands.thin.run import ThinRun
from kpack.commands.thin.sources import Source
from kpack.diagnostics.notices import in_report_order
from kpack.errors import KpackError
from kpack.io.workers import Workers
from kpack.output.delivery import Delivery, ReadyOutput, notices_of
from kpack.thinning.options import ThinOptions
from kpack.thinning.results import ThinResult
from kpack.wheels.reader import Wheel

Drafts = Mapping[Source, ReadyOutput[ThinResult]]


def deliver(
    thinned: Drafts, fetched: Mapping[Source, Wheel], run: ThinRun
) -> dict[Source, ThinResult]:
    """Write the outputs, check them if asked to, and give them their names."""
    options, delivery = run.options, run.delivery
    advised = run.serving.applied_to([ready.result for ready in thinned.values()])
    thinned = {
        source: replace(ready, result=result)
        for (source, ready), result in zip(thinned.items(), advised, strict=True)
    }
    options.gate.refuse(notices_of(thinned.values()))
    if len({one.result.source for one in thinned.values()}) < len(thinned):
        raise KpackError("a file and a download have the same name", "thin only one of them")
    libraries = {one for one in thinned if isinstance(one, Path) and is_library(one)}
    to_check = [one for one in thinned if options.verify and one not in libraries]
    with delivery.open(to_check=bool(to_check), tmp_dir=options.resources.tmp_dir):
        with options.resources.workers() as workers:
            results = {source: _write(one, run, workers) for source, one in thinned.items()}
        if not options.dry_run:
            _copy_modes([results[path] for path in libraries], delivery)
        for source in to_check:
            result = results[source]
            _check_wheel(
                delivery.staged(result.outputs[0]), fetched.get(source, result.source), options
            )
    return results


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


def _check_wheel(staged: Path, original: Path | Wheel, options: ThinOptions) -> None:
    # Imported here, so that only --verify pays for it.
    from kpack.validate.wheels import refuse_unless_verified

    refuse_unless_verified([staged], [original], options.registry, options.resources)
