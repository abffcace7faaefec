"""Check that a host's switch is present, and that each of its versions brings the right wheels."""

import json
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kpack import limits
from kpack.formats.manifest import Manifest
from kpack.io.data import FileAt
from kpack.io.streams import sha256
from kpack.release.auto_backend import DATA_FILE
from kpack.release.metadata import default_keys, extra_name, extra_names
from kpack.release.switch import Switch
from kpack.release.versions import base_version
from kpack.release.wheel_sets import Extras
from kpack.validate.wheels.extras import template_requirements
from kpack.validate.wheels.files import file_faults
from kpack.validate.wheels.subject import Subject
from kpack.wheels.metadata import normalized, parse_requirement, under_extra, without_marker
from kpack.wheels.names import sdist_stem
from kpack.wheels.paths import SDIST_SUFFIX
from kpack.wheels.reader import Wheel
from kpack.wheels.record import RecordRow, sha256_row, write_record
from kpack.wheels.zip.rules import zip_faults


def check_switch(subject: Subject) -> None:
    found, switch, host = subject.host_manifest, subject.extras.switch, subject.wheels.host
    if found is None or switch is None:
        return
    # Another host of the release may have a later build tag, and so decide the version.
    is_alone = found.speaks_for_release and not host.name.build
    if is_alone and switch.base != base_version(host.name):
        subject.add("manifest", "its switch is for another version")
    given = {str(wheel.name): wheel for wheel in subject.wheels.switches}
    brought, gained, report = {}, _Gained(subject, found), subject.report
    for version in switch.wheel_versions:
        name = str(switch.wheel_name(version))
        if name not in given:
            subject.add("missing-wheel", f"its switch {name} is missing")
            continue
        wheel = given[name]
        report.checked.append(wheel.path.name)
        if wheel.archive:
            report.add_each("zip", name, zip_faults(wheel.archive))
        required = wheel.metadata.all("Requires-Dist")
        files = switch.dist_info_files(version, host.name.project, required, found.format)
        expected = _with_record(files, f"{wheel.name.stem}.dist-info/")
        report.add_each("metadata", name, file_faults(wheel, wheel.members, expected).values())
        choices = _choices(subject, switch, version, found.default)
        faults = [list(gained.faults(required, keys)) for keys in choices]
        report.add_each("extras", name, faults[0] if all(faults) else [])
        brought[version] = _wheels_brought(wheel, subject.extras)
    if len(brought) == len(switch.wheel_versions):
        subject.add_each("extras", _narrowing_faults(switch, brought, subject))
    if found.default != "auto" and host.path.with_name(switch.file_names[-1]).exists():
        message = f"installers would prefer it, though the default is {found.default}"
        report.add("stray-wheel", switch.file_names[-1], message)


def _with_record(files: Mapping[str, bytes], dist_info: str) -> dict[str, bytes]:
    members = {dist_info + name: text for name, text in files.items()}
    rows = [sha256_row(name, sha256([text]), len(text)) for name, text in members.items()]
    return members | {dist_info + "RECORD": write_record([*rows, RecordRow(dist_info + "RECORD")])}


def _choices(subject: Subject, switch: Switch, version: str, default: str) -> list[list[str]]:
    """List each set of extras, by their keys, whose requirements this version may have."""
    if switch.is_emptiable:
        return [[] if version == switch.empty else default_keys(default)]
    keys = [switch.narrowed.get(version, "all")]
    if version == switch.default:
        keys = default_keys(default)
    if any(_has_kernels(key, subject) for key in keys):
        return [keys]
    # A host without code for them has empty wheels, if no marker tells it from one with the code.
    has_empty_wheels = any(map(subject.extras.needed_by, keys))
    return [["all"], keys] if has_empty_wheels else [["all"]]


