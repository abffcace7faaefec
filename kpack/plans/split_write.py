"""Carry out a split: compress the packs, rewrite the binaries, and draft the wheels."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kpack.binary import rewrite
from kpack.errors import KpackError, located
from kpack.formats import manifest
from kpack.formats.code_objects import map_code_objects
from kpack.formats.manifest import Manifest
from kpack.formats.pack import Kernel, Pack, compress_kernel, write_pack
from kpack.io.streams import Chunk, sha256, tapped
from kpack.output.writer import Draft, Item, Pending, Writer, renamed
from kpack.pipeline.delivery import Built
from kpack.plans.grouping import Group, Grouper, exceeding
from kpack.plans.split import SplitPlan
from kpack.plans.split_metadata import Metadata
from kpack.plans.warnings import unchanged
from kpack.scan.inventory import Inventory
from kpack.wheels.names import escaped, under_distribution
from kpack.wheels.reader import Wheel

_LICENCE_FILE = re.compile(r"licenses/.*|(LICEN[CS]E|COPYING|NOTICE)[^/]*", re.IGNORECASE)


def write_split(plan: SplitPlan, inventory: Inventory[Wheel], writer: Writer) -> Built:
    wheel, options = inventory.wheel, plan.options
    if not plan.binaries and not plan.code.databases:
        copy = writer.copy(inventory)
        _refuse_large_host(copy, plan)
        return Built([copy], [*plan.warnings, unchanged(inventory)])

    size = sum(inventory.binaries[name].unpacked_size for name in plan.binaries)
    writer.workers.begin(f"packing {wheel.name.distribution}", size)
    pending: dict[str, Pending] = {}
    for name, payloads in plan.binaries.items():
        with located(wheel.members[name].place):
            content = rewrite.shrunk(inventory.binaries[name], payloads)
        pending[name] = writer.start(name, wheel.members[name].stamp, content)
    pending |= _start_packs(plan, inventory, writer)
    items = writer.carry(inventory, pending)
    metadata, build = Metadata(wheel, plan), _build_id(inventory)
    licences = _licence_files(wheel)

    def device_draft(group: Group) -> Draft:
        return _device_draft(group, items, licences, metadata, build, writer)

    grouper = Grouper(
        plan.code.registry, options.by, options.max_size, lambda g: device_draft(g).size
    )
    with located(wheel.path.name):
        groups = grouper.group(plan.shares) if plan.shares else []
    devices = [device_draft(group) for group in groups]

    projects = tuple(map(metadata.project, groups))
    if wheel.name.project in projects:
        raise KpackError(
            f"with this prefix a device wheel would be named like {wheel.name.project}"
        )
    hashes = {name: items[name].sha256.hex() for name in pending}
    headers = metadata.host_metadata(groups)
    extras = tuple(headers.extras[len(wheel.metadata.extras) :])
    record = Manifest("host", plan.gpus, plan.partial, build, projects, extras, hashes)
    files = {"METADATA": headers.encode(), manifest.FILE_NAME: record.encode()}
    own = [items[name] for name in wheel.members if name not in plan.code.databases]
    hosts = [
        Draft(wheel.name, "host", (), writer.finish(own, wheel.dist_info, files, wheel.new_stamp))
    ]
    if label := options.variant_label:
        files |= metadata.variant_files(groups, label)
        members = writer.finish(own, wheel.dist_info, files, wheel.new_stamp)
        hosts.append(Draft(replace(wheel.name, variant=label), "variant", (), members))
    _refuse_large_host(hosts[-1], plan)
    downloads = {gpu: [hosts[0], *(d for d in devices if gpu in d.gpus)] for gpu in plan.gpus}
    return Built([*hosts, *devices], plan.warnings, downloads)


def _start_packs(
    plan: SplitPlan, inventory: Inventory[Wheel], writer: Writer
) -> dict[str, Pending]:
    level = plan.options.compression_level
    level = writer.zstd_level if level is None else level
    # Equal code objects compress to equal bytes, which are fewer to hash.
    distinct: dict[bytes, Kernel] = {}

    def keep(chunks: Iterator[Chunk], size: int) -> Kernel:
        frame, digest = compress_kernel(chunks, size, level) if level else chunks, hashlib.sha256()
        stored = writer.scratch.store(tapped(frame, digest.update))
        return distinct.setdefault(digest.digest(), Kernel(stored, size, bool(level)))

    wanted = (
        code_object
        for pack in plan.packs.values()
        for by_target in pack.code_objects.values()
        for code_object in by_target.values()
    )
    kernels = map_code_objects(wanted, keep, writer.workers)
    wheel, pending = inventory.wheel, {}
    for name, planned in plan.packs.items():
        entries = {
            key: {target: kernels[code_object] for target, code_object in by_target.items()}
            for key, by_target in planned.code_objects.items()
        }
        pack = Pack(planned.processor, planned.targets, entries)
        with located(wheel.path.name):
            content = write_pack(pack, escaped(wheel.name.project), compressed=bool(level))
        pending[name] = writer.start(name, wheel.new_stamp, content, deflate=not level)
    return pending


def _build_id(inventory: Inventory[Wheel]) -> str:
    """The same for the same files, whatever their order, dates or metadata."""
    names = sorted(member.name for member in inventory.wheel.payload)
    return sha256(name.encode() + b"\0" + inventory.sha256[name] for name in names).hex()


def _licence_files(wheel: Wheel) -> list[str]:
    """Their names below `.dist-info`."""
    folder = wheel.dist_info
    files = (name.removeprefix(folder) for name in wheel.members if name.startswith(folder))
    return list(filter(_LICENCE_FILE.fullmatch, files))


def _device_draft(
    group: Group,
    items: Mapping[str, Item],
    licences: Sequence[str],
    metadata: Metadata,
    build: str,
    writer: Writer,
) -> Draft:
    host, gpus = metadata.host, metadata.gpus(group)
    name = host.name.for_project(metadata.project(group))
    dist_info = f"{name.stem}.dist-info/"
    own = [renamed(items[f], under_distribution(f, name)) for s in group.shares for f in s.files]
    own += [renamed(items[host.dist_info + file], dist_info + file) for file in licences]
    files = {
        "METADATA": metadata.device_metadata(group),
        "WHEEL": metadata.device_wheel_file(),
        manifest.FILE_NAME: Manifest("device", gpus, build=build).encode(),
    }
    return Draft(name, "device", gpus, writer.finish(own, dist_info, files, host.new_stamp))


def _refuse_large_host(host: Draft, plan: SplitPlan) -> None:
    budget = plan.options.max_host_size
    if budget is not None and host.size > budget:
        raise KpackError(
            f"the host wheel {host.name} needs {exceeding(host.size, budget)}",
            "nothing was written. Try --effort small, or give the host its own --max-host-size",
        )
