"""Check that a host's extras bring its device wheels, and that those require the host."""

from collections.abc import Iterator

from packaging.utils import canonicalize_name

from kpack.results import Finding
from kpack.wheel_sets import WheelSet, pins
from kpack.wheels.reader import Wheel


def check_extras(wheels: WheelSet) -> Iterator[Finding]:
    extras, host, name = wheels.extras, wheels.host, wheels.host.path.name
    present = {device.name.project for device in wheels.devices}
    for project in sorted(extras.projects - present):
        yield Finding("missing-wheel", name, f"its device wheel {project} is missing")
    for project in sorted(present - extras.needed_by("all")):
        yield Finding("extras", name, f"the extra device-all does not bring {project}")
    if host.manifest and host.manifest.role == "host":
        for gpu in host.manifest.gpus:
            if extras.extra_for(gpu) is None:
                yield Finding("extras", name, f"it has no extra device-{gpu}")
    for device in wheels.devices:
        if not _requires(device, host):
            yield Finding("extras", device.path.name, "it does not require its host's version")
        for gpu in device.manifest.gpus if device.manifest else ():
            if device.name.project not in extras.needed_by(gpu):
                yield Finding("extras", name, f"device-{gpu} does not bring {device.name.project}")


def _requires(device: Wheel, host: Wheel) -> bool:
    return any(
        canonicalize_name(requirement.name) == host.name.project and pins(requirement, host.version)
        for extra, requirement in device.metadata.requirements()
        if extra is None
    )
