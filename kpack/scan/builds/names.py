"""Work out a release's name and version from those of its builds."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kpack.errors import KpackError
from kpack.wheels.names import WheelName, canonical_version, escaped, is_project_name
from kpack.wheels.reader import Wheel

# As in demo-gfx1100, demo-gfx110X-dgpu and 1.0+rocm7.1.gfx11.generic.
_GPU_WORD = re.compile(
    r"(?i)[-_.]?gfx\d[0-9a-z]*(?:(?:[-_.]\d)?[-_.](?:generic|dgpu|dcgpu|all)\b)?"
)


@dataclass(frozen=True)
class ReleaseName:
    """A project's name and a version, as METADATA spells them, and a build tag."""

    project: str
    version: str
    build: str = ""

    def in_place_of(self, name: WheelName) -> WheelName:
        """Return the release's file name for the Python and platform of the build `name`."""
        if name.project != canonicalize_name(self.project):
            name = replace(name, distribution=escaped(self.project))
        return replace(name, version=self.version, build=self.build)


def without_gpus(project: str, version: str) -> ReleaseName:
    """Remove the words that name a GPU from a build's name and version."""
    public, _, local = version.partition("+")
    local = _GPU_WORD.sub("", local).strip("-_.")
    return ReleaseName(
        _GPU_WORD.sub("", project).strip("-_.") or project, f"{public}+{local}" if local else public
    )


def release_name(builds: Sequence[Wheel], project: str | None, version: str | None) -> ReleaseName:
    """Return the user's name and version, or else those the builds share apart from GPU names."""
    own = [without_gpus(wheel.metadata.first("Name"), wheel.version) for wheel in builds]
    if project is None:
        project = _agreed([name.project for name in own], canonicalize_name, "name")
    if version is None:
        version = _agreed([name.version for name in own], canonical_version, "version")
    if not is_project_name(project):
        raise KpackError(f"'{project}' is not a valid package name")
    tags = {wheel.name.build for wheel in builds}
    try:
        return ReleaseName(project, str(Version(version)), tags.pop() if len(tags) == 1 else "")
    except InvalidVersion:
        raise KpackError(f"'{version}' is not a valid version") from None


def _agreed(spellings: Sequence[str], canonical: Callable[[str], str], what: str) -> str:
    distinct = {canonical(text): text for text in sorted(spellings)}
    if len(distinct) > 1:
        raise KpackError(
            f"the builds leave the release's {what} unclear: {', '.join(distinct.values())}",
            f"give it with --{what}",
        )
    return distinct.popitem()[1]
