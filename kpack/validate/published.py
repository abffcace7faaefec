"""Check a release as an index serves it, from the lists of files and the metadata alone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name

from kpack.errors import KpackError, located
from kpack.formats import manifest
from kpack.gpus.registry import Registry
from kpack.io.http import Client, MissingError
from kpack.io.scratch import Scratch
from kpack.io.session import Resources
from kpack.release.metadata import group_of
from kpack.release.switch import Switch
from kpack.release.versions import base_version, device_version, newest_build
from kpack.release.wheel_sets import pins
from kpack.validate.report import Report
from kpack.wheels.index import IndexFile, parse_place, project_files, read_dist_info, read_metadata
from kpack.wheels.install_scope import InstallScope
from kpack.wheels.metadata import Headers, holds, parse_requirement
from kpack.wheels.names import WheelName, canonical_version, parse_wheel_name


class _Index:
    def __init__(self, client: Client, url: str, scratch: Scratch) -> None:
        self._client, self._scratch = client, scratch
        self._place = parse_place(url, "--index-url")
        self._files_of = cache(self._list)
        self.metadata, self.sharers = cache(self._read), cache(self._sharers)

    def _list(self, project: str) -> list[IndexFile]:
        try:
            return project_files(self._client, self._place, project)
        except MissingError:
            return []

    def _read(self, file: IndexFile) -> Headers:
        return Headers.parse(read_metadata(self._client, file, self._scratch))

    def _sharers(self, device: IndexFile) -> list[frozenset[Tag]]:
        """Return the tags of each host whose kernels a shared device wheel has."""
        with located(device.name):
            content = read_dist_info(self._client, device, manifest.FILE_NAME, self._scratch)
            shared_by = manifest.read_manifest(content).shared_by
        return [parse_wheel_name(host).tags for host in shared_by]

    def wheels(self, project: str, version: str) -> dict[WheelName, IndexFile]:
        """Return the wheels of exactly this version, except variants."""
        wheels, release = {}, (canonicalize_name(project), canonical_version(version))
        for file in self._files_of(release[0]):
            try:
                name = parse_wheel_name(file.name)
            except KpackError:
                continue
            if name.release == release and not name.variant:
                wheels[name] = file
        return wheels


class _Host:
    """A published wheel of the project, which may or may not be a host.

    Attributes:
        device_pins: The requirements of its extras on device wheels, each with its extra.
        release_lines: What it requires of its release, without versions, which a rebuild changes.
    """

    def __init__(
        self, name: WheelName, metadata: Headers, names: Iterable[WheelName], registry: Registry
    ) -> None:
        self.name, self.lines, self._registry = name, metadata.requirements(), registry
        # It has the versions of a later build among `names`, if they were split together.
        self._builds = [other for other in names if other.build_order >= name.build_order]
        self.device_pins = [(e, line) for e, line in self.lines if e and self.device_pin(line)]
        self.switch = self._switch()
        self.release_lines = {f"{line.name}; {line.marker}" for _, line in self.device_pins}
        if self.switch:
            self.release_lines.add(self.switch.project)

    def device_pin(self, requirement: Requirement) -> str | None:
        """Return the version that `requirement` pins, if it is on one of the device wheels."""
        if not group_of(canonicalize_name(requirement.name), self._registry):
            return None
        versions = (self.name.version, *map(device_version, self._builds))
        return next((version for version in versions if pins(requirement, version)), None)

    def _switch(self) -> Switch | None:
        for extra, requirement in self.lines:
            project, specifier = canonicalize_name(requirement.name), str(requirement.specifier)
            for base in map(base_version, self._builds):
                if extra is None and project.endswith("-device") and f"={base}." in specifier:
                    return Switch(project, base, suffix=".dev0" if ".dev0" in specifier else "")
        return None


def check_published(
    releases: Iterable[str], url: str, registry: Registry, resources: Resources
) -> Report:
    """Check each of `releases`, which are written as `NAME==VERSION`, on the index at `url`."""
    wanted, report = [_parse_release(text) for text in releases], Report()
    with resources.scratch() as scratch, closing(Client()) as client:
        index = _Index(client, url, scratch)
        for project, version in wanted:
            _check_release(project, version, index, registry, report)
    report.skip("what the wheels hold")
    return report


def _parse_release(text: str) -> tuple[str, str]:
    requirement = parse_requirement(text)
    version = str(requirement.specifier).removeprefix("==") if requirement else ""
    if requirement is None or "*" in version or not pins(requirement, version):
        raise KpackError(f"with --index-url, write '{text}' as NAME==VERSION", kind="usage")
    return requirement.name, version


def _check_release(
    project: str, version: str, index: _Index, registry: Registry, report: Report
) -> None:
    files, place = index.wheels(project, version), f"{project}=={version}"
    if not files:
        report.add("missing-wheel", place, "the index has no wheel of this version")
        return
    hosts = [_Host(name, index.metadata(file), files, registry) for name, file in files.items()]
    report.checked += map(str, files)
    split = [host for host in hosts if host.device_pins]
    if not split:
        report.add("missing-wheel", place, "none of its wheels is split")
        return
    for host in hosts:
        if differing := sorted(host.release_lines ^ split[-1].release_lines):
            cause = f"it and {split[-1].name} differ in '{differing[0]}'"
            if not host.device_pins:
                cause = f"it is not split, and {split[-1].name} is"
            outcome = "so uv may install no kernels; delete it, and split all wheels in one run"
            report.add("hosts-disagree", str(host.name), f"{cause}, {outcome}")
    for host in split:
        latest = newest_build(name for name in files if name.tags == host.name.tags)
        if host.name == latest:  # even if it is yanked, since a pin still installs it
            faults = [*_device_faults(host, index, report), *_switch_faults(host, index, report)]
            report.add_each("missing-wheel", str(host.name), faults)
        elif not files[host.name].is_yanked:
            message = f"Poetry may install {latest} with this build's device wheels; delete it"
            report.add("hosts-disagree", str(host.name), message)


def _device_faults(host: _Host, index: _Index, report: Report) -> Iterator[str]:
    machines, needed = InstallScope.of(host.name.tags).machines(), set()
    for extra, line in host.device_pins:
        if any(holds(line, machine | {"extra": extra}) for machine in machines):
            needed.add((line.name, host.device_pin(line) or ""))
    published = {pin: index.wheels(*pin) for pin in sorted(needed)}
    offered = [wheel for wheels in published.values() for wheel in wheels.items()]
    shared = [file for name, file in offered if _is_for_any_python_of(name, host.name)]
    # A Python that was added later has wheels of its own. The shared ones lack its kernels.
    shares = bool(shared) and host.name.tags in index.sharers(shared[0])
    for (project, version), wheels in published.items():
        fitting = [file for name, file in wheels.items() if name.tags == host.name.tags]
        if shares:
            fitting += [file for file in wheels.values() if file in shared]
        yield from _file_faults(f"its device wheel {project} {version}", fitting, report)


def _is_for_any_python_of(device: WheelName, host: WheelName) -> bool:
    platforms = {tag.platform for tag in device.tags if tag.interpreter == "py3"}
    return device.tags != host.tags and host.platforms <= platforms


def _switch_faults(host: _Host, index: _Index, report: Report) -> Iterator[str]:
    if (switch := host.switch) is None:
        return
    versions = {switch.lowest, switch.default}
    for extra, requirement in host.lines:
        if extra and canonicalize_name(requirement.name) == switch.project:
            versions.update(clause.version for clause in requirement.specifier)
    own = {line.name for _, line in host.device_pins}
    for version in sorted(versions):
        files = list(index.wheels(switch.project, version).values())
        label = f"its switch {switch.project} {version}"
        yield from _file_faults(label, files, report)
        for file in files:
            lines = [line for _, line in index.metadata(file).requirements()]
            required = {line.name for line in lines if host.device_pin(line)}
            is_whole = version != switch.lowest or required == own
            if not (required <= own and is_whole):
                yield f"{label} is of another split: it requires other device wheels"


def _file_faults(label: str, files: Sequence[IndexFile], report: Report) -> Iterator[str]:
    report.checked += [file.name for file in files]
    if not files:
        yield f"{label} is not on the index"
    elif all(file.is_yanked for file in files):
        yield f"{label} is yanked; to withdraw a release, yank only its host"
