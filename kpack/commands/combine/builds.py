"""Join the builds for each Python and platform into the fat wheel that `split` would be given."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from kpack.commands.combine.requirements import with_build_requirements
from kpack.commands.combine.taking import Takes
from kpack.io.session import Session
from kpack.output.delivery import Delivery
from kpack.results import StrPath
from kpack.scan.builds import by_tags, join_builds
from kpack.scan.builds.names import release_name
from kpack.scan.builds.scanning import scan_builds
from kpack.scan.inventory import Inventory
from kpack.splitting.exclusion import excluded_in, refuse_unmatched
from kpack.splitting.inputs import FatWheels
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, Scan
from kpack.wheels.reader import Wheel, open_wheel


class Builds(FatWheels):
    """The inputs of `combine`, which also describes the arguments."""

    are_builds = True

    def __init__(
        self,
        wheels: StrPath | Iterable[StrPath],
        name: str | None,
        version: str | None,
        take: Sequence[str],
    ) -> None:
        super().__init__(wheels)
        self._name, self._version, self._take = name, version, take

    def open(self, options: SplitOptions, delivery: Delivery, session: Session) -> Iterator[Scan]:
        wheels = [open_wheel(path, session.scratch) for path in self.paths]
        release = release_name(wheels, self._name, self._version)
        takes, groups = Takes(self._take, wheels), by_tags(wheels)
        refuse_unmatched(options.exclude, wheels)
        excluded = partial(excluded_in, patterns=options.exclude)

        def scan(builds: Sequence[Wheel], reading: Session) -> Inventory[Wheel]:
            scanned = scan_builds(builds, options.registry, reading, excluded, options.databases)
            return join_builds(scanned, release, takes, reading)

        session.scratch.has_one_input = len(groups) == 1
        # As in `split`, the largest goes first, and decides the layout.
        groups.sort(key=lambda builds: (-sum(wheel.size for wheel in builds), builds[0].name.tag))
        return (partial(scan, builds) for builds in groups)

    def review(self, prepared: Sequence[PreparedWheel], options: SplitOptions) -> SplitOptions:
        return with_build_requirements(options, prepared)
