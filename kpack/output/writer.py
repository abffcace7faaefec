"""Turn new and unchanged files into wheels that are ready to be written."""

import hashlib
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from isal import isal_zlib

from kpack.io.data import Data, Memory
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.output.deflating import Deflater
from kpack.results import Effort, Role
from kpack.scan.inventory import Inventory
from kpack.wheels.compression import deflate_piece, levels_of
from kpack.wheels.members import DEFLATED, STORED, Member, Stamp
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel
from kpack.wheels.record import UNHASHED, RecordRow, sha256_row, write_record
from kpack.wheels.zip.writer import write_archive

_METADATA_LEVEL = 6


class ReadyMember(NamedTuple):
    """A file that is ready to go into a wheel."""

    member: Member  # compressed, and with its CRC
    sha256: bytes  # of its content


# A file that is being compressed. Calling it waits for the result.
PendingMember = Callable[[], ReadyMember]


@dataclass(frozen=True, eq=False)
class Draft:
    """An output that is complete, but not yet written."""

    name: WheelName | str  # a plain file name for anything but a wheel
    role: Role
    gpus: tuple[str, ...]  # the GPUs that it has code for
    members: tuple[Member, ...]  # in the archive's order
    verbatim: Data | None = None  # the input's own bytes, for a wheel that is copied

    @cached_property
    def archive(self) -> Data:
        """The bytes of the file."""
        return self.verbatim or write_archive(self.members)

    @property
    def size(self) -> int:
        return self.archive.size


class Writer:
    """Compresses files at one `effort`, on the threads of `session`.

    With `deflate` off, new files are stored as they are: an unpacked output needs no compression.
    """

    def __init__(self, session: Session, effort: Effort, deflate: bool = True) -> None:
        self.workers, self.scratch = session.workers, session.scratch
        self._levels, self._deflates = levels_of(effort), deflate
        self._deflater = Deflater(self.workers, self.scratch, self._levels)
        self.zstd_level = self._levels.zstd

    def start(self, name: str, stamp: Stamp, content: Data, deflate: bool = True) -> PendingMember:
        """Start hashing `content` and, if `deflate`, compressing it, to be the member `name`."""
        hashes = self.workers.submit(self._hashes, content)
        stream = None
        if deflate and self._deflates and content.size > 0:
            stream = self._deflater.start(content)

        def finish() -> ReadyMember:
            method, stored = (DEFLATED, stream()) if stream else (STORED, content)
            crc, digest = hashes.result()
            return ReadyMember(Member(name, stamp, content.size, method, stored, crc), digest)

        return finish

    def _hashes(self, content: Data) -> tuple[int, bytes]:
        crc, digest = 0, hashlib.sha256()
        for chunk in content.chunks():
            self.workers.advance(0)
            crc = isal_zlib.crc32(chunk, crc)
            digest.update(chunk)
        return crc, digest.digest()

    def carry(
        self,
        inventory: Inventory[Wheel],
        changed: Mapping[str, PendingMember],
        dropped: Container[str] = (),
    ) -> dict[str, ReadyMember]:
        """Return a wheel's files by name, without `dropped`, and with `changed` replaced or added.

        The archive's other members keep their compressed bytes, unless the effort recompresses.
        """
        items, pending = {}, dict(changed)
        for name, member in inventory.wheel.members.items():
            if name in dropped:
                continue
            items[name] = ReadyMember(member, inventory.sha256[name])
            if member.crc is None and name not in changed:
                pending[name] = self.start(name, member.stamp, member.stored)
        for name, finish in pending.items():
            items[name] = finish()
        if self._levels.recompresses and self._deflates:
            untouched = [item.member for name, item in items.items() if name not in pending]
            for member in self._deflater.recompressed(untouched):
                items[member.name] = items[member.name]._replace(member=member)
        return items

    def finish(
        self, items: Iterable[ReadyMember], dist_info: str, files: Mapping[str, bytes], stamp: Stamp
    ) -> tuple[Member, ...]:
        """Return a wheel's members: `items`, `files` (put into `dist_info`) and a new `RECORD`.

        A file that replaces another keeps its stamp; a new one gets `stamp`.
        """
        by_name = {item.member.name: item for item in items}
        stamps = {n: item.member.stamp for n, item in by_name.items() if n.startswith(dist_info)}

        def add(name: str, content: bytes) -> None:
            path = dist_info + name
            packed = deflate_piece(Memory(content), _METADATA_LEVEL)
            crc = isal_zlib.crc32(content)
            member = Member(path, stamps.get(path, stamp), len(content), DEFLATED, packed, crc)
            by_name[path] = ReadyMember(member, sha256([content]))

        for name in UNHASHED:
            by_name.pop(dist_info + name, None)
        for name, content in files.items():
            add(name, content)
        # The wheel format asks for .dist-info at the end of the archive.
        order = sorted(by_name, key=lambda name: name.startswith(dist_info))
        rows = (sha256_row(name, by_name[name].sha256, by_name[name].member.size) for name in order)
        add("RECORD", write_record([*rows, RecordRow(dist_info + "RECORD")]))
        return tuple(by_name[name].member for name in (*order, dist_info + "RECORD"))


def renamed(item: ReadyMember, name: str) -> ReadyMember:
    if name == item.member.name:
        return item
    return ReadyMember(item.member._replace(name=name), item.sha256)
