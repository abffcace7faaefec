"""Find damage in a part of a wheel, which the wheel's hash cannot vouch for.

The scan checks each member's CRC. The ZIP directory has no checksum, so `RECORD` and common sense
must stand in for one.
"""

import base64
import hashlib
import posixpath
from collections.abc import Iterator
from contextlib import suppress

from kpack import limits
from kpack.errors import KpackError
from kpack.scan.inventory import Inventory
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel
from kpack.wheels.record import ALGORITHMS, UNHASHED, RecordRow, read_record, usual_spelling


def misnamed(wheel: Wheel) -> set[str]:
    """Find the members that `RECORD` names otherwise. A wrong name may seem another GPU's."""
    listed = {row.path for row in _rows(wheel) if not row.path.endswith("/")}
    return set() if listed <= wheel.members.keys() else wheel.members.keys() - listed


def dangling_links(wheel: Wheel) -> list[str]:
    """List the symlinks that point to nothing in the wheel. One bit turns a file into a symlink."""
    dangling = []
    for name, member in wheel.members.items():
        if member.is_link and not _points_inside(member, wheel):
            dangling.append(name)
    return dangling


def _points_inside(link: Member, wheel: Wheel) -> bool:
    if not 0 < link.size <= limits.NAME_LENGTH:
        return False
    text = b"".join(link.chunks()).decode(errors="surrogateescape")
    target = posixpath.normpath(posixpath.join(posixpath.dirname(link.name), text))
    return target in wheel.members or any(name.startswith(f"{target}/") for name in wheel.members)


def compare_with_record(inventory: Inventory[Wheel]) -> tuple[list[str], int]:
    """List the scanned members that `RECORD` contradicts, and count those it has no hash of."""
    wheel, wrong = inventory.wheel, []
    unrecorded = inventory.sha256.keys() - {wheel.dist_info + name for name in UNHASHED}
    for row in map(usual_spelling, _rows(wheel)):
        algorithm, _, recorded = row.hash.partition("=")
        if row.path in unrecorded and algorithm in ALGORITHMS:
            unrecorded.remove(row.path)
            digest = inventory.sha256[row.path]
            if algorithm != "sha256":
                digest = _digest(wheel.members[row.path], algorithm)
            if recorded != base64.urlsafe_b64encode(digest).decode().rstrip("="):
                wrong.append(row.path)
    return wrong, len(unrecorded)


def _rows(wheel: Wheel) -> Iterator[RecordRow]:
    content = wheel.read_dist_info("RECORD")
    with suppress(KpackError):  # The files after a damaged row count as having no hash.
        yield from read_record(content)


def _digest(member: Member, algorithm: str) -> bytes:
    hasher = hashlib.new(algorithm)
    for chunk in member.chunks():
        hasher.update(chunk)
    return hasher.digest()
