"""Draft a host wheel, and its variant."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kpack.formats import manifest
from kpack.formats.manifest import Manifest
from kpack.formats.variant import FILE_NAME as VARIANT_FILE
from kpack.formats.variant import variant_description
from kpack.loaders.native.additions import is_addition
from kpack.output.writer import Draft, Writer
from kpack.release.metadata import host_fields, variant_fields, variant_gpus
from kpack.release.switch import Switch
from kpack.splitting.device_sets import DeviceFiles, DeviceSet
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.version import __version__


@dataclass(frozen=True)
class HostLines:
    """What every host of a release gains in its metadata and manifest.

    Attributes:
        extras: The requirements of each extra, by its registry key or `all`.
        projects: All device wheels of the release.
        device_version: Their version, if it is not the hosts' own.
        hosts_differ: Whether the hosts differ in their GPUs, device wheels or build tags.
        switch: The release's switch, or None if the default is `none`.
        narrowing: The requirement on the switch of each extra that has one.
        auto_sha256: The hash of the switch's source distribution, if it has one.
    """

    extras: Mapping[str, Sequence[str]]
    projects: Sequence[str]
    device_version: str
    hosts_differ: bool
    switch: Switch | None
    narrowing: Mapping[str, str]
    auto_sha256: str


def draft_hosts(
    host: PreparedWheel,
    devices: DeviceSet,
    files: DeviceFiles,
    own_projects: Sequence[str],
    lines: HostLines,
    options: SplitOptions,
    writer: Writer,
) -> list[Draft]:
    """Draft the host wheel and, with `--variant-label`, its variant."""
    wheel, items, registry = host.wheel, host.contents().items, options.registry
    staying = [item for name, item in items.items() if name not in files.leaving]
    fat, switch = wheel.metadata.allowing_extras(), lines.switch
    needed = [name for name in host.rewritten if not is_addition(name, wheel)]
    hashes = {name: items[name].sha256.hex() for name in needed}
    metadata = fat.adding(host_fields(lines.extras, switch, lines.narrowing, registry, fat.extras))
    record = Manifest(
        role="host",
        gpus=host.gpus,
        partial=host.partial,
        build=devices.build,
        wheels=tuple(own_projects),
        extras=tuple(metadata.extras[len(fat.extras) :]),
        sha256=hashes | dict(devices.pack_hashes),
        tag=wheel.name.tag,
        device_version=lines.device_version,
        hosts_differ=lines.hosts_differ,
        other_wheels=tuple(name for name in lines.projects if name not in own_projects),
        shared_by=devices.shared_by,
        default=options.default,
        auto_sha256=lines.auto_sha256,
        device_requires=options.device_requires,
        excluded=host.excluded,
        loader=options.loader.name,
        switch=switch.project if switch else "",
        switch_base=switch.base if switch else "",
        kpack_version=__version__,
        source_sha256=host.source_sha256,
        index_url=options.published_at,
        switch_sets=switch.sets if switch else (),
    )
    new_files = {"METADATA": metadata.encode(), manifest.FILE_NAME: record.encode()}
    members = writer.finish(staying, wheel.dist_info, new_files, wheel.new_stamp)
    drafts = [Draft(wheel.name, "host", (), members)]

    if options.variant_label and host.gpus:
        # The variant's markers choose the device wheels, so it needs no switch.
        record = replace(
            record, default="none", auto_sha256="", switch="", switch_base="", switch_sets=()
        )
        fields = host_fields(lines.extras, None, {}, registry, fat.extras)
        metadata = fat.adding([*fields, *variant_fields(lines.extras, registry)])
        described = variant_description(
            options.variant_label, variant_gpus(metadata.extras, registry)
        )
        new_files = {
            "METADATA": metadata.encode(),
            manifest.FILE_NAME: record.encode(),
            VARIANT_FILE: json.dumps(described, indent=1).encode() + b"\n",
        }
        members = writer.finish(staying, wheel.dist_info, new_files, wheel.new_stamp)
        name = replace(wheel.name, variant=options.variant_label)
        drafts.append(Draft(name, "variant", (), members))
    return drafts
