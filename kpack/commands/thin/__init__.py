"""`thin`: keep only some GPUs' code, in wheels on a disk or a server, or in single binaries."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from kpack.commands.thin.hashes import Digest, parse_digest, refuse_other_hash
from kpack.commands.thin.libraries import draft_libraries, is_library
from kpack.commands.thin.run import FetchOptions, ThinRun
from kpack.commands.thin.sources import Remote, Source, parse_sources
from kpack.commands.thin.wheels import draft_wheels
from kpack.commands.thin.writing import Drafts, deliver
from kpack.diagnostics.gate import Gate
from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles
from kpack.io.data import FileAt
from kpack.io.session import Resources
from kpack.io.urls import parse_url
from kpack.output.delivery import Delivery
from kpack.results import Effort, Progress, Result, StrPath
from kpack.thinning.options import ThinOptions, thin_options
from kpack.thinning.results import ThinResult


@os_errors_explained()
def thin(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    gpus: TargetList,
    effort: Effort = "default",
    verify: bool = False,
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
    compress: bool = False,
    strict: bool = False,
    allow: Iterable[str] = (),
    local_version: bool = False,
    index_url: str | None = None,
    python: StrPath | None = None,
    hashes: Iterable[str] = (),
    exact: bool = False,
) -> Result:
    """Write each fat wheel or binary to the folder `out`, with only the code that `gpus` need.

    Each entry of the result's `wheels` is a `ThinResult`.

    Args:
        wheels: Wheels, folders of wheels, single binaries, URLs of wheels or, with `index_url`,
            requirements. A `Path` is always a path.
        out: The output folder. A dry run needs none.
        gpus: Targets, groups or product names; `auto`, for this machine's GPUs; or, with
            `compress`, `all`.
        effort: How hard to compress: `fast`, `default` or `small`.
        verify: Check each output against its input before it is kept.
        dry_run: Work out the result, but write nothing. Of a wheel on a server, work out only
            how much would be downloaded.
        registry: TOML files that add GPUs and database rules.
        jobs: The most threads to use. By default, one for each core.
        tmp_dir: Where scratch files go.
        progress: Called with the current step's name, its bytes done and its total bytes.
        compress: Write compressed bundles, which need ROCm 6.2 or later.
        strict: Fail on a warning that an output may not run, or is not worth having.
        allow: The kinds of warning to accept that would otherwise stop the run.
        local_version: Add the GPUs to each thinned wheel's version, as in `2.9+gfx11`.
        index_url: The package index on which to find requirements.
        python: The Python to choose wheels for: a program, an environment, or a version like
            `3.12`. By default, the active environment's.
        hashes: Hashes like `sha256:HEX`. Each input must have one, so it is downloaded whole.
        exact: Keep only the GPUs' own code, and not that of their usual overrides.
    """
    options = thin_options(
        gpus=gpus,
        registry=registry,
        resources=Resources(jobs, tmp_dir, progress),
        gate=Gate(strict, allow),
        effort=effort,
        compress=compress,
        verify=verify,
        dry_run=dry_run,
        in_place=False,
        exact=exact,
        local_version=local_version,
    )
    fetch_options = FetchOptions(
        index=None if index_url is None else parse_url(index_url, "the index's URL"),
        python=python,
        hashes=tuple(map(parse_digest, [hashes] if isinstance(hashes, str) else hashes)),
    )
    sources = parse_sources(wheels, fetch_options.index)
    paths = [one for one in sources if isinstance(one, Path)]
    remote = [one for one in sources if not isinstance(one, Path)]
    delivery = Delivery(out, paths, dry_run)
    _refuse_other_hashes(paths, fetch_options.hashes, options)

    with options.resources.scratch() as lasting:
        lasting.has_one_input = len(sources) == 1
        run = ThinRun(options, delivery, lasting)
        thinned = _draft_files(paths, run)
        if remote:
            results = _fetch_and_deliver(remote, thinned, run, fetch_options)
        else:
            results = deliver(thinned, {}, run)
    is_verified = verify and not (remote and dry_run)
    return Result(tuple(results[source] for source in sources), dry_run, is_verified)


def _refuse_other_hashes(
    paths: Sequence[Path], hashes: Sequence[Digest], options: ThinOptions
) -> None:
    for path in paths if hashes else ():
        if path.is_dir():
            raise KpackError(f"{path} is a folder, so it has no hash to check")
        with options.resources.workers() as workers:
            refuse_other_hash(FileAt(path), path.name, hashes, "the given", workers)


def _draft_files(paths: Sequence[Path], run: ThinRun) -> Drafts:
    libraries = dict.fromkeys(filter(is_library, paths))
    archives = [path for path in paths if path not in libraries]
    thinned = [*draft_wheels(archives, run), *draft_libraries(list(libraries), run)]
    run.refusals.raise_if_any()
    return {one.result.source: one for one in thinned}


def _fetch_and_deliver(
    remote: Sequence[Remote], thinned: Drafts, run: ThinRun, options: FetchOptions
) -> dict[Source, ThinResult]:
    """Thin the wheels `remote`, and write them together with those already `thinned`."""
    # Imported here, so that only fetching pays for the libraries that it needs.
    from kpack.commands.thin.fetching import fetching

    with fetching(run, options) as fetcher:
        # Find every wheel first, so that a mistyped name does not wait for a long download.
        for source in remote:
            fetcher.open(source)
        run.refusals.raise_if_any()
        if run.options.dry_run:
            return deliver(thinned, {}, run) | {one: fetcher.estimate(one) for one in remote}
        for source in remote:
            if ready := fetcher.draft(source):
                thinned = {**thinned, source: ready}
            run.refusals.raise_if_any()
        return deliver(thinned, {one: fetcher.original(one) for one in remote}, run)
