"""Check that a host's switch is present, and that each of its versions brings the right wheels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kpack.formats.manifest import Manifest
from kpack.io.streams import sha256
from kpack.release.metadata import default_keys, extra_name, extra_names
from kpack.release.switch import Switch
from kpack.release.versions import base_version
from kpack.release.wheel_sets import Extras
from kpack.validate.report import Report
from kpack.validate.wheels.release_lines import template_requirements
from kpack.validate.wheels.subject import Subject
from kpack.wheels.metadata import normalized, parse_requirement, under_extra, without_marker
from kpack.wheels.reader import Wheel
from kpack.wheels.record import RecordRow, sha256_row, write_record
from kpack.wheels.zip.rules import zip_faults


def check_switch(subject: Subject, report: Report) -> None:
    found, extras, host = subject.host_manifest, subject.wheels.extras, subject.wheels.host
    if found is None or (switch := extras.switch) is None:
        return
    # Another host of the release may have a later build tag, and so decide the version.
    is_alone = found.speaks_for_release and not host.name.build
    if is_alone and switch.base != base_version(host.name):
        report.add("manifest", subject.name, "its switch is for another version")
    given = {str(wheel.name): wheel for wheel in subject.wheels.switches}
    brought, gained = {}, _gained_by_extras(subject, found)
    for version in switch.wheel_versions:
        name = str(switch.wheel_name(version))
        if name not in given:
            report.add("missing-wheel", subject.name, f"its switch {name} is missing")
            continue
        wheel, keys = given[name], _keys_of(version, switch, found)
        report.checked.append(wheel.path.name)
        if wheel.archive:
            report.add_each("zip", name, zip_faults(wheel.archive))
        report.add_each("metadata", name, _file_faults(wheel, switch, version, host, found))
        choices = [keys] if switch.is_emptiable else _with_kernels(keys, subject)
        faults = [
            list(_requirement_faults(wheel, choice, gained, extras, found)) for choice in choices
        ]
        report.add_each("extras", name, faults[0] if all(faults) else [])
        brought[version] = _wheels_brought(wheel, extras)
    if len(brought) == len(switch.wheel_versions):
        report.add_each("extras", subject.name, _narrowing_faults(switch, brought, subject))
    if found.default != "auto" and host.path.with_name(switch.file_names[-1]).exists():
        message = f"installers would prefer it, though the default is {found.default}"
        report.add("stray-wheel", switch.file_names[-1], message)


def _keys_of(version: str, switch: Switch, found: Manifest) -> list[str]:
    """Return the keys of the extras whose requirements this version of the switch must have."""
    if version == switch.empty:
        return []
    if version == switch.default or switch.is_emptiable:
        return default_keys(found.default)
    return [switch.narrowed.get(version, "all")]


def _with_kernels(keys: list[str], subject: Subject) -> list[list[str]]:
    """List what the switch may require in place of `keys`, if this host has no code for them."""
    if any(_has_kernels(key, subject) for key in keys):
        return [keys]
    # It has empty wheels for them if no marker tells it from a host that has the code.
    has_empty_wheels = any(map(subject.wheels.extras.needed_by, keys))
    return [["all"], keys] if has_empty_wheels else [["all"]]


def _file_faults(
    wheel: Wheel, switch: Switch, version: str, host: Wheel, found: Manifest
) -> Iterator[str]:
    """Yield a fault for each file that is not what `split` writes, given the requirements."""
    folder, required = f"{wheel.name.stem}.dist-info/", wheel.metadata.all("Requires-Dist")
    files = switch.dist_info_files(version, host.name.project, required, found.format)
    rows = [sha256_row(folder + name, sha256([text]), len(text)) for name, text in files.items()]
    files["RECORD"] = write_record([*rows, RecordRow(folder + "RECORD")])
    for name in sorted({*wheel.members, *(folder + name for name in files)}):
        member, expected = wheel.members.get(name), files.get(name.removeprefix(folder))
        if member is None or member.is_link or not name.startswith(folder) or expected is None:
            yield f"{name} is missing, or is no file of a switch"
        elif member.size != len(expected) or b"".join(member.chunks()) != expected:
            yield f"{name} is not what kpack writes for this host"


class _Gained(NamedTuple):
    """The requirements, without markers, that the split gave a host's extras.

    Attributes:
        by_extra: Those that apply to this host.
        of_any_host: All of them, with those for the release's other hosts.
        templates: Those that come from `--device-requires`.
        lines: Every requirement of the host, with its marker.
    """

    by_extra: Mapping[str, set[str]]
    of_any_host: set[str]
    templates: set[str]
    lines: set[str]


def _gained_by_extras(subject: Subject, found: Manifest) -> _Gained:
    extras, templates = subject.wheels.extras, template_requirements(subject, found)
    requirements, by_extra = extras.metadata.requirements(), dict[str, set[str]]()
    for extra, requirement in requirements:
        is_pin = extras.is_of_the_release(requirement) and not extras.is_switch(requirement)
        if extra and (is_pin or _base(requirement) in templates):
            here = by_extra.setdefault(extra, set())
            if extras.may_apply(requirement, extra):
                here.add(_base(requirement))
    of_any_host = {_base(line) for extra, line in requirements if extra in by_extra}
    return _Gained(by_extra, of_any_host, templates, {str(line) for _, line in requirements})


def _requirement_faults(
    wheel: Wheel, keys: Sequence[str], gained: _Gained, extras: Extras, found: Manifest
) -> Iterator[str]:
    """Yield a fault unless `wheel` requires for this host just what the extras `keys` gained."""
    expected = {base for key in keys for base in gained.by_extra.get(extra_name(key), ())}
    is_alone, required = found.speaks_for_release, set()
    for line in wheel.metadata.all("Requires-Dist"):
        if (parsed := parse_requirement(line)) is None or extras.is_switch(parsed):
            yield f"it requires '{line}', which no extra does"
            continue
        requirement = parsed
        if is_alone and not _is_a_line_of(line, keys, gained.lines):
            yield f"it requires '{line}', which the extras for {', '.join(keys)} do not"
        elif extras.may_apply(requirement, ""):
            # Only a requirement with a marker of its own may hold in part of the host's scope.
            if extras.applies(requirement, "") or _base(requirement) in gained.templates:
                required.add(_base(requirement))
            if _base(requirement) not in expected:
                yield f"it requires '{line}', which the extras for {', '.join(keys)} do not"
        elif _base(requirement) not in gained.of_any_host:
            yield f"it requires '{line}', which no extra does"
    for base in sorted(expected - required):
        yield f"an install that gets it does not bring {base}"


def _base(requirement: Requirement) -> str:
    return str(without_marker(str(requirement)))


def _is_a_line_of(line: str, keys: Sequence[str], in_host: set[str]) -> bool:
    return any(normalized(under_extra(line, extra_name(key)))[1] in in_host for key in keys)


def _has_kernels(key: str, subject: Subject) -> bool:
    """Whether a device wheel of this host has files for a GPU that `key` names."""
    members = set(subject.registry.members(key)) if key != "all" else set(subject.registry.gpus)
    brought = subject.wheels.extras.needed_by(key)
    present = {device.name.project: device.manifest for device in subject.wheels.devices}
    # A wheel that is missing is reported elsewhere.
    return any(
        (found := present.get(name)) is None or (found.keys and members.intersection(found.gpus))
        for name in brought
    )


def _wheels_brought(wheel: Wheel, extras: Extras) -> set[str]:
    """Return the host's device wheels that an install of the switch `wheel` gets."""
    own = [line for _, line in wheel.metadata.requirements() if extras.is_device_wheel(line)]
    return {canonicalize_name(line.name) for line in own if extras.applies(line, "")}


