"""The steps of `split` and `combine`, from top to bottom."""

from collections.abc import Iterable, Sequence
from itertools import chain

from kpack.diagnostics.notices import Notice, about
from kpack.io.session import Session
from kpack.output.delivery import Delivery
from kpack.results import Output, Result, StrPath
from kpack.splitting.advice import release_notices
from kpack.splitting.comparing import refuse_foreign_previous
from kpack.splitting.describing import describe
from kpack.splitting.drafts import DraftedRelease
from kpack.splitting.inputs import FatWheels
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, prepare_wheels
from kpack.splitting.release import by_release, plan_release
from kpack.splitting.stale_files import stale_file_notices
from kpack.wheels.paths import wheel_paths


def make_releases(inputs: FatWheels, out: StrPath | None, options: SplitOptions) -> Result:
    """Split `inputs` into `out`. Nothing is written until every wheel has passed the gate."""
    delivery = Delivery(out, inputs.paths, options.dry_run, options.unpacked)
    with options.resources.session() as session:
        writer = options.writer(session)
        scans = inputs.open(options, delivery, session)
        prepared = prepare_wheels(scans, options, writer)  # scans, rewrites and compresses
        options = inputs.review(prepared, options)
        refuse_foreign_previous(prepared, options)
        plans = [plan_release(wheels, options, writer) for wheels in by_release(prepared)]
        releases = [DraftedRelease(plan, options, writer) for plan in plans]
        notices = _gather_notices(releases, options, delivery, session)
        notices[prepared[0]] += inputs.notices()
        options.gate.refuse(chain(*(about(fat.path.name, notices[fat]) for fat in prepared)))
        with delivery.open(to_check=options.verify, tmp_dir=options.resources.tmp_dir):
            outputs = _write(releases, delivery, session)
            # This also refuses to change a published file, which only its hash can show.
            result = describe(inputs.in_given_order(prepared), releases, outputs, notices, options)
            if options.verify:
                _verify(chain(*outputs.values()), inputs, delivery, options)
        return result


def _gather_notices(
    releases: Sequence[DraftedRelease], options: SplitOptions, delivery: Delivery, session: Session
) -> dict[PreparedWheel, list[Notice]]:
    notices: dict[PreparedWheel, list[Notice]] = {}
    written = set[str]()
    for release in releases:
        notices |= release_notices(release, options)
        written.update(str(name) for batch in release.batches for name in batch.names)
    if (out := delivery.out) and out.is_dir():
        plans, default = [release.plan for release in releases], options.default
        for plan, stale in stale_file_notices(out, plans, written, default, session.scratch):
            notices[plan.wheels[0]].append(stale)
    return notices


def _write(
    releases: Sequence[DraftedRelease], delivery: Delivery, session: Session
) -> dict[PreparedWheel, list[Output]]:
    """Write the drafts, and return each input's outputs. They are renamed into place in order."""
    batches = [batch for release in releases for batch in release.batches]
    for batch in batches:
        for name in batch.names:
            delivery.claim(name, batch.wheels[0].path)
    outputs: dict[PreparedWheel, list[Output]] = {}
    for batch in batches:
        source = batch.wheels[0].wheel
        written = delivery.write(batch.drafts(), source.path, source.input_files, session.workers)
        for fat in batch.wheels:
            outputs.setdefault(fat, []).extend(written)
    return outputs


def _verify(
    outputs: Iterable[Output], inputs: FatWheels, delivery: Delivery, options: SplitOptions
) -> None:
    # Imported here, so that only --verify pays for it.
    from kpack.validate.wheels import refuse_unless_verified

    staged = wheel_paths(map(delivery.staged, outputs))
    refuse_unless_verified(
        staged, inputs.paths, options.registry, options.resources, inputs.are_builds
    )
