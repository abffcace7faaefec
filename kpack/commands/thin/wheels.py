"""Thin wheels: from the inputs to drafts of the outputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kpack import limits
from kpack.commands.thin.compression import estimate_with_compress
from kpack.commands.thin.labelling import local_label, relabel
from kpack.commands.thin.thinned_file import ThinnedFile
from kpack.diagnostics.notices import Notice, notice
from kpack.formats import manifest
from kpack.io.scratch import Scratch
from kpack.io.session import Session
from kpack.output.delivery import Delivery, record_notes
from kpack.output.writer import Draft, Writer
from kpack.results import Effort
from kpack.scan.choice import match_choice
from kpack.scan.inventory import Inventory
from kpack.scan.links import link_target_notes, link_targets
from kpack.scan.refusals import Refusals, refuse_if_split, refuse_invalid_targets
from kpack.scan.wheel import scan_wheel
from kpack.sizes import counted
from kpack.thinning.binaries import Rebuilt, rebuild_binaries
from kpack.thinning.leftovers import find_leftovers
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import ThinPlan, plan_thin
from kpack.thinning.runtime_warnings import gpu_order_warnings
from kpack.validate import gpu_warnings
from kpack.wheels.names import under_distribution
from kpack.wheels.reader import Wheel, open_wheel

# From the quickest to the one that packs tightest.
_EFFORTS: tuple[Effort, ...] = ("fast", "default", "small")


class _Attempt(NamedTuple):
    """A thinned wheel, and the binaries that went into it."""

    draft: Draft
    rebuilt: Rebuilt


def draft_wheels(
    paths: Sequence[Path],
    options: ThinOptions,
    visible: Sequence[str],
    delivery: Delivery,
    refusals: Refusals,
    lasting: Scratch,
) -> list[ThinnedFile]:
    """Thin each wheel in turn, so that only one is unpacked at a time.

    Args:
        paths: The wheels.
        options: What to do.
        visible: This machine's GPUs, in the runtime's order.
        delivery: Is told the outputs' names.
        refusals: Takes the reasons to refuse. After the first, wheels are only examined.
        lasting: Holds the drafts.
    """
    thinned = []
    for path in paths:
        wheel = open_wheel(path, lasting)
        if not options.local_version:
            delivery.claim(wheel.name, path)
        with options.resources.session() as session:
            inventory = scan_wheel(wheel, options.registry, session)
            if refusals.has_unknown_keys(inventory):
                continue
            with refusals.collected():
                plan = _plan_wheel(inventory, options, visible)
            if not refusals:
                thinned.append(_make(plan, inventory, options, session, lasting, len(paths) == 1))
    return thinned


def _plan_wheel(
    inventory: Inventory[Wheel], options: ThinOptions, visible: Sequence[str]
) -> ThinPlan:
    refuse_invalid_targets(inventory)
    refuse_if_split(inventory)
    if not inventory.has_gpu_code:
        return plan_thin(inventory, (), options, leave_whole=False)
    chosen = match_choice(inventory, options.choice)
    plan = plan_thin(inventory, chosen.gpus, options, leave_whole=False)
    spared = _link_targets(plan, inventory.wheel)
    order = gpu_order_warnings([plan], visible, options.choice.keys)
    return plan.sparing(spared).warning_of([*chosen.notices, *order, *link_target_notes(spared)])


def _link_targets(plan: ThinPlan, wheel: Wheel) -> set[str]:
    texts = {}
    for name, member in wheel.members.items():
        if member.is_link and member.size <= limits.NAME_LENGTH:
            texts[name] = b"".join(member.chunks()).decode(errors="surrogateescape")
    if not texts:
        return set()
    return link_targets(
        dropped=plan.dropped,
        files=wheel.members,
        links=texts,
        readers=[texts.get],
        gpus=plan.gpus,
        registry=plan.inventory.registry,
    )


def _make(
    plan: ThinPlan,
    inventory: Inventory[Wheel],
    options: ThinOptions,
    session: Session,
    lasting: Scratch,
    is_alone: bool,
) -> ThinnedFile:
    """The thinned wheel or, if that would be larger than the input, a copy of the input."""
    wheel, effort = inventory.wheel, options.effort
    label = _label(plan, options)
    scratch_before = lasting.used()
    writing = Session(session.workers, lasting)
    needs_compression, size_with_compress = False, None
    if not plan.gpus:
        draft = Writer(writing, effort).copy(inventory)
        notices = [gpu_warnings.copied_unchanged(inventory)]
    else:
        attempt = _attempt(plan, inventory, session, Writer(writing, effort), label)
        takes_out = bool(attempt.rebuilt.contents or plan.dropped)
        for harder in _EFFORTS[_EFFORTS.index(effort) + 1 :]:
            if takes_out and _growth(attempt.draft, wheel) > 0:
                attempt = _attempt(plan, inventory, session, Writer(writing, harder), label)
        growth = _growth(attempt.draft, wheel)
        if growth <= 0 or label:
            draft, notices = attempt.draft, attempt.rebuilt.notices
            needs_compression = attempt.rebuilt.needs_compression
            size_with_compress = estimate_with_compress(plan, draft.size, session.workers)
        else:
            draft = Writer(writing, effort).copy(inventory)
            notices = [_not_smaller(plan, growth, takes_out)]
    return ThinnedFile(
        source=wheel.path,
        size=wheel.size,
        read=wheel.input_files,
        draft=lasting.park(draft, in_memory=is_alone),
        installed_before=sum(member.size for member in wheel.members.values()),
        installed_after=sum(member.size for member in draft.members),
        scratch_bytes=session.scratch.used() + lasting.used() - scratch_before,
        needs_compression=needs_compression,
        notices=[*record_notes(inventory, draft.role == "copy"), *plan.notices, *notices],
        leftovers=find_leftovers(plan, lambda name: wheel.members[name].size),
        size_with_compress=size_with_compress,
    )


def _label(plan: ThinPlan, options: ThinOptions) -> str:
    """The label for `--local-version`: the chosen keys that the wheel has code for."""
    registry, keys = options.registry, options.choice.keys if options.local_version else ()
    return local_label((key for key in keys if set(registry.members(key)) & {*plan.gpus}), registry)


def _attempt(
    plan: ThinPlan, inventory: Inventory[Wheel], session: Session, writer: Writer, label: str
) -> _Attempt:
    wheel = inventory.wheel
    rebuilt = rebuild_binaries(plan, session, writer.zstd_level)
    total = sum(content.size for content in rebuilt.contents.values())
    writer.workers.begin(f"packing {wheel.name.distribution}", total)
    pending = {}
    for name, content in rebuilt.contents.items():
        pending[name] = writer.start(name, wheel.members[name].stamp, content)
    items = writer.carry(inventory, pending, plan.dropped)
    hashes = {name: items[name].sha256 for name in plan.staying_binaries}
    wheel_name, dist_info, files, added = wheel.name, wheel.dist_info, list(items.values()), {}
    if label:
        wheel_name, files, added["METADATA"] = relabel(wheel, files, label)
        dist_info = f"{wheel_name.stem}.dist-info/"
        hashes = {under_distribution(name, wheel_name): one for name, one in hashes.items()}
    added[manifest.FILE_NAME] = plan.manifest(hashes)
    members = writer.finish(files, dist_info, added, wheel.new_stamp)
    return _Attempt(Draft(wheel_name, "thinned", plan.gpus, members), rebuilt)


def _growth(draft: Draft, wheel: Wheel) -> int:
    """How much larger `draft` is than `wheel`. An unpacked wheel has no size to keep under."""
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
