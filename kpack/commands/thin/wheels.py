"""Thin wheels, and draft the output wheels."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from kpack.commands.thin.run import ThinRun
from kpack.commands.thin.shrinking import Shrinker
from kpack.diagnostics.notices import Notice, in_report_order, notice
from kpack.formats import manifest
from kpack.loaders.compression import FIRST_WITH_COMPRESSION
from kpack.output.delivery import ReadyOutput, record_notes
from kpack.output.writer import Draft, Writer, renamed
from kpack.release.labels import local_label, with_label
from kpack.results import Effort
from kpack.scan.inventory import Inventory
from kpack.scan.links import link_target_notes, link_targets
from kpack.scan.wheel import list_wheel
from kpack.sizes import counted
from kpack.thinning.compression import is_worth_saying
from kpack.thinning.leftovers import find_leftovers, largest_first, saving_with_exact
from kpack.thinning.options import ThinOptions
from kpack.thinning.origin import Origin, origin_of_file
from kpack.thinning.plan import ThinPlan
from kpack.thinning.results import ThinResult
from kpack.validate import gpu_warnings
from kpack.wheels.reader import Wheel, open_wheel

# Ordered from the fastest to the one that compresses best.
_EFFORTS: tuple[Effort, ...] = ("fast", "default", "small")


def draft_wheels(paths: Sequence[Path], run: ThinRun) -> Iterator[ReadyOutput[ThinResult]]:
    """Thin each wheel in turn, so that only one is unpacked at a time."""
    for path in paths:
        wheel = open_wheel(path, run.lasting)
        if not run.options.local_version:
            run.delivery.claim(wheel.name, path)
        else:
            run.pins.add(wheel)
        with run.options.resources.session() as session:
            listed = list_wheel(wheel, run.options.registry)
            shrinker = Shrinker(listed, run.options.effort, run, session)
            shrinker.read()
            if plan := plan_wheel(shrinker.inventory, run):
                yield thin_wheel(plan, shrinker, origin_of_file(path), run)


def plan_wheel(inventory: Inventory[Wheel], run: ThinRun) -> ThinPlan | None:
    """Plan to thin the wheel. Return None if it, or an earlier input, is refused."""
    if not run.refusals.accepts(inventory):
        return None
    with run.refusals.collected():
        plan = run.plan(inventory, run.serving.admit(inventory), leave_whole=False)
    if run.refusals:
        return None
    spared = _link_targets(plan, inventory.wheel)
    return plan.excluding(spared).with_notices(link_target_notes(spared))


def _link_targets(plan: ThinPlan, wheel: Wheel) -> set[str]:
    texts = {name: member.link_text() for name, member in wheel.members.items() if member.is_link}
    if not texts:
        return set()
    return link_targets(
        dropped=plan.dropped,
        files=wheel.members,
        links=texts,
        readers=[lambda name: texts.get(name) or None],
        gpus=plan.options.kept_gpus,
        registry=plan.inventory.registry,
    )


def thin_wheel(
    plan: ThinPlan, shrinker: Shrinker, origin: Origin, run: ThinRun
) -> ReadyOutput[ThinResult]:
    """Draft the thinned wheel, or a copy of the input if thinning would make it larger.

    A wheel that gets a `--local-version` label is thinned even if it grows.
    """
    inventory, wheel, writer = shrinker.inventory, shrinker.inventory.wheel, shrinker.writer
    label = _label(plan, run.options)
    needs_compression, size_with_compress = False, None
    if not plan.gpus:
        draft, notices = _copy(inventory, writer), [gpu_warnings.copied_unchanged(inventory)]
    else:
        draft = _assemble(plan, shrinker, label, origin)
        takes_out = bool(shrinker.libraries or plan.dropped)
        for harder in _EFFORTS[_EFFORTS.index(run.options.effort) + 1 :]:
            if takes_out and _growth(draft, wheel) > 0:
                shrinker = shrinker.again(harder)
                draft = _assemble(plan, shrinker, label, origin)
        growth = _growth(draft, wheel)
        if growth <= 0 or label:
            notices, needs_compression = shrinker.notices, shrinker.needs_compression
        else:
            draft, notices = _copy(inventory, writer), [_not_smaller(plan, growth, takes_out)]
        if is_worth_saying(shrinker.saving_with_compress, draft.size):
            size_with_compress = draft.size - shrinker.saving_with_compress
    if label:
        run.labelled.append(wheel.name)
    notices = [*record_notes(inventory, draft.role == "copy"), *plan.notices, *notices]
    result = ThinResult(
        source=wheel.path,
        size=wheel.size,
        outputs=(),
        downloads={},
        scratch_bytes=shrinker.scratch_bytes,
        notices=in_report_order(notices),
        runtime=FIRST_WITH_COMPRESSION if needs_compression else None,
        installed_before=sum(member.size for member in wheel.members.values()),
        installed_after=sum(member.size for member in draft.members),
        leftovers=largest_first(find_leftovers(plan, lambda name: wheel.members[name].size)),
        size_with_compress=size_with_compress,
        saving_with_exact=saving_with_exact(plan, lambda name: wheel.members[name].size),
    )
    return ReadyOutput(result, run.lasting.park(draft), wheel.input_files)


def _copy(inventory: Inventory[Wheel], writer: Writer) -> Draft:
    wheel = inventory.wheel
    if wheel.archive:
        return Draft(wheel.name, "copy", (), tuple(wheel.members.values()), wheel.archive)
    items = writer.carry(inventory, {}).values()
    return Draft(wheel.name, "copy", (), tuple(item.member for item in items))


def _label(plan: ThinPlan, options: ThinOptions) -> str:
    """Return the `--local-version` label, which names the chosen GPUs that have code."""
    if not options.local_version:
        return ""
    registry = options.registry
    served = {gpu for gpu in options.chosen_gpus if set(options.identities(gpu)) & {*plan.gpus}}
    keys = (key for key in options.choice.keys if served.intersection(registry.members(key)))
    return local_label(keys, registry)


def _assemble(plan: ThinPlan, shrinker: Shrinker, label: str, origin: Origin) -> Draft:
    """Draft a wheel of the thinned libraries, and the other files that `plan` keeps."""
    wheel, writer = shrinker.inventory.wheel, shrinker.writer
    items = writer.carry(shrinker.inventory, shrinker.libraries, plan.dropped)
    hashes = {name: items[name].sha256 for name in plan.staying_binaries}
    new, files, carried = wheel, {}, list(items.values())
    if label:
        new = with_label(wheel, label)
        moved = partial(wheel.moved_to, new.name, new.dist_info)
        files = {"METADATA": new.metadata.encode()}
        hashes = {moved(name): digest for name, digest in hashes.items()}
        carried = [renamed(item, moved(name)) for name, item in items.items()]
    # Whether a wheel shrinks must not depend on the length of the path or URL that it came from.
    for recorded in (origin, Origin()):
        files[manifest.FILE_NAME] = plan.manifest(hashes, recorded)
        members = writer.finish(carried, new.dist_info, files, wheel.new_stamp)
        draft = Draft(new.name, "thinned", plan.gpus, members)
        if label or _growth(draft, wheel) <= 0:
            break
    return draft


def _growth(draft: Draft, wheel: Wheel) -> int:
    """Return how many bytes larger `draft` is than `wheel`, or 0 if `wheel` is unpacked."""
    return draft.size - wheel.size if wheel.archive else 0


def _not_smaller(plan: ThinPlan, growth: int, takes_out: bool) -> Notice:
    if takes_out:
        reason = (
            f"thinned, it would be {counted(growth, 'byte')} larger."
            " To save disk space, install it and use `kpack thin --env`"
        )
    else:
        reason = f"it holds nothing that can be taken out for {', '.join(plan.gpus)}"
    return notice("unchanged", f"the wheel was copied unchanged: {reason}")
