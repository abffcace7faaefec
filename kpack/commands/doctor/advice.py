"""Say how to mend a fault: with a command if one can be given safely, and otherwise in words."""

from collections.abc import Sequence

from kpack.commands.doctor import shell
from kpack.commands.doctor.installers import Pip, UvPip
from kpack.commands.doctor.projects import is_current
from kpack.commands.doctor.shell import Command
from kpack.commands.doctor.subjects import Subject
from kpack.wheels.installed import Package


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
    for mention in installer.project.mentions if installer.project else ():
        brought = set[str]().union(*(offered.brings.get(extra, ()) for extra in mention.extras))
        if mention.group and offered.needed_by(gpu) <= brought:
            commands, preparation = installer.select(mention.group, mention.is_extra), ""
    text = preparation is not None and _run(installer, commands, after_removing)
    return f"{preparation}{text}" if text else "install the device wheels of this release"


def reinstall(
    subject: Subject, packages: Sequence[Package], after_removing: Sequence[Package] = ()
) -> str:
    """Say how to restore the files of `packages`, as they are in the subject's release."""
    installer = subject.installer
    commands = installer.reinstall(packages, installer.host.version)
    return _run(installer, commands, after_removing) or "reinstall it"


def uninstall(subject: Subject, package: Package) -> str:
    return _run(subject.installer, [], [package]) or "uninstall it"


def reinstall_as_copies(subject: Subject) -> str:
    """Say how to replace uv's symlinks with real files."""
    installer, host = subject.installer, subject.installer.host
    if not isinstance(installer, UvPip):
        installer = UvPip(host, installer.index_url)
    command = installer.reinstall([host], host.version)[-1]
    return _run(installer, [[*command, "--link-mode copy"]]) or "reinstall it with another mode"


def _run(installer: Pip, commands: list[Command], removing: Sequence[Package] = ()) -> str:
    """Return `run: COMMANDS`, or "" if any word of them is not valid."""
    line = shell.line([*(installer.uninstall(removing) if removing else ()), *commands])
    project = installer.project
    if line is None:
        return ""
    if project is None or (project.folder and is_current(project.folder)):
        return f"run: {line}"
    return f"in {project.folder or 'the folder of its project'}, run: {line}"
