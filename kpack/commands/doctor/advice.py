"""Say how to mend a fault: with a command if one can be given safely, and otherwise in words."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from kpack.commands.doctor import shell
from kpack.commands.doctor.projects import Project, find_project, installer_of, is_current
from kpack.commands.doctor.shell import UNSAFE
from kpack.errors import KpackError
from kpack.formats.manifest import FLAT, Manifest
from kpack.release.wheel_sets import Extras
from kpack.thinning.origin import origin_of_package
from kpack.wheels.installed import Package, active_prefix, interpreter_of
from kpack.wheels.names import parse_wheel_name


class _Tool(NamedTuple):
    """An installer's commands, for `Advice._fill`. It lacks those that are not sure to work.

    Attributes:
        add: Installs the device wheels of an extra of the host.
        replace: Installs pins or wheels, even if their versions are installed.
        repair: Restores the damaged files of packages.
        select_extra: Installs one of the project's own extras, and removes nothing.
        select_group: Does the same for one of its dependency groups.
    """

    add: str = UNSAFE
    replace: str = UNSAFE
    repair: str = UNSAFE
    uninstall: str = UNSAFE
    select_extra: str = UNSAFE
    select_group: str = UNSAFE


_PIP = _Tool(
    add="{pip} install {index} {wanted}",
    replace="{pip} install --force-reinstall --no-deps {index} {wanted}",
    repair="{pip} install --force-reinstall --no-deps {index} {wanted}",
    uninstall="{pip} uninstall -y {names}",
)
# uv's environments have no pip, so `pip` would change another Python.
_UV_REPLACE = "uv pip install --reinstall --no-deps {index} {wanted} {python}"
_UV = _Tool(
    add="uv pip install {index} {wanted} {python}",
    replace=_UV_REPLACE,
    # An installed file is a hard link into uv's cache, which may therefore be damaged too.
    repair="uv cache clean {names} && " + _UV_REPLACE,
    uninstall="uv pip uninstall {names} {python}",
    select_extra="uv sync --inexact --extra {wanted}",
    select_group="uv sync --inexact --group {wanted}",
)
_PDM_SELECT = "pdm lock --update-reuse --group :all && pdm install --group {wanted}"
_PROJECT_TOOLS = {
    "uv": _UV._replace(add="uv add {index} {wanted}"),
    # Poetry cannot reinstall one package, but lends its own pip to any environment.
    "poetry": _PIP._replace(
        add="poetry add {wanted}",
        select_extra="poetry install --extras {wanted}",
        select_group="poetry install --with {wanted}",
    ),
    "pdm": _Tool(
        add="pdm add {wanted}",
        repair="pdm sync --reinstall",
        uninstall="pdm sync --clean",
        # `pdm install` refuses a group that the lock file lacks.
        select_extra=_PDM_SELECT,
        select_group=_PDM_SELECT,
    ),
}


def label(package: Package) -> str:
    """Return the package's name, followed by its version if that is valid."""
    is_valid = shell.version(package.version) != UNSAFE
    return f"{package.name} {package.version}" if is_valid else package.name


