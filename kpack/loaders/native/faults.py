"""Compare a marker with its release.

This covers the fields that guide the loader's choices, which no kernel lookup tests.
"""

import posixpath
from collections.abc import Iterator

from kpack import limits
from kpack.binary.image import Image
from kpack.formats.manifest import Manifest
from kpack.formats.marker import NativeMarker, pack_paths
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.loaders.interface import SplitBinary
from kpack.loaders.native.library import is_released, loader_path_of
from kpack.loaders.native.listings import majors_of, users_by_processor
from kpack.wheels.members import Member
from kpack.wheels.names import installed_folder, installed_like, relative_path
from kpack.wheels.reader import Wheel


def release_faults(marker: NativeMarker, split: SplitBinary) -> Iterator[str]:
    yield from link_faults(marker, split.name, split.binary.image, split.host.wheel)
    if manifest := split.host.manifest:
        yield from _gpu_faults(marker, split, manifest.gpus)


def link_faults(marker: NativeMarker, name: str, image: Image, host: Wheel) -> Iterator[str]:
    """Check what a split binary's marker and a reader's have in common."""
    if (marker.project, marker.version) != (host.name.project, host.name.version):
        yield "its marker names another release"
    is_normal = marker.folder_from_site == posixpath.normpath(marker.folder_from_site).lstrip("/")
    if not is_normal or marker.folder_from_binary != relative_path(marker.folder_from_site, name):
        yield "its marker names two different folders for its packs"
    loader = installed_like(loader_path_of(name, marker), name)
    if loader not in host.members or host.members[loader].is_link:
        yield f"its loader, {loader}, is missing"
    elif not is_released(_content(host.members[loader]), image, marker):
        yield f"{loader} is not a loader that this kpack or an earlier one writes"
    if host.manifest and not marker.is_first_generation:
        yield from _advice_faults(marker, host.manifest)


def _content(loader: Member) -> bytes:
    """Read a loader. A member that is far too large to be one reads as empty."""
    return b"".join(loader.chunks()) if loader.size < limits.MIB else b""


def _advice_faults(marker: NativeMarker, manifest: Manifest) -> Iterator[str]:
    if marker.index_url != manifest.index_url:
        yield "its marker names another package index"
    served = set(marker.release_gpus.served)
    # A database, whose files have no identity, may be for a GPU that no library has code for.
    with_packs = {gpu for listing in marker.packs if listing.identity for gpu in listing.gpus}
    if served and not with_packs <= served <= set(manifest.gpus):
        yield "its marker is wrong about the GPUs that the release serves"


def _gpu_faults(marker: NativeMarker, split: SplitBinary, gpus: tuple[str, ...]) -> Iterator[str]:
    registry = split.host.registry
    packs = [split.packs.get(path) for path in pack_paths(marker, installed_folder(split.name))]
    if None in packs:
        return  # a missing pack is reported elsewhere
    offers: dict[str, set[TargetId]] = {}
    for pack in filter(None, packs):
        for name, by_target in pack.kernels.items():
            index = name.rpartition("#")[2]
            offers.setdefault(index, set()).update(map(parse_target_id, by_target))
    users = users_by_processor(offers.values(), gpus, registry)
    for listing, pack in zip(marker.packs, filter(None, packs), strict=True):
        processors = {parse_target_id(target).processor for target in pack.targets}
        needing = set().union(*(users.get(processor, ()) for processor in processors))
        if listing.majors != majors_of(processors) or set(listing.gpus) != needing:
            yield f"its marker names the wrong GPUs for {listing.file_name}"
    if split.original:
        pairs = zip(split.original.wrappers, split.binary.wrappers, strict=False)
        moved = {old.content for old, new in pairs if new.content == marker}
        targets = [
            t
            for bundle in split.original.bundles.values()
            if bundle in moved
            for t in bundle.code_objects
        ]
        # A later registry may know more GPUs that run the generic code.
        most = set(registry.gpus_running(targets)).difference(gpus)
        least = most.intersection(target.processor for target in targets)
        if not least <= set(marker.dropped_gpus) <= most:
            yield "its marker is wrong about the GPUs that were left out"
