"""Write what `thin` has drafted, and check it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kpack.commands.thin.earlier_outputs import overwrite_warnings
from kpack.commands.thin.libraries import is_library
from kpack.commands.thin.run import ThinRun
from kpack.diagnostics.notices import about, in_report_order
from kpack.io.workers import Workers
from kpack.output.delivery import ReadyOutput
from kpack.thinning.options import ThinOptions
from kpack.thinning.results import ThinResult
from kpack.wheels.reader import Wheel

# By the `source` of each result.
Drafts = Mapping[Path, ReadyOutput[ThinResult]]
Results = dict[Path, ThinResult]


def deliver(
    drafts: Drafts,
    originals: Mapping[Path, Wheel],
    run: ThinRun,
    written: Sequence[ThinResult] = (),
    write_more: Callable[[Results], None] = lambda _: None,
) -> Results:
    """Write the outputs, check them if asked to, and give them their names.

    Args:
        originals: The fat wheels that are open already.
        written: The results for outputs that an earlier run wrote. They get this run's advice.
        write_more: Writes files that must appear together with the outputs.
    """
    options, delivery = run.options, run.delivery
    for name in run.labelled:
        run.pins.refuse_label(name)
    advised = run.serving.applied_to([*(ready.result for ready in drafts.values()), *written])
    results = {result.source: result for result in advised}
    options.gate.refuse(n for result in advised for n in about(result.source.name, result.notices))
    to_check = [source for source in drafts if options.verify and not is_library(source)]
    with delivery.open(to_check=bool(to_check), tmp_dir=options.resources.tmp_dir):
        with options.resources.workers() as workers:
            for source, ready in drafts.items():
                results[source] = _write(replace(ready, result=results[source]), run, workers)
        for source in to_check:
            staged = delivery.staged(results[source].outputs[0])
            _check_wheel(staged, originals.get(source, source), options)
        write_more(results)
    return results


def _write(ready: ReadyOutput[ThinResult], run: ThinRun, workers: Workers) -> ThinResult:
    draft, result = ready.draft(), ready.result
    if run.delivery.out is not None:
        # This check waits until now, when the folder is locked against other runs.
        path = run.delivery.claim(draft.name, result.source)
        is_ours = path.name in run.replaceable
        warnings = [] if is_ours else overwrite_warnings(draft, path, run.lasting)
        run.options.gate.refuse(warnings)
        result = replace(result, notices=in_report_order([*result.notices, *warnings]))
    result = run.delivery.write_ready(ReadyOutput(result, lambda: draft, ready.read), workers)
    if isinstance(draft.name, str) and not run.options.dry_run:
        # A program stays executable. As with `cp`, its set-user-ID bits are dropped.
        run.delivery.staged(result.outputs[0]).chmod(result.source.stat().st_mode & 0o777)
    return result


def _check_wheel(staged: Path, original: Path | Wheel, options: ThinOptions) -> None:
    # Imported here, so that only --verify pays for it.
    from kpack.validate.wheels import refuse_unless_verified

    refuse_unless_verified([staged], [original], options.registry, options.resources)
