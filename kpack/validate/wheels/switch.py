"""Check that a host's switch is present, and requires the device wheels of the host's default."""

from collections.abc import Iterator

from kpack.formats.manifest import Manifest
from kpack.io.streams import sha256
from kpack.release.metadata import default_keys, extra_name
from kpack.release.switch import WHEEL_POSITIONS, Position, Switch
from kpack.validate.report import Report
from kpack.validate.wheels.release_lines import template_requirements
from kpack.validate.wheels.subject import Subject
from kpack.wheels.metadata import normalized, parse_requirement, under_extra, without_marker
from kpack.wheels.reader import Wheel
from kpack.wheels.record import RecordRow, sha256_row, write_record
from kpack.wheels.zip.rules import zip_faults


def check_switch(subject: Subject, report: Report) -> None:
    found, switch = subject.host_manifest, subject.wheels.extras.switch
    if found is None or switch is None:
        return
    host = subject.wheels.host
    # Another host of the release may have a later build tag, and so decide the version.
    is_alone = len(found.release_tags) == 1 and not host.name.build
    if is_alone and switch.base != Switch.for_release([host.name], None).base:
        report.add("manifest", subject.name, "its switch is for another version")
    given = {str(wheel.name): wheel for wheel in subject.wheels.switches}
    for position in WHEEL_POSITIONS:
        name = str(switch.wheel_name(position))
        if name not in given:
            report.add("missing-wheel", subject.name, f"its switch {name} is missing")
            continue
        wheel = given[name]
        report.checked.append(wheel.path.name)
        if wheel.archive:
            report.add_each("zip", name, zip_faults(wheel.archive))
        report.add_each("metadata", name, _file_faults(wheel, switch, position, host, found))
        if position != Position.NARROWED:
            report.add_each("extras", name, _requirement_faults(wheel, subject, found))
    if found.default != "auto" and host.path.with_name(switch.file_names[-1]).exists():
        message = f"installers would prefer it, though the default is {found.default}"
        report.add("stray-wheel", switch.file_names[-1], message)


def _file_faults(
    wheel: Wheel, switch: Switch, position: Position, host: Wheel, found: Manifest
) -> Iterator[str]:
    """Yield a fault for each file that is not what `split` writes, given the requirements."""
    folder, required = f"{wheel.name.stem}.dist-info/", wheel.metadata.all("Requires-Dist")
    files = switch.dist_info_files(position, host.name.project, required, found.format)
    rows = [sha256_row(folder + name, sha256([text]), len(text)) for name, text in files.items()]
    files["RECORD"] = write_record([*rows, RecordRow(folder + "RECORD")])
    for name in sorted({*wheel.members, *(folder + name for name in files)}):
        member, expected = wheel.members.get(name), files.get(name.removeprefix(folder))
        if member is None or member.is_link or not name.startswith(folder) or expected is None:
            yield f"{name} is missing, or is no file of a switch"
        elif member.size != len(expected) or b"".join(member.chunks()) != expected:
            yield f"{name} is not what kpack writes for this host"


def _requirement_faults(wheel: Wheel, subject: Subject, found: Manifest) -> Iterator[str]:
    """Yield a fault unless the switch requires exactly what the default's extras gained."""
    extras, templates = subject.wheels.extras, template_requirements(subject, found)
    names = [extra_name(key) for key in default_keys(found.default)]
    of_the_default = {}
    for extra, requirement in extras.metadata.requirements():
        is_pin = extras.is_of_the_release(requirement) and not extras.is_switch(requirement)
        base = str(without_marker(str(requirement)))
        if extra in names and (is_pin or base in templates):
            of_the_default[str(requirement)] = base
    covered = set()
    for line in wheel.metadata.all("Requires-Dist"):
        readable = names if parse_requirement(line) else []
        in_host = {normalized(under_extra(line, name))[1] for name in readable}
        if in_host.isdisjoint(of_the_default):
            yield f"it requires '{line}', which the default, {found.default}, does not"
        covered |= in_host
    for line, base in of_the_default.items():
        if line not in covered:
            yield f"a plain install does not bring {base}"
