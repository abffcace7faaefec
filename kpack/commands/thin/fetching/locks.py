"""A lock in the format of PEP 751: read it, select from it, and write it for another folder.

It is kept as TOML's tables, so that whatever kpack does not know stays as it was.
"""

import copy
import hashlib
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import quote, urlsplit

import tomli_w
from packaging.markers import Environment, UndefinedComparison, UndefinedEnvironmentName
from packaging.pylock import Pylock, PylockSelectError, PylockValidationError
from packaging.tags import Tag

from kpack.commands.thin.fetching.interpreter import Python
from kpack.commands.thin.fetching.requirements import read_text
from kpack.commands.thin.hashes import Digest, matches, wrong_hash
from kpack.errors import KpackError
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
    """

    package: Table
    kind: str
    table: Table
    folder: Path

    @property
    def place(self) -> Place:
        if "path" in self.table:
            return Path(os.path.abspath(self.folder / self.table["path"]))
        return parse_place(self.table["url"], f"the lock's URL for {self.package['name']}")

    @property
    def is_wheel(self) -> bool:
        is_file = self.kind in ("wheels", "archive")
        return is_file and IndexFile(self.place).name.endswith(".whl")

    @property
    def tags(self) -> frozenset[Tag]:
        return parse_wheel_name(IndexFile(self.place).name).tags if self.is_wheel else frozenset()

    @property
    def hashes(self) -> dict[str, str]:
        return {name: value.lower() for name, value in self.table.get("hashes", {}).items()}

    @property
    def digests(self) -> list[Digest]:
        """The hashes that can be checked. There must be one."""
        usable = hashlib.algorithms_guaranteed - {"shake_128", "shake_256"}
        if not usable & self.hashes.keys():
            raise KpackError(f"the lock has no hash of {self.package['name']} that kpack can check")
        return [Digest(*pair) for pair in self.hashes.items() if pair[0] in usable]


class Lock:
    """The lock `table`, whose paths are relative to `folder`."""

    def __init__(self, table: Table, folder: Path) -> None:
        self.table, self.folder = table, folder

    @classmethod
    def read(cls, path: Path) -> "Lock":
        try:
            table = tomllib.loads(read_text(path))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise KpackError(f"{path} is no valid pylock.toml: {error}") from None
        _validated(table, path)
        return cls(table, path.parent)

    def entries(self, package: Table) -> Iterator[Entry]:
        for table in package.get("wheels", ()):
            yield Entry(package, "wheels", table, self.folder)
        for kind in _SOURCES:
            if kind in package:
                yield Entry(package, kind, package[kind], self.folder)

    def select(self, python: Python) -> list[Entry]:
        """Return what an installer would take from each package that `python` needs."""
        # `packaging` wants a hash for every file, and a fresh resolution may lack some so far.
        complete = Lock(copy.deepcopy(self.table), self.folder)
        for package in complete.table["packages"]:
            for entry in complete.entries(package):
                entry.table["hashes"] = entry.hashes or {"sha256": ""}
        parsed = _validated(complete.table, "what uv resolved")
        originals: dict[int, Entry] = {}
        for package, table in zip(parsed.packages, self.table["packages"], strict=True):
            sources = [*(package.wheels or ()), *(getattr(package, kind) for kind in _SOURCES)]
            originals.update(zip(map(id, filter(None, sources)), self.entries(table), strict=True))
        try:
            environment = cast(Environment, python.environment)
            selected = parsed.select(environment=environment, tags=python.tags)
            return [originals[id(source)] for _, source in selected]
        except (PylockSelectError, UndefinedComparison, UndefinedEnvironmentName) as error:
            advice = "to choose for another machine, use --python and --platform"
            raise KpackError(f"the lock does not fit this Python: {error}", advice) from None

    def narrow(self, hashes: Mapping[str, Sequence[Sequence[Digest]]]) -> None:
        """Drop the files that lack the user's `hashes`. A wheel without any is checked later."""
        for package in self.table["packages"]:
            entries = list(self.entries(package))
            for allowed in hashes.get(package["name"], ()):
                for entry in list(self.entries(package)):
                    verdict = matches(entry.hashes, allowed)
                    if not (verdict or (verdict is None and entry.is_wheel)):
                        _remove(entry)
                if not any(self.entries(package)):
                    found = [Digest(*pair) for entry in entries for pair in entry.hashes.items()]
                    raise wrong_hash(package["name"], "the given", allowed, found)

    def drop_beside(self, chosen: Entry, is_dropped: Callable[[Entry], bool]) -> None:
        """Drop those of the package's other files for which `is_dropped` is true."""
        for entry in list(self.entries(chosen.package)):
            if entry.table is not chosen.table and is_dropped(entry):
                _remove(entry)

    def drop_unproven(self, chosen: Entry, given: Sequence[Sequence[Digest]]) -> None:
        """Drop the package's other files that have no hash, or may not have the user's."""
        self.drop_beside(chosen, lambda other: not is_proven(other.hashes, given))

    def move_to(self, folder: Path) -> None:
        """Make the paths relative to `folder`, and take every secret out of the URLs."""
        for package in self.table["packages"]:
            if "index" in package:
                package["index"] = _without_secrets(package["index"])
            for entry in self.entries(package):
                if "url" in entry.table:
                    entry.table["url"] = _without_secrets(entry.table["url"])
                if "path" in entry.table and not os.path.isabs(entry.table["path"]):
                    path = os.path.abspath(self.folder / entry.table["path"])
                    with suppress(ValueError):  # Windows has no way from one drive to another.
                        path = os.path.relpath(path, folder)
                    entry.table["path"] = Path(path).as_posix()
        self.folder = folder

    def replace(self, entry: Entry, output: Output, python: Python) -> None:
        """Point `entry` at `output`, which is in the lock's folder."""
        name, old = parse_wheel_name(output.path.name), IndexFile(entry.place).name
        if old != output.path.name:
            # It has a new version, which no other file has.
            self.drop_beside(entry, lambda _: True)
            entry.package["version"] = name.version
        # An installer might prefer another wheel that fits, which is fat.
        self.drop_beside(entry, lambda other: not other.tags.isdisjoint(python.tags))
        entry.table.clear()
        entry.table.update(
            path=output.path.name, size=output.size, hashes={"sha256": output.sha256}
        )
        entry.package.pop("attestation-identities", None)

    def encode(self) -> bytes:
        _validated(self.table, "the new lock")
        return tomli_w.dumps(self.table).encode()


