"""Tell paths, URLs and requirements apart. In doubt it is a path, which stays off the network."""

import os
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from kpack.errors import KpackError
from kpack.io.urls import is_url, parse_url
from kpack.results import StrPath
from kpack.scan.files import LIBRARY_NAME
from kpack.wheels.names import parse_wheel_name
from kpack.wheels.paths import as_paths, wheel_paths

_PATH_LIKE = re.compile(r"[/\\:]|^[.~]|\.(?:whl|zip|tar|gz|exe|txt|toml)\b|^$", re.IGNORECASE)
_NAMED_URL = re.compile(r"([\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*(\w+://.*)")


# A wheel's URL is a requirement too, as in `NAME @ URL`.
Source = Path | Requirement


def parse_sources(given: StrPath | Iterable[StrPath], can_resolve: bool) -> list[Source]:
    """List what `given` names, each once. A folder stands for the wheels in it."""
    listed = [given] if isinstance(given, str | os.PathLike) else list(given)
    parsed = [_parse(source, can_resolve) for source in listed]
    sources: list[Source] = []
    for is_path, group in groupby(parsed, lambda source: isinstance(source, Path)):
        alike = list(group)
        sources += _files(path for path in alike if isinstance(path, Path)) if is_path else alike
    return list(dict.fromkeys(sources))


def _parse(given: StrPath, can_resolve: bool) -> Source:
    if not isinstance(given, str):
        return Path(given)
    if is_url(given):
        return _linked(given, set())
    if named := _NAMED_URL.fullmatch(given.strip()):
        return _linked(named[2], requirement_of(named[1]).extras)
    if _PATH_LIKE.search(given) or LIBRARY_NAME.search(given) or os.path.isfile(given):
        return as_paths(given)[0]
    if can_resolve:
        return requirement_of(given)
    if not os.path.lexists(given):
        advice = "to fetch a project by its name, give its index with --index-url"
        raise KpackError(f"{given}: No such file or directory", advice, kind="system")
    return Path(given)


def _linked(text: str, extras: set[str]) -> Requirement:
    url = parse_url(text, "a wheel's URL")
    if not url.file_name.endswith(".whl"):
        advice = "for an index, name the project, and give this URL with --index-url"
        raise KpackError(f"{url} does not name a wheel", advice)
    requirement = requirement_of(parse_wheel_name(url.file_name).project)
    requirement.url, requirement.extras = text.strip(), extras
    return requirement


def requirement_of(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        message = f"'{text}' is no requirement: {str(error).splitlines()[0]}"
        raise KpackError(message, "write it like torch or torch==2.9.0, or give a path") from None


def _files(given: Iterable[StrPath]) -> list[Path]:
    paths = as_paths(given)
    try:
        return wheel_paths(paths)
    except KpackError as error:
        raise KpackError(*error.lines, "to thin a folder in place, use --tree") from None
