"""Read a wheel for `inspect`.

Unlike `split`'s scan, this hashes nothing, and it searches every binary and loose code object.
"""

from contextlib import ExitStack
from itertools import chain

from kpack.binary.fatbin import may_be_host_binary, read_fat_binary
from kpack.commands.inspect import archives
from kpack.commands.inspect.contents import Contents, Processed
from kpack.commands.inspect.examine import (
    FileCode,
    examine,
    may_hold_code,
    passed_over_if_unreadable,
)
from kpack.gpus.registry import Registry
from kpack.io.data import Memory
from kpack.io.session import Session
from kpack.io.streams import gathered
from kpack.limits import MIB
from kpack.loaders.lookup import open_packed
from kpack.release.wheel_sets import is_device_wheel
from kpack.scan.wheel import list_wheel
from kpack.wheels.deflate.inflation import Checkpoint
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel
from kpack.wheels.unpacking import scratch_needed

# Up to this size a file is examined in memory, and goes to scratch only if it is a fat binary.
_IN_MEMORY_BYTES = 8 * MIB
# A member is inflated in steps, with a checkpoint each. Short steps measure code objects better.
_STEPS, _SHORTEST_STEP, _LONGEST_STEP = 512, 4096, 128 * 1024


def read_wheel(wheel: Wheel, registry: Registry, session: Session) -> Contents[Wheel]:
    """Read the wheel's contents. They stay readable until `session` closes."""
    members, workers = wheel.members, session.workers
    sizes = {name: member.size for name, member in members.items()}
    contents = Contents(list_wheel(wheel, registry), sizes)
    is_device = is_device_wheel(wheel.metadata, wheel.manifest, members)
    if wheel.manifest or is_device:
        contents.processed.append(Processed(members, wheel.manifest, is_device))

    def read(name: str) -> FileCode | None:
        member = members[name]
        is_searched = not (name in contents.listed.databases or member.is_link)
        if not (is_searched and name.endswith(archives.SUFFIXES)):
            return _read_member(member, is_searched, session)
        with (
            session.scratch.spooled(workers.counted(member.chunks())) as spool,
            passed_over_if_unreadable(contents.notices),
        ):
            return FileCode(None, archives.examine_archive(name, spool, registry, session.scratch))
        return None

    with wheel.held():
        session.scratch.require(scratch_needed(members.values()))
        workers.begin(f"reading {wheel.name.distribution}", sum(sizes.values()))
        contents.add_examined(workers.map(read, members, sizes.__getitem__))
        for name in contents.pack_names():
            if not members[name].is_link:
                contents.packs[name] = open_packed(members[name], session.scratch)
    return contents


def _read_member(member: Member, is_searched: bool, session: Session) -> FileCode | None:
    checkpoints = [Checkpoint(0, 0)]
    step = min(max(member.stored.size // _STEPS, _SHORTEST_STEP), _LONGEST_STEP)
    rest = session.workers.counted(gathered(member.chunks(step, checkpoints)))
    first = next(rest)
    if not (is_searched and may_hold_code(first)):
        for _ in rest:  # read it all: damage is detected only at the end
            pass
        return None

    if member.size <= _IN_MEMORY_BYTES:
        whole = Memory(b"".join(chain([first], rest)))
        found = examine(member.name, whole, read_fat_binary(whole, member.place))
        if found.binary:
            stored = session.scratch.store([whole.head(whole.size)])
            found = found._replace(binary=read_fat_binary(stored, member.place))
    else:
        with ExitStack() as kept:
            spool = kept.enter_context(session.scratch.spooled(chain([first], rest)))
            found = examine(member.name, spool, read_fat_binary(spool, member.place))
            if found.binary:
                session.scratch.push(kept.pop_all())
    checkpoints.append(Checkpoint(member.stored.size, member.size))
    return found._replace(checkpoints=checkpoints) if may_be_host_binary(first) else found
