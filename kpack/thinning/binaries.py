"""Rebuild the bundles that a plan changes, and the binaries around them."""

from collections.abc import Mapping
from typing import NamedTuple

from kpack.binary import rewrite
from kpack.diagnostics.notices import Notice
from kpack.errors import located
from kpack.formats.bundle import Bundle, write_bundle
from kpack.formats.code_objects import map_code_objects
from kpack.formats.compressed import WIDELY_READ, write_envelope
from kpack.io.data import Data
from kpack.io.session import Session
from kpack.loaders.compression import compression_support, compression_warnings
from kpack.thinning.needs import KeptEntries
from kpack.thinning.plan import ThinPlan
from kpack.validate import gpu_warnings

# For the rare bundle that grows at the usual level, because the compiler used a high one.
_HARDER_LEVEL = 16
# The sizes in a version 2 bundle have only 32 bits.
_LARGEST_COMPRESSED = 0xFFFFFFFF


class RebuiltBinaries(NamedTuple):
    """The result of `rebuild_binaries`.

    Attributes:
        contents: The new bytes of each binary that changes, by name.
        needs_compression: Whether a plain bundle became a compressed one.
    """

    contents: Mapping[str, Data]
    notices: list[Notice]
    needs_compression: bool


def rebuild_binaries(plan: ThinPlan, session: Session, zstd_level: int) -> RebuiltBinaries:
    """Rebuild the binaries that `plan` changes. They are readable while `session` is open."""
    kept: KeptEntries = {}
    for changes in plan.binaries.values():
        kept.update(changes)
    bundles, compressed = _rebuild_bundles(kept, plan.options.compress, session, zstd_level)
    contents, notices, needs_compression = {}, [], False
    for name, changes in plan.binaries.items():
        binary = plan.inventory.binaries[name]
        if bundles.keys().isdisjoint(changes):
            continue
        payloads = [bundles.get(bundle, bundle.data) for bundle in binary.bundle_of_each_wrapper]
        if not rewrite.fits(binary, payloads):
            reason = "its thinned bundles do not fit where the old ones were"
            notices.append(gpu_warnings.left_whole(name, reason))
            continue
        with located(f"{plan.inventory.name}: {name}"):
            contents[name] = rewrite.shrunk(binary, payloads)
        notices += gpu_warnings.rewrite_notes(name, binary)
        if not compressed.isdisjoint(changes):
            needs_compression = True
            notices += compression_warnings(name, compression_support(binary, plan.inventory))
    return RebuiltBinaries(contents, notices, needs_compression)


def _rebuild_bundles(
    kept: KeptEntries, compress: bool, session: Session, zstd_level: int
) -> tuple[dict[Bundle, Data], set[Bundle]]:
    """Return the new bytes of each changed bundle, and the plain bundles that got compressed."""
    workers, store = session.workers, session.scratch.store
    inside_envelopes = []
    for bundle, entries in kept.items():
        if bundle.envelope:
            inside_envelopes += [(bundle, entry) for entry in entries]
    workers.begin("unpacking bundles", sum(entry.size for _, entry in inside_envelopes))
    unpacked = map_code_objects(inside_envelopes, lambda chunks, _: store(chunks), workers)
    compressed = set()

    def plain_bundle(bundle: Bundle) -> Data:
        # Entries that shared their bytes go on sharing them.
        code = {}
        for entry in kept[bundle]:
            content = unpacked[bundle, entry] if bundle.envelope else bundle.stored(entry)
            code[entry.offset, entry.size] = content
        return write_bundle([(entry.id, code[entry.offset, entry.size]) for entry in kept[bundle]])

    def rebuild(bundle: Bundle) -> Data | None:
        plain = plain_bundle(bundle)
        workers.advance(bundle.data.size)
        if bundle.envelope:
            packed = write_envelope(plain, bundle.envelope.form, zstd_level, store)
            if packed.size > bundle.data.size:
                return write_envelope(plain, bundle.envelope.form, _HARDER_LEVEL, store)
            return packed
        if compress and plain.size <= _LARGEST_COMPRESSED:
            packed = write_envelope(plain, WIDELY_READ, zstd_level, store)
            if packed.size < plain.size:
                compressed.add(bundle)
                return packed
        return None if kept[bundle] == bundle.entries else plain

    workers.begin("rebuilding bundles", sum(bundle.data.size for bundle in kept))
    rebuilt = workers.map(rebuild, kept, lambda bundle: bundle.data.size)
    return {bundle: data for bundle, data in rebuilt.items() if data is not None}, compressed
