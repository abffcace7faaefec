"""A lock in the format of PEP 751: read it, select from it, and write it for another folder.

It is kept as TOML's tables, so that whatever kpack does not know stays as it was.
"""

import hashlib
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import quote, urlsplit

import tomli_w
from packaging.markers import Environment, UndefinedComparison, UndefinedEnvironmentName
from packaging.pylock import Pylock, PylockSelectError, PylockValidationError

from kpack.commands.thin.fetching.interpreter import Python
from kpack.commands.thin.fetching.requirements import read_text
from kpack.commands.thin.hashes import Digest, HashGroups, matches
from kpack.errors import KpackError
from kpack.io.urls import parse_url
from kpack.results import Output
from kpack.wheels.index import IndexFile, Place, parse_place
from kpack.wheels.names import parse_wheel_name

Table = dict[str, Any]

_SOURCES = ("sdist", "archive", "directory", "vcs")
_URL_CHARACTERS = "%/:=&?~+!,;'@()*[]"
# The hashes that are strong enough for `pip install --hash`.
_PIPS_ALGORITHMS = ("sha256", "sha384", "sha512")


class Entry(NamedTuple):
    """A file, a folder or a repository from which a package of a lock can be installed.

    Attributes:
        kind: The key that holds `table` in `package`: `wheels`, or one of `_SOURCES`.
        folder: What its path is relative to.
        given: The user's hashes for it.
    """

    package: Table
    kind: str
    table: Table
    folder: Path = Path()
    given: HashGroups = ()

    @property
    def file(self) -> IndexFile:
        place: Place
        if "path" in self.table:
            place = Path(os.path.abspath(self.folder / self.table["path"]))
        else:
            place = parse_place(self.table["url"], f"the lock's URL for {self.package['name']}")
        index = self.package.get("index", "")
        url = parse_url(index, "the lock's index") if index.startswith("http") else None
        return IndexFile(place, self.hashes, index=url)

    @property
    def is_wheel(self) -> bool:
        return self.kind in ("wheels", "archive") and self.file.name.endswith(".whl")

    @property
    def hashes(self) -> dict[str, str]:
        return {name: value.lower() for name, value in self.table.get("hashes", {}).items()}

    def remove(self) -> None:
        """Take it out of its package."""
        package = self.package
        if self.kind == "wheels":
            package["wheels"] = [table for table in package["wheels"] if table is not self.table]
        if self.kind != "wheels" or not package["wheels"]:
            del package[self.kind]

    def alternatives(self) -> list["Entry"]:
        """List the package's other files."""
        entries = entries_of(self.package, self.folder)
        return [entry for entry in entries if entry.table is not self.table]


def entries_of(package: Table, folder: Path) -> Iterator[Entry]:
    for table in package.get("wheels", ()):
        yield Entry(package, "wheels", table, folder)
    for kind in _SOURCES:
        if kind in package:
            yield Entry(package, kind, package[kind], folder)


class Lock:
    """The lock `table` that was read from `path`.

    Attributes:
        chosen: What an installer would take from each package that `python` needs.
    """

    def __init__(self, table: Table, path: Path, python: Python) -> None:
        self.table, self._folder, self._python = table, path.parent, python
        parsed = _validated(table, path)
        entries: dict[int, Entry] = {}
        for package, row in zip(parsed.packages, table["packages"], strict=True):
            sources = [*(package.wheels or ()), *(getattr(package, kind) for kind in _SOURCES)]
            identities = map(id, filter(None, sources))
            entries.update(zip(identities, entries_of(row, self._folder), strict=True))
        try:
            environment = cast(Environment, python.environment)
            selected = parsed.select(environment=environment, tags=python.tags)
            self.chosen = [entries[id(source)] for _, source in selected]
        except (PylockSelectError, UndefinedComparison, UndefinedEnvironmentName) as error:
            advice = "to choose for another machine, use --python and --platform"
            raise KpackError(f"the lock does not fit this Python: {error}", advice) from None

    @classmethod
    def read(cls, path: Path, python: Python) -> "Lock":
        """Read the user's lock, whose hashes count as the user's."""
        lock = cls(read_table(path), path, python)
        lock.chosen = [entry._replace(given=_checkable(entry)) for entry in lock.chosen]
        return lock

    @property
    def projects(self) -> tuple[str, ...]:
        return tuple(entry.package["name"] for entry in self.chosen)

    def add(self, entries: Iterable[Entry], beside: Entry) -> None:
        """Add the packages of `entries`, for the machines like this one that take `beside`."""
        marker = f"sys_platform == '{self._python.environment['sys_platform']}'"
        if "marker" in beside.package:
            marker += f" and ({beside.package['marker']})"
        for entry in entries:
            entry.package["marker"] = marker
            self.table["packages"].append(entry.package)
            self.chosen.append(entry)

    def move_to(self, folder: Path) -> None:
        """Make the paths relative to `folder`, and take every secret out of the URLs."""
        for package in self.table["packages"]:
            if "index" in package:
                package["index"] = _without_secrets(package["index"])
            for entry in entries_of(package, self._folder):
                if "url" in entry.table:
                    entry.table["url"] = _without_secrets(entry.table["url"])
                if "path" in entry.table and not os.path.isabs(entry.table["path"]):
                    path = os.path.abspath(self._folder / entry.table["path"])
                    with suppress(ValueError):  # Windows has no way from one drive to another.
                        path = os.path.relpath(path, folder)
                    entry.table["path"] = Path(path).as_posix()
        self._folder = folder

    def replace(self, entry: Entry, output: Output) -> None:
        """Point `entry` at `output`, which is in the lock's folder."""
        is_labelled = entry.file.name != output.path.name
        if is_labelled:
            entry.package["version"] = parse_wheel_name(output.path.name).version
        for other in entry.alternatives():
            # An installer might prefer another wheel that fits, which is fat.
            tags = parse_wheel_name(other.file.name).tags if other.is_wheel else frozenset()
            if is_labelled or not tags.isdisjoint(self._python.tags):
                other.remove()
        entry.table.clear()
        entry.table.update(
            path=output.path.name, size=output.size, hashes={"sha256": output.sha256}
        )
        entry.package.pop("attestation-identities", None)

    def encode(self) -> bytes:
        _validated(self.table, "the new lock")
        return tomli_w.dumps(self.table).encode()