def is_proven(hashes: Mapping[str, str], given: Sequence[Sequence[Digest]]) -> bool:
    """Whether `hashes` are enough for an installer, and have one of each of the user's groups."""
    is_strong = not hashes.keys().isdisjoint(_PIPS_ALGORITHMS)
    return is_strong and all(matches(hashes, allowed) for allowed in given)


def _validated(table: Table, what: Path | str) -> Pylock:
    try:
        return Pylock.from_dict(table)
    except PylockValidationError as error:
        raise KpackError(f"{what} is no valid pylock.toml: {error}") from None


def _remove(entry: Entry) -> None:
    package = entry.package
    if entry.kind == "wheels":
        package["wheels"] = [table for table in package["wheels"] if table is not entry.table]
    if entry.kind != "wheels" or not package["wheels"]:
        del package[entry.kind]


def _without_secrets(url: str) -> str:
    """Drop the login and the query. For ssh, the user's name is no secret, and is needed."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise KpackError(f"the lock has a URL that cannot be read: {url}") from None
    host = parts.netloc.rpartition("@")[2]
    user = f"{parts.username}@" if "ssh" in parts.scheme and parts.username else ""
    return parts._replace(netloc=user + host, query="").geturl()


def requirements_lines(entries: Sequence[Entry], folder: Path) -> Iterator[str]:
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
