"""Read a wheel once: hash every member, and find the fat binaries. This decides nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

from kpack.binary.fatbin import (
    FatBinary,
)
from kpack.io.data import Data
from kpack.io.scratch import Scratch
from kpack.io.workers import Workers
from kpack.wheels.reader import Wheel
from kpack.wheels.record import Row, read_record, sha256_row, wrong_paths
from kpack.wheels.unpacking import unpack


@dataclass(frozen=True, eq=False)
class Inventory:
    wheel: Wheel
    sha256: Mapping[str, bytes]
    binaries: Mapping[str, FatBinary]
    # HIP runtimes that the wheel ships.
    runtimes: Mapping[str, Data]

    def record_faults(self) -> list[str]:
        """The paths about which the wheel's `RECORD` is wrong."""
        wheel = self.wheel

        def right(path: str) -> Row:
            return sha256_row(path, self.sha256[path], wheel.members[path].size)

        rows = read_record(wheel.read_dist_info("RECORD"))
        return wrong_paths(rows, wheel.members, right, wheel.dist_info)


def scan(wheel: Wheel, workers: Workers, scratch: Scratch) -> Inventory:
    members = wheel.members
    workers.begin(f"reading {wheel.name.distribution}", sum(m.size for m in members.values()))
    found = workers.map(
        lambda name: unpack(members[name], workers, scratch), members, lambda n: members[n].size
    )
    return Inventory(
        wheel,
        sha256={name: digest for name, (digest, _, _) in found.items()},
        binaries={name: binary for name, (_, binary, _) in found.items() if binary},
        runtimes={name: runtime for name, (_, _, runtime) in found.items() if runtime},
    )
