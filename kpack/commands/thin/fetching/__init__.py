"""Thin wheels that are on a server. Only this package needs the libraries for HTTP and indexes."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property

from kpack.commands.thin.fetching.download import Download, Location
from kpack.commands.thin.fetching.index import accepts, best_first, needs_other_python
from kpack.commands.thin.fetching.interpreter import Python, find_python
from kpack.commands.thin.fetching.members import draft_download, likely_kept, likely_needed
from kpack.commands.thin.fetching.parts import Parts, parts_in
from kpack.commands.thin.fetching.split_releases import refuse_split_release
from kpack.commands.thin.hashes import Digest
from kpack.commands.thin.run import FetchOptions, ThinRun
from kpack.commands.thin.sources import Linked, Remote, Required
from kpack.io.http import Client
from kpack.output.delivery import ReadyOutput
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split
from kpack.scan.wheel import list_wheel
from kpack.thinning.origin import Origin
from kpack.thinning.results import ThinResult
from kpack.wheels.reader import Wheel


class Fetcher:
    """The remote inputs of one run."""

    def __init__(self, run: ThinRun, options: FetchOptions, client: Client, parts: Parts) -> None:
        self._run, self._options, self._client, self._parts = run, options, client, parts
        self._opened: dict[Remote, tuple[Download, Inventory[Wheel] | None]] = {}

    def open(self, source: Remote) -> None:
        """Find the wheel for `source`, and read its directory."""
        download = self._find(source)
        self._opened[source] = download, self._review(download)

    def original(self, source: Remote) -> Wheel:
        """Return the fat wheel, with those members that were downloaded."""
        return self._opened[source][0].wheel

    def _find(self, source: Remote) -> Download:
        hashes = [self._options.hashes] if self._options.hashes else []
        if isinstance(source, Linked):
            given = [*hashes, *([digest] for digest in source.digests)]
            return self._open(Location(source.url, given, None, source.extras))
        return self._open_best(source, hashes)

    def _open_best(self, source: Required, given: Sequence[Sequence[Digest]]) -> Download:
        extras, needs = tuple(sorted(source.requirement.extras)), []
        for offer in best_first(source, self._python, self._client):
            download = self._open(Location(offer.url, given, offer.digest, extras))
            if not self._is_readable(download):
                return download
            # Not every index repeats this field. pip then reads it here too, and moves on.
            needs.append(download.wheel.metadata.first("Requires-Python"))
            if accepts(needs[-1], self._python):
                return download
        raise needs_other_python(source, self._python, needs)

    @cached_property
    def _python(self) -> Python:
        return find_python(self._options.python)

    def _open(self, location: Location) -> Download:
        download = Download(location, self._client, self._parts, self._run.lasting)
        if not download.file.served.has_ranges and not self._run.options.dry_run:
            with self._run.options.resources.workers() as workers:
                download.load_all(workers)
        return download

    def _is_readable(self, download: Download) -> bool:
        """Whether its directory may be read. In a dry run, that must not take a whole download."""
        return download.file.served.has_ranges or not self._run.options.dry_run

    def _review(self, download: Download) -> Inventory[Wheel] | None:
        """List the wheel, and refuse what its names and metadata show to be hopeless."""
        run = self._run
        if not run.options.local_version:
            run.delivery.claim(download.name, download.path)
        if not self._is_readable(download):
            return None
        listed = list_wheel(download.wheel, run.options.registry)
        if not run.refusals.has_unknown_keys(listed):
            with run.refusals.collected():
                refuse_split_release(listed.wheel, self._options.index, run.options)
                refuse_if_split(listed)
        return listed

    def draft(self, source: Remote) -> ReadyOutput[ThinResult] | None:
        """Download what is needed of the wheel, and thin it. Return None if it is refused."""
        download, listed = self._opened[source]
        assert listed is not None
        index = self._options.index if isinstance(source, Required) else None
        origin = Origin(str(download.location.url), str(index or ""))
        ready = draft_download(download, listed, origin, self._run)
        fetch = download.report(self._options.index)
        return ready and replace(ready, result=replace(ready.result, fetch=fetch))

    def estimate(self, source: Remote) -> ThinResult:
        """Work out, for a dry run, what `draft` would download."""
        download, listed = self._opened[source]
        file, options = download.file, self._run.options
        planned, sizes, kept = file.served.version.size, {}, set()
        if listed:
            sizes = {name: member.size for name, member in listed.wheel.members.items()}
            kept = likely_kept(listed, options)
            if not download.location.given:
                ranges = download.ranges_of(likely_needed(listed, options))
                planned = file.served.received + file.cost(ranges)
        return ThinResult(
            source=download.path,
            size=file.size,
            outputs=(),
            downloads={},
            scratch_bytes=0,
            notices=options.choice.notices,
            installed_before=sum(sizes.values()),
            installed_after=sum(sizes[name] for name in kept),
            leftovers=(),
            size_with_compress=None,
            fetch=download.report(self._options.index, planned),
        )


@contextmanager
def fetching(run: ThinRun, options: FetchOptions) -> Iterator[Fetcher]:
    """Make a `Fetcher`. Its wheels can be read until the block ends."""
    folder = None if run.options.dry_run else run.delivery.out
    with closing(Client()) as client, parts_in(folder, run.lasting) as parts:
        yield Fetcher(run, options, client, parts)
