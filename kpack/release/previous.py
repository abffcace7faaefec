"""Read what `split --json` printed for the last release."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from packaging.version import Version

from kpack import limits
from kpack.errors import KpackError, located
from kpack.gpus.division import Division, chain_to_root
from kpack.gpus.registry import Registry
from kpack.release.grouping import node_of
from kpack.release.metadata import group_of
from kpack.wheels.names import WheelName, parse_wheel_name

_EXPECTED = "--previous takes what `kpack split --json` printed for the last release"


@dataclass(frozen=True)
class EarlierWheel:
    """A device project of the last release.

    Attributes:
        group: The end of its name.
        gpus: The GPUs that needed it.
        is_empty: Whether it was published only to clear away an even earlier release's files.
        follows: The device projects that it required.
    """

    project: str
    group: str
    gpus: tuple[str, ...]
    is_empty: bool
    follows: tuple[str, ...]


@dataclass(frozen=True)
class PreviousRelease:
    """The last release of one project.

    Attributes:
        projects: All of its names on the index.
        downloads: For each host, the bytes that each of its GPUs downloaded.
        plain_downloads: For each host with device wheels, the bytes of a plain install.
        divided_families: The families that were divided because that paid.
    """

    name: str
    version: str
    projects: tuple[str, ...]
    downloads: Mapping[WheelName, Mapping[str, int]]
    plain_downloads: Mapping[WheelName, int]
    wheels: tuple[EarlierWheel, ...]
    divided_families: tuple[str, ...]

    @property
    def groups(self) -> dict[str, tuple[str, ...]]:
        """The GPUs of each group that held files."""
        return {wheel.group: wheel.gpus for wheel in self.wheels if not wheel.is_empty}

    def families(self, registry: Registry) -> set[str]:
        """Return the families whose grouping this release settled."""
        return {registry.chain(gpu)[-1] for wheel in self.wheels for gpu in wheel.gpus}

    def division(self, registry: Registry) -> Division:
        """Work out from the wheels' names which groups were divided."""
        divided = set()
        for group in self.groups:
            node = node_of(group)
            above = [key for key in chain_to_root(node, registry) if key != group]
            divided.update(above)
            if node in registry.gpus and len(above) > 2:
                # A new sub-family is treated as its divided neighbours were.
                known = {key for gpus in self.groups.values() for key in _above(gpus, registry)}
                divided.update(set(registry.children(above[-2])) - known)
        return Division(frozenset(divided)).dividing_families(self.divided_families, registry)


def _above(gpus: Sequence[str], registry: Registry) -> set[str]:
    return {key for gpu in gpus for key in registry.chain(gpu)}


def read_previous(path: Path, registry: Registry) -> tuple[PreviousRelease, ...]:
    """Read the releases in the file at `path`. Raise if it is not the result of a split."""
    with located(str(path)):
        with path.open("rb") as file:
            content = file.read(limits.METADATA_BYTES + 1)
        limits.enforce("its size", len(content), limits.METADATA_BYTES)
        if not content.strip():
            cause = "a shell's `>` empties a file before kpack starts, so write to another name"
            raise KpackError("it is empty", cause)
        try:
            stored = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise KpackError(f"it is not JSON ({error})", _EXPECTED) from None
        if isinstance(stored, dict) and "error" in stored:
            raise KpackError("it is from a run that failed, and describes no release", _EXPECTED)
        try:
            releases = tuple(
                _release(one, stored["wheels"], registry) for one in stored["releases"]
            )
        except (LookupError, TypeError, ValueError, AttributeError):
            releases = ()
        if not releases:
            raise KpackError("it describes no release", _EXPECTED)
        return releases


def _release(stored: Any, results: Any, registry: Registry) -> PreviousRelease:
    hosts = set(stored["projects"][-1]["files"])
    downloads, plain, gpus_of = {}, {}, dict[str, set[str]]()
    for result in results:
        if result["outputs"][0]["path"] not in hosts:
            continue
        host = parse_wheel_name(_file_name(result["outputs"][0]))
        # Sorted, so that a tool that reorders the file's keys does not change the packs' names.
        sizes = sorted(result["downloads"].items())
        downloads[host] = {_gpu(gpu, registry): int(size) for gpu, size in sizes}
        if result["installs"]:
            plain[host] = int(result["installs"][host.project])
        for output in result["outputs"]:
            if output["role"] == "device":
                project = parse_wheel_name(_file_name(output)).project
                gpus_of.setdefault(project, set()).update(_gpu(g, registry) for g in output["gpus"])
    wheels = []
    for project in stored["projects"]:
        if (name := project["name"]) in gpus_of:
            gpus, follows = registry.ordered(gpus_of[name]), map(str, project.get("follows", ()))
            is_empty = bool(project.get("is_empty"))
            wheels.append(EarlierWheel(name, _group(name, registry), gpus, is_empty, (*follows,)))
    families = [one["family"] for one in stored.get("divided_families", ())]
    return PreviousRelease(
        name=list(downloads).pop().project,
        version=str(Version(stored["version"])),
        projects=tuple(str(project["name"]) for project in stored["projects"]),
        downloads=downloads,
        plain_downloads=plain,
        wheels=tuple(wheels),
        divided_families=registry.ordered(set(families)),
    )


def _file_name(output: Any) -> str:
    # The release may have been split on another system. This reads both kinds of slash.
    name = PureWindowsPath(output["path"]).name
    return name if name.endswith(".whl") else f"{name}.whl"


def _gpu(key: str, registry: Registry) -> str:
    if key not in registry.gpus:
        raise KpackError(f"it served {key}: pass the --registry that it was made with")
    return key


def _group(project: str, registry: Registry) -> str:
    if not (group := group_of(project, registry)):
        raise KpackError(f"{project} names no known GPU: pass the --registry that it was made with")
    return group


def previous_of(host: WheelName, releases: Sequence[PreviousRelease]) -> PreviousRelease | None:
    """Find the release that the release of `host` follows. None if its project is new."""
    own = [release for release in releases if release.name == host.project]
    if len(own) > 1:
        # Labels such as +rocm6.4 and +rocm7.1 mark lines of releases that run side by side.
        label = Version(host.version).local
        alike = [release for release in own if Version(release.version).local == label]
        if len(alike) != 1:
            versions = ", ".join(release.version for release in own)
            raise KpackError(
                f"--previous has several releases of {host.project}: {versions}",
                f"kpack cannot tell which {host.version} follows, so give a file with only one",
            )
        own = alike
    return own[0] if own else None
