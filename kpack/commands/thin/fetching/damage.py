"""Find damage in a part of a wheel, which the wheel's hash cannot vouch for.

The scan checks each member's CRC. The ZIP directory has no checksum, so `RECORD` and common sense
must stand in for one.
"""

import posixpath
from collections.abc import Iterator
from contextlib import suppress

from kpack.errors import KpackError
from kpack.io.streams import hex_digests
from kpack.scan.inventory import Inventory
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel
from kpack.wheels.record import UNHASHED, RecordRow, read_record


def misnamed(wheel: Wheel) -> set[str]:
    """Find the members that `RECORD` names otherwise. A wrong name may seem another GPU's."""
    listed = {row.path for row in _rows(wheel) if not row.path.endswith("/")}
    return set() if listed <= wheel.members.keys() else wheel.members.keys() - listed


def dangling_links(wheel: Wheel) -> list[str]:
    """List the symlinks that point to nothing in the wheel. One bit turns a file into a symlink."""
    links = (member for member in wheel.members.values() if member.is_link)
    return [link.name for link in links if not _points_inside(link, wheel)]


def _points_inside(link: Member, wheel: Wheel) -> bool:
    if not (text := link.link_text()):
        return False
    target = posixpath.normpath(posixpath.join(posixpath.dirname(link.name), text))
    return target in wheel.members or any(name.startswith(f"{target}/") for name in wheel.members)


def compare_with_record(inventory: Inventory[Wheel]) -> tuple[list[str], int]:
    """List the scanned members that `RECORD` contradicts, and count those it has no hash of."""
    wheel, wrong = inventory.wheel, []
    unrecorded = inventory.sha256.keys() - {wheel.dist_info + name for name in UNHASHED}
    for row in _rows(wheel):
        if row.path in unrecorded and row.algorithm:
            unrecorded.remove(row.path)
            digests = {"sha256": inventory.sha256[row.path].hex()}
            if row.algorithm not in digests:
                digests = hex_digests(wheel.members[row.path].chunks(), [row.algorithm])
            if not row.has_digest(digests[row.algorithm]):
                wrong.append(row.path)
    return wrong, len(unrecorded)


def _rows(wheel: Wheel) -> Iterator[RecordRow]:
    content = wheel.read_dist_info("RECORD")
    with suppress(KpackError):  # The files after a damaged row count as having no hash.
        yield from read_record(content)
