"""Check the `.dist-info` of each device wheel that kpack wrote."""

from collections.abc import Iterator, Sequence

from kpack.formats import manifest
from kpack.formats.manifest import Manifest
from kpack.gpus.registry import Registry
from kpack.loaders.lookup import processors_of
from kpack.release.layout import groups_above
from kpack.release.metadata import (
    LICENCE_FILE,
    DeviceWheel,
    SplitMetadata,
    device_wheel_file,
    group_of,
    inherited_lines,
)
from kpack.scan.inventory import Inventory
from kpack.validate.wheels.manifests import differences
from kpack.validate.wheels.subject import Subject
from kpack.wheels.reader import Wheel

_OWN_FILES = ("METADATA", "WHEEL", "RECORD", manifest.FILE_NAME)


def expected_metadata(subject: Subject, gpus: Sequence[str]) -> SplitMetadata | None:
    """Rebuild the metadata that `split` writes. None if a wheel or its manifest is missing."""
    found = subject.host_manifest
    given = {device.name.project: device for device in subject.wheels.devices if device.manifest}
    if found is None or not set(found.wheels) <= given.keys():
        return None
    wheels = [_described(given[project], subject.registry) for project in found.wheels]
    host = subject.sharers[0].metadata
    require_switch = any(wheel.manifest and wheel.manifest.switch for wheel in given.values())
    switch = subject.extras.switch if require_switch else None
    templates, version = found.device_requires, found.device_version or host.first("Version")
    return SplitMetadata(host, gpus, wheels, templates, subject.registry, version, switch)


def _described(device: Wheel, registry: Registry) -> DeviceWheel:
    assert device.manifest is not None
    group = group_of(device.name.project, registry)
    found = device.manifest
    return DeviceWheel(device.name.project, group, found.keys, found.gpus, found.follows)


def check_device_wheels(subject: Subject) -> None:
    found, report = subject.host_manifest, subject.report
    if found is None:
        if subject.wheels.devices:
            report.skip("the metadata of device wheels that another splitter wrote")
        return
    # A shared wheel also supports GPUs that only another host has code for.
    gpus = set(found.gpus)
    for wheel in subject.wheels.devices:
        gpus.update(wheel.manifest.gpus if wheel.manifest else ())
    metadata = expected_metadata(subject, subject.registry.ordered(gpus))
    for device in subject.inventories[1:]:
        if device.manifest is None or metadata is None:
            continue  # both cases are reported elsewhere
        expected = Manifest(
            "device",
            subject.registry.ordered(device.manifest.gpus),
            build=device.manifest.build,
            keys=_true_keys(device, device.manifest, subject),
            shared_by=found.shared_by,
            host=subject.wheels.host.name.project,
            switch=metadata.switch.project if metadata.switch else "",
            follows=tuple(name for name in device.manifest.follows if name in found.wheels),
        )
        if device.manifest.stored_fields != found.stored_fields:
            report.add("manifest", device.name, f"{manifest.FILE_NAME} is not in its host's format")
        report.add_each("manifest", device.name, differences(device.manifest, expected))
        report.add_each("metadata", device.name, _metadata_faults(device.wheel, metadata, subject))
        report.add_each("metadata", device.name, _file_faults(device, subject))


def _true_keys(device: Inventory[Wheel], found: Manifest, subject: Subject) -> tuple[str, ...]:
    """Correct the manifest's keys: drop those without a file, and add those that have one."""
    registry = subject.registry
    names = list(map(subject.name_in_host, device.wheel.payload))
    packs = [processors_of(subject.packs[name]) for name in names if name in subject.packs]
    possible = {key for pack in subject.packs.values() for key in processors_of(pack)}
    # For each file, the keys that it may be filed under, its own first. A pack's is its first GPU.
    firsts = [key for processors in packs for key in registry.ordered(processors)[:1]]
    homes = {(key, *groups_above(key, registry)) for key in firsts}
    for key in {database.key for database in device.databases.values()} & registry.nodes.keys():
        homes.add((key, *registry.chain(key)))
    possible.update(*homes)
    needed = {keys[0] for keys in homes if set(found.keys).isdisjoint(keys)}
    # A file that today's rules do not know may belong to any key.
    is_explained = len(packs) + len(device.databases) >= len(names)
    kept = [key for key in found.keys if key in possible or not is_explained]
    return (*dict.fromkeys(kept), *sorted(needed))


def _metadata_faults(device: Wheel, metadata: SplitMetadata, subject: Subject) -> Iterator[str]:
    described, found = _described(device, subject.registry), device.metadata
    inherited = inherited_lines([host.metadata for host in subject.sharers])
    if not subject.has_all_sharers:
        inherited = inherited.keeping(lambda name, value: value in found.all(name))
    if device.manifest and "device_requires" not in device.manifest.stored_fields:
        host_pin = found.first("Requires-Dist")
        found = found.keeping(lambda name, value: name != "requires-dist" or value == host_pin)
        if found != device.metadata:
            subject.report.skip("the lines of --device-requires, which format 1 did not record")
    if found != metadata.device_metadata(described, inherited):
        yield "its METADATA is not what kpack writes for this host"
    if device.wheel_file != device_wheel_file(device.name, subject.wheels.host.is_purelib):
        yield "its WHEEL is not what kpack writes for this host"


def _file_faults(device: Inventory[Wheel], subject: Subject) -> Iterator[str]:
    if device.wheel.dist_info != f"{device.wheel.name.stem}.dist-info/":
        yield f"its {device.wheel.dist_info} is not named as the wheel is"
    ours, theirs = _dist_info_hashes(device), _dist_info_hashes(subject.host)
    licences = {file: digest for file, digest in theirs.items() if LICENCE_FILE.fullmatch(file)}
    for file in sorted(ours.keys() | licences.keys()):
        member = device.wheel.members.get(device.wheel.dist_info + file)
        # A shared wheel has the licences of the first of its hosts.
        is_of_another_host = subject.sharers[0] is not subject.wheels.host
        if member and member.is_link and file not in licences:
            yield f"its {file} is a symbolic link"
        elif file in _OWN_FILES or (is_of_another_host and LICENCE_FILE.fullmatch(file)):
            continue
        elif ours.get(file) != licences.get(file):
            yield f"its {file} is missing, or is not the host's"


def _dist_info_hashes(inventory: Inventory[Wheel]) -> dict[str, bytes]:
    members = inventory.wheel.dist_info_members
    return {file: inventory.sha256[member.name] for file, member in members.items()}
