"""Choose the device projects of a release, and what each holds."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from kpack.gpus.division import Division
from kpack.output.writer import Writer
from kpack.release.grouping import Group, Grouper
from kpack.release.metadata import DeviceWheel
from kpack.release.previous import previous_of
from kpack.splitting.device_sets import DeviceSet
from kpack.splitting.device_wheels import size_estimator
from kpack.splitting.options import SplitOptions


def division_of(sets: Sequence[DeviceSet]) -> Division:
    """Return the release's division: a group is divided for all hosts if it is for any."""
    return reduce(or_, (host.division for devices in sets for host in devices.hosts))


def plan_device_wheels(
    sets: Sequence[DeviceSet], options: SplitOptions, writer: Writer
) -> list[DeviceWheel]:
    """Choose one grouping for all `sets`. With a size limit, each group must fit in every set."""
    registry, host = options.registry, sets[0].name
    users: dict[str, set[str]] = {}
    for devices in sets:
        for key, gpus in devices.users.items():
            users.setdefault(key, set()).update(gpus)
    wheels = []
    for group in _group(sets, users, options, writer) if users else ():
        gpus_of_group = registry.ordered({gpu for key in group.keys for gpu in users[key]})
        project = options.project(host.project, group.name)
        wheels.append(DeviceWheel(project, group.name, group.keys, gpus_of_group))
    return wheels


def _group(
    sets: Sequence[DeviceSet], users: Mapping[str, set[str]], options: SplitOptions, writer: Writer
) -> list[Group]:
    estimators = []
    if options.max_size:
        estimators = [size_estimator(devices, options, writer) for devices in sets]
    # A processor with no file of its own needs no wheel, and is listed in the one with its code.
    with_files = {key for devices in sets for key in devices.keys_with_files}
    carriers = {key: carrier for devices in sets for key, carrier in devices.carriers.items()}

    def with_riders(keys: Sequence[str]) -> tuple[str, ...]:
        return tuple(key for key in users if (key if key in with_files else carriers[key]) in keys)

    def size_of(keys: Sequence[str]) -> int:
        return max((estimate(with_riders(keys)) for estimate in estimators), default=0)

    previous = previous_of(sets[0].name, options.previous)
    keeps_parts = options.by is None or (options.by != "auto" and options.max_size)
    grouper = Grouper(
        options.registry,
        division_of(sets),
        options.max_size,
        size_of,
        users,
        earlier=previous.groups if previous and keeps_parts else {},
        taken=[wheel.group for wheel in previous.wheels] if previous else (),
    )
    groups = grouper.group([key for key in users if key in with_files])
    return [Group(group.name, with_riders(group.keys)) for group in groups]
