"""What the user asks the resolver for, from the command line and from pip's requirements files."""

import argparse
import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import NoReturn
from urllib.parse import urldefrag

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kpack import limits
from kpack.commands.thin.fetching.interpreter import find_python
from kpack.commands.thin.hashes import Digest, groups_in, parse_digest
from kpack.commands.thin.run import FetchOptions
from kpack.commands.thin.sources import requirement_of
from kpack.errors import KpackError, located
from kpack.io.urls import is_url
from kpack.wheels.index import IndexFile, Place, parse_place
from kpack.wheels.names import parse_wheel_name

ONLY_WHEELS = "--only-binary=:all:"
_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_FIRST_OPTION = re.compile(r"(?:^|\s)(?=-)")
_NAME_AND_URL = re.compile(r"(?:([\w.-]+)\s*(\[[^\]]*\])?\s*@\s*)?(.+?)(\[[^\]]*\])?")
_PATH_OR_URL = re.compile(r"[^;]*[/\\]|[.]|[^;@]*\.(?:whl|zip|tar\.gz)\b")


class Request:
    """Requirements for a Python, and where to look for them. It starts with none.

    Attributes:
        requirements: Lines for the resolver.
        pinned: The wheels that were named by a URL or a path, by project.
        hashes: The user's hashes, by project, or under "" for archives that have no name. The
            chosen file must have one of each group.
        flags: Options that the resolver takes as they are.
        files: The files that were read.
    """

    def __init__(self, options: FetchOptions) -> None:
        self.python = find_python(options.python, options.platform)
        self.index: Place | None = options.index
        self.extra_indexes: list[Place] = list(options.extra_indexes)
        self.find_links = [place_of(link, "--find-links") for link in options.find_links]
        self.no_index, self.no_deps, self.pre = options.no_index, options.no_deps, options.pre
        self.requirements: list[str] = []
        self.constraints: list[str] = []
        self.pinned: dict[str, IndexFile] = {}
        self.hashes: dict[str, list[Sequence[Digest]]] = defaultdict(list)
        self.flags: list[str] = []
        self.files: list[Path] = []
        for path in options.constraints:
            self.read(path, is_constraint=True)

    def for_wheels(self, requirements: Iterable[Requirement]) -> "Request":
        """Return a request to the same places for just these wheels, without dependencies."""
        request = copy(self)
        request.requirements, request.no_deps = [], True
        request.flags = [ONLY_WHEELS, *(flag for flag in self.flags if "--prerelease" in flag)]
        for requirement in requirements:
            request.add(requirement)
        return request

    def add(
        self, requirement: Requirement, hashes: Sequence[Digest] = (), is_constraint: bool = False
    ) -> None:
        if self._applies(str(requirement.marker or "")):
            self._add(str(requirement), requirement.name, hashes, is_constraint)
            if requirement.specifier.prereleases:  # To pip, naming one asks for them.
                self.flags.append(f"--prerelease-package={requirement.name}=allow")

    def _add(self, line: str, name: str, hashes: Sequence[Digest], is_constraint: bool) -> None:
        (self.constraints if is_constraint else self.requirements).append(line)
        if hashes:
            self.hashes[canonicalize_name(name)].append(hashes)

    def pin(self, place: Place, extras: str, fragment: str) -> Requirement:
        """Make the wheel at `place` its project's only file, and return a requirement for it."""
        file = IndexFile(place)
        name = parse_wheel_name(file.name)
        if (other := self.pinned.setdefault(name.project, file)) != file:
            raise KpackError(
                f"{other.name} and {file.name} cannot be installed together",
                "to thin both, pass --no-deps",
            )
        self.hashes[name.project] += groups_in(fragment)
        return requirement_of(f"{name.project}{extras}=={name.version}")

    def read(self, path: Path, is_constraint: bool = False, parents: Sequence[Path] = ()) -> None:
        """Add a requirements file, as pip reads it."""
        if path.resolve() in parents:
            raise KpackError(f"{path} includes itself")
        self.files.append(path)
        for number, line in _logical_lines(read_text(path)):
            with located(f"{path}, line {number}"):
                text, *rest = _FIRST_OPTION.split(line, maxsplit=1)
                options = _parse_options("".join(rest))
                if options.editable:
                    self.requirements.append(f"-e {options.editable}")
                elif text:
                    self._add_line(text.strip(), [*map(parse_digest, options.hash)], is_constraint)
                elif options.hash:
                    raise KpackError("--hash follows no requirement; end the line before with \\")
                self._apply(options, path.parent)
                for nested in (*options.requirement, *options.constraint):
                    if is_url(nested):
                        raise KpackError("kpack reads only local files; download that one first")
                    included = (*parents, path.resolve())
                    self.read(path.parent / nested, nested in options.constraint, included)

    def _add_line(self, text: str, hashes: Sequence[Digest], is_constraint: bool) -> None:
        if not _PATH_OR_URL.match(text):
            self.add(requirement_of(text), hashes, is_constraint)
            return
        # A URL may hold a semicolon, so one that starts a marker is followed by a space.
        source, _, marker = text.partition("; " if "://" in text else ";")
        if not self._applies(marker):
            return
        match = _NAME_AND_URL.fullmatch(source.strip())
        assert match is not None
        name, extras, (address, fragment) = match[1], match[2] or match[4], urldefrag(match[3])
        if address.partition("?")[0].endswith(".whl"):
            wheel = self.pin(place_of(address, "the wheel's URL"), extras or "", fragment)
            self.add(wheel, hashes, is_constraint)
        else:
            self._add(source.strip(), name or "", hashes, is_constraint)

    def _applies(self, marker: str) -> bool:
        try:
            return not marker or Marker(marker).evaluate(self.python.environment)
        except (InvalidMarker, UndefinedComparison, UndefinedEnvironmentName) as error:
            cause = str(error).splitlines()[0]
            raise KpackError(f"cannot evaluate the marker '{marker.strip()}': {cause}") from None

    def _apply(self, options: argparse.Namespace, folder: Path) -> None:
        if options.index_url:
            self.index = place_of(options.index_url, "the index's URL")
        self.extra_indexes += [place_of(url, "the index's URL") for url in options.extra_index_url]
        for link in options.find_links:
            beside = os.path.join(folder, link)
            self.find_links.append(place_of(beside if os.path.exists(beside) else link, "the link"))
        self.no_index |= options.no_index
        self.pre |= options.pre
        self.flags += [f"--only-binary={names}" for names in options.only_binary]
        self.flags += [f"--no-binary={names}" for names in options.no_binary]


