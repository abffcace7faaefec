"""Carry out a merge: rewrite the binaries, and draft the fat wheel."""

from collections.abc import Mapping

from kpack.binary import rewrite
from kpack.commands.merge.bundles import build_bundles
from kpack.commands.merge.metadata import merged_metadata, merged_name
from kpack.commands.merge.plan import MergePlan
from kpack.errors import located
from kpack.formats import manifest, variant
from kpack.formats.manifest import Manifest
from kpack.formats.marker import Marker
from kpack.io.data import Data
from kpack.io.session import Session
from kpack.loaders.native.additions import own_entry_points
from kpack.loaders.native.readers import unlinked
from kpack.loaders.native.undoing import detached
from kpack.output.writer import Draft, PendingMember, Writer, renamed
from kpack.scan.inventory import Inventory
from kpack.validate.contents import Contents
from kpack.wheels import entry_points
from kpack.wheels.reader import Wheel


def draft_merged(
    contents: Contents, plan: MergePlan, compress: bool, session: Session, writer: Writer
) -> Draft:
    """Draft the fat wheel. Bundles go to `session`'s scratch space, which the draft outlives."""
    host, wheel, name = contents.host, contents.wheels.host, merged_name(contents.wheels)
    level = writer.zstd_level if compress else None
    bundles = build_bundles(plan.kernels, level, host.registry, session)
    writer.workers.begin(f"packing {name.distribution}", sum(b.size for b in bundles.values()))
    pending = {binary: _start(binary, host, bundles, writer) for binary in contents.split}
    for reader in contents.readers.keys() - pending.keys():
        with located(wheel.members[reader].place):
            restored = unlinked(contents.readers[reader].image)
        pending[reader] = writer.start(reader, wheel.members[reader].stamp, restored)

    dropped = {*contents.pack_files, *contents.loaders, *contents.additions}
    dropped.add(wheel.dist_info + manifest.FILE_NAME)
    if contents.extras.has_added_variant:
        dropped.add(wheel.dist_info + variant.FILE_NAME)
    files = {"METADATA": merged_metadata(contents.wheels).encode()}
    if contents.additions and (own := own_entry_points(wheel)) is not None:
        dropped.remove(wheel.dist_info + entry_points.FILE_NAME)
        files[entry_points.FILE_NAME] = own
    items = list(writer.carry(host, pending, dropped).items())
    for device in contents.inventories[1:]:
        paths = {member.name: contents.name_in_host(member) for member in device.wheel.payload}
        unwanted = {old for old in device.files if old not in paths or paths[old] in dropped}
        items += [(paths[old], item) for old, item in writer.carry(device, {}, unwanted).items()]
    in_old_places = [renamed(item, contents.fat_names.get(path, path)) for path, item in items]
    if plan.partial:
        files[manifest.FILE_NAME] = Manifest("thinned", plan.gpus, partial=True).encode()
    members = writer.finish(in_old_places, wheel.dist_info, files, wheel.new_stamp)
    return Draft(name, "merged", plan.gpus, members)


def _start(
    name: str, host: Inventory[Wheel], bundles: Mapping[tuple[str, int], Data], writer: Writer
) -> PendingMember:
    binary, member = host.binaries[name], host.wheel.members[name]
    payloads = []
    for number, wrapper in enumerate(binary.wrappers):
        if isinstance(wrapper.content, Marker):
            payloads.append(bundles[name, number])
        elif wrapper.content:
            payloads.append(wrapper.content.data)
    with located(member.place):
        cleared = detached(binary, keep_marker=False)
        return writer.start(name, member.stamp, rewrite.extended(cleared, payloads))