class _Gained:
    """The requirements that the split gave a host's extras, and that its switch repeats."""

    def __init__(self, subject: Subject, found: Manifest) -> None:
        self._extras = extras = subject.extras
        self._is_alone = found.speaks_for_release
        self._templates = template_requirements(subject, found)
        requirements = extras.metadata.requirements()
        self._lines = {str(line) for _, line in requirements}
        # Without their markers: those that apply to this host, and those of any host.
        self._by_extra: dict[str, set[str]] = {}
        for extra, line in requirements:
            is_pin = extras.is_of_the_release(line) and not extras.is_switch(line)
            if extra and (is_pin or _base(line) in self._templates):
                here = self._by_extra.setdefault(extra, set())
                if extras.may_apply(line, extra):
                    here.add(_base(line))
        self._of_any_host = {_base(line) for extra, line in requirements if extra in self._by_extra}

    def faults(self, lines: Sequence[str], keys: Sequence[str]) -> Iterator[str]:
        """Yield a fault unless `lines` require for this host just what the extras `keys` gained."""
        extras, names, required = self._extras, list(map(extra_name, keys)), set()
        expected = {base for name in names for base in self._by_extra.get(name, ())}
        for line in lines:
            requirement = parse_requirement(line)
            if requirement is None or extras.is_switch(requirement):
                yield f"it requires '{line}', which no extra does"
                continue
            base, in_extras = _base(requirement), (_under(line, name) for name in names)
            unwanted = f"it requires '{line}', which the extras for {', '.join(keys)} do not"
            if self._is_alone and self._lines.isdisjoint(in_extras):
                yield unwanted
            elif extras.may_apply(requirement, ""):
                # Only a requirement with a marker of its own may hold in part of the host's scope.
                if extras.applies(requirement, "") or base in self._templates:
                    required.add(base)
                if base not in expected:
                    yield unwanted
            elif base not in self._of_any_host:
                yield f"it requires '{line}', which no extra does"
        for base in sorted(expected - required):
            yield f"an install that gets it does not bring {base}"


def _base(requirement: Requirement) -> str:
    return str(without_marker(str(requirement)))


def _under(requirement: str, extra: str) -> str:
    """Return the host's line that gives `requirement` to `extra`."""
    return normalized(under_extra(requirement, extra))[1]


def _has_kernels(key: str, subject: Subject) -> bool:
    """Whether a device wheel of this host has files for a GPU that `key` names."""
    members = set(subject.registry.members(key)) if key != "all" else set(subject.registry.gpus)
    brought = subject.extras.needed_by(key)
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
    extras, registry = subject.extras, subject.registry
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
                and list(map(str, lines[extra])) == [_under(switch.accepting(accepted), extra)]
                and all(brought[version] >= own for version in accepted)
                and (brought[accepted[-1]] == own or extra not in with_kernels)
            )
        if not is_right:
            yield f"with {extra}, an installer would take the wrong version of the switch"


def check_auto(subject: Subject) -> None:
    """Check that the source distribution of `--default auto` is next to the host, and correct."""
    found, host = subject.host_manifest, subject.wheels.host
    if found is None or found.default != "auto":
        return
    switch = subject.extras.switch
    stem = switch.sdist_stem if switch else sdist_stem(found.auto, host.version)
    path = host.path.with_name(Path(stem + SDIST_SUFFIX).name)
    if not path.is_file():
        subject.add("missing-wheel", f"its source distribution {path.name} is missing")
    elif sha256(FileAt(path).chunks()).hex() != found.auto_sha256:
        subject.report.add(
            "altered", path.name, "it is not the file that kpack wrote for this host"
        )
    elif not _chooses_rightly(path, stem, found, subject):
        subject.report.add("extras", path.name, "it does not require what the host's extras do")


def _chooses_rightly(path: Path, stem: str, found: Manifest, subject: Subject) -> bool:
    try:
        with tarfile.open(path) as archive:
            file = archive.extractfile(f"{stem}/{DATA_FILE}")
            release = json.loads(file.read(limits.METADATA_BYTES) if file else b"")
        chosen = {key: release["gpus"][key] for key in found.gpus} | {"all": release["all"]}
        for key, requirements in chosen.items():
            projects = {text.partition("==")[0] for text in map(str, requirements)}
            if not projects.issuperset(subject.extras.needed_by(key)):
                return False
    except (tarfile.TarError, zlib.error, EOFError, ValueError, LookupError, TypeError):
        return False
    return True
