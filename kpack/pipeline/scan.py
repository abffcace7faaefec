"""Read a wheel once: hash every member, and find the fat binaries. This decides nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

from kpack.binary.fatbin import (
    FatBinary,
    may_be_host_binary,
    may_hold_device_code,
    read_fat_binary,
)
from kpack.binary.hip_runtime import is_hip_runtime
from kpack.data import Data, Memory, OpenFile
from kpack.limits import MIB
from kpack.pipeline.workers import Workers
from kpack.scratch import Scratch
from kpack.streams import sha256
from kpack.wheels.members import STORED, Member
from kpack.wheels.reader import Wheel
from kpack.wheels.record import Row, read_record, sha256_row, wrong_paths

# Up to this size a binary is examined in memory, and goes to scratch only if it is fat.
_IN_MEMORY_BYTES = 8 * MIB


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


def scratch_needed(wheel: Wheel) -> int:
    """An estimate: each large binary unpacked, and the wheel's size again for what is written."""
    large = (m for m in wheel.members.values() if m.size > _IN_MEMORY_BYTES and m.method != STORED)
    return wheel.size + sum(m.size for m in large if may_be_host_binary(next(m.chunks(4096), b"")))


def scan(wheel: Wheel, workers: Workers, scratch: Scratch) -> Inventory:
    members = wheel.members
    workers.begin(f"reading {wheel.name.distribution}", sum(m.size for m in members.values()))
    found = workers.map(
        lambda name: _examine(members[name], workers, scratch), members, lambda n: members[n].size
    )
    return Inventory(
        wheel,
        sha256={name: digest for name, (digest, _, _) in found.items()},
        binaries={name: binary for name, (_, binary, _) in found.items() if binary},
        runtimes={name: runtime for name, (_, _, runtime) in found.items() if runtime},
    )


def _examine(
    member: Member, workers: Workers, scratch: Scratch
) -> tuple[bytes, FatBinary | None, Data | None]:
    rest = member.chunks()
    first = next(rest, b"")
    chunks = workers.counted(chain([first], rest))
    if member.is_link or not may_be_host_binary(first):
        return sha256(chunks), None, None
    is_runtime, file = is_hip_runtime(member.name), None
    if member.method == STORED:
        digest, content = sha256(chunks), member.stored
    elif member.size <= _IN_MEMORY_BYTES:
        whole = b"".join(chunks)
        digest = sha256([whole])
        if not is_runtime and not may_hold_device_code(Memory(whole)):
            return digest, None, None
        content = scratch.store([whole])
    else:
        content = spool = OpenFile(file := scratch.new_file())
        digest = workers.copy(chunks, spool.append)
    binary = read_fat_binary(content, member.place)
    if file and not binary and not is_runtime:
        file.close()
    return digest, binary, content if is_runtime else None
