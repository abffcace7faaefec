"""The steps of `split` and `combine`, from top to bottom."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from kpack.diagnostics.notices import Notice, about
from kpack.io.session import Session
from kpack.output.delivery import Delivery
from kpack.results import Output, Result, StrPath
from kpack.splitting.comparing import refuse_dropped_gpus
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
        refuse_dropped_gpus(prepared, options)
        plans = plan_releases(prepared, options, writer)
        releases = [draft_release(plan, options, writer) for plan in plans]
        notices = _gather_notices(releases, inputs, delivery, session)
        options.gate.refuse(one for fat in prepared for one in about(fat.path.name, notices[fat]))
        with delivery.open(to_check=options.verify, tmp_dir=options.resources.tmp_dir):
            outputs = write_outputs(releases, delivery, session)
            if options.verify:
                _verify(chain(*outputs.values()), inputs, delivery, options)
        return describe(prepared, releases, outputs, notices, options)


def _gather_notices(
    releases: Sequence[DraftedRelease], inputs: Inputs, delivery: Delivery, session: Session
) -> Mapping[PreparedWheel, Sequence[Notice]]:
    notices = stale_file_notices(delivery.out, releases, session.scratch)
    first = next(iter(notices))
    return {**notices, first: [*notices[first], *inputs.notices()]}


def _verify(
    outputs: Iterable[Output], inputs: Inputs, delivery: Delivery, options: SplitOptions
) -> None:
    # Imported here, so that only --verify pays for it.
    from kpack.validate.wheels import refuse_unless_verified

    staged = wheel_paths(map(delivery.staged, outputs))
    refuse_unless_verified(
        staged, inputs.paths, options.registry, options.resources, inputs.are_builds
    )
