"""Scan a wheel, packed or unpacked. Each member is read once."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from kpack.errors import KpackError
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.scan.inventory import Inventory
from kpack.wheels.reader import Wheel
from kpack.wheels.record import ALGORITHMS, SIGNATURES, UNHASHED, read_record, sha256_row
from kpack.wheels.unpacking import Unpacked, scratch_needed, unpack


def scan_wheel(
    wheel: Wheel,
    registry: Registry,
    session: Session,
    *,
    databases: Iterable[str] | None = None,
    excluded: Collection[str] = (),
    known: Mapping[str, Unpacked] = {},
) -> Inventory[Wheel]:
    """Hash every member, and find the GPU code.

    Args:
        session: Binaries are unpacked into its scratch space, and are readable until it closes.
        databases: The names of the database rules to use. By default, all.
        excluded: Members to treat as ordinary files, whatever they hold.
        known: What some members hold, which are then not read.
    """
    listed = list_wheel(wheel, registry, databases=databases, excluded=excluded)
    skipped = {*known, *wheel.absent}  # a remote wheel's absent members were not downloaded
    members = {name: member for name, member in wheel.members.items() if name not in skipped}
    with wheel.held():
        session.scratch.require(scratch_needed(members.values()))
    session.workers.begin(
        f"reading {wheel.name.distribution}", sum(member.size for member in members.values())
    )
    return scan_members(with_contents(listed, known), members, session, excluded)


def list_wheel(
    wheel: Wheel,
    registry: Registry,
    *,
    databases: Iterable[str] | None = None,
    excluded: Collection[str] = (),
) -> Inventory[Wheel]:
    """Find what the names of the members tell, without reading any."""
    included = [name for name in wheel.members if name not in excluded]
    return Inventory(
        source=wheel,
        name=wheel.path.name,
        files=wheel.members,
        databases=find_databases(included, registry, databases),
        manifest=wheel.manifest,
        registry=registry,
    )


def scan_members(
    known: Inventory[Wheel], names: Iterable[str], session: Session, excluded: Collection[str] = ()
) -> Inventory[Wheel]:
    """Read the members `names`, and add what they hold to `known`."""
    wheel, workers, members = known.wheel, session.workers, known.wheel.members

    def read(name: str) -> Unpacked:
        if name in excluded:
            return Unpacked(sha256(workers.counted(members[name].chunks())))
        return unpack(members[name], workers, session.scratch)

    with wheel.held():
        return with_contents(known, workers.map(read, names, lambda name: members[name].size))


def with_contents(known: Inventory[Wheel], found: Mapping[str, Unpacked]) -> Inventory[Wheel]:
    """Add to `known` what was `found` in some of its members."""
    binaries, runtimes, hashes = dict(known.binaries), dict(known.runtimes), dict(known.sha256)
    for name, unpacked in found.items():
        hashes[name] = unpacked.sha256
        if unpacked.binary:
            binaries[name] = unpacked.binary
        if unpacked.runtime:
            runtimes[name] = unpacked.runtime
    return replace(
        known,
        # In the archive's order, which an output then keeps however many scans there were.
        binaries={name: binaries[name] for name in known.wheel.members if name in binaries},
        runtimes=runtimes,
        sha256=hashes,
    )


def record_faults(inventory: Inventory[Wheel]) -> list[str]:
    """List the paths that the wheel's `RECORD` gets wrong. Only SHA-256 hashes are compared."""
    wheel, wrong = inventory.wheel, []
    unlisted, content = dict(wheel.members), wheel.read_dist_info("RECORD")
    unhashed = {wheel.dist_info + name for name in UNHASHED}
    other_algorithms = set(ALGORITHMS) - {"sha256"}
    try:
        for row in read_record(content):
            member = unlisted.pop(row.path, None)
            if member is None:
                wrong.append(row.path)
            elif row.path in unhashed or row.hash.partition("=")[0] in other_algorithms:
                continue
            elif row.path not in inventory.sha256:
                continue  # It was not downloaded.
            elif row != sha256_row(row.path, inventory.sha256[row.path], member.size):
                wrong.append(row.path)
    except KpackError:
        return [wheel.dist_info + "RECORD"]
    signatures = {wheel.dist_info + name for name in SIGNATURES}
    return [*wrong, *(path for path in unlisted if path not in signatures)]
