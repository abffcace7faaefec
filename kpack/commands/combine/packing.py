"""Hand split's first pass the fat wheel for each Python and platform."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kpack.commands.combine.taking import Takes
from kpack.errors import KpackError
from kpack.io.session import Resources, Session
from kpack.scan.builds import CombinedWheel, by_tags, join_builds
from kpack.scan.builds.names import release_name
from kpack.scan.builds.scanning import scan_builds
from kpack.scan.inventory import Inventory
from kpack.splitting.options import SplitOptions
from kpack.splitting.packing import PackedWheel, Packer
from kpack.wheels.reader import Wheel, open_wheel


def pack_builds(
    paths: Sequence[Path],
    name: str | None,
    version: str | None,
    take: Sequence[str],
    options: SplitOptions,
    resources: Resources,
    session: Session,
) -> list[PackedWheel]:
    """Join and pack the builds. If any differ, one error names every file of every Python."""
    wheels = [open_wheel(path, session.scratch) for path in paths]
    release, takes, groups = (
        release_name(wheels, name, version),
        Takes(take, wheels),
        by_tags(wheels),
    )
    packer = Packer(options, resources, session, is_alone=len(groups) == 1)
    for wheel in wheels:
        packer.announce(wheel, release.in_place_of(wheel.name))
        packer.excluded_in(wheel)
    packer.exclusions.refuse_unmatched()

    def scan(builds: Sequence[Wheel], reading: Session) -> Inventory[Wheel]:
        scanned = scan_builds(
            builds, options.registry, reading, packer.excluded_in, options.databases
        )
        return join_builds(scanned, release, takes, reading)

    packed = []
    faults: list[str] = []
    for builds in groups:
        try:
            packed.append(packer.pack(partial(scan, builds)))
        except KpackError as error:
            if error.kind != "builds-differ":
                raise
            faults += error.lines
    if faults:
        raise KpackError(*dict.fromkeys(faults), kind="builds-differ")
    packer.refusals.raise_if_any()
    return [_with_all_code(one) for one in packed if one]


def _with_all_code(packed: PackedWheel) -> PackedWheel:
    """Refuse a binary whose device code stays in the host, which has only one build's."""
    assert isinstance(packed.wheel, CombinedWheel)
    lines = []
    for name in packed.wheel.joined:
        if name not in packed.rewritten:
            reasons = [one.message for one in packed.notices if one.message.startswith(name)]
            lines += [f"{name} cannot be split, so it cannot be combined", *reasons]
    if lines:
        raise KpackError(*lines)
    return packed
