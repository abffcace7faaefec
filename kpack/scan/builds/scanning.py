"""Scan the builds. Most of their files are the same, and those are unpacked only once."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from kpack.errors import KpackError
from kpack.gpus.registry import Registry
from kpack.io.data import are_equal
from kpack.io.session import Session
from kpack.scan.builds.build import Build
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets
from kpack.scan.wheel import scan_wheel
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel, all_held
from kpack.wheels.unpacking import Unpacked

# The members that have been read, and what each holds, by all that this depends on but the bytes.
_Seen = dict[object, tuple[Member, Unpacked]]


def scan_builds(
    wheels: Sequence[Wheel],
    registry: Registry,
    session: Session,
    excluded: Callable[[Wheel], Collection[str]],
    databases: Iterable[str] | None = None,
) -> list[Build]:
    """Scan each wheel. The order of the result does not depend on that of `wheels`."""
    builds, uses = [], Counter(wheel.path.name for wheel in wheels)
    seen: _Seen = {}
    with all_held(wheels):
        for wheel in wheels:
            label = wheel.path.name if uses[wheel.path.name] == 1 else str(wheel.path)
            if wheel.manifest and wheel.manifest.role == "thinned":
                raise KpackError(f"{label} is thinned", "combine the wheels that the compiler made")
            own = excluded(wheel)
            known = _seen_before(wheel, own, seen)
            found = scan_wheel(
                wheel, registry, session, databases=databases, excluded=own, known=known
            )
            refuse_invalid_targets(found)
            refuse_if_split(found)
            if not found.gpus:
                raise KpackError(f"{label} has no code for any GPU", "leave it out")
            builds.append(Build(label, found))
            for name, member in wheel.members.items():
                seen[_looks(member, own)] = member, builds[-1].unpacked(name)

    def order(build: Build) -> tuple[object, ...]:
        found = build.inventory
        return found.gpus, str(build.wheel.name), sorted(found.sha256.items())

    return sorted(builds, key=order)


def _looks(member: Member, excluded: Collection[str]) -> object:
    facts = member.size, member.crc, member.method, member.is_link, member.name in excluded
    return posixpath.basename(member.name), *facts


def _seen_before(wheel: Wheel, excluded: Collection[str], seen: _Seen) -> dict[str, Unpacked]:
    """Find the members that an earlier build has too, byte for byte."""
    known = {}
    for name, member in wheel.members.items():
        twin = seen.get(_looks(member, excluded))
        if twin and are_equal(member.stored, twin[0].stored):
            known[name] = twin[1]
    return known
