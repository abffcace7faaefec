"""Plan what all wheels of one name and version have in common: the layout and the extras."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kpack.output.writer import Writer
from kpack.release.host_groups import HostGroup, release_extras
from kpack.release.layout import hosts_by_set, plan_layout, sharing_tags
from kpack.release.metadata import DeviceWheel, SplitMetadata
from kpack.release.versions import newest_build
from kpack.results import Layout
from kpack.splitting.comparing import published_hosts
from kpack.splitting.device_sets import DeviceSet, gather_device_set
from kpack.splitting.device_wheels import metadata_of, set_sizes
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import (
    PreparedWheel,
    by_release,
    settled_layout,
)
from kpack.wheels.install_scope import InstallScope


@dataclass(frozen=True, eq=False)
class ReleasePlan:
    """The wheels of one name and version.

    Attributes:
        wheels: The fat wheels.
        sets: Each set of device wheels, with the metadata of the wheels that it is divided into.
            Empty if the release has no code to take out, and is copied unchanged.
        host_groups: The sets that environment markers can tell apart.
        extras: The requirements of each extra, by its registry key or `all`.
        shareable_bytes: About how many bytes --share would save.
        owners: As `Record` has them.
    """

    wheels: Sequence[PreparedWheel]
    layout: Layout = field(default_factory=Layout)
    sets: Mapping[DeviceSet, SplitMetadata] = field(default_factory=dict)
    host_groups: Sequence[HostGroup] = ()
    extras: Mapping[str, Sequence[str]] = field(default_factory=dict)
    shareable_bytes: int = 0
    owners: Mapping[str, str] = field(default_factory=dict)


def plan_releases(
    prepared: Sequence[PreparedWheel], options: SplitOptions, writer: Writer
) -> list[ReleasePlan]:
    return [_plan_release(wheels, options, writer) for wheels in by_release(prepared)]


def _plan_release(
    wheels: Sequence[PreparedWheel], options: SplitOptions, writer: Writer
) -> ReleasePlan:
    if not any(wheel.has_device_files for wheel in wheels):
        return ReleasePlan(wheels)
    by_name = {fat.wheel.name: fat for fat in wheels}
    published, sharing = published_hosts(list(by_name), options)
    if options.share:
        sharing = tuple(sorted({*sharing, *sharing_tags(by_name, published)}))
    sets = [
        gather_device_set(
            [by_name[name] for name in names], names[0].tag in sharing, options, writer
        )
        for names in hosts_by_set(by_name, sharing)
    ]

    newest = newest_build(wheel.wheel.name for wheel in wheels)
    sizes = [set_sizes(devices, options, writer) for devices in sets]
    # Packs were planned with room to spare. Whether their wheels fit is decided by the real sizes.
    too_large = options.kept_layout(newest).too_large
    settled = replace(settled_layout(newest, wheels, options), too_large=too_large)
    layout = plan_layout(sizes, options.layout_rules, settled)
    packs = {name: key for wheel in wheels for name, key in wheel.layout.packs.items()}
    planned = [
        DeviceWheel(options.project(newest.project, name), name, keys, ())
        for name, keys in layout.wheels.items()
    ]

    metadata: dict[DeviceSet, SplitMetadata] = {}
    groups = []
    for similar in _overlapping(sets):
        # These must require the same projects, so one gets an empty wheel for another's files.
        keys = {key for devices in similar for key in devices.filed_under.values()}
        needed = [wheel for wheel in planned if keys.intersection(wheel.keys)]
        own = {devices: metadata_of(devices, needed, newest, options) for devices in similar}
        groups.append(HostGroup(_scopes(similar), list(own.values())))
        metadata |= own
    project_of = {key: wheel.project for wheel in planned for key in wheel.keys}
    return ReleasePlan(
        wheels=wheels,
        layout=replace(layout, packs=packs, sharing_tags=sharing),
        sets=metadata,
        host_groups=groups,
        extras=release_extras(groups),
        shareable_bytes=0 if options.share else _repeated_bytes(wheels),
        owners={
            files: project_of[key] if key else newest.project
            for devices in sets
            for files, key in sorted(devices.fixed_files.items())
        },
    )


def _scopes(sets: Sequence[DeviceSet]) -> frozenset[InstallScope]:
    hosts = (host for devices in sets for host in devices.hosts)
    return frozenset(InstallScope.of(host.wheel.name.tags) for host in hosts)


def _overlapping(sets: Sequence[DeviceSet]) -> list[list[DeviceSet]]:
    """Put together the `sets` that no environment marker can tell apart."""
    groups: list[list[DeviceSet]] = []
    for devices in sets:
        joined, apart, own = [devices], [], _scopes([devices])
        for others in groups:
            if any(ours.overlaps(theirs) for ours in own for theirs in _scopes(others)):
                joined = [*others, *joined]
            else:
                apart.append(others)
        groups = [*apart, joined]
    return groups


def _repeated_bytes(wheels: Sequence[PreparedWheel]) -> int:
    """Count the bytes of code and database files that repeat among wheels of one platform."""
    by_name = {fat.wheel.name: fat for fat in wheels}
    repeated = 0
    for same_platform in hosts_by_set(by_name, [name.tag for name in by_name]):
        if len(same_platform) == 1:
            continue
        seen: set[bytes] = set()
        for host in same_platform:
            contents = by_name[host].contents()
            sizes = dict(contents.code.sizes)
            for name in contents.databases:
                item = contents.items[name]
                sizes[name.encode() + item.sha256] = item.member.stored.size
            repeated += sum(size for content, size in sizes.items() if content in seen)
            seen.update(sizes)
    return repeated
