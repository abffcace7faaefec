"""Scan the builds. Most of their files are the same, and those are unpacked only once."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

from kpack.errors import KpackError
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import are_equal
from kpack.io.session import Session
from kpack.scan.builds.build import Build
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets
from kpack.scan.wheel import scan_wheel
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel

T = TypeVar("T")
# A file that has been scanned: the inventory that has it, and its name there.
Source = tuple[Inventory[Wheel], str]


def renamed_rows(
    sources: Mapping[str, Source], table: Callable[[Inventory[Wheel]], Mapping[str, T]]
) -> dict[str, T]:
    """Look up each of `sources` in one `table` of its inventory. The result uses the new names."""
    rows = ((new, table(owner), old) for new, (owner, old) in sources.items())
    return {new: values[old] for new, values, old in rows if old in values}


def scan_builds(
    wheels: Sequence[Wheel],
    registry: Registry,
    session: Session,
    excluded: Callable[[Wheel], Collection[str]],
    databases: Iterable[str] | None = None,
) -> list[Build]:
    """Scan each wheel. The order of the result does not depend on that of `wheels`."""
    builds, uses = [], Counter(wheel.path.name for wheel in wheels)
    seen: dict[object, Source] = {}
    with ExitStack() as stack:
        for wheel in wheels:
            stack.enter_context(wheel.held())
            label = wheel.path.name if uses[wheel.path.name] == 1 else str(wheel.path)
            if wheel.manifest and wheel.manifest.role == "thinned":
                raise KpackError(f"{label} is thinned", "combine the wheels that the compiler made")
            found = _scan(wheel, seen, registry, session, excluded(wheel), databases)
            refuse_invalid_targets(found)
            refuse_if_split(found)
            if not found.gpus:
                raise KpackError(f"{label} has no code for any GPU", "leave it out")
            builds.append(Build(label, found))

    def order(build: Build) -> tuple[object, ...]:
        found = build.inventory
        return found.gpus, str(build.wheel.name), sorted(found.sha256.items())

    return sorted(builds, key=order)


def _scan(
    wheel: Wheel,
    seen: dict[object, Source],
    registry: Registry,
    session: Session,
    excluded: Collection[str],
    databases: Iterable[str] | None,
) -> Inventory[Wheel]:
    """Scan `wheel`, reusing the results for members in `seen`, and add its other members there."""

    def looks_of(member: Member) -> object:
        # Everything that the scan of a member depends on, except its bytes.
        facts = member.size, member.crc, member.method, member.is_link, member.name in excluded
        return posixpath.basename(member.name), *facts

    sources: dict[str, Source] = {}
    for name, member in wheel.members.items():
        source = seen.get(looks_of(member))
        if source and are_equal(member.stored, source[0].wheel.members[source[1]].stored):
            sources[name] = source
    unread = {name: member for name, member in wheel.members.items() if name not in sources}
    own = scan_wheel(replace(wheel, members=unread), registry, session, excluded=excluded)
    seen |= {looks_of(member): (own, name) for name, member in unread.items()}
    sources = {name: sources.get(name, (own, name)) for name in wheel.members}
    included = [name for name in wheel.members if name not in excluded]
    return replace(
        own,
        source=wheel,
        files=wheel.members,
        binaries=renamed_rows(sources, lambda inventory: inventory.binaries),
        databases=find_databases(included, registry, databases),
        runtimes=renamed_rows(sources, lambda inventory: inventory.runtimes),
        sha256=renamed_rows(sources, lambda inventory: inventory.sha256),
    )
