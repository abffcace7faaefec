"""Draft every output of a release, and judge the sizes, before anything is written."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from kpack.commands.split.device_sets import DeviceSet
from kpack.commands.split.device_wheels import draft_device_wheel
from kpack.commands.split.hosts import HostLines, draft_hosts
from kpack.commands.split.options import SplitOptions
from kpack.commands.split.packing import PackedWheel
from kpack.commands.split.release import ReleasePlan
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.output.writer import Draft, Writer
from kpack.sizes import format_size
from kpack.split_metadata import default_lines
from kpack.wheels.names import WheelName

# Each wheel's metadata takes a few kilobytes, which outweigh the saving only in a toy.
_NEGLIGIBLE_BYTES = 16_000


@dataclass(frozen=True, eq=False)
class Parcel:
    """Drafts that are written together.

    Attributes:
        wheels: The inputs whose outputs they are. They copy from the first.
        names: Their file names.
        drafts: Fetches them from scratch space.
    """

    wheels: tuple[PackedWheel, ...]
    names: tuple[WheelName | str, ...]
    drafts: Callable[[], Sequence[Draft]]


@dataclass(frozen=True, eq=False)
class DraftedRelease:
    """Everything that will be written for one name and version.

    Attributes:
        plan: What it was drafted from.
        parcels: The drafts, in upload order: device wheels, then the rest, with the hosts last.
        notices: The warnings about each input.
        default: What a plain install brings, as the result names it.
        default_gpus: The GPUs whose device wheels everyone downloads, or None for all.
    """

    plan: ReleasePlan
    parcels: Sequence[Parcel]
    notices: Mapping[PackedWheel, Sequence[Notice]]
    default: str = "none"
    default_gpus: frozenset[str] | None = frozenset()


def draft_release(plan: ReleasePlan, options: SplitOptions, session: Session) -> DraftedRelease:
    writer = Writer(session, options.effort, deflate=not options.unpacked)

    def parcel(wheels: Iterable[PackedWheel], drafts: Sequence[Draft]) -> Parcel:
        names = tuple(draft.name for draft in drafts)
        return Parcel(tuple(wheels), names, session.scratch.park(drafts, plan.in_memory))

    if plan.copies:
        copies = [parcel([wheel], [_copy(wheel, options)]) for wheel in plan.copies]
        return DraftedRelease(plan, copies, {w: w.notices_if_copied for w in plan.copies})

    lines, auto = _host_lines(plan, options)
    device_parcels, host_parcels = [], []
    notices = {}
    for devices, metadata in plan.sets.items():
        files, wheels = devices.files(), []
        for planned in metadata.wheels:
            wheels.append(draft_device_wheel(planned, metadata, devices, files, writer))
            _refuse_large_device_wheel(planned.group, wheels[-1], devices, options)
        projects = [planned.project for planned in metadata.wheels]
        for host in devices.hosts:
            hosts = draft_hosts(host, devices, files, projects, lines, options, writer)
            _refuse_large_host(hosts, options)
            host_parcels.append(parcel([host], hosts))
            notices[host] = [*host.notices, *devices.notices]
            notices[host] += _size_notices(host, hosts[0], wheels, devices, options)
        device_parcels.append(parcel(devices.hosts, wheels))
    if auto:
        device_parcels.append(parcel(notices, [auto]))
    parcels, default = [*device_parcels, *host_parcels], ",".join(options.default)
    return DraftedRelease(plan, parcels, notices, default, _default_gpus(options))


def _copy(wheel: PackedWheel, options: SplitOptions) -> Draft:
    members = tuple(item.member for item in wheel.contents().items.values())
    draft = Draft(wheel.wheel.name, "copy", (), members, wheel.wheel.archive)
    _refuse_large_host([draft], options)
    return draft


def _host_lines(plan: ReleasePlan, options: SplitOptions) -> tuple[HostLines, Draft | None]:
    """What each host gains and, under `--default auto`, the source distribution."""
    hosts = [one.wheel for devices in plan.sets for one in devices.hosts]
    host, own_name = hosts[0], hosts[0].name.project
    projects = sorted({one.project for metadata in plan.sets.values() for one in metadata.wheels})
    lines = HostLines(plan.extras, (), projects, tuple(sorted({one.name.tag for one in hosts})))
    auto_project = options.project(own_name, "auto")
    if own_name in projects or (own_name == auto_project and options.default == ("auto",)):
        raise KpackError(f"with this prefix a device wheel would be named like {own_name}")
    if options.default == ("none",):
        return lines, None
    if options.default != ("auto",):
        default = default_lines(plan.extras, options.default, host.name.stem)
        return replace(lines, default=default), None
    # Imported here, so that other runs do not pay for tarfile.
    from kpack.commands.split.auto import draft_auto

    auto = draft_auto(auto_project, host, plan.extras, options.registry)
    pin, digest = f"{auto_project}=={host.version}", sha256(auto.archive.chunks()).hex()
    return replace(lines, default=[pin], auto=auto_project, auto_sha256=digest), auto


def _default_gpus(options: SplitOptions) -> frozenset[str] | None:
    if options.default == ("all",):
        return None
    keys = [key for key in options.default if key in options.registry.nodes]
    return frozenset(gpu for key in keys for gpu in options.registry.members(key))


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


def _size_notices(
    fat: PackedWheel,
    host: Draft,
    wheels: Sequence[Draft],
    devices: DeviceSet,
    options: SplitOptions,
) -> list[Notice]:
    """Warn if some GPU's owner would download more than the fat wheel."""
    if not fat.has_device_files:
        message = "it has no device code to take out, but gets the extras of its release"
        return [notice("no-device-code", message)]
    if fat.wheel.archive is None or options.unpacked:
        return []  # a folder has no download size
    downloads = {}
    for gpu in fat.gpus:
        size = host.size + sum(wheel.size for wheel in wheels if gpu in wheel.gpus)
        if size > fat.size + _NEGLIGIBLE_BYTES:
            downloads[gpu] = size
    if not downloads:
        return []
    worst = max(downloads.values())
    message = (
        f"owners of {', '.join(downloads)} would download up to {format_size(worst)},"
        f" {worst / fat.size:.0%} of the fat wheel"
    )
    by_target = host.size + max(_own_bytes(gpu, devices) for gpu in downloads)
    if options.by != "target":
        message += f"; with --by target, up to about {format_size(by_target)}"
    return [notice("larger-download", message)]


def _own_bytes(gpu: str, devices: DeviceSet) -> int:
    """The compressed size of just the files that `gpu` needs."""
    return sum(size for key, size in devices.stored_bytes.items() if gpu in devices.users[key])
