"""kpack's own loader: a small library in the host, which hands any runtime an ordinary bundle.

Its source is in loader/, at the top of the repository.
"""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from kpack.binary import redirect
from kpack.binary.fatbin import FatBinary, read_image
from kpack.binary.ranges import span
from kpack.errors import KpackError
from kpack.formats import bundle_pack
from kpack.formats.bundle_pack import BundlePack
from kpack.formats.marker import NativeMarker, entry_name, pack_paths
from kpack.io.data import Data, Edit, Zeros, are_equal, edited
from kpack.loaders.interface import (
    FoundCode,
    Loader,
    Pack,
    PackedCode,
    PackFile,
    PackSearch,
    PackSet,
    SplitBinary,
    SplitRequest,
    Splitter,
)
from kpack.loaders.native.faults import release_faults
from kpack.loaders.native.library import link_of
from kpack.loaders.native.listings import packs_opened
from kpack.loaders.native.readers import unlinked
from kpack.loaders.native.splitter import FinishedPacks, NativeSplitter
from kpack.output.writer import Writer


class NativeLoader(Loader[NativeMarker]):
    name = "kpack"
    pack_magic = bundle_pack.MAGIC
    is_part_of_runtime = False
    oldest_runtime = None

    def splitter(self, request: SplitRequest, writer: Writer) -> Splitter:
        return NativeSplitter(request)

    def write_packs(
        self, codes: Iterable[PackedCode], wanted: PackSet, writer: Writer
    ) -> list[PackFile]:
        # A pack's name depends on its content, so hosts with the same code share one pack.
        packs: dict[str, PackFile] = {}
        for code in codes:
            assert isinstance(code, FinishedPacks)
            for pack in code.packs:
                packs.setdefault(pack.item.member.name, pack)
        return [packs[name] for name in sorted(packs)]

    def read_pack(self, data: Data, place: str) -> Pack:
        return bundle_pack.read_bundle_pack(data, place)

    def pack_faults(self, data: Data, pack: Pack, project: str) -> Iterator[str]:
        assert isinstance(pack, BundlePack)
        return bundle_pack.pack_faults(data, pack)

    def is_intact(self, data: Data, pack: Pack) -> bool:
        assert isinstance(pack, BundlePack)
        return bundle_pack.has_its_identity(data, pack)

    def paths_tried(self, marker: NativeMarker, search: PackSearch) -> list[str]:
        paths = dict(zip(marker.packs, pack_paths(marker, search.folder), strict=True))
        return [paths[pack] for pack in packs_opened(marker, search.device.processor)]

    def select(
        self, marker: NativeMarker, packs: Mapping[str, Pack], search: PackSearch
    ) -> Callable[[int], FoundCode | None]:
        own = []
        for listing, path in zip(marker.packs, pack_paths(marker, search.folder), strict=True):
            pack = packs.get(path)
            if isinstance(pack, BundlePack) and pack.identity == listing.identity:
                own.append(pack)
        listed = [
            (target, pack)
            for target in search.registry.candidates(search.device)
            for pack in own
            if str(target) in pack.targets
        ]

        def find(index: int) -> FoundCode | None:
            for target, pack in listed:
                if code := pack.kernels.get(entry_name(pack.identity, index), {}).get(str(target)):
                    return FoundCode(target, code)
            return None

        return find

    def was_built_for(self, marker: NativeMarker, gpu: str) -> bool:
        return gpu in marker.dropped_gpus or any(gpu in listing.gpus for listing in marker.packs)

    def support_files(self, marker: NativeMarker) -> list[str]:
        return [posixpath.normpath(marker.loader_path)]

    def release_faults(self, marker: NativeMarker, split: SplitBinary) -> Iterator[str]:
        return release_faults(marker, split)

    def detached(self, binary: FatBinary) -> FatBinary:
        marker, address = _only_marker(binary)
        binary = _with_bytes(binary, unlinked(binary.image))
        room = span(address + len(marker.text()), marker.room)
        link = link_of(marker)
        restored = _with_bytes(binary, redirect.restored(binary.image, room, link))
        is_right = marker.room in redirect.room_sizes(restored.image, link)
        if not is_right or not are_equal(
            redirect.redirected(restored.image, room, link), binary.image.data
        ):
            raise KpackError("its link to kpack's loader is not as kpack writes it")
        return restored

    def cleared(self, binary: FatBinary) -> FatBinary:
        marker, address = _only_marker(binary)
        binary = self.detached(binary)
        section = binary.image.section_at(address)
        assert section is not None
        blank = Edit.overwrite(section.offset_of(address), Zeros(len(marker.text())))
        return _with_bytes(binary, edited(binary.image.data, [blank]))


def _only_marker(binary: FatBinary) -> tuple[NativeMarker, int]:
    """Return the binary's marker and its address. Raise if it has more than one."""
    addresses = {
        wrapper.pointer.target for wrapper in binary.wrappers if wrapper.content in binary.markers
    }
    marker, address = binary.markers[0], addresses.pop()
    if addresses or address is None or not isinstance(marker, NativeMarker):
        raise KpackError("it has more than one marker")
    return marker, address


def _with_bytes(binary: FatBinary, data: Data) -> FatBinary:
    image = read_image(data)
    if image is None:
        raise KpackError("its link to kpack's loader cannot be undone")
    return replace(binary, image=image, code=image.section(image.code_names))
