"""Check that a host has the device wheels that each GPU needs, and none of another release."""

from collections.abc import Sequence

from kpack.commands.doctor import advice
from kpack.commands.doctor.subjects import Subject
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.validate.report import Report
from kpack.wheels.installed import Package


def check_device_wheels(subject: Subject, gpus: Sequence[str], report: Report) -> list[str]:
    """Report each GPU that lacks a device wheel of the host's own build, and return the others."""
    host, device_wheels = subject.package, subject.device_wheels
    if host is None:
        return list(gpus)
    installed = {device.project for device in device_wheels.current}
    supplied = []
    for gpu in gpus:
        missing = sorted(device_wheels.extras.needed_by(gpu) - installed)
        if not missing or subject.was_made_without(gpu):
            supplied.append(gpu)
            continue
        stale = []
        for device in device_wheels.stale:
            if device.project in missing or _serves(device, gpu, subject.inventory.registry):
                stale.append(device)
        if stale:
            _report_stale(subject, host, gpu, gpus, stale, report)
        elif misplaced := [device for device in subject.misplaced if device.project in missing]:
            message = (
                f"{gpu} needs {misplaced[0].name} beside the host, in {host.site}, since its files"
                f" are not found in {misplaced[0].site}; install both in one folder"
            )
            report.add("missing-pack", subject.name, message)
        else:
            mend = advice.install(subject, gpu, gpus)
            message = f"{gpu} needs {', '.join(missing)}{_switch_cause(subject, gpu)}; {mend}"
            report.add("missing-pack", subject.name, message)
    return supplied


def _serves(device: Package, gpu: str, registry: Registry) -> bool:
    if device.manifest:
        return gpu in device.manifest.gpus
    databases = find_databases((row.path for row in device.rows), registry)
    return any(gpu in database.gpus for database in databases.values())


def _report_stale(
    subject: Subject,
    host: Package,
    gpu: str,
    gpus: Sequence[str],
    stale: Sequence[Package],
    report: Report,
) -> None:
    device_wheels = subject.device_wheels
    needed = device_wheels.extras.needed_by(gpu)
    version = device_wheels.extras.device_version
    is_upgrade = any(device.version != version for device in stale)
    if is_upgrade:
        cause = f"it is from another release than {advice.label(host)}: an upgrade without the"
        cause += " extra leaves the old device wheels in place"
    else:
        cause = f"it is from another build than {advice.label(host)}"
    absent = needed - {device.project for device in (*stale, *device_wheels.current)}
    if not (is_upgrade or absent) and all(device.project in needed for device in stale):
        mend = advice.reinstall(subject, stale)
    else:
        # pip replaces a wheel that has the same name and a new version. Uninstall the others first:
        # doing so afterwards would delete the database files that they share with the new wheels.
        leaving = [d for d in stale if d.project not in needed or d.version == version]
        mend = advice.install(subject, gpu, gpus, after_removing=leaving)
    for device in stale:
        report.add("other-build", advice.label(device), f"{cause}; {mend}")


def _switch_cause(subject: Subject, gpu: str) -> str:
    """Return a clause that says why the switch did not install `gpu`'s wheels, if that is known."""
    device_wheels = subject.device_wheels
    switch, expected = device_wheels.switch, device_wheels.extras.switch
    if switch is None or switch.manifest is None:
        return ""
    if expected and switch.version in expected.narrowed:
        return (
            f", but {advice.label(switch)} brings only the wheels for"
            f" {expected.narrowed[switch.version]}: an extra or a lock file chose that version, or"
            " the installer could not get one of the default's device wheels"
        )
    if expected and switch.version == expected.empty and not device_wheels.current:
        return (
            f", but {advice.label(switch)} brings none: an installer falls back on that version"
            " when it cannot install one of the default's device wheels"
        )
    if switch.manifest.role != "auto" or gpu in switch.manifest.gpus:
        return ""
    return (
        f", but {switch.name} chose for {', '.join(switch.manifest.gpus)}: pip and uv cache its"
        " first answer, so a changed GPU or a shared home folder keeps the old choice"
    )


def warn_of_leftovers(subject: Subject, report: Report) -> None:
    """Warn of each device wheel of another build that no finding has named."""
    host = subject.package
    if host is None:
        return
    named = {finding.place for finding in report.findings} if subject.device_wheels.stale else set()
    for device in subject.device_wheels.stale:
        if advice.label(device) in named:
            continue
        message = f"{advice.label(device)} is left from another build than {advice.label(host)}"
        if _sharing_files(subject, device):
            message += ", and uninstalling it alone would delete files that are now in use"
        report.warn("leftover-wheel", f"{message}; {removal_advice(subject, device)}")


def removal_advice(subject: Subject, stale: Package) -> str:
    """Say how to remove a stale device wheel without losing the files that it shares."""
    owners = _sharing_files(subject, stale)
    if not owners or subject.package is None:
        return advice.uninstall(subject, stale)
    return advice.reinstall(subject, owners, after_removing=[stale])


def _sharing_files(subject: Subject, stale: Package) -> list[Package]:
    """Return the packages, among the host and its device wheels, that share a file with `stale`."""
    paths = {row.path for row in stale.rows}
    owners = []
    for package in (subject.package, *subject.device_wheels.current):
        if package and any(row.path in paths for row in package.rows):
            owners.append(package)
    return owners
