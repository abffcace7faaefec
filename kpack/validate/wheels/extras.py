"""Check that a host's extras install its device wheels, and that those require the host.

This holds for any splitter's wheels. `host_metadata` checks kpack's own more closely.
"""

from kpack.release.wheel_sets import pinned_projects
from kpack.validate.report import Report
from kpack.validate.wheels.subject import Subject
from kpack.validate.wheels.switch import check_switch


def check_extras(subject: Subject, report: Report) -> None:
    # A fat wheel's own extras are not checked.
    if not subject.host_manifest and not subject.split:
        return
    check_switch(subject, report)
    wheels, extras, name = subject.wheels, subject.wheels.extras, subject.name
    present = {device.name.project for device in wheels.devices}
    for project in sorted(extras.projects - present):
        report.add("missing-wheel", name, f"its device wheel {project} is missing")
    for project in sorted(present - extras.needed_by("all")):
        report.add("extras", name, f"the extra device-all does not bring {project}")
    for gpu in extras.gpus(subject.registry):
        if extras.extra_for(gpu) is None:
            report.add("extras", name, f"it has no extra device-{gpu}")
    followed = {
        name for device in wheels.devices if device.manifest for name in device.manifest.follows
    }
    for device in wheels.devices:
        pinned = pinned_projects(device.metadata, wheels.host.version)
        if wheels.host.name.project not in pinned and device.name.project not in followed:
            report.add("extras", device.path.name, "it does not require its host's version")
        if device.manifest is None:
            continue
        for gpu in device.manifest.gpus:
            if device.name.project not in extras.needed_by(gpu):
                report.add("extras", name, f"device-{gpu} does not bring {device.name.project}")
