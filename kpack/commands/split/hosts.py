"""Draft a host wheel, and its variant."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kpack.commands.split.device_sets import DeviceFiles, DeviceSet
from kpack.commands.split.options import SplitOptions
from kpack.commands.split.packing import PackedWheel
from kpack.formats import manifest
from kpack.formats.manifest import Manifest
from kpack.formats.variant import FILE_NAME as VARIANT_FILE
from kpack.formats.variant import variant_description
from kpack.output.writer import Draft, Writer
from kpack.split_metadata import extra_fields, variant_fields
from kpack.wheels.metadata import Headers


@dataclass(frozen=True)
class HostLines:
    """What every host of a release gains.

    Attributes:
        extras: The requirements of each extra, by the key that it is named for, or `all`.
        default: The requirements of a plain install.
        projects: All device wheels of the release.
        tags: The tags of all its hosts.
        auto: The project that picks device wheels on install, if there is one.
        auto_sha256: The hash of its source distribution.
    """

    extras: Mapping[str, Sequence[str]]
    default: Sequence[str]
    projects: Sequence[str]
    tags: tuple[str, ...]
    auto: str = ""
    auto_sha256: str = ""


def draft_hosts(
    host: PackedWheel,
    devices: DeviceSet,
    files: DeviceFiles,
    own_projects: Sequence[str],
    lines: HostLines,
    options: SplitOptions,
    writer: Writer,
) -> list[Draft]:
    """The host wheel and, if one is asked for, its variant."""
    wheel, items = host.wheel, host.contents().items
    staying = [item for name, item in items.items() if name not in files.leaving]
    with_extras = wheel.metadata.allowing_extras().adding(
        extra_fields(lines.extras, wheel.metadata.extras)
    )
    hashes = {name: items[name].sha256.hex() for name in host.rewritten}
    record = Manifest(
        role="host",
        gpus=host.gpus,
        partial=host.partial,
        build=devices.build,
        wheels=tuple(own_projects),
        extras=tuple(with_extras.extras[len(wheel.metadata.extras) :]),
        sha256=hashes | dict(devices.pack_hashes),
        tag=wheel.name.tag,
        release_tags=lines.tags,
        other_wheels=tuple(name for name in lines.projects if name not in own_projects),
        shared_by=devices.shared_by,
        default=",".join(options.default),
        auto=lines.auto,
        auto_sha256=lines.auto_sha256,
        device_requires=options.device_requires,
        excluded=host.excluded,
    )
    metadata = with_extras.adding(("Requires-Dist", line) for line in lines.default)
    new_files = {"METADATA": metadata.encode(), manifest.FILE_NAME: record.encode()}
    members = writer.finish(staying, wheel.dist_info, new_files, wheel.new_stamp)
    drafts = [Draft(wheel.name, "host", (), members)]

    if options.variant_label and host.gpus:
        # The variant's markers choose the device wheels, so it does without the default.
        record = replace(record, default="none", auto="", auto_sha256="")
        new_files = {manifest.FILE_NAME: record.encode()}
        new_files |= _variant_files(with_extras, host.gpus, lines, options.variant_label, options)
        members = writer.finish(staying, wheel.dist_info, new_files, wheel.new_stamp)
        name = replace(wheel.name, variant=options.variant_label)
        drafts.append(Draft(name, "variant", (), members))
    return drafts


def _variant_files(
    metadata: Headers, gpus: Sequence[str], lines: HostLines, label: str, options: SplitOptions
) -> dict[str, bytes]:
    """What turns the host into a variant wheel (PEP 825)."""
    registry = options.registry
    fields = variant_fields(lines.extras, registry)
    description = variant_description(label, {registry.nodes[gpu].packaged_as for gpu in gpus})
    return {
        "METADATA": metadata.adding(fields).encode(),
        VARIANT_FILE: json.dumps(description, indent=1).encode() + b"\n",
    }
