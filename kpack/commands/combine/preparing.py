"""Join the builds for each Python and platform into a fat wheel, and run split's first pass."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kpack.commands.combine.taking import Takes
from kpack.errors import KpackError
from kpack.io.session import Session
from kpack.scan.builds import CombinedWheel, by_tags, join_builds
from kpack.scan.builds.names import release_name
from kpack.scan.builds.scanning import scan_builds
from kpack.scan.inventory import Inventory
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, Preparer
from kpack.wheels.reader import Wheel, open_wheel


def prepare_builds(
    paths: Sequence[Path],
    name: str | None,
    version: str | None,
    take: Sequence[str],
    options: SplitOptions,
    session: Session,
) -> list[PreparedWheel]:
    """Join and prepare the builds. If any differ, raise one error for all Python versions."""
    wheels = [open_wheel(path, session.scratch) for path in paths]
    release = release_name(wheels, name, version)
    takes, groups = Takes(take, wheels), by_tags(wheels)
    session.scratch.has_one_input = len(groups) == 1
    preparer = Preparer(options, session)
    for wheel in wheels:
        preparer.announce(wheel, release.in_place_of(wheel.name))
        preparer.excluded_in(wheel)
    preparer.exclusions.refuse_unmatched()

    def scan(builds: Sequence[Wheel], reading: Session) -> Inventory[Wheel]:
        scanned = scan_builds(
            builds, options.registry, reading, preparer.excluded_in, options.databases
        )
        return join_builds(scanned, release, takes, reading)

    prepared = []
    faults: list[str] = []
    for builds in groups:
        try:
            prepared.append(preparer.prepare(partial(scan, builds)))
        except KpackError as error:
            if error.kind != "builds-differ":
                raise
            faults += error.lines
    if faults:
        raise KpackError(*dict.fromkeys(faults), kind="builds-differ")
    preparer.refusals.raise_if_any()
    return [_with_all_code(one) for one in prepared if one]


def _with_all_code(prepared: PreparedWheel) -> PreparedWheel:
    """Raise if a joined binary was not split: the host would keep only one build's device code."""
    assert isinstance(prepared.wheel, CombinedWheel)
    lines = []
    for name in prepared.wheel.joined:
        if name not in prepared.rewritten:
            reasons = [one.message for one in prepared.notices if one.message.startswith(name)]
            lines += [f"{name} cannot be split, so it cannot be combined", *reasons]
    if lines:
        raise KpackError(*lines)
    return prepared
