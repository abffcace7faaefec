"""Build the shell commands that `doctor` suggests.

Names and versions come from installed metadata, which anyone may have written. A command is
suggested only if all of them are valid, and so hold nothing that a shell would interpret.
"""

import re
from collections.abc import Sequence

from packaging.version import VERSION_PATTERN

from kpack.wheels.installed import Package

_NAME = re.compile(r"[a-z0-9](?:[a-z0-9._-]*[a-z0-9])?", re.ASCII | re.IGNORECASE)
_VERSION = re.compile(VERSION_PATTERN, re.ASCII | re.IGNORECASE | re.VERBOSE)
# No wheel can have a longer name or version: its file name would be too long.
_LONGEST = 255
_UNINSTALL = "pip uninstall -y"


def label(package: Package) -> str:
    """Return the package's name, followed by its version if that is valid."""
    if _is_valid(_VERSION, package.version):
        return f"{package.name} {package.version}"
    return package.name


def install(host: Package, extra: str | None, after_removing: Sequence[Package] = ()) -> str:
    """Say how to install the device wheels that `extra` requires."""
    pin = extra and _requirement(host.project, host.version, extra)
    return _run("pip install", [pin], after_removing) or "install the device wheels of this release"


def reinstall(
    packages: Sequence[Package], version: str, after_removing: Sequence[Package] = ()
) -> str:
    """Say how to restore the files of `packages`, as they are in `version`."""
    pins = [_requirement(package.project, version) for package in packages]
    return _run("pip install --force-reinstall --no-deps", pins, after_removing) or "reinstall it"


def uninstall(package: Package) -> str:
    return _run(_UNINSTALL, [_name(package)]) or "uninstall it"


def reinstall_as_copies(package: Package) -> str:
    """Say how to replace uv's symlinks with real files."""
    pin = _requirement(package.project, package.version)
    command = "uv pip install --reinstall --no-deps --link-mode copy"
    return _run(command, [pin]) or "reinstall it with another link mode"


def _run(command: str, words: Sequence[str | None], after_removing: Sequence[Package] = ()) -> str:
    """Return `run: COMMAND WORDS`, or "" if any word is None because it was not valid."""
    names = list(map(_name, after_removing))
    line = [_UNINSTALL, *names, "&&", command, *words] if names else [command, *words]
    return f"run: {' '.join(filter(None, line))}" if all(line) else ""


def _name(package: Package) -> str | None:
    return package.project if _is_valid(_NAME, package.project) else None


def _requirement(project: str, version: str, extra: str | None = None) -> str | None:
    """Return the quoted requirement, or None if any part of it is not valid."""
    if not (_is_valid(_NAME, project) and _is_valid(_VERSION, version)):
        return None
    if extra is not None:
        if not _is_valid(_NAME, extra):
            return None
        project = f"{project}[{extra}]"
    # Between double quotes, bash would treat the "!" of a version epoch as history expansion.
    quote = "'" if "!" in version else '"'
    return f"{quote}{project}=={version}{quote}"


def _is_valid(pattern: re.Pattern[str], text: str) -> bool:
    return len(text) <= _LONGEST and bool(pattern.fullmatch(text))
