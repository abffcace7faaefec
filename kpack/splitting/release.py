"""Plan what all wheels of one name and version have in common: groups, extras and the default."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from kpack.output.writer import Writer
from kpack.release.grouping import Group, Grouper
from kpack.release.metadata import SplitMetadata
from kpack.splitting.device_sets import DeviceSet, gather_device_set
from kpack.splitting.device_wheels import metadata_of, size_estimator
from kpack.splitting.extras import overlapping_sets, release_extras
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, SharingKey, sharing_key


@dataclass(frozen=True, eq=False)
class ReleasePlan:
    """The wheels of one name and version.

    Attributes:
        copies: Wheels that are copied unchanged, because the release has no code to take out.
        sets: Each set of device wheels, with the metadata of the wheels that it is divided into.
        extras: The requirements of each extra, by its registry key or `all`.
        shareable_bytes: About how many bytes --share would save.
    """

    copies: tuple[PreparedWheel, ...]
    sets: Mapping[DeviceSet, SplitMetadata]
    extras: Mapping[str, Sequence[str]]
    shareable_bytes: int


def plan_releases(
    prepared: Sequence[PreparedWheel], options: SplitOptions, writer: Writer
) -> list[ReleasePlan]:
    releases: dict[tuple[str, str], list[PreparedWheel]] = {}
    for wheel in prepared:
        releases.setdefault(wheel.wheel.name.release, []).append(wheel)
    return [_plan_release(wheels, options, writer) for wheels in releases.values()]


def _plan_release(
    wheels: Sequence[PreparedWheel], options: SplitOptions, writer: Writer
) -> ReleasePlan:
    if not any(wheel.has_device_files for wheel in wheels):
        return ReleasePlan(tuple(wheels), {}, {}, 0)
    sharers: dict[Hashable, list[PreparedWheel]] = {}
    # Sorted, so that the order of the inputs has no effect on the outputs.
    for wheel in sorted(wheels, key=lambda one: str(one.wheel.name)):
        key = sharing_key(wheel.wheel.name) if options.share else wheel
        sharers.setdefault(key, []).append(wheel)
    sets = [gather_device_set(hosts, options, writer) for hosts in sharers.values()]

    all_groups = _group(sets, options, writer)
    alike = overlapping_sets(sets)
    metadata = {}
    for similar in alike:
        # Overlapping sets must require the same projects, so a set gets an empty wheel for a group
        # in which only another set has files.
        keys = {key for devices in similar for key in devices.users}
        groups = [group for group in all_groups if keys.intersection(group.keys)]
        for devices in similar:
            metadata[devices] = metadata_of(devices, groups, options)
    extras = release_extras(alike, metadata, options.registry)
    shareable = 0 if options.share else _repeated_bytes(wheels)
    return ReleasePlan((), metadata, extras, shareable)


def _group(sets: Sequence[DeviceSet], options: SplitOptions, writer: Writer) -> list[Group]:
    """Choose one grouping for all `sets`. With a size limit, each group must fit in every set."""
    estimators = []
    if options.max_size:
        estimators = [size_estimator(devices, options, writer) for devices in sets]

    def size_of(keys: Sequence[str]) -> int:
        return max(estimate(keys) for estimate in estimators)

    keys = list(dict.fromkeys(key for devices in sets for key in devices.users))
    if not keys:
        return []
    return Grouper(options.registry, options.by, options.max_size, size_of).group(keys)


def _repeated_bytes(wheels: Sequence[PreparedWheel]) -> int:
    """Count the bytes of code and database files that repeat among wheels of one platform."""
    by_platform: dict[SharingKey, list[PreparedWheel]] = {}
    for wheel in wheels:
        by_platform.setdefault(sharing_key(wheel.wheel.name), []).append(wheel)
    repeated = 0
    for same_platform in by_platform.values():
        if len(same_platform) == 1:
            continue
        seen: set[bytes] = set()
        for wheel in same_platform:
            contents = wheel.contents()
            sizes = dict(contents.code.sizes)
            for name in contents.databases:
                item = contents.items[name]
                sizes[name.encode() + item.sha256] = item.member.stored.size
            repeated += sum(size for content, size in sizes.items() if content in seen)
            seen.update(sizes)
    return repeated
