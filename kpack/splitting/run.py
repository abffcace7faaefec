"""The steps of `split` and `combine`, from top to bottom."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from kpack.diagnostics.notices import Notice, about
from kpack.io.session import Session
from kpack.output.delivery import Delivery
from kpack.results import Output, Result, StrPath
from kpack.splitting.advice import release_notices
from kpack.splitting.comparing import refuse_losses
from kpack.splitting.describing import describe
from kpack.splitting.drafts import DraftedRelease, draft_release
from kpack.splitting.inputs import Inputs
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, prepare_wheels
from kpack.splitting.release import plan_releases
from kpack.splitting.stale_files import stale_file_notices
from kpack.splitting.write import write_outputs
from kpack.wheels.paths import wheel_paths


def make_releases(inputs: Inputs, out: StrPath | None, options: SplitOptions) -> Result:
    """Split `inputs` into `out`. Nothing is written until every wheel has passed the gate."""
    delivery = Delivery(out, inputs.paths, options.dry_run, options.unpacked)
    with options.resources.session() as session:
        writer = options.writer(session)
        sources = inputs.open(options, delivery, session)
        prepared = prepare_wheels(sources, options, writer)  # scans, rewrites and compresses
        options = inputs.review(prepared, options)
        refuse_losses(prepared, options)
        plans = plan_releases(prepared, options, writer)
        releases = [draft_release(plan, options, writer) for plan in plans]
        notices = _gather_notices(releases, inputs, options, delivery, session)
        options.gate.refuse(chain(*(about(fat.path.name, notices[fat]) for fat in prepared)))
        with delivery.open(to_check=options.verify, tmp_dir=options.resources.tmp_dir):
            outputs = write_outputs(releases, delivery, session)
            # This also refuses to change a published file, which only its hash can show.
            result = describe(inputs.in_given_order(prepared), releases, outputs, notices, options)
            if options.verify:
                _verify(chain(*outputs.values()), inputs, delivery, options)
        return result


def _gather_notices(
    releases: Sequence[DraftedRelease],
    inputs: Inputs,
    options: SplitOptions,
    delivery: Delivery,
    session: Session,
) -> Mapping[PreparedWheel, Sequence[Notice]]:
    notices: dict[PreparedWheel, list[Notice]] = {}
    for release in releases:
        notices |= release_notices(release, options)
    for fat, stale in stale_file_notices(delivery.out, releases, options, session.scratch):
        notices[fat].append(stale)
    notices[releases[0].plan.wheels[0]] += inputs.notices()
    return notices


def _verify(
    outputs: Iterable[Output], inputs: Inputs, delivery: Delivery, options: SplitOptions
) -> None:
    # Imported here, so that only --verify pays for it.
    from kpack.validate.wheels import refuse_unless_verified

    staged = wheel_paths(map(delivery.staged, outputs))
    refuse_unless_verified(
        staged, inputs.paths, options.registry, options.resources, inputs.are_builds
    )
