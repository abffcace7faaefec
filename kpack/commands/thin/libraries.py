"""Thin single binaries: from the inputs to drafts of the outputs."""

from collections.abc import Sequence
from pathlib import Path

from kpack.binary.fatbin import may_be_host_binary
from kpack.commands.thin.thinned_file import ThinnedFile
from kpack.diagnostics.notices import notice
from kpack.io.data import FileAt
from kpack.io.scratch import Scratch
from kpack.io.session import Session
from kpack.io.workers import Workers
from kpack.output.delivery import Delivery
from kpack.output.writer import Draft, Writer
from kpack.scan.choice import Chosen, match_choice
from kpack.scan.files import scan_file
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import Refusals, refuse_if_split, refuse_invalid_targets
from kpack.sizes import some_of
from kpack.thinning.binaries import rebuild_binaries
from kpack.thinning.checking import refuse_faulty_binary
from kpack.thinning.leftovers import find_leftovers
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import ThinPlan, plan_thin, taken_together
from kpack.thinning.runtime_warnings import gpu_order_warnings


def is_library(path: Path) -> bool:
    """Whether the input `path` is a binary, not a wheel."""
    return path.suffix != ".whl" and path.is_file() and may_be_host_binary(FileAt(path).head(20))


def draft_libraries(
    paths: Sequence[Path],
    options: ThinOptions,
    visible: Sequence[str],
    delivery: Delivery,
    refusals: Refusals,
    lasting: Scratch,
) -> list[ThinnedFile]:
    """Thin the binaries at `paths`. The arguments are those of `draft_wheels`.

    One without code for the chosen GPUs is copied whole, unless that goes for all of them.
    """
    files: dict[Path, FileAt] = {}
    inventories: dict[Path, Inventory[object]] = {}
    for path in paths:
        delivery.claim(path.name, path)
        files[path] = FileAt(path)
        inventory: Inventory[object] = scan_file(path, options.registry)
        inventories[path] = inventory
        if not refusals.has_unknown_keys(inventory):
            with refusals.collected():
                refuse_invalid_targets(inventory)
                refuse_if_split(inventory)
    chosen = Chosen((), ())
    with_code = [inventory for inventory in inventories.values() if inventory.targets]
    if with_code and not refusals:
        names = some_of([inventory.name for inventory in with_code])
        with refusals.collected():
            chosen = match_choice(taken_together(with_code, names), options.choice)
    if refusals:
        return []
    thinned = []
    with Workers(options.resources.jobs, options.resources.progress) as workers:
        for path, inventory in inventories.items():
            plan = plan_thin(inventory, chosen.gpus, options, leave_whole=True)
            order = gpu_order_warnings([plan], visible, options.choice.keys)
            plan = plan.warning_of([*chosen.notices, *order])
            thinned.append(_make(plan, path, files[path], options, Session(workers, lasting)))
    return thinned


def _make(
    plan: ThinPlan, path: Path, old: FileAt, options: ThinOptions, session: Session
) -> ThinnedFile:
    scratch_before = session.scratch.used()
    rebuilt = rebuild_binaries(plan, session, Writer(session, options.effort).zstd_level)
    notices = [*plan.notices, *rebuilt.notices]
    content = rebuilt.contents.get(path.name)
    if content is None:
        draft = Draft(path.name, "copy", (), (), old)
        message = "the file was copied unchanged: it has no device code that kpack can take out"
        notices.append(notice("unchanged", message))
    else:
        draft = Draft(path.name, "thinned", plan.gpus_with_code, (), content)
        if options.verify:
            refuse_faulty_binary(plan, path.name, content, session.workers)
    return ThinnedFile(
        source=path,
        size=old.size,
        read=[old],
        draft=lambda: draft,
        installed_before=old.size,
        installed_after=draft.size,
        scratch_bytes=session.scratch.used() - scratch_before,
        needs_compression=rebuilt.needs_compression,
        notices=notices,
        leftovers=find_leftovers(plan, lambda _: old.size),
    )
