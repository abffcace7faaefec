"""Find the uv, Poetry or PDM project that manages an installed package.

Such a tool undoes whatever is installed behind its back, so `doctor` has to give its commands.
"""

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kpack.wheels.installed import Package, real_prefix

_TOOLS = ("uv", "poetry", "pdm")


class Mention(NamedTuple):
    """One requirement of a project on the package.

    Attributes:
        group: The extra or dependency group of the project that it is in. Empty for neither.
        is_extra: Whether `group` is an extra.
        extras: The package's extras that it names.
    """

    group: str
    is_extra: bool
    extras: frozenset[str]


class Project:
    """What a project's `pyproject.toml` and lock file say about the package `name`.

    Attributes:
        tool: `uv`, `poetry` or `pdm`.
        folder: None if the package was installed for a project that cannot be found.
        locked_from: The index that each locked package comes from, where the lock file says.
        has_main_index: Whether an index that the project names has replaced Poetry's default.
    """

    def __init__(self, name: str, tool: str, folder: Path | None = None) -> None:
        self.tool, self.folder = tool, folder
        self.locked_from = _locked(_read_toml(folder / f"{tool}.lock")) if folder else {}
        settings = _read_toml(folder / "pyproject.toml") if folder else None
        self.mentions = list(_mentions(settings, name))
        indexes = _at(list, settings, "tool", tool, "index" if tool == "uv" else "source")
        self._urls = {_at(str, index, "url").rstrip("/") for index in indexes}
        priorities = {_at(str, index, "priority") for index in indexes}
        self.has_main_index = not priorities.isdisjoint(("", "primary"))

    def names_index(self, url: str) -> bool:
        return url.rstrip("/") in self._urls


def installer_of(package: Package) -> str:
    """Return the lower-case name of the tool that installed `package`, or "" if none is given."""
    path = package.dist_info / "INSTALLER"
    with suppress(OSError, IndexError):
        if path.is_file():
            return path.read_text("latin-1").split()[0].lower()  # Poetry adds its version.
    return ""


def find_project(package: Package) -> Project | None:
    """Return the project whose lock file lists `package`, and whose environment it is in."""
    installer = installer_of(package)
    # A project that has changed its tool may still have the old lock file.
    tools = sorted(_TOOLS, key=lambda tool: tool != installer)
    for folder in dict.fromkeys([package.prefix.parent, *_current_folders()]):
        for tool in tools:
            if _may_manage(tool, folder, package.prefix, installer):
                project = Project(package.project, tool, folder)
                if package.project in project.locked_from:
                    return project
    # Unlike uv, these two install only for projects.
    return Project(package.project, installer) if installer in ("poetry", "pdm") else None


def is_current(folder: Path) -> bool:
    """Whether a tool that is started here finds the project in `folder`."""
    projects = (place for place in _current_folders() if os.path.isfile(place / "pyproject.toml"))
    return next(projects, None) == folder


def _current_folders() -> list[Path]:
    with suppress(OSError):
        return [Path.cwd(), *Path.cwd().parents]
    return []


def _may_manage(tool: str, folder: Path, prefix: Path, installer: str) -> bool:
    if tool == "uv":
        return prefix == real_prefix(folder / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"))
    # Poetry and PDM take over any environment that is active.
    return installer == tool or prefix == real_prefix(folder / ".venv")


def _locked(lock: object) -> dict[str, str]:
    """Map each package in a lock file to its index. Only uv and Poetry record that."""
    indexes: dict[str, str] = {}
    for entry in _at(list, lock, "package"):
        index = _at(str, entry, "source", "registry")
        if _at(str, entry, "source", "type") == "legacy":
            index = _at(str, entry, "source", "url")
        indexes[canonicalize_name(_at(str, entry, "name"))] = index
    return indexes


def _mentions(settings: object, name: str) -> Iterator[Mention]:
    lists = [("", False, _at(list, settings, "project", "dependencies"))]
    for keys in (
        ("project", "optional-dependencies"),
        ("dependency-groups",),
        ("tool", "pdm", "dev-dependencies"),
    ):
        for group, lines in _at(dict, settings, *keys).items():
            lists.append((group, keys[0] == "project", _at(list, lines)))
    for group, is_extra, lines in lists:
        for line in lines:
            with suppress(InvalidRequirement):
                requirement = Requirement(_at(str, line))
                if canonicalize_name(requirement.name) == name:
                    yield Mention(group, is_extra, frozenset(requirement.extras))
    poetry = _at(dict, settings, "tool", "poetry")
    for group, table in {"": poetry, **_at(dict, poetry, "group")}.items():
        for key, value in _at(dict, table, "dependencies").items():
            if canonicalize_name(key) == name:
                yield Mention(group, False, frozenset(map(str, _at(list, value, "extras"))))


def _at(kind: type, value: object, *keys: str) -> Any:
    """Follow `keys` through TOML tables. Return an empty `kind` unless they lead to one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else kind()


def _read_toml(path: Path) -> object:
    """Return the file's tables, or None. Saying what is wrong with it is its own tool's job."""
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file():
            return tomllib.loads(path.read_text("utf-8-sig"))
    return None
