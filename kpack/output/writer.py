"""Turn new and unchanged files into wheels that are ready to be written."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from isal import isal_zlib

from kpack.errors import KpackError
from kpack.io.data import Data, Joined, Memory
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.results import Effort, Role
from kpack.scan.inventory import Inventory
from kpack.wheels.compression import BLOCK, EFFORTS, deflate_block, deflate_whole
from kpack.wheels.members import DEFLATED, STORED, Member, Stamp
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel
from kpack.wheels.record import UNHASHED, Row, sha256_row, write_record
from kpack.wheels.zip_writer import write_archive

_METADATA_LEVEL = 6


class Item(NamedTuple):
    """A compressed file and the hash of its content."""

    member: Member
    sha256: bytes


Pending = Callable[[], Item]


@dataclass(frozen=True, eq=False)
class Draft:
    name: WheelName | str  # a plain file name for anything but a wheel
    role: Role
    gpus: tuple[str, ...]
    members: tuple[Member, ...]
    # The input's own bytes, for a wheel that is copied.
    verbatim: Data | None = None

    @cached_property
    def archive(self) -> Data:
        return self.verbatim or write_archive(self.members)

    @property
    def size(self) -> int:
        return self.archive.size


class Writer:
    def __init__(self, session: Session, effort: Effort, deflate: bool = True) -> None:
        if effort not in EFFORTS:
            raise KpackError(f"unknown effort '{effort}'; known: {', '.join(EFFORTS)}")
        self.workers, self.scratch = session.workers, session.scratch
        self._levels, self._deflates = EFFORTS[effort], deflate
        self.zstd_level = self._levels.zstd

    def start(self, name: str, stamp: Stamp, content: Data, deflate: bool = True) -> Pending:
        """Begin hashing and compressing on the pool. Call the result to wait for it."""
        deflate &= self._deflates and content.size > 0
        hashes = self.workers.submit(self._hashes, content)
        blocks = []
        if deflate and (level := self._levels.whole_file(content.size)):
            blocks = [self.workers.submit(self._deflate_whole, content, level)]
        elif deflate:
            offsets = range(0, content.size, BLOCK)
            blocks = [self.workers.submit(self._deflate_block, content, at) for at in offsets]

        def finish() -> Item:
            stored = Joined(block.result() for block in blocks) if deflate else content
            crc, digest = hashes.result()
            method = DEFLATED if deflate else STORED
            return Item(Member(name, stamp, content.size, method, stored, crc), digest)

        return finish

    def _hashes(self, content: Data) -> tuple[int, bytes]:
        crc, digest = 0, hashlib.sha256()
        for chunk in content.chunks():
            self.workers.advance(0)
            crc = isal_zlib.crc32(chunk, crc)
            digest.update(chunk)
        return crc, digest.digest()

    def _deflate_whole(self, content: Data, level: int) -> Data:
        packed = deflate_whole(content, level)
        self.workers.advance(content.size)
        return self.scratch.store([packed])

    def _deflate_block(self, content: Data, offset: int) -> Data:
        packed = deflate_block(content, offset, self._levels.blocks)
        self.workers.advance(min(BLOCK, content.size - offset))
        return self.scratch.store([packed])

    def carry(self, inventory: Inventory[Wheel], changed: Mapping[str, Pending]) -> dict[str, Item]:
        """A wheel's files, with `changed` replacing or adding to them.

        Members that came compressed are copied as they are.
        """
        members = inventory.wheel.members
        loose = (m for m in members.values() if m.crc is None and m.name not in changed)
        pending = {**changed, **{m.name: self.start(m.name, m.stamp, m.stored) for m in loose}}
        items = {name: Item(member, inventory.sha256[name]) for name, member in members.items()}
        return items | {name: finish() for name, finish in pending.items()}

    def finish(
        self, items: Iterable[Item], dist_info: str, files: Mapping[str, bytes], stamp: Stamp
    ) -> tuple[Member, ...]:
        """A wheel's members: `items`, with `files` put into `.dist-info`, and a new `RECORD`."""
        by_name = {item.member.name: item for item in items}
        stamps = {n: item.member.stamp for n, item in by_name.items() if n.startswith(dist_info)}

        def add(name: str, content: bytes) -> None:
            path = dist_info + name
            packed = Memory(deflate_whole(Memory(content), _METADATA_LEVEL))
            crc = isal_zlib.crc32(content)
            member = Member(path, stamps.get(path, stamp), len(content), DEFLATED, packed, crc)
            by_name[path] = Item(member, sha256([content]))

        for name in UNHASHED:
            by_name.pop(dist_info + name, None)
        for name, content in files.items():
            add(name, content)
        # The wheel format asks for .dist-info at the end of the archive.
        order = sorted(by_name, key=lambda name: name.startswith(dist_info))
        rows = (sha256_row(name, by_name[name].sha256, by_name[name].member.size) for name in order)
        add("RECORD", write_record([*rows, Row(dist_info + "RECORD")]))
        return tuple(by_name[name].member for name in (*order, dist_info + "RECORD"))

    def copy(self, inventory: Inventory[Wheel]) -> Draft:
        wheel = inventory.wheel
        members = tuple(item.member for item in self.carry(inventory, {}).values())
        return Draft(wheel.name, "copy", (), members, wheel.archive)


def renamed(item: Item, name: str) -> Item:
    return item if name == item.member.name else Item(item.member._replace(name=name), item.sha256)
