"""The METADATA and WHEEL of the release, and the requirements that only some GPUs have."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kpack.scan.builds.build import Build
from kpack.scan.builds.files import ChooseBuild
from kpack.scan.builds.names import ReleaseName
from kpack.wheels.metadata import Field, Headers, extra_of, normalized, parse_requirement

_REQUIRES = "requires-dist"


def own_requirements(builds: Sequence[Build]) -> dict[Build, set[Field]]:
    """Find the requirements that not all builds have, and that move to their GPUs' wheels."""
    own = {build: set(map(normalized, build.wheel.metadata.fields())) for build in builds}
    common = set.intersection(*own.values())
    return {build: set(filter(_may_move, fields - common)) for build, fields in own.items()}


def join_metadata(
    builds: Sequence[Build], name: ReleaseName, take: ChooseBuild, faults: list[str]
) -> tuple[Headers, Headers]:
    """Return the release's METADATA and WHEEL. Add to `faults` where the builds' differ."""
    moving = set[Field]().union(*own_requirements(builds).values())
    metadata, wheel_files = {}, {}
    for build in builds:
        staying = build.wheel.metadata.keeping(
            lambda key, text: normalized((key, text)) not in moving
        )
        metadata[build] = _setting(_setting(staying, "Name", name.project), "Version", name.version)
        old = build.wheel.wheel_file
        wheel_files[build] = old if name.build else old.keeping(lambda field, _: field != "build")
    return _agreed("METADATA", metadata, take, faults), _agreed("WHEEL", wheel_files, take, faults)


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
    file: str, copies: Mapping[Build, Headers], take: ChooseBuild, faults: list[str]
) -> Headers:
    """Return the copy that all builds share, ignoring line order, or else the user's choice.

    If there is neither, add a line to `faults` and return the first copy.
    """
    first, ours = next(iter(copies.items()))
    for build, theirs in copies.items():
        lines = sorted({*map(normalized, ours.fields())} ^ {*map(normalized, theirs.fields())})
        if not lines and theirs.body == ours.body:
            continue
        if chosen := take({build: build.wheel.dist_info + file for build in copies}):
            return copies[chosen]
        what = f"'{': '.join(lines[0])}'" if lines else "the description"
        faults.append(f"{file}: {first.label} and {build.label} differ in {what}")
        break
    return ours