def place_of(text: str, what: str) -> Place:
    """Parse a URL or the path of something that exists. An error calls it `what`."""
    if is_url(text) or text.startswith("file:"):
        return parse_place(text, what)
    if not os.path.exists(text):
        raise KpackError(f"{what} is neither a URL nor a path that exists: {text}")
    return Path(text).absolute()


def read_text(path: Path) -> str:
    """Read a file that the user wrote. PowerShell's `>` writes UTF-16."""
    limits.enforce(f"the size of {path}", path.stat().st_size, limits.METADATA_BYTES)
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), "replace")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Join continued lines, drop comments and expand `${NAME}`. Yield each with its number."""
    start, parts = 1, []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        if line.endswith("\\") and not _COMMENT.match(line.lstrip()):
            parts.append(line.rstrip("\\"))
            continue
        whole = _COMMENT.sub("", "".join(parts) + _COMMENT.sub("", line)).strip()
        if whole:
            yield start, _VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], whole)
        start, parts = number + 1, []


class _Options(argparse.ArgumentParser):
    """The options that pip takes in a requirements file."""

    def __init__(self) -> None:
        super().__init__(add_help=False)
        add = self.add_argument
        add("-e", "--editable")
        add("-i", "--index-url", "--pypi-url")
        for flags in (
            "-r --requirement",
            "-c --constraint",
            "-f --find-links",
            "--extra-index-url",
            "--hash",
            "--only-binary",
            "--no-binary",
        ):
            add(*flags.split(), action="append", default=[])
        add("--no-index", action="store_true")
        add("--pre", action="store_true")
        # These say how to install or to connect, not what to install.
        add("--trusted-host", "--use-feature", "--config-settings", "-C", "--global-option")
        add("--require-hashes", "--prefer-binary", action="store_true")

    def error(self, message: str) -> NoReturn:
        raise KpackError(message)


_OPTIONS = _Options()


def _parse_options(text: str) -> argparse.Namespace:
    try:
        options, unknown = _OPTIONS.parse_known_args(shlex.split(text))
    except ValueError as error:
        raise KpackError(f"cannot read its options: {error}") from None
    if flags := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
        raise KpackError(f"kpack does not know the option {flags[0]}")
    if unknown and options.editable:
        options.editable = " ".join([options.editable, *unknown])  # A marker follows the path.
    elif unknown:
        raise KpackError("words follow its options; write one requirement on each line")
    return options
