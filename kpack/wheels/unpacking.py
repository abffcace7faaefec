"""Inflate a wheel's members once: hash each, and keep the binaries that matter in scratch."""

from itertools import chain
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary, may_be_host_binary, may_hold_device_code, read_fat_binary
from kpack.binary.hip_runtime import is_hip_runtime
from kpack.io.data import Data, Memory, OpenFile
from kpack.io.scratch import Scratch
from kpack.io.streams import sha256
from kpack.io.workers import Workers
from kpack.limits import MIB
from kpack.wheels.members import STORED, Member
from kpack.wheels.reader import Wheel

# Up to this size a binary is examined in memory, and goes to scratch only if it is fat.
_IN_MEMORY_BYTES = 8 * MIB


class Unpacked(NamedTuple):
    """What reading a member showed."""

    sha256: bytes
    binary: FatBinary | None = None  # if it holds device code
    runtime: Data | None = None  # its content, if it is a HIP runtime


def scratch_needed(wheel: Wheel) -> int:
    """An estimate: each large binary unpacked, and the wheel's size again for what is written."""
    large = (m for m in wheel.members.values() if m.size > _IN_MEMORY_BYTES and m.method != STORED)
    return wheel.size + sum(m.size for m in large if may_be_host_binary(next(m.chunks(4096), b"")))


def unpack(member: Member, workers: Workers, scratch: Scratch) -> Unpacked:
    rest = member.chunks()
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
        content = spool = OpenFile(file := scratch.new_file())
        digest = workers.copy(chunks, spool.append)
    binary = read_fat_binary(content, member.place)
    if file and not binary and not is_runtime:
        file.close()
    return Unpacked(digest, binary, content if is_runtime else None)
