"""Fetch and thin wheels that have nothing to do with each other: no dependencies, and no lock."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kpack.commands.thin.fetching.fetcher import Fetcher
from kpack.commands.thin.fetching.foresight import cost_of, estimate, forecast, review
from kpack.commands.thin.fetching.inputs import Input
from kpack.commands.thin.fetching.resolver import ONLY_WHEELS
from kpack.commands.thin.fetching.split_releases import SplitHost
from kpack.commands.thin.results import FetchResult
from kpack.commands.thin.sources import Linked, Remote, Source
from kpack.commands.thin.writing import Drafts, deliver
from kpack.errors import KpackError


def thin_separately(sources: Sequence[Source], local: Drafts, fetcher: Fetcher) -> FetchResult:
    """Thin the remote `sources`, and write them together with the drafts of the `local` ones."""
    run, options = fetcher.run, fetcher.run.options
    # Every wheel is found first, so that a mistyped name does not wait for a long download.
    inputs = {source: _find(source, fetcher) for source in sources if not isinstance(source, Path)}
    fetcher.open(inputs.values())
    notices = []
    for wheel in inputs.values():
        if wheel.listing and (host := SplitHost(wheel.listing.wheel, options)).projects:
            raise host.refusal(fetcher.options.index)
        notices += review(wheel, run)
    fetcher.refuse_or_warn(notices)
    costs = {wheel: cost_of(wheel, options) for wheel in inputs.values()}
    fetcher.before_download(costs)

    drafts, originals = dict(local), {}
    if not options.dry_run:
        for wheel in inputs.values():
            assert wheel.listing is not None
            if wheel.path in drafts:
                raise KpackError(f"two of the inputs are {wheel.path}", "thin only one of them")
            if ready := wheel.draft(run):
                drafts[wheel.path], originals[wheel.path] = ready, wheel.listing.wheel
    results = deliver(drafts, originals, run)
    if options.dry_run:
        results |= {wheel.path: estimate(wheel, cost, options) for wheel, cost in costs.items()}
    paths = [source if isinstance(source, Path) else inputs[source].path for source in sources]
    return FetchResult(
        tuple(results[path] for path in paths),
        options.dry_run,
        options.verify and not options.dry_run,
        fetched_bytes=fetcher.downloads.received,
        lock=None,
        forecast=forecast(costs, ()) if options.dry_run else None,
        notices=tuple(fetcher.notices),
    )


def _find(source: Remote, fetcher: Fetcher) -> Input:
    options = fetcher.options
    given = [options.hashes] if options.hashes else []
    if isinstance(source, Linked):
        groups = [*given, *([digest] for digest in source.digests)]
        return Input(source.url, groups, extras=source.extras, is_trusted=options.trust_server)
    request = fetcher.request()
    request.flags.append(ONLY_WHEELS)
    request.add(source, (), is_constraint=False)
    (entry,) = fetcher.resolve(request).select(fetcher.python)
    groups = [*given, *request.hashes[entry.package["name"]]]
    return replace(fetcher.input_for(entry, groups), extras=tuple(sorted(source.extras)))
