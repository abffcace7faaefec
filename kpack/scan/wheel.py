"""Scan a wheel, packed or unpacked. Each member is read once."""

from collections.abc import Collection, Iterable

from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.scan.inventory import Inventory
from kpack.wheels.reader import Wheel
from kpack.wheels.record import Row, read_record, sha256_row, wrong_paths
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
        wheel: The wheel to read.
        registry: The known GPUs and database rules.
        session: Binaries are unpacked into its scratch space, and are readable until it closes.
        databases: The names of the database rules to use. By default, all.
        excluded: Members to take for ordinary files, whatever they hold.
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
    """The paths about which the wheel's `RECORD` is wrong."""
    wheel = inventory.wheel

    def right_row(path: str) -> Row:
        return sha256_row(path, inventory.sha256[path], wheel.members[path].size)

    rows = read_record(wheel.read_dist_info("RECORD"))
    return wrong_paths(rows, wheel.members, right_row, wheel.dist_info)
