"""Read a wheel for `inspect`.

Unlike `split`'s scan, this hashes nothing, and it searches every binary and loose code object.
"""

from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from kpack.binary.fatbin import may_be_host_binary, read_fat_binary
from kpack.commands.inspect import archives
from kpack.commands.inspect.contents import Contents, Origin, gather
from kpack.commands.inspect.examine import FileCode, binaries_among, examine, may_hold_code
from kpack.commands.inspect.folder import passed_over_if_unreadable
from kpack.diagnostics.notices import Notice
from kpack.formats import pack
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import Memory
from kpack.io.session import Session
from kpack.io.streams import gathered
from kpack.limits import MIB
from kpack.loaders.lookup import open_packed, packs_sought
from kpack.release.wheel_sets import is_device_wheel
from kpack.wheels.deflate.inflation import Checkpoint
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel
from kpack.wheels.unpacking import scratch_needed

# Up to this size a file is examined in memory, and goes to scratch only if it is a fat binary.
_IN_MEMORY_BYTES = 8 * MIB
# A member is inflated in steps, with a checkpoint each. Short steps measure code objects better.
_STEPS, _SHORTEST_STEP, _LONGEST_STEP = 512, 4096, 128 * 1024


class _Read(NamedTuple):
    """The result of reading a member that may hold GPU code."""

    examined: FileCode
    checkpoints: list[Checkpoint] | None  # if it is a host binary


def read_wheel(wheel: Wheel, registry: Registry, session: Session) -> Contents:
    """Read the wheel's contents. They stay readable until `session` closes."""
    members = wheel.members
    sizes = {name: member.size for name, member in members.items()}
    databases = find_databases(members, registry)

    failures: dict[str, list[Notice]] = {}

    def read(name: str) -> _Read | None:
        member = members[name]
        if name in databases or member.is_link or not name.endswith(archives.SUFFIXES):
            return _read_member(member, name in databases, session)
        chunks, own = session.workers.counted(member.chunks()), failures.setdefault(name, [])
        with session.scratch.spooled(chunks) as spool, passed_over_if_unreadable(own):
            code = archives.examine_archive(name, spool, registry, session.scratch)
            return _Read(FileCode(None, code), None)
        return None

    examined, checkpoints = {}, {}
    with wheel.held():
        session.scratch.require(scratch_needed(members.values()))
        session.workers.begin(f"reading {wheel.name.distribution}", sum(sizes.values()))
        for name, found in session.workers.map(read, members, sizes.__getitem__).items():
            if found:
                examined[name] = found.examined
            if found and found.checkpoints:
                checkpoints[name] = found.checkpoints

        is_device = is_device_wheel(wheel.metadata, wheel.manifest, members)
        files = [name for name, member in members.items() if not member.is_link]
        if is_device:
            pack_names = [name for name in files if name.endswith(pack.SUFFIX)]
        else:
            pack_names = packs_sought(binaries_among(examined), files)
        packs = {name: open_packed(members[name], session.scratch) for name in pack_names}
    origins = []
    if wheel.manifest or is_device:
        origins.append(Origin(members, wheel.manifest, is_device))
    contents = gather(wheel.path.name, sizes, examined, packs, databases, registry, wheel.manifest)
    notices = [failure for name in sorted(failures) for failure in failures[name]]
    return replace(contents, checkpoints=checkpoints, origins=origins, notices=notices)


def _read_member(member: Member, is_database: bool, session: Session) -> _Read | None:
    checkpoints = [Checkpoint(0, 0)]
    step = min(max(member.stored.size // _STEPS, _SHORTEST_STEP), _LONGEST_STEP)
    rest = session.workers.counted(gathered(member.chunks(step, checkpoints)))
    first = next(rest)
    if is_database or member.is_link or not may_hold_code(first):
        for _ in rest:  # read it all: damage is detected only at the end
            pass
        return None

    if member.size <= _IN_MEMORY_BYTES:
        whole = b"".join(chain([first], rest))
        examined = examine(member.name, Memory(whole), member.place)
        if examined.binary:
            stored = session.scratch.store([whole])
            examined = examined._replace(binary=read_fat_binary(stored, member.place))
    else:
        with ExitStack() as kept:
            spool = kept.enter_context(session.scratch.spooled(chain([first], rest)))
            examined = examine(member.name, spool, member.place)
            if examined.binary:
                session.scratch.push(kept.pop_all())

    checkpoints.append(Checkpoint(member.stored.size, member.size))
    return _Read(examined, checkpoints if may_be_host_binary(first) else None)
