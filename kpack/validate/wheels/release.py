"""Check the hosts of a release against each other."""

from collections.abc import Sequence

from kpack.release.wheel_sets import WheelSet
from kpack.validate.report import Report
from kpack.wheels.metadata import Field, extra_of, normalized, without_marker


def check_hosts_agree(sets: Sequence[WheelSet], report: Report) -> None:
    """Check that the hosts of a release have the same device extras and requirements.

    uv reads the metadata of one wheel of a release, and applies it to all of them.
    """
    releases: dict[tuple[str, str], list[WheelSet]] = {}
    for wheels in sets:
        # An installer that knows variants reads their metadata separately.
        if not wheels.host.name.variant:
            releases.setdefault(wheels.host.name.release, []).append(wheels)
    for hosts in releases.values():
        split = [wheels for wheels in hosts if wheels.extras.projects]
        if not split:
            continue
        model, expected = split[0].host, _device_lines(split[0])
        for wheels in hosts:
            if differing := sorted(_device_lines(wheels) ^ expected):
                message = (
                    f"it and {model.path.name} differ in '{': '.join(differing[0])}', so uv may"
                    " install no kernels; split the wheels of a release in one run"
                )
                report.add("hosts-disagree", wheels.host.path.name, message)


def _device_lines(wheels: WheelSet) -> set[Field]:
    # `all` is a device extra only for AMD's splitter. Its pins are still collected below.
    extras = set(wheels.extras.brings) - {"all"}
    base = wheels.extras.switch.base if wheels.extras.switch else ""
    lines = {("provides-extra", extra) for extra in extras}
    for text in wheels.host.metadata.all("Requires-Dist"):
        requirement = without_marker(text)
        is_pin = requirement is not None and wheels.extras.is_of_the_release(requirement)
        if is_pin or extra_of(text) in extras:
            # Each build tag has versions of its own, and any of them will do.
            if requirement and is_pin and not wheels.extras.is_switch(requirement):
                text = text.replace(f"=={wheels.extras.device_version}", "==0")
            lines.add(normalized(("requires-dist", text.replace(base, "0") if base else text)))
    return lines
