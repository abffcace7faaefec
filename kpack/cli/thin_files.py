"""The report of `kpack thin -o`: what was fetched, and how to install the result."""

import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import kpack
from kpack.cli.reports import closing_lines
from kpack.cli.thin_report import file_lines, last_lines
from kpack.io.urls import Url, parse_url
from kpack.sizes import counted, format_size

_CHECKS = {
    "given-hash": "the whole wheel has the hash that you gave",
    "index-hash": "the whole wheel has the hash that the index gives",
    "members": "each downloaded file's CRC and its hash in RECORD, but no hash of the whole wheel",
}


def report_lines(result: kpack.Result, options: Namespace) -> Iterator[str]:
    wheels = [wheel for wheel in result.wheels if isinstance(wheel, kpack.ThinResult)]
    fetched = result if isinstance(result, kpack.FetchResult) else None
    lock = fetched.lock if fetched else None
    for wheel in wheels:
        if not wheel.outputs:
            yield from _planned_lines(wheel, show_url=options.verbose or not lock)
        elif lock and wheel.outputs[0].path in lock.up_to_date:
            yield f"{wheel.outputs[0].path.name}: up to date"
        else:
            yield from file_lines(wheel, _fetch_lines(wheel), options.verbose)
    if fetched:
        yield from _summary_lines(fetched)
    yield from closing_lines(result)
    if not result.dry_run:
        thinned = [wheel for wheel in wheels if wheel.outputs[0].path.suffix == ".whl"]
        index = parse_url(options.index_url, "the index's URL") if options.index_url else None
        yield from _lock_lines(lock, options.no_deps) if lock else _install_lines(thinned, index)
        if thinned and not options.local_version:
            yield "If the same version is installed, fat or for other GPUs, that would stay. Then:"
            files = _words((wheel.outputs[0].path for wheel in thinned), "WHEEL...")
            yield f"  pip install --force-reinstall --no-deps {files}"
        if index and index.login:
            yield "The index's login is left out. pip reads it from ~/.netrc, or asks."
    yield from last_lines(wheels)


def _planned_lines(wheel: "kpack.ThinResult", show_url: bool) -> Iterator[str]:
    assert wheel.fetch is not None
    if wheel.fetch.planned_bytes is None:
        yield f"{wheel.source.name}: would download all of it; the server does not tell its size"
    else:
        yield f"{wheel.source.name}: would download {_share(wheel.fetch.planned_bytes, wheel.size)}"
    if show_url:
        yield f"  from:    {wheel.fetch.url}"


def _fetch_lines(wheel: "kpack.ThinResult") -> Iterator[str]:
    fetch, size = wheel.fetch, wheel.size
    if fetch is None:
        return
    line = f"  fetched: {_share(fetch.fetched_bytes, size)} in {counted(fetch.requests, 'request')}"
    if fetch.reused_bytes:
        line += f", after {format_size(fetch.reused_bytes)} in an earlier run"
    yield line
    yield f"  checked: {_CHECKS[fetch.checked]}"
    if fetch.unrecorded_files:
        yield f"           RECORD has no hash for {counted(fetch.unrecorded_files, 'file')}"


def _share(part: int, whole: int) -> str:
    return f"{format_size(part)} of {format_size(whole)} ({part / max(whole, 1):.0%})"


def _summary_lines(result: "kpack.FetchResult") -> Iterator[str]:
    if lock := result.lock:
        for extra in lock.extras:
            yield f"{extra}: split by its publisher, so it is not thinned"
        yield from (f"Removed {path}, which is replaced." for path in lock.removed)
        yield from (f"{path} is no longer in the lock." for path in lock.unlisted)
        packages, size = counted(len(lock.packages), "package"), format_size(result.fetched_bytes)
        yield f"{lock.pylock}: {packages}; {size} of their wheels fetched"
    if forecast := result.forecast:
        least, most = map(format_size, (forecast.least_disk_bytes, forecast.most_disk_bytes))
        yield f"Download: up to {format_size(forecast.download_bytes)} more"
        yield f"Peak disk space: from {least} to about {most}"
        yield from (f"Not yet known: {phrase}" for phrase in forecast.unknown)


def _lock_lines(lock: "kpack.LockFiles", no_deps: bool) -> Iterator[str]:
    pylock = f"{'--no-deps ' * no_deps}-r {_words([lock.pylock], 'LOCK')}"
    if lock.is_hashed:
        yield from ("To install, with pip or with uv pip:", f"  pip install {pylock}")
        yield "With a pip before 26.1:"
    else:
        # pip wants a hash for all of a lock's packages, or for none.
        yield from ("To install:", f"  uv pip install {pylock}", "Or, with pip:")
    yield f"  pip install --no-deps -r {_words([lock.requirements], 'FILE')}"


def _install_lines(wheels: Sequence["kpack.ThinResult"], index: Url | None) -> Iterator[str]:
    names = []
    for wheel in wheels:
        extras = ",".join(wheel.fetch.extras) if wheel.fetch else ""
        names.append(f"{wheel.outputs[0].path}[{extras}]" if extras else wheel.outputs[0].path)
    if names:
        option = f" --index-url {_words([str(index)], 'URL')}" if index else ""
        yield from ("To install:", f"  pip install {_words(names, 'WHEEL...')}{option}")


def _words(texts: Iterable[Path | str], stand_in: str) -> str:
    words = [_quoted(str(text)) for text in texts]
    return " ".join(words) if all(words) else stand_in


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
