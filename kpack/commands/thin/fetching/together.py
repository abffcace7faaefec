"""Resolve requirements or read a lock, thin the wheels with GPU code, and write a new lock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from kpack.commands.thin.fetching.fetcher import Fetcher
from kpack.commands.thin.fetching.folder import Folder
from kpack.commands.thin.fetching.foresight import Cost, cost_of, estimate, forecast, review
from kpack.commands.thin.fetching.inputs import Input
from kpack.commands.thin.fetching.locked import Locked
from kpack.commands.thin.fetching.locks import Entry, Lock
from kpack.commands.thin.fetching.requirements import Request, place_of
from kpack.commands.thin.fetching.split_releases import SplitHost
from kpack.commands.thin.hashes import Digest
from kpack.commands.thin.results import FetchResult
from kpack.commands.thin.sources import Linked, Source
from kpack.commands.thin.writing import Drafts, deliver
from kpack.diagnostics.notices import about, notice
from kpack.errors import KpackError
from kpack.scan.coverage import gpus_with_code
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_invalid_targets
from kpack.sizes import some_of
from kpack.thinning.results import ThinResult
from kpack.wheels.reader import Wheel


@dataclass
class _Choice:
    """A lock, and what the chosen Python takes from it.

    Attributes:
        hosts: The hosts of split releases among `wheels`.
    """

    lock: Lock
    entries: list[Entry]
    wheels: list[Locked]
    hosts: list[SplitHost]


def thin_together(sources: Sequence[Source], local: Drafts, fetcher: Fetcher) -> FetchResult:
    """Thin what `sources` and the requirements files need. `local` has the other inputs."""
    run, options = fetcher.run, fetcher.run.options
    folder = Folder(run, fetcher.options.registry_files)
    fetcher.downloads.known_metadata.update(folder.known_metadata)
    choice = _choose(sources, folder, fetcher)
    candidates = [locked for locked in choice.wheels if locked.may_need_thinning]
    costs = _look_ahead(choice, candidates, fetcher)

    drafts, originals, estimates = dict(local), {}, []
    for locked in candidates:
        wheel = locked.wheel
        if options.dry_run and wheel.download:
            estimates.append(estimate(wheel, costs[wheel], options))
        elif ready := wheel.draft(run, partial(_is_wanted, locked, fetcher)):
            assert wheel.listing is not None
            drafts[wheel.path], originals[wheel.path] = ready, wheel.listing.wheel
    current = [locked.earlier_result(run) for locked in choice.wheels if locked.is_up_to_date]
    if not (drafts or current or estimates or choice.hosts):
        message = "no wheel in the result has code for your GPUs; is it the index for ROCm?"
        fetcher.refuse_or_warn([notice("unchanged", message)])
    staying = [locked for locked in choice.wheels if locked.wheel.path not in drafts]
    with options.resources.workers() as workers:
        for locked in staying:
            if locked.needs_whole_file and not options.dry_run:
                locked.wheel.hash_all(workers)

    def write_lock(results: Mapping[Path, ThinResult]) -> None:
        if not options.dry_run:
            folder.write(choice.lock, choice.entries, choice.wheels, results, fetcher.python)

    results = deliver(drafts, originals, run, current, write_lock)
    return FetchResult(
        (*results.values(), *estimates),
        options.dry_run,
        options.verify and not options.dry_run,
        fetched_bytes=fetcher.downloads.received,
        lock=folder.finish(choice.entries, choice.wheels, choice.hosts),
        forecast=forecast(costs, _doubts(candidates)) if options.dry_run else None,
        notices=tuple(fetcher.notices),
    )


def _choose(sources: Sequence[Source], folder: Folder, fetcher: Fetcher) -> _Choice:
    """Find the lock. Where it has a split release, add the extras for the GPUs."""
    options, files = fetcher.options, fetcher.options.requirements
    if any(path.suffix.lower() in (".toml", ".lock") for path in files):
        if sources or len(files) > 1 or options.constraints or options.hashes:
            raise KpackError("a lock says all that is installed, so give nothing else beside it")
        choice = _select(Lock.read(files[0]), None, folder, fetcher)
        return _with_device_wheels(choice, None, folder, fetcher)
    request = _request(sources, fetcher)
    choice = _select(fetcher.resolve(request), request.hashes, folder, fetcher)
    if options.no_deps:
        return _with_device_wheels(choice, request, folder, fetcher)
    if extras := [host.requirement for host in choice.hosts if host.wanted]:
        request.requirements += extras
        try:
            lock = fetcher.resolve(request)
        except KpackError as error:
            if error.kind == "network":
                raise
            # The user has pinned the release's other projects, as `pip freeze` does.
            return _with_device_wheels(choice, request, folder, fetcher)
        return _select(lock, request.hashes, folder, fetcher)
    return choice


def _request(sources: Sequence[Source], fetcher: Fetcher) -> Request:
    request = fetcher.request()
    for source in sources:
        if isinstance(source, Linked):
            extras = f"[{','.join(source.extras)}]"
            source = request.pin(source.url, extras, source.url.fragment)
        elif isinstance(source, Path):
            source = request.pin(place_of(str(source), "a wheel"), "", "")
        request.add(source, fetcher.options.hashes, is_constraint=False)
    for path in fetcher.options.requirements:
        request.read(path)
    for path in request.files:
        fetcher.run.delivery.protect(path)
    return request


def _select(
    lock: Lock,
    hashes: Mapping[str, Sequence[Sequence[Digest]]] | None,
    folder: Folder,
    fetcher: Fetcher,
) -> _Choice:
    """Select from `lock`, and list the wheels. Without the user's `hashes`, the lock is theirs."""
    entries, wheels = lock.select(fetcher.python), []
    for entry in entries:
        if hashes is not None:
            given = hashes.get(entry.package["name"], ())
            lock.drop_unproven(entry, given)
        else:
            given = (
                [[digest] for digest in entry.digests] if entry.is_wheel and entry.hashes else ()
            )
        if entry.is_wheel:
            wheels.append(Locked(entry, fetcher.input_for(entry, given)))
    fetcher.connect(locked.wheel for locked in wheels if not locked.wheel.listed)
    for locked in wheels:
        folder.recognise(locked)
    fetcher.open(locked.wheel for locked in wheels if locked.must_be_listed(fetcher.run.options))
    hosts = []
    for locked in wheels:
        if listing := locked.wheel.listing:
            locked.is_split = bool(listing.manifest and listing.manifest.role != "thinned")
            if (host := SplitHost(listing.wheel, fetcher.run.options)).projects:
                hosts.append(host)
    split = {project for host in hosts for project in (host.project, *host.projects)}
    for locked in wheels:
        locked.is_split |= locked.wheel.name.project in split
    return _Choice(lock, entries, wheels, hosts)


