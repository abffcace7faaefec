"""Carry out a merge."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name

from kpack import limits
from kpack.binary import rewrite
from kpack.errors import located
from kpack.formats import manifest
from kpack.formats.bundle import ALIGNMENT, table_size, write_bundle
from kpack.formats.compressed import ZSTD, Form, write_envelope
from kpack.formats.manifest import Manifest
from kpack.formats.marker import Marker
from kpack.formats.pack import Kernel
from kpack.gpus.target_id import TargetId
from kpack.io.data import Data, Zeros
from kpack.io.streams import tapped
from kpack.output.writer import Draft, Pending, Writer, renamed
from kpack.pipeline.delivery import Built
from kpack.plans.merge import MergePlan
from kpack.plans.warnings import rewrite_warnings
from kpack.scan.inventory import Inventory
from kpack.wheels.metadata import Headers, extra_of, parse_requirement, under_extra
from kpack.wheels.names import under_distribution
from kpack.wheels.reader import Wheel

_HOST_ENTRY = "host-x86_64-unknown-linux-gnu-"
# Version 2 is the oldest that states its own size, and ROCm 6.2 and later all read it.
_COMPRESSED = Form(version=2, method=ZSTD)


class _Code(NamedTuple):
    content: Data
    sha256: bytes


def write_merge(
    plan: MergePlan, inventories: Sequence[Inventory[Wheel]], writer: Writer, compress: bool
) -> Built:
    host, wheel = inventories[0], inventories[0].wheel
    bundles = _bundles(plan, writer, compress)
    writer.workers.begin(
        f"packing {wheel.name.distribution}", sum(b.size for b in bundles.values())
    )
    pending: dict[str, Pending] = {}
    warnings = list(plan.warnings)
    for name in plan.binaries:
        binary = host.binaries[name]
        payloads = [
            bundles[name, w.content.key(w.index)]
            if isinstance(w.content, Marker)
            else w.content.data
            for w in binary.wrappers
            if w.content
        ]
        with located(wheel.members[name].place):
            pending[name] = writer.start(
                name, wheel.members[name].stamp, rewrite.extended(binary, payloads)
            )
        warnings += rewrite_warnings(name, binary)

    stale = {
        *plan.packs,
        *(wheel.dist_info + file for file in (manifest.FILE_NAME, "variant.json")),
    }
    items = [item for name, item in writer.carry(host, pending).items() if name not in stale]
    for device in inventories[1:]:
        carried = writer.carry(device, {})
        names = (member.name for member in device.wheel.payload if member.name not in stale)
        items += [renamed(carried[name], under_distribution(name, wheel.name)) for name in names]
    files = {"METADATA": _without_device_wheels(plan).encode()}
    if plan.partial:
        files[manifest.FILE_NAME] = Manifest("thinned", plan.gpus, partial=True).encode()
    members = writer.finish(items, wheel.dist_info, files, wheel.new_stamp)
    draft = Draft(wheel.name.without_variant(), "merged", plan.gpus, members)
    return Built([draft], warnings, dict.fromkeys(plan.gpus, (draft,)))


def _bundles(plan: MergePlan, writer: Writer, compress: bool) -> dict[tuple[str, str], Data]:
    """A bundle for each binary's name and pack key."""
    workers, scratch = writer.workers, writer.scratch
    wanted = {
        (name, key): code for name, keys in plan.binaries.items() for key, code in keys.items()
    }
    kernels = dict.fromkeys(kernel for code in wanted.values() for kernel in code.values())
    scratch.require(total := sum(kernel.size for kernel in kernels))
    workers.begin("unpacking kernels", total)

    def decode(kernel: Kernel) -> _Code:
        digest = hashlib.sha256()
        content = scratch.store(tapped(workers.counted(kernel.decode()), digest.update))
        return _Code(content, digest.digest())

    decoded = workers.map(decode, kernels, lambda kernel: kernel.size)
    entries = {
        where: _entries({target: decoded[kernel] for target, kernel in code.items()}, plan)
        for where, code in wanted.items()
    }

    def build(listed: tuple[tuple[str, Data], ...]) -> Data:
        with_host = [(_HOST_ENTRY, Zeros(0)), *listed]
        limits.enforce("the size of a bundle's entry table", table_size(with_host), ALIGNMENT)
        raw = write_bundle(with_host)
        if not compress:
            return raw
        return write_envelope(raw, _COMPRESSED, writer.zstd_level, scratch.store)

    # Wrappers that shared a bundle have the same kernels, and share one again.
    built = workers.map(build, entries.values(), lambda listed: sum(c.size for _, c in listed))
    return {where: built[listed] for where, listed in entries.items()}


def _entries(code: Mapping[TargetId, _Code], plan: MergePlan) -> tuple[tuple[str, Data], ...]:
    """Leave out what a pack repeats only to be complete: the runtime falls back on it anyway."""
    registry = plan.registry
    kept: dict[TargetId, _Code] = {}
    # What a target falls back on is settled before it.
    for target in sorted(code, key=lambda t: (t.processor in registry.gpus, len(t.flags), t)):
        fallback = next(filter(None, map(kept.get, registry.candidates(target))), None)
        if fallback is None or fallback.sha256 != code[target].sha256:
            kept[target] = code[target]
    # The most specific comes first, for runtimes that take the first entry that fits.
    order = sorted(kept, key=lambda t: (t.processor not in registry.gpus, -len(t.flags), t))
    return tuple((_entry_id(t, kept[t].content), kept[t].content) for t in order)


def _entry_id(target: TargetId, content: Data) -> str:
    # Byte 8 is the ELF ABI version. Code objects before version 4 go by the older kind.
    is_old = content.head(4) == b"\x7fELF" and content.head(9)[8:] < b"\2"
    return f"{'hip' if is_old else 'hipv4'}-amdgcn-amd-amdhsa--{target}"


def _without_device_wheels(plan: MergePlan) -> Headers:
    extras, metadata = plan.wheels.extras, plan.wheels.host.metadata

    def stays(field: str, value: str) -> bool:
        if field != "requires-dist":
            return True
        requirement = parse_requirement(value)
        return "variant_properties" not in value and not (
            requirement and extras.is_device_wheel(requirement)
        )

    # What a device wheel itself required now comes through the extras that brought it.
    inherited = [
        under_extra(str(requirement), extra)
        for device in plan.wheels.devices
        for condition, requirement in device.metadata.requirements()
        if condition is None
        and canonicalize_name(requirement.name) != plan.wheels.host.name.project
        for extra, brought in extras.brings.items()
        if device.name.project in brought
    ]
    metadata = metadata.keeping(stays).adding(inherited)
    in_use = set(map(extra_of, metadata.all("Requires-Dist")))
    added = extras.manifest.extras if extras.manifest else filter(extras.brings.get, extras.brings)
    emptied = set(added) - in_use
    return metadata.keeping(
        lambda f, value: f != "provides-extra" or canonicalize_name(value) not in emptied
    )
