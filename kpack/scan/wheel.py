"""Scan a wheel, packed or unpacked. Each member is read once."""

from collections.abc import Collection, Iterable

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
) -> Inventory[Wheel]:
    """Hash every member, and find the GPU code.

    Args:
        session: Binaries are unpacked into its scratch space, and are readable until it closes.
        databases: The names of the database rules to use. By default, all.
        excluded: Members to treat as ordinary files, whatever they hold.
    """
    members, workers = wheel.members, session.workers

    def read(name: str) -> Unpacked:
        if name in excluded:
            return Unpacked(sha256(workers.counted(members[name].chunks())))
        return unpack(members[name], workers, session.scratch)

    with wheel.held():
        session.scratch.require(scratch_needed(wheel))
        workers.begin(f"reading {wheel.name.distribution}", sum(m.size for m in members.values()))
        found = workers.map(read, members, lambda name: members[name].size)
    included = [name for name in members if name not in excluded]
    return Inventory(
        source=wheel,
        name=wheel.path.name,
        files=members,
        binaries={name: one.binary for name, one in found.items() if one.binary},
        databases=find_databases(included, registry, databases),
        runtimes={name: one.runtime for name, one in found.items() if one.runtime},
        sha256={name: one.sha256 for name, one in found.items()},
        manifest=wheel.manifest,
        registry=registry,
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
            elif row != sha256_row(row.path, inventory.sha256[row.path], member.size):
                wrong.append(row.path)
    except KpackError:
        return [wheel.dist_info + "RECORD"]
    signatures = {wheel.dist_info + name for name in SIGNATURES}
    return [*wrong, *(path for path in unlisted if path not in signatures)]
