"""Choose the wheels that the user's names, files or lock stand for, and read their lists."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kpack.commands.thin.fetching.download import Downloads
from kpack.commands.thin.fetching.inputs import Input
from kpack.commands.thin.fetching.locks import Entry, Lock
from kpack.commands.thin.fetching.requirements import Request, place_of
from kpack.commands.thin.fetching.resolver import resolve
from kpack.commands.thin.fetching.split_releases import SplitHost
from kpack.commands.thin.hashes import groups_in
from kpack.commands.thin.sources import Source
from kpack.errors import KpackError
from kpack.io.urls import parse_url

# A list of files takes several round trips, and a lock may have hundreds of wheels.
_LISTED_AT_ONCE = 8

# Gives a wheel the note that an earlier run made of it.
Recognise = Callable[[Input], None]


class Choice(NamedTuple):
    """The wheels of a run.

    Attributes:
        lock: None if they have nothing to do with each other.
        hosts: The hosts of split releases among them.
        order: The names of all inputs, also of those that are not `wheels`, for the report.
    """

    lock: Lock | None
    wheels: list[Input]
    hosts: list[SplitHost]
    order: list[Path]


def choose_separately(sources: Sequence[Source], downloads: Downloads) -> Choice:
    """Find one wheel for each of `sources` that is no path."""
    options, wheels, order = downloads.options, [], []
    request = cache(lambda: Request(options))
    for source in sources:
        if isinstance(source, Path):
            order.append(source)
            continue
        if source.url:
            given = groups_in(parse_url(source.url, "a wheel's URL").fragment)
            entry = Entry({"name": source.name}, "archive", {"url": source.url}, given=given)
        else:
            (entry,) = resolve(request().for_wheels([source]), downloads).chosen
        if options.hashes:
            entry = entry._replace(given=[options.hashes, *entry.given])
        wheels.append(Input(entry, downloads, source.extras))
        order.append(wheels[-1].path)
    if twice := [path for path in order if order.count(path) > 1]:
        raise KpackError(f"two of the inputs are {twice[0]}", "thin only one of them")
    if hosts := _read_lists(wheels, downloads):
        raise hosts[0].refusal(options.index)
    return Choice(None, wheels, [], order)


def choose_together(
    sources: Sequence[Source], local: Collection[Path], recognise: Recognise, downloads: Downloads
) -> Choice:
    """Read the user's lock, or resolve one. A split release in it gets the GPUs' device wheels."""
    options, files = downloads.options, downloads.options.requirements
    sources = [source for source in sources if source not in local]
    is_locked = any(path.suffix.lower() in (".toml", ".lock") for path in files)
    if is_locked and (sources or len(files) > 1 or options.constraints or options.hashes):
        raise KpackError("a lock says all that is installed, so give nothing else beside it")
    request = Request(options)
    lock = (
        Lock.read(files[0], request.python) if is_locked else _resolve(request, sources, downloads)
    )
    wheels, hosts = _examine(lock, recognise, downloads)
    if extras := [host.requirement for host in hosts if host.wanted]:
        request.requirements += extras
        again = None if is_locked or options.no_deps else _resolve_if_possible(request, downloads)
        lock = again or _with_device_wheels(lock, hosts, request, downloads)
        wheels, hosts = _examine(lock, recognise, downloads)
    return Choice(lock, wheels, hosts, [*local, *(wheel.path for wheel in wheels)])


def _resolve(request: Request, sources: Sequence[Source], downloads: Downloads) -> Lock:
    for source in sources:
        if isinstance(source, Path):
            source = request.pin(place_of(str(source), "a wheel"), "", "")
        elif source.url:
            url = parse_url(source.url, "a wheel's URL")
            source = request.pin(url, f"[{','.join(source.extras)}]", url.fragment)
        request.add(source, downloads.options.hashes)
    for path in downloads.options.requirements:
        request.read(path)
    for path in request.files:
        downloads.run.delivery.protect(path)
    return resolve(request, downloads)


def _resolve_if_possible(request: Request, downloads: Downloads) -> Lock | None:
    try:
        return resolve(request, downloads)
    except KpackError as error:
        if error.kind == "network":
            raise
        return None  # The user has pinned the release's other projects, as `pip freeze` does.


def _with_device_wheels(
    lock: Lock, hosts: Sequence[SplitHost], request: Request, downloads: Downloads
) -> Lock:
    """Add the device wheels that `lock` lacks, and change nothing else."""
    for host in hosts:
        if missing := host.requirements_beyond(lock.projects):
            entry = lock.chosen[lock.projects.index(host.project)]
            more = request.for_wheels(missing)
            if more.index is None and "index" in entry.package:
                more.index = place_of(entry.package["index"], "the lock's index")
            lock.add(resolve(more, downloads).chosen, beside=entry)
    return lock


def _examine(
    lock: Lock, recognise: Recognise, downloads: Downloads
) -> tuple[list[Input], list[SplitHost]]:
    """Give a verdict on each wheel of `lock` that an earlier run or its list of files settles."""
    wheels = [Input(entry, downloads) for entry in lock.chosen if entry.is_wheel]
    for wheel in wheels:
        if isinstance(wheel.file.place, Path):
            wheel.hash_all()
    _for_each(wheels, recognise)
    unsettled = [
        wheel
        for wheel in wheels
        if wheel.note.verdict in ("", "split")
        or wheel.needs_whole_file
        or downloads.run.options.local_version  # A label must not break any wheel's pin.
    ]
    hosts = _read_lists(unsettled, downloads)
    split = {project for host in hosts for project in (host.project, *host.projects)}
    for wheel in unsettled:
        if (listing := wheel.listing) and not wheel.note.verdict:
            if wheel.name.project in split or (
                listing.manifest and listing.manifest.role != "thinned"
            ):
                wheel.note.verdict = "split"
            elif not (listing.databases or wheel.possible_binaries()):
                wheel.note.verdict = "plain"
    return wheels, hosts


def _read_lists(wheels: Sequence[Input], downloads: Downloads) -> list[SplitHost]:
    """Read the lists of files, and return the hosts of split releases among `wheels`."""
    _for_each(wheels, Input.read_list)
    run, listed = downloads.run, [wheel.listing.wheel for wheel in wheels if wheel.listing]
    if run.options.local_version:
        for wheel in listed:
            run.pins.add(wheel)
    hosts = (SplitHost(wheel, run.options) for wheel in listed)
    return [host for host in hosts if host.projects]


def _for_each(wheels: Sequence[Input], ask: Callable[[Input], None]) -> None:
    pool = ThreadPoolExecutor(_LISTED_AT_ONCE)
    try:
        list(pool.map(ask, wheels))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
