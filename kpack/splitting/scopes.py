"""Sort a release's sets of device wheels by where their hosts can be installed."""

from collections.abc import Sequence

from kpack.splitting.device_sets import DeviceSet
from kpack.wheels.install_scope import InstallScope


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