class Advice:
    """How to mend the release of `host`, with the tool that manages it."""

    def __init__(self, host: Package, extras: Extras, index_url: str) -> None:
        """`index_url` is the publisher's index, or "" if the release names none."""
        self.host, self._extras, self._project = host, extras, find_project(host)
        # No tool has a command that adds a flat page. A project must have it, to have the host.
        self._index_url = "" if self._project and index_url.startswith(FLAT) else index_url
        if self._project:
            self._tool, self._manner = _PROJECT_TOOLS[self._project.tool], ""
        else:
            self._tool, self._manner = _tool_outside_projects(host)

    def install(self, gpu: str, gpus: Sequence[str], after_removing: Sequence[Package] = ()) -> str:
        """Say how to install the device wheels that `gpu`, one of the examined `gpus`, needs."""
        extra = self._extras.extra_for(gpu) or ""
        wanted = shell.requirement(self.host.project, self.host.version, [extra])
        if self._project:
            first, command = self._add_to_project(self._project, gpu, gpus)
        else:
            first = self._index_reminder()
            command = self._fill(self._tool.add, wanted, self._index_url)
        if not self._manner or UNSAFE in wanted:
            wanted = "the device wheels of this release"
        return self._say(command, f"install {wanted}", first, after_removing)

    def _add_to_project(self, project: Project, gpu: str, gpus: Sequence[str]) -> tuple[str, str]:
        """Return what to do first that no command does, and the command that adds `gpu`."""
        host, tool, offered = self.host, self._tool, self._extras
        for mention in reversed(project.mentions):
            brought = set[str]().union(*(offered.brings.get(extra, ()) for extra in mention.extras))
            if mention.group and offered.needed_by(gpu) <= brought:
                select = tool.select_extra if mention.is_extra else tool.select_group
                return "", self._fill(select, shell.name(mention.group))
        new_index = "" if project.names_index(self._index_url) else self._index_url
        if project.tool == "uv":
            # uv keeps the project's own bounds and extras, and the locked version.
            wanted = shell.requirement(host.project, None, [offered.extra_for(gpu) or ""])
            return "", self._fill(tool.add, wanted, new_index)
        # Poetry and PDM replace the project's requirement, and would drop its other extras.
        extras = set(filter(None, map(offered.extra_for, gpus)))
        extras.update(*(mention.extras for mention in project.mentions if not mention.group))
        command = self._fill(tool.add, shell.requirement(host.project, host.version, extras))
        if not new_index:
            return "", command
        url = shell.url(new_index)
        if project.tool == "pdm":
            return f"add {url} to [[tool.pdm.source]] in pyproject.toml, and ", command
        if not project.has_main_index:
            # The new source has turned the default off. Now that gets only what is not found.
            command = f"poetry source add --priority supplemental pypi && {command}"
        return "", f"poetry source add {shell.name(f'{host.project}-index')} {url} && {command}"

    def reinstall(self, packages: Sequence[Package], after_removing: Sequence[Package] = ()) -> str:
        """Say how to restore the files of `packages`, as they are in the host's release."""
        wanted, first = " ".join(map(self._pin, packages)), self._index_reminder()
        wheel = _wheel_word(origin_of_package(self.host).wheel)
        if list(packages) == [self.host] and wheel != UNSAFE:
            wanted, first = wheel, ""
        command = self._fill(self._tool.repair, wanted, self._index_of(packages[0]), packages)
        return self._say(command, "reinstall it", first, after_removing)

    def install_fat_wheel(self, manifest: Manifest) -> str:
        """Say how to replace a thinned package with the wheel that its `manifest` names."""
        host, source, version = self.host, manifest.fat_wheel, self.host.version
        with suppress(KpackError):  # --local-version gave the thinned wheel another.
            version = parse_wheel_name(unquote(source.rpartition("/")[2])).version
        index_url, first = manifest.index_url, ""
        wanted = shell.requirement(host.project, version)
        if source and not index_url:
            wanted = _wheel_word(source)
        elif not source:
            # An older kpack thinned it, or it was thinned in place after an index supplied it.
            index_url, first = self._index_of(host), self._index_reminder()
            wanted = UNSAFE if origin_of_package(host).wheel else wanted
        words = f"install it again from {source or 'where it first came from'}"
        return self._say(self._fill(self._tool.replace, wanted, index_url), words, first)

    def uninstall(self, package: Package) -> str:
        return self._say(self._fill(self._tool.uninstall, packages=[package]), "uninstall it")

    def reinstall_as_copies(self) -> str:
        """Say how to replace uv's symlinks with real files."""
        command = self._fill(_UV_REPLACE, self._pin(self.host), self._index_of(self.host))
        return self._say(f"{command} --link-mode copy", "reinstall it with another mode")

    def _pin(self, package: Package) -> str:
        is_device_wheel = package.project in self._extras.projects
        version = self._extras.device_version if is_device_wheel else package.version
        return shell.requirement(package.project, version)

    def _index_of(self, package: Package) -> str:
        """Return the index that `package` came from, or "" if that is not known."""
        locked = self._project.locked_from.get(package.project, "") if self._project else ""
        return self._index_url if shell.url(locked) == UNSAFE else locked

    def _index_reminder(self) -> str:
        """Say that a command needs an index, if none is known. PyPI has no version with a `+`."""
        is_found = self._project or self._index_url or "+" not in self.host.version
        return "" if is_found else "make the index that it came from your default, and "

    def _fill(
        self, command: str, wanted: str = "", index_url: str = "", packages: Sequence[Package] = ()
    ) -> str:
        """Fill in the placeholders of a `_Tool`'s command, and drop those that stay empty."""
        pip, python, prefix = "pip", "", self.host.prefix
        if prefix != active_prefix() and (interpreter := interpreter_of(prefix)):
            # A plain command would change another environment.
            path = shell.path(interpreter.as_posix())
            python = f"--python {path}"
            # PowerShell does not run a program whose path is quoted.
            has_pip = (self.host.site / "pip").is_dir() and sys.platform != "win32"
            pip = f"{path} -m pip" if has_pip else f"pip {python}"
        if self._project and self._project.tool == "poetry":
            pip = "poetry run pip"
        flag = "--index" if command.startswith("uv ") else "--index-url"
        if index_url.startswith(FLAT):
            flag = "--find-links"
        index = f"{flag} {shell.url(index_url.removeprefix(FLAT))}" if index_url else ""
        names = " ".join(shell.name(package.project) for package in packages)
        values = {"pip": pip, "python": python, "index": index, "wanted": wanted, "names": names}
        return " ".join(filter(None, (word.format_map(values) for word in command.split())))

    def _say(
        self, command: str, words: str, first: str = "", removing: Sequence[Package] = ()
    ) -> str:
        """Advise to do `first` and run `command` or, if that cannot be said safely, `words`."""
        if removing:
            command = f"{self._fill(self._tool.uninstall, packages=removing)} && {command}"
        if UNSAFE in first + command:
            return words + self._manner
        project = self._project
        if project is None or (project.folder and is_current(project.folder)):
            return f"{first}run: {command}"
        return f"{first}in {project.folder or 'the folder of its project'}, run: {command}"


def _tool_outside_projects(host: Package) -> tuple[_Tool, str]:
    """Return the tool that installed `host` and, if it has no commands, how to install, in words.

    pip's commands would miss such an install, or its own tool would change it back.
    """
    tool = installer_of(host)
    if "pixi" in tool or (host.prefix / "conda-meta/pixi").exists():
        return _Tool(), " with pixi"
    if host.site == host.prefix:
        return _Tool(), ", in a new --target folder that replaces this one"
    if tool not in ("", "pip", "uv"):
        return _Tool(), f" with {shell.name(tool).replace(UNSAFE, 'the tool that installed it')}"
    return (_UV if tool == "uv" else _PIP), ""


def _wheel_word(source: str) -> str:
    """Return a wheel's URL or path for a command. It is `UNSAFE` if the file is gone."""
    path = os.path.expanduser(source)
    return shell.path(Path(path).as_posix()) if os.path.isfile(path) else shell.url(source)
