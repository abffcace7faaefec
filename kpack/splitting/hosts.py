"""Draft a host wheel, and its variant."""

import json
from dataclasses import replace

from kpack.formats import manifest, variant
from kpack.formats.manifest import Manifest
from kpack.loaders.native.additions import is_addition
from kpack.output.writer import Draft, Writer
from kpack.release.metadata import host_fields, variant_fields, variant_gpus
from kpack.results import Role
from kpack.splitting.device_sets import DeviceSet
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.splitting.release import ReleasePlan
from kpack.version import __version__
from kpack.wheels.names import WheelName


def draft_hosts(
    host: PreparedWheel,
    devices: DeviceSet,
    plan: ReleasePlan,
    auto_sha256: str,
    options: SplitOptions,
    writer: Writer,
) -> list[Draft]:
    """Draft the host wheel and, with `--variant-label`, its variant."""
    wheel, contents, registry = host.wheel, host.contents(), options.registry
    items, leaving = contents.items, contents.databases.keys() - devices.differing
    staying = [item for name, item in items.items() if name not in leaving]
    needed = [name for name in host.rewritten if not is_addition(name, wheel)]
    switch, narrowing = (plan.switch.switch, plan.switch.narrowing) if plan.switch else (None, {})
    fat = wheel.metadata.allowing_extras()
    metadata = fat.adding(host_fields(plan.extras, switch, narrowing, registry, fat.extras))
    own_projects = tuple(planned.project for planned in plan.sets[devices].wheels)
    is_rebuild = any(other.name.build for other in plan.wheels)
    record = Manifest(
        role="host",
        gpus=host.gpus,
        partial=host.partial,
        build=devices.build,
        wheels=own_projects,
        extras=tuple(metadata.extras[len(fat.extras) :]),
        sha256={name: items[name].sha256.hex() for name in needed} | devices.pack_hashes,
        tag=wheel.name.tag,
        device_version=plan.sets[devices].version if is_rebuild else "",
        hosts_differ=plan.hosts_differ,
        other_wheels=tuple(name for name in plan.projects if name not in own_projects),
        shared_by=devices.shared_by,
        default=options.default,
        auto_sha256=auto_sha256,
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

    def draft(name: WheelName, role: Role, files: dict[str, bytes]) -> Draft:
        members = writer.finish(staying, wheel.dist_info, files, wheel.new_stamp)
        return Draft(name, role, (), members)

    files = {"METADATA": metadata.encode(), manifest.FILE_NAME: record.encode()}
    drafts = [draft(wheel.name, "host", files)]
    if (label := options.variant_label) and host.gpus:
        # The variant's markers choose the device wheels, so it needs no switch.
        record = replace(
            record, default="none", auto_sha256="", switch="", switch_base="", switch_sets=()
        )
        fields = host_fields(plan.extras, None, {}, registry, fat.extras)
        metadata = fat.adding([*fields, *variant_fields(plan.extras, registry)])
        described = variant.variant_description(label, variant_gpus(metadata.extras, registry))
        files = {"METADATA": metadata.encode(), manifest.FILE_NAME: record.encode()}
        files[variant.FILE_NAME] = json.dumps(described, indent=1).encode() + b"\n"
        drafts.append(draft(replace(wheel.name, variant=label), "variant", files))
    return drafts
