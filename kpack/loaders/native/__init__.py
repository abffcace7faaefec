"""kpack's own loader: a small library in the host, which hands any runtime an ordinary bundle.

Its source is in loader/, at the top of the repository.
"""

from collections.abc import Iterable

from kpack.binary import redirect as redirect
from kpack.binary.fatbin import FatBinary as FatBinary
from kpack.binary.fatbin import read_image as read_image
from kpack.binary.ranges import span as span
from kpack.errors import KpackError as KpackError
from kpack.formats import bundle_pack as bundle_pack
from kpack.formats.bundle_pack import BundlePack as BundlePack
from kpack.formats.marker import NativeMarker as NativeMarker
from kpack.formats.marker import entry_name as entry_name
from kpack.formats.marker import pack_paths as pack_paths
from kpack.io.data import Data as Data
from kpack.io.data import Edit as Edit
from kpack.io.data import Zeros as Zeros
from kpack.io.data import are_equal as are_equal
from kpack.io.data import edited as edited
from kpack.loaders.interface import Loader, PackedCode, PackFile, PackSet, SplitRequest, Splitter
from kpack.loaders.native.library import link_of as link_of
from kpack.loaders.native.listings import packs_opened as packs_opened
from kpack.loaders.native.readers import unlinked as unlinked
from kpack.loaders.native.splitter import FinishedPacks, NativeSplitter
from kpack.output.writer import Writer


class NativeLoader(Loader):
    name = "kpack"

    def splitter(self, request: SplitRequest, writer: object = None) -> Splitter:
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
