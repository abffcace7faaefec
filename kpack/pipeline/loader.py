"""The rules by which AMD's loader finds a kernel in packs."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kpack.errors import located
from kpack.formats.marker import PLACEHOLDER
from kpack.formats.pack import SUFFIX, Kernel, Pack, read_pack
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.gpus.unknown import UnknownKeys
from kpack.io.data import Data
from kpack.io.scratch import Scratch
from kpack.wheels.members import STORED, Member
from kpack.wheels.reader import Wheel


@dataclass(frozen=True)
class Hit:
    """The pack that has the last word for a GPU, and the target under which it does."""

    pack: Pack
    target: str

    def kernel(self, key: str) -> Kernel | None:
        return self.pack.kernels.get(key, {}).get(self.target)


def pack_paths(patterns: Sequence[str], folder: str, targets: Sequence[object]) -> Iterator[str]:
    for pattern in patterns:
        for target in targets:
            yield posixpath.normpath(
                posixpath.join(folder, pattern.replace(PLACEHOLDER, str(target), 1))
            )


def find_pack(
    patterns: Sequence[str],
    folder: str,
    candidates: Sequence[TargetId],
    open_pack: Callable[[str], Pack | None],
) -> Hit | None:
    packs = [pack for path in pack_paths(patterns, folder, candidates) if (pack := open_pack(path))]
    return next((Hit(p, str(t)) for t in candidates for p in packs if str(t) in p.targets), None)


def pack_members(wheel: Wheel) -> list[Member]:
    return [m for m in wheel.members.values() if m.name.endswith(SUFFIX) and not m.is_link]


def open_pack(member: Member, scratch: Scratch) -> Pack:
    content: Data = member.stored if member.method == STORED else scratch.store(member.chunks())
    return read_pack(content, member.place)


def pack_targets(packs: Mapping[str, Pack], registry: Registry) -> set[TargetId]:
    """Every target that `packs`, given by place, list. Unknown ones are refused."""
    unknown, targets = UnknownKeys(registry), set()
    for place, pack in packs.items():
        with located(place):
            targets.update(listed := list(map(parse_target_id, pack.targets)))
        for target in listed:
            if not registry.compiles_for(target.processor):
                unknown.add(target, place)
    unknown.refuse()
    return targets
