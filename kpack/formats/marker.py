"""The marker: what a split binary's wrappers point to, and how the loader finds the packs."""

from dataclasses import dataclass

import msgpack

from kpack import limits
from kpack.errors import KpackError
from kpack.io.data import Data

PLACEHOLDER = "@GFXARCH@"


@dataclass(frozen=True, slots=True)
class Marker:
    kernel_name: str
    search_paths: tuple[str, ...]

    def key(self, index: int) -> str:
        return f"{self.kernel_name}#{index}"

    def encode(self) -> bytes:
        fields = {"kernel_name": self.kernel_name, "kpack_search_paths": self.search_paths}
        return bytes(msgpack.packb(fields))


def read_marker(data: Data) -> Marker:
    unpacker = msgpack.Unpacker(max_buffer_size=limits.MARKER_BYTES)
    unpacker.feed(data.head(limits.MARKER_BYTES))
    try:
        fields = unpacker.unpack()
    except (ValueError, msgpack.UnpackException):
        raise KpackError("damaged marker: it is not MessagePack") from None
    match fields:
        case {"kernel_name": str(name), "kpack_search_paths": [_, *_] as paths} if all(
            isinstance(path, str) and "\0" not in path for path in paths
        ):
            return Marker(name, tuple(paths))
    raise KpackError("damaged marker: it lacks a kernel name or search paths")
