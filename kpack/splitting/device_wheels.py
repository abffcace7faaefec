"""Draft the device wheels of one set."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kpack.formats import manifest
from kpack.formats.manifest import Manifest
from kpack.output.writer import Draft, Writer, renamed
from kpack.release.metadata import DeviceWheel, SplitMetadata, device_wheel_file, inherited_lines
from kpack.splitting.device_sets import DeviceFiles, DeviceSet
from kpack.splitting.options import SplitOptions
from kpack.wheels.names import under_distribution
from kpack.wheels.zip.writer import ZIP64_FROM

# What ZIP64 adds to a member's two headers.
_ZIP64_BYTES = 48
# A target, its sub-family, its family and `all`, each of which may have a retired wheel too.
_LONGEST_CHAIN = 5


def metadata_of(
    devices: DeviceSet, planned: Sequence[DeviceWheel], options: SplitOptions
) -> SplitMetadata:
    """Describe the `planned` wheels of a release as they are for one of its sets."""
    keys = {one.project: tuple(key for key in one.keys if key in devices.users) for one in planned}
    users = {name: {gpu for key in keys[name] for gpu in devices.users[key]} for name in keys}
    # A wheel is needed wherever one that follows it is. A family's wheel may follow `all` in turn.
    for _ in range(_LONGEST_CHAIN):
        for wheel in planned:
            for project in wheel.follows:
                users.setdefault(project, set()).update(users[wheel.project])
    wheels = [
        replace(one, keys=keys[one.project], gpus=options.registry.ordered(users[one.project]))
        for one in planned
    ]
    host = devices.hosts[0].wheel.metadata
    return SplitMetadata(host, devices.gpus, wheels, options.device_requires, options.registry)


def draft_device_wheel(
    wheel: DeviceWheel,
    metadata: SplitMetadata,
    devices: DeviceSet,
    files: DeviceFiles,
    writer: Writer,
) -> Draft:
    host, name = devices.hosts[0].wheel, devices.name.for_project(wheel.project)
    dist_info = f"{name.stem}.dist-info/"
    items = []
    for key in wheel.keys:
        items += [
            renamed(one, under_distribution(one.member.name, name)) for one in files.by_key[key]
        ]
    items += [renamed(item, dist_info + item.member.name) for item in files.licences]
    inherited = inherited_lines([one.wheel.metadata for one in devices.hosts])
    record = Manifest(
        "device",
        wheel.gpus,
        build=devices.build,
        keys=wheel.keys,
        shared_by=devices.shared_by,
        host=host.name.project,
        follows=wheel.follows,
    )
    new_files = {
        "METADATA": metadata.device_metadata(wheel, inherited).encode(),
        "WHEEL": device_wheel_file(name, host.is_purelib).encode(),
        manifest.FILE_NAME: record.encode(),
    }
    members = writer.finish(items, dist_info, new_files, host.new_stamp)
    return Draft(name, "device", wheel.gpus, members)


def size_estimator(
    devices: DeviceSet, options: SplitOptions, writer: Writer
) -> Callable[[Sequence[str]], int]:
    """Return a function that estimates, on the high side, a wheel's size from its keys.

    Each key is measured once, in a wheel with the longest name that a group can get.
    """
    files = devices.files()
    longest_name = f"{max(options.registry.nodes, key=len)}-part999"
    project = options.project(devices.name.project, longest_name)
    follows = (project.removesuffix("-part999"),) if devices.database_keys else ()

    def measure(*keys: str) -> int:
        wheel = DeviceWheel(project, longest_name, keys, (), follows)
        metadata = metadata_of(devices, [wheel], options)
        draft = draft_device_wheel(metadata.wheels[0], metadata, devices, files, writer)
        if (options.max_size or 0) >= ZIP64_FROM:
            return draft.size + _ZIP64_BYTES * len(draft.members)
        return draft.size

    empty = measure()
    added = {key: measure(key) - empty for key in devices.users}
    return lambda keys: empty + sum(added.get(key, 0) for key in keys)
