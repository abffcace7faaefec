"""Say how to mend a fault: with a command if one can be given safely, and otherwise in words."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from kpack.commands.doctor import shell
from kpack.commands.doctor.installers import Pip, UvPip
from kpack.commands.doctor.projects import is_current
from kpack.commands.doctor.shell import Command, Word
from kpack.commands.doctor.subjects import Subject
from kpack.errors import KpackError
from kpack.thinning.origin import origin_of_package
from kpack.wheels.installed import Package
from kpack.wheels.names import parse_wheel_name


def label(package: Package) -> str:
    """Return the package's name, followed by its version if that is valid."""
    return f"{package.name} {package.version}" if shell.version(package.version) else package.name


def install(
    subject: Subject, gpu: str, gpus: Sequence[str], after_removing: Sequence[Package] = ()
) -> str:
    """Say how to install the device wheels that `gpu`, one of the examined `gpus`, needs."""
    installer, offered = subject.installer, subject.device_wheels.extras
    others = list(filter(None, map(offered.extra_for, gpus)))
    commands, preparation = (
        installer.add(offered.extra_for(gpu) or "", others),
        installer.preparation(),
    )
    mentions = installer.project.mentions if installer.project else ()
    for mention in mentions:
        brought = set[str]().union(*(offered.brings.get(extra, ()) for extra in mention.extras))
        if mention.group and offered.needed_by(gpu) <= brought:
            commands, preparation = installer.select(mention.group, mention.is_extra), ""
    if preparation is not None and (text := _run(installer, commands, after_removing)):
        return f"{preparation}{_index_reminder(installer)}{text}"
    host, extra = installer.host, offered.extra_for(gpu) or ""
    wanted = installer.manner and shell.requirement(host.project, host.version, [extra])
    return f"install {wanted or 'the device wheels of this release'}{installer.manner}"


def reinstall(
    subject: Subject, packages: Sequence[Package], after_removing: Sequence[Package] = ()
) -> str:
    """Say how to restore the files of `packages`, as they are in the subject's release."""
    installer = subject.installer
    host, device_version = installer.host, subject.device_wheels.extras.device_version
    wanted = [
        shell.requirement(package.project, host.version if package is host else device_version)
        for package in packages
    ]
    reminder = _index_reminder(installer)
    if list(packages) == [host] and (wheel := _wheel_word(origin_of_package(host).wheel)):
        wanted, reminder = [wheel], ""
    text = _run(installer, installer.repair(packages, wanted), after_removing)
    return f"{reminder}{text}" if text else f"reinstall it{installer.manner}"


def install_fat_wheel(subject: Subject) -> str:
    """Say how to replace a thinned package with the wheel that it was made from."""
    installer, manifest = subject.installer, subject.manifest
    assert manifest is not None
    host, source = installer.host, manifest.fat_wheel
    version = host.version
    with suppress(KpackError):  # --local-version gave the thinned wheel another.
        version = parse_wheel_name(unquote(source.rpartition("/")[2])).version
    index_url, reminder = manifest.index_url, ""
    wanted = shell.requirement(host.project, version)
    if source and not index_url:
        wanted = _wheel_word(source)
    elif not source:
        # An older kpack thinned it, or it was thinned in place after an index supplied it.
        index_url, reminder = installer.index_of(host), _index_reminder(installer)
        wanted = None if origin_of_package(host).wheel else wanted
    if text := _run(installer, installer.replace([wanted], index_url)):
        return f"{reminder}{text}"
    return f"install it again from {source or 'where it first came from'}{installer.manner}"


def uninstall(subject: Subject, package: Package) -> str:
    installer = subject.installer
    return _run(installer, [], [package]) or f"uninstall it{installer.manner}"


def reinstall_as_copies(subject: Subject) -> str:
    """Say how to replace uv's symlinks with real files."""
    installer, host = subject.installer, subject.installer.host
    if not isinstance(installer, UvPip):
        installer = UvPip(host, installer.index_url)
    pin = shell.requirement(host.project, host.version)
    (command,) = installer.replace([pin], installer.index_of(host))
    return _run(installer, [[*command, "--link-mode copy"]]) or "reinstall it with another mode"


def _wheel_word(source: str) -> Word:
    """Return a wheel's URL or path for a command, unless the file is gone."""
    path = os.path.expanduser(source)
    return shell.path(Path(path).as_posix()) if os.path.isfile(path) else shell.url(source)


def _index_reminder(installer: Pip) -> str:
    """Say that a command needs an index, if none is known. PyPI has no version with a `+`."""
    host = installer.host
    is_found = installer.project or installer.index_of(host) or "+" not in host.version
    return "" if is_found else "make the index that it came from your default, and "


def _run(installer: Pip, commands: list[Command], removing: Sequence[Package] = ()) -> str:
    """Return `run: COMMANDS`, or "" if there is none or any word of them is not valid."""
    line = shell.line([*(installer.uninstall(removing) if removing else ()), *commands])
    project = installer.project
    if not line:
        return ""
    if project is None or (project.folder and is_current(project.folder)):
        return f"run: {line}"
    return f"in {project.folder or 'the folder of its project'}, run: {line}"
