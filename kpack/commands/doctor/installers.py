"""The commands with which pip, uv, Poetry and PDM mend an install."""

from collections.abc import Collection, Sequence

from kpack.commands.doctor import shell
from kpack.commands.doctor.projects import Project, find_project, installer_of
from kpack.commands.doctor.shell import Command, Word
from kpack.wheels.installed import Package


class Pip:
    """pip's commands for the release of `host`. Other tools' classes override what differs.

    Attributes:
        project: The project that manages the environment, if any.
    """

    project: Project | None = None
    _program, _index_flag = "pip", "--index-url"
    _reinstall, _uninstall = "install --force-reinstall --no-deps", "uninstall -y"

    def __init__(self, host: Package, index_url: str) -> None:
        """`index_url` is the publisher's index, or "" if the release names none."""
        self.host, self.index_url = host, index_url

    def add(self, extra: str, others: Collection[str]) -> list[Command]:
        """Install the device wheels of one extra of the host. The user may add `others` next."""
        wanted = shell.requirement(self.host.project, self.host.version, [extra])
        return [[self._program, "install", *self._index(self.index_url), wanted]]

    def reinstall(self, packages: Sequence[Package], version: str) -> list[Command]:
        """Restore the files of `packages`, as they are in `version`."""
        pins = [shell.requirement(package.project, version) for package in packages]
        locked = self.project.locked_from.get(packages[0].project, "") if self.project else ""
        index = locked if shell.url(locked) else self.index_url
        return [[self._program, self._reinstall, *self._index(index), *pins]]

    def uninstall(self, packages: Sequence[Package]) -> list[Command]:
        return [[self._program, self._uninstall, *(shell.name(one.project) for one in packages)]]

    def select(self, group: str, is_extra: bool) -> list[Command]:
        """Install one of the project's extras or dependency groups, and remove nothing."""
        return []

    def preparation(self) -> str | None:
        """Say what to do before `add` that no command does. None if that cannot be put in words."""
        return ""

    def _index(self, url: str) -> list[Word]:
        return [self._index_flag, shell.url(url)] if url else []


class UvPip(Pip):
    """uv's environments have no pip, so `pip` would change another Python."""

    _program, _index_flag, _uninstall = "uv pip", "--index", "uninstall"
    _reinstall = "install --reinstall --no-deps"

    def reinstall(self, packages: Sequence[Package], version: str) -> list[Command]:
        # An installed file is a hard link into uv's cache, which may therefore be damaged too.
        clean = ["uv cache clean", *(shell.name(package.project) for package in packages)]
        return [clean, *super().reinstall(packages, version)]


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
    # Poetry cannot reinstall one package, but lends its own pip to any environment.
    _program = "poetry run pip"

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

    def reinstall(self, packages: Sequence[Package], version: str) -> list[Command]:
        return [["pdm sync --reinstall"]]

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
        return _PROJECT_TOOLS[project.tool](host, index_url, project)
    return (UvPip if installer_of(host) == "uv" else Pip)(host, index_url)
