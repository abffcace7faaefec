"""The two formats of split wheels: that of kpack's own loader, and that of AMD's."""

from collections.abc import Mapping

from kpack.binary.fatbin import FatBinary
from kpack.formats import bundle_pack
from kpack.formats import pack as rocm_pack
from kpack.formats.marker import RocmMarker
from kpack.io.data import Data
from kpack.loaders.interface import Loader, Pack
from kpack.loaders.native.splitter import NativeSplitter, distinct_packs
from kpack.loaders.rocm.packs import write_packs
from kpack.loaders.rocm.splitter import RocmSplitter

_NATIVE = Loader("kpack", NativeSplitter, distinct_packs)
_ROCM = Loader("rocm", RocmSplitter, write_packs, is_part_of_runtime=True)
LOADERS = {loader.name: loader for loader in (_NATIVE, _ROCM)}
PACK_MAGICS = (bundle_pack.MAGIC, rocm_pack.MAGIC)


def loader_of_binary(binary: FatBinary) -> Loader:
    return _ROCM if isinstance(binary.markers[0], RocmMarker) else _NATIVE


def needing_runtime_support(binaries: Mapping[str, FatBinary]) -> dict[str, FatBinary]:
    """Return the split `binaries` whose packs the HIP runtime itself has to read."""
    return {name: binary for name, binary in binaries.items() if loader_of_binary(binary) is _ROCM}


def read_pack(data: Data, place: str) -> Pack:
    """Read a pack, and raise if its loader would refuse it. `place` names it in errors."""
    if data.head(4) == bundle_pack.MAGIC:
        return bundle_pack.read_bundle_pack(data, place)
    return rocm_pack.read_pack(data, place)