def _narrowing_faults(
    switch: Switch, brought: Mapping[str, set[str]], subject: Subject
) -> Iterator[str]:
    """Yield a fault for each extra that makes an installer pick the wrong version of the switch."""
    extras, registry = subject.wheels.extras, subject.registry
    keys = [key for key in (*registry.nodes, "all") if _has_kernels(key, subject)]
    # For any other extra, the switch brings everything.
    with_kernels = {name for key in keys for name in extra_names(key, registry)}
    lines: dict[str | None, list[Requirement]] = {}
    for extra, requirement in extras.metadata.requirements():
        if extras.is_switch(requirement):
            lines.setdefault(extra, []).append(requirement)
    for extra, own in extras.brings.items():
        if extra not in with_kernels and extra not in lines:
            continue  # the fat wheel's own extra, or one with nothing for this host
        accepted = switch.wheel_versions
        for line in lines.get(extra, ()):
            accepted = [version for version in accepted if line.specifier.contains(version, True)]
        if switch.is_emptiable:
            is_right = accepted == [switch.empty]
        elif extra not in lines:
            is_right = brought[switch.default] == own
        else:
            is_right = (
                switch.lowest in accepted
                and [str(line) for line in lines[extra]] == [_line(switch, accepted, extra)]
                and all(brought[version] >= own for version in accepted)
                and (brought[accepted[-1]] == own or extra not in with_kernels)
            )
        if not is_right:
            yield f"with {extra}, an installer would take the wrong version of the switch"


def _line(switch: Switch, accepted: Sequence[str], extra: str) -> str:
    return normalized(under_extra(switch.accepting(accepted), extra))[1]
