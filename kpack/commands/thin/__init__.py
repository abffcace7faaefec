"""`thin`: keep only some GPUs' code, in wheels on a disk or a server, or in single binaries."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Unpack

from kpack.commands.thin.hashes import Digest, checked_hashes, parse_digest
from kpack.commands.thin.libraries import draft_libraries, is_library
from kpack.commands.thin.run import FetchOptions, ThinRun
from kpack.commands.thin.sources import parse_sources
from kpack.commands.thin.wheels import draft_wheels
from kpack.commands.thin.writing import Drafts, deliver
from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.lists import TargetList
from kpack.io.data import FileAt
from kpack.io.urls import parse_url
from kpack.output.delivery import Delivery
from kpack.results import Result, StrPath
from kpack.thinning.options import ThinKeywords, ThinOptions
from kpack.wheels.paths import as_path


@os_errors_explained()
def thin(
    wheels: StrPath | Iterable[StrPath] = (),
    out: StrPath | None = None,
    *,
    gpus: TargetList,
    local_version: bool = False,
    index_url: str | None = None,
    python: StrPath | None = None,
    hashes: Iterable[str] = (),
    requirements: StrPath | Iterable[StrPath] = (),
    constraints: StrPath | Iterable[StrPath] = (),
    extra_index_urls: Iterable[str] = (),
    find_links: StrPath | Iterable[StrPath] = (),
    no_index: bool = False,
    no_deps: bool = False,
    pre: bool = False,
    platform: str | None = None,
    trust_server: bool = False,
    timeout: float | None = None,
    announce: Callable[[str], None] | None = None,
    **keywords: Unpack[ThinKeywords],
) -> Result:
    """Write each fat wheel or binary to the folder `out`, with only the code that `gpus` need.

    Each entry of the result's `wheels` is a `ThinResult`. With an index, links or requirements
    files, the wheels are resolved together with their dependencies, and `out` also gets a lock.
    The result of any run that fetches is a `FetchResult`.

    Args:
        wheels: Wheels, folders of wheels, single binaries, URLs of wheels or, with an index or
            links, requirements. A `Path` is always a path.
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
        requirements: Requirements files, or one lock in the format of PEP 751.
        constraints: Requirements files that limit versions, but add no project.
        extra_index_urls: More indexes. As with pip, the best version on any index is chosen.
        find_links: Pages of links to wheels, or folders of wheels.
        no_index: Look only at `find_links`.
        no_deps: Leave out the dependencies. Without `requirements`, also write no lock.
        pre: Accept pre-releases.
        platform: Choose for another machine: a tag like `manylinux_2_28_x86_64` or `win_amd64`.
        trust_server: Download only what is kept, though that leaves the user's hashes unchecked.
        timeout: The seconds of silence after which a request is made again. By default, 20.
        announce: Called before the download, with a sentence if hashes make it larger.
    """
    options = ThinOptions(gpus, keywords, in_place=False, local_version=local_version)
    fetching = FetchOptions(
        index=None if index_url is None else parse_url(index_url, "the index's URL"),
        extra_indexes=tuple(parse_url(url, "an index's URL") for url in _texts(extra_index_urls)),
        find_links=_texts(find_links),
        no_index=no_index,
        requirements=tuple(map(as_path, _texts(requirements))),
        constraints=tuple(map(as_path, _texts(constraints))),
        no_deps=no_deps,
        pre=pre,
        python=python,
        platform=platform,
        hashes=tuple(map(parse_digest, _texts(hashes))),
        trust_server=trust_server,
        timeout=timeout,
        announce=announce,
    )
    sources = parse_sources(wheels, fetching.can_resolve)
    if not (sources or fetching.requirements):
        raise KpackError("no wheel was given")
    if (fetching.constraints or no_index or pre or platform) and not fetching.can_resolve:
        raise KpackError(
            "nothing is resolved without --index-url, --find-links or -r", kind="usage"
        )
    paths = [source for source in sources if isinstance(source, Path)]
    delivery = Delivery(out, [*paths, *fetching.requirements], options.dry_run)
    if fetching.writes_lock:
        paths = [path for path in paths if path.suffix != ".whl"]  # The resolver gets the wheels.
    _refuse_other_hashes(paths, fetching.hashes, options)

    with options.resources.scratch() as lasting:
        lasting.has_one_input = len(sources) == 1 and not fetching.writes_lock
        run = ThinRun(options, delivery, lasting)
        drafts = _draft_files(paths, run)
        if len(paths) < len(sources) or fetching.requirements:
            # Imported here, so that only fetching pays for the libraries that it needs.
            from kpack.commands.thin.fetching import fetch

            return fetch(sources, drafts, run, fetching)
        results = deliver(drafts, {}, run)
    return Result(tuple(results[path] for path in paths), options.dry_run, options.verify)


def _texts(given: StrPath | Iterable[StrPath]) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return tuple(os.fspath(text) for text in listed)


def _refuse_other_hashes(
    paths: Sequence[Path], hashes: Sequence[Digest], options: ThinOptions
) -> None:
    if not hashes:
        return
    for path in paths:
        if path.is_dir():
            raise KpackError(f"{path} is a folder, so it has no hash to check")
        with options.resources.workers() as workers:
            checked_hashes(FileAt(path), path.name, [hashes], "the given", workers)


def _draft_files(paths: Sequence[Path], run: ThinRun) -> Drafts:
    libraries = dict.fromkeys(filter(is_library, paths))
    archives = [path for path in paths if path not in libraries]
    thinned = [*draft_wheels(archives, run), *draft_libraries(list(libraries), run)]
    run.refusals.raise_if_any()
    return {ready.result.source: ready for ready in thinned}
