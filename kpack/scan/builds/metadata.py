"""The METADATA and WHEEL of the release, and the requirements that only some GPUs have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kpack.scan.builds.build import Build
from kpack.scan.builds.files import ChooseBuild
from kpack.scan.builds.names import ReleaseName
from kpack.wheels.metadata import Field, Headers, extra_of, normalized, parse_requirement

_REQUIRES = "requires-dist"


@dataclass(frozen=True)
class JoinedMetadata:
    """The release's METADATA and WHEEL, merged from those of the builds.

    Attributes:
        requirements: (GPU, requirement) pairs, for the requirements that not all builds share.
        faults: The differences that prevent combining the builds.
    """

    metadata: Headers
    wheel_file: Headers
    requirements: frozenset[tuple[str, str]]
    faults: list[str]


def join_metadata(builds: Sequence[Build], name: ReleaseName, take: ChooseBuild) -> JoinedMetadata:
    own = {build: set(map(normalized, build.wheel.metadata.fields())) for build in builds}
    common = set.intersection(*own.values())
    requirements = set()
    for build, fields in own.items():
        texts = [value for field, value in fields - common if _may_move((field, value))]
        requirements |= {(gpu, text) for gpu in build.inventory.gpus for text in texts}

    def stays(field: str, value: str) -> bool:
        return normalized((field, value)) in common or not _may_move((field, value))

    def in_release(build: Build) -> Headers:
        headers = _setting(build.wheel.metadata.keeping(stays), "Name", name.project)
        return _setting(headers, "Version", name.version)

    wheel_files = [
        build.wheel.wheel_file.keeping(lambda field, _: bool(name.build) or field != "build")
        for build in builds
    ]
    faults: list[str] = []
    metadata = _agreed("METADATA", builds, list(map(in_release, builds)), take, faults)
    wheel_file = _agreed("WHEEL", builds, wheel_files, take, faults)
    return JoinedMetadata(metadata, wheel_file, frozenset(requirements), faults)


def is_hosts_own(field: str, value: str) -> bool:
    """Whether this line of a build's METADATA or WHEEL must appear unchanged in the host."""
    return field not in ("name", "version", "build") and not _may_move((field, value))


def _may_move(field: Field) -> bool:
    """Whether this line can move to a device wheel: a requirement that is not part of an extra."""
    return field[0] == _REQUIRES and bool(parse_requirement(field[1])) and not extra_of(field[1])


def _setting(headers: Headers, field: str, value: str) -> Headers:
    """Set `field` to `value`, keeping the line's position and line ending."""
    lines = [
        f"{field}: {value}".encode() + line[len(line.rstrip(b"\r\n")) :]
        if name == field.lower()
        else line
        for line, (name, _) in zip(headers.lines, headers.fields(), strict=True)
    ]
    return replace(headers, lines=tuple(lines))


def _agreed(
    file: str,
    builds: Sequence[Build],
    copies: Sequence[Headers],
    take: ChooseBuild,
    faults: list[str],
) -> Headers:
    """Return the copy that all builds share, ignoring line order, or else the user's choice.

    If there is neither, add a line to `faults` and return the first copy.
    """
    first = set(map(normalized, copies[0].fields()))
    for build, copy in zip(builds, copies, strict=True):
        lines = sorted(first.symmetric_difference(map(normalized, copy.fields())))
        if not lines and copy.body == copies[0].body:
            continue
        if chosen := take({build: build.wheel.dist_info + file for build in builds}):
            return copies[builds.index(chosen)]
        what = f"'{': '.join(lines[0])}'" if lines else "the description"
        faults.append(f"{file}: {builds[0].label} and {build.label} differ in {what}")
        break
    return copies[0]
