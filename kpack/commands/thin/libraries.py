"""Thin single binaries, and draft the output files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kpack.binary.fatbin import may_be_host_binary
from kpack.commands.thin.run import ThinRun
from kpack.diagnostics.notices import in_report_order, notice
from kpack.io.data import FileAt
from kpack.io.session import Session
from kpack.loaders.compression import FIRST_WITH_COMPRESSION
from kpack.output.delivery import ReadyOutput
from kpack.output.writer import Draft
from kpack.scan.choice import ChosenGpus
from kpack.scan.files import scan_file
from kpack.sizes import some_of
from kpack.thinning.binaries import rebuild_binaries
from kpack.thinning.checking import refuse_faulty_binary
from kpack.thinning.compression import is_worth_saying, saving_with_compress
from kpack.thinning.leftovers import find_leftovers, largest_first, saving_with_exact
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import ThinPlan
from kpack.thinning.results import ThinResult


def is_library(path: Path) -> bool:
    """Whether the input `path` is a binary, not a wheel."""
    return path.suffix != ".whl" and path.is_file() and may_be_host_binary(FileAt(path).head(20))


def draft_libraries(paths: Sequence[Path], run: ThinRun) -> Iterator[ReadyOutput[ThinResult]]:
    """Thin the binaries at `paths`.

    A binary without code for the chosen GPUs is copied unchanged. If none has any, the run fails.
    """
    options, refusals = run.options, run.refusals
    files, inventories = {}, {}
    for path in paths:
        run.delivery.claim(path.name, path)
        files[path], inventories[path] = FileAt(path), scan_file(path, options.registry)
        refusals.accepts(inventories[path])
    chosen = ChosenGpus((), ())
    with_code = [inventory for inventory in inventories.values() if inventory.targets]
    if with_code and not refusals:
        names = some_of([inventory.name for inventory in with_code])
        with refusals.collected():
            chosen = run.serving.admit_together(with_code, names)
    if refusals:
        return
    with options.resources.workers() as workers:
        for path, inventory in inventories.items():
            plan = run.plan(inventory, chosen, leave_whole=True)
            yield _thin_library(plan, path, files[path], options, Session(workers, run.lasting))


def _thin_library(
    plan: ThinPlan, path: Path, old: FileAt, options: ThinOptions, session: Session
) -> ReadyOutput[ThinResult]:
    scratch_before = session.scratch.used()
    rebuilt = rebuild_binaries(plan, session, options.zstd_level)
    notices = [*plan.notices, *rebuilt.notices]
    content = rebuilt.contents.get(path.name)
    if content is None:
        draft = Draft(path.name, "copy", (), (), old)
        message = "the file was copied unchanged: it has no device code that kpack can take out"
        notices.append(notice("unchanged", message))
    else:
        draft = Draft(path.name, "thinned", plan.gpus, (), content)
        if options.verify:
            refuse_faulty_binary(plan, path.name, content, session.workers)
    saving = saving_with_compress([plan], draft.size, session.workers)
    result = ThinResult(
        source=path,
        size=old.size,
        outputs=(),
        downloads={},
        scratch_bytes=session.scratch.used() - scratch_before,
        notices=in_report_order(notices),
        runtime=FIRST_WITH_COMPRESSION if rebuilt.needs_compression else None,
        installed_before=old.size,
        installed_after=draft.size,
        leftovers=largest_first(find_leftovers(plan, lambda _: old.size)),
        size_with_compress=draft.size - saving if is_worth_saying(saving, draft.size) else None,
        saving_with_exact=saving_with_exact(plan, lambda _: old.size),
    )
    return ReadyOutput(result, lambda: draft, [old])
