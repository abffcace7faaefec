"""The extras and requirements that every host of a release gets.

uv reads one wheel's metadata and applies it to all wheels of that name and version. So all hosts
get the same lines, and a device wheel that only some of them have gets an environment marker.
"""

from collections.abc import Mapping, Sequence

from kpack.gpus.registry import Registry
from kpack.release.metadata import SplitMetadata
from kpack.splitting.device_sets import DeviceSet
from kpack.wheels.install_scope import InstallScope, marker_for
from kpack.wheels.metadata import conditional


def scopes_of(devices: DeviceSet) -> set[InstallScope]:
    return {InstallScope.of(host.wheel.name.tags) for host in devices.hosts}


def overlapping_sets(sets: Sequence[DeviceSet]) -> list[list[DeviceSet]]:
    """Group `sets` so that environment markers can tell the groups apart.

    Hosts for glibc and for musl, say, end up in one group, and have to require the same projects.
    """
    lists: list[list[DeviceSet]] = []
    scopes = {devices: scopes_of(devices) for devices in sets}
    for devices in sets:
        joined, apart = [devices], []
        for others in lists:
            theirs = set().union(*(scopes[other] for other in others))
            if any(one.overlaps(other) for one in scopes[devices] for other in theirs):
                joined = [*others, *joined]
            else:
                apart.append(others)
        lists = [*apart, joined]
    return lists


def release_extras(
    alike: Sequence[Sequence[DeviceSet]],
    metadata: Mapping[DeviceSet, SplitMetadata],
    registry: Registry,
) -> dict[str, list[str]]:
    """Return the requirements of each extra, by its registry key or `all`.

    Args:
        alike: The release's device sets, as `overlapping_sets` groups them.
        metadata: Gives the extras of each set, as if it were the only one.
    """
    wanted_by: dict[str, dict[str, set[InstallScope]]] = {}
    everyone: set[InstallScope] = set()
    for sets in alike:
        scopes = set().union(*map(scopes_of, sets))
        everyone |= scopes
        for devices in sets:
            for key, requirements in metadata[devices].extras().items():
                of_extra = wanted_by.setdefault(key, {})
                for requirement in requirements:
                    of_extra.setdefault(requirement, set()).update(scopes)
    extras: dict[str, list[str]] = {}
    for key in (*registry.ordered(wanted_by), "all"):
        extras[key] = []
        for requirement, scopes in wanted_by[key].items():
            marker = marker_for(scopes, everyone - scopes)
            extras[key].append(conditional(requirement, marker) if marker else requirement)
    return extras
