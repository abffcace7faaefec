"""The two formats of split wheels, behind one interface: kpack's own and AMD's."""

from collections.abc import Mapping
from typing import Any

from kpack.binary.fatbin import FatBinary
from kpack.formats.marker import Marker, NativeMarker, RocmMarker
from kpack.io.data import Data
from kpack.loaders.interface import Loader, Pack
from kpack.loaders.native import NativeLoader
from kpack.loaders.rocm import RocmLoader

AnyLoader = Loader[Any]

_BY_MARKER: dict[type[Marker], AnyLoader] = {
    NativeMarker: NativeLoader(),
    RocmMarker: RocmLoader(),
}
LOADERS = {loader.name: loader for loader in _BY_MARKER.values()}
PACK_MAGICS = tuple(loader.pack_magic for loader in LOADERS.values())


def loader_of(marker: Marker) -> AnyLoader:
    return _BY_MARKER[type(marker)]


def loader_of_binary(binary: FatBinary) -> AnyLoader:
    return loader_of(binary.markers[0])


def by_loader(binaries: Mapping[str, FatBinary]) -> dict[AnyLoader, dict[str, FatBinary]]:
    """Group split binaries by the loader that they use."""
    sorted_out: dict[AnyLoader, dict[str, FatBinary]] = {}
    for name, binary in binaries.items():
        sorted_out.setdefault(loader_of_binary(binary), {})[name] = binary
    return sorted_out


def needing_runtime_support(binaries: Mapping[str, FatBinary]) -> dict[str, FatBinary]:
    """Return the split `binaries` whose packs the HIP runtime itself has to read."""
    return {
        name: binary
        for name, binary in binaries.items()
        if loader_of_binary(binary).is_part_of_runtime
    }


def loader_of_pack(data: Data) -> AnyLoader:
    """Pick the loader for a pack by its magic. An unknown magic gets AMD's, which rejects it."""
    magic = data.head(4)
    fitting = (loader for loader in LOADERS.values() if loader.pack_magic == magic)
    return next(fitting, _BY_MARKER[RocmMarker])


def read_pack(data: Data, place: str) -> Pack:
    """Read a pack of either format. `place` names it in error messages."""
    return loader_of_pack(data).read_pack(data, place)
