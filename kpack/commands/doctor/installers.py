"""The commands with which pip, uv, Poetry and PDM mend an install."""

import sys
from collections.abc import Collection, Sequence

from kpack.commands.doctor import shell
from kpack.commands.doctor.projects import Project, find_project, installer_of
from kpack.commands.doctor.pythons import interpreter_of, is_active
from kpack.commands.doctor.shell import Command, Word
from kpack.formats.manifest import FLAT
from kpack.wheels.installed import Package


class Pip:
    """pip's commands for the release of `host`. Other tools' classes override what differs.

    A method returns no command if the tool has none that is sure to work.

    Attributes:
        project: The project that manages the environment, if any.
        manner: How to install there, for advice in words.
    """

    project: Project | None = None
    manner = ""
    _index_flag = "--index-url"
    _reinstall, _uninstall = "install --force-reinstall --no-deps", "uninstall -y"

    def __init__(self, host: Package, index_url: str) -> None:
        """`index_url` is the publisher's index, or "" if the release names none."""
        self.host, self.index_url = host, index_url

    def add(self, extra: str, others: Collection[str]) -> list[Command]:
        """Install the device wheels of one extra of the host. The user may add `others` next."""
        wanted = shell.requirement(self.host.project, self.host.version, [extra])
        return self._pip("install", *self._index(self.index_url), wanted)

    def repair(self, packages: Sequence[Package], wanted: Sequence[Word]) -> list[Command]:
        """Restore the damaged files of `packages`, by installing the pins or wheels `wanted`."""
        return self.replace(wanted, self.index_of(packages[0]))

    def replace(self, wanted: Sequence[Word], index_url: str) -> list[Command]:
        """Install the pins or wheels `wanted`, even if their versions are installed."""
        return self._pip(self._reinstall, *self._index(index_url), *wanted)

    def uninstall(self, packages: Sequence[Package]) -> list[Command]:
        return self._pip(self._uninstall, *(shell.name(package.project) for package in packages))

    def index_of(self, package: Package) -> str:
        """Return the index that `package` came from, or "" if that is not known."""
        locked = self.project.locked_from.get(package.project, "") if self.project else ""
        return locked if shell.url(locked) else self.index_url

    def select(self, group: str, is_extra: bool) -> list[Command]:
        """Install one of the project's extras or dependency groups, and remove nothing."""
        return []

    def preparation(self) -> str | None:
        """Say what to do before `add` that no command does. None if that cannot be put in words."""
        return ""

    def _pip(self, *words: Word) -> list[Command]:
        python = self._inactive_python()
        if python is None:
            return [["pip", *words]]
        # PowerShell does not run a program whose path is quoted.
        if (self.host.site / "pip").is_dir() and sys.platform != "win32":
            return [[shell.path(python), "-m pip", *words]]
        return [["pip --python", shell.path(python), *words]]

    def _inactive_python(self) -> str | None:
        """Return the host's Python, if a plain command would change another environment."""
        python = None if is_active(self.host.prefix) else interpreter_of(self.host.prefix)
        return python.as_posix() if python else None

    def _index(self, url: str) -> list[Word]:
        flag = "--find-links" if url.startswith(FLAT) else self._index_flag
        return [flag, shell.url(url.removeprefix(FLAT))] if url else []


class UvPip(Pip):
    """uv's environments have no pip, so `pip` would change another Python."""

    _index_flag, _uninstall = "--index", "uninstall"
    _reinstall = "install --reinstall --no-deps"

    def repair(self, packages: Sequence[Package], wanted: Sequence[Word]) -> list[Command]:
        # An installed file is a hard link into uv's cache, which may therefore be damaged too.
        clean = ["uv cache clean", *(shell.name(package.project) for package in packages)]
        return [clean, *super().repair(packages, wanted)]

    def _pip(self, *words: Word) -> list[Command]:
        python = self._inactive_python()
        return [["uv pip", *words, *(["--python", shell.path(python)] if python else [])]]


