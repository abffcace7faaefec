"""Inflate each member once: hash it, and keep fat binaries and HIP runtimes in scratch space."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary, may_be_host_binary, may_hold_device_code, read_fat_binary
from kpack.binary.hip_runtime import is_hip_runtime
from kpack.io.data import Data, Memory, OpenFile
from kpack.io.scratch import Scratch
from kpack.io.streams import sha256
from kpack.io.workers import Workers
from kpack.limits import MIB
from kpack.wheels.deflate.inflation import Checkpoint
from kpack.wheels.deflate.splicing import Inflated
from kpack.wheels.members import STORED, Member

# Up to this size a binary is examined in memory, and goes to scratch only if it may be needed.
_IN_MEMORY_BYTES = 8 * MIB


class Unpacked(NamedTuple):
    """The result of reading one member."""

    sha256: bytes  # of its content
    binary: FatBinary | None = None  # if it holds device code
    runtime: Data | None = None  # its content, if it is a HIP runtime


def scratch_needed(members: Iterable[Member]) -> int:
    """Estimate the scratch space: each large binary unpacked, plus room for the output."""
    needed = 0
    for member in members:
        needed += member.stored.size
        is_spooled = member.size > _IN_MEMORY_BYTES and member.method != STORED
        if is_spooled and member.may_be_host_binary:
            needed += member.size
    return needed


def unpack(member: Member, workers: Workers, scratch: Scratch) -> Unpacked:
    """Read all of `member`. If it is a fat binary or a HIP runtime, `scratch` keeps it."""
    checkpoints: list[Checkpoint] = []
    rest = member.chunks(checkpoints=checkpoints)
    first = next(rest, b"")
    chunks = workers.counted(chain([first], rest))
    if member.is_link or not may_be_host_binary(first):
        return Unpacked(sha256(chunks))
    is_runtime, file = is_hip_runtime(member.name), None
    if member.method == STORED:
        digest, content = sha256(chunks), member.stored
    elif member.size <= _IN_MEMORY_BYTES:
        whole = b"".join(chunks)
        digest = sha256([whole])
        if not is_runtime and not may_hold_device_code(Memory(whole)):
            return Unpacked(digest)
        content = scratch.store([whole])
    else:
        file = scratch.new_file()
        spool = OpenFile(file)
        digest = workers.copy(chunks, spool.append)
        content = Inflated(spool, member.stored, checkpoints)
    binary = read_fat_binary(content, member.place)
    if binary and isinstance(content, Inflated):
        content.unpacked_size = binary.unpacked_size
    if file and not binary and not is_runtime:
        file.close()
    return Unpacked(digest, binary, content if is_runtime else None)
