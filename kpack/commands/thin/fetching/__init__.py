"""Thin wheels that are on a server. Only this package needs uv, and the libraries for HTTP.

Whatever the user gave becomes entries of a lock, and each wheel among them an `Input`. Its `Note`
gathers what is found out about it, and is written into the new lock for the next run.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kpack.commands.thin.fetching import foresight
from kpack.commands.thin.fetching.choice import choose_separately, choose_together
from kpack.commands.thin.fetching.download import downloading
from kpack.commands.thin.fetching.folder import Folder
from kpack.commands.thin.run import FetchOptions, ThinRun
from kpack.commands.thin.sources import Source
from kpack.commands.thin.writing import Drafts, deliver
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.thinning.results import FetchResult, ThinResult


def fetch(
    sources: Sequence[Source], local: Drafts, run: ThinRun, options: FetchOptions
) -> FetchResult:
    """Thin `sources`, of which those in `local` are drafted already, and write the outputs."""
    dry_run = run.options.dry_run
    with downloading(run, options) as downloads:
        folder = Folder(downloads) if options.writes_lock else None
        if folder:
            choice = choose_together(sources, local, folder.recognise, downloads)
        else:
            choice = choose_separately(sources, downloads)
        warnings = _allowed(foresight.review(choice, run), run)
        costs = foresight.prepare(choice.wheels, run, options.announce)

        drafts, originals, estimates = dict(local), {}, {}
        for wheel in choice.wheels:
            if wheel.note.verdict:
                continue
            if dry_run and wheel.download:
                estimates[wheel.path] = foresight.estimate(wheel, costs[wheel], run.options)
            elif ready := wheel.draft(only_if_useful=options.writes_lock):
                assert wheel.listing is not None
                drafts[wheel.path], originals[wheel.path] = ready, wheel.listing.wheel
            else:
                warnings += _allowed(wheel.warnings, run)
        current = [wheel.earlier_result() for wheel in choice.wheels if wheel.is_up_to_date]
        if not (drafts or current or estimates or choice.hosts):
            message = "no wheel in the result has code for your GPUs; is it the index for ROCm?"
            warnings += _allowed([notice("unchanged", message)], run)
        for wheel in choice.wheels:
            if wheel.path not in drafts and wheel.needs_whole_file and not dry_run:
                wheel.hash_all()

        def write_lock(results: Mapping[Path, ThinResult]) -> None:
            if folder and not dry_run:
                folder.write(choice, results)

        results = deliver(drafts, originals, run, current, write_lock) | estimates
        return FetchResult(
            tuple(results[path] for path in choice.order if path in results),
            dry_run,
            run.options.verify and not dry_run,
            fetched_bytes=downloads.received,
            lock=folder.finish(choice) if folder else None,
            forecast=foresight.forecast(costs, options.writes_lock) if dry_run else None,
            notices=tuple(warnings),
        )


def _allowed(notices: Sequence[Notice], run: ThinRun) -> list[Notice]:
    """Raise if the run must stop. Otherwise return the warnings to report."""
    run.refusals.raise_if_any()
    try:
        run.options.gate.refuse(notices)
    except KpackError as error:
        if error.kind == "lacks-gpu":  # The usual first line says that the input would work.
            error.lines = ("a wheel does not serve your GPU", *error.lines[1:])
        raise
    # Writing warns of another thinning again, and knows more by then.
    return [warning for warning in notices if warning.kind != "other-thinning"]
