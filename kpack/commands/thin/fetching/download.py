"""Wheels on a server, of which only the members that are asked for are downloaded.

The parts of each wheel go into a hidden file in the output folder, from which a rerun goes on.
"""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO

from kpack.commands.thin.run import FetchOptions, ThinRun
from kpack.errors import KpackError
from kpack.io.http import Client, NetworkError
from kpack.io.lock import locked_folder
from kpack.io.remote import SPARE, RemoteFile
from kpack.io.scratch import SpaceError, require_space
from kpack.io.served import ReplacedError, ServedFile
from kpack.io.urls import Url
from kpack.wheels.index import IndexFile, read_metadata, served_metadata
from kpack.wheels.names import WheelName, parse_wheel_name, project_of_file
from kpack.wheels.reader import Wheel, read_wheel

_START, _END, _LOCK = ".kpack-download-", ".part", ".kpack-download.lock"


class Download:
    """The wheel `served`, and the parts of it that are in the file `store`.

    Attributes:
        is_worth_keeping: Whether that file stays if the run fails.
    """

    def __init__(self, served: ServedFile, store: IO[bytes], run: ThinRun) -> None:
        self.file, self.path, self._run = RemoteFile(served, store), Path(store.name), run
        self._reading = threading.Lock()
        self._wheel: Wheel | None = None
        self.is_worth_keeping = bool(self.file.reused)

    @property
    def is_complete(self) -> bool:
        return bool(self.file.size) and not self.cost()

    def read_list(self) -> Wheel | None:
        """Read its list of files. Without ranges that takes all of it, which a dry run skips."""
        url = self.file.served.url
        with self._reading, self.dropped_if_damaged():
            if not self.file.served.has_ranges:
                if self._run.options.dry_run:
                    return None
                self.load()
            if not self.file.size:
                raise KpackError(f"{url} is empty")
            if self._wheel is None:
                self._wheel = read_wheel(Path(url.file_name), self.file, self._run.lasting)
            return self._wheel

    def cost(self, names: Collection[str] | None = None) -> int:
        """Return how many bytes `load` would download."""
        return self.file.cost(self._ranges_of(names))

    def load(self, names: Collection[str] | None = None) -> None:
        """Download the members `names`, or the whole wheel."""
        ranges = self._ranges_of(names)
        if not (needed := self.file.cost(ranges)) and self.file.size:
            return
        require_space(self.path.parent, needed, "free some, or choose another folder")
        self.is_worth_keeping = True
        with self._run.options.resources.workers() as workers, self.dropped_if_damaged():
            workers.begin(f"downloading {self.file.served.url.file_name.split('-')[0]}", needed)
            self.file.load(ranges, workers.advance)

    def _ranges_of(self, names: Collection[str] | None) -> list[range]:
        whole = [range(self.file.size)]
        if names is None or self._wheel is None:
            return whole
        ranges = [extent for name, extent in self._wheel.absent.items() if name in names]
        # If that is nearly everything, get everything: then the index's hash can be checked.
        rest = self.file.cost(whole) - self.file.cost(ranges)
        return whole if 0 < rest <= self.file.size * SPARE else ranges

    @contextmanager
    def dropped_if_damaged(self) -> Iterator[None]:
        """Keep no parts that the block finds fault with: a rerun would fail on them again."""
        try:
            yield
        except KpackError as error:
            if isinstance(error, ReplacedError) or not isinstance(error, NetworkError | SpaceError):
                self.is_worth_keeping = False
            raise


def source_key(hashes: Mapping[str, str], download: Download | None) -> str:
    """Tell a wheel's bytes from any others: by a hash, or else by what its server says of it."""
    if download and not hashes:
        return download.file.served.key.hex()
    algorithm = "sha256" if "sha256" in hashes else min(hashes)
    return f"{algorithm}:{hashes[algorithm]}"


class Downloads:
    """The downloads of one run. What is read of a wheel to resolve is not read again to thin it.

    Attributes:
        known_metadata: What an earlier run has noted of some wheels' metadata, by `source_key`.
    """

    def __init__(self, run: ThinRun, options: FetchOptions, folder: Path) -> None:
        self.run, self.options, self._folder = run, options, folder
        self.client = Client(options.timeout)
        self.client.remember_login(options.index, *options.extra_indexes)
        self.known_metadata: dict[str, str] = {}
        self.opened: dict[WheelName, Download] = {}
        self._turns: dict[WheelName, threading.Lock] = defaultdict(threading.Lock)
        self.part_files: set[Path] = set()
        self._files, self._opening, self._is_closed = ExitStack(), threading.Lock(), False

    @property
    def received(self) -> int:
        return sum(download.file.served.received for download in list(self.opened.values()))

    def open(self, url: Url) -> Download:
        """Ask the server about the wheel at `url`."""
        name = parse_wheel_name(url.file_name)
        with self._turns[name]:
            if name not in self.opened:
                served = ServedFile(self.client, url)
                self.opened[name] = Download(served, self._part_file(name), self.run)
        # The query does not count: a page may sign its links anew each time it is read.
        if str(self.opened[name].file.served.url) != str(url):
            raise KpackError(f"two of the inputs are {name}")
        return self.opened[name]

    def _part_file(self, name: WheelName) -> IO[bytes]:
        with self._opening:
            if self._is_closed:
                raise CancelledError
            self.part_files.add(path := self._folder / f"{_START}{name}{_END}")
            if path.is_symlink():
                path.unlink()
            path.touch()
            return self._files.enter_context(path.open("r+b"))

    def close(self) -> None:
        """Close the files. A thread that is still waiting for a server then opens no more."""
        with self._opening, self._files, closing(self.client):
            self._is_closed = True

    def metadata_of(self, file: IndexFile) -> bytes:
        if isinstance(file.place, Path):
            return read_metadata(self.client, file, self.run.lasting)
        if metadata := served_metadata(self.client, file):
            return metadata
        download, name = self.open(file.place), parse_wheel_name(file.name)
        if known := self.known_metadata.get(source_key(file.hashes, download)):
            return known.encode()
        if wheel := download.read_list():
            return wheel.read_dist_info("METADATA")
        # A dry run goes on without the dependencies, and says so.
        return f"Metadata-Version: 2.1\nName: {name.project}\nVersion: {name.version}\n".encode()


@contextmanager
def downloading(run: ThinRun, options: FetchOptions) -> Iterator[Downloads]:
    """Keep the downloads in the output folder, under a lock. If the block succeeds, none stays."""
    with ExitStack() as stack:
        folder = run.delivery.out
        if folder is None or run.options.dry_run:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=run.lasting.folder)))
        stack.enter_context(locked_folder(folder, _LOCK))
        downloads = Downloads(run, options, folder)
        try:
            with closing(downloads):
                yield downloads
        except BaseException as error:
            opened = list(downloads.opened.values())
            kept = {download.path for download in opened if download.is_worth_keeping}
            for path in downloads.part_files - kept:
                path.unlink(missing_ok=True)
            if kept:
                advice = f"what was downloaded stays in {folder}, for a rerun to go on with"
                if isinstance(error, KpackError):
                    error.lines += (advice,)
                else:
                    error.add_note(advice)
            raise
        # A run that was stopped may have begun an older version.
        projects = {name.project for name in downloads.opened}
        for path in folder.glob(f"{_START}*{_END}"):
            if project_of_file(path.name.removeprefix(_START)) in projects:
                path.unlink()
