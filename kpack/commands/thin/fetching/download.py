"""One wheel on a server: download the members that are asked for, and check them."""

import base64
import hashlib
import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kpack.commands.thin.fetching.parts import Parts
from kpack.commands.thin.hashes import Digest, refuse_other_hash
from kpack.errors import KpackError
from kpack.io.http import Client, NetworkError
from kpack.io.remote import SPARE, RemoteFile
from kpack.io.scratch import Scratch, SpaceError
from kpack.io.served import ReplacedError, ServedFile
from kpack.io.session import Session
from kpack.io.urls import Url
from kpack.io.workers import Workers
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import scan_members
from kpack.sizes import some_of
from kpack.thinning.results import Checked, Fetch
from kpack.wheels.members import Member
from kpack.wheels.names import parse_wheel_name
from kpack.wheels.reader import Wheel, read_wheel
from kpack.wheels.record import (
    ALGORITHMS,
    UNHASHED,
    RecordRow,
    read_record,
    usual_spelling,
)

_WRONG_RECORD_ADVICE = (
    "if RECORD is at fault, give the wheel's hash with --hash, or thin a local copy"
)


@dataclass(frozen=True)
class Location:
    """Where a wheel is, and what is known of it beforehand.

    Attributes:
        given: The user's hashes. The wheel must have one of each group.
        listed: The index's hash.
        extras: The extras that the user named.
    """

    url: Url
    given: Sequence[Sequence[Digest]]
    listed: Digest | None
    extras: tuple[str, ...]


class Download:
    """A remote wheel, and the parts of it that are here."""

    def __init__(self, location: Location, client: Client, parts: Parts, lasting: Scratch) -> None:
        self.location, self._parts, self._lasting = location, parts, lasting
        self.path, self.name = (
            Path(location.url.file_name),
            parse_wheel_name(location.url.file_name),
        )
        served = ServedFile(client, location.url)
        store = parts.open(self.name)
        if store.seek(0, io.SEEK_END):
            parts.worth_keeping.add(self.name)
        with self._dropped_if_damaged():
            self.file = RemoteFile(served, store)
        self._checked: Checked = "nothing"
        self._unrecorded = 0

    @cached_property
    def wheel(self) -> Wheel:
        """The wheel's directory and metadata. From a server without ranges, `load_all` first."""
        with self._dropped_if_damaged():
            if not self.file.size:
                raise KpackError(f"{self.location.url} is empty")
            return read_wheel(self.path, self.file, self._lasting)

    def load_all(self, workers: Workers) -> None:
        """Download all that is missing, and check the user's hashes."""
        needed = self._begin(self.name.distribution, [range(self.file.size)], workers)
        with self._dropped_if_damaged():
            if needed or not self.file.size:
                self.file.load_all(workers.advance)
            if self.location.given and self._checked == "nothing":
                for allowed in self.location.given:
                    refuse_other_hash(self.file, self.path.name, allowed, "the given", workers)
                self._checked = "given-hash"

    def ranges_of(self, names: Collection[str]) -> list[range]:
        """Return what to download for the members `names`.

        If that is nearly everything, it is everything: then the index's hash can be checked.
        """
        ranges = [extent for name, extent in self.wheel.absent.items() if name in names]
        whole = [range(self.file.size)]
        rest = self.file.cost(whole) - self.file.cost(ranges)
        return whole if rest <= self.file.size * SPARE else ranges

    def add(
        self, names: Collection[str], what: str, known: Inventory[Wheel], session: Session
    ) -> Inventory[Wheel]:
        """Download the members `names`, which the progress report calls `what`, and scan them."""
        ranges = self.ranges_of(names)
        self._begin(what, ranges, session.workers)
        with self._dropped_if_damaged():
            self.file.load(ranges, session.workers.advance)
            return scan_members(known, session)

    def _begin(self, what: str, ranges: Sequence[range], workers: Workers) -> int:
        needed = self.file.cost(ranges)
        self._parts.require(needed)
        self._parts.worth_keeping.add(self.name)
        workers.begin(f"downloading {what}", needed)
        return needed

    def misnamed(self) -> set[str]:
        """Find the absent members whose names may be damaged, and that `RECORD` has otherwise.

        The ZIP directory has no checksum, and a wrong name could make a file seem another GPU's.
        """
        with self._dropped_if_damaged():
            listed = {row.path for row in self._rows() if not row.path.endswith("/")}
        return set() if listed <= self.wheel.members.keys() else self.wheel.absent.keys() - listed

    def check(self, inventory: Inventory[Wheel], workers: Workers) -> None:
        """Check a hash of the whole file if it is here, and else the members against `RECORD`.

        The scan has checked their CRCs.
        """
        if self._checked == "given-hash":
            return
        listed, place = self.location.listed, self.path.name
        with self._dropped_if_damaged():
            if not (listed and self.file.has(range(self.file.size))):
                wrong, unrecorded = self._compare_with_record(inventory)
                if not wrong:
                    self._checked, self._unrecorded = "members", unrecorded
                    return
                fault = f"{place}: {some_of(wrong)}: not the hash that RECORD gives"
                if not listed:
                    raise KpackError(fault, _WRONG_RECORD_ADVICE)
                # Many publishers change a file after RECORD is written. Only their hash can tell.
                self.load_all(workers)
                place = f"{fault}, and the wheel"
            refuse_other_hash(self.file, place, [listed], "the index's", workers)
            self._checked = "index-hash"

    def _compare_with_record(self, inventory: Inventory[Wheel]) -> tuple[list[str], int]:
        """List the scanned members that `RECORD` contradicts, and count those it has no hash of."""
        wheel, wrong = self.wheel, []
        unrecorded = inventory.sha256.keys() - {wheel.dist_info + name for name in UNHASHED}
        for row in map(usual_spelling, self._rows()):
            algorithm, _, recorded = row.hash.partition("=")
            if row.path in unrecorded and algorithm in ALGORITHMS:
                unrecorded.remove(row.path)
                digest = inventory.sha256[row.path]
                if algorithm != "sha256":
                    digest = _digest(wheel.members[row.path], algorithm)
                if recorded != base64.urlsafe_b64encode(digest).decode().rstrip("="):
                    wrong.append(row.path)
        return wrong, len(unrecorded)

    def _rows(self) -> Iterator[RecordRow]:
        content = self.wheel.read_dist_info("RECORD")
        with suppress(KpackError):  # The files after a damaged row count as having no hash.
            yield from read_record(content)

    @contextmanager
    def _dropped_if_damaged(self) -> Iterator[None]:
        """Keep no parts that the block finds fault with: a rerun would fail on them again."""
        try:
            yield
        except KpackError as error:
            if isinstance(error, ReplacedError) or not isinstance(error, NetworkError | SpaceError):
                self._parts.worth_keeping.discard(self.name)
            raise

    def report(self, index: Url | None, planned_bytes: int | None = None) -> Fetch:
        served = self.file.served
        return Fetch(
            url=str(self.location.url),
            index_url=str(index) if index else None,
            extras=self.location.extras,
            fetched_bytes=served.received,
            reused_bytes=self.file.reused,
            planned_bytes=planned_bytes,
            requests=served.requests,
            checked=self._checked,
            unrecorded_files=self._unrecorded,
        )


def _digest(member: Member, algorithm: str) -> bytes:
    hasher = hashlib.new(algorithm)
    for chunk in member.chunks():
        hasher.update(chunk)
    return hasher.digest()
