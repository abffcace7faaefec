"""Join the builds for each Python and platform into the fat wheel that `split` would be given."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from kpack.commands.combine.requirements import with_build_requirements
from kpack.commands.combine.taking import Takes
from kpack.errors import KpackError
from kpack.io.session import Session
from kpack.output.delivery import Delivery
from kpack.results import StrPath
from kpack.scan.builds import by_tags, join_builds
from kpack.scan.builds.names import ReleaseName, release_name
from kpack.scan.builds.scanning import scan_builds
from kpack.scan.inventory import Inventory
from kpack.splitting.exclusion import Exclusions, excluded_in
from kpack.splitting.inputs import Inputs
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, Source
from kpack.wheels.reader import Wheel, open_wheel


@dataclass(frozen=True)
class _BuildsOfOneWheel:
    builds: Sequence[Wheel]
    release: ReleaseName
    takes: Takes

    def scan(self, options: SplitOptions, session: Session) -> Inventory[Wheel]:
        excluded = partial(excluded_in, patterns=options.exclude)
        scanned = scan_builds(self.builds, options.registry, session, excluded, options.databases)
        return join_builds(scanned, self.release, self.takes, session)


class Builds(Inputs):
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

    def open(self, options: SplitOptions, delivery: Delivery, session: Session) -> Iterator[Source]:
        wheels = [open_wheel(path, session.scratch) for path in self.paths]
        release = release_name(wheels, self._name, self._version)
        takes, groups = Takes(self._take, wheels), by_tags(wheels)
        exclusions = Exclusions(options.exclude)
        exclusions.among(member.name for wheel in wheels for member in wheel.payload)
        exclusions.refuse_unmatched()
        session.scratch.has_one_input = len(groups) == 1
        # As in `split`, the largest goes first, and decides the layout.
        groups.sort(key=lambda builds: (-sum(w.size for w in builds), builds[0].name.tag))
        for builds in groups:
            yield _BuildsOfOneWheel(builds, release, takes)

    def review(self, prepared: Sequence[PreparedWheel], options: SplitOptions) -> SplitOptions:
        for fat in prepared:
            _refuse_lost_code(fat)
        return with_build_requirements(options, prepared)


def _refuse_lost_code(prepared: PreparedWheel) -> None:
    """Raise if a joined binary was not split: the host would keep only one build's device code."""
    lines = []
    for name in prepared.wheel.joined_binaries:
        if name not in prepared.rewritten:
            lines.append(f"{name} cannot be split, so it cannot be combined")
            if reason := prepared.left_whole.get(name):
                lines.append(f"{name} was left whole: {reason}")
    if lines:
        raise KpackError(*lines)
