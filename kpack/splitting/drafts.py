"""Draft every output of a release, and check the sizes, before anything is written."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kpack.errors import KpackError
from kpack.io.streams import sha256
from kpack.output.writer import Draft, Writer
from kpack.release.versions import device_version, newest_build
from kpack.sizes import format_size
from kpack.splitting.device_sets import DeviceSet
from kpack.splitting.device_wheels import draft_device_wheel
from kpack.splitting.downloads import Downloads, count_downloads
from kpack.splitting.hosts import HostLines, draft_hosts
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.splitting.release import ReleasePlan
from kpack.splitting.switch import DraftedSwitch, draft_switch
from kpack.wheels.names import WheelName


class Upload(NamedTuple):
    """A drafted wheel, as an index would see it."""

    name: str
    size: int
    unpacked_size: int


@dataclass(frozen=True, eq=False)
class DraftBatch:
    """Drafts that are written together.

    Attributes:
        wheels: The input wheels that the drafts come from. Data is copied from the first.
        drafts: Loads the drafts from scratch space.
    """

    wheels: tuple[PreparedWheel, ...]
    names: tuple[WheelName | str, ...]
    drafts: Callable[[], Sequence[Draft]]


@dataclass(frozen=True, eq=False)
class DraftedRelease:
    """Everything that will be written for one name and version.

    Attributes:
        batches: The drafts, in upload order: device wheels, the switch, and the hosts last.
        switch: Its switch, unless the default is `none`.
        uploads: For each input, the host and the device wheels that were made from it.
    """

    plan: ReleasePlan
    batches: Sequence[DraftBatch]
    uploads: Mapping[PreparedWheel, Sequence[Upload]]
    switch: DraftedSwitch | None = None
    downloads: Mapping[PreparedWheel, Downloads] = field(default_factory=dict)


def draft_release(plan: ReleasePlan, options: SplitOptions, writer: Writer) -> DraftedRelease:
    """Draft the device wheels, the switch and the hosts, and work out each download."""

    def batch(wheels: Iterable[PreparedWheel], drafts: Sequence[Draft]) -> DraftBatch:
        names = tuple(draft.name for draft in drafts)
        return DraftBatch(tuple(wheels), names, writer.scratch.park(drafts))

    if not plan.sets:
        copies = {fat: [_copy(fat, options)] for fat in plan.wheels}
        batches = [batch([fat], drafts) for fat, drafts in copies.items()]
        return DraftedRelease(plan, batches, {fat: _uploads(copies[fat]) for fat in copies})

    lines, switch = _host_lines(plan, options, writer)
    device_batches, host_batches, uploads, downloads = [], [], {}, {}
    for devices, metadata in plan.sets.items():
        files, wheels = devices.files(), []
        for planned in metadata.wheels:
            wheels.append(draft_device_wheel(planned, metadata, devices, files, writer))
            _refuse_large_device_wheel(planned.group, wheels[-1], devices, options)
        device_batches.append(batch(devices.hosts, wheels))
        projects = [planned.project for planned in metadata.wheels]
        (group,) = (own for own in plan.host_groups if any(m is metadata for m in own.metadata))
        for fat in devices.hosts:
            hosts = draft_hosts(fat, devices, files, projects, lines, options, writer)
            _refuse_large_host(hosts, options)
            host_batches.append(batch([fat], hosts))
            uploads[fat] = _uploads([hosts[0], *wheels])
            downloads[fat] = count_downloads(hosts[0], wheels, switch, group, metadata, devices)
    if switch:
        device_batches.append(batch(uploads, switch.drafts))
    return DraftedRelease(plan, [*device_batches, *host_batches], uploads, switch, downloads)


def _uploads(drafts: Iterable[Draft]) -> list[Upload]:
    return [
        Upload(str(draft.name), draft.size, sum(member.size for member in draft.members))
        for draft in drafts
    ]


def _copy(wheel: PreparedWheel, options: SplitOptions) -> Draft:
    members = tuple(item.member for item in wheel.contents().items.values())
    draft = Draft(wheel.wheel.name, "copy", (), members, wheel.wheel.archive)
    _refuse_large_host([draft], options)
    return draft


def _host_lines(
    plan: ReleasePlan, options: SplitOptions, writer: Writer
) -> tuple[HostLines, DraftedSwitch | None]:
    """Return what each host gains, and the switch."""
    hosts = [fat.wheel.name for devices in plan.sets for fat in devices.hosts]
    projects = sorted({wheel.project for own in plan.sets.values() for wheel in own.wheels})
    drafted = None if options.default == "none" else draft_switch(plan, hosts, options, writer)
    switch = drafted.plan.switch if drafted else None
    if hosts[0].project in (*projects, switch and switch.project):
        raise KpackError(f"with this prefix a device wheel would be named like {hosts[0].project}")
    digest = sha256(drafted.auto.archive.chunks()).hex() if drafted and drafted.auto else ""
    newest = newest_build(hosts)
    version = device_version(newest) if newest.build else ""
    kinds = {
        (host.gpus, host.wheel.name.build, *metadata.wheels)
        for devices, metadata in plan.sets.items()
        for host in devices.hosts
    }
    narrowing = drafted.plan.narrowing if drafted else {}
    lines = HostLines(plan.extras, projects, version, len(kinds) > 1, switch, narrowing, digest)
    return lines, drafted


def _exceeding(size: int, budget: int) -> str:
    return f"{format_size(size)} ({size:,} bytes), past the budget of {format_size(budget)}"


def _refuse_large_device_wheel(
    key: str, wheel: Draft, devices: DeviceSet, options: SplitOptions
) -> None:
    if options.max_size is not None and wheel.size > options.max_size:
        source = devices.hosts[0].path.name
        raise KpackError(
            f"{source}: {key} alone needs {_exceeding(wheel.size, options.max_size)}",
            "nothing was written. Raise --max-size, or try --effort small",
        )


def _refuse_large_host(hosts: Sequence[Draft], options: SplitOptions) -> None:
    for host in hosts:
        if options.max_host_size is not None and host.size > options.max_host_size:
            raise KpackError(
                f"the host wheel {host.name} needs {_exceeding(host.size, options.max_host_size)}",
                "nothing was written. Try --effort small, or give the host its own --max-host-size",
            )
