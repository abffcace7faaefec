"""Carry out a thinning."""

from collections.abc import Mapping

from kpack.binary import rewrite
from kpack.errors import located
from kpack.formats import manifest
from kpack.formats.bundle import Bundle, Entry, write_bundle
from kpack.formats.code_objects import map_code_objects
from kpack.formats.compressed import write_envelope
from kpack.formats.manifest import Manifest
from kpack.io.data import Data
from kpack.output.writer import Draft, Writer
from kpack.pipeline.delivery import Built
from kpack.plans.thin import ThinPlan
from kpack.plans.warnings import left_whole, unchanged
from kpack.scan.inventory import Inventory
from kpack.wheels.reader import Wheel

# For the rare bundle that grows at the usual level, because the compiler used a high one.
_HARDER_LEVEL = 16


def thinned_binaries(plan: ThinPlan, writer: Writer) -> tuple[dict[str, Data], list[str]]:
    """The content of each binary that changes, and warnings."""
    kept = {
        bundle: entries for changes in plan.binaries.values() for bundle, entries in changes.items()
    }
    rebuilt = _rebuilt_bundles(kept, writer)
    contents, warnings = {}, list(plan.warnings)
    for name in plan.binaries:
        binary = plan.code.binaries[name]
        payloads = [rebuilt.get(bundle, bundle.data) for bundle in binary.bundle_of_each_wrapper]
        if rewrite.fits(binary, payloads):
            with located(f"{plan.code.source}: {name}"):
                contents[name] = rewrite.shrunk(binary, payloads)
        else:
            warnings.append(
                left_whole(name, "its thinned bundles do not fit where the old ones were")
            )
    return contents, warnings


def _rebuilt_bundles(
    kept: Mapping[Bundle, tuple[Entry, ...]], writer: Writer
) -> dict[Bundle, Data]:
    store = writer.scratch.store
    inside_envelopes = [
        (b, entry) for b, entries in kept.items() if b.envelope for entry in entries
    ]
    writer.workers.begin("unpacking bundles", sum(entry.size for _, entry in inside_envelopes))
    unpacked = map_code_objects(inside_envelopes, lambda chunks, _: store(chunks), writer.workers)

    def rebuild(bundle: Bundle) -> Data:
        envelope = bundle.envelope
        # Entries that shared their bytes go on sharing them.
        code = {
            (e.offset, e.size): unpacked[bundle, e] if envelope else bundle.stored(e)
            for e in kept[bundle]
        }
        raw = write_bundle([(entry.id, code[entry.offset, entry.size]) for entry in kept[bundle]])
        if envelope is None:
            return raw
        packed = write_envelope(raw, envelope.form, writer.zstd_level, store)
        if packed.size > bundle.data.size:
            packed = write_envelope(raw, envelope.form, _HARDER_LEVEL, store)
        return packed

    return writer.workers.map(rebuild, kept, lambda bundle: bundle.data.size)


def thinned_manifest(plan: ThinPlan, sha256: Mapping[str, bytes]) -> bytes:
    """`sha256` must cover the fat binaries that stay."""
    names = (name for name in plan.code.binaries if name not in plan.dropped)
    return Manifest("thinned", plan.gpus, True, sha256={n: sha256[n].hex() for n in names}).encode()


def write_thin(plan: ThinPlan, inventory: Inventory[Wheel], writer: Writer) -> Built:
    wheel = inventory.wheel
    if not plan.gpus:
        return Built([writer.copy(inventory)], [*plan.warnings, unchanged(inventory)])
    contents, warnings = thinned_binaries(plan, writer)
    writer.workers.begin(
        f"packing {wheel.name.distribution}", sum(c.size for c in contents.values())
    )
    pending = {
        name: writer.start(name, wheel.members[name].stamp, c) for name, c in contents.items()
    }
    items = writer.carry(inventory, pending)
    files = {
        manifest.FILE_NAME: thinned_manifest(plan, {n: item.sha256 for n, item in items.items()})
    }
    own = (item for name, item in items.items() if name not in plan.dropped)
    members = writer.finish(own, wheel.dist_info, files, wheel.new_stamp)
    draft = Draft(wheel.name, "thinned", plan.gpus, members)
    return Built([draft], warnings, dict.fromkeys(plan.gpus, (draft,)))
