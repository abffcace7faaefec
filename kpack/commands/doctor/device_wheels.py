"""Check that a host has the device wheels that each GPU needs, and none of another release."""

from collections.abc import Sequence

from kpack.commands.doctor.advice import label
from kpack.commands.doctor.subjects import Subject
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.wheels.installed import Package


def check_device_wheels(subject: Subject, gpus: Sequence[str]) -> list[str]:
    """Report each GPU that lacks a device wheel of the host's own build, and return the others."""
    installed = {device.project for device in subject.devices}
    supplied = []
    for gpu in gpus:
        missing = sorted(subject.extras.needed_by(gpu) - installed)
        if not missing or subject.was_made_without(gpu):
            supplied.append(gpu)
            continue
        stale = []
        for device in subject.stale:
            if device.project in missing or _serves(device, gpu, subject.registry):
                stale.append(device)
        if stale:
            _report_stale(subject, gpu, gpus, stale)
        elif misplaced := [device for device in subject.misplaced if device.project in missing]:
            message = (
                f"{gpu} needs {misplaced[0].name} beside the host, in {subject.inventory.folder},"
                f" since its files are not found in {misplaced[0].site}; install both in one folder"
            )
            subject.fail("missing-pack", message)
        else:
            fact = f"{gpu} needs {', '.join(missing)}{_switch_cause(subject, gpu)}"
            subject.fail("missing-pack", f"{fact}; {subject.advice.install(gpu, gpus)}")
    return supplied


def _serves(device: Package, gpu: str, registry: Registry) -> bool:
    if device.manifest:
        return gpu in device.manifest.gpus
    databases = find_databases((row.path for row in device.rows), registry)
    return any(gpu in database.gpus for database in databases.values())


def _report_stale(subject: Subject, gpu: str, gpus: Sequence[str], stale: list[Package]) -> None:
    advice, needed = subject.advice, subject.extras.needed_by(gpu)
    version = subject.extras.device_version
    is_upgrade = any(device.version != version for device in stale)
    if is_upgrade:
        cause = f"it is from another release than {label(advice.host)}: an upgrade without the"
        cause += " extra leaves the old device wheels in place"
    else:
        cause = f"it is from another build than {label(advice.host)}"
    absent = needed - {device.project for device in (*stale, *subject.devices)}
    if not (is_upgrade or absent) and all(device.project in needed for device in stale):
        mend = advice.reinstall(stale)
    else:
        # pip replaces a wheel that has the same name and a new version. Uninstall the others first:
        # doing so afterwards would delete the database files that they share with the new wheels.
        leaving = [d for d in stale if d.project not in needed or d.version == version]
        mend = advice.install(gpu, gpus, after_removing=leaving)
    for device in stale:
        subject.report.add("other-build", label(device), f"{cause}; {mend}")


def _switch_cause(subject: Subject, gpu: str) -> str:
    """Return a clause that says why the switch did not install `gpu`'s wheels, if that is known."""
    manifest, expected = subject.manifest, subject.extras.switch
    project = manifest and (manifest.switch or manifest.auto)
    switch = next((other for other in subject.site.packages if other.project == project), None)
    if switch is None or switch.manifest is None:
        return ""
    if expected and switch.version in expected.narrowed:
        return (
            f", but {label(switch)} brings only the wheels for"
            f" {expected.narrowed[switch.version]}: an extra or a lock file chose that version, or"
            " the installer could not get one of the default's device wheels"
        )
    if expected and switch.version == expected.empty and not subject.devices:
        return (
            f", but {label(switch)} brings none: an installer falls back on that version"
            " when it cannot install one of the default's device wheels"
        )
    if switch.manifest.role != "auto" or gpu in switch.manifest.gpus:
        return ""
    return (
        f", but {switch.name} chose for {', '.join(switch.manifest.gpus)}: pip and uv cache its"
        " first answer, so a changed GPU or a shared home folder keeps the old choice"
    )


def warn_of_leftovers(subject: Subject) -> None:
    """Warn of each device wheel of another build that no finding has named."""
    for device in subject.stale:
        if any(finding.place == label(device) for finding in subject.report.findings):
            continue
        message = f"{label(device)} is left from another build than {label(subject.advice.host)}"
        if _sharing_files(subject, device):
            message += ", and uninstalling it alone would delete files that are now in use"
        subject.report.warn("leftover-wheel", f"{message}; {removal_advice(subject, device)}")


def removal_advice(subject: Subject, stale: Package) -> str:
    """Say how to remove a stale device wheel without losing the files that it shares."""
    if owners := _sharing_files(subject, stale):
        return subject.advice.reinstall(owners, after_removing=[stale])
    return subject.advice.uninstall(stale)


def _sharing_files(subject: Subject, stale: Package) -> list[Package]:
    """Return the packages, among the host and its device wheels, that share a file with `stale`."""
    packages = filter(None, (subject.package, *subject.devices))
    return [package for package in packages if package.rows_by_path.keys() & stale.rows_by_path]
