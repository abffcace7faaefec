"""Draft every output of a release, and check the sizes, before anything is written."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kpack.diagnostics.notices import Notice, messages
from kpack.errors import KpackError
from kpack.io.streams import sha256
from kpack.output.writer import Draft, Writer
from kpack.release import pypi
from kpack.release.versions import device_version, newest_build
from kpack.sizes import format_size
from kpack.splitting.device_sets import DeviceSet
from kpack.splitting.device_wheels import draft_device_wheel
from kpack.splitting.downloads import Downloads, better_flags, count_downloads, size_notices
from kpack.splitting.hosts import HostLines, draft_hosts
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.splitting.release import ReleasePlan
from kpack.splitting.switch import DraftedSwitch, draft_switch
from kpack.wheels.names import WheelName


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
        notices: The warnings about each input.
        default: What a plain install gets, as `Release.default` reports it.
        switch: Its switch, unless the default is `none`.
        pypi_objections: What PyPI would refuse in the outputs.
        advice: A sentence for each flag that would improve the result.
    """

    plan: ReleasePlan
    batches: Sequence[DraftBatch]
    notices: Mapping[PreparedWheel, Sequence[Notice]]
    pypi_objections: Sequence[str]
    default: str = "none"
    switch: DraftedSwitch | None = None
    downloads: Mapping[PreparedWheel, Downloads] = field(default_factory=dict)
    advice: tuple[str, ...] = ()


def draft_release(plan: ReleasePlan, options: SplitOptions, writer: Writer) -> DraftedRelease:
    """Draft the device wheels, the switch and the hosts, and work out each download."""

    def batch(wheels: Iterable[PreparedWheel], drafts: Sequence[Draft]) -> DraftBatch:
        names = tuple(draft.name for draft in drafts)
        return DraftBatch(tuple(wheels), names, writer.scratch.park(drafts))

    if plan.copies:
        copies = {wheel: [_copy(wheel, options)] for wheel in plan.copies}
        refused = {wheel: _pypi_notices(wheel, copies[wheel], options) for wheel in copies}
        return DraftedRelease(
            plan,
            [batch([wheel], drafts) for wheel, drafts in copies.items()],
            {wheel: [*wheel.notices_if_copied, *refused[wheel]] for wheel in copies},
            _objections(refused),
        )

    lines, switch = _host_lines(plan, options, writer)
    device_batches, host_batches = [], []
    notices, downloads, refused, is_too_large = {}, {}, {}, False
    for devices, metadata in plan.sets.items():
        files, wheels = devices.files(), []
        for planned in metadata.wheels:
            wheels.append(draft_device_wheel(planned, metadata, devices, files, writer))
            _refuse_large_device_wheel(planned.group, wheels[-1], devices, options)
        is_too_large |= any(wheel.size > pypi.FILE_LIMIT for wheel in wheels)
        projects = [planned.project for planned in metadata.wheels]
        audience = next(
            n for n, one in enumerate(plan.audiences) if any(m is metadata for m in one.metadata)
        )
        for host in devices.hosts:
            hosts = draft_hosts(host, devices, files, projects, lines, options, writer)
            _refuse_large_host(hosts, options)
            host_batches.append(batch([host], hosts))
            downloads[host] = count_downloads(hosts[0], wheels, switch, audience, metadata, devices)
            refused[host] = _pypi_notices(host, [hosts[0], *wheels], options)
            notices[host] = [
                *host.notices,
                *devices.notices,
                *size_notices(host, downloads[host], options),
                *refused[host],
            ]
        device_batches.append(batch(devices.hosts, wheels))
    if switch:
        device_batches.append(batch(notices, switch.drafts))
    batches = [*device_batches, *host_batches]
    advice = list(better_flags(downloads, options))
    if plan.shareable_bytes:
        advice.append(f"--share would save about {format_size(plan.shareable_bytes)} on the index.")
    if is_too_large and not options.unpacked:
        advice.append("--max-size 100MB would divide the device wheels to fit PyPI's limit.")
    return DraftedRelease(
        plan,
        batches,
        notices,
        _objections(refused),
        options.default,
        switch,
        downloads,
        tuple(advice),
    )


def _pypi_notices(
    fat: PreparedWheel, drafts: Sequence[Draft], options: SplitOptions
) -> list[Notice]:
    if options.unpacked:
        return []
    notices = list(pypi.version_notices(fat.wheel.name))
    for draft in drafts:
        unpacked_size = sum(member.size for member in draft.members)
        notices += pypi.file_notices(str(draft.name), draft.size, unpacked_size)
    return notices


def _objections(refused: Mapping[PreparedWheel, Sequence[Notice]]) -> list[str]:
    objections: list[str] = []
    for fat, notices in refused.items():
        objections += messages(notices)
        objections += pypi.input_objections(fat.wheel.name, fat.wheel.metadata)
    return objections


def _copy(wheel: PreparedWheel, options: SplitOptions) -> Draft:
    members = tuple(item.member for item in wheel.contents().items.values())
    draft = Draft(wheel.wheel.name, "copy", (), members, wheel.wheel.archive)
    _refuse_large_host([draft], options)
    return draft


def _host_lines(
    plan: ReleasePlan, options: SplitOptions, writer: Writer
) -> tuple[HostLines, DraftedSwitch | None]:
    """Return what each host gains, and the switch."""
    hosts = [one.wheel.name for devices in plan.sets for one in devices.hosts]
    projects = sorted({one.project for metadata in plan.sets.values() for one in metadata.wheels})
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
