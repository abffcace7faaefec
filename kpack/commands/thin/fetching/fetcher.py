"""The steps that fetching takes, whether or not it writes a lock."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from kpack.commands.thin.fetching.download import Downloads
from kpack.commands.thin.fetching.foresight import Cost, announce_hashing, require_room
from kpack.commands.thin.fetching.inputs import Input
from kpack.commands.thin.fetching.interpreter import Python, default_index, find_python
from kpack.commands.thin.fetching.locks import Entry, Lock
from kpack.commands.thin.fetching.requirements import Request, place_of
from kpack.commands.thin.fetching.resolver import resolve
from kpack.commands.thin.hashes import Digest
from kpack.commands.thin.run import FetchOptions, ThinRun
from kpack.diagnostics.notices import Notice
from kpack.errors import KpackError
from kpack.io.urls import Url, parse_url
from kpack.wheels.index import Place

# A list of files takes several round trips, and a lock may have hundreds of wheels.
_LISTED_AT_ONCE = 8


class Fetcher:
    """The servers, and the resolver, of one run.

    Attributes:
        notices: The warnings that were allowed, about wheels that may get no result.
    """

    def __init__(self, run: ThinRun, options: FetchOptions, downloads: Downloads) -> None:
        self.run, self.options, self.downloads = run, options, downloads
        self.notices: list[Notice] = []
        self._remember_logins([options.index, *options.extra_indexes])

    def _remember_logins(self, places: Iterable[Place | None]) -> None:
        for place in places:
            if isinstance(place, Url):
                self.downloads.client.remember_login(place)

    @cached_property
    def python(self) -> Python:
        return find_python(self.options.python, self.options.platform)

    def request(self) -> Request:
        """Start a request with what the flags say."""
        options = self.options
        request = Request(
            self.python.environment,
            index=options.index,
            extra_indexes=list(options.extra_indexes),
            find_links=[place_of(link, "--find-links") for link in options.find_links],
            no_index=options.no_index,
            pre=options.pre,
            no_deps=options.no_deps,
        )
        for path in options.constraints:
            request.read(path, is_constraint=True)
        return request

    def resolve(self, request: Request) -> Lock:
        client = self.downloads.client
        if not request.requirements:
            raise KpackError("there is no requirement for this Python in what was given")
        if request.no_index:
            request.index, request.extra_indexes = None, []
        elif request.index is None:
            request.index = place_of(default_index(self.python), "the installer's index")
        pinned = (file.place for file in request.pinned.values())
        self._remember_logins([request.index, *request.extra_indexes, *request.find_links, *pinned])
        with self.run.options.resources.workers() as workers:
            workers.begin("resolving", 0)
        metadata_of, folder = self.downloads.metadata_of, self.run.lasting.folder
        return resolve(request, self.python, client, metadata_of, folder)

    def input_for(self, entry: Entry, given: Sequence[Sequence[Digest]]) -> Input:
        index = entry.package.get("index", "")
        shown = str(parse_url(index, "the lock's index")) if index.startswith("http") else None
        return Input(entry.place, given, entry.hashes, shown, (), self.options.trust_server)

    def connect(self, wheels: Iterable[Input]) -> None:
        _for_each(wheels, lambda wheel: wheel.connect(self.downloads))

    def open(self, inputs: Iterable[Input]) -> None:
        """Read the lists of files."""
        wheels = list(inputs)
        _for_each(wheels, lambda wheel: wheel.open(self.downloads, self.run))
        for wheel in wheels:
            if wheel.listing and self.run.options.local_version:
                self.run.pins.add(wheel.listing.wheel)

    def refuse_or_warn(self, notices: Sequence[Notice]) -> None:
        self.run.refusals.raise_if_any()
        try:
            self.run.options.gate.refuse(notices)
        except KpackError as error:
            if error.kind == "lacks-gpu":  # The usual first line says that the input would work.
                error.lines = ("a wheel does not serve your GPU", *error.lines[1:])
            raise
        # Writing warns of another thinning again, and knows more by then.
        self.notices += [warning for warning in notices if warning.kind != "other-thinning"]

    def before_download(self, costs: dict[Input, Cost]) -> None:
        if self.options.announce:
            announce_hashing(costs, self.options.announce)
        if not self.run.options.dry_run:
            require_room(costs, self.run)


def _for_each(wheels: Iterable[Input], ask: Callable[[Input], None]) -> None:
    pool = ThreadPoolExecutor(_LISTED_AT_ONCE)
    try:
        list(pool.map(ask, wheels))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
