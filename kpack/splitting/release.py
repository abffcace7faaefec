"""Plan what all wheels of one name and version have in common: groups, extras and the default."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from kpack.output.writer import Writer
from kpack.release.audiences import Audience, release_extras
from kpack.release.metadata import SplitMetadata
from kpack.release.versions import newest_build
from kpack.splitting.device_sets import DeviceSet, gather_device_set
from kpack.splitting.device_wheels import metadata_of
from kpack.splitting.groups import plan_device_wheels
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, SharingKey, by_release, sharing_key
from kpack.splitting.scopes import overlapping_sets, scopes_of


@dataclass(frozen=True, eq=False)
class ReleasePlan:
    """The wheels of one name and version.

    Attributes:
        copies: Wheels that are copied unchanged, because the release has no code to take out.
        sets: Each set of device wheels, with the metadata of the wheels that it is divided into.
        audiences: The sets that environment markers can tell apart.
        extras: The requirements of each extra, by its registry key or `all`.
        shareable_bytes: About how many bytes --share would save.
    """

    copies: tuple[PreparedWheel, ...]
    sets: Mapping[DeviceSet, SplitMetadata]
    audiences: Sequence[Audience]
    extras: Mapping[str, Sequence[str]]
    shareable_bytes: int


def plan_releases(
    prepared: Sequence[PreparedWheel], options: SplitOptions, writer: Writer
) -> list[ReleasePlan]:
    return [_plan_release(wheels, options, writer) for wheels in by_release(prepared)]


def _plan_release(
    wheels: Sequence[PreparedWheel], options: SplitOptions, writer: Writer
) -> ReleasePlan:
    if not any(wheel.has_device_files for wheel in wheels):
        return ReleasePlan(tuple(wheels), {}, (), {}, 0)
    sharers: dict[Hashable, list[PreparedWheel]] = {}
    # Sorted, so that the order of the inputs has no effect on the outputs.
    for wheel in sorted(wheels, key=lambda one: str(one.wheel.name)):
        key = sharing_key(wheel.wheel.name) if options.share else wheel
        sharers.setdefault(key, []).append(wheel)
    sets = [gather_device_set(hosts, options, writer) for hosts in sharers.values()]

    planned = plan_device_wheels(sets, options, writer)
    newest = newest_build(wheel.wheel.name for wheel in wheels)
    metadata: dict[DeviceSet, SplitMetadata] = {}
    audiences = []
    for similar in overlapping_sets(sets):
        # Overlapping sets must require the same projects, so a set gets an empty wheel for a group
        # in which only another set has files.
        keys = {key for devices in similar for key in devices.users}
        needed = [wheel for wheel in planned if keys.intersection(wheel.keys)]
        own = {devices: metadata_of(devices, needed, newest, options) for devices in similar}
        audiences.append(Audience(frozenset().union(*map(scopes_of, similar)), list(own.values())))
        metadata |= own
    shareable = 0 if options.share else _repeated_bytes(wheels)
    return ReleasePlan((), metadata, audiences, release_extras(audiences), shareable)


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
