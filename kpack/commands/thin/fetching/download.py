"""Wheels on a server, of which only the members that are asked for are downloaded."""

import io
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from kpack.commands.thin.fetching.parts import Parts
from kpack.commands.thin.run import ThinRun
from kpack.errors import KpackError
from kpack.io.http import Client, NetworkError
from kpack.io.remote import SPARE, RemoteFile
from kpack.io.scratch import Scratch, SpaceError
from kpack.io.served import ReplacedError, ServedFile
from kpack.io.urls import Url
from kpack.io.workers import Workers
from kpack.wheels.index import IndexFile, read_metadata, served_metadata
from kpack.wheels.names import parse_wheel_name
from kpack.wheels.reader import Wheel, read_wheel


class Download:
    """A remote wheel, and the parts of it that are here."""

    def __init__(self, url: Url, client: Client, parts: Parts, lasting: Scratch) -> None:
        self.name, self._parts, self._lasting = parse_wheel_name(url.file_name), parts, lasting
        served = ServedFile(client, url)
        store = parts.open(self.name)
        if store.seek(0, io.SEEK_END):
            parts.worth_keeping.add(self.name)
        with self.dropped_if_damaged():
            self.file = RemoteFile(served, store)

    @property
    def is_complete(self) -> bool:
        return bool(self.file.size) and self.file.has(range(self.file.size))

    @cached_property
    def wheel(self) -> Wheel:
        """The wheel's directory and metadata. From a server without ranges, `load_all` first."""
        url = self.file.served.url
        with self.dropped_if_damaged():
            if not self.file.size:
                raise KpackError(f"{url} is empty")
            return read_wheel(Path(url.file_name), self.file, self._lasting)

    def load_all(self, workers: Workers) -> None:
        if not self.is_complete:
            self._begin([range(self.file.size)], workers)
            with self.dropped_if_damaged():
                self.file.load_all(workers.advance)

    def load(self, names: Collection[str], workers: Workers) -> None:
        """Download the members `names`."""
        if ranges := self.ranges_of(names):
            self._begin(ranges, workers)
            with self.dropped_if_damaged():
                self.file.load(ranges, workers.advance)

    def ranges_of(self, names: Collection[str]) -> list[range]:
        """Return what to download for the members `names`.

        If that is nearly everything, it is everything: then the index's hash can be checked.
        """
        ranges = [extent for name, extent in self.wheel.absent.items() if name in names]
        whole = [range(self.file.size)]
        rest = self.file.cost(whole) - self.file.cost(ranges)
        return whole if 0 < rest <= self.file.size * SPARE else ranges

    def _begin(self, ranges: Sequence[range], workers: Workers) -> None:
        needed = self.file.cost(ranges)
        self._parts.require(needed)
        self._parts.worth_keeping.add(self.name)
        workers.begin(f"downloading {self.name.distribution}", needed)

    @contextmanager
    def dropped_if_damaged(self) -> Iterator[None]:
        """Keep no parts that the block finds fault with: a rerun would fail on them again."""
        try:
            yield
        except KpackError as error:
            if isinstance(error, ReplacedError) or not isinstance(error, NetworkError | SpaceError):
                self._parts.worth_keeping.discard(self.name)
            raise


def source_key(hashes: Mapping[str, str], download: Download | None) -> str | None:
    """Tell a wheel's bytes from any others: by a hash, or else by what its server says of it."""
    if hashes:
        algorithm = "sha256" if "sha256" in hashes else min(hashes)
        return f"{algorithm}:{hashes[algorithm]}"
    return download.file.key.hex() if download else None


class Downloads:
    """The downloads of one run. What is read of a wheel to resolve is not read again to thin it.

    Attributes:
        known_metadata: What an earlier run has noted of some wheels' metadata, by `source_key`.
    """

    def __init__(self, client: Client, parts: Parts, run: ThinRun) -> None:
        self.client, self._parts, self._run = client, parts, run
        self.known_metadata: dict[str | None, str] = {}
        self._opened: dict[str, Download] = {}
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @property
    def received(self) -> int:
        return sum(download.file.served.received for download in list(self._opened.values()))

    def open(self, url: Url) -> Download:
        """Ask the server about the wheel at `url`."""
        with self._turns[url.address]:
            if url.address not in self._opened:
                self._opened[url.address] = Download(
                    url, self.client, self._parts, self._run.lasting
                )
            return self._opened[url.address]

    def wheel_at(self, url: Url) -> Wheel | None:
        """Read its list of files. Without ranges that takes all of it, which a dry run skips."""
        download = self.open(url)
        with self._turns[url.address]:
            if not (download.file.served.has_ranges or download.is_complete):
                if self._run.options.dry_run:
                    return None
                with self._run.options.resources.workers() as workers:
                    download.load_all(workers)
            return download.wheel

    def metadata_of(self, file: IndexFile) -> bytes:
        if isinstance(file.place, Path):
            return read_metadata(self.client, file, self._run.lasting)
        if metadata := served_metadata(self.client, file):
            return metadata
        download = self.open(file.place)
        known = self.known_metadata.get(source_key(file.hashes, download), "")
        if not known and (wheel := self.wheel_at(file.place)):
            return wheel.read_dist_info("METADATA")
        # If nothing is known, a dry run goes on without the dependencies, and says so.
        name = download.name
        return (
            known or f"Metadata-Version: 2.1\nName: {name.project}\nVersion: {name.version}\n"
        ).encode()
