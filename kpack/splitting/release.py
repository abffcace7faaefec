"""Plan what all wheels of one name and version have in common: the layout and the extras."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kpack.errors import KpackError
from kpack.output.writer import Writer
from kpack.release.host_groups import HostGroup, release_extras
from kpack.release.layout import hosts_by_set, plan_layout, sharing_tags
from kpack.release.metadata import DeviceWheel, SplitMetadata, default_keys, extra_name
from kpack.release.switch import Switch
from kpack.release.switch_plan import SwitchPlan, plan_switch
from kpack.release.versions import newest_build
from kpack.results import Layout
from kpack.splitting.comparing import History
from kpack.splitting.device_sets import DeviceSet
from kpack.splitting.device_wheels import metadata_of, set_sizes
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, settled_layout
from kpack.wheels.install_scope import InstallScope


@dataclass(frozen=True, eq=False)
class ReleasePlan:
    """The wheels of one name and version.

    Attributes:
        wheels: The fat wheels.
        sets: Each set of device wheels, with the metadata of the wheels that it is divided into.
            Empty if the release has no code to take out, and is copied unchanged.
        extras: The requirements of each extra, by its registry key or `all`.
        switch: Its switch, unless the default is `none`.
    """

    wheels: Sequence[PreparedWheel]
    history: History
    layout: Layout = field(default_factory=Layout)
    sets: Mapping[DeviceSet, SplitMetadata] = field(default_factory=dict)
    extras: Mapping[str, Sequence[str]] = field(default_factory=dict)
    switch: SwitchPlan | None = None

    @property
    def hosts(self) -> Sequence[PreparedWheel]:
        """The fat wheels, in the order of the outputs."""
        return [fat for devices in self.sets for fat in devices.hosts] or self.wheels

    @cached_property
    def projects(self) -> list[str]:
        """The names of all device wheels."""
        return sorted({wheel.project for own in self.sets.values() for wheel in own.wheels})

    @cached_property
    def hosts_differ(self) -> bool:
        """Whether the hosts differ in their GPUs, device wheels or build tags."""
        kinds = set[object]()
        for devices, metadata in self.sets.items():
            kinds.update((fat.gpus, fat.name.build, *metadata.wheels) for fat in devices.hosts)
        return len(kinds) > 1

    @cached_property
    def owners(self) -> dict[str, str]:
        """The project that has each kind of database file at a fixed path, as in `Record`."""
        owners = {}
        for devices, metadata in self.sets.items():
            project_of = {key: wheel.project for wheel in metadata.wheels for key in wheel.keys}
            for files, key in sorted(devices.fixed_files.items()):
                owners[files] = project_of[key] if key else devices.name.project
        return owners


def by_release(prepared: Iterable[PreparedWheel]) -> list[list[PreparedWheel]]:
    """Group the wheels by name and version."""
    releases: dict[tuple[str, str], list[PreparedWheel]] = {}
    for fat in prepared:
        releases.setdefault(fat.name.release, []).append(fat)
    return list(releases.values())


def plan_release(
    wheels: Sequence[PreparedWheel], options: SplitOptions, writer: Writer
) -> ReleasePlan:
    """Write the packs of `wheels`, and decide which device wheels there are and who needs them."""
    history = History(wheels, options)
    history.refuse_losses()
    if not any(fat.has_device_files for fat in wheels):
        return ReleasePlan(wheels, history)
    by_name, published = {fat.name: fat for fat in wheels}, history.continued
    asking = by_name if options.share else ()
    sharing = sharing_tags(asking, published.gpus_by_host, published.record.layout)
    sets = [
        DeviceSet([by_name[name] for name in names], names[0].tag in sharing, options, writer)
        for names in hosts_by_set(by_name, sharing)
    ]

    newest = newest_build(by_name)
    sizes = [set_sizes(devices, options, writer) for devices in sets]
    # Packs were planned with room to spare. Whether their wheels fit is decided by the real sizes.
    too_large = options.kept_layout(newest).too_large
    settled = replace(settled_layout(newest, wheels, options), too_large=too_large)
    packs = {name: key for fat in wheels for name, key in fat.layout.packs.items()}
    layout = plan_layout(sizes, options.layout_rules, settled)
    layout = replace(layout, packs=packs, sharing_tags=sharing)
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
        metadata |= {devices: metadata_of(devices, needed, newest, options) for devices in similar}
        groups.append(HostGroup(_scopes(similar), [metadata[devices] for devices in similar]))
    extras, switch = release_extras(groups), None
    for key in default_keys(options.default):
        if key not in extras:
            raise KpackError(
                f"{key} cannot be the default: {newest.stem} has no code for it",
                f"its extras are: {', '.join(map(extra_name, extras))}",
            )
    if options.default != "none":
        switch = plan_switch(Switch.for_release(newest, options.prefix), groups, options.default)
    plan = ReleasePlan(wheels, history, layout, metadata, extras, switch)
    if newest.project in (*plan.projects, switch and switch.switch.project):
        raise KpackError(f"with this prefix a device wheel would be named like {newest.project}")
    return plan


def _scopes(sets: Sequence[DeviceSet]) -> frozenset[InstallScope]:
    return frozenset(InstallScope.of(fat.name.tags) for devices in sets for fat in devices.hosts)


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