class Unknown(Pip):
    """For an install that pip's commands would miss, or that its own tool would change back."""

    def __init__(self, host: Package, index_url: str, manner: str) -> None:
        super().__init__(host, index_url)
        self.manner = manner

    def _pip(self, *words: Word) -> list[Command]:
        return []


class _ProjectTool(Pip):
    project: Project

    def __init__(self, host: Package, index_url: str, project: Project) -> None:
        super().__init__(host, index_url)
        self.project = project

    @property
    def _lacks_index(self) -> bool:
        return bool(self.index_url) and not self.project.names_index(self.index_url)

    def _with_named_extras(self, extras: set[str]) -> Word:
        """Poetry and PDM replace the project's requirement, and would drop its other extras."""
        named = [mention.extras for mention in self.project.mentions if not mention.group]
        return shell.requirement(self.host.project, self.host.version, extras.union(*named))


class Uv(_ProjectTool, UvPip):
    def add(self, extra: str, others: Collection[str]) -> list[Command]:
        # uv keeps the project's own bounds and extras, and the locked version.
        index = self._index(self.index_url) if self._lacks_index else []
        return [["uv add", *index, shell.requirement(self.host.project, None, [extra])]]

    def select(self, group: str, is_extra: bool) -> list[Command]:
        return [["uv sync --inexact", "--extra" if is_extra else "--group", shell.name(group)]]


class Poetry(_ProjectTool):
    def _pip(self, *words: Word) -> list[Command]:
        # Poetry cannot reinstall one package, but lends its own pip to any environment.
        return [["poetry run pip", *words]]

    def add(self, extra: str, others: Collection[str]) -> list[Command]:
        commands: list[Command] = []
        if self._lacks_index:
            source = shell.name(f"{self.host.project}-index")
            commands.append(["poetry source add", source, shell.url(self.index_url)])
            if not self.project.has_main_index:
                # The new source has turned the default off. Now that gets only what is not found.
                commands.append(["poetry source add --priority supplemental pypi"])
        return [*commands, ["poetry add", self._with_named_extras({extra, *others})]]

    def select(self, group: str, is_extra: bool) -> list[Command]:
        return [["poetry install", "--extras" if is_extra else "--with", shell.name(group)]]


class Pdm(_ProjectTool):
    def add(self, extra: str, others: Collection[str]) -> list[Command]:
        return [["pdm add", self._with_named_extras({extra, *others})]]

    def repair(self, packages: Sequence[Package], wanted: Sequence[Word]) -> list[Command]:
        return [["pdm sync --reinstall"]]

    def replace(self, wanted: Sequence[Word], index_url: str) -> list[Command]:
        return []

    def uninstall(self, packages: Sequence[Package]) -> list[Command]:
        return [["pdm sync --clean"]]

    def select(self, group: str, is_extra: bool) -> list[Command]:
        # `pdm install` refuses a group that the lock file lacks.
        return [
            ["pdm lock --update-reuse --group :all"],
            ["pdm install --group", shell.name(group)],
        ]

    def preparation(self) -> str | None:
        if not self._lacks_index:
            return ""
        url = shell.url(self.index_url)
        return url and f"add {url} to [[tool.pdm.source]] in pyproject.toml, and "


_PROJECT_TOOLS = {"uv": Uv, "poetry": Poetry, "pdm": Pdm}


def installer_for(host: Package, index_url: str) -> Pip:
    """Return the commands of the tool that manages `host`."""
    if project := find_project(host):
        # None has a command that adds a flat page. The project must have it, to have the host.
        own_url = "" if index_url.startswith(FLAT) else index_url
        return _PROJECT_TOOLS[project.tool](host, own_url, project)
    tool = installer_of(host)
    if "pixi" in tool or (host.prefix / "conda-meta/pixi").exists():
        return Unknown(host, index_url, " with pixi")
    if host.site == host.prefix:
        return Unknown(host, index_url, ", in a new --target folder that replaces this one")
    if tool not in ("", "pip", "uv"):
        return Unknown(host, index_url, f" with {shell.name(tool) or 'the tool that installed it'}")
    return (UvPip if tool == "uv" else Pip)(host, index_url)
