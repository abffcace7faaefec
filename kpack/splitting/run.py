"""The steps that `split` and `combine` share, before and after they prepare their wheels."""

from collections.abc import Iterable, Mapping
from itertools import chain
from types import SimpleNamespace
from typing import Any

from kpack.diagnostics.gate import Gate
from kpack.diagnostics.notices import about
from kpack.gpus.detection import choose_gpus
from kpack.gpus.registry_file import load_registry
from kpack.io.session import Resources, Session
from kpack.output.delivery import Delivery
from kpack.results import Result
from kpack.sizes import parse_size
from kpack.splitting.drafts import draft_release
from kpack.splitting.inputs import sdist_notices
from kpack.splitting.options import SplitOptions, parse_default, parse_loader
from kpack.splitting.preparing import PreparedWheel
from kpack.splitting.release import plan_releases
from kpack.splitting.stale_files import stale_file_notices
from kpack.splitting.write import describe, write_outputs
from kpack.wheels.paths import as_paths, sdist_paths, wheel_paths


class SplitRun:
    """One run. It parses `arguments`, those of `kpack.split` by name, before any wheel is read.

    `are_builds` says that the wheels are the builds that `combine` joins.
    """

    def __init__(self, arguments: Mapping[str, Any], are_builds: bool = False) -> None:
        given = SimpleNamespace(**arguments)
        known = load_registry(given.registry)
        forced = ["old-runtime"] if given.force else []
        self._gate = Gate(given.strict, (*several(given.allow), *forced))
        budget = None if given.max_size is None else parse_size(given.max_size)
        host_budget = budget if given.max_host_size is None else parse_size(given.max_host_size)
        self.options = SplitOptions(
            registry=known,
            resources=Resources(given.jobs, given.tmp_dir, given.progress),
            loader=parse_loader(given.loader),
            compress=given.compress,
            by=given.by or (None if budget else "family"),
            choice=None if given.gpus is None else choose_gpus(given.gpus, known),
            max_size=budget,
            max_host_size=host_budget,
            prefix=given.prefix,
            overlay_root=given.overlay_root,
            device_requires=several(given.device_requires),
            databases=None if given.databases is None else several(given.databases),
            compression_level=given.compression_level,
            variant_label=given.variant_label,
            unpacked=given.unpacked,
            effort=given.effort,
            default=parse_default(given.default, known),
            share=given.share,
            exclude=several(given.exclude),
        )
        self._inputs = as_paths(given.wheels)
        self.paths = wheel_paths(self._inputs)
        self._dry_run, self._verify, self._are_builds = given.dry_run, given.verify, are_builds
        self.delivery = Delivery(given.out, self.paths, given.dry_run, given.unpacked)

    def finish(
        self, prepared: list[PreparedWheel], options: SplitOptions, session: Session
    ) -> Result:
        """Plan, check and write the releases of the `prepared` wheels."""
        writer = options.writer(session)
        releases = plan_releases(prepared, options, writer)
        drafted = [draft_release(release, options, writer) for release in releases]
        notices = stale_file_notices(self.delivery.out, drafted, session.scratch)
        notices[prepared[0]] += sdist_notices(sdist_paths(self._inputs))
        self._gate.refuse(
            one for wheel in prepared for one in about(wheel.path.name, notices[wheel])
        )
        with self.delivery.open(to_check=self._verify, tmp_dir=options.resources.tmp_dir):
            outputs = write_outputs(drafted, self.delivery, session)
            if self._verify:
                # Imported here, so that only --verify pays for it.
                from kpack.validate.wheels import refuse_unless_verified

                staged = wheel_paths(map(self.delivery.staged, chain(*outputs.values())))
                refuse_unless_verified(
                    staged, self.paths, options.registry, options.resources, self._are_builds
                )
        return describe(prepared, drafted, outputs, notices, options, self._dry_run, self._verify)


def several(texts: Iterable[str]) -> tuple[str, ...]:
    """Return `texts` as a tuple, treating a single string as one item."""
    return (texts,) if isinstance(texts, str) else tuple(texts)
