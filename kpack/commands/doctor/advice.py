"""The commands that `doctor` prints for pasting.

Names and versions come from installed metadata, which anyone may have written. A command is
given only if all of them are valid, and so mean nothing to a shell.
"""

import re
from collections.abc import Sequence

from packaging.version import VERSION_PATTERN

from kpack.wheels.installed import Package

_NAME = re.compile(r"[a-z0-9](?:[a-z0-9._-]*[a-z0-9])?", re.ASCII | re.IGNORECASE)
_VERSION = re.compile(VERSION_PATTERN, re.ASCII | re.IGNORECASE | re.VERBOSE)
# No wheel can have a longer name or version: its file name would be too long.
_LONGEST = 255


def label(package: Package) -> str:
    """The package's name and, if it is valid, its version."""
    if _is_valid(_VERSION, package.version):
        return f"{package.name} {package.version}"
    return package.name


def install(host: Package, extra: str | None, after_removing: Sequence[Package] = ()) -> str:
    """How to install the device wheels that `extra` brings."""
    requirement = _requirement(host.project, host.version, extra)
    if extra is None or requirement is None or not _have_valid_names(after_removing):
        return "install the device wheels of this release"
    return _run(after_removing, f"pip install {requirement}")


def reinstall(
    packages: Sequence[Package], version: str, after_removing: Sequence[Package] = ()
) -> str:
    """How to put the files of `packages` back, as they are in `version`."""
    requirements = []
    for package in packages:
        requirement = _requirement(package.project, version)
        if requirement is None or not _have_valid_names(after_removing):
            return "reinstall it"
        requirements.append(requirement)
    return _run(after_removing, f"pip install --force-reinstall --no-deps {' '.join(requirements)}")


def uninstall(package: Package) -> str:
    if not _have_valid_names([package]):
        return "uninstall it"
    return f"run: pip uninstall -y {package.project}"


def reinstall_as_copies(package: Package) -> str:
    """How to replace the links that uv has made by files."""
    requirement = _requirement(package.project, package.version)
    if requirement is None:
        return "reinstall it with another link mode"
    return f"run: uv pip install --reinstall --no-deps --link-mode copy {requirement}"


def _run(after_removing: Sequence[Package], command: str) -> str:
    if not after_removing:
        return f"run: {command}"
    names = " ".join(package.project for package in after_removing)
    return f"run: pip uninstall -y {names} && {command}"


def _requirement(project: str, version: str, extra: str | None = None) -> str | None:
    """The quoted requirement, or None if a part of it is not valid."""
    if not (_is_valid(_NAME, project) and _is_valid(_VERSION, version)):
        return None
    if extra is not None:
        if not _is_valid(_NAME, extra):
            return None
        project = f"{project}[{extra}]"
    # Between double quotes, bash would take an epoch's "!" for a reference to its history.
    quote = "'" if "!" in version else '"'
    return f"{quote}{project}=={version}{quote}"


def _have_valid_names(packages: Sequence[Package]) -> bool:
    return all(_is_valid(_NAME, package.project) for package in packages)


def _is_valid(pattern: re.Pattern[str], text: str) -> bool:
    return len(text) <= _LONGEST and bool(pattern.fullmatch(text))
