"""Draft the device wheels of one set."""

from collections.abc import Sequence
from dataclasses import replace

from kpack.formats import manifest
from kpack.formats.manifest import Manifest
from kpack.output.writer import Draft, Writer, renamed
from kpack.release.layout import Sizes
from kpack.release.metadata import DeviceWheel, SplitMetadata, device_wheel_file, inherited_lines
from kpack.release.switch import Switch
from kpack.release.versions import device_version
from kpack.splitting.device_sets import DeviceSet, FilesByKey
from kpack.splitting.options import SplitOptions
from kpack.wheels.names import WheelName, under_distribution
from kpack.wheels.zip.writer import ZIP64_FROM

# What ZIP64 adds to a member's two headers.
_ZIP64_BYTES = 48


def metadata_of(
    devices: DeviceSet, planned: Sequence[DeviceWheel], newest: WheelName, options: SplitOptions
) -> SplitMetadata:
    """Describe the `planned` wheels for one set. `newest` is the release's latest build."""
    wheels = []
    for wheel in planned:
        keys = tuple(key for key, filed in devices.filed_under.items() if filed in wheel.keys)
        gpus = options.registry.ordered({gpu for key in keys for gpu in devices.users[key]})
        wheels.append(replace(wheel, keys=keys, gpus=gpus))
    host = devices.hosts[0].wheel.metadata
    # A variant wheel uses the same device wheels, and must not get the switch's default.
    pins_switch = newest.build and options.default != "none" and not options.variant_label
    return SplitMetadata(
        host,
        devices.gpus,
        wheels,
        options.device_requires,
        options.registry,
        version=device_version(newest) if newest.build else host.first("Version"),
        switch=Switch.for_release(newest, options.prefix) if pins_switch else None,
    )


def draft_device_wheel(
    wheel: DeviceWheel,
    metadata: SplitMetadata,
    devices: DeviceSet,
    files: FilesByKey,
    writer: Writer,
) -> Draft:
    host, name = devices.hosts[0].wheel, devices.name.for_project(wheel.project)
    if metadata.version != host.version:
        name = replace(name, version=metadata.version)
    dist_info = f"{name.stem}.dist-info/"
    own = (item for key in wheel.keys for item in files.get(key, ()))
    items = [renamed(item, under_distribution(item.member.name, name)) for item in own]
    items += [renamed(item, dist_info + item.member.name) for item in devices.licences]
    inherited = inherited_lines([fat.wheel.metadata for fat in devices.hosts])
    record = Manifest(
        "device",
        wheel.gpus,
        build=devices.build,
        keys=wheel.keys,
        shared_by=devices.shared_by,
        host=host.name.project,
        switch=metadata.switch.project if metadata.switch else "",
    )
    new_files = {
        "METADATA": metadata.device_metadata(wheel, inherited).encode(),
        "WHEEL": device_wheel_file(name, host.is_purelib).encode(),
        manifest.FILE_NAME: record.encode(),
    }
    members = writer.finish(items, dist_info, new_files, host.new_stamp)
    return Draft(name, "device", wheel.gpus, members)


def set_sizes(devices: DeviceSet, options: SplitOptions, writer: Writer) -> Sizes:
    """Measure, on the high side, what each key adds to a wheel. Only a size limit needs that.

    Each key is measured once, in a wheel with the longest name that a group can get.
    """
    keys = set(devices.filed_under.values())
    if not options.max_size:
        return Sizes(dict.fromkeys(keys, 0), devices.users)
    files = devices.files()
    longest_name = f"{max(options.registry.nodes, key=len)}-part999"
    project = options.project(devices.name.project, longest_name)

    def measure(*keys: str) -> int:
        wheel = DeviceWheel(project, longest_name, keys, ())
        metadata = metadata_of(devices, [wheel], devices.name, options)
        draft = draft_device_wheel(metadata.wheels[0], metadata, devices, files, writer)
        if (options.max_size or 0) >= ZIP64_FROM:
            return draft.size + _ZIP64_BYTES * len(draft.members)
        return draft.size

    empty = measure()
    return Sizes({key: measure(key) - empty for key in keys}, devices.users, empty_wheel=empty)
