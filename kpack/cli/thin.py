"""`kpack thin`."""

import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

import kpack
from kpack.cli.options import (
    GPUS_HELP,
    AddParser,
    add_output,
    add_strict,
    add_verify,
    command,
    path,
)
from kpack.cli.reports import closing_lines, warn_of
from kpack.cli.terminal import progress_bar, report
from kpack.cli.thin_in_place import thin_environment, thin_tree
from kpack.cli.thin_report import file_lines, last_lines
from kpack.io.urls import parse_url
from kpack.sizes import counted, format_size

_SOURCE_HELP = "a wheel, its URL, a folder of wheels, a library or, with --index-url, a requirement"
_CHECKS = {
    "given-hash": "the whole wheel has the hash that you gave",
    "index-hash": "the whole wheel has the hash that the index gives",
    "members": "each downloaded file's CRC and its hash in RECORD, but no hash of the whole wheel",
}


def register(add_parser: AddParser) -> None:
    summary = "keep only your GPUs' code, in wheels, libraries, an environment or any folder"
    thin = command(add_parser, "thin", _thin, summary)
    add = thin.add_argument
    add("wheels", nargs="*", type=path, metavar="SOURCE", help=_SOURCE_HELP)
    add("--env", type=path, metavar="DIR", help="thin this virtual or conda environment in place")
    add("--tree", type=path, metavar="DIR", help="thin everything below this folder in place")
    add(
        "--gpus",
        action="append",
        required=True,
        metavar="LIST",
        help=f"{GPUS_HELP}; or all, with --compress",
    )
    add("--exact", action="store_true", help="do not keep the code of the GPUs' usual overrides")
    add("--compress", action="store_true", help="write compressed bundles, for ROCm 6.2 and later")
    add("--local-version", action="store_true", help="label each wheel with its GPUs: 2.9+gfx11")
    add = thin.add_argument_group("fetching").add_argument
    add("-i", "--index-url", metavar="URL", help="find requirements, such as torch, on this index")
    add("--python", type=path, help="choose wheels for this Python, environment or version")
    add(
        "--hash",
        action="append",
        default=[],
        metavar="sha256:HEX",
        help="download all of a wheel, and check this hash; may be repeated",
    )
    add_output(thin)
    add_verify(thin)
    add_strict(thin)


def _thin(options: Namespace) -> int:
    if options.env is None and options.tree is None:
        if not options.wheels or (options.out is None and not options.dry_run):
            options.parser.error("give wheels or libraries and -o DIR, or --env DIR, or --tree DIR")
        _thin_files(options)
    elif options.env and options.tree:
        options.parser.error("give either --env or --tree")
    elif options.wheels or options.out or options.local_version:
        options.parser.error("--env and --tree take no wheels, -o or --local-version")
    elif options.index_url or options.python or options.hash:
        options.parser.error("--env and --tree take no --index-url, --python or --hash")
    elif options.env:
        thin_environment(options)
    else:
        thin_tree(options)
    return 0


def _thin_files(options: Namespace) -> None:
    with progress_bar(options) as progress:
        result = kpack.thin(
            options.wheels,
            options.out,
            gpus=options.gpus,
            effort=options.effort,
            verify=options.verify,
            dry_run=options.dry_run,
            registry=options.registry,
            jobs=options.jobs,
            tmp_dir=options.tmp_dir,
            progress=progress,
            compress=options.compress,
            strict=options.strict,
            allow=options.allow,
            local_version=options.local_version,
            index_url=options.index_url,
            python=options.python,
            hashes=options.hash,
            exact=options.exact,
        )
    warn_of(result, options)
    lines: list[str] = []
    wheels, index_url = [], None
    for one in result.wheels:
        assert isinstance(one, kpack.ThinResult)
        if not one.outputs:
            lines += _planned_lines(one)
            continue
        lines += file_lines(one, _fetch_lines(one), options.verbose)
        (output,) = one.outputs
        if output.path.suffix == ".whl":
            extras = f"[{','.join(one.fetch.extras)}]" if one.fetch and one.fetch.extras else ""
            wheels.append(f"{output.path}{extras}")
        if one.fetch:
            index_url = one.fetch.index_url
    lines += closing_lines(result)
    if wheels and not result.dry_run:
        lines += _install_lines(wheels, index_url, options.local_version)
        if index_url and parse_url(options.index_url, "the index's URL").login:
            lines.append(
                "The index's login is left out above. pip reads it from ~/.netrc, or asks."
            )
    thinned = [one for one in result.wheels if isinstance(one, kpack.ThinResult)]
    report(result, [*lines, *last_lines(thinned)], options)


def _planned_lines(one: "kpack.ThinResult") -> Iterator[str]:
    assert one.fetch is not None
    if one.fetch.planned_bytes is None:
        yield f"{one.source.name}: would download all of it; the server does not tell its size"
    else:
        yield f"{one.source.name}: would download {_share(one.fetch.planned_bytes, one.size)}"
    yield f"  from:    {one.fetch.url}"


def _fetch_lines(one: "kpack.ThinResult") -> Iterator[str]:
    fetch, size = one.fetch, one.size
    if fetch is None:
        return
    earlier = (
        f", after {format_size(fetch.reused_bytes)} in an earlier run" if fetch.reused_bytes else ""
    )
    requests = counted(fetch.requests, "request")
    yield f"  fetched: {_share(fetch.fetched_bytes, size)} in {requests}{earlier}"
    yield f"  checked: {_CHECKS[fetch.checked]}"
    if fetch.unrecorded_files:
        yield f"           RECORD has no hash for {counted(fetch.unrecorded_files, 'file')}"


def _share(part: int, whole: int) -> str:
    return f"{format_size(part)} of {format_size(whole)} ({part / max(whole, 1):.0%})"


def _install_lines(wheels: Sequence[str], index_url: str | None, is_labelled: bool) -> list[str]:
    words = [_quoted(wheel) for wheel in wheels]
    files = " ".join(words) if all(words) else "WHEEL..."
    index = f" --index-url {_quoted(index_url) or 'URL'}" if index_url else ""
    lines = ["To install:", f"  pip install {files}{index}"]
    if is_labelled:
        return lines
    return [
        *lines,
        "If the fat wheel is installed, pip would keep it, as the version is the same. Then:",
        f"  pip install --force-reinstall --no-deps {files}",
    ]


def _quoted(text: str) -> str:
    """Quote `text` as one shell word. Return "" if it cannot be quoted and printed safely."""
    if text.startswith("-"):
        text = f"./{text}"
    if not text.isprintable():
        return ""
    if sys.platform == "win32":
        # cmd or PowerShell interprets each of these characters, even between quotes.
        return "" if re.search('[%!$`"\u201c-\u201e]', text) else f'"{text}"'
    return shlex.quote(text)