def read_table(path: Path) -> Table:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise KpackError(f"{path} is no valid pylock.toml: {error}") from None


def _checkable(entry: Entry) -> HashGroups:
    """Return those of a wheel's hashes that can be checked. There must be one."""
    usable = hashlib.algorithms_guaranteed - {"shake_128", "shake_256"}
    if entry.is_wheel and not usable & entry.hashes.keys():
        raise KpackError(f"the lock has no hash of {entry.package['name']} that kpack can check")
    return [[Digest(*pair)] for pair in entry.hashes.items() if pair[0] in usable]


def is_proven(hashes: Mapping[str, str], given: HashGroups) -> bool:
    """Whether `hashes` are enough for an installer, and have one of each of the user's groups."""
    is_strong = not hashes.keys().isdisjoint(_PIPS_ALGORITHMS)
    return is_strong and all(matches(hashes, allowed) for allowed in given)


def _validated(table: Table, what: Path | str) -> Pylock:
    try:
        return Pylock.from_dict(table)
    except PylockValidationError as error:
        raise KpackError(f"{what} is no valid pylock.toml: {error}") from None


def _without_secrets(url: str) -> str:
    """Drop the login and the query. For ssh, the user's name is no secret, and is needed."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise KpackError(f"the lock has a URL that cannot be read: {url}") from None
    host = parts.netloc.rpartition("@")[2]
    user = f"{parts.username}@" if "ssh" in parts.scheme and parts.username else ""
    return parts._replace(netloc=user + host, query="").geturl()


def requirements_lines(entries: list[Entry], folder: Path) -> Iterator[str]:
    """Say in pip's older format what `entries` say, for a file in `folder`."""
    # If one line has a --hash, pip wants one on all, and a folder or a repository has none.
    is_hashed = all(entry.hashes.keys() & _PIPS_ALGORITHMS for entry in entries)
    if all(entry.is_wheel for entry in entries):
        yield "--no-index"  # Anything else needs an index, for the tools that build it.
    if is_hashed:
        yield "--find-links ."  # Unlike a requirement's path, this one starts at the file.
    for entry in entries:
        table, name, fragment = entry.table, entry.package["name"], []
        is_beside = entry.is_wheel and "path" in table and not os.path.dirname(table["path"])
        if "path" in table:
            url = Path(os.path.abspath(folder / table["path"])).as_uri()
        else:
            url = quote(table["url"].partition("#")[0], _URL_CHARACTERS)
        if entry.kind == "vcs":
            url = f"{quote(table['type'])}+{url}@{quote(table['commit-id'])}"
        digests = [digest for digest in entry.hashes.items() if digest[0] in _PIPS_ALGORITHMS]
        if not is_hashed:
            fragment += [f"{algorithm}={quote(value)}" for algorithm, value in digests[:1]]
        if "subdirectory" in table:
            fragment.append(f"subdirectory={quote(table['subdirectory'])}")
        if fragment:
            url += f"#{'&'.join(fragment)}"
        if table.get("editable"):
            line = f"-e {url}"
        elif is_hashed and is_beside:
            line = f"{name}=={parse_wheel_name(table['path']).version}"
        else:
            line = f"{name} @ {url}"
        if is_hashed:
            line += "".join(f" --hash={algorithm}:{quote(value)}" for algorithm, value in digests)
        yield line