def _with_device_wheels(
    choice: _Choice, request: Request | None, folder: Folder, fetcher: Fetcher
) -> _Choice:
    """Add the device wheels that no resolver has added: to the user's lock, or under --no-deps."""
    packages = {entry.package["name"]: entry.package for entry in choice.entries}
    added = []
    for host in choice.hosts:
        if not (missing := host.requirements_beyond(set(packages))):
            continue
        places, package = request or fetcher.request(), packages[host.project]
        more = replace(places, requirements=[], flags=[], no_deps=True)
        if more.index is None and "index" in package:
            more.index = place_of(package["index"], "the lock's index")
        for requirement in missing:
            more.add(Requirement(f"{requirement.name}{requirement.specifier}"), (), False)
        lock = fetcher.resolve(more)
        for entry in lock.select(fetcher.python):
            lock.drop_unproven(entry, ())
            marker = f"sys_platform == '{fetcher.python.environment['sys_platform']}'"
            if "marker" in package:
                marker += f" and ({package['marker']})"
            added.append(entry.package | {"marker": marker})
    if not added:
        return choice
    choice.lock.table["packages"] += added
    return _select(choice.lock, request.hashes if request else None, folder, fetcher)


def _look_ahead(
    choice: _Choice, candidates: Sequence[Locked], fetcher: Fetcher
) -> dict[Input, Cost]:
    """Refuse what the lists of files show to be hopeless, and work out what the rest takes."""
    run, notices, costs = fetcher.run, [], {}
    for host in choice.hosts:
        if host.lacking:
            notices.append(notice("lacks-gpu", f"{host.project}: {'; '.join(host.lack())}"))
    for locked in choice.wheels:
        wheel = locked.wheel
        if locked in candidates:
            notices += review(wheel, run)
            costs[wheel] = cost_of(wheel, run.options)
        elif locked.needs_whole_file and wheel.download:
            costs[wheel] = Cost(wheel.download.file.cost([range(wheel.content.size)]))
    fetcher.refuse_or_warn(notices)
    fetcher.before_download(costs)
    return costs


def _is_wanted(locked: Locked, fetcher: Fetcher, read: Inventory[Wheel]) -> bool:
    """Whether to thin a wheel, of which at least the libraries have been `read`."""
    if not read.has_gpu_code:
        return False
    refuse_invalid_targets(read)
    if not fetcher.run.serving.serves(read):
        keys, others = fetcher.run.options.choice.keys, gpus_with_code(read)
        message = f"it has no code for {', '.join(keys)}, only for {', '.join(others)}"
        message += ", so it would stay in the lock as it is"
        fetcher.refuse_or_warn(about(read.name, [notice("lacks-gpu", message)]))
        locked.lacks_gpus = True
    return not locked.lacks_gpus


def _doubts(candidates: Sequence[Locked]) -> list[str]:
    names = []
    for wheel in (locked.wheel for locked in candidates):
        if wheel.download and wheel.listing and not wheel.listing.databases:
            names.append(wheel.name.project)
    return [f"whether there is GPU code in {some_of(names)}"] if names else []
